//! The built-in functions, `print` and `assert`.

mod arithmetic;
mod bits;
mod collectives;

use arithmetic::{Extreme, Rounding};
use bits::BitFunction;

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{AtomicOp, BinaryOp, Expr, ExprKind, Requirement, Scalar, Space, StmtKind};
use crate::syntax::ast;
use crate::syntax::ast::ExprKind as Syntax;

/// The functions of the prelude's `maths`, by their number of arguments.
const MATHS: [&str; 3] = [
    "acos asin atan ceil cos cosh erf exp exp2f expm1 fabs floor frcp_rn gelu isfinite log log1p round \
     rsqrt sigmoid sign sin sinh softplus sqrt tan tanh",
    "atan2 pow",
    "fmaf",
];

const OTHERS: &str = "cdiv select copy reduce_max reduce_sum all_reduce_sum __alignup __aligndown __min \
                      __max __bar_sync __bar_arrive __bitcast __popc __clz __umulhi __shuffle \
                      __shuffle_xor __ballot __iota __specialise";

/// CUDA's `printf` takes no more values.
const MAX_PRINTED: usize = 32;

/// The operation and the arguments of `call`, if it is an atomic.
pub(super) fn atomic_of(call: &ast::Expr) -> Option<(AtomicOp, &[ast::Expr])> {
    let Syntax::Call(callee, args) = &call.kind else { return None };
    let bare = callee.as_name().filter(|name| name.def.is_none())?.text.strip_prefix("__")?;
    AtomicOp::ALL.into_iter().find(|op| op.name() == bare).map(|op| (op, &args[..]))
}

