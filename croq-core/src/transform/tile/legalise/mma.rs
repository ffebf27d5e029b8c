//! Selects `mma.sync` or WGMMA for a multiply, and checks it against the rules of that family.
//!
//! A warpgroup is held to the rules of WGMMA on every target, so that a source which compiles for one suits the others.

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    Fragment, Id, Level, Mma, MmaOperand, MmaSource, MmaTile, OperandRole, RegisterOperand, Schedule, Side,
    Space, StmtKind, View,
};
use crate::target::mma::{
    MmaFamily, MmaShape, MmaTypes, check_registers, instruction_k, is_half_sparse, wgmma_transposes,
};
use crate::target::{Feature, Features};
use crate::transform::Context;

/// Returns the loads of the operands that must be in registers, and then the multiply.
pub(super) fn select(mma: Mma, span: Span, context: &mut Context<'_>) -> Result<Vec<StmtKind>> {
    let accumulator = &context.tables.accumulators[context.tables.root(mma.accumulator)];
    let (sum, tile) = accumulator.element.zip(accumulator.tile).expect("sema gives it a type and a shape");
    let family = family_for(tile);
    let mut selector = Selector { context, mma: &mma, tile, span, selected: Vec::new() };
    selector.check_types(family, sum)?;
    selector.check_shape(family)?;
    match family {
        MmaFamily::Sync => selector.mma_sync()?,
        MmaFamily::Wgmma => selector.by_warpgroup(sum)?,
    }
    Ok(selector.selected)
}

/// A warp follows the rules of `mma.sync`, and a warpgroup those of WGMMA.
fn family_for(tile: MmaTile) -> MmaFamily {
    if tile.holder() == Level::Warpgroup { MmaFamily::Wgmma } else { MmaFamily::Sync }
}

/// The state of selecting the instructions of one multiply.
struct Selector<'a, 'b> {
    context: &'a mut Context<'b>,
    mma: &'a Mma,
    /// The layout of the accumulator.
    tile: MmaTile,
    span: Span,
    selected: Vec<StmtKind>,
}

impl Selector<'_, '_> {
    fn is_sparse(&self) -> bool {
        self.mma.sparse_metadata.is_some()
    }

    fn check_types(&self, family: MmaFamily, sum: Type) -> Result<()> {
        let element = self.mma.element;
        let Some(types) = MmaTypes::of(element) else {
            return Err(Diagnostic::new(self.mma.a.span, format!("no instruction multiplies `{element}`"))
                .help("use a float of up to 32 bits, `s8` or `u8`"));
        };
        if self.is_sparse() && !types.has_sparse_form {
            let message = format!("2:4 sparsity is for elements of 8 or 16 bits, not `{element}`");
            return Err(Diagnostic::new(self.span, message));
        }
        let sums = types.accumulators(family);
        if !sums.contains(&sum) {
            let message = format!("no instruction sums products of `{element}` in `{sum}`");
            return Err(Diagnostic::new(self.span, message).help(format!("use `mma.fill.{}`", sums[0])));
        }
        Ok(())
    }

    fn check_shape(&self, family: MmaFamily) -> Result<()> {
        let shape = MmaShape { m: self.tile.rows, n: self.tile.columns, k: self.mma.k };
        let mut step = family.step(self.mma.element, self.is_sparse(), shape.n);
        if family == MmaFamily::Sync && self.is_sparse() && is_half_sparse(self.mma.element, shape.k) {
            step.k = shape.k;
        }
        if shape.is_multiple_of(step) && family.max_n().is_none_or(|max| shape.n <= max) {
            return Ok(());
        }
        let MmaShape { m, n, k } = shape;
        let operands = self.mma.describe_shapes(self.context.sources);
        let limit = family.max_n().map(|max| format!(" up to {max}")).unwrap_or_default();
        let level = self.tile.holder().name();
        let message = format!("no instruction multiplies M = {m}, N = {n}, K = {k}: {operands}");
        let help = format!(
            "in a `{level}`, M is a multiple of {}, N of {}{limit}, and K of {}",
            step.m, step.n, step.k
        );
        Err(self.with_origins(Diagnostic::new(self.span, message)).help(help))
    }

    /// Adds a note on the declaration of each buffer that holds an operand.
    fn with_origins(&self, mut error: Diagnostic) -> Diagnostic {
        let tables = &*self.context.tables;
        for operand in [&self.mma.a, &self.mma.b] {
            let MmaSource::Memory(view) = &operand.source else { continue };
            let buffer = &tables.buffers[view.buffer];
            if error.notes.iter().all(|(span, _)| *span != buffer.span) {
                let shape = tables.ranges.show_shape(&buffer.shape);
                let origin = format!("`{}` is defined as `{} {shape}`", buffer.name, buffer.element);
                error = error.note(buffer.span, origin);
            }
        }
        error
    }

