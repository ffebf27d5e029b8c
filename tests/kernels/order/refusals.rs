//! Programs whose threads or blocks cannot do together what they ask.

use crate::sources::{assert_refused, compiled};

fn function(body: &str) -> String {
    format!("__co__ void k(f32 [N, 32] x, f32 [N]& y, int n) {{ {body} }}")
}

#[test]
fn a_value_of_each_thread_cannot_be_stored_once_for_the_block() {
    for (declaration, update, store) in [
        ("f32 s = 0;", "s += x.at(i, t);", "y.at(i) = s;"),
        ("f32 s = 0;", "if (t == 5) s = 1;", "y.at(i) = s;"),
        ("f32 s = 0;", "s = x.at(i, t);", "if (s > 0) y.at(i) = 1;"),
        ("f32 s = 0;", "s = x.at(i, t);", "__atomic_add(y.at(i), s);"),
        ("local f32 [1] s;", "s.at(0) = x.at(i, t);", "y.at(i) = s.at(0);"),
    ] {
        let body =
            format!("parallel i by N : block {{ {declaration} parallel t by 32 : thread {update} {store} }}");
        assert_refused(&function(&body), &["runs once for each `block`", "`__atomic_add`"]);
    }
}

#[test]
fn a_value_that_all_threads_agree_on_can() {
    compiled(&function(
        "parallel i by N : block {
            f32 s = 0;
            parallel t by 32 : thread s += x.at(i, t);
            s = x.at(i, 0);
            foreach j in 32 s += x.at(i, j);
            y.at(i) = s;
        }",
    ));
}

#[test]
fn threads_cannot_update_one_element_at_once() {
    for (statement, words) in [
        ("y.at(i) += x.at(i, t);", "threads 0 and 1 of a block update the same element of `y`"),
        ("y.at(i) = __max(y.at(i), x.at(i, t));", "update the same element"),
        ("y.at(i) = x.at(i, t);", "store different values in the same element"),
        ("if (t % 16 == 3) y.at(i) += 1;", "threads 3 and 19"),
        ("{ v = y.at(i); y.at(i) = v + 1; }", "threads 0 and 1 of a block update the same element of `y`"),
        ("if (t == 0 && i > 0) y.at(0) += 1;", "several blocks update the same element"),
        ("if (t == 0) y.at(0) += x.at(i, 0);", "several blocks update the same element"),
    ] {
        let body = format!("parallel i by N : block, t by 32 : thread {statement}");
        assert_refused(&function(&body), &[words, "`__atomic_add`"]);
    }
}

#[test]
fn threads_can_store_the_same_value_in_one_element() {
    compiled(&function("parallel i by N : block, t by 32 : thread if (x.at(i, t) > 0) y.at(0) = 1;"));
}

#[test]
fn a_tile_past_the_end_of_its_view_collides_with_nothing() {
    let copy_to_rows_of = |length: &str| {
        format!(
            "__co__ void f(f32 [M, N] x, f32 [M, N]& y) {{
                parallel {{i, j}} by [M, 2] : block {{
                    row = y.span_as(M * N).view({length}).from(i * N);
                    row.subspan(4096).at(j).store(x.subspan(1, 4096).at(i, j).load().sqz());
                }}
            }}"
        )
    };
    // If `N` is 4,096, the second tile of a row starts where the first of the next row does.
    compiled(&copy_to_rows_of("N"));
    assert_refused(&copy_to_rows_of("2 * N"), &["several blocks store different values"]);
}

#[test]
fn tiles_that_start_before_their_tensor_collide_in_the_rest() {
    let text = "__co__ void f(s32 [M, 64] x, s32 [N]& y) {
        parallel i by M : block y.view(64).from(i / 2 * 64 - 1).store(x.subspan(1, 64).at(i, 0).load().sqz());
    }";
    assert_refused(text, &["several blocks store different values"]);
}

#[test]
fn all_blocks_of_a_cluster_must_reach_its_barrier() {
    for guard in [
        "mutable int m = r; if (m == 0)",
        "m = __to<u32>(r); if (m == 0)",
        "mutable int m = 0; if (r == 1) m = 1; if (m == 0)",
        "shared s32 [1] s; s.at(0) = r; if (s.at(0) == 0)",
        "foreach i in r + 1",
    ] {
        let body = format!(
            "parallel r by 2 : cluster parallel b by 4 : block {{ {guard} sync.barrier : cluster; y.at(b) = 1; }}"
        );
        assert_refused(&function(&body), &["some blocks may not reach this barrier"]);
    }
}

#[test]
fn copies_and_tiles_cannot_put_different_data_in_one_place() {
    for (text, words) in [
        (
            "(s32 [128] x, s32 [32]& y) { parallel b by 4 : block dma.copy x.chunkat(b) => y; }",
            "several blocks",
        ),
        (
            "(s32 [128] x, s32 [32]& y) { parallel t by 4 : thread dma.copy x.chunkat(t) => y; }",
            "threads 0 and 1",
        ),
        (
            "(f16 [32, 16] a, f16 [8, 16] b, f32 [16, 8]& z) {
                parallel w by 2 : group { c = mma.fill 0; mma.row.row c, a.chunkat(w, _), b; mma.store c, z; }
            }",
            "threads 0 and 32",
        ),
    ] {
        assert_refused(&format!("__co__ void k{text}"), &[words, "store different values"]);
    }
}

#[test]
fn an_exchange_in_an_uneven_loop_that_waits_for_signals_is_an_error() {
    let body = "parallel i by N : block {
        shared f32 [64] s{0};
        parallel w by 2 : group, t by 32 : thread foreach j in w + 1 {
            __bar_sync(w + 1, 32);
            s.at(w # t) += 1;
            s.at(w # t) += s.at(63 - w # t);
        }
    }";
    assert_refused(&function(body), &["needs a barrier", "give the loop the same bound in all threads"]);
}
