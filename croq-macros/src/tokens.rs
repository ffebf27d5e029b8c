//! Rust tokens back to the text that was written, so that the compiler has one lexer.
//!
//! Two things about the layout matter. Tokens that touch must still touch, as in `1.f` and
//! `#define F(x)`, and a directive must end where its line does.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use croq_core::Source;
use proc_macro::{Delimiter, Spacing, Span, TokenStream, TokenTree};

/// The bytes of the text that each token became.
pub(crate) struct Spans(Vec<(Range<usize>, Span)>);

impl Spans {
    pub fn find(&self, span: croq_core::Span) -> Option<[proc_macro2::Span; 2]> {
        let first = self.0.partition_point(|(bytes, _)| bytes.end <= span.start);
        let last = self.0.partition_point(|(bytes, _)| bytes.start < span.end).checked_sub(1)?;
        (span.file == 0 && first <= last).then(|| [self.0[first].1.into(), self.0[last].1.into()])
    }
}

/// A line and a column.
type Position = (usize, usize);

fn position(span: Span) -> Position {
    (span.line(), span.column())
}

/// The directive being written. In a `macro_rules!`, tokens that are put on its line carry the positions of wherever they came from.
struct Directive {
    file: String,
    line: usize,
    /// Its line as the author wrote it, where that can be read.
    text: Option<String>,
    /// The last line of the brackets around it. A token from its file up to there has not been substituted.
    last_line: usize,
    /// How many more token trees `macro_rules!` can have put on its line.
    substitutions: usize,
}

impl Directive {
    /// The one that starts at `hash`, in a file with these `contents`.
    fn new(hash: Span, contents: &str) -> Directive {
        let (line, column) = position(hash);
        let mut lines =
            contents.lines().skip(line.saturating_sub(1)).map(|line| line.split("//").next().unwrap_or(line));
        // The file may have changed, or may not be the one that was compiled.
        let text = lines.next().filter(|text| text.chars().nth(column.saturating_sub(1)) == Some('#'));
        let last_line = match text {
            Some(text) if text.contains('$') => line + lines_in_brackets(lines),
            _ => usize::MAX,
        };
        Directive { file: hash.file(), line, text: text.map(String::from), last_line, substitutions: 0 }
    }

    fn is_on_its_line(&self, span: Span) -> bool {
        span.line() == self.line && span.file() == self.file
    }

    fn is_substituted(&self, span: Span) -> bool {
        !(self.line..=self.last_line).contains(&span.line()) || span.file() != self.file
    }

    /// Counts the `$`s that follow one of its own tokens.
    fn advance_past(&mut self, token: Span) {
        let rest: Option<String> = self
            .text
            .as_ref()
            .map(|text| text.chars().skip(token.end().column().saturating_sub(1)).collect());
        // A repetition, or a line that cannot be read, may stand for any number of trees.
        self.substitutions = match rest {
            Some(rest) if !rest.contains("$(") => rest.matches('$').count(),
            _ => usize::MAX,
        };
    }
}

/// How many of `lines` it takes to close a bracket that was opened before them.
fn lines_in_brackets<'a>(lines: impl Iterator<Item = &'a str>) -> usize {
    let mut depth = 0;
    let mut count = 0;
    for line in lines {
        count += 1;
        let outside_strings = line.split('"').step_by(2);
        for character in outside_strings.flat_map(str::chars) {
            match character {
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' if depth == 0 => return count,
                ')' | ']' | '}' => depth -= 1,
                _ => {}
            }
        }
    }
    count
}

#[derive(Default)]
struct Writer {
    text: String,
    spans: Vec<(Range<usize>, Span)>,
    line_numbers: Vec<usize>,
    /// Where the last token ended, and whether the next is sure to touch it.
    previous: Option<(Position, bool)>,
    directive: Option<Directive>,
    /// The Rust files that hold directives. One that cannot be read is empty.
    files: HashMap<Option<PathBuf>, String>,
}

/// A token in the Rust file where the source stands: its first directive, or else its end. The macro's own call site is in
/// `croqtile`.
pub(crate) fn origin(input: &TokenStream) -> Span {
    let trees: Vec<TokenTree> = input.clone().into_iter().collect();
    let directive = trees.windows(2).find(|pair| starts_directive(pair)).map(|pair| &pair[0]);
    directive.or(trees.last()).map_or_else(Span::call_site, TokenTree::span)
}

fn starts_directive(trees: &[TokenTree]) -> bool {
    let [TokenTree::Punct(hash), TokenTree::Ident(name), ..] = trees else { return false };
    *hash == '#' && croq_core::is_directive(&name.to_string())
}

