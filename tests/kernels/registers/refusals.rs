//! Programs whose results would depend on which thread holds which element.

use crate::sources::{assert_refused, compiled};

fn in_level(level: &str, body: &str) -> String {
    let body = body.replace("EACH", "apply {i, j} in c.span");
    format!(
        "__co__ void k(f32 [64] x, f32 [64] y, f32 [64, 64] z, s32 [64] picks, int n) {{
            parallel {level} {{ frag f32 [16, 8] c; frag f32 [16] v; {body} }} }}"
    )
}

fn in_warp(body: &str) -> String {
    in_level("t by 32 : thread", body)
}

#[test]
fn a_value_of_one_thread_cannot_enter_a_tile() {
    for body in [
        "mma.fill c, t;",
        "frag f32 [16] w{t};",
        "frag f32 [16] w[2] {x.at(t)};",
        "c = c * t;",
        "s = x.at(t); v += s;",
        "f32 s = 0; if (t > 3) s = 1; c += s;",
        "EACH c.at(i, j) += x.at(t);",
        "EACH c.at(i, j) = x.at((t + j) % 8);",
        "EACH if (j < t) c.at(i, j) = 0;",
        "EACH foreach k in t c.at(i, j) += 1;",
        "apply i in v.span z.at(t, i) = v.at(i);",
        "local f32 [8] own; foreach k in 8 own.at(k) = z.at(t, k); EACH c.at(i, j) = own.at(j);",
        "mma.load z.view(16, 8).from(t, 0), c;",
        "frag f32 [16, 8] pair[2]; pair[t % 2] += 1;",
        "frag f32 [16, 8] pair[2]; copy(c, pair[t % 2]);",
    ] {
        assert_refused(&in_warp(body), &["differ between the 32 threads that hold"]);
    }
    assert_refused(&in_level("t by 64 : thread", "c += t / 32;"), &["differ between the 64 threads"]);
    assert_refused(
        &in_level("t by 128 : thread", "mma.fill v, t / 32;"),
        &["differ between the 128 threads"],
    );
    for scale in ["x.view(16), x.at(t)", "x.view(16).from(t), 2.0f"] {
        let body = format!("mma.row.row.scale c, z.view(16, 8), z.view(8, 8), {scale};");
        assert_refused(&in_warp(&body), &["differ between the 32 threads that hold `c`"]);
    }
    compiled(&in_level(
        "w by 2 : group, t by 32 : thread",
        "mma.fill c, w; c *= x.at(w); EACH c.at(i, j) += z.at(w, j);",
    ));
    compiled(&in_warp("f32 s = 0; foreach k in n s += x.at(k); c *= s;"));
}

#[test]
fn all_the_threads_of_a_tile_run_its_statements() {
    for body in [
        "if (t < 16) c += 1;",
        "if (x.at(t) > 0) mma.fill v, 1;",
        "foreach k in t EACH c.at(i, j) += 1;",
        "if (t == 0) copy(c, c);",
        "if (t == 5) yield; EACH z.at(i, j) = c.at(i, j);",
    ] {
        assert_refused(&in_warp(body), &["all 32 threads that hold", "must run this together"]);
    }
    assert_refused(&in_level("t by 64 : thread", "if (t < 32) reduce_sum(v, c, 1);"), &["all 64 threads"]);
    assert_refused(
        "__co__ void k(f16 [32, 16] a, f16 [8, 16] b, f32 [16, 8] y) { parallel by 1 : block {
            c = mma.fill 0;
            parallel w by 2 : group mma.row.row c, a.chunkat(w, _), b;
            mma.store c, y; } }",
        &["each `group` has its own `c`"],
    );
}

#[test]
fn an_apply_cannot_change_what_each_thread_has_for_itself() {
    for body in [
        "f32 s = 0; EACH s += c.at(i, j);",
        "f32 s = 0; apply i in v.span s = v.at(i);",
        "s32 s = 0; EACH if (c.at(i, j) > 0) s++;",
        "s32 s = 0; c += s++;",
        "local f32 [16] s; EACH s.at(i) += c.at(i, j);",
    ] {
        assert_refused(&in_warp(body), &["each thread has its own `s`", "reduce_sum"]);
    }
    for body in [
        "EACH mma.fill c, 1;",
        "EACH reduce_sum(v, c, 1);",
        "EACH dma.copy x => y;",
        "EACH if (j > n) yield;",
        "EACH sync.shared;",
    ] {
        assert_refused(&in_warp(body), &["cannot stand in an `apply`"]);
    }
}

