//! `.at`, `.chunkat`, `.subspan` and `.view`: all of them windows of a [`View`].

use super::Checker;
use super::errors::{Error, Result};
use super::value::{Int, Value};
use crate::base::diagnostic::counted;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{Expr, ExprKind, Requirement, View};
use crate::syntax::ast;
use crate::syntax::ast::ExprKind as Syntax;

/// The runtime has shape types up to this rank.
pub(super) const MAX_RANK: usize = 8;

impl Checker<'_> {
    pub(super) fn view_of(&mut self, value: Value, span: Span) -> Result<View> {
        match value {
            Value::DynamicFuture(future) => self.data_of(future, span),
            Value::Spent => Err(Error::new(span, format!("{} may have no data", self.quote(span)))
                .help("`select` between futures that have all had a copy")),
            Value::Future(_, Some(event)) if self.launch().events.is_pending(event) => {
                Err(Error::new(span, format!("{} may still be in flight here", self.quote(span)))
                    .about(span)
                    .help("`wait` for it first"))
            }
            Value::View(view) | Value::Future(view, _) => Ok(View { span, ..view }),
            other => Err(self.mismatch("a tensor", &other, span)),
        }
    }

    pub(super) fn view(&mut self, expr: &ast::Expr) -> Result<View> {
        let value = self.value(expr)?;
        self.view_of(value, expr.span)
    }

    /// Describes a view for an error, as in "`x.subspan(4, 8)` has shape [4, 8]".
    pub(super) fn with_shape(&self, view: &View) -> String {
        format!("{} has shape {}", self.quote(view.span), self.tables.ranges.show_shape(&view.shape()))
    }

    pub(super) fn method(
        &mut self,
        receiver: &ast::Expr,
        method: &ast::Name,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        if ast::TILE_METHODS.contains(&method.text.as_str()) {
            return self.tile_method(receiver, method, args, span);
        }
        let chunked = receiver.as_method_call("chunk");
        let view = match method.text.as_str() {
            "at" if chunked.is_some() => {
                let (parent, counts) = chunked.expect("just checked");
                let parent = self.view(parent)?;
                let counts = self.ints(counts)?;
                let indices = self.per_axis(&parent, args, span)?;
                self.check_rank(&parent, counts.len(), receiver.span)?;
                let bounded = |(sym, count): (Sym, Int)| -> Option<(Int, Span)> {
                    Some((Int { sym, bound: Some(count.into()), cdiv: None }, receiver.span))
                };
                self.chunk(&parent, indices.into_iter().zip(counts).map(bounded).collect(), span)?
            }
            "span_as" => {
                let parent = match self.value(receiver)? {
                    // As in C, an array stands for its first entry.
                    Value::Array(id, _, slot) => View { slot, ..self.whole(id, receiver.span) },
                    tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                        return self.reshape_method(tile, receiver.span, args, span);
                    }
                    other => self.view_of(other, receiver.span)?,
                };
                let shape = self.syms(args)?;
                if shape.is_empty() {
                    return Err(Error::new(span, "a shape needs at least one extent"));
                }
                self.reshape(&parent, &shape, span)?
            }
            "sqz" => {
                self.check_argument_count(args, 0, span)?;
                match self.value(receiver)? {
                    tile @ Value::Tile(_) => {
                        let id = self.tile_from(tile, receiver.span)?;
                        return self.squeezed(id, span).map(Value::Tile);
                    }
                    other => self.view_of(other, receiver.span)?.squeeze(),
                }
            }
            "at" => {
                let (tiling, steps) = receiver
                    .as_method_call("step")
                    .map_or((receiver, None), |(tiling, steps)| (tiling, Some(steps)));
                let Some((parent, extents)) = tiling.as_method_call("subspan") else {
                    return self.at(receiver, args, span);
                };
                let parent = self.view(parent)?;
                let extents = self.extents(&parent, extents, tiling.span)?;
                let steps = steps.map(|steps| self.per_axis(&parent, steps, receiver.span)).transpose()?;
                let tiles = self.per_axis(&parent, args, span)?;
                let offsets: Vec<Sym> = tiles
                    .iter()
                    .zip(steps.as_ref().unwrap_or(&extents))
                    .map(|(tile, step)| tile * step)
                    .collect();
                self.tile(&parent, &offsets, &extents, span)?
            }
            "from" => {
                let (parent, extents) = receiver
                    .as_method_call("view")
                    .ok_or_else(|| Error::new(method.span, "`.from(..)` must follow `.view(..)`"))?;
                let parent = match self.value(parent)? {
                    tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                        return self.slice_method(tile, parent.span, extents, Some(args), span);
                    }
                    other => self.view_of(other, parent.span)?,
                };
                let offsets = self.per_axis(&parent, args, span)?;
                self.window_at(&parent, extents, &offsets, span)?
            }
            "subspan" | "view" => {
                let parent = match self.value(receiver)? {
                    tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                        return self.slice_method(tile, receiver.span, args, None, span);
                    }
                    other => self.view_of(other, receiver.span)?,
                };
                self.window_at(&parent, args, &vec![Sym::default(); parent.axes.len()], span)?
            }
            "chunkat" => {
                let parent = self.view(receiver)?;
                let indices = self.ints_or_whole(args)?;
                self.chunk(&parent, indices, span)?
            }
            "chunk" => {
                return Err(Error::new(method.span, "`.chunk(..)` must be followed by `.at(..)`"));
            }
            "step" => {
                return Err(Error::new(
                    method.span,
                    "`.step(..)` stands between `.subspan(..)` and `.at(..)`",
                ));
            }
            other @ ("modspan" | "map" | "remap") => {
                return Err(Error::unsupported(method.span, format_args!("`.{other}(..)`")));
            }
            other => {
                let known =
                    ["at", "chunkat", "chunk", "subspan", "step", "view", "from", "span", "span_as", "sqz"];
                let known = [&known[..], &ast::TILE_METHODS].concat();
                return Err(
                    Error::new(method.span, format!("a tensor has no `.{other}(..)`")).offer(other, &known)
                );
            }
        };
        Ok(Value::View(view))
    }

    /// The window of `parent` at `offsets`. `args` are its extents, with or without strides.
    fn window_at(&mut self, parent: &View, args: &[ast::Expr], offsets: &[Sym], span: Span) -> Result<View> {
        if let [ast::Expr { kind: Syntax::Strided(extents, strides), .. }] = args {
            let extents = self.extents(parent, extents, span)?;
            let strides = self.per_axis(parent, strides, span)?;
            return self.strided(parent, [&extents, &strides, offsets], span);
        }
        let extents = self.extents(parent, args, span)?;
        self.tile(parent, offsets, &extents, span)
    }

    fn tile(&mut self, parent: &View, offsets: &[Sym], extents: &[Sym], span: Span) -> Result<View> {
        let mut tile = self.window(parent, offsets, extents, span)?;
        self.note_picks(&mut tile, parent);
        Ok(tile)
    }

    fn window(&mut self, parent: &View, offsets: &[Sym], extents: &[Sym], span: Span) -> Result<View> {
        let offsets: Vec<Sym> = offsets.iter().map(|offset| self.clamped_position(offset, span)).collect();
        let view = View { span, ..parent.window(&offsets, extents, &self.tables.ranges) };
        for axis in &view.axes {
            self.representable(axis.start.clone(), span)?;
        }
        self.representable(view.offset(), span).map(|_| view)
    }

    fn check_rank(&self, view: &View, given: usize, span: Span) -> Result<()> {
        if given == view.axes.len() {
            return Ok(());
        }
        let wanted = counted(view.axes.len(), "value", "values");
        Err(Error::new(span, format!("{}, so this takes {wanted}, not {given}", self.with_shape(view)))
            .about(view.span)
            .help("give one for each axis"))
    }

    pub(super) fn per_axis(&mut self, view: &View, args: &[ast::Expr], span: Span) -> Result<Vec<Sym>> {
        let values = self.syms(args)?;
        self.check_rank(view, values.len(), span).map(|()| values)
    }

    pub(super) fn extents(&mut self, parent: &View, args: &[ast::Expr], span: Span) -> Result<Vec<Sym>> {
        let given = self.ints_or_whole(args)?;
        self.check_rank(parent, given.len(), span)?;
        let extents: Vec<Sym> = given
            .into_iter()
            .zip(parent.shape())
            .map(|(given, whole)| given.map_or(whole, |(int, _)| int.sym))
            .collect();
        extents.iter().try_for_each(|extent| self.require_extent(extent, span))?;
        Ok(extents)
    }

    pub(super) fn require_extent(&mut self, extent: &Sym, span: Span) -> Result<()> {
        let message = format!("an extent cannot be negative, but {} has one of {{1}}", self.quote(span));
        self.require(Requirement::new(0, Relation::AtMost, extent, message, span))
    }

    /// `.at` on anything but a tiling: an element, or a generation of a ring.
    fn at(&mut self, receiver: &ast::Expr, args: &[ast::Expr], span: Span) -> Result<Value> {
        let parent = match self.outside_region(|checker| checker.value(receiver))? {
            Value::Tile(id) => return self.applied_element(id, receiver.span, args, span),
            Value::Accumulator(id) => return self.frag_element(id, args, span),
            Value::Ring(event, lengths, _) if lengths == [self.tables.mbarriers[event].slots] => {
                return self.generation(event, args, span);
            }
            Value::Event(single)
                if matches!(receiver.kind, Syntax::Name(_))
                    && self.tables.mbarriers[single.id].slots == 1 =>
            {
                return self.generation(single.id, args, span);
            }
            other => self.view_of(other, receiver.span)?,
        };

        let indices = self.per_axis(&parent, args, span)?;
        let ranges = &self.tables.ranges;
        for (index, axis) in
            indices.iter().zip(&parent.axes).filter(|_| !self.path.is_dead && !self.constants.is_probe)
        {
            let is_outside =
                ranges.proves_less(index, &0.into()) || ranges.proves_at_most(&axis.extent, index);
            // Where both are proved, the facts contradict each other and the code never runs.
            if is_outside && !(ranges.proves_nonnegative(index) && ranges.proves_less(index, &axis.extent)) {
                self.diagnostics.disproved.push(span);
                return Err(Error::new(
                    span,
                    format!("index {} is out of bounds: {}", ranges.show(index), self.with_shape(&parent)),
                )
                .about(parent.span)
                .help("indices run from 0 to one below the extent"));
            }
        }
        let element = self.window(&parent, &indices, &vec![1.into(); indices.len()], span)?;
        Ok(Value::Scalar(Expr {
            ty: self.tables.buffers[element.buffer].element,
            kind: ExprKind::Load(element.into()),
        }))
    }

    /// Evaluates `args` as integers, with `None` for each `_`.
    fn ints_or_whole(&mut self, args: &[ast::Expr]) -> Result<Vec<Option<(Int, Span)>>> {
        let mut indices: Vec<Option<(Int, Span)>> = Vec::new();
        for arg in args {
            match &arg.kind {
                Syntax::Name(name) if name.text == "_" => indices.push(None),
                _ => indices.extend(
                    self.ints(std::slice::from_ref(arg))?.into_iter().map(|index| Some((index, arg.span))),
                ),
            }
        }
        Ok(indices)
    }

    fn chunk(&mut self, parent: &View, indices: Vec<Option<(Int, Span)>>, span: Span) -> Result<View> {
        self.check_rank(parent, indices.len(), span)?;
        let mut offsets = Vec::new();
        let mut extents = parent.shape();
        for (index, extent) in indices.into_iter().zip(&mut extents) {
            if let Some((index, span)) = &index {
                let count = self.bound(index, *span)?;
                *extent = self.chunk_extent(parent, extent, &count, *span)?;
            }
            offsets.push(index.map_or_else(Sym::default, |(index, _)| index.sym * &*extent));
        }
        self.tile(parent, &offsets, &extents, span)
    }

    /// The size of each of `count` chunks of `extent`.
    fn chunk_extent(&mut self, parent: &View, extent: &Sym, count: &Int, span: Span) -> Result<Sym> {
        if let Some([whole, tile]) = &count.cdiv
            && self.tables.ranges.proves_equal(whole, extent)
        {
            return Ok(tile.clone());
        }
        if self.tables.ranges.proves_equal(&count.sym, extent) {
            return Ok(1.into());
        }
        let divisor = self.nonzero(&count.sym, span)?;
        let ranges = &self.tables.ranges;
        let (size, left_over) = ranges.divide(extent, &divisor);
        let message = format!(
            "{}, and {} does not split into {} equal chunks ({{0}} left over); use `subspan` for tiles \
             with a ragged edge",
            self.with_shape(parent),
            ranges.show(extent),
            ranges.show(&count.sym),
        );
        self.require(Requirement::new(left_over, Relation::Equal, 0, message, span))
            .map_err(|error| error.about(parent.span))?;
        Ok(size)
    }
}
