//! Whether two elements of an `apply` reach the same element of memory, where one of them writes it.
//!
//! A tile's shape is known, so this tries its elements one by one. `y.at(i, j)` gives each its own place,
//! `y.at(i)` gives one to each row, and `y.at(j)` has the rows meet. A value from outside gets a stand-in,
//! and different data is taken to name different places, as it is everywhere else.

use std::collections::{BTreeMap, HashMap};

use super::dependence::{Dependence, Varies};
use super::layout::Layout;
use super::order::Part;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{BinaryOp, Buffer, Expr, ExprKind, Id, Space, Stmt, StmtKind, Variable, View, flatten};
use crate::sema::errors::{Error, Result};

/// How many iterations of the loops inside an `apply` are tried.
const MAX_ITERATIONS: usize = 8;
/// The values that stand in for an extent, which is larger than any tile, and for an index from outside.
const EXTENT: i128 = 1 << 20;
const INDEX: i128 = 3;
/// The distance between the stand-ins for data, which is more than indices alone can span.
const DATA_STEP: i128 = 1 << 24;

/// A row and a column.
type Element = [u32; 2];

/// The branches and loops around a statement.
#[derive(Clone, Default)]
struct Context<'a> {
    /// Each condition, with whether it holds here.
    conditions: Vec<(&'a Expr, bool)>,
    loops: Vec<(Var, Option<&'a Sym>)>,
}

struct Access<'a> {
    part: usize,
    is_by_element: bool,
    buffer: Id<Buffer>,
    /// The slot of the buffer, and the offset in that slot if it is dense.
    place: [Sym; 2],
    /// How the value varies, if this is a write.
    written: Option<Varies>,
    is_atomic: bool,
    context: Context<'a>,
    span: Span,
}

/// The first and the last element to reach each place.
type Reached = HashMap<[i128; 2], [Element; 2]>;

struct Collisions<'a> {
    layout: Layout,
    dependence: &'a Dependence<'a>,
    /// The value of each immutable variable that the `apply` defines.
    values: BTreeMap<Variable, &'a Expr>,
    written: Vec<Id<Buffer>>,
    accesses: Vec<Access<'a>>,
}

/// For each part, whether the columns of a row may meet in it, so that they must take turns.
pub(super) fn check(layout: Layout, parts: &[Part], dependence: &Dependence<'_>) -> Result<Vec<bool>> {
    let tables = dependence.tables;
    let mut collisions =
        Collisions { layout, dependence, values: BTreeMap::new(), written: Vec::new(), accesses: Vec::new() };
    for stmt in parts.iter().flat_map(|part| flatten(&part.body)) {
        match &stmt.kind {
            StmtKind::Let(var, value) => _ = collisions.values.insert(Variable::Index(*var), value),
            StmtKind::Declare(id, value) if !tables.scalars[*id].is_mutable => {
                collisions.values.insert(Variable::Scalar(*id), value);
            }
            StmtKind::Store(view, _) | StmtKind::Atomic { element: view, .. }
                if tables.buffers[view.buffer].space != Space::Local =>
            {
                collisions.written.push(view.buffer)
            }
            _ => {}
        }
    }
    for (at, part) in parts.iter().enumerate() {
        collisions.collect(&part.body, at, part.is_by_element, &Context::default());
    }
    let mut is_serial = vec![false; parts.len()];
    let may_collide = |access: &&Access<'_>| -> bool {
        collisions.accesses.iter().any(|other| other.buffer == access.buffer && !other.is_atomic)
            && !collisions.has_own_places(access.buffer)
    };
    let accesses: Vec<&Access<'_>> = collisions.accesses.iter().filter(may_collide).collect();
    let reached: Vec<Reached> = accesses.iter().map(|access| collisions.reached(access)).collect();
    for (write, written) in accesses.iter().zip(&reached).filter(|(access, _)| access.written.is_some()) {
        for (other, touched) in accesses.iter().zip(&reached) {
            let are_atomic = write.is_atomic && other.is_atomic;
            if write.buffer == other.buffer && !are_atomic && !collisions.are_exclusive(write, other) {
                is_serial[write.part] |= collisions.meet([write, other], [written, touched])?;
            }
        }
    }
    Ok(is_serial)
}

