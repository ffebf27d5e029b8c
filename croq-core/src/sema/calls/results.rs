//! The value that a call of an inline function gives.

use super::Callee;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{Expr, ExprKind, Scalar, Stmt, StmtKind};
use crate::sema::Checker;
use crate::sema::errors::Result;
use crate::sema::operators::unified;
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::Name;
use crate::syntax::inlined::{InlinedCall, PatternKind};

/// A scalar or a tile that carries a result out of the branch that works it out.
pub(super) struct ResultVariable {
    value: Value,
    /// For each branch, the statements that assign to it.
    pub assignments: Vec<Vec<Stmt>>,
    /// The least and the greatest of its values, if they are all indices that mean something outside.
    bounds: Option<[Sym; 2]>,
}

/// Whether a [`ResultVariable`] can carry `value`.
pub(super) fn is_assignable(value: &Value) -> bool {
    is_number(value) || matches!(value, Value::Tile(_) | Value::Accumulator(_))
}

pub(super) fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::Scalar(_) | Value::Mutable(_))
}

/// Whether the function is one `return`, and neither that nor an argument has an effect or a further call.
pub(super) fn is_one_expression(call: &InlinedCall) -> bool {
    let is_alone = |body: &[ast::Stmt]| -> bool { matches!(body, [only] if only.calls().is_empty()) };
    call.function
        .as_ref()
        .is_some_and(|function| function.is_formula && !function.returns_early && is_alone(&function.body))
        && !call.args.iter().any(ast::Expr::has_effect)
}

impl Checker<'_> {
    /// The value of the `return` of `expr`, as the type that the function declares.
    pub(super) fn returned_value(&mut self, expr: &ast::Expr, callee: &Callee) -> Result<Value> {
        let Some(pattern) = &callee.result else {
            unreachable!("the parser refuses a value where there is no result")
        };
        let (value, is_shaped) = match pattern.kind {
            PatternKind::Number(ty) => (self.value_for(expr, Some(ty))?, false),
            _ => (self.value(expr)?, pattern.shape().is_some()),
        };
        let checked = match pattern.kind {
            PatternKind::Number(ty) => self.converted(value, ty, expr.span),
            _ if is_shaped => self
                .shaped(value, pattern, expr.span)
                .and_then(|found| self.match_shape(&found, pattern, &[], expr.span).map(|()| found.value)),
            _ => Ok(value),
        };
        checked
            .map_err(|error| error.note(pattern.span, format!("the result of `{}` is declared", callee.name)))
    }

    /// `value`, made to stay as it is whatever the rest of the caller's statement changes. The call has declared the
    /// accumulators from `first_tile` on.
    pub(super) fn detached(
        &mut self,
        value: Value,
        call: &InlinedCall,
        first_tile: usize,
        span: Span,
    ) -> Result<Value> {
        let name = &call.name.text;
        Ok(match value {
            Value::Accumulator(id)
                if (u32::from(self.tables.root(id).into_raw()) as usize) < first_tile
                    && !self.is_tilewise() =>
            {
                Value::Accumulator(self.copy_of_tile(&Name::new(name, span), id, span)?)
            }
            Value::Tile(_) if call.references().next().is_some() => self.named(name, value, span),
            Value::Scalar(ref expr) if !self.reads_state(expr) => value,
            // Its registers are those of the arguments, which the caller may as well read later.
            Value::Scalar(ref expr)
                if is_one_expression(call)
                    && expr.loads().is_empty()
                    && !matches!(expr.kind, ExprKind::Register(..)) =>
            {
                value
            }
            Value::Scalar(_) | Value::Mutable(_) | Value::Tile(_) => self.named(name, value, span),
            other => other,
        })
    }

    /// Declares a variable for a result that is one of the numbers or the tiles in `values`. The indices from
    /// `first_var` on are not in scope where it is read.
    pub(super) fn result_variable(
        &mut self,
        name: &str,
        values: Vec<(Value, Span)>,
        first_var: Var,
        span: Span,
    ) -> Result<ResultVariable> {
        if !self.is_tilewise() && !values.iter().all(|(value, _)| is_number(value)) {
            let (value, assignments) = self.result_tile(name, values, span)?;
            return Ok(ResultVariable { value, assignments, bounds: None });
        }
        let mut indices = Vec::new();
        let mut numbers = Vec::new();
        for (value, span) in values {
            let number = self.scalar_of(value, span)?;
            let index = number.as_index().map(|sym| self.tables.ranges.expand(sym).with_safe_divisors());
            indices.push(index.filter(|sym| !sym.mentions(&mut |var| var >= first_var)));
            numbers.push(self.as_data(number, span)?);
        }
        let widest = |a: Expr, b: Expr| -> Expr {
            let [a, b] = if a.ty == b.ty { [a, b] } else { unified([a, b]) };
            if let ExprKind::Float(_) = a.kind { b } else { a }
        };
        let ty = numbers.iter().cloned().reduce(widest).expect("a result has a value").ty;
        let scalar = self.tables.scalars.alloc(Scalar { name: name.to_string(), ty, is_mutable: true });
        self.emit(StmtKind::Declare(scalar, Expr::from(Sym::default()).cast(ty)), span);
        let bounds =
            indices.into_iter().collect::<Option<Vec<Sym>>>().and_then(|indices| self.extremes(&indices));
        let assignment =
            |number: Expr| -> Vec<Stmt> { vec![Stmt::new(StmtKind::Assign(scalar, number.to(ty)), span)] };
        let assignments = numbers.into_iter().map(assignment).collect();
        Ok(ResultVariable { value: Value::Scalar(self.read(scalar)), assignments, bounds })
    }

    /// The least and the greatest of `indices`, unless those are too long to work with.
    fn extremes(&self, indices: &[Sym]) -> Option<[Sym; 2]> {
        let ranges = &self.tables.ranges;
        let mut least = indices[0].clone();
        let mut greatest = indices[0].clone();
        for index in indices {
            least = ranges.min(&least, index);
            greatest = ranges.max(&greatest, index);
            if !least.is_representable() || !greatest.is_representable() {
                return None;
            }
        }
        Some([least, greatest])
    }

    /// The result, once the statements that assign to `variable` have been emitted.
    pub(super) fn read_result(&mut self, name: &str, variable: ResultVariable, span: Span) -> Value {
        match (variable.value, variable.bounds) {
            (Value::Scalar(index), Some(bounds)) => Value::Int(self.opaque(name, index, bounds, span).into()),
            (value, _) => value,
        }
    }
}
