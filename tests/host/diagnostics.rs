//! Each kind of mistake gives one error, on its culprit. In a case, `«»` marks the culprit.

use croq_core::{Compilation, Headers, Options, Source};

struct Recursive;

impl Headers for Recursive {
    fn read(&mut self, name: &str, _: &str) -> Result<Source, String> {
        if name == "loop.h" {
            Ok(Source::new(name, "#include \"loop.h\""))
        } else {
            Err(format!("no `{name}`"))
        }
    }
}

fn compile(text: &str) -> Compilation {
    croq_core::compile(Source::new("k.co", text), &Options::default(), &mut Recursive)
}

#[track_caller]
fn check(marked: &str, part: &str) {
    let compilation = compile(&marked.replace(['«', '»'], ""));
    let [error] = &compilation.errors[..] else { panic!("{marked}\ngives {:#?}", compilation.errors) };
    let culprit = marked.find('«').zip(marked.find('»')).map(|(start, end)| (start, end - '«'.len_utf8()));
    let rendered = error.render(&compilation.sources);
    assert!(
        culprit.is_none_or(|culprit| culprit == (error.span.start, error.span.end)),
        "{marked}\ngives {rendered}"
    );
    assert!(error.summary().contains(part), "{marked}\ngives {rendered}");
}

/// Checks statements inside a block, with some tensors to hand.
fn check_in_block(cases: &[(&str, &str)]) {
    for (body, part) in cases {
        let params = "f32 [8, 12] x, f16 [M, 64] h, s32 [4] picks, int n";
        check(&format!("__co__ void k({params}) {{ parallel b by 2 : block {{ {body} }} }}"), part);
    }
}

#[test]
fn text_and_directives() {
    for (text, part) in [
        ("«#if 1»\n", "no `#endif`"),
        ("«#endif»", "without `#if`"),
        ("#if «1 / 0»\n#endif", "divides by zero"),
        ("#define N 3\n#if N > 2\n«#error too big»\n#endif", "too big"),
        ("#define F(a, b) a\n«F(1)»", "takes 2 arguments, not 1"),
        ("#include «\"missing.h\"»", "no `missing.h`"),
        ("#include \"loop.h\"", "#pragma once"),
        ("«#pragma unroll»", "not supported"),
        ("«int» main() {}", "expected a `__co__` function"),
        ("#[instantiate(«T = [f32, f32])]» __co__ void k() {}", "listed twice"),
        ("__co__ void k() { parallel by 1 v = «call f()»; }", "the type that `f` returns is not known"),
        ("__co__ void k() { «/*» }", "never closed"),
        ("__co__ void k() { int n = «“»1; }", "U+201C"),
        ("__co__ void k() { int n = «09»; }", "not a valid number"),
        ("__co__ void k() { int n = 1 «}»", "expected `;`"),
    ] {
        check(text, part);
    }
}

