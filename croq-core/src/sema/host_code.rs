//! Code outside `parallel`.
//!
//! Loops and branches around launches become the plan's program. Scalars are worked out again at the
//! top of each launch, and one that cannot be, because it comes from memory or is assigned in a loop
//! or a branch, lives in a buffer of one element: a cell. Any other effect is a launch of its own.

use super::Checker;
use super::lookahead::{Block, RemainingStmts};
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{
    Buffer, Expr, ExprKind, HostStmt, HostTest, Id, Jump, Scalar, Space, Stmt, StmtKind, Tables, flatten,
};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, StmtKind as Form};

#[derive(Default)]
pub(super) struct Host {
    /// The scalar definitions in scope, which every launch repeats.
    pub definitions: Vec<Stmt>,
    /// The scalar arguments that are not `int`s.
    pub scalars: Vec<Id<Scalar>>,
    /// The stream of a launch that names none.
    pub stream: Option<usize>,
    /// The facts from this one on hold only for the part of the program in hand.
    pub first_local_fact: Option<usize>,
    pub returns_nothing: bool,
}

/// Whether a loop, a branch or a block in `later` assigns to `name`, outside `parallel`.
pub(super) fn is_assigned_within(name: &str, later: RemainingStmts<'_>) -> bool {
    fn assigns(stmt: &ast::Stmt, name: &str) -> bool {
        let mut steps = |part: &ast::Expr| -> bool {
            matches!(&part.kind, Syntax::Step { target, .. } if target.is_name(name))
        };
        match &stmt.kind {
            Form::Parallel(_) => false,
            Form::Assign { target, .. } if target.is_name(name) => true,
            _ => {
                stmt.exprs().iter().any(|expr| expr.any(&mut steps))
                    || stmt.bodies().into_iter().flatten().any(|inner| assigns(inner, name))
            }
        }
    }
    later.using(name).any(|stmt| !stmt.bodies().is_empty() && assigns(stmt, name))
}

/// Whether the host runs `stmt` itself, rather than in a launch.
pub(super) fn steers(stmt: &ast::Stmt) -> bool {
    stmt.has_parallel() || stmt.may_leave()
}

