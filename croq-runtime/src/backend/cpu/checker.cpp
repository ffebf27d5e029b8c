// The race checker: it finds two accesses to one place that conflict and that nothing orders.
//
// It keeps a vector clock for each thread, and for each cell of memory the last write and the reads since. It
// is compiled after `notes.hpp`, `clocks.hpp` and `handovers.hpp`.

namespace {

// `Finding` in `checked.rs`.
enum Problem : u32 { NONE, RACE, UNFENCED, UNINITIALISED, OVERTAKEN, IN_FLIGHT };
struct Finding {
  u32 problem;
  Stamp earlier, later;
  u64 address;
};

// What has happened to one granule of memory.
struct Cell {
  Stamp write = {};
  // The reads and atomics since then, and a bit for each kind among them.
  std::vector<Stamp> others;
  u32 kinds = 0;
  // The route of the last write, if that is an asynchronous copy.
  u32 route = 0;
};

constexpr u64 PAGE = 256;

struct Region {
  u64 start, end;
  u32 granule;
  bool is_shared, starts_unwritten;
  std::unordered_map<u64, std::vector<Cell>> pages;
};

// Shared memory that holds nothing from before this moment.
struct Renewal {
  u64 start, end;
  Past past;
  // The thread's state count each time that it has renewed these bytes, which starts an iteration of their
  // loop.
  std::vector<u32> iterations;
};

struct Thread : Past {
  u32 issued[LANES] = {};
  std::vector<Renewal> renewals;
  // The mbarrier of the TMA load that it is issuing.
  u64 loading = 0;
  // A hash of the route of the asynchronous copy that it is issuing.
  u32 route = 0;
  // The generation of the meeting that it is at.
  u32 generation = 0;
};

// A barrier or an mbarrier, through which threads pass their pasts to each other.
struct Meeting {
  // All that has been released to it.
  Counts gathered;
  Clock last_joined;
  // What it had gathered when it last completed.
  Clock complete;
  u32 generation = 0;
};

struct MBarrier : Meeting {
  u32 actor = 0, arrivals = 0, missing = 0, awaited = 0;
  std::int64_t bytes = 0;
  Stamp last_load = {};
  Stamp last_arrival = {};
  // The waits for its latest phase, by the first thread of each warp.
  std::vector<Stamp> waits;
};

struct Checker {
  std::vector<Region> regions;
  std::vector<Thread> threads;
  std::unordered_map<u64, Meeting> meetings;
  std::map<u64, MBarrier> mbarriers;
  Handovers handovers;
  // The two clocks that were joined last, and the result.
  Clock joined[3];
  // The clock that a proxy fence was last applied to, for these threads and this space, and the result.
  struct {
    Clock before, after;
    u32 first, offset;
  } fenced = {};
  // The groups that have made a proxy fence for global memory.
  std::unordered_set<u32> fencing_groups;
  u32 group = 0;
  Finding finding = {};

  bool precedes(const Stamp& stamp, u32 thread, bool is_thorough = true) {
    Thread& state = threads[thread];
    return stamp.count == 0 || (stamp.group == group && state.has(stamp)) ||
           handovers.has_reached(stamp, group, state, is_thorough);
  }

  void release(u32 thread, Meeting& meeting) {
    Thread& state = threads[thread];
    if (state.clock && state.clock != meeting.last_joined) {
      meeting.last_joined = state.clock;
      join(meeting.gathered, *state.clock);
    }
    for (u32 lane = 0; lane < LANES; ++lane)
      meeting.gathered.raise(actor_of(thread, lane), state.known[lane]);
    ++state.known[OWN];
  }

  void acquire(u32 thread, const Clock& other) {
    Clock& clock = threads[thread].clock;
    if (!other || clock == other) return;
    if (clock && (joined[0] != clock || joined[1] != other)) {
      Counts counts = *clock;
      join(counts, *other);
      joined[0] = clock;
      joined[1] = other;
      joined[2] = std::make_shared<Counts>(std::move(counts));
    }
    clock = clock ? joined[2] : other;
  }

  // A proxy fence covers all that is in the thread's past, of the threads from `first` to before `end`.
  void fence_proxy(u32 thread, bool is_shared, u32 first, u32 end) {
    Thread& state = threads[thread];
    const u32 offset = fence_offset(is_shared);
    state.known[OWN + offset] = state.known[OWN]++;
    state.known[CP_ASYNC + offset] = state.of(actor_of(thread, CP_ASYNC));
    if (!is_shared) fencing_groups.insert(group);
    if (!state.clock) return;
    if (fenced.before != state.clock || fenced.first != first || fenced.offset != offset) {
      Counts counts = *state.clock;
      for (u32 other = first; other < end; ++other)
        for (u32 lane : {OWN, CP_ASYNC})
          counts.raise(actor_of(other, lane + offset), counts.of(actor_of(other, lane)));
      fenced = {state.clock, std::make_shared<Counts>(std::move(counts)), first, offset};
    }
    state.clock = fenced.after;
  }

  // Whether `now` needs a proxy fence after an access that precedes it, and has none.
  bool lacks_fence(const Stamp& earlier, const Stamp& now, const Region& region) {
    if (earlier.count == 0 || !is_async_proxy(now.kind) || is_async_proxy(earlier.kind)) return false;
    const Thread& state = threads[now.thread];
    if (earlier.group == group && state.has(earlier))
      return state.of(earlier.actor + fence_offset(region.is_shared)) < earlier.count;
    // Clocks do not travel with atomics, so there any fence on either side is taken to be the one.
    return !region.is_shared && !fencing_groups.count(earlier.group) && !fencing_groups.count(group);
  }

  void signal(u64 address, u32 arrivals, std::int32_t bytes) {
    MBarrier& mbarrier = mbarriers[address];
    mbarrier.missing -= arrivals;
    mbarrier.bytes += bytes;
    if (mbarrier.missing != 0 || mbarrier.bytes != 0) return;
    // A wait tests only the parity of a phase, so one that the next phase overtakes would hang.
    for (const Stamp& wait : mbarrier.waits)
      if (mbarrier.gathered.of(wait.actor) < wait.count)
        finding = {OVERTAKEN, wait, mbarrier.last_arrival, address};
    mbarrier.waits.clear();
    mbarrier.gathered.raise(mbarrier.actor, ++mbarrier.generation);
    mbarrier.complete = std::make_shared<Counts>(mbarrier.gathered);
    mbarrier.missing = mbarrier.arrivals;
  }

  Stamp stamp(u32 thread, u32 site, u32 kind) {
    Thread& state = threads[thread];
    if (kind == LOAD_READ || kind == LOAD_WRITE) {
      MBarrier& mbarrier = mbarriers[state.loading];
      return mbarrier.last_load = {group, thread, site, kind, mbarrier.actor, mbarrier.generation + 1};
    }
    const Lane lane = lane_of(kind);
    return {group,
            thread,
            site,
            kind,
            actor_of(thread, lane),
            lane == OWN ? state.known[OWN] : state.issued[lane] + 1};
  }

  static Lane lane_of(u32 kind) {
    switch (kind) {
      case CP_ASYNC_READ:
      case CP_ASYNC_WRITE: return CP_ASYNC;
      case STORE_READ: return STORE_READS;
      case STORE_WRITE: return STORE_WRITES;
      case MULTIPLY_READ: return MULTIPLY;
      default: return OWN;
    }
  }

  static bool is_async_write(u32 kind) {
    return kind == CP_ASYNC_WRITE || kind == LOAD_WRITE || kind == STORE_WRITE;
  }
  static bool is_write(u32 kind) { return kind == WRITE || kind == REWRITE || is_async_write(kind); }
  static bool is_async_proxy(u32 kind) { return LOAD_READ <= kind && kind <= MULTIPLY_READ; }

  bool is_stale(const Stamp& write, u32 thread, u64 address) const {
    for (const Renewal& each : threads[thread].renewals)
      if (each.start <= address && address < each.end &&
          (each.past.has(write) || is_of_earlier_iteration(write, each)))
        return true;
    return write.count == 0;
  }

  // Whether a thread made this write itself, in an iteration that it has left and that is before the
  // reader's.
  bool is_of_earlier_iteration(const Stamp& write, const Renewal& readers) const {
    if (write.actor != actor_of(write.thread, OWN)) return false;
    for (const Renewal& writers : threads[write.thread].renewals) {
      if (writers.start != readers.start || writers.end != readers.end) continue;
      const size_t iteration = std::min(writers.iterations.size(), readers.iterations.size());
      return write.count <= writers.iterations[iteration - 1];
    }
    return false;
  }

