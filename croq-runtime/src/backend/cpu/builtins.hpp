// CUDA's own device functions, on the CPU.

template <class To, class From> To croq_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(u32 bits) { return croq_bits<float>(bits); }
inline float __int_as_float(s32 bits) { return croq_bits<float>(bits); }
inline u32 __float_as_uint(float value) { return croq_bits<u32>(value); }
inline s32 __float_as_int(float value) { return croq_bits<s32>(value); }

inline void __syncthreads() { croq::model::meet(croq::model::BARRIER, 0, croq::model::self->place.threads); }
inline void __syncwarp(u32 mask = ~0u) { croq::model::meet(croq::model::SYNC_WARP, mask); }

inline void __threadfence() {
  __sync_synchronize();
  croq::model::note(croq::MEMORY_FENCE, true);
}
inline void __threadfence_block() { croq::model::note(croq::MEMORY_FENCE); }

// Atomics.

template <class T, class F> T croq_update(T* element, F next) {
  T old, desired;
  __atomic_load(element, &old, __ATOMIC_RELAXED);
  do desired = next(old);
  while (!__atomic_compare_exchange(element, &old, &desired, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  croq::model::note_atomic(__builtin_memcmp(&old, &desired, sizeof old));
  return old;
}
#define CROQ_UPDATE(name, result) \
  template <class T> T name(T* element, decltype(T()) value) { return croq_update(element, [=](T old) { return T(result); }); }
CROQ_UPDATE(atomicAdd, old + value)
CROQ_UPDATE(atomicSub, old - value)
CROQ_UPDATE(atomicExch, value)
CROQ_UPDATE(atomicMin, value < old ? value : old)
CROQ_UPDATE(atomicMax, value > old ? value : old)
CROQ_UPDATE(atomicAnd, old & value)
CROQ_UPDATE(atomicOr, old | value)
CROQ_UPDATE(atomicXor, old ^ value)
template <class T> T atomicCAS(T* element, decltype(T()) expected, decltype(T()) desired) {
  return croq_update(element, [=](T old) { return old == expected ? desired : old; });
}

// Maths, from the C library. Its header would bring macros that could clash with a kernel's names.

#define CROQ_UNARY(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define CROQ_BINARY(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
CROQ_UNARY(acos) CROQ_UNARY(asin) CROQ_UNARY(atan) CROQ_UNARY(ceil) CROQ_UNARY(cos) CROQ_UNARY(cosh) CROQ_UNARY(erf)
CROQ_UNARY(exp) CROQ_UNARY(exp2) CROQ_UNARY(expm1) CROQ_UNARY(fabs) CROQ_UNARY(floor) CROQ_UNARY(log) CROQ_UNARY(log1p)
CROQ_UNARY(log2) CROQ_UNARY(rint) CROQ_UNARY(round) CROQ_UNARY(sin) CROQ_UNARY(sinh) CROQ_UNARY(sqrt) CROQ_UNARY(tan)
CROQ_UNARY(tanh) CROQ_UNARY(trunc)
CROQ_BINARY(atan2) CROQ_BINARY(copysign) CROQ_BINARY(fmax) CROQ_BINARY(fmin) CROQ_BINARY(fmod) CROQ_BINARY(pow)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// Output is flushed at once, so that it keeps its order with Rust's.

extern "C" int fflush(void*);
template <class... Value> int printf(const char* format, Value... values) {
  const int length = __builtin_printf(format, values...);
  fflush(nullptr);
  return length;
}

