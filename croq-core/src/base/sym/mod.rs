//! Symbolic integers: the one normal form behind shape checks, bounds and alignment proofs, and
//! index simplification.
//!
//! A [`Sym`] is a polynomial over variables and over the operations that are not polynomial.
//! Values are mathematical integers, and division truncates as in C. Ring arithmetic needs no
//! context and lives here. Whatever depends on the ranges of variables lives on [`Ranges`].
//!
//! Most of a compilation is spent here, and Cargo builds macros without optimisation. So values share their parts, and
//! the innermost functions are loops over slices, which cost a fraction of what iterator adaptors do in such a build.

mod bits;
mod facts;
mod magnitude;
mod op;
mod order;
mod prove;
mod ranges;
mod simplify;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};
use std::rc::Rc;

pub(crate) use bits::MAX_SHIFT;
pub(crate) use magnitude::IndexBound;
pub(crate) use op::Op;
pub(crate) use ranges::{Origin, Ranges};

/// No tensor has this many elements. Clamping 64-bit indices from data to it leaves room to multiply them.
pub const INDEX_LIMIT: i64 = 1 << 40;

/// Variables are numbered in order of declaration, so a bound only mentions smaller numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Var(usize);

#[derive(Clone, Debug)]
pub(crate) enum Atom {
    Var(Var),
    Op(Op, Rc<[Sym; 2]>),
}

/// A coefficient, never zero, times sorted factors.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub factors: Rc<[Atom]>,
    pub coefficient: i128,
}

/// Terms sorted by their factors, no two alike. The constant comes first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sym(Rc<Vec<Term>>);

/// The most atoms in an expression that [`Sym::is_representable`] accepts.
const MAX_SIZE: usize = 400;

impl Atom {
    /// Whether any variable inside passes `test`.
    pub fn mentions(&self, test: &mut dyn FnMut(Var) -> bool) -> bool {
        match self {
            Atom::Var(var) => test(*var),
            Atom::Op(_, operands) => operands[0].mentions(test) || operands[1].mentions(test),
        }
    }
}

