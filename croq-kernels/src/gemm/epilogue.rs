//! What is done to each sum before it is stored, and the macro that compiles the kernels for an epilogue.

use croqtile::{F8E4M3, Result, bf16, f16};

use super::launch::Launch;

/// A function that is applied to each sum after its bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// The sum stays as it is.
    #[default]
    Identity,
    /// `max(v, 0)`.
    Relu,
    /// GELU, in its approximation by tanh.
    Gelu,
    /// `v * sigmoid(v)`.
    Silu,
}

/// The kernels that multiply operands of type `In`, and store the value of one epilogue as `Out`.
///
/// [`gemm_epilogue!`](crate::gemm_epilogue) defines one.
#[derive(Clone, Copy, Debug)]
pub struct GemmEpilogue<In, Out> {
    #[doc(hidden)]
    pub launch: fn(Launch<'_, In, Out>) -> Result<()>,
}

/// The pairs of an operand's type and a result's that have the usual epilogue, which adds the residual.
#[diagnostic::on_unimplemented(
    message = "`gemm` has no kernels from `{Self}` to `{Out}`",
    note = "it takes `f16` to `f16`, and `bf16` or `F8E4M3` to `bf16`; `gemm_epilogue!` compiles other pairs"
)]
pub trait GemmInput<Out>: Sized {
    /// The epilogue of [`GemmOptions::default`](crate::GemmOptions).
    const ADD_RESIDUAL: GemmEpilogue<Self, Out>;
}

/// Compiles the kernels of [`gemm`](crate::gemm) around an inline function of your own, as a [`GemmEpilogue`].
///
/// The function must be called `epilogue`. It takes a sum after its scale, bias and activation, and the residual's element,
/// or 0 if there is none. It returns what is to be stored. Other inline functions may stand beside it.
///
/// The operands' type is `f16`, `bf16` or `F8E4M3`, and the result's is `f16`, `bf16` or `f32`.
///
/// ```
/// use croqtile::prelude::*;
///
/// croq_kernels::gemm_epilogue! {
///     /// Keeps logits between -30 and 30.
///     pub const SOFT_CAP: bf16 => f32;
///     __co__ inline f32 epilogue(f32 v, f32 residual) { return 30 * __tanh(v / 30) + residual; }
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! gemm_epilogue {
    ($(#[$attribute:meta])* $visibility:vis const $name:ident: $input:ident => $output:ident; $($source:tt)*) => {
        $(#[$attribute])*
        $visibility const $name: $crate::GemmEpilogue<$input, $output> = {
            use $crate::__gemm::{Launch, Step, Work};
            mod kernels {
                $crate::__gemm::croq! {
                    #define IN $input
                    #define OUT $output
                    $($source)*
                    #include "few_rows.co"
                    #include "persistent.co"
                    #include "tiled.co"
                }
            }
            fn launch(launch: Launch<'_, $input, $output>) -> $crate::__gemm::Result<()> {
                let Launch { step, a, b, bias, residual, c, scale, activation, has_bias, has_residual, .. } = launch;
                let [a_is_transposed, b_is_transposed] = launch.transposed;
                let [tile_m, tile_n, tile_k] = launch.tile;
                let Work { tiles, cols, band, banded, last_band, whole, cut, splits, moves_edges } = launch.work;
                let is_split = i32::from(cut > 0);
                match step {
                    Step::OneRow => kernels::one_row(
                        a, b, bias, residual, c, scale, activation, has_bias, has_residual, tile_n, tile_k,
                    ),
                    Step::FewRows => kernels::few_rows(
                        a, b, bias, residual, c, scale, activation, has_bias, has_residual, tile_m, tile_n, tile_k,
                    ),
                    Step::Persistent { parts, teams, has_waves, is_swapped, slab, covered } => kernels::persistent(
                        a, b, bias, residual, c, scale, activation, has_bias, has_residual,
                        parts, tiles, cols, band, banded, last_band, whole, cut, splits,
                        teams, has_waves, moves_edges, is_split, is_swapped, a_is_transposed, b_is_transposed,
                        tile_m, tile_n, tile_k, slab, covered[0], covered[1],
                    ),
                    Step::Tiled { parts } => kernels::tiled(
                        a, b, bias, residual, c, scale, activation, has_bias, has_residual,
                        parts, tiles, cols, band, banded, last_band, whole, cut, splits, is_split,
                        a_is_transposed, b_is_transposed, tile_m, tile_n, tile_k,
                    ),
                    Step::AddParts { parts, depth } => kernels::add_parts(
                        parts, bias, residual, c, scale, activation, has_bias, has_residual,
                        tiles, cols, band, banded, last_band, whole, cut, splits, moves_edges, depth,
                    ),
                }
            }
            $crate::GemmEpilogue { launch }
        };
    };
}

macro_rules! adding_the_residual {
    ($($input:ident => $output:ident),*) => {$(
        impl GemmInput<$output> for $input {
            gemm_epilogue! {
                const ADD_RESIDUAL: $input => $output;
                __co__ inline f32 epilogue(f32 v, f32 residual) { return v + residual; }
            }
        }
    )*};
}
adding_the_residual!(f16 => f16, bf16 => bf16, F8E4M3 => bf16);
