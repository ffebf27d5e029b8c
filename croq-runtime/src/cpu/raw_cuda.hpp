// What plain CUDA has beyond the device code of Croqtile: blocks of three axes, and more kinds of memory.

#define __CUDACC__ 1
#define __constant__
#undef __shared__
#define __shared__ thread_local
#define assert(test) croq::model::require(bool(test), "an assertion fails: " #test)
#undef threadIdx
#define threadIdx (croq::model::thread_index())
typedef croq::model::Index dim3;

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
