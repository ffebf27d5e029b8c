//! Random pipelines between a producer and its consumers, against plain Rust.
//!
//! Each moves tiles of `x` through a ring of stages to `out`. They differ in who fills a stage, who drains it, and
//! what orders the two, so each needs its own barriers, waits and proxy fences from the compiler.

use croq_core::Feature;
use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use super::{for_each_seed, gpu_or_checker, one_in, pick};
use crate::architectures::{target_has, target_is_roomy};
use crate::random::{Random, seeds};
use crate::sources::compiled;
use crate::support::{filled, matrix};

/// The launches of one program. Each has its own plane of `out`.
const PIPELINES: usize = 3;
/// A consumer's part of a stage.
const ROWS: usize = 64;
const COLUMNS: usize = 32;
const MAX_CONSUMERS: usize = 3;
const POISON: f32 = -7777.0;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// Roles, with rings of events that are picked by their generation or by their slot.
    Generations,
    Slots,
    NamedBarriers,
    /// No roles: the same threads fill a stage and then drain it, or with futures, drain the one before.
    InTurn,
    Futures,
    /// No roles either, but events, or a barrier of the cluster, say when a stage is free for a multicast.
    OwnEvents,
    ClusterBarriers,
}

#[derive(Clone, Copy, PartialEq)]
enum Drain {
    /// Threads read down the columns, which is slow enough for TMA to overtake.
    Transpose,
    Copy,
    Store,
    IncrementAndStore,
    CopyAndStore,
    /// By `mma.sync` or WGMMA, with the identity.
    Multiply,
}

struct Pipeline {
    random: Random,
    plane: usize,
    order: Order,
    drain: Drain,
    stages: usize,
    consumers: usize,
    /// Of one role: a warp or a warpgroup.
    threads: usize,
    /// The two blocks of a cluster share each load.
    is_multicast: bool,
    /// The columns of `out` that are written.
    width: usize,
}

impl Pipeline {
    fn new(seed: u64, plane: usize) -> Pipeline {
        use {Drain::*, Order::*};
        let mut random = Random(seed * PIPELINES as u64 + plane as u64);
        let order = pick(
            &mut random,
            &[Generations, Generations, Slots, NamedBarriers, InTurn, Futures, OwnEvents, ClusterBarriers],
        );
        let order =
            if order == ClusterBarriers && !target_has(Feature::Clusters) { OwnEvents } else { order };
        let drain = pick(&mut random, &[Transpose, Copy, Store, IncrementAndStore, CopyAndStore, Multiply]);
        let (most_stages, most_consumers) = if target_is_roomy() { (4, MAX_CONSUMERS) } else { (2, 2) };
        Pipeline {
            plane,
            order,
            drain,
            stages: if order == Futures { 2 } else { random.within(1, most_stages) as usize },
            consumers: random.within(1, most_consumers as i64) as usize,
            threads: pick(&mut random, &[32, 128]),
            is_multicast: match order {
                NamedBarriers => false,
                OwnEvents | ClusterBarriers => true,
                _ => one_in(&mut random, 4),
            },
            width: if drain == Transpose {
                COLUMNS
            } else {
                pick(&mut random, &[COLUMNS, COLUMNS, 30, 13, 3])
            },
            random,
        }
    }

    fn source(&self, turn: &str) -> String {
        let block = if self.is_multicast { "b / 2" } else { "b" };
        format!("x.subspan({}, {COLUMNS}).at({block} * turns + {turn}, 0)", ROWS * self.consumers)
    }

