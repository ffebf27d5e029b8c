// The common calls of CUDA's runtime, on whatever device the program runs on.

enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2, cudaErrorInvalidDevice = 101 };
enum cudaMemcpyKind { cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1, cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2,
                   cudaHostAllocDefault = 0;

using cudaError = cudaError_t;
typedef struct CUstream_st {}* cudaStream_t;
typedef struct CUevent_st { void* moment = nullptr; }* cudaEvent_t;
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
struct Facts { char name[256]; int capability, multiprocessors; };

// `Table` in `services.rs`.
struct Services {
  void (*call)(size_t function, bool waits, const Argument* arguments, Returned* results);
  int (*allocate)(void*& address, size_t bytes);
  int (*free)(void* address);
  int (*copy)(void* to, const void* from, size_t bytes, bool is_to_device, bool is_from_device);
  int (*set)(void* address, u8 byte, size_t bytes);
  int (*wait)();
  int (*record)(void*& moment);
  void (*forget)(void* moment);
  int (*elapsed)(float& milliseconds, void* start, void* end);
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
static const Services& services = *(const Services*)std::strtoull(services_address(), nullptr, 16);
inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t noted(int status) { return status ? last_error = cudaError_t(status) : cudaSuccess; }
}  // namespace croq::host

inline cudaError_t cudaPeekAtLastError() { return croq::host::last_error; }
inline cudaError_t cudaGetLastError() {
  const cudaError_t last = croq::host::last_error;
  return croq::host::last_error = cudaSuccess, last;
}
inline const char* cudaGetErrorName(cudaError_t error) {
  return !error ? "cudaSuccess" : error == 1 ? "cudaErrorInvalidValue" : error == 2 ? "cudaErrorMemoryAllocation" : "cudaErrorInvalidDevice";
}
// It says more than CUDA's: what was wrong with this thread's last failed call.
inline const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "a program has one device, 0; choose which with CROQ_DEVICE";
  const char* const message = croq::host::services.last_message();
  return !error ? "no error" : *message ? message : cudaGetErrorName(error);
}

template <class T> cudaError_t cudaMalloc(T** address, size_t bytes) { return croq::host::noted(croq::host::services.allocate(*(void**)address, bytes)); }
template <class T> cudaError_t cudaMallocAsync(T** address, size_t bytes, cudaStream_t) { return cudaMalloc(address, bytes); }
inline cudaError_t cudaFree(void* address) { return croq::host::noted(croq::host::services.free(address)); }
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }

template <class T> cudaError_t cudaMallocHost(T** address, size_t bytes) { return croq::host::noted((*address = (T*)std::malloc(bytes + 1)) ? 0 : 2); }
template <class T> cudaError_t cudaHostAlloc(T** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }
inline cudaError_t cudaFreeHost(void* address) { return std::free(address), cudaSuccess; }

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const bool is_inside = kind == cudaMemcpyDeviceToDevice;
  return croq::host::noted(croq::host::services.copy(to, from, bytes, is_inside || kind == cudaMemcpyHostToDevice, is_inside || kind == cudaMemcpyDeviceToHost));
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t = nullptr) { return cudaMemcpy(to, from, bytes, kind); }
inline cudaError_t cudaMemset(void* address, int byte, size_t bytes) { return croq::host::noted(croq::host::services.set(address, byte, bytes)); }
inline cudaError_t cudaMemsetAsync(void* address, int byte, size_t bytes, cudaStream_t = nullptr) { return cudaMemset(address, byte, bytes); }

inline cudaError_t cudaDeviceSynchronize() { return croq::host::noted(croq::host::services.wait()); }

// All work runs in the order that it is asked for, which is an order that any streams allow.
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new CUstream_st, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return size_t(stream) > 2 ? (delete stream, cudaSuccess) : croq::host::noted(1); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return *event = new CUevent_st, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return event ? (croq::host::services.forget(event->moment), delete event, cudaSuccess) : croq::host::noted(cudaErrorInvalidValue);
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
  return croq::host::noted(event ? croq::host::services.record(event->moment) : cudaErrorInvalidValue);
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return croq::host::noted(croq::host::services.elapsed(*milliseconds, start ? start->moment : nullptr, end ? end->moment : nullptr));
}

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
