//! Finds the pairs of arguments that a launch can take in one piece of memory, as C++ may pass them.
//!
//! The runtime serves such a call by letting the launch read a copy. That is what the statements mean, provided that none
//! is to read through one argument what an earlier one has written through the other:
//!
//! ```text
//! parallel t by 64 b.at(t) = a.at(63 - t);      // yes: every read comes before every write
//! foreach i in 64 b.at(i) = 2 * a.at(i);        // yes, if both are laid out alike: each iteration has its own elements
//! foreach i in 63 b.at(i + 1) = a.at(i) + 1;    // no: each iteration is to read what the one before it has written
//! ```
//!
//! Blocks are not ordered with each other, so only accesses of one block are compared.

use std::collections::BTreeMap;

use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::codegen::plan::InPlace;
use crate::ir::{Axis, Buffer, Id, Stmt, StmtKind, View};

/// The pairs of accesses that are compared for one launch. Arguments that are left over may not overlap.
const BUDGET: usize = 4096;

/// A statement that stands around an access.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Loop { position: usize, var: Var, bound: Option<&'a Sym> },
    Arm { position: usize, arm: usize },
}

impl Scope<'_> {
    fn position(self) -> usize {
        match self {
            Scope::Loop { position, .. } | Scope::Arm { position, .. } => position,
        }
    }
}

struct Access<'a> {
    /// A fill has none, and covers its whole tensor.
    view: Option<&'a View>,
    /// Its statement's place in the source.
    position: usize,
    is_cpp: bool,
    /// The outermost comes first.
    scopes: Vec<Scope<'a>>,
}

/// What a launch does to the plan's tensors.
pub(super) struct Accesses<'a> {
    tensors: &'a BTreeMap<Id<Buffer>, usize>,
    reads: BTreeMap<usize, Vec<Access<'a>>>,
    writes: BTreeMap<usize, Vec<Access<'a>>>,
    statements: usize,
}

/// When a read cannot see a write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Independence {
    Always,
    WithTheSameLayout,
    Unproved,
}

impl<'a> Accesses<'a> {
    pub fn of(body: &'a [Stmt], tensors: &'a BTreeMap<Id<Buffer>, usize>) -> Accesses<'a> {
        let mut accesses =
            Accesses { tensors, reads: BTreeMap::new(), writes: BTreeMap::new(), statements: 0 };
        accesses.gather(body, &mut Vec::new());
        accesses
    }

    fn gather(&mut self, body: &'a [Stmt], scopes: &mut Vec<Scope<'a>>) {
        for stmt in body {
            self.statements += 1;
            let position = self.statements;
            let access = |view: Option<&'a View>| -> Access<'a> {
                Access {
                    view,
                    position,
                    is_cpp: matches!(stmt.kind, StmtKind::Raw(_)),
                    scopes: scopes.clone(),
                }
            };
            for view in stmt.reads() {
                if let Some(&tensor) = self.tensors.get(&view.buffer) {
                    self.reads.entry(tensor).or_default().push(access(Some(view)));
                }
            }
            let plain = stmt.written_buffer().map(|buffer| (buffer, stmt.write()));
            for (buffer, view) in stmt.raw_writes().map(|view| (view.buffer, Some(view))).chain(plain) {
                if let Some(&tensor) = self.tensors.get(&buffer) {
                    self.writes.entry(tensor).or_default().push(access(view));
                }
            }
            for (arm, inner) in stmt.bodies().into_iter().enumerate() {
                scopes.push(match &stmt.kind {
                    StmtKind::Loop { var, bound, .. } => {
                        Scope::Loop { position, var: *var, bound: bound.as_ref() }
                    }
                    _ => Scope::Arm { position, arm },
                });
                self.gather(inner, scopes);
                scopes.pop();
            }
        }
    }

    /// The tensors that it reads.
    pub fn inputs(&self) -> Vec<usize> {
        self.reads.keys().copied().collect()
    }

    /// The tensors that it writes.
    pub fn outputs(&self) -> Vec<usize> {
        self.writes.keys().copied().collect()
    }

    pub fn in_place(&self, ranges: &Ranges) -> Vec<InPlace> {
        let mut pairs = Vec::new();
        let mut budget = BUDGET;
        for (&read, reads) in self.reads.iter().filter(|(tensor, _)| !self.writes.contains_key(tensor)) {
            for (&written, writes) in &self.writes {
                let Some(left) = budget.checked_sub(reads.len() * writes.len()) else { return pairs };
                budget = left;
                match independence_of_all(reads, writes, ranges) {
                    Independence::Unproved => {}
                    proved => {
                        let needs_same_layout = proved == Independence::WithTheSameLayout;
                        pairs.push(InPlace { read, written, needs_same_layout });
                    }
                }
            }
        }
        pairs
    }
}

fn independence_of_all(reads: &[Access<'_>], writes: &[Access<'_>], ranges: &Ranges) -> Independence {
    let mut weakest = Independence::Always;
    for read in reads {
        for write in writes {
            weakest = weakest.max(independence(read, write, ranges));
            if weakest == Independence::Unproved {
                return weakest;
            }
        }
    }
    weakest
}

