//! RMSNorm and LayerNorm. Each is compiled once for each length of row.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::shapes::{Rank1, Rank2, dynamic, dynamic_mut};
use super::{RowElement, kernels};

/// RMSNorm of each row: `y = x / sqrt(mean(x²) + epsilon) * weight`.
///
/// `x` and `y` are `[rows, length]`, and `weight` is `[length]`.
pub fn rms_norm<T, X, Weight, Y>(
    x: &impl AsView<T, X>,
    weight: &impl AsView<T, Weight>,
    y: &mut impl AsViewMut<T, Y>,
    epsilon: f32,
) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Weight: Shape<Dynamic = Rank1>,
    Y: Shape<Dynamic = Rank2>,
{
    kernels::rms_norm(&dynamic(x)?, &dynamic(weight)?, &mut dynamic_mut(y)?, epsilon)
}

/// Adds `x` to `residual`, and writes the [`rms_norm`] of the new `residual` to `y`.
///
/// `x`, `residual` and `y` are `[rows, length]`, and `weight` is `[length]`. The sum is rounded to `T` before it is
/// normalised, as it would be by two separate calls.
pub fn add_rms_norm<T, X, Weight, Residual, Y>(
    x: &impl AsView<T, X>,
    weight: &impl AsView<T, Weight>,
    residual: &mut impl AsViewMut<T, Residual>,
    y: &mut impl AsViewMut<T, Y>,
    epsilon: f32,
) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Weight: Shape<Dynamic = Rank1>,
    Residual: Shape<Dynamic = Rank2>,
    Y: Shape<Dynamic = Rank2>,
{
    let mut residual = dynamic_mut(residual)?;
    kernels::add_rms_norm(&dynamic(x)?, &dynamic(weight)?, &mut residual, &mut dynamic_mut(y)?, epsilon)
}

/// LayerNorm of each row: `y = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`.
///
/// `x` and `y` are `[rows, length]`, and `weight` and `bias` are `[length]`.
pub fn layer_norm<T, X, Weight, Bias, Y>(
    x: &impl AsView<T, X>,
    weight: &impl AsView<T, Weight>,
    bias: &impl AsView<T, Bias>,
    y: &mut impl AsViewMut<T, Y>,
    epsilon: f32,
) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Weight: Shape<Dynamic = Rank1>,
    Bias: Shape<Dynamic = Rank1>,
    Y: Shape<Dynamic = Rank2>,
{
    kernels::layer_norm(&dynamic(x)?, &dynamic(weight)?, &dynamic(bias)?, &mut dynamic_mut(y)?, epsilon)
}
