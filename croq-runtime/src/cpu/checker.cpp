// Finds accesses that nothing orders, by vector clocks. It follows `notes.hpp`.
//
// Each thread is several actors: itself, and one for each kind of asynchronous work that it starts. Each event
// is one more, for its TMA loads. An access is stamped with its actor's count when it is issued, and others learn
// of that count only through the wait that covers it. So it conflicts with all that could overlap it in time.
#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

namespace {

using namespace croq;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

// `OWN_FENCED` and `FETCH_FENCED` count how far a proxy fence has made the first two visible to TMA and WGMMA.
enum Lane : u32 { OWN, FETCH, OWN_FENCED, FETCH_FENCED, STORE_READS, STORE_WRITES, MULTIPLY, LANES };

// Threads share a clock until one of them learns more.
using Counts = std::vector<u32>;
using Clock = std::shared_ptr<const Counts>;

void raise(Counts& counts, u32 actor, u32 count) {
  if (count == 0) return;
  if (counts.size() <= actor) counts.resize(actor + 1);
  counts[actor] = std::max(counts[actor], count);
}

void join(Counts& counts, const Counts& other) {
  if (counts.size() < other.size()) counts.resize(other.size());
  for (size_t actor = 0; actor < other.size(); ++actor) counts[actor] = std::max(counts[actor], other[actor]);
}

// `Access` in `checked.rs`.
struct Stamp { u32 gang, thread, site, kind, actor, count; };
// `Finding` there.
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

struct Thread {
  Clock clock;
  u32 known[LANES] = {1}, issued[LANES] = {};
  // Its past as of its last fence, whether that reaches other blocks, and a bit for each place that has been told.
  Clock fenced;
  bool is_fence_wide = false;
  u64 told = 0;
  u32 fence_count = 0;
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

// A fence and then an atomic publish a thread's past to whoever does a later atomic there.
struct Publication { u32 place, order; Clock clock; bool is_wide; };
constexpr u32 PLACES = 64;

struct Checker {
  std::vector<Region> regions;
  std::vector<Thread> threads;
  std::unordered_map<u64, Meeting> meetings;
  std::map<u64, Event> events;
  std::unordered_map<u64, u32> places;
  u32 orders[PLACES] = {};
  std::unordered_map<u32, std::vector<Publication>> publications;
  // The two clocks that were joined last, and the result.
  Clock joined[3];
  u32 gang = 0;
  Finding finding = {};

  // Places come first, so that a clock is only as long as the threads that it knows of.
  static u32 actor_of(u32 thread, u32 lane) { return PLACES + thread * LANES + lane; }

  u32 knowledge(u32 thread, u32 actor) const {
    const Thread& own = threads[thread];
    const u32 learned = own.clock && actor < own.clock->size() ? (*own.clock)[actor] : 0, lane = actor - actor_of(thread, 0);
    return lane < LANES ? std::max(learned, own.known[lane]) : learned;
  }

  bool precedes(const Stamp& stamp, u32 thread) const {
    if (stamp.count == 0 || (stamp.gang == gang && knowledge(thread, stamp.actor) >= stamp.count)) return true;
    if (publications.empty()) return false;
    const auto published = publications.find(stamp.gang);
    return published != publications.end() &&
           std::any_of(published->second.begin(), published->second.end(), [&](const Publication& each) {
             return (each.is_wide || stamp.gang == gang) && knowledge(thread, each.place) >= each.order &&
                    stamp.actor < each.clock->size() && (*each.clock)[stamp.actor] >= stamp.count;
           });
  }

