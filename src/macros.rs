//! The macros. Each hands the path of this crate to its procedural half, so that they work under any name for the crate, and
//! through another crate's re-export.

/// Compiles `__co__` functions, and defines a typed wrapper for each.
///
/// It takes Croqtile as Rust tokens, or verbatim as one string literal.
#[macro_export]
macro_rules! croq {
    ($($input:tt)*) => { $crate::__procedural::croq! { $crate $($input)* } };
}

/// Compiles the `__co__` functions of a file, and defines a public typed wrapper for each.
///
/// The path is relative to the crate's manifest. `NAME = value` pairs after it act as `-D` does,
/// and win over the file's own `#define`s. Host C++ in the file is left out.
#[macro_export]
macro_rules! include_croq {
    ($($input:tt)*) => { $crate::__procedural::include_croq! { $crate $($input)* } };
}

/// Defines a public `unsafe` wrapper for each `__global__` function of plain CUDA, given as tokens or as one string.
///
/// A wrapper takes a `LaunchConfig`, then a tensor for each pointer and a number for each number. A pointer to `const`
/// is an input, and any other an output.
#[macro_export]
macro_rules! raw_cuda {
    ($($input:tt)*) => { $crate::__procedural::raw_cuda! { $crate $($input)* } };
}

/// Defines a public `unsafe` wrapper for each function of plain C++ that takes a `croq::Tensor`. It runs on the CPU.
///
/// A `const` tensor is an input, and any other an output. The source is tokens, or one string.
#[macro_export]
macro_rules! raw_cpp {
    ($($input:tt)*) => { $crate::__procedural::raw_cpp! { $crate $($input)* } };
}

/// As [`raw_cuda!`], from a file that is named as for [`include_croq!`]. Host functions in it are left out.
#[macro_export]
macro_rules! include_raw_cuda {
    ($($input:tt)*) => { $crate::__procedural::include_raw_cuda! { $crate $($input)* } };
}

/// As [`raw_cpp!`], from a file that is named as for [`include_croq!`].
#[macro_export]
macro_rules! include_raw_cpp {
    ($($input:tt)*) => { $crate::__procedural::include_raw_cpp! { $crate $($input)* } };
}
