//! The polls and the waits that let a launch end after a failed guard. [`crate::analysis::cancellation`] says which
//! of them a launch needs, and why.

use super::{Entity, Lowerer};
use crate::analysis::cancellation::{PollScope, may_loop_for_ever};
use crate::base::sym::{Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::codegen::plan::Arg;
use crate::ir::{BinaryOp, Stmt, StmtKind, UnaryOp, flatten};

impl Lowerer<'_> {
    /// Makes a kernel that could loop for ever return at once, if the runtime has found that its arguments are spoiled.
    pub(super) fn skip_if_spoiled(&mut self) {
        if !may_loop_for_ever(self.launch, self.tables) {
            return;
        }
        self.declare_param(Arg::SkipFlag, Entity::SkipFlag, "const u32*".to_string(), "skip_flag");
        self.require(Section::Guards);
        let test = CExpr::prelude("is_skipped", [self.name(Entity::SkipFlag)]);
        self.lines.push(CStmt::If(test, vec![CStmt::Do(CExpr::literal("return"))], Vec::new()));
    }

    /// Defines the state of the polls and of the waiter, at the start of the kernel.
    pub(super) fn define_cancellation(&mut self) {
        let cancellation = self.cancellation;
        if !cancellation.is_needed() {
            return;
        }
        self.require(Section::Guards);
        self.require(Section::Cancellation);
        for (var, poll) in &cancellation.polls {
            let ty = match poll.scope {
                PollScope::Block { .. } | PollScope::Cluster { .. } => "u64",
                PollScope::Thread | PollScope::Grid { .. } => "u32",
            };
            self.define(Entity::Iterations(*var), "iterations", ty, CExpr::literal(0));
        }
        if cancellation.cancels_waits() {
            let has_tma_loads = cancellation.cancels_mbarriers
                && flatten(&self.launch.body)
                    .iter()
                    .any(|stmt| matches!(stmt.kind, StmtKind::TmaLoad { .. }));
            let ty = format!("croq::Waiter<{has_tma_loads}>");
            let waiter = CExpr::Call(ty.clone(), vec![self.name(Entity::Faults)]);
            self.define(Entity::Waiter, "waiter", ty, waiter);
        }
        if cancellation.words > 0 {
            self.define_words();
        }
    }

    /// Defines the pointer to the words in shared memory, and has the first thread clear them.
    fn define_words(&mut self) {
        let cancellation = self.cancellation;
        let offset = cancellation.shared_bytes(self.layout).start;
        let words = CExpr::prelude("shared_at<u64>", [CExpr::literal(offset)]);
        self.define(Entity::CancellationWords, "cancellation", "u64* const", words);

        let is_first = self.is_first_thread();
        let clear = CExpr::prelude(format_args!("clear_words<{}>", cancellation.words), [self.word(0)]);
        self.lines.push(CStmt::If(is_first, vec![CStmt::Do(clear)], Vec::new()));
        if cancellation.polls.values().any(|poll| matches!(poll.scope, PollScope::Cluster { .. })) {
            self.call("sync_cluster", []);
        } else {
            self.call_intrinsic("__syncthreads", []);
        }
    }

    fn word(&self, position: u32) -> CExpr {
        self.name(Entity::CancellationWords).advanced(position)
    }

    fn is_cancelled(&self) -> CExpr {
        CExpr::Field(self.name(Entity::Waiter).into(), "is_cancelled")
    }

    /// Starts an iteration of the loop over `var`. A loop that `is_never_empty` still runs its first iteration, since
    /// the passes may have relied on that.
    pub(super) fn poll_for_faults(&mut self, var: Var, is_never_empty: bool) {
        let Some(poll) = self.cancellation.polls.get(&var) else { return };
        let faults = self.name(Entity::Faults);
        let iterations = self.name(Entity::Iterations(var));
        let mut test = match poll.scope {
            PollScope::Thread => CExpr::prelude("thread_leaves", [faults, iterations]),
            PollScope::Block { word } => {
                CExpr::prelude("threads_leave", [faults, iterations, self.word(word)])
            }
            PollScope::Cluster { word } => {
                let verdict = CExpr::prelude("in_first_block", [self.word(word)]);
                CExpr::prelude("threads_leave", [faults, iterations, verdict])
            }
            PollScope::Grid { cell } => {
                CExpr::prelude("grid_leaves", [faults, iterations, self.name(Entity::Buffer(cell))])
            }
        };
        if is_never_empty {
            let is_later = self.name(Entity::Var(var)).binary(BinaryOp::Greater, CExpr::literal(0));
            test = is_later.binary(BinaryOp::And, test);
        }
        let mut leave = Vec::new();
        if poll.cancels {
            leave.push(CStmt::Assign(self.is_cancelled(), CExpr::literal(true)));
        }
        leave.push(CStmt::Do(CExpr::literal("break")));
        self.lines.push(CStmt::If(test, leave, Vec::new()));
    }

    /// The test that the thread has not been cancelled, if `stmt` needs one because it signals an mbarrier.
    pub(super) fn may_signal(&self, stmt: &Stmt) -> Option<CExpr> {
        let signals = matches!(stmt.kind, StmtKind::Trigger(_) | StmtKind::TmaLoad { .. });
        (signals && self.cancellation.cancels_mbarriers)
            .then(|| CExpr::Unary(UnaryOp::Not, self.is_cancelled().into()))
    }

    pub(super) fn wait_for_phase(&mut self, mbarrier: CExpr, parity: CExpr) {
        if self.cancellation.cancels_mbarriers {
            self.call_waiter("wait", vec![mbarrier, parity]);
        } else {
            self.call("wait", [mbarrier, parity]);
        }
    }

    /// Lowers `__bar_sync`, or `__bar_arrive` if `waits` is false.
    pub(super) fn named_barrier(&mut self, id: &Sym, threads: u32, waits: bool) {
        let id = self.index(id);
        let threads = CExpr::literal(threads);
        match self.cancellation.named_barriers {
            Some(word) => {
                self.call_waiter("barrier", vec![self.word(word), id, threads, CExpr::literal(waits)])
            }
            None if waits => self.call("sync_named", [id, threads]),
            None => self.call("arrive_named", [id, threads]),
        }
    }

    fn call_waiter(&mut self, method: &'static str, args: Vec<CExpr>) {
        self.lines.push(CStmt::Do(self.name(Entity::Waiter).method(method, args)));
    }
}
