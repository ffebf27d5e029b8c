//! Operators and comparisons.

use serde::{Deserialize, Serialize};

/// How the two sides of a requirement compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Relation {
    Equal,
    Different,
    AtMost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnaryOp {
    Negate,
    Not,
    Complement,
}

impl UnaryOp {
    pub fn symbol(self) -> &'static str {
        ["-", "!", "~"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BinaryOp {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Each operator with its symbol and its precedence in C, in the order of [`BinaryOp`].
const OPERATORS: [(BinaryOp, &str, u8); 18] = [
    (BinaryOp::Or, "||", 1),
    (BinaryOp::And, "&&", 2),
    (BinaryOp::BitOr, "|", 3),
    (BinaryOp::BitXor, "^", 4),
    (BinaryOp::BitAnd, "&", 5),
    (BinaryOp::Equal, "==", 6),
    (BinaryOp::NotEqual, "!=", 6),
    (BinaryOp::Less, "<", 7),
    (BinaryOp::LessEqual, "<=", 7),
    (BinaryOp::Greater, ">", 7),
    (BinaryOp::GreaterEqual, ">=", 7),
    (BinaryOp::ShiftLeft, "<<", 8),
    (BinaryOp::ShiftRight, ">>", 8),
    (BinaryOp::Add, "+", 9),
    (BinaryOp::Subtract, "-", 9),
    (BinaryOp::Multiply, "*", 10),
    (BinaryOp::Divide, "/", 10),
    (BinaryOp::Remainder, "%", 10),
];

impl BinaryOp {
    pub fn from_symbol(symbol: &str) -> Option<BinaryOp> {
        OPERATORS.iter().find(|entry| entry.1 == symbol).map(|entry| entry.0)
    }

    pub fn symbol(self) -> &'static str {
        OPERATORS[self as usize].1
    }

    pub fn c_precedence(self) -> u8 {
        OPERATORS[self as usize].2
    }

    pub fn is_logical(self) -> bool {
        matches!(self.c_precedence(), 1 | 2)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self.c_precedence(), 3..=5)
    }

    pub fn is_comparison(self) -> bool {
        matches!(self.c_precedence(), 6 | 7)
    }

    pub fn is_shift(self) -> bool {
        self.c_precedence() == 8
    }

    /// The exact result on integers, if there is one.
    pub fn fold(self, a: i128, b: i128) -> Option<i128> {
        use BinaryOp::*;
        let shift = u32::try_from(b).ok().filter(|&bits| bits < 64);
        match self {
            Or => Some(i128::from(a != 0 || b != 0)),
            And => Some(i128::from(a != 0 && b != 0)),
            BitOr => Some(a | b),
            BitXor => Some(a ^ b),
            BitAnd => Some(a & b),
            Equal => Some(i128::from(a == b)),
            NotEqual => Some(i128::from(a != b)),
            Less => Some(i128::from(a < b)),
            LessEqual => Some(i128::from(a <= b)),
            Greater => Some(i128::from(a > b)),
            GreaterEqual => Some(i128::from(a >= b)),
            ShiftLeft => a.checked_mul(1 << shift?),
            ShiftRight => Some(a >> shift?),
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            Divide => a.checked_div(b),
            Remainder => a.checked_rem(b),
        }
    }
}
