// The rest of CUDA that hand-written device code commonly uses.

#define __host__
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef CROQ_BLOCK_GROUPS
#define __shared__ _Pragma("GCC error \"on the CPU, a cluster or a cooperative launch needs Croqtile's `shared`\"")
#else
// A block has its core to itself.
#define __shared__ static thread_local
#endif
#define blockDim (croq::model::self->place.shape)
#define gridDim (croq::model::self->place.grid)
constexpr int warpSize = 32;
typedef decltype(sizeof 0) size_t;

#define CROQ_VECTORS(name, T)                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct name##3 { T x, y, z; };                                               \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }           \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
CROQ_VECTORS(char, signed char) CROQ_VECTORS(uchar, u8) CROQ_VECTORS(short, short) CROQ_VECTORS(ushort, u16)
CROQ_VECTORS(int, s32) CROQ_VECTORS(uint, u32) CROQ_VECTORS(float, float) CROQ_VECTORS(double, double)

namespace croq::model {
// A source outside this lane's run of `width` gives the lane its own value.
template <class T> T shuffle(u32 mask, T value, s32 source, s32 width, bool may_read_earlier_runs = false) {
  const s32 first = lane() / width * width;
  const bool is_valid = source < first + width && (source >= first || may_read_earlier_runs);
  return among_lanes(mask, value, [=](u32, auto of) { return is_valid ? of(source) : value; });
}
}  // namespace croq::model

template <class T> T __shfl_sync(u32 mask, T value, s32 lane, s32 width = 32) {
  return croq::model::shuffle(mask, value, croq::model::lane() / width * width + (lane & (width - 1)), width);
}
template <class T> T __shfl_up_sync(u32 mask, T value, u32 delta, s32 width = 32) {
  return croq::model::shuffle(mask, value, croq::model::lane() - delta % 32, width);
}
template <class T> T __shfl_down_sync(u32 mask, T value, u32 delta, s32 width = 32) {
  return croq::model::shuffle(mask, value, croq::model::lane() + delta % 32, width);
}
template <class T> T __shfl_xor_sync(u32 mask, T value, s32 bits, s32 width = 32) {
  return croq::model::shuffle(mask, value, croq::model::lane() ^ (bits & 31), width, true);
}
inline u32 __ballot_sync(u32 mask, int holds) { return croq::vote_ballot(mask, holds); }
inline int __any_sync(u32 mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(u32 mask, int holds) { return __ballot_sync(mask, !holds) == 0; }


template <class T> T __ldg(const T* element) { return *element; }
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int __ffs(s32 bits) { return __builtin_ffs(bits); }
inline int __clz(s32 bits) { return bits ? __builtin_clz(bits) : 32; }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __frsqrt_rn(float x) { return float(rsqrt(x)); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }

