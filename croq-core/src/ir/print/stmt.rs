//! The text of the statements of a launch.

use super::operands::threads;
use super::{Printer, list};
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    Accumulator, AsyncCopy, Barrier, Branch, ExecInfo, FenceScope, Fragment, FutureOp, Id, Jump, Level, Mma,
    MmaOperand, MmaSource, RawPart, RegisterOperand, Sharing, Space, Stmt, StmtKind, Sync, Threads, Unroll,
};

pub(super) fn jump(jump: Jump) -> &'static str {
    match jump {
        Jump::Break => "break",
        Jump::Continue => "continue",
        Jump::Exit => "exit",
    }
}

fn space(space: Space) -> &'static str {
    match space {
        Space::Global => "global",
        Space::Shared => "shared",
        Space::Local => "local",
    }
}

/// Says who runs a statement, where that differs from all the `outer` threads, each for itself.
fn executors(exec: &ExecInfo, outer: Threads) -> String {
    let mut facts = Vec::new();
    // Before threads are assigned, no statement has any.
    if exec.active.is_empty() {
        return String::new();
    }
    if exec.active != outer {
        facts.push(format!("threads {}", threads(exec.active)));
    }
    if exec.executing != exec.active {
        facts.push(format!("by {}", threads(exec.executing)));
    }
    if let Some(level) = exec.election {
        facts.push(format!("elected per {}", level.name()));
    }
    if exec.scope != Level::Thread {
        facts.push(format!("once per {}", exec.scope.name()));
    }
    if exec.parting != Level::Block {
        facts.push(format!("diverges per {}", exec.parting.name()));
    }
    if exec.awaits_others {
        facts.push("awaits others".to_string());
    }
    if facts.is_empty() { String::new() } else { format!("  ; {}", facts.join("; ")) }
}

