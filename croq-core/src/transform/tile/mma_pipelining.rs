//! Keeps the tensor cores busy in a loop that only prefetches operands and multiplies them with `mma.sync`.
//!
//! Each step along K loads the fragments of the next before it multiplies its own. The wait and the barrier of the next
//! iteration therefore come before the last multiply, which then covers the loads after them.
//!
//! ```text
//!                                           wait; barrier; fragment f = s[0][0]
//! for k < n {                               for k < n {
//!   wait; barrier                             for step < 3 {
//!   copy ..                                     fragment next = s[k % 3][step + 1]
//!   for step < 4 {                    =>        mma.sync sum += f; f = next
//!     fragment f = s[k % 3][step]               if step == 0 { copy .. }
//!     mma.sync sum += f                       }
//!   }                                         wait; barrier; fragment next = s[(k + 1) % 3][0]
//! }                                           mma.sync sum += f; f = next
//!                                           }
//! ```

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    BinaryOp, Branch, Expr, Fragment, Id, Launch, Stmt, StmtKind, Tables, Unroll, View, WARP, rewrite,
};
use crate::transform::Context;

/// What a thread needs for addresses and counters, beside its sums and its fragments.
const SPARE_REGISTERS: u32 = 48;

/// The body of such a loop.
struct Iteration<'a> {
    var: Var,
    /// The wait for its stage, and the barrier after that.
    arrival: &'a [Stmt],
    copies: &'a [Stmt],
    commit: &'a Stmt,
    /// The index of the steps along K, and their number.
    steps: (Var, i128),
    operands: [Operand<'a>; 2],
    multiply: &'a Stmt,
}

/// A fragment, and what each step loads into it.
struct Operand<'a> {
    fragment: Id<Fragment>,
    source: &'a View,
    load: &'a Stmt,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let most_registers = launch.limits.most_registers(launch.threads);
    rewrite(&mut launch.body, &mut |mut stmt| {
        let StmtKind::Loop { var, body, .. } = &mut stmt.kind else { return vec![stmt] };
        let Some(iteration) = Iteration::of(*var, body, context.tables) else { return vec![stmt] };
        if iteration.registers(context.tables) + SPARE_REGISTERS > most_registers {
            let message = "each step waits for its own operands, because a thread has too few registers for the next ones";
            context.remarks.push(Diagnostic::new(iteration.multiply.span, message));
            return vec![stmt];
        }
        let mut before = iteration.arrival.to_vec();
        for operand in &iteration.operands {
            before.push(iteration.load(operand, operand.fragment, [0.into(), 0.into()], context.tables));
        }
        *body = iteration.rotated(context.tables);
        before.into_iter().chain([stmt]).collect()
    });
    Ok(())
}

