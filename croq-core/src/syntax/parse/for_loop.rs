//! C's `for`, which becomes a `foreach` if it counts upwards in even steps, and otherwise a `while`.
//!
//! ```text
//! for (int i = t; i < N; i += 256) ..       with i in N foreach i(t::256) ..
//! for (int d = 16; d > 0; d /= 2) ..        { mutable int d = 16; while (d > 0) { ..; d /= 2; } }
//! ```
//!
//! The index of a `foreach` is exact, so its bounds can be proved.

use std::collections::HashSet;

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::machine::Jump;
use crate::base::operators::{BinaryOp, UnaryOp};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::syntax::ast::{
    Declaration, Declarator, Domain, Expr, ExprKind, Foreach, Indices, Name, Stmt, StmtKind, TypeSpec,
};
use crate::syntax::lex::{Kind, Token, lex};

/// The three parts between the parentheses.
struct Header {
    start: Option<Stmt>,
    test: Option<Expr>,
    steps: Vec<Stmt>,
    span: Span,
}

/// A loop whose `index` runs from `first` to below `end`.
struct Counted {
    index: Name,
    first: Expr,
    end: Expr,
    step: Expr,
}

impl Parser {
    /// The rest of a `for` that has begun at `start`.
    pub(super) fn for_loop(&mut self, start: Span) -> Result<Stmt> {
        let header = self.for_header(start)?;
        let first_token = self.at;
        let first_reference = self.inlining.referenced.len();
        // The statements that it becomes are nested this much deeper.
        self.deepen()?;
        self.deepen()?;
        let body = self.body()?;
        let mut changed = assigned_names(&self.tokens[first_token..self.at], !self.intrinsics.is_empty());
        changed.extend(self.inlining.referenced[first_reference..].iter().map(String::as_str));
        // Two of these may stand for one number, or for an element that the loop writes.
        changed.extend(self.inlining.reference_params.iter().flatten().map(String::as_str));
        Ok(match counted(&header, &changed) {
            Some(counted) => counted_loop(counted, body, header.span),
            None => general_loop(header, body),
        })
    }

    /// The text after the `#pragma unroll` that stands here, if one does.
    pub(super) fn unroll_pragma(&self) -> Option<&str> {
        self.peek().text.strip_prefix("#pragma unroll").filter(|_| self.peek().kind == Kind::Directive)
    }

    /// A loop after its `#pragma unroll`, which is the hint `: unroll`.
    pub(super) fn unrolled_loop(&mut self) -> Result<Stmt> {
        let span = self.peek().span;
        let tokens = lex(self.unroll_pragma().unwrap_or_default(), span.file);
        let mut parser = Parser::new(tokens.into_iter().map(|token| Token { span, ..token }).collect(), span);
        let factor = (parser.peek().kind != Kind::End).then(|| parser.expr()).transpose()?;
        if parser.peek().kind != Kind::End {
            return Err(parser.expected("the end of the line"));
        }
        self.errors.append(&mut parser.errors);
        self.bump();
        let is_for = self.peek().is("for");
        let mut stmt = self.stmt()?;
        let kind = match &mut stmt.kind {
            StmtKind::With { body, .. } if is_for => &mut body[0].kind,
            other => other,
        };
        match kind {
            StmtKind::Foreach(Foreach { unroll: unset @ None, .. }) => *unset = Some(factor),
            _ => {
                let message =
                    "`#pragma unroll` stands once before a `foreach`, or a `for` that counts upwards";
                let help = "remove it; the CUDA compiler unrolls other short loops by itself";
                self.errors.push(Diagnostic::new(span, message).help(help));
            }
        }
        Ok(stmt)
    }

    fn for_header(&mut self, start: Span) -> Result<Header> {
        self.expect("(")?;
        let first = if self.peek().is(";") { None } else { Some(self.for_start()?) };
        self.expect(";")?;
        let test = if self.peek().is(";") { None } else { Some(self.expr()?) };
        self.expect(";")?;
        let steps = self.list(")", Parser::for_step)?;
        Ok(Header { start: first, test, steps, span: self.since(start) })
    }

