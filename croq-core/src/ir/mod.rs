//! The intermediate representation: names resolved, shapes agreed, and every tile a [`View`].
//!
//! Sema builds it, and the passes fill in who runs each statement and add the synchronisation. [`print`] shows it,
//! [`validate`] checks its rules, and `effects` says what each statement does.

mod copy_threads;
mod data_flow;
mod effects;
mod exec_info;
mod expr;
mod features;
mod futures;
mod host;
mod layout;
mod modifiers;
mod multicast;
mod neutral;
mod paths;
pub(crate) mod print;
mod shared_layout;
mod stmt;
mod substitute;
mod suppliers;
mod threads;
mod tile;
pub(crate) mod validate;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(crate) use crate::base::machine::{Eviction, Jump, Level, Space, SyncScope};
pub(crate) use crate::base::operators::{BinaryOp, UnaryOp};
pub(crate) use copy_threads::threads_for_copies;
pub(crate) use data_flow::DataFlow;
pub(crate) use effects::{AsyncUnit, Effect, Variable};
pub(crate) use exec_info::{ExecInfo, Obstacle};
pub(crate) use expr::{Expr, ExprKind};
pub(crate) use futures::{FutureGroup, FutureOp, GroupDestination};
pub(crate) use host::{HostStmt, HostTest};
pub(crate) use la_arena::{Arena, Idx as Id};
pub(crate) use layout::{Digit, Layout, Source, ThreadIndices, WARP, unravel};
pub(crate) use modifiers::{
    AtomicOp, CheckKind, Collective, Combiner, FenceScope, ReduceOp, RegisterChange, Unroll,
};
pub(crate) use multicast::Multicast;
pub(crate) use neutral::{AsyncCopy, Mma, MmaOperand, MmaSource, Schedule, SparseMetadata, TmaRequest};
pub(crate) use paths::{Path, Step, Values, host_control_flow};
pub(crate) use shared_layout::{Placement, SharedLayout};
pub(crate) use stmt::{
    Barrier, Branch, Padding, Raw, RawPart, Sharing, Stmt, StmtKind, Sync, flatten, rewrite, walk_mut,
};
pub(crate) use substitute::Substitution;
pub(crate) use suppliers::{Supplier, solve, suppliers};
pub(crate) use threads::{MAX_THREADS, Threads};
pub(crate) use tile::{
    LaneOp, Map, MmaSplit, OperandSource, Rearrangement, Registers, Tile, TileAccess, TileHints,
    TileMultiply, TileOp, TileOperand,
};
pub(crate) use view::{Axis, MayExceed, Pick, View};

use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Ranges, Sym, Var};
use crate::base::types::Type;

#[derive(Clone)]
pub(crate) struct Function {
    pub name: String,
    pub params: Vec<Param>,
    pub results: Vec<Returned>,
    pub requirements: Vec<Requirement>,
    pub launches: Vec<Launch>,
    /// What the host does: launches and requirements, with the loops, branches and jumps around them.
    pub program: Vec<HostStmt>,
    /// The function reaches C++ that nothing checks.
    pub is_unsafe: bool,
    /// Likely causes to report if the user's C++ does not compile.
    pub hints: Vec<String>,
    pub tables: Tables,
}

/// One result of a function.
#[derive(Clone, Copy)]
pub(crate) struct Returned {
    pub buffer: Id<Buffer>,
    /// The result is the buffer's one element.
    pub is_scalar: bool,
}

/// Everything that statements refer to by handle.
#[derive(Clone, Default)]
pub(crate) struct Tables {
    pub ranges: Ranges,
    pub scalars: Arena<Scalar>,
    pub buffers: Arena<Buffer>,
    pub mbarriers: Arena<MBarrier>,
    pub accumulators: Arena<Accumulator>,
    pub tiles: Arena<Tile>,
    pub fragments: Arena<Fragment>,
    pub future_groups: Arena<FutureGroup>,
    /// The host's own variables for the integer and `bool` arguments that its conditions read.
    pub host_vars: BTreeMap<Id<Scalar>, Var>,
    /// The indices of the host's loops.
    pub counters: Vec<Var>,
}

impl Tables {
    /// The array that an accumulator belongs to, or the accumulator itself if it belongs to none.
    pub fn root(&self, id: Id<Accumulator>) -> Id<Accumulator> {
        self.accumulators[id].part_of.as_ref().map_or(id, |(array, _)| *array)
    }

    /// Which accumulator of its array this is, if it is part of one.
    pub fn slot_of(&self, id: Id<Accumulator>) -> Option<&Sym> {
        self.accumulators[id].part_of.as_ref().map(|(_, slot)| slot)
    }

