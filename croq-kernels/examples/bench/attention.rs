//! Flash attention, causal and full.

use std::cell::RefCell;

use croqtile::prelude::*;

use crate::report::Rate;
use crate::{Bench, Result, check};

mod full {
    croqtile::include_croq!("../examples/kernels/attention.co");
}
mod causal {
    croqtile::include_croq!("../examples/kernels/attention.co", CAUSAL = 1);
}

mod tiled {
    croqtile::include_croq!("../examples/kernels/tile_attention.co");
}

const DIM: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Causal,
    Full,
    /// The causal one in the tile style.
    Tiled,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let sizes = if bench.is_small { &[[1, 2, 300], [1, 1, 1]][..] } else { &[[4, 32, 8192]] };
    sizes.iter().try_for_each(|size| {
        [Kernel::Causal, Kernel::Full, Kernel::Tiled]
            .into_iter()
            .try_for_each(|kernel| one(bench, *size, kernel))
    })
}

fn one(bench: &mut Bench, [batch, heads, length]: [usize; 3], kernel: Kernel) -> Result<()> {
    let is_causal = kernel != Kernel::Full;
    let name = ["Causal", "Full", "Tile-style causal"][kernel as usize];
    let work = format!("{name} attention {batch}×{heads}×{length}×{DIM}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let shape = shape![batch * heads, length, { DIM }];
    // Wide enough that a few keys stand out, as they do in a model.
    let q = Tensor::<bf16, _>::random(&bench.device, shape, -8.0..8.0, 1)?;
    let queries = q.to_vec()?;
    let (k, keys) = bench.input(shape, 2)?;
    let (v, values) = bench.input(shape, 3)?;
    let mut out = bench.poisoned(shape)?;
    let attend = |out: &mut Tensor<bf16, _>| -> Result<()> {
        Ok(match kernel {
            Kernel::Causal => causal::attention(&q, &k, &v, out),
            Kernel::Full => full::attention(&q, &k, &v, out),
            Kernel::Tiled => tiled::attention(&q, &k, &v, out),
        }?)
    };
    attend(&mut out)?;

    let weights_of = |row: usize| -> Vec<f64> {
        let first = row - row % length;
        let seen = if is_causal { row % length + 1 } else { length };
        let score = |key: &[bf16]| -> f64 {
            queries[row * DIM..][..DIM].iter().zip(key).map(|(q, k)| f64::from(q.to_f32() * k.to_f32())).sum()
        };
        keys[first * DIM..]
            .chunks(DIM)
            .take(seen)
            .map(|key| (score(key) / (DIM as f64).sqrt()).exp())
            .collect()
    };
    let last = RefCell::new((usize::MAX, Vec::new()));
    // The weights are rounded to bf16 on their way to the tensor cores.
    check(&out, 2e-3, |index| {
        let row = index / DIM;
        let column = index % DIM;
        let (known, weights) = &mut *last.borrow_mut();
        if std::mem::replace(known, row) != row {
            *weights = weights_of(row);
        }
        let own = values[(row - row % length) * DIM + column..].iter().step_by(DIM);
        weights.iter().zip(own).map(|(weight, value): (&f64, &bf16)| weight * value.to_f64()).sum::<f64>()
            / weights.iter().sum::<f64>()
    })?;
    let rate = Rate::Operations((4 * batch * heads * length * length * DIM) >> u32::from(is_causal));
    let peer =
        if bench.has_wgmma { ("cuDNN", "cudnn_attention") } else { ("FlashAttention-2", "flash_attention") };
    bench.beside_python(&work, rate, &[batch, heads, length, DIM, is_causal.into()], &[peer], &mut || {
        attend(&mut out)
    })
}
