//! Calls of inline functions.
//!
//! ```text
//! __co__ inline f32 silu(f32 v) { return v * __sigmoid(v); }
//! y.at(i) = silu(x.at(i));                   let v = x[i]
//!                                            y[i] = v * sigmoid(v)
//! ```
//!
//! The statements of the function go where the call stands, with no scope around them, so the passes see what they
//! would if it were written out there. Only a call under `&&`, `||` or `?:` and an early `return` add branches.

mod arguments;
mod early_returns;
mod on_tiles;
mod results;

use std::collections::BTreeMap;

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::ir::{BinaryOp, Branch, Expr, ExprKind, Id, Scalar, StmtKind};
use crate::syntax::ast;
use crate::syntax::ast::StmtKind as Form;
use crate::syntax::inlined::{InlineFunction, InlinedCall, Pattern};

/// What sema keeps about the calls around the current statement.
#[derive(Default)]
pub(super) struct Calls {
    /// The calls of functions that return early, innermost last.
    frames: Vec<Frame>,
    /// The calls in the current statement on whole tiles that have been made ahead of it, with their results.
    made_ahead: Vec<(Span, Value)>,
    /// A call in the current statement may change what its other operands read.
    pub may_have_effects: bool,
    /// Only the shapes of expressions are wanted, so no function's statements are checked.
    pub is_previewing: bool,
}

struct Frame {
    callee: Callee,
    /// The depth of the scope of the function's body.
    depth: usize,
    /// The value of each `return` so far, by the scalar that marks its place in the IR.
    returns: BTreeMap<Id<Scalar>, Option<(Value, Span)>>,
}

/// What a `return` needs to know about its function.
#[derive(Clone)]
struct Callee {
    name: String,
    result: Option<Pattern>,
}