    fn asynchronous_copy(&mut self) -> &'static str {
        if self.is_multicast {
            "tma.copy.async.multicast"
        } else {
            pick(&mut self.random, &["tma.copy.async", "dma.copy.async"])
        }
    }

    /// Statements after which the stage is full. `roles` of them run it together.
    fn fill(&mut self, stage: &str, role: &str, roles: usize) -> String {
        let source = self.source("k");
        if self.is_multicast {
            return format!("tma.copy.multicast {source} => {stage};");
        }
        match self.random.within(0, 4) {
            0 => format!("dma.copy {source} => {stage};"),
            1 => {
                let (threads, each) = (self.threads, ROWS * COLUMNS * self.consumers / roles / self.threads);
                format!(
                    "parallel t by {threads} : thread foreach j in {each} {{ e = ({role} * {each} + j) * {threads} + t;
                     {stage}.at(e / {COLUMNS}, e % {COLUMNS}) = {source}.at(e / {COLUMNS}, e % {COLUMNS}); }}"
                )
            }
            2 => format!(
                "if (k % 3 == 0) {{ dma.copy {source} => {stage}; }} else {{ tma.copy {source} => {stage}; }}"
            ),
            _ => format!("tma.copy {source} => {stage};"),
        }
    }

    /// What consumer `c` does with its part of the stage. `release` stands as early as it can.
    fn drain(&self, stage: &str, release: &str) -> String {
        let part = format!("{stage}.subspan({ROWS}, {COLUMNS}).at(c, 0)");
        let out = format!(
            "out.view({PIPELINES}, R, {} * one).subspan(1, {ROWS}, {COLUMNS}).at({}, (b * turns + k) * {} + c, 0).sqz()",
            self.width, self.plane, self.consumers
        );
        let (threads, each) = (self.threads, ROWS * COLUMNS / self.threads);
        let element = format!("(j # t) / {COLUMNS}, (j # t) % {COLUMNS}");
        match self.drain {
            Drain::Transpose => format!(
                "parallel t by {threads} : thread {{ local f32 [{each}] own;
                 foreach j in {each} own.at(j) = {part}.at((j # t) % {ROWS}, (j # t) / {ROWS});
                 {release} foreach j in {each} {out}.at({element}) = own.at(j); }}"
            ),
            Drain::Copy => format!("dma.copy {part} => {out}; {release}"),
            Drain::Store => format!("tma.copy {part} => {out}; {release}"),
            Drain::IncrementAndStore => format!(
                "parallel t by {threads} : thread foreach j in {each} {part}.at({element}) += 1;
                 tma.copy {part} => {out}; {release}"
            ),
            Drain::CopyAndStore => {
                format!("dma.copy {part} => spare[c]; {release} tma.copy spare[c] => {out};")
            }
            Drain::Multiply => format!(
                "product = mma.fill.f32 0; mma.row.row product, {part}, unit; {release} mma.store product, {out};"
            ),
        }
    }

    fn in_roles(&mut self, stage: &str) -> String {
        let (stages, everyone) = (self.stages, (self.consumers + 1) * self.threads);
        let slot = if self.order == Order::Slots { format!("[k % {stages}]") } else { ".at(k)".to_string() };
        let (producer, consumer) = if self.order == Order::NamedBarriers {
            let [full, empty] = [1, 5].map(|first| format!("({first} + k % {stages}, {everyone});"));
            let release = format!("if (k + {stages} < turns) __bar_arrive{empty}");
            (
                format!(
                    "if (k >= {stages}) __bar_sync{empty} {} __bar_arrive{full}",
                    self.fill(stage, "0", 1)
                ),
                format!("__bar_sync{full} {}", self.drain(stage, &release)),
            )
        } else {
            let (source, copy) = (self.source("k"), self.asynchronous_copy());
            let fill = match self.random.within(0, 2) {
                0 if copy == "tma.copy.async" => {
                    format!("{copy}<full{slot}> {source} => {stage}; trigger full{slot};")
                }
                1 if !self.is_multicast => format!("{} trigger full{slot};", self.fill(stage, "0", 1)),
                _ if copy == "dma.copy.async" => {
                    format!("loaded = {copy} {source} => {stage}; wait loaded; trigger full{slot};")
                }
                _ => format!("loaded = {copy} {source} => {stage}; trigger full{slot} after loaded;"),
            };
            let mut release =
                format!("trigger{} empty{slot};", if self.is_multicast { ".cluster" } else { "" });
            // One thread may release the stage for all, once they have met.
            if self.drain != Drain::Transpose && one_in(&mut self.random, 3) {
                let threads = self.threads;
                release = format!("sync.shared; parallel t by {threads} : thread if (t == 31) {release}");
            }
            (format!("wait empty{slot}; {fill}"), format!("wait full{slot}; {}", self.drain(stage, &release)))
        };
        let (first, index) = pick(&mut self.random, &[(0, "role - 1"), (self.consumers, "role")]);
        format!(
            "inthreads.async (role == {first}) foreach k in turns {{\n{producer}\n}}
             inthreads.async (role != {first}) foreach k in turns {{ c = {index};\n{consumer}\n}}"
        )
    }

    fn text(&mut self) -> String {
        let (stages, consumers) = (self.stages, self.consumers);
        let stage = format!("stages[k % {stages}]");
        let mut declarations = format!("shared f32 [{}, {COLUMNS}] stages[{stages}];", ROWS * consumers);
        // With a buffer that is this large, the stages take over its memory.
        if one_in(&mut self.random, 4) {
            declarations += &format!(
                "shared f32 [384, {COLUMNS}] early; dma.copy x.view(384, {COLUMNS}) => early;
                 dma.copy early.view(1, {COLUMNS}).from(0, 0) => firsts.subspan(1, {COLUMNS}).at(b, 0);"
            );
        } else {
            declarations +=
                &format!("dma.copy x.view(1, {COLUMNS}) => firsts.subspan(1, {COLUMNS}).at(b, 0);");
        }
        match self.drain {
            Drain::CopyAndStore => {
                declarations += &format!("shared f32 [{ROWS}, {COLUMNS}] spare[{consumers}];")
            }
            Drain::Multiply => declarations += "unit = dma.copy identity => shared;",
            _ => {}
        }
        if !matches!(self.order, Order::NamedBarriers | Order::InTurn | Order::Futures) {
            declarations += &format!("shared event full[{stages}], empty[{stages}] = ready;");
        }
        let level = if self.threads == 32 { "group" } else { "group-4" };
        let body = match self.order {
            Order::InTurn => format!(
                "parallel c by {consumers} : {level} foreach k in turns {{\n{}\n{}\n}}",
                self.fill(&stage, "c", consumers),
                self.drain(&stage, "")
            ),
            Order::Futures => format!(
                "parallel c by {consumers} : {level} {{ now = {copy} {} => stages[0]; next = dma.any;
                 foreach k in turns {{ next = {copy} {} => stages[(k + 1) % 2]; wait now;\n{}\nswap(now, next); }}
                 wait now; }}",
                self.source("0"),
                self.source("k + 1"),
                self.drain(&stage, ""),
                copy = self.asynchronous_copy()
            ),
            Order::OwnEvents | Order::ClusterBarriers => {
                let (wait, release) = match self.order {
                    Order::OwnEvents => ("wait empty.at(k);", "trigger.cluster empty.at(k);"),
                    _ => ("", "sync.barrier : cluster;"),
                };
                format!(
                    "parallel c by {consumers} : {level} foreach k in turns {{ {wait}
                     tma.copy.async<full.at(k)>.multicast {} => {stage}; trigger full.at(k); wait full.at(k);\n{}\n}}",
                    self.source("k"),
                    self.drain(&stage, release)
                )
            }
            _ => format!("parallel role by {} : {level} {{\n{}\n}}", consumers + 1, self.in_roles(&stage)),
        };
        let cluster = if self.is_multicast { "by 2 : cluster, " } else { "" };
        format!("parallel {cluster}b by B : block {{\n{declarations}\n{body}\n}}\n")
    }

    /// Its plane of `out`, which has as many rows as `x`.
    fn expected(&self, xs: &[f32], blocks: usize, turns: usize) -> Vec<f32> {
        let rows_of_a_block = turns * self.consumers * ROWS;
        matrix(xs.len() / COLUMNS, COLUMNS, |row, column| {
            if row >= blocks * rows_of_a_block || column >= self.width {
                return POISON;
            }
            let block = row / rows_of_a_block;
            let source = if self.is_multicast { block / 2 } else { block };
            let part = &xs[(source * rows_of_a_block + row % rows_of_a_block / ROWS * ROWS) * COLUMNS..];
            let element = row % ROWS * COLUMNS + column;
            match self.drain {
                Drain::Transpose => part[element % ROWS * COLUMNS + element / ROWS],
                Drain::IncrementAndStore => part[element] + 1.0,
                _ => part[element],
            }
        })
    }
}

