//! `x = e` assigns to a mutable `x`. Where it defines a new `x`, nobody could take it for an assignment.

use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::assert_refused;
use crate::support::{POISON, filled, integers};

fn in_a_thread(body: &str) -> String {
    format!(
        "__co__ void k(f32 [4] x, f32 [4]& y, float a, int n) {{ parallel t by 1 : thread {{ {body} }} }}"
    )
}

#[test]
fn an_assignment_that_would_be_lost_does_not_compile() {
    for body in [
        "float most = 0; foreach i in 4 if (x.at(i) > most) most = x.at(i); y.at(0) = most;",
        "if (a < 0) a = 0; y.at(0) = a;",
        "if (n > 4) { n = 4; } foreach i in n y.at(i) = 1;",
        "sum = 0.0f; foreach i in 4 { sum = sum + x.at(i); y.at(i) = sum; }",
        "last = 0.0f; foreach i in 4 { y.at(i) = last; last = x.at(i); }",
        "k = 0; while (k < 4) { y.at(k) = 1; k = 4; }",
        "k = 0; foreach i in 4 { if (i == 0) { k = 1; } else { y.at(i) = k; } }",
        "k = 0; if (a > 0) { y.at(0) = 1; } else { k = 1; } y.at(k) = 2;",
        "v = x.view(2).from(0); if (a > 0) v = x.view(2).from(2); y.at(0) = v.at(0);",
        "at = {0}; { at = {1}; } y.at(at) = 1;",
        "foreach i in 2 t = t + 1;",
    ] {
        assert_refused(&in_a_thread(body), &["is not `mutable`"]);
    }
    assert_refused(&in_a_thread("foreach i in 4 if (x.at(i) < 0) i = 4;"), &["the index of a loop"]);
}

#[test]
fn the_host_and_the_levels_lose_no_assignment_either() {
    for body in [
        "if (n < 0) n = 0; parallel t by 1 y.at(0) = n;",
        "step = 1; foreach round in 3 { parallel t by 1 y.at(round) = step; step = step * 2; }",
        "parallel by 1 : block { v = 0; parallel t by 4 : thread v = t; y.at(0) = v; }",
    ] {
        assert_refused(&format!("__co__ void k(f32 [4]& y, int n) {{ {body} }}"), &["is not `mutable`"]);
    }
}

#[test]
fn a_new_accumulator_or_operand_does_not_pass_for_a_refill() {
    for middle in ["if (n > 0) c = mma.fill.f32 1;", "foreach k in n { left = mma.load a; }"] {
        let text = format!(
            "__co__ void k(f16 [16, 16] a, f16 [8, 16] b, f32 [16, 8]& y, int n) {{ parallel by 1 : group {{
                c = mma.fill.f32 0; left = mma.load a; {middle} mma.row.row c, left, b; mma.store c, y; }} }}"
        );
        assert_refused(&text, &["is not `mutable`"]);
    }
}

#[test]
fn a_name_may_be_used_again_where_both_readings_agree() -> Result<()> {
    croq! {
        __co__ void reuse(s32 [8] x, s32 [5, 8] y, int n) {
            parallel t by 8 {
                v = x.at(t);
                w = 7;
                y.at(0, t) = v + w;
                if (t < n) { v = v * 2; y.at(1, t) = v; } else { y.at(1, t) = v; }
                foreach i in 2 { w = i + t; y.at(2 + i, t) = w; }
                mutable most = 0;
                foreach i in 8 if (x.at(i) > most) most = x.at(i);
                { int n = 1; most += n; }
                y.at(4, t) = most + n;
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut y) = (integers(&device, shape![8], 1)?, filled(&device, shape![5, 8], POISON)?);
    reuse(&x, &mut y, 3)?;
    let most = xs.iter().fold(0, |most, &x| most.max(x));
    let expected = crate::support::matrix(5, 8, |row, t| match row {
        0 => xs[t] + 7,
        1 => xs[t] * if t < 3 { 2 } else { 1 },
        2 | 3 => (row - 2 + t) as i32,
        _ => most + 4,
    });
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn a_number_assigned_to_an_accumulator_fills_it() -> Result<()> {
    croq! {
        __co__ f32 [16, 8] refill(f16 [16, 16] a, f16 [8, 16] b, float s) {
            f32 [16, 8] c;
            parallel by 1 : group {
                sum = mma.fill.f32 0;
                mma.row.row sum, a, b;
                if (s > 0) { sum = s * 2; }
                mma.store sum, c;
            }
            return c;
        }
    }
    let device = Device::auto()?;
    let (a, b) = (filled(&device, shape![16, 16], f16::ONE)?, filled(&device, shape![8, 16], f16::ONE)?);
    assert_eq!(refill(&a, &b, 3.0)?.to_vec()?, [6.0; 128]);
    assert_eq!(refill(&a, &b, -3.0)?.to_vec()?, [16.0; 128]);
    Ok(())
}

#[test]
fn an_assignment_to_a_whole_tensor_does_not_compile() {
    for body in ["y = x;", "y = 0;"] {
        assert_refused(&in_a_thread(body), &["does not write to the tensor `y`"]);
    }
}

#[test]
fn the_name_of_a_tile_gives_a_copy() -> Result<()> {
    croq! {
        __co__ void grown(s32 [16, 8] x, s32 [16, 8] y) {
            parallel by 1 : group {
                frag s32 [16, 8] tile;
                mma.load x, tile;
                old = tile;
                tile *= 3;
                tile -= old;
                mma.store tile, y;
            }
        }
    }
    let device = crate::support::device_for(grown::runs_on)?;
    let (x, xs) = integers(&device, shape![16, 8], 1)?;
    let mut y = filled(&device, shape![16, 8], POISON)?;
    grown(&x, &mut y)?;
    assert_eq!(y.to_vec()?, xs.iter().map(|x| 2 * x).collect::<Vec<i32>>());
    Ok(())
}
