//! The products of groups of rows, each with a matrix of its own.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::{HalfFloat, Matrix, best_tile, is_aligned, kernels};

/// Multiplies each group of rows of `a` by the transpose of its own matrix of `b`, with sums in `f32`.
///
/// `a` is `[M, K]`, `b` is `[G, N, K]` and `c` is `[M, N]`. The first `sizes[0]` rows are group 0, the next `sizes[1]` are group 1,
/// and so on. The rows of `c` after the last group stay as they are. Only the device reads `sizes`, so a negative size, or a
/// sum above `M`, is a fault that spoils `c`.
pub fn grouped_gemm<T: HalfFloat, A, B, Sizes, C>(
    a: &impl AsView<T, A>,
    b: &impl AsView<T, B>,
    sizes: &impl AsView<i32, Sizes>,
    c: &mut impl AsViewMut<T, C>,
) -> Result<()>
where
    A: Shape<Dynamic = Matrix>,
    B: Shape<Dynamic = (usize, usize, usize)>,
    Sizes: Shape<Dynamic = (usize,)>,
    C: Shape<Dynamic = Matrix>,
{
    let a = a.as_view();
    let a = a.view_as::<Matrix>()?;
    let b = b.as_view();
    let b = b.view_as::<(usize, usize, usize)>()?;
    let sizes = sizes.as_view();
    let sizes = sizes.view_as::<(usize,)>()?;
    let mut c = c.as_view_mut();
    let mut c = c.view_mut_as::<Matrix>()?;
    if !(is_aligned(&a) && is_aligned(&b) && is_aligned(&c.view())) {
        return kernels::grouped_gemm_unaligned(&a, &b, &sizes, &mut c);
    }
    let blocks = c.device().multiprocessors();
    let [height, width] = tile(c.shape(), sizes.dims()[0], blocks);
    kernels::grouped_gemm(&a, &b, &sizes, &mut c, blocks as i32, height, width)
}

fn tile((rows, columns): Matrix, groups: usize, blocks: usize) -> [i32; 2] {
    best_tile(&[[128, 256], [64, 128]], blocks, |[height, width]: [usize; 2]| -> usize {
        // On average, the last tile of a group is half empty.
        (rows.div_ceil(height) + groups / 2).max(groups).min(rows) * columns.div_ceil(width)
    })
}
