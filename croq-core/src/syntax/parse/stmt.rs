//! Statements: declarations, assignments and control flow.

use super::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::source::Span;
use crate::syntax::ast::{
    BinaryOp, Declaration, Declarator, EventDeclarator, Expr, ExprKind, Indices, Level, Parallel, Space,
    Stmt, StmtKind,
};
use crate::syntax::lex::Kind;

/// Words that start a Croqtile statement which this compiler does not implement.
const UNSUPPORTED: [&str; 26] = [
    "with",
    "while",
    "break",
    "continue",
    "yield",
    "call",
    "__cpp__",
    "asm",
    "swap",
    "rotate",
    "select",
    "frag",
    "apply",
    "reduce_max",
    "reduce_sum",
    "all_reduce_sum",
    "print",
    "println",
    "assert",
    "mdspan",
    "ituple",
    "setreg",
    "stream",
    "tf32",
    "__bar_arrive",
    "__bar_sync",
];

impl Parser {
    /// Statements through the closing brace.
    pub(super) fn block(&mut self) -> Result<Vec<Stmt>> {
        let mut body = Vec::new();
        while !self.eat("}") {
            if self.peek().kind == Kind::End || self.peek().is("__co__") {
                return Err(self.expected("`}`"));
            }
            if !self.eat(";") {
                body.push(self.stmt()?);
            }
        }
        Ok(body)
    }

    fn body(&mut self) -> Result<Vec<Stmt>> {
        if self.eat("{") {
            self.block()
        } else if self.eat(";") {
            Ok(Vec::new())
        } else {
            Ok(vec![self.stmt()?])
        }
    }

    fn stmt(&mut self) -> Result<Stmt> {
        self.nested(|parser| {
            let start = parser.peek().span;
            if parser.eat("{") {
                Ok(Stmt { kind: StmtKind::Block(parser.block()?), span: start })
            } else if parser.eat("parallel") {
                let is_async = parser.async_modifier()?;
                if parser.peek().is("<") {
                    return Err(Diagnostic::unsupported(parser.peek().span, "a stream argument"));
                }
                parser.parallel(start, is_async)
            } else if parser.eat("foreach") {
                parser.foreach(start)
            } else if parser.eat("if") {
                let test = parser.test()?;
                let (span, then) = (parser.since(start), parser.body()?);
                let otherwise = if parser.eat("else") { parser.body()? } else { Vec::new() };
                Ok(Stmt { kind: StmtKind::If { test, then, otherwise }, span })
            } else if parser.eat("inthreads") {
                let (is_async, test) = (parser.async_modifier()?, parser.test()?);
                let span = parser.since(start);
                Ok(Stmt { kind: StmtKind::InThreads { test, is_async, body: parser.body()? }, span })
            } else {
                let (kind, span) = (parser.simple()?, parser.since(start));
                parser.expect(";")?;
                Ok(Stmt { kind, span })
            }
        })
    }

    fn async_modifier(&mut self) -> Result<bool> {
        if self.eat(".") { self.expect("async").map(|()| true) } else { Ok(false) }
    }

    fn test(&mut self) -> Result<Expr> {
        self.expect("(")?;
        self.expr_until(")")
    }

    fn indices(&mut self, keyword: &str) -> Result<Indices> {
        let is_anonymous = self.peek().is(keyword) && !self.ahead(1).is(keyword);
        let whole = if is_anonymous || self.peek().is("{") { None } else { Some(self.name()?) };
        let mut parts = Vec::new();
        if !is_anonymous && (whole.is_none() || self.eat("=")) {
            self.expect("{")?;
            parts = self.list("}", Parser::name)?;
        }
        if self.peek().is("(") {
            return Err(Diagnostic::unsupported(self.peek().span, "a range on a loop index"));
        }
        self.expect(keyword)?;
        Ok(Indices { whole, parts, bounds: self.expr()? })
    }

    /// One level of a `parallel` header. A comma nests the next one inside it.
    fn parallel(&mut self, start: Span, is_async: bool) -> Result<Stmt> {
        let indices = self.indices("by")?;
        let level = if self.eat(":") { Some(self.level()?) } else { None };
        let span = self.since(start);
        let body = if self.eat(",") {
            vec![self.nested(|parser| parser.parallel(parser.peek().span, false))?]
        } else {
            self.body()?
        };
        Ok(Stmt { kind: StmtKind::Parallel(Parallel { indices, level, is_async, body }), span })
    }