    /// The value of `expr`, if the host can work it out.
    pub fn on_host(&self, expr: &Expr) -> Option<Sym> {
        expr.on_host(&self.ranges, &|id| self.host_vars.get(&id).copied())
    }
}

#[derive(Clone)]
pub(crate) enum Param {
    Tensor(Id<Buffer>),
    Index(Var),
    Scalar(Id<Scalar>),
    Stream(String),
}

/// A condition on host values, checked before anything runs.
#[derive(Clone, Debug)]
pub(crate) struct Requirement {
    pub left: Sym,
    pub relation: Relation,
    pub right: Sym,
    pub message: String,
    /// How to mend the program, if the message does not imply that.
    pub help: Option<&'static str>,
    pub span: Span,
}

/// One outermost `parallel`.
#[derive(Clone)]
pub(crate) struct Launch {
    /// Block indices with their bounds, the fastest first.
    pub grid: Vec<(Var, Sym)>,
    /// The variable for a block's rank in its cluster, and the number of blocks in a cluster. The first axis of the
    /// grid then counts clusters.
    pub cluster: Option<(Var, u32)>,
    /// The target has no clusters, so the blocks of this one only have ranks, and never hear from each other.
    pub has_separate_blocks: bool,
    pub is_cooperative: bool,
    /// It may start before the kernel ahead of it has ended, and waits for that before its first statement.
    pub is_dependent: bool,
    /// It lets a dependent launch after it start as soon as all its own blocks have.
    pub launches_dependents: bool,
    pub threads: u32,
    pub hints: TileHints,
    /// The indices of threads that no level names. Lowered tiles have the lane, the warp and the warpgroup first.
    pub thread_indices: Vec<Var>,
    /// What `[[launch_bounds]]` and `[[maxnreg]]` add to the kernel's declaration.
    pub limits: Limits,
    pub requirements: Vec<Requirement>,
    /// Values that cannot be negative here, because of the host's loops and branches around the launch.
    pub facts: Vec<Sym>,
    /// The parameter that names its stream.
    pub stream: Option<usize>,
    /// The launch is one copy or fill, which all of its blocks share.
    pub is_spread: bool,
    pub body: Vec<Stmt>,
    pub layout: SharedLayout,
    pub span: Span,
}

impl Launch {
    /// The number of blocks that the GPU runs together as a cluster, if it does.
    pub fn hardware_cluster(&self) -> Option<u32> {
        self.cluster.filter(|_| !self.has_separate_blocks).map(|(_, size)| size)
    }

    /// The buffers in global memory that it may write.
    pub fn written_tensors(&self, tables: &Tables) -> BTreeSet<Id<Buffer>> {
        flatten(&self.body)
            .into_iter()
            .flat_map(Stmt::changed_buffers)
            .filter(|id| tables.buffers[*id].space == Space::Global)
            .collect()
    }

    /// Tells `ranges` what holds wherever the host makes this launch. Returns the mark to forget that from.
    pub fn assume_facts(&self, ranges: &mut Ranges) -> usize {
        let mark = ranges.mark();
        for fact in &self.facts {
            ranges.assume(fact);
        }
        mark
    }

    /// Tells `ranges` what else holds once the kernel runs: its requirements are met, and it has a block.
    pub fn assume_on_device(&self, ranges: &mut Ranges) {
        for requirement in &self.requirements {
            requirement.test().assume(true, ranges);
        }
        for (_, blocks) in &self.grid {
            ranges.assume(&(blocks - 1));
        }
    }
}

/// The fewest and the most registers of a thread, and the step in which they are granted.
pub(crate) const MIN_REGISTERS: u32 = 24;
pub(crate) const MAX_REGISTERS: u32 = 255;
pub(crate) const REGISTER_STEP: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub most_threads: Option<u32>,
    pub blocks_per_multiprocessor: Option<u32>,
    pub registers: Option<u32>,
    /// In a kernel that has `setmaxnreg`: what the assembler gives each thread on entry.
    pub registers_on_entry: Option<u32>,
}

impl Limits {
    /// CUDA takes a register count or launch bounds, not both, so the count is made to cover the bounds.
    pub fn for_block_of(self, threads: u32) -> Limits {
        Limits { registers: self.registers.map(|_| self.most_registers(threads)), ..self }
    }