#[test]
fn elements_that_meet_in_memory_are_an_error() {
    for body in [
        "EACH y.at(i) += c.at(i, j);",
        "EACH y.at(i) = c.at(i, j);",
        "EACH if (i < n) y.at(i) = __max(y.at(i), c.at(i, j));",
        "EACH z.at(i, j / 2) = c.at(i, j);",
        "EACH z.at(i, j >> 1) += c.at(i, j);",
        "EACH y.at(picks.at(i)) += c.at(i, j);",
    ] {
        assert_refused(&in_warp(body), &["several columns of a row update one element", "reduce_sum"]);
    }
    for body in [
        "EACH y.at(j) += c.at(i, j);",
        "EACH y.at(i + j) = c.at(i, j);",
        "EACH if (c.at(i, j) > 0) y.at(0) += 1;",
        "apply i in v.span y.at(n) += v.at(i);",
        "apply i in v.span y.at(i % 8) = v.at(i);",
        "apply i in v.span y.at(i) = y.at(i + 1);",
        "apply i in v.span foreach k in 2 y.at(i + k) = v.at(i);",
        "EACH z.at(i, j) = z.at(j, i);",
    ] {
        assert_refused(&in_warp(body), &["row", "at the same time", "reduction"]);
    }
    for body in [
        "EACH z.at(picks.at(i), j) += c.at(i, j);",
        "EACH if (i == j) y.at(j) = c.at(i, j);",
        "EACH if (i == picks.at(0)) y.at(j) = c.at(i, j);",
        "EACH { z.at(i, j) = c.at(i, j); z.at(i, j + 8) = 0; }",
        "apply i in v.span if (n > 0) y.at(i) = v.at(i); else y.at(15 - i) = v.at(i);",
        "apply i in v.span y.at(i * n) = v.at(i);",
    ] {
        compiled(&in_warp(body));
    }
}

#[test]
fn a_statement_that_cannot_keep_its_place_is_an_error() {
    let body = "EACH { old = c.at(i, j) * v.at(i); v.at(i) = 0; c.at(i, j) = old; }";
    assert_refused(&in_warp(body), &["`old` is defined for each element"]);
    for between in ["mma.fill c, 0;", "c *= 2;", "mma.store c, z.view(16, 8);"] {
        let body =
            format!("mma.row.row c, z.view(16, 8), z.view(8, 8); {between} mma.scale c, x.view(16), 2;");
        assert_refused(&in_warp(&body), &["between a multiply and its `mma.scale`"]);
    }
    let body = "EACH if (i < n) { v.at(i) *= 2; v.at(i) += c.at(i, j); }";
    assert_refused(&in_warp(body), &["a vector is assigned once for each row"]);
}

#[test]
fn sums_of_integers_take_no_fraction_unasked() {
    let kernel = |body: &str| -> String {
        let body = body.replace("PRODUCT", "mma.row.row c, a, b;");
        format!(
            "__co__ void k(s8 [16, 32] a, s8 [8, 32] b, f32 [16] r, float s) {{ parallel by 1 : group {{ {body} }} }}"
        )
    };
    for body in [
        "c = mma.fill 0.5f; PRODUCT",
        "c = mma.fill s; PRODUCT",
        "c = mma.fill 5000000000; PRODUCT",
        "c = mma.fill 0; PRODUCT mma.fill c, -inf;",
        "c = mma.fill 0.0f; PRODUCT c *= 0.01f;",
        "c = mma.fill 0; PRODUCT apply {i, j} in c.span c.at(i, j) *= r.at(i);",
    ] {
        assert_refused(&kernel(body), &["`c` sums integers in `s32`"]);
    }
    assert_refused(&kernel("frag both[2] {0.5f}; c = both[0]; PRODUCT"), &["`both` sums integers in `s32`"]);
    for body in [
        "c = mma.fill.s32 0; mma.row.row.scale c, a, b, r, s;",
        "c = mma.fill.s32 0; PRODUCT mma.scale c, r, 1;",
    ] {
        assert_refused(&kernel(body), &["drop the fraction", "mma.fill.f32"]);
    }
}
