//! The Croqtile GPU kernel language, embedded in Rust.
//!
//! [`croq!`] compiles a kernel to CUDA and a typed function while your crate builds, so a wrong shape is a compile
//! error. The function takes [`Tensor`]s, and runs on their [`Device`]: a GPU, or the CPU, where a checker can find races.
//! The manual is in the package's `docs` folder.
//!
//! ```
//! use croqtile::prelude::*;
//!
//! croq! {
//!     __co__ void negate(s32 [N] x) { parallel b by N : block x.at(b) = -x.at(b); }
//! }
//!
//! fn main() -> croqtile::Result<()> {
//!     let mut x = Tensor::from_slice(&Device::auto()?, shape![2], &[1, 2])?;
//!     negate(&mut x)?;
//!     assert_eq!(x.to_vec()?, [-1, -2]);
//!     Ok(())
//! }
//! ```
//!
//! The features `ndarray` and `candle` take those crates' tensors in place, and `candle-cuda` does so on a GPU too.

mod macros;

/// The release of candle that [`CandleStorage`] is for.
#[cfg(feature = "candle")]
pub use candle_core;
#[doc(hidden)]
pub use croq_macros as __procedural;
#[doc(hidden)]
pub use croq_runtime::__macros as __private;
#[cfg(feature = "candle")]
pub use croq_runtime::CandleStorage;
/// The release of cudarc whose streams and slices this crate takes.
pub use croq_runtime::cudarc;
/// The grid, the block and the dynamic shared memory of a raw kernel.
pub use croq_runtime::cudarc::driver::LaunchConfig;
pub use croq_runtime::{
    AsView, AsViewMut, Const, CudaMut, CudaRef, Device, Dim, Element, Error, ErrorKind, F8E4M3, F8E5M2,
    Graph, HostTensor, Indexable, Kernel, Resources, Result, Shape, Tensor, TensorMut, TensorRef, TensorView,
    TensorViewMut, assert_close, bf16, f16, shape,
};
/// The release of ndarray whose arrays this crate takes.
#[cfg(feature = "ndarray")]
pub use ndarray;

/// What most programs need: `use croqtile::prelude::*;`.
pub mod prelude {
    pub use crate::{Const, Device, F8E4M3, F8E5M2, Tensor, bf16, croq, f16, include_croq, shape};
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/runtime.md")]
    struct Runtime;
    #[doc = include_str!("../docs/interop.md")]
    struct Interop;
    #[doc = include_str!("../docs/deploying.md")]
    struct Deploying;
    #[doc = include_str!("../docs/checking.md")]
    struct Checking;
}
