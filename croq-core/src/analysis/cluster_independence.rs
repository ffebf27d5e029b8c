//! Finds whether the blocks of a cluster keep to their own parts of global memory, so that the signals between them have no
//! accesses to order.

use std::collections::{BTreeMap, BTreeSet};

use super::disjointness::{AccessPair, Region};
use crate::base::sym::{Atom, Ranges, Sym, Var};
use crate::ir::{AtomicOp, Axis, Buffer, Id, Space, Stmt, StmtKind, Tables, Variable, View, flatten};

/// The rank of a block, and the number of blocks in a cluster.
type Cluster = (Var, u32);

/// An access to global memory.
struct Access<'a> {
    view: &'a View,
    is_write: bool,
    /// It is an atomic of this kind whose result is not used, so its order among others of the kind does not matter.
    update: Option<AtomicOp>,
    /// The ranks take turns along this axis, each for this many elements.
    turns: Option<(&'a Axis, i128)>,
}

struct Collector<'a> {
    cluster: Cluster,
    used: BTreeSet<Variable>,
    accesses: BTreeMap<Id<Buffer>, Vec<Access<'a>>>,
}

/// A view that one block uses, and that another block of its cluster may write.
pub(crate) fn shared_view<'a>(body: &'a [Stmt], cluster: Cluster, tables: &mut Tables) -> Option<&'a View> {
    let used = flatten(body).iter().flat_map(|stmt| stmt.inputs(tables)).collect();
    let mut collector = Collector { cluster, used, accesses: BTreeMap::new() };
    collector.collect(body, tables);
    let conflicting = collector.accesses.values().find_map(|all| {
        all.iter().find(|access| all.iter().any(|other| access.conflicts_with(other, cluster, tables)))
    });
    conflicting.map(|access| access.view)
}

impl<'a> Collector<'a> {
    /// Notes the accesses of `body`, each under the conditions around it.
    fn collect(&mut self, body: &'a [Stmt], tables: &mut Tables) {
        for stmt in body {
            let update = match stmt.kind {
                StmtKind::Atomic { old, op, .. } if !self.used.contains(&Variable::Scalar(old)) => {
                    commutes(op).then_some(op)
                }
                _ => None,
            };
            let reads = stmt.reads().into_iter().map(|view| (view, false));
            for (view, is_write) in
                reads.chain(stmt.raw_writes().chain(stmt.write()).map(|view| (view, true)))
            {
                if tables.buffers[view.buffer].space == Space::Global {
                    let turns = turns(view, self.cluster, &tables.ranges);
                    let access = Access { view, is_write, update: update.filter(|_| is_write), turns };
                    self.accesses.entry(view.buffer).or_default().push(access);
                }
            }
            for (arm, inner) in stmt.bodies().into_iter().enumerate() {
                let mark = tables.ranges.mark();
                if let StmtKind::If { test, .. } = &stmt.kind {
                    test.assume(arm == 0, &mut tables.ranges);
                }
                self.collect(inner, tables);
                tables.ranges.forget(mark);
            }
        }
    }
}

impl Access<'_> {
    /// Whether `other` may write in another block what this uses, where their order matters.
    fn conflicts_with(&self, other: &Access<'_>, cluster: Cluster, tables: &Tables) -> bool {
        let take_turns =
            self.turns.zip(other.turns).is_some_and(|((own, length), (others, other_length))| {
                length == other_length && own.stride == others.stride && own.bounds[0] == others.bounds[0]
            });
        other.is_write
            && (self.update.is_none() || self.update != other.update)
            && !take_turns
            && !meet_only_within_a_block([self.view, other.view], cluster, tables)
    }
}

/// An axis of `view` that is dealt out to the ranks in turn, whatever the other indices are, and the length of a turn.
fn turns<'a>(view: &'a View, (rank, size): Cluster, ranges: &Ranges) -> Option<(&'a Axis, i128)> {
    view.all_axes().filter(|_| !view.has_own_strides && view.base.is(0)).find_map(|axis| {
        let (length, others) = ranges.expand(&axis.start).split(&rank.into());
        let length = length.constant().filter(|&length| length > 0)?;
        let (_, within) = others.split(&(Sym::from(length) * size));
        let fits = ranges.proves_nonnegative(&within)
            && ranges.proves_nonnegative(&(Sym::from(length) - within - &axis.extent));
        fits.then_some((axis, length))
    })
}

fn commutes(op: AtomicOp) -> bool {
    use AtomicOp::*;
    matches!(op, Add | Sub | Min | Max | And | Or | Xor)
}

/// Whether two views of one tensor are proved to share no element where their blocks have different ranks.
fn meet_only_within_a_block(views: [&View; 2], (rank, size): Cluster, tables: &Tables) -> bool {
    let ranges = &tables.ranges;
    let [first, second] = views.map(|view| Region::of(view, &tables.buffers[view.buffer], ranges, &[]));
    // The proof takes each quotient or remainder of a block's indices to be the same on both sides.
    let hides_rank =
        |atom: &Atom| -> bool { !matches!(atom, Atom::Var(_)) && atom.mentions(&mut |var| var == rank) };
    let pair = AccessPair { regions: [&first, &second], ranges, loops: &[] };
    !first.indices().chain(second.indices()).flat_map(Sym::atoms).any(hides_rank)
        && pair.is_owned_by([rank, rank], &size.into())
}
