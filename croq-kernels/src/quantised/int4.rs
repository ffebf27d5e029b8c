//! Weights of four bits, and products with them.

use croqtile::{AsView, AsViewMut, Const, Device, Result, Shape, Tensor};

use super::int4_blocking::{Blocking, is_by_warps, many_rows};
use super::{HalfFloat, Matrix, int, is_aligned, kernels};
use crate::card::Card;
use crate::{GemmOptions, gemm};

/// The low four bits of each half of a word.
const NIBBLES: u32 = 0x000f_000f;

/// A matrix of weights, packed for [`int4_gemm`] on the device of the tensors that it was made from.
///
/// Each weight is a code from -8 to 7 times a scale. A *group* of 32, 64 or 128 neighbours in a row shares its scale.
#[derive(Debug)]
pub struct Int4Weights<T> {
    codes: Tensor<u32, (usize, usize, Const<32>)>,
    scales: Tensor<T, Matrix>,
    columns: usize,
    group_size: usize,
}

impl<T: HalfFloat> Int4Weights<T> {
    /// Rounds finite `weights` to the nearest codes. Each group gets the least scale with which its codes are in range.
    pub fn quantise<Weights>(weights: &impl AsView<T, Weights>, group_size: usize) -> Result<Self>
    where
        Weights: Shape<Dynamic = Matrix>,
    {
        let (codes, scales) = kernels::quantise(&weights.as_view().view_as::<Matrix>()?, int(group_size))?;
        Self::pack(&codes, &scales, group_size)
    }

    /// Packs weights that are quantised already. `codes` is `[N, K]`, and `scales` is `[N, K / group_size]`.
    ///
    /// A code outside -8 to 7 is a fault, which spoils whatever is computed from these weights.
    pub fn pack<Codes, Scales>(
        codes: &impl AsView<i8, Codes>,
        scales: &impl AsView<T, Scales>,
        group_size: usize,
    ) -> Result<Self>
    where
        Codes: Shape<Dynamic = Matrix>,
        Scales: Shape<Dynamic = Matrix>,
    {
        let (codes, scales) = (codes.as_view(), scales.as_view());
        let columns = codes.dims()[1];
        let (codes, scales) =
            kernels::pack(&codes.view_as::<Matrix>()?, &scales.view_as::<Matrix>()?, int(group_size))?;
        Ok(Int4Weights { codes, scales, columns, group_size })
    }

    /// Writes each weight to `out`, rounded to `T`.
    pub fn dequantise<Out>(&self, out: &mut impl AsViewMut<T, Out>) -> Result<()>
    where
        Out: Shape<Dynamic = Matrix>,
    {
        let mut out = out.as_view_mut();
        let mut out = out.view_mut_as::<Matrix>()?;
        kernels::dequantise(&self.codes, &self.scales, &mut out, int(self.columns), int(self.group_size))
    }

    /// Its rows and columns, `[N, K]`.
    pub fn dims(&self) -> [usize; 2] {
        [self.codes.dims()[1], self.columns]
    }

    /// The number of weights that share a scale.
    pub fn group_size(&self) -> usize {
        self.group_size
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.codes.device()
    }
}

/// `y = x * weightsᵀ`, where `x` is `[M, K]`, `weights` is `[N, K]` and `y` is `[M, N]`.
///
/// The products of each group are summed and scaled in `f32`, and an infinity in `x` can make its row of `y` NaN. With 512 rows or
/// more, the weights may be dequantised into a temporary tensor of `T` for [`gemm()`] instead.
pub fn int4_gemm<T: HalfFloat, X, Y>(
    x: &impl AsView<T, X>,
    weights: &Int4Weights<T>,
    y: &mut impl AsViewMut<T, Y>,
) -> Result<()>
where
    X: Shape<Dynamic = Matrix>,
    Y: Shape<Dynamic = Matrix>,
{
    let x = x.as_view();
    let x = x.view_as::<Matrix>()?;
    let mut y = y.as_view_mut();
    let mut y = y.view_mut_as::<Matrix>()?;
    let (m, n) = y.shape();
    let k = x.dims()[1];
    let card = Card::of(y.device());
    // The kernel refuses any other shapes.
    let shapes_agree = x.dims()[0] == m && weights.dims() == [n, k];
    if shapes_agree && m >= many_rows(weights.group_size, card) {
        let mut dense = Tensor::zeros(weights.device(), (n, k))?;
        weights.dequantise(&mut dense)?;
        return gemm(&x, &dense, &mut y, &GemmOptions::default());
    }
    if shapes_agree && m * k > 0 && !is_aligned(&x) {
        let mut aligned = Tensor::zeros(x.device(), x.shape())?;
        aligned.copy_from(&x)?;
        return int4_gemm(&aligned, weights, &mut y);
    }
    let Int4Weights { codes, scales, columns, group_size } = weights;
    let blocking = Blocking::new((m, n), card);
    let [columns, group_size, tokens, width] =
        [*columns, *group_size, blocking.tokens, blocking.width].map(int);
    if is_by_warps(blocking.tokens) {
        kernels::int4_by_warps(&x, codes, scales, &mut y, columns, NIBBLES, group_size, tokens, width)
    } else {
        kernels::int4_by_warpgroups(&x, codes, scales, &mut y, columns, NIBBLES, group_size, tokens, width)
    }
}
