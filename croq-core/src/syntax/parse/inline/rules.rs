//! What follows from the text of an inline function, whatever it is called with.

use crate::base::diagnostic::Diagnostic;
use crate::base::machine::Jump;
use crate::syntax::ast::{Expr, ExprKind, Name, Stmt, StmtKind};
use crate::syntax::inlined::InlineFunction;

/// The builtins that are statements in the generated code start with one of these.
const WITH_EFFECTS: [&str; 4] = ["__atomic", "__bar_", "__shuffle", "__ballot"];

/// What stands around a statement, within its function.
#[derive(Clone, Copy, Default)]
struct Around {
    is_in_loop: bool,
    /// The innermost `parallel` or `apply`.
    level: Option<&'static str>,
}

/// Reports each jump that has no place to go, and a result that may be missing.
pub(super) fn check(name: &Name, function: &InlineFunction, errors: &mut Vec<Diagnostic>) {
    check_jumps(&function.body, Around::default(), name, function, errors);
    if let Some(result) = &function.result
        && !always_leaves(&function.body)
        && errors.is_empty()
    {
        let message = format!("`{}` is declared to return this, but may end without a `return`", name.text);
        errors.push(Diagnostic::new(result.span, message).help("add one at its end, or declare it `void`"));
    }
}

fn check_jumps(
    body: &[Stmt],
    around: Around,
    name: &Name,
    function: &InlineFunction,
    errors: &mut Vec<Diagnostic>,
) {
    for stmt in body {
        let mut refuse =
            |message: String, help: &str| errors.push(Diagnostic::new(stmt.span, message).help(help));
        let mut inside = around;
        match (&stmt.kind, around.level) {
            (StmtKind::Return(_), Some(level)) => refuse(
                format!("`return` cannot leave the `{level}` that it stands in"),
                "put what it is to skip under an `if`",
            ),
            (StmtKind::Return(Some(_)), _) if function.result.is_none() => refuse(
                format!("`{}` is declared `void`, but this returns a value", name.text),
                "declare it `auto`",
            ),
            (StmtKind::Return(None), _) if function.result.is_some() => {
                refuse(format!("`{}` has a result, but this returns none", name.text), "give it a value")
            }
            (StmtKind::Jump(Jump::Break | Jump::Continue), _) if !around.is_in_loop => refuse(
                format!("this is outside any loop of `{}`", name.text),
                "to leave the function, write `return`",
            ),
            (StmtKind::Foreach(_) | StmtKind::While { .. }, _) => inside.is_in_loop = true,
            (StmtKind::Parallel(_), _) => inside.level = Some("parallel"),
            (StmtKind::Apply { .. }, _) => inside.level = Some("apply"),
            _ => {}
        }
        for inner in stmt.bodies() {
            check_jumps(inner, inside, name, function, errors);
        }
    }
}

/// Whether no path comes to the end of `body`.
fn always_leaves(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match &stmt.kind {
        StmtKind::Return(_) | StmtKind::Jump(Jump::Exit) => true,
        StmtKind::If { then, otherwise, .. } => always_leaves(then) && always_leaves(otherwise),
        StmtKind::Block(body) | StmtKind::With { body, .. } => always_leaves(body),
        StmtKind::While { test, body } => {
            matches!(test.kind, ExprKind::Bool(true) | ExprKind::Int(1.., _)) && !has_break(body)
        }
        _ => false,
    })
}

/// Whether `body` has a `break` of the loop around it.
fn has_break(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match stmt.kind {
        StmtKind::Jump(jump) => jump == Jump::Break,
        StmtKind::Foreach(_) | StmtKind::While { .. } => false,
        _ => stmt.bodies().into_iter().any(has_break),
    })
}

/// See [`InlineFunction::is_formula`].
pub(super) fn is_formula(function: &InlineFunction) -> bool {
    let is_by_value = function.params.iter().all(|param| !param.is_reference);
    // Only numbers can be the arms of a choice.
    let may_choose = function.number_type().is_some();
    is_by_value
        && (may_choose || !function.returns_early)
        && yields_value(&function.body, function.returns_early)
}

/// Whether `body` is definitions and branches that return, followed by a `return` or by a branch whose arms both do.
fn yields_value(body: &[Stmt], is_choice: bool) -> bool {
    let Some((last, before)) = body.split_last() else { return false };
    let is_pure = |expr: &Expr| -> bool { !expr.any(&mut |part| !is_pure_operation(part, is_choice)) };
    let is_step = |stmt: &Stmt| -> bool {
        match &stmt.kind {
            StmtKind::Assign { target, op: None, value } => target.as_name().is_some() && is_pure(value),
            StmtKind::If { test, then, otherwise } => {
                otherwise.is_empty() && is_pure(test) && yields_value(then, is_choice)
            }
            _ => false,
        }
    };
    before.iter().all(is_step)
        && match &last.kind {
            StmtKind::Return(Some(value)) => is_pure(value),
            StmtKind::If { test, then, otherwise } => {
                is_pure(test) && yields_value(then, is_choice) && yields_value(otherwise, is_choice)
            }
            _ => false,
        }
}

/// Whether `expr` has no effect, apart from those of its operands. A choice has no operation on tiles either.
fn is_pure_operation(expr: &Expr, is_choice: bool) -> bool {
    use ExprKind::*;
    match &expr.kind {
        Inlined(call) => call.is_formula(),
        Call(callee, _) => match &callee.kind {
            Name(name) => {
                name.text != "select" && !WITH_EFFECTS.iter().any(|start| name.text.starts_with(start))
            }
            Member(_, method) if is_choice => matches!(method.text.as_str(), "at" | "span"),
            Member(_, method) => method.text != "store",
            _ => true,
        },
        Int(..) | Float(..) | Bool(_) | Position(_) | Name(_) | Bound(_) | Tuple(_) | Strided(..) => true,
        BitCast(..) | Nibbles { .. } => true,
        Compose(..) | Count(_) | Unary(..) | Binary(..) | Select(..) | Convert(..) | Member(..)
        | Subscript(..) => true,
        _ => false,
    }
}
