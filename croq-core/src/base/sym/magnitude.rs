//! How large index arithmetic can get, as a formula that the host evaluates before each launch. It
//! chooses between 32-bit and 64-bit indices, and the call is an error if the formula itself overflows.

use std::collections::{BTreeMap, HashMap};

use super::{Atom, Op, Origin, Ranges, Sym, Term, Var};

/// The least magnitude that needs 64-bit indices.
const WIDE: i128 = 1 << 31;

/// A magnitude that no index type holds.
const TOO_LARGE: i128 = 1 << 64;

/// With more bounds than this, none is compared with the others, which keeps compile time linear.
const MOST_COMPARED: usize = 64;

/// An upper bound on the absolute value of every expression noted, and of all their parts.
///
/// Each bound is a polynomial with positive coefficients over host values that are not negative.
#[derive(Default)]
pub(crate) struct IndexBound {
    /// The variable part of each bound, with the greatest constant that is added to it.
    bounds: BTreeMap<Sym, i128>,
    vars: HashMap<Var, Sym>,
}

impl IndexBound {
    /// A bound on the absolute value of `sym` and of each sum of its terms, which the host can evaluate.
    pub fn of(ranges: &mut Ranges, sym: &Sym) -> Sym {
        ranges.without_facts(|ranges| IndexBound::default().bound(ranges, sym))
    }

    pub fn note(&mut self, ranges: &mut Ranges, sym: &Sym) {
        // A variable's bound is kept for its other uses, where the present facts may not hold.
        ranges.without_facts(|ranges| match sym.as_atom() {
            // The least value of a type fits as it is, though its negation would not.
            Some(Atom::Var(var))
                if *ranges.bounds(*var) == [i32::MIN, i32::MAX].map(Sym::from)
                    && *ranges.origin(*var) == Origin::Opaque => {}
            _ if sym.is(i64::MIN.into()) => self.record(&WIDE.into()),
            _ => drop(self.bound(ranges, sym)),
        });
    }

    /// Notes an offset that is used only if its element exists, and so is then less than the size of its
    /// buffer. That an index from data could be far larger only asks for 64 bits.
    pub fn note_offset(&mut self, ranges: &mut Ranges, offset: &Sym) {
        if offset.as_atom().is_some() {
            return self.note(ranges, offset);
        }
        let bound = ranges.without_facts(|ranges| self.sum_of_terms(ranges, offset));
        let (wild, representable) = bound.partition(|term| term.coefficient >= WIDE - 1);
        self.record(&representable);
        if !wild.is(0) {
            self.record(&WIDE.into());
        }
    }

    /// Takes `var` to be within `limit` for now, and returns its old bound, for [`IndexBound::release`].
    pub fn confine(&mut self, ranges: &mut Ranges, var: Var, limit: &Sym) -> Option<Sym> {
        let limit = ranges.without_facts(|ranges| self.bound(ranges, limit));
        self.vars.insert(var, limit)
    }

    pub fn release(&mut self, var: Var, old: Option<Sym>) {
        self.vars.remove(&var);
        self.vars.extend(old.map(|old| (var, old)));
    }

    /// The greatest of the bounds.
    pub fn formula(&self) -> Sym {
        let bounds: Vec<Sym> = self.bounds.iter().map(|(variable, constant)| variable + *constant).collect();
        let is_needed = |bound: &&Sym| -> bool {
            bounds.len() > MOST_COMPARED
                || !bounds.iter().any(|other| other != *bound && covers(other, bound))
        };
        greatest(&bounds.iter().filter(is_needed).cloned().collect::<Vec<Sym>>())
    }

    fn record(&mut self, bound: &Sym) {
        let (constant, variable) = bound.partition(|term| term.factors.is_empty());
        let greatest = self.bounds.entry(variable).or_default();
        *greatest = constant.constant().unwrap_or_default().max(*greatest);
    }

    /// Notes `sym` and returns its own bound.
    fn bound(&mut self, ranges: &Ranges, sym: &Sym) -> Sym {
        let total = self.sum_of_terms(ranges, sym);
        self.record(&total);
        total
    }