  void renew(u32 thread, u64 start, u64 end) {
    Thread& state = threads[thread];
    const auto same = std::find_if(state.renewals.begin(), state.renewals.end(), [&](const Renewal& each) {
      return each.start == start && each.end == end;
    });
    Renewal& renewal = same == state.renewals.end() ? state.renewals.emplace_back() : *same;
    renewal.start = start;
    renewal.end = end;
    renewal.past = state;
    renewal.iterations.push_back(state.known[OWN]++);
  }

  // Whether `now` writes what the cell's last write did, so that their order does not matter. An asynchronous
  // copy does if another thread of the group has made the same copy in the same statement.
  bool writes_the_same(const Cell& cell, const Stamp& now) const {
    const Stamp& write = cell.write;
    if (now.kind == REWRITE) return write.kind == WRITE || write.kind == REWRITE;
    return is_async_write(now.kind) && write.kind == now.kind && write.group == now.group &&
           write.site == now.site && write.thread != now.thread && cell.route == threads[now.thread].route;
  }

  Problem visit(Cell& cell, const Stamp& now, const Region& region, u64 address) {
    const Stamp& write = finding.earlier = cell.write;
    if (region.starts_unwritten && !is_write(now.kind) && is_stale(write, now.thread, address))
      return UNINITIALISED;
    const bool agrees = writes_the_same(cell, now);
    if (!agrees && !precedes(write, now.thread)) return RACE;
    if (lacks_fence(write, now, region)) return UNFENCED;
    // The kinds of earlier access that conflict with this one, with a bit for each.
    u32 rivals = 1u << ATOMIC;
    if (agrees)
      rivals = ~(1u << now.kind);
    else if (is_write(now.kind))
      rivals = ~0u;
    else if (now.kind == ATOMIC)
      rivals = ~(1u << ATOMIC);
    if (cell.kinds & rivals)
      for (const Stamp& other : cell.others) {
        if (!(rivals >> other.kind & 1)) continue;
        if (!precedes(other, now.thread)) {
          finding.earlier = other;
          return RACE;
        }
        if (lacks_fence(other, now, region)) {
          finding.earlier = other;
          return UNFENCED;
        }
      }
    if (!is_write(now.kind)) {
      remember(cell, now);
      return NONE;
    }
    // Of the unordered writes that agree with this one, one is kept, for a later write that does not.
    Stamp witness = agrees && !precedes(write, now.thread, false) ? write : Stamp{};
    for (const Stamp& other : cell.others)
      if (agrees && other.kind == now.kind && !precedes(other, now.thread, false)) witness = other;
    cell.write = now;
    cell.route = threads[now.thread].route;
    cell.others.clear();
    cell.kinds = 0;
    if (witness.count) {
      witness.kind = now.kind;
      remember(cell, witness);
    }
    return NONE;
  }

  // An access stands for those of its kind before it. Of other groups that publish nothing, a few stand for
  // all.
  void remember(Cell& cell, const Stamp& now) {
    std::vector<Stamp>& others = cell.others;
    cell.kinds |= 1 << now.kind;
    if (!others.empty() && others.back().group == group && others.back().actor == now.actor &&
        others.back().kind == now.kind)
      others.pop_back();
    if (others.size() >= 8 && others.size() == others.capacity()) {
      u32 foreign = 0;
      const auto is_needless = [&](const Stamp& old) {
        return old.kind == now.kind &&
               (old.group != group ? !handovers.has_fenced(old.group) && ++foreign > 2
                                   : old.actor == now.actor || threads[now.thread].has(old));
      };
      others.erase(std::remove_if(others.begin(), others.end(), is_needless), others.end());
      others.reserve(2 * others.size());
    }
    others.push_back(now);
  }

  void access(u32 thread, u32 site, u32 kind, u64 address, u64 bytes) {
    for (Region& region : regions) {
      if (address < region.start || address >= region.end) continue;
      const Stamp now = stamp(thread, site, kind);
      const u64 first = (address - region.start) / region.granule;
      const u64 end = (address - region.start + bytes - 1) / region.granule + 1;
      std::vector<Cell>* page = nullptr;
      for (u64 index = first; index < end; ++index) {
        if (index == first || index % PAGE == 0) {
          page = &region.pages[index / PAGE];
          page->resize(PAGE);
        }
        finding.address = region.start + index * region.granule;
        finding.problem = visit((*page)[index % PAGE], now, region, finding.address);
        if (finding.problem != NONE) {
          finding.later = now;
          return;
        }
      }
      if (kind == ATOMIC) handovers.atomic(now, threads[thread], address);
      return;
    }
  }

