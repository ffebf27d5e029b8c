//! Lowers the launches of a function to C++. Copies and MMAs become loops over calls of the prelude, views become
//! addresses, and every bound that is not proved becomes a clip or a guard.
//!
//! Invariant: the passes have refused every statement that cannot be lowered. Only two limits of a whole launch are
//! checked here, because they depend on the lowered code: the size of its arguments, and its shared memory with what
//! cancellation adds.

mod address;
mod alignment;
mod builder;
mod cancellation;
mod collectives;
mod constant_tables;
mod copy;
mod expr;
mod fragments;
mod kernel;
mod loops;
mod mma;
mod names;
mod pairs;
mod prune;
mod reciprocals;
mod scarce_registers;
mod stmt;
mod sync;
mod tiles;
mod tma;
mod vector_copy;

use std::collections::{BTreeMap, BTreeSet};

use names::Names;

use super::tree::{CStmt, KernelParam, Section, Unit};
use crate::analysis::cancellation::Cancellation;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Sources;
use crate::base::sym::{IndexBound, Sym, Var};
use crate::codegen::numbering::Numbering;
use crate::codegen::plan::Arg;
use crate::ir::{
    Accumulator, Buffer, Fragment, Function, Id, Launch, MBarrier, Scalar, SharedLayout, Tables,
};
use crate::options::Options;
use crate::syntax::cpp::items::{Item, device_code, needs_half_types};
use crate::target::Features;

/// The kernels of a function, with what the host must know to run them.
#[derive(Default)]
pub(crate) struct Lowered {
    pub unit: Unit,
    /// One for each kernel of the unit.
    pub launches: Vec<LoweredLaunch>,
    /// The features that the kernels use.
    pub features: Features,
    /// The messages of the guards, by the number that a fault reports.
    pub guards: Vec<String>,
    /// The places in the source, by the number that the kernels know them by.
    pub sites: Vec<String>,
}

/// What only lowering tells about a launch.
pub(crate) struct LoweredLaunch {
    /// What the host passes for each parameter of the kernel.
    pub args: Vec<Arg>,
    pub shared_bytes: u32,
    /// No index that the kernel computes is larger than this.
    pub index_bound: Sym,
    /// Unless all of these are 0, some runs of its tiles are misaligned.
    pub remainders: Vec<Sym>,
}

/// What is the same for all the launches of a function.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub numbering: &'a Numbering,
    pub sources: &'a Sources,
    pub options: &'a Options,
    /// The user's own C++.
    pub items: &'a [Item],
}

/// Anything that has a name in the generated kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entity {
    Var(Var),
    Scalar(Id<Scalar>),
    Buffer(Id<Buffer>),
    MBarrier(Id<MBarrier>),
    /// A thread's count of the phases of an mbarrier.
    Phases(Id<MBarrier>),
    /// The phases of an mbarrier that a warp has arrived at.
    Arrivals(Id<MBarrier>),
    Accumulator(Id<Accumulator>),
    Fragment(Id<Fragment>),
    Faults,
    SkipFlag,
    /// A thread's count of the iterations of a loop that polls for faults.
    Iterations(Var),
    Waiter,
    CancellationWords,
}

/// The state of lowering one launch.
struct Lowerer<'a> {
    inputs: Inputs<'a>,
    tables: &'a mut Tables,
    launch: &'a Launch,
    layout: &'a SharedLayout,
    cancellation: &'a Cancellation,
    /// All the features that the launch needs, whose other instructions are therefore free to use.
    features: Features,
    /// The indices that subscript an array of accumulators.
    tile_subscripts: BTreeSet<Var>,
    output: &'a mut Lowered,
    names: Names<Entity>,
    /// The parameters that the kernel may use, with what the host passes for each.
    params: Vec<(Arg, KernelParam)>,
    /// The names of those that are reciprocals, by their divisors.
    reciprocals: BTreeMap<Sym, String>,
    /// The block being written.
    lines: Vec<CStmt>,
    index_bound: IndexBound,
    /// The values that only the wide build does not take for 0.
    remainders: Vec<Sym>,
    /// The lines being written are for sizes that have failed a test of alignment, so they make no more such tests.
    is_general_version: bool,
    /// A loop has been unrolled so that the loads of several iterations are in flight together.
    overlaps_loads: bool,
    /// It multiplies with `mma.sync`, so the steps of an unrolled loop should share the registers of their addresses.
    adds_constants_last: bool,
    /// Its warpgroups multiply with `mma.sync`, which leaves few registers for addresses.
    has_scarce_registers: bool,
    /// The indices of the fully unrolled loops around the line being written.
    unrolled: Vec<Var>,
    /// The index of this thread in its block.
    thread: Sym,
    /// The index of its warp in the block.
    warp: Sym,
    /// Its index in that warp.
    lane: Sym,
}

/// Only lowering tells whether a function has guards. If it has, and one that fails could keep a launch from
/// ending, the function is lowered again with a way out.
pub(crate) fn lower(function: &mut Function, inputs: Inputs<'_>) -> Result<Lowered, Vec<Diagnostic>> {
    let nothing: Vec<Cancellation> = function.launches.iter().map(|_| Cancellation::default()).collect();
    let mut lowered = lower_launches(function, &nothing, inputs)?;
    if !lowered.guards.is_empty() {
        let cancellations = cancellations(function);
        if cancellations.iter().any(Cancellation::is_needed) {
            lowered = lower_launches(function, &cancellations, inputs)?;
        }
    }
    if function.is_unsafe {
        let unit = &mut lowered.unit;
        unit.device_code = device_code(inputs.items, &mut unit.needs.raw_names, inputs.sources);
        if needs_half_types(inputs.items, &unit.needs.raw_names) {
            unit.needs.sections.insert(Section::HalfTypes);
        }
    }
    Ok(lowered)
}

fn cancellations(function: &mut Function) -> Vec<Cancellation> {
    let ranges = &mut function.tables.ranges;
    let mut all = Vec::new();
    for launch in &function.launches {
        let mark = launch.assume_facts(ranges);
        all.push(Cancellation::of(launch, ranges));
        ranges.forget(mark);
    }
    all
}

fn lower_launches(
    function: &mut Function,
    cancellations: &[Cancellation],
    inputs: Inputs<'_>,
) -> Result<Lowered, Vec<Diagnostic>> {
    let Function { name, launches, tables, .. } = function;
    let mut output = Lowered::default();
    let mut errors = Vec::new();
    for (index, (launch, cancellation)) in launches.iter().zip(cancellations).enumerate() {
        let entry =
            if index == 0 { format!("{name}_kernel") } else { format!("{name}_kernel_{}", index + 1) };
        let mark = launch.assume_facts(&mut tables.ranges);
        let lowerer = Lowerer::new(launch, cancellation, tables, inputs, &mut output);
        if let Err(error) = lowerer.kernel(entry, index) {
            errors.push(error);
        }
        tables.ranges.forget(mark);
    }
    if errors.is_empty() { Ok(output) } else { Err(errors) }
}
