//! Proves that a consumer can release a stage of a ring one iteration late without a deadlock.
//!
//! ```text
//! for j < n {                           for k < n {
//!   wait empty[j % 3]                     wait full[k % 3]
//!   tma.load .. completing full[j % 3]    wgmma ..
//!   arrive full[j % 3]                    arrive empty[k % 3]
//! }                                     }
//! ```
//!
//! The late release of iteration `k` comes after the waits of iteration `k + 1`. Whatever depends on that release starts
//! with a wait on its mbarrier, so it is enough to look at those waits. Each must be a producer's, and on another slot
//! until that producer has signalled stage `k + 1`. Above, the producer waits for slot `(k + 1) % 3` in between.
//!
//! Slots are enough to tell that, although they repeat. Each wait of the consumer comes before the releases of its
//! iteration, so a producer that needed release `k` to signal stage `k` would wait for ever in the source too.
//!
//! The proof has to know which iteration of the producer serves which of the consumer. Either the two nests of loops have
//! the same bounds and slots, or the producer goes round the ring in order through all of its loops.

use std::collections::{BTreeMap, BTreeSet};

use super::dependence::{Blocker, Dependence};
use crate::base::sym::{Atom, Op, Origin, Sym, Var};
use crate::ir::{Id, Launch, MBarrier, MBarrierRef, Stmt, StmtKind, Threads, Variable, flatten};

const USE_THE_INDEX: &str = "use `.at(n)` or `[n % STAGES]` on a ring of two or more events, with an `n` that is the loop's index plus a fixed start";
const ONE_PRODUCER_LOOP: &str = "fill the ring from one loop of another role, one stage in each iteration";

/// A statement with the loops around it, outermost first.
struct Site<'a> {
    stmt: &'a Stmt,
    loops: Vec<&'a Stmt>,
}

/// A loop that signals stages which the consumer waits for.
struct Producer<'a> {
    /// The loop itself is the last.
    loops: &'a [&'a Stmt],
    /// Each of its arrivals, with the consumer's wait for it.
    handovers: Vec<[&'a Stmt; 2]>,
}

/// How the iterations of a producer correspond to those of the consumer.
enum Pairing {
    /// The loops match one for one. This gives the consumer's index for each of the producer's.
    Aligned(BTreeMap<Var, Var>),
    /// The producer never skips a slot. Its position less the consumer's is `offset`, on a ring of `length` slots.
    InOrder { offset: Sym, length: u32 },
}

/// The waits and arrivals of one launch.
pub(crate) struct Rings<'a> {
    dependence: &'a Dependence<'a>,
    waits: BTreeMap<Id<MBarrier>, Vec<Site<'a>>>,
    arrivals: BTreeMap<Id<MBarrier>, Vec<Site<'a>>>,
    /// For each loop, the loops around it and then itself.
    nests: BTreeMap<Var, Vec<&'a Stmt>>,
    /// For each index that comes from data, the loops around its definition.
    defined_in: BTreeMap<Var, Vec<&'a Stmt>>,
    /// The releases that are to come late already.
    late: BTreeSet<*const Stmt>,
    has_cluster: bool,
}

fn loop_parts(stmt: &Stmt) -> (Var, Option<&Sym>, &[Stmt]) {
    let StmtKind::Loop { var, bound, body, .. } = &stmt.kind else { unreachable!("it is a loop") };
    (*var, bound.as_ref(), body)
}

fn mbarrier_of(stmt: &Stmt) -> &MBarrierRef {
    stmt.mbarrier().expect("it is a wait or an arrival")
}

fn contains(stmts: &[&Stmt], wanted: &Stmt) -> bool {
    stmts.iter().any(|stmt| std::ptr::eq(*stmt, wanted))
}

/// `value % length`, if that is a constant.
fn residue(value: &Sym, length: u32) -> Option<i128> {
    Some(value.split(&length.into()).1.constant()?.rem_euclid(length.into()))
}

