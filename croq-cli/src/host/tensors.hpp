// The host's tensors, and the passing of them to `__co__` functions.

using half = f16;

namespace choreo {
using ::s8, ::u8, ::s16, ::u16, ::s32, ::u32, ::s64, ::u64, ::f8_e4m3, ::f8_e5m2, ::f16, ::bf16, ::f32, ::f64, ::half;
using f8 = f8_e4m3;
using bfp16 = bf16;
using bfloat16 = bf16;
using tf32 = f32;

[[noreturn, gnu::cold, gnu::noinline]] inline void croq_fail(const char* message, const char* file, int line) {
  std::cout.flush(), std::fflush(nullptr);
  std::fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, message);
  std::abort();
}

inline void choreo_assert(bool holds, const char* message, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!holds) croq_fail(message, file, line);
}
inline void croq_assert(bool holds, const char* message, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  choreo_assert(holds, message, file, line);
}
inline void runtime_check(bool holds, const std::string& message, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  choreo_assert(holds, message.c_str(), file, line);
}
inline void abend_true(int status, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (status) croq_fail(cudaGetErrorString(cudaError_t(status)), file, line);
}

template <class T> float to_f32(T value) { return float(value); }
template <class T> T from_f32(float value) { return T(value); }
inline f32 f16_to_f32(f16 value) { return value; }
inline f32 bf16_to_f32(bf16 value) { return value; }
inline f16 f32_to_f16(f32 value) { return value; }
inline bf16 f32_to_bf16(f32 value) { return value; }

// These take pointers alone, so that `using namespace std` leaves no call ambiguous.
template <class T, class U> void fill(T* first, T* end, const U& value) { std::fill(first, end, T(value)); }
template <class T, class U> T* fill_n(T* first, size_t count, const U& value) { return std::fill_n(first, count, T(value)); }

namespace utils {
using choreo::from_f32, choreo::to_f32;

// The same on every run. Integers include `high`.
template <class T> void fill_random(T* values, size_t count, T low, T high) {
  static u64 state = 0;
  choreo_assert(!(high < low), "the range of `fill_random` is empty");
  for (T* value = values; value < values + count; ++value) {
    // SplitMix64, with a stream for each type.
    u64 bits = (state += 0x9e3779b97f4a7c15) + sizeof(T);
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9, bits = (bits ^ bits >> 27) * 0x94d049bb133111eb, bits ^= bits >> 31;
    if constexpr (std::is_integral_v<T>) {
      const u64 choices = u64(high) - u64(low) + 1;
      *value = T(u64(low) + (choices ? bits % choices : bits));
    } else {
      *value = T(double(low) + (double(high) - double(low)) * double(bits >> 11) * 0x1p-53);
    }
  }
}
}  // namespace utils

template <size_t RANK> struct mdspan {
  size_t extents[RANK] = {};

  mdspan() = default;
  mdspan(std::initializer_list<size_t> all) {
    choreo_assert(all.size() == RANK, "a shape has another number of extents than its rank");
    std::copy(all.begin(), all.end(), extents);
  }
  size_t& operator[](size_t axis) { return extents[axis]; }
  size_t operator[](size_t axis) const { return extents[axis]; }
  const size_t* begin() const { return extents; }
  const size_t* end() const { return extents + RANK; }
  size_t size() const { return RANK; }
  bool operator==(const mdspan& other) const { return std::equal(begin(), end(), other.begin()); }
  bool operator!=(const mdspan& other) const { return !(*this == other); }
  friend std::ostream& operator<<(std::ostream& out, const mdspan& shape) {
    for (size_t axis = 0; axis < RANK; ++axis) out << (axis ? ", " : "[") << shape[axis];
    return out << "]";
  }
};

template <class T, size_t RANK> class spanned_view {
 protected:
  T* first = nullptr;
  mdspan<RANK> extents;

 public:
  spanned_view() = default;
  spanned_view(T* data, const mdspan<RANK>& shape) : first(data), extents(shape) {}

  constexpr size_t rank() const { return RANK; }
  const mdspan<RANK>& shape() const { return extents; }
  size_t element_count() const {
    size_t count = 1;
    for (size_t extent : extents) count *= extent;
    return count;
  }
  size_t bytes() const { return element_count() * sizeof(T); }
  T* data() const { return first; }
  spanned_view view() const { return *this; }

  // An element, or with more axes, the view of a row.
  decltype(auto) operator[](size_t index) const {
    choreo_assert(index < extents[0], "an index of a host tensor is out of bounds");
    if constexpr (RANK == 1) {
      return first[index];
    } else {
      mdspan<RANK - 1> inner;
      size_t pitch = 1;
      for (size_t axis = 1; axis < RANK; ++axis) pitch *= inner[axis - 1] = extents[axis];
      return spanned_view<T, RANK - 1>(first + index * pitch, inner);
    }
  }

  bool operator==(const spanned_view& other) const { return extents == other.extents && std::equal(first, first + element_count(), other.first); }
  bool operator!=(const spanned_view& other) const { return !(*this == other); }

  template <class U> void fill(U value) const { std::fill_n(first, element_count(), T(value)); }
  template <class U, class V> void fill_random(U low, V high) const { utils::fill_random(first, element_count(), T(low), T(high)); }
  void fill_fp8(float value) const { fill(value); }
  void fill_random_fp8(float low, float high) const { fill_random(low, high); }
};

