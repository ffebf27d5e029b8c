// What hand-written device code expects to find, since NVRTC has no standard headers.
typedef s8 int8_t;
typedef u8 uint8_t;
typedef s16 int16_t;
typedef u16 uint16_t;
typedef s32 int32_t;
typedef u32 uint32_t;
typedef s64 int64_t;
typedef u64 uint64_t;
typedef f16 half;
#ifndef INFINITY
#define INFINITY (croq::infinity<f32>())
#endif
#define FLT_MAX 3.402823466e+38f


namespace croq {
using ::s8, ::u8, ::s16, ::u16, ::s32, ::u32, ::s64, ::u64, ::f8_e4m3, ::f8_e5m2, ::f16, ::bf16, ::f32, ::f64;

// They are by the time that any C++ runs, so there is nothing to wait for.
template <int PENDING = 0> CROQ_INLINE void multiplies_are_complete() {}
}
namespace choreo = croq;


