//! The syntax tree of a call of an inline function. Each call holds its own copy of the function.

use super::ast::{Expr, ExprKind, Name, Stmt, StmtKind};
use crate::base::source::Span;
use crate::base::types::Type;

#[derive(Clone, Debug)]
pub(crate) struct InlinedCall {
    pub name: Name,
    /// One for each parameter.
    pub args: Vec<Expr>,
    /// `None` if the function has an error, which the parser has reported.
    pub function: Option<InlineFunction>,
}

#[derive(Clone, Debug)]
pub(crate) struct InlineFunction {
    /// `None` if it returns nothing.
    pub result: Option<Pattern>,
    pub params: Vec<InlineParam>,
    /// The names that the shapes of the parameters introduce. Name resolution finds them.
    pub extents: Vec<Name>,
    pub body: Vec<Stmt>,
    /// It only defines names, chooses and returns, so it could be written as one expression that has no effect.
    pub is_formula: bool,
    /// It has a `return` that is not its last statement.
    pub returns_early: bool,
    /// It has a `parallel`, or calls a function that has.
    pub has_parallel: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct InlineParam {
    pub pattern: Pattern,
    pub is_reference: bool,
    pub name: Name,
}

/// The values that a parameter takes, or that a function returns.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum PatternKind {
    /// `auto`
    Any,
    Number(Type),
    /// `f32 [M, N]`
    View(Type, Vec<Expr>),
    /// `frag f32 [M, N]`
    Tile(Type, Vec<Expr>),
    /// `auto [M, N]`, which is a view or a tile of any element type.
    Shaped(Vec<Expr>),
}

impl Pattern {
    pub fn shape(&self) -> Option<&Vec<Expr>> {
        match &self.kind {
            PatternKind::View(_, shape) | PatternKind::Tile(_, shape) | PatternKind::Shaped(shape) => {
                Some(shape)
            }
            PatternKind::Any | PatternKind::Number(_) => None,
        }
    }

    pub fn shape_mut(&mut self) -> Option<&mut Vec<Expr>> {
        match &mut self.kind {
            PatternKind::View(_, shape) | PatternKind::Tile(_, shape) | PatternKind::Shaped(shape) => {
                Some(shape)
            }
            PatternKind::Any | PatternKind::Number(_) => None,
        }
    }
}

impl InlinedCall {
    /// Each parameter with its argument.
    pub fn arguments(&self) -> impl Iterator<Item = (&InlineParam, &Expr)> {
        self.function.iter().flat_map(|function| function.params.iter().zip(&self.args))
    }

    /// The arguments that the function can assign to.
    pub fn references(&self) -> impl Iterator<Item = &Expr> {
        self.arguments().filter(|(param, _)| param.is_reference).map(|(_, arg)| arg)
    }

    pub fn is_formula(&self) -> bool {
        self.function.as_ref().is_none_or(|function| function.is_formula)
    }
}

impl InlineFunction {
    /// The type of its result, if it is declared to return a number.
    pub fn number_type(&self) -> Option<Type> {
        if let PatternKind::Number(ty) = self.result.as_ref()?.kind { Some(ty) } else { None }
    }

    /// The value of its last `return` that has one.
    pub fn returned(&self) -> Option<&Expr> {
        fn last(body: &[Stmt]) -> Option<&Expr> {
            body.iter().rev().find_map(|stmt| match &stmt.kind {
                StmtKind::Return(value) => value.as_ref(),
                _ => stmt.bodies().into_iter().rev().find_map(last),
            })
        }
        last(&self.body)
    }
}

impl Expr {
    pub fn as_inlined(&self) -> Option<&InlinedCall> {
        if let ExprKind::Inlined(call) = &self.kind { Some(call) } else { None }
    }
}

impl Stmt {
    /// The calls of inline functions in [`Stmt::exprs`], and in the value of a `return`.
    pub fn calls(&self) -> Vec<&InlinedCall> {
        fn collect<'e>(expr: &'e Expr, calls: &mut Vec<&'e InlinedCall>) {
            for operand in expr.operands() {
                collect(operand, calls);
            }
            calls.extend(expr.as_inlined());
        }
        let mut calls = Vec::new();
        let returned = if let StmtKind::Return(value) = &self.kind { value.as_ref() } else { None };
        for expr in self.exprs().into_iter().chain(returned) {
            collect(expr, &mut calls);
        }
        calls
    }

    /// As [`Stmt::any`], with the statements of the functions that it calls.
    pub fn any_inlined(&self, test: &mut dyn FnMut(&Stmt) -> bool) -> bool {
        self.any(&mut |stmt| {
            let functions = stmt.calls().into_iter().filter_map(|call| call.function.as_ref());
            test(stmt) || functions.flat_map(|function| &function.body).any(|inner| inner.any_inlined(test))
        })
    }

    /// Whether it is a statement that the host can run, and calls a function that has a `parallel`.
    pub fn calls_parallel(&self) -> bool {
        use StmtKind::*;
        let is_for_host = match &self.kind {
            Effect(value) => value.as_inlined().is_some(),
            Declare(_) | Define { .. } | Assign { .. } | Return(_) | If { .. } | While { .. } => true,
            _ => false,
        };
        is_for_host
            && self.calls().iter().flat_map(|call| &call.function).any(|function| function.has_parallel)
    }
}