impl<'a> Rings<'a> {
    pub fn new(launch: &'a Launch, dependence: &'a Dependence<'a>) -> Rings<'a> {
        let mut rings = Rings {
            dependence,
            waits: BTreeMap::new(),
            arrivals: BTreeMap::new(),
            nests: BTreeMap::new(),
            defined_in: BTreeMap::new(),
            late: BTreeSet::new(),
            has_cluster: launch.cluster.is_some(),
        };
        rings.index(&launch.body, &mut Vec::new());
        rings
    }

    fn index(&mut self, body: &'a [Stmt], loops: &mut Vec<&'a Stmt>) {
        for stmt in body {
            let depth = loops.len();
            match &stmt.kind {
                StmtKind::Wait(mbarrier, _) => {
                    self.waits.entry(mbarrier.id).or_default().push(Site { stmt, loops: loops.clone() })
                }
                StmtKind::Trigger(mbarrier) => {
                    self.arrivals.entry(mbarrier.id).or_default().push(Site { stmt, loops: loops.clone() })
                }
                StmtKind::Loop { var, .. } => {
                    loops.push(stmt);
                    self.nests.insert(*var, loops.clone());
                }
                _ => {}
            }
            for variable in stmt.definitions() {
                if let Variable::Index(var) = variable
                    && *self.dependence.tables.ranges.origin(var) == Origin::Opaque
                {
                    self.defined_in.insert(var, loops.clone());
                }
            }
            for inner in stmt.bodies() {
                self.index(inner, loops);
            }
            loops.truncate(depth);
        }
    }

    /// Checks that the `releases` in the loop `consumer` can each come after the waits of its next iteration. If they
    /// can, the checks of other loops take it that they do.
    pub fn delay_releases(&mut self, consumer: &Stmt, releases: &[&Stmt]) -> Result<(), Blocker> {
        self.check_waits_come_first(consumer, releases)?;
        self.check_late_releases(consumer, releases)?;
        self.late.extend(releases.iter().map(|release| std::ptr::from_ref(*release)));
        Ok(())
    }

    /// A wait after a release may be for a stage that needs that very release, any number of turns of the ring ahead.
    fn check_waits_come_first(&self, consumer: &Stmt, releases: &[&Stmt]) -> Result<(), Blocker> {
        let stmts = flatten(loop_parts(consumer).2);
        let mut after_release = stmts.into_iter().skip_while(|stmt| !std::ptr::eq(*stmt, releases[0]));
        let waits_for_others = |stmt: &&Stmt| -> bool {
            matches!(stmt.kind, StmtKind::Wait(..)) && !self.is_private(stmt, consumer.exec.active)
        };
        match after_release.find(waits_for_others) {
            Some(wait) => Err(Blocker::new(
                wait,
                "this comes after the release of a stage, and may depend on it",
                "wait for each stage at the start of the iteration that uses it",
            )),
            None => Ok(()),
        }
    }

    fn check_late_releases(&self, consumer: &Stmt, releases: &[&Stmt]) -> Result<(), Blocker> {
        let producers = self.producers(consumer)?;
        let released: BTreeSet<Id<MBarrier>> = releases.iter().map(|stmt| mbarrier_of(stmt).id).collect();
        let mut pairings = Vec::new();
        for producer in &producers {
            let pairing = self.pairing(producer, consumer)?;
            let has_peers = producers.len() > 1 || self.has_cluster;
            self.check_other_waits(producer, &pairing, &released, has_peers)?;
            pairings.push(pairing);
        }
        for release in releases {
            let position = self.position(release, consumer)?;
            for site in self.waits.get(&mbarrier_of(release).id).into_iter().flatten() {
                let mut paired = producers.iter().zip(&pairings);
                let is_safe =
                    match paired.find(|(producer, _)| site.stmt.exec.active.is_within(producer.threads())) {
                        Some((producer, pairing)) => self.is_harmless(site, producer, pairing, &position)?,
                        None => false,
                    };
                if !is_safe {
                    return Err(Blocker::new(
                        site.stmt,
                        "this may wait for the release of a stage before the next stage is filled",
                        "wait only for the stage that is about to be refilled, in the loop that fills it",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Whether `stmt` waits or arrives only for a copy that the same `threads` have started.
    pub fn is_private(&self, stmt: &Stmt, threads: Threads) -> bool {
        let (StmtKind::Wait(mbarrier, Some(_)) | StmtKind::Trigger(mbarrier)) = &stmt.kind else {
            return false;
        };
        let mut sites = self.arrivals.get(&mbarrier.id).into_iter().flatten();
        self.dependence.tables.mbarriers[mbarrier.id].owner.is_some()
            && sites.all(|site| site.stmt.exec.active.is_within(threads))
    }

    fn length(&self, stmt: &Stmt) -> u32 {
        self.dependence.tables.mbarriers[mbarrier_of(stmt).id].slots
    }

    /// Whether `var` may differ between partitions, or between iterations of `a_loop` without being an index of a loop.
    fn is_unsteady(&self, var: Var, a_loop: &Stmt) -> bool {
        matches!(self.dependence.tables.ranges.origin(var), Origin::Thread { .. })
            || self.defined_in.get(&var).is_some_and(|loops| contains(loops, a_loop))
    }

    /// The `n` for which `stmt` uses slot `n % length`. It must go up by one in each iteration of `a_loop`.
    fn position(&self, stmt: &Stmt, a_loop: &Stmt) -> Result<Sym, Blocker> {
        let tables = self.dependence.tables;
        let (index, _, _) = loop_parts(a_loop);
        let length = self.length(stmt);
        let slot = tables.ranges.expand(&mbarrier_of(stmt).slot);
        let position = match slot.as_atom() {
            Some(Atom::Op(Op::Mod, operands)) if operands[1].is(length.into()) => operands[0].clone(),
            _ => slot,
        };
        // The indices of the loops inside `a_loop` change within one iteration.
        let is_inside =
            |var: Var| -> bool { self.nests.get(&var).is_some_and(|loops| contains(loops, a_loop)) };
        let start = &position - index;
        if length < 2 || start.mentions(&mut |var| is_inside(var) || self.is_unsteady(var, a_loop)) {
            let name = &tables.mbarriers[mbarrier_of(stmt).id].name;
            let reason = format!("this is not known to take the next slot of `{name}` in each iteration");
            return Err(Blocker::new(stmt, reason, USE_THE_INDEX));
        }
        Ok(position)
    }

    /// Checks that each iteration of `a_loop` does what `stmt` does, to some slot of the same mbarrier.
    fn check_unconditional(&self, stmt: &Stmt, a_loop: &Stmt) -> Result<(), Blocker> {
        let is_alike = |other: &Stmt| -> bool {
            std::mem::discriminant(&other.kind) == std::mem::discriminant(&stmt.kind)
                && mbarrier_of(other).id == mbarrier_of(stmt).id
        };
        if self.dependence.always_reaches(loop_parts(a_loop).2, &is_alike) {
            return Ok(());
        }
        Err(Blocker::new(stmt, "some iterations may skip this", "fold the condition into the loop's bound"))
    }

    /// The loops that signal what `consumer` waits for.
    fn producers(&'a self, consumer: &'a Stmt) -> Result<Vec<Producer<'a>>, Blocker> {
        let threads = consumer.exec.active;
        let mut producers: BTreeMap<Var, Producer<'a>> = BTreeMap::new();
        for wait in flatten(loop_parts(consumer).2) {
            if !matches!(wait.kind, StmtKind::Wait(..)) || self.is_private(wait, threads) {
                continue;
            }
            self.position(wait, consumer)?;
            self.check_unconditional(wait, consumer)?;
            let mut seen_loops = BTreeSet::new();
            let mut seen_threads = threads;
            for site in self.arrivals.get(&mbarrier_of(wait).id).into_iter().flatten() {
                let Some(a_loop) = site.loops.last() else {
                    return Err(Blocker::new(
                        site.stmt,
                        "this fills a stage outside a loop",
                        ONE_PRODUCER_LOOP,
                    ));
                };
                if self.late.contains(&std::ptr::from_ref(site.stmt)) {
                    let reason =
                        "they wait for this signal, which another role's overlap has made late already";
                    return Err(Blocker::new(site.stmt, reason, "wait only for a role that loads"));
                }
                let (index, _, _) = loop_parts(a_loop);
                if seen_loops.insert(index) && seen_threads.meets(a_loop.exec.active) {
                    let reason = "the threads that fill a stage here also use the ring in another loop";
                    return Err(Blocker::new(site.stmt, reason, ONE_PRODUCER_LOOP));
                }
                seen_threads = seen_threads | a_loop.exec.active;
                self.check_unconditional(site.stmt, a_loop)?;
                let producer =
                    producers.entry(index).or_insert(Producer { loops: &site.loops, handovers: Vec::new() });
                producer.handovers.push([site.stmt, wait]);
            }
        }
        Ok(producers.into_values().collect())
    }

    fn pairing(&self, producer: &Producer<'_>, consumer: &Stmt) -> Result<Pairing, Blocker> {
        let mut positions = Vec::new();
        for [arrival, wait] in &producer.handovers {
            let filled = self.position(arrival, producer.innermost())?;
            positions.push((filled, self.position(wait, consumer)?, self.length(wait)));
        }
        if let Some(indices) = self.matching_indices(producer, consumer)
            && producer.handovers.iter().all(|[_, wait]| self.starts_at_first_arrival(wait, consumer))
            && positions.iter().all(|(filled, awaited, length)| {
                residue(&(renamed(filled, &indices) - awaited), *length) == Some(0)
            })
        {
            return Ok(Pairing::Aligned(indices));
        }
        let (first_filled, first_awaited, length) = &positions[0];
        let offset = first_filled - first_awaited;
        let agrees = |(filled, awaited, other_length): &(Sym, Sym, u32)| -> bool {
            other_length == length && residue(&(filled - awaited - &offset), *length) == Some(0)
        };
        if positions.iter().all(agrees) && self.is_in_order(first_filled, *length, producer.loops) {
            return Ok(Pairing::InOrder { offset, length: *length });
        }
        Err(Blocker::new(
            producer.handovers[0][0],
            "this is not known to fill the stages in the order that they are used",
            "give the producer and the consumer the same loops and the same slots",
        ))
    }

    /// Whether the first run of `wait` needs the first arrival at its slot. Otherwise the consumer is whole turns of the
    /// ring away from the producer, which their slots do not show.
    fn starts_at_first_arrival(&self, wait: &Stmt, consumer: &Stmt) -> bool {
        let tables = self.dependence.tables;
        let MBarrierRef { id, slot, phase, .. } = mbarrier_of(wait);
        let nest = &self.nests[&loop_parts(consumer).0];
        let starts_at_zero = |value: &Sym| -> bool {
            let zero = |first: Sym, a_loop: &&Stmt| -> Sym { first.with(loop_parts(a_loop).0, &0.into()) };
            nest.iter().fold(tables.ranges.expand(value), zero).is(0)
        };
        !tables.mbarriers[*id].is_ready
            && phase.as_ref().is_none_or(|phase| starts_at_zero(phase) && starts_at_zero(slot))
    }

    /// The consumer's index for each of the producer's, if their loops have the same bounds, and the consumer takes stages
    /// nowhere else.
    fn matching_indices(&self, producer: &Producer<'_>, consumer: &Stmt) -> Option<BTreeMap<Var, Var>> {
        let ranges = &self.dependence.tables.ranges;
        let nest = &self.nests[&loop_parts(consumer).0];
        let waits_elsewhere = |[_, wait]: &[&Stmt; 2]| -> bool {
            let mut sites = self.waits[&mbarrier_of(wait).id].iter();
            sites.any(|site| {
                site.stmt.exec.active.meets(consumer.exec.active) && !contains(&site.loops, consumer)
            })
        };
        if nest.len() != producer.loops.len() || producer.handovers.iter().any(waits_elsewhere) {
            return None;
        }
        let mut indices = BTreeMap::new();
        for (filling, using) in producer.loops.iter().zip(nest).filter(|(a, b)| !std::ptr::eq(**a, **b)) {
            let (filling_index, filling_bound, _) = loop_parts(filling);
            let (using_index, using_bound, _) = loop_parts(using);
            let bound = ranges.expand(using_bound?);
            let is_by_thread = bound.mentions(&mut |var| matches!(ranges.origin(var), Origin::Thread { .. }));
            if is_by_thread || renamed(&ranges.expand(filling_bound?), &indices) != bound {
                return None;
            }
            indices.insert(filling_index, using_index);
        }
        Some(indices)
    }

    /// Whether each run of each of these nested `loops` starts at the slot after the one where the last run ended.
    fn is_in_order(&self, position: &Sym, length: u32, loops: &[&Stmt]) -> bool {
        let mut position = position.clone();
        for pair in loops.windows(2).rev() {
            let (outer_index, _, outer_body) = loop_parts(pair[0]);
            let (index, Some(bound), _) = loop_parts(pair[1]) else { return false };
            let end = position.with(index, &self.dependence.tables.ranges.expand(bound));
            position = position.with(index, &0.into());
            let next_start = position.with(outer_index, &(Sym::from(outer_index) + 1));
            let is_continued = residue(&(&end - next_start), length) == Some(0)
                && !end.mentions(&mut |var| self.is_unsteady(var, pair[0]))
                && self.dependence.always_reaches(outer_body, &|stmt| std::ptr::eq(stmt, pair[1]));
            if !is_continued {
                return false;
            }
        }
        true
    }

    /// Checks what else the producer does between two stages.
    ///
    /// A lone producer may wait for anything, since it has signalled the next stage by the time that it needs the late
    /// release. With peers, such a wait could be for a peer that needs the late release already.
    fn check_other_waits(
        &self,
        producer: &Producer<'_>,
        pairing: &Pairing,
        released: &BTreeSet<Id<MBarrier>>,
        has_peers: bool,
    ) -> Result<(), Blocker> {
        let threads = producer.threads();
        let region = if let Pairing::Aligned(_) = pairing { producer.innermost() } else { producer.loops[0] };
        for stmt in flatten(loop_parts(region).2).into_iter().filter(|stmt| stmt.exec.active.meets(threads)) {
            let footprint = self.dependence.shallow_footprint([stmt]);
            if let Some(word) = &footprint.opaque_word {
                return Err(Blocker::cpp(stmt, word));
            }
            if footprint.jumps {
                let help = "fold the condition into the loop's bound";
                return Err(Blocker::new(stmt, "this may make the producer skip a stage", help));
            }
            let is_accounted_for = match &stmt.kind {
                StmtKind::Wait(mbarrier, _) => {
                    released.contains(&mbarrier.id) || self.is_private(stmt, threads)
                }
                StmtKind::Barrier(_) => stmt.exec.active.is_within(threads),
                _ => false,
            };
            if footprint.blocks && !is_accounted_for && (has_peers || !threads.is_within(stmt.exec.active)) {
                let reason = "the producer waits here for other threads, which may need the stage to be released first";
                return Err(Blocker::new(stmt, reason, "move it out of the producer's loop"));
            }
        }
        Ok(())
    }

    /// Whether the producer's wait at `site` is never for the slot at `released`, until it has filled the next stage.
    fn is_harmless(
        &self,
        site: &Site<'_>,
        producer: &Producer<'_>,
        pairing: &Pairing,
        released: &Sym,
    ) -> Result<bool, Blocker> {
        let a_loop = producer.innermost();
        if !contains(&site.loops, a_loop) {
            // It comes before the first stage of a run of the consumer's loop, or after the last.
            return Ok(matches!(pairing, Pairing::Aligned(_)) || !contains(&site.loops, producer.loops[0]));
        }
        let length = self.length(site.stmt);
        let awaited = self.position(site.stmt, a_loop)?;
        let awaited = match pairing {
            Pairing::Aligned(indices) => renamed(&awaited, indices),
            Pairing::InOrder { offset, length: filled } if filled.is_multiple_of(length) => awaited - offset,
            Pairing::InOrder { .. } => return Ok(false),
        };
        let Some(lead) = residue(&(awaited - released), length) else { return Ok(false) };

        let is_arrival = |stmt: &Stmt| -> bool {
            producer.handovers.iter().any(|[arrival, _]| std::ptr::eq(*arrival, stmt))
        };
        let (_, _, body) = loop_parts(a_loop);
        let mut later = flatten(body).into_iter().skip_while(|stmt| !std::ptr::eq(*stmt, site.stmt));
        // In the iteration that fills the next stage, it may stand before an arrival.
        let holds_up_next = later.any(is_arrival) && (lead + 1) % i128::from(length) == 0;
        // In the iteration that filled this stage, it may stand after all of them.
        let holds_up_this = lead == 0 && self.is_followed_by(body, site.stmt, &is_arrival) != Some(true);
        Ok(!holds_up_next && !holds_up_this)
    }

    /// Whether `body` always comes to a statement that `is_wanted` after `first`. It is `None` if `first` is not in it.
    fn is_followed_by(&self, body: &[Stmt], first: &Stmt, is_wanted: &dyn Fn(&Stmt) -> bool) -> Option<bool> {
        body.iter().enumerate().find_map(|(at, stmt)| {
            let is_followed_inside = match std::ptr::eq(stmt, first) {
                true => false,
                false => stmt
                    .bodies()
                    .into_iter()
                    .find_map(|inner| self.is_followed_by(inner, first, is_wanted))?,
            };
            Some(is_followed_inside || self.dependence.always_reaches(&body[at + 1..], is_wanted))
        })
    }
}

impl Producer<'_> {
    fn innermost(&self) -> &Stmt {
        self.loops[self.loops.len() - 1]
    }

    fn threads(&self) -> Threads {
        self.innermost().exec.active
    }
}

fn renamed(value: &Sym, indices: &BTreeMap<Var, Var>) -> Sym {
    value.substituted(&|var| indices.get(&var).map(|other| (*other).into()))
}
