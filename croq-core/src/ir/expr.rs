//! Scalar values. They have no effects: those are statements.

use super::{Accumulator, BinaryOp, Id, Scalar, UnaryOp, View};
use crate::sym::{Ranges, Sym, Var};
use crate::types::Type;

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub(crate) enum ExprKind {
    /// An exact integer. It mixes with other types as an `s32` does.
    Index(Sym),
    Int(i128),
    Float(f64),
    Scalar(Id<Scalar>),
    /// One of this thread's elements of a tile.
    Register(Id<Accumulator>, Sym),
    /// Reads a view of one element.
    Load(Box<View>),
    Unary(UnaryOp, Box<Expr>),
    /// The operands have been converted to one type.
    Binary(BinaryOp, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    Convert(Box<Expr>),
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

    /// Converts as C does, folding constants that the type holds.
    pub fn to(self, ty: Type) -> Expr {
        if self.ty == ty {
            return self;
        }
        let is_c_float = ty >= Type::F32;
        let kind = match (self.integer(), &self.kind) {
            (Some(value), _) if is_c_float && value.abs() < 1 << 53 => ExprKind::Float(value as f64),
            (Some(value), _) if !ty.is_float() && (ty.limits().0..=ty.limits().1).contains(&value) => {
                ExprKind::Int(value)
            }
            (_, ExprKind::Float(value)) if ty == Type::F32 => ExprKind::Float(*value),
            (_, ExprKind::Float(_)) if ty.is_narrow_float() => ExprKind::Convert(self.to(Type::F32).into()),
            _ => ExprKind::Convert(self.into()),
        };
        Expr { kind, ty }
    }

    /// As data: an index is cut to the 32 bits of its type.
    pub fn narrowed(self) -> Expr {
        let fits = |value: i128| -> bool { i32::try_from(value).is_ok() };
        if self.as_index().is_some() && !self.integer().is_some_and(fits) {
            Expr { kind: ExprKind::Convert(self.into()), ty: Type::S32 }
        } else {
            self
        }
    }

    pub fn as_index(&self) -> Option<&Sym> {
        match &self.kind {
            ExprKind::Index(sym) => Some(sym),
            _ => None,
        }
    }

    /// Its value, if it is an integer constant.
    pub fn integer(&self) -> Option<i128> {
        match &self.kind {
            ExprKind::Int(value) => Some(*value),
            _ => self.as_index()?.constant(),
        }
    }

    /// Visits it and everything inside it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        let operands: &[Expr] = match &self.kind {
            ExprKind::Unary(_, operand) | ExprKind::Convert(operand) => std::slice::from_ref(operand),
            ExprKind::Binary(_, operands) => &**operands,
            ExprKind::Select(operands) => &**operands,
            ExprKind::Call(_, operands) => operands,
            _ => &[],
        };
        operands.iter().for_each(|operand| operand.walk(visit));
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

    /// Its value, if it is made of indices whose variables all have one.
    pub fn evaluate(&self, value: &dyn Fn(Var) -> Option<i128>) -> Option<i128> {
        match &self.kind {
            ExprKind::Index(sym) => sym.evaluate(value),
            ExprKind::Int(constant) => Some(*constant),
            ExprKind::Unary(UnaryOp::Not, operand) => Some(i128::from(operand.evaluate(value)? == 0)),
            ExprKind::Convert(operand) if self.ty == Type::Bool => {
                Some(i128::from(operand.evaluate(value)? != 0))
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
    pub fn on_host(&self, ranges: &Ranges, twin: &dyn Fn(Id<Scalar>) -> Option<Var>) -> Option<Sym> {
        use BinaryOp::*;
        let is_positive = |sym: Sym| -> Sym { ranges.min(&ranges.max(&sym, &0.into()), &1.into()) };
        let opposite = |truth: Sym| -> Sym { Sym::from(1) - truth };
        let value = match &self.kind {
            ExprKind::Index(sym) if ranges.is_host(sym) => sym.clone(),
            ExprKind::Int(value) => (*value).into(),
            ExprKind::Scalar(id) => twin(*id)?.into(),
            ExprKind::Unary(UnaryOp::Not, operand) => opposite(operand.on_host(ranges, twin)?),
            ExprKind::Convert(operand) if operand.as_index().is_none() && self.ty.holds(operand.ty) => {
                operand.on_host(ranges, twin)?
            }
            ExprKind::Binary(op, operands) if self.ty == Type::Bool => {
                let (a, b) = (operands[0].on_host(ranges, twin)?, operands[1].on_host(ranges, twin)?);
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
        value.is_tame().then_some(value)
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
        facts.iter().for_each(|fact| ranges.assume(fact));
    }
}
