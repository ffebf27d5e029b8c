//! One launch as a `__global__` function: its parameters, and what runs before its statements.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::names::Names;
use super::prune::prune;
use super::scarce_registers::{adds_constants_last, has_scarce_registers};
use super::sync::initial_phases;
use super::{Entity, Inputs, Lowered, LoweredLaunch, Lowerer, loops};
use crate::analysis::cancellation::{Cancellation, may_loop_for_ever};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{IndexBound, Origin, Sym, Var};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Kernel, KernelParam, Section};
use crate::codegen::plan::Arg;
use crate::ir::{BinaryOp, Buffer, Id, Launch, RawPart, Stmt, StmtKind, Tables, flatten};
use crate::syntax::cpp::items;

/// The most bytes of arguments that a kernel takes, from CUDA 12.1. Before that it is 4,096.
const MAX_PARAMETER_BYTES: u32 = 32_764;

impl<'a> Lowerer<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        cancellation: &'a Cancellation,
        tables: &'a mut Tables,
        inputs: Inputs<'a>,
        output: &'a mut Lowered,
    ) -> Lowerer<'a> {
        Lowerer {
            inputs,
            launch,
            layout: &launch.layout,
            cancellation,
            features: launch.features(tables),
            tile_subscripts: loops::tile_subscripts(&launch.body, tables),
            tables,
            output,
            names: Names::new(),
            params: Vec::new(),
            reciprocals: BTreeMap::new(),
            lines: Vec::new(),
            index_bound: IndexBound::default(),
            remainders: Vec::new(),
            is_general_version: false,
            overlaps_loads: false,
            adds_constants_last: adds_constants_last(launch),
            has_scarce_registers: has_scarce_registers(launch, &inputs.options.target),
            unrolled: Vec::new(),
            // `define_thread` gives these their variables.
            thread: Sym::default(),
            warp: Sym::default(),
            lane: Sym::default(),
        }
    }

    /// Adds the kernel of launch number `index` to the output, under `name`.
    pub(super) fn kernel(mut self, name: String, index: usize) -> Result<()> {
        let launch = self.launch;
        self.cancellation.check_room(launch, &self.inputs.options.target)?;
        self.reserve_raw_names();
        let mut body = self.scoped(|this| {
            launch.assume_on_device(&mut this.tables.ranges);
            this.declare_params(index);
            this.define_thread();
            this.define_block();
            this.define_tables();
            this.define_shared_buffers();
            this.define_mbarriers();
            this.overlap_with_other_launches();
            this.skip_if_spoiled();
            this.define_cancellation();
            this.stmts(&launch.body);
        });
        let mut used = HashSet::new();
        prune(&mut body, &mut used);
        self.params.retain(|(_, param)| used.contains(&param.name));
        check_parameter_bytes(&self.params, launch.span)?;
        // Tensor maps are the most aligned, so they go first.
        self.params.sort_by_key(|(arg, _)| !matches!(arg, Arg::TensorMap(_)));
        body.splice(..0, self.tensor_map_prefetch());
        let (args, params) = self.params.into_iter().unzip();

        self.output.features |= self.features;
        self.output.launches.push(LoweredLaunch {
            args,
            shared_bytes: self.cancellation.shared_bytes(self.layout).end,
            index_bound: self.index_bound.formula(),
            remainders: self.remainders,
        });
        // Unless it is told that one block is enough, the assembler saves registers by starting loads later.
        let mut limits = launch.limits;
        if self.overlaps_loads {
            limits.blocks_per_multiprocessor.get_or_insert(1);
        }
        self.output.unit.kernels.push(Kernel {
            name,
            threads: launch.threads,
            limits,
            cluster: launch.hardware_cluster().filter(|&size| size > 1),
            params,
            body,
        });
        Ok(())
    }

    /// Keeps every word of the user's C++ from being the name of a generated variable.
    fn reserve_raw_names(&mut self) {
        for stmt in flatten(&self.launch.body) {
            let StmtKind::Raw(raw) = &stmt.kind else { continue };
            for part in &raw.parts {
                let RawPart::Text(text) = part else { continue };
                for word in text.lines().filter(|line| !line.starts_with("#line")).flat_map(items::words) {
                    self.names.reserve(word);
                    self.output.unit.needs.raw_names.insert(word.to_string());
                }
            }
        }
    }

    pub(super) fn declare_param(&mut self, arg: Arg, entity: Entity, ty: String, wanted: &str) {
        let name = self.names.bind(entity, wanted);
        self.params.push((arg, KernelParam { ty, name }));
    }

    /// Declares what launch number `index` can name. Pruning then drops the parameters that it does not use.
    fn declare_params(&mut self, index: usize) {
        let numbering = self.inputs.numbering;
        for id in self.tensors() {
            let element = self.type_name(self.tables.buffers[id].element);
            let buffer = &self.tables.buffers[id];
            // The borrow checker keeps a tensor that is written from being any other argument.
            let ty = if buffer.is_written {
                format!("{element}*")
            } else if self.launch.is_dependent {
                // An earlier kernel may still be writing it. With `__restrict__`, its loads could move above the wait.
                format!("const {element}*")
            } else {
                format!("const {element}* __restrict__")
            };
            let name = buffer.name.clone();
            self.declare_param(Arg::Tensor(numbering.tensor(id)), Entity::Buffer(id), ty, &name);
        }
        for var in numbering.values_in_scope(index) {
            let name = self.tables.ranges.name(var).to_string();
            self.declare_param(
                Arg::Value(numbering.value(var)),
                Entity::Var(var),
                "index_t".to_string(),
                &name,
            );
        }
        for &(position, id) in &numbering.scalars {
            let ty = self.type_name(self.tables.scalars[id].ty).to_string();
            let name = self.tables.scalars[id].name.clone();
            self.declare_param(Arg::Scalar(position), Entity::Scalar(id), ty, &name);
        }
        self.declare_param(Arg::Faults, Entity::Faults, "croq::Faults".to_string(), "faults");
    }

    /// The pass `dependent_launch` has placed the waits for the statements, but the tests for faults read global memory too.
    fn overlap_with_other_launches(&mut self) {
        if !self.launch.is_dependent {
            self.launch_dependents();
        } else if self.cancellation.is_needed() || may_loop_for_ever(self.launch, self.tables) {
            self.follow_earlier_launches();
        }
    }

    pub(super) fn follow_earlier_launches(&mut self) {
        self.require(Section::DependentLaunch);
        self.call("follow_earlier_launches", []);
        self.launch_dependents();
    }

    fn launch_dependents(&mut self) {
        if self.launch.launches_dependents {
            self.require(Section::DependentLaunch);
            self.call("launch_dependents", []);
        }
    }

    fn tensor_map_prefetch(&self) -> Option<CStmt> {
        let maps = self.params.iter().filter(|(arg, _)| matches!(arg, Arg::TensorMap(_)));
        let names: Vec<CExpr> = maps.map(|(_, param)| CExpr::Name(param.name.clone())).collect();
        (self.launch.is_dependent && !names.is_empty())
            .then(|| CStmt::Do(CExpr::prelude("prefetch_tensor_maps", names)))
    }

    /// The global buffers that the launch names.
    fn tensors(&self) -> BTreeSet<Id<Buffer>> {
        let mut buffers = BTreeSet::new();
        for stmt in flatten(&self.launch.body) {
            buffers.extend(stmt.buffers());
            if let StmtKind::GridBarrier(cell) = stmt.kind {
                buffers.insert(cell);
            }
        }
        buffers.retain(|id| self.tables.buffers[*id].is_tensor());
        buffers
    }

    fn define_thread(&mut self) {
        let threads = self.launch.threads;
        let mut declare = |name: &str, stride: u32, count: u32| -> Var {
            self.tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
        };
        let thread = declare("thread", 1, threads);
        let warp = declare("warp", 32, threads.div_ceil(32));
        let lane = declare("lane", 1, 32);
        self.thread = thread.into();
        self.warp = warp.into();
        self.lane = lane.into();

        self.define_var(thread, CExpr::literal("threadIdx.x"));
        let thread = self.name(Entity::Var(thread));
        // `warp_index` shuffles, which takes whole warps.
        let mut warp_index = match threads.is_multiple_of(32) {
            true => CExpr::prelude("warp_index", []),
            false => thread.clone().binary(BinaryOp::Divide, CExpr::literal(32)),
        };
        let mut position = thread;
        if states_thread_ranges(self.launch) {
            warp_index = CExpr::prelude("known_below", [warp_index, CExpr::literal(threads.div_ceil(32))]);
            position = CExpr::literal("threadIdx.x");
        }
        self.define_var(warp, warp_index);
        self.define_var(lane, position.binary(BinaryOp::Remainder, CExpr::literal(32)));
        for &var in &self.launch.thread_indices {
            match self.tables.ranges.origin(var) {
                Origin::Thread { stride: 1, .. } => self.names.alias(Entity::Var(var), Entity::Var(lane)),
                Origin::Thread { stride: 32, .. } => self.names.alias(Entity::Var(var), Entity::Var(warp)),
                _ => self.define_thread_index(var, 0),
            }
        }
    }

    fn define_block(&mut self) {
        let Launch { grid, cluster, .. } = self.launch;
        let cluster_size = cluster.map_or(1, |(_, size)| size);
        // The first axis of the grid counts clusters.
        let mut blocks = Vec::new();
        for ((_, bound), factor) in grid.iter().zip([cluster_size, 1, 1]) {
            let count = self.tables.ranges.expand(bound) * factor;
            blocks.push(self.index(&count));
        }
        if self.launch.hardware_cluster().is_some() {
            self.require(Section::Cluster);
            self.require(Section::MBarriers);
            self.require(Section::Tma);
        }
        if let Some((rank, _)) = cluster {
            let value =
                CExpr::literal("blockIdx.x").binary(BinaryOp::Remainder, CExpr::literal(cluster_size));
            self.define_var(*rank, value);
        }
        for (axis, (var, _)) in grid.iter().enumerate() {
            let mut value = if grid.len() == 1 {
                CExpr::literal("blockIdx.x")
            } else {
                CExpr::prelude(format_args!("block_index<{axis}>"), &blocks[..2])
            };
            if axis == 0 && cluster_size > 1 {
                value = value.binary(BinaryOp::Divide, CExpr::literal(cluster_size));
            }
            self.define_var(*var, value);
        }
    }

    fn define_shared_buffers(&mut self) {
        for (&id, placement) in &self.layout.buffers {
            let element = self.type_name(self.tables.buffers[id].element);
            let name = self.tables.buffers[id].name.clone();
            let pointer =
                CExpr::prelude(format_args!("shared_at<{element}>"), [CExpr::literal(placement.offset)]);
            self.define(Entity::Buffer(id), &name, format!("{element}* const"), pointer);
        }
    }

    /// Defines the mbarriers. The first thread initialises them, and the others wait for that.
    fn define_mbarriers(&mut self) {
        let mut setup = Vec::new();
        for (&id, offset) in &self.layout.mbarriers {
            self.require(Section::MBarriers);
            let mbarrier = self.tables.mbarriers[id].clone();
            let pointer = CExpr::prelude("shared_at<croq::MBarrier>", [CExpr::literal(offset)]);
            self.define(Entity::MBarrier(id), &mbarrier.name, "croq::MBarrier* const", pointer);
            self.define(
                Entity::Phases(id),
                &format!("{}_phases", mbarrier.name),
                "u32",
                initial_phases(&mbarrier),
            );
            if mbarrier.drained_by.is_some() {
                let name = format!("{}_arrivals", mbarrier.name);
                self.define(Entity::Arrivals(id), &name, "u32", CExpr::literal("~0u"));
            }
            let mut first = 0;
            for alike in mbarrier.arrivals.chunk_by(|a, b| a == b) {
                let args = [self.name(Entity::MBarrier(id)).advanced(first), CExpr::literal(alike[0])];
                setup.push(CStmt::Do(CExpr::prelude(format_args!("init_mbarriers<{}>", alike.len()), args)));
                first += alike.len() as u32;
            }
        }
        if setup.is_empty() {
            return;
        }
        let has_cluster = self.launch.hardware_cluster().is_some();
        if has_cluster {
            setup.push(CStmt::Do(CExpr::prelude("publish_mbarriers", [])));
        }
        let is_first = self.is_first_thread();
        self.lines.push(CStmt::If(is_first, setup, Vec::new()));
        if has_cluster {
            self.call("meet_cluster", []);
        } else {
            self.call_intrinsic("__syncthreads", []);
        }
    }
}

