// What the checker knows of a thread's past.
//
// Each thread is several actors: itself, and one for each kind of asynchronous work that it starts. Each
// mbarrier is one more, for its TMA loads. An access is stamped with its actor's count when it is issued, and
// others learn of that count only through the wait that covers it. So it conflicts with all that could
// overlap it in time.
//
// A group is the blocks that run at the same time: one block, a cluster, or a cooperative grid.
#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace {

using namespace croq;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

// The first two lanes use the generic proxy, and TMA and WGMMA the async proxy. For each space, two more
// lanes count how many accesses of the first two a proxy fence has followed.
enum Lane : u32 {
  OWN,
  CP_ASYNC,
  OWN_FENCED_SHARED,
  CP_ASYNC_FENCED_SHARED,
  OWN_FENCED_GLOBAL,
  CP_ASYNC_FENCED_GLOBAL,
  STORE_READS,
  STORE_WRITES,
  MULTIPLY,
  LANES
};

// How far the lane that counts fences lies past the one whose accesses they follow.
u32 fence_offset(bool is_shared) { return is_shared ? OWN_FENCED_SHARED : OWN_FENCED_GLOBAL; }

u32 actor_of(u32 thread, u32 lane) { return thread * LANES + lane; }

struct Counts {
  std::vector<u32> actors;

  u32 of(u32 actor) const { return actor < actors.size() ? actors[actor] : 0; }

  void raise(u32 actor, u32 count) {
    if (count == 0) return;
    if (actors.size() <= actor) actors.resize(actor + 1);
    actors[actor] = std::max(actors[actor], count);
  }
};

void join(Counts& counts, const Counts& other) {
  std::vector<u32>& actors = counts.actors;
  if (actors.size() < other.actors.size()) actors.resize(other.actors.size());
  for (size_t actor = 0; actor < other.actors.size(); ++actor)
    actors[actor] = std::max(actors[actor], other.actors[actor]);
}

// Threads share a clock until one of them learns more.
using Clock = std::shared_ptr<const Counts>;

// `Access` in `checked.rs`.
struct Stamp {
  u32 group, thread, site, kind, actor, count;
};

// What is sure to have happened in a group, before some moment of one of its threads.
struct Past {
  u32 thread = 0;
  Clock clock;
  u32 known[LANES] = {1};

  u32 of(u32 actor) const {
    const u32 learned = clock ? clock->of(actor) : 0;
    const u32 lane = actor - actor_of(thread, 0);
    return lane < LANES ? std::max(learned, known[lane]) : learned;
  }
  bool has(const Stamp& stamp) const { return of(stamp.actor) >= stamp.count; }
};

}  // namespace
