// What a plain C++ kernel gets its tensors as.
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace croq {
enum class DType : std::uint32_t { Bool, S8, U8, S16, U16, S32, U32, S64, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64 };

// Dense and row-major. `Descriptor` in `raw.rs`.
class Tensor {
  void* address;
  std::int64_t extents[8];
  std::uint32_t rank;
  DType element;
  std::uint64_t element_bytes;

 public:
  void* data_ptr() { return address; }
  const void* data_ptr() const { return address; }
  DType dtype() const { return element; }
  std::size_t element_size() const { return element_bytes; }
  int ndim() const { return rank; }
  // A negative axis counts from the last.
  std::int64_t size(int axis) const { return extents[(axis < 0 ? axis + rank : axis) & 7]; }
  std::int64_t numel() const {
    std::int64_t count = 1;
    for (std::int64_t extent : extents) count *= extent;
    return count;
  }
};

template <class T> struct TensorOf : Tensor {
  T* data() { return static_cast<T*>(data_ptr()); }
  const T* data() const { return static_cast<const T*>(data_ptr()); }
  T& operator[](std::int64_t index) { return data()[index]; }
  const T& operator[](std::int64_t index) const { return data()[index]; }
};

// Returns what the function has thrown, if anything.
template <class... P> const char* call_native(void (*function)(P...), void* const* parameters) {
  static thread_local std::string thrown;
  try {
    // Braces fix the order in which the arguments are taken.
    struct Call { Call(void (*function)(P...), P... values) { function(values...); } };
    Call{function, *static_cast<std::remove_reference_t<P>*>(*parameters++)...};
    return nullptr;
  } catch (const std::exception& error) {
    return (thrown = std::string("it threw an exception: ") + error.what()).c_str();
  } catch (...) {
    return "it threw an exception";
  }
}
}  // namespace croq

inline void croq_absent() { throw std::logic_error("a condition in its source leaves it out"); }

#define CROQ_ENTRY(name, function) \
  CROQ_EXPORT const char* name(void* const* parameters) { return croq::call_native(function, parameters); }