fn check_parameter_bytes(params: &[(Arg, KernelParam)], launch: Span) -> Result<()> {
    let mut bytes: u32 = 0;
    for (arg, param) in params {
        let size = match arg {
            Arg::TensorMap(_) => 128,
            Arg::Faults => 16,
            Arg::Scalar(_) => Type::from_name(&param.ty).map_or(8, Type::bytes),
            Arg::Tensor(_) | Arg::Value(_) | Arg::Reciprocal(_) | Arg::SkipFlag => 8,
        };
        bytes = bytes.next_multiple_of(size.min(8)) + size;
    }
    if bytes <= MAX_PARAMETER_BYTES {
        return Ok(());
    }
    let maps = params.iter().filter(|(arg, _)| matches!(arg, Arg::TensorMap(_))).count();
    let others = params.len() - maps;
    let message = format!(
        "this launch takes {bytes} bytes of arguments, and CUDA passes at most {MAX_PARAMETER_BYTES}"
    );
    let help = format!(
        "each of its {maps} shapes of TMA tile takes 128, and each of its {others} other values up to 8; use fewer, \
         or pass numbers in a tensor"
    );
    Err(Diagnostic::new(launch, message).help(help))
}

/// Whether NVRTC is told the range of the warp, and gets the lane as an unsigned remainder. It then drops the guards of a tile
/// that always hold, which would keep its loads from being in flight together. A launch that multiplies is left out, since ptxas
/// then schedules some of its loops worse.
fn states_thread_ranges(launch: &Launch) -> bool {
    let multiplies = |stmt: &&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::MmaSync { .. } | StmtKind::MmaInSteps { .. } | StmtKind::Wgmma { .. })
    };
    !flatten(&launch.body).iter().any(multiplies)
}
