//! Inline functions: their definitions, and a copy of one for each call.
//!
//! ```text
//! __co__ inline f32 twice(f32 v) { return v + v; }
//! y.at(i) = twice(x.at(i));        the call holds `(f32 v) { return v + v; }`, parsed again for it
//! ```
//!
//! The definitions are parsed first, so a call may stand before one. That finds their errors and the size of each
//! with all that it calls. The spans in the copy for a call name that call, so an error of any later stage can show
//! the chain of calls.

mod call_graph;
mod rules;

use std::collections::HashMap;
use std::rc::Rc;

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result, counted};
use crate::base::source::{Call, CallId, Span};
use crate::syntax::ast::{Expr, ExprKind, Name, Program, Stmt, StmtKind};
use crate::syntax::inlined::{InlineFunction, InlineParam, InlinedCall, Pattern, PatternKind};
use crate::syntax::lex::{Kind, Token};

/// The most tokens that the calls in one `__co__` function stand for, with the calls inside those.
const MAX_INLINED_TOKENS: usize = 1 << 18;

/// A statement or an expression that starts with one of these and a `(` is not a call.
const KEYWORDS: &str = "parallel foreach for with while if else inthreads apply return wait trigger call";

/// What the parser knows about inline functions.
#[derive(Default)]
pub(super) struct Inlining {
    definitions: Rc<HashMap<String, Definition>>,
    /// Where each definition ends, by the position of its `__co__`.
    ends: HashMap<usize, usize>,
    /// While the definitions are parsed, the calls in the current one. They get no copies.
    callees: Option<Vec<Name>>,
    /// Every call so far, by its id.
    calls: Vec<Call>,
    /// What the calls in the current `__co__` function have added to it.
    pub added: Added,
    /// The parameters of the current inline function that have a `&`. It is `None` outside one.
    pub reference_params: Option<Vec<String>>,
    /// The names that have been passed to a parameter with a `&`, in source order.
    pub referenced: Vec<String>,
    /// How many `return`s the current inline function has had. What follows each becomes the arm of a branch.
    pub returns: usize,
}

#[derive(Default)]
pub(super) struct Added {
    tokens: usize,
    pub numbers: Vec<i64>,
    pub mentions_raw_code: bool,
}

#[derive(Default)]
struct Definition {
    /// From the result through the closing brace.
    tokens: Vec<Token>,
    /// The intrinsics that are declared where it is defined.
    intrinsics: Vec<String>,
    /// The declarations of the file's tables that it names.
    tables: Vec<Stmt>,
    callees: Vec<Name>,
    /// Its tokens and those of all its calls. It is `None` if the function has an error, or is recursive.
    size: Option<usize>,
}

impl Parser {
    /// Whether the `__co__` at `position` has an `inline` on either side.
    pub(super) fn is_inline_at(&self, position: usize) -> bool {
        self.tokens[position + 1].is("inline") || (position > 0 && self.tokens[position - 1].is("inline"))
    }

    /// Parses every inline function of the source, and reports their errors.
    pub(super) fn inline_definitions(&mut self, program: &mut Program) {
        let starts: Vec<usize> = (0..self.tokens.len())
            .filter(|&at| self.tokens[at].is("__co__") && self.is_inline_at(at))
            .collect();
        if starts.is_empty() {
            return;
        }
        let mut names = Vec::new();
        for &start in &starts {
            self.at = start;
            names.push(self.skip_function().map(|(name, _)| name));
            self.inlining.ends.insert(start, self.at);
        }
        let known = names.iter().flatten().map(|name| (name.text.clone(), Definition::default()));
        self.inlining.definitions = Rc::new(known.collect());

        let mut definitions = HashMap::new();
        self.at = 0;
        for (start, name) in starts.into_iter().zip(names) {
            self.take_declarations_before(start);
            let definition = self.definition(start);
            if let Some(name) = name {
                definitions.entry(name.text.clone()).or_insert(definition);
                program.inline_names.push(name);
            }
        }
        call_graph::measure(&program.inline_names, &mut definitions, &mut self.errors);
        self.inlining.definitions = Rc::new(definitions);
        self.inlining.callees = None;
        self.intrinsics.clear();
        self.tables.clear();
        self.at = 0;
    }

    /// Goes on to `position`, and takes the pragmas and the tables on the way that stand outside all braces.
    fn take_declarations_before(&mut self, position: usize) {
        let errors = self.errors.len();
        let mut depth = 0;
        while self.at < position {
            let start = self.at;
            let is_taken = depth <= 0
                && (matches!(self.pragma(), Ok(true)) || (self.starts_table() && self.file_table().is_ok()));
            if !is_taken {
                depth += i32::from(self.tokens[start].is("{")) - i32::from(self.tokens[start].is("}"));
                self.at = start + 1;
            }
        }
        // They are reported with the rest of the source.
        self.errors.truncate(errors);
    }