    /// The most registers that each thread of a block can start with.
    ///
    /// A multiprocessor has four register files, and each warp lives in one. So warps are charged in fours.
    pub fn most_registers(self, threads: u32) -> u32 {
        const IN_ONE_FILE: u32 = 16_384;
        let warps = self.most_threads.unwrap_or(threads).div_ceil(32);
        let resident = warps.saturating_mul(self.blocks_per_multiprocessor.unwrap_or(1));
        let fitting = IN_ONE_FILE / 32 / resident.div_ceil(4).max(1) / REGISTER_STEP * REGISTER_STEP;
        self.registers.map_or(fitting, |asked| asked.min(fitting)).clamp(MIN_REGISTERS, MAX_REGISTERS)
    }
}

#[derive(Clone)]
pub(crate) struct Scalar {
    pub name: String,
    pub ty: Type,
    pub is_mutable: bool,
}

#[derive(Clone)]
pub(crate) struct Buffer {
    pub name: String,
    pub element: Type,
    pub shape: Vec<Sym>,
    /// The strides of all the axes but the last, if it is an argument that is not dense. The caller sees to it that no two
    /// elements of one that is written share a place.
    pub outer_strides: Vec<Var>,
    /// The first statement that counts on its elements being dense and row-major, in a way that no requirement checks.
    pub dense_use: Option<DenseUse>,
    /// It is a tensor of the function's own, all of which can be written before any is read.
    pub overwrite: Option<Overwrite>,
    pub space: Space,
    /// The length of an array of buffers, and 1 for a plain one.
    pub slots: u32,
    pub is_written: bool,
    /// The swizzle in bytes that a statement asks for; 0 is none.
    pub swizzle: Option<u32>,
    /// C++ gets a pointer into it, so it is swizzled only if a statement asks.
    pub is_exposed: bool,
    /// The buffer has a declaration of its own, with no fill, so it starts uninitialised.
    pub is_blank: bool,
    /// The innermost loop around the buffer's declaration.
    pub declared_in: Option<Var>,
    /// If the buffer is the destination of `=> shared`, each instance of this level has its own copy.
    pub owner: Option<Level>,
    /// The compiler has made it for an operand of a multiply. One copy fills it, and only multiplies read it.
    pub is_staging: bool,
    /// Copies into it stay in flight until a [`StmtKind::CopyGroupWait`].
    pub is_prefetched: bool,
    /// The elements of a `const` table, each a constant. Its space is global, but it is no tensor of the host's.
    pub contents: Option<Rc<[Expr]>>,
    pub span: Span,
}

/// A launch that writes every element of a tensor, in each call for which none of the conditions is negative.
#[derive(Clone)]
pub(crate) struct Overwrite {
    pub launch: usize,
    pub conditions: Vec<Sym>,
}

/// A use of a buffer that reaches its elements by their offsets, and not by their coordinates.
#[derive(Clone, Copy)]
pub(crate) enum DenseUse {
    PointerInCpp(Span),
    OwnStrides(Span),
}

impl Buffer {
    pub fn is_strided(&self) -> bool {
        !self.outer_strides.is_empty()
    }

    /// What an `offset` into it would be if it were dense. Two elements have the same one just if they had before.
    pub fn as_if_dense(&self, mut offset: Sym) -> Sym {
        for (axis, &stride) in self.outer_strides.iter().enumerate() {
            offset = offset.with(stride, &Sym::product(&self.shape[axis + 1..]));
        }
        offset
    }

    pub fn is_table(&self) -> bool {
        self.contents.is_some()
    }

    /// Whether the host passes it to the kernels.
    pub fn is_tensor(&self) -> bool {
        self.space == Space::Global && !self.is_table()
    }

    /// The elements in one slot of a `shared` or `local` buffer.
    pub fn elements(&self) -> u64 {
        Sym::product(&self.shape).constant().map_or(u64::MAX, |count| count as u64)
    }

    pub fn new(name: &str, element: Type, shape: Vec<Sym>, space: Space, span: Span) -> Buffer {
        Buffer {
            name: name.to_string(),
            element,
            shape,
            outer_strides: Vec::new(),
            dense_use: None,
            overwrite: None,
            space,
            slots: 1,
            is_written: false,
            swizzle: None,
            is_exposed: false,
            is_blank: false,
            declared_in: None,
            owner: None,
            is_staging: false,
            is_prefetched: false,
            contents: None,
            span,
        }
    }
}

