//! Diagnostics, as rustc prints them or as JSON.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use croq_core::{Diagnostic, Sources, Span};
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Human,
    /// One object to a line.
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Error,
    Warning,
    Note,
}

/// Why the command stops.
pub enum Failure {
    Usage(String),
    Other(String),
    /// Its diagnostics have been printed.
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
            format.message(Level::Error, message);
        }
        ExitCode::from(if matches!(self, Failure::Usage(_)) { 2 } else { 1 })
    }
}

/// An error of the system, without its number.
pub fn reason(error: &std::io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_string()
}

impl Level {
    /// Its word, and its colour on a terminal.
    fn style(self) -> (&'static str, u8) {
        match self {
            Level::Error => ("error", 31),
            Level::Warning => ("warning", 33),
            Level::Note => ("note", 32),
        }
    }
}

fn place(sources: &Sources, span: Span) -> Value {
    let (file, column) = sources.file_and_column(span);
    json!({ "file": file, "line": sources.line(span), "column": column })
}

impl Format {
    /// `details` are the fields of the JSON beside the level and the text.
    fn print(self, level: Level, text: &str, mut details: Value) {
        let ((word, colour), mut stream) = (level.style(), std::io::stderr().lock());
        (details["level"], details["rendered"]) = (word.into(), format!("{word}: {text}").into());
        let is_coloured =
            stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let gap = if text.contains('\n') { "\n" } else { "" };
        // With no stream for errors, there is nobody to tell.
        _ = match self {
            Format::Json => writeln!(stream, "{details}"),
            Format::Human if is_coloured => writeln!(stream, "\x1b[1;{colour}m{word}\x1b[0m: {text}{gap}"),
            Format::Human => writeln!(stream, "{word}: {text}{gap}"),
        };
    }

    pub fn message(self, level: Level, message: &str) {
        self.print(level, message, json!({ "message": message }));
    }

    pub fn diagnostic(self, level: Level, diagnostic: &Diagnostic, sources: &Sources) {
        let noted = |span: Span, message: &str| -> Value {
            let mut note = place(sources, span);
            note["message"] = message.into();
            note
        };
        let mut details = noted(diagnostic.span, &diagnostic.message);
        details["help"] = diagnostic.help.clone().into();
        details["notes"] = diagnostic.notes.iter().map(|(span, note)| noted(*span, note)).collect();
        self.print(level, &diagnostic.render(sources), details);
    }

    /// What a C++ compiler has printed.
    pub fn foreign(self, log: &str) {
        if self == Format::Human {
            _ = std::io::stderr().write_all(log.as_bytes());
            return;
        }
        let marks = [
            (": error: ", Level::Error),
            (": fatal error: ", Level::Error),
            (": warning: ", Level::Warning),
            (": undefined ", Level::Error),
        ];
        for line in log.lines() {
            let Some(((place, message), level)) =
                marks.iter().find_map(|(mark, level)| Some((line.split_once(mark)?, *level)))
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
                    level,
                    &format!("{message}\n --> {place}"),
                    json!({ "message": message, "file": file, "line": number, "column": column }),
                ),
                _ => self.message(level, line),
            }
        }
    }
}
