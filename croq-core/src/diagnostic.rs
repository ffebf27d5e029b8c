//! Compile errors.

use crate::source::{Sources, Span};

/// One error in a Croqtile program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The culprit.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub help: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

impl Diagnostic {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span, message: message.into(), help: None }
    }

    /// Valid Croqtile that this compiler does not implement.
    pub(crate) fn unsupported(span: Span, what: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(span, format!("{what} is not supported yet"))
    }

    /// Abandons a statement because of an error that has been reported already.
    pub(crate) fn echo() -> Diagnostic {
        Diagnostic::new(Span::default(), "")
    }

    pub(crate) fn is_echo(&self) -> bool {
        self.message.is_empty()
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }

    /// The message and the fix, for a caller that underlines the span itself.
    pub fn summary(&self) -> String {
        match &self.help {
            Some(help) => format!("{}\nhelp: {help}", self.message),
            None => self.message.clone(),
        }
    }

    /// The message with its file, line, column and an underlined snippet.
    pub fn render(&self, sources: &Sources) -> String {
        let source = sources.get(self.span.file);
        let (number, line, before) = source.line_at(self.span.start);
        let after = (before + self.span.end - self.span.start).min(line.len());
        let shown = |text: &str| -> String { text.replace('\t', "    ") };
        let gutter = " ".repeat(number.to_string().len());
        let mut text = format!(
            "{}\n{gutter}--> {}:{number}:{}\n{gutter} |\n{number} | {}\n{gutter} | {}{}",
            self.message,
            source.name,
            line[..before].chars().count() + 1,
            shown(line),
            " ".repeat(shown(&line[..before]).chars().count()),
            "^".repeat(shown(&line[before..after]).chars().count().max(1)),
        );
        if let Some(help) = &self.help {
            text += &format!("\n{gutter} = help: {help}");
        }
        text
    }
}

/// `1 axis`, `2 axes`.
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
