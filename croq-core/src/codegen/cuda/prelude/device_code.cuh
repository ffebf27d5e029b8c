// Croqtile's names, for hand-written device code.
typedef f16 half;

namespace croq {
using ::s8, ::u8, ::s16, ::u16, ::s32, ::u32, ::s64, ::u64, ::f8_e4m3, ::f8_e5m2, ::f16, ::bf16, ::f32, ::f64;

template <class T, class U> CROQ_INLINE T* fill_n(T* first, u64 count, const U& value) {
  for (; count > 0; --count) *first++ = T(value);
  return first;
}
template <class T, class U> CROQ_INLINE void fill(T* first, T* end, const U& value) { croq::fill_n(first, end - first, value); }

// They are by the time that any C++ runs, so there is nothing to wait for.
template <int PENDING = 0> CROQ_INLINE void multiplies_are_complete() {}
}
namespace choreo = croq;
