//! The statements of a launch, and how to walk them.

use std::ops::Range;

use super::{
    Accumulator, AsyncCopy, AtomicOp, Buffer, CheckKind, Collective, Eviction, ExecInfo, Expr, ExprKind,
    FenceScope, Fragment, FutureGroup, FutureOp, Id, Jump, LaneOp, Level, MBarrier, MBarrierRef, Mma,
    Multicast, ReduceOp, RegisterChange, RegisterOperand, Scalar, Space, Threads, Tile, TileAccess, TileOp,
    Unroll, View,
};
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};

#[derive(Clone, Debug)]
pub(crate) struct Stmt {
    pub kind: StmtKind,
    pub exec: ExecInfo,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum StmtKind {
    Block(Vec<Stmt>),
    Let(Var, Expr),
    Declare(Id<Scalar>, Expr),
    Assign(Id<Scalar>, Expr),
    /// Records a fault unless the test holds. The two values fill `{0}` and `{1}` in the message.
    Check {
        kind: CheckKind,
        test: Expr,
        message: String,
        values: [Sym; 2],
        /// How to mend the program, if the message does not imply that.
        help: Option<&'static str>,
    },
    Store(View, Expr),
    DeclareLocal(Id<Buffer>),
    /// These bytes of shared memory pass from one buffer to another.
    Renew(Range<u32>),
    /// Sets every element of these slots.
    Fill(Id<Buffer>, Range<u32>, Expr),
    If {
        test: Expr,
        kind: Branch,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Counts `var` from 0 to below `bound`. With no bound, only a jump ends the loop.
    Loop {
        var: Var,
        bound: Option<Sym>,
        unroll: Unroll,
        body: Vec<Stmt>,
    },
    Jump(Jump),
    Raw(Raw),
    /// Updates one element atomically, and declares `old` as the value that it had.
    Atomic {
        old: Id<Scalar>,
        element: View,
        op: AtomicOp,
        operands: Vec<Expr>,
    },
    /// The threads in each instance of `level` combine or exchange their operands, and declare `result`. After the pass
    /// `collectives`, the level is a warp.
    Collective {
        result: Id<Scalar>,
        op: Collective,
        level: Level,
        operands: Vec<Expr>,
    },
    /// A `printf` format, and its values.
    Print(String, Vec<Expr>),
    /// A level inside a block, which occupies its first `threads` threads.
    Parallel {
        level: Level,
        vars: Vec<Var>,
        threads: u32,
        body: Vec<Stmt>,
    },
    /// A copy by threads. It covers the destination, and writes zero where the source has no element. With an
    /// mbarrier, it may run on until the current phase of that completes.
    Copy {
        source: View,
        destination: View,
        padding: Option<Padding>,
        mbarrier: Option<MBarrierRef>,
    },
    AsyncCopy(Box<AsyncCopy>),
    /// Starts a load whose bytes count towards the current phase of an mbarrier.
    TmaLoad {
        source: View,
        destination: View,
        mbarrier: MBarrierRef,
        eviction: Option<Eviction>,
        multicast: Option<Multicast>,
    },
    /// Starts a store, which [`Sync::StoreWait`] completes.
    TmaStore {
        source: View,
        destination: View,
    },
    /// Waits for a phase of an mbarrier. If that implements a future, the view is what the copy has written by
    /// then.
    Wait(MBarrierRef, Option<View>),
    Trigger(MBarrierRef),
    /// Sets up an mbarrier that is declared in a loop as it was at the start of the launch.
    RenewMBarrier {
        mbarrier: Id<MBarrier>,
        /// Other blocks signal it too.
        is_cluster_wide: bool,
    },
    /// An operation on dynamic futures. The pass `lower_futures` replaces it.
    Future(Id<FutureGroup>, FutureOp),
    /// An operation on tile values. The pass `lower_tiles` replaces it.
    Tile(Box<TileOp>),
    /// In a map, sets the element of a tile at the present position.
    SetElement(Id<Tile>, Expr),
    /// Reads the elements that exist. The other registers stay as they are.
    LoadTile(Box<TileAccess>),
    /// Writes the elements that exist, each from the first of its replicas.
    StoreTile(Box<TileAccess>),
    /// Reads a run of neighbours into this thread's registers from the given one on. Each element is guarded.
    LoadRun(Id<Accumulator>, Sym, View),
    Lanes(Id<Accumulator>, LaneOp),
    /// Declares a scalar as the one register of a tile, which all the threads that hold it agree on.
    TakeNumber(Id<Scalar>, Id<Accumulator>),
    DeclareAccumulator(Id<Accumulator>),
    MmaFill(Id<Accumulator>, Expr),
    MmaLoad(Id<Fragment>, View),
    /// Sets the first fragment to the second, which has the same shape and role.
    MoveFragment([Id<Fragment>; 2]),
    /// Takes an operand from a `frag`.
    MmaTake(Id<Fragment>, Id<Accumulator>),
    SetRegister(Id<Accumulator>, Sym, Expr),
    /// The next statement has each thread work on its own elements of this tile. The pass `tiles` removes it.
    OnTile(Id<Accumulator>),
    /// The four lanes that hold one row of a vector, or of each vector of an array, combine their registers.
    ShareRow(Id<Accumulator>, Sym, Sharing),
    /// Reduces each row of the tile `source` into `vector`.
    Reduce {
        op: ReduceOp,
        vector: Id<Accumulator>,
        source: Id<Accumulator>,
    },
    Mma(Box<Mma>),
    MmaSync {
        accumulator: Id<Accumulator>,
        operands: [Id<Fragment>; 2],
        sparse_metadata: Option<Id<Fragment>>,
    },
    /// A warpgroup's multiply by `mma.sync`, in which each warp computes its own rows. The operands in shared memory
    /// pass through their fragments one piece at a time, so that they take few registers.
    MmaInSteps {
        accumulator: Id<Accumulator>,
        fragments: [Id<Fragment>; 2],
        /// A and B, or B alone if all of A is in its fragment already.
        operands: Vec<View>,
        sparse_metadata: Option<Id<Fragment>>,
    },
    /// With a `register_operand`, A is in registers, and `operands` is B alone.
    Wgmma {
        accumulator: Id<Accumulator>,
        register_operand: Option<RegisterOperand>,
        sparse_metadata: Option<Id<Fragment>>,
        operands: Vec<View>,
        transposed: [bool; 2],
        /// Where this is 0, the products replace the sums.
        scale_d: Option<Sym>,
    },
    /// Stores a tile. The view takes as many columns as it has, from the given column on.
    MmaStore(Id<Accumulator>, View, Sym),
    /// Converts each element of the second tile into the first.
    ConvertTile([Id<Accumulator>; 2]),
    /// `mma.commit`: it ends a group of WGMMAs.
    MmaCommit,
    /// WGMMAs on these accumulators, issued back to back.
    WgmmaGroup(Vec<Id<Accumulator>>, Vec<Stmt>),
    /// Waits for all but this many groups, which frees these accumulators.
    WgmmaWait(u32, Vec<Id<Accumulator>>),
    /// Waits until all but this many of the thread's TMA stores have read their tiles.
    EarlierStoresWait(u32),
    /// This warpgroup gives registers back or takes more, until each thread has this many.
    SetRegisterCount(RegisterChange, u32),
    Sync(Sync),
    /// What a [`Sync::Barrier`] becomes.
    Barrier(Barrier),
    /// `__bar_sync`, or with `waits` false, `__bar_arrive`.
    NamedBarrier {
        id: Sym,
        threads: u32,
        waits: bool,
    },
    /// All the threads of a cluster meet.
    ClusterBarrier,
    /// All the threads of a cluster meet before they exit.
    ClusterExit {
        /// Their earlier accesses are complete by then. A signal that is still on its way to a block that has exited is a fault.
        is_ordered: bool,
    },
    /// Waits until the kernels before a dependent launch have ended. A thread may do so more than once.
    FollowEarlierLaunches,
    /// All the threads of a cooperative launch meet, by counting in this cell.
    GridBarrier(Id<Buffer>),
    /// Orders this thread's accesses as the other threads in the scope see them.
    Fence(FenceScope),
    /// Waits for this thread's part of the copies from global to shared memory before it.
    CopyWait,
    /// Ends a group of this thread's copies into buffers that are prefetched.
    CopyCommit,
    /// Waits for all but this many of the thread's groups, which completes its part of these views.
    CopyGroupWait(u32, Vec<View>),
}

/// What each of the four lanes of a row has after a [`StmtKind::ShareRow`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// The first keeps its value and the others have zero, so that their sum is the row's value.
    Split,
    Sum,
    Max,
    Min,
    /// The value of this one of them.
    From(Sym),
}

/// C++ that every active thread runs.
#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub parts: Vec<RawPart>,
    /// Declared as the value of the C++, which is then an expression and a semicolon.
    pub result: Option<Id<Scalar>>,
}

