//! The Rust types of tensor elements and scalar arguments.

use croq_core::plan::Type;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

pub(crate) mod sealed {
    /// Implemented only for plain data without padding, in which every bit pattern is a value.
    /// `bool` is the exception, which a download makes up for.
    pub trait Sealed: Sized {
        const TYPE: super::Type;
        fn widened(self) -> f64;
        /// Floats round to nearest, and integers round down.
        fn narrowed(value: f64) -> Self;
    }
}

/// A type that a tensor can hold: `bool`, the integers from 8 to 64 bits, `f32`, `f64`,
/// [`struct@f16`], [`bf16`], [`F8E4M3`] or [`F8E5M2`].
pub trait Element: sealed::Sealed + Copy + Send + Sync + std::fmt::Debug + 'static {}

macro_rules! elements {
    ($($ty:ty: $variant:ident, $widen:expr, $narrow:expr;)*) => {$(
        impl sealed::Sealed for $ty {
            const TYPE: Type = Type::$variant;
            fn widened(self) -> f64 {
                $widen(self)
            }
            fn narrowed(value: f64) -> $ty {
                $narrow(value)
            }
        }
        impl Element for $ty {}
    )*};
}

macro_rules! integers {
    ($($ty:ty: $variant:ident),*) => {
        elements! { $($ty: $variant, |value: $ty| value as f64, |value: f64| value.floor() as $ty;)* }
    };
}

integers!(i8: S8, u8: U8, i16: S16, u16: U16, i32: S32, u32: U32, i64: S64, u64: U64);
elements! {
    bool: Bool, f64::from, |value: f64| value >= 1.0;
    F8E4M3: F8E4M3, |value: F8E4M3| value.to_f64(), F8E4M3::from_f64;
    F8E5M2: F8E5M2, |value: F8E5M2| value.to_f64(), F8E5M2::from_f64;
    f16: F16, f16::to_f64, f16::from_f64;
    bf16: Bf16, |value: bf16| f64::from(value.to_f32()), |value: f64| bf16::from_f32(value as f32);
    f32: F32, f64::from, |value: f64| value as f32;
    f64: F64, f64::from, f64::from;
}

pub(crate) fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: elements have no padding, so all their bytes are initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
