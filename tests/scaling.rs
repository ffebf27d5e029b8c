//! The compiler's work grows in step with the source, and input past a limit is refused at once.
//!
//! Work is counted in allocations and their bytes, which do not depend on the machine's speed or load. The count covers
//! the whole process, so these tests have a process of their own, and take turns.

#[path = "host/support.rs"]
mod support;

use std::alloc::System;
use std::sync::{Mutex, MutexGuard, PoisonError};

use croq_core::Compilation;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::support::compile;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Work {
    allocations: usize,
    bytes: usize,
}

fn counted(text: &str) -> (Compilation, Work) {
    let region = Region::new(ALLOCATOR);
    let compilation = compile(text);
    let change = region.change();
    (
        compilation,
        Work { allocations: change.allocations + change.reallocations, bytes: change.bytes_allocated },
    )
}

/// A source of each shape: its start, a part that is repeated with `@` counting up, and its end.
const SHAPES: [(&str, &str, &str); 15] = [
    (
        "__co__ void k(f32 [N] x, f32 s) {",
        "a@ = s + @; n@ = N + @; parallel t by 64 x.at(t) += a@ * n@;\n",
        "}",
    ),
    ("__co__ void k(f32 [N] x) {", "assert(N > @, \"more\"); parallel by 1 x.at(@) = 1;\n", "}"),
    (
        "__co__ void k(f16 [16, 16] x) {",
        "parallel by 1 : group { c = mma.fill 1; c *= 2; a = mma.load x; mma.row.row c, a, a; mma.store c, x; }\n",
        "}",
    ),
    (
        "",
        "__co__ void k@(f32 [N] x) { parallel b by cdiv(N, 64), t by 64 if (b # t < N) x.at(b # t) += @; }\n",
        "",
    ),
    ("", "#define M@(a) (a + @)\n", "__co__ void k(s32 [1] x) { x.at(0) = M1(2); }"),
    (
        "",
        "__device__ int f@(int a) { return a + @; } ",
        "__co__ void k(s32 [1] x) { parallel by 1 x.at(0) = call f1(2); }",
    ),
    ("__co__ void k(f32 [N] x) {", "parallel t by 64 x.at(t) += @;\n", "}"),
    ("__co__ void k(f32 [N] x) { parallel t by 64 {", "v@ = x.at(t) + @; x.at(t) = v@;", "} }"),
    ("__co__ void k(f32 [N] x, f32 [N] y) { parallel t by 64 {", "y.at(t + 64 * @) = x.at(t);\n", "} }"),
    (
        "__co__ void k(f32 [N] x) { parallel t by 64 { shared f32 [64] s;",
        "s.at(t) = @; x.at(t) += s.at(63 - t);\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [N] x, s32 [N] picks) { parallel t by 64 {",
        "if (t < N + @) x.at(picks.at(t)) = 1;\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [4] x, f32 [N] y) { parallel t by 4 {",
        "f@ = dma.copy x => local; y.at(t) += f@.at(t);\n",
        "} }",
    ),
    ("__co__ void k(f32 [N] x) { parallel by 1 {", "assert(N > @, \"more\"); x.at(@) = 1;\n", "} }"),
    (
        "__co__ void k(f16 [16, 16] x) { parallel by 1 : group { c = mma.fill 0;",
        "a@ = mma.load x; mma.row.row c, a@, a@;\n",
        "mma.store c, x; } }",
    ),
    ("__co__ void k(f32 [N] x) { parallel t by 64 {", "v@ = w@ + ; u@ = missing@;\n", "} }"),
];

fn repeated(part: &str, count: usize) -> String {
    (0..count).map(|number| part.replace('@', &number.to_string())).collect()
}

#[test]
fn ten_times_the_source_takes_about_ten_times_the_work() {
    let _turn = take_turn();
    let mut too_costly = Vec::new();
    for (start, part, end) in SHAPES {
        let text = |count: usize| -> String { format!("{start}{}{end}", repeated(part, count)) };
        assert_eq!(compile(&text(2)).errors.is_empty(), !part.contains("missing"), "{part}");
        let (_, small) = counted(&text(50));
        let (_, large) = counted(&text(500));
        println!("{small:?}, then {large:?}: {}", part.trim());
        if large.allocations > 20 * small.allocations || large.bytes > 20 * small.bytes {
            too_costly.push(part);
        }
    }
    assert!(too_costly.is_empty(), "{too_costly:#?}");
}