impl Printer<'_> {
    /// `outer` has the threads that the reader takes to be active here.
    pub(super) fn stmts(&mut self, body: &[Stmt], mut outer: Threads) {
        for stmt in body {
            let bodies = stmt.bodies();
            let brace = if bodies.is_empty() { "" } else { " {" };
            self.line(format!("{}{brace}{}", self.header(stmt), executors(&stmt.exec, outer)).trim_start());
            outer = stmt.exec.active;
            for (index, inner) in bodies.iter().enumerate().filter(|(_, inner)| !inner.is_empty()) {
                if index > 0 {
                    self.line("} else {");
                }
                self.indented(|this| this.stmts(inner, stmt.exec.executing));
            }
            if !bodies.is_empty() {
                self.line("}");
            }
        }
    }

    pub(super) fn loop_header(&self, var: Var, bound: Option<&Sym>) -> String {
        match bound {
            Some(bound) => format!("for {} < {}", self.tables.ranges.name(var), self.sym(bound)),
            None => "loop".to_string(),
        }
    }

    /// Prints all of `stmt` but the statements inside it.
    fn header(&self, stmt: &Stmt) -> String {
        let tables = self.tables;
        let fragment = |id: &Id<Fragment>| -> &str { &tables.fragments[*id].name };
        let metadata = |id: &Option<Id<Fragment>>| -> String {
            id.map(|id| format!(" sparse({})", fragment(&id))).unwrap_or_default()
        };
        let tiles = |ids: &[Id<Accumulator>]| -> String { list(ids.iter().map(|id| self.tile(*id))) };
        match &stmt.kind {
            StmtKind::Block(_) => String::new(),
            StmtKind::Let(var, value) => format!("let {} = {}", tables.ranges.name(*var), self.expr(value)),
            StmtKind::Declare(id, value) => {
                let scalar = &tables.scalars[*id];
                let keyword = if scalar.is_mutable { "var" } else { "let" };
                format!("{keyword} {}: {} = {}", scalar.name, scalar.ty, self.expr(value))
            }
            StmtKind::Assign(id, value) => format!("{} = {}", tables.scalars[*id].name, self.expr(value)),
            StmtKind::Check { test, message, .. } => format!("check {} else {message:?}", self.expr(test)),
            StmtKind::Store(element, value) => format!("{} = {}", self.view(element), self.expr(value)),
            StmtKind::DeclareLocal(id) => format!("local {}", self.declaration(*id)),
            StmtKind::Renew(bytes) => format!("reuse shared bytes {bytes:?}"),
            StmtKind::Fill(id, slots, value) => {
                let buffer = &tables.buffers[*id];
                let slots = if buffer.slots > 1 { format!("[{slots:?}]") } else { String::new() };
                format!("fill {}{slots} with {}", buffer.name, self.expr(value))
            }
            StmtKind::If { test, kind, .. } => {
                let keyword = match kind {
                    Branch::If | Branch::InThreads => "if",
                    Branch::InThreadsAsync => "partition",
                    Branch::Predicated => "predicated",
                };
                format!("{keyword} {}", self.expr(test))
            }
            StmtKind::Loop { var, bound, unroll, .. } => {
                let hint = match unroll {
                    Unroll::By(factor) => format!(" unroll({factor})"),
                    Unroll::Fully => " unroll".to_string(),
                    Unroll::Auto => String::new(),
                };
                self.loop_header(*var, bound.as_ref()) + &hint
            }
            StmtKind::Jump(own) => jump(*own).to_string(),
            StmtKind::Raw(raw) => {
                let result = raw.result.map(|id| format!("let {} = ", tables.scalars[id].name));
                let parts = raw.parts.iter().map(|part| self.cpp_part(part)).filter(|text| !text.is_empty());
                format!("{}cpp({})", result.unwrap_or_default(), list(parts))
            }
            StmtKind::Atomic { old, element, op, operands } => {
                let old = &tables.scalars[*old].name;
                format!("let {old} = {}({}) on {}", op.name(), self.exprs(operands), self.view(element))
            }
            StmtKind::Collective { result, op, level, operands } => {
                let result = &tables.scalars[*result].name;
                format!("let {result} = {}<{}>({})", op.name(), level.name(), self.exprs(operands))
            }
            StmtKind::Print(format, values) => format!("print {format:?} ({})", self.exprs(values)),
            StmtKind::Parallel { level, vars, .. } => {
                format!("parallel {}({})", level.name(), list(vars.iter().map(|var| self.thread_index(*var))))
            }

            StmtKind::Copy { source, destination, padding, mbarrier } => {
                let padding = padding.as_ref().map(|padding| format!(" pad({})", self.expr(&padding.value)));
                let mbarrier = mbarrier.as_ref().map(|own| format!(" completing {}", self.mbarrier(own)));
                let options = padding.unwrap_or_default() + &mbarrier.unwrap_or_default();
                format!("copy {} => {}{options}", self.view(source), self.view(destination))
            }
            StmtKind::AsyncCopy(copy) => self.async_copy(copy),
            StmtKind::TmaLoad { source, destination, mbarrier, eviction, multicast } => {
                let multicast = multicast.map(|sets| sets.to_string()).unwrap_or_default();
                let eviction =
                    eviction.map(|hint| format!(".evict_{hint:?}").to_lowercase()).unwrap_or_default();
                let [source, destination] = [source, destination].map(|view| self.view(view));
                format!(
                    "tma.load{multicast}{eviction} {source} => {destination} completing {}",
                    self.mbarrier(mbarrier)
                )
            }
            StmtKind::TmaStore { source, destination } => {
                format!("tma.store {} => {}", self.view(source), self.view(destination))
            }

            StmtKind::Tile(op) => self.tile_op(op),
            StmtKind::SetElement(id, value) => format!("{} = {}", self.value(*id), self.expr(value)),
            StmtKind::LoadTile(access) => {
                format!("load {} => {}", self.view(&access.view), self.accessed_registers(access))
            }
            StmtKind::StoreTile(access) => {
                format!("store {} => {}", self.accessed_registers(access), self.view(&access.view))
            }
            StmtKind::LoadRun(id, first, run) => {
                format!("load {} => {}.register({})", self.view(run), self.tile(*id), self.sym(first))
            }
            StmtKind::Lanes(id, op) => format!("{} = {}", self.tile(*id), super::tile::lane_op(*op)),
            StmtKind::TakeNumber(scalar, id) => {
                format!("let {} = {}", tables.scalars[*scalar].name, self.tile(*id))
            }
            StmtKind::DeclareAccumulator(id) => self.tile_declaration(*id),
            StmtKind::MmaFill(id, value) => format!("fill {} with {}", self.tile(*id), self.expr(value)),
            StmtKind::MmaLoad(id, view) => format!("fragment {} = {}", fragment(id), self.view(view)),
            StmtKind::MoveFragment([to, from]) => format!("{} = {}", fragment(to), fragment(from)),
            StmtKind::MmaTake(id, tile) => format!("fragment {} = {}", fragment(id), self.tile(*tile)),
            StmtKind::SetRegister(id, register, value) => {
                format!("{}.register({}) = {}", self.tile(*id), self.sym(register), self.expr(value))
            }
            StmtKind::OnTile(id) => format!("on tile {}", self.tile(*id)),
            StmtKind::ShareRow(id, register, sharing) => {
                let how = match sharing {
                    Sharing::From(lane) => format!("from({})", self.sym(lane)),
                    other => format!("{other:?}").to_lowercase(),
                };
                format!("share_row.{how} {}.register({})", self.tile(*id), self.sym(register))
            }
            StmtKind::Reduce { op, vector, source } => {
                let op = format!("{op:?}").to_lowercase();
                format!("{} = reduce_rows.{op} {}", self.tile(*vector), self.tile(*source))
            }
            StmtKind::Mma(mma) => self.mma(mma),
            StmtKind::MmaSync { accumulator, operands: [a, b], sparse_metadata } => {
                format!(
                    "mma.sync {} += {} * {}{}",
                    self.tile(*accumulator),
                    fragment(a),
                    fragment(b),
                    metadata(sparse_metadata)
                )
            }
            StmtKind::MmaInSteps { accumulator, fragments: [a, _], operands, sparse_metadata } => {
                let in_registers = (operands.len() == 1).then(|| fragment(a).to_string());
                let operands: Vec<String> =
                    in_registers.into_iter().chain(operands.iter().map(|view| self.view(view))).collect();
                let product = operands.join(" * ") + &metadata(sparse_metadata);
                format!("mma.sync in steps {} += {product}", self.tile(*accumulator))
            }
            StmtKind::Wgmma {
                accumulator,
                register_operand,
                sparse_metadata,
                operands,
                transposed,
                scale_d,
            } => {
                let register_operand = register_operand.map(|register_operand| match register_operand {
                    RegisterOperand::Tile(id) => self.tile(id),
                    RegisterOperand::Fragment(id) => fragment(&id).to_string(),
                });
                let operands: Vec<String> =
                    register_operand.into_iter().chain(operands.iter().map(|view| self.view(view))).collect();
                let [a, b] = transposed.map(|is_transposed| if is_transposed { "col" } else { "row" });
                let scale = scale_d.as_ref().map(|scale| format!(" scale_d({} != 0)", self.sym(scale)));
                let options = metadata(sparse_metadata) + &scale.unwrap_or_default();
                format!("wgmma.{a}.{b} {} += {}{options}", self.tile(*accumulator), operands.join(" * "))
            }
            StmtKind::MmaStore(id, view, first_column) => {
                let from = if first_column.is(0) {
                    String::new()
                } else {
                    format!(" from column {}", self.sym(first_column))
                };
                format!("store {}{from} => {}", self.tile(*id), self.view(view))
            }
            StmtKind::ConvertTile([to, from]) => format!("{} = convert {}", self.tile(*to), self.tile(*from)),
            StmtKind::MmaCommit => "mma.commit".to_string(),
            StmtKind::WgmmaGroup(ids, _) => format!("wgmma.group({})", tiles(ids)),
            StmtKind::WgmmaWait(pending, ids) => format!("wgmma.wait<{pending}>({})", tiles(ids)),

            StmtKind::Wait(mbarrier, _) => format!("wait {}", self.mbarrier(mbarrier)),
            StmtKind::Future(group, op) => {
                let names = &self.tables.future_groups[*group].members;
                match op {
                    FutureOp::Declare => format!("future {}", names.join(", ")),
                    FutureOp::Issue { member } => format!("future.issue {}", names[*member]),
                    FutureOp::Wait { member } => format!("future.wait {}", names[*member]),
                    FutureOp::Rotate(members) => {
                        let rotated: Vec<&str> =
                            members.iter().map(|member| names[*member].as_str()).collect();
                        format!("future.rotate {}", rotated.join(", "))
                    }
                    FutureOp::GetSlot { member, var } => {
                        format!("let {} = future.slot {}", self.sym(&(*var).into()), names[*member])
                    }
                    FutureOp::GetCoordinate { member, coordinate, var } => format!(
                        "let {} = future.coordinate {}[{coordinate}]",
                        self.sym(&(*var).into()),
                        names[*member]
                    ),
                    FutureOp::SetCoordinate { member, coordinate, value } => {
                        format!("future.coordinate {}[{coordinate}] = {}", names[*member], self.sym(value))
                    }
                }
            }
            StmtKind::Trigger(mbarrier) => format!("arrive {}", self.mbarrier(mbarrier)),
            StmtKind::RenewMBarrier { mbarrier, .. } => format!("renew {}", tables.mbarriers[*mbarrier].name),
            StmtKind::EarlierStoresWait(pending) => format!("tma.store_wait.shared<{pending}>"),
            StmtKind::SetRegisterCount(change, count) => format!("setmaxnreg.{} {count}", change.suffix()),
            StmtKind::Sync(Sync::Barrier(level)) => format!("barrier {}", level.name()),
            StmtKind::Sync(Sync::ProxyFence(own)) => format!("fence.proxy.{}", space(*own)),
            StmtKind::Sync(Sync::StoreWait(own)) => format!("tma.store_wait.{}", space(*own)),
            StmtKind::Barrier(Barrier::Block) => "bar.sync 0".to_string(),
            StmtKind::Barrier(Barrier::Warp(mask)) => format!("bar.warp.sync {mask:#x}"),
            StmtKind::Barrier(Barrier::Named { level, base, threads }) => {
                format!("bar.sync {base} + {}, {threads}", level.name())
            }
            StmtKind::NamedBarrier { id, threads, waits } => {
                format!("bar.{} {}, {threads}", if *waits { "sync" } else { "arrive" }, self.sym(id))
            }
            StmtKind::ClusterBarrier => "barrier cluster".to_string(),
            StmtKind::ClusterExit { is_ordered: true } => "barrier cluster before exit".to_string(),
            StmtKind::ClusterExit { is_ordered: false } => "barrier cluster relaxed".to_string(),
            StmtKind::FollowEarlierLaunches => "wait for earlier launches".to_string(),
            StmtKind::GridBarrier(_) => "barrier grid".to_string(),
            StmtKind::Fence(FenceScope::Device) => "fence.device".to_string(),
            StmtKind::Fence(FenceScope::Block) => "fence.block".to_string(),
            StmtKind::CopyWait => "cp.async.wait_all".to_string(),
            StmtKind::CopyCommit => "cp.async.commit_group".to_string(),
            StmtKind::CopyGroupWait(pending, _) => format!("cp.async.wait_group {pending}"),
        }
    }

    fn async_copy(&self, AsyncCopy { source, destination, padding, mbarrier, tma }: &AsyncCopy) -> String {
        let mut text = "copy.async".to_string();
        if let Some(tma) = tma {
            text += ".tma";
            text.extend(tma.multicast.map(|sets| sets.to_string()));
            if let Some(hint) = tma.eviction {
                text += &format!(".evict_{hint:?}").to_lowercase();
            }
        }
        text += &format!(" {} => {}", self.view(source), self.view(destination));
        if let Some(padding) = padding {
            text += &format!(" pad({})", self.expr(&padding.value));
        }
        if let Some(mbarrier) = mbarrier {
            text += &format!(" completing {}", self.mbarrier(mbarrier));
        }
        text
    }

    fn mma(&self, Mma { accumulator, a, b, sparse_metadata, schedule, .. }: &Mma) -> String {
        let order = |operand: &MmaOperand| -> &str { if operand.is_transposed { "col" } else { "row" } };
        let source = |operand: &MmaOperand| -> String {
            match &operand.source {
                MmaSource::Memory(view) => self.view(view),
                MmaSource::Tile(id) => self.tile(*id),
                MmaSource::Fragment(id) => self.tables.fragments[*id].name.clone(),
            }
        };
        let accumulator = self.tile(*accumulator);
        let mut text =
            format!("mma.{}.{} {accumulator} += {} * {}", order(a), order(b), source(a), source(b));
        if let Some(metadata) = sparse_metadata {
            text += &format!(" sparse({})", self.view(&metadata.view));
        }
        if let Some(schedule) = schedule {
            text += &format!(" k_tiles{:?}", schedule.order);
        }
        text
    }

    fn thread_index(&self, var: Var) -> String {
        let name = self.tables.ranges.name(var);
        match self.tables.ranges.origin(var) {
            Origin::Thread { count, .. } => format!("{name} < {count}"),
            _ => name.to_string(),
        }
    }

    fn tile_declaration(&self, id: Id<Accumulator>) -> String {
        let Accumulator { name, element, tile, registers, slots, .. } = &self.tables.accumulators[id];
        let slots = if *slots > 0 { format!("[{slots}]") } else { String::new() };
        let element = element.map_or("?".to_string(), |element| element.to_string());
        if let Some(registers) = registers {
            return format!("tile {name}: {} of {element}", registers.count);
        }
        let shape = tile.map_or("[?]".to_string(), |tile| {
            format!("{} over {} threads", self.tables.ranges.show_shape(&tile.shape()), 32 * tile.warps)
        });
        format!("tile {name}{slots}: {element}{shape}")
    }

    fn cpp_part(&self, part: &RawPart) -> String {
        match part {
            RawPart::Text(text) => {
                let lines =
                    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("#line"));
                let text = lines.collect::<Vec<&str>>().join(" ");
                if text.is_empty() { text } else { format!("{text:?}") }
            }
            RawPart::Value(value) => self.expr(value),
            RawPart::Registers(id) => format!("&mut {}", self.tile(*id)),
            RawPart::Pointer { view, is_written: true } => format!("&mut {}", self.view(view)),
            RawPart::Pointer { view, is_written: false } => format!("&{}", self.view(view)),
        }
    }
}
