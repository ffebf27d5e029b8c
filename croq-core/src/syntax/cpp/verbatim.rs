//! A source as its author wrote it, for a C++ compiler that does its own preprocessing.

use crate::base::source::{Sources, Span};

/// What becomes of a stretch of text.
#[derive(Clone)]
pub(crate) enum Edit {
    /// A directive, which stays even inside a stretch that is replaced.
    Keep,
    Replace(String),
    /// The text of this source takes its place.
    Include(usize),
}

/// The main source with `edits` made, after the macros that are given from outside. Its lines keep their numbers.
pub(crate) fn text(sources: &Sources, edits: &[(Span, Edit)], defines: &[(String, String)]) -> String {
    defines
        .iter()
        .map(|(name, value)| format!("#define {name} {value}\n"))
        .chain([flatten(sources, edits, 0)])
        .collect()
}

fn flatten(sources: &Sources, edits: &[(Span, Edit)], file: usize) -> String {
    let text = &sources.get(file).text;
    let mut own: Vec<&(Span, Edit)> = edits.iter().filter(|(span, _)| span.file == file).collect();
    // Of two edits that start together, the later has the say.
    own.reverse();
    own.sort_by_key(|(span, _)| span.start);
    own.dedup_by_key(|(span, _)| span.start);
    let marker =
        |start: usize| -> String { format!("\n{}", sources.line_marker(Span::new(file, start, start))) };
    let mut out = String::new();
    // Where the text is taken up again, and where the stretch that is being replaced ends.
    let mut at = text.len() - text.trim_start_matches('\u{feff}').len();
    let mut replaced = 0;
    let end = (Span::new(file, text.len(), text.len()), Edit::Keep);
    for (span, edit) in own.into_iter().chain([&end]) {
        let from = at.max(replaced);
        if from < span.start {
            // What follows on the same line keeps its column.
            out += &(marker(from) + &" ".repeat(sources.get(file).line_at(from).1));
            for (offset, line) in text[from..span.start]
                .split_inclusive('\n')
                .scan(from, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
            {
                out.extend(
                    Some(offset).filter(|&offset| sources.get(file).skips_lines_at(offset)).map(marker),
                );
                out += line;
            }
        }
        out += &marker(span.start);
        match edit {
            Edit::Keep => out += &text[span.start..span.end],
            Edit::Replace(new) => (out, replaced) = (out + new, replaced.max(span.end)),
            Edit::Include(header) => out += &flatten(sources, edits, *header),
        }
        at = if matches!(edit, Edit::Replace(_)) { span.start } else { span.end };
    }
    out
}
