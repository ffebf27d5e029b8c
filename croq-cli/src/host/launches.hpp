// What the host's stand-ins for `__global__` functions use.

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)

// A kernel may always have all the shared memory that its device has.
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute, int) { return cudaSuccess; }

namespace croq::host {
// What stands between `<<<` and `>>>`. This and the next are in `launches.rs` too.
struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  Configuration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};
struct Parameter {
  const void* value;
  size_t bytes;
  bool is_pointer;
};

// Each ends in `= ARGUMENT]`.
template <class T> const char* spelling() { return __PRETTY_FUNCTION__; }
template <auto VALUE> const char* spelling() { return __PRETTY_FUNCTION__; }

inline std::string kernel_name(std::string name) { return name; }
inline std::string kernel_name(std::string name, std::initializer_list<const char*> spellings) {
  std::string arguments;
  for (const char* text : spellings) arguments.append(arguments.empty() ? "" : ", ").append(std::strstr(text, "= ") + 2, std::strrchr(text, ']'));
  return name + "<" + arguments + ">";
}

template <class Kernel> size_t kernel_number() {
  // This can run before `services` has its value.
  static const size_t number = find_services().declare_kernel(Kernel::name().c_str());
  return number;
}
template <class Kernel> inline const size_t DECLARED_ON_LOADING = kernel_number<Kernel>();

template <class Kernel, class... P> void launch(const Configuration& configuration, P... values) {
  static_assert(((sizeof(P) <= 128) && ...), "a parameter of a `__global__` function can have at most 128 bytes; pass a larger one through memory");
  (void)&DECLARED_ON_LOADING<Kernel>;
  const std::initializer_list<Parameter> parameters = {Parameter{&values, sizeof values, std::is_pointer_v<P>}...};
  flush_output();
  services.launch(kernel_number<Kernel>(), configuration, parameters.begin(), parameters.size());
}
}  // namespace croq::host