fn check(seed: u64) -> Result<()> {
    let mut pipelines: Vec<Pipeline> = (0..PIPELINES).map(|plane| Pipeline::new(seed, plane)).collect();
    let launches: Vec<String> = pipelines.iter_mut().map(Pipeline::text).collect();
    let text = format!(
        "__co__ void pipelines(f32 [R, {COLUMNS}] x, f32 [{COLUMNS}, {COLUMNS}] identity, f32 [{PIPELINES}, R, {COLUMNS}]& out,
         f32 [B, {COLUMNS}]& firsts, int turns, int one) {{\n{}}}",
        launches.concat()
    );
    let function = compiled(&text);
    let device = gpu_or_checker(function)?;
    // A GPU shows a race only under load. The checked device needs each stage to be used twice.
    let (blocks, turns) = if device.arch().is_some() { (8, 19) } else { (2, 6) };
    let rows = blocks * turns * MAX_CONSUMERS * ROWS;
    // TF32 holds these exactly.
    let mut random = Random(seed);
    let xs: Vec<f32> = (0..rows * COLUMNS).map(|_| random.within(-1000, 1000) as f32).collect();
    let x = Tensor::from_slice(&device, shape![rows, { COLUMNS }], &xs)?;
    let ones = matrix(COLUMNS, COLUMNS, |row, column| f32::from(row == column));
    let identity = Tensor::from_slice(&device, shape![{ COLUMNS }, { COLUMNS }], &ones)?;
    let mut out = filled(&device, shape![{ PIPELINES }, rows, { COLUMNS }], POISON)?;
    let mut firsts = filled(&device, shape![blocks, { COLUMNS }], POISON)?;
    let outcome = function.call(&[
        Argument::tensor(&x),
        Argument::tensor(&identity),
        Argument::tensor_mut(&mut out),
        Argument::tensor_mut(&mut firsts),
        Argument::scalar(turns as i32),
        Argument::scalar(1),
    ]);
    let results =
        outcome.and_then(|()| out.to_vec()).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
    for (pipeline, plane) in pipelines.iter().zip(results.chunks(xs.len())) {
        let wrong = plane.iter().zip(pipeline.expected(&xs, blocks, turns)).position(|(a, b)| *a != b);
        assert_eq!(wrong, None, "seed {seed}: an element is wrong after\n{}", launches[pipeline.plane]);
    }
    assert_eq!(firsts.to_vec()?, xs[..COLUMNS].repeat(blocks), "seed {seed}:\n{text}");
    Ok(())
}

#[test]
fn random_pipelines_match_a_model() {
    for_each_seed(seeds(3), check);
}
