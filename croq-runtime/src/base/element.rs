//! The Rust types of tensor elements and scalar arguments.

use croq_core::plan::Type;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

pub(crate) mod sealed {
    /// What the runtime needs of an element type.
    pub trait Sealed: bytemuck::NoUninit + bytemuck::Zeroable {
        const TYPE: super::Type;
        /// A type of the same size in which every bit pattern is a value. Only for `bool` is that another type.
        type Plain: bytemuck::Pod;
        fn from_plain(values: Vec<Self::Plain>) -> Vec<Self>;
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
            type Plain = $ty;
            fn from_plain(values: Vec<$ty>) -> Vec<$ty> {
                values
            }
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
    F8E4M3: F8E4M3, |value: F8E4M3| value.to_f64(), F8E4M3::from_f64;
    F8E5M2: F8E5M2, |value: F8E5M2| value.to_f64(), F8E5M2::from_f64;
    f16: F16, f16::to_f64, f16::from_f64;
    bf16: Bf16, |value: bf16| f64::from(value.to_f32()), |value: f64| bf16::from_f32(value as f32);
    f32: F32, f64::from, |value: f64| value as f32;
    f64: F64, f64::from, f64::from;
}

impl sealed::Sealed for bool {
    const TYPE: Type = Type::Bool;
    type Plain = u8;
    fn from_plain(values: Vec<u8>) -> Vec<bool> {
        values.into_iter().map(|byte| byte != 0).collect()
    }
    fn widened(self) -> f64 {
        f64::from(self)
    }
    fn narrowed(value: f64) -> bool {
        value >= 1.0
    }
}
impl Element for bool {}