pub(crate) fn to_source(input: TokenStream) -> (Source, Spans) {
    let file = origin(&input).file();
    let mut writer = Writer::default();
    writer.stream(input, false);
    (Source::new(file, writer.text).numbered(writer.line_numbers), Spans(writer.spans))
}

/// The text of a doc comment, which arrives as `#` and `[doc = "text"]`.
fn doc_comment(trees: &[TokenTree]) -> Option<String> {
    let [TokenTree::Punct(hash), TokenTree::Group(group), ..] = trees else { return None };
    let attribute: syn::MetaNameValue = syn::parse((*hash == '#').then(|| group.stream())?).ok()?;
    let text: syn::LitStr = syn::parse2(quote::ToTokens::to_token_stream(&attribute.value)).ok()?;
    attribute.path.is_ident("doc").then(|| text.value())
}

impl Writer {
    /// With `is_inline`, the trees are inside one substitution on a directive's line.
    fn stream(&mut self, stream: TokenStream, is_inline: bool) {
        let trees: Vec<TokenTree> = stream.into_iter().collect();
        let mut at = 0;
        while let Some(tree) = trees.get(at) {
            let is_inline = is_inline || self.is_substituted_into_directive(tree.span());
            if let Some(doc) = doc_comment(&trees[at..]) {
                for line in doc.split('\n') {
                    self.new_line(tree.span());
                    self.text += &format!("///{}{line}", if line.starts_with('/') { " " } else { "" });
                }
                self.previous = None;
                at += 2;
                continue;
            }
            match tree {
                _ if starts_directive(&trees[at..]) => self.start_directive(tree.span()),
                TokenTree::Punct(punct) => {
                    self.token(&punct.to_string(), punct.span(), punct.spacing() == Spacing::Joint, is_inline)
                }
                TokenTree::Group(group) => self.group(group, is_inline),
                _ => self.token(&tree.to_string(), tree.span(), false, is_inline),
            }
            at += 1;
        }
    }

    fn group(&mut self, group: &proc_macro::Group, is_inline: bool) {
        let (open, close) = match group.delimiter() {
            Delimiter::Parenthesis => ("(", ")"),
            Delimiter::Bracket => ("[", "]"),
            Delimiter::Brace => ("{", "}"),
            // An `$e:expr` stays one operand, as it would in Rust.
            Delimiter::None
                if group.stream().into_iter().count() > 1
                    && syn::parse::<syn::Expr>(group.stream()).is_ok() =>
            {
                ("(", ")")
            }
            Delimiter::None => ("", ""),
        };
        self.token(open, group.span_open(), false, is_inline);
        let is_substitution = group.delimiter() == Delimiter::None;
        self.stream(group.stream(), is_inline || (is_substitution && self.directive.is_some()));
        self.token(close, group.span_close(), false, is_inline || is_substitution);
    }

    fn is_substituted_into_directive(&mut self, span: Span) -> bool {
        let Some(directive) = self
            .directive
            .as_mut()
            .filter(|directive| directive.substitutions > 0 && directive.is_substituted(span))
        else {
            return false;
        };
        directive.substitutions -= 1;
        true
    }

    fn start_directive(&mut self, hash: Span) {
        self.new_line(hash);
        self.previous = None;
        self.write("#", hash, true);
        let read = |path: &Option<PathBuf>| -> String {
            path.as_ref().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default()
        };
        self.directive =
            Some(Directive::new(hash, self.files.entry(hash.local_file()).or_insert_with_key(read)));
    }

    fn new_line(&mut self, span: Span) {
        if !self.line_numbers.is_empty() {
            self.text.push('\n');
        }
        self.line_numbers.push(span.line());
        self.directive = None;
    }

    fn token(&mut self, text: &str, span: Span, is_joint: bool, is_inline: bool) {
        let is_same_line = match &self.directive {
            _ if is_inline => true,
            Some(directive) => directive.is_on_its_line(span),
            None => self.previous.is_some_and(|((line, _), is_joint)| is_joint || line == span.line()),
        };
        if !is_same_line {
            self.new_line(span);
        } else if !self.previous.is_some_and(|(end, is_joint)| is_joint || end == position(span)) {
            self.text.push(' ');
        }
        if let Some(directive) = self.directive.as_mut().filter(|_| !is_inline) {
            directive.advance_past(span);
        }
        self.write(text, span, is_joint);
    }

    fn write(&mut self, text: &str, span: Span, is_joint: bool) {
        if !text.is_empty() {
            self.spans.push((self.text.len()..self.text.len() + text.len(), span));
        }
        self.text += text;
        self.line_numbers.extend((1..=text.matches('\n').count()).map(|extra| span.line() + extra));
        self.previous = Some((position(span.end()), is_joint));
    }
}