impl Checker<'_> {
    pub(in crate::sema) fn builtin(
        &mut self,
        name: &str,
        args: &[ast::Expr],
        name_span: Span,
        span: Span,
    ) -> Result<Value> {
        let bare = name.strip_prefix("__").unwrap_or_default();
        if let Some(extra) = MATHS.iter().position(|names| names.split(' ').any(|known| known == bare)) {
            return self.maths(bare, args, extra + 1, span).map(Value::Scalar);
        }
        if let Some(function) = BitFunction::ALL.into_iter().find(|function| function.name() == bare) {
            return self.call_bit_function(function, args, span).map(Value::Scalar);
        }
        match name {
            _ if collectives::WITHIN_A_WARP.contains(&name) => {
                self.warp_collective(name, args, span).map(Value::Scalar)
            }
            "cdiv" | "__alignup" | "__aligndown" => {
                let [a, b] = self.exactly(args, span)?;
                let operands = [self.value(a)?, self.value(b)?];
                let rounding = match name {
                    "cdiv" => Rounding::Count,
                    "__alignup" => Rounding::Up,
                    _ => Rounding::Down,
                };
                let spans = [a.span, b.span];
                self.elementwise(operands, spans, &mut |checker, pair| checker.rounded(rounding, pair, spans))
            }
            "__min" | "__max" => {
                let [a, b] = self.exactly(args, span)?;
                let operands = [self.scalar(a)?, self.scalar(b)?];
                let extreme = if bare == "min" { Extreme::Min } else { Extreme::Max };
                self.extreme(extreme, operands, span).map(Value::from)
            }
            "__iota" => self.iota(args, span).map(Value::Tile),
            "select" => self.select_one(args, span),
            _ => match AtomicOp::ALL.into_iter().find(|op| op.name() == bare) {
                Some(op) => self.atomic_for_value(op, args, span).map(Value::Scalar),
                None => Err(self.unknown_function(name, name_span)),
            },
        }
    }

    fn unknown_function(&self, name: &str, span: Span) -> Error {
        if self.context.callees.is_on_device(name) {
            return Error::new(span, format!("`{name}` is C++, so it takes a `call`"))
                .help(format!("write `call {name}(..)`"));
        }
        if let Some(help) = collectives::instead_of_cuda(name) {
            return Error::new(span, format!("`{name}` is CUDA's, and Croqtile has a safe form of it"))
                .help(help);
        }
        if ast::LEVEL_COLLECTIVES.contains(&name) {
            return Error::new(span, format!("`{name}` needs a level to give a value"))
                .help(format!("write `{name}<group>(v)` for a warp, or `{name}<block>(v)`"));
        }
        let maths = MATHS.iter().flat_map(|names| names.split(' '));
        let prefixed = maths.chain(AtomicOp::ALL.map(AtomicOp::name)).map(|bare| format!("__{bare}"));
        self.context.callees.refusal(&ast::Name::new(name, span)).map(Error::from).unwrap_or_else(|| {
            Error::new(span, format!("there is no function `{name}`"))
                .help("a kernel cannot call Rust; define it as a `__co__ inline` function")
                .suggest(
                    name,
                    prefixed.chain(
                        OTHERS.split(' ').chain(self.context.callees.inline_names()).map(String::from),
                    ),
                )
        })
    }

    fn atomic_for_value(&mut self, op: AtomicOp, args: &[ast::Expr], span: Span) -> Result<Expr> {
        if self.position().is_some_and(|position| position.indices.len() < 2) {
            let message =
                "the old value of an atomic is only for one element of a tile, not for a row or a whole tile";
            return Err(Error::new(span, message)
                .help("make the atomic a statement of its own, or use it in an `apply` over two axes"));
        }
        self.atomic(op, args, span)
    }

    /// Emits an atomic, and returns the old value.
    pub(in crate::sema) fn atomic(&mut self, op: AtomicOp, args: &[ast::Expr], span: Span) -> Result<Expr> {
        let name = op.name();
        let floats: &[Type] = match op {
            AtomicOp::Add | AtomicOp::Sub => &[Type::F16, Type::Bf16, Type::F32, Type::F64],
            AtomicOp::Exch => &[Type::F32],
            _ => &[],
        };
        self.check_argument_count(args, if op == AtomicOp::Cas { 3 } else { 2 }, span)?;
        let (ty, element) = match self.value(&args[0])? {
            Value::Scalar(Expr { kind: ExprKind::Load(element), ty })
                if self.tables.buffers[element.buffer].space != Space::Local =>
            {
                (ty, *element)
            }
            _ => {
                return Err(Error::new(
                    args[0].span,
                    "an atomic acts on an element of a shared or global buffer",
                )
                .help("pass `x.at(..)`; no other thread sees a `local` buffer, so use `+=` there"));
            }
        };
        if !(Type::S32..=Type::U64).contains(&ty) && !floats.contains(&ty) {
            let others: String = floats.iter().map(|float| format!(", or `{float}`")).collect();
            return Err(Error::new(args[0].span, format!("`__{name}` has no form for `{ty}`"))
                .help(format!("use an integer of 32 or 64 bits{others}")));
        }
        if self.path.short_circuit.is_some() || self.is_on_host() {
            return Err(Error::unsupported(
                span,
                "an atomic under `&&`, `||` or `?:`, or its value outside `parallel`,",
            ));
        }
        let operands =
            args[1..].iter().map(|arg| Ok(self.scalar(arg)?.to(ty).narrowed())).collect::<Result<_>>()?;
        let old = self.tables.scalars.alloc(Scalar { name: "before".to_string(), ty, is_mutable: false });
        self.will_write(&element);
        self.emit_store(StmtKind::Atomic { old, element, op, operands }, span);
        Ok(self.read(old))
    }

    /// `print!`, whose text goes to the compiler's own output.
    pub(in crate::sema) fn print_now(&mut self, items: &[ast::Expr], ending: &str) -> Result<()> {
        let mut text = String::new();
        for item in items {
            let value = if let Syntax::Text(part) = &item.kind { Err(part) } else { Ok(self.value(item)?) };
            let ranges = &self.tables.ranges;
            text += &match value {
                Err(part) => part.clone(),
                Ok(Value::Int(int)) => ranges.show(&ranges.expand(&int.sym)),
                Ok(Value::Tuple(ints)) => {
                    ranges.show_shape(&ints.iter().map(|int| ranges.expand(&int.sym)).collect::<Vec<Sym>>())
                }
                Ok(Value::View(view) | Value::Future(view, _)) => format!(
                    "{} {}",
                    self.tables.buffers[view.buffer].element,
                    ranges.show_shape(&view.shape())
                ),
                Ok(_) => self.context.sources.excerpt(item.span),
            };
        }
        self.diagnostics.printed += &(text + ending);
        Ok(())
    }

    pub(in crate::sema) fn print(&mut self, items: &[ast::Expr], ending: &str, span: Span) -> Result<()> {
        let mut format = String::new();
        let mut values = Vec::new();
        let mut number = |value: Expr| -> &str {
            let (conversion, ty) = match value.ty {
                Type::U64 => ("%llu", Type::U64),
                ty if ty.is_float() => ("%f", Type::F64),
                _ => ("%lld", Type::S64),
            };
            values.push(value.to(ty));
            conversion
        };
        for item in items {
            if let Syntax::Text(part) = &item.kind {
                format += &part.replace('%', "%%");
                continue;
            }
            format += &match self.value(item)? {
                Value::Tuple(ints) => format!(
                    "[{}]",
                    ints.into_iter().map(|int| number(int.sym.into())).collect::<Vec<&str>>().join(", ")
                ),
                other => number(self.scalar_of(other, item.span)?).to_string(),
            };
        }
        if values.len() > MAX_PRINTED {
            return Err(Error::new(span, format!("one statement prints at most {MAX_PRINTED} values"))
                .help("split it in two"));
        }
        self.emit_store(StmtKind::Print(format + ending, values), span);
        Ok(())
    }

    /// What `test` asks of two indices, if it compares them.
    fn as_requirement(test: &Expr, message: &str, span: Span) -> Option<Requirement> {
        let ExprKind::Binary(op, operands) = &test.kind else { return None };
        let a = operands[0].as_index()?.clone();
        let b = operands[1].as_index()?.clone();
        let (left, relation, right) = match op {
            BinaryOp::Equal => (a, Relation::Equal, b),
            BinaryOp::NotEqual => (a, Relation::Different, b),
            BinaryOp::LessEqual => (a, Relation::AtMost, b),
            BinaryOp::Less => (a + 1, Relation::AtMost, b),
            BinaryOp::GreaterEqual => (b, Relation::AtMost, a),
            BinaryOp::Greater => (b + 1, Relation::AtMost, a),
            _ => return None,
        };
        Some(Requirement::new(left, relation, right, message.to_string(), span))
    }

    /// A condition such as `a == 0 || b > 1`, if the host knows all that it depends on.
    fn as_host_requirement(&self, test: &Expr, message: &str, span: Span) -> Option<Requirement> {
        let truth = test.on_host(&self.tables.ranges, &|_| None)?.with_safe_divisors();
        (truth.constant().is_none() && truth.is_representable())
            .then(|| Requirement::new(1, Relation::AtMost, truth, message.to_string(), span))
    }

    pub(in crate::sema) fn assert(&mut self, test: &ast::Expr, message: &str, span: Span) -> Result<()> {
        let message = format!("assertion failed: {}", message.replace('{', "{{"));
        let test = self.condition(test)?;
        let is_sure_to_run = !self.path.is_conditional && (!self.has_jumped() || self.is_on_host());
        let is_in_every_call = is_sure_to_run && !self.has_jumped() && !self.path.is_avoidable;
        for part in test.conjuncts() {
            let requirement = Self::as_requirement(part, &message, span)
                .or_else(|| self.as_host_requirement(part, &message, span));
            match (part.integer(), requirement) {
                (Some(0), _) if is_in_every_call && !self.constants.is_probe => {
                    return Err(Error::new(span, crate::base::diagnostic::fill_in(&message, [&"", &""])));
                }
                (Some(1), _) => {}
                (_, Some(requirement)) if is_sure_to_run => self.require(requirement)?,
                _ => {
                    self.on_device(span, |checker| {
                        checker.guard_rule(test.clone(), message, span);
                        Ok(())
                    })?;
                    break;
                }
            }
        }
        Ok(())
    }
}
