//! What the compiler makes of text, where `ui-tests` cannot show it.

use crate::support::compile;

#[test]
fn operators_that_rank_otherwise_in_c_need_parentheses() {
    let is_refused = |expr: &str| -> bool {
        let errors = compile(&format!("__co__ void k(int a, int b) {{ v = {expr}; }}")).errors;
        errors.iter().any(|error| error.message.contains("in C it would be applied after"))
    };
    for expr in [
        "a + b & 3",
        "a & 3 * b",
        "a & 1 == 0",
        "a | b & 3",
        "!a & b",
        "a << 1 | b",
        "a ^ b & 1",
        "a + -b & 3",
        "a < b | 1",
        "a & !b + 1",
    ] {
        assert!(is_refused(expr), "{expr}");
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
        assert!(!is_refused(expr), "{expr}");
    }
}

#[test]
fn only_so_many_errors_are_shown() {
    let errors = compile(&format!("__co__ void k() {{ {} }}", "{ v = missing; }".repeat(150))).errors;
    assert_eq!((errors.len(), &*errors[100].message), (101, "50 more errors, from here on, are not shown"));
}

#[test]
fn a_read_that_may_follow_its_wait_is_no_error() {
    for body in [
        "f = dma.copy.async x.subspan(4).at(0) => s.subspan(4).at(0); v = s.at(4); wait f;",
        "f = dma.copy.async x => s; foreach k in 4 { if (k > 0) v = s.at(0); wait f; }",
        "f = dma.copy.async x => s; foreach k in 2 { foreach j in k v = s.at(0); wait f; }",
        "f = dma.copy.async x => s; if (n > 0) wait f; v = s.at(0);",
        "f = dma.any; if (n > 0) f = dma.copy.async x => s; if (n <= 0) v = s.at(0);",
        "f = dma.copy.async x => shared; g = dma.copy x => shared; swap(f, g); v = f.at(0); early = g.data;",
    ] {
        let text = format!(
            "__co__ void k(f32 [8] x, int n) {{ parallel by 1 : block {{ shared f32 [8] s; {body} }} }}"
        );
        assert_eq!(compile(&text).errors, [], "{body}");
    }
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

/// Only `include_croq!` leaves host code out, and a file of `ui-tests` cannot name a path for it that holds wherever the
/// target folder is.
#[test]
fn a_host_function_cannot_be_called_from_a_kernel_or_from_device_code() {
    let compilation = compile(
        "float helper(float x) { return 2 * x; }
        __device__ float indirect(float x) { return helper(x) + 1; }
        __co__ void first(f32 [4] x) { parallel i by 4 x.at(i) = call helper(x.at(i)); }
        __co__ void second(f32 [4] x) { parallel i by 4 x.at(i) = call indirect(x.at(i)); }",
    );
    assert_eq!(compilation.errors.len(), 2);
    for (error, place) in compilation.errors.iter().zip(["k.co:2:", "k.co:3:"]) {
        let rendered = error.render(&compilation.sources);
        for part in [
            "`helper` is a host function, which device code cannot call",
            place,
            "`helper` is defined",
            "put `__device__` or `__host__ __device__` before it",
        ] {
            assert!(rendered.contains(part), "{part}: {rendered}");
        }
    }
}

/// The threads agree in shared memory on when to leave the loop after a failed guard, which takes 8 bytes.
#[test]
fn the_way_out_of_a_loop_counts_towards_shared_memory() {
    let with_buffer_of = |bytes: u32| -> String {
        format!(
            "__co__ void k(s32 [N] next, u8 [64] y) {{
               parallel b by 1 : block {{
                 shared u8 [{bytes}] s;
                 mutable s32 i = 0;
                 while (i >= 0) {{
                   parallel t by 64 : thread s.at(t) = 1;
                   parallel t by 64 : thread y.at(t) = s.at(63 - t);
                   i = next.at(i);
                 }}
               }}
             }}"
        )
    };
    let limit = 227 * 1024;
    assert!(compile(&with_buffer_of(limit - 16)).errors.is_empty());
    let errors = compile(&with_buffer_of(limit)).errors;
    assert!(errors[0].message.starts_with("a block needs 232456 bytes of shared memory"), "{errors:?}");
}

#[test]
fn a_misuse_of_an_attribute_or_of_specialise_is_named() {
    for (body, part) in [
        ("[[dependent_launch]] parallel b by 2 : block<cooperative> x.at(b) = 0;", "cannot start early"),
        ("[[dependent_launch(1)]] parallel b by 2 : block x.at(b) = 0;", "argument"),
        ("[[threads]] parallel b by 2 : block x.at(b) = 0;", "argument"),
        ("[[launch_dependents]] x.at(0) = 0;", "before a launch"),
        (
            "parallel b by 2 : block { __specialise(b); x.at(b) = 0; }",
            "known when the function is called, but it is `b`",
        ),
        ("__specialise(x.at(0));", "known when the function is called, but it is `x.at(0)`"),
        ("__specialise();", "argument"),
    ] {
        let errors = compile(&format!("__co__ void k(s32 [2] x) {{ {body} }}")).errors;
        assert!(errors.len() == 1 && errors[0].message.contains(part), "{body}: {errors:?}");
    }
}

#[test]
fn a_misuse_of_a_chunk_of_columns_is_named() {
    for (body, part) in [
        ("frag f32 [16] v, w; foreach i in 2 copy(v.chunkat(_, i), w);", "`v` is a vector"),
        ("frag f32 [16, 32] t; foreach i in 2 copy(t.chunkat(_, i), x.load());", "copied only between"),
        ("t = x.load(); frag f32 [16, 8] p; foreach i in 2 copy(p, t.chunkat(_, i));", "copied only between"),
    ] {
        let source =
            format!("__co__ void k(f32 [16, 16] x) {{ parallel by 1 : block, by 1 : group {{ {body} }} }}");
        let errors = compile(&source).errors;
        assert!(errors.len() == 1 && errors[0].message.contains(part), "{body}: {errors:?}");
    }
}

#[test]
fn stores_are_published_only_where_the_blocks_of_a_cluster_may_meet() {
    let publishes = |second: &str| -> bool {
        let compilation = compile(&format!(
            "__co__ void k(f32 [4, 32] y) {{
               parallel rank by 2 : cluster, by 2 : block, by 32 : thread {{
                 shared f32 [1, 32] row{{1}};
                 shared event done;
                 tma.copy row => y.subspan(1, 32).at(rank, 0);
                 trigger.cluster done;
                 wait done;
                 tma.copy row => y.subspan(1, 32).at({second}, 0);
               }}
             }}"
        ));
        let kernels = compilation.functions[0].cuda.split(croq_core::KERNELS_MARKER).nth(1);
        kernels.is_some_and(|text| text.contains("fence_global"))
    };
    assert_eq!([publishes("1 - rank"), publishes("2 + rank")], [true, false]);
}

#[test]
fn data_that_is_limited_to_an_extent_needs_no_wide_indices() {
    let compilation = compile(
        "__co__ void k(f32 [N, 64] x, s32 [1] pick, f32 [64] y) {
           parallel t by 64 y.at(t) = x.at(__min(cdiv(pick.at(0) & 0x3fffffff, 1), N - 1), t);
         }",
    );
    let croq_core::plan::Body::Executable(executable) = &compilation.functions[0].plan.body else {
        panic!("it needs no constants");
    };
    assert!(executable.launches[0].index_bound.evaluate(&[1000]).is_some_and(|bound| bound < 1 << 31));
}
