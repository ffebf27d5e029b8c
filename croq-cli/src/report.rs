//! Diagnostics, as rustc prints them or as JSON.

use std::io::Write;
use std::process::ExitCode;

use croq_core::{Diagnostic, Severity, Sources, Span};
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Human,
    /// One object to a line.
    Json,
}

/// Why the command stops.
pub enum Failure {
    Usage(String),
    Other(String),
    /// The source has errors, which have been printed already.
    Reported,
}

impl From<croq_runtime::Error> for Failure {
    fn from(error: croq_runtime::Error) -> Failure {
        Failure::Other(error.to_string())
    }
}

impl Failure {
    pub fn report(self, format: Format) -> ExitCode {
        if let Failure::Usage(message) | Failure::Other(message) = &self {
            format.message(Severity::Error, message);
        }
        ExitCode::from(if matches!(self, Failure::Usage(_)) { 2 } else { 1 })
    }
}

fn place(sources: &Sources, span: Span) -> Value {
    let (file, column) = sources.file_and_column(span);
    json!({ "file": file, "line": sources.line(span), "column": column })
}

impl Format {
    /// `text` has the colours of a terminal. `details` are the fields of the JSON beside the level and the text.
    fn print(self, severity: Severity, text: &str, mut details: Value) {
        details["level"] = format!("{severity:?}").to_lowercase().into();
        details["rendered"] = anstream::adapter::strip_str(text).to_string().into();
        let gap = if text.contains('\n') { "\n" } else { "" };
        // With no stream for errors, there is nobody to tell.
        _ = match self {
            Format::Json => writeln!(std::io::stderr(), "{details}"),
            Format::Human => writeln!(anstream::stderr(), "{text}{gap}"),
        };
    }

    pub fn message(self, severity: Severity, message: &str) {
        self.print(severity, &severity.render(message), json!({ "message": message }));
    }

    pub fn diagnostic(self, severity: Severity, diagnostic: &Diagnostic, sources: &Sources) {
        let noted = |span: Span, message: &str| -> Value {
            let mut note = place(sources, span);
            note["message"] = message.into();
            note
        };
        let mut details = noted(diagnostic.span, &diagnostic.message);
        details["help"] = diagnostic.help.clone().into();
        details["notes"] = diagnostic.notes.iter().map(|(span, note)| noted(*span, note)).collect();
        self.print(severity, &diagnostic.render_as(severity, sources), details);
    }

    /// What a C++ compiler has printed.
    pub fn foreign(self, log: &str) {
        if self == Format::Human {
            _ = std::io::stderr().write_all(log.as_bytes());
            return;
        }
        let marks = [
            (": error: ", Severity::Error),
            (": fatal error: ", Severity::Error),
            (": warning: ", Severity::Warning),
            (": undefined ", Severity::Error),
        ];
        for line in log.lines() {
            let Some(((place, message), severity)) =
                marks.iter().find_map(|(mark, severity)| Some((line.split_once(mark)?, *severity)))
            else {
                continue;
            };
            let parts: Vec<&str> = place.rsplitn(3, ':').collect();
            match (
                parts.get(2),
                parts.get(1).and_then(|line| line.parse::<u32>().ok()),
                parts[0].parse::<u32>(),
            ) {
                (Some(file), Some(number), Ok(column)) => self.print(
                    severity,
                    &severity.render(&format!("{message}\n --> {place}")),
                    json!({ "message": message, "file": file, "line": number, "column": column }),
                ),
                _ => self.message(severity, line),
            }
        }
    }
}
