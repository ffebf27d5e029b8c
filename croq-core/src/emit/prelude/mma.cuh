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
#endif

template <class T> CROQ_INLINE u32 join(T low, T high) { return low.bits | u32(high.bits) << 16; }

// One thread's N sums of a tile.
template <class T, int N> struct Accumulator {
  T registers[N];
  CROQ_INLINE T* from(index_t first) { return registers + first; }
  CROQ_INLINE T operator[](index_t index) const { return registers[index]; }
  CROQ_INLINE void fill(T value) {
#pragma unroll
    for (T& each : registers) each = value;
  }
};

template <int N> struct Accumulator<f16, N> {
  u32 registers[N / 2];
  CROQ_INLINE u32* from(index_t first) { return registers + first / 2; }
  CROQ_INLINE f32 operator[](index_t index) const {
    f16 value;
    value.bits = u16(registers[index / 2] >> index % 2 * 16);
    return value;
  }
  CROQ_INLINE void fill(f32 value) {
#pragma unroll
    for (u32& each : registers) each = join(f16(value), f16(value));
  }
};

// Stores two neighbours, of which `room` exist.
template <class T> CROQ_INLINE void store_pair(T* to, index_t room, T first, T second) {
  if (room >= 2 && is_aligned<Vector<T, 2>>(to)) {
    *(Vector<T, 2>*)to = {{first, second}};
  } else {
    if (room >= 1) to[0] = first;
    if (room >= 2) to[1] = second;
  }
}
}  // namespace croq
