//! Scalar types.

use super::dialect;

use serde::{Deserialize, Serialize};

/// The type of a scalar, or of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    S8,
    U8,
    S16,
    U16,
    S32,
    U32,
    S64,
    U64,
    F8E4M3,
    F8E5M2,
    F16,
    Bf16,
    F32,
    F64,
}

const NAMES: [(&str, Type); 20] = [
    ("bool", Type::Bool),
    ("s8", Type::S8),
    ("u8", Type::U8),
    ("s16", Type::S16),
    ("u16", Type::U16),
    ("s32", Type::S32),
    ("u32", Type::U32),
    ("s64", Type::S64),
    ("u64", Type::U64),
    ("f8_e4m3", Type::F8E4M3),
    ("f8_e5m2", Type::F8E5M2),
    ("f16", Type::F16),
    ("bf16", Type::Bf16),
    ("f32", Type::F32),
    ("f64", Type::F64),
    ("int", Type::S32),
    ("f8", Type::F8E4M3),
    ("half", Type::F16),
    ("float", Type::F32),
    ("double", Type::F64),
];

impl Type {
    pub(crate) fn from_name(name: &str) -> Option<Type> {
        NAMES.iter().chain(&dialect::TYPE_NAMES).find(|(known, _)| *known == name).map(|(_, ty)| *ty)
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().chain(&dialect::TYPE_NAMES).map(|(name, _)| *name)
    }

    /// Its name in Croqtile, and in the generated text.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].0
    }

    /// The size of one value, in bytes.
    pub fn bytes(self) -> u32 {
        use Type::*;
        match self {
            Bool | S8 | U8 | F8E4M3 | F8E5M2 => 1,
            S16 | U16 | F16 | Bf16 => 2,
            S32 | U32 | F32 => 4,
            S64 | U64 | F64 => 8,
        }
    }

    /// The unsigned integer type of the same width.
    pub(crate) fn unsigned(self) -> Type {
        match self.bytes() {
            1 => Type::U8,
            2 => Type::U16,
            4 => Type::U32,
            _ => Type::U64,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self >= Type::F8E4M3
    }

    /// Floats that C++ lacks: they compute in `f32` and round after each operation.
    pub(crate) fn is_narrow_float(self) -> bool {
        self.is_float() && self < Type::F32
    }

    /// The least and greatest value of an integer type.
    pub(crate) fn limits(self) -> (i128, i128) {
        let bits = 8 * self.bytes();
        match self {
            Type::Bool => (0, 1),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => (0, (1 << bits) - 1),
            _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        }
    }

    /// `value` converted to an integer type.
    pub(crate) fn wrap(self, value: i128) -> i128 {
        let (least, greatest) = self.limits();
        if self == Type::Bool {
            (value != 0).into()
        } else {
            (value.wrapping_sub(least) & (greatest - least)) + least
        }
    }

    /// Whether both are integer types, and this has every value of `other`.
    pub(crate) fn holds(self, other: Type) -> bool {
        let (least, greatest) = self.limits();
        let (low, high) = other.limits();
        !self.is_float() && !other.is_float() && least <= low && high <= greatest
    }

    /// The type in which arithmetic on `self` and `other` happens. It is C's, plus narrow floats.
    pub(crate) fn common(self, other: Type) -> Type {
        let wider = self.max(other);
        if !wider.is_float() {
            wider.max(Type::S32)
        } else if self == other && self >= Type::F16 {
            self
        } else {
            wider.max(Type::F32)
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// A type of four bits, which only the elements of a tile can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nibble {
    U4,
    S4,
    F4E2M1,
}

impl Nibble {
    pub fn from_name(name: &str) -> Option<Nibble> {
        [Nibble::U4, Nibble::S4, Nibble::F4E2M1].into_iter().find(|nibble| nibble.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["u4", "s4", "f4_e2m1"][self as usize]
    }
}