    fn mma_sync(&mut self) -> Result<()> {
        let mma = self.mma;
        if let Some(schedule) = &mma.schedule {
            return Err(cannot_schedule(schedule));
        }
        let a = self.in_fragment(&mma.a, Side::A)?;
        let b = self.in_fragment(&mma.b, Side::B)?;
        let sparse_metadata = self.load_sparse_metadata()?;
        self.selected.push(StmtKind::MmaSync {
            accumulator: mma.accumulator,
            operands: [a, b],
            sparse_metadata,
        });
        Ok(())
    }

    fn by_warpgroup(&mut self, sum: Type) -> Result<()> {
        let mma = self.mma;
        let Some(b) = self.in_shared_memory(&mma.b) else {
            return Err(Diagnostic::new(mma.b.span, "WGMMA reads its second operand from shared memory")
                .help("copy the tile there first, and pass it without `.frag`"));
        };
        let a = self.in_shared_memory(&mma.a);
        // An operand in registers is transposed on its way there.
        let transposed = [a.is_some() && mma.a.is_transposed, mma.b.is_transposed];
        if transposed.contains(&true) && !wgmma_transposes(mma.element) {
            return Err(Diagnostic::new(
                self.span,
                format!("WGMMA reads `{}` only as `row.row`", mma.element),
            )
            .help("copy the tile with `dma.transp<1, 0>`"));
        }
        let register_operand = if a.is_some() { None } else { Some(self.register_operand()?) };
        let sparse_metadata = self.load_sparse_metadata()?;
        let operands: Vec<View> = a.into_iter().chain([b]).collect();
        let parts = match &mma.schedule {
            None => vec![operands],
            Some(schedule) if register_operand.is_some() || sparse_metadata.is_some() => {
                return Err(cannot_schedule(schedule));
            }
            Some(schedule) => self.split_along_k(&operands, transposed, schedule)?,
        };
        let accumulator = mma.accumulator;
        if !self.context.options.target.has(Feature::Wgmma) {
            self.check_sum_without_wgmma(sum)?;
            let a = match register_operand {
                Some(RegisterOperand::Fragment(id)) => id,
                Some(RegisterOperand::Tile(_)) => self.in_fragment(&mma.a, Side::A)?,
                None => self.piece_of(&mma.a, Side::A)?,
            };
            let fragments = [a, self.piece_of(&mma.b, Side::B)?];
            for operands in parts {
                self.selected.push(StmtKind::MmaInSteps {
                    accumulator,
                    fragments,
                    operands,
                    sparse_metadata,
                });
            }
            return Ok(());
        }
        for operands in parts {
            self.selected.push(StmtKind::Wgmma {
                accumulator,
                register_operand,
                sparse_metadata,
                operands,
                transposed,
                scale_d: None,
            });
        }
        Ok(())
    }

    fn check_sum_without_wgmma(&self, sum: Type) -> Result<()> {
        let element = self.mma.element;
        if MmaTypes::of(element).is_some_and(|types| types.accumulators(MmaFamily::Sync).contains(&sum)) {
            return Ok(());
        }
        let needed = Features::from(Feature::Wgmma);
        let target = self.context.options.target;
        let message =
            format!("summing products of `{element}` in `{sum}` needs {needed}, but the target is {target}");
        Err(Diagnostic::new(self.span, message).help("only Hopper cards have that; use `mma.fill.f32`"))
    }

    /// A fragment for the piece of an operand that one step of a warpgroup's `mma.sync` loads. That is the K of one
    /// instruction, of all the rows of A, or of the columns of B that one `ldmatrix` takes.
    fn piece_of(&mut self, operand: &MmaOperand, side: Side) -> Result<Id<Fragment>> {
        let element = self.mma.element;
        let MmaTile { rows, columns, warps } = self.tile;
        let (name, mut shape, warps) = if side == Side::A {
            ("a_fragment", [rows, instruction_k(element, false)], warps)
        } else {
            let width = if columns.is_multiple_of(16) { 16 } else { 8 };
            ("b_fragment", [width, instruction_k(element, self.is_sparse())], 1)
        };
        if operand.is_transposed {
            shape.reverse();
        }
        let role = OperandRole { side, is_transposed: operand.is_transposed };
        let id = self.new_fragment(name.to_string(), element, shape, role)?;
        self.context.tables.fragments[id].warps = warps;
        Ok(id)
    }