impl Checker<'_> {
    /// A statement that has effects, and steers no launch.
    pub(super) fn on_host(&mut self, stmt: &ast::Stmt) -> Result<()> {
        // It would end only this statement's own launch, and the rest of the function would run.
        if let Some(exit) = stmt.find(&mut |inner| matches!(inner.kind, Form::Jump(Jump::Exit))) {
            return Err(Diagnostic::new(exit.span, "`yield` ends a thread, so it stands inside `parallel`")
                .help("to end a function that returns nothing, write `return;`"));
        }
        match &stmt.kind {
            Form::Effect(ast::Expr { kind: Syntax::Raw(call), .. })
                if self.callees.refusal(&call.name).is_some() =>
            {
                Err(Diagnostic::unsupported(call.name.span, "a call of another function from the host")
                    .help("call it from Rust"))
            }
            Form::Events { items, .. } => {
                items.iter().for_each(|item| _ = self.bind(&item.name, Value::Poison));
                Err(Diagnostic::new(stmt.span, "an event lives in the shared memory of a block")
                    .help("declare it as `shared event`, inside `parallel`"))
            }
            Form::Cpp(_)
            | Form::Asm(_)
            | Form::Effect(ast::Expr { kind: Syntax::Raw(_), .. })
            | Form::Frag(..)
            | Form::Mma(_)
            | Form::Trigger { .. } => {
                let declared: Vec<ast::Name> = match &stmt.kind {
                    Form::Frag(_, items) => items.iter().map(|item| item.name.clone()).collect(),
                    Form::Mma(ast::Mma::Declare { name, .. } | ast::Mma::Load { name, .. }) => {
                        vec![name.clone()]
                    }
                    _ => Vec::new(),
                };
                declared.iter().for_each(|name| _ = self.bind(name, Value::Poison));
                Err(Diagnostic::new(stmt.span, "this is device code, but it is outside any `parallel`")
                    .help("move it into one"))
            }
            // Launches run in order, so the copy is complete for whatever comes next.
            Form::Copy(copy) if copy.future.is_some() => self.copy_on_host(copy, stmt.span),
            _ => self.on_device(stmt.span, |checker| checker.stmt(stmt, Block::new(&[]).from(0))),
        }
    }

    pub(super) fn emit_on_host(&mut self, mut stmt: Stmt) {
        let span = stmt.span;
        if let StmtKind::Declare(_, value) | StmtKind::Assign(_, value) = &mut stmt.kind {
            if !value.loads().is_empty() {
                *value = self.spill("value", value.clone(), span);
            }
            return self.host.definitions.push(stmt);
        }
        let touches_memory = flatten(std::slice::from_ref(&stmt)).iter().any(|own| own.buffers().count() > 0);
        match stmt.kind {
            StmtKind::Block(_) | StmtKind::Loop { .. } | StmtKind::Jump(_) => self.body.push(stmt),
            _ if touches_memory => self.launch_alone(stmt),
            _ => self.host.definitions.push(stmt),
        }
    }

    fn launch_alone(&mut self, stmt: Stmt) {
        let launched = self.on_device(stmt.span, |checker| {
            checker.body.push(stmt);
            Ok(())
        });
        self.report(launched);
    }

    /// A new cell that holds `value`.
    pub(super) fn new_cell(&mut self, name: &str, value: Expr, span: Span) -> Id<Buffer> {
        let cell = Buffer::new(name, value.ty, vec![1.into()], Space::Global, span);
        let cell = self.tables.buffers.add(Buffer { is_written: true, ..cell });
        self.emit(StmtKind::Store(self.whole(cell, span), value), span);
        cell
    }

    pub(super) fn load_cell(&self, cell: Id<Buffer>, span: Span) -> Expr {
        Expr { kind: ExprKind::Load(self.whole(cell, span).into()), ty: self.tables.buffers[cell].element }
    }

    /// `value` as it is now, whatever later launches write.
    fn spill(&mut self, name: &str, value: Expr, span: Span) -> Expr {
        let cell = self.new_cell(name, value, span);
        self.load_cell(cell, span)
    }

    /// `test` in a form that the host can work out, or else fetch from a cell.
    pub(super) fn host_condition(&mut self, test: Expr, span: Span) -> Expr {
        test.walk(&mut |part| {
            if let ExprKind::Scalar(id) = part.kind
                && self.host.scalars.contains(&id)
                && part.ty <= Type::U32
            {
                let ((least, greatest), name) = (part.ty.limits(), &self.tables.scalars[id].name);
                let ranges = &mut self.tables.ranges;
                let host_var =
                    || -> _ { ranges.declare(name, Origin::Host, &least.into(), &greatest.into()) };
                self.tables.host_vars.entry(id).or_insert_with(host_var);
            }
        });
        if self.tables.on_host(&test).is_some() { test } else { self.spill("condition", test, span) }
    }

    /// From here on, what is assumed may not hold for the launches before.
    pub(super) fn start_steering(&mut self) {
        self.host.first_local_fact.get_or_insert(self.tables.ranges.mark());
    }

    /// `return;` before the end of the function.
    pub(super) fn return_early(&mut self, value: Option<&ast::Expr>, span: Span) -> Result<()> {
        if value.is_some() || self.nest.is_some() || !self.host.returns_nothing {
            return Err(Diagnostic::new(
                span,
                "`return` must be the last statement of the function, outside `parallel`",
            )
            .help("only a `void` function can leave early, and only between launches"));
        }
        self.has_jumped = true;
        self.emit(StmtKind::Jump(Jump::Exit), span);
        Ok(())
    }

    pub(super) fn stream(&mut self, name: Option<&ast::Name>) -> Result<Option<usize>> {
        let Some(name) = name else { return Ok(self.host.stream) };
        match self.lookup(&name.text, name.span)? {
            Value::Stream(param) => Ok(Some(param)),
            other => Err(self.mismatch("a `stream` parameter", &other, name.span)),
        }
    }

    /// Whether the host knows `sym` when the function is called.
    pub(super) fn is_known_on_entry(&self, sym: &Sym) -> bool {
        let ranges = &self.tables.ranges;
        ranges.is_host(sym) && !ranges.expand(sym).mentions(&mut |var| self.tables.counters.contains(&var))
    }
}

/// What the host does, from the statements that have been checked outside `parallel`.
pub(super) fn host_program(body: Vec<Stmt>, tables: &Tables) -> Vec<HostStmt> {
    let mut program = Vec::new();
    for stmt in body {
        match stmt.kind {
            StmtKind::Block(body) => program.extend(host_program(body, tables)),
            StmtKind::Launch(index) => program.push(HostStmt::Launch(index)),
            StmtKind::Require(rule) => program.push(HostStmt::Require(rule)),
            StmtKind::Jump(jump) => program.push(HostStmt::Jump(jump)),
            StmtKind::Loop { var, bound, body, .. } => {
                program.push(HostStmt::Loop { var, bound, body: host_program(body, tables) })
            }
            StmtKind::If { test, then, otherwise, .. } => program.push(HostStmt::If {
                test: host_test(&test, tables),
                then: host_program(then, tables),
                otherwise: host_program(otherwise, tables),
            }),
            _ => unreachable!("the host's other statements are launches"),
        }
    }
    program
}

fn host_test(test: &Expr, tables: &Tables) -> HostTest {
    match (tables.on_host(test), &test.loads()[..]) {
        (Some(truth), _) => HostTest::Known(truth),
        (None, [cell]) => {
            HostTest::Fetched { cell: cell.buffer, truth: matches!(test.kind, ExprKind::Load(_)) }
        }
        _ => unreachable!("a condition that the host cannot work out is in a cell"),
    }
}
