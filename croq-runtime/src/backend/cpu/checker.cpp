// Finds accesses that nothing orders. It follows `notes.hpp`, `clocks.hpp` and `handovers.hpp`.

namespace {

// `Finding` in `checked.rs`.
enum Problem : u32 { NONE, RACE, UNFENCED, UNINITIALISED, OVERTAKEN, IN_FLIGHT };
struct Finding { u32 problem; Stamp earlier, later; u64 address; };

struct Cell {
  Stamp write = {};
  // The reads and atomics since then, and a bit for each kind among them.
  std::vector<Stamp> others;
  u32 kinds = 0;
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
  // The thread's own count each time that it has renewed these bytes, which starts a trip of their loop.
  std::vector<u32> trips;
};

struct Thread : Past {
  u32 issued[LANES] = {};
  std::vector<Renewal> renewals;
  // The event of the TMA load in hand, and the generation of the meeting that it is at.
  u64 loading = 0;
  u32 generation = 0;
};

// All that has been released to it, and that as of its last completion.
struct Meeting {
  Counts gathered;
  Clock last_joined, complete;
  u32 generation = 0;
};

struct Event : Meeting {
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
  std::map<u64, Event> events;
  Handovers handovers;
  // The two clocks that were joined last, and the result.
  Clock joined[3];
  // The clock that a proxy fence was last applied to, for these threads and this space, and the result.
  struct { Clock before, after; u32 first, offset; } fenced = {};
  // The gangs that have made a proxy fence for global memory.
  std::unordered_set<u32> fencing_gangs;
  u32 gang = 0;
  Finding finding = {};

  bool precedes(const Stamp& stamp, u32 thread, bool is_thorough = true) {
    Thread& own = threads[thread];
    return stamp.count == 0 || (stamp.gang == gang && own.has(stamp)) || handovers.has_reached(stamp, gang, own, is_thorough);
  }

  void release(u32 thread, Meeting& meeting) {
    Thread& own = threads[thread];
    if (own.clock && own.clock != meeting.last_joined) join(meeting.gathered, *(meeting.last_joined = own.clock));
    for (u32 lane = 0; lane < LANES; ++lane) meeting.gathered.raise(actor_of(thread, lane), own.known[lane]);
    ++own.known[OWN];
  }

  void acquire(u32 thread, const Clock& other) {
    Clock& own = threads[thread].clock;
    if (!other || own == other) return;
    if (own && (joined[0] != own || joined[1] != other)) {
      Counts counts = *own;
      join(counts, *other);
      joined[0] = own, joined[1] = other, joined[2] = std::make_shared<Counts>(std::move(counts));
    }
    own = own ? joined[2] : other;
  }

  // A proxy fence covers all that is in the thread's past, of the threads from `first` to before `end`.
  void fence_proxy(u32 thread, bool is_shared, u32 first, u32 end) {
    Thread& own = threads[thread];
    const u32 offset = fence_offset(is_shared);
    own.known[OWN + offset] = own.known[OWN]++;
    own.known[FETCH + offset] = own.of(actor_of(thread, FETCH));
    if (!is_shared) fencing_gangs.insert(gang);
    if (!own.clock) return;
    if (fenced.before != own.clock || fenced.first != first || fenced.offset != offset) {
      Counts counts = *own.clock;
      for (u32 other = first; other < end; ++other)
        for (u32 lane : {OWN, FETCH}) counts.raise(actor_of(other, lane + offset), counts.of(actor_of(other, lane)));
      fenced = {own.clock, std::make_shared<Counts>(std::move(counts)), first, offset};
    }
    own.clock = fenced.after;
  }

  // Whether `now` needs a proxy fence after an access that precedes it, and has none.
  bool lacks_fence(const Stamp& earlier, const Stamp& now, const Region& region) {
    if (earlier.count == 0 || !is_async_proxy(now.kind) || is_async_proxy(earlier.kind)) return false;
    const Thread& own = threads[now.thread];
    if (earlier.gang == gang && own.has(earlier)) return own.of(earlier.actor + fence_offset(region.is_shared)) < earlier.count;
    // Clocks do not travel with atomics, so there any fence on either side is taken to be the one.
    return !region.is_shared && !fencing_gangs.count(earlier.gang) && !fencing_gangs.count(gang);
  }

  void signal(u64 address, u32 arrivals, std::int32_t bytes) {
    Event& event = events[address];
    event.missing -= arrivals, event.bytes += bytes;
    if (event.missing != 0 || event.bytes != 0) return;
    // A wait tests only the parity of a phase, so one that the next phase overtakes would hang.
    for (const Stamp& wait : event.waits)
      if (event.gathered.of(wait.actor) < wait.count) finding = {OVERTAKEN, wait, event.last_arrival, address};
    event.waits.clear();
    event.gathered.raise(event.actor, ++event.generation);
    event.complete = std::make_shared<Counts>(event.gathered), event.missing = event.arrivals;
  }

