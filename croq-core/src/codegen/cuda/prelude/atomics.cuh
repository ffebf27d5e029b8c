namespace croq {
#ifndef CROQ_CPU
// The CPU model uses this to find a loop that waits for ever. On a GPU it does nothing.
struct Poll {
  template <class... T> CROQ_INLINE void operator()(T...) {}
};
#endif

// Each returns the old value. CUDA has most 64-bit integer atomics for `u64` only.
template <class T> struct Bits { typedef T Type; };
template <> struct Bits<s64> { typedef u64 Type; };

#define CROQ_ATOMIC(name, function)                                                      \
  template <class T, class... Value> CROQ_INLINE T name(T* element, Value... values) { \
    typedef typename Bits<T>::Type B;                                                    \
    CROQ_NOTE(ATOMIC, element, 1);                                                       \
    return T(function((B*)element, B(values)...));                                       \
  }
CROQ_ATOMIC(atomic_add, atomicAdd)
CROQ_ATOMIC(atomic_exch, atomicExch)
CROQ_ATOMIC(atomic_and, atomicAnd)
CROQ_ATOMIC(atomic_or, atomicOr)
CROQ_ATOMIC(atomic_xor, atomicXor)
CROQ_ATOMIC(atomic_cas, atomicCAS)

template <class T> CROQ_INLINE T atomic_sub(T* element, T value) { return atomic_add(element, T(-value)); }
template <class T> CROQ_INLINE T atomic_min(T* element, T value) {
  CROQ_NOTE(ATOMIC, element, 1);
  return atomicMin(element, value);
}
template <class T> CROQ_INLINE T atomic_max(T* element, T value) {
  CROQ_NOTE(ATOMIC, element, 1);
  return atomicMax(element, value);
}
}  // namespace croq