// A view that owns its elements.
template <class T, size_t RANK> class spanned_data : public spanned_view<T, RANK> {
  struct Free { void operator()(void* memory) const { std::free(memory); } };
  std::unique_ptr<void, Free> owned;

 public:
  spanned_data() = default;
  // The memory comes from `malloc`.
  spanned_data(void* memory, const mdspan<RANK>& shape) : spanned_view<T, RANK>((T*)memory, shape), owned(memory) {}
};

inline void* croq_allocate(size_t count, size_t bytes) {
  void* const memory = std::calloc(count ? count : 1, bytes);
  return choreo_assert(memory, "the host is out of memory for a tensor"), memory;
}

template <class T, size_t RANK> spanned_data<T, RANK> make_spandata(const mdspan<RANK>& shape) {
  size_t count = 1;
  for (size_t extent : shape) choreo_assert(!__builtin_mul_overflow(count, extent, &count), "a tensor is too large to address");
  return {croq_allocate(count, sizeof(T)), shape};
}
template <class T, class... Extent> auto make_spandata(Extent... extents) -> spanned_data<decltype((size_t(extents), ..., T())), sizeof...(Extent)> {
  return make_spandata<T, sizeof...(Extent)>(mdspan<sizeof...(Extent)>{size_t(extents)...});
}

template <class T, size_t RANK> auto make_spanview(const void* data, const mdspan<RANK>& shape) { return spanned_view<std::remove_const_t<T>, RANK>((std::remove_const_t<T>*)data, shape); }
template <size_t RANK, class T> auto make_spanview(T* data, const mdspan<RANK>& shape) { return make_spanview<T, RANK>(data, shape); }
template <class T, size_t N> auto make_spanview(T (&array)[N]) { return make_spanview<T, 1>(array, {N}); }
template <class T, size_t M, size_t N> auto make_spanview(T (&array)[M][N]) { return make_spanview<T, 2>(array, {M, N}); }
template <size_t RANK> mdspan<RANK> make_mdspan(const mdspan<RANK>& shape) { return shape; }
}  // namespace choreo

namespace croq {
using namespace choreo;
}
using namespace choreo;

namespace croq::host {
// `Passed` in `calls.rs`.
struct Argument {
  u64 word = 0;
  size_t extents[8] = {};
  bool keeps_writes;

  template <class T, size_t RANK> Argument(const spanned_view<T, RANK>& view, bool keeps_writes) : word(u64(view.data())), keeps_writes(keeps_writes) {
    std::copy(view.shape().begin(), view.shape().end(), extents);
  }
  template <class T> Argument(T number, bool) : keeps_writes(false) { std::memcpy(&word, &number, sizeof number); }
};

struct Returned {
  void* (*allocate)(Returned& self, size_t bytes) = [](Returned& self, size_t bytes) { return self.data = croq_allocate(bytes, 1); };
  void* data = nullptr;
  size_t extents[8] = {};

  template <class T, size_t RANK> spanned_data<T, RANK> take(spanned_data<T, RANK>*) {
    mdspan<RANK> shape;
    std::copy_n(extents, RANK, shape.extents);
    return {data, shape};
  }
  template <class T> T take(T*) { return *take((spanned_data<T, 1>*)nullptr).data(); }
  void take(void*) {}
};

// What a function returns: nothing, one result, or a tuple of them.
template <class Result> struct Results {
  Returned each[1];
  Result take() { return each[0].take((Result*)nullptr); }
};
template <class... Result> struct Results<std::tuple<Result...>> {
  Returned each[sizeof...(Result)];
  std::tuple<Result...> take() { return take(std::index_sequence_for<Result...>()); }
  template <size_t... AT> std::tuple<Result...> take(std::index_sequence<AT...>) { return {each[AT].take((Result*)nullptr)...}; }
};

template <class Result> Result call(size_t function, bool waits, std::initializer_list<Argument> arguments) {
  Results<Result> results;
  flush_output();
  services.call(function, waits, arguments.begin(), arguments.size(), results.each);
  return results.take();
}
}  // namespace croq::host
