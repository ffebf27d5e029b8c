//! Why a statement is abandoned, and what one check of a function has found wrong.

use std::collections::BTreeSet;

use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) enum Error {
    /// The statement is wrong. When this is reported, it gets a note on where each of its subjects is defined.
    Invalid(Box<Diagnostic>, Vec<Subject>),
    /// The statement depends on one that has been abandoned.
    Reported,
    /// The statement needs host values as constants. They are in [`Diagnostics::needed`].
    NeedsConstants,
}

/// A tensor or a tile that an error is about, and that the current statement names.
pub(super) enum Subject {
    /// The name that the text at this span starts with.
    At(Span),
    Named(String),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        Error::Invalid(Box::new(diagnostic), Vec::new())
    }
}

impl Error {
    pub fn new(span: Span, message: impl Into<String>) -> Error {
        Diagnostic::new(span, message).into()
    }

    pub fn unsupported(span: Span, what: impl std::fmt::Display) -> Error {
        Diagnostic::unsupported(span, what).into()
    }

    pub fn help(self, help: impl Into<String>) -> Error {
        self.amended(|diagnostic| diagnostic.help(help))
    }

    pub fn note(self, span: Span, note: impl Into<String>) -> Error {
        self.amended(|diagnostic| diagnostic.note(span, note))
    }

    pub fn suggest(self, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Error {
        self.amended(|diagnostic| diagnostic.suggest(name, known))
    }

    pub fn offer(self, name: &str, known: &[&str]) -> Error {
        self.amended(|diagnostic| diagnostic.offer(name, known))
    }

    /// Makes the expression at `span` a subject.
    pub fn about(self, span: Span) -> Error {
        self.with_subject(Subject::At(span))
    }

    pub fn about_name(self, name: &str) -> Error {
        self.with_subject(Subject::Named(name.to_string()))
    }

    fn with_subject(mut self, subject: Subject) -> Error {
        if let Error::Invalid(_, subjects) = &mut self {
            subjects.push(subject);
        }
        self
    }

    fn amended(self, amend: impl FnOnce(Diagnostic) -> Diagnostic) -> Error {
        match self {
            Error::Invalid(diagnostic, subjects) => Error::Invalid(Box::new(amend(*diagnostic)), subjects),
            other => other,
        }
    }
}

#[derive(Default)]
pub(super) struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    /// Errors that hold only if no statement is missing, such as a load that nothing waits for.
    pub if_complete: Vec<Diagnostic>,
    /// Errors for statements that have been abandoned because of a later one, which most likely has its own error.
    pub if_unexplained: Vec<Diagnostic>,
    /// Where rules fail whatever the arguments are.
    pub disproved: Vec<Span>,
    /// The host values that a statement has needed as constants.
    pub needed: BTreeSet<String>,
    /// A statement has been skipped for a syntax error, which the parser has reported.
    pub has_syntax_error: bool,
    /// A statement has been abandoned with [`Error::Reported`].
    pub has_abandoned: bool,
    /// The output of `print!`.
    pub printed: String,
}

impl Diagnostics {
    /// Whether the function cannot be compiled as it is, though it may be with the constants that it needs.
    pub fn has_failed(&self) -> bool {
        !self.errors.is_empty() || self.has_syntax_error || self.has_abandoned
    }
}