impl Term {
    /// `self / divisor`, where the form of the two shows that it divides.
    fn over(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        if divisor.factors.len() > self.factors.len() {
            return None;
        }
        let mut factors = self.factors.to_vec();
        for factor in divisor.factors.iter() {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Term { factors: factors.into(), coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Sym {
    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Sym {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(Term::compare_factors);
        terms.dedup_by(|next, kept| {
            let is_alike = next.compare_factors(kept).is_eq();
            if is_alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);
        Sym(Rc::new(terms))
    }

    /// `a op b` with nothing simplified but constants.
    fn raw(op: Op, a: Sym, b: Sym) -> Sym {
        let folded = a.constant().zip(b.constant()).and_then(|(a, b)| op.apply(a, b));
        folded.map_or_else(|| Atom::Op(op, Rc::new([a, b])).into(), Sym::from)
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Sym>) -> Sym {
        factors.into_iter().fold(Sym::from(1), |product, factor| product * factor)
    }

    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    pub fn constant(&self) -> Option<i128> {
        match self.terms() {
            [] => Some(0),
            [term] if term.factors.is_empty() => Some(term.coefficient),
            _ => None,
        }
    }

    pub fn is(&self, value: i128) -> bool {
        self.constant() == Some(value)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.0[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.0.iter().flat_map(|term| term.factors.iter())
    }

    /// Whether any variable inside passes `test`.
    pub fn mentions(&self, test: &mut dyn FnMut(Var) -> bool) -> bool {
        let mut terms = self.terms();
        while let [term, later_terms @ ..] = terms {
            let mut atoms = &*term.factors;
            while let [atom, later_atoms @ ..] = atoms {
                if atom.mentions(test) {
                    return true;
                }
                atoms = later_atoms;
            }
            terms = later_terms;
        }
        false
    }

    pub fn may_divide_by_zero(&self) -> bool {
        !self.divides_only_by(&|_| false)
    }

    /// Whether each of its divisors is a constant or `is_allowed`.
    pub fn divides_only_by(&self, is_allowed: &dyn Fn(&Sym) -> bool) -> bool {
        self.atoms().all(|atom| match atom {
            Atom::Var(_) => true,
            Atom::Op(op, operands) => {
                (!op.divides() || operands[1].constant().is_some() || is_allowed(&operands[1]))
                    && operands.iter().all(|operand| operand.divides_only_by(is_allowed))
            }
        })
    }

    /// This value with `value` in place of `var`.
    pub fn with(&self, var: Var, value: &Sym) -> Sym {
        self.substituted(&|own| (own == var).then(|| value.clone()))
    }

    /// This value with several variables replaced at once.
    pub fn substituted(&self, value: &dyn Fn(Var) -> Option<Sym>) -> Sym {
        let atom = |atom: &Atom| -> Sym {
            match atom {
                Atom::Var(own) => value(*own).unwrap_or_else(|| (*own).into()),
                Atom::Op(op, operands) => {
                    Sym::raw(*op, operands[0].substituted(value), operands[1].substituted(value))
                }
            }
        };
        let term = |term: &Term| -> Sym {
            term.factors.iter().fold(term.coefficient.into(), |product: Sym, factor| product * atom(factor))
        };
        self.0.iter().fold(Sym::default(), |total, each| sum(&total, &term(each)))
    }

    pub fn each_var(&self, mut visit: impl FnMut(Var)) {
        self.mentions(&mut |var| {
            visit(var);
            false
        });
    }

    /// The terms that pass `test`, and the others.
    pub fn partition(&self, test: impl FnMut(&Term) -> bool) -> (Sym, Sym) {
        let (passed, failed) = self.0.iter().cloned().partition(test);
        (Sym(Rc::new(passed)), Sym(Rc::new(failed)))
    }

    /// `(q, r)` with `self == q * divisor + r`, where `q` takes each term that `divisor` divides.
    pub fn split(&self, divisor: &Sym) -> (Sym, Sym) {
        match &divisor.0[..] {
            [divisor] => {
                let mut quotient = Vec::new();
                let mut rest = Vec::new();
                for term in self.terms() {
                    match term.over(divisor) {
                        Some(part) => quotient.push(part),
                        None => rest.push(term.clone()),
                    }
                }
                (Sym::from_terms(quotient), Sym(Rc::new(rest)))
            }
            [_, ..] if self == divisor => (1.into(), 0.into()),
            _ => (0.into(), self.clone()),
        }
    }

    /// Whether it is small, with coefficients that fit 64 bits. Arithmetic on a few such values is
    /// quick and exact; far past them it saturates. Whoever builds on user input checks this.
    pub fn is_representable(&self) -> bool {
        fn fits(sym: &Sym, room: &mut usize) -> bool {
            let mut terms = sym.terms();
            while let [term, later_terms @ ..] = terms {
                if term.coefficient != term.coefficient as i64 as i128 || *room <= term.factors.len() {
                    return false;
                }
                *room -= term.factors.len();
                let mut atoms = &*term.factors;
                while let [atom, later_atoms @ ..] = atoms {
                    if let Atom::Op(_, operands) = atom
                        && !(fits(&operands[0], room) && fits(&operands[1], room))
                    {
                        return false;
                    }
                    atoms = later_atoms;
                }
                terms = later_terms;
            }
            true
        }
        fits(self, &mut { MAX_SIZE })
    }

    pub fn evaluate(&self, value: &dyn Fn(Var) -> Option<i128>) -> Option<i128> {
        let mut sum: i128 = 0;
        let mut terms = self.terms();
        while let [term, later_terms @ ..] = terms {
            let mut product = term.coefficient;
            let mut atoms = &*term.factors;
            while let [atom, later_atoms @ ..] = atoms {
                product = product.checked_mul(match atom {
                    Atom::Var(var) => value(*var)?,
                    Atom::Op(op, operands) => {
                        op.apply(operands[0].evaluate(value)?, operands[1].evaluate(value)?)?
                    }
                })?;
                atoms = later_atoms;
            }
            sum = sum.checked_add(product)?;
            terms = later_terms;
        }
        Some(sum)
    }
}

pub(crate) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl From<Term> for Sym {
    fn from(term: Term) -> Sym {
        Sym(Rc::new(if term.coefficient == 0 { Vec::new() } else { vec![term] }))
    }
}

impl From<Atom> for Sym {
    fn from(atom: Atom) -> Sym {
        Term { factors: Rc::new([atom]), coefficient: 1 }.into()
    }
}

impl From<Var> for Sym {
    fn from(var: Var) -> Sym {
        Atom::Var(var).into()
    }
}

impl From<&Sym> for Sym {
    fn from(sym: &Sym) -> Sym {
        sym.clone()
    }
}

macro_rules! from_integer {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Sym {
            fn from(value: $ty) -> Sym {
                Term { factors: Rc::new([]), coefficient: value.into() }.into()
            }
        }
    )*};
}
from_integer!(i32, u32, i128);

fn sum(a: &Sym, b: &Sym) -> Sym {
    if a.0.is_empty() { b.clone() } else { plus_multiple(a, b, 1) }
}

fn difference(a: &Sym, b: &Sym) -> Sym {
    plus_multiple(a, b, -1)
}

/// Gives `a + b * scale`, for a `scale` that is not zero, by merging the sorted terms.
fn plus_multiple(a: &Sym, b: &Sym, scale: i128) -> Sym {
    let mut left = a.terms();
    let mut right = b.terms();
    if right.is_empty() {
        return a.clone();
    }
    let mut terms = Vec::with_capacity(left.len() + right.len());
    while let [added, later_right @ ..] = right {
        let mut coefficient = match scale {
            1 => added.coefficient,
            _ => added.coefficient.saturating_mul(scale),
        };
        while let [term, later_left @ ..] = left {
            match term.compare_factors(added) {
                Ordering::Less => terms.push(term.clone()),
                Ordering::Equal => coefficient = term.coefficient.saturating_add(coefficient),
                Ordering::Greater => break,
            }
            left = later_left;
        }
        if coefficient != 0 {
            terms.push(Term { factors: added.factors.clone(), coefficient });
        }
        right = later_right;
    }
    terms.extend_from_slice(left);
    Sym(Rc::new(terms))
}

fn product(a: &Sym, b: &Sym) -> Sym {
    match (a.constant(), b.constant()) {
        (Some(0), _) | (_, Some(0)) => return Sym::default(),
        (Some(1), _) => return b.clone(),
        (_, Some(1)) => return a.clone(),
        (Some(scale), _) => return plus_multiple(&Sym::default(), b, scale),
        (_, Some(scale)) => return plus_multiple(&Sym::default(), a, scale),
        (None, None) => {}
    }
    Sym::from_terms(a.0.iter().flat_map(|a| {
        b.0.iter().map(move |b| {
            let mut factors = [&a.factors[..], &b.factors[..]].concat();
            factors.sort();
            Term { factors: factors.into(), coefficient: a.coefficient.saturating_mul(b.coefficient) }
        })
    }))
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Sym>> $trait<T> for &Sym {
            type Output = Sym;
            fn $method(self, other: T) -> Sym {
                $function(self, &other.into())
            }
        }

        impl<T: Into<Sym>> $trait<T> for Sym {
            type Output = Sym;
            fn $method(self, other: T) -> Sym {
                $function(&self, &other.into())
            }
        }
    )*};
}
operators!(Add add sum, Sub sub difference, Mul mul product);

impl Neg for &Sym {
    type Output = Sym;
    fn neg(self) -> Sym {
        plus_multiple(&Sym::default(), self, -1)
    }
}
