//! What a name or an expression stands for while checking.

use super::Checker;
use super::errors::{Error, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Ranges, Sym};
use crate::base::types::Type;
use crate::ir::{
    Accumulator, BinaryOp, Buffer, Expr, ExprKind, Fragment, Id, MBarrier, MBarrierRef, Scalar, StmtKind,
    Tile, Variable, View,
};
use crate::syntax::ast;

const INDEX_LIMIT: i128 = crate::base::sym::INDEX_LIMIT as i128;

/// The limit on a size that must be known at compile time.
pub(super) const MAX_FIXED: u32 = 1 << 24;

/// The most operations that each use of a name repeats.
const MAX_OPEN_SIZE: usize = 32;

/// What becomes of 64-bit data that is used as an index, and is past [`INDEX_LIMIT`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Excess {
    Clamp,
    Fault,
}

#[derive(Clone)]
pub(super) enum Value {
    Int(Int),
    /// Any number that is not an exact function of indices and extents.
    Scalar(Expr),
    Mutable(Id<Scalar>),
    /// A mutable scalar of the host's that lives in device memory. Looking it up gives its element.
    Cell(Id<Buffer>),
    /// The position of a `stream` parameter.
    Stream(usize),
    Tuple(Vec<Int>),
    View(View),
    /// Indices of a level or a loop. Looking a name up gives their present values.
    Indices(Vec<usize>),
    /// An array of buffers, with the lengths that are still to be indexed and its first slot.
    Array(Id<Buffer>, Vec<u32>, Sym),
    DynamicFuture(super::futures::DynamicFuture),
    /// A static future: its destination, and the mbarrier that stands for it if it is asynchronous.
    Future(View, Option<Id<MBarrier>>),
    /// An array of events, with the lengths that are still to be indexed and its first slot.
    Ring(Id<MBarrier>, Vec<u32>, Sym),
    Event(MBarrierRef),
    Tile(Id<Tile>),
    Accumulator(Id<Accumulator>),
    /// An array of accumulators, with the lengths that are still to be indexed and its first slot.
    Accumulators(Id<Accumulator>, Vec<u32>, Sym),
    Fragment(Id<Fragment>),
    /// A future that is complete, and has no one place for its data.
    Spent,
    /// The future of a multiply, which is complete before any other statement runs.
    Multiplied,
    /// A name whose definition has an error.
    Poison,
}

#[derive(Clone)]
pub(super) struct Int {
    pub sym: Sym,
    /// The value of `#i`, if this is an index.
    pub bound: Option<Box<Int>>,
    /// The arguments of the `cdiv` that it is, which `chunkat` needs even where they fold.
    pub cdiv: Option<[Sym; 2]>,
}

impl From<Sym> for Int {
    fn from(sym: Sym) -> Int {
        Int { sym, bound: None, cdiv: None }
    }
}

impl From<Expr> for Value {
    fn from(expr: Expr) -> Value {
        match expr.kind {
            ExprKind::Index(sym) if expr.ty == Type::S32 => Value::Int(sym.into()),
            _ => Value::Scalar(expr),
        }
    }
}

impl Value {
    /// The value of an index with these axes: an integer if it has one, and otherwise a tuple.
    pub fn from_axes(mut axes: Vec<Int>) -> Value {
        if axes.len() == 1 { Value::Int(axes.remove(0)) } else { Value::Tuple(axes) }
    }

    fn describe(&self) -> String {
        let text = match self {
            Value::Scalar(expr) => return format!("of type `{}`", expr.ty),
            Value::Int(_) => "an integer",
            Value::Mutable(_) | Value::Cell(_) => "a mutable scalar",
            Value::Stream(_) => "a stream",
            Value::Tuple(_) | Value::Indices(_) => "a tuple",
            Value::View(_) => "a tensor",
            Value::Array(..) => "an array of buffers",
            Value::Future(..) | Value::DynamicFuture(_) | Value::Multiplied | Value::Spent => "a future",
            Value::Ring(..) => "a ring of events",
            Value::Event(_) => "an event",
            Value::Tile(_) => "a tile",
            Value::Accumulator(_) => "an accumulator",
            Value::Accumulators(..) => "an array of accumulators",
            Value::Fragment(_) | Value::Poison => "an MMA operand",
        };
        text.to_string()
    }
}

