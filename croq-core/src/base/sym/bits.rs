//! Operations on the bits of symbolic integers: their simplest forms and their numeric bounds.
//!
//! Where it can, an operation becomes ordinary arithmetic, about which more can be proved. With `t`
//! below 32, `(64 * b + t) ^ 1` is `64 * b + (t ^ 1)`, and `(64 * b) | t` is `64 * b + t`.

use super::ranges::Interval;
use super::{Op, Ranges, Sym};

/// The greatest shift of 1 that fits an `s64`.
pub(crate) const MAX_SHIFT: i128 = 62;

impl Ranges {
    /// `a op b`, for `And`, `Or` and `Xor`.
    pub fn bitwise(&self, op: Op, a: &Sym, b: &Sym) -> Sym {
        if a == b {
            return if op == Op::Xor { 0.into() } else { a.clone() };
        }
        let simplified = self.with_low_bits(op, a, b).or_else(|| self.with_low_bits(op, b, a));
        simplified.unwrap_or_else(|| Sym::raw(op, a.max(b).clone(), a.min(b).clone()))
    }

    /// `a op low`, if `low` has only low bits, or all but those, and that gives a simpler form.
    fn with_low_bits(&self, op: Op, a: &Sym, low: &Sym) -> Option<Sym> {
        let is_mask = |mask: i128| -> bool { mask >= 0 && mask & mask.wrapping_add(1) == 0 };
        match (op, low.constant()) {
            (Op::And, Some(mask)) if is_mask(mask) && self.proves_nonnegative(a) => {
                return Some(self.rem(a, &(low + 1)));
            }
            (Op::And, Some(mask)) if is_mask(!mask) => return Some(self.floor_div(a, &-low) * -low),
            _ => {}
        }
        let (least, greatest) = self.interval(low);
        if least < 0 || greatest >= 1 << MAX_SHIFT {
            return None;
        }
        let period = Sym::from(all_ones(greatest) + 1);
        let (periods, rest) = a.split(&period);
        if periods.is(0) {
            return None;
        }
        Some(match op {
            Op::And if rest.is(0) => rest,
            Op::And => self.bitwise(op, &rest, low),
            _ if rest.is(0) => a + low,
            _ => periods * period + self.bitwise(op, &rest, low),
        })
    }

    /// `a << count` or `a >> count`.
    pub fn shift(&self, op: Op, a: &Sym, count: &Sym) -> Sym {
        match count.constant() {
            _ if a.is(0) => 0.into(),
            Some(bits @ 0..=MAX_SHIFT) if op == Op::Shl => a * (1_i128 << bits),
            Some(bits @ 0..=MAX_SHIFT) => self.floor_div(a, &(1_i128 << bits).into()),
            _ => Sym::raw(op, a.clone(), count.clone()),
        }
    }

    /// `count`, for a shift that is evaluated only where it is at most `most`. The limit becomes a part of
    /// the expression, because the size of a launch's arithmetic is worked out without its conditions.
    pub fn capped_count(&mut self, count: &Sym, most: i128) -> Sym {
        let anywhere = self.without_facts(|ranges| ranges.interval(count).1);
        if anywhere <= most { count.clone() } else { Sym::raw(Op::Min, count.clone(), most.into()) }
    }
}

/// The least number of the form `2^k - 1` that is at least `value`.
pub(super) fn all_ones(value: i128) -> i128 {
    if value <= 0 { 0 } else { i128::MAX >> (value.leading_zeros() - 1) }
}

/// The bounds of `And`, `Or` or `Xor`.
pub(super) fn bitwise_interval(op: Op, a: Interval, b: Interval) -> Interval {
    // Every operand, and so every result, lies in `!ones..=ones`.
    let ones = all_ones(a.1.max(b.1).max(!a.0).max(!b.0));
    match (op, a.0 >= 0, b.0 >= 0) {
        (Op::And, true, true) => (0, a.1.min(b.1)),
        (Op::And, true, false) => (0, a.1),
        (Op::And, false, true) => (0, b.1),
        (Op::And, false, false) => (!ones, a.1.max(b.1)),
        (Op::Or, true, true) => (a.0.max(b.0), ones.min(a.1.saturating_add(b.1))),
        (Op::Or, ..) => (a.0.min(b.0), ones),
        (_, true, true) => (0, ones.min(a.1.saturating_add(b.1))),
        _ => (!ones, ones),
    }
}

/// The bounds of `Shl` or `Shr`.
pub(super) fn shift_interval(op: Op, a: Interval, count: Interval) -> Interval {
    let shifted = |end: i128, count: i128| -> i128 {
        let unbounded = if end < 0 { i128::MIN } else { i128::MAX };
        if super::ranges::is_unbounded(end) { end } else { op.apply(end, count).unwrap_or(unbounded) }
    };
    // A shift is monotonic in each operand, apart from the step between counts of -1 and 0.
    let counts = [count.0, 0.clamp(count.0, count.1), count.1];
    let mut bounds = (i128::MAX, i128::MIN);
    for count in counts {
        bounds.0 = bounds.0.min(shifted(a.0, count));
        bounds.1 = bounds.1.max(shifted(a.1, count));
    }
    bounds
}
