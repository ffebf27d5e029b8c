//! Proves that two accesses to one buffer cannot touch the same element, or can only within one thread or warp.
//!
//! An index *owns* an axis if its value can be read back from any coordinate that it reaches, as `t` can from
//! `base + 4 * t + (0..4)`. If it owns an axis in the same way in both accesses, then they only overlap where that index
//! is equal: in one thread, one warp or one iteration of a loop.
//!
//! ```text
//! s[t]               and   s[64 + t]          never overlap, for t < 64
//! s[4 * t :+ 4]      and   s[4 * t + 1]       overlap only within one thread
//! s[32 * w + lane]   and   s[32 * w]          overlap only within one warp
//! ```

use crate::base::sym::{Origin, Ranges, Sym, Term, Var};
use crate::ir::{Axis, BinaryOp, Buffer, Expr, ExprKind, Level, Threads, View};

/// Only so many of the conditions around an access are used, the innermost ones.
const MAX_FACTS: usize = 4;

/// Adds to `facts` the values that are not negative where `test` is `truth`.
pub(crate) fn add_facts(test: &Expr, truth: bool, ranges: &Ranges, facts: &mut Vec<Sym>) {
    let parts = if truth { test.conjuncts() } else { vec![test] };
    for part in parts {
        let ExprKind::Binary(op, operands) = &part.kind else { continue };
        let (Some(left), Some(right)) = (operands[0].as_index(), operands[1].as_index()) else { continue };
        let fact = match op {
            BinaryOp::Less => right - left - 1,
            BinaryOp::LessEqual => right - left,
            BinaryOp::Greater => left - right - 1,
            BinaryOp::GreaterEqual => left - right,
            _ => continue,
        };
        facts.push(ranges.expand(&if truth { fact } else { -&fact - 1 }));
    }
}

/// Where an access lies, as starts and extents with names expanded.
#[derive(PartialEq)]
pub(crate) struct Region {
    /// Its start and extent among the slots, and within the flattened buffer.
    flat: [[Sym; 2]; 2],
    /// Its start and extent along each axis and among the slots, unless the view has been reshaped.
    by_axis: Option<Vec<[Sym; 2]>>,
    /// Values that are not negative where it is made.
    facts: Vec<Sym>,
}

impl Region {
    /// Its slot and its extent among the slots, and then its start and its extent within the flattened buffer.
    pub fn indices(&self) -> impl Iterator<Item = &Sym> {
        self.flat.iter().flatten()
    }

    pub fn of(view: &View, buffer: &Buffer, ranges: &Ranges, facts: &[Sym]) -> Region {
        let span = |start: &Sym, extent: &Sym| -> [Sym; 2] { [ranges.expand(start), ranges.expand(extent)] };
        let slot = span(&view.slot, &1.into());
        let along = |buffer_axis: &Axis| -> Option<[Sym; 2]> {
            let mut alike = view
                .all_axes()
                .filter(|axis| axis.stride == buffer_axis.stride && axis.bounds[0] == buffer_axis.bounds[0]);
            alike.next().map(|axis| span(&axis.start, &axis.extent))
        };
        let buffer_axes = View::of_buffer(view.buffer, buffer, view.span).axes;
        let has_buffer_axes = view.base.is(0) && view.all_axes().count() == buffer.shape.len();
        let by_axis =
            buffer_axes.iter().map(along).chain([Some(slot.clone())]).collect::<Option<Vec<[Sym; 2]>>>();
        Region {
            flat: [slot, span(&view.offset(), &view.reach())],
            by_axis: by_axis.filter(|_| has_buffer_axes),
            facts: facts.iter().rev().take(MAX_FACTS).cloned().collect(),
        }
    }
}

/// Two accesses, seen from the block of statements that holds both.
pub(crate) struct AccessPair<'a> {
    pub regions: [&'a Region; 2],
    pub ranges: &'a Ranges,
    /// The loops whose index is the same for both.
    pub loops: &'a [Var],
}

