//! Going on after a syntax error, so that one pass finds them all.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result, nearest};
use crate::base::types::Type;
use crate::syntax::ast::{Name, Stmt, StmtKind};
use crate::syntax::lex::{Kind, Token};

/// The words that a statement can start with, besides types.
const STARTS: &str = "parallel foreach with while if else inthreads apply return wait trigger shared local global \
    mutable event frag swap rotate call assert print println break continue yield mdspan ituple";

/// Words of Rust and C++, and what Croqtile has instead.
const FOREIGN: [(&str, &str); 5] = [
    ("for", "write `foreach i in n`, or `for (int i = 0; i < n; i++)`"),
    ("let", "write `n = ..`, or `mutable n = ..` for one that changes"),
    ("auto", "write `n = ..`"),
    ("const", "write `n = ..`, which is immutable, or for a table `const f32 [2] t = {1, 2}`"),
    ("__shared__", "write `shared f32 [8, 8] name`"),
];

impl Parser {
    /// The next statement of a block. One with an error is reported, and gives a [`StmtKind::Broken`].
    pub(super) fn stmt_or_skip(&mut self) -> Option<Stmt> {
        let start = self.at;
        let first = self.peek().span;
        let parsed = self.pragma().and_then(|is_pragma| (!is_pragma).then(|| self.stmt()).transpose());
        parsed.unwrap_or_else(|error| {
            let failed_at = std::mem::replace(&mut self.at, start);
            let error = self.misspelled_start(failed_at).unwrap_or(error);
            self.errors.push(error);
            self.closer = None;
            let names = self.skip_statement();
            Some(Stmt { kind: StmtKind::Broken(names), span: self.since(first) })
        })
    }

    /// A better error for a statement that starts here, if its first word looks like the cause.
    fn misspelled_start(&self, failed_at: usize) -> Option<Diagnostic> {
        if self.starts_table() {
            return None;
        }
        let word = self.peek();
        let next = self.ahead(1);
        let error = Diagnostic::new(word.span, format!("no statement starts with `{}`", word.text));
        if word.is("for") && next.is("(") {
            return None;
        }
        if let Some((_, instead)) = FOREIGN.iter().find(|(foreign, _)| word.is(foreign) && !next.is("=")) {
            return Some(error.help(*instead));
        }
        let known = || -> _ { STARTS.split_whitespace().chain(Type::names()) };
        let is_unknown = word.kind == Kind::Name && !known().any(|start| word.is(start));
        let found = &self.tokens[failed_at];
        let is_cause = (found.kind == Kind::Name || found.is("{"))
            && (failed_at == self.at + 1 || next.is("[") || next.is("("));
        let meant =
            (is_unknown && is_cause).then(|| meant_type(word).or_else(|| nearest(&word.text, known())))??;
        Some(error.help(format!("did you mean `{meant}`?")))
    }

    /// Skips through a `;` or a block, and returns the names on the way.
    fn skip_statement(&mut self) -> Vec<Name> {
        let mut names = Vec::new();
        let mut depth = 0;
        let mut is_block = false;
        while !self.is_past_function() && (depth > 0 || !self.peek().is("}")) {
            let token = self.bump();
            depth += i32::from(token.is("{")) - i32::from(token.is("}"));
            is_block |=
                token.is(";") || token.kind == Kind::Directive || (token.is("{") && self.peek().is("}"));
            names.extend((token.kind == Kind::Name).then(|| Name::new(token.text.to_string(), token.span)));
            let is_end = token.is(";") || token.is("}") || token.kind == Kind::Directive;
            let is_in_header = token.is(";")
                && names.first().is_some_and(|first| first.text == "for")
                && !self.peek().starts_line;
            if depth == 0 && is_block && is_end && !is_in_header && !self.peek().is("else") {
                break;
            }
        }
        names.retain(|name| !self.is_inline_function(&name.text));
        names
    }

    pub(super) fn is_past_function(&self) -> bool {
        self.peek().kind == Kind::End || self.starts_function()
    }

    /// The `;` of a statement. Where it is plainly just missing, parsing goes on as if it were there.
    pub(super) fn semicolon(&mut self) -> Result<()> {
        let is_at_break = self.peek().is("}") || (self.peek().starts_line && self.peek().kind == Kind::Name);
        if !is_at_break {
            return self.expect(";");
        }
        let last = &self.tokens[self.at - 1];
        self.errors.push(Diagnostic::new(last.span, format!("expected `;` after `{}`", last.text)));
        Ok(())
    }
}

/// Croqtile's name for a type of Rust's or C++'s.
pub(super) fn meant_type(word: &Token) -> Option<String> {
    let bits = word.text.trim_matches(|c: char| !c.is_ascii_digit());
    let kind = match word.text.strip_suffix("_t").unwrap_or(&word.text).strip_suffix(bits)? {
        "i" | "int" => "s",
        "uint" => "u",
        "float" | "fp" => "f",
        "bfloat" => "bf",
        _ => return None,
    };
    Type::from_name(&format!("{kind}{bits}")).map(|ty| ty.to_string())
}
