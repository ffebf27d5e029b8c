namespace croq {
#ifndef CROQ_CPU
// Each eight lanes point at the rows of one 8x8 block, and each lane gets two elements of each.
template <bool IS_TRANSPOSED> CROQ_INLINE void load_matrices(const void* row, u32& a, u32& b) {
  if constexpr (IS_TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(a), "=r"(b) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(a), "=r"(b) : "r"(shared_address(row)) : "memory");
}
template <bool IS_TRANSPOSED> CROQ_INLINE void load_matrices(const void* row, u32& a, u32& b, u32& c, u32& d) {
  if constexpr (IS_TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
}

CROQ_INLINE u32 from_lane(u32 value, u32 flipped_bits) { return __shfl_xor_sync(~0u, value, flipped_bits); }

// From Blackwell on, the form that takes positions in any order is emulated. NVRTC 12.4 has only that form.
#if __CUDA_ARCH__ >= 1000
#define CROQ_MMA_SP "mma.sp::ordered_metadata"
#else
#define CROQ_MMA_SP "mma.sp"
#endif
#endif

// The thread's index, in a form that the compiler cannot move or tell from any other reading of it.
CROQ_INLINE index_t fresh_thread_index() {
  u32 index = threadIdx.x;
#ifndef CROQ_CPU
  asm volatile("" : "+r"(index));
#endif
  return index & 1023;
}

// Neighbouring elements as one register, the first in the low bits.
template <class T> CROQ_INLINE u32 join(T only) { return only.bits; }
CROQ_INLINE u32 join(f32 only) { return __float_as_uint(only); }
CROQ_INLINE u32 join(s8 only) { return u8(only); }
CROQ_INLINE u32 join(u8 only) { return only; }
CROQ_INLINE u32 join(u32 only) { return only; }
template <class T, class... Rest> CROQ_INLINE u32 join(T first, T second, Rest... rest) {
  return join(first) | join(second, rest...) << 8 * sizeof(T);
}

// Before CUDA 12.9, ptxas serialises the WGMMAs on registers that start undefined, even if the first overwrites them.
#if __CUDA_ARCH__ == 900 && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#define CROQ_INITIAL_SUMS = {}
#else
#define CROQ_INITIAL_SUMS
#endif

// One thread's N elements of a tile.
template <class T, int N> struct Accumulator {
  static constexpr int LENGTH = N;
  T registers[N] CROQ_INITIAL_SUMS;
  CROQ_INLINE T* from(index_t first) { return registers + first; }
  CROQ_INLINE T* elements() { return registers; }
  CROQ_INLINE T operator[](index_t index) const { return registers[index]; }
  CROQ_INLINE void set(index_t index, T value) { registers[index] = value; }
  CROQ_INLINE void fill(T value) {
#pragma unroll
    for (int i = 0; i < N; ++i) registers[i] = value;
  }
};

// Two 16-bit floats share a register.
template <int E, int M, int N> struct Accumulator<Narrow<u16, E, M>, N> {
  typedef Narrow<u16, E, M> T;
  static constexpr int LENGTH = N;
  u32 registers[N / 2] CROQ_INITIAL_SUMS;
  CROQ_INLINE u32* from(index_t first) { return registers + first / 2; }
  CROQ_INLINE T* elements() { return (T*)registers; }
  CROQ_INLINE f32 operator[](index_t index) const {
    T value;
    value.bits = u16(registers[index / 2] >> index % 2 * 16);
    return value;
  }
  CROQ_INLINE void set(index_t index, f32 value) {
    u32& both = registers[index / 2];
    both = (both & 0xffff0000u >> index % 2 * 16) | join(T(value)) << index % 2 * 16;
  }
  CROQ_INLINE void fill(f32 value) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) registers[i] = join(T(value), T(value));
  }
};

// Rounds two sums into one register.
template <class T> CROQ_INLINE u32 pack(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (T::BIAS == f16::BIAS) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return join(T(low), T(high));
#endif
}

template <class T, int N> CROQ_INLINE void convert_tile(Accumulator<T, N>& to, const Accumulator<f32, N>& from) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) to.registers[i] = pack<T>(from[2 * i], from[2 * i + 1]);
}

// Register `index` of an operand of `combine_pairs`, which is a tile or a number.
template <class T, int N> CROQ_INLINE u32 pair_at(const Accumulator<T, N>& tile, int index) { return tile.registers[index]; }
template <int E, int M> CROQ_INLINE u32 pair_at(Narrow<u16, E, M> number, int) { return join(number, number); }

// `a * b + c` on both halves of a register, rounded once.
template <class T> CROQ_INLINE u32 fused_pair(u32 a, u32 b, u32 c) {
#if __CUDA_ARCH__ >= 800
  if constexpr (T::BIAS == f16::BIAS) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c));
  else asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c));
  return c;
#else
  const Accumulator<T, 6> all = {{a, b, c}};
  return join(fused<T>(all[0], all[2], all[4]), fused<T>(all[1], all[3], all[5]));
#endif
}

// Adds, subtracts or multiplies two elements at a time. A factor of 1 and a term of -0 change no float.
template <char SIGN, class T, int N, class L, class R> CROQ_INLINE void combine_pairs(Accumulator<T, N>& to, const L& left, const R& right) {
  constexpr u32 MINUS = 0x80008000, ONES = T::BIAS == f16::BIAS ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const u32 a = pair_at(left, i), b = pair_at(right, i);
    to.registers[i] = SIGN == '*' ? fused_pair<T>(a, b, MINUS) : fused_pair<T>(b, SIGN == '+' ? ONES : ONES | MINUS, a);
  }
}

