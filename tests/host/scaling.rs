//! Compile time grows in step with the source, and input past a limit is refused at once.

use std::time::{Duration, Instant};

use crate::support::compile;

/// A source of each shape: its start, a part that is repeated with `@` counting up, and its end.
const SHAPES: [(&str, &str, &str); 14] = [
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
    ("", "\\ '\\", ""),
    ("", "R\"@( /* ", ""),
];

fn time(text: &str) -> Duration {
    let once = |_| -> Duration {
        let start = Instant::now();
        drop(compile(text));
        start.elapsed()
    };
    (0..2).map(once).min().unwrap_or_default()
}

#[test]
fn ten_times_the_source_takes_about_ten_times_as_long() {
    let mut too_slow = Vec::new();
    for (start, part, end) in SHAPES {
        let text = |count: usize| -> String {
            let parts: String = (0..count).map(|number| part.replace('@', &number.to_string())).collect();
            format!("{start}{parts}{end}")
        };
        assert_eq!(compile(&text(2)).errors.is_empty(), !part.contains("missing"), "{part}");
        // Long enough to measure. Other tests share the machine, so a ratio gets a second chance.
        let count = [50, 500].into_iter().find(|&count| time(&text(count)).as_millis() >= 10).unwrap_or(2000);
        let ratio = |_| -> f64 { time(&text(10 * count)).div_duration_f64(time(&text(count))) };
        let found = (0..2)
            .map(ratio)
            .inspect(|ratio| println!("{ratio:5.1} from {count}: {}", part.trim()))
            .find(|&ratio| ratio < 25.0);
        too_slow.extend(found.is_none().then_some(part));
    }
    assert!(too_slow.is_empty(), "{too_slow:#?}");
}

#[test]
fn input_past_the_limits_is_refused_at_once() {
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
        let (start, compilation) = (Instant::now(), compile(&text));
        let [error] = &compilation.errors[..] else { panic!("{part}: {:#?}", compilation.errors) };
        let rendered = error.render(&compilation.sources);
        assert!(rendered.contains(part) && rendered.len() < 2000, "{rendered}");
        assert!(start.elapsed().as_secs() < 20, "{part}: {:?}", start.elapsed());
    }
}

#[test]
fn one_configuration_of_the_largest_example_compiles_quickly() {
    let gemm = include_str!("../../examples/bench/kernels/gemm.co");
    let gemm = gemm
        .replace("[128, 256]", "[128]")
        .replace("[256, 240, 160, 128, 112]", "[256]")
        .replace("[2, 1]", "[2]");
    for (name, text) in
        [("GEMM", &*gemm), ("attention", include_str!("../../examples/bench/kernels/attention.co"))]
    {
        let (taken, compilation) = (time(text), compile(text));
        println!("{name}: {taken:.0?}");
        assert!(compilation.errors.is_empty() && compilation.functions[0].plan.tuning.is_none());
        // The aim is 100 ms, but other tests share the machine.
        assert!(taken.as_millis() < 500, "{name}: {taken:?}");
    }
}
