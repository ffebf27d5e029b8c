namespace croq {
#ifndef CROQ_CPU
template <class V> CROQ_INLINE void fetch_vector(V* to, const V* from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(V) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(sizeof(V))
                 : "memory");
#else
  *to = *from;
#endif
}

CROQ_INLINE void fetch_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif

// Copies N elements, of which `room` exist at `to` and `available` at `from`. The rest read as zero.
template <int N, bool IS_FETCH = false, class T>
CROQ_INLINE void copy(T* to, index_t room, const T* from, index_t available) {
  typedef Vector<T, N> V;
  if (room >= N && available >= N && is_aligned<V>(to) && is_aligned<V>(from)) {
    if constexpr (IS_FETCH) fetch_vector((V*)to, (const V*)from);
    else *(V*)to = *(const V*)from;
    return;
  }
#pragma unroll 1
  for (int i = 0; i < N && i < room; ++i) to[i] = i < available ? from[i] : T();
}

// The same from global to shared memory, complete after `fetch_wait`.
template <int N, class T> CROQ_INLINE void fetch(T* to, index_t room, const T* from, index_t available) {
  copy<N, true>(to, room, from, available);
}
}  // namespace croq
