//! The arguments of one launch, as the code that `gemm_epilogue!` generates takes them. They may change in any release.
#![allow(missing_docs)]

pub use croqtile::{Result, croq};
use croqtile::{Tensor, TensorView, TensorViewMut};

pub type Matrices = (usize, usize, usize);

/// How the tiles are numbered and cut. `WORK` in `common.co` describes each field.
#[derive(Clone, Copy)]
pub struct Work {
    pub tiles: i32,
    pub cols: i32,
    pub band: i32,
    pub banded: i32,
    pub last_band: i32,
    pub whole: i32,
    pub cut: i32,
    pub splits: i32,
    /// The tiles at the edges are moved by `INSIDE`.
    pub moves_edges: i32,
}

/// A kernel, with the arguments that only it has.
pub enum Step<'a> {
    OneRow,
    FewRows,
    Persistent {
        parts: &'a mut Tensor<f32, Matrices>,
        teams: i32,
        has_waves: i32,
        is_swapped: i32,
        slab: i32,
        covered: [i32; 2],
    },
    Tiled {
        parts: &'a mut Tensor<f32, Matrices>,
    },
    AddParts {
        parts: &'a Tensor<f32, Matrices>,
        depth: i32,
    },
}

/// Its flags are 0 or 1.
pub struct Launch<'a, In, Out> {
    pub step: Step<'a>,
    pub a: &'a TensorView<'a, In, Matrices>,
    pub b: &'a TensorView<'a, In, Matrices>,
    pub bias: &'a TensorView<'a, Out, (usize,)>,
    pub residual: &'a TensorView<'a, Out, Matrices>,
    pub c: &'a mut TensorViewMut<'a, Out, Matrices>,
    pub scale: f32,
    pub activation: i32,
    pub has_bias: i32,
    pub has_residual: i32,
    pub transposed: [i32; 2],
    pub tile: [i32; 3],
    pub work: Work,
}
