//! Operators and builtins on tiles.
//!
//! They are checked by the code that checks them on numbers. Inside a *region*, which is a whole tree of such
//! operations, a tile stands for one of its elements. At the root, whatever has come to depend on an element moves into
//! one map over the shape that the tiles stretch to:
//!
//! ```text
//!                                       let scale = s[0]
//! y = n != 0 ? x / n : s.at(0);   =>    y = map { check n == 0 || n != 0; y = select(n != 0, x / n, scale) }
//! ```
//!
//! So a tile has the arithmetic, the guards and the errors of a number, and an arm of `?:` is evaluated only for the
//! elements that choose it.

use std::collections::BTreeSet;

use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{
    BinaryOp, Expr, ExprKind, Id, Map, Scalar, Stmt, StmtKind, Substitution, Tile, TileOp, Variable, flatten,
    walk_mut,
};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::ExprKind as Syntax;
use crate::syntax::inlined::{InlineFunction, InlineParam, PatternKind};

/// A tile, and where the source names it.
pub(super) type Operand = (Id<Tile>, Span);

pub(super) struct Region {
    /// How many statements the current block had at its start.
    start: usize,
    pub operands: Vec<Operand>,
    /// If its root is an atomic, the result of that.
    atomic_result: Option<Id<Scalar>>,
}

fn is_atomic(expr: &ast::Expr) -> bool {
    crate::sema::builtins::atomic_of(expr).is_some()
}

/// Whether `expr` works on each element of any tiles among its operands.
fn is_elementwise(expr: &ast::Expr) -> bool {
    const ACROSS_ELEMENTS: [&str; 4] = ["__iota", "__shuffle", "__shuffle_xor", "__ballot"];
    match &expr.kind {
        Syntax::Unary(..) | Syntax::Binary(..) | Syntax::Select(..) | Syntax::Convert(..) => true,
        Syntax::Call(callee, _) => match callee.as_name().filter(|name| name.def.is_none()) {
            Some(name) => {
                name.text == "cdiv"
                    || (name.text.starts_with("__") && !ACROSS_ELEMENTS.contains(&&*name.text))
            }
            None => expr.as_element().is_some(),
        },
        Syntax::Inlined(call) => {
            let takes_number = |param: &InlineParam| -> bool {
                matches!(param.pattern.kind, PatternKind::Number(_)) && !param.is_reference
            };
            let is_on_numbers = |function: &InlineFunction| -> bool {
                function.number_type().is_some() && function.params.iter().all(takes_number)
            };
            call.function.as_ref().is_some_and(is_on_numbers) && !expr.may_make_tile()
        }
        _ => false,
    }
}

