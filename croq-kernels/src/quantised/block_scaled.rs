//! The product of e4m3 matrices with a scale for each block.

use croqtile::{AsView, AsViewMut, F8E4M3, Result, Shape};

use super::{HalfFloat, Matrix, best_tile, int, is_aligned, kernels};

/// `c = a * bᵀ`, where `a` is `[M, K]` and `b` is `[N, K]`, and both are scaled in blocks.
///
/// `a_scales` has a factor for each 128 elements of a row of `a`, so it is `[M, ⌈K / 128⌉]`. `b_scales` has one for each 128
/// by 128 elements of `b`, so it is `[⌈N / 128⌉, ⌈K / 128⌉]`. The product of each block is scaled and summed in `f32`.
pub fn block_scaled_gemm<T: HalfFloat, A, AScales, B, BScales, C>(
    a: &impl AsView<F8E4M3, A>,
    a_scales: &impl AsView<f32, AScales>,
    b: &impl AsView<F8E4M3, B>,
    b_scales: &impl AsView<f32, BScales>,
    c: &mut impl AsViewMut<T, C>,
) -> Result<()>
where
    A: Shape<Dynamic = Matrix>,
    AScales: Shape<Dynamic = Matrix>,
    B: Shape<Dynamic = Matrix>,
    BScales: Shape<Dynamic = Matrix>,
    C: Shape<Dynamic = Matrix>,
{
    let (a, a_scales) = (a.as_view(), a_scales.as_view());
    let (a, a_scales) = (a.view_as::<Matrix>()?, a_scales.view_as::<Matrix>()?);
    let (b, b_scales) = (b.as_view(), b_scales.as_view());
    let (b, b_scales) = (b.view_as::<Matrix>()?, b_scales.view_as::<Matrix>()?);
    let mut c = c.as_view_mut();
    let mut c = c.view_mut_as::<Matrix>()?;
    if !(is_aligned(&a) && is_aligned(&b) && is_aligned(&c.view())) {
        return kernels::block_scaled_gemm_unaligned(&a, &a_scales, &b, &b_scales, &mut c);
    }
    let blocks = c.device().multiprocessors();
    let [height, width] = tile(c.shape(), blocks);
    kernels::block_scaled_gemm(&a, &a_scales, &b, &b_scales, &mut c, blocks as i32, height, width)
}

/// Rounds `x` to e4m3 `codes` for [`block_scaled_gemm`], with a scale for each block of `block_rows` by 128 elements.
///
/// `block_rows` is 1 for the first operand and 128 for the second. The largest size in each block becomes the largest e4m3.
pub fn quantise_e4m3<T: HalfFloat, X, Codes, Scales>(
    x: &impl AsView<T, X>,
    codes: &mut impl AsViewMut<F8E4M3, Codes>,
    scales: &mut impl AsViewMut<f32, Scales>,
    block_rows: usize,
) -> Result<()>
where
    X: Shape<Dynamic = Matrix>,
    Codes: Shape<Dynamic = Matrix>,
    Scales: Shape<Dynamic = Matrix>,
{
    kernels::quantise_e4m3(
        &x.as_view().view_as::<Matrix>()?,
        &mut codes.as_view_mut().view_mut_as::<Matrix>()?,
        &mut scales.as_view_mut().view_mut_as::<Matrix>()?,
        int(block_rows),
    )
}

fn tile((rows, columns): Matrix, blocks: usize) -> [i32; 2] {
    best_tile(
        &[[128, 256], [128, 128], [128, 64], [64, 128], [64, 64]],
        blocks,
        |[height, width]: [usize; 2]| -> usize {
            // The widest tiles go in clusters of two, one above the other.
            let cluster = if width == 256 { 2 } else { 1 };
            rows.div_ceil(height).next_multiple_of(cluster) * columns.div_ceil(width)
        },
    )
}
