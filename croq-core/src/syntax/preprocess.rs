//! Directives: conditions, definitions and includes.

use std::collections::{HashMap, HashSet};

use super::condition;
use super::cpp::verbatim::Edit;
use super::lex::{Kind, Token, lex, spaced};
use super::macros::Macros;
use super::system_macros::{is_system_macro, limits_in};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{MAX_SOURCE_BYTES, Source, Sources, Span};
use crate::options::{Dialect, Headers, Options, Stage};

const MAX_INCLUDE_DEPTH: usize = 64;
const MAX_INCLUDES: usize = 4096;

/// Headers that need no file: those of the C++ host API, which a kernel never needs, and those
/// whose common parts the prelude supplies to device code on both back ends.
const BUILT_IN_HEADERS: &str = "choreo.h croq.h cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h \
    cuda_fp16.h cuda_bf16.h cuda_fp8.h";
const STANDARD_HEADERS: &str =
    "cstdint stdint.h cstddef stddef.h cmath math.h cfloat float.h climits limits.h cstdio stdio.h";

/// What conditions most often ask of a C++ compiler, and whether one on this machine has it.
const PREDEFINED: [(&str, &str, bool); 8] = [
    ("__cplusplus", "201703", true),
    ("__GNUC__", "4", cfg!(unix)),
    ("__unix__", "1", cfg!(target_os = "linux")),
    ("__linux__", "1", cfg!(target_os = "linux")),
    ("__APPLE__", "1", cfg!(target_vendor = "apple")),
    ("__x86_64__", "1", cfg!(target_arch = "x86_64")),
    ("__aarch64__", "1", cfg!(target_arch = "aarch64")),
    ("__LP64__", "1", cfg!(all(unix, target_pointer_width = "64"))),
];

fn header_name(operands: &[Token]) -> String {
    let name: String = operands.iter().map(|token| &*token.text).collect();
    name.trim_matches(['"', '<', '>']).to_string()
}

fn is_one_of(headers: &str, operands: &[Token]) -> bool {
    let name = header_name(operands);
    headers.split(' ').any(|header| header == name)
}

fn is_built_in(operands: &[Token]) -> bool {
    is_one_of(BUILT_IN_HEADERS, operands) || is_one_of(STANDARD_HEADERS, operands)
}

/// Whether `#name` at the start of a line is a directive, rather than the bound of an index.
pub fn is_directive(name: &str) -> bool {
    ["define", "undef", "if", "ifdef", "ifndef", "elif", "else", "endif", "error", "include", "pragma"]
        .contains(&name)
}

/// One `#if` whose `#endif` is still to come.
struct Conditional {
    span: Span,
    is_live: bool,
    /// An arm has been taken, or the whole conditional is inside a skipped one.
    is_settled: bool,
    has_else: bool,
    /// The condition tests what only the C++ compiler knows, such as `__CUDA_ARCH__`, so all the arms are passed on
    /// to that compiler.
    is_passed_on: bool,
    /// The condition tests a macro of a system header, so no arm can define a macro for kernels.
    tests_system_macro: bool,
}

struct Preprocessor<'a> {
    sources: &'a mut Sources,
    headers: &'a mut dyn Headers,
    options: &'a Options,
    macros: Macros,
    included_once: HashSet<String>,
    includes: usize,
    bytes: usize,
    tested: HashMap<String, Span>,
    /// The macros given from outside that no `#undef` has removed.
    given: HashSet<&'a str>,
    /// The macros that are defined under a condition which is passed on to the C++ compiler.
    undecided: HashSet<String>,
    out: Vec<Token>,
    edits: Vec<(Span, Edit)>,
    errors: &'a mut Vec<Diagnostic>,
}

pub(crate) struct Preprocessed {
    /// The tokens of the main source and of the headers that it includes.
    pub tokens: Vec<Token>,
    pub macros: HashSet<String>,
    /// The names that conditions have asked about.
    pub tested: HashMap<String, Span>,
    /// What each directive becomes in the text for a C++ compiler.
    pub edits: Vec<(Span, Edit)>,
    /// Each use of a macro that expands to numbers alone, with the text of those numbers.
    pub numbers: Vec<(Token, String)>,
    /// The source uses a macro that describes the target.
    pub reads_target: bool,
}

