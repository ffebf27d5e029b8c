//! Text to tokens. Lexing never fails, because a file may hold host C++ and skipped `#if` arms:
//! what makes no sense becomes a [`Kind::Invalid`] token, an error only if the parser meets it.

use std::rc::Rc;

use crate::base::source::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Name,
    Number,
    /// A string or character literal.
    Text,
    Punct,
    /// A `///` comment, without the slashes.
    Doc,
    /// A whole directive that only a C++ compiler can act on.
    Directive,
    Invalid,
    End,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub text: Rc<str>,
    pub span: Span,
    pub starts_line: bool,
    /// Nothing stands between it and the token before.
    pub is_joined: bool,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Name | Kind::Punct) && *self.text == *text
    }

    pub fn end(span: Span) -> Token {
        Token { kind: Kind::End, text: "".into(), span, starts_line: true, is_joined: false }
    }
}

/// Their text on one line, with a blank before each that did not touch the token before it.
pub(crate) fn spaced(tokens: &[Token]) -> String {
    tokens.iter().flat_map(|token| [if token.is_joined { "" } else { " " }, &token.text]).collect()
}

/// Longest first.
const PUNCTUATION: [&str; 24] = [
    "<<=", ">>=", "...", "=>", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||", "++", "--", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "##", "::",
];

pub(crate) fn lex(text: &str, file: usize) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut at = 0;
    let mut starts_line = true;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (kind, length) = next(rest, first);
        if let Some(kind) = kind {
            let is_joined = tokens.last().is_some_and(|last: &Token| last.span.end == at);
            let skipped = if kind == Kind::Doc { 3 } else { 0 };
            let shown =
                if kind == Kind::Invalid { first.len_utf8() + usize::from(first == '/') } else { length };
            let span = Span::new(file, at, at + shown);
            tokens.push(Token {
                kind,
                text: rest[skipped..shown].trim_end().into(),
                span,
                starts_line,
                is_joined,
            });
            starts_line = false;
        }
        starts_line |= first == '\n';
        at += length;
    }
    tokens
}

/// The kind and length of what `rest` starts with. Blanks and comments have no kind.
fn next(rest: &str, first: char) -> (Option<Kind>, usize) {
    let line = || -> usize { rest.find('\n').unwrap_or(rest.len()) };
    // What is never closed takes the rest of the text, so that no end is sought twice.
    let until = |close: &str, from: usize, kind: Option<Kind>| -> (Option<Kind>, usize) {
        rest[from..]
            .find(close)
            .map_or((Some(Kind::Invalid), rest.len()), |at| (kind, from + at + close.len()))
    };
    if first.is_whitespace() || first == '\u{feff}' {
        (None, first.len_utf8())
    } else if first == '\\' && rest[1..].chars().take_while(|&c| c != '\n').all(char::is_whitespace) {
        (None, (line() + 1).min(rest.len()))
    } else if rest.starts_with("//") {
        let is_doc = rest.starts_with("///") && !rest.starts_with("////");
        (is_doc.then_some(Kind::Doc), line())
    } else if rest.starts_with("/*") {
        until("*/", 2, None)
    } else if let Some(open) =
        rest.strip_prefix("R\"").and_then(|raw| raw.bytes().take(17).position(|b| b == b'('))
    {
        until(&format!("){}\"", &rest[2..2 + open]), 2 + open, Some(Kind::Text))
    } else if let Some(hashes) =
        rest.strip_prefix('r').and_then(|raw| raw.find(|c| c != '#').filter(|&at| raw[at..].starts_with('"')))
    {
        until(&format!("\"{}", "#".repeat(hashes)), 2 + hashes, Some(Kind::Text))
    } else if first.is_ascii_alphabetic() || first == '_' {
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        (Some(Kind::Name), end.unwrap_or(rest.len()))
    } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        (Some(Kind::Number), number(rest.as_bytes()))
    } else if first == '"' || first == '\'' {
        quoted(rest.as_bytes()).map_or_else(|| (Some(Kind::Invalid), line()), |end| (Some(Kind::Text), end))
    } else if first.is_ascii_punctuation() {
        let long = PUNCTUATION.iter().find(|punct| rest.starts_with(**punct));
        (Some(Kind::Punct), long.map_or(1, |punct| punct.len()))
    } else {
        (Some(Kind::Invalid), first.len_utf8())
    }
}

fn number(bytes: &[u8]) -> usize {
    let is_hex = bytes.starts_with(b"0x") || bytes.starts_with(b"0X");
    let continues = |at: usize| -> bool {
        match bytes[at] {
            b'+' | b'-' => !is_hex && matches!(bytes[at - 1], b'e' | b'E'),
            b'\'' => bytes.get(at + 1).is_some_and(u8::is_ascii_hexdigit),
            byte => byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'_',
        }
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}

fn quoted(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\n' => return None,
            b'\\' => at += 2,
            byte if byte == bytes[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
}
