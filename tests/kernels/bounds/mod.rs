//! Views and indices that leave their tensors, and copies that meet themselves.

mod overlap;
mod picks;
mod static_indices;
mod strides;