fn independence(read: &Access<'_>, write: &Access<'_>, ranges: &Ranges) -> Independence {
    // A statement reads before it writes, but C++ may do so in any order.
    let mut is_read_later =
        read.position > write.position || (read.position == write.position && read.is_cpp);
    let mut loops = Vec::new();
    for (of_read, of_write) in read.scopes.iter().zip(&write.scopes) {
        match (*of_read, *of_write) {
            _ if of_read.position() != of_write.position() => break,
            (Scope::Loop { var, bound, .. }, _) => loops.push((var, bound)),
            (Scope::Arm { arm, .. }, Scope::Arm { arm: other_arm, .. }) if arm != other_arm => {
                is_read_later = false;
                break;
            }
            _ => {}
        }
    }
    if loops.is_empty() && !is_read_later {
        return Independence::Always;
    }
    let Some(axes) = read.view.zip(write.view).and_then(|(read, write)| matching_axes(read, write)) else {
        return Independence::Unproved;
    };

    // The two may run in different iterations of any loop, with those outside it in the same iteration.
    let mut comparison = Comparison { ranges, same_iteration: Vec::new() };
    for (var, bound) in loops {
        if !axes.iter().any(|&pair| comparison.iterations_are_apart(pair, var, bound)) {
            return Independence::Unproved;
        }
        comparison.same_iteration.push(var);
    }
    if is_read_later && !axes.iter().any(|&pair| comparison.are_apart(pair)) {
        return Independence::Unproved;
    }
    Independence::WithTheSameLayout
}

/// The axes of two views in pairs, if equal coordinates mean the same element once their tensors are laid out alike.
fn matching_axes<'a>(read: &'a View, write: &'a View) -> Option<Vec<[&'a Axis; 2]>> {
    if read.base != write.base || read.all_axes().count() != write.all_axes().count() {
        return None;
    }
    let mut unmatched: Vec<&Axis> = write.all_axes().collect();
    let mut pairs = Vec::new();
    for axis in read.all_axes() {
        let at = unmatched.iter().position(|other| other.stride == axis.stride)?;
        pairs.push([axis, unmatched.remove(at)]);
    }
    Some(pairs)
}

/// Compares the coordinates of a read and a write along one axis, for any two threads of a block.
struct Comparison<'a> {
    ranges: &'a Ranges,
    /// The indices of the loops in which both are taken to be in the same iteration.
    same_iteration: Vec<Var>,
}

impl Comparison<'_> {
    /// The starts, less the part that both have in common and that neither can change. The first is the read's.
    fn relative_starts(&self, axes: [&Axis; 2]) -> [Sym; 2] {
        let mut varies = |var: Var| -> bool {
            !matches!(self.ranges.origin(var), Origin::Host | Origin::Block)
                && !self.same_iteration.contains(&var)
        };
        let starts = axes.map(|axis| self.ranges.expand(&axis.start));
        let (common, _) = starts[0].partition(|term| {
            starts[1].terms().contains(term) && !term.factors.iter().any(|atom| atom.mentions(&mut varies))
        });
        starts.map(|start| start - &common)
    }

    /// Whether both stay within a stripe that belongs to their own iteration. With a step of 4 and 3 iterations, iteration 1 has the
    /// coordinates from 4 to 7, and those that are a multiple of 12 further on.
    fn iterations_are_apart(&self, axes: [&Axis; 2], var: Var, bound: Option<&Sym>) -> bool {
        let starts = self.relative_starts(axes);
        let step = starts[0].with(var, &1.into()) - starts[0].with(var, &0.into());
        if !self.ranges.is_host(&step) {
            return false;
        }
        let period =
            bound.map(|bound| self.ranges.expand(bound) * &step).filter(|period| self.ranges.is_host(period));
        starts.iter().zip(axes).all(|(start, axis)| {
            let rest = start - &step * &Sym::from(var);
            let offset = period.as_ref().map_or(rest.clone(), |period| rest.split(period).1);
            self.ranges.proves_nonnegative(&offset)
                && self.ranges.proves_at_most(&(offset + &axis.extent), &step)
        })
    }

    /// Whether they lie in different intervals, as `t` and `t + 64` do, or between each other, as `2 * t` and `2 * t + 1`.
    fn are_apart(&self, axes: [&Axis; 2]) -> bool {
        let starts = self.relative_starts(axes);
        let follows = |first: usize, second: usize| -> bool {
            let (_, end) = self.ranges.interval(&(&starts[first] + &axes[first].extent));
            end <= self.ranges.interval(&starts[second]).0
        };
        let interleave = || -> Option<bool> {
            let terms = starts.iter().flat_map(Sym::terms).filter(|term| !term.factors.is_empty());
            let period = terms.fold(0, |period, term| crate::base::sym::gcd(period, term.coefficient));
            let distance = (&starts[1] - &starts[0]).constant()?.checked_rem_euclid(period)?;
            Some(axes[0].extent.constant()? <= distance && axes[1].extent.constant()? <= period - distance)
        };
        follows(0, 1) || follows(1, 0) || interleave() == Some(true)
    }
}
