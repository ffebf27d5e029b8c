//! The operations on symbolic integers that are not polynomial.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Op {
    /// Division that truncates, as in C.
    Div,
    Mod,
    Min,
    Max,
    /// Division that rounds down.
    FloorDiv,
    /// The operations on bits see a negative number in two's complement, with endless leading ones.
    And,
    Or,
    Xor,
    /// A negative count moves all the bits out, here and in `Shr`.
    Shl,
    Shr,
}

impl Op {
    /// The result, unless it divides by zero or overflows.
    pub fn apply(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Op::Div => a.checked_div(b),
            Op::Mod => a.checked_rem(b),
            Op::Min => Some(a.min(b)),
            Op::Max => Some(a.max(b)),
            Op::FloorDiv => Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0))),
            Op::And => Some(a & b),
            Op::Or => Some(a | b),
            Op::Xor => Some(a ^ b),
            Op::Shl if a == 0 || b < 0 => Some(0),
            Op::Shl => a.checked_mul(2_i128.checked_pow(u32::try_from(b).ok()?)?),
            Op::Shr => Some(a >> if b < 0 { 127 } else { b.min(127) }),
        }
    }

    pub fn divides(self) -> bool {
        matches!(self, Op::Div | Op::Mod | Op::FloorDiv)
    }

    /// Its symbol, or the name of its function, as a message shows it.
    pub fn spelling(self) -> &'static str {
        match self {
            Op::Div => "/",
            Op::Mod => "%",
            Op::Min => "min",
            Op::Max => "max",
            Op::FloorDiv => "floor_div",
            Op::And => "&",
            Op::Or => "|",
            Op::Xor => "^",
            Op::Shl => "<<",
            Op::Shr => ">>",
        }
    }
}
