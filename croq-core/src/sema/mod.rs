//! Syntax tree to IR: resolves names, infers shapes and types, and reports what is wrong.
//!
//! The checker runs the program symbolically. Views, tuples and futures exist only here, as
//! [`Value`]s; statements come out with them resolved.

mod apply;
mod asm;
mod barriers;
mod bounds;
mod builtins;
mod callees;
mod copy;
mod cpp_calls;
mod declare;
mod events;
mod expr;
mod frag;
mod function;
mod futures;
mod host_code;
mod inference;
mod inline_cpp;
mod lookahead;
mod loops;
mod mma;
mod multiply;
mod names;
mod operands;
mod operators;
mod parallel;
mod pending_copies;
mod recovery;
mod require;
mod reshape;
mod result;
mod select;
mod shadowing;
mod stmt;
mod value;
mod views;

use std::collections::{BTreeSet, HashMap, HashSet};

pub(crate) use callees::Callees;
pub(crate) use function::{check, outline};
use inference::InferredDecls;
use parallel::Nest;
use value::Int;

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Sources, Span};
use crate::ir::{Accumulator, Buffer, Expr, Id, Launch, Requirement, Stmt, StmtKind, Tables};

/// What a function sees of the text around it.
#[derive(Clone, Copy)]
pub(crate) struct SourceContext<'a> {
    pub sources: &'a Sources,
    pub callees: &'a Callees<'a>,
    pub macros: &'a HashSet<String>,
}

/// Extents and `int` arguments, by name, that this compilation takes as constants.
#[derive(Clone, Copy)]
pub(crate) struct Constants<'a> {
    pub values: &'a [(String, i64)],
    /// The values of the parameters of `#[tune]`.
    pub settings: &'a [(String, i64)],
    /// They are stand-ins, so a rule that they break is no error.
    pub is_probe: bool,
}

struct Checker<'a> {
    constants: Constants<'a>,
    /// The host values that a statement has needed as constants.
    needed: BTreeSet<String>,
    sources: &'a Sources,
    callees: &'a Callees<'a>,
    macros: &'a HashSet<String>,
    /// The tensor parameters.
    params: Vec<Id<Buffer>>,
    is_unsafe: bool,
    hints: Vec<String>,
    tables: Tables,
    errors: Vec<Diagnostic>,
    /// Where rules fail whatever the arguments are.
    disproved: Vec<Span>,
    guards: bounds::Guards,
    /// A statement has been skipped for a syntax error.
    is_incomplete: bool,
    /// How many blocks have been checked.
    blocks: usize,
    scopes: Vec<names::Scope>,
    shadowing: shadowing::Shadowing,
    /// Where the names of the scopes that have ended were defined.
    ended: HashMap<String, Span>,
    pending_copies: Vec<pending_copies::PendingCopy>,
    /// Those that the statement in hand reaches through a roaming future.
    early_data: Vec<pending_copies::PendingCopy>,
    /// The statements of the block being checked.
    body: Vec<Stmt>,
    host: host_code::Host,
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
    families: Vec<futures::RotationGroup>,
    /// The roaming futures in scope, each with the depth of its scope.
    roaming: Vec<(futures::DynamicFuture, usize)>,
    /// Declarations for the top of the launch being checked.
    hoisted: Vec<Stmt>,
    position: Option<apply::Position>,
    /// Accumulators whose products go to a temporary until their `mma.scale`.
    diverted: Vec<[Id<Accumulator>; 2]>,
    /// What earlier runs have found, and that with what this one has.
    foreseen: InferredDecls,
    learned: InferredDecls,
    sites: inference::Sites,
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
    /// That of the innermost loop in which a condition leads here.
    turn_depth: usize,
    /// That of the innermost loop's body, at whatever level.
    any_loop_depth: usize,
    /// The variable of that loop.
    innermost_loop: Option<crate::base::sym::Var>,
    /// That loop is inside a launch.
    is_in_device_loop: bool,
    /// The tests of the `&&`, `||` and `?:` that it is an operand of.
    short_circuit: Option<Expr>,
}

impl<'a> Checker<'a> {
    fn new(
        SourceContext { sources, callees, macros }: SourceContext<'a>,
        constants: Constants<'a>,
        foreseen: InferredDecls,
    ) -> Checker<'a> {
        Checker {
            constants,
            needed: BTreeSet::new(),
            sources,
            callees,
            macros,
            params: Vec::new(),
            is_unsafe: false,
            hints: Vec::new(),
            tables: Tables::default(),
            errors: Vec::new(),
            disproved: Vec::new(),
            guards: bounds::Guards::default(),
            is_incomplete: false,
            blocks: 0,
            scopes: vec![HashMap::new()],
            shadowing: shadowing::Shadowing::default(),
            ended: HashMap::new(),
            pending_copies: Vec::new(),
            early_data: Vec::new(),
            body: Vec::new(),
            host: host_code::Host::default(),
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
            sites: inference::Sites::default(),
            needs_foresight: false,
            printed: String::new(),
        }
    }

    fn emit(&mut self, kind: StmtKind, span: Span) {
        let stmt = Stmt::new(kind, span);
        self.check_reads(&stmt);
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
        let error = result.err().filter(|error| !error.is_echo()).map(|error| self.with_origins(error));
        self.errors.extend(error);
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
        self.forget_pending_copies_from(depth);
        let names = self.scopes.pop().unwrap_or_default();
        self.shadowing.leave_scope(self.scopes.len(), names.keys());
        self.ended.extend(names.into_iter().map(|(name, (_, span))| (name, span)));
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
}