#[test]
fn signatures_and_results() {
    for (text, part) in [
        (
            "__co__ f32 [4, 8] k() { f32 [8, 4] y; return «y»; }",
            "`y` has shape [8, 4], but `k` returns [4, 8]",
        ),
        ("__co__ f32 [4] k() { s32 [4] y; return «y»; }", "holds `s32`"),
        ("__co__ «f32 [4]» k() {}", "must end in a `return`"),
        ("__co__ void k() { f32 [4] y; return «y»; }", "declared `void`"),
        ("__co__ void k(int x, f32 [4] «x») {}", "already defined"),
        ("__co__ void k() {} __co__ void «k»() {}", "already a function"),
        ("__co__ void k() { shared f32 [4] «s»; }", "only inside `parallel`"),
        ("__co__ void k() { «yield»; }", "stands inside `parallel`"),
        ("__co__ void k(int n) { if (n > 0) «yield»; parallel by 1 {} }", "stands inside `parallel`"),
        ("__co__ void k(«float»& x) {}", "passed by value"),
        ("__co__ void k() { parallel by 2 : cluster, by «3» : block {} }", "whole clusters of 2"),
        ("__co__ void k() { parallel by «9» : cluster, by 9 : block {} }", "up to 8 blocks"),
        ("__co__ void k() { «parallel by 2 : cluster» { println(1); } }", "one plain `block` level"),
        (
            "__co__ void k() { parallel b by 4 : block<cooperative> { if (b == 3) yield; «sync.barrier : block»; } }",
            "some blocks may not reach",
        ),
        ("__co__ int k(int n) { if (n > 0) «return 1»; return 2; }", "must be the last statement"),
        ("__co__ void k(int n) { parallel<«n»> by 1 {} }", "a `stream` parameter"),
        ("__co__ void k() { foreach i in 4 parallel t by «i + 1» {} }", "known when the function is called"),
        (
            "__co__ void k() { foreach i in 4 { f32 [i] «y»; parallel by 1 {} } }",
            "this shape is not known then",
        ),
        ("__co__ void k(«f6_e2m3» [4] x) {}", "the narrow type `f6_e2m3`"),
        ("__co__ void k() { s32 a = 1; parallel by 1 «a» = 5; }", "a launch cannot change it"),
    ] {
        check(text, part);
    }
}

