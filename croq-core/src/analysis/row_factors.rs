//! Finds the statements that multiply a row vector of floats by a factor that may be more than 1 in size.
//!
//! ```text
//! most = max(most, before)         // `most` is at least `before`
//! shrink = exp(before - most)      // so the exponent is not positive, and `shrink` is at most 1
//! total = total * shrink           // small
//! total = total * most             // may be large
//! ```
//!
//! A row of a vector meets only the same row of other vectors. So the walk follows one row, as if each vector were a
//! scalar and each loop over a thread's rows ran once. What it knows of a value holds unless that value is NaN.

use std::collections::BTreeMap;

use crate::base::sym::Var;
use crate::ir::{
    Accumulator, BinaryOp, Effect, Expr, ExprKind, Id, Scalar, Stmt, StmtKind, Tables, UnaryOp, flatten,
};

/// A maximum remembers this many of the values that went into it.
const MAX_LOWER_BOUNDS: usize = 8;

/// For each vector, the products that are assigned to it and that may have a large factor.
#[derive(Default)]
pub(crate) struct LargeFactors(BTreeMap<Id<Accumulator>, Vec<Expr>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Scalar(Id<Scalar>),
    Vector(Id<Accumulator>),
}

/// What is known of one value.
#[derive(Clone, Default)]
struct Value {
    /// Two values with the same number are equal.
    number: usize,
    /// The numbers of the values of which it is the maximum.
    lower_bounds: Vec<usize>,
    is_nonnegative: bool,
    is_nonpositive: bool,
    /// It is at most 1 in size.
    is_small: bool,
}

impl Value {
    fn constant(value: f64) -> Value {
        Value {
            is_nonnegative: value >= 0.0,
            is_nonpositive: value <= 0.0,
            is_small: value.abs() <= 1.0,
            ..Value::default()
        }
    }

    /// What is known of a value that is one of these two.
    fn either(&self, other: &Value) -> Value {
        Value {
            is_nonnegative: self.is_nonnegative && other.is_nonnegative,
            is_nonpositive: self.is_nonpositive && other.is_nonpositive,
            is_small: self.is_small && other.is_small,
            ..Value::default()
        }
    }

    fn times(&self, other: &Value) -> Value {
        Value {
            is_nonnegative: (self.is_nonnegative && other.is_nonnegative)
                || (self.is_nonpositive && other.is_nonpositive),
            is_nonpositive: (self.is_nonnegative && other.is_nonpositive)
                || (self.is_nonpositive && other.is_nonnegative),
            is_small: self.is_small && other.is_small,
            ..Value::default()
        }
    }

    fn minus(&self, other: &Value) -> Value {
        Value {
            is_nonnegative: self.lower_bounds.contains(&other.number),
            is_nonpositive: other.lower_bounds.contains(&self.number),
            ..Value::default()
        }
    }

    fn max(&self, other: &Value) -> Value {
        let numbers = [&self.number, &other.number].into_iter();
        let all = numbers.chain(&self.lower_bounds).chain(&other.lower_bounds);
        Value { lower_bounds: all.copied().take(MAX_LOWER_BOUNDS).collect(), ..self.either(other) }
    }
}

struct Walk<'a> {
    tables: &'a Tables,
    values: BTreeMap<Place, Value>,
    numbers: usize,
    found: LargeFactors,
}

impl LargeFactors {
    pub fn of(body: &[Stmt], tables: &Tables) -> LargeFactors {
        let mut walk = Walk { tables, values: BTreeMap::new(), numbers: 0, found: LargeFactors::default() };
        walk.body(body);
        walk.found
    }

    /// Whether `stmt` multiplies a vector by one of them.
    pub fn are_in(&self, stmt: &Stmt) -> bool {
        let StmtKind::SetRegister(id, _, value) = &stmt.kind else { return false };
        self.0.get(id).is_some_and(|products| products.contains(value))
    }
}