impl<'a> Operand<'a> {
    /// What `load` loads, if that has been filled for the iteration after the last of the loop over `var` too.
    fn of(load: &'a Stmt, var: Var, tables: &Tables) -> Option<Operand<'a>> {
        let StmtKind::MmaLoad(fragment, source) = &load.kind else { return None };
        let varies = source.syms().any(|sym| sym.mentions(&mut |other| other == var));
        let buffer = &tables.buffers[source.buffer];
        (buffer.is_prefetched || (buffer.is_staging && !varies)).then_some(Operand {
            fragment: *fragment,
            source,
            load,
        })
    }
}

impl<'a> Iteration<'a> {
    fn of(var: Var, body: &'a [Stmt], tables: &Tables) -> Option<Iteration<'a>> {
        let [wait, barrier, copies @ .., commit, last] = body else { return None };
        let is_prefetch = |stmt: &Stmt| -> bool {
            stmt.written_buffer().is_some_and(|id| tables.buffers[id].is_prefetched)
        };
        let (StmtKind::CopyGroupWait(..), StmtKind::Barrier(_), StmtKind::CopyCommit) =
            (&wait.kind, &barrier.kind, &commit.kind)
        else {
            return None;
        };
        let StmtKind::Loop { var: step, bound: Some(bound), body: of_step, .. } = &last.kind else {
            return None;
        };
        let [load_a, load_b, multiply] = &of_step[..] else { return None };
        let StmtKind::MmaSync { operands: fragments, sparse_metadata: None, .. } = multiply.kind else {
            return None;
        };
        let operands = [Operand::of(load_a, var, tables)?, Operand::of(load_b, var, tables)?];
        let steps = (*step, bound.constant().filter(|&count| count > 1)?);
        let is_plain = copies.iter().all(is_prefetch)
            && fragments == operands.each_ref().map(|operand| operand.fragment);
        is_plain.then_some(Iteration { var, arrival: &body[..2], copies, commit, steps, operands, multiply })
    }

    /// The registers of a thread's sums, and of two sets of fragments.
    fn registers(&self, tables: &Tables) -> u32 {
        let tiles =
            self.multiply.accumulators().into_iter().filter_map(|id| tables.accumulators[id].registers);
        let of_fragment = |operand: &Operand<'_>| -> u32 {
            let Fragment { shape: [rows, columns], element, .. } = &tables.fragments[operand.fragment];
            rows * columns * element.bytes() / (4 * WARP)
        };
        tiles.map(|registers| registers.count).sum::<u32>()
            + 2 * self.operands.iter().map(of_fragment).sum::<u32>()
    }

    /// Declares `fragment` as what `operand` is in one step of one iteration.
    fn load(
        &self,
        operand: &Operand<'_>,
        fragment: Id<Fragment>,
        [iteration, step]: [Sym; 2],
        tables: &Tables,
    ) -> Stmt {
        let mut source =
            operand.source.with_syms(&|sym| sym.with(self.var, &iteration).with(self.steps.0, &step));
        // In a loop with no more iterations than stages, the slot is the plain index.
        source.slot = tables.ranges.rem(&source.slot, &tables.buffers[source.buffer].slots.into());
        Stmt { kind: StmtKind::MmaLoad(fragment, source), ..operand.load.clone() }
    }

    /// Multiplies the fragments, and replaces them by those of the `next` iteration and step.
    fn step(&self, next: [Sym; 2], tables: &mut Tables) -> Vec<Stmt> {
        let mut loads = Vec::new();
        let mut moves = Vec::new();
        for operand in &self.operands {
            let own = &tables.fragments[operand.fragment];
            let later =
                tables.fragments.alloc(Fragment { name: format!("next_{}", own.name), ..own.clone() });
            loads.push(self.load(operand, later, next.clone(), tables));
            moves.push(operand.load.sibling(StmtKind::MoveFragment([operand.fragment, later])));
        }
        [loads, vec![self.multiply.clone()], moves].concat()
    }

    fn rotated(&self, tables: &mut Tables) -> Vec<Stmt> {
        let earlier_steps = Sym::from(self.steps.1 - 1);
        let step = tables.ranges.counter("step", Origin::Loop, &earlier_steps);
        let mut body = self.step([self.var.into(), Sym::from(step) + 1], tables);
        // The copies are spread over the steps, unless the wait at the end of these is for them.
        let copying_steps =
            if matches!(self.arrival[0].kind, StmtKind::CopyGroupWait(0, _)) { 1 } else { self.steps.1 - 1 };
        for (number, copy) in (0..).zip(self.copies) {
            let test = Expr::test(Sym::from(step), BinaryOp::Equal, Sym::from(number % copying_steps));
            body.push(copy.sibling(StmtKind::If {
                test,
                kind: Branch::If,
                then: vec![copy.clone()],
                otherwise: Vec::new(),
            }));
        }
        let steps = StmtKind::Loop { var: step, bound: Some(earlier_steps), unroll: Unroll::Fully, body };
        let last = self.step([Sym::from(self.var) + 1, 0.into()], tables);
        [vec![self.commit.sibling(steps), self.commit.clone()], self.arrival.to_vec(), last].concat()
    }
}
