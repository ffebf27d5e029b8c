// What plain CUDA has beyond the device code of Croqtile: blocks of three axes, and more kinds of memory.

#define __CUDACC__ 1
#define __constant__
#undef __shared__
#define __shared__ thread_local
#define assert(test) croq::model::require(bool(test), "an assertion fails: " #test)
#undef threadIdx
#define threadIdx (croq::model::thread_index())
typedef croq::model::Index dim3;

inline double __longlong_as_double(s64 bits) { return croq_bits<double>(bits); }
inline s64 __double_as_longlong(double value) { return croq_bits<s64>(value); }
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(double(x)); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(double(x)); }
template <class T> bool signbit(T x) { return __builtin_signbit(double(x)); }
template <class T> bool __hisnan(T x) { return isnan(float(x)); }

inline void croq_absent() { croq::model::require(false, "a condition in its source leaves it out for the CPU"); }

namespace croq::model {
inline Index thread_index() {
  const Place& place = self->place;
  const u32 row = place.thread.x / place.shape.x;
  return {place.thread.x % place.shape.x, row % place.shape.y, row / place.shape.y};
}

// An `extern __shared__` array outside any function.
template <class T> struct Dynamic {
  operator T*() const { return (T*)shared_memory(); }
  template <class Other> explicit operator Other*() const { return (Other*)shared_memory(); }
};
}  // namespace croq::model
