//! Code outside `parallel`.
//!
//! Loops and branches around launches become the plan's program. Scalars are worked out again at the
//! top of each launch that uses them, and one that cannot be, because it comes from memory or is assigned in a loop
//! or a branch, lives in a buffer of one element: a cell. Any other effect is a launch of its own.

mod imports;

use super::Checker;
use super::errors::{Error, Result};

use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{
    Buffer, Expr, ExprKind, HostStmt, HostTest, Id, Jump, Launch, Requirement, Scalar, Space, Stmt, StmtKind,
    Tables, flatten,
};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, StmtKind as Form};

/// The host's program so far, and what its launches share.
#[derive(Default)]
pub(super) struct HostContext {
    /// The statements of the host's innermost scope.
    pub program: Vec<HostStmt>,
    pub launches: Vec<Launch>,
    /// What every call checks on entry.
    pub requirements: Vec<Requirement>,
    definitions: imports::Definitions,
    pub local_facts: imports::LocalFacts,
    /// The rotation groups of the `dma.any` placeholders in scope.
    pub placeholders: Vec<usize>,
    /// The scalar arguments that are not `int`s.
    pub scalars: Vec<Id<Scalar>>,
    /// The stream of a launch that names none.
    pub stream: Option<usize>,
    pub returns_nothing: bool,
    /// A `break`, `continue` or `return` may have skipped the current statement.
    pub has_jumped: bool,
}

/// What [`HostContext::leave_scope`] goes back to.
pub(super) struct OuterScope {
    program: Vec<HostStmt>,
    definitions: usize,
    placeholders: usize,
}

impl HostContext {
    pub fn enter_scope(&mut self) -> OuterScope {
        OuterScope {
            program: std::mem::take(&mut self.program),
            definitions: self.definitions.enter_scope(),
            placeholders: self.placeholders.len(),
        }
    }

    /// Returns the statements of the scope.
    pub fn leave_scope(&mut self, outer: OuterScope) -> Vec<HostStmt> {
        self.definitions.leave_scope(outer.definitions);
        self.placeholders.truncate(outer.placeholders);
        std::mem::replace(&mut self.program, outer.program)
    }

    /// Gives `launch` the definitions and the facts that it uses, and makes it the next statement.
    pub fn add_launch(&mut self, mut launch: Launch, tables: &Tables) -> &mut Launch {
        let used = self.definitions.import_into(&mut launch, tables);
        launch.facts = self.local_facts.about(&used, &tables.ranges);
        let number = self.launches.len();
        self.program.push(HostStmt::Launch(number));
        self.launches.push(launch);
        &mut self.launches[number]
    }

    /// Checks `requirement` on entry, or where it stands if not every call may come there.
    pub fn require(&mut self, requirement: Requirement) {
        match self.local_facts.first {
            Some(_) => self.program.push(HostStmt::Require(requirement)),
            None => self.requirements.push(requirement),
        }
    }

    pub fn drop_program(&mut self) {
        self.launches.clear();
        self.program.clear();
    }
}

