//! One launch as a `__global__` function: its parameters and what runs before its statements.

use std::collections::{BTreeSet, HashSet};

use super::cancellation::Cancellation;
use super::names::Names;
use super::prune::prune;
use super::{Entity, Lowerer, Output};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Sources, Span};
use crate::base::sym::{IndexBound, Origin, Sym, Var};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Kernel, Section};
use crate::codegen::plan;
use crate::codegen::plan::Arg;
use crate::ir::{BinaryOp, Launch, Limits, Param, RawPart, Space, StmtKind, Tables, flatten};
use crate::syntax::cpp::items;

/// From CUDA 12.1. Before that it is 4,096.
const MAX_PARAMETER_BYTES: u32 = 32_764;

pub(super) fn lower(
    launch: &Launch,
    params: &[Param],
    tables: &mut Tables,
    output: &mut Output,
    sources: &Sources,
) -> Result<()> {
    let mut special = |name: &str, stride: u32, count: u32| -> Var {
        tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
    };
    let own = [
        special("thread", 1, launch.threads),
        special("warp", 32, launch.threads.div_ceil(32)),
        special("lane", 1, 32),
    ];
    let [thread, warp, lane] = own.map(Sym::from);
    let (mut names, peak) = (Names::new(), IndexBound::default());
    let raws = || -> _ {
        flatten(&launch.body)
            .into_iter()
            .filter_map(|stmt| if let StmtKind::Raw(raw) = &stmt.kind { Some(raw) } else { None })
    };
    for text in raws()
        .flat_map(|raw| &raw.parts)
        .filter_map(|part| if let RawPart::Text(text) = part { Some(text) } else { None })
    {
        for word in text.lines().filter(|line| !line.starts_with("#line")).flat_map(items::words) {
            names.reserve(word);
            output.unit.needs.raw_names.insert(word.to_string());
        }
    }
    let cancellation =
        if output.may_fault { Cancellation::of(launch, &tables.ranges) } else { Cancellation::default() };
    let features = launch.features(tables);
    output.executable.features |= features;
    let mut lowerer = Lowerer {
        sources,
        tables,
        layout: launch.layout.clone(),
        features,
        output,
        names,
        params: Vec::new(),
        lines: Vec::new(),
        peak,
        thread,
        warp,
        lane,
        sharers: launch.grid.first().filter(|_| launch.is_spread).cloned(),
        cluster: launch.cluster,
        cancellation,
    };
    let mut body = lowerer.scoped(|this| {
        launch
            .requirements
            .iter()
            .for_each(|requirement| requirement.test().assume(true, &mut this.tables.ranges));
        // A launch with no blocks does not run.
        for (_, blocks) in &launch.grid {
            this.tables.ranges.assume(&(blocks - 1));
        }
        this.declare_params(params);
        this.define_thread(own, launch.threads);
        this.define_block(&launch.grid);
        this.define_shared()?;
        this.define_cancellation(launch);
        this.stmts(&launch.body)
    })?;
    let mut used = HashSet::new();
    prune(&mut body, &mut used);
    lowerer.params.retain(|(_, _, name)| used.contains(name));
    check_parameter_bytes(&lowerer.params, launch.span)?;
    lowerer.finish(launch, launch.limits, body);
    Ok(())
}

fn check_parameter_bytes(params: &[(Arg, String, String)], launch: Span) -> Result<()> {
    let size = |(arg, ty, _): &(Arg, String, String)| -> u32 {
        match arg {
            Arg::TensorMap(_) => 128,
            Arg::Faults => 16,
            Arg::Scalar(_) => Type::from_name(ty).map_or(8, Type::bytes),
            Arg::Tensor(_) | Arg::Value(_) => 8,
        }
    };
    let bytes = params.iter().map(size).fold(0, |end: u32, size| end.next_multiple_of(size.min(8)) + size);
    if bytes <= MAX_PARAMETER_BYTES {
        return Ok(());
    }
    let maps = params.iter().filter(|(arg, ..)| matches!(arg, Arg::TensorMap(_))).count();
    let message = format!(
        "this launch takes {bytes} bytes of arguments, and CUDA passes at most {MAX_PARAMETER_BYTES}"
    );
    Err(Diagnostic::new(launch, message).help(format!(
        "each of its {maps} shapes of TMA tile takes 128, and each of its {} other values up to 8; use fewer, or pass numbers in a tensor",
        params.len() - maps
    )))
}