impl Walk<'_> {
    fn is_vector(&self, id: Id<Accumulator>) -> bool {
        self.tables.accumulators[id].tile.is_some_and(|tile| tile.columns == 0)
    }

    /// Whether the walk follows the values of `id`. One vector of an array can have several names, so those are left out.
    fn is_followed(&self, id: Id<Accumulator>) -> bool {
        self.is_vector(id) && self.tables.slot_of(id).is_none()
    }

    fn body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match &stmt.kind {
                StmtKind::Declare(id, value) | StmtKind::Assign(id, value) => {
                    let value = self.value(value);
                    self.values.insert(Place::Scalar(*id), value);
                }
                StmtKind::SetRegister(id, _, value) if self.is_vector(*id) => {
                    let is_product = matches!(value.kind, ExprKind::Binary(BinaryOp::Multiply, _));
                    if is_product && value.ty.is_float() && !self.has_small_factors(*id, value) {
                        self.found.0.entry(*id).or_default().push(value.clone());
                    }
                    let value = self.value(value);
                    self.values.insert(Place::Vector(*id), value);
                }
                StmtKind::Block(inner) | StmtKind::Parallel { body: inner, .. } => self.body(inner),
                StmtKind::Loop { var, body: inner, .. } if self.runs_over_rows(*var, inner) => {
                    self.body(inner)
                }
                StmtKind::Loop { body: inner, .. } => {
                    self.forget_changes(inner);
                    self.body(inner);
                    self.forget_changes(inner);
                }
                _ => {
                    self.forget_changes_of(stmt);
                    for arm in stmt.bodies() {
                        self.body(arm);
                        self.forget_changes(arm);
                    }
                }
            }
        }
    }

    /// Whether the loop over `var` runs all of its `body` for each of a thread's rows.
    fn runs_over_rows(&self, var: Var, body: &[Stmt]) -> bool {
        let stmts = flatten(body);
        let sets_a_row = |stmt: &&Stmt| -> bool {
            matches!(&stmt.kind, StmtKind::SetRegister(id, row, _)
                if self.is_vector(*id) && row.mentions(&mut |used: Var| used == var))
        };
        stmts.iter().any(sets_a_row) && !stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::Jump(_)))
    }

    fn forget_changes(&mut self, body: &[Stmt]) {
        for stmt in flatten(body) {
            self.forget_changes_of(stmt);
        }
    }

    fn forget_changes_of(&mut self, stmt: &Stmt) {
        stmt.each_effect(&mut |effect: Effect<'_>| match effect {
            Effect::Assigns(id) => _ = self.values.remove(&Place::Scalar(id)),
            Effect::UsesTile(id) | Effect::DefinesTile(id) => _ = self.values.remove(&Place::Vector(id)),
            Effect::RunsCpp => self.values.clear(),
            _ => {}
        });
    }

    /// Whether each factor of `product` is small, or is the vector `id` itself.
    fn has_small_factors(&mut self, id: Id<Accumulator>, product: &Expr) -> bool {
        match &product.kind {
            ExprKind::Register(read, _) if *read == id => true,
            ExprKind::Binary(BinaryOp::Multiply, factors) => {
                factors.iter().all(|factor| self.has_small_factors(id, factor))
            }
            _ => self.value(product).is_small,
        }
    }

    fn numbered(&mut self, value: Value) -> Value {
        self.numbers += 1;
        Value { number: self.numbers, ..value }
    }

    fn read(&mut self, place: Place) -> Value {
        let unknown = self.numbered(Value::default());
        self.values.entry(place).or_insert(unknown).clone()
    }

    fn value(&mut self, expr: &Expr) -> Value {
        let operands: Vec<Value> = expr.operands().iter().map(|operand| self.value(operand)).collect();
        let value = match (&expr.kind, &operands[..]) {
            _ if !expr.ty.is_float() => Value::default(),
            (ExprKind::Scalar(id), _) => return self.read(Place::Scalar(*id)),
            (ExprKind::Register(id, _), _) if self.is_followed(*id) => return self.read(Place::Vector(*id)),
            (ExprKind::Float(constant), _) => Value::constant(*constant),
            // Rounding keeps a sign, and takes nothing past 1.
            (ExprKind::Convert(_), [operand]) => Value { lower_bounds: Vec::new(), ..operand.clone() },
            (ExprKind::Unary(UnaryOp::Negate, _), [operand]) => operand.times(&Value::constant(-1.0)),
            (ExprKind::Binary(BinaryOp::Multiply, _), [left, right]) => left.times(right),
            (ExprKind::Binary(BinaryOp::Subtract, _), [left, right]) => left.minus(right),
            (ExprKind::Select(_), [_, yes, no]) => yes.either(no),
            (ExprKind::Call(name, _), [first, second]) if name == "max" => first.max(second),
            (ExprKind::Call(name, _), [exponent]) if name == "maths::exp" || name == "maths::exp2f" => {
                Value { is_nonnegative: true, is_small: exponent.is_nonpositive, ..Value::default() }
            }
            _ => Value::default(),
        };
        self.numbered(value)
    }
}
