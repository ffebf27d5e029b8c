//! Futures that roam: those that are swapped, bound again, or not sure to be awaited where they start.
//!
//! Futures that are swapped with each other form a family, which has one buffer and one event with
//! a slot for each. A future is then two run-time values, its slot and whether it is in flight, and
//! swapping exchanges those.

use std::collections::BTreeSet;

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Branch, Buffer, Event, EventRef, Expr, Id, Scalar, Space, StmtKind, View};
use crate::source::Span;
use crate::sym::{Sym, Var};
use crate::syntax::ast::{self, Name, StmtKind as Form};
use crate::types::Type;

pub(super) struct Family {
    members: BTreeSet<String>,
    /// The destination in slot 0, once a copy has given it one.
    pub view: Option<View>,
    pub event: Option<Id<Event>>,
    /// The depth of the scope that its first member is declared in.
    depth: usize,
    /// Variables and `local` buffers from these on are not in scope wherever the family is.
    first_var: Var,
    first_buffer: Id<Buffer>,
    /// The program has named its destination, which is then not the family's own.
    pub is_named: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Roaming {
    pub family: usize,
    slot: Id<Scalar>,
    is_in_flight: Id<Scalar>,
}

/// Whether the future `name` roams in the statements that follow its definition.
pub(super) fn roams(name: &str, is_async: bool, later: &[ast::Stmt]) -> bool {
    let completes = |stmt: &&ast::Stmt| -> bool {
        match &stmt.kind {
            Form::Wait(targets) => targets.iter().any(|target| target.is_name(name)),
            Form::Trigger { after, .. } => after.iter().any(|future| future.text == name),
            _ => false,
        }
    };
    let may_skip_its_wait = is_async
        && later
            .iter()
            .take_while(|stmt| !completes(stmt))
            .any(|stmt| stmt.any(&mut |inner| matches!(inner.kind, Form::Jump(_))));
    may_skip_its_wait
        || later.iter().any(|outer| {
            outer.any(&mut |stmt| match &stmt.kind {
                Form::Rotate(futures) => futures.iter().any(|future| future.text == name),
                Form::Copy(copy) => copy.future.as_ref().is_some_and(|future| future.text == name),
                Form::Wait(targets) => {
                    !std::ptr::eq(stmt, outer) && targets.iter().any(|target| target.is_name(name))
                }
                _ => false,
            })
        })
}

/// The futures that `name` is swapped with in `later`, directly or not, and itself.
fn relatives(name: &str, later: &[ast::Stmt]) -> BTreeSet<String> {
    let mut members = BTreeSet::from([name.to_string()]);
    let mut adds_one = |stmt: &ast::Stmt| -> bool {
        let Form::Rotate(futures) = &stmt.kind else { return false };
        futures.iter().any(|future| members.contains(&future.text))
            && futures.iter().any(|future| members.insert(future.text.clone()))
    };
    while later.iter().any(|stmt| stmt.any(&mut adds_one)) {}
    members
}

impl Checker<'_> {
    /// Declares `name` as a future with no copy yet.
    pub(super) fn declare_roaming(&mut self, name: &Name, later: &[ast::Stmt]) -> Result<Roaming> {
        let depth = self.scopes.len();
        let visible = self.roaming.iter().map(|(future, _)| future.family);
        let family = visible
            .rev()
            .find(|&family| self.families[family].members.contains(&name.text))
            .unwrap_or_else(|| {
                self.families.push(Family {
                    members: relatives(&name.text, later),
                    view: None,
                    event: None,
                    depth,
                    first_var: self.tables.ranges.next_var(),
                    first_buffer: self.tables.buffers.next(),
                    is_named: false,
                });
                self.families.len() - 1
            });
        if self.families[family].depth != depth {
            return Err(Diagnostic::new(
                name.span,
                "futures that are swapped with each other must be declared in one block",
            ));
        }
        let position =
            self.families[family].members.iter().take_while(|member| **member != name.text).count();
        let mut state = |what: &str, value: Expr| -> Id<Scalar> {
            let id = self.tables.scalars.add(Scalar {
                name: format!("{}_{what}", name.text),
                ty: value.ty,
                is_mutable: true,
            });
            self.emit(StmtKind::Declare(id, value), name.span);
            id
        };
        let future = Roaming {
            family,
            slot: state("slot", Sym::from(position as u32).into()),
            is_in_flight: state("in_flight", false.into()),
        };
        self.roaming.push((future, depth));
        self.bind(name, Value::Roaming(future)).map(|()| future)
    }

    pub(super) fn slots_of(&self, future: Roaming) -> u32 {
        self.families[future.family].members.len() as u32
    }

    fn slot_now(&mut self, future: Roaming, span: Span) -> Sym {
        let last = self.slots_of(future) - 1;
        if last == 0 {
            Sym::default()
        } else {
            self.opaque("slot", self.read(future.slot), [0.into(), last.into()], span)
        }
    }

    /// Its destination as things stand.
    pub(super) fn data_of(&mut self, future: Roaming, span: Span) -> Result<View> {
        let view = self.families[future.family].view.clone();
        let view = view.ok_or_else(|| {
            Diagnostic::new(span, format!("{} has no copy yet, so it has no data", self.quote(span)))
        })?;
        Ok(View { slot: &view.slot + self.slot_now(future, span), span, ..view })
    }

