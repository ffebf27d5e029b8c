//! The largest and the smallest sizes.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, filled, integers};

#[test]
#[ignore = "needs a Hopper GPU, and 8 GB on it and on the host"]
fn a_tensor_may_have_over_two_billion_elements() -> Result<()> {
    croq! {
        __co__ u8 [M, N] numbered(int M, int N) {
            u8 [M, N] x;
            parallel b by cdiv(M * N, 1024) : block, t by 1024 : thread
                if (b # t < M * N) x.span_as(M * N).at(b # t) = b # t % 251;
            return x;
        }
        __co__ void through_shared(u8 [M, N] x, u8 [M, N] y, u8 [M, N] z) {
            parallel {i, j} by [cdiv(M, 128), cdiv(N, 128)] : block, by 128 : thread {
                tile = dma.copy x.chunkat(i, j) => shared;
                dma.copy tile => y.chunkat(i, j);
                other = tma.copy x.chunkat(i, j) => shared;
                tma.copy other => z.chunkat(i, j);
            }
        }
    }
    let (device, rows, columns) = (Device::cuda(0)?, 40_001, 54_000);
    let x = numbered(rows as i32, columns as i32)?;
    let (mut y, mut z) =
        (Tensor::zeros(&device, shape![rows, columns])?, Tensor::zeros(&device, shape![rows, columns])?);
    through_shared(&x, &mut y, &mut z)?;
    let period: Vec<u8> = (0..251).collect();
    for tensor in [x, y, z] {
        let values = tensor.to_vec()?;
        assert!(values.len() > 1 << 31 && values.chunks(251).all(|chunk| chunk == &period[..chunk.len()]));
    }
    Ok(())
}

#[test]
fn an_extent_of_zero_may_size_a_buffer_or_a_level() -> Result<()> {
    croq! {
        __co__ void sums(s32 [3, K] x, s32 [3] y, s32 [K] copied) {
            parallel row by 3 : block {
                shared s32 [K] staged;
                local s32 [K] own;
                parallel t by K : thread { staged.at(t) = x.at(row, t); if (row == 0) copied.at(t) = staged.at(t); }
                dma.copy staged => own;
                y.at(row) = 0;
                foreach k in K y.at(row) += own.at(k);
            }
        }
    }
    let device = Device::auto()?;
    for k in [0, 5] {
        let ((x, xs), mut y) = (integers(&device, shape![3, k], 1)?, filled(&device, shape![3], POISON)?);
        sums(&x, &mut y, &mut filled(&device, shape![k], POISON)?)?;
        assert_eq!(y.to_vec()?, [0, 1, 2].map(|row| xs[row * k..][..k].iter().sum::<i32>()));
    }
    Ok(())
}

#[test]
fn a_limit_does_not_apply_to_a_launch_that_the_host_passes_by() -> Result<()> {
    croq! {
        __co__ void either(s32 [N] y) {
            if (N <= 1024) parallel t by N : thread y.at(t) = 1;
            else parallel b by N : block y.at(b) = 2;
        }
    }
    for (n, value) in [(7, 1), (1025, 2)] {
        let mut y = filled(&Device::auto()?, shape![n], POISON)?;
        either(&mut y)?;
        assert_eq!(y.to_vec()?, vec![value; n]);
    }
    Ok(())
}

#[test]
fn extents_that_overflow_are_errors() -> Result<()> {
    croq! {
        __co__ auto cubed(int n) { u8 [n, n, n] y; return y; }
        __co__ void many(u8 [1] y, int n) { parallel {i, j} by [n, n] : block y.at(0) = 1; }
        __co__ void far(u8 [N] y, int n) { parallel i by 2 : block y.at(i * n * n * n) = 1; }
        __co__ auto squared(int n) { return n * n; }
    }
    let mut y = filled(&Device::auto()?, shape![1], 0)?;
    assert_fails(cubed(i32::MAX), ErrorKind::Argument, &["too large to address"]);
    assert_fails(cubed(-1), ErrorKind::Argument, &["an extent cannot be negative"]);
    assert_fails(many(&mut y, 1 << 16), ErrorKind::Argument, &["over 2147483647 blocks"]);
    assert_fails(far(&mut y, i32::MAX), ErrorKind::Argument, &["overflows 64 bits", "n = 2147483647"]);
    assert_eq!((y.to_vec()?, squared(100_000)?), (vec![0], 10_000_000_000));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_on_different_devices_are_an_error() -> Result<()> {
    croq! {
        __co__ void copied(s32 [4] x, s32 [4] y) { dma.copy x => y; }
    }
    let (x, mut y) = (filled(&Device::cpu(), shape![4], 1)?, filled(&Device::cuda(0)?, shape![4], 0)?);
    assert_fails(copied(&x, &mut y), ErrorKind::Argument, &["`x` is on cpu, but `y` is on cuda:0"]);
    Ok(())
}

#[test]
fn a_function_is_compiled_for_what_it_specialises_on() -> Result<()> {
    croq! {
        __co__ void wrapped(s32 [N] x, s32 [N] y, int period) {
            __specialise(period, N);
            assert(period == 3 || period > N, "the period must be 3, or too long to matter");
            parallel b by cdiv(N, 32) : block, t by 32 : thread if (b # t < N) y.at(b # t) = x.at(b # t % period);
        }
    }
    let device = Device::auto()?;
    for (count, period) in [(37, 3), (37, 50), (5, 3)] {
        let (x, values) = integers(&device, shape![count], 1)?;
        let mut y = filled(&device, shape![count], POISON)?;
        wrapped(&x, &mut y, period as i32)?;
        assert_eq!(y.to_vec()?, (0..count).map(|index| values[index % period]).collect::<Vec<_>>());
        assert_fails(
            wrapped(&x, &mut y, 4),
            ErrorKind::Argument,
            &["with ", "period = 4", "the period must be 3"],
        );
    }
    Ok(())
}

#[test]
fn a_flag_or_an_unsigned_argument_is_specialised_on() -> Result<()> {
    croq! {
        __co__ void marked(u32 [2] y, bool is_set, u32 bits) {
            __specialise(is_set, bits);
            parallel i by 2 : block y.at(i) = is_set ? bits : i;
        }
    }
    let mut y = filled(&Device::auto()?, shape![2], 77)?;
    for (is_set, bits, expected) in [(true, u32::MAX, [u32::MAX; 2]), (false, 5, [0, 1]), (true, 5, [5; 2])] {
        marked(&mut y, is_set, bits)?;
        assert_eq!(y.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn the_call_checks_any_assertion_on_extents_and_arguments() -> Result<()> {
    croq! {
        __co__ void cleared(s32 [N] x, int parts) {
            assert(parts == 0 || !(N % parts != 0 || N > 40), "the parts must divide a short `x`");
            parallel i by N : block x.at(i) = 0;
        }
    }
    assert_eq!(cleared::cuda_source().matches("__global__").count(), 1);
    let device = Device::auto()?;
    for (count, parts, holds) in [(7, 0, true), (6, 3, true), (7, 3, false), (42, 3, false), (42, 0, true)] {
        let mut x = filled(&device, shape![count], POISON)?;
        match holds {
            true => cleared(&mut x, parts)?,
            false => assert_fails(cleared(&mut x, parts), ErrorKind::Argument, &["must divide a short `x`"]),
        }
        assert_eq!(x.to_vec()?, vec![if holds { 0 } else { POISON }; count]);
    }
    Ok(())
}
