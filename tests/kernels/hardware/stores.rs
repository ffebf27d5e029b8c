//! TMA stores that are clipped where the hardware cannot clip them.

use croq_core::{Feature, Options};
use croqtile::__private::{Argument, Function};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::gpu_or_checker;
use crate::architectures::has_passed_as_hopper;
use crate::sources::{compile, compiled};
use crate::support::{
    POISON, assert_close, assert_fails, device_for, filled, floats, integers, kernels, matrix, product,
    widened,
};

const WINDOW: &str = "__co__ void window(s32 [4, 16] x, s32 [4, 16] y, int width) {
    parallel by 1 : block {
        tile = tma.copy x => shared;
        tma.copy tile => y.view(4, width).subspan(4, 16).at(0, 0);
    }
}";

fn store_through_a_window(
    function: &'static Function,
    device: &Device,
    width: i32,
) -> Result<(Vec<i32>, Vec<i32>)> {
    let (x, xs) = integers(device, shape![4, 16], 1)?;
    let mut y = filled(device, shape![4, 16], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), Argument::scalar(width)])?;
    Ok((xs, y.to_vec()?))
}

fn first_columns(xs: &[i32], width: i32) -> Vec<i32> {
    matrix(4, 16, |row, column| if (column as i32) < width { xs[row * 16 + column] } else { POISON })
}

#[test]
fn a_store_ends_at_the_edge_of_its_window() -> Result<()> {
    let function = compiled(WINDOW);
    let device = gpu_or_checker(function)?;
    for width in 0..19 {
        let (xs, ys) = store_through_a_window(function, &device, width)?;
        assert_eq!(ys, first_columns(&xs, width), "width {width}");
    }
    Ok(())
}

#[test]
fn tma_alone_writes_whole_chunks_and_the_checked_device_reports_that() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    let options = Options { omits_store_tails: true, ..Options::default() };
    let function = compile(WINDOW, &options).expect("it compiles");
    let report = ["a TMA store writes past the end of a row", "test.co:4"];
    assert_fails(store_through_a_window(function, &Device::cpu_checked(), 10), ErrorKind::Fault, &report);
    // The CPU model and a GPU must agree on what is spoilt.
    let device =
        Some(gpu_or_checker(function)?).filter(|device| device.arch().is_some()).unwrap_or_else(Device::cpu);
    for (width, written) in [(1, 4), (8, 8), (10, 12), (15, 16)] {
        let (xs, ys) = store_through_a_window(function, &device, width)?;
        assert_eq!(ys, first_columns(&xs, written), "width {width}");
    }
    Ok(())
}

#[test]
fn a_store_ends_at_the_end_of_its_tensor() -> Result<()> {
    croq! {
        __co__ void line(u8 [64] x, u8 [N] y, int start) {
            parallel by 1 : block {
                tile = tma.copy x => shared;
                tma.copy tile => y.view(64).from(start);
            }
        }
    }
    let device = device_for(line::runs_on)?;
    let x = Tensor::from_slice(&device, shape![64], &(0..64).collect::<Vec<u8>>())?;
    for length in [0, 1, 15, 16, 17, 63, 70] {
        for start in [-80, -16, 0, 16, 64, i32::MAX - 15, i32::MIN] {
            let mut y = filled(&device, shape![length], u8::MAX)?;
            line(&x, &mut y, start)?;
            let expected = (0..length as i64).map(|at| at - i64::from(start));
            let expected = expected.map(|at| if (0..64).contains(&at) { at as u8 } else { u8::MAX });
            assert_eq!(y.to_vec()?, expected.collect::<Vec<u8>>(), "{length} elements, from {start}");
        }
    }
    Ok(())
}

#[test]
fn neighbouring_blocks_keep_what_they_write_beside_a_ragged_window() -> Result<()> {
    let function = compiled(
        "__co__ void beside(s32 [8, 16] x, s32 [8, 16] y, int width) {
            parallel b by 2 : block {
                if (b == 0) dma.copy x.view(8, 16 - width).from(0, width) => y.view(8, 16 - width).from(0, width);
                if (b == 1) {
                    tile = tma.copy x => shared;
                    parallel {row, column} by [8, 16] : thread tile.at(row, column) += 1;
                    tma.copy tile => y.view(8, width : 16, 1).subspan(8, 16).at(0, 0);
                }
            }
        }",
    );
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![8, 16], 2)?;
    let mut y = filled(&device, shape![8, 16], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), Argument::scalar(5)])?;
    assert_eq!(y.to_vec()?, matrix(8, 16, |row, column| xs[row * 16 + column] + i32::from(column < 5)));
    Ok(())
}

