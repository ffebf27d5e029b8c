//! Source texts, and positions in them.

/// The most text that one compilation reads, its headers included.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;
const MAX_EXCERPT_CHARS: usize = 400;

/// A range of bytes in one [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Index of the source in [`Sources`]. The main one is 0.
    pub file: usize,
    /// Offset of the first byte.
    pub start: usize,
    /// Offset just past the last byte.
    pub end: usize,
    /// The call of an inline function whose copy of this text is meant.
    pub(crate) call: Option<CallId>,
}

/// Identifies an entry of [`Sources::calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallId(u32);

impl CallId {
    pub(crate) fn at(index: usize) -> CallId {
        CallId(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One call of an inline function.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub function: String,
    pub span: Span,
}

impl Span {
    pub(crate) fn new(file: usize, start: usize, end: usize) -> Span {
        Span { file, start, end, call: None }
    }

    /// Whether both are the same text, perhaps in the copies for different calls.
    pub(crate) fn is_same_text(self, other: Span) -> bool {
        Span { call: other.call, ..self } == other
    }

    /// The span from the start of `self` to the end of `last`, where both are in one text.
    pub(crate) fn to(self, last: Span) -> Span {
        if self.file == last.file && self.start <= last.end { Span { end: last.end, ..self } } else { self }
    }
}

/// What makes a C++ compiler take the next line for this one of `file`. NVRTC writes that name into its PTX
/// unescaped, so nothing in it may need an escape.
pub(crate) fn line_marker(line: &dyn std::fmt::Display, file: &str) -> String {
    format!("#line {line} \"{}\"\n", file.replace('\\', "/").replace('"', "'").replace(char::is_control, " "))
}

/// One text to compile.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Source {
    /// What messages call it, usually a path.
    pub name: String,
    /// The text itself.
    pub text: String,
    line_starts: Vec<usize>,
    line_numbers: Vec<usize>,
}

impl Source {
    /// A text whose lines count from 1.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Source {
        let text: String = text.into();
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Source { name: name.into(), text, line_starts, line_numbers: vec![1] }
    }

    /// Numbers the lines as the file that embeds this text does. Lines past the list count on.
    pub fn numbered(mut self, line_numbers: Vec<usize>) -> Source {
        if !line_numbers.is_empty() {
            self.line_numbers = line_numbers;
        }
        self
    }

    fn line_index(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) - 1
    }

    /// Whether the line that holds `offset` has another number than the one after the last line's.
    pub(crate) fn skips_lines_at(&self, offset: usize) -> bool {
        let index = self.line_index(offset);
        index > 0 && self.line_numbers.get(index).is_some_and(|&own| own != self.line_numbers[index - 1] + 1)
    }

    /// The text of the line that holds `offset`, and the bytes before it on that line.
    pub(crate) fn line_at(&self, offset: usize) -> (&str, usize) {
        let start = self.line_starts[self.line_index(offset)];
        let text = self.text[start..].lines().next().unwrap_or("");
        (text, (offset - start).min(text.len()))
    }
}

/// Every text that one compilation read.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    texts: Vec<Source>,
    /// The calls of inline functions.
    pub(crate) calls: Vec<Call>,
}

impl Sources {
    pub(crate) fn add(&mut self, source: Source) -> usize {
        self.texts.push(source);
        self.texts.len() - 1
    }

    pub(crate) fn get(&self, file: usize) -> &Source {
        &self.texts[file]
    }

    /// The calls that lead to `span`, innermost first.
    pub(crate) fn calls_around(&self, span: Span) -> impl Iterator<Item = &Call> {
        let call_at = |span: Span| -> Option<&Call> { Some(&self.calls[span.call?.index()]) };
        std::iter::successors(call_at(span), move |call| call_at(call.span))
    }

    /// The place in a `__co__` function that `span` is, or that calls the inline function which holds it.
    pub fn outermost(&self, span: Span) -> Span {
        self.calls_around(span).last().map_or(span, |call| call.span)
    }

    /// The text under `span`, on one line.
    pub(crate) fn text(&self, span: Span) -> String {
        let text = &self.texts[span.file].text[span.start..span.end];
        text.split_whitespace().collect::<Vec<&str>>().join(" ")
    }

    /// The text under `span`, on one line and cut short enough for a message.
    pub(crate) fn excerpt(&self, span: Span) -> String {
        let text = &self.texts[span.file].text[span.start..span.end];
        match text.char_indices().nth(MAX_EXCERPT_CHARS) {
            Some((cut, _)) => self.text(Span { end: span.start + cut, ..span }) + " ..",
            None => self.text(span),
        }
    }

    /// What makes a C++ compiler blame the next line on `span`.
    pub(crate) fn line_marker(&self, span: Span) -> String {
        line_marker(&self.line(span), &self.get(span.file).name)
    }

    /// The number of the line on which `span` starts.
    pub fn line(&self, span: Span) -> usize {
        let source = self.get(span.file);
        let index = source.line_index(span.start);
        let listed = index.min(source.line_numbers.len() - 1);
        source.line_numbers[listed] + index - listed
    }

    /// The name of the source that `span` is in, and the column of its start, counted in characters from 1.
    pub fn file_and_column(&self, span: Span) -> (&str, usize) {
        let source = self.get(span.file);
        let (line, before) = source.line_at(span.start);
        (&source.name, line[..before].chars().count() + 1)
    }

    /// `file:line`, for messages at run time.
    pub(crate) fn place(&self, span: Span) -> String {
        format!("{}:{}", self.get(span.file).name, self.line(span))
    }
}
