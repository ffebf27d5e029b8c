//! The tile that an inline function returns from inside a branch or a loop.

use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{Id, Stmt, Tile};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast::Name;

impl Checker<'_> {
    /// Declares a tile for a result that is one of the tiles in `values`. Returns it, with the statements that assign
    /// each of those to it.
    pub(in crate::sema) fn result_tile(
        &mut self,
        name: &str,
        values: Vec<(Value, Span)>,
        span: Span,
    ) -> Result<(Value, Vec<Vec<Stmt>>)> {
        let mut sources = Vec::new();
        for (value, span) in values {
            let mut source = Err(Error::Reported);
            let stmts = self.captured(|checker| {
                source = checker.tile_from(value, span);
                Ok(())
            });
            sources.push((source?, span, stmts));
        }
        let (first, first_span, _) = sources[0];
        let tile = &self.tables.tiles[first];
        let differs = |id: Id<Tile>| -> bool {
            let other = &self.tables.tiles[id];
            other.element != tile.element || other.nibble != tile.nibble || other.shape != tile.shape
        };
        if let Some((other, span, _)) = sources.iter().find(|(id, ..)| differs(*id)) {
            let message =
                format!("this returns a `{}` tile, unlike another `return`", self.describe_tile(*other));
            return Err(Error::new(*span, message)
                .note(first_span, format!("the tile is `{}`", self.describe_tile(first)))
                .help("give them one shape, and one type with `__to<..>(..)`"));
        }
        if tile.nibble.is_some() {
            return Err(Error::new(
                first_span,
                "a tile of 4-bit elements cannot be returned under a condition",
            )
            .help("convert it with `__to<..>(..)` first"));
        }
        let element = tile.element;
        let shape = tile.shape.clone();
        let result =
            self.declare_mutable(&Name::new(name, span), element, shape, Sym::default().into(), span)?;
        if self.tile_values().row_vectors.contains(&first) {
            self.tile_values_mut().row_vectors.insert(result);
        }
        let mut assignments = Vec::new();
        for (source, span, mut stmts) in sources {
            stmts.extend(self.captured(|checker| {
                checker.assign_with((Value::Tile(result), span), span, |checker, _| {
                    Ok(checker.element_of((source, span)))
                })
            }));
            assignments.push(stmts);
        }
        self.tile_values_mut().mutable.remove(&result);
        Ok((Value::Tile(result), assignments))
    }
}
