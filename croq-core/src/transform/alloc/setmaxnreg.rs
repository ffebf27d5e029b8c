//! Hands the registers of a warpgroup that only issues loads to the warpgroups that hold accumulators.
//!
//! ptxas needs the two sides to stay separate to the end. So from the statement that holds the partitions on, each side gets its own copy
//! of the code, without the statements that its threads never reach.
//!
//! ```text
//! for wave < n {                        if warpgroup == 0 {
//!   partition role == 0 { A }             setmaxnreg.dec 40
//!   partition role > 0 { B }     =>       for wave < n { partition role == 0 { A } }
//! }                                     } else {
//!                                         setmaxnreg.inc 232
//!                                         for wave < n { partition role > 0 { B } }
//!                                       }
//! ```
//!
//! ptxas can fail the build if the producer needs more registers than it keeps, so only small code may be on its side.
//!
//! A target without `setmaxnreg` gets only the two copies. Otherwise the addresses that the producer works out ahead of the
//! loop would stay in the registers of the others too.

use std::ops::Range;

use crate::analysis::dependence::{Blocker, Dependence};
use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym};
use crate::ir::{
    AsyncUnit, Barrier, BinaryOp, Branch, Effect, Expr, Jump, Launch, Level, REGISTER_STEP, RegisterChange,
    Stmt, StmtKind, Tables, Threads, flatten, rewrite,
};
use crate::target::{Feature, Target};
use crate::transform::Context;

/// The registers that a thread needs besides its accumulators, and all that a producer needs.
const WORKING_REGISTERS: u32 = 40;
/// A `local` buffer of up to this many elements takes no more registers than a few scalars do.
const MAX_SMALL_ELEMENTS: u64 = 8;
const WARPGROUP: u32 = 128;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let Some(start) = launch.body.iter().position(has_partition) else { return Ok(()) };
    if !would_gain(launch, context.tables) {
        return Ok(());
    }
    // The barrier before a cluster's blocks exit stays common.
    let end = launch.body.iter().rposition(|stmt| matches!(stmt.kind, StmtKind::ClusterExit { .. }));
    let copied = start..end.unwrap_or(launch.body.len()).max(start);
    let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
    let moves_registers = context.options.target.has(Feature::SetMaxNReg);
    match find_producer(launch, &copied, &dependence, &context.options.target) {
        Ok(Some(producer)) => {
            let counts = moves_registers.then(|| register_counts(launch));
            separate(launch, copied, producer, counts, context.tables)
        }
        Err(blocker) if moves_registers => {
            context.remarks.push(blocker.remark("the producer's registers do not go to the other warpgroups"))
        }
        Ok(None) | Err(_) => {}
    }
    Ok(())
}

fn has_partition(stmt: &Stmt) -> bool {
    flatten(std::slice::from_ref(stmt)).into_iter().any(Stmt::is_partition)
}

/// The registers of each thread that the tile takes, if `stmt` declares one.
fn tile_registers(stmt: &Stmt, tables: &Tables) -> u32 {
    let StmtKind::DeclareAccumulator(id) = stmt.kind else { return 0 };
    let accumulator = &tables.accumulators[id];
    let elements = accumulator
        .registers
        .map(|registers| registers.count)
        .or(accumulator.tile.map(|tile| tile.per_thread()));
    let (Some(elements), Some(element)) = (elements, accumulator.element) else { return 0 };
    elements * element.bytes() / 4 * accumulator.slots.max(1)
}

/// Whether the launch has warpgroups that multiply and are short of registers, and leaves their number to the compiler.
fn would_gain(launch: &Launch, tables: &Tables) -> bool {
    let stmts = flatten(&launch.body);
    let limits = launch.limits;
    let is_manual = limits.most_threads.is_some()
        || limits.registers.is_some()
        || limits.blocks_per_multiprocessor.is_some_and(|blocks| blocks > 1)
        || stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::SetRegisterCount(..)));
    let needed =
        stmts.iter().map(|stmt| tile_registers(stmt, tables)).fold(WORKING_REGISTERS, u32::saturating_add);
    // `mma.sync` also needs registers for its operands and their addresses, and runs faster the more it can load ahead.
    let loads_operands = stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::MmaInSteps { .. }));
    !is_manual
        && launch.threads >= 3 * WARPGROUP
        && launch.threads.is_multiple_of(WARPGROUP)
        && (loads_operands || needed >= limits.most_registers(launch.threads))
        && stmts.iter().any(|stmt| stmt.is_warpgroup_multiply())
}

