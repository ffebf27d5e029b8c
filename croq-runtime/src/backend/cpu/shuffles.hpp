// The instructions by which the lanes of a warp exchange registers: `shfl.sync` and `vote.sync`.

namespace croq {
namespace model {
// Shows `value` to the lanes of `mask`, and returns what `read` makes of all theirs.
template <class T, class F> auto among_lanes(u32 mask, T value, F read) {
  static_assert(sizeof(T) <= 8);
  const u32 lanes = self->place.threads - self->place.thread.x / 32 * 32;
  if (lanes < 32) mask &= (1u << lanes) - 1;
  u64* const shown = self->place.exchange->shown;
  __builtin_memcpy(shown + lane(), &value, sizeof value);
  // A lane that is alone has nobody to wait for.
  const bool is_alone = mask == 1u << lane();
  if (!is_alone) request(SYNC_WARP, mask);
  const auto result = read(mask, [shown](u32 lane) { return *(const T*)(shown + lane); });
  if (!is_alone) request(SYNC_WARP, mask);
  return result;
}
}  // namespace model

template <class T> T shfl_idx(u32 members, T value, u32 lane) {
  // A whole warp needs to meet only once.
  if (members == ~0u) return *(const T*)model::exchange(&value, sizeof value)[lane];
  return model::among_lanes(members, value, [=](u32, auto of) { return of(lane); });
}
template <class T> T shfl_bfly(u32 members, T value, u32 mask) {
  return shfl_idx(members, value, model::lane() ^ mask);
}
template <class T> T shfl_up(u32 members, T value, u32 delta) {
  return shfl_idx(members, value, model::lane() < delta ? model::lane() : model::lane() - delta);
}

inline u32 vote_ballot(u32 members, bool holds) {
  return model::among_lanes(members, holds, [](u32 mask, auto of) {
    u32 votes = 0;
    for (u32 lane = 0; lane < 32; ++lane) votes |= u32(mask >> lane & 1 && of(lane)) << lane;
    return votes;
  });
}
}  // namespace croq