    /// Marks it as in flight, and returns the slot of `event` that its copy is to signal.
    pub(super) fn take_off(&mut self, future: Roaming, event: Id<Event>, span: Span) -> EventRef {
        self.emit(StmtKind::Assign(future.is_in_flight, true.into()), span);
        EventRef { event, slot: self.slot_now(future, span), lap: None }
    }

    /// Waits for it, if it is in flight. Its family's first copy may come later in a loop than this,
    /// so the wait is left for [`Checker::resolve_landings`] to fill in.
    pub(super) fn land(&mut self, future: Roaming, span: Span) {
        if self.nest.is_none() {
            return;
        }
        let then = self.scoped(|checker| {
            let slot = checker.slot_now(future, span);
            checker.emit(StmtKind::Landing(future.family, slot), span);
            checker.emit(StmtKind::Assign(future.is_in_flight, false.into()), span);
            Ok(())
        });
        self.emit(
            StmtKind::If {
                test: self.read(future.is_in_flight),
                kind: Branch::If,
                then,
                otherwise: Vec::new(),
            },
            span,
        );
    }

    /// Waits for the futures of the scopes from `depth` inwards, which are being left.
    pub(super) fn drain_futures(&mut self, depth: usize, span: Span) {
        let leaving: Vec<Roaming> =
            self.roaming.iter().filter(|(_, own)| *own >= depth).map(|(future, _)| *future).collect();
        if self.nest.is_some() {
            leaving.into_iter().for_each(|future| self.land(future, span));
        }
    }

    /// A placeholder from outside `parallel` starts anew in each launch.
    pub(super) fn drain_host_futures(&mut self, span: Span) {
        let depth = self.scopes.len();
        for (future, _) in self.roaming.clone().into_iter().filter(|(_, own)| *own < depth) {
            self.land(future, span);
        }
    }

    pub(super) fn resolve_landings(&mut self, body: &mut Vec<crate::ir::Stmt>) {
        crate::ir::rewrite(body, &mut |mut stmt| {
            if let StmtKind::Landing(family, slot) = &stmt.kind {
                let Family { view: Some(view), event: Some(event), .. } = &self.families[*family] else {
                    return Vec::new();
                };
                let landed = View { slot: &view.slot + slot, ..view.clone() };
                stmt.kind =
                    StmtKind::Wait(EventRef { event: *event, slot: slot.clone(), lap: None }, Some(landed));
            }
            vec![stmt]
        });
        for family in &mut self.families {
            (family.view, family.event, family.is_named) = (None, None, false);
        }
    }

    pub(super) fn rotate(&mut self, names: &[Name], span: Span) -> Result<()> {
        let mut futures: Vec<Roaming> = Vec::new();
        for name in names {
            match self.lookup(&name.text, name.span)? {
                Value::Roaming(future) if futures.iter().any(|other| other.slot == future.slot) => {
                    return Err(Diagnostic::new(name.span, format!("`{}` is named twice", name.text)));
                }
                Value::Roaming(future) if futures.iter().all(|other| other.family == future.family) => {
                    futures.push(future)
                }
                other => return Err(self.mismatch("a future of the same block", &other, name.span)),
            }
        }
        for state in [
            futures.iter().map(|future| future.slot).collect::<Vec<Id<Scalar>>>(),
            futures.iter().map(|future| future.is_in_flight).collect(),
        ] {
            let first = self.snapshot("first", self.read(state[0]), span);
            let next: Vec<Expr> = state[1..].iter().map(|id| self.read(*id)).chain([first]).collect();
            state.into_iter().zip(next).for_each(|(id, value)| self.emit(StmtKind::Assign(id, value), span));
        }
        Ok(())
    }

    /// A future that is bound again can name its destination only if that never changes.
    pub(super) fn adopt_named(&mut self, future: Roaming, view: &View) -> Result<()> {
        let (ranges, family) = (&self.tables.ranges, &mut self.families[future.family]);
        let is_local = self.tables.buffers[view.buffer].space == Space::Local;
        family.is_named |= family.view.is_none();
        let is_older = |sym: &Sym| -> bool { !sym.mentions(&mut |var| var >= family.first_var) };
        let is_fixed = family.members.len() == 1
            && (family.depth == self.scopes.len()
                || (view.syms().all(is_older) && (!is_local || view.buffer < family.first_buffer)));
        let known = family.view.get_or_insert_with(|| view.clone());
        if is_fixed
            && known.buffer == view.buffer
            && known.syms().count() == view.syms().count()
            && known.syms().zip(view.syms()).all(|(a, b)| ranges.proves_equal(a, b))
        {
            return Ok(());
        }
        Err(Diagnostic::unsupported(
            view.span,
            "a named destination that varies, for a future that is swapped or bound again,",
        )
        .help("copy to bare `shared` or `local`, or drop the future's name"))
    }

    /// Checks that a copy to `view` may join the family of `future`, and notes its destination.
    pub(super) fn adopt(&mut self, future: Roaming, view: &View, element: Type, shape: &[Sym]) -> Result<()> {
        let known = self.families[future.family].view.get_or_insert_with(|| view.clone()).clone();
        let known_element = self.tables.buffers[known.buffer].element;
        if (known_element, &known.shape()[..]) == (element, shape) {
            return Ok(());
        }
        let [old, new] = [&known.shape()[..], shape].map(|shape| self.tables.ranges.show_shape(shape));
        Err(Diagnostic::new(
            view.span,
            format!(
                "this future, or one that it is swapped with, holds `{known_element} {old}`, but this copy gives `{element} {new}`"
            ),
        ))
    }
}