#[derive(Clone)]
pub(crate) struct MBarrier {
    pub name: String,
    pub slots: u32,
    pub is_ready: bool,
    /// If the mbarrier implements a future, each instance of this level has its own copy.
    pub owner: Option<Level>,
    /// The mbarrier tracks copies that threads make, rather than TMA.
    pub is_by_threads: bool,
    /// It tracks a `dma` copy. Unlike a `tma` one, that may still be in flight when its block ends.
    pub tracks_dma: bool,
    /// The arrivals that complete a phase, for each slot of each owner.
    pub arrivals: Vec<u32>,
    /// How many arrivals a trigger of this block counts for. It is the size of the cluster if other triggers come
    /// from all its blocks, and otherwise 1.
    pub weight: u32,
    /// Before the block exits, this warp waits for the last phase of each slot that it has arrived at.
    pub drained_by: Option<u32>,
    pub span: Span,
}

impl MBarrier {
    pub fn new(name: &str, slots: u32, span: Span) -> MBarrier {
        MBarrier {
            name: name.to_string(),
            slots,
            is_ready: false,
            owner: None,
            is_by_threads: false,
            tracks_dma: false,
            arrivals: Vec::new(),
            weight: 1,
            drained_by: None,
            span,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct MBarrierRef {
    pub id: Id<MBarrier>,
    /// Which mbarrier of the ring this is. It is always in range.
    pub slot: Sym,
    /// The number of the phase, if the program names it with `.at(n)`. Otherwise each waiter counts the phases
    /// itself.
    pub phase: Option<Sym>,
    /// An arrival goes to this mbarrier in every block of the cluster. Where the blocks are separate, this marks an
    /// arrival or a load that each block makes for itself, in the place of those that the others would send.
    pub is_cluster_wide: bool,
}

impl MBarrierRef {
    pub fn new(id: Id<MBarrier>, slot: Sym) -> MBarrierRef {
        MBarrierRef { id, slot, phase: None, is_cluster_wide: false }
    }
}

#[derive(Clone)]
pub(crate) struct Accumulator {
    pub name: String,
    /// Given by a suffix, or else by the first multiply.
    pub element: Option<Type>,
    /// Given by the first multiply.
    pub tile: Option<MmaTile>,
    /// Present if it holds a lowered tile value. That has a `tile` only if a multiply takes it.
    pub registers: Option<Registers>,
    /// The length of an array of accumulators, and 0 for anything else.
    pub slots: u32,
    /// The array that this accumulator belongs to, and its index there.
    pub part_of: Option<(Id<Accumulator>, Sym)>,
    pub span: Span,
}

impl Accumulator {
    /// The level of which each instance holds one such tile, and the threads that do.
    pub fn holders(&self) -> (Level, u32) {
        if let Some(registers) = self.registers {
            return (registers.level, registers.threads);
        }
        match self.tile.expect("sema gives it a shape").warps {
            1 => (Level::Warp, 32),
            4 => (Level::Warpgroup, 128),
            warps => (Level::Block, 32 * warps),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MmaTile {
    pub rows: u32,
    /// The number of columns. It is 0 for a vector, which has one value for each row.
    pub columns: u32,
    /// The warps that hold one tile: one for `mma.sync`, four for WGMMA, and any number for a `frag`.
    pub warps: u32,
}

impl MmaTile {
    pub fn shape(self) -> Vec<Sym> {
        [self.rows, self.columns].into_iter().filter(|&extent| extent > 0).map(Sym::from).collect()
    }

    /// The widest level whose instances are sure to hold a tile each, or parts of one.
    pub fn holder(self) -> Level {
        if self.warps == 4 { Level::Warpgroup } else { Level::Warp }
    }

    /// The rows in one band, which the warps cover at once.
    pub fn height(self) -> u32 {
        16 * self.warps
    }

    /// The number of bands. The last may be ragged.
    pub fn bands(self) -> u32 {
        self.rows.div_ceil(self.height())
    }

    /// The elements that one thread holds.
    pub fn per_thread(self) -> u32 {
        self.bands() * self.columns.max(4) / 2
    }
}

/// An operand in registers.
#[derive(Clone)]
pub(crate) struct Fragment {
    pub name: String,
    pub element: Type,
    pub shape: [u32; 2],
    /// The number of warps that hold the operand, each with some of its rows.
    pub warps: u32,
    /// Given by the first multiply.
    pub role: Option<OperandRole>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OperandRole {
    pub side: Side,
    /// K is its first axis.
    pub is_transposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    A,
    B,
    /// Where the elements of a sparse A, of this type, lie.
    SparseMetadata(Type),
    /// The same for 16-bit elements and half the K of an instruction.
    HalfSparseMetadata,
}

/// The A of a WGMMA in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RegisterOperand {
    /// A tile of 16-bit floats, whose registers are laid out as an operand's.
    Tile(Id<Accumulator>),
    Fragment(Id<Fragment>),
}
