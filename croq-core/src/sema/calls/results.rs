//! The value that a call of an inline function gives.

use super::Callee;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{Expr, ExprKind, Id, Scalar, StmtKind};
use crate::sema::Checker;
use crate::sema::errors::Result;
use crate::sema::operators::unified;
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::Name;
use crate::syntax::inlined::{InlinedCall, PatternKind};

/// A scalar that carries a result out of the branch that works it out.
pub(super) struct ResultVariable {
    pub scalar: Id<Scalar>,
    /// What each branch is to assign to it.
    pub values: Vec<Expr>,
    /// The least and the greatest of those, if they are all indices that mean something outside.
    bounds: Option<[Sym; 2]>,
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

    /// Declares a scalar for a result that is one of the numbers in `values`. The variables from `first_var` on are not
    /// in scope where it is read.
    pub(super) fn result_variable(
        &mut self,
        name: &str,
        values: Vec<(Value, Span)>,
        first_var: Var,
        span: Span,
    ) -> Result<ResultVariable> {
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
        Ok(ResultVariable {
            scalar,
            values: numbers.into_iter().map(|number| number.to(ty)).collect(),
            bounds,
        })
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
    pub(super) fn read_result(&mut self, variable: ResultVariable, span: Span) -> Value {
        let value = self.read(variable.scalar);
        let name = self.tables.scalars[variable.scalar].name.clone();
        match variable.bounds {
            Some(bounds) => Value::Int(self.opaque(&name, value, bounds, span).into()),
            None => Value::Scalar(value),
        }
    }
}
