//! Statements: control flow, scalars and synchronisation, and the dispatch to the rest.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Entity, Lowerer};
use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{
    Branch, Buffer, Expr, ExprKind, FenceScope, Id, Raw, RawPart, ReduceOp, Space, Stmt, StmtKind, UnaryOp,
    Unroll, flatten,
};

/// Loops up to this long are unrolled if they subscript registers.
const MAX_UNROLLED: i128 = 64;

impl Lowerer<'_> {
    pub(super) fn stmts(&mut self, body: &[Stmt]) -> Result<()> {
        for stmt in body {
            if let StmtKind::Atomic { old, .. } = &stmt.kind {
                let old_type = self.tables.scalars[*old].ty;
                let (ty, zero, name) =
                    (self.type_name(old_type), self.zero(old_type), self.tables.scalars[*old].name.clone());
                self.define(Entity::Scalar(*old), &name, ty, zero);
            }
            let test = self.among(stmt.exec.executing, stmt.exec.active);
            let test = self.unless_cancelled(stmt, test);
            let lowered = match &stmt.kind {
                // The test opens a scope already.
                StmtKind::Block(body) if test.is_some() => self.when(test, |this| this.stmts(body)),
                _ => self.when(test, |this| this.stmt(stmt)),
            };
            self.output.errors.extend(lowered.err());
            stmt.aftermath()
                .into_iter()
                .for_each(|(test, truth)| test.assume(truth, &mut self.tables.ranges));
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let is_watched = stmt.buffers().next().is_some()
            || stmt.mbarrier().is_some()
            || matches!(
                stmt.kind,
                StmtKind::Raw(_)
                    | StmtKind::SetRegisterCount(..)
                    | StmtKind::Barrier(_)
                    | StmtKind::NamedBarrier { .. }
                    | StmtKind::ClusterBarrier
                    | StmtKind::GridBarrier(_)
            );
        // One piece of C++ may go on in the next, so nothing can stand between them.
        if !matches!(self.lines.last(), Some(CStmt::Raw(_)) if matches!(stmt.kind, StmtKind::Raw(_))) {
            let (sites, place) = (&mut self.output.executable.sites, self.sources.place(stmt.span));
            if sites.last() != Some(&place) {
                sites.push(place);
            }
            let site = sites.len() - 1;
            self.lines.push(CStmt::Site(site));
            self.lines.extend(
                is_watched.then(|| CStmt::Checked(None, CExpr::prelude("model::at", [CExpr::literal(site)]))),
            );
        }
        match &stmt.kind {
            StmtKind::Block(body) => {
                let body = self.scoped(|this| this.stmts(body))?;
                self.lines.push(CStmt::Block(body));
            }
            StmtKind::Let(var, value) => {
                let value = self.expr(value);
                self.define_var(*var, value);
            }
            StmtKind::Declare(id, value) => {
                let (ty, value, scalar) =
                    (self.type_name(value.ty), self.expr(value), &self.tables.scalars[*id]);
                let ty = if scalar.is_mutable { ty.to_string() } else { format!("const {ty}") };
                self.define(Entity::Scalar(*id), &scalar.name.clone(), ty, value);
            }
            StmtKind::Assign(id, value) => {
                let value = self.expr(value);
                self.lines.push(CStmt::Assign(self.name(Entity::Scalar(*id)), value));
            }
            StmtKind::Check { kind: _, test, message, values } => {
                let mut args = self.guard_site(message, stmt.span);
                args.extend(values.iter().map(|value| self.index(value)));
                let failed = CExpr::Unary(UnaryOp::Not, self.expr(test).into());
                self.lines.push(CStmt::If(
                    failed,
                    vec![CStmt::Do(CExpr::prelude("fault", args))],
                    Vec::new(),
                ));
            }
            StmtKind::Store(element, value) => {
                let test = self.guard(element);
                self.when(test, |this| {
                    let line = CStmt::Assign(this.element(element, true), this.expr(value));
                    this.lines.push(line);
                    Ok(())
                })?;
            }
            StmtKind::DeclareLocal(id) => self.declare_local(*id),
            StmtKind::Fill(id, slots, value) => self.fill(*id, slots, value, &stmt.exec)?,
            StmtKind::If { test, kind: Branch::Predicated, then, .. } => self.predicated(test, then)?,
            StmtKind::RenewMBarrier { mbarrier, is_cluster_wide } => {
                self.renew_event(*mbarrier, *is_cluster_wide, &stmt.exec)?
            }
            StmtKind::If { test, then, otherwise, .. } => {
                let [then, otherwise] = [(then, true), (otherwise, false)].map(|(arm, truth)| {
                    self.scoped(|this| {
                        test.assume(truth, &mut this.tables.ranges);
                        this.stmts(arm)
                    })
                });
                let line = CStmt::If(self.expr(test), then?, otherwise?);
                self.lines.push(line);
            }
            StmtKind::Loop { var, bound, unroll, body } => {
                let is_short =
                    bound.as_ref().and_then(Sym::constant).is_some_and(|times| times <= MAX_UNROLLED);
                let is_needed = is_short && (self.is_on_registers(*var, body) || self.picks_tiles(*var));
                let unroll = if *unroll == Unroll::Auto && is_needed { Unroll::Fully } else { *unroll };
                let poll = bound.is_none().then(|| self.poll(body)).flatten();
                let ranges = &self.tables.ranges;
                let is_never_empty = bound.as_ref().is_some_and(|bound| ranges.proves_less(&0.into(), bound));
                self.count(*var, bound.as_ref(), unroll, |this| {
                    this.poll_for_faults(*var, is_never_empty);
                    this.lines.extend(poll);
                    let renewed = this.layout.renewed.get(var).cloned().unwrap_or_default();
                    renewed.iter().for_each(|bytes| this.renew(bytes));
                    this.stmts(body)
                })?;
            }
            StmtKind::Renew(bytes) => self.renew(bytes),
            StmtKind::Raw(raw) => self.raw(raw),
            StmtKind::Jump(jump) => {
                self.lines.push(CStmt::Do(CExpr::literal(["break", "continue", "return"][*jump as usize])))
            }
            StmtKind::Atomic { old, element, op, operands } => {
                self.require(Section::Atomics);
                let test = self.guard(element);
                self.when(test, |this| {
                    let mut args: Vec<CExpr> = operands.iter().map(|operand| this.expr(operand)).collect();
                    args.insert(0, this.pointer(element));
                    let call = CExpr::prelude(
                        format_args!("{}<{}>", op.name(), this.type_name(operands[0].ty)),
                        args,
                    );
                    this.lines.push(CStmt::Assign(this.name(Entity::Scalar(*old)), call));
                    Ok(())
                })?;
            }
            StmtKind::Print(format, values) => {
                let escaped = format.bytes().map(|byte| {
                    if (byte.is_ascii_graphic() && !b"\"\\?".contains(&byte)) || byte == b' ' {
                        char::from(byte).to_string()
                    } else {
                        format!("\\{byte:03o}")
                    }
                });
                let format = CExpr::literal(format_args!("\"{}\"", escaped.collect::<String>()));
                let args = [format].into_iter().chain(values.iter().map(|value| self.expr(value))).collect();
                self.lines.push(CStmt::Do(CExpr::Call("printf".to_string(), args)));
            }
            StmtKind::Parallel { vars, threads, body, .. } => {
                let mark = self.tables.ranges.mark();
                vars.iter().for_each(|var| self.define_thread_index(*var, *threads));
                self.stmts(body)?;
                self.tables.ranges.forget(mark);
            }
            StmtKind::Copy { source, destination, padding, mbarrier } => {
                self.copy(source, destination, padding.as_ref(), &stmt.exec)?;
                if let Some(mbarrier) = mbarrier {
                    let mbarrier = self.mbarrier(mbarrier);
                    self.call("fetch_signal", [mbarrier]);
                }
            }
            StmtKind::Fence(scope) => {
                let fence =
                    if *scope == FenceScope::Device { "__threadfence" } else { "__threadfence_block" };
                self.lines.push(CStmt::Do(CExpr::Call(fence.to_string(), Vec::new())));
            }
            StmtKind::CopyWait => self.call("fetch_wait", []),
            StmtKind::TmaLoad { source, destination, mbarrier, eviction, is_multicast } => {
                self.tma_load([source, destination], mbarrier, *eviction, *is_multicast)?
            }
            StmtKind::TmaStore { source, destination } => self.tma_store([destination, source])?,
            StmtKind::Wait(mbarrier, _) => self.wait(mbarrier),
            StmtKind::Trigger(mbarrier) => self.trigger(mbarrier),
            StmtKind::NamedBarrier { id, threads, waits } => self.named_barrier(id, *threads, *waits),
            StmtKind::ClusterBarrier => self.call("sync_cluster", []),
            StmtKind::ClusterExit => self.call("meet_cluster", []),
            StmtKind::GridBarrier(cell) => {
                self.require(Section::Grid);
                self.call("sync_grid", [self.name(Entity::Buffer(*cell))]);
            }
            StmtKind::DeclareAccumulator(id) => self.declare_accumulator(*id),
            StmtKind::MmaFill(id, value) => self.mma_fill(*id, value),
            StmtKind::ShareRow(id, register, sharing) => self.share_row(*id, register, sharing),
            StmtKind::OnTile(_) => unreachable!("the pass `tiles` removes these"),
            StmtKind::SetRegister(id, index, value) => {
                let (args, tile) = (vec![self.index(index), self.expr(value)], self.tile(*id));
                self.lines.push(CStmt::Do(CExpr::Method(tile.into(), "set", args)));
            }
            StmtKind::Reduce { op, vector, source } => {
                let is_max = *op == ReduceOp::Max;
                let args = [vector, source].map(|id| self.tile(*id));
                self.call(
                    format_args!("reduce_rows<{is_max}, {}>", self.accumulator(*source).1.columns),
                    args,
                );
            }
            StmtKind::MmaTake(fragment, from) => self.mma_take(*fragment, *from)?,
            StmtKind::MmaLoad(id, view) => self.mma_load(*id, view)?,
            StmtKind::MmaSync { accumulator, operands, sparse_metadata } => {
                self.mma_sync(*accumulator, *operands, *sparse_metadata)?
            }
            StmtKind::Wgmma {
                accumulator,
                register_operand,
                sparse_metadata,
                operands,
                transposed,
                scale_d,
            } => self.wgmma(
                *accumulator,
                *register_operand,
                *sparse_metadata,
                operands,
                *transposed,
                scale_d.as_ref(),
            )?,
            StmtKind::MmaStore(id, view, first) => self.mma_store(*id, view, first)?,
            StmtKind::ConvertTile(pair) => {
                let args = pair.map(|id| self.tile(id));
                self.call("convert_tile", args);
            }
            StmtKind::WgmmaWait(pending, freed) => {
                let names: Vec<CExpr> = freed.iter().flat_map(|id| self.every_tile(*id)).collect();
                self.call(format_args!("wgmma_wait<{pending}>"), names);
            }
            StmtKind::EarlierStoresWait(pending) => {
                self.call(format_args!("tma_store_wait_read<{pending}>"), [])
            }
            StmtKind::SetRegisterCount(change, count) => {
                self.require(Section::Registers);
                self.call(format_args!("cuda::setreg_{}<{count}>", change.suffix()), []);
            }
            // It has ended the group of WGMMAs before it.
            StmtKind::MmaCommit => {}
            StmtKind::Mma(_) | StmtKind::AsyncCopy(_) => unreachable!("the pass `legalise` replaces these"),
            StmtKind::Future(..) => unreachable!("`lower_futures` replaces these"),
            StmtKind::WgmmaGroup(accumulators, body) => {
                let names: Vec<CExpr> = accumulators.iter().flat_map(|id| self.every_tile(*id)).collect();
                self.pin_fragments(body);
                self.call("wgmma_begin", names);
                self.stmts(body)?;
                self.call("wgmma_commit", []);
            }
            StmtKind::Sync(sync) => self.sync(*sync),
            StmtKind::Barrier(barrier) => self.barrier(*barrier),
        }
        Ok(())
    }

    /// Writes `body` under `test`, with its definitions declared ahead, so that they stay in scope.
    fn predicated(&mut self, test: &Expr, body: &[Stmt]) -> Result<()> {
        if test.integer().is_some_and(|truth| truth != 0) {
            return self.stmts(body);
        }
        let condition = self.expr(test);
        let outer = std::mem::take(&mut self.lines);
        let facts = self.tables.ranges.mark();
        test.assume(true, &mut self.tables.ranges);
        let lowered = self.stmts(body);
        self.tables.ranges.forget(facts);
        let mut inside = Vec::new();
        for line in std::mem::replace(&mut self.lines, outer) {
            let CStmt::Define { ty, name, suffix, value } = line else {
                inside.push(line);
                continue;
            };
            let is_array = !suffix.is_empty();
            inside.extend(
                value.filter(|_| !is_array).map(|value| CStmt::Assign(CExpr::Name(name.clone()), value)),
            );
            let ty = ty.trim_start_matches("const ").to_string();
            self.lines.push(CStmt::Define { ty, name, suffix, value: Some(CExpr::literal("{}")) });
        }
        self.lines.push(CStmt::If(condition, inside, Vec::new()));
        lowered
    }

    /// What starts each turn of a loop that may be waiting for an atomic, and whose only state is its variables.
    fn poll(&mut self, body: &[Stmt]) -> Option<CStmt> {
        use StmtKind::*;
        let stmts = flatten(body);
        let only_polls = stmts.iter().all(|stmt| {
            matches!(
                stmt.kind,
                Block(_)
                    | Let(..)
                    | Declare(..)
                    | Assign(..)
                    | Check { .. }
                    | If { .. }
                    | Jump(_)
                    | Fence(_)
                    | Atomic { .. }
            )
        });
        stmts.iter().find(|stmt| only_polls && matches!(stmt.kind, Atomic { .. }))?;
        let mut variables: BTreeSet<_> = stmts
            .iter()
            .filter_map(|stmt| if let Assign(id, _) = stmt.kind { Some(id) } else { None })
            .collect();
        stmts.iter().for_each(|stmt| {
            if let Declare(id, _) = stmt.kind {
                variables.remove(&id);
            }
        });
        let name = self.names.local("poll");
        self.lines.push(CStmt::Define {
            ty: "croq::Poll".to_string(),
            name: name.clone(),
            suffix: String::new(),
            value: None,
        });
        let state = variables.into_iter().map(|id| self.name(Entity::Scalar(id))).collect();
        Some(CStmt::Do(CExpr::Method(CExpr::Name(name).into(), "operator()", state)))
    }

    fn renew(&mut self, bytes: &Range<u32>) {
        let args = [bytes.start, bytes.end - bytes.start].map(CExpr::literal);
        self.lines.push(CStmt::Checked(None, CExpr::prelude("model::renew", args)));
    }

    fn raw(&mut self, raw: &Raw) {
        let mut parts: Vec<(String, Option<CExpr>)> = Vec::new();
        for part in &raw.parts {
            parts.push(match part {
                RawPart::Text(text) => (text.clone(), None),
                RawPart::Value(value) => (String::new(), Some(self.argument_of_cpp(value))),
                RawPart::Registers(id) => {
                    (String::new(), Some(CExpr::Method(self.tile(*id).into(), "elements", Vec::new())))
                }
                RawPart::Pointer { view, .. } => (String::new(), Some(self.tile_pointer(view))),
            });
        }
        if let Some(id) = raw.result {
            let ty = self.type_name(self.tables.scalars[id].ty);
            let zero = self.zero(self.tables.scalars[id].ty);
            self.define(Entity::Scalar(id), &self.tables.scalars[id].name.clone(), ty, zero);
            parts.splice(
                ..0,
                [(String::new(), Some(self.name(Entity::Scalar(id)))), (format!(" = ({ty})"), None)],
            );
        }
        self.require(Section::NarrowFloats);
        self.require(Section::DeviceCode);
        self.lines.push(CStmt::Raw(parts));
    }

    /// A register array must be subscripted by constants, and WGMMAs must be issued back to back.
    fn is_on_registers(&self, var: Var, body: &[Stmt]) -> bool {
        let picks = |sym: &Sym| -> bool { self.tables.ranges.expand(sym).mentions(&mut |own| own == var) };
        let (mut size, mut is_picked, mut is_needed) = (0, false, false);
        let is_innermost = flatten(body).iter().all(|stmt| !matches!(stmt.kind, StmtKind::Loop { .. }));
        for stmt in flatten(body) {
            let mut views = stmt.reads().into_iter().chain(stmt.write());
            is_picked |= views.any(|view| {
                self.space(view) == Space::Local && (is_innermost || view.coordinates().any(picks))
            });
            is_needed |= matches!(&stmt.kind, StmtKind::MmaStore(_, _, first) if picks(first));
            stmt.exprs().into_iter().for_each(|expr| {
                expr.walk(&mut |part| {
                    is_needed |= matches!(&part.kind, ExprKind::Register(_, index) if picks(index))
                })
            });
            if let StmtKind::Loop { bound, .. } = &stmt.kind {
                size = bound.as_ref().and_then(Sym::constant).unwrap_or(i128::MAX).max(size);
            }
        }
        let times = self.tables.ranges.interval(&var.into()).1 + 1;
        is_needed
            || body.iter().any(|stmt| matches!(stmt.kind, StmtKind::Wgmma { .. }))
            || (is_picked && size.saturating_mul(times) <= 4 * MAX_UNROLLED)
    }

    fn declare_local(&mut self, id: Id<Buffer>) {
        let (ty, buffer) =
            (self.type_name(self.tables.buffers[id].element).to_string(), &self.tables.buffers[id]);
        let (name, suffix) = (
            self.names.bind(Entity::Buffer(id), &buffer.name),
            format!("[{}]", (buffer.elements() * u64::from(buffer.slots)).max(1)),
        );
        let shadow = CExpr::prelude(
            "model::shadow",
            [CExpr::literal(format_args!("{:?}", buffer.name)), CExpr::Name(name.clone())],
        );
        let shadow = (buffer.is_blank && !buffer.is_exposed)
            .then(|| CStmt::Checked(Some(format!("croq_shadow_{name}")), shadow));
        self.lines.push(CStmt::Define { ty, name, suffix, value: Some(CExpr::literal("{}")) });
        self.lines.extend(shadow);
    }

    fn define_thread_index(&mut self, var: Var, threads: u32) {
        let ranges = &self.tables.ranges;
        let Origin::Thread { stride, count } = *ranges.origin(var) else { return };
        // Through the warp's index, the C++ compiler knows that all its lanes agree.
        let index = if stride % 32 == 0 {
            ranges.div(&self.warp, &(stride / 32).into())
        } else {
            ranges.div(&self.thread, &stride.into())
        };
        let value =
            self.index(&if stride * count < threads { ranges.rem(&index, &count.into()) } else { index });
        self.define_var(var, value);
    }
}
