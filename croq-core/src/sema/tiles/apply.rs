//! `apply` over a tile value. Its body is the body of a map.

use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{Expr, ExprKind, Id, Jump, Stmt, StmtKind, Tile, Variable, flatten};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::Indices;

pub(super) struct Applying {
    shape: Vec<u32>,
    coordinates: Vec<Sym>,
    /// The reshapes that its body needs, which run before it.
    before: Vec<Stmt>,
}

/// Whether a `break` or a `continue` in `body` belongs to a loop around it.
fn find_leaving_jump(body: &[Stmt]) -> Option<&Stmt> {
    body.iter().find_map(|stmt| match stmt.kind {
        StmtKind::Jump(Jump::Break | Jump::Continue) => Some(stmt),
        StmtKind::Loop { .. } => None,
        _ => stmt.bodies().into_iter().find_map(find_leaving_jump),
    })
}

impl Checker<'_> {
    pub(in crate::sema) fn apply_to_value(
        &mut self,
        (tile, named): (Value, Span),
        indices: &Indices,
        body: &[ast::Stmt],
        span: Span,
    ) -> Result<()> {
        self.tile_level(span)?;
        let over = self.tile_from(tile, named)?;
        let bounds = self.bounds(indices)?;
        let shape = self.tables.tiles[over].shape.clone();
        let coordinates = self.coordinates(&shape);
        self.tile_values_mut().applying =
            Some(Applying { shape, coordinates: coordinates.clone(), before: Vec::new() });
        let body = self.scoped(|checker| {
            for (axis, at) in checker.bind_indices(indices, &bounds)?.into_iter().zip(&coordinates) {
                checker.bindings.indices[axis].value.sym = at.clone();
            }
            checker.stmts(body)
        });
        let applying = self.tile_values_mut().applying.take().expect("it has just been set");
        self.launch_mut().body.extend(applying.before);
        if let Some(jump) = find_leaving_jump(&body) {
            return Err(Error::new(
                jump.span,
                "the elements of an `apply` run in no order, so none can end the others",
            )
            .help("put the rest of its body under an `if`"));
        }
        self.check_stores_differ(&body, &coordinates)?;
        self.emit_map_of(over, false, body, span)
    }

    /// Refuses a store whose place, and the conditions around which, are the same along some axis.
    fn check_stores_differ(&self, body: &[Stmt], coordinates: &[Sym]) -> Result<()> {
        let ranges = &self.tables.ranges;
        let stmts = flatten(body);
        let from_data: Vec<Variable> = stmts
            .iter()
            .filter(|stmt| matches!(&stmt.kind, StmtKind::Let(_, value) if !value.is_exact()))
            .flat_map(|stmt| stmt.definitions())
            .collect();
        for stmt in body {
            let StmtKind::Store(element, _) = &stmt.kind else { continue };
            if self.is_local(element.buffer) {
                continue;
            }
            let place = ranges.expand(&element.offset());
            let is_from_data = place.mentions(&mut |var| from_data.contains(&Variable::Index(var)));
            let is_ignored =
                |at: &Sym| -> bool { !at.is(0) && !place.mentions(&mut |var| Sym::from(var) == *at) };
            if !is_from_data && coordinates.iter().any(is_ignored) {
                return Err(Error::new(
                    stmt.span,
                    "several elements of the tile would store to this one place",
                )
                .help("use each index of the `apply` in it, or reduce the tile, or use an atomic"));
            }
        }
        Ok(())
    }

    /// `tile.at(..)`, which must be the element that an `apply` has reached.
    pub(in crate::sema) fn applied_element(
        &mut self,
        id: Id<Tile>,
        named: Span,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        let unreachable = || -> Error {
            Error::new(span, "a thread holds only some elements of a tile, so only `apply` reaches them, by its own indices")
                .help("write `apply {i, j} in t.span ..`, take a slice with `.view(..).from(..)`, or store the tile to shared memory")
        };
        let Some(Applying { shape, coordinates, .. }) = &self.tile_values().applying else {
            return Err(unreachable());
        };
        let (shape, coordinates) = (shape.clone(), coordinates.clone());
        let id = self.tile_from(Value::Tile(id), named)?;
        let at = self.syms(args)?;
        let own = self.tables.tiles[id].shape.clone();
        if at.len() != own.len() {
            return Err(unreachable());
        }
        // The shape in which the tile stretches to that of the `apply`.
        let mut stretching = vec![1; shape.len()];
        let mut next_axis = 0;
        for (index, &extent) in at.iter().zip(&own).filter(|(index, extent)| !(index.is(0) && **extent == 1))
        {
            let axis =
                (next_axis..shape.len()).find(|&axis| coordinates[axis] == *index && shape[axis] == extent);
            let axis = axis.ok_or_else(unreachable)?;
            stretching[axis] = extent;
            next_axis = axis + 1;
        }
        if stretching == own {
            return Ok(Value::Scalar(self.element_of((id, named))));
        }
        let mut applying = self.tile_values_mut().applying.take().expect("it has just been read");
        let body = std::mem::replace(&mut self.launch_mut().body, applying.before);
        let reshaped = self.reshaped(id, stretching, span);
        applying.before = std::mem::replace(&mut self.launch_mut().body, body);
        self.tile_values_mut().applying = Some(applying);
        Ok(Value::Scalar(self.element_of((reshaped?, named))))
    }

    /// Checks an assignment to an element of a tile in an `apply`.
    pub(in crate::sema) fn set_element(
        &mut self,
        old: &Expr,
        named: Span,
        value: Expr,
        span: Span,
    ) -> Result<()> {
        let ExprKind::Element(id) = old.kind else { unreachable!("it is an element") };
        let applying = self.tile_values().applying.as_ref().expect("only an `apply` reaches an element");
        if self.tables.tiles[id].shape != applying.shape {
            return Err(Error::new(named, "several elements of this `apply` would assign to this one")
                .help("give it an `apply` over its own `.span`, or use a reduction such as `.sum(1)`"));
        }
        self.check_mutable(id, named)?;
        self.emit(StmtKind::SetElement(id, value.to(old.ty)), span);
        Ok(())
    }
}