    fn level(&mut self) -> Result<(Level, Span)> {
        let name = self.name()?;
        let level = match name.text.as_str() {
            "block" if self.peek().is("<") => {
                return Err(Diagnostic::unsupported(name.span, "a cooperative launch"));
            }
            "block" => Level::Block,
            "group" if self.peek().is("-") && &*self.ahead(1).text == "4" => {
                self.at += 2;
                Level::Warpgroup
            }
            "group" => Level::Warp,
            "thread" => Level::Thread,
            "cluster" | "device" => {
                return Err(Diagnostic::unsupported(name.span, format_args!("the level `{}`", name.text)));
            }
            other => {
                return Err(Diagnostic::new(name.span, format!("`{other}` is not a parallel level"))
                    .help("the levels are `block`, `group-4`, `group` and `thread`"));
            }
        };
        Ok((level, self.since(name.span)))
    }

    fn foreach(&mut self, start: Span) -> Result<Stmt> {
        let indices = self.indices("in")?;
        if self.peek().is(":") {
            return Err(Diagnostic::unsupported(self.ahead(1).span, "a loop hint"));
        }
        let span = self.since(start);
        let body = if self.eat(",") {
            vec![self.nested(|parser| parser.foreach(parser.peek().span))?]
        } else {
            self.body()?
        };
        Ok(Stmt { kind: StmtKind::Foreach { indices, body }, span })
    }

    /// A statement that ends in a semicolon, up to it.
    fn simple(&mut self) -> Result<StmtKind> {
        let first = self.peek().clone();
        let is_assigned = self.ahead(1).is("=");
        if !is_assigned && UNSUPPORTED.iter().any(|word| first.is(word)) {
            return Err(Diagnostic::unsupported(first.span, format_args!("`{}`", first.text)));
        }
        if first.is("[") && self.ahead(1).is("[") {
            return Err(Diagnostic::unsupported(first.span.to(self.ahead(2).span), "an attribute"));
        }
        if first.kind == Kind::Name && self.ahead(1).is(":") {
            return Err(Diagnostic::unsupported(first.span, "a named shape"));
        }
        if let Some(operation) = self.operation()? {
            return Ok(operation);
        }
        if self.eat("return") {
            return Ok(StmtKind::Return(if self.peek().is(";") { None } else { Some(self.expr()?) }));
        }
        let is_mutable = self.eat("mutable");
        let space = self.space();
        if self.peek().is("event") && !is_assigned {
            return self.events(space.filter(|_| !is_mutable));
        }
        if is_mutable || space.is_some() || (self.peek_type().is_some() && !is_assigned) {
            let (ty, items) = (self.type_spec()?, self.separated(Parser::declarator)?);
            return Ok(StmtKind::Declare(Declaration { space, is_mutable, ty, items }));
        }
        self.assignment()
    }

    pub(super) fn space(&mut self) -> Option<Space> {
        let spaces = [("global", Space::Global), ("shared", Space::Shared), ("local", Space::Local)];
        spaces.into_iter().find(|(word, _)| self.eat(word)).map(|(_, space)| space)
    }

    fn slots(&mut self) -> Result<Option<Expr>> {
        let slots = if self.eat("[") { Some(self.expr_until("]")?) } else { None };
        if self.peek().is("[") {
            return Err(Diagnostic::unsupported(self.peek().span, "an array with more than one axis"));
        }
        Ok(slots)
    }

    fn declarator(&mut self) -> Result<Declarator> {
        let (name, slots) = (self.name()?, self.slots()?);
        let value = if self.eat("{") {
            Some(self.expr_until("}")?)
        } else if self.eat("=") {
            Some(self.expr()?)
        } else {
            None
        };
        Ok(Declarator { name, slots, value })
    }

    fn events(&mut self, space: Option<Space>) -> Result<StmtKind> {
        let keyword = self.bump();
        if space != Some(Space::Shared) {
            return Err(
                Diagnostic::new(keyword.span, "an event lives in shared memory").help("write `shared event`")
            );
        }
        if self.peek().is("<") {
            return Err(Diagnostic::unsupported(self.peek().span, "an explicit arrival count"));
        }
        let declarator = |parser: &mut Parser| -> Result<EventDeclarator> {
            let (name, slots, is_ready) = (parser.name()?, parser.slots()?, parser.eat("="));
            if is_ready {
                parser.expect("ready")?;
            }
            Ok(EventDeclarator { name, slots, is_ready })
        };
        Ok(StmtKind::Events(self.separated(declarator)?))
    }

    fn assignment(&mut self) -> Result<StmtKind> {
        let target = self.expr()?;
        if matches!(target.kind, ExprKind::Step { .. }) {
            return Ok(StmtKind::Step(target));
        }
        let symbol = self.peek().text.strip_suffix('=').filter(|_| self.peek().kind == Kind::Punct);
        let op = BinaryOp::from_symbol(symbol.ok_or_else(|| self.expected("`=`"))?);
        self.bump();
        Ok(StmtKind::Assign { target, op, value: self.expr()? })
    }
}
