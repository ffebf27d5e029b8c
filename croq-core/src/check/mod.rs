//! Syntax tree to IR: resolves names, infers shapes and types, and reports what is wrong.
//!
//! The checker runs the program symbolically. Views, tuples and futures exist only here, as
//! [`Value`]s; statements come out with them resolved.

mod apply;
mod asm;
mod builtins;
mod copy;
mod declare;
mod events;
mod expr;
mod foresight;
mod frag;
mod function;
mod futures;
mod gangs;
mod host;
mod inline_cpp;
mod loops;
mod mma;
mod multiply;
mod operands;
mod operators;
mod parallel;
mod raw;
mod require;
mod reshape;
mod result;
mod select;
mod stmt;
mod value;
mod views;

use std::collections::{BTreeSet, HashMap, HashSet};

use foresight::Foresight;
pub(crate) use function::check;
use parallel::Nest;
use value::{Int, Value};

use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, Buffer, Expr, Id, Launch, Requirement, Stmt, StmtKind, Tables};
use crate::source::{Sources, Span};
use crate::syntax::ast::Name;
use crate::syntax::passthrough::Item;

/// What a function sees of the text around it.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub sources: &'a Sources,
    pub items: &'a [Item],
    pub macros: &'a HashSet<String>,
}

/// Extents and `int` arguments, by name, that this compilation takes as constants.
#[derive(Clone, Copy)]
pub(crate) struct Constants<'a> {
    pub values: &'a [(String, i64)],
    /// They are stand-ins, so a rule that they break is no error.
    pub is_probe: bool,
}

struct Checker<'a> {
    constants: Constants<'a>,
    /// The host values that a statement has needed as constants.
    needed: BTreeSet<String>,
    sources: &'a Sources,
    items: &'a [Item],
    macros: &'a HashSet<String>,
    /// The tensor parameters.
    params: Vec<Id<Buffer>>,
    is_unsafe: bool,
    hints: Vec<String>,
    tables: Tables,
    errors: Vec<Diagnostic>,
    scopes: Vec<HashMap<String, Value>>,
    /// The statements of the block being checked.
    body: Vec<Stmt>,
    host: host::Host,
    /// The entry checks of the launch being checked, or on the host those of the function.
    requirements: Vec<Requirement>,
    launches: Vec<Launch>,
    /// `None` on the host.
    nest: Option<Nest>,
    path: Path,
    /// A `break`, `continue` or `yield` may have skipped the code in hand.
    has_jumped: bool,
    uses: events::Uses,
    /// The name and the present value of each index, and those that a level or a loop is running over.
    indices: Vec<(String, Int)>,
    running: Vec<usize>,
    families: Vec<futures::Family>,
    /// The roaming futures in scope, each with the depth of its scope.
    roaming: Vec<(futures::Roaming, usize)>,
    /// Declarations for the top of the launch being checked.
    hoisted: Vec<Stmt>,
    position: Option<apply::Position>,
    /// Accumulators whose products go to a temporary until their `mma.scale`.
    diverted: Vec<[Id<Accumulator>; 2]>,
    /// What earlier runs have found, and that with what this one has.
    foreseen: Foresight,
    learned: Foresight,
    sites: foresight::Sites,
    /// A statement has needed the shape of an accumulator before its first multiply.
    needs_foresight: bool,
    /// The tuple that a bare `(0)` indexes.
    deriving: Option<Vec<Int>>,
    /// The output of `print!`.
    printed: String,
}

/// What is known about whether the code in hand runs.
#[derive(Clone, Default)]
struct Path {
    /// It is behind a condition, or in a loop that may not run.
    is_conditional: bool,
    /// It is in a loop or a branch of the host's, or after a `return` there.
    is_avoidable: bool,
    /// The arguments can switch it off for a whole call.
    is_optional: bool,
    /// It never runs.
    is_dead: bool,
    /// The depth of the scope of the innermost loop's body.
    loop_depth: Option<usize>,
    /// The tests of the `&&`, `||` and `?:` that it is an operand of.
    short_circuit: Option<Expr>,
}

