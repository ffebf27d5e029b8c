//! Indices and scalar expressions.

use super::{Entity, Lowerer};
use crate::base::sym::{Atom, Op, Origin, Sym, Term};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, Section};
use crate::ir::{BinaryOp, Expr, ExprKind, UnaryOp};

impl Lowerer<'_> {
    /// Lowers an index, and notes how large its parts can get.
    pub(super) fn index(&mut self, sym: &Sym) -> CExpr {
        let sym = &self.tables.ranges.with_plain_division(sym);
        self.index_bound.note(&mut self.tables.ranges, sym);
        self.declare_reciprocals(sym);
        self.sum(sym)
    }

    /// The offset of an element, for code that runs only if the element exists.
    pub(super) fn offset(&mut self, sym: &Sym) -> CExpr {
        let sym = &self.tables.ranges.with_plain_division(sym);
        self.index_bound.note_offset(&mut self.tables.ranges, sym);
        self.declare_reciprocals(sym);
        self.sum(sym)
    }

    fn sum(&self, sym: &Sym) -> CExpr {
        if sym.is(i64::MIN.into()) {
            return integer(i64::MIN.into(), Type::S64);
        }
        // Offsets read best, and cost least, as `(row * 64 + i) * N + j`.
        let is_stride = |atom: &&Atom| -> bool {
            matches!(atom, Atom::Var(var) if *self.tables.ranges.origin(*var) == Origin::Host)
                && sym.terms().iter().filter(|term| term.factors.contains(atom)).count() > 1
        };
        let mut total = None;
        let mut rest = sym.clone();
        if let Some(stride) = sym.atoms().filter(is_stride).max() {
            let row;
            (row, rest) = sym.split(&stride.clone().into());
            total = Some(self.sum(&row).binary(BinaryOp::Multiply, self.atom(stride)));
        }
        for term in rest.reading_order() {
            let product = self.product(term);
            let is_negative = term.coefficient < 0;
            total = Some(match total {
                Some(total) => {
                    total.binary(if is_negative { BinaryOp::Subtract } else { BinaryOp::Add }, product)
                }
                None if is_negative => CExpr::Unary(UnaryOp::Negate, product.into()),
                None => product,
            });
        }
        total.unwrap_or(CExpr::literal(0))
    }

    /// Lowers `term` without its sign.
    fn product(&self, term: &Term) -> CExpr {
        let size = term.coefficient.unsigned_abs();
        let mut atoms: Vec<&Atom> = term.factors.iter().collect();
        atoms.sort_by_key(|atom| self.tables.ranges.is_host(&(*atom).clone().into()));
        let factors =
            atoms.into_iter().map(|atom| self.atom(atom)).chain((size != 1).then(|| CExpr::literal(size)));
        CExpr::chain(BinaryOp::Multiply, factors).unwrap_or(CExpr::literal(1))
    }

    fn atom(&self, atom: &Atom) -> CExpr {
        let (op, operands) = match atom {
            Atom::Var(var) => return self.name(Entity::Var(*var)),
            Atom::Op(op, operands) => (op, operands),
        };
        let [a, b] = [self.sum(&operands[0]), self.sum(&operands[1])];
        if let Some(reciprocal) = self.reciprocal(*op, operands) {
            return CExpr::prelude(if *op == Op::Div { "divide" } else { "modulo" }, [a, b, reciprocal]);
        }
        match op {
            Op::Div => a.binary(BinaryOp::Divide, b),
            Op::Mod => a.binary(BinaryOp::Remainder, b),
            Op::Min => CExpr::prelude("min<index_t>", [a, b]),
            Op::Max => CExpr::prelude("max<index_t>", [a, b]),
            Op::FloorDiv => match operands[1].constant() {
                Some(divisor) if divisor > 0 && divisor.count_ones() == 1 => {
                    let bits = CExpr::literal(divisor.ilog2());
                    match self.tables.ranges.proves_nonnegative(&operands[0]) {
                        true => a.binary(BinaryOp::ShiftRight, bits),
                        false => CExpr::prelude("shift_right<index_t>", [a, bits]),
                    }
                }
                _ => CExpr::prelude("floor_quotient<index_t>", [a, b]),
            },
            Op::And => a.binary(BinaryOp::BitAnd, b),
            Op::Or => a.binary(BinaryOp::BitOr, b),
            Op::Xor => a.binary(BinaryOp::BitXor, b),
            Op::Shl => CExpr::prelude("shift_left<index_t>", [a, b]),
            Op::Shr => CExpr::prelude("shift_right<index_t>", [a, b]),
        }
    }

    /// The name of `ty` in C++. It also includes the part of the prelude that defines the type.
    pub(super) fn type_name(&mut self, ty: Type) -> &'static str {
        if ty.is_narrow_float() {
            self.require(Section::NarrowFloats);
        }
        ty.name()
    }

    pub(super) fn zero(&mut self, ty: Type) -> CExpr {
        CExpr::Call(self.type_name(ty).to_string(), Vec::new())
    }

    pub(super) fn convert(&mut self, value: CExpr, from: Type, to: Type) -> CExpr {
        let name = self.type_name(to);
        if from.is_float() && !to.is_float() && to != Type::Bool {
            return CExpr::prelude(format_args!("saturate<{name}>"), [value]);
        }
        CExpr::Call(name.to_string(), vec![value])
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> CExpr {
        let value = match &expr.kind {
            ExprKind::Index(_) if expr.ty == Type::U64 => return self.expr(&expr.clone().narrowed()),
            ExprKind::Index(sym) => return self.index(sym),
            ExprKind::Int(value) => return integer(*value, expr.ty),
            ExprKind::Float(value) => return float(*value, expr.ty),
            ExprKind::Scalar(id) => return self.name(Entity::Scalar(*id)),
            // A tile value gives its elements as they are, and any other gives a 16-bit float as an `f32`.
            ExprKind::Register(id, index) if self.tables.accumulators[*id].registers.is_some() => {
                return self.tile(*id).at(self.index(index));
            }
            ExprKind::Register(id, index) => self.tile(*id).at(self.index(index)),
            ExprKind::Element(_) => unreachable!("the pass `lower_tiles` replaces these"),
            ExprKind::Load(element) => {
                let test = self.guard(element);
                let zero = self.zero(expr.ty);
                return self.loaded_element(element).provided(test, zero);
            }
            ExprKind::Convert(operand) => {
                let value = self.expr(operand);
                return self.convert(value, operand.ty, expr.ty);
            }
            ExprKind::BitCast(operand) => {
                let function =
                    format!("bit_cast<{}, {}>", self.type_name(expr.ty), self.type_name(operand.ty));
                return CExpr::prelude(function, [self.expr(operand)]);
            }
            ExprKind::Select(operands) => {
                let [test, yes, no] = &**operands;
                return CExpr::Select(
                    [self.expr(test), self.expr_if(test, true, yes), self.expr_if(test, false, no)].into(),
                );
            }
            ExprKind::Call(function, args) => {
                let values: Vec<CExpr> = args.iter().map(|arg| self.expr(arg)).collect();
                return self.function(function, values, args[0].ty, expr.ty);
            }
            ExprKind::Unary(UnaryOp::Negate, operand) if !expr.ty.is_float() => {
                CExpr::prelude(format_args!("subtract<{}>", expr.ty), [CExpr::literal(0), self.expr(operand)])
            }
            ExprKind::Unary(op, operand) => CExpr::Unary(*op, self.expr(operand).into()),
            ExprKind::Binary(op, operands) => self.binary(*op, operands, expr.ty),
        };
        if expr.ty.is_narrow_float() { self.convert(value, Type::F32, expr.ty) } else { value }
    }

    /// Calls a function of the prelude, for the type of its first argument. Maths on integers is in `f64`.
    fn function(&mut self, name: &str, mut args: Vec<CExpr>, mut first: Type, result: Type) -> CExpr {
        if matches!(name, "popc" | "clz" | "umulhi") {
            self.require(Section::Bits);
        }
        if name.starts_with("maths::") {
            self.require(Section::Maths);
            if name == "maths::pow" && !first.is_float() {
                return CExpr::prelude("maths::integer_pow", args);
            }
            if !first.is_float() && (result.is_float() || result == Type::Bool) {
                args = args.into_iter().map(|arg| self.convert(arg, first, Type::F64)).collect();
                first = Type::F64;
            }
        }
        CExpr::prelude(format_args!("{name}<{}>", self.type_name(first)), args)
    }

    fn binary(&mut self, op: BinaryOp, [left, right]: &[Expr; 2], ty: Type) -> CExpr {
        // Overflow is undefined in C++, and a compiler that relies on that drops bounds checks.
        let wrapping = match op {
            _ if op.is_logical() => {
                return self.expr(left).binary(op, self.expr_if(left, op == BinaryOp::And, right));
            }
            _ if op.is_comparison() || ty.is_float() => return self.expr(left).binary(op, self.expr(right)),
            BinaryOp::Add => "add",
            BinaryOp::Subtract => "subtract",
            BinaryOp::Multiply => "multiply",
            BinaryOp::ShiftLeft => "shift_left",
            BinaryOp::ShiftRight => "shift_right",
            _ => return self.expr(left).binary(op, self.expr(right)),
        };
        CExpr::prelude(format_args!("{wrapping}<{ty}>"), [self.expr(left), self.expr(right)])
    }

    /// An operand that is evaluated only if `test` is `truth`.
    fn expr_if(&mut self, test: &Expr, truth: bool, operand: &Expr) -> CExpr {
        let mark = self.tables.ranges.mark();
        test.assume(truth, &mut self.tables.ranges);
        let code = self.expr(operand);
        self.tables.ranges.forget(mark);
        code
    }
}

fn integer(value: i128, ty: Type) -> CExpr {
    match ty {
        Type::Bool => CExpr::literal(value != 0),
        Type::U32 => CExpr::literal(format_args!("{value}u")),
        Type::U64 => CExpr::literal(format_args!("{value}ull")),
        // C++ has no literal for the least `s64`.
        Type::S64 if value == i64::MIN.into() => CExpr::literal(format_args!("({}ll - 1)", value + 1)),
        Type::S32 if value >= 0 => CExpr::literal(value),
        _ => CExpr::Call(ty.name().to_string(), vec![CExpr::literal(value)]),
    }
}

fn float(value: f64, ty: Type) -> CExpr {
    if value.is_nan() {
        return CExpr::prelude(format_args!("not_a_number<{ty}>"), []);
    }
    let (size, suffix) = if ty == Type::F32 {
        (format!("{:?}", value.abs() as f32), "f")
    } else {
        (format!("{:?}", value.abs()), "")
    };
    let size = if size == "inf" {
        CExpr::prelude(format_args!("infinity<{ty}>"), [])
    } else {
        CExpr::Literal(size + suffix)
    };
    if value.is_sign_negative() { CExpr::Unary(UnaryOp::Negate, size.into()) } else { size }
}
