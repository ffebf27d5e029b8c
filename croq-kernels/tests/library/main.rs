//! Each function of the library against plain Rust, on the device that `CROQ_DEVICE` picks.

#[allow(dead_code)]
#[path = "../../../tests/kernels/support.rs"]
mod support;

mod attention;
mod gemm;
mod quantised;
mod rows;
