//! What a wrapper accepts, and what it checks on entry.

use std::sync::Arc;

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, filled, integers, matrix};

croq! {
    __co__ void add_rows(s32 [M, N] x, s32 [N] row, s32 [M, N] out) {
        parallel {i, j} by [M, N] : block
            out.at(i, j) = x.at(i, j) + row.at(j);
    }
}

#[test]
fn tensors_views_and_pointers_to_them_are_accepted() -> Result<()> {
    let (device, n) = (Device::auto()?, 5);
    let ((x, xs), (row, rows)) =
        (integers(&device, shape![3, n], 1)?, integers(&Device::auto()?, shape![5], 2)?);
    let mut out = filled(&device, shape![3, 5], POISON)?;
    add_rows(&x.view(), &Arc::new(row), &mut out.view_mut())?;
    assert_eq!(out.to_vec()?, matrix(3, 5, |i, j| xs[i * 5 + j] + rows[j]));
    Ok(())
}

#[test]
fn run_time_extents_that_disagree_name_the_extent_and_both_arguments() -> Result<()> {
    let (device, n) = (Device::auto()?, 4);
    let (x, row, mut out) = (
        filled(&device, shape![3, 5], 1)?,
        filled(&device, shape![n], 1)?,
        filled(&device, shape![3, 5], POISON)?,
    );
    let message = "`add_rows`: `N` is 5 in `x`, of shape [3, 5], but 4 in `row`, of shape [4]";
    assert_fails(add_rows(&x, &row, &mut out), ErrorKind::Argument, &[message]);
    assert_eq!(out.to_vec()?, [POISON; 15]);
    Ok(())
}

#[test]
fn computed_extents_are_checked_and_returned() -> Result<()> {
    croq! {
        __co__ auto halves(s32 [2 * n, 3] x, int n) {
            s32 [n, 3] y;
            parallel i by n : block, j by 3 : thread
                y.at(i, j) = x.at(i, j) - x.at(n + i, j);
            return y;
        }
    }
    let (device, four) = (Device::auto()?, 4);
    let (x, xs) = integers(&device, shape![6, 3], 3)?;
    let y: Tensor<i32, (usize, Const<3>)> = halves(&x, 3)?;
    assert_eq!(y.to_vec()?, matrix(3, 3, |i, j| xs[i * 3 + j] - xs[9 + i * 3 + j]));
    assert_fails(
        halves(&x, 2),
        ErrorKind::Argument,
        &["`x` has shape [6, 3], but must have shape [n * 2, 3], with n = 2"],
    );
    assert_fails(halves(&x, -3), ErrorKind::Argument, &["n = -3"]);
    assert_fails(halves(&filled(&device, shape![6, four], 0)?, 3), ErrorKind::Argument, &["[6, 4]"]);
    Ok(())
}

