//! Finds whether the blocks of a cluster keep to their own parts of global memory, so that the signals between them have no
//! accesses to order.

use std::collections::{BTreeMap, BTreeSet};

use super::disjointness::{AccessPair, Region};
use crate::base::sym::{Atom, Ranges, Sym, Var, gcd};
use crate::ir::{AtomicOp, Axis, Buffer, Id, Space, Stmt, StmtKind, Tables, Variable, View, flatten};

/// The rank of a block, and the number of blocks in a cluster.
type Cluster = (Var, u32);

/// An access to global memory.
struct Access<'a> {
    view: &'a View,
    is_write: bool,
    /// It is an atomic of this kind whose result is not used, so its order among others of the kind does not matter.
    update: Option<AtomicOp>,
    turns: Vec<Turns<'a>>,
}

/// An axis that is cut into runs of `length` elements, which take `count` turns over and over. An access keeps to the turn of its
/// block's rank, whatever the other indices are.
struct Turns<'a> {
    axis: &'a Axis,
    length: i128,
    count: i128,
    of_ranks: Vec<i128>,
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
        let size = cluster.1 as usize;
        let take_turns = (0..size).all(|own| {
            (0..size).filter(|&another| another != own).all(|another| {
                self.turns
                    .iter()
                    .any(|turns| other.turns.iter().any(|others| turns.separate(own, others, another)))
            })
        });
        other.is_write
            && (self.update.is_none() || self.update != other.update)
            && !take_turns
            && !meet_only_within_a_block([self.view, other.view], cluster, tables)
    }
}

impl<'a> Turns<'a> {
    /// The turns of `axis`, as the elements from `start` to `end` show them.
    fn of(
        axis: &'a Axis,
        [start, end]: &[Sym; 2],
        (rank, size): Cluster,
        ranges: &Ranges,
    ) -> Option<Turns<'a>> {
        let extent = end - start;
        let start = ranges.expand(start);
        let first = start.with(rank, &0.into());
        let offset = |own: u32| -> Option<i128> { (start.with(rank, &own.into()) - &first).constant() };
        let offsets: Vec<i128> =
            (0..size).map(|own| offset(own).filter(|&offset| offset >= 0)).collect::<Option<_>>()?;
        let length = offsets.iter().copied().reduce(gcd).filter(|&length| length > 0)?;
        let count = offsets.iter().max()? / length + 1;
        let (_, within) = first.split(&(Sym::from(length) * count));
        let fits = ranges.proves_nonnegative(&within)
            && ranges.proves_nonnegative(&(Sym::from(length) - within - extent));
        fits.then(|| Turns {
            axis,
            length,
            count,
            of_ranks: offsets.iter().map(|offset| offset / length).collect(),
        })
    }

    /// Whether the block of rank `own` has another turn here than that of rank `another` has in `other`.
    fn separate(&self, own: usize, other: &Turns<'_>, another: usize) -> bool {
        (self.length, self.count) == (other.length, other.count)
            && self.axis.stride == other.axis.stride
            && self.axis.bounds[0] == other.axis.bounds[0]
            && self.of_ranks[own] != other.of_ranks[another]
    }
}

/// The axes of `view` that are dealt out to the ranks. Its own place may show that, or that of a view which it is cut to.
fn turns<'a>(view: &'a View, cluster: Cluster, ranges: &Ranges) -> Vec<Turns<'a>> {
    let of_axis = |axis: &'a Axis| -> Option<Turns<'a>> {
        let own = [axis.start.clone(), &axis.start + &axis.extent];
        [&own].into_iter().chain(&axis.bounds).find_map(|run| Turns::of(axis, run, cluster, ranges))
    };
    view.all_axes().filter(|_| !view.has_own_strides && view.base.is(0)).filter_map(of_axis).collect()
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