impl Checker<'_> {
    /// Checks a statement outside `parallel` that has effects, and has no say in which launches run.
    pub(super) fn on_host(&mut self, stmt: &ast::Stmt) -> Result<()> {
        // It would end only this statement's own launch, and the rest of the function would run.
        if let Some(exit) = stmt.find(&mut |inner| matches!(inner.kind, Form::Jump(Jump::Exit))) {
            return Err(Error::new(exit.span, "`yield` ends a thread, so it stands inside `parallel`")
                .help("to end a function that returns nothing, write `return;`"));
        }
        match &stmt.kind {
            Form::Effect(ast::Expr { kind: Syntax::Raw(call), .. })
                if self.context.callees.refusal(&call.name).is_some() =>
            {
                Err(Error::unsupported(call.name.span, "a call of another function from the host")
                    .help("call it from Rust"))
            }
            Form::Events { .. } => {
                Err(Error::new(stmt.span, "an event lives in the shared memory of a block")
                    .help("declare it as `shared event`, inside `parallel`"))
            }
            Form::Cpp(_)
            | Form::Asm(_)
            | Form::Effect(ast::Expr { kind: Syntax::Raw(_), .. })
            | Form::Frag(..)
            | Form::Mma(_)
            | Form::Trigger { .. } => {
                Err(Error::new(stmt.span, "this is device code, but it is outside any `parallel`")
                    .help("move it into one"))
            }
            // Launches run in order, so the copy is complete for whatever comes next.
            Form::Copy(copy) if copy.future.is_some() => self.copy_on_host(copy, stmt.span),
            _ => self.on_device(stmt.span, |checker| checker.stmt(stmt)),
        }
    }

    /// Keeps a statement on scalars for the launches that need it, and gives any other a launch of its own.
    pub(super) fn emit_on_host(&mut self, mut stmt: Stmt) {
        let span = stmt.span;
        if let StmtKind::Declare(_, value) | StmtKind::Assign(_, value) = &mut stmt.kind {
            if !value.loads().is_empty() {
                *value = self.spill("value", value.clone(), span);
            }
        } else if flatten(std::slice::from_ref(&stmt)).iter().any(|inner| inner.buffers().count() > 0) {
            return self.launch_alone(stmt);
        }
        self.host.definitions.push(stmt);
    }

    fn launch_alone(&mut self, stmt: Stmt) {
        let launched = self.on_device(stmt.span, |checker| {
            checker.launch_mut().body.push(stmt);
            Ok(())
        });
        self.report(launched);
    }

    /// A new cell that holds `value`.
    pub(super) fn new_cell(&mut self, name: &str, value: Expr, span: Span) -> Id<Buffer> {
        let cell = Buffer::new(name, value.ty, vec![1.into()], Space::Global, span);
        let cell = self.tables.buffers.alloc(Buffer { is_written: true, ..cell });
        self.emit(StmtKind::Store(self.whole(cell, span), value), span);
        cell
    }

    pub(super) fn load_cell(&self, cell: Id<Buffer>, span: Span) -> Expr {
        Expr { kind: ExprKind::Load(self.whole(cell, span).into()), ty: self.tables.buffers[cell].element }
    }

    /// Saves `value` in a cell, so that later launches cannot change it, and returns a load of that.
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
                self.let_host_read(id);
            }
        });
        if self.tables.on_host(&test).is_some() { test } else { self.spill("condition", test, span) }
    }

    /// Gives the host a variable of its own for an integer or a `bool` argument.
    pub(super) fn let_host_read(&mut self, argument: Id<Scalar>) {
        let Scalar { name, ty, .. } = &self.tables.scalars[argument];
        let (least, greatest) = ty.limits();
        let ranges = &mut self.tables.ranges;
        let host_var = || -> _ { ranges.declare(name, Origin::Host, &least.into(), &greatest.into()) };
        self.tables.host_vars.entry(argument).or_insert_with(host_var);
    }

    /// Notes that the facts assumed from here on may not hold for the launches before.
    pub(super) fn start_local_facts(&mut self) {
        self.host.local_facts.first.get_or_insert(self.tables.ranges.mark());
    }

    /// Checks a `return` before the end of the function.
    pub(super) fn return_early(&mut self, value: Option<&ast::Expr>, span: Span) -> Result<()> {
        if value.is_some() || self.is_in_launch() || !self.host.returns_nothing {
            return Err(Error::new(
                span,
                "`return` must be the last statement of the function, outside `parallel`",
            )
            .help("only a `void` function can leave early, and only between launches"));
        }
        self.host.has_jumped = true;
        self.emit_jump(Jump::Exit, span);
        Ok(())
    }

    pub(super) fn stream(&mut self, name: Option<&ast::Name>) -> Result<Option<usize>> {
        let Some(name) = name else { return Ok(self.host.stream) };
        match self.lookup(name)? {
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

pub(super) fn host_test(test: &Expr, tables: &Tables) -> HostTest {
    match (tables.on_host(test), &test.loads()[..]) {
        (Some(truth), _) => HostTest::Known(truth),
        (None, [cell]) => {
            HostTest::Fetched { cell: cell.buffer, truth: matches!(test.kind, ExprKind::Load(_)) }
        }
        _ => unreachable!("a condition that the host cannot work out is in a cell"),
    }
}