    fn definition(&mut self, start: usize) -> Definition {
        let first = start + 1 + usize::from(self.tokens[start + 1].is("inline"));
        let end = self.inlining.ends[&start].max(first);
        let tokens = self.tokens[first..end].to_vec();
        let mut parser = Parser::new(tokens.clone(), self.tokens[start].span);
        parser.intrinsics.clone_from(&self.intrinsics);
        parser.inlining.definitions = Rc::clone(&self.inlining.definitions);
        parser.inlining.callees = Some(Vec::new());
        match parser.inline_function() {
            Ok((name, function)) if parser.errors.is_empty() => {
                rules::check(&name, &function, &mut parser.errors)
            }
            Ok(_) => {}
            Err(error) => parser.errors.push(error),
        }
        let (head, body) = tokens.split_at(tokens.iter().position(|token| token.is("{")).unwrap_or(0));
        let tables = self.tables_used(head, body);
        let mut size = tokens.len();
        for elements in tables.iter().flat_map(Stmt::exprs) {
            elements.any(&mut |_| {
                size += 1;
                false
            });
        }
        let size = parser.errors.is_empty().then_some(size);
        self.errors.append(&mut parser.errors);
        self.at = end;
        let callees = parser.inlining.callees.unwrap_or_default();
        Definition { tokens, intrinsics: self.intrinsics.clone(), tables, callees, size }
    }

    /// Passes over the inline function that starts here, which has been parsed already, and returns its span.
    pub(super) fn skip_inline_function(&mut self) -> Span {
        let first = self.peek().clone();
        let keyword = self.at + self.head_length(self.at);
        if first.is("#") {
            let error = Diagnostic::new(first.span, "an inline function takes no attribute");
            self.errors.push(
                error.help("`auto` parameters take any type, and tuned values can be passed as `int`s"),
            );
        } else if first.is("pub") {
            let error =
                Diagnostic::new(first.span, "an inline function has no Rust wrapper, so it cannot be `pub`");
            self.errors.push(error.help("share it with `#include`"));
        }
        self.at = self.inlining.ends[&keyword];
        self.since(first.span)
    }

    /// An inline function, from its result on.
    fn inline_function(&mut self) -> Result<(Name, InlineFunction)> {
        let result = if self.eat("void") { None } else { Some(self.pattern()?) };
        let is_reserved = self.peek_type().is_some() || KEYWORDS.split(' ').any(|word| self.peek().is(word));
        let name = self.name()?;
        if is_reserved {
            let message = format!("`{}` is a word of the language, so it cannot name a function", name.text);
            return Err(Diagnostic::new(name.span, message).help("choose another name"));
        }
        self.expect("(")?;
        let params = self.list(")", Parser::inline_param)?;
        let references = params.iter().filter(|param| param.is_reference);
        self.inlining.reference_params = Some(references.map(|param| param.name.text.clone()).collect());
        self.expect("{")?;
        let body = self.block();
        let is_return = |kind: &StmtKind| -> bool { matches!(kind, StmtKind::Return(_)) };
        let has_final_return = body.last().is_some_and(|last| is_return(&last.kind));
        let mut function = InlineFunction {
            result,
            params,
            extents: Vec::new(),
            is_formula: false,
            returns_early: self.inlining.returns > usize::from(has_final_return),
            has_parallel: body.iter().any(|stmt| stmt.has_parallel()),
            body,
        };
        if matches!(function.result, Some(Pattern { kind: PatternKind::Any, .. }))
            && function.returned().is_none()
        {
            function.result = None;
        }
        function.is_formula = rules::is_formula(&function);
        Ok((name, function))
    }

    fn pattern(&mut self) -> Result<Pattern> {
        let start = self.peek().span;
        let kind = if self.eat("auto") {
            if self.eat("[") { PatternKind::Shaped(self.list("]", Parser::expr)?) } else { PatternKind::Any }
        } else {
            let is_tile = self.eat("frag");
            let ty = self.type_spec()?;
            match ty.shape {
                Some(shape) if is_tile => PatternKind::Tile(ty.element, shape),
                Some(shape) => PatternKind::View(ty.element, shape),
                None if is_tile => {
                    return Err(Diagnostic::new(self.since(start), "this `frag` needs a shape")
                        .help(format!("write `frag {} [M, N]`, or `auto`", ty.element)));
                }
                None => PatternKind::Number(ty.element),
            }
        };
        Ok(Pattern { kind, span: self.since(start) })
    }

