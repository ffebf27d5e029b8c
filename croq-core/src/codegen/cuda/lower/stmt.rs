//! Statements: control flow and scalars, and the dispatch to the rest.

use std::ops::Range;

use super::builder::number_in;
use super::mma::WgmmaOperands;
use super::tiles::Direction;
use super::{Entity, Lowerer};
use crate::analysis::descriptors::TmaViews;
use crate::base::diagnostic::with_help;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{
    Accumulator, AtomicOp, BinaryOp, Branch, Buffer, Expr, ExprKind, FenceScope, Id, Jump, Raw, RawPart,
    ReduceOp, Scalar, Stmt, StmtKind, UnaryOp, View,
};

impl Lowerer<'_> {
    pub(super) fn stmts(&mut self, body: &[Stmt]) {
        for stmt in body {
            // The result of an atomic outlives the test for the threads that execute it.
            if let StmtKind::Atomic { old, .. } = &stmt.kind {
                self.define_as_zero(*old);
            }
            if let StmtKind::Trigger(mbarrier) = &stmt.kind {
                self.count_arrival(mbarrier);
            }
            let executes = self.among(stmt.exec.executing, stmt.exec.active);
            let test = CExpr::chain(BinaryOp::And, executes.into_iter().chain(self.may_signal(stmt)));
            match &stmt.kind {
                // The test opens a scope already.
                StmtKind::Block(body) if test.is_some() => self.when(test, |this| this.stmts(body)),
                _ => self.when(test, |this| this.stmt(stmt)),
            }
            if let Some((test, truth)) = stmt.aftermath() {
                test.assume(truth, &mut self.tables.ranges);
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        self.mark_site(stmt);
        match &stmt.kind {
            StmtKind::Block(body) => {
                let body = self.scoped(|this| this.stmts(body));
                self.lines.push(CStmt::Block(body));
            }
            StmtKind::If { test, kind: Branch::Predicated, then, .. } => self.predicated(test, then),
            StmtKind::If { test, then, otherwise, .. } => {
                let then = self.arm(test, true, then);
                let otherwise = self.arm(test, false, otherwise);
                let test = self.expr(test);
                self.lines.push(CStmt::If(test, then, otherwise));
            }
            StmtKind::Loop { var, bound, unroll, body } => {
                self.source_loop(*var, bound.as_ref(), *unroll, body)
            }
            StmtKind::Parallel { vars, threads, body, .. } => {
                let mark = self.tables.ranges.mark();
                for var in vars {
                    self.define_thread_index(*var, *threads);
                }
                self.stmts(body);
                self.tables.ranges.forget(mark);
            }
            StmtKind::Jump(jump) => {
                let keyword = match jump {
                    Jump::Break => "break",
                    Jump::Continue => "continue",
                    Jump::Exit => "return",
                };
                self.lines.push(CStmt::Do(CExpr::literal(keyword)));
            }

            StmtKind::Let(var, value) => {
                let value = self.expr(value);
                self.define_var(*var, value);
            }
            StmtKind::Declare(id, value) => self.declare_scalar(*id, value),
            StmtKind::Assign(id, value) => {
                let value = self.expr(value);
                self.lines.push(CStmt::Assign(self.name(Entity::Scalar(*id)), value));
            }
            StmtKind::Check { kind: _, test, message, values, help } => {
                self.check(test, &with_help(message, *help), values, stmt.span)
            }
            StmtKind::Store(element, value) => {
                let test = self.guard(element);
                self.when(test, |this| {
                    let line = CStmt::Assign(this.stored_element(element), this.expr(value));
                    this.lines.push(line);
                });
            }
            StmtKind::Atomic { old, element, op, operands } => self.atomic(*old, element, *op, operands),
            StmtKind::Collective { result, op, level: _, operands } => {
                self.collective(*result, *op, operands, stmt.exec.active)
            }
            StmtKind::Print(format, values) => self.print(format, values),
            StmtKind::Raw(raw) => self.raw(raw),

            StmtKind::DeclareLocal(id) => self.declare_local(*id),
            StmtKind::Renew(bytes) => self.renew(bytes),
            StmtKind::Fill(id, slots, value) => self.fill(*id, slots, value, &stmt.exec),
            StmtKind::Copy { source, destination, padding, mbarrier } => {
                self.with_addresses_in_place(|this| {
                    this.copy(source, destination, padding.as_ref(), &stmt.exec)
                });
                if let Some(mbarrier) = mbarrier {
                    let pointer = self.mbarrier_pointer(mbarrier);
                    self.call("cp_async_arrive", [pointer]);
                }
            }
            StmtKind::CopyWait => self.call("cp_async_wait", []),
            StmtKind::CopyCommit => self.call("cp_async_commit", []),
            StmtKind::CopyGroupWait(pending, _) => {
                self.call(format_args!("cp_async_wait_group<{pending}>"), [])
            }
            StmtKind::TmaLoad { source, destination, mbarrier, eviction, multicast } => self.tma_load(
                TmaViews { global: source, shared: destination },
                mbarrier,
                *eviction,
                *multicast,
                &stmt.exec,
            ),
            StmtKind::TmaStore { source, destination } => {
                self.tma_store(TmaViews { global: destination, shared: source })
            }
            StmtKind::EarlierStoresWait(pending) => {
                self.call(format_args!("tma_store_wait_read<{pending}>"), [])
            }

            StmtKind::Wait(mbarrier, _) => self.wait(mbarrier),
            StmtKind::Trigger(mbarrier) => self.trigger(mbarrier),
            StmtKind::RenewMBarrier { mbarrier, is_cluster_wide } => {
                self.renew_mbarrier(*mbarrier, *is_cluster_wide, &stmt.exec)
            }
            StmtKind::Sync(sync) => self.sync(*sync),
            StmtKind::Barrier(barrier) => self.barrier(*barrier),
            StmtKind::NamedBarrier { id, threads, waits } => self.named_barrier(id, *threads, *waits),
            StmtKind::ClusterBarrier => self.call("sync_cluster", []),
            StmtKind::ClusterExit { is_ordered } => self.cluster_exit(*is_ordered),
            StmtKind::FollowEarlierLaunches => self.follow_earlier_launches(),
            StmtKind::GridBarrier(cell) => {
                self.require(Section::Grid);
                self.call("sync_grid", [self.name(Entity::Buffer(*cell))]);
            }
            StmtKind::Fence(FenceScope::Device) => self.call_intrinsic("__threadfence", []),
            StmtKind::Fence(FenceScope::Block) => self.call_intrinsic("__threadfence_block", []),
            StmtKind::SetRegisterCount(change, count) => {
                self.require(Section::Registers);
                self.call(format_args!("cuda::setreg_{}<{count}>", change.suffix()), []);
            }

            StmtKind::LoadTile(access) => self.access_tile(access, Direction::Load),
            StmtKind::StoreTile(access) => self.access_tile(access, Direction::Store),
            StmtKind::LoadRun(id, first, run) => self.gather_run(*id, first, run),
            StmtKind::Lanes(id, op) => self.lanes(*id, *op),
            StmtKind::TakeNumber(scalar, id) => {
                let ty = self.tables.scalars[*scalar].ty;
                self.declare_scalar(*scalar, &Expr { kind: ExprKind::Register(*id, Sym::default()), ty });
            }
            StmtKind::DeclareAccumulator(id) => self.declare_accumulator(*id),
            StmtKind::MmaFill(id, value) => self.mma_fill(*id, value),
            StmtKind::ShareRow(id, register, sharing) => self.share_row(*id, register, sharing),
            StmtKind::SetRegister(id, index, value) => self.set_register(*id, index, value),
            StmtKind::Reduce { op, vector, source } => {
                let is_max = *op == ReduceOp::Max;
                let args = [self.tile(*vector), self.tile(*source)];
                let (_, tile) = self.accumulator(*source);
                self.call(format_args!("reduce_rows<{is_max}, {}>", tile.columns), args);
            }
            StmtKind::ConvertTile([to, from]) => {
                let args = [self.tile(*to), self.tile(*from)];
                self.call("convert_tile", args);
            }
            StmtKind::MmaTake(fragment, from) => self.mma_take(*fragment, *from),
            StmtKind::MmaLoad(id, view) => self.mma_load(*id, view),
            StmtKind::MoveFragment(fragments) => {
                self.call("move_fragment", fragments.map(|id| self.name(Entity::Fragment(id))))
            }
            StmtKind::MmaStore(id, view, first_column) => {
                self.with_addresses_in_place(|this| this.mma_store(*id, view, first_column))
            }
            StmtKind::MmaSync { accumulator, operands, sparse_metadata } => {
                self.mma_sync(*accumulator, *operands, *sparse_metadata)
            }
            StmtKind::MmaInSteps { accumulator, fragments, operands, sparse_metadata } => self
                .with_addresses_in_place(|this| {
                    this.mma_in_steps(*accumulator, *fragments, operands, *sparse_metadata)
                }),
            StmtKind::Wgmma {
                accumulator,
                register_operand,
                sparse_metadata,
                operands,
                transposed,
                scale_d,
            } => {
                let operands = WgmmaOperands {
                    in_registers: *register_operand,
                    in_memory: operands,
                    transposed: *transposed,
                    metadata: *sparse_metadata,
                };
                self.wgmma(*accumulator, operands, scale_d.as_ref())
            }
            StmtKind::WgmmaGroup(accumulators, body) => {
                self.pin_fragments(body);
                self.call("wgmma_begin", self.every_tile(accumulators));
                self.stmts(body);
                self.call("wgmma_commit", []);
            }
            StmtKind::WgmmaWait(pending, freed) => {
                self.call(format_args!("wgmma_wait<{pending}>"), self.every_tile(freed))
            }
            // It has ended the group of WGMMAs before it.
            StmtKind::MmaCommit => {}

            StmtKind::OnTile(_) => unreachable!("the pass `thread_assignment` removes these"),
            StmtKind::Mma(_) | StmtKind::AsyncCopy(_) => unreachable!("the pass `legalise` replaces these"),
            StmtKind::Tile(_) | StmtKind::SetElement(..) => {
                unreachable!("the pass `lower_tiles` replaces these")
            }
            StmtKind::Future(..) => unreachable!("the pass `lower_futures` replaces these"),
        }
    }

    fn set_register(&mut self, id: Id<Accumulator>, index: &Sym, value: &Expr) {
        let has_bits = match value.kind {
            ExprKind::Register(source, _) => self.holds_pairs(source, value.ty),
            _ => matches!(value.kind, ExprKind::BitCast(_)),
        };
        let keeps_bits = has_bits && self.holds_pairs(id, value.ty);
        let index = self.index(index);
        let value = match &value.kind {
            ExprKind::Register(source, place) if keeps_bits => {
                CExpr::prelude("bits_of", [self.tile(*source), self.index(place)])
            }
            _ => self.expr(value),
        };
        let tile = self.tile(id);
        if keeps_bits {
            self.require(Section::Bits);
            self.call("set_bits", [tile, index, value]);
        } else {
            self.lines.push(CStmt::Do(tile.method("set", vec![index, value])));
        }
    }

    /// Records where in the source the next lines come from, and tells the checked device if they touch anything.
    fn mark_site(&mut self, stmt: &Stmt) {
        // One piece of C++ may go on in the next, so nothing can stand between them.
        if matches!(stmt.kind, StmtKind::Raw(_)) && matches!(self.lines.last(), Some(CStmt::Raw(_))) {
            return;
        }
        let site = number_in(&mut self.output.sites, self.inputs.sources.place(stmt.span));
        self.lines.push(CStmt::Site(site));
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
        if is_watched {
            self.lines.push(CStmt::Checked(None, CExpr::prelude("model::at", [CExpr::literal(site)])));
        }
    }

    /// Lowers the arm of a branch that runs when `test` is `truth`.
    fn arm(&mut self, test: &Expr, truth: bool, body: &[Stmt]) -> Vec<CStmt> {
        self.scoped(|this| {
            test.assume(truth, &mut this.tables.ranges);
            this.stmts(body);
        })
    }

    /// Writes `body` under `test`, with its definitions declared ahead, so that they stay in scope.
    fn predicated(&mut self, test: &Expr, body: &[Stmt]) {
        if test.integer().is_some_and(|truth| truth != 0) {
            return self.stmts(body);
        }
        let condition = self.expr(test);
        let outer = std::mem::take(&mut self.lines);
        let facts = self.tables.ranges.mark();
        test.assume(true, &mut self.tables.ranges);
        self.stmts(body);
        self.tables.ranges.forget(facts);
        let mut inside = Vec::new();
        for line in std::mem::replace(&mut self.lines, outer) {
            let CStmt::Define { ty, name, suffix, value } = line else {
                inside.push(line);
                continue;
            };
            let is_array = !suffix.is_empty();
            if !is_array && let Some(value) = value {
                inside.push(CStmt::Assign(CExpr::Name(name.clone()), value));
            }
            let ty = ty.trim_start_matches("const ").to_string();
            self.lines.push(CStmt::Define { ty, name, suffix, value: Some(CExpr::literal("{}")) });
        }
        self.lines.push(CStmt::If(condition, inside, Vec::new()));
    }

    fn declare_scalar(&mut self, id: Id<Scalar>, value: &Expr) {
        let ty = self.type_name(value.ty);
        let value = self.expr(value);
        let Scalar { name, is_mutable, .. } = self.tables.scalars[id].clone();
        let ty = if is_mutable { ty.to_string() } else { format!("const {ty}") };
        self.define(Entity::Scalar(id), &name, ty, value);
    }

    /// Defines a scalar that a later line assigns.
    fn define_as_zero(&mut self, id: Id<Scalar>) {
        let Scalar { name, ty, .. } = self.tables.scalars[id].clone();
        let zero = self.zero(ty);
        self.define(Entity::Scalar(id), &name, ty.name(), zero);
    }

    fn check(&mut self, test: &Expr, message: &str, values: &[Sym; 2], span: Span) {
        let mut args = self.guard_site(message, span);
        args.extend(values.iter().map(|value| self.index(value)));
        let has_failed = CExpr::Unary(UnaryOp::Not, self.expr(test).into());
        self.when(Some(has_failed), |this| this.call("fault", args));
    }

    fn atomic(&mut self, old: Id<Scalar>, element: &View, op: AtomicOp, operands: &[Expr]) {
        self.require(Section::Atomics);
        let test = self.guard(element);
        self.when(test, |this| {
            let mut args: Vec<CExpr> = operands.iter().map(|operand| this.expr(operand)).collect();
            args.insert(0, this.pointer(element));
            let call =
                CExpr::prelude(format_args!("{}<{}>", op.name(), this.type_name(operands[0].ty)), args);
            this.lines.push(CStmt::Assign(this.name(Entity::Scalar(old)), call));
        });
    }

    fn print(&mut self, format: &str, values: &[Expr]) {
        let mut args = vec![string_literal(format)];
        args.extend(values.iter().map(|value| self.expr(value)));
        self.call_intrinsic("printf", args);
    }

    /// Tells the checked device that these bytes of shared memory hold nothing now.
    pub(super) fn renew(&mut self, bytes: &Range<u32>) {
        let args = [bytes.start, bytes.end - bytes.start].map(CExpr::literal);
        self.lines.push(CStmt::Checked(None, CExpr::prelude("model::renew", args)));
    }

    fn raw(&mut self, raw: &Raw) {
        let verbatim = |text: String| -> (String, Option<CExpr>) { (text, None) };
        let code = |value: CExpr| -> (String, Option<CExpr>) { (String::new(), Some(value)) };
        let mut parts = Vec::new();
        for part in &raw.parts {
            parts.push(match part {
                RawPart::Text(text) => verbatim(text.clone()),
                RawPart::Value(value) => code(self.argument_of_cpp(value)),
                RawPart::Registers(id) => code(self.tile(*id).method("elements", Vec::new())),
                RawPart::Pointer { view, .. } => code(self.tile_pointer(view)),
            });
        }
        if let Some(id) = raw.result {
            self.define_as_zero(id);
            let cast = format!(" = ({})", self.tables.scalars[id].ty.name());
            parts.splice(..0, [code(self.name(Entity::Scalar(id))), verbatim(cast)]);
        }
        self.require(Section::NarrowFloats);
        self.require(Section::DeviceCode);
        self.lines.push(CStmt::Raw(parts));
    }

    fn declare_local(&mut self, id: Id<Buffer>) {
        let ty = self.type_name(self.tables.buffers[id].element).to_string();
        let buffer = &self.tables.buffers[id];
        let name = self.names.bind(Entity::Buffer(id), &buffer.name);
        let suffix = format!("[{}]", (buffer.elements() * u64::from(buffer.slots)).max(1));
        self.lines.push(CStmt::Define { ty, name: name.clone(), suffix, value: Some(CExpr::literal("{}")) });
        // The checked device tracks which elements have been written, unless C++ could write one unseen.
        if buffer.is_blank && !buffer.is_exposed {
            let shadow = format!("croq_shadow_{name}");
            let args = [string_literal(&buffer.name), CExpr::Name(name)];
            self.lines.push(CStmt::Checked(Some(shadow), CExpr::prelude("model::shadow", args)));
        }
    }

    /// Defines the index of a level that occupies the first `threads` threads of the block.
    pub(super) fn define_thread_index(&mut self, var: Var, threads: u32) {
        let ranges = &self.tables.ranges;
        let Origin::Thread { stride, count } = *ranges.origin(var) else { return };
        // Through the warp's index, the C++ compiler knows that all its lanes agree.
        let mut index = if stride % 32 == 0 {
            ranges.div(&self.warp, &(stride / 32).into())
        } else {
            ranges.div(&self.thread, &stride.into())
        };
        if stride * count < threads {
            index = ranges.rem(&index, &count.into());
        }
        let value = self.index(&index);
        self.define_var(var, value);
    }
}

/// Quotes `text` for C++. A question mark is escaped too, since it could start a trigraph.
fn string_literal(text: &str) -> CExpr {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        if byte == b' ' || (byte.is_ascii_graphic() && !b"\"\\?".contains(&byte)) {
            quoted.push(char::from(byte));
        } else {
            quoted += &format!("\\{byte:03o}");
        }
    }
    CExpr::Literal(quoted + "\"")
}
