//! Copies and fills that several threads share.

use std::ops::Range;

use super::Lowerer;
use super::address::Access;
use super::alignment::{Multiples, Tester};
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{BinaryOp, Buffer, ExecInfo, Expr, Id, Level, Padding, Space, Unroll, View};

/// The widest access of one thread.
pub(super) const VECTOR_BYTES: u32 = 16;
/// A loop that threads share is unrolled if each has no more steps than this.
const MAX_UNROLLED_STEPS: i128 = 32;
/// The same for a thread on its own. A `local` buffer stays in registers only if every loop over it is unrolled.
pub(super) const MAX_UNROLLED_LOCAL_STEPS: i128 = 128;

/// The loads of one thread that a copy through registers has in flight together.
const LOADS_IN_FLIGHT: u32 = 4;

/// How the points of a grid are spread over the threads that share a statement, neighbours on neighbouring threads.
struct Distribution {
    extents: Vec<Sym>,
    total: Sym,
    /// How many threads share it.
    size: Sym,
    /// This thread's position among them, unless it is alone.
    position: Option<Sym>,
    /// How many points each thread takes.
    steps: Sym,
    /// A loop with no more steps than this is unrolled.
    most_unrolled: i128,
}

impl Distribution {
    fn unroll(&self) -> Unroll {
        let is_short = self.steps.constant().is_some_and(|steps| steps <= self.most_unrolled);
        if is_short { Unroll::Fully } else { Unroll::Auto }
    }
}