impl Checker<'_> {
    pub(super) fn mismatch(&self, wanted: &str, found: &Value, span: Span) -> Error {
        let error =
            Error::new(span, format!("expected {wanted}, but {} is {}", self.quote(span), found.describe()))
                .about(span);
        match found {
            Value::Array(..) | Value::Accumulators(..) | Value::Ring(..) => {
                error.help("pick one of them with `[slot]`")
            }
            Value::View(_) if wanted == "a number" => error.help("read an element with `.at(..)`"),
            Value::Tile(_) if wanted == "a number" => {
                error.help("reduce it to one, as with `.sum()`, or choose by element with `?:`")
            }
            Value::Tile(_) if wanted == "a tensor" => error.help("write it to one with `.store(..)`"),
            _ => error,
        }
    }

    pub(super) fn scalar_of(&self, value: Value, span: Span) -> Result<Expr> {
        match value {
            Value::Int(int) => Ok(int.sym.into()),
            Value::Tuple(ints) if ints.len() == 1 => Ok(ints[0].sym.clone().into()),
            Value::Scalar(expr) => Ok(expr),
            Value::Mutable(id) => Ok(self.read(id)),
            Value::Accumulator(id) if self.is_tilewise() => self.element_reached(id, span),
            other => Err(self.mismatch("a number", &other, span)),
        }
    }

    pub(super) fn read(&self, id: Id<Scalar>) -> Expr {
        Expr { kind: ExprKind::Scalar(id), ty: self.tables.scalars[id].ty }
    }

    pub(super) fn scalar(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.value(expr)?;
        self.scalar_of(value, expr.span)
    }

    /// An integer as a symbol. One that comes from data is evaluated here, into a new variable.
    pub(super) fn int_of(&mut self, value: Value, span: Span) -> Result<Int> {
        self.limited_int(value, Excess::Fault, span)
    }

    fn limited_int(&mut self, value: Value, excess: Excess, span: Span) -> Result<Int> {
        match value {
            Value::Int(int) => return Ok(int),
            Value::Tuple(mut ints) if ints.len() == 1 => return Ok(ints.remove(0)),
            _ => {}
        }
        let expr = self.scalar_of(value, span)?;
        if expr.ty.is_float() {
            return Err(self
                .mismatch("an integer", &Value::Scalar(expr), span)
                .help("convert it with `__to<s32>(..)`"));
        }
        if let Some(index) = self.index_of_position(&expr, span)? {
            return Ok(index.into());
        }
        if let Some(constant) = expr.integer().filter(|&constant| i64::try_from(constant).is_ok()) {
            return Ok(Sym::from(constant).into());
        }
        if self.is_on_host() {
            let message = format!(
                "{} comes from the device, and outside `parallel` an extent or an index must be known to \
                 the host",
                self.quote(span)
            );
            return Err(Error::new(span, message)
                .about(span)
                .help("use numbers, extents and `int` arguments, or move this into a `parallel`"));
        }
        let name = match expr.kind {
            ExprKind::Scalar(id) => format!("{}_index", self.tables.scalars[id].name),
            _ => "index".to_string(),
        };
        let (low, high) = limits(&expr);
        let value = if high > INDEX_LIMIT || low < -INDEX_LIMIT {
            let clamped = Expr::call("clamp_index", [expr.clone()], Type::S64);
            if excess == Excess::Fault {
                let test = Expr::test(clamped.clone().to(expr.ty), BinaryOp::Equal, expr);
                let quoted = self.quote(span).replace('{', "{{");
                let message =
                    format!("{quoted} is past 2^40, the limit for data in a bound, an extent or a tuple");
                self.guard_rule(test, message, span);
            }
            clamped
        } else {
            expr
        };
        Ok(self
            .opaque(&name, value, [low.max(-INDEX_LIMIT).into(), high.min(INDEX_LIMIT).into()], span)
            .into())
    }

    /// A new variable for `value`, of which proofs know the inclusive `bounds` and nothing else.
    pub(super) fn opaque(&mut self, name: &str, value: Expr, bounds: [Sym; 2], span: Span) -> Sym {
        // Where its operand is not evaluated it is 0, and the operand's facts do not hold.
        let with_zero = |ranges: &Ranges| -> [Sym; 2] {
            [ranges.min(&bounds[0], &0.into()), ranges.max(&bounds[1], &0.into())]
        };
        let bounds = if self.path.short_circuit.is_some() {
            self.tables.ranges.without_facts(with_zero)
        } else {
            bounds
        };
        let var = self.tables.ranges.declare(name, Origin::Opaque, &bounds[0], &bounds[1]);
        self.function.named_values.note(Variable::Index(var), &value);
        let value = self.if_evaluated(value);
        self.emit(StmtKind::Let(var, value), span);
        var.into()
    }

    /// Integer maths, with the integers in it evaluated now. The rest stays open, so that it is still exact.
    pub(super) fn with_integers_named(&mut self, name: &str, maths: Expr, span: Span) -> Expr {
        let mut size = 0;
        maths.walk(&mut |_| size += 1);
        if size > MAX_OPEN_SIZE {
            return self.snapshot(name, self.if_evaluated(maths), span);
        }
        maths.with_integers(&mut |integer| {
            if integer.integer().is_some() {
                integer
            } else {
                self.snapshot(name, self.if_evaluated(integer), span)
            }
        })
    }

    /// `value`, made safe to evaluate ahead of the `&&`, `||` or `?:` that guards it.
    pub(super) fn if_evaluated(&self, value: Expr) -> Expr {
        match self.path.short_circuit.clone() {
            Some(test) => {
                let zero = Expr::from(Sym::default()).to(value.ty);
                Expr::select(test, value, zero)
            }
            None => value,
        }
    }

    pub(super) fn int(&mut self, expr: &ast::Expr) -> Result<Int> {
        let value = self.value(expr)?;
        self.int_of(value, expr.span)
    }

    /// Integers, with tuples among them spliced in.
    pub(super) fn ints(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Int>> {
        self.limited_ints(exprs, Excess::Fault)
    }

    fn limited_ints(&mut self, exprs: &[ast::Expr], excess: Excess) -> Result<Vec<Int>> {
        let mut ints = Vec::new();
        for expr in exprs {
            match self.value(expr)? {
                Value::Tuple(tuple) => ints.extend(tuple),
                value => ints.push(self.limited_int(value, excess, expr.span)?),
            }
            if ints.len() > super::views::MAX_RANK {
                return Err(Error::new(
                    expr.span,
                    format!("a shape or tuple has at most {} axes", super::views::MAX_RANK),
                ));
            }
        }
        Ok(ints)
    }

    /// Positions or a shape, which no tensor could have if they were past [`INDEX_LIMIT`].
    pub(super) fn syms(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Sym>> {
        Ok(self.limited_ints(exprs, Excess::Clamp)?.into_iter().map(|int| int.sym).collect())
    }

    /// The value of `sym`. One that only the host knows makes the function specialise on it.
    pub(super) fn known(&mut self, sym: &Sym, what: &str, span: Span) -> Result<i128> {
        if let Some(value) = self.tables.ranges.expand(sym).constant() {
            return Ok(value);
        }
        let Some(mut names) = self.deciding_arguments(sym) else {
            let shown = self.tables.ranges.show(sym);
            let message = format!("{what} must be known when the function is called, but it is `{shown}`");
            return Err(Error::new(span, message).help("use numbers, extents and `int` arguments"));
        };
        self.diagnostics.needed.append(&mut names);
        Err(Error::NeedsConstants)
    }

    pub(super) fn is_specialised(&self) -> bool {
        !self.constants.is_probe && !self.constants.values.is_empty()
    }

    /// Whether `sym` is 0 for the arguments of a call, which unlike a 0 in the source is no mistake.
    pub(super) fn is_specialised_to_zero(&self, sym: &Sym) -> bool {
        self.tables.ranges.expand(sym).is(0) && self.is_specialised()
    }

    /// A positive size that must be known now. `what` names its use.
    pub(super) fn fixed(&mut self, sym: &Sym, what: &str, span: Span) -> Result<u32> {
        let value = self.known(sym, what, span)?;
        let fitting = u32::try_from(value).ok().filter(|value| (1..=MAX_FIXED).contains(value));
        fitting
            .ok_or_else(|| Error::new(span, format!("{what} must be between 1 and 2^24, but it is {value}")))
    }

    /// How many elements a shape has.
    pub(super) fn element_count(&self, shape: &[Sym], span: Span) -> Result<Sym> {
        shape.iter().try_fold(1.into(), |count: Sym, extent| self.representable(count * extent, span))
    }

    /// Refuses a value that has outgrown exact arithmetic.
    pub(super) fn representable(&self, sym: Sym, span: Span) -> Result<Sym> {
        if sym.is_representable() && self.tables.ranges.expand(&sym).is_representable() {
            return Ok(sym);
        }
        Err(super::operators::overflow(span))
    }
}

/// The least and greatest value of an integer expression.
fn limits(expr: &Expr) -> (i128, i128) {
    let (low, high) = expr.ty.limits();
    let ExprKind::Binary(op, operands) = &expr.kind else {
        return match &expr.kind {
            ExprKind::Convert(operand) if !operand.is_exact() && expr.ty.holds(operand.ty) => limits(operand),
            ExprKind::Call(function, args) if function == "popc" || function == "clz" => {
                (0, (8 * args[0].ty.bytes()).into())
            }
            _ => (low, high),
        };
    };
    match (op, operands[1].integer().filter(|constant| (1..=high).contains(constant))) {
        (BinaryOp::Remainder, Some(divisor)) => (low.max(1 - divisor), divisor - 1),
        (BinaryOp::BitAnd, Some(mask)) => (0, mask),
        _ => (low, high),
    }
}
