//! Expressions.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::machine::Level;
use crate::base::operators::{BinaryOp, UnaryOp};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::syntax::ast::{Expr, ExprKind, LEVEL_COLLECTIVES, Name, RawCall, TemplateArg};
use crate::syntax::lex::{Kind, Token};

/// Unlike C's, Croqtile's three bitwise operators share one level, above `*` and even `!`.
const BITWISE: u8 = 11;
const COMPOSE: u8 = 12;
const TIGHTEST: u8 = 13;

impl Parser {
    pub(super) fn expr(&mut self) -> Result<Expr> {
        self.nested(|parser| {
            let test = parser.binary(0)?;
            if !parser.eat("?") {
                return Ok(test);
            }
            let yes = parser.expr()?;
            parser.expect(":")?;
            let no = parser.expr()?;
            Ok(parser.node(test.span, ExprKind::Select(test.into(), yes.into(), no.into())))
        })
    }

    /// An expression through the token that closes it.
    pub(super) fn expr_until(&mut self, close: &'static str) -> Result<Expr> {
        let outer = self.closer.replace(close);
        let expr = self.expr()?;
        self.closer = outer;
        self.expect(close)?;
        Ok(expr)
    }

    fn node(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.since(start) }
    }

    /// The operator at the cursor with its precedence. `#` has no [`BinaryOp`].
    fn operator(&self) -> Option<(Option<BinaryOp>, u8)> {
        let token = self.peek();
        if token.kind != Kind::Punct || self.closer.is_some_and(|closer| token.is(closer)) {
            return None;
        }
        if token.is("#") {
            return Some((None, COMPOSE));
        }
        let op = BinaryOp::from_symbol(&token.text)?;
        Some((Some(op), if op.is_bitwise() && !self.has_c_precedence { BITWISE } else { op.c_precedence() }))
    }

    fn binary(&mut self, least: u8) -> Result<Expr> {
        self.nested(|parser| {
            let mut left = parser.prefixed()?;
            while let Some((op, precedence)) = parser.operator().filter(|(_, found)| *found >= least) {
                parser.deepen()?;
                let in_left = parser.bare_bitwise();
                let symbol = parser.bump();
                if op.is_none() && ["+", "-", "*", "/", "%"].iter().any(|next| parser.peek().is(next)) {
                    let next = parser.bump();
                    return Err(Diagnostic::unsupported(
                        parser.since(symbol.span),
                        format_args!("`#{}`", next.text),
                    ));
                }
                let start = left.span;
                let right = parser.binary(precedence + 1)?.into();
                let kind = match op {
                    Some(op) => ExprKind::Binary(op, left.into(), right),
                    None => ExprKind::Compose(left.into(), right),
                };
                left = parser.node(start, kind);
                let binds_tighter_in_c = |inner: &BinaryOp| -> bool {
                    op.is_some_and(|op| op.c_precedence() > inner.c_precedence())
                };
                if let Some(inner) = in_left.into_iter().chain(parser.bare_bitwise()).find(binds_tighter_in_c)
                {
                    parser.refuse_precedence(inner, &symbol.text, left.span);
                }
                parser.bitwise = op.filter(|op| op.is_bitwise()).map(|op| (op, parser.at));
            }
            Ok(left)
        })
    }

    /// The operator of the operand that has just ended, if that is bitwise and has no parentheses.
    fn bare_bitwise(&self) -> Option<BinaryOp> {
        self.bitwise.filter(|(_, end)| *end == self.at && !self.has_c_precedence).map(|(op, _)| op)
    }

    fn refuse_precedence(&mut self, first: BinaryOp, second: &str, span: Span) {
        let message = format!(
            "`{}` is applied before `{second}` here, and in C it would be applied after",
            first.symbol()
        );
        // The statement is still checked, as Croqtile reads it.
        self.errors.push(Diagnostic::new(span, message).help("add parentheses to say which you mean"));
    }

    /// Whether a call that `#pragma croq intrinsic` has declared starts here.
    fn is_intrinsic(&self) -> bool {
        let length = (1..).step_by(2).find(|&at| !self.ahead(at).is("::")).unwrap_or(1);
        let path: String = (0..length).map(|at| &*self.ahead(at).text).collect();
        let is_call = self.ahead(length).is("(") || (length > 1 && self.ahead(length).is("<"));
        is_call && self.intrinsics.iter().any(|start| path.starts_with(start))
    }

    fn step_op(&mut self) -> Option<BinaryOp> {
        [("++", BinaryOp::Add), ("--", BinaryOp::Subtract)]
            .into_iter()
            .find(|(text, _)| self.eat(text))
            .map(|(_, op)| op)
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let start = self.peek().span;
        if let Some(op) = self.step_op() {
            let target = self.binary(TIGHTEST)?.into();
            return Ok(self.node(start, ExprKind::Step { target, op, is_postfix: false }));
        }
        let Some(op) =
            [UnaryOp::Negate, UnaryOp::Not, UnaryOp::Complement].into_iter().find(|op| self.eat(op.symbol()))
        else {
            return self.postfixed();
        };
        let least = match op {
            UnaryOp::Not => BITWISE,
            UnaryOp::Negate => COMPOSE,
            UnaryOp::Complement => TIGHTEST,
        };
        let operand = self.binary(least)?.into();
        if let Some(inner) = self.bare_bitwise() {
            self.refuse_precedence(inner, op.symbol(), self.since(start));
        }
        Ok(self.node(start, ExprKind::Unary(op, operand)))
    }

    fn postfixed(&mut self) -> Result<Expr> {
        let mut expr = self.primary()?;
        while !matches!(
            expr.kind,
            ExprKind::Int(..) | ExprKind::Float(..) | ExprKind::Tuple(_) | ExprKind::Position(_)
        ) {
            let start = expr.span;
            let kind = if self.eat(".") {
                ExprKind::Member(expr.into(), self.name()?)
            } else if self.eat("(") {
                ExprKind::Call(expr.into(), self.arguments()?)
            } else if self.eat("[") {
                ExprKind::Subscript(expr.into(), self.list("]", Parser::expr)?)
            } else if let Some(op) = self.step_op() {
                ExprKind::Step { target: expr.into(), op, is_postfix: true }
            } else {
                break;
            };
            self.deepen()?;
            expr = self.node(start, kind);
        }
        Ok(expr)
    }

    fn path(&mut self) -> Result<Name> {
        let mut path = self.name()?;
        while self.eat("::") {
            path = Name::new(format!("{}::{}", path.text, self.name()?.text), self.since(path.span));
        }
        Ok(path)
    }

    fn raw_call(&mut self) -> Result<RawCall> {
        let name = self.path()?;
        if self.is_inline_function(&name.text) {
            let message = format!("`{}` is an inline function, and `call` is only for C++", name.text);
            return Err(Diagnostic::new(name.span, message).help("remove the `call`"));
        }
        let mut template_args = Vec::new();
        if self.eat("<") {
            let outer = self.closer.replace(">");
            template_args = self.separated(|parser| match parser.peek_type() {
                Some(_) => Ok(TemplateArg::Text(parser.element_type()?.to_string())),
                None if parser.ahead(1).is("::") => Ok(TemplateArg::Text(parser.path()?.text)),
                None => parser.expr().map(TemplateArg::Value),
            })?;
            self.closer = outer;
            self.expect(">")?;
        }
        self.expect("(")?;
        Ok(RawCall { name, template_args, args: self.list(")", Parser::expr)? })
    }

    /// The arguments of a call, through its closing parenthesis.
    fn arguments(&mut self) -> Result<Vec<Expr>> {
        let start = self.peek().span;
        let outer = self.closer.take();
        let mut args = if self.peek().is(")") { Vec::new() } else { self.separated(Parser::expr)? };
        if self.eat(":") {
            let kind = ExprKind::Strided(args, self.separated(Parser::expr)?);
            args = vec![self.node(start, kind)];
        }
        self.closer = outer;
        self.expect(")").map(|()| args)
    }

    /// The value of one or more string literals in a row.
    pub(super) fn text(&mut self) -> Result<String> {
        let mut text = String::new();
        loop {
            let value = Some(self.peek())
                .filter(|token| token.kind == Kind::Text)
                .and_then(|token| unquote(&token.text));
            text += &value
                .ok_or_else(|| self.expected("a string with only the escapes \\n, \\t, \\\\ and \\\""))?;
            self.bump();
            if self.peek().kind != Kind::Text {
                return Ok(text);
            }
        }
    }

    /// The 4-bit type of a `__to` or a `__bitcast` that stands here.
    fn nibble_cast(&self) -> Option<crate::base::types::Nibble> {
        let is_cast = (self.peek().is("__to") || self.peek().is("__bitcast")) && self.ahead(1).is("<");
        is_cast.then(|| crate::base::types::Nibble::from_name(&self.ahead(2).text)).flatten()
    }

    /// Whether `reduce_sum<level>(` stands here. A variable of that name can still be compared.
    fn starts_collective(&self) -> bool {
        let level_length = if self.ahead(3).is("-") { 3 } else { 1 };
        self.ahead(1).is("<")
            && LEVEL_COLLECTIVES.iter().any(|name| self.peek().is(name))
            && self.ahead(2 + level_length).is(">")
            && self.ahead(3 + level_length).is("(")
    }

    fn collective(&mut self) -> Result<ExprKind> {
        let name = self.name()?;
        self.expect("<")?;
        let start = self.peek().span;
        let level = match self.level() {
            Ok((level, None)) if level != Level::Thread => level,
            _ => {
                let message = format!("`{}` works across a `group`, a `group-4` or a `block`", name.text);
                return Err(Diagnostic::new(self.since(start), message)
                    .help("write `group` for a warp; across blocks, use an atomic or a second launch"));
            }
        };
        [">", "("].iter().try_for_each(|word| self.expect(word))?;
        Ok(ExprKind::Collective(name, level, self.expr_until(")")?.into()))
    }

    fn primary(&mut self) -> Result<Expr> {
        let start = self.peek().span;
        let kind = if self.peek().kind == Kind::Number {
            number(&self.bump())?
        } else if self.eat("(") {
            match self.expr_until(")")?.kind {
                ExprKind::Int(value, None) => ExprKind::Position(value),
                other => other,
            }
        } else if self.peek().kind == Kind::Text {
            ExprKind::Text(self.text()?)
        } else if self.eat("?") {
            if self.eat("?") {
                return Err(Diagnostic::unsupported(self.since(start), "the unbounded extent `??`"));
            }
            ExprKind::Anonymous
        } else if self.eat("[") {
            ExprKind::Tuple(self.list("]", Parser::expr)?)
        } else if self.eat("{") {
            ExprKind::Tuple(self.list("}", Parser::expr)?)
        } else if self.eat("#") {
            ExprKind::Bound(self.name()?)
        } else if self.eat("|") {
            ExprKind::Count(self.expr_until("|")?.into())
        } else if let Some(nibble) = self.nibble_cast() {
            let converts = self.bump().is("__to");
            ["<", nibble.name(), ">", "("].iter().try_for_each(|word| self.expect(word))?;
            ExprKind::Nibbles { nibble, converts, operand: self.expr_until(")")?.into() }
        } else if self.eat("__to") {
            self.expect("<")?;
            let verbatim = (self.peek().kind == Kind::Text).then(|| self.text()).transpose()?;
            let ty = verbatim.is_none().then(|| self.element_type()).transpose()?;
            [">", "("].iter().try_for_each(|word| self.expect(word))?;
            let operand = self.expr_until(")")?.into();
            match ty {
                Some(ty) => ExprKind::Convert(ty, operand),
                None => ExprKind::Cast(verbatim.unwrap_or_default(), operand),
            }
        } else if self.eat("__bitcast") {
            self.expect("<")?;
            let ty = self.element_type()?;
            [">", "("].iter().try_for_each(|word| self.expect(word))?;
            ExprKind::BitCast(ty, self.expr_until(")")?.into())
        } else if self.starts_collective() {
            self.collective()?
        } else if self.peek().is("true") || self.peek().is("false") {
            ExprKind::Bool(self.bump().is("true"))
        } else if self.starts_inline_call() {
            self.inline_call()?
        } else if self.eat("call") || (self.peek().kind == Kind::Name && self.is_intrinsic()) {
            ExprKind::Raw(self.raw_call()?.into())
        } else if self.eat("&") {
            ExprKind::Address(self.binary(TIGHTEST)?.into())
        } else if self.peek().kind == Kind::Name {
            ExprKind::Name(self.name()?)
        } else {
            return Err(self.expected("an expression"));
        };
        Ok(self.node(start, kind))
    }
}

