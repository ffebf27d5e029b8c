//! Moves elements between layouts and between shapes: within each thread where it can, and otherwise through shared memory.

use super::{Held, Lowering, binary};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    BinaryOp, Buffer, Digit, Expr, Id, LaneOp, Layout, Level, Rearrangement, Space, StmtKind, Tile, View,
};
use crate::transform::tile::layouts::Blocking;

/// The bytes after which the banks of shared memory repeat.
const BANK_ROW_BYTES: u32 = 128;
/// The bytes that global memory moves at once.
const SECTOR_BYTES: u32 = 32;
/// A tile of fewer elements is stored from whatever layout it has.
const MIN_COALESCED_ELEMENTS: u32 = 256;

fn syms(shape: &[u32]) -> Vec<Sym> {
    shape.iter().map(|&extent| extent.into()).collect()
}

impl Lowering<'_> {
    /// All of a new shared buffer, of which each instance of the current level has its own.
    pub(super) fn scratch(&mut self, name: &str, element: Type, shape: &[u32]) -> View {
        let shape = syms(shape);
        let buffer = Buffer::new(name, element, shape.clone(), Space::Shared, self.span);
        let owner = Some(self.level).filter(|level| *level < Level::Block);
        let id = self.tables.buffers.alloc(Buffer { owner, is_written: true, ..buffer });
        View::whole(id, Sym::default(), &shape, self.span)
    }

    /// A scratch view for `held`, whose rows start in different banks.
    fn scratch_for(&mut self, held: &Held, reader: &Layout) -> View {
        let element = self.element(held);
        let mut padded = held.shape.clone();
        let row = padded.last_mut().expect("a tile has an axis");
        if held.shape.len() > 1 && (*row * element.bytes()).is_multiple_of(BANK_ROW_BYTES / 2) {
            // One side of a transpose takes single elements from many rows.
            let gap = if held.layout.run() == 1 || reader.run() == 1 { 4 } else { 16 };
            *row += (gap / element.bytes()).max(1);
        }
        let whole = self.scratch(&format!("{}_exchange", self.name(held)), element, &padded);
        whole.window(&vec![Sym::default(); padded.len()], &syms(&held.shape), &self.tables.ranges)
    }

    /// Sets `to` to the elements of `from`, as its first replicas have them.
    pub(super) fn move_through_shared(&mut self, from: &Held, to: &Held) {
        let view = self.scratch_for(from, &to.layout);
        self.store(from, view.clone());
        self.load(to, view, None);
    }

    /// The tile in a layout that is like `wanted`.
    pub(super) fn in_layout(&mut self, held: &Held, wanted: &Layout) -> Held {
        if held.layout.is_like(wanted) {
            return held.clone();
        }
        let converted = self.declare_like(held, wanted.clone());
        self.move_through_shared(held, &converted);
        converted
    }

    pub(super) fn rearrange(&mut self, result: Id<Tile>, source: Id<Tile>, how: &Rearrangement) -> Held {
        let from = self.held[&source].clone();
        let shape = self.tables.tiles[result].shape.clone();
        let in_place = match how {
            Rearrangement::Transpose => Some(from.layout.transposed()),
            Rearrangement::Reshape => from.layout.reshaped(&from.shape, &shape),
            Rearrangement::Slice(offsets) => return self.slice(result, &from, offsets),
            Rearrangement::Split { ratio } => return self.split(result, &from, *ratio),
            Rearrangement::Join { ratio } => return self.join(result, &from, *ratio),
        };
        if let Some(layout) = in_place {
            let registers =
                if self.mutable.contains(&source) { self.copy_of(&from).registers } else { from.registers };
            return Held { registers, layout, shape };
        }
        let view = self.scratch(&format!("{}_exchange", self.name(&from)), self.element(&from), &from.shape);
        self.store(&from, view.clone());
        let reshaped = self.declare_tile(result);
        self.load(&reshaped, View::whole(view.buffer, Sym::default(), &syms(&shape), self.span), None);
        reshaped
    }

    fn slice(&mut self, result: Id<Tile>, from: &Held, offsets: &[u32]) -> Held {
        let shape = self.tables.tiles[result].shape.clone();
        let Some(slice) = from.layout.sliced(&from.shape, offsets, &shape) else {
            let part = self.declare_tile(result);
            let whole = self.scratch_for(from, &part.layout);
            self.store(from, whole.clone());
            self.load(&part, whole.window(&syms(offsets), &syms(&shape), &self.tables.ranges), None);
            return part;
        };
        let part = self.declare_tile_in(result, slice.layout);
        self.each_register(&part, |this, register| {
            let source = part.layout.register_in(&slice.window, |_| true, &register, &this.tables.ranges);
            this.set(&part, register, this.get(from, source + slice.first_register));
        });
        part
    }

    fn split(&mut self, result: Id<Tile>, from: &Held, ratio: u32) -> Held {
        let wide = self.element(from);
        let bits = 8 * wide.bytes() / ratio;
        let word = wide.max(Type::U32);
        let parts = self.declare_tile_in(result, from.layout.widened(ratio));
        self.each_register(&parts, |this, register| {
            let (source, number) = this.tables.ranges.divide(&register, &ratio.into());
            let shifted =
                binary(this.get(from, source).to(word), BinaryOp::ShiftRight, (number * bits).into());
            let part = binary(shifted, BinaryOp::BitAnd, Expr::int((1 << bits) - 1, word));
            this.set(&parts, register, part.to(this.element(&parts)));
        });
        parts
    }

    fn join(&mut self, result: Id<Tile>, from: &Held, ratio: u32) -> Held {
        let mut from = from.clone();
        if from.layout.narrowed(ratio).is_none() {
            let layout = Blocking::with_runs_of(ratio).layout(&from.shape, self.threads());
            from = self.in_exact_layout(&from, &layout);
        }
        let whole =
            self.declare_tile_in(result, from.layout.narrowed(ratio).expect("its runs are long enough"));
        let wide = self.element(&whole);
        let bits = 8 * wide.bytes() / ratio;
        let word = wide.max(Type::U32);
        self.each_register(&whole, |this, register| {
            let part = |number: u32| -> Expr {
                binary(
                    this.get(&from, &register * ratio + number).to(word),
                    BinaryOp::ShiftLeft,
                    Sym::from(number * bits).into(),
                )
            };
            let joined =
                (1..ratio).fold(part(0), |joined, number| binary(joined, BinaryOp::BitOr, part(number)));
            this.set(&whole, register, joined.to(wide));
        });
        whole
    }

    /// The tile in just this layout, with its registers in that order too.
    pub(super) fn in_exact_layout(&mut self, held: &Held, wanted: &Layout) -> Held {
        let held = self.in_layout(held, wanted);
        if held.layout == *wanted {
            return held;
        }
        let ordered = self.declare_like(&held, wanted.clone());
        self.assign(&ordered, &held);
        ordered
    }

    /// Stores a tile. For global memory it first gets a layout whose accesses fill whole sectors, if it has none.
    pub(super) fn store_coalesced(&mut self, mut held: Held, view: View) {
        let element = self.element(&held);
        let last = held.shape.len() - 1;
        if self.tables.buffers[view.buffer].space != Space::Global || !view.axes[last].stride.is(1) {
            return self.store(&held, view);
        }
        if let Some(layout) = with_longer_runs(&held.layout).filter(|_| element.bytes() == 2) {
            held = Held { layout, ..self.copy_of(&held) };
            self.emit(StmtKind::Lanes(held.registers, LaneOp::Widen));
        }
        let first_lanes = held.layout.digits.iter().find(|digit| digit.is_lane() && digit.stride == 1);
        let run = held.layout.run();
        let is_scattered = first_lanes.is_some_and(|digit| digit.axis != last)
            && run * element.bytes() < SECTOR_BYTES
            && run < held.shape[last]
            && held.shape.iter().product::<u32>() >= MIN_COALESCED_ELEMENTS;
        if is_scattered {
            let mut blocking = Blocking::default();
            blocking.note_access(element, true);
            let layout = blocking.layout(&held.shape, self.threads());
            held = self.in_layout(&held, &layout);
        }
        self.store(&held, view);
    }
}

/// The layout that [`LaneOp::Widen`] makes of that of an accumulator, if this is one with a multiple of 32 columns.
fn with_longer_runs(layout: &Layout) -> Option<Layout> {
    let last = layout.rank - 1;
    let [outer @ .., pieces, lanes, pair] = &layout.digits[..] else { return None };
    let lower = outer.iter().position(|digit| digit.is_register() && (digit.stride, digit.size) == (2, 2))?;
    let is_accumulator = (*lanes, *pair) == (Digit::thread(last, 1, 4), Digit::register(last, 1, 2))
        && *pieces == Digit::register(last, 4, pieces.size)
        && pieces.size.is_multiple_of(4);
    let mut outer = outer.to_vec();
    outer[lower].stride = 8;
    let columns = [Digit::register(last, 16, pieces.size / 4), *lanes, Digit::register(last, 1, 8)];
    is_accumulator.then(|| Layout::new(layout.rank, outer.into_iter().chain(columns)))
}