impl Checker<'_> {
    /// Evaluates any expression. Inside a region, a tile comes out as its element.
    pub(in crate::sema) fn value(&mut self, expr: &ast::Expr) -> Result<Value> {
        let Some(launch) = &self.launch else { return self.form_value(expr) };
        if launch.values.applying.is_some() || launch.tiles.position.is_some() {
            return self.form_value(expr);
        }
        let Some(region) = &launch.values.region else {
            return if is_elementwise(expr) { self.root_value(expr) } else { self.form_value(expr) };
        };
        // An atomic runs once for each element of its own operands, whatever its result then stretches to.
        if is_elementwise(expr) && !is_atomic(expr) {
            return match self.form_value(expr)? {
                Value::Scalar(element) => self.simplified(element, expr.span).map(Value::Scalar),
                other => Ok(other),
            };
        }
        let has_effect = || -> bool {
            expr.has_effect() || expr.any(&mut |part| is_atomic(part) || matches!(part.kind, Syntax::Raw(_)))
        };
        if self.shared_conditions(region) != self.path.short_circuit && has_effect() {
            return Err(Error::new(
                expr.span,
                "this has an effect, so the elements of a tile cannot choose whether it runs",
            )
            .help("give its result a name first, or write an `if` in an `apply`"));
        }
        match self.outside_region(|checker| checker.value(expr))? {
            tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                let id = self.tile_from(tile, expr.span)?;
                Ok(Value::Scalar(self.element_of((id, expr.span))))
            }
            other => Ok(other),
        }
    }

    /// Evaluates an elementwise expression as the root of a region.
    fn root_value(&mut self, expr: &ast::Expr) -> Result<Value> {
        let (value, mut region) = self.in_region(|checker| match checker.form_value(expr)? {
            Value::Scalar(element) => checker.simplified(element, expr.span).map(Value::Scalar),
            other => Ok(other),
        });
        let value = value?;
        if region.operands.is_empty() {
            return Ok(value);
        }
        let element = self.scalar_of(value, expr.span)?;
        if let (ExprKind::Scalar(old), true) = (&element.kind, is_atomic(expr)) {
            region.atomic_result = Some(*old);
        }
        self.close_region(region, element, expr.span).map(Value::Tile)
    }

    /// Of the conditions of `&&`, `||` and `?:` around the current operand, those that are the same for all elements.
    fn shared_conditions(&self, region: &Region) -> Option<Expr> {
        let conditions = self.path.short_circuit.as_ref()?;
        if region.operands.is_empty() {
            return Some(conditions.clone());
        }
        let stmts = self.launch().body.get(region.start..).unwrap_or_default();
        let (_, by_element) = self.dependence_on_elements(stmts, None);
        let is_shared = |condition: &&Expr| -> bool {
            let mut reads_tile = false;
            condition.walk(&mut |part| reads_tile |= matches!(part.kind, ExprKind::Element(_)));
            !reads_tile && !condition.variables(&self.tables).iter().any(|input| by_element.contains(input))
        };
        if is_shared(&conditions) {
            return Some(conditions.clone());
        }
        conditions
            .conjuncts()
            .into_iter()
            .filter(is_shared)
            .cloned()
            .reduce(|all, next| Expr::test(all, BinaryOp::And, next))
    }

    /// Runs `check` in a new region, which it returns.
    pub(super) fn in_region<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (T, Region) {
        let region = Region { start: self.launch().body.len(), operands: Vec::new(), atomic_result: None };
        let outer = self.tile_values_mut().region.replace(region);
        let result = check(self);
        let region = std::mem::replace(&mut self.tile_values_mut().region, outer);
        (result, region.expect("each region is put back"))
    }

    /// Runs `check` once for all the elements of the current region, if there is one.
    pub(in crate::sema) fn outside_region<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let Some(region) = self.launch.as_mut().and_then(|launch| launch.values.region.take()) else {
            return check(self);
        };
        let shared = self.shared_conditions(&region);
        let short_circuit = std::mem::replace(&mut self.path.short_circuit, shared);
        let result = check(self);
        self.path.short_circuit = short_circuit;
        self.tile_values_mut().region = Some(region);
        result
    }

    /// The element of a tile at the position that the current region or `apply` has reached.
    pub(super) fn element_of(&mut self, (id, span): Operand) -> Expr {
        if let Some(region) = &mut self.tile_values_mut().region {
            region.operands.push((id, span));
        }
        if let Some(formula) = self.tile_values().formulas.get(&id) {
            return formula.clone();
        }
        let tile = &self.tables.tiles[id];
        let element = Expr { kind: ExprKind::Element(id), ty: tile.element };
        tile.nibble.map_or(element.clone(), |nibble| super::bits::decoded(element, nibble))
    }

    /// A new tile, each of whose elements `compute` makes from those of `operands`.
    pub(super) fn mapped(
        &mut self,
        operands: &[Operand],
        span: Span,
        compute: impl FnOnce(&mut Self, &[Expr]) -> Result<Expr>,
    ) -> Result<Id<Tile>> {
        let (element, region) = self.in_region(|checker| {
            let elements: Vec<Expr> = operands.iter().map(|operand| checker.element_of(*operand)).collect();
            compute(checker, &elements)
        });
        self.close_region(region, element?, span)
    }

    /// The tile with its elements converted to `ty`.
    pub(super) fn converted_tile(&mut self, id: Id<Tile>, ty: Type, span: Span) -> Result<Id<Tile>> {
        let tile = &self.tables.tiles[id];
        if tile.element == ty && tile.nibble.is_none() {
            return Ok(id);
        }
        self.mapped(&[(id, span)], span, |checker, elements| {
            checker.simplified(elements[0].clone().cast(ty), span)
        })
    }

    /// Ends a region with a new tile of `element`.
    fn close_region(&mut self, region: Region, element: Expr, span: Span) -> Result<Id<Tile>> {
        let shape = self.stretched_shape(&region.operands)?;
        self.close_with_shape(region, element, shape, span)
    }

    /// Ends a region with a new tile of `element`, in a shape that its operands stretch to.
    pub(super) fn close_with_shape(
        &mut self,
        region: Region,
        element: Expr,
        shape: Vec<u32>,
        span: Span,
    ) -> Result<Id<Tile>> {
        let mut element = self.as_data(element, span)?;
        // Maths on integers is an `f64` only for want of a float beside it.
        if element.is_integer_maths() {
            element = element.cast(Type::F64);
        }
        if !element.loads().is_empty() {
            element = self.if_evaluated(element);
        }
        let result = self.new_tile(element.ty, shape, span)?;
        let is_formula = region.start == self.launch().body.len() && self.is_formula(&element);
        if is_formula {
            self.tile_values_mut().formulas.insert(result, element.clone());
        }
        let is_row_vector = |(id, _): &Operand| -> bool { self.tile_values().row_vectors.contains(id) };
        if self.tables.tiles[result].shape.len() == 1 && region.operands.iter().any(is_row_vector) {
            self.tile_values_mut().row_vectors.insert(result);
        }
        self.emit_map(region, result, true, StmtKind::SetElement(result, element), span).map(|()| result)
    }

    /// The shape that the tiles of one expression stretch to.
    pub(super) fn stretched_shape(&self, operands: &[Operand]) -> Result<Vec<u32>> {
        let shape_of = |id: Id<Tile>| -> &[u32] { &self.tables.tiles[id].shape };
        let has_matrix = operands.iter().any(|(id, _)| shape_of(*id).len() == 2);
        let mut shape: Vec<u32> = Vec::new();
        for (number, &(id, span)) in operands.iter().enumerate() {
            let mut own = shape_of(id).to_vec();
            if has_matrix && self.tile_values().row_vectors.contains(&id) {
                own.push(1);
            }
            if number == 0 {
                shape = own;
                continue;
            }
            let clashes = |other: &[u32]| -> bool {
                other.len() != own.len() || other.iter().zip(&own).any(|(&a, &b)| a != b && a != 1 && b != 1)
            };
            if clashes(&shape) {
                let earlier = operands[..number].iter().find(|(other, _)| clashes(shape_of(*other)));
                return Err(self.shapes_differ(*earlier.unwrap_or(&operands[0]), (id, span)));
            }
            for (extent, own) in shape.iter_mut().zip(own) {
                *extent = own.max(*extent);
            }
        }
        Ok(shape)
    }

    fn shapes_differ(&self, (first, first_span): Operand, (second, span): Operand) -> Error {
        let [a, b] = [first, second].map(|id| &self.tables.tiles[id].shape);
        let shapes =
            format!("{} has shape {a:?}, but {} has shape {b:?}", self.quote(first_span), self.quote(span));
        let error = Error::new(span, shapes).about(first_span).about(span);
        if a.len() == b.len() {
            return error.help("along each axis the extents must be equal, unless one of them is 1");
        }
        let [short, long] = if a.len() < b.len() { [a, b] } else { [b, a] };
        let is_at_end = long.ends_with(short) || !long.starts_with(short);
        let ones = vec![1; long.len() - short.len()];
        let wanted = if is_at_end { [&ones[..], short].concat() } else { [&short[..], &ones].concat() };
        let wanted: Vec<String> = wanted.iter().map(u32::to_string).collect();
        error
            .help(format!("ranks never stretch; add an axis of 1, as with `.span_as({})`", wanted.join(", ")))
    }

    /// Ends a region with a map over a tile, of which `last` is the last statement.
    pub(super) fn emit_map(
        &mut self,
        region: Region,
        over: Id<Tile>,
        is_new: bool,
        mut last: StmtKind,
        span: Span,
    ) -> Result<()> {
        let stmts = self.launch_mut().body.split_off(region.start);
        let (is_by_element, by_element) = self.dependence_on_elements(&stmts, region.atomic_result);
        self.check_moves_ahead(&stmts, &is_by_element)?;
        let mut body = Vec::new();
        for (stmt, is_by_element) in stmts.into_iter().zip(is_by_element) {
            if is_by_element { body.push(stmt) } else { self.launch_mut().body.push(stmt) }
        }
        let writes = |stmt: &&Stmt| -> bool {
            stmt.write().is_some_and(|view| !self.is_local(view.buffer))
                && !matches!(stmt.kind, StmtKind::Atomic { old, .. } if Some(old) == region.atomic_result)
        };
        if let Some(store) = flatten(&body).into_iter().find(writes) {
            return Err(Error::new(
                span,
                "this calls a function for each element of a tile, and that function stores to memory",
            )
            .note(store.span, "it stores")
            .help("call it in an `apply`, or return the value and scatter it"));
        }
        if let StmtKind::SetElement(_, value) | StmtKind::Store(_, value) = &mut last {
            self.read_once(value, &by_element, span);
        }
        body.push(Stmt::new(last, span));
        if self.tables.tiles[over].shape.len() == 2 {
            self.stand_vectors_upright(&region.operands, &mut body)?;
        }
        self.emit_map_of(over, is_new, body, span)
    }

    pub(super) fn emit_map_of(
        &mut self,
        over: Id<Tile>,
        is_new: bool,
        body: Vec<Stmt>,
        span: Span,
    ) -> Result<()> {
        self.check_order_is_free(&body)?;
        let axes = self.tables.tiles[over].shape.iter().enumerate();
        let known = &self.tile_values().coordinates;
        let coordinates =
            axes.filter_map(|(axis, &extent)| Some((*known.get(&(axis, extent))?, axis))).collect();
        self.emit_tile_op(TileOp::Map(Map { over, is_new, coordinates, body }), span);
        Ok(())
    }

    /// Moves each read of memory that all the elements are sure to share out of `value`, and before the map.
    fn read_once(&mut self, value: &mut Expr, by_element: &BTreeSet<Variable>, span: Span) {
        let is_load = matches!(value.kind, ExprKind::Load(_));
        if is_load && !value.variables(&self.tables).iter().any(|input| by_element.contains(input)) {
            *value = self.snapshot("value", self.if_evaluated(value.clone()), span);
        }
        for operand in value.unconditional_operands_mut() {
            self.read_once(operand, by_element, span);
        }
    }

    /// Makes `body`, which runs over a matrix, read each row vector as a column.
    fn stand_vectors_upright(&mut self, operands: &[Operand], body: &mut [Stmt]) -> Result<()> {
        for &(id, span) in operands {
            if !self.tile_values().row_vectors.contains(&id) {
                continue;
            }
            let rows = self.tables.tiles[id].shape[0];
            let column = self.reshaped(id, vec![rows, 1], span)?;
            let part = |part: &Expr| -> Option<Expr> {
                (part.kind == ExprKind::Element(id))
                    .then_some(Expr { kind: ExprKind::Element(column), ty: part.ty })
            };
            walk_mut(body, &mut |stmt| Substitution { index: &|_| None, part: &part }.stmt(stmt));
        }
        Ok(())
    }
}
