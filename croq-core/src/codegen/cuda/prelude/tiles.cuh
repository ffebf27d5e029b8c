namespace croq {
// One thread's N elements of a tile value.
template <class T, int N, bool IS_PACKED = (sizeof(T) < 4)> struct Registers {
  typedef T Element;
  static constexpr int LENGTH = N;
  T registers[N] CROQ_INITIAL_SUMS;
  CROQ_INLINE T* from(index_t first) { return registers + first; }
  CROQ_INLINE T operator[](index_t index) const { return registers[index]; }
  CROQ_INLINE void set(index_t index, T value) { registers[index] = value; }
  CROQ_INLINE void fill(T value) {
#pragma unroll
    for (int i = 0; i < N; ++i) registers[i] = value;
  }
};

template <int BYTES> struct Unsigned { typedef u8 Type; };
template <> struct Unsigned<2> { typedef u16 Type; };

// Narrow elements share registers, the first in the low bits, as they lie in memory.
template <class T, int N> struct Registers<T, N, true> {
  typedef T Element;
  typedef typename Unsigned<sizeof(T)>::Type Bits;
  static constexpr int LENGTH = N, PER_WORD = 4 / sizeof(T), WIDTH = 8 * sizeof(T);
  u32 registers[(N + PER_WORD - 1) / PER_WORD] = {};
  CROQ_INLINE u32* from(index_t first) { return registers + first / PER_WORD; }
  CROQ_INLINE T operator[](index_t index) const { return element((T*)nullptr, Bits(registers[index / PER_WORD] >> index % PER_WORD * WIDTH)); }
  CROQ_INLINE void set(index_t index, T value) {
    const u32 shift = index % PER_WORD * WIDTH;
    u32& word = registers[index / PER_WORD];
    word = (word & ~(u32(Bits(~0u)) << shift)) | u32(bit_cast<Bits>(value)) << shift;
  }
  CROQ_INLINE void fill(T value) {
#pragma unroll
    for (int i = 0; i < (N + PER_WORD - 1) / PER_WORD; ++i) registers[i] = bit_cast<Bits>(value) * (~0u / Bits(~0u));
  }
  // A `bool` from memory that nothing has written may be any byte.
  static CROQ_INLINE bool element(bool*, Bits bits) { return bits != 0; }
  template <class U> static CROQ_INLINE U element(U*, Bits bits) { return bit_cast<U>(bits); }
};

template <class T, int N> CROQ_INLINE void convert_tile(Registers<T, N, true>& to, const Registers<f32, N>& from) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) to.registers[i] = pack<T>(from[2 * i], from[2 * i + 1]);
}

template <int N> CROQ_INLINE void move_fragment(u32 (&to)[N], const u32 (&from)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) to[i] = from[i];
}

// Elements of four bits, each in the low bits of a byte. In the last places of 2^23, a small integer is its own float.
template <class T> CROQ_INLINE s8 s4_value(T bits) { return s8((bits ^ 8) - 8); }
template <class T> CROQ_INLINE f32 u4_to_f32(T bits) { return __uint_as_float(0x4b000000u | bits) - 8388608.0f; }
template <class T> CROQ_INLINE f32 s4_to_f32(T bits) { return __uint_as_float(0x4b000008u ^ bits) - 8388616.0f; }
template <class T> CROQ_INLINE f32 f4_to_f32(T bits) {
  // With its exponent in the low end of an `f32`'s, the value is 2^126 too small.
  return __uint_as_float((u32(bits) & 7) << 22 | (u32(bits) & 8) << 28) * __uint_as_float(0x7e800000u);
}
template <class T> CROQ_INLINE u8 low_nibble(T value) { return u8(value) & 15; }
template <class T> CROQ_INLINE u8 saturate_to_u4(T value) { return min<u8>(saturate<u8>(value), 15); }
template <class T> CROQ_INLINE u8 saturate_to_s4(T value) { return low_nibble(max<s8>(min<s8>(saturate<s8>(value), 7), -8)); }
// Rounds to the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and to an even code at a tie. A NaN becomes 6, as in PTX.
template <class T> CROQ_INLINE u8 round_to_f4(T value) {
  const f32 x = round_to_odd(value), size = x < 0 ? -x : x;
  if (x != x) return 7;
  const u32 code = (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5.0f);
  return u8(code | __float_as_uint(x) >> 31 << 3);
}

