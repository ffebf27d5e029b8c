// What the host's stand-ins for `__global__` functions use.
#include <typeinfo>
#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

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
template <class T> const char* signature() { return __PRETTY_FUNCTION__; }
template <auto VALUE> const char* signature() { return __PRETTY_FUNCTION__; }
template <template <class...> class T> const char* signature() { return __PRETTY_FUNCTION__; }
inline std::string argument_in(const char* text) { return {std::strstr(text, "= ") + 2, std::strrchr(text, ']')}; }

// A template argument, as C++ for the device.
template <auto VALUE> std::string spelling() { return argument_in(signature<VALUE>()); }
template <template <class...> class T> std::string spelling() { return argument_in(signature<T>()); }
template <class T> struct Named {};
template <class T> std::string spelling() {
  const std::string plain = argument_in(signature<T>());
#if __has_include(<cxxabi.h>)
  // Only the mangled name has the types of the numbers in `Constant<1u>`, but it does not give C++ for an address.
  const std::unique_ptr<char, void (*)(void*)> full(abi::__cxa_demangle(typeid(Named<T>).name(), nullptr, nullptr, nullptr), std::free);
  if (full && plain.find('<') != plain.npos && !std::strstr(full.get(), "&("))
    return {std::strchr(full.get(), '<') + 1, std::strrchr(full.get(), '>')};
#endif
  for (size_t at = plain.find_first_of("0123456789"); at != plain.npos; at = plain.find_first_of("0123456789", at + 1)) {
    if (!std::strchr("< -", plain[at - 1]) || plain.find('<') > at) continue;
    std::fprintf(stderr, "error: the types of the numbers in `%s` are not known here; give the kernel a struct that derives from it\n", plain.c_str());
    std::exit(1);
  }
  return plain;
}

// For an `auto` parameter, which takes its type from the argument.
template <auto VALUE> std::string typed_spelling() {
  using T = decltype(VALUE);
  if constexpr (std::is_null_pointer_v<T>) return "nullptr";
  else if constexpr (std::is_integral_v<T>) return "(" + spelling<T>() + ")" + std::to_string((unsigned long long)VALUE) + "ull";
  else return "(" + spelling<T>() + ")" + spelling<VALUE>();
}

inline std::string kernel_name(std::string name) { return name; }
inline std::string kernel_name(std::string name, std::initializer_list<std::string> spellings) {
  std::string arguments;
  for (const std::string& text : spellings) arguments.append(arguments.empty() ? "" : ", ").append(text);
  return name + "<" + arguments + ">";
}

template <class Kernel> size_t kernel_number() {
  // This can run before `services` has its value.
  static const size_t number = find_services().declare_kernel(Kernel::name().c_str());
  return number;
}
// Its priority puts it before the program's global constructors, which may launch kernels.
template <class Kernel> __attribute__((constructor(101), used)) void declare_on_loading() { kernel_number<Kernel>(); }

template <class Kernel, class... P> void launch(const Configuration& configuration, P... values) {
  static_assert(((sizeof(P) <= 128) && ...), "a parameter of a `__global__` function can have at most 128 bytes; pass a larger one through memory");
  (void)&declare_on_loading<Kernel>;
  const std::initializer_list<Parameter> parameters = {Parameter{&values, sizeof values, std::is_pointer_v<P>}...};
  flush_output();
  services.launch(kernel_number<Kernel>(), configuration, parameters.begin(), parameters.size());
}
}  // namespace croq::host
