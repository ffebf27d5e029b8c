namespace croq::maths {
// Each takes `f32` or `f64`, and is CUDA's function of that name unless it has a body here.
#define CROQ_MATHS(name, function)                                      \
  template <class T, class... Rest> CROQ_INLINE T name(T x, Rest... rest) { \
    if constexpr (sizeof(T) == 8) return ::function(x, rest...);        \
    else return ::function##f(x, rest...);                              \
  }
CROQ_MATHS(acos, acos)
CROQ_MATHS(asin, asin)
CROQ_MATHS(atan, atan)
CROQ_MATHS(atan2, atan2)
CROQ_MATHS(ceil, ceil)
CROQ_MATHS(cos, cos)
CROQ_MATHS(cosh, cosh)
CROQ_MATHS(erf, erf)
CROQ_MATHS(exp, exp)
CROQ_MATHS(expm1, expm1)
CROQ_MATHS(fabs, fabs)
CROQ_MATHS(floor, floor)
CROQ_MATHS(fmaf, fma)
CROQ_MATHS(log, log)
CROQ_MATHS(log1p, log1p)
CROQ_MATHS(pow, pow)
CROQ_MATHS(round, round)
CROQ_MATHS(rsqrt, rsqrt)
CROQ_MATHS(sin, sin)
CROQ_MATHS(sinh, sinh)
CROQ_MATHS(sqrt, sqrt)
CROQ_MATHS(tan, tan)
CROQ_MATHS(tanh, tanh)

// One instruction, which gives 0 below 2^-126.
template <class T> CROQ_INLINE T exp2f(T x) {
  if constexpr (sizeof(T) == 8) return ::exp2(x);
#ifdef __CUDA_ARCH__
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(f32(x)));
  return power;
#else
  return x < -126 ? 0 : ::exp2f(x);
#endif
}

template <class T> CROQ_INLINE T frcp_rn(T x) { return 1 / x; }
template <class T> CROQ_INLINE T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
template <class T> CROQ_INLINE bool isfinite(T x) { return fabs(x) < infinity<T>(); }
template <class T> CROQ_INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
// In a form that cannot overflow.
template <class T> CROQ_INLINE T softplus(T x) { return max<T>(x, 0) + log1p(exp(-fabs(x))); }
// The approximation through tanh, in which (1 + tanh(u)) / 2 is 1 / (1 + exp(-2 u)).
template <class T> CROQ_INLINE T gelu(T x) {
  const T divisor = 1 + exp2f(x * (T(-2.302208198144325) + T(-2.302208198144325 * 0.044715) * (x * x)));
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) {
    f32 inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(divisor));
    return x * inverse;
  }
#endif
  return x / divisor;
}

// Maths on integers. A whole number comes as a double and as its `digits`, which are its value modulo 2^64.

template <class T, class E> CROQ_INLINE u64 power(T base, E exponent) {
  // The fraction of a negative power is dropped.
  if (exponent < E(1) && exponent != 0 && magnitude(base) != 1) return 0;
  u64 result = 1, square = u64(base);
  for (u64 bits = magnitude(exponent); bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return result;
}
// CUDA's `pow` may miss a whole number by a little.
template <class T, class E> CROQ_INLINE f64 integer_pow(T base, E exponent) {
  const f64 rough = pow(f64(base), f64(exponent));
  return fabs(rough) > 0.75 && fabs(rough) < 9e18 ? f64(s64(power(base, exponent))) : rough;
}

// The digits are the number itself if they are near the double, and otherwise it does not fit.
template <class I> CROQ_INLINE I to_integer(f64 rough, u64 digits) {
  return fabs(f64(I(digits)) - rough) < 4e18 ? I(digits) : saturate<I>(rough);
}
template <class T> CROQ_INLINE s64 to_s64(T rough, u64 digits) { return to_integer<s64>(rough, digits); }
template <class T> CROQ_INLINE u64 to_u64(T rough, u64 digits) { return to_integer<u64>(rough, digits); }

// -1, 0 or 1 as `a` is below, equal to or above `b`.
template <class T> CROQ_INLINE s32 order(T a, T b, u64 a_digits, u64 b_digits) {
  const s64 difference = fabs(a) + fabs(b) < 1e30 ? to_s64(a - b, a_digits - b_digits) : (a > b) - (a < b);
  return (difference > 0) - (difference < 0);
}
template <class T> CROQ_INLINE u64 min_digits(T a, T b, u64 a_digits, u64 b_digits) {
  return order(a, b, a_digits, b_digits) < 0 ? a_digits : b_digits;
}
template <class T> CROQ_INLINE u64 max_digits(T a, T b, u64 a_digits, u64 b_digits) {
  return order(a, b, a_digits, b_digits) > 0 ? a_digits : b_digits;
}
}  // namespace croq::maths