// Gives each of COUNT lanes that are STRIDE apart the combination of all their values, for each register. The lower lane's
// value goes first in both lanes of a pair, so that they pick the same of 0 and -0.
template <class Combine, int STRIDE, int COUNT, class A> CROQ_INLINE void reduce_across_lanes(A& tile) {
#pragma unroll
  for (int mask = STRIDE; mask < STRIDE * COUNT; mask *= 2) {
#pragma unroll
    for (int i = 0; i < A::LENGTH; ++i) {
      const typename A::Element own = tile[i], other = shfl_bfly(~0u, own, mask);
#ifdef __CUDA_ARCH__
      const bool is_symmetric = sizeof(own) == 4;
#else
      const bool is_symmetric = false;
#endif
      tile.set(i, is_symmetric || !(threadIdx.x & mask) ? Combine::of(own, other) : Combine::of(other, own));
    }
  }
}

// Gives each of those lanes the sum of the values of the ones before it.
template <int STRIDE, int COUNT, class A> CROQ_INLINE void sum_of_earlier_lanes(A& tile) {
  typedef typename A::Element T;
  const u32 place = threadIdx.x / STRIDE % COUNT;
#pragma unroll
  for (int i = 0; i < A::LENGTH; ++i) {
    T sum = tile[i];
#pragma unroll
    for (u32 delta = 1; delta < COUNT; delta *= 2) {
      const T earlier = shfl_up(~0u, sum, delta * STRIDE);
      if (place >= delta) sum = Sum::of(earlier, sum);
    }
    sum = shfl_up(~0u, sum, STRIDE);
    tile.set(i, place > 0 ? sum : T(-0.0f));
  }
}

// The four lanes of an accumulator's row each have two 16-bit elements of four pieces. This gives each one whole piece,
// by transposing those 4 by 4 words. The upper and the lower row alternate before, and follow each other afterwards.
template <class A> CROQ_INLINE void widen_runs(A& tile) {
#pragma unroll
  for (int first = 0; first < A::LENGTH / 2; first += 8) {
    u32 words[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = tile.registers[first + i % 4 * 2 + i / 4];
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool is_upper = threadIdx.x & bit;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i & bit) continue;
        const u32 received = shfl_bfly(~0u, is_upper ? words[i] : words[i + bit], bit);
        words[i] = is_upper ? received : words[i];
        words[i + bit] = is_upper ? words[i + bit] : received;
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.registers[first + i] = words[i];
  }
}

// A call in which such a test of its sizes fails gets the wide build.
CROQ_INLINE bool holds(bool test) { return sizeof(index_t) == 4 || test; }

// The N elements of a tile from `first` on, as the words that one access moves.
template <int N, class A> using Run = Vector<u32, N * sizeof(typename A::Element) / 4>;
template <int N, class A> CROQ_INLINE Run<N, A> get_run(const A& tile, index_t first) {
  Run<N, A> run;
  CROQ_MEMCPY(&run, (const u8*)tile.registers + first * sizeof(typename A::Element), sizeof run);
  return run;
}
template <class A, class V> CROQ_INLINE void set_run(A& tile, index_t first, const V& run) {
  CROQ_MEMCPY((u8*)tile.registers + first * sizeof(typename A::Element), &run, sizeof run);
}

// These two move a run that is aligned, and of which all elements exist.
template <int N, class A, class T> CROQ_INLINE void load_run(A& tile, index_t first, const T* from) {
  Run<N, A> run;
  load_vector(run, from);
  set_run(tile, first, run);
}
template <int N, class A, class T> CROQ_INLINE void store_run(const A& tile, index_t first, T* to) {
  store_vector(get_run<N>(tile, first), to);
}

