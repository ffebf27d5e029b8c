// The order that atomics and fences give: a fence and then an atomic publish a thread's past, and a later atomic
// on that element and then a fence take it. A barrier may stand between either pair.
//
// These are only logged as they happen. A chain of them is sought when two accesses that conflict need one.

namespace {

class Handovers {
  // An atomic that follows a fence. It is the `order`th such on its element.
  struct Publication { u32 gang, order; Past past; };
  // An atomic that has seen this many of them.
  struct Sighting { u64 address; u32 order; Stamp stamp; };
  // The last of each that a thread has made at an address.
  struct Latest { const Publication* publication = nullptr; u32 order = 0; };

  struct Gang {
    // For each thread, its past at each fence, and at each that reaches other blocks.
    std::unordered_map<u32, std::vector<Past>> fences[2];
    std::vector<Sighting> sightings;
    std::unordered_map<u64, std::vector<const Publication*>> publications;
  };

  std::unordered_map<u32, Gang> gangs;
  std::unordered_map<u64, std::vector<std::unique_ptr<Publication>>> published;
  // These two are for the gang in hand: by thread and address, and by thread and the gang that was heard from.
  std::map<std::pair<u32, u64>, Latest> latest;
  std::map<std::pair<u32, u32>, const Publication*> taken;

  // Whether `past` has a fence that follows `stamp`.
  static bool is_fenced(const Gang& gang, const Past& past, const Stamp& stamp, bool is_wide) {
    const auto& all = gang.fences[is_wide];
    const auto follows = [&](const std::pair<const u32, std::vector<Past>>& own) {
      const u32 known = past.of(actor_of(own.first, OWN));
      const auto end = std::partition_point(own.second.begin(), own.second.end(), [&](const Past& fence) { return fence.known[OWN] < known; });
      return end != own.second.begin() && end[-1].has(stamp);
    };
    const auto by = [&](u32 thread) { return all.count(thread) && follows(*all.find(thread)); };
    return past.has(stamp) && (by(past.thread) || by(stamp.thread) || std::any_of(all.begin(), all.end(), follows));
  }

  // A publication of `stamp` that a thread of `gang` with this past has taken itself.
  const Publication* find(const Stamp& stamp, u32 gang, const Past& past) const {
    const Gang &source = gangs.at(stamp.gang), &own = gangs.at(gang);
    const bool is_wide = stamp.gang != gang;
    for (auto sighting = own.sightings.rbegin(); sighting != own.sightings.rend(); ++sighting) {
      const auto there = source.publications.find(sighting->address);
      if (there == source.publications.end() || !is_fenced(own, past, sighting->stamp, is_wide)) continue;
      for (auto each = there->second.rbegin(); each != there->second.rend(); ++each)
        if ((*each)->order <= sighting->order && is_fenced(source, (*each)->past, stamp, is_wide)) return *each;
    }
    return nullptr;
  }

  // The same, through those whom it has heard from.
  const Publication* find_relayed(const Stamp& stamp, u32 gang, const Past& past) const {
    const Publication start = {gang, 0, past};
    std::unordered_map<u64, u32> followed;
    for (std::vector<const Publication*> pending = {&start}; !pending.empty();) {
      const Publication& relay = *pending.back();
      pending.pop_back();
      if (const Publication* const found = find(stamp, relay.gang, relay.past)) return found;
      const Gang& own = gangs.at(relay.gang);
      for (const Sighting& sighting : own.sightings)
        if (followed[sighting.address] < sighting.order && is_fenced(own, relay.past, sighting.stamp, true))
          for (u32& order = followed[sighting.address]; order < sighting.order; ++order) pending.push_back(published.at(sighting.address)[order].get());
    }
    return nullptr;
  }

 public:
  void start_gang() { latest.clear(), taken.clear(); }

  bool has_fenced(u32 gang) const {
    const auto found = gangs.find(gang);
    return found != gangs.end() && !found->second.fences[false].empty();
  }

  void fence(u32 gang, Past& past, bool is_wide) {
    for (int reach = 0; reach <= is_wide; ++reach) gangs[gang].fences[reach][past.thread].push_back(past);
    ++past.known[OWN];
  }

  void atomic(const Stamp& stamp, const Past& past, u64 address) {
    const bool publishes = has_fenced(stamp.gang);
    if (!publishes && !published.count(address)) return;
    Latest& last = latest[{past.thread, address}];
    auto& all = published[address];
    Gang& gang = gangs[stamp.gang];
    const Past* const told = last.publication ? &last.publication->past : nullptr;
    if (publishes && (!told || told->clock != past.clock || told->known[OWN] != past.known[OWN])) {
      all.emplace_back(new Publication{stamp.gang, u32(all.size() + 1), past});
      gang.publications[address].push_back(last.publication = all.back().get());
    }
    if (last.order < all.size()) gang.sightings.push_back({address, last.order = all.size(), stamp});
  }

  // Whether `stamp` has been handed over to a thread of `gang`. Unless `is_thorough`, it may say no to a relay.
  bool has_reached(const Stamp& stamp, u32 gang, const Past& past, bool is_thorough) {
    if (!has_fenced(stamp.gang) || !has_fenced(gang)) return false;
    const Publication*& last = taken[{past.thread, stamp.gang}];
    if (last && is_fenced(gangs.at(stamp.gang), last->past, stamp, stamp.gang != gang)) return true;
    const Publication* const found = is_thorough ? find_relayed(stamp, gang, past) : find(stamp, gang, past);
    return found && (last = found);
  }
};

}  // namespace