#[test]
fn rules_on_run_time_extents_are_checked_on_entry() -> Result<()> {
    croq! {
        __co__ void in_chunks(s32 [M] x, s32 [N] y, int chunks) {
            int size = M / chunks;
            parallel b by chunks : block, t by 32 : thread
                dma.copy x.chunkat(b) => y.subspan(size).at(b);
        }
        __co__ void whole(s32 [M] x, s32 [N] y) {
            parallel by 32 dma.copy x => y;
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut y) = (integers(&device, shape![90], 4)?, filled(&device, shape![93], POISON)?);
    assert_fails(
        in_chunks(&x, &mut y, 4),
        ErrorKind::Argument,
        &["arguments.rs:", "equal chunks (2 left over)", "subspan"],
    );
    assert_fails(in_chunks(&x, &mut y, 0), ErrorKind::Argument, &["division by zero: `chunks` is 0"]);
    assert_fails(
        whole(&x, &mut y),
        ErrorKind::Argument,
        &["`x` has shape [M], and `y` has shape [N] (90 against 93)"],
    );
    assert_eq!(y.to_vec()?, [POISON; 93]);
    in_chunks(&x, &mut y, 6)?;
    assert_eq!(y.to_vec()?, [&xs[..], &[POISON; 3]].concat());
    Ok(())
}

#[test]
fn empty_tensors_launch_nothing() -> Result<()> {
    let device = Device::auto()?;
    let mut out = filled(&device, shape![0, 5], POISON)?;
    add_rows(&filled(&device, shape![0, 5], 1)?, &filled(&device, shape![5], 1)?, &mut out)?;
    assert!(out.to_vec()?.is_empty());
    Ok(())
}

#[test]
fn a_grid_may_pass_65535_on_any_axis() -> Result<()> {
    let device = Device::auto()?;
    let ((x, xs), (row, rows)) =
        (integers(&device, shape![2, 66_000], 5)?, integers(&device, shape![66_000], 6)?);
    let mut out = filled(&device, shape![2, 66_000], POISON)?;
    add_rows(&x, &row, &mut out)?;
    assert!(out.to_vec()? == matrix(2, 66_000, |i, j| xs[i * 66_000 + j] + rows[j]));
    Ok(())
}

#[test]
fn index_arithmetic_is_exact_past_32_bits() -> Result<()> {
    croq! {
        __co__ auto spaced(s64 [4] x, int gap) {
            s64 [4] y;
            parallel i by 4 y.at(i) = x.at(i) + (i * gap * 1000 + 7) / 3;
            return y;
        }
    }
    let x = Tensor::from_slice(&Device::auto()?, shape![4], &[1_i64, 2, 3, 4])?;
    for gap in [5, i32::MAX, i32::MIN] {
        assert_eq!(
            spaced(&x, gap)?.to_vec()?,
            (0..4).map(|i| i + 1 + (i * i64::from(gap) * 1000 + 7) / 3).collect::<Vec<i64>>()
        );
    }
    Ok(())
}

#[test]
fn launches_run_in_order_and_results_start_as_zero() -> Result<()> {
    croq! {
        __co__ s32 [3] column_sums(s32 [M, 3] x) {
            s32 [M, 3] squares;
            s32 [3] sums;
            parallel i by M, j by 3 squares.at(i, j) = x.at(i, j) * x.at(i, j);
            parallel.async j by 2 foreach i in M sums.at(j) += squares.at(i, j);
            return sums;
        }
    }
    let (x, xs) = integers(&Device::auto()?, shape![37, 3], 7)?;
    let sum = |j: usize| -> i32 { xs.iter().skip(j).step_by(3).map(|x| x * x).sum() };
    assert_eq!(column_sums(&x)?.to_vec()?, [sum(0), sum(1), 0]);
    Ok(())
}

#[test]
fn threads_can_share_a_cold_kernel() -> Result<()> {
    croq! {
        __co__ void count_up(s32 [9] x, int from) { parallel i by 9 x.at(i) = from + i; }
    }
    let device = Device::auto()?;
    let run = |from: i32| -> Result<()> {
        let mut x = filled(&device, shape![9], POISON)?;
        count_up(&mut x, from)?;
        assert_eq!(x.to_vec()?, (from..from + 9).collect::<Vec<i32>>());
        Ok(())
    };
    std::thread::scope(|scope| {
        [0, 10, 20, 30]
            .map(|from| scope.spawn(move || run(from)))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_function_is_compiled_for_the_extents_that_size_its_buffers_and_threads() -> Result<()> {
    croq! {
        __co__ auto mirrored(s32 [M, N] x, s32 [M] firsts, int copies) {
            s32 [x.span] y;
            parallel i by M : block, j by N : thread {
                row = dma.copy x.chunkat(i, _) => shared;
                local s32 [copies] own{2};
                foreach k in copies y.at(i, j) += own.at(k) * row.at(0, N - 1 - j);
                inthreads (j == 0) firsts.at(i) = row.at(0, 0);
            }
            return y;
        }
    }
    let (device, m) = (Device::auto()?, 3);
    let mut firsts = filled(&device, shape![m], POISON)?;
    for (n, copies) in [(5, 1), (77, 3), (5, 1)] {
        let (x, xs) = integers(&device, shape![m, n], 8)?;
        assert_eq!(
            mirrored(&x, &mut firsts, copies)?.to_vec()?,
            matrix(m, n, |i, j| 2 * copies * xs[i * n + n - 1 - j])
        );
        assert_eq!(firsts.to_vec()?, [xs[0], xs[n], xs[2 * n]]);
    }
    let none = 0;
    assert_eq!(
        mirrored(&filled(&device, shape![none, none], 0)?, &mut filled(&device, shape![none], 0)?, 1)?.dims(),
        [0, 0]
    );
    let too_wide = mirrored(&filled(&device, shape![m, 2000], 0)?, &mut firsts, 1);
    assert_fails(
        too_wide,
        ErrorKind::Argument,
        &["with copies = 1, N = 2000", "needs 2000 threads", "arguments.rs:"],
    );
    Ok(())
}
