//! Which threads of a block are sure to see the same value.

use std::collections::BTreeMap;

use crate::ir::{Expr, ExprKind, Id, Level, MAX_THREADS, Scalar, Space, Tables, Threads, View};
use crate::sym::{Origin, Ranges, Sym, Var};

/// Holds thread `t` if a value may differ between threads `t - 1` and `t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cuts(Threads);

impl Cuts {
    fn every(stride: u32) -> Cuts {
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

#[derive(Default)]
pub(super) struct Variance {
    vars: BTreeMap<Var, Cuts>,
    scalars: BTreeMap<Id<Scalar>, Cuts>,
    /// Where jumps part the threads in each loop.
    loops: BTreeMap<Var, Cuts>,
    /// Something has turned out to vary more than earlier statements assumed.
    pub has_grown: bool,
}

impl Variance {
    pub fn set_var(&mut self, var: Var, cuts: Cuts) {
        self.vars.insert(var, cuts);
    }

    pub fn widen_scalar(&mut self, scalar: Id<Scalar>, cuts: Cuts) {
        let known = self.scalars.entry(scalar).or_insert(cuts);
        self.has_grown |= known.join(cuts) != *known;
        *known = known.join(cuts);
    }

    pub fn widen_loop(&mut self, var: Var, cuts: Cuts) {
        let known = self.of_loop(var);
        self.has_grown |= known.join(cuts) != known;
        self.loops.insert(var, known.join(cuts));
    }

    pub fn of_loop(&self, var: Var) -> Cuts {
        self.loops.get(&var).copied().unwrap_or_default()
    }

    pub fn of_sym(&self, sym: &Sym, ranges: &Ranges) -> Cuts {
        let mut cuts = Cuts::default();
        sym.each_var(|var| match ranges.origin(var) {
            Origin::Thread { stride, .. } => cuts = cuts.join(Cuts::every(*stride)),
            _ => cuts = self.vars.get(&var).map_or(cuts, |own| cuts.join(*own)),
        });
        // `t / 32` varies less than `t` does.
        let value = |thread: u32| -> Option<i128> { sym.evaluate(&|var| value_in(thread, var, ranges)) };
        if sym.atoms().all(|atom| matches!(atom, crate::sym::Atom::Var(_))) || value(0).is_none() {
            return cuts;
        }
        Cuts(cuts.0.iter().filter(|&thread| thread > 0 && value(thread) != value(thread - 1)).collect())
    }

    pub fn of_view(&self, view: &View, tables: &Tables) -> Cuts {
        let buffer = &tables.buffers[view.buffer];
        let owner = if buffer.space == Space::Local { Some(Level::Thread) } else { buffer.owner };
        let own = owner.map(|level| Cuts::every(level.threads())).unwrap_or_default();
        view.syms()
            .filter(|sym| sym.constant().is_none())
            .fold(own, |cuts, sym| cuts.join(self.of_sym(sym, &tables.ranges)))
    }

    pub fn of_expr(&self, expr: &Expr, tables: &Tables) -> Cuts {
        let mut cuts = Cuts::default();
        expr.walk(&mut |part| {
            cuts = cuts.join(match &part.kind {
                ExprKind::Index(sym) => self.of_sym(sym, &tables.ranges),
                ExprKind::Scalar(scalar) => self.scalars.get(scalar).copied().unwrap_or_default(),
                ExprKind::Register(..) => Cuts::everywhere(),
                ExprKind::Load(view) => self.of_view(view, tables),
                _ => return,
            });
        });
        cuts
    }
}
