//! Records how each value varies between the threads of a block, and between blocks.
//!
//! ```text
//! let a = n + 1          // the same in all threads and blocks
//! let b = t / 32         // the same within each warp
//! let c = x[block]       // the same within each block
//! ```
//!
//! The pass `thread_assignment` walks the statements and keeps this table up to date. During that walk, a scalar's entry
//! describes the value that it has at the current statement.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::{Atom, Origin, Ranges, Sym, Var};
use crate::ir::{
    Buffer, Expr, ExprKind, Id, Launch, Level, MAX_THREADS, Space, Tables, Threads, Variable, View,
};

/// The places where a value may change from one thread to the next. It holds `t` if threads `t - 1` and `t` may differ.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Divergence(Threads);

impl Divergence {
    /// The divergence of a value that changes every `stride` threads.
    pub fn every(stride: u32) -> Divergence {
        Divergence(if stride == 1 {
            Threads::range(0..MAX_THREADS)
        } else {
            (0..MAX_THREADS).step_by(stride as usize).collect()
        })
    }

    pub fn everywhere() -> Divergence {
        Divergence::every(1)
    }

    /// The divergence of a value that is one thing in the threads of `set`, and another in the rest.
    pub fn around(set: Threads) -> Divergence {
        Divergence(set.runs().into_iter().flat_map(|run| [run.start, run.end]).collect())
    }

    pub fn join(self, other: Divergence) -> Divergence {
        Divergence(self.0 | other.0)
    }

    /// Whether the value may change anywhere from thread `first` to thread `last`.
    pub fn may_differ(self, first: u32, last: u32) -> bool {
        self.0.meets(Threads::range(first + 1..last + 1))
    }

    /// Whether the value may change between each two neighbouring instances of `level`.
    pub fn separates(self, active: Threads, level: Level) -> bool {
        active
            .leaders(level)
            .iter()
            .skip(1)
            .all(|leader| self.0.contains(leader / level.threads() * level.threads()))
    }

    /// The widest level within whose instances the `active` threads agree.
    pub fn level(self, active: Threads) -> Level {
        let agree =
            |group: Threads| -> bool { !self.0.meets(Threads::range(group.first() + 1..group.end())) };
        [Level::Block, Level::Warpgroup, Level::Warp]
            .into_iter()
            .find(|&level| active.groups(level).all(agree))
            .unwrap_or(Level::Thread)
    }
}

/// The value of `var` in `thread`, if the thread alone decides it.
pub(crate) fn value_in(thread: u32, var: Var, ranges: &Ranges) -> Option<i128> {
    match ranges.origin(var) {
        Origin::Thread { stride, count } => Some((thread / stride % count).into()),
        Origin::Named(value) => value.evaluate(&|var| value_in(thread, var, ranges)),
        _ => None,
    }
}

/// Which blocks are sure to see the same value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blocks {
    #[default]
    All,
    /// The blocks of one cluster see the same value.
    Cluster,
    /// It comes from C++, or from memory that changes meanwhile. Errors give it the benefit of the doubt.
    Unknown,
    None,
}

/// How one value varies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Variation {
    /// Where it may differ between threads. This decides the barriers, and which threads share a statement.
    pub possible: Divergence,
    /// Where it differs because a thread's own index went into it. Errors go by this, so that what C++
    /// returns is given the benefit of the doubt.
    pub proved: Divergence,
    pub blocks: Blocks,
}

impl Variation {
    pub fn proved(divergence: Divergence) -> Variation {
        Variation { possible: divergence, proved: divergence, blocks: Blocks::All }
    }

    pub fn possible(divergence: Divergence) -> Variation {
        Variation { possible: divergence, ..Variation::default() }
    }

    /// How a value varies about which nothing is known.
    pub fn unknown() -> Variation {
        Variation { blocks: Blocks::Unknown, ..Variation::possible(Divergence::everywhere()) }
    }

    pub fn join(self, other: Variation) -> Variation {
        Variation {
            possible: self.possible.join(other.possible),
            proved: self.proved.join(other.proved),
            blocks: self.blocks.max(other.blocks),
        }
    }
}

/// The values that some statements have given to variables from before them.
pub(crate) type Changes = BTreeMap<Variable, Variation>;

/// How the operands of a statement that writes a view vary.
pub(crate) struct WriteVariation {
    pub place: Variation,
    pub value: Variation,
}

pub(crate) struct Uniformity {
    threads: u32,
    /// One entry for each statement that writes a view, in source order.
    pub writes: Vec<WriteVariation>,
    /// A block's rank in its cluster, if the launch has clusters.
    rank: Option<Var>,
    /// How the indices, the scalars and the contents of `local` buffers vary.
    values: BTreeMap<Variable, Variation>,
    /// What each change to `values` replaced, oldest first.
    history: Vec<(Variable, Option<Variation>)>,
    /// Every value that each variable has anywhere, joined.
    anywhere: BTreeMap<Variable, Variation>,
    /// Which blocks hold the same in each `shared` buffer.
    shared: BTreeMap<Id<Buffer>, Blocks>,
    /// The tensors that the launch may write.
    changing: BTreeSet<Id<Buffer>>,
    /// Something has turned out to vary more than earlier statements assumed.
    pub has_grown: bool,
}

impl Uniformity {
    pub fn new(launch: &Launch, tables: &Tables) -> Uniformity {
        Uniformity {
            threads: launch.threads,
            writes: Vec::new(),
            rank: launch.cluster.map(|(rank, _)| rank),
            values: BTreeMap::new(),
            history: Vec::new(),
            anywhere: BTreeMap::new(),
            shared: BTreeMap::new(),
            changing: launch.written_tensors(tables),
            has_grown: false,
        }
    }