/// Sources that give the passes much to do, in the same form.
const PASS_SHAPES: [(&str, &str, &str); 12] = [
    ("__co__ void k(f32 [N] x, f32 s) {", "a@ = s + @; n@ = N + @; parallel t by 64 x.at(t) += a@ * n@;\n", "}"),
    ("__co__ void k(f32 [N] x) {", "assert(N > @, \"more\"); parallel by 1 x.at(@) = 1;\n", "}"),
    (
        "__co__ void k(f16 [16, 16] x) {",
        "parallel by 1 : group { c = mma.fill 1; c *= 2; a = mma.load x; mma.row.row c, a, a; mma.store c, x; }\n",
        "}",
    ),
    (
        "__co__ void k(f32 [64] x) { parallel t by 64 {",
        "shared f32 [4096] b@; b@.at(t) = @; x.at(t) += b@.at(63 - t);\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [64] x) { parallel t by 64 {",
        "shared f32 [4096 + 4 * @] b@; b@.at(t) = @; x.at(t) += b@.at(t);\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [64, 64] x, f32 [64, 64] y) { parallel by 1 : group-4 {",
        "shared f32 [64, 64] b@; tma.copy x => b@; b@.at(0, 0) = @; tma.copy b@ => y;\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [64] x) { parallel t by 64 {",
        "shared f32 [4] b@; if (t == 0) b@.at(0) = @; if (t == 0) x.at(0) += b@.at(0);\n",
        "} }",
    ),
    (
        "__co__ void k(f16 [64, K] a, f32 [64, 64] c) { parallel by 1 : block { shared f16 [64, 64] s[2];
         parallel g by 2 : group-4 {",
        "shared event full@[2], empty@[2] = ready;
         inthreads.async (g == 0) foreach k in 4 {
             wait empty@.at(k); f = tma.load.async a.subspan(64, 64).at(0, k) => s[k % 2]; trigger full@.at(k) after f;
         }
         inthreads.async (g == 1) {
             sum = mma.fill.f32 0;
             foreach k in 4 { wait full@.at(k); mma.row.row sum, s[k % 2], s[k % 2]; trigger empty@.at(k); }
             mma.store sum, c;
         }\n",
        "} } }",
    ),
    (
        "__co__ void k(s32 [2] x) { parallel by 1 : block { shared event e; shared s32 [1] s; parallel g by 2 : group {",
        "inthreads.async (g == 0) { s.at(0) = @; trigger e; } inthreads.async (g == 1) { wait e; x.at(0) = s.at(0); }\n",
        "} } }",
    ),
    (
        "__device__ void nop() {} __co__ void k(f16 [64, 64] a, f32 [64, 64] c) { parallel by 1 : group-4 {
         s = dma.copy a => shared; sum = mma.fill.f32 0;",
        "mma.row.row sum, s, s; v@ = 0.5f * @; call nop();\n",
        "mma.store sum, c; } }",
    ),
    (
        "__co__ void k(f32 [64] x, int n) { parallel t by 64 { shared f32 [64] s;",
        "if (t == n + @) yield; s.at(t) = @; x.at(t) += s.at(0);\n",
        "} }",
    ),
    (
        "__co__ void k(f32 [64] x, int n) { parallel t by 64 foreach i in n {",
        "shared f32 [1] b@; if (t == 0) b@.at(0) = i; if (n == @) continue;\n",
        "} }",
    ),
];

#[test]
fn the_passes_take_about_ten_times_the_work_for_ten_times_the_statements() {
    let _turn = take_turn();
    let mut too_costly = Vec::new();
    for (start, part, end) in PASS_SHAPES {
        let [small, large] = [40, 400].map(|count| {
            let (compilation, work) = counted(&format!("{start}{}{end}", repeated(part, count)));
            assert_eq!(compilation.errors, [], "{part}");
            work
        });
        println!("{small:?}, then {large:?}: {}", part.trim());
        if large.allocations > 20 * small.allocations || large.bytes > 20 * small.bytes {
            too_costly.push(part);
        }
    }
    assert!(too_costly.is_empty(), "{too_costly:#?}");
}

#[test]
fn a_long_chain_of_assignments_in_a_loop_takes_linear_work() {
    let _turn = take_turn();
    let [short, long] = [40, 400].map(|count| {
        let declarations = repeated("mutable s32 v@ = 0;", count + 1);
        let chain: String = (0..count).map(|link| format!("v{link} = v{};", link + 1)).collect();
        let (compilation, work) = counted(&format!(
            "__co__ void k(s32 [64] x, int n) {{ parallel t by 64 {{
                {declarations} foreach i in n {{ {chain} v{count} = t; }} x.at(t) = v0;
            }} }}"
        ));
        assert_eq!(compilation.errors, []);
        work
    });
    assert!(long.allocations < 20 * short.allocations, "{short:?}, then {long:?}");
}

