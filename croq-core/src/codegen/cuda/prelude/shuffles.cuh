namespace croq {
// All of these are run by the first `lanes` lanes of a warp together.
CROQ_INLINE u32 mask_of(u32 lanes) { return ~0u >> (32 - lanes); }

#ifndef CROQ_CPU
// Applies `move` to each 32 bits of a value.
template <class T, class F> CROQ_INLINE T by_words(T value, F move) {
  if constexpr (sizeof(T) == 8) {
    const u64 bits = bit_cast<u64>(value), low = move(u32(bits)), high = move(u32(bits >> 32));
    return bit_cast<T>(high << 32 | low);
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(move(bit_cast<u32>(value)));
  } else if constexpr (sizeof(T) == 2) {
    return bit_cast<T>(u16(move(bit_cast<u16>(value))));
  } else {
    return bit_cast<T>(u8(move(bit_cast<u8>(value))));
  }
}
// What these read from a lane that is not in `members` is undefined.
template <class T> CROQ_INLINE T shfl_idx(u32 members, T value, u32 lane) {
  return by_words(value, [=](u32 word) { return __shfl_sync(members, word, lane); });
}
template <class T> CROQ_INLINE T shfl_bfly(u32 members, T value, u32 mask) {
  return by_words(value, [=](u32 word) { return __shfl_xor_sync(members, word, mask); });
}
template <class T> CROQ_INLINE T shfl_up(u32 members, T value, u32 delta) {
  return by_words(value, [=](u32 word) { return __shfl_up_sync(members, word, delta); });
}
CROQ_INLINE u32 vote_ballot(u32 members, bool holds) { return __ballot_sync(members, holds); }
#endif

// The value of another lane, counted modulo 32. A lane that the warp lacks gives zero.
template <class T> CROQ_INLINE T shuffle(T value, u32 lane, u32 lanes = 32) {
  const T other = shfl_idx(mask_of(lanes), value, lane % 32);
  return lane % 32 < lanes ? other : T();
}
template <class T> CROQ_INLINE T shuffle_xor(T value, u32 mask, u32 lanes = 32) {
  const T other = shfl_bfly(mask_of(lanes), value, mask % 32);
  return (threadIdx.x ^ mask) % 32 < lanes ? other : T();
}
// The value from `delta` lanes before. The first `delta` lanes keep their own.
template <class T> CROQ_INLINE T shuffle_up(T value, u32 delta, u32 lanes = 32) {
  return shfl_up(mask_of(lanes), value, delta);
}
CROQ_INLINE u32 ballot(bool holds, u32 lanes = 32) { return vote_ballot(mask_of(lanes), holds); }

// Combines the values of all the lanes in a fixed order, and gives each lane the same result.
template <class Combine, class T> CROQ_INLINE T reduce_lanes(T value, u32 lanes = 32) {
#pragma unroll
  for (u32 mask = 1; mask < 32; mask *= 2) {
    const T other = shfl_bfly(mask_of(lanes), value, mask);
    if ((threadIdx.x ^ mask) % 32 < lanes) value = Combine::of(value, other);
  }
  // Without a whole warp, only the first lane is sure to have met all the values. And the two lanes of a pair can pick
  // different zeros as the maximum of 0 and -0, except where the hardware orders those.
#ifdef __CUDA_ARCH__
  const bool may_differ = sizeof(T) == 8 && T(0.5) != 0;
#else
  const bool may_differ = T(0.5) != 0;
#endif
  return lanes < 32 || may_differ ? shuffle(value, 0, lanes) : value;
}
// The sum of the values of this lane and those before it.
template <class T> CROQ_INLINE T scan_lanes(T value, u32 lanes = 32) {
#pragma unroll
  for (u32 delta = 1; delta < 32; delta *= 2) {
    const T earlier = shuffle_up(value, delta, lanes);
    if (threadIdx.x % 32 >= delta) value = Sum::of(earlier, value);
  }
  return value;
}
}  // namespace croq