fn declares_large_buffer(stmt: &Stmt, tables: &Tables) -> bool {
    let StmtKind::DeclareLocal(id) = stmt.kind else { return false };
    let buffer = &tables.buffers[id];
    buffer.elements().saturating_mul(buffer.slots.into()) > MAX_SMALL_ELEMENTS
}

fn uses_tiles(stmt: &Stmt) -> bool {
    !stmt.accumulators().is_empty()
        || stmt.has_effect(|effect| matches!(effect, Effect::DefinesTile(_) | Effect::DefinesFragment(_)))
}

/// The one warpgroup that can give up its registers for the statements in `copied`. It is `None` if all of them multiply.
fn find_producer(
    launch: &Launch,
    copied: &Range<usize>,
    dependence: &Dependence<'_>,
    target: &Target,
) -> std::result::Result<Option<Threads>, Blocker> {
    let moves_registers = target.has(Feature::SetMaxNReg);
    let stmts = flatten(&launch.body[copied.clone()]);
    let mut producers = Vec::new();
    let mut first_blocker = None;
    for warpgroup in Threads::range(0..launch.threads).groups(Level::Warpgroup) {
        let executed: Vec<&Stmt> =
            stmts.iter().copied().filter(|stmt| stmt.exec.executing.meets(warpgroup)).collect();
        if executed.iter().any(|stmt| stmt.is_warpgroup_multiply()) {
            continue;
        }
        let check = |stmt: &&Stmt| -> std::result::Result<(), Blocker> {
            // A producer that keeps its registers has enough of them for a copy.
            let is_own_copy =
                matches!(stmt.kind, StmtKind::Copy { .. }) && stmt.exec.active.is_within(warpgroup);
            if is_own_copy && !moves_registers {
                Ok(())
            } else {
                check_producer_statement(stmt, warpgroup, dependence)
            }
        };
        match executed.iter().try_for_each(check) {
            Ok(()) => producers.push(warpgroup),
            Err(blocker) => _ = first_blocker.get_or_insert(blocker),
        }
    }
    match producers[..] {
        [] => first_blocker.map_or(Ok(None), Err),
        [producer] => check_rest(launch, copied.start, dependence).map(|()| Some(producer)),
        _ => Err(Blocker::new(
            &launch.body[copied.start],
            "several warpgroups here hold no accumulators",
            "issue all the loads from one warpgroup, or move the registers yourself with `setreg`",
        )),
    }
}

/// Checks that `stmt` needs few registers, and works in a copy of the code that only `producer` runs.
fn check_producer_statement(
    stmt: &Stmt,
    producer: Threads,
    dependence: &Dependence<'_>,
) -> std::result::Result<(), Blocker> {
    const MOVE_IT: &str =
        "move it into a consumer's `inthreads.async`, or move the registers yourself with `setreg`";
    if let Some(behaviour) = dependence.cpp_behaviour(stmt) {
        if let Some(word) = &behaviour.opaque_word {
            return Err(Blocker { help: MOVE_IT, ..Blocker::cpp(stmt, word) });
        }
        if !behaviour.is_small() || behaviour.jumps {
            return Err(Blocker::new(
                stmt,
                "the producer runs this C++, which may need many registers",
                MOVE_IT,
            ));
        }
    }
    let is_large = uses_tiles(stmt)
        || declares_large_buffer(stmt, dependence.tables)
        || stmt.async_unit() == Some(AsyncUnit::TmaStore);
    // Each copy would count its threads from its own first one, or have a result that only the other copy computes.
    let needs_one_copy = stmt.has_effect(|effect| matches!(effect, Effect::SharesWork))
        || (stmt.atomic().is_some() && !stmt.exec.active.is_within(producer))
        || matches!(stmt.kind, StmtKind::Jump(Jump::Exit));
    if is_large || needs_one_copy {
        return Err(Blocker::new(stmt, "the producer takes part in this", MOVE_IT));
    }
    Ok(())
}