impl<'a> Collisions<'a> {
    fn collect(&mut self, body: &'a [Stmt], part: usize, is_by_element: bool, context: &Context<'a>) {
        let tables = self.dependence.tables;
        let ranges = &tables.ranges;
        // C++ is trusted to keep its own accesses apart.
        for stmt in body.iter().filter(|stmt| !matches!(stmt.kind, StmtKind::Raw(_))) {
            let mut views: Vec<(&View, Option<Varies>)> =
                stmt.reads().into_iter().map(|view| (view, None)).collect();
            match &stmt.kind {
                StmtKind::Store(view, value) => views.push((view, Some(self.dependence.of_expr(value)))),
                StmtKind::Atomic { element, .. } => views.push((element, Some(Varies::FULLY))),
                _ => {}
            }
            for (view, written) in views.into_iter().filter(|(view, _)| self.written.contains(&view.buffer)) {
                let offset = tables.buffers[view.buffer].as_if_dense(ranges.expand(&view.offset()));
                self.accesses.push(Access {
                    part,
                    is_by_element,
                    buffer: view.buffer,
                    place: [ranges.expand(&view.slot), offset],
                    written,
                    is_atomic: written.is_some() && stmt.atomic().is_some(),
                    context: context.clone(),
                    span: view.span,
                });
            }
            for (arm, inner) in stmt.bodies().into_iter().enumerate() {
                let mut context = context.clone();
                match &stmt.kind {
                    StmtKind::If { test, .. } => context.conditions.push((self.resolved(test), arm == 0)),
                    StmtKind::Loop { var, bound, .. } => context.loops.push((*var, bound.as_ref())),
                    _ => {}
                }
                self.collect(inner, part, is_by_element, &context);
            }
        }
    }

