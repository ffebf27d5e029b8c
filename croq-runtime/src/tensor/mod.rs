//! Tensors: their untyped storage, the public types over it, and the bridges to other libraries.

mod borrowed;
pub(crate) mod compare;
pub(crate) mod host_tensor;
pub(crate) mod interop;
mod methods;
mod owned;
pub(crate) mod part;
mod random;
pub(crate) mod recording;
pub(crate) mod storage;
pub(crate) mod types;
mod views;
mod window;
