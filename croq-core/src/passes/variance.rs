//! How each value varies between the threads of a block, and between blocks.
//!
//! `uniformity` walks the statements and keeps this table up to date, so a scalar's entry describes the
//! value that it has at the statement in hand.

use std::collections::BTreeMap;

use crate::ir::{
    Buffer, Expr, ExprKind, Id, Launch, Level, MAX_THREADS, Space, Tables, Threads, Variable, View,
};
use crate::sym::{Atom, Origin, Ranges, Sym, Var};

/// Holds thread `t` if a value may differ between threads `t - 1` and `t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cuts(Threads);

impl Cuts {
    pub fn every(stride: u32) -> Cuts {
        Cuts(if stride == 1 {
            Threads::range(0..MAX_THREADS)
        } else {
            (0..MAX_THREADS).step_by(stride as usize).collect()
        })
    }

    pub fn everywhere() -> Cuts {
        Cuts::every(1)
    }

    /// Between the threads of `set` and the others.
    pub fn around(set: Threads) -> Cuts {
        Cuts(set.runs().into_iter().flat_map(|run| [run.start, run.end]).collect())
    }

    pub fn join(self, other: Cuts) -> Cuts {
        Cuts(self.0 | other.0)
    }

    /// Whether there is a cut after thread `first`, up to thread `last`.
    pub fn parts(self, first: u32, last: u32) -> bool {
        self.0.meets(Threads::range(first + 1..last + 1))
    }

    /// Whether there is a cut between each two neighbouring instances of `level`.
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
pub(super) fn value_in(thread: u32, var: Var, ranges: &Ranges) -> Option<i128> {
    match ranges.origin(var) {
        Origin::Thread { stride, count } => Some((thread / stride % count).into()),
        Origin::Named(value) => value.evaluate(&|var| value_in(thread, var, ranges)),
        _ => None,
    }
}

/// Which blocks are sure to see the same value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blocks {
    #[default]
    All,
    /// Those of one cluster.
    Cluster,
    None,
}

/// How one value varies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Spread {
    /// Where it may differ between threads. Barriers and teams go by this.
    pub possible: Cuts,
    /// Where it differs because a thread's own index went into it. Errors go by this, so that what C++
    /// returns is given the benefit of the doubt.
    pub proved: Cuts,
    pub blocks: Blocks,
}

impl Spread {
    pub fn proved(cuts: Cuts) -> Spread {
        Spread { possible: cuts, proved: cuts, blocks: Blocks::All }
    }

    pub fn possible(cuts: Cuts) -> Spread {
        Spread { possible: cuts, ..Spread::default() }
    }

    pub fn join(self, other: Spread) -> Spread {
        Spread {
            possible: self.possible.join(other.possible),
            proved: self.proved.join(other.proved),
            blocks: self.blocks.max(other.blocks),
        }
    }
}

/// The values that some statements have given to variables from before them.
pub(super) type Changes = BTreeMap<Variable, Spread>;

pub(super) struct Variance {
    threads: u32,
    /// A block's rank in its cluster, if the launch has clusters.
    rank: Option<Var>,
    /// Indices, scalars and the contents of `local` buffers.
    values: BTreeMap<Variable, Spread>,
    /// What each change to `values` replaced, oldest first.
    history: Vec<(Variable, Option<Spread>)>,
    /// Every value that each variable has anywhere, joined.
    anywhere: BTreeMap<Variable, Spread>,
    /// Which blocks hold the same in each `shared` buffer.
    shared: BTreeMap<Id<Buffer>, Blocks>,
    /// Something has turned out to vary more than earlier statements assumed.
    pub has_grown: bool,
}

impl Variance {
    pub fn new(launch: &Launch) -> Variance {
        Variance {
            threads: launch.threads,
            rank: launch.cluster.map(|(rank, _)| rank),
            values: BTreeMap::new(),
            history: Vec::new(),
            anywhere: BTreeMap::new(),
            shared: BTreeMap::new(),
            has_grown: false,
        }
    }

    pub fn get(&self, variable: Variable) -> Spread {
        self.values.get(&variable).copied().unwrap_or_default()
    }

    pub fn set(&mut self, variable: Variable, spread: Spread) {
        self.history.push((variable, self.values.insert(variable, spread)));
        let anywhere = self.anywhere.entry(variable).or_default();
        *anywhere = anywhere.join(spread);
    }

