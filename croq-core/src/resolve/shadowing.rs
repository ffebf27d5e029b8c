//! Refuses an `x = e` that defines a new name where a reader would take it for an assignment.
//!
//! ```text
//! float most = 0;
//! foreach i in 4 if (x.at(i) > most) most = x.at(i);   // defines another `most`, for this branch only
//! y.at(0) = most;                                      // so this would store 0
//! ```
//!
//! The two readings differ exactly where the outer name is read after the inner one has been defined:
//! further down, or in the next iteration of a loop.

use std::collections::{BTreeMap, HashMap};

use super::{Definitions, IndexAxes, Kind, NameError};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::syntax::ast::DefId;

#[derive(Default)]
pub(super) struct Shadowing {
    /// Counts the reads of names.
    clock: usize,
    last_reads: HashMap<DefId, Read>,
    /// The loops around the current statement, outermost first.
    loops: Vec<Loop>,
    /// The shadows that a read of the outer name would now make errors of, each with the depth of the outermost
    /// loop that lies between its two definitions.
    shadows: BTreeMap<Shadow, Option<usize>>,
    /// The keys that have been added to `shadows`, oldest first.
    history: Vec<Shadow>,
}

#[derive(Clone, Copy)]
struct Read {
    time: usize,
    span: Span,
}

struct Loop {
    /// The depth of the scope of its body.
    depth: usize,
    /// The time at which it starts.
    start: usize,
    /// What a `foreach` runs over.
    axes: Option<IndexAxes>,
}

impl Loop {
    fn runs_over(&self, index: IndexAxes) -> bool {
        self.axes.is_some_and(|axes| {
            axes.header == index.header && axes.axis.zip(index.axis).is_none_or(|(a, b)| a == b)
        })
    }
}

/// An `x = e` that defines `inner`, and so hides `outer`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shadow {
    outer: DefId,
    inner: DefId,
}

impl Shadowing {
    pub fn enter_loop(&mut self, depth: usize, axes: Option<IndexAxes>) {
        self.loops.push(Loop { depth, start: self.clock, axes });
    }

    pub fn leave_loop(&mut self) {
        self.loops.pop();
    }

    /// Pass the result to [`Shadowing::set_aside`].
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    /// Takes out the shadows since `mark`, which come from one arm of a branch and so do not reach the
    /// other. Those in a loop around the branch do reach it. The branch stands in a scope of this `depth`.
    pub fn set_aside(&mut self, mark: usize, depth: usize) -> Vec<(Shadow, Option<usize>)> {
        let mut aside = Vec::new();
        for shadow in &self.history[mark..] {
            if let Some(&loop_depth) = self.shadows.get(shadow)
                && loop_depth.is_none_or(|loop_depth| loop_depth > depth)
            {
                self.shadows.remove(shadow);
                aside.push((*shadow, loop_depth));
            }
        }
        aside
    }

    pub fn restore(&mut self, aside: Vec<(Shadow, Option<usize>)>) {
        self.shadows.extend(aside);
    }

    pub fn note_read(&mut self, outer: DefId, span: Span, definitions: &mut Definitions) {
        self.clock += 1;
        self.last_reads.insert(outer, Read { time: self.clock, span });
        let of_outer = Shadow { outer, inner: DefId(0) }..=Shadow { outer, inner: DefId(usize::MAX) };
        let lost: Vec<Shadow> = self.shadows.range(of_outer).map(|(shadow, _)| *shadow).collect();
        for shadow in lost {
            self.shadows.remove(&shadow);
            let error = lost_assignment(shadow, definitions).note(span, "its old value is read");
            definitions[shadow.inner].error = Some(NameError::LostAssignment(error));
        }
    }

    /// Notes that an `x = ..` has just defined `inner`.
    pub fn note_definition(&mut self, inner: DefId, definitions: &mut Definitions) {
        let (Some(outer), None) = (definitions[inner].hides, &definitions[inner].error) else { return };
        let shadow = Shadow { outer, inner };
        let outermost_loop = self.loops.iter().find(|around| around.depth > definitions[outer].depth);
        let error = if let Kind::Index(index) = definitions[outer].kind
            && self.loops.iter().any(|around| around.runs_over(index))
        {
            let name = &definitions[inner].name;
            let message = format!("`{name}` is the index of a loop, so it cannot be assigned to");
            Diagnostic::new(definitions[inner].span, message)
                .help("give the new value another name, or count with a `mutable` scalar in a `while`")
        } else if let (Some(around), Some(read)) = (outermost_loop, self.last_reads.get(&outer))
            && read.time > around.start
        {
            lost_assignment(shadow, definitions).note(read.span, "the next iteration reads its old value")
        } else {
            self.shadows.insert(shadow, outermost_loop.map(|around| around.depth));
            self.history.push(shadow);
            return;
        };
        definitions[inner].error = Some(NameError::LostAssignment(error));
    }
}

fn lost_assignment(Shadow { outer, inner }: Shadow, definitions: &Definitions) -> Diagnostic {
    let name = &definitions[outer].name;
    let help = match definitions[outer].kind {
        _ if definitions[outer].may_be_tile => format!(
            "declare a tile as `frag f32 [..] {name}` and a number as `mutable`, or else choose another name"
        ),
        Kind::Number | Kind::Index(_) => format!(
            "declare it `mutable`, or copy an argument or an index, as in `mutable own = {name};`; \
             for a new value, choose another name"
        ),
        Kind::Tile { array_rank: 0, .. } => {
            format!(
                "refill it with `mma.fill {name}, ..` or `mma.load .., {name}`, or else choose another name"
            )
        }
        _ => "only a `mutable` scalar can be assigned to; choose between views with `select`, \
              or else choose another name"
            .to_string(),
    };
    let message = format!(
        "`{name}` is not `mutable`, so this would define a new `{name}` and leave the outer one as it is"
    );
    Diagnostic::new(definitions[inner].span, message)
        .note(definitions[outer].span, "the outer one is defined")
        .help(help)
}
