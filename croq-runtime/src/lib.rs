//! Devices, tensors, the JIT and its cache: what runs a launch plan on a GPU or on the CPU.
//!
//! This is an internal crate. Use it through `croqtile`.
//!
//! Invariant: it knows plans and CUDA text, never Croqtile syntax.

mod binding;
mod cache;
mod cpu;
mod cuda;
mod device;
mod element;
mod error;
mod faults;
mod function;
mod launch;
mod memory;
mod program;
mod random;
mod settings;
mod shape;
mod tensor;
mod tensor_map;
mod tuner;

pub use device::Device;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use shape::{Const, Dim, Shape};
pub use tensor::{AsView, AsViewMut, Tensor, TensorView, TensorViewMut};

/// What generated wrappers and this project's own tests use. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::binding::Argument;
    pub use crate::cuda::nvrtc::{Arch, Nvrtc};
    pub use crate::function::Function;
    pub use crate::shape::Agrees;
}
