// The common calls of CUDA's runtime, on whatever device the program runs on.

enum cudaError_t {
  cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2, cudaErrorInvalidDevice = 101, cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600
};
enum cudaMemcpyKind { cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
constexpr unsigned cudaHostAllocDefault = 0;

using cudaError = cudaError_t;
// These are numbers, and point to nothing.
typedef struct CUstream_st* cudaStream_t;
typedef struct CUgraph_st* cudaGraph_t;
typedef struct CUgraphExec_st* cudaGraphExec_t;
#define cudaStreamLegacy cudaStream_t(1)
#define cudaStreamPerThread cudaStream_t(2)

struct cudaDeviceProp {
  char name[256];
  int major, minor, multiProcessorCount;
  size_t sharedMemPerBlock = 48 * 1024;
  int maxThreadsPerBlock = 1024, warpSize = 32;
};

namespace croq::host {
struct Argument;
struct Returned;
struct Configuration;
struct Parameter;
struct Facts { char name[256]; int capability, multiprocessors; };

// `Table` in `services.rs`.
struct Services {
  void (*call)(size_t function, bool waits, const Argument* arguments, size_t count, Returned* results);
  size_t (*declare_kernel)(const char* name);
  void (*launch)(size_t kernel, const Configuration& configuration, const Parameter* parameters, size_t count);
  int (*allocate)(void*& address, size_t bytes);
  int (*free)(void* address);
  int (*copy)(cudaStream_t stream, void* to, const void* from, size_t bytes, bool is_to_device, bool is_from_device);
  int (*set)(cudaStream_t stream, void* address, u8 byte, size_t bytes);
  int (*wait)();
  int (*join_all)();
  int (*create_stream)(cudaStream_t& stream, bool is_blocking);
  int (*destroy_stream)(cudaStream_t stream);
  int (*wait_for_stream)(cudaStream_t stream);
  int (*query_stream)(cudaStream_t stream, bool& is_idle);
  int (*refuse_in_a_capture)(cudaStream_t stream, const char* call);
  int (*record)(cudaStream_t stream, void*& moment);
  void (*forget)(void* moment);
  int (*hold_back)(cudaStream_t stream, void* moment);
  int (*wait_for_event)(void* moment);
  int (*query_event)(void* moment, bool& is_complete);
  int (*elapsed)(float& milliseconds, void* start, void* end);
  int (*begin_capture)(cudaStream_t stream);
  int (*is_capturing)(cudaStream_t stream, bool& answer);
  int (*end_capture)(cudaStream_t stream, cudaGraph_t& graph);
  int (*instantiate)(cudaGraphExec_t& instance, cudaGraph_t graph);
  int (*launch_graph)(cudaGraphExec_t instance, cudaStream_t stream);
  int (*destroy_graph)(cudaGraph_t graph);
  int (*destroy_instance)(cudaGraphExec_t instance);
  int (*describe)(Facts& facts);
  const char* (*last_message)();
};

#ifdef _WIN32
// `getenv` reads a copy of the environment, which may be older than the variable.
extern "C" __declspec(dllimport) unsigned long __stdcall GetEnvironmentVariableA(const char*, char*, unsigned long);
inline const char* services_address() {
  static char text[32];
  return GetEnvironmentVariableA("CROQ_HOST_SERVICES", text, sizeof text), text;
}
#else
inline const char* services_address() { return std::getenv("CROQ_HOST_SERVICES"); }
#endif
inline const Services& find_services() { return *(const Services*)std::strtoull(services_address(), nullptr, 16); }
static const Services& services = find_services();
inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t noted(int status) { return status ? last_error = cudaError_t(status) : cudaSuccess; }

// A kernel's output must come after the host's.
inline void flush_output() { std::cout.flush(), std::fflush(stdout); }
}  // namespace croq::host

inline cudaError_t cudaPeekAtLastError() { return croq::host::last_error; }
inline cudaError_t cudaGetLastError() {
  const cudaError_t last = croq::host::last_error;
  return croq::host::last_error = cudaSuccess, last;
}
inline const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorInvalidValue: return "cudaErrorInvalidValue";
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
    case cudaErrorInvalidResourceHandle: return "cudaErrorInvalidResourceHandle";
    case cudaErrorNotReady: return "cudaErrorNotReady";
  }
  return "an unknown error";
}
// It says more than CUDA's: what was wrong with this thread's last failed call.
inline const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "a program has one device, 0; choose which with CROQ_DEVICE";
  if (error == cudaErrorNotReady) return "the work is not done yet";
  const char* const message = croq::host::services.last_message();
  return !error ? "no error" : *message ? message : cudaGetErrorName(error);
}

template <class T> cudaError_t cudaMalloc(T** address, size_t bytes) { return croq::host::noted(croq::host::services.allocate(*(void**)address, bytes)); }
template <class T> cudaError_t cudaMallocAsync(T** address, size_t bytes, cudaStream_t stream) {
  const int status = croq::host::services.refuse_in_a_capture(stream, "cudaMallocAsync");
  return status ? croq::host::noted(status) : cudaMalloc(address, bytes);
}
inline cudaError_t cudaFree(void* address) { return croq::host::noted(croq::host::services.free(address)); }
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  const int status = croq::host::services.refuse_in_a_capture(stream, "cudaFreeAsync");
  return status ? croq::host::noted(status) : cudaFree(address);
}

template <class T> cudaError_t cudaMallocHost(T** address, size_t bytes) { return croq::host::noted((*address = (T*)std::malloc(bytes + 1)) ? 0 : 2); }
template <class T> cudaError_t cudaHostAlloc(T** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }
inline cudaError_t cudaFreeHost(void* address) { return std::free(address), cudaSuccess; }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
  const bool is_inside = kind == cudaMemcpyDeviceToDevice;
  return croq::host::noted(croq::host::services.copy(stream, to, from, bytes, is_inside || kind == cudaMemcpyHostToDevice, is_inside || kind == cudaMemcpyDeviceToHost));
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const int status = croq::host::services.refuse_in_a_capture(nullptr, "cudaMemcpy");
  return status ? croq::host::noted(status) : cudaMemcpyAsync(to, from, bytes, kind);
}
inline cudaError_t cudaMemsetAsync(void* address, int byte, size_t bytes, cudaStream_t stream = nullptr) {
  return croq::host::noted(croq::host::services.set(stream, address, byte, bytes));
}
inline cudaError_t cudaMemset(void* address, int byte, size_t bytes) { return cudaMemsetAsync(address, byte, bytes); }

inline cudaError_t cudaDeviceSynchronize() { return croq::host::noted(croq::host::services.wait()); }

inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) { return croq::host::noted(device ? cudaErrorInvalidDevice : 0); }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  croq::host::Facts facts = {};
  const int status = device ? cudaErrorInvalidDevice : croq::host::services.describe(facts);
  *properties = {{}, facts.capability / 10, facts.capability % 10, facts.multiprocessors};
  return std::strcpy(properties->name, facts.name), croq::host::noted(status);
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp all;
  const cudaError_t status = cudaGetDeviceProperties(&all, device);
  return *value = attribute == cudaDevAttrMultiProcessorCount ? all.multiProcessorCount : attribute == cudaDevAttrComputeCapabilityMajor ? all.major : all.minor, status;
}
