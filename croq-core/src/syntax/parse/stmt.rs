//! Statements: declarations, assignments and control flow.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::machine::{Jump, Level, Space, SyncScope};
use crate::base::operators::BinaryOp;
use crate::base::source::Span;
use crate::syntax::ast::Cpp;
use crate::syntax::ast::{
    Declaration, Declarator, Domain, EventDeclarator, Expr, ExprKind, Foreach, Indices, Mma, Name, Parallel,
    RawCall, Stmt, StmtKind, TableScope,
};
use crate::syntax::lex::Kind;

impl Parser {
    /// Statements through the closing brace, after the opening one.
    pub(super) fn block(&mut self) -> Vec<Stmt> {
        let mut body = Vec::new();
        let intrinsics = self.intrinsics.len();
        let open = self.tokens[self.at - 1].span;
        while !self.eat("}") {
            if self.is_past_function() {
                // Which brace lacks its partner is anyone's guess, and so is what the statements mean.
                if !matches!(body.last(), Some(Stmt { kind: StmtKind::Broken(_), .. })) && !self.is_unclosed {
                    self.errors
                        .push(Diagnostic::new(open, "this `{` is never closed").help("add the missing `}`"));
                }
                self.is_unclosed = true;
                body = vec![Stmt { kind: StmtKind::Broken(Vec::new()), span: open }];
                break;
            }
            if !self.eat(";") {
                body.extend(self.stmt_or_skip());
            }
        }
        self.intrinsics.truncate(intrinsics);
        body
    }

    pub(super) fn body(&mut self) -> Result<Vec<Stmt>> {
        if self.eat("{") {
            Ok(self.block())
        } else if self.eat(";") {
            Ok(Vec::new())
        } else {
            Ok(vec![self.stmt()?])
        }
    }

