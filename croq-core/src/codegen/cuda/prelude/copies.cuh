#ifndef CROQ_NOTE_LOCAL
#define CROQ_NOTE_LOCAL(pointer, bytes, is_write)
#endif

namespace croq {
#ifndef CROQ_CPU
// It reads `bytes` of the vector, and writes zero for the rest.
template <class V> CROQ_INLINE void cp_async_vector(V* to, const V* from, u32 bytes) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(V) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from), "n"(sizeof(V)),
                 "r"(bytes) : "memory");
#else
  if (bytes == sizeof(V)) {
    *to = *from;
  } else {
#pragma unroll 1
    for (u32 i = 0; i < sizeof(V); ++i) ((u8*)to)[i] = i < bytes ? ((const u8*)from)[i] : 0;
  }
#endif
}
CROQ_INLINE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
CROQ_INLINE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
template <int PENDING> CROQ_INLINE void cp_async_wait_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
#endif

// Converts as an assignment does. Neither type is `bool`, unless both are.
template <class To, class From> CROQ_INLINE To converted(From value) {
  if constexpr (decltype(+value)(0.5f) != 0 && decltype(+To())(0.5f) == 0) return saturate<To>(value);
  else return To(value);
}

// N elements as whole words, which keeps them packed in registers.
template <class T, int N, int BYTES = N * sizeof(T)> struct Packed { typedef Vector<u32, BYTES / 4> Type; };
template <class T, int N> struct Packed<T, N, 2> { typedef Vector<u16, 1> Type; };
template <class T, int N> using Words = typename Packed<T, N>::Type;

template <class To, class From, class V> CROQ_INLINE Words<To, sizeof(V) / sizeof(From)> converted_words(V words) {
  constexpr int N = sizeof(V) / sizeof(From);
  const Vector<From, N> values = bit_cast<Vector<From, N>>(words);
  Vector<To, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) results.element[i] = converted<To>(values.element[i]);
  return bit_cast<Words<To, N>>(results);
}

// Copies N elements between aligned addresses, in one load and one store. Unless they exist, it stores zeros.
template <int N, class T> CROQ_INLINE void move_vector(T* to, const T* from, bool exists) {
  *(Words<T, N>*)to = exists ? *(const Words<T, N>*)from : Words<T, N>();
}
template <int N, class To, class From> CROQ_INLINE void move_vector(To* to, const From* from, bool exists) {
  *(Words<To, N>*)to = converted_words<To, From>(exists ? *(const Words<From, N>*)from : Words<From, N>());
}

// Whether a vector is aligned, given a proof that it is if its tensor starts on 16 bytes. Only the wide build has to look.
template <class V> CROQ_INLINE bool is_aligned_by_proof(const void* pointer) {
#if defined(CROQ_CPU) && !defined(CROQ_WIDE)
  model::require(is_aligned<V>(pointer), "a vector is misaligned");
#endif
  return sizeof(index_t) == 4 || is_aligned<V>(pointer);
}

template <int N, bool IS_ASYNC, class To, class From>
CROQ_INLINE void copy_elements(To* to, index_t room, const From* from, index_t available, bool are_aligned) {
  const auto element = [=](int i) -> To { return i < available ? converted<To>(from[i]) : To(); };
  CROQ_NOTE(IS_ASYNC ? CP_ASYNC_READ : READ, from, min<index_t>(min(room, available), N));
  CROQ_NOTE(IS_ASYNC ? model::copying_async(to, from) : model::copying(to, min<index_t>(room, N), element), to,
            min<index_t>(room, N));
  if (room <= 0) return;
  if (are_aligned && room >= N) {
    if constexpr (IS_ASYNC) {
      const u32 count = max<index_t>(min<index_t>(available, N), 0);
      return cp_async_vector((Vector<To, N>*)to, (const Vector<To, N>*)from, count * sizeof(To));
    } else if (available >= N || available <= 0) {
      return move_vector<N>(to, from, available > 0);
    }
  }
#pragma unroll 1
  for (int i = 0; i < N && i < room; ++i) to[i] = element(i);
}

// Copies N elements, of which `room` exist at `to` and `available` at `from`. The rest read as zero.
template <int N, bool IS_ASYNC = false, class To, class From>
CROQ_INLINE void copy(To* to, index_t room, const From* from, index_t available) {
  const bool are_aligned = is_aligned<Vector<To, N>>(to) && is_aligned<Vector<From, N>>(from);
  copy_elements<N, IS_ASYNC>(to, room, from, available, are_aligned);
}
// The same, for offsets that are proved to be multiples of N.
template <int N, bool IS_ASYNC = false, class To, class From>
CROQ_INLINE void copy_aligned(To* to, index_t room, const From* from, index_t available) {
  const bool are_aligned = is_aligned_by_proof<Vector<To, N>>(to) && is_aligned_by_proof<Vector<From, N>>(from);
  copy_elements<N, IS_ASYNC>(to, room, from, available, are_aligned);
}

// These start such a copy from global to shared memory. It is complete after `cp_async_wait`.
template <int N, class T> CROQ_INLINE void cp_async(T* to, index_t room, const T* from, index_t available) {
  copy<N, true>(to, room, from, available);
}
template <int N, class T> CROQ_INLINE void cp_async_aligned(T* to, index_t room, const T* from, index_t available) {
  copy_aligned<N, true>(to, room, from, available);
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
  if constexpr (sizeof(T) == 2 && sizeof(V) % 4 == 0) {
    // After a load that may not happen, a `memcpy` costs two more instructions for each element, which is chosen on its own.
    const auto words = bit_cast<Vector<u32, sizeof(V) / 4>>(vector);
#pragma unroll
    for (int i = 0; i < sizeof(V) / 4; ++i) {
      local[2 * i] = bit_cast<T>(u16(words.element[i]));
      local[2 * i + 1] = bit_cast<T>(u16(words.element[i] >> 16));
    }
  } else {
    CROQ_MEMCPY(local, &vector, sizeof vector);
  }
}
// These two do the same where the vector holds elements of another type, M.
template <class M, class V, class T> CROQ_INLINE void pack_converting(V& vector, const T* local) {
  Vector<M, sizeof(V) / sizeof(M)> values;
  CROQ_NOTE_LOCAL(local, sizeof(V) / sizeof(M) * sizeof(T), false);
#pragma unroll
  for (int i = 0; i < sizeof(V) / sizeof(M); ++i) values.element[i] = converted<M>(local[i]);
  vector = bit_cast<V>(values);
}
template <class M, class V, class T> CROQ_INLINE void unpack_converting(const V& vector, T* local) {
  const auto values = bit_cast<Vector<M, sizeof(V) / sizeof(M)>>(vector);
  CROQ_NOTE_LOCAL(local, sizeof(V) / sizeof(M) * sizeof(T), true);
#pragma unroll
  for (int i = 0; i < sizeof(V) / sizeof(M); ++i) local[i] = converted<T>(values.element[i]);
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
// These two are for a vector that exists as a whole or not at all, at an offset that is proved to be aligned.
template <class V, class T> CROQ_INLINE void load_aligned(V& vector, const T* from, bool exists = true) {
  if (!exists) vector = {};
  else if (is_aligned_by_proof<V>(from)) load_vector(vector, from);
  else load_vector(vector, from, sizeof(V) / sizeof(T));
}
template <class V, class T> CROQ_INLINE void store_aligned(const V& vector, T* to, bool exists = true) {
  if (!exists) return;
  if (is_aligned_by_proof<V>(to)) store_vector(vector, to);
  else store_vector(vector, to, sizeof(V) / sizeof(T));
}
}  // namespace croq
