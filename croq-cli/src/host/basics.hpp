// What the narrow floats and the rest of the host's API rest on.
#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <iterator>
#include <limits>
#include <math.h>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#define CROQ_CPU
#define CROQ_INLINE inline
#define __host__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) alignas(bytes)
#define __co_host__
#define __co_any__

using s8 = std::int8_t;
using u8 = std::uint8_t;
using s16 = std::int16_t;
using u16 = std::uint16_t;
using s32 = std::int32_t;
using u32 = std::uint32_t;
using s64 = std::int64_t;
using u64 = std::uint64_t;
using f32 = float;
using f64 = double;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
struct alignas(8) float2 { float x, y; };
inline float2 make_float2(float x, float y) { return {x, y}; }

inline float __uint_as_float(u32 bits) {
  float value;
  return std::memcpy(&value, &bits, 4), value;
}
inline u32 __float_as_uint(float value) {
  u32 bits;
  return std::memcpy(&bits, &value, 4), bits;
}

template <class A, class B> constexpr auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class A, class B> constexpr auto min(A a, B b) { return b < a || a != a ? b : a; }

#define CROQ_QUOTED(...) #__VA_ARGS__
#define CROQ_SPELLING(...) CROQ_QUOTED(__VA_ARGS__)

namespace croq {
using ::max, ::min;

namespace host {
// Blanks in the first do not count.
constexpr bool is_spelled(const char* text, const char* wanted) {
  for (; *text; ++text)
    if (*text != ' ' && *text != *wanted++) return false;
  return !*wanted;
}
}
}