/// Several passes look at a statement once for each statement around it, and the parser limits how many those can be.
#[test]
fn nesting_takes_no_more_than_quadratic_work() {
    let _turn = take_turn();
    for level in [
        "foreach i@ in n { s.at(t) = @; x.at(t) += s.at(63 - t);",
        "if (n > @) { tma.copy s => y; s.at(t) = @;",
    ] {
        let [shallow, deep] = [6, 24].map(|depth| {
            let start =
                "__co__ void k(f32 [64] x, f32 [64] y, int n) { parallel t by 64 { shared f32 [64] s;";
            let (compilation, work) =
                counted(&format!("{start}{}{} }} }}", repeated(level, depth), "}".repeat(depth)));
            assert_eq!(compilation.errors, [], "{level}");
            work
        });
        println!("{shallow:?}, then {deep:?}: {level}");
        assert!(deep.allocations < 16 * shallow.allocations, "{level}");
    }
}

/// A search for the end of a quote allocates nothing. But if each went through the rest of this text, the test would
/// take hours.
#[test]
fn quotes_and_comments_that_never_close_are_read_in_one_pass() {
    let _turn = take_turn();
    for part in ["\\ '\\", "R\"@( /* "] {
        assert_eq!(compile(&repeated(part, 200_000)).errors, [], "{part}");
    }
}

#[test]
fn input_past_the_limits_is_refused_at_once() {
    let _turn = take_turn();
    let in_kernel =
        |body: &str| -> String { format!("__co__ void k(int n) {{ parallel by 1 {{ {body} }} }}") };
    let chain = |body: &str| -> String {
        (1..200).map(|n| format!("#define M{n}(a) {}\n", body.replace('@', &format!("M{}", n - 1)))).collect()
    };
    for (text, part) in [
        (" ".repeat(croq_core::MAX_SOURCE_BYTES + 1), "over 16 MiB"),
        (chain("@(a) @(a)") + "M40(1)", "macros expand to more than"),
        (chain("@(a ## a)") + "M60(x)", "macros expand to more than"),
        (chain("@(a)") + "M199(1)", "macros nest more than"),
        ("#include \"loop.h\"\n#include \"loop.h\"".to_string(), "includes nest more than"),
        (format!("#if {}1\n#endif", "!".repeat(100_000)), "nests more than"),
        (in_kernel(&format!("v = {}1;", "(".repeat(100_000))), "nests more than"),
        (in_kernel(&format!("v = 1{};", " + n".repeat(100_000))), "nests more than"),
        (in_kernel(&"if (n) ".repeat(100_000)), "nests more than"),
        (in_kernel(&("{".repeat(100_000) + &"}".repeat(100_000))), "nests more than"),
        (in_kernel("local f32 [1, 1, 1, 1, 1, 1, 1, 1, 1] r;"), "at most 8 axes"),
    ] {
        let (compilation, work) = counted(&text);
        let [error] = &compilation.errors[..] else { panic!("{part}: {:#?}", compilation.errors) };
        let rendered = error.render(&compilation.sources);
        assert!(rendered.contains(part) && rendered.len() < 2000, "{rendered}");
        println!("{work:?}: {part}");
        assert!(work.allocations < 3_000_000, "{part}: {work:?}");
    }
}

#[test]
fn one_configuration_of_the_largest_example_takes_little_work() {
    let _turn = take_turn();
    let gemm = include_str!("../examples/kernels/gemm.co");
    let gemm = gemm
        .replace("[128, 256]", "[128]")
        .replace("[256, 240, 160, 128, 112]", "[256]")
        .replace("[2, 1]", "[2]");
    for (name, text) in [("GEMM", &*gemm), ("attention", include_str!("../examples/kernels/attention.co"))] {
        let (compilation, work) = counted(text);
        println!("{name}: {work:?}");
        assert!(compilation.errors.is_empty());
        assert!(!matches!(compilation.functions[0].plan.body, croq_core::plan::Body::Candidates(_)));
        assert!(work.allocations < 500_000, "{name}: {work:?}");
    }
}
