//! Devices, tensors, the JIT and its cache: what runs a plan on a GPU or on the CPU.
//!
//! This is an internal crate. Use it through `croqtile`.
//!
//! Its layers are `base`, `backend`, `device`, `tensor`, `jit` and `call`. Each imports only from those before it.
//!
//! Invariant: it knows plans and CUDA text, never Croqtile syntax.

mod backend;
mod base;
mod call;
mod device;
mod jit;
mod tensor;

pub use base::element::Element;
pub use base::error::{Error, ErrorKind, Result};
pub use base::shape::{Const, Dim, Indexable, Shape};
pub use call::graph::Graph;
pub use cudarc;
pub use device::Device;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use jit::kernel::{Kernel, Resources};
pub use tensor::compare::assert_close;
pub use tensor::host_tensor::HostTensor;
#[cfg(feature = "candle")]
pub use tensor::interop::candle::CandleStorage;
pub use tensor::interop::cudarc::{CudaMut, CudaRef};
pub use tensor::types::{AsView, AsViewMut, Tensor, TensorMut, TensorRef, TensorView, TensorViewMut};

/// What the code that the macros generate refers to. `croqtile` re-exports it. It may change in any release.
#[doc(hidden)]
pub mod __macros {
    pub use crate::base::shape::Agrees;
    pub use crate::call::arguments::Argument;
    pub use crate::call::function::Function;
    pub use crate::call::results::Results;
}

/// The back end of the `croqtile` command. It may change in any release.
#[doc(hidden)]
pub mod __command {
    pub use crate::backend::cpu::compiler::{Compiler, Platform, load as load_library};
    pub use crate::backend::cpu::model::cpu_source;
    pub use crate::backend::cuda::driver::{device_count, is_present as has_gpu, version as driver_version};
    pub use crate::backend::cuda::nvrtc::{Arch, Nvrtc};
    pub use crate::backend::cuda::trial::Trial;
    pub use crate::base::cache::{Usage, clear as clear_cache, usage as cache_usage};
    pub use crate::base::settings::capability;
    pub use crate::call::arguments::Argument;
    pub use crate::call::function::Function;
    pub use crate::call::untyped::{
        Buffer, Calls, TimingEvent, call_untyped, is_idle, new_stream, scalar_argument, wait_stream,
    };
    pub use crate::device::try_compiling;
}

/// Hooks for this project's own tests and benchmarks. They may change in any release.
#[doc(hidden)]
pub mod __testing {
    pub use crate::backend::cuda::nvrtc::{Arch, Nvrtc};
    pub use crate::device::canaries::surround_tensors_with_canaries;
}
