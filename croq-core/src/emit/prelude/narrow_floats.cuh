namespace croq {
// A float of E exponent and M mantissa bits. It computes as `f32`, and rounds to nearest even.
// The 8-bit ones saturate instead of overflowing, and e4m3 has no infinity.
template <class Bits, int E, int M> struct Narrow {
  Bits bits;

  static constexpr u32 BIAS = (1 << (E - 1)) - 1, SIGN = 1 << (E + M), TOP = ((1 << E) - 1) << M;
  static constexpr u32 NOT_A_NUMBER = SIGN - 1, LARGEST = E == 4 ? SIGN - 2 : TOP - 1;

  Narrow() = default;
  CROQ_INLINE Narrow(f32 value) : bits(round(value)) {}
  template <class T> CROQ_INLINE explicit Narrow(T value) : bits(round(f32(value))) {}

  CROQ_INLINE Narrow& operator+=(f32 other) { return *this = f32(*this) + other; }
  CROQ_INLINE Narrow& operator-=(f32 other) { return *this = f32(*this) - other; }
  CROQ_INLINE Narrow& operator*=(f32 other) { return *this = f32(*this) * other; }
  CROQ_INLINE Narrow& operator/=(f32 other) { return *this = f32(*this) / other; }

  static CROQ_INLINE Bits round(f32 value) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Bits) == 2) {
      Bits bits;
      if constexpr (E == 5) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
      else asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
      return bits;
    }
#endif
    const u32 word = __float_as_uint(value), size = word & 0x7fffffff;
    if (size > 0x7f800000) return NOT_A_NUMBER;
    u32 rounded;
    if (E < 8 && size < (128 - BIAS) << 23) {
      // Subnormal: adding a float whose last place is the smallest step does the rounding.
      const u32 magic = (151 - BIAS - M) << 23;
      rounded = __float_as_uint(__uint_as_float(size) + __uint_as_float(magic)) - magic;
    } else {
      rounded = (size - ((127 - BIAS) << 23) + (1 << (22 - M)) - 1 + (size >> (23 - M) & 1)) >> (23 - M);
    }
    if (rounded > LARGEST) rounded = sizeof(Bits) == 1 ? LARGEST : TOP;
    return Bits(word >> 31 << (E + M) | rounded);
  }

  CROQ_INLINE operator f32() const {
    if constexpr (E == 8) return __uint_as_float(u32(bits) << 16);
#ifdef __CUDA_ARCH__
    if constexpr (M == 10) {
      f32 value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
      return value;
    }
#endif
    const u32 size = bits & (SIGN - 1), sign = u32(bits) >> (E + M) << 31;
    if (size > LARGEST) return __uint_as_float(E != 4 && size == TOP ? sign | 0x7f800000 : 0x7fffffff);
    if (size >> M) return __uint_as_float(sign | ((size << (23 - M)) + ((127 - BIAS) << 23)));
    return __uint_as_float(sign | __float_as_uint(f32(size) * __uint_as_float((E < 8 ? 128 - BIAS - M : 0) << 23)));
  }
};
}  // namespace croq

typedef croq::Narrow<u16, 5, 10> f16;
typedef croq::Narrow<u16, 8, 7> bf16;
typedef croq::Narrow<u8, 4, 3> f8_e4m3;
typedef croq::Narrow<u8, 5, 2> f8_e5m2;
