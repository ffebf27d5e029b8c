//! The names that inline C++ declares for itself, which hide the kernel's.

use super::items::{Piece, Usage};

struct Declared {
    name: String,
    /// The braces around it.
    depth: i32,
    /// The name is declared in the parentheses of a `for` or a lambda, and lasts through the statement after them.
    is_in_header: bool,
}

/// Follows a text piece by piece.
#[derive(Default)]
pub(crate) struct CppScopes {
    declared: Vec<Declared>,
    braces: i32,
    brackets: i32,
    conditionals: i32,
    /// The braces and brackets around the declaration in hand, in which a comma starts another name.
    declaring: Option<[i32; 2]>,
    last: String,
}

impl CppScopes {
    pub fn is_between_statements(&self) -> bool {
        [self.braces, self.brackets, self.conditionals] == [0; 3] && matches!(self.last.as_str(), ";" | "}")
    }

    /// How `piece` uses a name from outside the text, if it does.
    pub fn outer_usage(&mut self, Piece { text, usage }: &Piece) -> Option<Usage> {
        let count = |marks: &[&str]| -> i32 { marks.contains(&text.as_str()).into() };
        self.braces += count(&["{"]) - count(&["}"]);
        self.brackets += count(&["(", "["]) - count(&[")", "]"]);
        if self.last == "#" {
            self.conditionals += count(&["if", "ifdef", "ifndef"]) - count(&["endif"]);
        }
        let depth = self.braces;
        let place = [self.braces, self.brackets];
        let ends_statement = text == "}" || (text == ";" && self.brackets == 0);
        self.declared.retain(|own| own.depth + i32::from(own.is_in_header && ends_statement) <= depth);
        let is_declared = *usage == Some(Usage::Declared)
            || (usage.is_some() && self.last == "," && self.declaring == Some(place));
        if is_declared {
            self.declared.push(Declared { name: text.clone(), depth, is_in_header: self.brackets > 0 });
        }
        self.declaring =
            is_declared.then_some(place).or(self.declaring.filter(|own| text != ";" && own[1] <= place[1]));
        if !text.trim().is_empty() && !text.starts_with('\n') {
            self.last.clone_from(text);
        }
        usage.filter(|_| self.declared.iter().all(|own| own.name != *text))
    }
}
