//! The order of atoms, terms and polynomials, which is that of their fields.
//!
//! It is written out so that parts which two values share are not compared at all.

use std::cmp::Ordering;

use super::{Atom, Sym, Term};

impl Term {
    /// Compares the factors alone, as words in a dictionary.
    pub(super) fn compare_factors(&self, other: &Term) -> Ordering {
        let mut left = &*self.factors;
        let mut right = &*other.factors;
        while let ([a, later_left @ ..], [b, later_right @ ..]) = (left, right) {
            match a.cmp(b) {
                Ordering::Equal => (left, right) = (later_left, later_right),
                unequal => return unequal,
            }
        }
        left.len().cmp(&right.len())
    }
}

impl Ord for Atom {
    fn cmp(&self, other: &Atom) -> Ordering {
        match (self, other) {
            (Atom::Var(a), Atom::Var(b)) => a.0.cmp(&b.0),
            (Atom::Var(_), Atom::Op(..)) => Ordering::Less,
            (Atom::Op(..), Atom::Var(_)) => Ordering::Greater,
            (Atom::Op(a_op, a), Atom::Op(b_op, b)) => match a_op.cmp(b_op) {
                Ordering::Equal => a[0].cmp(&b[0]).then_with(|| a[1].cmp(&b[1])),
                unequal => unequal,
            },
        }
    }
}

impl Ord for Term {
    fn cmp(&self, other: &Term) -> Ordering {
        match self.compare_factors(other) {
            Ordering::Equal => self.coefficient.cmp(&other.coefficient),
            unequal => unequal,
        }
    }
}

impl Ord for Sym {
    fn cmp(&self, other: &Sym) -> Ordering {
        let mut left = self.terms();
        let mut right = other.terms();
        if std::ptr::eq(left, right) {
            return Ordering::Equal;
        }
        while let ([a, later_left @ ..], [b, later_right @ ..]) = (left, right) {
            match a.cmp(b) {
                Ordering::Equal => (left, right) = (later_left, later_right),
                unequal => return unequal,
            }
        }
        left.len().cmp(&right.len())
    }
}

macro_rules! comparisons_from_order {
    ($($ty:ty),*) => {$(
        impl PartialOrd for $ty {
            fn partial_cmp(&self, other: &$ty) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $ty {
            fn eq(&self, other: &$ty) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $ty {}
    )*};
}
comparisons_from_order!(Atom, Term, Sym);