/// Checks the C++ of the launch, and the statements before position `start`, where the warpgroups part.
fn check_rest(
    launch: &Launch,
    start: usize,
    dependence: &Dependence<'_>,
) -> std::result::Result<(), Blocker> {
    for stmt in flatten(&launch.body) {
        if dependence.cpp_behaviour(stmt).is_some_and(|behaviour| behaviour.constrains_registers) {
            let reason = "this C++ sets the number of registers, or calls a function that is not inlined";
            return Err(Blocker::new(stmt, reason, "use `setreg`, and remove `__noinline__`"));
        }
    }
    for stmt in flatten(&launch.body[..start]) {
        // A producer that has exited gives nothing back.
        let exits_alone = matches!(stmt.kind, StmtKind::Jump(Jump::Exit))
            && (stmt.exec.uniform < Level::Block || stmt.exec.active.count() < launch.threads);
        if exits_alone || dependence.cpp_behaviour(stmt).is_some_and(|behaviour| behaviour.jumps) {
            return Err(Blocker::new(
                stmt,
                "some threads may exit here, before the roles start",
                "exit with all the threads of a block",
            ));
        }
        if matches!(stmt.kind, StmtKind::DeclareAccumulator(_))
            || declares_large_buffer(stmt, dependence.tables)
        {
            let reason = "the producer holds this too, since it is declared before the roles";
            return Err(Blocker::new(stmt, reason, "declare it inside the role that uses it"));
        }
    }
    Ok(())
}

/// The registers of each thread once the producer has given up what it can spare.
#[derive(Clone, Copy)]
struct RegisterCounts {
    producer: u32,
    others: u32,
}

fn register_counts(launch: &Launch) -> RegisterCounts {
    let threads = launch.threads;
    let warpgroups = threads / WARPGROUP;
    let on_entry = launch.limits.most_registers(threads);
    let pool = on_entry * warpgroups;
    let raised =
        (pool - (WORKING_REGISTERS - REGISTER_STEP)) / (warpgroups - 1) / REGISTER_STEP * REGISTER_STEP;
    RegisterCounts { producer: (pool - raised * (warpgroups - 1)).min(on_entry), others: raised }
}

/// Gives the `producer` and the other warpgroups each their own copy of the statements in `copied`.
fn separate(
    launch: &mut Launch,
    copied: Range<usize>,
    producer: Threads,
    counts: Option<RegisterCounts>,
    tables: &mut Tables,
) {
    let threads = launch.threads;
    let warpgroups = threads / WARPGROUP;
    let start = copied.start;
    let common: Vec<Stmt> = launch.body.drain(copied).collect();
    let lower = counts.map(|counts| StmtKind::SetRegisterCount(RegisterChange::Decrease, counts.producer));
    let raise = counts.map(|counts| StmtKind::SetRegisterCount(RegisterChange::Increase, counts.others));
    let then = copy_for(producer, lower, &common, threads);
    let otherwise = copy_for(Threads::range(0..threads) - producer, raise, &common, threads);
    let origin = Origin::Thread { stride: WARPGROUP, count: warpgroups };
    let index = tables.ranges.counter("warpgroup", origin, &warpgroups.into());
    let test = Expr::test(Sym::from(index), BinaryOp::Equal, Sym::from(producer.first() / WARPGROUP));
    let body = vec![common[0].sibling(StmtKind::If { test, kind: Branch::If, then, otherwise })];
    let level = StmtKind::Parallel { level: Level::Warpgroup, vars: vec![index], threads, body };
    launch.body.insert(start, common[0].sibling(level));
}

/// `first`, and then what the threads of `side` do of `common`.
fn copy_for(side: Threads, first: Option<StmtKind>, common: &[Stmt], block_threads: u32) -> Vec<Stmt> {
    let mut copy = [first.map(|kind| common[0].sibling(kind)).as_slice(), common].concat();
    rewrite(&mut copy, &mut |mut stmt| {
        stmt.exec.active = stmt.exec.active & side;
        stmt.exec.executing = stmt.exec.executing & side;
        // All threads must come to the same `__syncthreads`, but they may come to its hardware barrier from anywhere.
        if matches!(stmt.kind, StmtKind::Barrier(Barrier::Block)) {
            stmt.kind =
                StmtKind::Barrier(Barrier::Named { level: Level::Block, base: 0, threads: block_threads });
        }
        let bodies = stmt.bodies();
        let is_idle = match bodies.is_empty() {
            true => stmt.exec.executing.is_empty() && stmt.definitions().is_empty(),
            false => bodies.iter().all(|body| body.is_empty()),
        };
        if is_idle || stmt.exec.active.is_empty() { Vec::new() } else { vec![stmt] }
    });
    copy
}
