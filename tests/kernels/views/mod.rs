//! Views of tensors, as the host takes them and as kernels use them.

mod methods;
mod random_chains;
mod strided_kernels;