impl Lowerer<'_> {
    fn declare_param(&mut self, arg: Arg, entity: Entity, ty: String, wanted: &str) {
        let name = self.names.bind(entity, wanted);
        self.params.push((arg, ty, name));
    }

    fn declare_params(&mut self, params: &[Param]) {
        for (id, index) in self.output.tensors.clone() {
            let (element, buffer) =
                (self.type_name(self.tables.buffers[id].element), &self.tables.buffers[id]);
            // The borrow checker keeps a tensor that is written from being any other argument.
            let ty = if buffer.is_written {
                format!("{element}*")
            } else {
                format!("const {element}* __restrict__")
            };
            self.declare_param(Arg::Tensor(index), Entity::Buffer(id), ty, &buffer.name.clone());
        }
        for (var, index) in self.output.values.clone() {
            let name = self.tables.ranges.name(var).to_string();
            self.declare_param(Arg::Value(index), Entity::Var(var), "index_t".to_string(), &name);
        }
        for (index, param) in params.iter().enumerate() {
            if let Param::Scalar(id) = *param {
                let (ty, name) =
                    (self.type_name(self.tables.scalars[id].ty), self.tables.scalars[id].name.clone());
                self.declare_param(Arg::Scalar(index), Entity::Scalar(id), ty.to_string(), &name);
            }
        }
        self.declare_param(Arg::Faults, Entity::Faults, "croq::Faults".to_string(), "faults");
    }

    fn define_thread(&mut self, [thread, warp, lane]: [Var; 3], threads: u32) {
        self.define_var(thread, CExpr::literal("threadIdx.x"));
        let split = |op: BinaryOp| -> CExpr { self.name(Entity::Var(thread)).binary(op, CExpr::literal(32)) };
        let values = [
            if threads.is_multiple_of(32) {
                CExpr::prelude("warp_index", [])
            } else {
                split(BinaryOp::Divide)
            },
            split(BinaryOp::Remainder),
        ];
        [warp, lane].into_iter().zip(values).for_each(|(var, value)| self.define_var(var, value));
    }

    fn define_block(&mut self, grid: &[(Var, Sym)]) {
        let size = self.cluster.map_or(1, |(_, size)| size);
        let blocks =
            grid.iter().zip([size, 1, 1]).map(|((_, bound), size)| self.tables.ranges.expand(bound) * size);
        let blocks: Vec<CExpr> = blocks.collect::<Vec<Sym>>().iter().map(|count| self.index(count)).collect();
        if let Some((rank, _)) = self.cluster {
            [Section::Cluster, Section::Events, Section::Tma]
                .into_iter()
                .for_each(|section| self.require(section));
            self.define_var(
                rank,
                CExpr::literal("blockIdx.x").binary(BinaryOp::Remainder, CExpr::literal(size)),
            );
        }
        for (axis, (var, bound)) in grid.iter().enumerate() {
            let value = if grid.len() == 1 {
                CExpr::literal("blockIdx.x")
            } else {
                CExpr::prelude(format_args!("block_index<{axis}>"), &blocks[..2])
            };
            self.define_var(
                *var,
                if axis == 0 && size > 1 {
                    value.binary(BinaryOp::Divide, CExpr::literal(size))
                } else {
                    value
                },
            );
            self.tables.ranges.assume(&(bound - 1));
        }
    }

    fn define_shared(&mut self) -> Result<()> {
        for (id, placement) in self.layout.buffers.clone() {
            let (element, name) =
                (self.type_name(self.tables.buffers[id].element), self.tables.buffers[id].name.clone());
            let pointer =
                CExpr::prelude(format_args!("shared_at<{element}>"), [CExpr::literal(placement.offset)]);
            self.define(Entity::Buffer(id), &name, format!("{element}* const"), pointer);
        }
        let mut setup = Vec::new();
        for (id, offset) in self.layout.mbarriers.clone() {
            self.require(Section::Events);
            let mbarrier = &self.tables.mbarriers[id];
            let (name, arrivals, phases) = (
                mbarrier.name.clone(),
                mbarrier.arrivals.clone(),
                if mbarrier.is_ready { "~0u" } else { "0" },
            );
            self.define(
                Entity::Event(id),
                &name,
                "croq::Event* const",
                CExpr::prelude("shared_at<croq::Event>", [CExpr::literal(offset)]),
            );
            self.define(Entity::Phases(id), &format!("{name}_phases"), "u32", CExpr::literal(phases));
            let mut first = 0;
            for alike in arrivals.chunk_by(|a, b| a == b) {
                let slots = self.name(Entity::Event(id));
                let slots =
                    if first == 0 { slots } else { slots.binary(BinaryOp::Add, CExpr::literal(first)) };
                setup.push(CStmt::Do(CExpr::prelude(
                    format_args!("init_events<{}>", alike.len()),
                    [slots, CExpr::literal(alike[0])],
                )));
                first += alike.len();
            }
        }
        if !setup.is_empty() {
            let is_first = self.index(&self.thread.clone()).binary(BinaryOp::Equal, CExpr::literal(0));
            let meeting = match self.cluster {
                Some(_) => {
                    setup.push(CStmt::Do(CExpr::prelude("publish_events", [])));
                    CExpr::prelude("meet_cluster", [])
                }
                None => CExpr::Call("__syncthreads".to_string(), Vec::new()),
            };
            self.lines.extend([CStmt::If(is_first, setup, Vec::new()), CStmt::Do(meeting)]);
        }
        Ok(())
    }

    fn describe_shared(&self, threads: u32) -> Vec<plan::Shared> {
        let buffers = self.layout.buffers.iter().map(|(id, placement)| {
            let (buffer, element_bytes) =
                (&self.tables.buffers[*id], self.tables.buffers[*id].element.bytes());
            let slots = buffer.slots * buffer.owner.map_or(1, |owner| threads.div_ceil(owner.threads()));
            plan::Shared {
                name: buffer.name.clone(),
                bytes: placement.offset..placement.offset + slots * placement.pitch * element_bytes,
                element_bytes,
                pitch: placement.pitch,
                shape: buffer.shape.iter().map(|extent| extent.constant().unwrap_or(1) as u32).collect(),
                swizzle: placement.swizzle,
                is_exposed: buffer.is_exposed,
            }
        });
        let events = self.layout.mbarriers.iter().map(|(id, &offset)| {
            let (name, bytes) = (
                self.tables.mbarriers[*id].name.clone(),
                offset..offset + 8 * self.tables.mbarriers[*id].arrivals.len() as u32,
            );
            plan::Shared {
                name,
                bytes,
                element_bytes: 8,
                pitch: 1,
                shape: Vec::new(),
                swizzle: 0,
                is_exposed: false,
            }
        });
        buffers.chain(events).collect()
    }

    /// Adds the kernel to the text and its launch to the plan.
    fn finish(mut self, launch: &Launch, limits: Limits, body: Vec<CStmt>) {
        self.params.sort_by_key(|(arg, _, _)| !matches!(arg, Arg::TensorMap(_)));
        let shared = self.describe_shared(launch.threads);
        let (ranges, output) = (&self.tables.ranges, self.output);
        let name = match output.executable.launches.len() {
            0 => format!("{}_kernel", output.signature.name),
            earlier => format!("{}_kernel_{}", output.signature.name, earlier + 1),
        };
        let written = flatten(&launch.body)
            .into_iter()
            .flat_map(|stmt| stmt.raw_writes().map(|view| view.buffer).chain(stmt.written_buffer()));
        let outputs: BTreeSet<usize> = written
            .filter(|&id| self.tables.buffers[id].space == Space::Global)
            .map(|id| output.tensors[&id])
            .collect();
        let cluster = launch.cluster.map(|(_, size)| size).filter(|&size| size > 1);
        let planned = plan::Launch {
            entry: name.clone(),
            grid: launch.grid.iter().map(|(_, bound)| output.formula(bound, ranges)).collect(),
            cluster: cluster.unwrap_or(1),
            is_cooperative: launch.is_cooperative,
            stream: launch.stream,
            threads: launch.threads,
            shared_bytes: self.layout.shared_bytes,
            shared,
            local_bytes: self.layout.local_bytes,
            peak: output.formula(&self.peak.formula(), ranges),
            outputs: outputs.into_iter().collect(),
            requirements: output.requirements(&launch.requirements, ranges, self.sources),
            args: self.params.iter().map(|(arg, _, _)| arg.clone()).collect(),
            // The host's part fills in what depends on the statements before the passes, or on the whole function.
            ..plan::Launch::default()
        };
        output.executable.launches.push(planned);
        let params = self.params.into_iter().map(|(_, ty, name)| (ty, name)).collect();
        output.unit.kernels.push(Kernel { name, threads: launch.threads, limits, cluster, params, body });
    }
}
