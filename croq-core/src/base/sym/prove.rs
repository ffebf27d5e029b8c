//! Proofs of inequalities and of divisibility. A `false` means "not proved", never "disproved".
//!
//! To show `e >= 0`, the innermost atom of `e` is replaced by its worst case, taken from its
//! bounds or from a fact, until numeric intervals settle the question.

use super::{Atom, Op, Ranges, Sym, Term, Var, gcd};

/// Steps that one proof may take, which keeps compile time linear in the source.
const FUEL: u32 = 150;
/// The facts that one step may try.
const MAX_FACTS: usize = 32;

impl Ranges {
    pub fn proves_nonnegative(&self, sym: &Sym) -> bool {
        self.interval(sym).0 >= 0 || self.nonnegative(&self.expand(sym), &mut { FUEL })
    }

    pub fn proves_at_most(&self, a: &Sym, b: &Sym) -> bool {
        self.proves_nonnegative(&(b - a))
    }

    pub fn proves_less(&self, a: &Sym, b: &Sym) -> bool {
        self.proves_nonnegative(&(b - a - 1))
    }

    pub fn proves_equal(&self, a: &Sym, b: &Sym) -> bool {
        a == b || (self.proves_at_most(a, b) && self.proves_at_most(b, a))
    }

    pub fn proves_different(&self, a: &Sym, b: &Sym) -> bool {
        self.proves_less(a, b) || self.proves_less(b, a)
    }

    pub fn proves_multiple(&self, sym: &Sym, of: u32) -> bool {
        known_divisor(&self.expand(sym)) % i128::from(of) == 0
    }

    fn nonnegative(&self, sym: &Sym, fuel: &mut u32) -> bool {
        if *fuel == 0 || !sym.is_representable() {
            return false;
        }
        let (low, high) = self.interval(sym);
        if low >= 0 || high < 0 {
            return low >= 0;
        }
        *fuel -= 1;
        let sym = &tightened(sym);
        let Some(atom) = innermost(sym) else { return false };
        let whole = Sym::from(atom.clone());
        let (slope, rest) = sym.split(&whole);
        let rises = self.nonnegative(&slope, fuel);
        if !rises && !self.nonnegative(&-&slope, fuel) {
            return false;
        }
        let steepness = if rises { slope.clone() } else { -&slope };
        // With `scale > 0` and `slack >= 0`, `scale * (sym + 1) > steepness * slack` gives `sym > -1`.
        let without = |scale: &Sym, slack: &Sym| -> Sym { scale * (sym + 1) - &steepness * slack - 1 };
        for fact in self.facts.about(atom).take(MAX_FACTS) {
            let fact_slope = fact.split(&whole).0;
            let scale = if rises { fact_slope } else { -&fact_slope };
            let (times, left_over) = steepness.split(&scale);
            let proved = if left_over.is(0) && self.interval(&times).0 >= 0 {
                self.nonnegative(&(sym - times * fact), fuel)
            } else {
                self.interval(&scale).0 > 0 && self.nonnegative(&without(&scale, fact), fuel)
            };
            if proved {
                return true;
            }
        }
        let at = |value: &Sym, fuel: &mut u32| -> bool { self.nonnegative(&(&slope * value + &rest), fuel) };
        let (op, [a, b]) = match atom {
            Atom::Var(var) => return at(&self.bounds(*var)[usize::from(!rises)], fuel),
            Atom::Op(op, operands) => (*op, &**operands),
        };
        match op {
            Op::Min | Op::Max if rises == (op == Op::Min) => at(a, fuel) && at(b, fuel),
            Op::Min | Op::Max => at(a, fuel) || at(b, fuel),
            Op::And | Op::Or | Op::Xor | Op::Shl | Op::Shr => {
                let (low, high) = self.interval(&whole);
                let end = if rises { low } else { high };
                if i64::try_from(end).is_ok() && at(&end.into(), fuel) {
                    return true;
                }
                let candidates = match (op, rises) {
                    (Op::And, false) | (Op::Or, true) => vec![a.clone(), b.clone()],
                    (Op::Or | Op::Xor, false) => vec![a + b],
                    (Op::Xor, true) => vec![a - b, b - a],
                    (Op::Shr, false) | (Op::Shl, true) => vec![a.clone()],
                    _ => vec![Sym::default(); usize::from(rises)],
                };
                self.nonnegative(a, fuel)
                    && self.nonnegative(b, fuel)
                    && candidates.iter().any(|candidate| at(candidate, fuel))
            }
            _ if op != Op::FloorDiv && !self.nonnegative(a, fuel) => false,
            _ if !self.nonnegative(&(b - 1), fuel) => false,
            Op::Mod if rises => at(&0.into(), fuel),
            Op::Mod => at(&(b - 1), fuel) || at(a, fuel),
            Op::Div | Op::FloorDiv => {
                let remainder = a - b * &whole;
                let slack = if rises { b - 1 - remainder } else { remainder };
                let (times, left_over) = steepness.split(b);
                let reduced = if left_over.is(0) { sym - times * slack } else { without(b, &slack) };
                (rises && op == Op::Div && at(&0.into(), fuel)) || self.nonnegative(&reduced, fuel)
            }
        }
    }
}

/// Divides out the common factor of the variable terms: `8x - 1 >= 0` is `x - 1 >= 0`.
fn tightened(sym: &Sym) -> Sym {
    let variable = sym.terms().iter().filter(|term| !term.factors.is_empty());
    let common = variable.fold(0, |common, term| gcd(common, term.coefficient)).max(1);
    if common == 1 {
        return sym.clone();
    }
    let divided =
        |term: &Term| -> Term { Term { coefficient: term.coefficient.div_euclid(common), ..term.clone() } };
    Sym::from_terms(sym.terms().iter().map(divided))
}

/// The atom to eliminate first: the one with the newest variable, and of those the most nested.
pub(super) fn innermost(sym: &Sym) -> Option<&Atom> {
    fn rank(atom: &Atom) -> (Option<Var>, usize) {
        match atom {
            Atom::Var(var) => (Some(*var), 0),
            Atom::Op(_, operands) => {
                let (var, depth) = operands.iter().flat_map(Sym::atoms).map(rank).max().unwrap_or_default();
                (var, depth + 1)
            }
        }
    }
    sym.atoms().max_by_key(|atom| rank(atom))
}

/// A number that divides every value of `sym`; 0 if it is always 0.
fn known_divisor(sym: &Sym) -> i128 {
    sym.terms().iter().fold(0, |common, term| {
        let times = |product: i128, atom: &Atom| -> i128 {
            let Atom::Op(op, operands) = atom else { return product };
            let [a, b] = [known_divisor(&operands[0]), known_divisor(&operands[1])];
            let divisor = match op {
                Op::Div | Op::FloorDiv | Op::Shr => 1,
                Op::Mod | Op::Min | Op::Max => gcd(a, b),
                Op::And => lowest_bit(a).max(lowest_bit(b)),
                Op::Or | Op::Xor => lowest_bit(a | b),
                Op::Shl => a,
            };
            product.checked_mul(divisor).unwrap_or(product)
        };
        gcd(common, term.factors.iter().fold(term.coefficient, times))
    })
}

/// The greatest power of two that divides `value`, and 0 for 0.
fn lowest_bit(value: i128) -> i128 {
    value & value.wrapping_neg()
}
