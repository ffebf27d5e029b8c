//! A Croqtile kernel as a custom op of candle: SwiGLU, `silu(gate) * up`, in one pass.
//!
//! Usage: `cargo run --features candle --example candle_op`, or with `candle-cuda` for a GPU.

use croqtile::candle_core::{CpuStorage, CudaStorage, CustomOp2, Device, Layout, Result, Shape, Tensor};
use croqtile::{CandleStorage, croq};

croq! {
    __co__ f32 [M, N] swiglu(f32 [M, N] gate, f32 [M, N] up) {
        f32 [gate.span] out;
        parallel {part, row} by [cdiv(N, 256), M] : block, t by 256 : thread
            if (part # t < N) out.at(row, part # t) = gate.at(row, part # t) * __sigmoid(gate.at(row, part # t)) * up.at(row, part # t);
        return out;
    }
}

/// The op, for `Tensor::apply_op2`.
pub struct SwiGlu;

type Matrix = (usize, usize);

fn forward<S: CandleStorage>(
    gate: &S,
    gate_layout: &Layout,
    up: &S,
    up_layout: &Layout,
) -> Result<(S, Shape)> {
    let out = swiglu(&gate.tensor::<f32, Matrix>(gate_layout)?, &up.tensor::<f32, Matrix>(up_layout)?)?;
    Ok(gate.wrap(out)?)
}

impl CustomOp2 for SwiGlu {
    fn name(&self) -> &'static str {
        "swiglu"
    }

    fn cpu_fwd(
        &self,
        gate: &CpuStorage,
        first: &Layout,
        up: &CpuStorage,
        second: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        forward(gate, first, up, second)
    }

    fn cuda_fwd(
        &self,
        gate: &CudaStorage,
        first: &Layout,
        up: &CudaStorage,
        second: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        forward(gate, first, up, second)
    }
}

/// Compares the op with candle's own, on two parts of one tensor.
pub fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let both = Tensor::rand(-4.0_f32, 4.0, (2 * 37, 301), &device)?;
    let gate = both.narrow(0, 0, 37)?;
    let up = both.narrow(0, 37, 37)?;
    let difference = (gate.apply_op2_no_bwd(&up, &SwiGlu)? - (gate.silu()? * &up)?)?.abs()?;
    let total: f32 = difference.sum_all()?.to_scalar()?;
    let largest: f32 = difference.max_all()?.to_scalar()?;
    println!("on {:?}, the largest difference from candle's own is {largest:e}", device.location());
    if total.is_finite() && largest < 1e-5 {
        Ok(())
    } else {
        Err(croqtile::candle_core::Error::msg("the results differ"))
    }
}
