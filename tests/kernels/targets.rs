//! Functions whose instructions the compiler chooses, on tensors that TMA cannot reach and on other architectures.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result, TensorRef};

use crate::architectures::{has_passed_as_hopper, under_each};
use crate::support::{assert_close, assert_fails, filled, floats, gpu_or_checker, product, widened};

croq! {
    __co__ void matmul(bf16 [M, K] a, bf16 [N, K] b, f32 [M, N]& c) {
        parallel {i, j} by [cdiv(M, 128), cdiv(N, 128)] : block {
            sum = mma.fill.f32 0;
            foreach k in cdiv(K, 64) mma.row.row sum, a.subspan(128, 64).at(i, k), b.subspan(128, 64).at(j, k);
            mma.store sum, c.subspan(128, 128).at(i, j);
        }
    }

    // It is compiled for each N. No GPU but Hopper and the large Blackwells has room for the first candidate.
    #[instantiate(T = [f16, bf16])]
    #[tune(STAGES = [16, 2])]
    __co__ void narrow(T [M, K] a, T [N, K] b, f32 [M, N]& c) {
        parallel i by cdiv(M, 64) : block {
            sum = mma.fill.f32 0;
            [[stages(STAGES)]]
            foreach k in cdiv(K, 64) mma.row.row sum, a.subspan(64, 64).at(i, k), b.subspan(N, 64).at(0, k);
            mma.store sum, c.subspan(64, N).at(i, 0);
        }
    }

    // Only the device knows whether the multiply runs, so the host comes to its tensor maps after `calls` has changed.
    __co__ f32 [64, 64] late(bf16 [64, K] a, bf16 [64, K] b, s32 [1] calls, f32 [R, C] asked, f32 [8, 8]& corner) {
        f32 [64, 64] c;
        parallel by 1 : block {
            calls.at(0) += 1;
            staged = tma.copy asked.subspan(8, 8).at(0, 0) => shared;
            dma.copy staged.data => corner;
        }
        if (calls.at(0) > 0) {
            parallel by 1 : block {
                sum = mma.fill.f32 0;
                foreach k in cdiv(K, 64) mma.row.row sum, a.subspan(64, 64).at(0, k), b.subspan(64, 64).at(0, k);
                mma.store sum, c;
            }
        }
        return c;
    }
}

type Operand<'a, T> = TensorRef<'a, T, (usize, usize)>;
type Sums = Tensor<f32, (usize, usize)>;

/// Checks a product of random operands, of which the first starts `offset` elements into its memory.
fn check<T: Element + Into<f64>>(
    device: &Device,
    [m, n, k]: [usize; 3],
    offset: usize,
    kernel: impl Fn(&Operand<'_, T>, &Operand<'_, T>, &mut Sums) -> Result<()>,
) -> Result<()> {
    let (a, a_values) = floats::<T, _>(device, shape![offset + m * k], 1)?;
    let (b, b_values) = floats::<T, _>(device, shape![n * k], 2)?;
    let mut c = filled(device, shape![m, n], f32::NAN)?;
    let a_address = a.address() + (offset * size_of::<T>()) as u64;
    // SAFETY: both lie inside tensors that outlive them, and that nothing writes.
    let operands = unsafe {
        [
            TensorRef::from_raw(device, shape![m, k], a_address)?,
            TensorRef::from_raw(device, shape![n, k], b.address())?,
        ]
    };
    kernel(&operands[0], &operands[1], &mut c)?;
    assert_close(&widened(&c)?, &product(&a_values[offset..], &b_values, [m, n, k]), 1e-3);
    Ok(())
}

#[test]
fn operands_that_tma_cannot_reach_are_copied_by_the_threads() -> Result<()> {
    assert!(matmul::cuda_source().contains("tma_load"));
    let device = gpu_or_checker(matmul::function())?;
    for (k, offset) in [(328, 0), (100, 0), (328, 0), (333, 0), (1, 0), (0, 0), (328, 1), (328, 8), (328, 4)]
    {
        check(&device, [130, 70, k], offset, |a, b, c| matmul(a, b, c))?;
    }
    check(&device, [0, 70, 100], 0, |a, b, c| matmul(a, b, c))
}

#[test]
fn so_are_those_of_a_tuned_function_that_is_compiled_for_each_size() -> Result<()> {
    let device = gpu_or_checker(narrow::function::<f16>())?;
    check::<f16>(&device, [70, 40, 136], 0, |a, b, c| narrow(a, b, c))?;
    check::<f16>(&device, [70, 40, 100], 0, |a, b, c| narrow(a, b, c))?;
    check::<bf16>(&device, [70, 24, 100], 0, |a, b, c| narrow(a, b, c))
}

#[test]
fn a_copy_that_asks_for_tma_keeps_it_and_its_error() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    assert_eq!(late::cuda_source().matches("__grid_constant__ croq::TensorMap").count(), 3);
    let device = gpu_or_checker(late::function())?;
    let k = 100;
    let (a, a_values) = floats::<bf16, _>(&device, shape![64, k], 1)?;
    let (b, b_values) = floats::<bf16, _>(&device, shape![64, k], 2)?;
    let mut calls = filled(&device, shape![1], 0)?;
    let mut corner = filled(&device, shape![8, 8], f32::NAN)?;
    let (asked, asked_values) = floats::<f32, _>(&device, shape![8, 8], 3)?;
    let c = late(&a, &b, &mut calls, &asked, &mut corner)?;
    assert_close(&widened(&c)?, &product(&a_values, &b_values, [64, 64, k]), 1e-3);
    assert_eq!(widened(&corner)?, asked_values);

    let ragged = filled(&device, shape![8, 9], 0.0)?;
    assert_fails(
        late(&a, &b, &mut calls, &ragged, &mut corner),
        ErrorKind::Argument,
        &["`asked` has shape [8, 9], but TMA needs rows of a multiple of 16 bytes"],
    );
    assert_eq!(calls.to_vec()?, [1]);
    Ok(())
}

#[test]
fn a_function_is_compiled_again_for_an_architecture_that_lacks_what_was_chosen() -> Result<()> {
    let device = Device::auto()?;
    if let Some(texts) = under_each(["sm_80", "sm_86", "sm_120"], &device) {
        for text in texts {
            assert!(
                text.contains("mma.sync") && !text.contains("wgmma") && !text.contains("tma_load"),
                "{text}"
            );
        }
        return Ok(());
    }
    assert!(matmul::runs_on(&device) && narrow::runs_on::<bf16>(&device));
    for k in [328, 100] {
        check(&device, [130, 70, k], 0, |a, b, c| matmul(a, b, c))?;
    }
    check::<bf16>(&device, [70, 40, 136], 0, |a, b, c| narrow(a, b, c))
}

#[test]
fn an_architecture_that_lacks_what_the_source_needs_says_so() -> Result<()> {
    if let Some([text]) = under_each(["sm_75"], &Device::cpu()) {
        assert_eq!(text, "");
        return Ok(());
    }
    let device = Device::auto()?;
    assert!(!matmul::runs_on(&device) && !narrow::runs_on::<f16>(&device) && !late::runs_on(&device));
    assert_fails(
        check(&device, [8, 8, 8], 0, |a, b, c| matmul(a, b, c)),
        ErrorKind::Unsupported,
        &["`matmul`: it does not compile for sm_75", "sm_80 or newer for `mma`", "CROQ_ARCH asks for sm_75"],
    );
    Ok(())
}