/// A directive with an error is reported and skipped, and text past a limit is reported and dropped.
pub(crate) fn preprocess(
    sources: &mut Sources,
    options: &Options,
    headers: &mut dyn Headers,
    errors: &mut Vec<Diagnostic>,
) -> Preprocessed {
    let mut macros = Macros::default();
    macros.makes_strings = options.dialect != Dialect::Croqtile
        || (options.is_program && options.last_stage == Stage::Preprocessing);
    if options.dialect == Dialect::Croqtile {
        for (name, value) in options.target.constants() {
            macros.define_target_constant(name, value);
        }
    }
    let has_cpp_of_its_own = options.is_program || options.dialect != Dialect::Croqtile;
    let predefined = PREDEFINED
        .iter()
        .filter(|(.., holds)| *holds && has_cpp_of_its_own)
        .map(|&(name, value, _)| (name, value));
    let for_cuda = (options.dialect == Dialect::RawCuda).then_some(("__CUDACC__", "1"));
    for (name, value) in
        predefined.chain(for_cuda).chain(options.defines.iter().map(|(name, value)| (&**name, &**value)))
    {
        macros.define_object(name, lex(value, 0));
    }
    let included_once = HashSet::new();
    let mut state = Preprocessor {
        sources,
        headers,
        options,
        macros,
        included_once,
        includes: 0,
        bytes: 0,
        tested: HashMap::new(),
        given: options.defines.iter().map(|(name, _)| &**name).collect(),
        undecided: HashSet::new(),
        out: Vec::new(),
        edits: Vec::new(),
        errors,
    };
    let outcome = state.file(0, 0);
    state.errors.extend(outcome.err());
    Preprocessed {
        tokens: state.out,
        macros: state.macros.names(),
        tested: state.tested,
        edits: state.edits,
        reads_target: state.macros.reads_target,
        numbers: state.macros.numbers,
    }
}

fn starts_directive(tokens: &[Token]) -> bool {
    matches!(tokens, [hash, name, ..]
        if hash.is("#") && hash.starts_line && !name.starts_line && is_directive(&name.text))
}

