//! Finds the names of the kernel inside the text of `__cpp__`.

use super::Resolver;
use crate::base::dialect;
use crate::base::source::Span;
use crate::syntax::ast::{Cpp, CppPiece, Name};
use crate::syntax::cpp::items::{inline_pieces, words};
use crate::syntax::cpp::scopes::CppScopes;

impl Resolver<'_> {
    /// Splits the text into pieces. `scopes` has followed the `__cpp__` statements just before this one.
    pub(super) fn inline_cpp(&mut self, cpp: &mut Cpp, scopes: &mut CppScopes, span: Span) {
        let first_word = cpp.text.split_whitespace().next().and_then(|start| words(start).next());
        cpp.starts_statement =
            scopes.is_between_statements() && !matches!(first_word, Some("else" | "while"));
        for piece in inline_pieces(&cpp.text, span, self.sources) {
            let Some(usage) = scopes.outer_usage(&piece) else {
                cpp.pieces.push(CppPiece::Text(piece.text));
                continue;
            };
            let mut name = Name::new(piece.text, span);
            self.read_if_defined(&mut name);
            if name.def.is_none()
                && let Some((index, axis)) = dialect::induction_variable(&name.text)
                && let Some(index) = self.scopes.find(index)
            {
                cpp.pieces.push(CppPiece::InductionVariable { text: name.text, index, axis });
            } else {
                cpp.pieces.push(CppPiece::Name(name, usage));
            }
        }
    }
}