    pub(super) fn stmt(&mut self) -> Result<Stmt> {
        self.nested(|parser| {
            let start = parser.peek().span;
            if parser.eat("{") {
                Ok(Stmt { kind: StmtKind::Block(parser.block()), span: start })
            } else if parser.eat("parallel") {
                let is_async = parser.async_modifier()?;
                let stream =
                    parser.eat("<").then(|| parser.name().and_then(|name| parser.expect(">").map(|()| name)));
                parser.parallel(start, is_async, stream.transpose()?)
            } else if parser.peek().is("[") && parser.ahead(1).is("[") {
                parser.attributed()
            } else if parser.eat("with") {
                parser.with(start)
            } else if !parser.ahead(1).is("=") && parser.eat("apply") {
                let indices = parser.indices("in")?;
                let span = parser.since(start);
                Ok(Stmt { kind: StmtKind::Apply { indices, body: parser.body()? }, span })
            } else if parser.eat("while") {
                let test = parser.test()?;
                let span = parser.since(start);
                Ok(Stmt { kind: StmtKind::While { test, body: parser.body()? }, span })
            } else if parser.eat("foreach") {
                parser.foreach(start)
            } else if parser.ahead(1).is("(") && parser.eat("for") {
                parser.for_loop(start)
            } else if parser.unroll_pragma().is_some() {
                parser.unrolled_loop()
            } else if parser.eat("if") {
                let test = parser.test()?;
                let span = parser.since(start);
                let then = parser.body()?;
                let otherwise = if parser.eat("else") { parser.body()? } else { Vec::new() };
                Ok(Stmt { kind: StmtKind::If { test, then, otherwise }, span })
            } else if parser.eat("inthreads") {
                let is_async = parser.async_modifier()?;
                let test = parser.test()?;
                let span = parser.since(start);
                Ok(Stmt { kind: StmtKind::InThreads { test, is_async, body: parser.body()? }, span })
            } else {
                let kind = parser.simple()?;
                let span = parser.since(start);
                parser.semicolon()?;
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
        self.expect(keyword)?;
        Ok(Indices { whole, parts, bounds: self.expr()? })
    }

    /// One level of a `parallel` header. A comma nests the next one inside it.
    fn parallel(&mut self, start: Span, is_async: bool, stream: Option<Name>) -> Result<Stmt> {
        let indices = self.indices("by")?;
        let first = self.ahead(1).span;
        let (level, sync_scope) = self.eat(":").then(|| self.level()).transpose()?.unzip();
        let level = level.map(|level| (level, self.since(first)));
        let sync_scope = sync_scope.flatten();
        let span = self.since(start);
        let body = self.rest_of_header(|parser, start| parser.parallel(start, false, None))?;
        Ok(Stmt {
            kind: StmtKind::Parallel(Parallel {
                indices,
                level,
                sync_scope,
                is_async,
                stream,
                attributes: Vec::new(),
                body,
            }),
            span,
        })
    }

    pub(super) fn level(&mut self) -> Result<(Level, Option<SyncScope>)> {
        let name = self.name()?;
        let level = match name.text.as_str() {
            "block" if self.eat("<") => {
                ["cooperative", ">"].iter().try_for_each(|word| self.expect(word))?;
                return Ok((Level::Block, Some(SyncScope::Grid)));
            }
            "cluster" => return Ok((Level::Block, Some(SyncScope::Cluster))),
            "block" => Level::Block,
            "group" if self.peek().is("-") && &*self.ahead(1).text == "4" => {
                self.at += 2;
                Level::Warpgroup
            }
            "group" => Level::Warp,
            "thread" => Level::Thread,
            "device" => return Err(Diagnostic::unsupported(name.span, "the level `device`")),
            other => {
                return Err(Diagnostic::new(name.span, format!("`{other}` is not a parallel level"))
                    .offer(other, &["cluster", "block", "group-4", "group", "thread"]));
            }
        };
        Ok((level, None))
    }

    /// `[[name(args)]]` or `[[name]]`, and the statement that it stands before.
    fn attributed(&mut self) -> Result<Stmt> {
        self.at += 2;
        let name = self.name()?;
        let is_schedule = name.text == "schedule";
        if is_schedule {
            ["(", "k_tiles"].iter().try_for_each(|word| self.expect(word))?;
        }
        let mut args = Vec::new();
        if is_schedule || !self.peek().is("]") {
            self.expect("(")?;
            args = self.list(")", Parser::expr)?;
        }
        [")", "]", "]"][usize::from(!is_schedule)..].iter().try_for_each(|close| self.expect(close))?;
        let mut stmt = self.stmt()?;
        match &mut stmt.kind {
            StmtKind::Mma(Mma::Multiply(multiply))
                if is_schedule && multiply.order.is_empty() && !args.is_empty() =>
            {
                multiply.order = args
            }
            StmtKind::Foreach(Foreach { stages: stages @ None, .. })
                if name.text == "stages" && args.len() == 1 =>
            {
                *stages = args.into_iter().next().map(Box::new)
            }
            _ if name.text == "stages" => {
                return Err(Diagnostic::new(
                    name.span,
                    "`stages` takes one number, and stands once before a `foreach`",
                ));
            }
            StmtKind::Parallel(parallel) if !is_schedule => parallel.attributes.push((name, args)),
            _ => {
                return Err(Diagnostic::new(
                    name.span,
                    "`schedule` stands once before a multiply, and other attributes before a launch",
                ));
            }
        }
        Ok(stmt)
    }

    /// The body of a header, in which a comma nests another header of the same kind.
    fn rest_of_header(&mut self, next: fn(&mut Parser, Span) -> Result<Stmt>) -> Result<Vec<Stmt>> {
        if self.eat(",") {
            Ok(vec![self.nested(|parser| next(parser, parser.peek().span))?])
        } else {
            self.body()
        }
    }

    fn with(&mut self, start: Span) -> Result<Stmt> {
        let indices = self.indices("in")?;
        let span = self.since(start);
        if self.peek().is("where") {
            return Err(Diagnostic::unsupported(self.peek().span, "`where`"));
        }
        Ok(Stmt { kind: StmtKind::With { indices, body: self.rest_of_header(Parser::with)? }, span })
    }

    fn foreach(&mut self, start: Span) -> Result<Stmt> {
        let is_new =
            self.peek().is("{") || self.ahead(1).is("in") || (self.ahead(1).is("=") && self.ahead(2).is("{"));
        let domain = if is_new { Domain::New(self.indices("in")?) } else { self.bound_domain()? };
        let mut unroll = None;
        if self.eat(":") {
            let hint = self.name()?;
            match hint.text.as_str() {
                "unroll" => {}
                "vectorize" => return Err(Diagnostic::unsupported(hint.span, "the hint `vectorize`")),
                other => {
                    return Err(Diagnostic::new(hint.span, format!("a loop has no hint `{other}`"))
                        .help("its one hint is `unroll`"));
                }
            }
            unroll = Some(if self.eat("(") { Some(self.expr_until(")")?) } else { None });
        }
        let span = self.since(start);
        Ok(Stmt {
            kind: StmtKind::Foreach(Foreach {
                domain,
                unroll,
                stages: None,
                body: self.rest_of_header(Parser::foreach)?,
            }),
            span,
        })
    }

    fn bound_domain(&mut self) -> Result<Domain> {
        let first = self.name()?;
        let (alias, index) = if self.eat("=") { (Some(first), self.name()?) } else { (None, first) };
        let mut range = [None, None, None];
        let mut field = 0;
        if self.eat("(") {
            while !self.eat(")") {
                if let Some(colons) = [":", "::"].iter().position(|colons| self.eat(colons)) {
                    field += colons + 1;
                } else if let Some(empty @ None) = range.get_mut(field) {
                    *empty = Some(self.expr()?);
                } else {
                    return Err(self.expected("`)`"));
                }
            }
        }
        Ok(Domain::Bound { alias, index, range: range.into() })
    }

    /// A value that may be followed by `{..}`, which derives a tuple from it.
    fn derivable(&mut self) -> Result<Expr> {
        let value = self.expr()?;
        if !self.eat("{") {
            return Ok(value);
        }
        let items = self.list("}", Parser::expr)?;
        let start = value.span;
        Ok(Expr { kind: ExprKind::Subscript(value.into(), items), span: self.since(start) })
    }

    fn tuples(&mut self) -> Result<StmtKind> {
        let rank = if (self.eat("mdspan") || self.eat("ituple")) && self.eat("<") {
            Some(self.expr_until(">")?)
        } else {
            None
        };
        let name = self.name()?;
        if !self.eat(":") {
            self.expect("=")?;
        }
        Ok(StmtKind::Tuple { name, rank, value: self.derivable()? })
    }

    /// The statements that start with a word of their own and declare nothing.
    fn command(&mut self) -> Result<Option<StmtKind>> {
        let jumps = [("break", Jump::Break), ("continue", Jump::Continue), ("yield", Jump::Exit)];
        let word = self.peek().clone();
        Ok(Some(if let Some((_, jump)) = jumps.into_iter().find(|(word, _)| self.eat(word)) {
            StmtKind::Jump(jump)
        } else if self.eat("swap") || self.eat("rotate") {
            let futures: Vec<Name> =
                if self.eat("(") { self.list(")", Parser::name)? } else { self.separated(Parser::name)? };
            if futures.len() < 2 || (word.is("swap") && futures.len() > 2) {
                return Err(Diagnostic::new(
                    self.since(word.span),
                    "`swap` takes two futures, and `rotate` two or more",
                ));
            }
            StmtKind::Rotate(futures)
        } else if self.eat("print") || self.eat("println") {
            let is_at_compile_time = self.eat("!");
            self.expect("(")?;
            StmtKind::Print {
                items: self.list(")", Parser::expr)?,
                ends_line: word.is("println"),
                is_at_compile_time,
            }
        } else if self.eat("frag") {
            let ty = (self.eat(".") || self.peek_type().is_some()).then(|| self.type_spec());
            StmtKind::Frag(ty.transpose()?, self.separated(Parser::declarator)?)
        } else if self.eat("__cpp__") {
            self.expect("(")?;
            let text = self.text()?;
            self.expect(")")?;
            StmtKind::Cpp(Cpp { text, ..Cpp::default() })
        } else if self.eat("asm") || self.eat("__asm__") {
            StmtKind::Asm(self.asm()?)
        } else if self.eat("setreg") {
            self.expect(".")?;
            let name = Name::new(
                format!(
                    "croq::cuda::setreg_{}",
                    if self.eat("inc") { "inc" } else { self.expect("dec").map(|()| "dec")? }
                ),
                self.since(word.span),
            );
            let call = RawCall { name, template_args: Vec::new(), args: vec![self.expr()?] };
            StmtKind::Effect(Expr { kind: ExprKind::Raw(call.into()), span: self.since(word.span) })
        } else if self.eat("assert") {
            self.expect("(")?;
            let test = self.expr_until(",")?;
            let message = self.text()?;
            self.expect(")")?;
            StmtKind::Assert { test, message }
        } else {
            return Ok(None);
        }))
    }

    /// A statement that ends in a semicolon, up to it.
    fn simple(&mut self) -> Result<StmtKind> {
        let first = self.peek().clone();
        let is_assigned = self.ahead(1).is("=");
        // An inline function may have the name of a statement, such as `swap`.
        if self.starts_inline_call() {
            return self.assignment();
        }
        if !is_assigned && first.is("stream") {
            return Err(Diagnostic::new(first.span, "a `stream` is a parameter of the function"));
        }
        if first.is("mdspan") || first.is("ituple") || (first.kind == Kind::Name && self.ahead(1).is(":")) {
            return self.tuples();
        }
        if !is_assigned && let Some(command) = self.command()? {
            return Ok(command);
        }
        if let Some(operation) = self.operation()? {
            return Ok(operation);
        }
        if self.eat("return") {
            let value = if self.peek().is(";") { None } else { Some(self.returned()?) };
            self.inlining.returns += usize::from(self.inlining.reference_params.is_some());
            return Ok(StmtKind::Return(value));
        }
        if self.starts_table() {
            return self.table(TableScope::Function).map(StmtKind::Declare);
        }
        let is_mutable = self.eat("mutable");
        let space = self.space();
        if self.peek().is("event") && !is_assigned {
            return self.events(space.filter(|_| !is_mutable));
        }
        if is_mutable || space.is_some() || (self.peek_type().is_some() && !is_assigned) {
            let ty = if is_mutable && self.ahead(1).is("=") { None } else { Some(self.type_spec()?) };
            let items = self.separated(Parser::declarator)?;
            return Ok(StmtKind::Declare(Declaration { space, is_mutable, table: None, ty, items }));
        }
        self.assignment()
    }

    /// The value of a `return`, or its several values.
    fn returned(&mut self) -> Result<Expr> {
        let mut values = self.separated(Parser::expr)?;
        let span = self.since(values[0].span);
        match values.len() {
            1 => Ok(values.remove(0)),
            _ if self.inlining.reference_params.is_some() => {
                Err(Diagnostic::new(span, "an inline function has one result")
                    .help("give it a parameter with a `&` for each of the others"))
            }
            _ => Ok(Expr { kind: ExprKind::Results(values), span }),
        }
    }

    pub(super) fn space(&mut self) -> Option<Space> {
        let spaces = [("global", Space::Global), ("shared", Space::Shared), ("local", Space::Local)];
        spaces.into_iter().find(|(word, _)| self.eat(word)).map(|(_, space)| space)
    }

    fn slots(&mut self) -> Result<Vec<Expr>> {
        let mut slots = Vec::new();
        while self.eat("[") {
            slots.push(self.expr_until("]")?);
        }
        Ok(slots)
    }

    pub(super) fn declarator(&mut self) -> Result<Declarator> {
        let name = self.name()?;
        let slots = self.slots()?;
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
        self.bump();
        let arrivals = if self.eat("<") { Some(self.expr_until(">")?) } else { None };
        let declarator = |parser: &mut Parser| -> Result<EventDeclarator> {
            let name = parser.name()?;
            let slots = parser.slots()?;
            let is_ready = parser.eat("=");
            if is_ready {
                parser.expect("ready")?;
            }
            Ok(EventDeclarator { name, slots, is_ready })
        };
        Ok(StmtKind::Events { space, arrivals, items: self.separated(declarator)? })
    }

    pub(super) fn assignment(&mut self) -> Result<StmtKind> {
        let target = self.expr()?;
        // The steps of a `for` end in a comma or a parenthesis.
        if [";", ",", ")"].iter().any(|end| self.peek().is(end))
            && matches!(
                target.kind,
                ExprKind::Step { .. }
                    | ExprKind::Call(..)
                    | ExprKind::Raw(_)
                    | ExprKind::Inlined(_)
                    | ExprKind::Collective(..)
            )
        {
            return Ok(StmtKind::Effect(target));
        }
        let symbol = self.peek().text.strip_suffix('=').filter(|_| self.peek().kind == Kind::Punct);
        let op = BinaryOp::from_symbol(symbol.ok_or_else(|| self.expected("`=`"))?);
        self.bump();
        Ok(StmtKind::Assign { target, op, value: self.derivable()? })
    }
}