  void release(u32 thread, Meeting& meeting) {
    Thread& own = threads[thread];
    if (own.clock && own.clock != meeting.last_joined) join(meeting.gathered, *(meeting.last_joined = own.clock));
    for (u32 lane = 0; lane < LANES; ++lane) raise(meeting.gathered, actor_of(thread, lane), own.known[lane]);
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

  void signal(u64 address, u32 arrivals, std::int32_t bytes) {
    Event& event = events[address];
    event.missing -= arrivals, event.bytes += bytes;
    if (event.missing != 0 || event.bytes != 0) return;
    // A wait tests only the parity of a phase, so one that the next phase overtakes would hang.
    for (const Stamp& wait : event.waits)
      if (wait.actor >= event.gathered.size() || event.gathered[wait.actor] < wait.count) finding = {OVERTAKEN, wait, event.last_arrival, address};
    event.waits.clear();
    raise(event.gathered, event.actor, ++event.generation);
    event.complete = std::make_shared<Counts>(event.gathered), event.missing = event.arrivals;
  }

  void synchronise_at(u32 thread, u64 address) {
    Thread& own = threads[thread];
    if (own.fenced && !places.count(address)) places.emplace(address, std::min<size_t>(places.size(), PLACES - 1));
    const auto found = places.find(address);
    if (found == places.end()) return;
    const u32 place = found->second;
    if (own.fenced && !(own.told >> place & 1)) {
      // It speaks too for the threads that it has heard from since their own fences.
      Counts past = *own.fenced;
      for (u32 other = 0; other < threads.size(); ++other)
        if (threads[other].is_fence_wide && knowledge(thread, actor_of(other, OWN)) > threads[other].fence_count)
          raise(past, actor_of(other, OWN), threads[other].fence_count);
      publications[gang].push_back({place, ++orders[place], std::make_shared<Counts>(std::move(past)), own.is_fence_wide});
      own.told |= u64(1) << place;
    }
    Counts seen;
    raise(seen, place, orders[place]);
    acquire(thread, std::make_shared<Counts>(std::move(seen)));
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

  Problem visit(Cell& cell, const Stamp& now, const Region& region) {
    const Stamp& write = finding.earlier = cell.write;
    if (write.count == 0 && region.starts_unwritten && !is_write(now.kind)) return UNINITIALISED;
    const bool agrees = now.kind == REWRITE && (write.kind == WRITE || write.kind == REWRITE);
    if (!agrees && !precedes(write, now.thread)) return RACE;
    if (write.count && write.gang == gang && is_async_proxy(now.kind) && !is_async_proxy(write.kind) &&
        knowledge(now.thread, write.actor + OWN_FENCED) < write.count)
      return UNFENCED;
    const u32 atomic = 1 << ATOMIC, rivals = agrees ? ~(1u << REWRITE) : is_write(now.kind) ? ~0u : now.kind == ATOMIC ? ~atomic : atomic;
    if (cell.kinds & rivals)
      for (const Stamp& other : cell.others)
        if (rivals >> other.kind & 1 && !precedes(other, now.thread)) return finding.earlier = other, RACE;
    if (!is_write(now.kind)) return remember(cell, now), NONE;
    // Of the unordered writes that agree with this one, one is kept, for a later write that does not.
    Stamp witness = agrees && !precedes(write, now.thread) ? write : Stamp{};
    for (const Stamp& other : cell.others)
      if (agrees && other.kind == REWRITE && !precedes(other, now.thread)) witness = other;
    cell.write = now, cell.others.clear(), cell.kinds = 0;
    if (witness.count) witness.kind = REWRITE, remember(cell, witness);
    return NONE;
  }

  // An access stands for those of its kind before it. Of other gangs, a few stand for all.
  void remember(Cell& cell, const Stamp& now) {
    std::vector<Stamp>& others = cell.others;
    cell.kinds |= 1 << now.kind;
    if (!others.empty() && others.back().gang == gang && others.back().actor == now.actor && others.back().kind == now.kind) others.pop_back();
    if (others.size() >= 8 && others.size() == others.capacity()) {
      u32 foreign = 0;
      const auto is_needless = [&](const Stamp& old) {
        return old.kind == now.kind && (old.gang != gang ? ++foreign > 2 : old.actor == now.actor || precedes(old, now.thread));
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
        if ((finding.problem = visit((*page)[index % PAGE], now, region))) {
          finding.later = now, finding.address = region.start + index * region.granule;
          return;
        }
      }
      if (kind == ATOMIC) synchronise_at(thread, address);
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
      case FETCHES_TO: raise(events[first].gathered, actor_of(thread, FETCH), ++own.issued[FETCH]); break;
      case LOAD_TO: own.loading = first; break;
      case FETCH_WAIT: own.known[FETCH] = ++own.issued[FETCH]; break;
      case STORE_COMMIT: ++own.issued[STORE_READS], ++own.issued[STORE_WRITES]; break;
      case STORE_WAIT: complete(STORE_WRITES, 0), complete(STORE_READS, 0); break;
      case STORE_READ_WAIT: complete(STORE_READS, first); break;
      case MULTIPLY_COMMIT: ++own.issued[MULTIPLY]; break;
      case MULTIPLY_WAIT: complete(MULTIPLY, first); break;
      case PROXY_FENCE: own.known[OWN_FENCED] = own.known[OWN]++, own.known[FETCH_FENCED] = knowledge(thread, actor_of(thread, FETCH)); break;
      case MEMORY_FENCE: {
        Meeting past;
        own.fence_count = own.known[OWN];
        release(thread, past);
        own.fenced = std::make_shared<Counts>(std::move(past.gathered)), own.is_fence_wide = first, own.told = 0;
        break;
      }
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
  checker->meetings.clear(), checker->events.clear();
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
