//! How large index arithmetic can get, as a formula that the host evaluates before each launch to
//! choose between 32-bit and 64-bit indices.

use std::collections::{BTreeMap, HashMap};

use super::{Atom, Op, Origin, Ranges, Sym, Term, Var};

/// An upper bound on the absolute value of every expression noted, and of all their parts.
///
/// Each bound is a polynomial with positive coefficients over host values that are not negative,
/// so the greatest coefficient of each product bounds them all at once.
#[derive(Default)]
pub(crate) struct Peak {
    coefficients: BTreeMap<Vec<Atom>, i128>,
    vars: HashMap<Var, Sym>,
}

impl Peak {
    pub fn note(&mut self, ranges: &mut Ranges, sym: &Sym) {
        // A variable's bound is kept for its other uses, where the present facts may not hold.
        ranges.without_facts(|ranges| match sym.as_atom() {
            // The least `s32` fits as it is, though its negation would not.
            Some(Atom::Var(var))
                if *ranges.bounds(*var) == [i32::MIN, i32::MAX].map(Sym::from)
                    && *ranges.origin(*var) == Origin::Opaque => {}
            _ => drop(self.bound(ranges, sym)),
        });
    }

    /// Takes `var` to be within `limit` for now, and returns its old bound, for [`Peak::release`].
    pub fn confine(&mut self, ranges: &mut Ranges, var: Var, limit: &Sym) -> Option<Sym> {
        let limit = ranges.without_facts(|ranges| self.bound(ranges, limit));
        self.vars.insert(var, limit)
    }

    pub fn release(&mut self, var: Var, old: Option<Sym>) {
        self.vars.remove(&var);
        self.vars.extend(old.map(|old| (var, old)));
    }

    pub fn formula(&self) -> Sym {
        let term = |(factors, coefficient): (&Vec<Atom>, &i128)| -> Term {
            Term { factors: factors.clone(), coefficient: *coefficient }
        };
        Sym::from_terms(self.coefficients.iter().map(term))
    }

    /// Notes `sym` and returns its own bound.
    fn bound(&mut self, ranges: &Ranges, sym: &Sym) -> Sym {
        let mut total = Sym::default();
        for term in sym.terms() {
            let mut product = Sym::from(term.coefficient.saturating_abs());
            for atom in &term.factors {
                product = tamed(product * self.atom_bound(ranges, atom));
            }
            total = total + product;
        }
        for term in total.terms() {
            let greatest = self.coefficients.entry(term.factors.clone()).or_default();
            *greatest = term.coefficient.max(*greatest);
        }
        total
    }

    fn atom_bound(&mut self, ranges: &Ranges, atom: &Atom) -> Sym {
        let (op, operands) = match atom {
            Atom::Var(var) => return self.var_bound(ranges, *var),
            Atom::Op(op, operands) => (op, operands),
        };
        let (a, b) = (self.bound(ranges, &operands[0]), self.bound(ranges, &operands[1]));
        let (low, high) = ranges.interval(&atom.clone().into());
        let numeric = low.saturating_abs().max(high.saturating_abs());
        match op {
            _ if numeric < 1 << 16 => numeric.into(),
            Op::Div if operands[1].constant().is_some() => Sym::raw(Op::Div, a, b),
            Op::Div => a,
            Op::Mod => b,
            Op::Min | Op::Max => Sym::raw(Op::Max, a, b),
        }
    }

    fn var_bound(&mut self, ranges: &Ranges, var: Var) -> Sym {
        if let Some(known) = self.vars.get(&var) {
            return known.clone();
        }
        let (itself, [least, greatest]) = (Sym::from(var), ranges.bounds(var));
        let is_signed = ranges.interval(least).0 < 0;
        let bound = match ranges.origin(var) {
            Origin::Host if is_signed => Sym::raw(Op::Max, -&itself, itself),
            Origin::Host => itself,
            Origin::Named(value) => self.bound(ranges, value),

            _ if is_signed => Sym::raw(Op::Max, self.bound(ranges, least), self.bound(ranges, greatest)),
            _ => self.bound(ranges, greatest),
        };
        self.vars.insert(var, bound.clone());
        bound
    }
}

/// A bound too intricate to carry along becomes one that no index type holds.
fn tamed(bound: Sym) -> Sym {
    if bound.is_tame() { bound } else { (1_i128 << 64).into() }
}
