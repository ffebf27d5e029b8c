//! The text of what statements operate on: indices, expressions, views, tiles, mbarriers and sets of threads.

use super::{Printer, list};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{Accumulator, Axis, Buffer, Expr, ExprKind, Id, Level, MBarrierRef, Threads, View};

impl Printer<'_> {
    pub(super) fn sym(&self, sym: &Sym) -> String {
        self.tables.ranges.show(sym)
    }

    /// Prints `name[slots]: type[shape]`.
    pub(super) fn declaration(&self, id: Id<Buffer>) -> String {
        let buffer = &self.tables.buffers[id];
        let slots = if buffer.slots > 1 { format!("[{}]", buffer.slots) } else { String::new() };
        let owner = buffer.owner.map(|level| format!(" per {}", level.name())).unwrap_or_default();
        format!(
            "{}{slots}: {}{}{owner}",
            buffer.name,
            buffer.element,
            self.tables.ranges.show_shape(&buffer.shape)
        )
    }

    pub(super) fn expr(&self, expr: &Expr) -> String {
        match &expr.kind {
            ExprKind::Index(sym) => self.sym(sym),
            ExprKind::Int(value) if expr.ty == Type::Bool => (*value != 0).to_string(),
            ExprKind::Int(value) => format!("{value}{}", expr.ty),
            ExprKind::Float(value) => format!("{value:?}{}", expr.ty),
            ExprKind::Scalar(id) => self.tables.scalars[*id].name.clone(),
            ExprKind::Register(id, register) => {
                format!("{}.register({})", self.tile(*id), self.sym(register))
            }
            ExprKind::Element(id) => self.value(*id),
            ExprKind::Load(view) => self.view(view),
            ExprKind::Unary(op, operand) => format!("{}{}", op.symbol(), self.operand(operand)),
            ExprKind::Binary(op, operands) => {
                format!("{} {} {}", self.operand(&operands[0]), op.symbol(), self.operand(&operands[1]))
            }
            ExprKind::Select(operands) => format!("select({})", self.exprs(&**operands)),
            ExprKind::Convert(operand) => format!("{}({})", expr.ty, self.expr(operand)),
            ExprKind::BitCast(operand) => format!("bitcast<{}>({})", expr.ty, self.expr(operand)),
            ExprKind::Call(function, operands) => format!("{function}({})", self.exprs(operands)),
        }
    }

    pub(super) fn exprs(&self, exprs: &[Expr]) -> String {
        list(exprs.iter().map(|expr| self.expr(expr)))
    }

    /// Prints an operand of an operator, in parentheses if it has operators of its own.
    fn operand(&self, expr: &Expr) -> String {
        let text = self.expr(expr);
        let has_operator = match expr.kind {
            ExprKind::Binary(..) => true,
            ExprKind::Index(_) => text.contains(' '),
            _ => false,
        };
        if has_operator { format!("({text})") } else { text }
    }

    /// Prints `buffer[slot][start :+ extent, ..]`. An axis of extent 1 is only its start.
    pub(super) fn view(&self, view: &View) -> String {
        let buffer = &self.tables.buffers[view.buffer];
        let mut text = buffer.name.clone();
        if buffer.slots > 1 {
            text += &format!("[{}]", self.sym(&view.slot));
        }
        let mut axes: Vec<&Axis> = view.squeezed.iter().rev().chain(&view.axes).collect();
        let own_axes = View::of_buffer(view.buffer, buffer, view.span).axes;
        let position =
            |axis: &&Axis| -> Option<usize> { own_axes.iter().position(|own| own.stride == axis.stride) };
        if !view.squeezed.is_empty() && view.axes.iter().map(|axis| position(&axis)).is_sorted() {
            axes.sort_by_key(position);
        }
        text += &format!("[{}]", list(axes.iter().map(|axis| self.axis(axis))));
        let strides = || -> _ { axes.iter().map(|axis| &axis.stride) };
        if !strides().eq(own_axes.iter().map(|axis| &axis.stride)) {
            text += &format!(" strides({})", list(strides().map(|stride| self.sym(stride))));
        }
        if !view.base.is(0) {
            text += &format!(" base({})", self.sym(&view.base));
        }
        text
    }

    /// The bounds of enclosing views, which this one may stick out of, follow the word `within`.
    fn axis(&self, axis: &Axis) -> String {
        let mut text = self.sym(&axis.start);
        if !axis.extent.is(1) {
            text += &format!(" :+ {}", self.sym(&axis.extent));
        }
        for [low, high] in &axis.bounds[1..] {
            text += &format!(" within {}..{}", self.sym(low), self.sym(high));
        }
        text
    }

    pub(super) fn tile(&self, id: Id<Accumulator>) -> String {
        let name = &self.tables.accumulators[self.tables.root(id)].name;
        match self.tables.slot_of(id) {
            Some(slot) => format!("{name}[{}]", self.sym(slot)),
            None => name.clone(),
        }
    }

    pub(super) fn mbarrier(&self, mbarrier: &MBarrierRef) -> String {
        let mut text = format!("{}[{}]", self.tables.mbarriers[mbarrier.id].name, self.sym(&mbarrier.slot));
        if let Some(phase) = &mbarrier.phase {
            text += &format!(" phase {}", self.sym(phase));
        }
        if mbarrier.is_cluster_wide {
            text += " in every block";
        }
        text
    }
}

/// Prints runs such as `0..32, 64`, or a pattern such as `0..128 step 32`.
pub(super) fn threads(threads: Threads) -> String {
    let runs = threads.runs();
    let step = runs.get(1).map_or(Level::Block.threads(), |second| second.start - runs[0].start);
    if runs.len() > 2 && threads.iter().eq((threads.first()..threads.end()).step_by(step as usize)) {
        return format!("{}..{} step {step}", threads.first(), threads.end());
    }
    list(runs.into_iter().map(|run| if run.len() == 1 { run.start.to_string() } else { format!("{run:?}") }))
}
