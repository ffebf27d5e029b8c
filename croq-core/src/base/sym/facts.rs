//! The values that are known not to be negative, filed so that a proof finds those that it can use.

use std::collections::BTreeMap;

use super::prove::innermost;
use super::ranges::Interval;
use super::{Atom, Sym};

const ANYTHING: Interval = (i128::MIN, i128::MAX);

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    /// Oldest first.
    all: Vec<Sym>,
    /// The positions of those with each innermost atom, and the numbers that it lies between from then on.
    by_atom: BTreeMap<Atom, Vec<(usize, Interval)>>,
}

impl Facts {
    pub fn all(&self) -> &[Sym] {
        &self.all
    }

    pub fn push(&mut self, fact: Sym) {
        if let Some(atom) = innermost(&fact) {
            let (low, high) = self.interval(atom);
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

    pub fn truncate(&mut self, length: usize) {
        for fact in self.all.drain(length.min(self.all.len())..) {
            innermost(&fact).and_then(|atom| self.by_atom.get_mut(atom)?.pop());
        }
    }

    /// The interval of `atom` that follows from the facts which compare it alone with a number.
    pub fn interval(&self, atom: &Atom) -> Interval {
        self.by_atom.get(atom).and_then(|own| own.last()).map_or(ANYTHING, |(_, interval)| *interval)
    }

    /// The facts whose innermost atom is `atom`, newest first.
    pub fn about(&self, atom: &Atom) -> impl Iterator<Item = &Sym> {
        self.by_atom.get(atom).into_iter().flatten().rev().map(|(at, _)| &self.all[*at])
    }
}
