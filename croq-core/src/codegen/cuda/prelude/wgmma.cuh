namespace croq {
#ifndef CROQ_CPU
// Keeps the compiler from moving a use of the register across this point.
CROQ_INLINE void pin(f32& sum) { asm volatile("" : "+f"(sum)::"memory"); }
CROQ_INLINE void pin(u32& sums) { asm volatile("" : "+r"(sums)::"memory"); }
CROQ_INLINE void pin(s32& sum) { asm volatile("" : "+r"(sum)::"memory"); }
template <class T, int N> CROQ_INLINE void pin(T (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(registers[i]);
}

template <class... A> CROQ_INLINE void wgmma_begin(A&... accumulators) {
  (pin(accumulators.registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
CROQ_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING, class... A> CROQ_INLINE void wgmma_wait(A&... accumulators) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  (pin(accumulators.registers), ...);
}

// The reverse of `load_matrices`.
template <bool IS_TRANSPOSED> CROQ_INLINE void store_matrices(void* row, u32 a, u32 b, u32 c, u32 d) {
  if constexpr (IS_TRANSPOSED)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(row)), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(row)), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}
#endif

// Stores a warp's 16x16 piece of a tile, from each thread's eight sums that start at `i`.
template <bool IS_TRANSPOSED, class T, class A> CROQ_INLINE void store_matrices(T* row, const A& sums, index_t i) {
  store_matrices<IS_TRANSPOSED>(row, pack<T>(sums[i], sums[i + 1]), pack<T>(sums[i + 2], sums[i + 3]),
                                pack<T>(sums[i + 4], sums[i + 5]), pack<T>(sums[i + 6], sums[i + 7]));
}
template <bool IS_TRANSPOSED, class T, int N>
CROQ_INLINE void store_matrices(T* row, const Accumulator<T, N>& tile, index_t i) {
  const u32* const pairs = tile.registers + i / 2;
  store_matrices<IS_TRANSPOSED>(row, pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Describes the operand that starts `chunks` of 16 bytes into a shared buffer: its address, the bytes
// between panels, the bytes between groups of eight rows, and its swizzle.
template <int SWIZZLE, int PANEL_BYTES> CROQ_INLINE u64 descriptor(const void* buffer, index_t chunks) {
  const u32 low = ((shared_address(buffer) & 0x3ffff) >> 4 | PANEL_BYTES >> 4 << 16) + u32(chunks);
  const u32 high = 8 * SWIZZLE >> 4 | (SWIZZLE == 128 ? 1u : SWIZZLE == 64 ? 2u : 3u) << 30;
  return u64(high) << 32 | low;
}
}  // namespace croq
