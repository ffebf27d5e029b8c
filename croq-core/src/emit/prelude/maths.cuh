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
}  // namespace croq::maths