    fn in_shared_memory(&self, operand: &MmaOperand) -> Option<View> {
        match &operand.source {
            MmaSource::Memory(view) if self.context.tables.buffers[view.buffer].space == Space::Shared => {
                Some(view.clone())
            }
            _ => None,
        }
    }

    /// The A of a WGMMA in registers. A tile of 16-bit floats is read in place, since it has an operand's layout.
    fn register_operand(&mut self) -> Result<RegisterOperand> {
        let mma = self.mma;
        match mma.a.source {
            MmaSource::Tile(id) if mma.element.bytes() == 2 && id == mma.accumulator => {
                Err(Diagnostic::new(mma.a.span, "an accumulator cannot be its own operand"))
            }
            MmaSource::Tile(id) if mma.element.bytes() == 2 => Ok(RegisterOperand::Tile(id)),
            _ => self.in_fragment(&mma.a, Side::A).map(RegisterOperand::Fragment),
        }
    }

    /// Brings an operand into a fragment, unless it is in one.
    fn in_fragment(&mut self, operand: &MmaOperand, side: Side) -> Result<Id<Fragment>> {
        let role = OperandRole { side, is_transposed: operand.is_transposed };
        match &operand.source {
            MmaSource::Fragment(id) => Ok(*id),
            MmaSource::Memory(view) => {
                let name = if side == Side::A { "a_fragment" } else { "b_fragment" };
                self.load(name, view, operand.shape, role)
            }
            MmaSource::Tile(tile) => {
                let name = format!("{}_fragment", self.context.tables.accumulators[*tile].name);
                let id = self.new_fragment(name, self.mma.element, operand.shape, role)?;
                self.selected.push(StmtKind::MmaTake(id, *tile));
                Ok(id)
            }
        }
    }

    fn load_sparse_metadata(&mut self) -> Result<Option<Id<Fragment>>> {
        let mma = self.mma;
        let Some(metadata) = &mma.sparse_metadata else { return Ok(None) };
        let is_half = is_half_sparse(mma.element, mma.k);
        let side = if is_half { Side::HalfSparseMetadata } else { Side::SparseMetadata(mma.element) };
        let role = OperandRole { side, is_transposed: false };
        self.load("metadata", &metadata.view, metadata.shape, role).map(Some)
    }

    fn load(&mut self, name: &str, view: &View, shape: [u32; 2], role: OperandRole) -> Result<Id<Fragment>> {
        let element = self.context.tables.buffers[view.buffer].element;
        let id = self.new_fragment(name.to_string(), element, shape, role)?;
        self.selected.push(StmtKind::MmaLoad(id, view.clone()));
        Ok(id)
    }

    fn new_fragment(
        &mut self,
        name: String,
        element: Type,
        shape: [u32; 2],
        role: OperandRole,
    ) -> Result<Id<Fragment>> {
        let warps = self.tile.warps;
        check_registers(shape, warps, self.span)?;
        let fragment = Fragment { name, element, shape, warps, role: Some(role), span: self.span };
        Ok(self.context.tables.fragments.alloc(fragment))
    }

    /// The operands of one WGMMA for each part of K, in the order of the schedule.
    fn split_along_k(
        &self,
        operands: &[View],
        transposed: [bool; 2],
        schedule: &Schedule,
    ) -> Result<Vec<Vec<View>>> {
        let length = self.mma.k / schedule.order.len() as u32;
        let step = instruction_k(self.mma.element, self.is_sparse());
        if !length.is_multiple_of(step) {
            let message =
                format!("`k_tiles` cuts K into parts of {length}, but a part is a multiple of {step}");
            return Err(Diagnostic::new(schedule.span, message).help("name fewer parts"));
        }
        let slice = |view: &View, is_transposed: bool, part: u32| -> View {
            let k_axis = if is_transposed { 0 } else { 1 };
            let mut offsets = vec![Sym::default(); 2];
            let mut extents = view.shape();
            offsets[k_axis] = (part * length).into();
            extents[k_axis] = length.into();
            view.window(&offsets, &extents, &self.context.tables.ranges)
        };
        let slices = |&part: &u32| -> Vec<View> {
            operands
                .iter()
                .zip(transposed)
                .map(|(view, is_transposed)| slice(view, is_transposed, part))
                .collect()
        };
        Ok(schedule.order.iter().map(slices).collect())
    }
}

fn cannot_schedule(schedule: &Schedule) -> Diagnostic {
    let what = "a schedule for a multiply that is sparse, or has an operand in registers,";
    Diagnostic::unsupported(schedule.span, what)
}