    /// A declaration, whose names are all mutable, or an assignment.
    fn for_start(&mut self) -> Result<Stmt> {
        let start = self.peek().span;
        let is_untyped = self.eat("auto") || (self.eat("mutable") && self.peek_type().is_none());
        if !is_untyped && self.peek_type().is_none() {
            return self.for_step();
        }
        let ty = if is_untyped { None } else { Some(self.type_spec()?) };
        let items = self.separated(Parser::declarator)?;
        let kind = StmtKind::Declare(Declaration { space: None, is_mutable: true, table: None, ty, items });
        Ok(Stmt { kind, span: self.since(start) })
    }

    fn for_step(&mut self) -> Result<Stmt> {
        let start = self.peek().span;
        let kind = self.assignment()?;
        Ok(Stmt { kind, span: self.since(start) })
    }
}

/// The names that the statements made of `tokens` may assign to. C++ may assign to any that it is given.
fn assigned_names(tokens: &[Token], has_intrinsics: bool) -> HashSet<&str> {
    let has_cpp = has_intrinsics || super::item::mentions_raw_code(tokens);
    let is_step = |token: &Token| -> bool { token.is("++") || token.is("--") };
    let is_assignment = |token: &Token| -> bool {
        let is_comparison = ["==", "!=", "<=", ">="].iter().any(|symbol| token.is(symbol));
        is_step(token) || (token.kind == Kind::Punct && token.text.ends_with('=') && !is_comparison)
    };
    let mut names = HashSet::new();
    for (at, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Text if has_cpp => {
                names.extend(token.text.split(|c: char| !c.is_alphanumeric() && c != '_'))
            }
            Kind::Name => {
                // The target may stand in parentheses, as in `(i) += 1`, which `x.at(i) += 1` must not be taken for.
                let opening = tokens[..at].iter().rev().take_while(|token| token.is("(")).count();
                let before = tokens[..at - opening].last();
                let is_argument = before.is_some_and(|token| token.kind == Kind::Name && !token.is("else"));
                let enclosing = opening.saturating_sub(is_argument.into());
                let closing =
                    tokens[at + 1..].iter().take(enclosing).take_while(|token| token.is(")")).count();
                if has_cpp
                    || before.is_some_and(is_step)
                    || tokens.get(at + 1 + closing).is_some_and(is_assignment)
                {
                    names.insert(&*token.text);
                }
            }
            _ => {}
        }
    }
    names
}

/// The loop as a count, if its body changes neither its index nor its bound and its step.
fn counted(header: &Header, changed: &HashSet<&str>) -> Option<Counted> {
    let StmtKind::Declare(Declaration { ty: Some(ty), items, .. }) = &header.start.as_ref()?.kind else {
        return None;
    };
    let TypeSpec { element: Type::S32 | Type::S64, shape: None, .. } = ty else { return None };
    let [Declarator { name: index, slots, value: Some(first) }] = &items[..] else { return None };
    let one = Expr { kind: ExprKind::Int(1, None), span: header.span };
    let end = match &header.test.as_ref()?.kind {
        ExprKind::Binary(BinaryOp::Less, left, end) if left.is_name(&index.text) => (**end).clone(),
        ExprKind::Binary(BinaryOp::LessEqual, left, last) if left.is_name(&index.text) => {
            Expr { kind: ExprKind::Binary(BinaryOp::Add, last.clone(), one.clone().into()), span: last.span }
        }
        _ => return None,
    };
    let [Stmt { kind: only_step, .. }] = &header.steps[..] else { return None };
    let step = match only_step {
        StmtKind::Assign { target, op: Some(BinaryOp::Add), value } if target.is_name(&index.text) => {
            value.clone()
        }
        StmtKind::Effect(Expr { kind: ExprKind::Step { target, op: BinaryOp::Add, .. }, .. })
            if target.is_name(&index.text) =>
        {
            one
        }
        _ => return None,
    };
    let mut may_change = |part: &Expr| -> bool {
        match &part.kind {
            ExprKind::Name(name) | ExprKind::Bound(name) => {
                name.text == index.text || changed.contains(&*name.text)
            }
            ExprKind::Member(_, member) => member.text != "span",
            ExprKind::Int(..) | ExprKind::Position(_) | ExprKind::Count(_) | ExprKind::Call(..) => false,
            ExprKind::Binary(..) | ExprKind::Compose(..) | ExprKind::Select(..) => false,
            _ => true,
        }
    };
    let is_fixed = !end.any(&mut may_change) && !step.any(&mut may_change);
    let is_apart = !first.has_effect() && !first.any(&mut |part| part.is_name(&index.text));
    let is_counted = is_fixed && is_apart && slots.is_empty() && !changed.contains(&*index.text);
    is_counted.then(|| Counted { index: index.clone(), first: first.clone(), end, step })
}

