#ifdef CROQ_CPU
#define CROQ_MEMCPY __builtin_memcpy
#else
#define CROQ_MEMCPY memcpy
#endif

#ifndef CROQ_NOTE_LOCAL
#define CROQ_NOTE_LOCAL(pointer, bytes, is_write)
#endif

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
  CROQ_NOTE(IS_FETCH ? FETCH_READ : READ, from, min<index_t>(min(room, available), N));
  CROQ_NOTE(IS_FETCH ? FETCH_WRITE : WRITE, to, min<index_t>(room, N));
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

// A call with an argument that does not start on 16 bytes gets the wide build.
CROQ_INLINE bool starts_aligned(const void* tensor) { return sizeof(index_t) == 4 || u64(tensor) % 16 == 0; }

// Neighbouring elements on their way between memory and a `local` buffer.
template <int BYTES> using Run = Vector<u32, BYTES / 4>;
template <class R, class T> CROQ_INLINE void pack_run(R& run, const T* own) {
  CROQ_NOTE_LOCAL(own, sizeof run, false);
  CROQ_MEMCPY(&run, own, sizeof run);
}
template <class R, class T> CROQ_INLINE void unpack_run(const R& run, T* own) {
  CROQ_NOTE_LOCAL(own, sizeof run, true);
  CROQ_MEMCPY(own, &run, sizeof run);
}
template <class R, class T> CROQ_INLINE void load_run(R& run, const T* from) {
  CROQ_NOTE(READ, (const R*)from, 1);
  run = *(const R*)from;
}
template <class R, class T> CROQ_INLINE void store_run(const R& run, T* to) {
  CROQ_NOTE(croq::model::writing(to, &run, sizeof run), (R*)to, 1);
  *(R*)to = run;
}

// Where the run may be misaligned, and only `room` of its elements exist.
template <class R, class T> CROQ_INLINE void load_run(R& run, const T* from, index_t room) {
  CROQ_NOTE(READ, from, min<index_t>(room, sizeof run / sizeof(T)));
  T parts[sizeof run / sizeof(T)];
#pragma unroll
  for (int i = 0; i < sizeof run / sizeof(T); ++i) parts[i] = i < room ? from[i] : T();
  pack_run(run, parts);
}
template <class R, class T> CROQ_INLINE void store_run(const R& run, T* to, index_t room) {
  CROQ_NOTE(croq::model::writing(to, &run, min<index_t>(room, sizeof run / sizeof(T)) * index_t(sizeof(T))), to,
            min<index_t>(room, sizeof run / sizeof(T)));
  T parts[sizeof run / sizeof(T)];
  unpack_run(run, parts);
#pragma unroll
  for (int i = 0; i < sizeof run / sizeof(T); ++i)
    if (i < room) to[i] = parts[i];
}
}  // namespace croq
