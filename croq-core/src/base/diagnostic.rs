//! Compile errors.

use super::source::{Sources, Span};

/// Errors past this many are only counted.
const MAX_ERRORS: usize = 100;

/// An error names this many of the calls that lead to it.
const MAX_CALLS: usize = 16;

/// One error in a Croqtile program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The culprit.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// Other places that explain it.
    pub notes: Vec<(Span, String)>,
    /// How to mend it.
    pub help: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

impl Diagnostic {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span, message: message.into(), notes: Vec::new(), help: None }
    }

    /// Valid Croqtile that this compiler does not implement.
    pub(crate) fn unsupported(span: Span, what: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(span, format!("{what} is not supported yet"))
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }

    pub(crate) fn note(mut self, span: Span, note: impl Into<String>) -> Diagnostic {
        self.notes.push((span, note.into()));
        self
    }

    /// Makes the one of `known` that is nearest to `name` the fix, if any is near.
    pub(crate) fn suggest(self, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Diagnostic {
        match nearest(name, known) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }

    /// Suggests one of `known`, or else lists them all.
    pub(crate) fn offer(self, name: &str, known: &[&str]) -> Diagnostic {
        let listed: Vec<String> = known.iter().map(|each| format!("`{each}`")).collect();
        self.help(format!("use one of {}", listed.join(", "))).suggest(name, known)
    }

    /// Adds a note for each call of an inline function that leads to the culprit.
    pub(crate) fn with_calls(mut self, sources: &Sources) -> Diagnostic {
        let calls = sources.calls_around(self.span).take(MAX_CALLS);
        self.notes.extend(calls.map(|call| (call.span, format!("`{}` is called", call.function))));
        self
    }

    /// The message, the notes and the fix, for a caller that underlines the span itself.
    pub fn summary(&self, sources: &Sources) -> String {
        let mut text = self.message.clone();
        for (span, note) in &self.notes {
            text += &match span.file == self.span.file {
                true => format!("\nnote: on line {}, {note}", sources.line(*span)),
                false => format!("\nnote: at {}, {note}", sources.place(*span)),
            };
        }
        if let Some(help) = &self.help {
            text += &format!("\nhelp: {help}");
        }
        text
    }
}

/// Sorts diagnostics by their place, drops repeats, replaces those past the limit by a count, and adds their calls.
pub(crate) fn tidied(mut errors: Vec<Diagnostic>, sources: &Sources) -> Vec<Diagnostic> {
    errors.sort_by_key(|error| (error.span.file, error.span.start, error.span.end));
    errors.dedup_by(|next, kept| next.span.is_same_text(kept.span) && next.message == kept.message);
    if let Some(first_dropped) = errors.get(MAX_ERRORS + 1).map(|_| errors[MAX_ERRORS].span) {
        let message = format!("{} more errors, from here on, are not shown", errors.len() - MAX_ERRORS);
        errors.splice(MAX_ERRORS.., [Diagnostic::new(first_dropped, message)]);
    }
    errors.into_iter().map(|error| error.with_calls(sources)).collect()
}

/// The one of `known` that `name` is most likely a slip for.
pub(crate) fn nearest(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let plain = |text: &str| -> String { text.trim_matches('_').to_ascii_lowercase() };
    let wanted = Some(plain(name)).filter(|wanted| wanted.len() <= 64)?;
    let allowed = (wanted.len() / 3).min(3);
    let distance = |other: &str| -> Option<(usize, String)> {
        let own =
            Some(plain(other)).filter(|own| own.len().abs_diff(wanted.len()) <= allowed && other != name)?;
        Some((strsim::osa_distance(&wanted, &own), other.to_string())).filter(|(edits, _)| *edits <= allowed)
    };
    known.into_iter().filter_map(|other| distance(other.as_ref())).min().map(|(_, meant)| meant)
}

/// `1 axis`, `2 axes`.
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Puts two values into the `{0}` and `{1}` of a requirement's or a guard's message. `{{` is `{`.
pub fn fill_in(message: &str, values: [&dyn std::fmt::Display; 2]) -> String {
    let fill = |part: &str| -> String {
        part.replace("{0}", &values[0].to_string()).replace("{1}", &values[1].to_string())
    };
    message.split("{{").map(fill).collect::<Vec<String>>().join("{")
}

/// A message with its help, for an error at run time, which is one line of text.
pub(crate) fn with_help(message: &str, help: Option<&str>) -> String {
    help.map_or_else(|| message.to_string(), |help| format!("{message}; {help}"))
}