/// The value of `token`, if it is an integer literal that fits an `s64`.
pub(super) fn integer(token: &Token) -> Option<i64> {
    match (token.kind == Kind::Number).then(|| number(token)) {
        Some(Ok(ExprKind::Int(value, _))) => value.try_into().ok(),
        _ => None,
    }
}

fn number(token: &Token) -> Result<ExprKind> {
    let invalid = || -> Diagnostic {
        Diagnostic::new(token.span, format!("`{}` is not a valid number", token.text)).help(
            "an integer fits 64 bits, a leading 0 makes it octal, and the suffixes are `u`, `l` and `f`",
        )
    };
    let text = token.text.replace(['\'', '_'], "").to_ascii_lowercase();
    let (radix, digits) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0b", digits)) => (2, digits),
        _ if text.contains(['.', 'e', 'f']) => {
            // An `f32` is read as one, because by way of a double it would be rounded twice.
            return Ok(match text.strip_suffix('f') {
                Some(digits) => {
                    ExprKind::Float(digits.parse::<f32>().map_err(|_| invalid())?.into(), Type::F32)
                }
                None => ExprKind::Float(text.parse().map_err(|_| invalid())?, Type::F64),
            });
        }
        _ if text.starts_with('0') => (8, &*text),
        _ => (10, &*text),
    };
    let (digits, suffix) = digits.split_at(digits.trim_end_matches(['u', 'l']).len());
    let value = i128::from(u64::from_str_radix(digits, radix).map_err(|_| invalid())?);
    let ty = match suffix {
        "" => None,
        "u" if value <= i128::from(u32::MAX) => Some(Type::U32),
        "l" | "ll" if value <= i128::from(i64::MAX) => Some(Type::S64),
        "l" | "ll" | "u" | "ul" | "ull" | "lu" | "llu" => Some(Type::U64),
        _ => return Err(invalid()),
    };
    Ok(ExprKind::Int(value, ty))
}

/// The value of a C++ string, a C++ raw string or a Rust raw string.
fn unquote(literal: &str) -> Option<String> {
    if literal.starts_with('R') {
        return Some(literal[literal.find('(')? + 1..literal.rfind(')')?].to_string());
    }
    let inside = &literal[literal.find('"')? + 1..].rsplit_once('"')?.0;
    if literal.starts_with('r') {
        return Some(inside.to_string());
    }
    let mut chars = inside.chars();
    let mut text = String::new();
    while let Some(next) = chars.next() {
        text.push(match (next == '\\').then(|| chars.next()).flatten() {
            None => next,
            Some('n') => '\n',
            Some('t') => '\t',
            Some(same @ ('\\' | '"' | '\'')) => same,
            Some(_) => return None,
        });
    }
    Some(text)
}