#[test]
fn each_thread_may_store_a_ragged_row_from_a_ring_of_buffers() -> Result<()> {
    let function = compiled(
        "__co__ void rows(s32 [32, 32] x, s32 [32, 32] y, int width) {
            parallel by 1 : block {
                shared s32 [8, 32] ring[2];
                parallel t by 8 : thread foreach k in 4 {
                    dma.copy x.subspan(8, 32).at(k, 0) => ring[k % 2];
                    tma.copy ring[k % 2].subspan(1, 32).at(7 - t, 0) => y.view(32, width).subspan(1, 32).at(k # t, 0);
                }
            }
        }",
    );
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![32, 32], 4)?;
    let mut y = filled(&device, shape![32, 32], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), Argument::scalar(27)])?;
    let expected =
        matrix(32, 32, |row, column| if column < 27 { xs[(row ^ 7) * 32 + column] } else { POISON });
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn the_hopper_matmul_can_store_into_a_ragged_window() -> Result<()> {
    let example = include_str!("../../../examples/matmul/hopper.co");
    let function = compiled(&example.replace("=> c.subspan", "=> c.view(M, __max(N - 3, 0)).subspan"));
    let device = gpu_or_checker(function)?;
    let [m, n, k] = [70, 72, 64];
    let (a, left) = floats::<bf16, _>(&device, shape![m, k], 5)?;
    let (b, right) = floats::<bf16, _>(&device, shape![n, k], 6)?;
    let mut c = filled(&device, shape![m, n], bf16::from_f32(99.0))?;
    function.call(&[
        Argument::tensor(&a),
        Argument::tensor(&b),
        Argument::tensor_mut(&mut c),
        Argument::scalar(1),
    ])?;
    let sums = product(&left, &right, [m, n, k]);
    let expected = matrix(m, n, |row, column| if column < n - 3 { sums[row * n + column] } else { 99.0 });
    assert_close(&widened(&c)?, &expected, 0.01);
    Ok(())
}

#[test]
fn rows_that_are_sure_to_be_whole_chunks_get_no_code_for_a_tail() {
    let has_tail = |destination: &str| -> bool {
        let function = compiled(&format!(
            "__co__ void k(f16 [8, 64] x, f16 [M, N]& y, int n) {{
                parallel b by n : block {{ tile = tma.copy x => shared; tma.copy tile => {destination}; }}
            }}"
        ));
        kernels(function.cuda_source()).contains("fence_global")
    };
    assert!(!has_tail("y.subspan(8, 64).at(0, b)"));
    assert!(!has_tail("y.view(n, 8 * n).subspan(8, 64).at(0, b)"));
    assert!(has_tail("y.view(8, 4 * n).subspan(8, 64).at(0, b)"));
}

#[test]
fn strides_may_be_zero_but_not_past_what_a_tensor_map_holds() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    croq! {
        __co__ void strided(s32 [M, 8] x, s32 [4, 8] y, int rows, int stride) {
            parallel by 1 : block {
                tile = tma.copy x.view(rows, 8 : stride * stride, 1).subspan(4, 8).at(0, 0) => shared;
                dma.copy tile => y;
            }
        }
    }
    let device = device_for(strided::runs_on)?;
    let (x, xs) = integers(&device, shape![8, 8], 3)?;
    let mut y = filled(&device, shape![4, 8], POISON)?;
    for stride in [0, 2, 4] {
        strided(&x, &mut y, 4, stride as i32)?;
        assert_eq!(y.to_vec()?, matrix(4, 8, |row, column| xs[row * stride * stride + column]));
    }
    assert_fails(strided(&x, &mut y, 1, 1 << 19), ErrorKind::Argument, &["`x`", "below 2^40 bytes"]);
    Ok(())
}

#[test]
fn a_barrier_between_roles_orders_their_tma_stores() -> Result<()> {
    if has_passed_as_hopper(Feature::Clusters)? {
        return Ok(());
    }
    let barriers = [
        ("rank by 2 : block", "sync.shared"),
        ("rank by 2 : block<cooperative>", "sync.barrier : block"),
        ("rank by 2 : cluster, by 2 : block", "sync.barrier : cluster"),
    ];
    // What each role does, and the two rows that are left.
    let cases = [
        (
            "tma.copy ones => first; second.at(0, t) = 2;",
            "first.at(0, t) = 3; tma.copy ones => second;",
            [3, 1],
        ),
        ("tma.copy ones => first;", "ones.at(0, t) = 4; second.at(0, t) = 5;", [1, 5]),
        ("ones.at(0, t) = 6;", "tma.copy ones => first; tma.copy ones => second;", [6, 6]),
    ];
    for (blocks, barrier) in barriers {
        for (before, after, rows) in cases {
            let function = compiled(&format!(
                "__co__ void overwritten(s32 [4, 32] y) {{
                   parallel {blocks}, role by 2 : group, t by 32 : thread {{
                     shared s32 [1, 32] ones{{1}};
                     first = y.subspan(1, 32).at(2 * rank, 0);
                     second = y.subspan(1, 32).at(2 * rank + 1, 0);
                     inthreads.async (role == 0) {{ {before} }}
                     {barrier};
                     inthreads.async (role == 1) {{ {after} }}
                   }}
                 }}"
            ));
            let mut y = filled(&gpu_or_checker(function)?, shape![4, 32], POISON)?;
            function.call(&[Argument::tensor_mut(&mut y)])?;
            assert_eq!(y.to_vec()?, matrix(4, 32, |row, _| rows[row % 2]), "{before} {barrier}; {after}");
        }
    }
    Ok(())
}
