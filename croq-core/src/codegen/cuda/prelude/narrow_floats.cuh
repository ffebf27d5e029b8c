namespace croq {
// An `f32` that rounds to fewer bits as `value` itself would. The nearest one may land on a tie, so
// unless it is exact, the neighbour whose last bit is set is taken.
template <class T> CROQ_INLINE f32 round_to_odd(T value) { return f32(value); }
CROQ_INLINE f32 round_to_odd(f64 value) {
  const f32 nearest = f32(value);
  if (nearest == value || value != value) return nearest;
  const bool is_further = value < 0 ? nearest < value : nearest > value;
  return __uint_as_float((__float_as_uint(nearest) - is_further) | 1);
}
CROQ_INLINE f32 round_to_odd(unsigned long long value) {
  // Past 2^53, one bit stands for all the low ones that a double lacks.
  return round_to_odd(f64(value >> 53 && value & 2047 ? (value & ~2047ull) | 2048 : value));
}
CROQ_INLINE f32 round_to_odd(long long value) { return value < 0 ? -round_to_odd(0ull - value) : round_to_odd(0ull + value); }
CROQ_INLINE f32 round_to_odd(unsigned long value) { return round_to_odd(0ull + value); }
CROQ_INLINE f32 round_to_odd(long value) { return round_to_odd(0ll + value); }
CROQ_INLINE f32 round_to_odd(u32 value) {
  // Past 2^24, the top 24 bits are kept, and the last of them stands for the rest.
  u32 lost = value >> 24;
  lost |= lost >> 1, lost |= lost >> 2, lost |= lost >> 4;
  return f32(value & lost ? (value & ~lost) | (lost + 1) : value);
}
CROQ_INLINE f32 round_to_odd(s32 value) { return value < 0 ? -round_to_odd(0 - u32(value)) : round_to_odd(u32(value)); }

// A float of E exponent and M mantissa bits. It computes as `f32`, and rounds to nearest even.
// The 8-bit ones saturate instead of overflowing, and e4m3 has no infinity.
template <class Bits, int E, int M> struct Narrow {
  Bits bits;

  static constexpr u32 BIAS = (1 << (E - 1)) - 1, SIGN = 1 << (E + M), TOP = ((1 << E) - 1) << M;
  static constexpr u32 NOT_A_NUMBER = SIGN - 1, LARGEST = E == 4 ? SIGN - 2 : TOP - 1;

  Narrow() = default;
  CROQ_INLINE Narrow(f32 value) : bits(round(value)) {}
  template <class T> CROQ_INLINE explicit Narrow(T value) : bits(round(round_to_odd(value))) {}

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
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(Bits) == 1) {
      // The upper byte must be zero: where such bytes are packed into a word, ptxas 13.0 can drop the mask that clears it.
      u16 pair;
      if constexpr (E == 4) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(value));
      else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(value));
      return Bits(pair);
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
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(Bits) == 1) {
      u32 pair;
      if constexpr (E == 4) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(bits)));
      else pair = u32(bits) << 8;
      f32 value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(pair)));
      return value;
    }
#endif
    const u32 size = bits & (SIGN - 1), sign = u32(bits) >> (E + M) << 31;
    if (size > LARGEST) return __uint_as_float(E != 4 && size == TOP ? sign | 0x7f800000 : 0x7fffffff);
    if (size >> M) return __uint_as_float(sign | ((size << (23 - M)) + ((127 - BIAS) << 23)));
    return __uint_as_float(sign | __float_as_uint(f32(size) * __uint_as_float((E < 8 ? 128 - BIAS - M : 0) << 23)));
  }
};

// `a * b + c` on narrow floats, rounded once.
template <class T> CROQ_INLINE T fused(T a, T b, T c) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    if constexpr (T::BIAS == 15) asm("fma.rn.f16 %0, %1, %2, %0;" : "+h"(c.bits) : "h"(a.bits), "h"(b.bits));
    else asm("fma.rn.bf16 %0, %1, %2, %0;" : "+h"(c.bits) : "h"(a.bits), "h"(b.bits));
    return c;
  }
#endif
  const f64 product = f64(f32(a)) * f32(b), addend = f32(c), sum = product + addend;
  // An addend too small to change the double still decides a tie.
  const bool is_lost = sum == product && addend != 0;
  return T(is_lost ? product * ((product < 0) == (addend < 0) ? 1 + 1e-12 : 1 - 1e-12) : sum);
}
}  // namespace croq

typedef croq::Narrow<u16, 5, 10> f16;
typedef croq::Narrow<u16, 8, 7> bf16;
typedef croq::Narrow<u8, 4, 3> f8_e4m3;
typedef croq::Narrow<u8, 5, 2> f8_e5m2;

#if defined(__CUDACC__) && !defined(CROQ_CPU)
// CUDA's atomic, for 16-bit floats.
template <int E, int M> CROQ_INLINE croq::Narrow<u16, E, M> atomicAdd(croq::Narrow<u16, E, M>* element, croq::Narrow<u16, E, M> value) {
  croq::Narrow<u16, E, M> old;
  if constexpr (E == 5) {
    asm volatile("atom.add.noftz.f16 %0, [%1], %2;" : "=h"(old.bits) : "l"(element), "h"(value.bits) : "memory");
  } else {
#if __CUDA_ARCH__ >= 900
    asm volatile("atom.add.noftz.bf16 %0, [%1], %2;" : "=h"(old.bits) : "l"(element), "h"(value.bits) : "memory");
#else
    u16 seen = *(volatile u16*)element;
    do {
      old.bits = seen;
      const croq::Narrow<u16, E, M> sum = f32(old) + f32(value);
      asm volatile("atom.cas.b16 %0, [%1], %2, %3;" : "=h"(seen) : "l"(element), "h"(old.bits), "h"(sum.bits) : "memory");
    } while (seen != old.bits);
#endif
  }
  return old;
}
#endif
