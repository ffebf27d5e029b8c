// The order that atomics and fences give: a fence and then an atomic publish a thread's past, and a later
// atomic on that element and then a fence take it. A barrier may stand between either pair.
//
// These are only logged as they happen. A chain of them is sought when two accesses that conflict need one.

namespace {

class Handovers {
  // An atomic that follows a fence. It is the `order`th such on its element.
  struct Publication {
    u32 group, order;
    Past past;
  };
  // An atomic that has seen the first `order` publications on its element.
  struct Sighting {
    u64 address;
    u32 order;
    Stamp stamp;
  };
  // The last publication and the last sighting that a thread has made at an address.
  struct Latest {
    const Publication* publication = nullptr;
    u32 order = 0;
  };

  struct Group {
    // For each thread, its past at each fence, and at each that reaches other blocks.
    std::unordered_map<u32, std::vector<Past>> fences[2];
    std::vector<Sighting> sightings;
    std::unordered_map<u64, std::vector<const Publication*>> publications;
  };

  std::unordered_map<u32, Group> groups;
  std::unordered_map<u64, std::vector<std::unique_ptr<Publication>>> published;
  // For the group that is running, by thread and address.
  std::map<std::pair<u32, u64>, Latest> latest;
  // For the group that is running, by thread and the group that was heard from.
  std::map<std::pair<u32, u32>, const Publication*> taken;

  // Whether `past` has a fence that follows `stamp`.
  static bool is_fenced(const Group& group, const Past& past, const Stamp& stamp, bool is_wide) {
    const auto& all = group.fences[is_wide];
    const auto follows = [&](const std::pair<const u32, std::vector<Past>>& entry) {
      const std::vector<Past>& fences = entry.second;
      const u32 known = past.of(actor_of(entry.first, OWN));
      const auto end = std::partition_point(fences.begin(), fences.end(),
                                            [&](const Past& fence) { return fence.known[OWN] < known; });
      return end != fences.begin() && end[-1].has(stamp);
    };
    const auto by = [&](u32 thread) { return all.count(thread) && follows(*all.find(thread)); };
    return past.has(stamp) &&
           (by(past.thread) || by(stamp.thread) || std::any_of(all.begin(), all.end(), follows));
  }

  // A publication of `stamp` that a thread of `group` with this past has taken itself.
  const Publication* find(const Stamp& stamp, u32 group, const Past& past) const {
    const Group& source = groups.at(stamp.group);
    const Group& receiver = groups.at(group);
    const bool is_wide = stamp.group != group;
    for (auto sighting = receiver.sightings.rbegin(); sighting != receiver.sightings.rend(); ++sighting) {
      const auto there = source.publications.find(sighting->address);
      if (there == source.publications.end() || !is_fenced(receiver, past, sighting->stamp, is_wide))
        continue;
      for (auto each = there->second.rbegin(); each != there->second.rend(); ++each)
        if ((*each)->order <= sighting->order && is_fenced(source, (*each)->past, stamp, is_wide))
          return *each;
    }
    return nullptr;
  }

  // Like `find`, but the publication may also have been passed on by the threads that this one has heard
  // from.
  const Publication* find_relayed(const Stamp& stamp, u32 group, const Past& past) const {
    const Publication start = {group, 0, past};
    std::unordered_map<u64, u32> followed;
    for (std::vector<const Publication*> pending = {&start}; !pending.empty();) {
      const Publication& relay = *pending.back();
      pending.pop_back();
      if (const Publication* const found = find(stamp, relay.group, relay.past)) return found;
      const Group& receiver = groups.at(relay.group);
      for (const Sighting& sighting : receiver.sightings)
        if (followed[sighting.address] < sighting.order &&
            is_fenced(receiver, relay.past, sighting.stamp, true))
          for (u32& order = followed[sighting.address]; order < sighting.order; ++order)
            pending.push_back(published.at(sighting.address)[order].get());
    }
    return nullptr;
  }

 public:
  void start_group() {
    latest.clear();
    taken.clear();
  }

  bool has_fenced(u32 group) const {
    const auto found = groups.find(group);
    return found != groups.end() && !found->second.fences[false].empty();
  }

  void fence(u32 group, Past& past, bool is_wide) {
    for (int reach = 0; reach <= is_wide; ++reach) groups[group].fences[reach][past.thread].push_back(past);
    ++past.known[OWN];
  }

  void atomic(const Stamp& stamp, const Past& past, u64 address) {
    const bool publishes = has_fenced(stamp.group);
    if (!publishes && !published.count(address)) return;
    Latest& last = latest[{past.thread, address}];
    auto& all = published[address];
    Group& group = groups[stamp.group];
    const Past* const told = last.publication ? &last.publication->past : nullptr;
    if (publishes && (!told || told->clock != past.clock || told->known[OWN] != past.known[OWN])) {
      all.emplace_back(new Publication{stamp.group, u32(all.size() + 1), past});
      last.publication = all.back().get();
      group.publications[address].push_back(last.publication);
    }
    if (last.order < all.size()) {
      last.order = all.size();
      group.sightings.push_back({address, last.order, stamp});
    }
  }

  // Whether `stamp` has been handed over to a thread of `group`. Unless `is_thorough`, it may say no to a
  // relay.
  bool has_reached(const Stamp& stamp, u32 group, const Past& past, bool is_thorough) {
    if (!has_fenced(stamp.group) || !has_fenced(group)) return false;
    const Publication*& last = taken[{past.thread, stamp.group}];
    if (last && is_fenced(groups.at(stamp.group), last->past, stamp, stamp.group != group)) return true;
    const Publication* const found =
        is_thorough ? find_relayed(stamp, group, past) : find(stamp, group, past);
    if (found) last = found;
    return found != nullptr;
  }
};

}  // namespace
