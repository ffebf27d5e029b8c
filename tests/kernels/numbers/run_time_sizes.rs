//! A function that is compiled for each size is accepted whatever sizes it is meant for.

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{Const, ErrorKind, Result};

use crate::sources::{assert_refused, compiled};
use crate::support::{
    POISON, assert_close, assert_fails, filled, floats, integers, matrix, product, widened,
};

#[test]
fn a_multiply_can_take_a_third_of_a_run_time_extent() -> Result<()> {
    croq! {
        __co__ void scores(f16 [16, C] qkv, f32 [16, 16] s) {
            parallel by 1 : block parallel by 1 : group {
                c = mma.fill.f32 0;
                mma.row.row c, qkv.view(16, C / 3).from(0, 0), qkv.view(16, C / 3).from(0, C / 3);
                mma.store c, s;
            }
        }
    }
    let device = Device::auto()?;
    let mut s = filled(&device, shape![16, 16], f32::NAN)?;
    for depth in [32, 48] {
        let (qkv, values) = floats::<f16, _>(&device, shape![16, 3 * depth], 1)?;
        let part = |part: usize| matrix(16, depth, |row, k| values[(row * 3 + part) * depth + k]);
        scores(&qkv, &mut s)?;
        assert_close(&widened(&s)?, &product(&part(0), &part(1), [16, 16, depth]), 1e-4);
    }
    let (unfit, _) = floats::<f16, _>(&device, (Const::<16>, 64), 1)?;
    assert_fails(scores(&unfit, &mut s), ErrorKind::Argument, &["C = 64", "K = 21"]);
    Ok(())
}

#[test]
fn stand_ins_are_found_for_sizes_that_no_round_number_gives() {
    for [rows, depth] in [
        ["16", "C / 5"],
        ["16", "C - 7"],
        ["16", "C + 3"],
        ["16", "C - 5000"],
        ["16", "C / 3000"],
        ["16", "(C - 1) / 3"],
        ["16", "C / 3 / 7"],
        ["16", "cdiv(C, 6) + 1"],
        ["16", "C / heads"],
        ["16", "C / (3 * heads)"],
        ["16", "C - heads"],
        ["heads / 3", "C / 5"],
    ] {
        let function = compiled(&format!(
            "__co__ void k(f16 [M, C] x, f32 [M, 8] y, int heads) {{
                parallel by 1 : block {{
                    shared f16 [{rows}, {depth}] tile;
                    dma.copy x.view({rows}, {depth}).from(0, 0) => tile;
                    parallel by 1 : group {{
                        c = mma.fill.f32 0;
                        mma.row.row c, tile, x.view(8, {depth}).from(0, 0);
                        mma.store c, y.view({rows}, 8).from(0, 0);
                    }}
                }}
            }}"
        ));
        assert!(function.cuda_source().contains("compiled anew"), "{depth}");
    }
}

#[test]
fn a_mistake_that_no_size_mends_is_still_a_compile_error() {
    let text = "__co__ void k(f16 [16, C] x, f32 [16, 16] s) {
        parallel by 1 : block parallel by 1 : group {
            c = mma.fill.f32 0;
            mma.row.row c, x.view(16, 2 * C + 1).from(0, 0), x.view(16, 2 * C + 1).from(0, 0);
            mma.store c, s;
        }
    }";
    assert_refused(text, &["K = 129", "tried with C = 64"]);
}

#[test]
fn a_stand_in_that_does_not_suit_hides_no_mistake() {
    // The first stand-in gives the block too many threads.
    let text = "__co__ void k(f16 [16, 128] x, f32 [16, 16] s, int parts) {
        parallel by 1 : block parallel p by parts : group {
            c = mma.fill.f32 0;
            mma.row.row c, x.view(16, 2 * parts + 1).from(0, 0), x.view(16, 2 * parts + 1).from(0, 0);
            if (p == 0) mma.store c, s;
        }
    }";
    assert_refused(text, &["K = 33", "tried with parts = 16"]);
}

#[test]
fn extents_can_be_divided_before_a_launch() -> Result<()> {
    let function = compiled(
        "__co__ void first_of_each_group(s32 [HQ, D] q, s32 [HKV] k, s32 [1] size) {
            G = HQ / HKV;
            last = (D - 1) % cdiv(HQ, G);
            parallel h by HKV : block {
                shared s32 [D] row;
                dma.copy q.view(1, D).from(h * G, 0) => row;
                k.at(h) = row.at(last);
            }
            size.at(0) = G;
        }",
    );
    let device = Device::auto()?;
    let (q, values) = integers(&device, (12, 5), 1)?;
    let mut size = filled(&device, (1,), POISON)?;
    let mut call = |groups: usize| -> Result<Vec<i32>> {
        let mut k = filled(&device, (groups,), POISON)?;
        function.call(&[
            Argument::tensor(&q),
            Argument::tensor_mut(&mut k),
            Argument::tensor_mut(&mut size),
        ])?;
        k.to_vec()
    };
    assert_eq!(call(3)?, [values[1], values[21], values[41]]);
    assert_fails(call(0), ErrorKind::Argument, &["division by zero", "HKV"]);
    assert_eq!(size.to_vec()?, [4]);
    Ok(())
}

#[test]
fn a_division_before_a_launch_is_checked_only_where_it_is_evaluated() -> Result<()> {
    let function = compiled(
        "__co__ void share(s32 [1] x, s32 [4] y, int total, int parts, int mode) {
            each = parts != 0 ? total / parts : 0;
            is_even = parts != 0 && total % parts == 0;
            by_mode = mode == 1 ? cdiv(total, parts) : 1;
            by_data = x.at(0) == mode ? total / parts : 5;
            if (0) { never = total / parts; parallel t by 1 y.at(0) = never; }
            parallel b by by_mode : block if (b == 0) {
                y.at(0) = each; y.at(1) = is_even; y.at(2) = by_mode; y.at(3) = by_data;
            }
        }",
    );
    let device = Device::auto()?;
    let x = filled(&device, (1,), 2)?;
    let call = |parts: i32, mode: i32| -> Result<Vec<i32>> {
        let mut y = filled(&device, (4,), POISON)?;
        let [total, parts, mode] = [14, parts, mode].map(Argument::scalar);
        function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), total, parts, mode])?;
        y.to_vec()
    };
    assert_eq!(call(4, 1)?, [3, 0, 4, 5]);
    assert_eq!(call(-7, 2)?, [-2, 1, 1, -2]);
    assert_eq!(call(0, 0)?, [0, 0, 1, 5]);
    assert_fails(call(0, 1), ErrorKind::Argument, &["division by zero", "parts"]);
    assert_fails(call(0, 2), ErrorKind::Fault, &["division by zero", "parts"]);
    Ok(())
}