  Stamp stamp(u32 thread, u32 site, u32 kind) {
    Thread& own = threads[thread];
    if (kind == LOAD_READ || kind == LOAD_WRITE) {
      Event& event = events[own.loading];
      return event.last_load = {gang, thread, site, kind, event.actor, event.generation + 1};
    }
    const u32 lane = kind == FETCH_READ || kind == FETCH_WRITE ? FETCH : kind == STORE_READ ? STORE_READS
                   : kind == STORE_WRITE ? STORE_WRITES : kind == MULTIPLY_READ ? MULTIPLY : OWN;
    return {gang, thread, site, kind, actor_of(thread, lane), lane == OWN ? own.known[OWN] : own.issued[lane] + 1};
  }

  static bool is_write(u32 kind) { return kind == WRITE || kind == REWRITE || kind == FETCH_WRITE || kind == LOAD_WRITE || kind == STORE_WRITE; }
  static bool is_async_proxy(u32 kind) { return LOAD_READ <= kind && kind <= MULTIPLY_READ; }

  bool is_stale(const Stamp& write, u32 thread, u64 address) const {
    for (const Renewal& each : threads[thread].renewals)
      if (each.start <= address && address < each.end && (each.past.has(write) || is_of_earlier_trip(write, each))) return true;
    return write.count == 0;
  }

  // Whether a thread made this write itself, in a trip that it has left and that is before the reader's.
  bool is_of_earlier_trip(const Stamp& write, const Renewal& readers) const {
    if (write.actor != actor_of(write.thread, OWN)) return false;
    for (const Renewal& writers : threads[write.thread].renewals) {
      if (writers.start != readers.start || writers.end != readers.end) continue;
      const size_t trip = std::min(writers.trips.size(), readers.trips.size());
      return write.count <= writers.trips[trip - 1];
    }
    return false;
  }

  void renew(u32 thread, u64 start, u64 end) {
    Thread& own = threads[thread];
    const auto same = std::find_if(own.renewals.begin(), own.renewals.end(), [&](const Renewal& each) { return each.start == start && each.end == end; });
    Renewal& renewal = same == own.renewals.end() ? own.renewals.emplace_back() : *same;
    renewal.start = start, renewal.end = end, renewal.past = own;
    renewal.trips.push_back(own.known[OWN]++);
  }

  Problem visit(Cell& cell, const Stamp& now, const Region& region, u64 address) {
    const Stamp& write = finding.earlier = cell.write;
    if (region.starts_unwritten && !is_write(now.kind) && is_stale(write, now.thread, address)) return UNINITIALISED;
    const bool agrees = now.kind == REWRITE && (write.kind == WRITE || write.kind == REWRITE);
    if (!agrees && !precedes(write, now.thread)) return RACE;
    if (lacks_fence(write, now, region)) return UNFENCED;
    const u32 atomic = 1 << ATOMIC, rivals = agrees ? ~(1u << REWRITE) : is_write(now.kind) ? ~0u : now.kind == ATOMIC ? ~atomic : atomic;
    if (cell.kinds & rivals)
      for (const Stamp& other : cell.others) {
        if (!(rivals >> other.kind & 1)) continue;
        if (!precedes(other, now.thread)) return finding.earlier = other, RACE;
        if (lacks_fence(other, now, region)) return finding.earlier = other, UNFENCED;
      }
    if (!is_write(now.kind)) return remember(cell, now), NONE;
    // Of the unordered writes that agree with this one, one is kept, for a later write that does not.
    Stamp witness = agrees && !precedes(write, now.thread, false) ? write : Stamp{};
    for (const Stamp& other : cell.others)
      if (agrees && other.kind == REWRITE && !precedes(other, now.thread, false)) witness = other;
    cell.write = now, cell.others.clear(), cell.kinds = 0;
    if (witness.count) witness.kind = REWRITE, remember(cell, witness);
    return NONE;
  }

