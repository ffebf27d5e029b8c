//! Scalar values. They have no effects: those are statements.

mod integer_maths;

use integer_maths::EXACT_IN_F64;

use super::{Accumulator, BinaryOp, Id, Scalar, Tile, UnaryOp, View};
use crate::base::sym::{Ranges, Sym, Var};
use crate::base::types::Type;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ExprKind {
    /// An exact integer. Its type is given as `s32`, or as `u64` for a literal that is past `s64`.
    Index(Sym),
    Int(i128),
    Float(f64),
    Scalar(Id<Scalar>),
    /// One of this thread's elements of a tile.
    Register(Id<Accumulator>, Sym),
    /// In a map, the element of a tile value at the present position.
    Element(Id<Tile>),
    /// Reads a view of one element.
    Load(Box<View>),
    Unary(UnaryOp, Box<Expr>),
    /// The operands have been converted to one type.
    Binary(BinaryOp, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    Convert(Box<Expr>),
    /// The bits of an operand of the same width.
    BitCast(Box<Expr>),
    /// A function of the prelude.
    Call(String, Vec<Expr>),
}

impl From<Sym> for Expr {
    fn from(sym: Sym) -> Expr {
        Expr { kind: ExprKind::Index(sym), ty: Type::S32 }
    }
}

impl From<bool> for Expr {
    fn from(value: bool) -> Expr {
        Expr { kind: ExprKind::Int(value.into()), ty: Type::Bool }
    }
}

impl Expr {
    /// An exact constant, unless it is past 64 bits.
    pub fn literal(value: i128) -> Option<Expr> {
        let ty = if i64::try_from(value).is_ok() {
            Type::S32
        } else {
            u64::try_from(value).ok().map(|_| Type::U64)?
        };
        Some(Expr { kind: ExprKind::Index(value.into()), ty })
    }

    /// A constant that is data of this type.
    pub fn int(value: i128, ty: Type) -> Expr {
        Expr { kind: ExprKind::Int(value), ty }
    }

    pub fn call(function: &str, args: impl Into<Vec<Expr>>, ty: Type) -> Expr {
        Expr { kind: ExprKind::Call(function.to_string(), args.into()), ty }
    }

    /// A comparison, `&&` or `||`.
    pub fn test(left: impl Into<Expr>, op: BinaryOp, right: impl Into<Expr>) -> Expr {
        Expr { kind: ExprKind::Binary(op, [left.into(), right.into()].into()), ty: Type::Bool }
    }

    pub fn select(test: Expr, yes: Expr, no: Expr) -> Expr {
        Expr { ty: yes.ty, kind: ExprKind::Select([test, yes, no].into()) }
    }

    pub fn negated(self) -> Expr {
        Expr { kind: ExprKind::Unary(UnaryOp::Not, self.into()), ty: Type::Bool }
    }

    /// Converts as C does, rounding once and folding constants. An index that is to be an `s32` stays as it is.
    pub fn to(self, ty: Type) -> Expr {
        if self.ty == ty {
            return self;
        }
        if matches!(ty, Type::S64 | Type::U64)
            && let Some(whole) = self.whole_number(ty)
        {
            return whole;
        }
        let kind = match (self.integer(), &self.kind) {
            (Some(value), _) if !ty.is_float() => ExprKind::Int(ty.wrap(value)),
            (Some(value), _) if ty >= Type::F32 && value.abs() < EXACT_IN_F64 => {
                ExprKind::Float(value as f64)
            }
            (Some(value), ExprKind::Index(_)) if i32::try_from(value).is_err() => {
                ExprKind::Convert(Expr::int(value, self.ty.max(Type::S64)).into())
            }
            (_, ExprKind::Float(value)) if ty == Type::F32 => ExprKind::Float(*value),
            (_, ExprKind::Float(value)) if ty.is_narrow_float() && self.ty == Type::F64 => {
                let odd = Expr { kind: ExprKind::Float(rounded_to_odd(*value).into()), ty: Type::F32 };
                ExprKind::Convert(odd.into())
            }
            _ => ExprKind::Convert(self.into()),
        };
        Expr { kind, ty }
    }

    /// `__to<ty>(..)`. The result is data of just that type, so a double keeps its width beside an `f32`.
    pub fn cast(self, ty: Type) -> Expr {
        let value = self.to(ty).narrowed();
        let is_weak =
            ty == Type::F64 && (matches!(value.kind, ExprKind::Float(_)) || value.is_integer_maths());
        if is_weak { Expr { kind: ExprKind::Convert(value.into()), ty } } else { value }
    }

    /// The value as data of its own type, so that an index is cut to 32 bits.
    pub fn narrowed(self) -> Expr {
        match (&self.kind, self.integer()) {
            (ExprKind::Index(_), Some(value)) => Expr::int(self.ty.wrap(value), self.ty),
            (ExprKind::Index(_), None) => Expr { kind: ExprKind::Convert(self.into()), ty: Type::S32 },
            _ => self,
        }
    }

    /// Turns a literal that is past `s64` into `u64` data, which is what it is beside anything but another literal.
    pub fn without_wide_literal(self) -> Expr {
        if self.ty == Type::U64 { self.narrowed() } else { self }
    }

    /// Whether it is an index or a literal, rather than data.
    pub fn is_exact(&self) -> bool {
        matches!(self.kind, ExprKind::Index(_))
    }

    pub fn as_index(&self) -> Option<&Sym> {
        match &self.kind {
            ExprKind::Index(sym) if self.ty == Type::S32 => Some(sym),
            _ => None,
        }
    }

    /// Its value, if it is an integer constant.
    pub fn integer(&self) -> Option<i128> {
        match &self.kind {
            ExprKind::Int(value) => Some(*value),
            ExprKind::Index(sym) => sym.constant(),
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Expr] {
        match &self.kind {
            ExprKind::Unary(_, operand) | ExprKind::Convert(operand) | ExprKind::BitCast(operand) => {
                std::slice::from_ref(operand)
            }
            ExprKind::Binary(_, operands) => &**operands,
            ExprKind::Select(operands) => &**operands,
            ExprKind::Call(_, operands) => operands,
            _ => &[],
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Expr] {
        match &mut self.kind {
            ExprKind::Unary(_, operand) | ExprKind::Convert(operand) | ExprKind::BitCast(operand) => {
                std::slice::from_mut(operand)
            }
            ExprKind::Binary(_, operands) => &mut **operands,
            ExprKind::Select(operands) => &mut **operands,
            ExprKind::Call(_, operands) => operands,
            _ => &mut [],
        }
    }

    /// The operands that are evaluated whenever it is.
    pub fn unconditional_operands_mut(&mut self) -> &mut [Expr] {
        let is_choice = match &self.kind {
            ExprKind::Binary(op, _) => op.is_logical(),
            kind => matches!(kind, ExprKind::Select(_)),
        };
        let operands = self.operands_mut();
        if is_choice { &mut operands[..1] } else { operands }
    }

    /// Visits it and everything inside it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        for operand in self.operands().iter() {
            operand.walk(visit);
        }
    }

    /// The elements that it reads.
    pub fn loads(&self) -> Vec<&View> {
        let mut loads = Vec::new();
        self.walk(&mut |expr| {
            if let ExprKind::Load(view) = &expr.kind {
                loads.push(&**view);
            }
        });
        loads
    }

    /// The operands of a chain of `&&`.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Binary(BinaryOp::And, operands) => operands.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// The comparisons of indices that hold wherever this condition is `truth`.
    pub fn implied_comparisons(&self, truth: bool) -> Vec<Expr> {
        match &self.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => operand.implied_comparisons(!truth),
            ExprKind::Binary(op, operands) if *op == if truth { BinaryOp::And } else { BinaryOp::Or } => {
                operands.iter().flat_map(|operand| operand.implied_comparisons(truth)).collect()
            }
            ExprKind::Binary(op, operands) if op.is_comparison() && operands.iter().all(Expr::is_exact) => {
                vec![if truth { self.clone() } else { self.clone().negated() }]
            }
            _ => Vec::new(),
        }
    }

    /// Its value, if it is made of indices whose variables all have one.
    pub fn evaluate(&self, value: &dyn Fn(Var) -> Option<i128>) -> Option<i128> {
        match &self.kind {
            ExprKind::Index(sym) => sym.evaluate(value),
            ExprKind::Int(constant) => Some(*constant),
            ExprKind::Unary(UnaryOp::Not, operand) => Some(i128::from(operand.evaluate(value)? == 0)),
            ExprKind::Convert(operand) if !self.ty.is_float() => Some(self.ty.wrap(operand.evaluate(value)?)),
            ExprKind::Select(operands) => {
                operands[if operands[0].evaluate(value)? != 0 { 1 } else { 2 }].evaluate(value)
            }
            ExprKind::Binary(op, operands) => {
                let exact = op.fold(operands[0].evaluate(value)?, operands[1].evaluate(value)?)?;
                (self.ty.limits().0..=self.ty.limits().1).contains(&exact).then_some(exact)
            }
            _ => None,
        }
    }

    /// Its value as arithmetic that the host can do, in which a condition is 0 or 1. `twin` gives the
    /// host's variable for a scalar, if there is one.
    pub fn on_host(&self, ranges: &Ranges, host_var: &dyn Fn(Id<Scalar>) -> Option<Var>) -> Option<Sym> {
        let mut is_known = true;
        self.walk(&mut |part| is_known &= part.as_index().is_none_or(|sym| ranges.is_host(sym)));
        if is_known { self.symbolic(ranges, host_var) } else { None }
    }

    /// Its value as an index, in which a condition is 0 or 1, if it is made of indices and of scalars with a `twin`.
    pub fn symbolic(&self, ranges: &Ranges, host_var: &dyn Fn(Id<Scalar>) -> Option<Var>) -> Option<Sym> {
        use BinaryOp::*;
        let is_positive = |sym: Sym| -> Sym { ranges.min(&ranges.max(&sym, &0.into()), &1.into()) };
        let opposite = |truth: Sym| -> Sym { Sym::from(1) - truth };
        let value = match &self.kind {
            ExprKind::Index(sym) => sym.clone(),
            ExprKind::Int(value) => (*value).into(),
            ExprKind::Scalar(id) => host_var(*id)?.into(),
            ExprKind::Unary(UnaryOp::Not, operand) => opposite(operand.symbolic(ranges, host_var)?),
            ExprKind::Convert(operand)
                if self.ty.holds(operand.as_index().map_or(operand.ty, |_| Type::S64)) =>
            {
                operand.symbolic(ranges, host_var)?
            }
            ExprKind::Binary(op, operands) if self.ty == Type::Bool => {
                let a = operands[0].symbolic(ranges, host_var)?;
                let b = operands[1].symbolic(ranges, host_var)?;
                match op {
                    And => ranges.min(&a, &b),
                    Or => ranges.max(&a, &b),
                    Less => is_positive(b - a),
                    Greater => is_positive(a - b),
                    LessEqual => opposite(is_positive(a - b)),
                    GreaterEqual => opposite(is_positive(b - a)),
                    NotEqual => is_positive(ranges.max(&(&a - &b), &(&b - &a))),
                    Equal => opposite(is_positive(ranges.max(&(&a - &b), &(&b - &a)))),
                    _ => return None,
                }
            }
            _ => return None,
        };
        value.is_representable().then_some(value)
    }

    /// Tells `ranges` what follows from this condition being `truth`.
    pub fn assume(&self, truth: bool, ranges: &mut Ranges) {
        use BinaryOp::*;
        let (op, [left, right]) = match &self.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => return operand.assume(!truth, ranges),
            ExprKind::Binary(op, operands) => (*op, &**operands),
            _ => return,
        };
        if op == if truth { And } else { Or } {
            left.assume(truth, ranges);
            right.assume(truth, ranges);
        }
        let Some(excess) = left.as_index().zip(right.as_index()).map(|(left, right)| left - right) else {
            return;
        };
        let shortfall = -&excess;
        let facts = match (op, truth) {
            (Less, true) | (GreaterEqual, false) => vec![shortfall - 1],
            (LessEqual, true) | (Greater, false) => vec![shortfall],
            (Greater, true) | (LessEqual, false) => vec![excess - 1],
            (GreaterEqual, true) | (Less, false) => vec![excess],
            (Equal, true) | (NotEqual, false) => vec![excess, shortfall],
            (NotEqual, true) | (Equal, false) => [excess, shortfall]
                .into_iter()
                .filter(|gap| ranges.proves_nonnegative(gap))
                .map(|gap| gap - 1)
                .collect(),
            _ => Vec::new(),
        };
        for fact in facts.iter() {
            ranges.assume(fact);
        }
    }
}

/// The `f32` next to `value` whose last bit is set, unless one equals it. Rounding that to fewer bits gives
/// what rounding `value` itself would, which the nearest `f32` does not.
fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(towards_zero | 1)
}
