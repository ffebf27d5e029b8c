//! Syntax tree to IR: resolves names, infers shapes and types, and reports what is wrong.
//!
//! The checker runs the program symbolically. Views, tuples and futures exist only here, as
//! [`Value`]s; statements come out with them resolved.

mod copy;
mod declare;
mod events;
mod expr;
mod function;
mod mma;
mod operators;
mod parallel;
mod require;
mod stmt;
mod value;
mod views;

use std::collections::HashMap;

pub(crate) use function::check;
use parallel::Nest;
use value::Value;

use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Expr, Launch, Requirement, Stmt, StmtKind, Tables};
use crate::source::{Sources, Span};
use crate::syntax::ast::Name;

struct Checker<'a> {
    sources: &'a Sources,
    tables: Tables,
    errors: Vec<Diagnostic>,
    scopes: Vec<HashMap<String, Value>>,
    /// The statements of the block being checked. On the host these are the scalar definitions so
    /// far, which every launch repeats.
    body: Vec<Stmt>,
    /// The entry checks of the launch being checked, or on the host those of the function.
    requirements: Vec<Requirement>,
    launches: Vec<Launch>,
    /// `None` on the host.
    nest: Option<Nest>,
    path: Path,
    uses: events::Uses,
}

/// What is known about whether the code in hand runs.
#[derive(Clone, Default)]
struct Path {
    /// It is behind a condition, or in a loop that may not run.
    is_conditional: bool,
    /// It never runs.
    is_dead: bool,
    /// The tests of the `&&`, `||` and `?:` that it is an operand of.
    short_circuit: Option<Expr>,
}

impl<'a> Checker<'a> {
    fn new(sources: &'a Sources) -> Checker<'a> {
        Checker {
            sources,
            tables: Tables::default(),
            errors: Vec::new(),
            scopes: vec![HashMap::new()],
            body: Vec::new(),
            requirements: Vec::new(),
            launches: Vec::new(),
            nest: None,
            path: Path::default(),
            uses: events::Uses::default(),
        }
    }

    fn emit(&mut self, kind: StmtKind, span: Span) {
        self.body.push(Stmt::new(kind, span));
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
        self.scopes.push(HashMap::new());
        let result = check(self);
        self.report(result);
        self.scopes.pop();
        self.tables.ranges.forget(mark);
        self.path = path;
        std::mem::replace(&mut self.body, outer)
    }

    fn find(&self, name: &str) -> Option<&Value> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

    fn lookup(&self, name: &str, span: Span) -> Result<Value> {
        match self.find(name) {
            Some(Value::Poison) => Err(Diagnostic::echo()),
            Some(value) => Ok(value.clone()),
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
