#![doc = include_str!("../README.md")]

pub use croq_macros::{croq, include_croq};
#[doc(hidden)]
pub use croq_runtime::__private;
pub use croq_runtime::{
    AsView, AsViewMut, Const, Device, Dim, Element, Error, ErrorKind, F8E4M3, F8E5M2, Result, Shape, Tensor,
    TensorView, TensorViewMut, bf16, f16, shape,
};

/// What most programs need: `use croqtile::prelude::*;`.
pub mod prelude {
    pub use crate::{Const, Device, F8E4M3, F8E5M2, Tensor, bf16, croq, f16, include_croq, shape};
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/runtime.md")]
    struct Runtime;
    #[doc = include_str!("../docs/checking.md")]
    struct Checking;
}