    pub fn get(&self, variable: Variable) -> Variation {
        self.values.get(&variable).copied().unwrap_or_default()
    }

    pub fn set(&mut self, variable: Variable, variation: Variation) {
        self.history.push((variable, self.values.insert(variable, variation)));
        let anywhere = self.anywhere.entry(variable).or_default();
        *anywhere = anywhere.join(variation);
    }

    pub fn widen(&mut self, variable: Variable, variation: Variation) {
        self.set(variable, self.get(variable).join(variation));
    }

    pub fn widen_shared(&mut self, buffer: Id<Buffer>, blocks: Blocks) {
        let known = self.shared.entry(buffer).or_default();
        self.has_grown |= blocks > *known;
        *known = blocks.max(*known);
    }

    /// Takes each `shared` buffer to vary between blocks as much as any does.
    pub fn join_shared(&mut self) {
        let widest = self.shared.values().copied().max().unwrap_or_default();
        for blocks in self.shared.values_mut() {
            *blocks = widest;
        }
    }

    /// Pass the result to [`Uniformity::changes_since`] and [`Uniformity::undo`].
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    pub fn changes_since(&self, mark: usize) -> Changes {
        let mut existed: BTreeMap<Variable, bool> = BTreeMap::new();
        for (variable, before) in &self.history[mark..] {
            existed.entry(*variable).or_insert(before.is_some());
        }
        existed
            .into_iter()
            .filter(|(_, existed)| *existed)
            .map(|(variable, _)| (variable, self.get(variable)))
            .collect()
    }

    pub fn undo(&mut self, mark: usize) {
        for (variable, before) in self.history.drain(mark..).rev() {
            match before {
                Some(variation) => self.values.insert(variable, variation),
                None => self.values.remove(&variable),
            };
        }
    }

    /// After the walk, lets each variable stand for all the values that it has anywhere.
    pub fn forget_position(&mut self) {
        self.values = std::mem::take(&mut self.anywhere);
    }

    pub fn variation_of_sym(&self, sym: &Sym, ranges: &Ranges) -> Variation {
        let mut variation = Variation::default();
        sym.each_var(|var| match ranges.origin(var) {
            Origin::Thread { stride, .. } => {
                variation = variation.join(Variation::proved(Divergence::every(*stride)))
            }
            Origin::Block if self.rank.is_some_and(|rank| rank != var) => {
                variation.blocks = variation.blocks.max(Blocks::Cluster)
            }
            Origin::Block => variation.blocks = Blocks::None,
            _ => variation = variation.join(self.get(Variable::Index(var))),
        });
        // `t / 32` varies less than `t` does.
        let value = |thread: u32| -> Option<i128> { sym.evaluate(&|var| value_in(thread, var, ranges)) };
        if sym.atoms().all(|atom| matches!(atom, Atom::Var(_))) || value(0).is_none() {
            return variation;
        }
        let candidates = variation.possible.0 & Threads::range(1..self.threads);
        // The value is the same from one candidate to the next, so each is compared with the one before.
        let mut previous = value(0);
        let changes = |thread: &u32| -> bool {
            let current = value(*thread);
            std::mem::replace(&mut previous, current) != current
        };
        Variation::proved(Divergence(candidates.iter().filter(changes).collect()))
    }

    /// How the place of `view` varies.
    pub fn variation_of_place(&self, view: &View, tables: &Tables) -> Variation {
        let buffer = &tables.buffers[view.buffer];
        let owner = if buffer.space == Space::Local { Some(Level::Thread) } else { buffer.owner };
        let of_copy =
            Variation::possible(owner.map(|level| Divergence::every(level.threads())).unwrap_or_default());
        view.syms()
            .filter(|sym| sym.constant().is_none())
            .fold(of_copy, |variation, sym| variation.join(self.variation_of_sym(sym, &tables.ranges)))
    }

    /// How what `view` holds varies.
    pub fn variation_of_contents(&self, view: &View, tables: &Tables) -> Variation {
        let of_tensor = if self.changing.contains(&view.buffer) { Blocks::Unknown } else { Blocks::All };
        let blocks = self.shared.get(&view.buffer).copied().unwrap_or(of_tensor);
        let contents =
            self.get(Variable::Buffer(view.buffer)).join(Variation { blocks, ..Variation::default() });
        self.variation_of_place(view, tables).join(contents)
    }

    pub fn variation_of_expr(&self, expr: &Expr, tables: &Tables) -> Variation {
        let mut variation = Variation::default();
        expr.walk(&mut |part| {
            variation = variation.join(match &part.kind {
                ExprKind::Index(sym) => self.variation_of_sym(sym, &tables.ranges),
                ExprKind::Scalar(scalar) => self.get(Variable::Scalar(*scalar)),
                ExprKind::Register(..) => Variation::unknown(),
                ExprKind::Load(view) => self.variation_of_contents(view, tables),
                _ => return,
            });
        });
        variation
    }

    pub fn of_sym(&self, sym: &Sym, ranges: &Ranges) -> Divergence {
        self.variation_of_sym(sym, ranges).possible
    }

    pub fn of_view(&self, view: &View, tables: &Tables) -> Divergence {
        self.variation_of_place(view, tables).possible
    }

    pub fn of_expr(&self, expr: &Expr, tables: &Tables) -> Divergence {
        self.variation_of_expr(expr, tables).possible
    }
}