    fn inline_param(&mut self) -> Result<InlineParam> {
        if let Some(word) = ["global", "shared", "local", "stream", "mutable", "const"]
            .iter()
            .find(|word| self.peek().is(word))
        {
            let message = format!("a parameter of an inline function is not declared `{word}`");
            return Err(Diagnostic::new(self.peek().span, message).help(
                "a view may be of any memory, `auto` takes any value, and `&` lets a number be assigned",
            ));
        }
        let pattern = self.pattern()?;
        let is_reference = self.eat("&");
        Ok(InlineParam { pattern, is_reference, name: self.name()? })
    }

    pub(super) fn is_inline_function(&self, name: &str) -> bool {
        self.inlining.definitions.contains_key(name)
    }

    pub(super) fn starts_inline_call(&self) -> bool {
        !self.inlining.definitions.is_empty()
            && self.peek().kind == Kind::Name
            && self.ahead(1).is("(")
            && self.is_inline_function(&self.peek().text)
    }

    pub(super) fn inline_call(&mut self) -> Result<ExprKind> {
        let name = self.name()?;
        self.expect("(")?;
        let args = self.list(")", Parser::expr)?;
        let span = self.since(name.span);
        let function = match &mut self.inlining.callees {
            Some(callees) => {
                callees.push(name.clone());
                None
            }
            None => self.copy_of_function(&name, span),
        };
        if let Some((defined, function)) = &function
            && function.params.len() != args.len()
        {
            let takes = counted(function.params.len(), "argument", "arguments");
            let message = format!("`{}` takes {takes}, not {}", name.text, args.len());
            return Err(
                Diagnostic::new(span, message).note(defined.span, format!("`{}` is defined", name.text))
            );
        }
        let call = InlinedCall { name, args, function: function.map(|(_, function)| function) };
        self.inlining
            .referenced
            .extend(call.references().filter_map(Expr::as_name).map(|name| name.text.clone()));
        Ok(ExprKind::Inlined(Rc::new(call)))
    }

    /// Parses the function `name` again for its call at `span`. It is `None` if that has an error, which is reported.
    fn copy_of_function(&mut self, name: &Name, span: Span) -> Option<(Name, InlineFunction)> {
        let definitions = Rc::clone(&self.inlining.definitions);
        let definition = &definitions[&name.text];
        let size = definition.size?;
        if self.inlining.reference_params.is_none() && !self.has_room_for(size, span) {
            return None;
        }
        let call = Some(CallId::at(self.inlining.calls.len()));
        self.inlining.calls.push(Call { function: name.text.clone(), span });
        let in_call =
            |token: &Token| -> Token { Token { span: Span { call, ..token.span }, ..token.clone() } };
        let mut parser = Parser::new(definition.tokens.iter().map(in_call).collect(), span);
        parser.nesting = self.nesting + self.inlining.returns;
        parser.intrinsics.clone_from(&definition.intrinsics);
        parser.inlining.definitions = Rc::clone(&definitions);
        parser.inlining.calls = std::mem::take(&mut self.inlining.calls);
        parser.inlining.added = std::mem::take(&mut self.inlining.added);
        let parsed = parser.inline_function().map_err(|error| parser.errors.push(error)).ok();
        self.inlining.calls = parser.inlining.calls;
        self.inlining.added = parser.inlining.added;
        self.inlining.added.numbers.extend(definition.tokens.iter().filter_map(super::expr::integer));
        self.inlining.added.mentions_raw_code |= super::item::mentions_raw_code(&definition.tokens);
        let is_sound = parser.errors.is_empty();
        self.errors.append(&mut parser.errors);
        let (name, mut function) = parsed.filter(|_| is_sound)?;
        function.body.splice(..0, definition.tables.iter().cloned());
        Some((name, function))
    }

    /// Counts a call in a `__co__` function that stands for `size` tokens. The first past the limit is an error.
    fn has_room_for(&mut self, size: usize, span: Span) -> bool {
        let before = self.inlining.added.tokens;
        self.inlining.added.tokens = before.saturating_add(size);
        let fits = self.inlining.added.tokens <= MAX_INLINED_TOKENS;
        if !fits && before <= MAX_INLINED_TOKENS {
            let message = format!(
                "with this call, inline functions add more than {MAX_INLINED_TOKENS} tokens to one function"
            );
            let help = "each call is replaced by the whole function, so repeat a call with `foreach`";
            self.errors.push(Diagnostic::new(span, message).help(help));
        }
        fits
    }

    /// Every call of the source, by its id.
    pub(super) fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.inlining.calls)
    }
}