impl Lowerer<'_> {
    fn distribution(&mut self, grid: &[Sym], exec: &ExecInfo) -> Distribution {
        let sharers = exec.executing.groups(exec.scope).next().unwrap_or_default();
        // A guard reports a negative extent, but two of them must not multiply into work.
        let extents: Vec<Sym> = grid.iter().map(|extent| self.tables.ranges.max(extent, &0.into())).collect();
        let total = Sym::product(&extents);
        let mut size = Sym::from(sharers.count());
        let mut position = self.position(exec.scope) - sharers.first() % exec.scope.threads();
        if self.launch.is_spread
            && let Some((block, blocks)) = self.launch.grid.first()
        {
            position = &size * *block + position;
            let named = self.tables.ranges.define("blocks", blocks);
            let value = self.index(blocks);
            self.define_var(named, value);
            size = size * named;
        }
        let is_by_thread = exec.scope == Level::Thread;
        let most_unrolled = match is_by_thread {
            true => MAX_UNROLLED_LOCAL_STEPS,
            false if self.has_scarce_registers && self.is_general_version => 1,
            false => MAX_UNROLLED_STEPS,
        };
        Distribution {
            steps: self.tables.ranges.cdiv(&total, &size),
            position: (!is_by_thread && !size.is(1)).then_some(position),
            most_unrolled,
            extents,
            total,
            size,
        }
    }

    /// Runs `lower` for each point of a grid that this thread takes.
    fn distribute(&mut self, grid: &[Sym], exec: &ExecInfo, lower: impl FnOnce(&mut Self, Vec<Sym>)) {
        let spread = self.distribution(grid, exec);
        if spread.steps.is(1) {
            return self.at_step(&spread, Sym::default(), lower);
        }
        let step = self.tables.ranges.counter("step", Origin::Loop, &spread.steps);
        self.for_loop(step, Some(&spread.steps), spread.unroll(), |this| {
            this.at_step(&spread, step.into(), lower)
        });
    }

    /// Runs `lower` for this thread's point number `step`, if the grid has it.
    fn at_step(&mut self, spread: &Distribution, step: Sym, lower: impl FnOnce(&mut Self, Vec<Sym>)) {
        let Distribution { extents, total, size, position, .. } = spread;
        let rank = position.as_ref().map(|position| self.define_rank(position, size)).unwrap_or_default();
        let item = size * step + rank;
        let is_partial = !self.tables.ranges.proves_less(&item, total);
        let test = is_partial.then(|| self.index(&item).binary(BinaryOp::Less, self.index(total)));
        self.when(test, |this| {
            this.tables.ranges.assume(&(total - &item - 1));
            let point = this.define_point(item, extents);
            lower(this, point);
        });
    }

    /// This thread's `position` among `size` threads, in a form that proofs know to be in range.
    fn define_rank(&mut self, position: &Sym, size: &Sym) -> Sym {
        if self.tables.ranges.proves_nonnegative(position) && self.tables.ranges.proves_less(position, size) {
            return position.clone();
        }
        if !self.adds_constants_last {
            return self.define_counter("rank", position, size);
        }
        // The coordinates are formulas of the rank, so even a plain variable needs these narrower bounds.
        let rank = self.tables.ranges.counter("rank", Origin::Loop, size);
        let value = self.index(position);
        self.define_var(rank, value);
        rank.into()
    }

    /// Defines the coordinates of point number `item` of a row-major grid.
    fn define_point(&mut self, mut item: Sym, extents: &[Sym]) -> Vec<Sym> {
        let mut point = vec![Sym::default(); extents.len()];
        for (axis, extent) in extents.iter().enumerate().rev() {
            let (outer, coordinate) =
                if axis == 0 { (Sym::default(), item) } else { self.tables.ranges.divide(&item, extent) };
            point[axis] =
                match self.adds_constants_last && self.tables.ranges.proves_less(&coordinate, extent) {
                    true => coordinate,
                    false => self.define_counter(&format!("i{axis}"), &coordinate, extent),
                };
            item = outer;
        }
        point
    }

    pub(super) fn copy(
        &mut self,
        source: &View,
        destination: &View,
        padding: Option<&Padding>,
        exec: &ExecInfo,
    ) {
        if destination.axes.iter().any(|axis| axis.extent.is(0)) {
            return;
        }
        if padding.is_none()
            && let Some(copy) = self.vector_copy(source, destination)
        {
            return self.copy_through_vectors(&copy);
        }
        match padding {
            Some(_) => self.copy_in_steps([source, destination], padding, 1, exec),
            None => {
                let length = self.vector_length(source, destination);
                let wanted = self.multiples_for_copy(source, destination);
                // A branch would keep the C++ compiler from spreading the copy among the multiplies.
                let is_prefetched = self.tables.buffers[destination.buffer].is_prefetched;
                let tester = if is_prefetched { Tester::Host } else { Tester::Kernel };
                self.versioned(&wanted, tester, &|this| {
                    this.copy_in_steps([source, destination], None, length, exec)
                });
            }
        }
    }

    /// What would let a copy without padding move whole vectors with no test of their addresses.
    pub(super) fn multiples_for_copy(&self, source: &View, destination: &View) -> Vec<Multiples> {
        if let Some(copy) = self.vector_copy(source, destination) {
            return self.multiples_for_vectors(&copy);
        }
        match self.vector_length(source, destination) {
            1 => Vec::new(),
            length => self.multiples_for_length([source, destination], length),
        }
    }

    fn multiples_for_length(&self, views @ [source, destination]: [&View; 2], length: u32) -> Vec<Multiples> {
        let mut wanted: Vec<Multiples> = views.map(|view| self.alignment_of(view, length)).into();
        if self.loads_into_registers(source, destination) {
            wanted.extend(views.map(|view| self.edges_of(view, length)));
        }
        wanted
    }

    fn is_cp_async(&self, source: &View, destination: &View) -> bool {
        [self.space(source), self.space(destination)] == [Space::Global, Space::Shared]
            && self.element_type(source) == self.element_type(destination)
    }

    /// Whether each thread of a copy has to wait for global memory before it can store.
    fn loads_into_registers(&self, source: &View, destination: &View) -> bool {
        self.space(source) == Space::Global && !self.is_cp_async(source, destination)
    }

    /// Copies whole, aligned vectors, of which each thread loads several before it stores the first.
    fn copy_in_batches(&mut self, [source, destination]: [&View; 2], length: u32, spread: &Distribution) {
        let [from, to] = [source, destination].map(|view| self.type_name(self.element_type(view)));
        let count =
            spread.steps.constant().map_or(LOADS_IN_FLIGHT, |steps| steps.min(LOADS_IN_FLIGHT.into()) as u32);
        let batches = self.tables.ranges.cdiv(&spread.steps, &count.into());
        let batch = self.tables.ranges.counter("batch", Origin::Loop, &batches);
        self.for_loop(batch, Some(&batches), spread.unroll(), |this| {
            let array = this.names.local("vectors");
            this.lines.push(CStmt::Define {
                ty: format!("croq::Words<{from}, {length}>"),
                name: array.clone(),
                suffix: format!("[{count}]"),
                value: Some(CExpr::literal("{}")),
            });
            for (view, function) in [(source, "load_aligned"), (destination, "store_aligned")] {
                this.repeat("step", count, |this, number| {
                    this.at_step(spread, Sym::from(batch) * count + &number, |this, mut point| {
                        let last = point.len() - 1;
                        point[last] = &point[last] * length;
                        let vector = this.vector(view, &point, length);
                        let mut words = CExpr::Name(array.clone()).at(this.index(&number));
                        if from != to && std::ptr::eq(view, destination) {
                            words = CExpr::prelude(format_args!("converted_words<{to}, {from}>"), [words]);
                        }
                        let mut args = vec![words, this.pointer(&vector)];
                        args.extend(this.exists(vector.all_axes()));
                        this.call(function, args);
                    });
                });
            }
        });
    }

    /// Copies `length` neighbouring elements in each step of each thread.
    fn copy_in_steps(
        &mut self,
        [source, destination]: [&View; 2],
        padding: Option<&Padding>,
        length: u32,
        exec: &ExecInfo,
    ) {
        let last = destination.axes.len() - 1;
        let mut grid = destination.shape();
        grid[last] = self.tables.ranges.cdiv(&grid[last], &length.into());
        self.require(Section::Copies);
        if length > 1 && self.loads_into_registers(source, destination) {
            let spread = self.distribution(&grid, exec);
            let wanted = self.multiples_for_length([source, destination], length);
            if spread.steps.constant().is_none_or(|steps| steps > 1)
                && wanted.iter().all(|multiples| multiples.are_proved(&self.tables.ranges))
            {
                return self.copy_in_batches([source, destination], length, &spread);
            }
        }
        self.distribute(&grid, exec, |this, mut point| {
            point[last] = &point[last] * length;
            let from = this.vector(source, &point, length);
            let to = this.vector(destination, &point, length);
            if length > 1 {
                return this.copy_vector(&from, &to, length);
            }
            let mut value = this.element_or_zero(&from);
            let [from_type, to_type] = [source, destination].map(|view| this.element_type(view));
            if from_type != to_type {
                value = this.convert(value, from_type, to_type);
            }
            if let Some(padding) = padding {
                let is_inside = this.is_inside_padding(&point, padding);
                value = value.provided(is_inside, this.expr(&padding.value));
            }
            this.store_if_exists(&to, value);
        });
    }

    /// The most elements that one access can move on both sides of a copy.
    fn vector_length(&self, source: &View, destination: &View) -> u32 {
        let width = destination.axes[destination.axes.len() - 1].extent.constant();
        let suits = |&length: &u32| -> bool {
            length > 1
                && width.is_none_or(|width| width % i128::from(length) == 0)
                && [source, destination].iter().all(|view| self.has_vectors_from_its_start(view, length))
                && !self.converts_bools(source, destination)
        };
        let widest = VECTOR_BYTES / self.element_bytes(source).max(self.element_bytes(destination));
        [widest, widest / 2, widest / 4].into_iter().find(suits).unwrap_or(1)
    }

    /// Whether a copy converts to or from `bool`, which it does one element at a time.
    pub(super) fn converts_bools(&self, source: &View, destination: &View) -> bool {
        (self.element_type(source) == Type::Bool) != (self.element_type(destination) == Type::Bool)
    }

    fn copy_vector(&mut self, from: &View, to: &View, length: u32) {
        let function = if self.is_cp_async(from, to) { "cp_async" } else { "copy" };
        let is_aligned =
            [from, to].iter().all(|view| self.alignment_of(view, length).are_proved(&self.tables.ranges));
        let suffix = if is_aligned { "_aligned" } else { "" };
        let args = [self.pointer(to), self.vector_room(to), self.pointer(from), self.vector_room(from)];
        self.call(format_args!("{function}{suffix}<{length}>"), args);
    }

    /// The test that `point` of a padded copy comes from the source.
    fn is_inside_padding(&mut self, point: &[Sym], padding: &Padding) -> Option<CExpr> {
        let mut tests = Vec::new();
        for (at, [start, end]) in point.iter().zip(&padding.inside) {
            tests.push(self.expr(&Expr::test(start.clone(), BinaryOp::LessEqual, at.clone())));
            tests.push(self.expr(&Expr::test(at.clone(), BinaryOp::Less, end.clone())));
        }
        CExpr::chain(BinaryOp::And, tests)
    }

    pub(super) fn store_if_exists(&mut self, element: &View, value: CExpr) {
        let test = self.exists(element.all_axes());
        self.when(test, |this| {
            let target = this.stored_element(element);
            this.lines.push(CStmt::Assign(target, value));
        });
    }

    /// The order of the elements does not matter, so this takes a slot as flat whatever its layout.
    pub(super) fn fill(&mut self, id: Id<Buffer>, slots: &Range<u32>, value: &Expr, exec: &ExecInfo) {
        let pitch = match self.layout.buffers.get(&id) {
            Some(placement) => Sym::from(placement.pitch),
            None => {
                let clamp = |extent: &Sym| -> Sym { self.tables.ranges.max(extent, &0.into()) };
                Sym::product(&self.tables.buffers[id].shape.iter().map(clamp).collect::<Vec<Sym>>())
            }
        };
        let buffer = &self.tables.buffers[id];
        let first_slot =
            buffer.owner.map(|level| self.instance(level)).unwrap_or_default() * buffer.slots + slots.start;
        self.distribute(&[&pitch * (slots.end - slots.start)], exec, |this, point| {
            let offset = this.index(&(&pitch * first_slot + &point[0]));
            let line = CStmt::Assign(this.element_at(id, offset, Access::Write), this.expr(value));
            this.lines.push(line);
        });
    }
}