    fn sum_of_terms(&mut self, ranges: &Ranges, sym: &Sym) -> Sym {
        let mut terms: Vec<Term> = Vec::new();
        for term in sym.terms() {
            let mut product = Sym::from(term.coefficient.saturating_abs());
            for atom in term.factors.iter() {
                product = tamed(product * self.atom_bound(ranges, atom));
            }
            if product.is(TOO_LARGE) {
                let (low, high) = ranges.interval(&term.clone().into());
                product = low.saturating_abs().max(high.saturating_abs()).min(TOO_LARGE).into();
            }
            terms.extend_from_slice(product.terms());
        }
        Sym::from_terms(terms)
    }

    fn atom_bound(&mut self, ranges: &Ranges, atom: &Atom) -> Sym {
        let (op, operands) = match atom {
            Atom::Var(var) => return self.var_bound(ranges, *var),
            Atom::Op(op, operands) => (*op, operands),
        };
        let a = self.bound(ranges, &operands[0]);
        let b = self.bound(ranges, &operands[1]);
        let itself = Sym::from(atom.clone());
        let (low, high) = ranges.interval(&itself);
        let numeric = low.saturating_abs().max(high.saturating_abs());
        let is_signed = |operand: usize| -> bool { ranges.interval(&operands[operand]).0 < 0 };
        let exact = ranges.is_host(&itself).then(|| absolute(ranges, ranges.expand(&itself)));
        let bound = match op {
            _ if numeric < 1 << 16 => numeric.into(),
            _ if exact.as_ref().is_some_and(Sym::is_representable) => exact.unwrap_or_default(),
            Op::Div | Op::FloorDiv if ranges.is_host(&operands[1]) => {
                let divisor = absolute(ranges, ranges.expand(&operands[1]));
                Sym::raw(Op::Div, a, divisor) + i32::from(op == Op::FloorDiv)
            }
            Op::Div | Op::FloorDiv | Op::Shr => a,
            Op::Mod => b,
            Op::Min | Op::And if !is_signed(0) && !is_signed(1) => Sym::raw(Op::Min, a, b),
            // The minimum is then the other operand, or lies between 0 and that.
            Op::Min if !is_signed(0) => b,
            Op::Min if !is_signed(1) => a,
            Op::Min | Op::Max => Sym::raw(Op::Max, a, b),
            Op::And if !is_signed(0) => a,
            Op::And if !is_signed(1) => b,
            Op::And | Op::Or | Op::Xor => a + b,
            Op::Shl => {
                let most = ranges.interval(&operands[1]).1.clamp(0, 64);
                Sym::raw(Op::Shl, a, Sym::raw(Op::Min, b, most.into()))
            }
        };
        // Its terms together are no less than their constant, so then the number is the tighter bound.
        let constant = bound.partition(|term| term.factors.is_empty()).0.constant().unwrap_or_default();
        let bound = if numeric <= constant { numeric.into() } else { bound };
        self.record(&bound);
        bound
    }

    fn var_bound(&mut self, ranges: &Ranges, var: Var) -> Sym {
        if let Some(known) = self.vars.get(&var) {
            return known.clone();
        }
        let [least, greatest] = ranges.bounds(var);
        let bound = match ranges.origin(var) {
            Origin::Host => absolute(ranges, var.into()),
            Origin::Named(value) => self.bound(ranges, value),
            _ if ranges.interval(least).0 < 0 => {
                Sym::raw(Op::Max, self.bound(ranges, least), self.bound(ranges, greatest))
            }
            _ => self.bound(ranges, greatest),
        };
        self.vars.insert(var, bound.clone());
        bound
    }
}

fn absolute(ranges: &Ranges, value: Sym) -> Sym {
    if ranges.interval(&value).0 < 0 { Sym::raw(Op::Max, -&value, value) } else { value }
}

/// Whether `larger` has each term of `smaller`, at least as many times.
fn covers(larger: &Sym, smaller: &Sym) -> bool {
    smaller.terms().iter().all(|term| {
        larger.terms().iter().any(|own| own.factors == term.factors && own.coefficient >= term.coefficient)
    }) && larger.terms().iter().all(|own| own.coefficient > 0)
}

/// The maximum as a balanced tree, which takes little stack to evaluate.
fn greatest(values: &[Sym]) -> Sym {
    match values {
        [] => 0.into(),
        [only] => only.clone(),
        _ => {
            let (first, second) = values.split_at(values.len() / 2);
            Sym::raw(Op::Max, greatest(first), greatest(second))
        }
    }
}

/// A bound too intricate to carry along becomes one that no index type holds.
fn tamed(bound: Sym) -> Sym {
    if bound.is_representable() { bound } else { TOO_LARGE.into() }
}