impl Raw {
    /// The scalars that it is given by name, and so may take by reference.
    pub fn scalars(&self) -> impl Iterator<Item = Id<Scalar>> {
        self.parts.iter().filter_map(|part| match part {
            RawPart::Value(Expr { kind: ExprKind::Scalar(id), .. }) => Some(*id),
            _ => None,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum RawPart {
    Text(String),
    Value(Expr),
    /// A pointer to this thread's elements of a tile.
    Registers(Id<Accumulator>),
    /// The C++ is trusted to stay inside the view.
    Pointer {
        view: View,
        is_written: bool,
    },
}

/// What a copy writes outside a range of indices on each axis.
#[derive(Clone, Debug)]
pub(crate) struct Padding {
    pub inside: Vec<[Sym; 2]>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Barrier {
    Block,
    /// These lanes of each warp.
    Warp(u32),
    /// Instance `n` of `level` meets at hardware barrier `base + n`.
    Named {
        level: Level,
        base: i32,
        threads: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branch {
    If,
    InThreads,
    InThreadsAsync,
    /// Only a predicate, with no other arm: what it declares stays in scope after it.
    Predicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sync {
    /// The active threads in each instance of the level meet.
    Barrier(Level),
    /// Makes this thread's ordinary writes to a space visible to TMA and WGMMA.
    ProxyFence(Space),
    /// Waits until this thread's TMA stores are done with their side in this space.
    StoreWait(Space),
}

impl Stmt {
    pub fn new(kind: StmtKind, span: Span) -> Stmt {
        Stmt { kind, exec: ExecInfo::new(Threads::default(), Level::Block), span }
    }

    /// A statement to stand next to this one, for all the threads that reach it.
    pub fn sibling(&self, kind: StmtKind) -> Stmt {
        Stmt {
            kind,
            exec: ExecInfo { executing: self.exec.active, scope: Level::Thread, election: None, ..self.exec },
            span: self.span,
        }
    }

    pub fn bodies(&self) -> Vec<&[Stmt]> {
        use StmtKind::*;
        match &self.kind {
            Block(body) | Loop { body, .. } | Parallel { body, .. } | WgmmaGroup(_, body) => vec![body],
            If { then, otherwise, .. } => vec![then, otherwise],
            Tile(op) => {
                if let TileOp::Map(map) = &**op {
                    vec![&map.body]
                } else {
                    Vec::new()
                }
            }
            _ => Vec::new(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Stmt>> {
        use StmtKind::*;
        match &mut self.kind {
            Block(body) | Loop { body, .. } | Parallel { body, .. } | WgmmaGroup(_, body) => vec![body],
            If { then, otherwise, .. } => vec![then, otherwise],
            Tile(op) => {
                if let TileOp::Map(map) = &mut **op {
                    vec![&mut map.body]
                } else {
                    Vec::new()
                }
            }
            _ => Vec::new(),
        }
    }

    pub fn tile_op(&self) -> Option<&TileOp> {
        if let StmtKind::Tile(op) = &self.kind { Some(op) } else { None }
    }

    /// What holds for the statements after it, as a condition and its truth: `if (c) break;` gives
    /// `c` as false.
    pub fn aftermath(&self) -> Option<(&Expr, bool)> {
        let StmtKind::If { test, then, otherwise, .. } = &self.kind else { return None };
        let leaves =
            |arm: &[Stmt]| -> bool { arm.last().is_some_and(|last| matches!(last.kind, StmtKind::Jump(_))) };
        (leaves(then) || leaves(otherwise)).then(|| (test, !leaves(then)))
    }

    pub fn is_wgmma(&self) -> bool {
        matches!(self.kind, StmtKind::Wgmma { .. })
    }

    /// Whether it is the multiply of a warpgroup, with whichever instructions the target has.
    pub fn is_warpgroup_multiply(&self) -> bool {
        matches!(self.kind, StmtKind::Wgmma { .. } | StmtKind::MmaInSteps { .. })
    }

    /// Whether it is an `inthreads.async`, whose threads run apart from the others.
    pub fn is_partition(&self) -> bool {
        matches!(self.kind, StmtKind::If { kind: Branch::InThreadsAsync, .. })
    }

    /// The tile that a WGMMA reads as its operand A.
    pub fn operand_tile(&self) -> Option<Id<Accumulator>> {
        if let StmtKind::Wgmma { register_operand: Some(RegisterOperand::Tile(id)), .. } = self.kind {
            Some(id)
        } else {
            None
        }
    }

    /// Whether it is an atomic that leaves its element as it is, such as adding 0.
    pub fn only_reads_atomically(&self) -> bool {
        let Some((AtomicOp::Add | AtomicOp::Sub | AtomicOp::Or | AtomicOp::Xor, [operand])) = self.atomic()
        else {
            return false;
        };
        operand.integer() == Some(0)
    }

    /// The operation and the operands of an atomic.
    pub fn atomic(&self) -> Option<(AtomicOp, &[Expr])> {
        match &self.kind {
            StmtKind::Atomic { op, operands, .. } => Some((*op, operands)),
            _ => None,
        }
    }
}

/// Every statement of `body` and of the bodies inside it, in source order.
pub(crate) fn flatten(body: &[Stmt]) -> Vec<&Stmt> {
    fn visit<'a>(body: &'a [Stmt], all: &mut Vec<&'a Stmt>) {
        for stmt in body {
            all.push(stmt);
            for body in stmt.bodies() {
                visit(body, all);
            }
        }
    }
    let mut all = Vec::new();
    visit(body, &mut all);
    all
}

/// Replaces each statement that [`flatten`] lists by those that `replace` gives for it.
pub(crate) fn rewrite(body: &mut Vec<Stmt>, replace: &mut dyn FnMut(Stmt) -> Vec<Stmt>) {
    for mut stmt in std::mem::take(body) {
        for inner in stmt.bodies_mut() {
            rewrite(inner, replace);
        }
        body.extend(replace(stmt));
    }
}

/// Visits the statements that [`flatten`] lists.
pub(crate) fn walk_mut(body: &mut [Stmt], visit: &mut dyn FnMut(&mut Stmt)) {
    for stmt in body {
        visit(stmt);
        for body in stmt.bodies_mut() {
            walk_mut(body, visit);
        }
    }
}
