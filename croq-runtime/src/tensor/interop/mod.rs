//! Bridges to the tensors and slices of other libraries. Nothing here copies.

#[cfg(feature = "candle")]
pub(crate) mod candle;
pub(crate) mod cudarc;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(any(feature = "candle", feature = "ndarray"))]
mod strides;
