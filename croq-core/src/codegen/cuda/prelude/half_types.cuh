// The common parts of `cuda_fp16.h`, `cuda_bf16.h` and `cuda_fp8.h`, on Croqtile's own types.
// The guards keep other headers of the toolkit from bringing those in.
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
#define __CUDA_FP6_H__
#define __CUDA_FP4_H__
#define CCCL_DISABLE_FP16_SUPPORT
#define CCCL_DISABLE_NVFP8_SUPPORT

namespace croq {
template <class T> struct alignas(2 * sizeof(T)) Pair { T x, y; };
}
typedef f16 __half, __nv_half;
typedef bf16 __nv_bfloat16, nv_bfloat16;
typedef f8_e4m3 __nv_fp8_e4m3;
typedef f8_e5m2 __nv_fp8_e5m2;
typedef croq::Pair<f16> __half2, half2;
typedef croq::Pair<bf16> __nv_bfloat162, nv_bfloat162;

#define CROQ_BOTH(T, name, value)                                                              \
  CROQ_INLINE T name(T a, T b) { return T(value); }                                            \
  CROQ_INLINE croq::Pair<T> name##2(croq::Pair<T> a, croq::Pair<T> b) { return {name(a.x, b.x), name(a.y, b.y)}; }

#define CROQ_OPERATOR(T, name, op)                                                                      \
  CROQ_BOTH(T, name, f32(a) op f32(b))                                                                  \
  CROQ_INLINE croq::Pair<T> operator op(croq::Pair<T> a, croq::Pair<T> b) { return name##2(a, b); }     \
  CROQ_INLINE croq::Pair<T>& operator op##=(croq::Pair<T>& a, croq::Pair<T> b) { return a = a op b; }

#define CROQ_HALF(T, name)                                                                              \
  CROQ_INLINE f32 __##name##2float(T a) { return a; }                                                   \
  CROQ_INLINE T __float2##name(f32 a) { return T(a); }                                                  \
  CROQ_INLINE T __float2##name##_rn(f32 a) { return T(a); }                                             \
  CROQ_INLINE T __int2##name##_rn(s32 a) { return T(a); }                                               \
  CROQ_INLINE u16 __##name##_as_ushort(T a) { return a.bits; }                                          \
  CROQ_INLINE T __ushort_as_##name(u16 bits) { T a; a.bits = bits; return a; }                          \
  CROQ_INLINE croq::Pair<T> make_##name##2(T x, T y) { return {x, y}; }                                 \
  CROQ_INLINE croq::Pair<T> __halves2##name##2(T x, T y) { return {x, y}; }                             \
  CROQ_INLINE croq::Pair<T> __##name##2##name##2(T a) { return {a, a}; }                                \
  CROQ_INLINE croq::Pair<T> __float2##name##2_rn(f32 a) { return {T(a), T(a)}; }                        \
  CROQ_INLINE croq::Pair<T> __floats2##name##2_rn(f32 x, f32 y) { return {T(x), T(y)}; }                \
  CROQ_INLINE croq::Pair<T> __float22##name##2_rn(float2 a) { return {T(a.x), T(a.y)}; }                \
  CROQ_INLINE float2 __##name##22float2(croq::Pair<T> a) { return make_float2(a.x, a.y); }              \
  CROQ_INLINE T __low2##name(croq::Pair<T> a) { return a.x; }                                           \
  CROQ_INLINE T __high2##name(croq::Pair<T> a) { return a.y; }                                          \
  CROQ_INLINE f32 __low2float(croq::Pair<T> a) { return a.x; }                                          \
  CROQ_INLINE f32 __high2float(croq::Pair<T> a) { return a.y; }                                         \
  CROQ_OPERATOR(T, __hadd, +) CROQ_OPERATOR(T, __hsub, -) CROQ_OPERATOR(T, __hmul, *) CROQ_OPERATOR(T, __hdiv, /) \
  CROQ_BOTH(T, __hmax, croq::max(f32(a), f32(b))) CROQ_BOTH(T, __hmin, croq::min(f32(a), f32(b)))       \
  CROQ_INLINE T __hneg(T a) { return T(-f32(a)); }                                                      \
  CROQ_INLINE T __habs(T a) { return T(fabsf(a)); }                                                     \
  CROQ_INLINE T __hfma(T a, T b, T c) { return croq::fused(a, b, c); }                                    \
  CROQ_INLINE croq::Pair<T> __hfma2(croq::Pair<T> a, croq::Pair<T> b, croq::Pair<T> c) {                \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                              \
  }

CROQ_HALF(f16, half)
CROQ_HALF(bf16, bfloat16)

#ifndef CROQ_CPU
template <class B, int E, int M> CROQ_INLINE croq::Narrow<B, E, M> __ldg(const croq::Narrow<B, E, M>* from) {
  croq::Narrow<B, E, M> value;
  value.bits = __ldg(&from->bits);
  return value;
}
template <class T> CROQ_INLINE croq::Pair<T> __ldg(const croq::Pair<T>* from) {
  const u32 bits = __ldg((const u32*)from);
  return *(const croq::Pair<T>*)&bits;
}
#endif
