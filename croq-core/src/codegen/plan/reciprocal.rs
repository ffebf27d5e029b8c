//! Division by a multiplication and a shift, as in Granlund and Montgomery's "Division by invariant integers using
//! multiplication".

/// What a kernel multiplies by in place of a division. The quotient of a dividend below 2³¹ is
/// `dividend * multiplier >> (31 + shift)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Reciprocal {
    pub multiplier: u32,
    pub shift: u32,
}

impl Reciprocal {
    /// It gives quotients of 0 unless `divisor` is a positive `i32`.
    pub fn of(divisor: i64) -> Reciprocal {
        if !(1..=i32::MAX.into()).contains(&divisor) {
            return Reciprocal::default();
        }
        let divisor = divisor as u64;
        let shift = divisor.next_power_of_two().ilog2();
        Reciprocal { multiplier: (1_u64 << (31 + shift)).div_ceil(divisor) as u32, shift }
    }
}
