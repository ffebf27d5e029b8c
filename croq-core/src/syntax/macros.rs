//! Macro definitions and their expansion.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::lex::{Kind, Token, lex, spaced};
use super::system_macros::is_system_macro;
use crate::base::diagnostic::{Diagnostic, Result, counted};
use crate::base::source::Span;

const MAX_DEPTH: usize = 128;
const MAX_EXPANDED_TOKENS: usize = 1 << 20;

struct Macro {
    /// `None` for an object-like macro. `...` is the last parameter, named `__VA_ARGS__`.
    params: Option<Vec<Rc<str>>>,
    body: Vec<Token>,
    describes_target: bool,
}

#[derive(Default)]
pub(super) struct Macros {
    table: HashMap<Rc<str>, Rc<Macro>>,
    /// The macros being expanded, which do not expand again inside themselves.
    open: Vec<Rc<str>>,
    depth: usize,
    expanded_tokens: usize,
    /// `#` before a parameter makes a string, except in a `__co__` function, where it is an operator.
    pub makes_strings: bool,
    /// How many braces are open in the `__co__` function in hand.
    braces: Option<i32>,
    /// Each use of a macro that expands to numbers alone, with the text of those numbers.
    pub numbers: Vec<(Token, String)>,
    /// A macro that describes the target has been expanded.
    pub reads_target: bool,
    /// Uses that were wrong, and stand for nothing.
    pub errors: Vec<Diagnostic>,
}

impl Macros {
    pub fn is_defined(&self, name: &str) -> bool {
        self.table.contains_key(name)
    }

    pub fn is_exhausted(&self) -> bool {
        self.depth > MAX_DEPTH || self.expanded_tokens > MAX_EXPANDED_TOKENS
    }

    pub fn names(&self) -> HashSet<String> {
        self.table.keys().map(|name| name.to_string()).collect()
    }

    pub fn undefine(&mut self, name: &str) {
        self.table.remove(name);
    }

    pub fn define_object(&mut self, name: &str, body: Vec<Token>) {
        self.table.insert(name.into(), Rc::new(Macro { params: None, body, describes_target: false }));
    }

    pub fn define_target_constant(&mut self, name: &str, value: u32) {
        let body = lex(&value.to_string(), 0);
        self.table.insert(name.into(), Rc::new(Macro { params: None, body, describes_target: true }));
    }

    /// Takes what follows `#define name`.
    pub fn define(&mut self, name: &Token, rest: &[Token]) -> Result<()> {
        if !rest.first().is_some_and(|open| open.is("(") && open.span.start == name.span.end) {
            self.define_object(&name.text, rest.to_vec());
            return Ok(());
        }
        let (lists, length) = arguments(name, rest)?;
        let param = |list: &&[Token]| -> Result<Rc<str>> {
            match list {
                [param] if param.kind == Kind::Name => Ok(param.text.clone()),
                [param] if param.is("...") => Ok("__VA_ARGS__".into()),
                _ => Err(Diagnostic::new(name.span, "a macro's parameters must be names")),
            }
        };
        let params = Some(lists.iter().map(param).collect::<Result<Vec<Rc<str>>>>()?);
        let body = rest[length..].to_vec();
        self.table.insert(name.text.clone(), Rc::new(Macro { params, body, describes_target: false }));
        Ok(())
    }

    /// Appends `tokens` to `out` with macros expanded. A macro's text takes the span of its use.
    /// Preprocesses one file. It reports errors and goes on, and fails only past a limit.
    pub fn expand(&mut self, mut tokens: &[Token], out: &mut Vec<Token>) -> Result<()> {
        while let [token, rest @ ..] = tokens {
            tokens = rest;
            let expands = token.kind == Kind::Name && !self.open.contains(&token.text);
            let found = if expands { self.table.get(&token.text).cloned() } else { None };
            let is_call = rest.first().is_some_and(|next| next.is("("));
            let Some(found) = found.filter(|found| found.params.is_none() || is_call) else {
                self.follow(token);
                out.push(token.clone());
                continue;
            };
            self.reads_target |= found.describes_target;
            let mut lists = Vec::new();
            let mut span = token.span;
            if found.params.is_some() {
                let length;
                (lists, length) = match arguments(token, rest) {
                    Ok(found) => found,
                    Err(error) => {
                        self.errors.push(error);
                        return Ok(());
                    }
                };
                span = span.to(rest[length - 1].span);
                tokens = &rest[length..];
            }
            self.depth += 1;
            if self.depth > MAX_DEPTH {
                return Err(Diagnostic::new(token.span, format!("macros nest more than {MAX_DEPTH} deep")));
            }
            let body = self.substitute(token, span, &found, &lists)?;
            self.open.push(token.text.clone());
            let start = out.len();
            self.expand(&body, out)?;
            self.open.pop();
            if self.depth == 1
                && found.params.is_none()
                && !is_system_macro(&token.text)
                && out[start..].iter().all(|own| matches!(own.kind, Kind::Number | Kind::Punct))
            {
                self.numbers.push((token.clone(), out[start..].iter().map(|own| &*own.text).collect()));
            }
            // The expansion stands where the name did, and touches nothing on either side.
            if let Some(first) = out.get_mut(start) {
                (first.starts_line, first.is_joined) = (token.starts_line, false);
            }
            self.depth -= 1;
        }
        Ok(())
    }

