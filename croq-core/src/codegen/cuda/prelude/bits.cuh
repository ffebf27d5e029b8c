namespace croq {
// Each takes `u32` or `u64`.
#ifdef CROQ_CPU
template <class T> inline s32 popc(T bits) { return __builtin_popcountll(bits); }
template <class T> inline s32 clz(T bits) { return 8 * sizeof(T) - (bits ? 64 - __builtin_clzll(bits) : 0); }
template <class T> inline T umulhi(T a, T b) { return T((unsigned __int128)a * b >> 8 * sizeof(T)); }
#else
template <class T> CROQ_INLINE s32 popc(T bits) { return sizeof(T) == 8 ? __popcll(bits) : __popc(u32(bits)); }
template <class T> CROQ_INLINE s32 clz(T bits) { return sizeof(T) == 8 ? __clzll(s64(bits)) : __clz(s32(bits)); }
template <class T> CROQ_INLINE T umulhi(T a, T b) { return T(sizeof(T) == 8 ? __umul64hi(a, b) : __umulhi(u32(a), u32(b))); }
#endif

// Sets an element of an accumulator of 16-bit floats. Its own `set` goes through `f32`, and ptxas keeps both conversions.
template <class A, class T> CROQ_INLINE void set_bits(A& tile, index_t index, T value) {
  u32& both = tile.registers[index / 2];
  both = (both & 0xffff0000u >> index % 2 * 16) | u32(value.bits) << index % 2 * 16;
}
template <class A> CROQ_INLINE typename A::T bits_of(const A& tile, index_t index) {
  typename A::T value;
  value.bits = u16(tile.registers[index / 2] >> index % 2 * 16);
  return value;
}
}  // namespace croq