impl Preprocessor<'_> {
    fn is_past_a_limit(&self) -> bool {
        self.bytes > MAX_SOURCE_BYTES || self.includes > MAX_INCLUDES || self.macros.is_exhausted()
    }

    /// Preprocesses one file. It reports errors and goes on, and fails only past a limit.
    fn file(&mut self, file: usize, depth: usize) -> Result<()> {
        self.bytes += self.sources.get(file).text.len();
        if self.is_past_a_limit() {
            let message = format!("the source and its headers have over {} MiB", MAX_SOURCE_BYTES >> 20);
            return Err(Diagnostic::new(Span::new(file, 0, 0), message).help("split it into several"));
        }
        let tokens = lex(&self.sources.get(file).text, file);
        let mut open: Vec<Conditional> = Vec::new();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let is_live = open.last().is_none_or(|last| last.is_live);
            let is_directive = starts_directive(rest);
            let ends = |at: &usize| -> bool {
                if is_directive { rest[*at].starts_line } else { starts_directive(&rest[*at..]) }
            };
            let run;
            (run, rest) = rest.split_at((1..rest.len()).find(ends).unwrap_or(rest.len()));
            let outcome = if is_directive {
                let span = run[0].span.to(run[run.len() - 1].span);
                let operands: Vec<Token> =
                    run[2..].iter().filter(|token| token.kind != Kind::Doc).cloned().collect();
                self.edits.push((span, Edit::Keep));
                match self.conditional(&run[1].text, &operands, span, &mut open) {
                    // Whether that arm is taken is for the C++ compiler to say.
                    Ok(false)
                        if is_live && run[1].is("error") && open.iter().any(|each| each.is_passed_on) =>
                    {
                        self.pass_on(span);
                        Ok(())
                    }
                    Ok(false)
                        if is_live
                            && run[1].is("define")
                            && self.options.dialect == Dialect::Croqtile
                            && open.iter().any(|each| each.is_passed_on) =>
                    {
                        self.directive("define", &operands, span, depth)
                            .and_then(|()| self.define_for_cpp(&operands, span, &open))
                    }
                    Ok(false) if is_live => self.directive(&run[1].text, &operands, span, depth),
                    other => other.map(drop),
                }
            } else if is_live {
                self.macros.expand(run, &mut self.out)
            } else {
                Ok(())
            };
            if outcome.is_err() && self.is_past_a_limit() {
                return outcome;
            }
            self.errors.extend(outcome.err().into_iter().chain(self.macros.errors.drain(..)));
        }
        self.errors.extend(open.iter().map(|each| {
            Diagnostic::new(each.span, "this conditional has no `#endif`").help("add one where it ends")
        }));
        Ok(())
    }

    /// Handles the `#if` family, and says whether `name` is one of it.
    fn conditional(
        &mut self,
        name: &str,
        operands: &[Token],
        span: Span,
        open: &mut Vec<Conditional>,
    ) -> Result<bool> {
        if matches!(name, "if" | "ifdef" | "ifndef") {
            let is_settled = open.last().is_some_and(|outer| !outer.is_live);
            open.push(Conditional {
                span,
                is_live: false,
                is_settled,
                has_else: false,
                is_passed_on: false,
                tests_system_macro: false,
            });
        } else if !matches!(name, "elif" | "else" | "endif") {
            return Ok(false);
        }
        let last =
            open.last_mut().ok_or_else(|| Diagnostic::new(span, format!("`#{name}` without `#if`")))?;
        if let ("else" | "endif", [extra, ..]) = (name, operands) {
            self.errors.push(Diagnostic::new(extra.span, format!("`#{name}` must stand alone on its line")));
        }
        if last.is_passed_on {
            self.pass_on(span);
        } else if !last.is_settled
            && let Some(unknown) = self.left_to_cpp(name, operands)
        {
            last.is_passed_on = true;
            last.tests_system_macro = is_system_macro(&unknown.text);
            // The C++ compiler has not seen the arms before an `#elif`.
            self.pass_on_as(
                self.sources.text(span).replace("\\ ", "").replacen(
                    "elif",
                    "if",
                    usize::from(name == "elif"),
                ),
                span,
            );
        }
        if name == "endif" {
            open.pop();
            return Ok(true);
        }
        if last.has_else {
            return Err(Diagnostic::new(span, format!("`#{name}` after `#else`")));
        }
        last.has_else = name == "else";
        last.is_live = last.is_passed_on
            || !last.is_settled
                && match name {
                    "else" => true,
                    "if" | "elif" => self.condition(operands, span)?,
                    _ => self.macros.is_defined(&only_name(operands, span)?.text) == (name == "ifdef"),
                };
        self.note_tested(operands);
        last.is_settled |= last.is_live;
        Ok(true)
    }

    /// The name in a condition, if there is one, whose meaning only the C++ compiler knows.
    fn left_to_cpp<'t>(&self, directive: &str, operands: &'t [Token]) -> Option<&'t Token> {
        // `#ifndef M_PI` supplies what is missing, and kernels do miss it.
        let sees_system_macros = self.options.dialect == Dialect::Croqtile && directive != "ifndef";
        operands.iter().find(|token| {
            let is_unknown = sees_system_macros && self.is_unknown(token);
            token.is("__CUDA_ARCH__") || token.is("__has_include") || is_unknown
        })
    }

    /// Whether `token` is no macro here, though it may be one for the C++ compiler.
    fn is_unknown(&self, token: &Token) -> bool {
        token.kind == Kind::Name
            && !self.macros.is_defined(&token.text)
            && (is_system_macro(&token.text) || self.undecided.contains(&*token.text))
    }

    /// Defines the integer limits of a standard header, apart from those that the source has defined.
    fn define_limits(&mut self, header: &str, span: Span) {
        for (name, value) in limits_in(header) {
            if !self.macros.is_defined(name) {
                let body = lex(value, span.file).into_iter().map(|token| Token { span, ..token }).collect();
                self.macros.define_object(name, body);
            }
        }
    }

    fn condition(&mut self, mut operands: &[Token], span: Span) -> Result<bool> {
        let mut resolved = Vec::new();
        while let [first, rest @ ..] = operands {
            operands = rest;
            if !first.is("defined") {
                resolved.push(first.clone());
                continue;
            }
            let name;
            (name, operands) = match rest {
                [open, name, close, rest @ ..] if open.is("(") && close.is(")") => (name, rest),
                [name, rest @ ..] if name.kind == Kind::Name => (name, rest),
                _ => return Err(Diagnostic::new(first.span, "`defined` needs the name of a macro")),
            };
            let text = if self.macros.is_defined(&name.text) { "1" } else { "0" };
            resolved.push(Token { kind: Kind::Number, text: text.into(), ..first.clone() });
        }
        let mut expanded = Vec::new();
        self.macros.expand(&resolved, &mut expanded)?;
        self.note_tested(&expanded);
        let is_hidden = |token: &&Token| -> bool { token.is("__CUDA_ARCH__") || self.is_unknown(token) };
        if self.options.dialect == Dialect::Croqtile
            && let Some(hidden) = expanded.iter().find(is_hidden)
        {
            let message =
                format!("this condition depends on `{}`, which only the C++ compiler knows", hidden.text);
            return Err(Diagnostic::new(span, message).help("outside kernels, test that name itself"));
        }
        condition::holds(expanded, span)
    }

    fn note_tested(&mut self, tokens: &[Token]) {
        self.tested.extend(
            tokens
                .iter()
                .filter(|token| token.kind == Kind::Name)
                .map(|name| (name.text.to_string(), name.span)),
        );
    }

    fn directive(&mut self, name: &str, operands: &[Token], span: Span, depth: usize) -> Result<()> {
        match (name, operands) {
            ("define", _) => {
                let name = only_name(operands.get(..1).unwrap_or_default(), span)?;
                // A value given from outside wins, so that the file's own is a default.
                if !self.given.contains(&*name.text) {
                    self.macros.define(name, &operands[1..])?;
                } else {
                    self.edit(Edit::Replace(String::new()));
                }
            }
            ("undef", _) => {
                let name = &*only_name(operands, span)?.text;
                self.macros.undefine(name);
                self.given.remove(name);
            }
            ("error", _) => return Err(Diagnostic::new(span, self.sources.excerpt(span))),
            ("pragma", [once]) if once.is("once") => {
                self.included_once.insert(self.sources.get(span.file).name.clone());
                self.edit(Edit::Replace(String::new()));
            }
            ("include", _) if is_built_in(operands) => {
                self.define_limits(&header_name(operands), span);
                if !is_one_of(STANDARD_HEADERS, operands) || self.options.dialect == Dialect::RawCuda {
                    self.edit(Edit::Replace(String::new()));
                }
            }
            // The C++ compiler will not know the macros in it.
            ("pragma", [unroll, factor @ ..]) if unroll.is("unroll") => {
                let mut expanded = Vec::new();
                self.macros.expand(factor, &mut expanded)?;
                let text = expanded
                    .iter()
                    .fold("#pragma unroll".to_string(), |text, token| text + " " + &token.text);
                self.pass_on_as(text, span);
            }
            ("include", [path]) if path.kind == Kind::Text => self.include(path, depth)?,
            // System headers and other pragmas belong to C++, and go wherever the code around them does.
            _ => self.pass_on(span),
        }
        Ok(())
    }

    /// Decides what becomes of the directive in hand.
    fn edit(&mut self, edit: Edit) {
        if let Some((_, last)) = self.edits.last_mut() {
            *last = edit.clone();
        }
    }

    /// A macro with a definition in each of two arms is left to the C++ compiler, and kernels cannot use it.
    fn define_for_cpp(&mut self, operands: &[Token], span: Span, open: &[Conditional]) -> Result<()> {
        let name = &operands[0].text;
        if self.given.contains(&**name) {
            return Ok(());
        }
        let is_for_kernels = is_system_macro(name) || !open.iter().any(|each| each.tests_system_macro);
        if !self.undecided.insert(name.to_string()) || !is_for_kernels {
            self.macros.undefine(name);
        }
        let mut expanded = Vec::new();
        self.macros.expand(&operands[1..], &mut expanded)?;
        self.pass_on_as(format!("#undef {name}\n#define {name}{}", spaced(&expanded)), span);
        Ok(())
    }

    fn pass_on_as(&mut self, text: String, span: Span) {
        self.out.push(Token {
            kind: Kind::Directive,
            text: text.into(),
            span,
            starts_line: true,
            is_joined: false,
        });
    }

    fn pass_on(&mut self, span: Span) {
        self.pass_on_as(self.sources.text(span).replace("\\ ", ""), span);
    }

    fn include(&mut self, path: &Token, depth: usize) -> Result<()> {
        let name = path.text.trim_matches('"');

        self.includes += if depth == MAX_INCLUDE_DEPTH { MAX_INCLUDES } else { 1 };
        if self.includes > MAX_INCLUDES {
            let message =
                format!("includes nest more than {MAX_INCLUDE_DEPTH} deep, or number over {MAX_INCLUDES}");
            return Err(Diagnostic::new(path.span, message)
                .help("put `#pragma once` in a header that includes itself"));
        }
        let header: Source = (self.headers.read(name, &self.sources.get(path.span.file).name))
            .map_err(|reason| Diagnostic::new(path.span, reason))?;
        if self.included_once.contains(&header.name) {
            self.edit(Edit::Replace(String::new()));
            return Ok(());
        }
        let file = self.sources.add(header);
        self.edit(Edit::Include(file));
        self.file(file, depth + 1)
    }
}

fn only_name(operands: &[Token], directive: Span) -> Result<&Token> {
    match operands {
        [name] if name.kind == Kind::Name => Ok(name),
        _ => Err(Diagnostic::new(directive, "this directive needs the name of one macro")),
    }
}