  // An access stands for those of its kind before it. Of other gangs that publish nothing, a few stand for all.
  void remember(Cell& cell, const Stamp& now) {
    std::vector<Stamp>& others = cell.others;
    cell.kinds |= 1 << now.kind;
    if (!others.empty() && others.back().gang == gang && others.back().actor == now.actor && others.back().kind == now.kind) others.pop_back();
    if (others.size() >= 8 && others.size() == others.capacity()) {
      u32 foreign = 0;
      const auto is_needless = [&](const Stamp& old) {
        return old.kind == now.kind &&
               (old.gang != gang ? !handovers.has_fenced(old.gang) && ++foreign > 2 : old.actor == now.actor || threads[now.thread].has(old));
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
      const u64 first = (address - region.start) / region.granule, end = (address - region.start + bytes - 1) / region.granule + 1;
      std::vector<Cell>* page = nullptr;
      for (u64 index = first; index < end; ++index) {
        if (index == first || index % PAGE == 0) (page = &region.pages[index / PAGE])->resize(PAGE);
        finding.address = region.start + index * region.granule;
        if ((finding.problem = visit((*page)[index % PAGE], now, region, finding.address))) {
          finding.later = now;
          return;
        }
      }
      if (kind == ATOMIC) handovers.atomic(now, threads[thread], address);
      return;
    }
  }

  void note(u32 thread, u32 site, u32 kind, u64 first, u64 second) {
    Thread& own = threads[thread];
    const auto complete = [&](Lane lane, u32 pending) {
      own.known[lane] = std::max(own.known[lane], own.issued[lane] - std::min(pending, own.issued[lane]));
    };
    switch (kind) {
      case RELEASE: release(thread, meetings[first]), own.generation = meetings[first].generation; break;
      case ACQUIRE: {
        // The first thread to go on closes the meeting, before it can come to the next.
        Meeting& meeting = meetings[first];
        if (own.generation == meeting.generation) ++meeting.generation, meeting.complete = std::make_shared<Counts>(meeting.gathered);
        own.clock = meeting.complete;
        break;
      }
      case SET_UP: {
        Event& event = events[first];
        event.actor = actor_of(threads.size(), events.size()), event.arrivals = event.missing = second;
        break;
      }
      case ARRIVAL: events[first].last_arrival = stamp(thread, site, kind), release(thread, events[first]), signal(first, second, 0); break;
      case BYTES: signal(first, 0, second); break;
      case AWAITED: {
        Event& event = events[first];
        acquire(thread, event.complete), event.awaited = event.generation;
        if (thread % 32 == 0) event.waits.push_back(stamp(thread, site, kind));
        break;
      }
      case FETCHES_TO: events[first].gathered.raise(actor_of(thread, FETCH), ++own.issued[FETCH]); break;
      case LOAD_TO: own.loading = first; break;
      case FETCH_WAIT: own.known[FETCH] = ++own.issued[FETCH]; break;
      case STORE_COMMIT: ++own.issued[STORE_READS], ++own.issued[STORE_WRITES]; break;
      case STORE_WAIT: complete(STORE_WRITES, 0), complete(STORE_READS, 0); break;
      case STORE_READ_WAIT: complete(STORE_READS, first); break;
      case MULTIPLY_COMMIT: ++own.issued[MULTIPLY]; break;
      case MULTIPLY_WAIT: complete(MULTIPLY, first); break;
      case SHARED_PROXY_FENCE: fence_proxy(thread, true, thread / first * first, (thread / first + 1) * first); break;
      case GLOBAL_PROXY_FENCE: fence_proxy(thread, false, 0, threads.size()); break;
      case MEMORY_FENCE: handovers.fence(gang, own, first); break;
      case RENEWAL: renew(thread, first, first + second); break;
      default: access(thread, site, kind, first, second);
    }
  }
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Checker* checker_new() { return new Checker; }
EXPORT void checker_free(Checker* checker) { delete checker; }

EXPORT void checker_watch(Checker* checker, u64 start, u64 bytes, u32 granule, bool is_shared, bool starts_unwritten) {
  checker->regions.push_back({start, start + bytes, granule, is_shared, starts_unwritten, {}});
}

EXPORT void checker_start_gang(Checker* checker, u32 gang, u32 threads) {
  checker->gang = gang;
  checker->threads.assign(threads, Thread());
  for (u32 thread = 0; thread < threads; ++thread) checker->threads[thread].thread = thread;
  checker->handovers.start_gang(), checker->meetings.clear(), checker->events.clear();
  for (Region& region : checker->regions)
    if (region.is_shared) region.pages.clear();
}

// Whether it has found something.
EXPORT bool checker_note(Checker* checker, u32 thread, u32 site, u32 kind, u64 first, u64 second) {
  checker->note(thread, site, kind, first, second);
  return checker->finding.problem != NONE;
}

EXPORT const Finding* checker_finding(Checker* checker, bool has_gang_ended) {
  for (const auto& [address, event] : checker->events)
    if (has_gang_ended && event.last_load.count > event.awaited) checker->finding = {IN_FLIGHT, {}, event.last_load, address};
  return &checker->finding;
}
