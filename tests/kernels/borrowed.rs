//! Tensors over memory that something else owns.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorMut, TensorRef};

use crate::architectures::has_passed_as_hopper;
use crate::support::{POISON, assert_fails, device_for, integers};

croq! {
    // Each way of copying moves 16 bytes at a time where it can.
    __co__ void through_every_space(s32 [R, 8] x, s32 [R, 8] y) {
        parallel row by R : block {
            staged = dma.copy x.view(1, 8).from(row, 0) => shared;
            parallel t by 2 : thread {
                own = dma.copy x.view(1, 4).from(row, 4 * t) => local;
                foreach i in 4 own.at(0, i) += staged.at(0, 7 - (t # i));
                dma.copy own.data => y.view(1, 4).from(row, 4 * t);
            }
        }
    }

    __co__ void by_tma(s32 [8] x, s32 [8] y) { parallel by 1 : block { staged = tma.copy x => shared; dma.copy staged.data => y; } }
}

fn mirrored_sums(values: &[i32]) -> Vec<i32> {
    values.chunks(8).flat_map(|row| (0..8).map(|at| row[at] + row[7 - at])).collect()
}

#[test]
fn a_view_may_start_at_any_element() -> Result<()> {
    let (device, rows) = (Device::auto()?, 5);
    let (x, xs) = integers(&device, shape![48], 1)?;
    for (from, to) in [(0, 0), (1, 0), (0, 3), (2, 1), (4, 4)] {
        let y = Tensor::full(&device, shape![48], POISON)?;
        // SAFETY: both parts lie inside tensors that outlive them, and `y` is not used meanwhile.
        let (part, mut out) = unsafe {
            let at = |address: u64, offset: usize| -> u64 { address + 4 * offset as u64 };
            (
                TensorRef::from_raw(&device, shape![rows, 8], at(x.address(), from))?,
                TensorMut::from_raw(&device, shape![rows, 8], at(y.address(), to))?,
            )
        };
        through_every_space(&part, &mut out)?;
        drop(out);
        assert_eq!(
            y.to_vec()?,
            [vec![POISON; to], mirrored_sums(&xs[from..][..40]), vec![POISON; 8 - to]].concat()
        );
    }
    Ok(())
}

#[test]
fn the_cpu_works_on_slices_in_place() -> Result<()> {
    let (device, xs, mut ys) = (Device::cpu(), (0..17).map(|at| at * at).collect::<Vec<i32>>(), [POISON; 16]);
    through_every_space(
        &TensorRef::from_host(&device, shape![2, 8], &xs[1..])?,
        &mut TensorMut::from_host(&device, shape![2, 8], &mut ys)?,
    )?;
    assert_eq!(ys[..], mirrored_sums(&xs[1..]));
    assert_fails(
        TensorRef::from_host(&device, shape![2, 8], &xs),
        ErrorKind::Argument,
        &["16 elements, but the data has 17"],
    );
    assert_fails(
        Tensor::<i32, _>::zeros(&device, shape![1])?.into_cuda_slice(),
        ErrorKind::Argument,
        &["on a GPU", "cpu"],
    );
    Ok(())
}

#[test]
fn an_address_that_does_not_suit_is_refused() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    let device = device_for(by_tma::runs_on)?;
    let (x, mut y) = (Tensor::<i32, _>::zeros(&device, shape![12])?, Tensor::zeros(&device, shape![8])?);
    let at = |address: u64| -> Result<TensorRef<'_, i32, (Const<8>,)>> {
        // SAFETY: each address that is accepted has eight elements of `x` after it.
        unsafe { TensorRef::from_raw(&device, shape![8], address) }
    };
    assert_fails(at(0), ErrorKind::Argument, &["null or not aligned"]);
    assert_fails(at(x.address() + 2), ErrorKind::Argument, &["not aligned for `s32`"]);
    by_tma(&at(x.address() + 16)?, &mut y)?;
    assert_fails(
        by_tma(&at(x.address() + 4)?, &mut y),
        ErrorKind::Argument,
        &["TMA needs `x` to start on a multiple of 16 bytes"],
    );
    Ok(())
}