impl Checker<'_> {
    /// Notes the calls of `stmt`, which is about to be checked.
    pub(super) fn note_calls(&mut self, stmt: Option<&ast::Stmt>) {
        self.calls.may_have_effects = !self.context.sources.calls.is_empty()
            && stmt.is_some_and(|stmt| stmt.calls().iter().any(|call| !call.is_formula()));
    }

    /// Checks a call whose value is used.
    pub(super) fn inlined_value(&mut self, call: &InlinedCall, span: Span) -> Result<Value> {
        if let Some(at) = self.calls.made_ahead.iter().position(|(made, _)| *made == span) {
            return Ok(self.calls.made_ahead.remove(at).1);
        }
        if call.function.as_ref().is_some_and(|function| function.result.is_none()) {
            return Err(Error::new(
                span,
                format!("`{}` returns nothing, so this has no value", call.name.text),
            )
            .help("make the call a statement of its own"));
        }
        self.inlined_call(call, span)?.ok_or(Error::Reported)
    }

    /// Checks a call that is a statement.
    pub(super) fn inlined_statement(&mut self, call: &InlinedCall, span: Span) -> Result<()> {
        self.inlined_call(call, span)?;
        if call.is_formula() && !call.args.iter().any(ast::Expr::has_effect) {
            return Err(
                Error::new(span, "the value of this is not used").help("give it a name, as in `v = ..`")
            );
        }
        Ok(())
    }

    fn inlined_call(&mut self, call: &InlinedCall, span: Span) -> Result<Option<Value>> {
        // The name has a definition only to hold an error.
        if call.name.def.is_some() {
            self.lookup(&call.name)?;
        }
        let Some(function) = &call.function else {
            self.diagnostics.has_syntax_error = true;
            return Err(Error::Reported);
        };
        if self.calls.is_previewing {
            return self.preview_result(function).map(Some);
        }
        let name = &call.name.text;
        if function.has_parallel && self.nest().is_some_and(|nest| nest.is_implicit) {
            return Err(Error::new(
                span,
                format!("`{name}` has a `parallel`, which cannot start inside this statement"),
            )
            .help("call it in a statement of its own, and give its result a name"));
        }
        let first_stmt = self.launch.as_ref().map_or(0, |launch| launch.body.len());
        let result = match self.path.short_circuit.clone() {
            Some(test) if !function.is_formula => self.call_if(test, call, function, span)?,
            _ => self.expand(call, function, span)?,
        };
        self.check_call_on_elements(name, first_stmt, span).map(|()| result)
    }

    /// The value that stands in for the result of `function`, whose definitions have stand-ins.
    fn preview_result(&mut self, function: &InlineFunction) -> Result<Value> {
        if function.returns_early && function.number_type().is_some() {
            let [least, greatest] = [i32::MIN, i32::MAX].map(Sym::from);
            let var = self.tables.ranges.declare("result", Origin::Opaque, &least, &greatest);
            return Ok(Value::Int(Sym::from(var).into()));
        }
        self.value(function.returned().ok_or(Error::Reported)?)
    }

    /// Checks a call that is made only where `test` holds.
    fn call_if(
        &mut self,
        test: Expr,
        call: &InlinedCall,
        function: &InlineFunction,
        span: Span,
    ) -> Result<Option<Value>> {
        let name = &call.name.text;
        if self.is_on_host() {
            let message = format!(
                "`{name}` has statements, which cannot run under `&&`, `||` or `?:` outside `parallel`"
            );
            return Err(
                Error::new(span, message).help("call it under an `if`, or give its result a name first")
            );
        }
        let first_var = self.tables.ranges.next_var();
        let mut outcome = Err(Error::Reported);
        let mut then = self.scoped(|checker| {
            checker.path.short_circuit = None;
            outcome = checker.expand(call, function, span);
            Ok(())
        });
        let value = outcome?.ok_or(Error::Reported)?;
        if then.is_empty() {
            return Ok(Some(value));
        }
        if !results::is_assignable(&value) {
            let message = format!(
                "`{name}` has statements, so under `&&`, `||` or `?:` it can only return a number or a tile"
            );
            return Err(
                Error::new(span, message).help("call it under an `if`, or give its result a name first")
            );
        }
        let mut variable = self.result_variable(name, vec![(value, span)], first_var, span)?;
        then.append(&mut variable.assignments[0]);
        self.emit(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span);
        Ok(Some(self.read_result(name, variable, span)))
    }

    /// Binds the arguments and checks the body, whose statements go where the call stands.
    fn expand(&mut self, call: &InlinedCall, function: &InlineFunction, span: Span) -> Result<Option<Value>> {
        let callee = Callee { name: call.name.text.clone(), result: function.result.clone() };
        let first_tile = self.tables.accumulators.len();
        self.bind_arguments(call, function)?;

        // These belong to the caller's statement, which goes on after the function's.
        let mentions = std::mem::take(&mut self.bindings.mentions);
        let subscripted_tuple = self.bindings.subscripted_tuple.take();
        let blocks_checked = self.function.blocks_checked;
        let may_have_effects = self.calls.may_have_effects;
        let outcome = self.function_body(function, &callee, span);
        self.calls.may_have_effects = may_have_effects;
        self.function.blocks_checked = blocks_checked;
        self.bindings.subscripted_tuple = subscripted_tuple;
        // An error in the returned value is about the names that it has mentioned.
        self.bindings.mentions.extend(mentions);

        let Some(value) = outcome? else { return Ok(None) };
        self.detached(value, call, first_tile, span).map(Some)
    }

    fn function_body(
        &mut self,
        function: &InlineFunction,
        callee: &Callee,
        span: Span,
    ) -> Result<Option<Value>> {
        if function.returns_early && function.is_formula {
            return self.choice(&function.body, callee).map(|value| Some(value.into()));
        }
        // What its C++ declares must not meet what the caller's does, or another call's.
        let has_cpp = function.body.iter().any(|stmt| matches!(stmt.kind, Form::Cpp(_)));
        if function.returns_early || (has_cpp && self.is_in_launch()) {
            return self.body_in_scope(function, callee, has_cpp, span);
        }
        let (body, returned) = match function.body.split_last() {
            Some((ast::Stmt { kind: Form::Return(value), .. }, body)) => (body, value.as_ref()),
            _ => (&function.body[..], None),
        };
        self.stmts(body)?;
        self.bindings.mentions.clear();
        self.note_calls(function.body.last());
        match (returned, function.number_type()) {
            (Some(value), _) => self.returned_value(value, callee).map(Some),
            // It ends in a `yield`, or in a loop that has no end.
            (None, Some(ty)) => Ok(Some(Value::Scalar(Expr::from(Sym::default()).cast(ty)))),
            (None, None) if function.result.is_some() => Err(never_returns(callee, span)),
            (None, None) => Ok(None),
        }
    }

    /// The value of a formula that returns early. `if (c) return a; return b;` is `c ? a : b`.
    fn choice(&mut self, body: &[ast::Stmt], callee: &Callee) -> Result<Expr> {
        let count = body.iter().take_while(|stmt| !stmt.may_return()).count();
        self.stmts(&body[..count])?;
        let span = body[count].span;
        let (test, then, otherwise) = match &body[count].kind {
            Form::If { test, then, otherwise } if otherwise.is_empty() => (test, then, &body[count + 1..]),
            Form::If { test, then, otherwise } => (test, then, &otherwise[..]),
            Form::Return(Some(value)) => {
                let returned = self.returned_value(value, callee)?;
                return self.scalar_of(returned, value.span);
            }
            _ => unreachable!("a formula returns a value, or branches"),
        };
        let test = self.condition(test)?;
        let yes = self.only_if(&test, true, |checker| checker.choice(then, callee))?;
        let no = self.only_if(&test, false, |checker| checker.choice(otherwise, callee))?;
        Ok(match (test.integer(), self.choose_index(&test, &yes, &no, span)?) {
            (Some(0), _) => no,
            (Some(_), _) => yes,
            (None, Some(index)) => index.into(),
            (None, None) => {
                let arms = [self.as_data(yes, span)?, self.as_data(no, span)?];
                let ty = arms[0].ty.max(arms[1].ty);
                let [yes, no] = arms.map(|arm| arm.to(ty));
                Expr::select(test, yes, no)
            }
        })
    }

    /// `test`, made to keep its value whatever the operands that it guards assign.
    pub(super) fn pinned_condition(&mut self, test: Expr, span: Span) -> Expr {
        let conjuncts = test.conjuncts();
        let steady: Vec<Expr> =
            conjuncts.iter().filter(|part| !self.reads_state(part)).map(|&part| part.clone()).collect();
        if steady.len() == conjuncts.len() {
            return test;
        }
        let pinned = self.snapshot("condition", self.if_evaluated(test), span);
        // These add nothing to the test, but bounds are proved from them.
        steady.into_iter().fold(pinned, |all, part| Expr::test(all, BinaryOp::And, part))
    }

    /// Whether `value` reads anything that a statement can change.
    fn reads_state(&self, value: &Expr) -> bool {
        let mut reads = false;
        value.walk(&mut |part| match part.kind {
            ExprKind::Scalar(id) => reads |= self.tables.scalars[id].is_mutable,
            ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Element(_) => reads = true,
            _ => {}
        });
        reads
    }
}

fn never_returns(callee: &Callee, span: Span) -> Error {
    Error::new(span, format!("`{}` never comes to a `return`, so this has no value", callee.name))
        .help("declare it `void`")
}
