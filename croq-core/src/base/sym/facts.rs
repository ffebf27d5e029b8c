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

    pub fn truncate(&mut self, length: usize) {
        for fact in self.all.drain(length.min(self.all.len())..) {
            let Some(atom) = innermost(&fact) else { continue };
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