// Block `block` of the row of a tile whose elements start at `first`, as an operand's register. An operand
// has neighbours of 4 bytes in a lane where a tile has two elements, so the row's lanes trade them.
template <class A> CROQ_INLINE u32 as_operand(const A& tile, index_t first, index_t block) {
  const u32 quad_lane = threadIdx.x % 4;
  if constexpr (sizeof(tile[0]) == 1) {
    const index_t at = first + 8 * block;
    const u32 pairs = join(tile[at], tile[at + 1], tile[at + 4], tile[at + 5]), shift = quad_lane / 2 * 16;
    const u32 low = from_lane(pairs, quad_lane ^ quad_lane % 2 * 2), high = from_lane(pairs, quad_lane ^ (quad_lane % 2 * 2 + 1));
    return (low >> shift & 0xffff) | high >> shift << 16;
  } else {
    const index_t at = first + block / 2 * 4;
    const u32 bits = quad_lane ^ (block % 2 * 2 + quad_lane / 2);
    const u32 even = from_lane(join(tile[at]), bits), odd = from_lane(join(tile[at + 1]), bits);
    return quad_lane % 2 ? odd : even;
  }
}

// Sparse metadata that is out of bounds reads as 0, which names one element twice. This makes it name the first two.
CROQ_INLINE u32 valid_metadata(u32 word) { return word | (~(word >> 2 | word >> 3) & 0x11111111 & ~(word | word >> 1)) << 2; }

// For a sparse multiply with half the K of an instruction: the metadata of two rows as one word, and B at its full K.
CROQ_INLINE u32 low_halves(u32 low, u32 high) { return (low & 0xffff) | high << 16; }
struct FourRegisters {
  u32 registers[4];
  CROQ_INLINE operator const u32*() const { return registers; }
};
CROQ_INLINE FourRegisters with_zeros(const u32* two) { return {{two[0], two[1], 0, 0}}; }

// The value that another lane has, in the type that C++ computes it in.
CROQ_INLINE f32 value_from_lane(f32 value, u32 bits) { return __uint_as_float(from_lane(__float_as_uint(value), bits)); }
CROQ_INLINE s32 value_from_lane(s32 value, u32 bits) { return s32(from_lane(u32(value), bits)); }
CROQ_INLINE u32 value_from_lane(u32 value, u32 bits) { return from_lane(value, bits); }
CROQ_INLINE s64 value_from_lane(s64 value, u32 bits) {
  const u64 low = from_lane(u32(value), bits), high = from_lane(u32(u64(value) >> 32), bits);
  return s64(high << 32 | low);
}

// Combines the values of the four lanes that share a row, for all of them.
template <class Combine, class T> CROQ_INLINE T across_lanes(T value) {
  value = Combine::of(value, value_from_lane(value, 1));
  return Combine::of(value, value_from_lane(value, 2));
}

// Makes a row of a vector the sum of four parts, one for each lane. Adding -0 changes no float.
template <class T, int N> CROQ_INLINE void split_row(Accumulator<T, N>& vector, index_t row) {
  vector.set(row, threadIdx.x % 4 == 0 ? vector[row] : T(-0.0f));
}
template <class Combine, class T, int N> CROQ_INLINE void combine_row(Accumulator<T, N>& vector, index_t row) {
  vector.set(row, across_lanes<Combine>(+vector[row]));
}
// Gives all four lanes the value that one of them has.
template <class T, int N> CROQ_INLINE void broadcast_row(Accumulator<T, N>& vector, index_t row, index_t lane) {
  vector.set(row, value_from_lane(+vector[row], threadIdx.x % 4 ^ u32(lane)));
}

// The type in which elements are reduced: one of at least 32 bits, and of 64 for integers on their way to a float.
template <class From, class To> struct Widened { typedef From Type; };
template <> struct Widened<s32, f32> { typedef s64 Type; };
template <> struct Widened<u32, f32> { typedef s64 Type; };

// Converts a reduced value as an assignment does.
template <class T, class F> CROQ_INLINE T reduced_as(F value) {
  if constexpr (F(0.5f) != 0 && decltype(+T())(0.5f) == 0) return saturate<T>(value);
  else return T(value);
}

// The maximum or sum of each row of a tile, which is converted only at the end.
template <bool IS_MAX, int COLUMNS, class T, int N, class A>
CROQ_INLINE void reduce_rows(Accumulator<T, N>& vector, const A& source) {
  typedef typename Widened<decltype(+source[0]), decltype(+vector[0])>::Type Wide;
#pragma unroll
  for (int row = 0; row < N; ++row) {
    const int first = row / 2 * (COLUMNS / 2) + row % 2 * 2;
    Wide total = source[first];
#pragma unroll
    for (int i = 1; i < COLUMNS / 4; ++i) {
      const Wide next = source[first + i / 2 * 4 + i % 2];
      total = IS_MAX ? Max::of(total, next) : Sum::of(total, next);
    }
    if constexpr (IS_MAX) total = across_lanes<Max>(total);
    else total = across_lanes<Sum>(total);
    vector.set(row, reduced_as<T>(total));
  }
}

// Stores two neighbours, of which `room` exist. Their address is tested unless it `IS_ALIGNED` for sure.
template <bool IS_ALIGNED = false, class T> CROQ_INLINE void store_pair(T* to, index_t room, T first, T second) {
  CROQ_NOTE(WRITE, to, min<index_t>(room, 2));
  if (room >= 2 && (IS_ALIGNED || is_aligned<Vector<T, 2>>(to))) {
    *(Vector<T, 2>*)to = {{first, second}};
  } else {
    if (room >= 1) to[0] = first;
    if (room >= 2) to[1] = second;
  }
}
}  // namespace croq
