//! Tokens to syntax tree, by recursive descent. This file holds the cursor.

mod asm;
mod attribute;
mod expr;
mod for_loop;
mod inline;
mod item;
mod operation;
mod recovery;
mod stmt;
mod table;

use std::collections::BTreeMap;

use super::ast::{Expr, Name, Program, Stmt};
use super::lex::{Kind, Token};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::operators::BinaryOp;
use crate::base::source::Span;

/// Bounds the depth of the tree, and so the stack that every later pass needs.
const MAX_NESTING: usize = 200;

/// A statement or a signature with a syntax error is reported and skipped.
pub(crate) fn program(tokens: Vec<Token>, skips_host_code: bool, errors: &mut Vec<Diagnostic>) -> Program {
    let mut parser = Parser::new(tokens, Span::default());
    let program = parser.program(skips_host_code);
    errors.append(&mut parser.errors);
    program
}

/// The expression of an `#if`, in which operators bind as they do in C.
pub(super) fn condition(tokens: Vec<Token>, directive: Span) -> Result<Expr> {
    let mut parser = Parser::new(tokens, directive);
    parser.has_c_precedence = true;
    let expr = parser.expr()?;
    if parser.peek().kind == Kind::End { Ok(expr) } else { Err(parser.expected("the end of the line")) }
}

struct Parser {
    /// The tokens to parse. They have no doc comments, and the last is an end token.
    tokens: Vec<Token>,
    /// Each doc comment, with the index of the token that follows it.
    docs: Vec<(usize, String)>,
    at: usize,
    nesting: usize,
    has_c_precedence: bool,
    /// The parameters of `#[instantiate]`, each with the type that it stands for this time.
    type_parameters: Vec<(String, crate::base::types::Type)>,
    /// A token that ends the expression instead of being an operator: the `>` of `<..>`, say.
    closer: Option<&'static str>,
    /// What the names start with that `#pragma croq intrinsic` lets be called without `call`.
    intrinsics: Vec<String>,
    /// The last bitwise operator, and the token after its right operand.
    bitwise: Option<(BinaryOp, usize)>,
    /// The function in hand lacks a `}`.
    is_unclosed: bool,
    /// The declarations of the `const` tables outside functions so far, by name.
    tables: BTreeMap<String, Stmt>,
    inlining: inline::Inlining,
    errors: Vec<Diagnostic>,
}

impl Parser {
    fn new(all: Vec<Token>, if_empty: Span) -> Parser {
        let mut tokens = Vec::new();
        let mut docs = Vec::new();
        for token in all {
            match token.kind {
                Kind::Doc => docs.push((tokens.len(), token.text.to_string())),
                _ => tokens.push(token),
            }
        }
        tokens.push(Token::end(tokens.last().map_or(if_empty, |last| last.span)));
        Parser {
            tokens,
            docs,
            at: 0,
            nesting: 0,
            has_c_precedence: false,
            type_parameters: Vec::new(),
            closer: None,
            intrinsics: Vec::new(),
            bitwise: None,
            is_unclosed: false,
            tables: BTreeMap::new(),
            inlining: inline::Inlining::default(),
            errors: Vec::new(),
        }
    }

    fn peek(&self) -> &Token {
        self.ahead(0)
    }

    fn ahead(&self, distance: usize) -> &Token {
        &self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    fn bump(&mut self) -> Token {
        let token = self.peek().clone();
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        token
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_there = self.peek().is(text);
        self.at += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// The span from `start` through the token that was consumed last.
    fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let token = self.peek();

        let message = match (token.kind, &*token.text) {
            (Kind::End, _) => format!("expected {what}, but the text ends here"),
            (Kind::Invalid, text) if text.starts_with("/*") => {
                return Diagnostic::new(token.span, "this comment is never closed").help("end it with `*/`");
            }
            (Kind::Invalid, text) if text.starts_with(['"', '\'', 'R', 'r']) => {
                return Diagnostic::new(token.span, "this quote is never closed");
            }
            (Kind::Invalid, text) => {
                let code = text.chars().next().map_or(0, u32::from);
                let message = format!("the character `{text}` (U+{code:04X}) has no meaning in Croqtile");
                return Diagnostic::new(token.span, message).help("retype it in plain ASCII");
            }
            (Kind::Directive, text) if text.trim_start_matches(['#', ' ']).starts_with("if") => {
                let message = format!("only the C++ compiler can decide `{text}`, so it cannot stand here");
                return Diagnostic::new(token.span, message)
                    .help("move it into a `__device__` function, or test a macro that this source defines");
            }
            (Kind::Directive, text) => return Diagnostic::unsupported(token.span, format_args!("`{text}`")),
            (_, text) => format!("expected {what}, found `{text}`"),
        };
        Diagnostic::new(token.span, message)
    }

    /// Takes a `#pragma croq ..` if one stands here.
    fn pragma(&mut self) -> Result<bool> {
        let Token { kind: Kind::Directive, text, span, .. } = self.peek().clone() else { return Ok(false) };
        match text.trim_start_matches('#').split_whitespace().collect::<Vec<&str>>()[..] {
            ["pragma", "croq", "intrinsic", "prefix", prefix] => self.intrinsics.push(prefix.to_string()),
            ["pragma", "croq", "intrinsic", "namespace", name] => self.intrinsics.push(format!("{name}::")),
            ["pragma", "croq", ..] => {
                return Err(Diagnostic::new(
                    span,
                    "`#pragma croq` takes `intrinsic prefix NAME` or `intrinsic namespace NAME`",
                ));
            }
            _ => return Ok(false),
        }
        self.bump();
        Ok(true)
    }

    fn name(&mut self) -> Result<Name> {
        if self.peek().kind != Kind::Name {
            return Err(self.expected("a name"));
        }
        let token = self.bump();
        Ok(Name::new(token.text.to_string(), token.span))
    }

    /// Parses one or more items with commas between them.
    fn separated<T>(&mut self, item: impl Fn(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items, through the closing bracket.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
        let outer = self.closer.take();
        let items = if self.peek().is(close) { Vec::new() } else { self.separated(item)? };
        self.closer = outer;
        self.expect(close)?;
        Ok(items)
    }

    /// Accounts for one more level of the tree, until the enclosing [`Parser::nested`] returns.
    fn deepen(&mut self) -> Result<()> {
        self.nesting += 1;
        if self.nesting + self.inlining.returns > MAX_NESTING {
            return Err(Diagnostic::new(
                self.peek().span,
                format!("this nests more than {MAX_NESTING} deep"),
            )
            .help(match self.inlining.reference_params {
                Some(_) => {
                    "what follows a `return` counts as nested, and so does each call of an inline function"
                }
                None => "give a part of it a name",
            }));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        let outer = self.nesting;
        let parsed = self.deepen().and_then(|()| parse(self));
        self.nesting = outer;
        parsed
    }
}