#[test]
fn names_views_and_copies() {
    check_in_block(&[
        ("v = «missing»; x.at(v, v) = v;", "`missing` is not defined"),
        ("«x.at(0)» = 1;", "has shape [8, 12], so this takes 2 values, not 1"),
        ("«x.at(b + 8, 0)» = 1;", "index b + 8 is out of bounds"),
        ("x.at(«1.5», 0) = 1;", "expected an integer"),
        ("«n» += 1;", "mutable"),
        (r#"asm("mov.b32 %0, 1;" : "=r"(«n»));"#, "expected an element or a mutable scalar"),
        (r#"asm("mov.b32 %0, 1;" : "f"(«x.at(0, 0)»));"#, "starts with `=` or `+`"),
        (r#"«asm("mov.b32 %[to], 1;" : "=f"(x.at(0, 0)))»;"#, "no operand named `to`"),
        (r#"asm("" :: [a] "r"(n), [«a»] "r"(n));"#, "names two operands"),
        (r#"asm("" ::: "memory" «:» done);"#, "only outputs, inputs and clobbers"),
        ("v = n / «0»;", "division by zero"),
        ("v = x.chunkat(«n», _);", "has no bound"),
        ("foreach k in 5 v = x.chunkat(_, «k»);", "12 does not split into 5 equal chunks"),
        (
            "shared f32 [4, 8] s; dma.copy x.chunkat(b, _) => «s»;",
            "has shape [4, 12], and `s` has shape [4, 8]",
        ),
        ("shared f32 [8, 16] s; dma.copy x => «s»;", "add `.zfill`"),
        ("shared f16 [8, 12] s; dma.copy x => «s»;", "does not convert"),
        ("shared «f32 [b + 1]» s;", "must be known when the function is called"),
        ("shared f32 [M] s; s.at(0) = «missing»;", "`missing` is not defined here (tried with M = 64)"),
        ("shared f32 [4] s[2]; s[«2»].at(0) = 1;", "slot 2 is out of bounds"),
        ("dma.copy x.view(4, 12) => «x.view(4, 12).from(1, 0)»;", "overlap"),
        ("v = «x.span_as(5, 5)»;", "with 96 elements, so it cannot become [5, 5], with 25"),
        ("v = «x.subspan(4, 4).span_as(16)»;", "not contiguous"),
        ("v = «x.view(8, 12 : 13, 1)»;", "ends after its parent"),
        ("dma.transp<«1, 1»> x => shared;", "each axis once"),
        ("dma.transp<1, 0> x => «x.span_as(12, 8)»;", "overlap"),
        (
            "local s32 [4] s[9]; f = dma.copy picks => s[8]; f = dma.copy picks => local; v = «f».data;",
            "places that are not alike",
        ),
        (
            "f = dma.any; foreach k in 2 { local s32 [4] s; f = dma.copy picks => s; } v = «f».data;",
            "not alike",
        ),
        ("shared f32 [8, 12] s; v = select(n, x, «s»);", "cannot choose between `x` and `s` at run time"),
        ("v = select(n, x, «picks»);", "one type and shape"),
        ("v = select(«2», x, x);", "slot 2 is out of bounds"),
        ("dma.copy x => shared after «n»;", "expected a future"),
        (
            "«v = __atomic_add(picks.at(0), 1)»; parallel t by 4 picks.at(t) = v;",
            "the others do not have its result",
        ),
        ("s : x.span + «{1, 2, 3}»;", "has 2 elements, but `{1, 2, 3}` has 3"),
        ("foreach «b» {}", "not a free index"),
        ("«break»;", "outside any loop"),
        ("«assert(#b > 2, \"three blocks\")»;", "assertion failed: three blocks"),
        ("«__exp(1.0)»;", "not used"),
        ("__atomic_min(«x.at(0, 0)», 1);", "no form for `f32`"),
        (
            "f = dma.copy x => shared; f = dma.copy picks => «shared»;",
            "holds `f32 [8, 12]`, but this copy gives `s32 [4]`",
        ),
        ("t = dma.copy.swiz<«128»> x => shared;", "those of `t` have 48"),
        ("shared f32 [256, 256] s{0};", "`s` takes 262144"),
    ]);
}

#[test]
fn levels_and_synchronisation() {
    check_in_block(&[
        ("parallel t by «[64, 32]» : thread {}", "2048 threads"),
        ("parallel w by 2 : group, t by «64» : thread {}", "has 32 threads, but this level has 64"),
        ("parallel t by 2 : thread, w by 2 : «group» {}", "cannot be inside"),
        ("parallel t by 2 : «warp» {}", "not a parallel level"),
        ("parallel t by 64 if (t < n) «sync.shared»;", "may not reach this barrier"),
        ("parallel t by 64 «inthreads.async (t < n)» {}", "known at compile time"),
        ("shared event e; wait «e»;", "waits for ever"),
        ("local event «e»;", "lives in shared memory"),
        ("shared event e; trigger.cluster «e»; wait e;", "needs a cluster"),
        ("t = tma.copy.«multicast» x => shared;", "needs a cluster"),
        ("t = dma.copy.«multicast» x => shared;", "only a TMA load"),
        ("parallel t by 64 __bar_sync(1, «48»);", "whole warps"),
        ("parallel t by 64 «__bar_sync(1, 96)»;", "a block has 64"),
        ("parallel t by 64 «__bar_arrive(t % 2, 64)»;", "all 32 threads"),
        (
            "shared s32 [64] s; parallel t by 64 if (t < n) { s.at(t) = 1; v = «s.at(63 - t)»; }",
            "needs a barrier",
        ),
        ("shared event e; parallel t by 64 { if (t == n) trigger «e»; wait e; }", "cannot be counted"),
        (
            "shared event r[2]; parallel w by 4 : group foreach k in 2 trigger «r[(w / 2 + k) % 2]»;",
            "cannot be counted",
        ),
        (
            "shared event e; shared f32 [8, 12] s; «tma.copy.async<e> x => s»; trigger e;",
            "nothing waits for the event",
        ),
        (
            "shared event e; shared f32 [8, 12] s; «tma.copy.async<e> x => s»; parallel t by 64 if (t > 31) { trigger e; wait e; }",
            "must also trigger",
        ),
        (
            "parallel {r, c} by [2, 4] { f = dma.copy x.chunkat(r, _) => shared; «f.at(0, c) = 1»; }",
            "separate copies",
        ),
        ("shared event e[2]; trigger e[0]; wait e[0]; wait «e.at(1)»;", "both with and without"),
        ("«t» = tma.copy.async x => shared;", "nothing waits"),
        ("t = tma.copy.async x => shared; v = «t».data;", "in flight"),
        ("shared event e; t = dma.copy x => shared; trigger e after «t»;", "`after` takes"),
    ]);
}

#[test]
fn hardware_rules() {
    let in_warp = |body: &str| -> String {
        format!("shared f16 [64, 64] s; parallel by 1 : group {{ c = mma.fill 0; {body} }}")
    };
    check_in_block(&[
        ("«t = tma.copy x => local»;", "only between global and shared"),
        ("t = tma.copy «x.view(4, 4).from(0, n)» => shared;", "multiple of 16 bytes"),
        ("t = tma.copy x.subspan(4, 3) => «shared»;", "multiple of 16 bytes, but they have 12"),
        ("shared f32 [8, 12] s; tma.copy x => «s.subspan(8, 12).at(n, 0)»;", "may stick out"),
        ("c = mma.fill 0; «mma.row.row c, x, x»;", "whole warp"),
        (
            &in_warp("frag f32 [16, 8] f; apply {i, j} in f.span «f.at(j, i)» = 1;"),
            "only `apply` reaches them",
        ),
        (&in_warp("frag «f32 [16, 12]» f;"), "multiple of 8 columns"),
        (
            "parallel by 1 : group { frag f32 [16, 8] f; frag f32 [16] v; apply {i, j} in f.span { two = 2; v.at(i) += «two»; } }",
            "once for each row",
        ),
        (
            &in_warp("frag f32 [16, 8] f; frag f32 [32] v; «reduce_sum(v, f, 1)»;"),
            "shape [32] from one of shape [16, 8]",
        ),
        (&in_warp("«mma.scale c, x, 1»;"), "there are none"),
        (&in_warp("mma.row.row c, s, «s.subspan(8, 32)»;"), "disagree on K, 64 against 32"),
        (&in_warp("«mma.row.row c, s.subspan(4, 64), s»;"), "M is a multiple of 8"),
        (
            &in_warp("mma.row.row c, s, s; mma.store c, «x»;"),
            "`c` has shape [64, 64], and `x` has shape [8, 12]",
        ),
        (&in_warp("parallel t by 32 if (t < 5) «mma.row.row c, s, s»;"), "all 32 threads"),
        (
            "parallel by 1 : group-4 { c = mma.fill 0; t = h.subspan(64, 64); mma.row.row c, t, «t»; }",
            "from shared memory",
        ),
        (&in_warp("mma.row.row.sp c, s.subspan(16, 32), s, «x»;"), "`u8 [16, 8]` or `u32 [16, 2]`"),
        (&in_warp("mma.row.row.sp c, s, «s», x;"), "half of its dense K"),
        (&in_warp("mma.row.row c, s, s; frag f32 [16] v; c += «v»;"), "does not have the shape"),
        (&in_warp("mma.row.row c, s, s; frag d[2]; mma.row.row «d», s, s;"), "pick one of them"),
    ]);
}

#[test]
fn operators_that_rank_otherwise_in_c_give_a_warning() {
    let warns = |expr: &str| -> bool {
        !compile(&format!("__co__ void k(int a, int b) {{ v = {expr}; }}")).warnings.is_empty()
    };
    for expr in ["a + b & 3", "a & 3 * b", "a & 1 == 0", "a | b & 3", "!a & b", "a << 1 | b"] {
        assert!(warns(expr), "{expr}");
    }
    for expr in [
        "a + (b & 3)",
        "(a + b) & 3",
        "a & b | 3",
        "a & 1 && b & 1",
        "!(a & b)",
        "a & b & 3",
        "__min(a & 1, 2) + b",
    ] {
        assert!(!warns(expr), "{expr}");
    }
}

#[test]
fn exotic_constructs_are_named() {
    check_in_block(&[
        ("with i in 2, j in 2 «where» i <-> j {}", "`where` is not supported"),
        ("v = b «#+» 1;", "`#+` is not supported"),
        ("v = x.«modspan»(3, 5);", "`.modspan(..)` is not supported"),
        ("v = «|f16|»;", "the size of a type"),
        ("foreach i in 4 : «vectorize»(4) {}", "the hint `vectorize`"),
        ("t = tma.copy.«promote»<128> x => shared;", "`.promote` on `tma.copy`"),
        ("t = dma.copy x => shared; v = t.«mdata»;", "`.mdata` is not supported"),
        ("call «__lib_gemm»(x, x, x);", "the library call `__lib_gemm`"),
    ]);
    check("__co__ void k(global f32 [«??», 4] x) {}", "the unbounded extent");
    check("__co__ void k() { parallel by 1 : «device» {} }", "the level `device`");
}

#[test]
fn independent_errors_are_reported_together() {
    let compilation =
        compile("__co__ void a() { int n = p; int m = q + n; }\n__co__ void b( {}\n__co__ void c() {}");
    assert_eq!((compilation.errors.len(), compilation.functions.len()), (3, 1));
}

#[test]
fn input_past_the_limits_is_refused() {
    let doubling: String = (1..40).map(|n| format!("#define M{n} M{0} M{0}\n", n - 1)).collect();
    check(&format!("{doubling}M39"), "macros expand to more than");
    check_in_block(&[
        (&format!("v = {}1;", "(".repeat(100_000)), "nests more than"),
        (&format!("v = 1{};", " + n".repeat(100_000)), "nests more than"),
        (&"if (n) ".repeat(100_000), "nests more than"),
        ("v = «4000000000 * 4000000000»;", "overflows 64 bits"),
    ]);
}

/// Drops, repeats and swaps the words of the examples.
#[test]
fn mutated_kernels_never_panic_the_compiler() {
    let mut state: u64 = 1;
    let mut below = |bound: usize| -> usize {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let mut accepted = 0;
    for text in
        [include_str!("../../examples/matmul/hopper.co"), include_str!("../../examples/matmul/ampere.co")]
    {
        let words: Vec<&str> = text
            .split_inclusive(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| *word != " ")
            .collect();
        for _ in 0..600 {
            let (mut mutant, at) = (words.clone(), below(words.len()));
            let ending = words[at].chars().last();
            let alike: Vec<&str> =
                words.iter().copied().filter(|word| word.chars().last() == ending).collect();
            mutant[at] =
                [alike[below(alike.len())], words[below(words.len())], ""][below(5).saturating_sub(2)];
            let compilation = compile(&mutant.concat());
            assert!(
                compilation.errors.iter().all(|error| error.render(&compilation.sources).contains("k.co:"))
            );
            accepted += compilation.functions.len();
        }
    }
    assert!((50..1000).contains(&accepted), "{accepted} mutants compile");
}

#[test]
fn the_compiler_prints_shapes_when_asked() {
    let compilation = compile(
        r#"__co__ void k(f16 [M, 8] x) { print!("x is ", x); println!(", ", |x.span| / 2, " pairs"); }"#,
    );
    assert_eq!(compilation.printed, "x is f16 [M, 8], M * 4 pairs\n");
}

#[test]
fn the_way_that_a_file_was_saved_changes_nothing() {
    let plain = "#define N \\\n  4\n// note\n__co__ void k(s32 [N] x) {\n  parallel i by N x.at(i) = i; /* note */\n}\n";
    let generated = |text: &str| -> Vec<String> {
        compile(text).functions.into_iter().map(|function| function.cuda).collect()
    };
    assert_eq!(generated(plain).len(), 1);
    for saved in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        plain.replace(' ', "\t"),
        plain.replace(' ', "\u{a0}"),
        plain.trim_end().to_string(),
        plain.replace("note", "d\u{e9}j\u{e0} \u{77e9}\u{9635} \u{fffd} it's"),
    ] {
        assert_eq!(generated(&saved), generated(plain), "{saved:?}");
    }
}

#[test]
fn stand_in_values_can_differ_from_each_other() {
    assert_eq!(
        compile("__co__ void k(s32 [N] x, s32 [M] y) { parallel by 1 local s32 [N - M] b; }").errors,
        []
    );
}