    fn follow(&mut self, token: &Token) {
        self.braces = match self.braces {
            _ if !self.makes_strings => None,
            _ if token.is("__co__") => Some(0),
            Some(open) if token.is("{") => Some(open + 1),
            Some(open) if token.is("}") => Some(open - 1).filter(|&left| left > 0),
            same => same,
        };
    }

    fn substitute(
        &mut self,
        name: &Token,
        span: Span,
        found: &Macro,
        lists: &[&[Token]],
    ) -> Result<Vec<Token>> {
        let params = found.params.as_deref().unwrap_or_default();
        let is_variadic = params.last().is_some_and(|last| **last == *"__VA_ARGS__");
        let named = params.len() - usize::from(is_variadic);
        if lists.len().max(1) < named || (lists.len() > named && !is_variadic) {
            let takes = counted(named, "argument", "arguments");
            self.errors.push(Diagnostic::new(
                span,
                format!("macro `{}` takes {takes}, not {}", name.text, lists.len()),
            ));
            return Ok(Vec::new());
        }
        let comma =
            [Token { kind: Kind::Punct, text: ",".into(), span, starts_line: false, is_joined: false }];
        let mut body: Vec<Token> = Vec::new();
        let makes_strings =
            self.makes_strings && self.braces.is_none() && !found.body.iter().any(|token| token.is("__co__"));
        for (at, token) in found.body.iter().enumerate().filter(|(_, token)| !token.is("##")) {
            let pastes_left = at > 0 && found.body[at - 1].is("##");
            let pastes_right = found.body.get(at + 1).is_some_and(|next| next.is("##"));
            let start = body.len();
            match params.iter().position(|param| token.is(param)) {
                None => body.push(Token { span, starts_line: false, ..token.clone() }),
                Some(index) => {
                    let taken = if index < named { 1 } else { usize::MAX };
                    let lists: Vec<&[Token]> = lists.iter().skip(index).take(taken).copied().collect();
                    let argument = lists.join(&comma[..]);
                    self.expanded_tokens += argument.len() / MAX_DEPTH;
                    if pastes_left && index >= named && body.last().is_some_and(|last| last.is(",")) {
                        // As in GNU C, `, ##__VA_ARGS__` loses its comma if there are none.
                        body.truncate(start - usize::from(argument.is_empty()));
                        self.expand(&argument, &mut body)?;
                        continue;
                    } else if makes_strings && at > 0 && found.body[at - 1].is("#") {
                        let text = format!(
                            "\"{}\"",
                            spaced(&argument).trim().replace('\\', "\\\\").replace('"', "\\\"")
                        );
                        body.splice(
                            start.saturating_sub(1)..,
                            [Token { kind: Kind::Text, text: text.into(), ..comma[0].clone() }],
                        );
                        continue;
                    } else if pastes_left || pastes_right {
                        body.extend(argument);
                    } else {
                        // It is followed when the body is.
                        let braces = self.braces;
                        self.expand(&argument, &mut body)?;
                        self.braces = braces;
                    }
                }
            }
            self.expanded_tokens += body.len() - start;
            if let Some(first) = body.get_mut(start).filter(|_| params.iter().any(|param| token.is(param))) {
                first.is_joined = false;
            }
            if self.expanded_tokens > MAX_EXPANDED_TOKENS {
                return Err(Diagnostic::new(
                    span,
                    format!("macros expand to more than {MAX_EXPANDED_TOKENS} tokens"),
                )
                .help("repeat code with `foreach`"));
            }
            if pastes_left && start > 0 && start < body.len() {
                let pasted = lex(&format!("{}{}", body[start - 1].text, body[start].text), span.file);
                self.expanded_tokens += body[start - 1].text.len() / 64;
                body.splice(start - 1..=start, pasted.into_iter().map(|token| Token { span, ..token }));
            }
        }
        Ok(body)
    }
}

/// Splits the parenthesised list that `tokens` starts with, and counts the tokens that it takes.
fn arguments<'a>(name: &Token, tokens: &'a [Token]) -> Result<(Vec<&'a [Token]>, usize)> {
    let mut lists = Vec::new();
    let mut depth = 0;
    let mut start = 1;
    for (at, token) in tokens.iter().enumerate() {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        if (depth == 0 && at > 1) || (depth == 1 && token.is(",")) {
            lists.push(&tokens[start..at]);
            start = at + 1;
        }
        if depth == 0 {
            return Ok((lists, at + 1));
        }
    }
    Err(Diagnostic::new(name.span, format!("the `(` after macro `{}` is never closed", name.text)))
}
