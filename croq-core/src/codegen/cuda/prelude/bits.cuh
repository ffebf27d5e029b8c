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
}  // namespace croq
