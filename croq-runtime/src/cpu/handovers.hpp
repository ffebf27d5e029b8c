// The order that atomics and fences give: a fence and then an atomic publish a thread's past, and a later atomic
// on that element and then a fence take it. A barrier may stand between either pair.

namespace {

// One thread's part.
struct Correspondent {
  // Those that it has not learned through its clock.
  Flags flags;
  // Its past as of its last fence, the flags that it had taken by then, and whether that reaches other blocks.
  Past fenced;
  std::shared_ptr<const Flags> taken;
  bool is_fence_wide = false;
  // Where it has published since it last learned or fenced anything, and its clock then.
  std::map<u64, Clock> told;
  // Its flags include those that their publishers had taken.
  bool is_complete = false;
};

class Handovers {
  struct Publication {
    u64 address;
    u32 order;
    Past fenced, now;
    std::shared_ptr<const Flags> taken;
    bool is_wide;
  };
  struct Gang {
    std::vector<Publication> publications;
    // For each thread, its own count at each of its wide fences.
    std::unordered_map<u32, std::vector<u32>> fences;
  };
  std::unordered_map<u32, Gang> gangs;
  // For each flag, the gang and the position of each publication.
  std::unordered_map<u64, std::vector<std::array<u32, 2>>> published;

  static u32 count(const Flags& flags, u64 address, Reach reach) {
    const auto found = flags.find(address);
    return found == flags.end() ? 0 : found->second[reach];
  }

  // A publisher speaks too for the threads that it has heard from since their own fences.
  static bool covers(const Gang& gang, const Publication& publication, const Stamp& stamp, bool is_near) {
    if (publication.taken && (publication.is_wide || is_near) && publication.fenced.has(stamp)) return true;
    const auto fences = gang.fences.find(stamp.thread);
    if (stamp.actor != actor_of(stamp.thread, OWN) || fences == gang.fences.end()) return false;
    const auto next = std::lower_bound(fences->second.begin(), fences->second.end(), stamp.count);
    return next != fences->second.end() && publication.now.of(stamp.actor) > *next;
  }

  void complete(Correspondent& own, const Past& past) const {
    if (past.clock) join(own.flags, past.clock->flags);
    std::vector<u64> pending;
    for (const auto& each : own.flags) pending.push_back(each.first);
    for (std::unordered_map<u64, u32> done; !pending.empty();) {
      const u64 address = pending.back();
      pending.pop_back();
      for (u32& order = done[address]; order < own.flags[address][FAR]; ++order) {
        const auto [gang, position] = published.at(address)[order];
        const Publication& publication = gangs.at(gang).publications[position];
        if (!publication.is_wide) continue;
        join(own.flags, *publication.taken);
        for (const auto& each : *publication.taken) pending.push_back(each.first);
      }
    }
    own.is_complete = true;
  }

 public:
  void fence(u32 gang, Correspondent& own, Past& past, bool is_wide) {
    if (past.clock) join(own.flags, past.clock->flags);
    for (auto& [address, counts] : own.flags) counts[NEAR] = counts[is_wide ? FAR : NEAR] = counts[SEEN];
    own.fenced = past, own.taken = std::make_shared<Flags>(own.flags), own.is_fence_wide = is_wide;
    own.told.clear(), own.is_complete = false;
    Gang& all = gangs[gang];
    if (is_wide) all.fences[past.thread].push_back(past.known[OWN]);
    ++past.known[OWN];
  }

  void atomic(u32 gang, Correspondent& own, const Past& past, u64 address) {
    const auto fenced = gangs.find(gang);
    if (fenced != gangs.end() && (own.taken || past.clock)) {
      const auto [told, is_new] = own.told.emplace(address, past.clock);
      if (is_new || told->second != past.clock) {
        std::vector<Publication>& all = fenced->second.publications;
        published[address].push_back({gang, u32(all.size())});
        all.push_back({address, u32(published[address].size()), own.fenced, past, own.taken, own.is_fence_wide});
        told->second = past.clock;
      }
    }
    const auto flag = published.find(address);
    if (flag != published.end()) own.flags[address][SEEN] = flag->second.size();
  }

  // Whether `stamp` has been handed over to a thread of `gang`.
  bool has_reached(const Stamp& stamp, u32 gang, Correspondent& own, const Past& past) const {
    const auto source = gangs.find(stamp.gang);
    if (source == gangs.end()) return false;
    const Reach reach = stamp.gang == gang ? NEAR : FAR;
    for (const Publication& each : source->second.publications) {
      const u32 learned = past.clock ? count(past.clock->flags, each.address, reach) : 0;
      if (std::max(learned, count(own.flags, each.address, reach)) >= each.order && covers(source->second, each, stamp, reach == NEAR)) return true;
    }
    return !own.is_complete && (complete(own, past), has_reached(stamp, gang, own, past));
  }
};

}  // namespace