fn counted_loop(Counted { index, first, end, step }: Counted, body: Vec<Stmt>, span: Span) -> Stmt {
    let domain =
        Domain::Bound { alias: None, index: index.clone(), range: [Some(first), None, Some(step)].into() };
    let foreach =
        Stmt { kind: StmtKind::Foreach(Foreach { domain, unroll: None, stages: None, body }), span };
    let indices = Indices { whole: Some(index), parts: Vec::new(), bounds: end };
    Stmt { kind: StmtKind::With { indices, body: vec![foreach] }, span }
}

fn general_loop(Header { start, test, steps, span }: Header, body: Vec<Stmt>) -> Stmt {
    let stmt = |kind: StmtKind| -> Stmt { Stmt { kind, span } };
    let truth = |value: bool| -> Expr { Expr { kind: ExprKind::Bool(value), span } };
    let when =
        |test: Expr, then: Vec<Stmt>| -> Stmt { stmt(StmtKind::If { test, then, otherwise: Vec::new() }) };
    let mut block: Vec<Stmt> = start.into_iter().collect();
    if steps.is_empty() || !has_continue(&body) {
        let body = [stmt(StmtKind::Block(body))].into_iter().chain(steps).collect();
        block.push(stmt(StmtKind::While { test: test.unwrap_or(truth(true)), body }));
        return stmt(StmtKind::Block(block));
    }
    // A `continue` must not skip the steps, so they start each iteration but the first.
    let flag = Name::new("__has_iterated", span);
    let has_iterated = Expr { kind: ExprKind::Name(flag.clone()), span };
    let items = vec![Declarator { name: flag, slots: Vec::new(), value: Some(truth(false)) }];
    block.push(stmt(StmtKind::Declare(Declaration {
        space: None,
        is_mutable: true,
        table: None,
        ty: None,
        items,
    })));
    let mut iteration = vec![
        when(has_iterated.clone(), steps),
        stmt(StmtKind::Assign { target: has_iterated, op: None, value: truth(true) }),
    ];
    if let Some(test) = test {
        let is_over = Expr { span: test.span, kind: ExprKind::Unary(UnaryOp::Not, test.into()) };
        iteration.push(when(is_over, vec![stmt(StmtKind::Jump(Jump::Break))]));
    }
    iteration.extend(body);
    block.push(stmt(StmtKind::While { test: truth(true), body: iteration }));
    stmt(StmtKind::Block(block))
}

/// Whether `body` has a `continue` of the loop around it.
fn has_continue(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match stmt.kind {
        StmtKind::Jump(jump) => jump == Jump::Continue,
        StmtKind::Foreach(_) | StmtKind::While { .. } => false,
        _ => stmt.bodies().into_iter().any(has_continue),
    })
}