typedef Vector<u32, 4> Chunk;

// The 16 bytes that start `skipped` bytes into two neighbouring chunks.
CROQ_INLINE Chunk realigned(const Chunk& low, const Chunk& high, u32 skipped) {
  u32 words[8];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = low.element[i], words[4 + i] = high.element[i];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skipped & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = skipped & 4 ? words[i + 1] : words[i];
  Chunk result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.element[i] = u32((u64(words[i + 1]) << 32 | words[i]) >> skipped % 4 * 8);
  return result;
}

// Whether a run of 16 bytes exists, and the aligned chunks around it lie inside its tensor of `count` elements.
template <class T> CROQ_INLINE bool has_chunks(const T* from, index_t room, const T* tensor, index_t count) {
  const u64 start = u64(from) / 16 * 16, end = (u64(from) + 31) / 16 * 16;
  return room >= index_t(16 / sizeof(T)) && start >= u64(tensor) && end <= u64(tensor + count);
}

// A run of 16 bytes at any address, of which `room` elements exist, is loaded by one of these two. The first takes it from
// the aligned chunks around it. It has no branch, so that the loads of all the runs of a tile are in flight together.
template <class A, class T>
CROQ_INLINE void load_unaligned_run(A& tile, index_t first, const T* from, index_t room, const T* tensor, index_t count) {
  constexpr int N = 16 / sizeof(T);
  const bool is_taken = has_chunks(from, room, tensor, count);
  const u32 skipped = u64(from) % 16;
  const Chunk* chunks = (const Chunk*)((const u8*)from - skipped);
  CROQ_NOTE(READ, from, is_taken ? N : 0);
  Chunk low = get_run<N>(tile, first), high = low;
  if (is_taken) low = chunks[0];
  if (is_taken && skipped) high = chunks[1];
  set_run(tile, first, realigned(low, high, is_taken ? skipped : 0));
}
template <class A, class T>
CROQ_INLINE void load_edge_run(A& tile, index_t first, const T* from, index_t room, const T* tensor, index_t count) {
  constexpr int N = 16 / sizeof(T);
  if (room <= 0 || has_chunks(from, room, tensor, count)) return;
  CROQ_NOTE(READ, from, min<index_t>(room, N));
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (i < room) tile.set(first + i, from[i]);
}

// Stores a run of 16 bytes at any address, of which `room` elements exist. All the lanes of a warp call it. Where the run of
// the lane before ends at this one's start, the two pieces make an aligned chunk, and only the rest goes element by element.
template <class A, class T> CROQ_INLINE void store_unaligned_run(const A& tile, index_t first, T* to, index_t room) {
  constexpr int N = 16 / sizeof(T);
  const Chunk own = get_run<N>(tile, first);
  CROQ_NOTE(croq::model::writing(to, &own, min<index_t>(room, N) * index_t(sizeof(T))), to, min<index_t>(room, N));
  const u32 lane = threadIdx.x % 32, skipped = u64(to) % 16;
  const bool is_whole = room >= N;
  Chunk before;
#pragma unroll
  for (int i = 0; i < 4; ++i) before.element[i] = shfl_up(~0u, own.element[i], 1);
  const u64 end_before = shfl_up(~0u, is_whole ? u64(to + N) : u64(0), 1);
  const bool joins = is_whole && (skipped == 0 || (lane > 0 && end_before == u64(to)));
  const bool is_joined = vote_ballot(~0u, joins && skipped) >> lane >> 1 & 1;
  if (joins) *(Chunk*)((u8*)to - skipped) = skipped ? realigned(before, own, 16 - skipped) : own;
  if (room <= 0 || (joins && (is_joined || !skipped))) return;
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (i < room && !(i * sizeof(T) < 16 - skipped ? joins : is_joined)) to[i] = tile[first + i];
}
}  // namespace croq
