//! Rust tokens back to the text that was written, so that the compiler has one lexer.
//!
//! Two things about the layout matter. Tokens that touch must still touch, as in `1.f` and
//! `#define F(x)`, and a directive must end where its line does.

use std::ops::Range;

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

/// The directive being written.
struct Directive {
    line: usize,
    is_native: bool,
    /// Its line as the macro's author wrote it, where that can be seen.
    text: Option<String>,
    /// How many more token trees `macro_rules!` can have put on its line.
    substitutions: usize,
}

impl Directive {
    /// Counts the `$`s that follow one of its own tokens.
    fn advance_past(&mut self, token: Span) {
        let rest: Option<String> = self
            .text
            .as_ref()
            .map(|text| text.chars().skip(token.end().column().saturating_sub(1)).collect());
        // A repetition, or a line that cannot be seen, may stand for any number of trees.
        self.substitutions = match rest {
            Some(rest) if !rest.contains("$(") => rest.matches('$').count(),
            _ if self.is_native => usize::MAX,
            _ => 0,
        };
    }
}

struct Writer {
    text: String,
    spans: Vec<(Range<usize>, Span)>,
    line_numbers: Vec<usize>,
    /// Where the last token ended, and whether the next is sure to touch it.
    previous: Option<(Position, bool)>,
    directive: Option<Directive>,
    /// The macro call, whose own tokens are native. `macro_rules!` put in any others, and they carry
    /// the positions of wherever they came from.
    call: Range<Position>,
    file: String,
}

pub(crate) fn to_source(input: TokenStream) -> (Source, Spans) {
    let call = Span::call_site();
    let file = call.file();
    let call = position(call)..position(call.end());
    let mut writer = Writer {
        text: String::new(),
        spans: Vec::new(),
        line_numbers: Vec::new(),
        previous: None,
        directive: None,
        call,
        file,
    };
    writer.stream(input, false);
    (Source::new(writer.file, writer.text).numbered(writer.line_numbers), Spans(writer.spans))
}

/// The text of a doc comment, which arrives as `#` and `[doc = "text"]`.
fn doc_comment(trees: &[TokenTree]) -> Option<String> {
    let [TokenTree::Punct(hash), TokenTree::Group(group), ..] = trees else { return None };
    let attribute: syn::MetaNameValue = syn::parse((*hash == '#').then(|| group.stream())?).ok()?;
    let text: syn::LitStr = syn::parse2(quote::ToTokens::to_token_stream(&attribute.value)).ok()?;
    attribute.path.is_ident("doc").then(|| text.value())
}

impl Writer {
    fn is_native(&self, span: Span) -> bool {
        self.call.contains(&position(span)) && span.file() == self.file
    }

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
            match (tree, trees.get(at + 1)) {
                (TokenTree::Punct(hash), Some(TokenTree::Ident(name)))
                    if *hash == '#' && croq_core::is_directive(&name.to_string()) =>
                {
                    self.start_directive(hash.span());
                }
                (TokenTree::Punct(punct), _) => {
                    self.token(&punct.to_string(), punct.span(), punct.spacing() == Spacing::Joint, is_inline)
                }
                (TokenTree::Group(group), _) => self.group(group, is_inline),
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
        let is_native = self.is_native(span);
        let Some(directive) = self
            .directive
            .as_mut()
            .filter(|directive| directive.is_native != is_native && directive.substitutions > 0)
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
        let is_native = self.is_native(hash);
        let written = Span::call_site().source_text().filter(|_| is_native);
        let line = written.as_ref().and_then(|text| text.lines().nth(hash.line() - self.call.start.0));
        let indent = if hash.line() == self.call.start.0 { self.call.start.1.saturating_sub(1) } else { 0 };
        let text = line.map(|line| " ".repeat(indent) + line.split("//").next().unwrap_or(line));
        self.directive = Some(Directive { line: hash.line(), is_native, text, substitutions: 0 });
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
            Some(directive) => directive.line == span.line() && directive.is_native == self.is_native(span),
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