  void note(u32 thread, u32 site, u32 kind, u64 first, u64 second) {
    Thread& state = threads[thread];
    const auto complete = [&](Lane lane, u32 pending) {
      state.known[lane] =
          std::max(state.known[lane], state.issued[lane] - std::min(pending, state.issued[lane]));
    };
    switch (kind) {
      case RELEASE:
        release(thread, meetings[first]);
        state.generation = meetings[first].generation;
        break;
      case ACQUIRE: {
        // The first thread to go on closes the meeting, before it can come to the next.
        Meeting& meeting = meetings[first];
        if (state.generation == meeting.generation) {
          ++meeting.generation;
          meeting.complete = std::make_shared<Counts>(meeting.gathered);
        }
        state.clock = meeting.complete;
        break;
      }
      case SET_UP: {
        MBarrier& mbarrier = mbarriers[first];
        mbarrier.actor = actor_of(threads.size(), mbarriers.size());
        mbarrier.arrivals = mbarrier.missing = second;
        break;
      }
      case ARRIVAL:
        mbarriers[first].last_arrival = stamp(thread, site, kind);
        release(thread, mbarriers[first]);
        signal(first, second, 0);
        break;
      case BYTES: signal(first, 0, second); break;
      case AWAITED: {
        MBarrier& mbarrier = mbarriers[first];
        acquire(thread, mbarrier.complete);
        mbarrier.awaited = mbarrier.generation;
        if (thread % 32 == 0) mbarrier.waits.push_back(stamp(thread, site, kind));
        break;
      }
      case CP_ASYNC_ARRIVAL:
        mbarriers[first].gathered.raise(actor_of(thread, CP_ASYNC), ++state.issued[CP_ASYNC]);
        break;
      case ROUTE: state.route = u32(first) ^ u32(first >> 32); break;
      case LOAD_TO: state.loading = first; break;
      case CP_ASYNC_COMMIT: ++state.issued[CP_ASYNC]; break;
      case CP_ASYNC_WAIT: complete(CP_ASYNC, first); break;
      case STORE_COMMIT:
        ++state.issued[STORE_READS];
        ++state.issued[STORE_WRITES];
        break;
      case STORE_WAIT:
        complete(STORE_WRITES, 0);
        complete(STORE_READS, 0);
        break;
      case STORE_READ_WAIT: complete(STORE_READS, first); break;
      case MULTIPLY_COMMIT: ++state.issued[MULTIPLY]; break;
      case MULTIPLY_WAIT: complete(MULTIPLY, first); break;
      case SHARED_PROXY_FENCE:
        fence_proxy(thread, true, thread / first * first, (thread / first + 1) * first);
        break;
      case GLOBAL_PROXY_FENCE: fence_proxy(thread, false, 0, threads.size()); break;
      case MEMORY_FENCE: handovers.fence(group, state, first); break;
      case RENEWAL: renew(thread, first, first + second); break;
      default: access(thread, site, kind, first, second);
    }
  }
};

}  // namespace

CROQ_EXPORT Checker* checker_new() { return new Checker; }
CROQ_EXPORT void checker_free(Checker* checker) { delete checker; }

CROQ_EXPORT void checker_watch(Checker* checker, u64 start, u64 bytes, u32 granule, bool is_shared,
                          bool starts_unwritten) {
  checker->regions.push_back({start, start + bytes, granule, is_shared, starts_unwritten, {}});
}

CROQ_EXPORT void checker_start_group(Checker* checker, u32 group, u32 threads) {
  checker->group = group;
  checker->threads.assign(threads, Thread());
  for (u32 thread = 0; thread < threads; ++thread) checker->threads[thread].thread = thread;
  checker->handovers.start_group();
  checker->meetings.clear();
  checker->mbarriers.clear();
  for (Region& region : checker->regions)
    if (region.is_shared) region.pages.clear();
}

// Takes one note from a thread, and returns whether the checker has found a problem.
CROQ_EXPORT bool checker_note(Checker* checker, u32 thread, u32 site, u32 kind, u64 first, u64 second) {
  checker->note(thread, site, kind, first, second);
  return checker->finding.problem != NONE;
}

CROQ_EXPORT const Finding* checker_finding(Checker* checker, bool has_group_ended) {
  for (const auto& [address, mbarrier] : checker->mbarriers)
    if (has_group_ended && mbarrier.last_load.count > mbarrier.awaited)
      checker->finding = {IN_FLIGHT, {}, mbarrier.last_load, address};
  return &checker->finding;
}
