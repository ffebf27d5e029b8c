//! Where a view lies in memory, and whether it exists there.

use super::{Entity, Lowerer};
use crate::base::sym::{Atom, Origin, Sym};
use crate::base::types::Type;
use crate::codegen::cuda::tree::CExpr;
use crate::ir::{Axis, BinaryOp, Buffer, Expr, Id, Space, View};

/// What a statement does with an element, which the checked device is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Lowerer<'_> {
    pub(super) fn space(&self, view: &View) -> Space {
        self.tables.buffers[view.buffer].space
    }

    /// The swizzle of its buffer in bytes, or 0.
    pub(super) fn swizzle(&self, view: &View) -> u32 {
        self.layout.swizzle(view.buffer)
    }

    pub(super) fn element_type(&self, view: &View) -> Type {
        self.tables.buffers[view.buffer].element
    }

    pub(super) fn element_bytes(&self, view: &View) -> u32 {
        self.tables.buffers[view.buffer].element.bytes()
    }

    /// The elements before the first of `view`, if its buffer's swizzle did not permute the chunks of each row.
    pub(super) fn unswizzled_offset(&self, view: &View) -> Sym {
        let buffer = &self.tables.buffers[view.buffer];
        let Some(placement) = self.layout.buffers.get(&view.buffer) else {
            return &view.slot * Sym::product(&buffer.shape) + view.offset();
        };
        let owner = buffer.owner.map(|level| self.instance(level)).unwrap_or_default();
        owner * buffer.slots * placement.pitch + self.layout.unswizzled_offset(view, self.tables)
    }

    /// The terms of the offset of `view`, leaving out zeros.
    fn offsets(&mut self, view: &View) -> Vec<CExpr> {
        let offset = self.unswizzled_offset(view);
        let swizzle = self.swizzle(view);
        if swizzle == 0 {
            return self.nonzero_index(&offset).into_iter().collect();
        }
        // The pattern repeats every eight rows. Whole repeats are added last, so that in an unrolled
        // loop they become the instruction's own offset instead of taking a register each.
        let period = Sym::from(8 * swizzle / self.element_bytes(view));
        let (repeats, within) = offset.split(&period);
        let function = format!("swizzle<{swizzle}, {}>", self.tables.buffers[view.buffer].element);
        let within = self.nonzero_index(&within).map(|within| CExpr::prelude(function, [within]));
        let repeats = self.with_constants_last(repeats * period).map(|part| self.nonzero_index(&part));
        within.into_iter().chain(repeats.into_iter().flatten()).collect()
    }

    fn nonzero_index(&mut self, sym: &Sym) -> Option<CExpr> {
        (!sym.is(0)).then(|| self.offset(sym))
    }

    pub(super) fn loaded_element(&mut self, view: &View) -> CExpr {
        self.element(view, Access::Read)
    }

    pub(super) fn stored_element(&mut self, view: &View) -> CExpr {
        self.element(view, Access::Write)
    }

    /// The first element of `view`, for code that runs only if it exists. An index from data is then below
    /// its extent, whatever its type could hold.
    fn element(&mut self, view: &View, access: Access) -> CExpr {
        let mut confined = Vec::new();
        for axis in view.all_axes() {
            if let Some(&Atom::Var(var)) = axis.start.as_atom()
                && *self.tables.ranges.origin(var) == Origin::Opaque
            {
                confined
                    .push((var, self.index_bound.confine(&mut self.tables.ranges, var, &axis.bounds[0][1])));
            }
        }
        let offset = CExpr::chain(BinaryOp::Add, self.offsets(view)).unwrap_or(CExpr::literal(0));
        for (var, earlier) in confined.into_iter().rev() {
            self.index_bound.release(var, earlier);
        }
        self.element_at(view.buffer, offset, access)
    }

    pub(super) fn element_at(&self, id: Id<Buffer>, offset: CExpr, access: Access) -> CExpr {
        let buffer = &self.tables.buffers[id];
        let element = self.name(Entity::Buffer(id)).at(offset);
        let watcher = match (buffer.space, access) {
            // Nothing can race on a tensor that nothing writes.
            (Space::Global, _) if !buffer.is_written => return element,
            (Space::Local, Access::Read) => "loaded_local",
            (Space::Local, Access::Write) => "stored_local",
            (_, Access::Read) => "loaded",
            (_, Access::Write) => "stored",
        };
        let place = CExpr::Watched(watcher, element.into());
        if buffer.element == Type::Bool && access == Access::Read {
            CExpr::prelude("truth", [place])
        } else {
            place
        }
    }

    /// C++ may take an element by reference, so it gets a `bool` as that lies in memory.
    pub(super) fn argument_of_cpp(&mut self, value: &Expr) -> CExpr {
        match self.expr(value) {
            CExpr::Call(function, mut args) if function == "croq::truth" => args.remove(0),
            other => other,
        }
    }

    /// A pointer to the first element of `view`.
    pub(super) fn pointer(&mut self, view: &View) -> CExpr {
        let offsets = self.offsets(view);
        self.advance(view, offsets)
    }

    /// The address that TMA takes for `view`. It applies the swizzle itself.
    pub(super) fn tile_pointer(&mut self, view: &View) -> CExpr {
        let offset = self.nonzero_index(&self.unswizzled_offset(view));
        self.advance(view, offset)
    }

    fn advance(&self, view: &View, offsets: impl IntoIterator<Item = CExpr>) -> CExpr {
        let base = self.name(Entity::Buffer(view.buffer));
        offsets.into_iter().fold(base, |base, offset| base.binary(BinaryOp::Add, offset))
    }

    /// The test, unless none is needed, that `element` exists. Failing it records a fault.
    pub(super) fn guard(&mut self, element: &View) -> Option<CExpr> {
        if self.inputs.options.omits_guards {
            return None;
        }
        let mut tests = Vec::new();
        for (number, axis) in element.all_axes().enumerate() {
            // The innermost view first: that is the one whose extent the source shows.
            for risk in axis.may_exceed(&self.tables.ranges).into_iter().rev() {
                let [low, high] = risk.bound;
                let message = format!(
                    "index {{0}} is out of bounds for extent {{1}}, on axis {number} of `{}`",
                    self.inputs.sources.excerpt(element.span)
                );
                let mut args = self.guard_site(&message, element.span);
                args.extend([self.index(&(&axis.start - low)), self.index(&(high - low))]);
                tests.push(CExpr::prelude("in_bounds", args));
            }
        }
        CExpr::chain(BinaryOp::And, tests)
    }

    /// The test, unless none is needed, that the first element along each of `axes` exists.
    pub(super) fn exists<'v>(&mut self, axes: impl Iterator<Item = &'v Axis>) -> Option<CExpr> {
        let mut tests = Vec::new();
        for axis in axes {
            for risk in axis.may_exceed(&self.tables.ranges) {
                let [low, high] = risk.bound;
                if risk.may_start_before {
                    tests.push(self.index(&axis.start).binary(BinaryOp::GreaterEqual, self.index(low)));
                }
                if risk.may_end_after {
                    tests.push(self.index(&axis.start).binary(BinaryOp::Less, self.index(high)));
                }
            }
        }
        CExpr::chain(BinaryOp::And, tests)
    }

    /// The element, or zero where it does not exist.
    pub(super) fn element_or_zero(&mut self, element: &View) -> CExpr {
        let test = self.exists(element.all_axes());
        let zero = self.zero(self.tables.buffers[element.buffer].element);
        self.loaded_element(element).provided(test, zero)
    }

    /// Whether each row of `view` can be handled in vectors of `length` neighbouring elements, of which those that
    /// exist come first.
    pub(super) fn has_vectors(&self, view: &View, length: u32) -> bool {
        self.has_vectors_past_edges(view, length, |_| false)
    }

    /// The same for the vectors that follow each other from the start of a row. Whole ones may lie before an edge.
    pub(super) fn has_vectors_from_its_start(&self, view: &View, length: u32) -> bool {
        self.has_vectors_past_edges(view, length, |distance| {
            self.tables.ranges.proves_multiple(distance, length)
        })
    }

    /// `allows` gets the distance to each edge that a row may start before.
    fn has_vectors_past_edges(&self, view: &View, length: u32, allows: impl Fn(&Sym) -> bool) -> bool {
        let ranges = &self.tables.ranges;
        let last = &view.axes[view.axes.len() - 1];
        self.space(view) != Space::Local
            && last.stride.is(1)
            && (self.swizzle(view) == 0 || view.has_aligned_rows(length, ranges))
            && last
                .may_exceed(ranges)
                .iter()
                .all(|risk| !risk.may_start_before || allows(&(&risk.bound[0] - &last.start)))
    }

    /// The `length` elements of `view` from `at` along its last axis.
    pub(super) fn vector(&self, view: &View, at: &[Sym], length: u32) -> View {
        let mut extents = vec![Sym::from(1); at.len()];
        extents[at.len() - 1] = length.into();
        view.window(at, &extents, &self.tables.ranges)
    }

    /// How many elements of `vector` exist. It may give more than its length, or less than zero.
    pub(super) fn vector_room(&mut self, vector: &View) -> CExpr {
        let (last, rows) = vector.axes.split_last().expect("a view has an axis");
        let ranges = &self.tables.ranges;
        // This form tells the C++ compiler that the vector is never cut.
        if let Some(length) = last.extent.constant()
            && self.edges_of(vector, length as u32).are_proved(ranges)
        {
            let exists = self.exists(vector.all_axes());
            return CExpr::literal(length).provided(exists, CExpr::literal(0));
        }
        let risks = last.may_exceed(ranges);
        let rooms = risks.iter().filter(|risk| risk.may_end_after).map(|risk| &risk.bound[1] - &last.start);
        let room = rooms.reduce(|a, b| ranges.min(&a, &b)).unwrap_or_else(|| last.extent.clone());
        let may_start_before = risks.iter().any(|risk| risk.may_start_before);
        let starts_inside =
            self.exists(rows.iter().chain(&vector.squeezed).chain(may_start_before.then_some(last)));
        self.index(&room).provided(starts_inside, CExpr::literal(0))
    }
}
