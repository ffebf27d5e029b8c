//! Proofs of inequalities and of divisibility. A `false` means "not proved", never "disproved".
//!
//! To show `e >= 0`, the innermost atom of `e` is replaced by its worst case, taken from its
//! bounds or from a fact, until numeric intervals settle the question.

use super::bits::all_ones;
use super::{Atom, MAX_SHIFT, Op, Ranges, Sym, Term, Var, gcd};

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
        self.known_divisor(&self.expand(sym)) % i128::from(of) == 0
    }

    /// A number that divides every value of `sym`; 0 if it is always 0.
    fn known_divisor(&self, sym: &Sym) -> i128 {
        let times = |product: i128, atom: &Atom| -> i128 {
            product.checked_mul(self.known_divisor_of_atom(atom)).unwrap_or(product)
        };
        sym.terms()
            .iter()
            .fold(0, |common, term| gcd(common, term.factors.iter().fold(term.coefficient, times)))
    }

    fn known_divisor_of_atom(&self, atom: &Atom) -> i128 {
        let stated = self.facts.divisor(atom);
        let Atom::Op(op, operands) = atom else { return stated };
        let [a, b] = [self.known_divisor(&operands[0]), self.known_divisor(&operands[1])];
        let derived = match (op, operands[1].constant()) {
            (Op::Div | Op::FloorDiv, Some(divisor)) if divisor > 0 && a % divisor == 0 => a / divisor,
            (Op::Div | Op::FloorDiv | Op::Shr, _) => 1,
            (Op::Mod | Op::Min | Op::Max, _) => gcd(a, b),
            (Op::And, _) => lowest_bit(a).max(lowest_bit(b)),
            (Op::Or | Op::Xor, _) => lowest_bit(a | b),
            (Op::Shl, _) => a,
        };
        if derived % stated == 0 { derived } else { stated }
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
        self.by_worst_case(sym, atom, fuel) || self.by_cancelling(sym, atom, fuel)
    }

    /// Uses a fact that bounds `atom` from the wrong side, where that removes another term. `t < d` turns
    /// `t + d < 256` into `2 * d <= 256`.
    fn by_cancelling(&self, sym: &Sym, atom: &Atom, fuel: &mut u32) -> bool {
        let variable_terms =
            |sym: &Sym| -> usize { sym.terms().iter().filter(|term| !term.factors.is_empty()).count() };
        self.facts.about(atom).take(MAX_FACTS).any(|fact| {
            let reduced = sym - fact;
            variable_terms(&reduced) < variable_terms(sym)
                && innermost(&reduced) == Some(atom)
                && self.nonnegative(&reduced, fuel)
        })
    }

    /// Whether `a ^ b` and `a | b` are below `limit` because `a` is, and `b` changes no bit that `limit` has.
    fn stays_in_its_run(&self, [a, b]: [&Sym; 2], limit: &Sym, fuel: &mut u32) -> bool {
        let (least, greatest) = self.interval(b);
        least >= 0
            && greatest < 1 << MAX_SHIFT
            && self.known_divisor(limit) % (all_ones(greatest) + 1) == 0
            && self.nonnegative(&(limit - a - 1), fuel)
    }

    /// Replaces `atom` by the value that makes `sym` least.
    fn by_worst_case(&self, sym: &Sym, atom: &Atom, fuel: &mut u32) -> bool {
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
                if matches!(op, Op::Or | Op::Xor)
                    && slope.is(-1)
                    && [[a, b], [b, a]]
                        .into_iter()
                        .any(|pair| self.stays_in_its_run(pair, &(&rest + 1), fuel))
                {
                    return true;
                }
                // Masking a number that is not negative never makes it larger, whatever the sign of the mask.
                if op == Op::And && !rises {
                    return [a, b]
                        .into_iter()
                        .any(|operand| self.nonnegative(operand, fuel) && at(operand, fuel));
                }
                let candidates = match (op, rises) {
                    (Op::Or, true) => vec![a.clone(), b.clone()],
                    (Op::Or | Op::Xor, false) => vec![a + b],
                    (Op::Xor, true) => vec![Sym::default(), a - b, b - a],
                    (Op::Shr, false) => match self.interval(b).0 {
                        least @ 1..=MAX_SHIFT => vec![Sym::raw(Op::Div, a.clone(), (1_i128 << least).into())],
                        _ => vec![a.clone()],
                    },
                    (Op::Shl, true) => vec![a.clone()],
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

/// The greatest power of two that divides `value`, and 0 for 0.
fn lowest_bit(value: i128) -> i128 {
    value & value.wrapping_neg()
}