    pub fn widen(&mut self, variable: Variable, spread: Spread) {
        self.set(variable, self.get(variable).join(spread));
    }

    pub fn widen_shared(&mut self, buffer: Id<Buffer>, blocks: Blocks) {
        let known = self.shared.entry(buffer).or_default();
        self.has_grown |= blocks > *known;
        *known = blocks.max(*known);
    }

    /// Pass the result to [`Variance::changes_since`] and [`Variance::undo`].
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    pub fn changes_since(&self, mark: usize) -> Changes {
        let mut existed: BTreeMap<Variable, bool> = BTreeMap::new();
        for (variable, before) in &self.history[mark..] {
            existed.entry(*variable).or_insert(before.is_some());
        }
        existed.into_iter().filter(|(_, existed)| *existed).map(|(own, _)| (own, self.get(own))).collect()
    }

    pub fn undo(&mut self, mark: usize) {
        for (variable, before) in self.history.drain(mark..).rev() {
            match before {
                Some(spread) => self.values.insert(variable, spread),
                None => self.values.remove(&variable),
            };
        }
    }

    /// After the walk, lets each variable stand for all the values that it has anywhere.
    pub fn forget_position(&mut self) {
        self.values = std::mem::take(&mut self.anywhere);
    }

    pub fn spread_of_sym(&self, sym: &Sym, ranges: &Ranges) -> Spread {
        let mut spread = Spread::default();
        sym.each_var(|var| match ranges.origin(var) {
            Origin::Thread { stride, .. } => spread = spread.join(Spread::proved(Cuts::every(*stride))),
            Origin::Block if self.rank.is_some_and(|rank| rank != var) => {
                spread.blocks = spread.blocks.max(Blocks::Cluster)
            }
            Origin::Block => spread.blocks = Blocks::None,
            _ => spread = spread.join(self.get(Variable::Index(var))),
        });
        // `t / 32` varies less than `t` does.
        let value = |thread: u32| -> Option<i128> { sym.evaluate(&|var| value_in(thread, var, ranges)) };
        if sym.atoms().all(|atom| matches!(atom, Atom::Var(_))) || value(0).is_none() {
            return spread;
        }
        let suspects = spread.possible.0 & Threads::range(1..self.threads);
        Spread::proved(Cuts(suspects.iter().filter(|&thread| value(thread) != value(thread - 1)).collect()))
    }

    /// How the place of `view` varies.
    pub fn spread_of_place(&self, view: &View, tables: &Tables) -> Spread {
        let buffer = &tables.buffers[view.buffer];
        let owner = if buffer.space == Space::Local { Some(Level::Thread) } else { buffer.owner };
        let own = Spread::possible(owner.map(|level| Cuts::every(level.threads())).unwrap_or_default());
        view.syms()
            .filter(|sym| sym.constant().is_none())
            .fold(own, |spread, sym| spread.join(self.spread_of_sym(sym, &tables.ranges)))
    }

    /// How what `view` holds varies.
    pub fn spread_of_contents(&self, view: &View, tables: &Tables) -> Spread {
        let blocks = self.shared.get(&view.buffer).copied().unwrap_or_default();
        let contents = self.get(Variable::Buffer(view.buffer)).join(Spread { blocks, ..Spread::default() });
        self.spread_of_place(view, tables).join(contents)
    }

    pub fn spread_of_expr(&self, expr: &Expr, tables: &Tables) -> Spread {
        let mut spread = Spread::default();
        expr.walk(&mut |part| {
            spread = spread.join(match &part.kind {
                ExprKind::Index(sym) => self.spread_of_sym(sym, &tables.ranges),
                ExprKind::Scalar(scalar) => self.get(Variable::Scalar(*scalar)),
                ExprKind::Register(..) => Spread::possible(Cuts::everywhere()),
                ExprKind::Load(view) => self.spread_of_contents(view, tables),
                _ => return,
            });
        });
        spread
    }

    pub fn of_sym(&self, sym: &Sym, ranges: &Ranges) -> Cuts {
        self.spread_of_sym(sym, ranges).possible
    }

    pub fn of_view(&self, view: &View, tables: &Tables) -> Cuts {
        self.spread_of_place(view, tables).possible
    }

    pub fn of_expr(&self, expr: &Expr, tables: &Tables) -> Cuts {
        self.spread_of_expr(expr, tables).possible
    }
}
