//! The values that are known not to be negative, filed so that a proof finds those that it can use.

use std::collections::BTreeMap;

use super::prove::innermost;
use super::ranges::Interval;
use super::{Atom, Op, Sym, gcd};

const ANYTHING: Interval = (i128::MIN, i128::MAX);

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    /// Oldest first.
    all: Vec<Sym>,
    /// The positions of those with each innermost atom, and the numbers that it lies between from then on.
    by_atom: BTreeMap<Atom, Vec<(usize, Interval)>>,
    /// For each atom that is known to be a multiple of a number, the position of the fact that says so and the number.
    divisors: BTreeMap<Atom, Vec<(usize, i128)>>,
}

impl Facts {
    pub fn all(&self) -> &[Sym] {
        &self.all
    }

    pub fn push(&mut self, fact: Sym) {
        if let Some(atom) = innermost(&fact) {
            let (low, high) = self.interval(atom).unwrap_or(ANYTHING);
            let (slope, rest) = fact.split(&atom.clone().into());
            let narrowed = match (slope.constant(), rest.constant()) {
                (Some(1), Some(constant)) => (low.max(-constant), high),
                (Some(-1), Some(constant)) => (low, high.min(constant)),
                _ => (low, high),
            };
            self.by_atom.entry(atom.clone()).or_default().push((self.all.len(), narrowed));
        }
        self.all.push(fact);
    }

    /// Notes that the newest fact makes `atom` a multiple of `divisor`.
    pub fn note_divisor(&mut self, atom: &Atom, divisor: i128) {
        let known = self.divisor(atom);
        let both = (known / gcd(known, divisor)).checked_mul(divisor).unwrap_or(known);
        self.divisors.entry(atom.clone()).or_default().push((self.all.len() - 1, both));
    }

    /// A number that `atom` is known to be a multiple of.
    pub fn divisor(&self, atom: &Atom) -> i128 {
        self.divisors.get(atom).and_then(|known| known.last()).map_or(1, |(_, divisor)| *divisor)
    }

    pub fn truncate(&mut self, length: usize) {
        for fact in self.all.drain(length.min(self.all.len())..) {
            let Some(atom) = innermost(&fact) else { continue };
            if let Some(known) = dividend(atom).and_then(|(dividend, _)| self.divisors.get_mut(dividend)) {
                while known.pop_if(|(position, _)| *position >= length).is_some() {}
            }
            if let Some(positions) = self.by_atom.get_mut(atom) {
                positions.pop();
                if positions.is_empty() {
                    self.by_atom.remove(atom);
                }
            }
        }
    }

    /// The interval of `atom` that follows from the facts which compare it alone with a number, if any fact is about it.
    pub fn interval(&self, atom: &Atom) -> Option<Interval> {
        self.by_atom.get(atom)?.last().map(|(_, interval)| *interval)
    }

    /// The facts whose innermost atom is `atom`, newest first.
    pub fn about(&self, atom: &Atom) -> impl Iterator<Item = &Sym> {
        self.by_atom.get(atom).into_iter().flatten().rev().map(|(at, _)| &self.all[*at])
    }
}

/// The two operands of `atom`, if it is the remainder of an atom by a positive number.
pub(super) fn dividend(atom: &Atom) -> Option<(&Atom, i128)> {
    let Atom::Op(Op::Mod, operands) = atom else { return None };
    operands[0].as_atom().zip(operands[1].constant().filter(|&divisor| divisor > 0))
}