impl AccessPair<'_> {
    /// Whether `term` has one value for both accesses, whichever threads make them.
    fn is_fixed(&self, term: &Term) -> bool {
        let mut varies = |var: Var| -> bool {
            !matches!(self.ranges.origin(var), Origin::Host | Origin::Block) && !self.loops.contains(&var)
        };
        !term.factors.iter().any(|atom| atom.mentions(&mut varies))
    }

    /// Whether conditions around the accesses say something about their indices.
    pub fn has_facts(&self) -> bool {
        self.regions.iter().any(|region| !region.facts.is_empty())
    }

    fn axes(&self) -> impl Iterator<Item = [&[Sym; 2]; 2]> {
        let [a, b] = match self.regions.map(|region| region.by_axis.as_deref()) {
            [Some(a), Some(b)] => [a, b],
            _ => self.regions.map(|region| &region.flat[..]),
        };
        a.iter().zip(b).map(|(a, b)| [a, b])
    }

    /// Whether one lies wholly before the other on some axis. Under `if (t < d)`, `t` lies before `d`, and so
    /// before any thread's `t + d`.
    pub fn is_apart(&self) -> bool {
        let is_at_most = |end: &Sym, start: &Sym| -> bool {
            let (end, end_varying) = end.partition(|term| self.is_fixed(term));
            let (start, start_varying) = start.partition(|term| self.is_fixed(term));
            let slack =
                self.ranges.interval(&start_varying).0.saturating_sub(self.ranges.interval(&end_varying).1);
            self.ranges.interval(&(start - end)).0.saturating_add(slack) >= 0
        };
        let precedes = |[first, second]: [&[Sym; 2]; 2], [lower, upper]: [&Region; 2]| -> bool {
            let end = &first[0] + &first[1];
            let start = &second[0];
            if is_at_most(&end, start) {
                return true;
            }
            // A fact helps only by cancelling a term.
            let tightest = |place: &Sym, facts: &[Sym], scale: i32| -> Vec<Sym> {
                let cancels = |fact: &&Sym| -> bool {
                    fact.atoms().any(|atom| place.atoms().any(|other| other == atom))
                };
                facts.iter().filter(cancels).map(|fact| place + fact * scale).chain([place.clone()]).collect()
            };
            let ends = tightest(&end, &lower.facts, 1);
            let starts = tightest(start, &upper.facts, -1);
            ends.len() + starts.len() > 2
                && ends.iter().any(|end| starts.iter().any(|start| is_at_most(end, start)))
        };
        let [first, second] = self.regions;
        self.axes().any(|[a, b]| precedes([a, b], [first, second]) || precedes([b, a], [second, first]))
    }

    /// Whether both reach an element only where their `vars` are equal. Values of those differ by less than `count`.
    pub fn is_owned_by(&self, vars: [Var; 2], count: &Sym) -> bool {
        self.axes().any(|axes| {
            [false, true].into_iter().any(|absorbs| {
                let [a, b] = [0, 1].map(|side| self.pattern(axes[side], vars[side], count, absorbs));
                a.is_some() && a == b
            })
        })
    }

    /// `(step, base)` if the coordinates are `base + step * var + (0..step)`, up to multiples of
    /// `step * count`. With `absorbs`, fixed offsets smaller than the step count as part of the range.
    fn pattern(
        &self,
        [start, extent]: &[Sym; 2],
        var: Var,
        count: &Sym,
        absorbs: bool,
    ) -> Option<(Sym, Sym)> {
        let (step, rest) = start.split(&var.into());
        let is_usable = matches!(step.terms(), [step] if self.is_fixed(step))
            && count.terms().iter().all(|term| self.is_fixed(term));
        if !is_usable {
            return None;
        }
        let rest = rest.split(&(&step * count)).1;
        let (base, low) = rest.partition(|term| {
            self.is_fixed(term) && (!absorbs || Sym::from(term.clone()).split(&step).1.is(0))
        });
        (self.ranges.proves_nonnegative(&low) && self.ranges.proves_at_most(&(low + extent), &step))
            .then_some((step, base))
    }

    /// The narrowest level whose instances keep to their own elements, among `threads`.
    pub fn scope(&self, threads: Threads) -> Level {
        let is_within_one = |size: u32| -> bool { threads.first() / size == (threads.end() - 1) / size };
        let enclosing =
            Level::ALL.into_iter().find(|level| is_within_one(level.threads())).unwrap_or(Level::Block);
        let [first, second] = self.regions.map(|region| self.thread_vars(region));
        // Only threads in one aligned run of this many can share an element. Each owning index shortens the run.
        let mut run = enclosing.threads();
        for &(stride, count, var) in first.iter().rev() {
            let tells_apart =
                stride < run && ((stride * count) % run == 0 || stride * count >= threads.end());
            let values = if stride * count >= threads.end() {
                (threads.end() - 1) / stride - threads.first() / stride + 1
            } else {
                count
            };
            let mut counterparts =
                second.iter().filter(|counterpart| (counterpart.0, counterpart.1) == (stride, count));
            if tells_apart
                && counterparts.any(|counterpart| self.is_owned_by([var, counterpart.2], &values.into()))
            {
                run = stride;
            }
        }
        if threads.iter().zip(threads.iter().skip(1)).all(|(a, b)| a / run != b / run) {
            return Level::Thread;
        }
        Level::ALL
            .into_iter()
            .find(|level| level.threads() % run == 0)
            .map_or(enclosing, |level| level.min(enclosing))
    }

    /// The stride, the count and the variable of each thread index in `region`, by ascending stride.
    fn thread_vars(&self, region: &Region) -> Vec<(u32, u32, Var)> {
        let mut vars = Vec::new();
        for [start, _] in &region.flat {
            start.each_var(|var| {
                if let Origin::Thread { stride, count } = self.ranges.origin(var) {
                    vars.push((*stride, *count, var));
                }
            });
        }
        vars.sort();
        vars.dedup();
        vars
    }
}
