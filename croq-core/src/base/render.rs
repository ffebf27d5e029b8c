//! Shows a diagnostic with the lines of source that it is about, as rustc does.

use annotate_snippets::{Annotation, AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};

use super::diagnostic::Diagnostic;
use super::source::{Sources, Span};

/// A line that is longer than this is named, but not shown.
const MAX_LINE_BYTES: usize = 4096;

/// How a diagnostic is introduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The source does not compile.
    Error,
    /// It compiles, but may not mean what it seems to.
    Warning,
    /// It is only of interest.
    Note,
}

impl Severity {
    fn level(self) -> Level<'static> {
        match self {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        }
    }

    /// A message that has no place in a source, as `error: message` with the colours of a terminal.
    pub fn render(self, message: &str) -> String {
        Renderer::styled().render(&[Group::with_title(self.level().secondary_title(message))])
    }
}

impl Diagnostic {
    /// The message with its places and its fix, as plain text for a caller that says itself how grave it is.
    pub fn render(&self, sources: &Sources) -> String {
        Renderer::plain().render(&[self.group(Level::ERROR.no_name(), sources)])
    }

    /// The same after its severity, with the colours of a terminal.
    pub fn render_as(&self, severity: Severity, sources: &Sources) -> String {
        Renderer::styled().render(&[self.group(severity.level(), sources)])
    }

    fn group<'a>(&'a self, level: Level<'a>, sources: &'a Sources) -> Group<'a> {
        let mut group = Group::with_title(level.primary_title(&self.message));
        group =
            group.element(excerpt(sources, self.span, AnnotationKind::Primary, None).unwrap_or_else(|| {
                let (file, column) = sources.file_and_column(self.span);
                Origin::path(file).line(sources.line(self.span)).char_column(column).into()
            }));
        for (span, note) in &self.notes {
            group =
                group.element(excerpt(sources, *span, AnnotationKind::Context, Some(note)).unwrap_or_else(
                    || Level::NOTE.message(format!("at {}, {note}", sources.place(*span))).into(),
                ));
        }
        group.elements(self.help.iter().map(|help| Level::HELP.message(help)))
    }
}

/// The line on which `span` starts, with its part of that line underlined, unless the line is too long.
fn excerpt<'a>(
    sources: &'a Sources,
    span: Span,
    kind: AnnotationKind,
    label: Option<&'a str>,
) -> Option<Element<'a>> {
    let source = sources.get(span.file);
    let (line, start) = source.line_at(span.start);
    if line.len() > MAX_LINE_BYTES {
        return None;
    }
    let end = (start + span.end - span.start).min(line.len());
    let snippet: Snippet<'a, Annotation<'a>> =
        Snippet::source(line).path(&source.name).line_start(sources.line(span));
    Some(snippet.annotation(kind.span(start..end).label(label)).into())
}
