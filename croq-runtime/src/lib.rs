//! Devices, tensors, the JIT and its cache: what runs a launch plan on a GPU or on the CPU.
//!
//! This is an internal crate. Use it through `croqtile`.
//!
//! Invariant: it knows plans and CUDA text, never Croqtile syntax.

mod aliasing;
mod binding;
mod builds;
mod cache;
mod canaries;
mod cpu;
mod cuda;
mod device;
mod element;
mod error;
mod faults;
mod foreign;
mod function;
mod host;
mod interop;
mod kernel;
mod launch;
mod lender;
mod memory;
mod program;
mod random;
mod raw;
mod settings;
mod shape;
mod storage;
mod tensor;
mod tensor_map;
mod tuner;

pub use cudarc;
pub use device::Device;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use host::{HostTensor, assert_close};
#[cfg(feature = "candle")]
pub use interop::CandleStorage;
pub use interop::{CudaMut, CudaRef, TensorMut, TensorRef};
pub use kernel::{Kernel, Resources};
pub use shape::{Const, Dim, Shape};
pub use tensor::{AsView, AsViewMut, Tensor, TensorView, TensorViewMut};

/// What generated wrappers and this project's own tests use. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::binding::Argument;
    pub use crate::cache::{Usage, clear as clear_cache, usage as cache_usage};
    pub use crate::canaries::surround_tensors_with_canaries;
    pub use crate::cpu::compiler::{Compiler, load as load_library};
    pub use crate::cpu::model_source;
    pub use crate::cuda::nvrtc::{Arch, Nvrtc};
    pub use crate::cuda::{device_count, is_present as has_gpu};
    pub use crate::foreign::{Buffer, Moment};
    pub use crate::function::Function;
    pub use crate::settings::capability;
    pub use crate::shape::Agrees;
}
