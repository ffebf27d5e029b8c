//! What each kind of statement reads, writes, defines and synchronises.
//!
//! [`Stmt::each_effect`] is the one place that says so, in a `match` with no default arm and no `..` over an operand.
//! A new statement or a new operand therefore does not compile until its effects are stated. Every other query in this
//! file is derived from it, and passes ask those queries instead of listing kinds of statements themselves.

use super::{
    Accumulator, AsyncCopy, Barrier, Buffer, Expr, ExprKind, Fragment, FutureOp, Id, Level, MBarrierRef, Mma,
    MmaSource, Padding, RawPart, RegisterOperand, Scalar, Sharing, Stmt, StmtKind, Sync, Tables, Tile, View,
};
use crate::base::sym::{Sym, Var};

/// Anything but a tile that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variable {
    Index(Var),
    Scalar(Id<Scalar>),
    Buffer(Id<Buffer>),
}

/// One thing that a statement does itself, not counting the statements inside it.
#[derive(Clone, Copy)]
pub(crate) enum Effect<'a> {
    /// It evaluates this, and so reads the variables, the registers and the elements in it.
    Computes(&'a Expr),
    /// It evaluates this index.
    UsesIndex(&'a Sym),
    Reads(&'a View),
    Writes(&'a View),
    /// It writes whole slots of this buffer.
    Fills(Id<Buffer>),
    /// It gives C++ a pointer through which that may write.
    MayWrite(&'a View),
    /// It learns that an earlier asynchronous copy has written this.
    Completes(&'a View),
    /// It brings this into scope. Of buffers, only the `local` ones have a scope.
    Defines(Variable),
    Assigns(Id<Scalar>),
    DefinesValue(Id<Tile>),
    /// It reads or assigns to this tile value.
    UsesValue(Id<Tile>),
    DefinesTile(Id<Accumulator>),
    /// It reads or writes the registers of this tile.
    UsesTile(Id<Accumulator>),
    /// It only orders the uses of this tile, or marks one.
    MentionsTile(Id<Accumulator>),
    DefinesFragment(Id<Fragment>),
    UsesFragment(Id<Fragment>),
    /// It waits for this mbarrier, or makes it wait for a copy, or arrives at it.
    UsesMBarrier(&'a MBarrierRef),
    /// It may not end until threads of other warps have done something.
    Blocks,
    /// Other threads may learn from it that this thread has come so far.
    Signals,
    /// The threads of one warp meet or exchange registers.
    JoinsWarp,
    /// It waits for copies or multiplies that this thread has started, or orders its accesses with theirs.
    AwaitsHardware,
    /// It leaves a loop or the kernel, or goes on with the next iteration.
    Jumps,
    /// It runs C++, which may do anything that a thread can.
    RunsCpp,
    /// It prints, or records a fault.
    Reports,
    /// It starts work that this unit goes on with, through the async proxy.
    Starts(AsyncUnit),
    /// Its active threads divide its work between them, so they must all run this one statement.
    SharesWork,
    /// It passes shared memory from one buffer to another.
    ReusesMemory,
}

/// The hardware that reads and writes memory beside the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AsyncUnit {
    TmaLoad,
    TmaStore,
    Wgmma,
}

impl Stmt {
    /// Calls `visit` with each effect of the statement itself.
    pub fn each_effect<'a>(&'a self, visit: &mut dyn FnMut(Effect<'a>)) {
        use Effect::*;
        let mut all = |effects: &[Effect<'a>]| {
            for effect in effects {
                visit(*effect);
            }
        };
        match &self.kind {
            StmtKind::Block(_) | StmtKind::MmaCommit => {}
            StmtKind::Renew(_) => all(&[ReusesMemory]),
            StmtKind::Let(var, value) => all(&[Computes(value), Defines(Variable::Index(*var))]),
            StmtKind::Declare(id, value) => all(&[Computes(value), Defines(Variable::Scalar(*id))]),
            StmtKind::Assign(id, value) => all(&[Computes(value), Assigns(*id)]),
            StmtKind::Check { kind: _, test, message: _, values: [first, second], help: _ } => {
                all(&[Computes(test), UsesIndex(first), UsesIndex(second), Reports])
            }
            StmtKind::Store(element, value) => all(&[Computes(value), Writes(element)]),
            StmtKind::DeclareLocal(id) => all(&[Defines(Variable::Buffer(*id))]),
            StmtKind::Fill(id, _, value) => all(&[Computes(value), Fills(*id), SharesWork]),
            StmtKind::If { test, kind: _, then: _, otherwise: _ } => all(&[Computes(test)]),
            StmtKind::Loop { var, bound, unroll: _, body: _ } => {
                all(bound.as_ref().map(UsesIndex).as_slice());
                all(&[Defines(Variable::Index(*var))]);
            }
            StmtKind::Parallel { level: _, vars, threads: _, body: _ } => {
                for var in vars {
                    all(&[Defines(Variable::Index(*var))]);
                }
            }
            StmtKind::Jump(_) => all(&[Jumps]),
            StmtKind::Raw(raw) => {
                for part in &raw.parts {
                    match part {
                        RawPart::Text(_) => {}
                        RawPart::Value(value) => all(&[Computes(value)]),
                        RawPart::Registers(id) => all(&[UsesTile(*id)]),
                        RawPart::Pointer { view, is_written: false } => all(&[Reads(view)]),
                        RawPart::Pointer { view, is_written: true } => all(&[Reads(view), MayWrite(view)]),
                    }
                }
                all(raw.result.map(|id| Defines(Variable::Scalar(id))).as_slice());
                all(&[RunsCpp]);
            }
            StmtKind::Atomic { old, element, op: _, operands } => {
                for operand in operands {
                    all(&[Computes(operand)]);
                }
                all(&[Writes(element), Defines(Variable::Scalar(*old)), Signals]);
            }
            StmtKind::Collective { result, op: _, level, operands } => {
                for operand in operands {
                    all(&[Computes(operand)]);
                }
                all(&[Defines(Variable::Scalar(*result)), JoinsWarp]);
                all((*level > Level::Warp).then_some(Blocks).as_slice());
            }
            StmtKind::Print(_, values) => {
                for value in values {
                    all(&[Computes(value)]);
                }
                all(&[Reports]);
            }

            StmtKind::Copy { source, destination, padding, mbarrier } => {
                all(&padding_effects(padding.as_ref()));
                all(&[Reads(source), Writes(destination), SharesWork]);
                all(mbarrier.as_ref().map(UsesMBarrier).as_slice());
            }
            StmtKind::AsyncCopy(copy) => {
                let AsyncCopy { source, destination, padding, mbarrier, tma: _ } = &**copy;
                all(&padding_effects(padding.as_ref()));
                all(&[Reads(source), Writes(destination), SharesWork]);
                all(mbarrier.as_ref().map(UsesMBarrier).as_slice());
            }
            StmtKind::TmaLoad { source, destination, mbarrier, eviction: _, multicast: _ } => {
                all(&[Reads(source), Writes(destination), UsesMBarrier(mbarrier), Starts(AsyncUnit::TmaLoad)])
            }
            StmtKind::TmaStore { source, destination } => {
                all(&[Reads(source), Writes(destination), Starts(AsyncUnit::TmaStore)])
            }

            StmtKind::Tile(op) => all(&op.effects()),
            StmtKind::SetElement(id, value) => all(&[UsesValue(*id), Computes(value)]),
            StmtKind::LoadTile(access) => all(&[UsesTile(access.registers), Reads(&access.view), SharesWork]),
            StmtKind::StoreTile(access) => {
                all(&[UsesTile(access.registers), Writes(&access.view), SharesWork, JoinsWarp])
            }
            StmtKind::LoadRun(id, first, run) => all(&[UsesTile(*id), UsesIndex(first), Reads(run)]),
            StmtKind::Lanes(id, _) => all(&[UsesTile(*id), JoinsWarp]),
            StmtKind::TakeNumber(scalar, id) => all(&[UsesTile(*id), Defines(Variable::Scalar(*scalar))]),

            StmtKind::DeclareAccumulator(id) => all(&[DefinesTile(*id)]),
            StmtKind::MmaFill(id, value) => all(&[UsesTile(*id), Computes(value)]),
            StmtKind::MmaLoad(fragment, source) => {
                all(&[Reads(source), DefinesFragment(*fragment), JoinsWarp])
            }
            StmtKind::MoveFragment([to, from]) => all(&[UsesFragment(*to), UsesFragment(*from)]),
            StmtKind::MmaTake(fragment, id) => all(&[UsesTile(*id), DefinesFragment(*fragment), JoinsWarp]),
            StmtKind::SetRegister(id, register, value) => {
                all(&[UsesTile(*id), UsesIndex(register), Computes(value)])
            }
            StmtKind::OnTile(id) => all(&[MentionsTile(*id)]),
            StmtKind::ShareRow(id, register, sharing) => {
                all(&[UsesTile(*id), UsesIndex(register), JoinsWarp]);
                if let Sharing::From(lane) = sharing {
                    all(&[UsesIndex(lane)]);
                }
            }
            StmtKind::Reduce { op: _, vector, source } => {
                all(&[UsesTile(*vector), UsesTile(*source), JoinsWarp])
            }
            StmtKind::Mma(mma) => {
                let Mma { accumulator, a, b, element: _, k: _, sparse_metadata, schedule: _ } = &**mma;
                all(&[UsesTile(*accumulator), JoinsWarp]);
                for operand in [a, b] {
                    match &operand.source {
                        MmaSource::Memory(view) => all(&[Reads(view)]),
                        MmaSource::Tile(id) => all(&[UsesTile(*id)]),
                        MmaSource::Fragment(id) => all(&[UsesFragment(*id)]),
                    }
                }
                all(sparse_metadata.as_ref().map(|metadata| Reads(&metadata.view)).as_slice());
            }
            StmtKind::MmaSync { accumulator, operands: [a, b], sparse_metadata } => {
                all(&[UsesTile(*accumulator), UsesFragment(*a), UsesFragment(*b), JoinsWarp]);
                all(sparse_metadata.map(UsesFragment).as_slice());
            }
            StmtKind::MmaInSteps { accumulator, fragments: [a, _], operands, sparse_metadata } => {
                all(&[UsesTile(*accumulator), JoinsWarp]);
                all((operands.len() == 1).then_some(UsesFragment(*a)).as_slice());
                all(sparse_metadata.map(UsesFragment).as_slice());
                for operand in operands {
                    all(&[Reads(operand)]);
                }
            }
            StmtKind::Wgmma {
                accumulator,
                register_operand,
                sparse_metadata,
                operands,
                transposed: _,
                scale_d,
            } => {
                all(&[UsesTile(*accumulator), JoinsWarp, Starts(AsyncUnit::Wgmma)]);
                match register_operand {
                    Some(RegisterOperand::Tile(id)) => all(&[UsesTile(*id)]),
                    Some(RegisterOperand::Fragment(id)) => all(&[UsesFragment(*id)]),
                    None => {}
                }
                all(sparse_metadata.map(UsesFragment).as_slice());
                all(scale_d.as_ref().map(UsesIndex).as_slice());
                for operand in operands {
                    all(&[Reads(operand)]);
                }
            }
            StmtKind::MmaStore(id, destination, first_column) => {
                all(&[UsesTile(*id), UsesIndex(first_column), Writes(destination)])
            }
            StmtKind::ConvertTile([to, from]) => all(&[UsesTile(*to), UsesTile(*from)]),
            StmtKind::WgmmaGroup(tiles, _) => {
                for id in tiles {
                    all(&[MentionsTile(*id)]);
                }
            }
            StmtKind::WgmmaWait(_, tiles) => {
                all(&[AwaitsHardware]);
                for id in tiles {
                    all(&[MentionsTile(*id)]);
                }
            }

            StmtKind::Wait(mbarrier, written) => {
                all(&[UsesMBarrier(mbarrier), Blocks]);
                all(written.as_ref().map(Completes).as_slice());
            }
            StmtKind::Future(_, op) => match op {
                FutureOp::Declare | FutureOp::Issue { member: _ } | FutureOp::Rotate(_) => {}
                FutureOp::Wait { member: _ } => all(&[Blocks]),
                FutureOp::GetSlot { member: _, var }
                | FutureOp::GetCoordinate { member: _, coordinate: _, var } => {
                    all(&[Defines(Variable::Index(*var))])
                }
                FutureOp::SetCoordinate { member: _, coordinate: _, value } => all(&[UsesIndex(value)]),
            },
            StmtKind::Trigger(mbarrier) => all(&[UsesMBarrier(mbarrier), Signals]),
            StmtKind::RenewMBarrier { mbarrier: _, is_cluster_wide: _ } => all(&[Signals, SharesWork]),
            StmtKind::Fence(_) => all(&[Signals]),
            StmtKind::FollowEarlierLaunches => all(&[AwaitsHardware]),
            StmtKind::Sync(Sync::Barrier(Level::Thread | Level::Warp))
            | StmtKind::Barrier(Barrier::Warp(_)) => all(&[JoinsWarp, Signals]),
            StmtKind::Sync(Sync::Barrier(Level::Warpgroup | Level::Block))
            | StmtKind::Barrier(Barrier::Block | Barrier::Named { .. })
            | StmtKind::SetRegisterCount(..) => all(&[Signals, Blocks]),
            StmtKind::ClusterBarrier | StmtKind::ClusterExit { .. } | StmtKind::GridBarrier(_) => {
                all(&[Signals, Blocks, SharesWork])
            }
            StmtKind::NamedBarrier { id, threads: _, waits } => {
                all(&[UsesIndex(id), Signals]);
                all(waits.then_some(Blocks).as_slice());
            }
            StmtKind::Sync(Sync::ProxyFence(_) | Sync::StoreWait(_))
            | StmtKind::EarlierStoresWait(_)
            | StmtKind::CopyWait
            | StmtKind::CopyCommit => all(&[AwaitsHardware]),
            StmtKind::CopyGroupWait(_, arrived) => {
                all(&[AwaitsHardware]);
                for view in arrived {
                    all(&[Completes(view)]);
                }
            }
        }
    }

    /// What `pick` gives for each of its effects.
    pub fn effects<'a, T>(&'a self, pick: impl Fn(Effect<'a>) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        self.each_effect(&mut |effect| {
            if let Some(item) = pick(effect) {
                picked.push(item);
            }
        });
        picked
    }

    /// What `pick` gives for the first effect that it gives anything for.
    pub fn find_effect<'a, T>(&'a self, pick: impl Fn(Effect<'a>) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.each_effect(&mut |effect| {
            if found.is_none() {
                found = pick(effect);
            }
        });
        found
    }

    pub fn has_effect<'a>(&'a self, test: impl Fn(Effect<'a>) -> bool) -> bool {
        self.find_effect(|effect| test(effect).then_some(())).is_some()
    }

    /// The unit that it starts work on.
    pub fn async_unit(&self) -> Option<AsyncUnit> {
        self.find_effect(|effect| if let Effect::Starts(unit) = effect { Some(unit) } else { None })
    }

    pub fn is_tma(&self) -> bool {
        matches!(self.async_unit(), Some(AsyncUnit::TmaLoad | AsyncUnit::TmaStore))
    }

    /// The scalar values that it computes, apart from those that it gives to C++.
    pub fn exprs(&self) -> Vec<&Expr> {
        if matches!(self.kind, StmtKind::Raw(_)) {
            return Vec::new();
        }
        self.effects(|effect| if let Effect::Computes(value) = effect { Some(value) } else { None })
    }

    /// The views that it reads, with the elements in the values that it computes.
    pub fn reads(&self) -> Vec<&View> {
        let mut views = Vec::new();
        self.each_effect(&mut |effect| match effect {
            Effect::Computes(value) => views.append(&mut value.loads()),
            Effect::Reads(view) => views.push(view),
            _ => {}
        });
        views
    }

    /// The view that it writes.
    pub fn write(&self) -> Option<&View> {
        self.find_effect(|effect| if let Effect::Writes(view) = effect { Some(view) } else { None })
    }

    /// The buffer that it writes or fills.
    pub fn written_buffer(&self) -> Option<Id<Buffer>> {
        self.find_effect(|effect| match effect {
            Effect::Writes(view) => Some(view.buffer),
            Effect::Fills(buffer) => Some(buffer),
            _ => None,
        })
    }

    /// The views that C++ in it may write.
    pub fn raw_writes(&self) -> impl Iterator<Item = &View> {
        self.effects(|effect| if let Effect::MayWrite(view) = effect { Some(view) } else { None }).into_iter()
    }

    /// The buffers that it writes or fills, or that C++ in it may write.
    pub fn changed_buffers(&self) -> impl Iterator<Item = Id<Buffer>> {
        self.raw_writes().map(|view| view.buffer).chain(self.written_buffer())
    }

    /// The buffers that it reads or writes.
    pub fn buffers(&self) -> impl Iterator<Item = Id<Buffer>> {
        self.reads().into_iter().map(|view| view.buffer).chain(self.written_buffer())
    }

    /// The tiles whose registers it reads or writes.
    pub fn accumulators(&self) -> Vec<Id<Accumulator>> {
        let mut used = Vec::new();
        self.each_effect(&mut |effect| match effect {
            Effect::UsesTile(id) => used.push(id),
            Effect::Computes(value) => value.walk(&mut |part| {
                if let ExprKind::Register(id, _) = part.kind {
                    used.push(id);
                }
            }),
            _ => {}
        });
        used
    }

    /// The tile values that it reads or assigns to.
    pub fn tile_values(&self) -> Vec<Id<Tile>> {
        let mut used = Vec::new();
        self.each_effect(&mut |effect| match effect {
            Effect::UsesValue(id) => used.push(id),
            Effect::Computes(value) => value.walk(&mut |part| {
                if let ExprKind::Element(id) = part.kind {
                    used.push(id);
                }
            }),
            _ => {}
        });
        used
    }

    /// The mbarrier that it waits for, arrives at, or ties a copy to.
    pub fn mbarrier(&self) -> Option<&MBarrierRef> {
        self.find_effect(|effect| if let Effect::UsesMBarrier(own) = effect { Some(own) } else { None })
    }

    /// The variables that it brings into scope.
    pub fn definitions(&self) -> Vec<Variable> {
        self.effects(|effect| if let Effect::Defines(variable) = effect { Some(variable) } else { None })
    }

    /// The scalar or the buffer that it assigns to.
    pub fn target(&self) -> Option<Variable> {
        self.find_effect(|effect| match effect {
            Effect::Assigns(id) => Some(Variable::Scalar(id)),
            Effect::Writes(view) => Some(Variable::Buffer(view.buffer)),
            Effect::Fills(buffer) => Some(Variable::Buffer(buffer)),
            _ => None,
        })
    }

    /// The variables that decide what it computes and where it puts that.
    pub fn inputs(&self, tables: &Tables) -> Vec<Variable> {
        let mut used = Vec::new();
        self.each_effect(&mut |effect| match effect {
            Effect::Computes(value) => used.append(&mut value.variables(tables)),
            Effect::UsesIndex(index) => add_indices([index], &mut used),
            Effect::Reads(view) => {
                used.push(Variable::Buffer(view.buffer));
                add_indices(view.syms(), &mut used);
            }
            Effect::Writes(view) => add_indices(view.syms(), &mut used),
            Effect::UsesTile(id) => add_indices(tables.slot_of(id), &mut used),
            Effect::UsesMBarrier(own) => add_indices([&own.slot].into_iter().chain(&own.phase), &mut used),
            _ => {}
        });
        used
    }
}

fn padding_effects(padding: Option<&Padding>) -> Vec<Effect<'_>> {
    let Some(Padding { inside, value }) = padding else { return Vec::new() };
    [Effect::Computes(value)].into_iter().chain(inside.iter().flatten().map(Effect::UsesIndex)).collect()
}

fn add_indices<'a>(indices: impl IntoIterator<Item = &'a Sym>, used: &mut Vec<Variable>) {
    for index in indices {
        index.each_var(|var| used.push(Variable::Index(var)));
    }
}

impl Expr {
    /// The variables that its value depends on.
    pub fn variables(&self, tables: &Tables) -> Vec<Variable> {
        let mut used = Vec::new();
        self.walk(&mut |part| match &part.kind {
            ExprKind::Index(index) => add_indices([index], &mut used),
            ExprKind::Scalar(id) => used.push(Variable::Scalar(*id)),
            ExprKind::Register(id, register) => {
                add_indices(tables.slot_of(*id).into_iter().chain([register]), &mut used)
            }
            ExprKind::Load(view) => {
                used.push(Variable::Buffer(view.buffer));
                add_indices(view.syms(), &mut used);
            }
            ExprKind::Element(_) => {}
            // The walk comes to their operands.
            ExprKind::Int(_)
            | ExprKind::Float(_)
            | ExprKind::Unary(..)
            | ExprKind::Binary(..)
            | ExprKind::Select(_)
            | ExprKind::Convert(_)
            | ExprKind::BitCast(_)
            | ExprKind::Call(..) => {}
        });
        used
    }
}