    /// What `expr` stands for, if it is a name from inside the `apply`.
    fn resolved(&self, expr: &'a Expr) -> &'a Expr {
        match expr.kind {
            ExprKind::Scalar(id) => {
                self.values.get(&Variable::Scalar(id)).map_or(expr, |value| self.resolved(value))
            }
            _ => expr,
        }
    }

    /// The usual case, which needs no search: every access is to one place, of the form `a * i + b * j + c`,
    /// whose steps keep the elements apart.
    fn has_own_places(&self, buffer: Id<Buffer>) -> bool {
        let accesses: Vec<&Access<'_>> =
            self.accesses.iter().filter(|access| access.buffer == buffer).collect();
        let first = accesses[0];
        if !first.is_by_element
            || accesses.iter().any(|access| access.place != first.place || !access.context.loops.is_empty())
        {
            return false;
        }
        let Layout { tile, m, band, lower, quad, pair, n } = self.layout;
        let ranges = &self.dependence.tables.ranges;
        let (piece, odd) = ranges.divide(&n.into(), &2.into());
        let outer = Sym::from(m) * if tile.bands() == 1 { 0 } else { tile.height() };
        let row =
            outer + Sym::from(band) * if tile.warps == 1 { 0 } else { 16 } + Sym::from(lower) * 8 + quad;
        let column = piece * 8 + Sym::from(pair) * 2 + odd;
        let offset = &first.place[1];
        let row_step = offset.split(&quad.into()).0;
        let column_step = offset.split(&(Sym::from(pair) * 2)).0;
        let rest = offset - &row_step * row - &column_step * column;
        let is_fixed = |sym: &&Sym| -> bool { !self.dependence.of_expr(&(*sym).clone().into()).at_all() };
        if ![&row_step, &column_step, &rest].iter().all(is_fixed) {
            return false;
        }
        let size =
            |step: &Sym| -> i128 { step.evaluate(&|var| self.guess(var, [0, 0], &[])).unwrap_or(0).abs() };
        let down = size(&row_step);
        let along = size(&column_step);
        down.min(along) > 0 && (down / along >= tile.columns.into() || along / down >= tile.rows.into())
    }

    /// The value of `var` at an element, if that and the iterations of the inner loops decide it.
    fn exact(&self, var: Var, element: Element, iterations: &[(Var, i128)]) -> Option<i128> {
        let known = || -> Option<i128> {
            iterations.iter().find(|(known, _)| *known == var).map(|(_, value)| *value)
        };
        self.layout
            .value_at(var, element)
            .or_else(known)
            .or_else(|| self.defined(var, &|var| self.exact(var, element, iterations)))
    }

    fn defined(&self, var: Var, value: &dyn Fn(Var) -> Option<i128>) -> Option<i128> {
        match self.dependence.tables.ranges.origin(var) {
            Origin::Named(sym) => sym.evaluate(value),
            _ => self.evaluate(self.values.get(&Variable::Index(var))?, value),
        }
    }

    /// As [`Expr::evaluate`], through choices and the conversions that indices pass.
    fn evaluate(&self, expr: &'a Expr, value: &dyn Fn(Var) -> Option<i128>) -> Option<i128> {
        let expr = self.resolved(expr);
        match &expr.kind {
            ExprKind::Select(operands) => {
                let chosen = if self.evaluate(&operands[0], value)? != 0 { 1 } else { 2 };
                self.evaluate(&operands[chosen], value)
            }
            ExprKind::Convert(operand) if expr.ty.holds(operand.ty) => self.evaluate(operand, value),
            _ => expr.evaluate(value),
        }
    }

    /// The value of `var` at an element, with stand-ins for what is not known.
    fn guess(&self, var: Var, element: Element, iterations: &[(Var, i128)]) -> Option<i128> {
        let known = self
            .layout
            .value_at(var, element)
            .or_else(|| iterations.iter().find(|(known, _)| *known == var).map(|(_, value)| *value))
            .or_else(|| self.defined(var, &|var| self.guess(var, element, iterations)));
        if known.is_some() {
            return known;
        }
        let ranges = &self.dependence.tables.ranges;
        let varies = self.dependence.of_variable(Variable::Index(var));
        if varies.at_all() {
            let row = if varies.by_row { element[0] } else { 0 };
            let column = if varies.by_column { element[1] } else { 0 };
            return Some(
                DATA_STEP
                    * (i128::from(row) * i128::from(self.layout.tile.columns + 1) + i128::from(column) + 1),
            );
        }
        let (least, greatest) = ranges.interval(&var.into());
        let is_large = matches!(ranges.origin(var), Origin::Host | Origin::Opaque);
        Some(if is_large { EXTENT } else { INDEX }.min(greatest).max(least))
    }

    /// Whether the conditions around an access may let it happen at an element.
    fn may_happen(&self, context: &Context<'a>, element: Element, iterations: &[(Var, i128)]) -> bool {
        let may_be = |test: &'a Expr, truth: bool| -> bool {
            let test = self.resolved(test);
            if let Some(value) = self.evaluate(test, &|var| self.exact(var, element, iterations)) {
                return (value != 0) == truth;
            }
            // Whatever `k` is, `i == k` picks one row. Take it to pick what it would for the first element.
            match &test.kind {
                ExprKind::Binary(op, sides)
                    if *op == if truth { BinaryOp::Equal } else { BinaryOp::NotEqual } =>
                {
                    let side = |side: &'a Expr, element: Element| -> Option<i128> {
                        if !self.dependence.of_expr(side).at_all() {
                            return Some(0);
                        }
                        self.evaluate(side, &|var| self.without_data(var, element, iterations))
                    };
                    let gap = |element: Element| -> Option<i128> {
                        side(&sides[0], element)?.checked_sub(side(&sides[1], element)?)
                    };
                    gap(element) == gap([0, 0])
                }
                _ => true,
            }
        };
        context.conditions.iter().all(|&(test, truth)| match truth {
            true => test.conjuncts().into_iter().all(|part| may_be(part, true)),
            false => may_be(test, false),
        })
    }

    /// As [`Collisions::guess`], but with no stand-in for data that differs between elements.
    fn without_data(&self, var: Var, element: Element, iterations: &[(Var, i128)]) -> Option<i128> {
        if !self.dependence.of_variable(Variable::Index(var)).at_all() {
            return self.guess(var, element, iterations);
        }
        self.layout
            .value_at(var, element)
            .or_else(|| self.defined(var, &|var| self.without_data(var, element, iterations)))
    }

    /// The first few iterations of the loops around an access.
    fn iterations(&self, context: &Context<'a>, element: Element) -> Vec<Vec<(Var, i128)>> {
        let mut all = vec![Vec::new()];
        for &(var, bound) in &context.loops {
            let mut longer = Vec::new();
            for outer in all {
                let times = bound.and_then(|bound| bound.evaluate(&|var| self.guess(var, element, &outer)));
                for value in (0..times.unwrap_or(EXTENT)).take(MAX_ITERATIONS - longer.len()) {
                    longer.push([&outer[..], &[(var, value)]].concat());
                }
            }
            all = longer;
        }
        all
    }

    fn reached(&self, access: &Access<'a>) -> Reached {
        let tile = self.layout.tile;
        let columns = if access.is_by_element { tile.columns } else { 1 };
        let mut reached = Reached::new();
        for element in (0..tile.rows).flat_map(|row| (0..columns).map(move |column| [row, column])) {
            for iterations in self.iterations(&access.context, element) {
                let place = access
                    .place
                    .each_ref()
                    .map(|sym| sym.evaluate(&|var| self.guess(var, element, &iterations)));
                if let [Some(slot), Some(offset)] = place
                    && self.may_happen(&access.context, element, &iterations)
                {
                    reached.entry([slot, offset]).or_insert([element; 2])[1] = element;
                }
            }
        }
        reached
    }

    /// Whether the two are in different arms of a branch that all elements take alike.
    fn are_exclusive(&self, a: &Access<'a>, b: &Access<'a>) -> bool {
        let mut pairs = a.context.conditions.iter().zip(&b.context.conditions);
        pairs.any(|(a, b)| std::ptr::eq(a.0, b.0) && a.1 != b.1 && !self.dependence.of_expr(a.0).at_all())
    }

    /// Whether the columns of a row meet within one part. It is an error if rows meet.
    fn meet(&self, [write, other]: [&Access<'a>; 2], [written, touched]: [&Reached; 2]) -> Result<bool> {
        let value = write.written.unwrap_or_default();
        let is_repeated = std::ptr::eq(write, other) && write.context.loops.is_empty();
        let name = &self.dependence.tables.buffers[write.buffer].name;
        let mut columns_meet = false;
        for (place, writers) in written {
            let Some(others) = touched.get(place) else { continue };
            let ends = [writers[0], writers[1], others[0], others[1]];
            let differ_in = |axis: usize| -> bool { ends.iter().any(|end| end[axis] != ends[0][axis]) };
            columns_meet |= differ_in(1) && write.part == other.part;
            // The order of writes of one value makes no difference.
            let is_one_value = is_repeated && !value.by_row && !(value.by_column && differ_in(1));
            if differ_in(0) && !is_one_value {
                let message = match other.written {
                    Some(_) => format!(
                        "several rows of this `apply` write one element of `{name}`, and they run at the \
                         same time"
                    ),
                    None => format!(
                        "one row of this `apply` writes an element of `{name}` that another reads, and \
                         they run at the same time"
                    ),
                };
                return Err(Error::new(write.span, message).about_name(name).help(
                    "give each row its own element; for a reduction over rows, use only atomics on it",
                ));
            }
        }
        if columns_meet && self.is_sure_to_overwrite(write, other) {
            let message = format!("several columns of a row update one element of `{name}`");
            let help = "reduce the row into a vector, with `reduce_sum`, `reduce_max` or `v.at(i) += \
                        ..`, and store that";
            return Err(Error::new(write.span, message).about_name(name).help(help));
        }
        Ok(columns_meet)
    }

    /// Whether the columns that meet in two accesses of one statement all change the element, whatever the data.
    fn is_sure_to_overwrite(&self, write: &Access<'a>, other: &Access<'a>) -> bool {
        let is_known = |(test, _): &(&'a Expr, bool)| -> bool { !self.dependence.of_expr(test).by_column };
        let changes = match other.written {
            Some(value) => std::ptr::eq(write, other) && value.by_column,
            None => false,
        };
        changes && write.context.conditions.iter().all(is_known)
    }
}
