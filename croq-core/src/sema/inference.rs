//! What a declaration needs to know about later statements.
//!
//! A run of the checker that learns any of this is thrown away, and the next one starts with it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::types::Type;
use crate::ir::{Accumulator, Buffer, Id, MmaTile};
use crate::syntax::ast::Name;

/// A declaration, in a form that is the same in every run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    place: (usize, usize, String),
    /// One use of a macro may declare a name several times.
    occurrence: usize,
}

/// The declarations of one run.
#[derive(Default)]
pub(super) struct Sites {
    counts: BTreeMap<(usize, usize, String), usize>,
    pub buffers: BTreeMap<Id<Buffer>, Site>,
    pub accumulators: BTreeMap<Id<Accumulator>, Site>,
    /// The accumulators that name no type, and so get the one that their multiply sums in.
    pub untyped: BTreeSet<Id<Accumulator>>,
    /// The buffer of each group of joined declarations that has one so far.
    pub joined: BTreeMap<usize, Id<Buffer>>,
}

impl Sites {
    pub fn next(&mut self, name: &Name) -> Site {
        let place = (name.span.file, name.span.start, name.text.clone());
        let count = self.counts.entry(place.clone()).or_default();
        *count += 1;
        Site { place, occurrence: *count }
    }
}

/// How the destinations of a family of futures differ, where the program names them.
#[derive(Clone, PartialEq)]
pub(super) enum Destinations {
    /// In these coordinates: 0 is the slot, and the rest are the starts of the axes.
    Moving(BTreeSet<usize>),
    /// So much that no one view can stand for them all.
    Scattered,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct InferredDecls {
    /// An accumulator's type and shape flow back from its multiply.
    pub accumulators: BTreeMap<Site, (Option<Type>, Option<MmaTile>)>,
    /// Buffers that are chosen between at run time become the slots of one. Each has its number of slots.
    pub joined: Vec<BTreeMap<Site, u32>>,
    pub destinations: BTreeMap<Site, Destinations>,
}

impl InferredDecls {
    pub fn group_of(&self, site: &Site) -> Option<usize> {
        self.joined.iter().position(|group| group.contains_key(site))
    }

    pub fn join(&mut self, buffers: [(Site, u32); 2]) {
        let mut merged = BTreeMap::new();
        for (site, slots) in buffers {
            match self.group_of(&site) {
                Some(group) => merged.append(&mut self.joined.remove(group)),
                None => _ = merged.entry(site).or_insert(slots),
            }
        }
        self.joined.push(merged);
    }
}