impl<'a> Checker<'a> {
    fn new(
        Surroundings { sources, items, macros }: Surroundings<'a>,
        constants: Constants<'a>,
        foreseen: Foresight,
    ) -> Checker<'a> {
        Checker {
            constants,
            needed: BTreeSet::new(),
            sources,
            items,
            macros,
            params: Vec::new(),
            is_unsafe: false,
            hints: Vec::new(),
            tables: Tables::default(),
            errors: Vec::new(),
            scopes: vec![HashMap::new()],
            body: Vec::new(),
            host: host::Host::default(),
            requirements: Vec::new(),
            launches: Vec::new(),
            nest: None,
            path: Path::default(),
            uses: events::Uses::default(),
            has_jumped: false,
            indices: Vec::new(),
            running: Vec::new(),
            families: Vec::new(),
            roaming: Vec::new(),
            hoisted: Vec::new(),
            deriving: None,
            position: None,
            diverted: Vec::new(),
            learned: foreseen.clone(),
            foreseen,
            sites: foresight::Sites::default(),
            needs_foresight: false,
            printed: String::new(),
        }
    }

    fn emit(&mut self, kind: StmtKind, span: Span) {
        let stmt = Stmt::new(kind, span);
        if self.nest.is_some() { self.body.push(stmt) } else { self.emit_on_host(stmt) }
    }

    /// Emits an effect of the expression in hand, which happens only if that is evaluated.
    fn emit_effect(&mut self, kind: StmtKind, span: Span) {
        let kind = match self.path.short_circuit.clone() {
            Some(test) => StmtKind::If {
                test,
                kind: crate::ir::Branch::If,
                then: vec![Stmt::new(kind, span)],
                otherwise: Vec::new(),
            },
            None => kind,
        };
        self.emit(kind, span);
    }

    fn report(&mut self, result: Result<()>) {
        self.errors.extend(result.err().filter(|error| !error.is_echo()));
    }

    /// Runs `check` with its own names and facts, and returns the statements that it emits.
    fn scoped(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Vec<Stmt> {
        let (outer, path, mark) =
            (std::mem::take(&mut self.body), self.path.clone(), self.tables.ranges.mark());
        let definitions = self.host.definitions.len();
        self.scopes.push(HashMap::new());
        let result = check(self);
        self.report(result);
        let depth = self.scopes.len();
        if let Some(span) = self.body.last().map(|last| last.span) {
            self.drain_futures(depth, span);
        }
        self.roaming.retain(|(_, own)| *own < depth);
        self.scopes.pop();
        self.host.definitions.truncate(definitions);
        self.tables.ranges.forget(mark);
        self.path = path;
        std::mem::replace(&mut self.body, outer)
    }

    /// Checks a block that has names of its own. One that only wraps a loop is left out.
    fn block(&mut self, span: Span, check: impl FnOnce(&mut Self) -> Result<()>) {
        let body = self.scoped(check);
        if body.len() == 1 && !body[0].bodies().is_empty() {
            self.body.extend(body)
        } else {
            self.emit(StmtKind::Block(body), span)
        }
    }

    /// Keeps the uses of `name` from adding errors of their own.
    fn poison(&mut self, name: &Name) {
        if let Some(binding) = self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(&name.text)) {
            *binding = Value::Poison;
        }
    }

    fn find(&self, name: &str) -> Option<&Value> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

    fn lookup(&self, name: &str, span: Span) -> Result<Value> {
        match self.find(name) {
            Some(Value::Poison) => Err(Diagnostic::echo()),
            Some(Value::PerElement) => Err(Diagnostic::new(
                span,
                format!(
                    "this statement runs once for each row, before its elements, so it cannot use `{name}`"
                ),
            )
            .help("sum over a row with `reduce_sum`, or give the statement an `apply` of its own")),
            Some(Value::Indices(axes)) => Ok(match &axes[..] {
                [axis] => Value::Int(self.indices[*axis].1.clone()),
                axes => Value::Tuple(axes.iter().map(|axis| self.indices[*axis].1.clone()).collect()),
            }),
            Some(Value::Cell(cell)) => Ok(Value::Scalar(self.load_cell(*cell, span))),
            Some(value) => Ok(value.clone()),
            None if name == "inf" => Ok(Value::Scalar(Expr {
                kind: crate::ir::ExprKind::Float(f64::INFINITY),
                ty: crate::types::Type::F32,
            })),
            None => Err(Diagnostic::new(span, format!("`{name}` is not defined here"))),
        }
    }

    fn bind(&mut self, name: &Name, value: Value) -> Result<()> {
        if name.text == "_" {
            return Ok(());
        }
        let scope = self.scopes.last_mut().expect("the function's scope is always there");
        if scope.contains_key(&name.text) {
            return Err(Diagnostic::new(
                name.span,
                format!("`{}` is already defined in this scope", name.text),
            )
            .help("choose another name, or declare a scalar `mutable` to assign to it"));
        }
        scope.insert(name.text.clone(), value);
        Ok(())
    }

    /// Binds `name` to what `make` gives. If that fails, uses of the name add no further errors.
    fn define(&mut self, name: &Name, make: impl FnOnce(&mut Self) -> Result<Value>) -> Result<()> {
        match make(self) {
            Ok(value) => self.bind(name, value),
            Err(error) => self.bind(name, Value::Poison).and(Err(error)),
        }
    }

    /// The source text at `span`, in backticks.
    fn quote(&self, span: Span) -> String {
        format!("`{}`", self.sources.excerpt(span))
    }
}
