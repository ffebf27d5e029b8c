#ifndef CROQ_NOTE_LOCAL
#define CROQ_NOTE_LOCAL(pointer, bytes, is_write)
#endif

namespace croq {
#ifndef CROQ_CPU
template <class V> CROQ_INLINE void cp_async_vector(V* to, const V* from) {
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

CROQ_INLINE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif

// Copies N elements, of which `room` exist at `to` and `available` at `from`. The rest read as zero.
template <int N, bool IS_ASYNC = false, class T>
CROQ_INLINE void copy(T* to, index_t room, const T* from, index_t available) {
  typedef Vector<T, N> V;
  CROQ_NOTE(IS_ASYNC ? CP_ASYNC_READ : READ, from, min<index_t>(min(room, available), N));
  CROQ_NOTE(IS_ASYNC ? model::copying_async(to, from) : model::copying(to, from, min<index_t>(room, N), available), to,
            min<index_t>(room, N));
  if (room >= N && available >= N && is_aligned<V>(to) && is_aligned<V>(from)) {
    if constexpr (IS_ASYNC) cp_async_vector((V*)to, (const V*)from);
    else *(V*)to = *(const V*)from;
    return;
  }
#pragma unroll 1
  for (int i = 0; i < N && i < room; ++i) to[i] = i < available ? from[i] : T();
}

// Starts such a copy from global to shared memory. It is complete after `cp_async_wait`.
template <int N, class T> CROQ_INLINE void cp_async(T* to, index_t room, const T* from, index_t available) {
  copy<N, true>(to, room, from, available);
}

// A call with an argument that does not start on 16 bytes gets the wide build.
CROQ_INLINE bool starts_aligned(const void* tensor) { return sizeof(index_t) == 4 || u64(tensor) % 16 == 0; }

// These move neighbouring elements between memory and a `local` buffer, through a `Vector` of words.
template <class V, class T> CROQ_INLINE void pack_vector(V& vector, const T* local) {
  CROQ_NOTE_LOCAL(local, sizeof vector, false);
  CROQ_MEMCPY(&vector, local, sizeof vector);
}
template <class V, class T> CROQ_INLINE void unpack_vector(const V& vector, T* local) {
  CROQ_NOTE_LOCAL(local, sizeof vector, true);
  CROQ_MEMCPY(local, &vector, sizeof vector);
}
template <class V, class T> CROQ_INLINE void load_vector(V& vector, const T* from) {
  CROQ_NOTE(READ, (const V*)from, 1);
  vector = *(const V*)from;
}
template <class V, class T> CROQ_INLINE void store_vector(const V& vector, T* to) {
  CROQ_NOTE(croq::model::writing(to, &vector, sizeof vector), (V*)to, 1);
  *(V*)to = vector;
}

// These two are for a vector that may be misaligned, and of which only `room` elements exist.
template <class V, class T> CROQ_INLINE void load_vector(V& vector, const T* from, index_t room) {
  CROQ_NOTE(READ, from, min<index_t>(room, sizeof vector / sizeof(T)));
  T parts[sizeof vector / sizeof(T)];
#pragma unroll
  for (int i = 0; i < sizeof vector / sizeof(T); ++i) parts[i] = i < room ? from[i] : T();
  pack_vector(vector, parts);
}
template <class V, class T> CROQ_INLINE void store_vector(const V& vector, T* to, index_t room) {
  CROQ_NOTE(croq::model::writing(to, &vector, min<index_t>(room, sizeof vector / sizeof(T)) * index_t(sizeof(T))), to,
            min<index_t>(room, sizeof vector / sizeof(T)));
  T parts[sizeof vector / sizeof(T)];
  unpack_vector(vector, parts);
#pragma unroll
  for (int i = 0; i < sizeof vector / sizeof(T); ++i)
    if (i < room) to[i] = parts[i];
}
}  // namespace croq
