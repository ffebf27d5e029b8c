//! One piece of memory, passed as two arguments: the result is what the statements mean, or the call is an `Err`.

use croqtile::__private::{Argument, Function};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorMut, TensorRef};

use crate::sources::compiled;
use crate::support::{assert_fails, integers};

const LENGTH: usize = 96;

croq! {
    // Each mode is a launch of its own, and is judged alone.
    __co__ void in_place(s32 [96] a, s32 [96] b, int mode) {
        if (mode == 0) parallel t by 96 b.at(t) = a.at(95 - t);
        if (mode == 1) parallel p by 96 : block b.at(p) = a.at(95 - p);
        if (mode == 2) parallel p by 2, t by 16 foreach k in 3 b.at(p # k # t) = 2 * a.at(p # k # t);
        if (mode == 3) parallel t by 32 foreach k in 3 b.at(t # k) = 2 * a.at(t # k);
        if (mode == 4) parallel t by 48 { b.at(t) = 2 * a.at(t); b.at(t + 48) = 2 * a.at(t + 48); }
        if (mode == 5) parallel t by 48 { b.at(2 * t) = 2 * a.at(2 * t); b.at(2 * t + 1) = 2 * a.at(2 * t + 1); }
        if (mode == 6) parallel t by 96 { if (t % 3 == 0) b.at(t) = 2 * a.at(t); else b.at(t) = a.at(t) + a.at(t); }
        if (mode == 7) parallel by 1 : block foreach k in 6 {
            tile = dma.copy a.chunkat(k) => shared;
            parallel t by 16 tile.at(t) *= 2;
            dma.copy tile => b.chunkat(k);
        }
        if (mode == 8) foreach turn in 3 parallel t by 96 b.at(t) = a.at((t + 1) % 96);
        if (mode == 9) parallel by 1 foreach row in 8 {
            mutable int sum = 0;
            foreach i in 12 sum += a.at(row # i);
            foreach i in 12 b.at(row # i) = sum - a.at(row # i);
        }

        if (mode == 10) parallel by 1 foreach i in 95 b.at(i + 1) = a.at(i) + 1;
        if (mode == 11) parallel t by 96 foreach turn in 2 b.at(t) = a.at(t) + 1;
        if (mode == 12) parallel t by 48 { b.at(t) = 7; b.at(t + 48) = a.at(t); }
        if (mode == 13) parallel t by 32 foreach k in 3 b.at(k + t) = a.at(k + t) + 1;
    }

    __co__ void both(s32 [N] a, s32 [N] b, int together) {
        if (together != 0) parallel t by 1 { a.at(0) = 1; b.at(0) = 2; }
        parallel p by N : block a.at(p) += 1;
        parallel p by N : block b.at(p) *= 2;
    }
}

/// The values of a tensor after `in_place` has had it as `a`, and the part of it from `shift` on as `b`.
fn run(mode: i32, shift: usize) -> Result<(Vec<i32>, Result<()>, Vec<i32>)> {
    let device = Device::auto()?;
    let (whole, before) = integers(&device, (LENGTH + shift,), mode as u64)?;
    // SAFETY: both lie inside `whole`, and a call may be given views that overlap.
    let outcome = unsafe {
        let a = TensorRef::from_raw(&device, shape![96], whole.address())?;
        let mut b = TensorMut::from_raw(&device, shape![96], whole.address() + 4 * shift as u64)?;
        in_place(&a, &mut b, mode)
    };
    device.sync()?;
    Ok((before, outcome, whole.to_vec()?))
}

#[test]
fn a_tensor_may_be_both_input_and_output_where_no_read_depends_on_a_write() -> Result<()> {
    for mode in 0..10 {
        let (before, outcome, after) = run(mode, 0)?;
        outcome.unwrap_or_else(|error| panic!("mode {mode}: {error}"));
        let expected = |at: usize| -> i32 {
            match mode {
                0 | 1 => before[95 - at],
                8 => before[(at + 3) % 96],
                9 => before[at / 12 * 12..][..12].iter().sum::<i32>() - before[at],
                _ => 2 * before[at],
            }
        };
        assert_eq!(after, (0..LENGTH).map(expected).collect::<Vec<i32>>(), "mode {mode}");
    }
    let (before, outcome, after) = run(1, 4)?;
    outcome?;
    let reversed = before[..LENGTH].iter().rev().copied();
    assert_eq!(after, before[..4].iter().copied().chain(reversed).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_read_that_would_depend_on_a_write_is_refused_before_anything_runs() -> Result<()> {
    for (mode, shift) in [(10, 0), (11, 0), (12, 0), (13, 0), (2, 4), (4, 48)] {
        let (before, outcome, after) = run(mode, shift)?;
        assert_fails(outcome, ErrorKind::Argument, &["`b` and `a` overlap", "may read through `a`"]);
        assert_eq!(after, before);
    }
    let (before, outcome, after) = run(10, LENGTH)?;
    outcome?;
    assert_eq!(after[LENGTH + 1..], before[..LENGTH - 1].iter().map(|a| a + 1).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn two_outputs_may_overlap_only_if_no_launch_uses_both() -> Result<()> {
    let device = Device::auto()?;
    let (whole, before) = integers(&device, shape![7], 1)?;
    // SAFETY: it is all of `whole`, and a call may be given views that overlap.
    let view = || unsafe { TensorMut::from_raw(&device, shape![7], whole.address()) };
    assert_fails(both(&mut view()?, &mut view()?, 1), ErrorKind::Argument, &["overlap", "both are written"]);
    both(&mut view()?, &mut view()?, 0)?;
    assert_eq!(whole.to_vec()?, before.iter().map(|value| 2 * (value + 1)).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn cpp_that_is_given_both_views_is_refused() -> Result<()> {
    let function: &Function = compiled(
        "__device__ void step(const int* a, int* b) { b[0] = 1; b[1] = a[0]; }
        __co__ void k(s32 [2] a, s32 [2] b) { parallel by 1 call step(a, b); }",
    );
    let x = Tensor::<i32, _>::zeros(&Device::auto()?, shape![2])?;
    // SAFETY: it is all of `x`, and a call may be given views that overlap.
    let mut same = unsafe { TensorMut::<i32, _>::from_raw(x.device(), shape![2], x.address())? };
    let outcome = function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut same)]);
    assert_fails(outcome, ErrorKind::Argument, &["overlap in memory"]);
    Ok(())
}
