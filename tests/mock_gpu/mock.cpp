// A CUDA driver and an NVRTC in one library. They run and compile nothing, and a test can hold a thread inside any of
// the calls that can be slow.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#define INIT_RESULT 0
#define MAJOR 8
#define cuDeviceGetAttribute usual_attribute
#define cuLaunchKernel replaced_launch
#define cuModuleLoadData replaced_load
#define cuModuleUnload replaced_unload
#define cuMemsetD8Async replaced_set
#define cuGraphLaunch replaced_replay
#define cuStreamBeginCapture_v2 replaced_capture
#define cuMemFree_v2 replaced_free
#define cuStreamSynchronize replaced_synchronize
#define cuMemcpyDtoHAsync_v2 replaced_download
#include "../host/mock_driver.cpp"
#undef cuDeviceGetAttribute
#undef cuLaunchKernel
#undef cuModuleLoadData
#undef cuModuleUnload
#undef cuMemsetD8Async
#undef cuGraphLaunch
#undef cuStreamBeginCapture_v2
#undef cuMemFree_v2
#undef cuStreamSynchronize
#undef cuMemcpyDtoHAsync_v2

namespace {
// Only a test that fails waits this long.
constexpr std::chrono::seconds PATIENCE(30);

std::mutex mutex;
std::condition_variable changed;
std::map<std::string, unsigned> counts;
std::string call_to_hold;
bool is_holding = false;
thread_local unsigned last_threads;
thread_local uint64_t last_address;
thread_local unsigned launches;
thread_local bool expects_map, expects_integer;
thread_local int last_integer, last_blocks;
thread_local uint64_t last_second_word;
thread_local unsigned last_shared_bytes;
std::atomic<unsigned> compiles;
// What this thread is told of the GPU, unless they are 0.
thread_local int posed_capability, posed_shared_bytes;

int enter(const char* call) {
  std::unique_lock<std::mutex> lock(mutex);
  ++counts[call];
  if (call_to_hold == call) {
    call_to_hold.clear();
    is_holding = true;
    changed.notify_all();
    changed.wait_for(lock, PATIENCE, [] { return !is_holding; });
    is_holding = false;
  }
  return 0;
}
}  // namespace

extern "C" {
// The next thread to make this call stays inside it.
void mock_hold(const char* call) {
  std::lock_guard<std::mutex> lock(mutex);
  call_to_hold = call;
}

// Waits for that thread, and returns whether it has come.
bool mock_await_held() {
  std::unique_lock<std::mutex> lock(mutex);
  return changed.wait_for(lock, PATIENCE, [] { return is_holding; });
}

// Lets it go, and returns whether it was still held.
bool mock_release() {
  std::lock_guard<std::mutex> lock(mutex);
  bool was_holding = is_holding;
  is_holding = false;
  changed.notify_all();
  return was_holding;
}

// How often any thread has made this call.
unsigned mock_count(const char* call) {
  std::lock_guard<std::mutex> lock(mutex);
  return counts[call];
}

// The block size and the first parameter of this thread's latest launch.
unsigned mock_launches() { return launches; }
unsigned mock_last_threads() { return last_threads; }
uint64_t mock_last_address() { return last_address; }
unsigned mock_last_shared_bytes() { return last_shared_bytes; }
unsigned mock_compiles() { return compiles; }

// Has this thread's next launch record bits 64 to 127 of its first parameter, which is a tensor map.
void mock_expect_map() { expects_map = true; }
uint64_t mock_last_second_word() { return last_second_word; }

// Has this thread's next launch record its second parameter, which is a 32-bit integer, and its blocks.
void mock_expect_integer() { expects_integer = true; }
int mock_last_integer() { return last_integer; }
int mock_last_blocks() { return last_blocks; }

void mock_pose_as(int capability, int shared_bytes) { posed_capability = capability, posed_shared_bytes = shared_bytes; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MAX_SHARED_BYTES = 97 };
  if (posed_capability != 0) {
    if (attribute == CAPABILITY_MAJOR) return *value = posed_capability / 10, 0;
    if (attribute == CAPABILITY_MINOR) return *value = posed_capability % 10, 0;
    if (attribute == MAX_SHARED_BYTES) return *value = posed_shared_bytes, 0;
  }
  return usual_attribute(value, attribute, device);
}

int cuLaunchKernel(void*, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned shared_bytes, void*,
                   void** parameters) {
  int status = enter("cuLaunchKernel");
  ++launches;
  last_threads = threads;
  last_shared_bytes = shared_bytes;
  last_address = *static_cast<uint64_t*>(parameters[0]);
  if (expects_integer) last_integer = *static_cast<int*>(parameters[1]), last_blocks = blocks;
  expects_integer = false;
  if (expects_map) last_second_word = static_cast<uint64_t*>(parameters[0])[1];
  expects_map = false;
  return status;
}
int cuModuleLoadData() { return enter("cuModuleLoadData"); }
int cuModuleUnload() { return enter("cuModuleUnload"); }
int cuMemsetD8Async() { return enter("cuMemsetD8Async"); }
int cuGraphLaunch() { return enter("cuGraphLaunch"); }
int cuStreamBeginCapture_v2() { return enter("cuStreamBeginCapture"); }
int cuMemFree_v2() { return enter("cuMemFree"); }
int cuStreamSynchronize() { return enter("cuStreamSynchronize"); }
int cuMemcpyDtoHAsync_v2() { return enter("cuMemcpyDtoHAsync"); }
// Blocks of 64 threads are the fastest here.
int cuEventElapsedTime(float* milliseconds) { return *milliseconds = last_threads == 64 ? 10 : 20, 0; }
// A tensor map has all its bits set.
int cuTensorMapEncodeTiled(void* map) { return memset(map, 0xff, 128), enter("cuTensorMapEncodeTiled"); }
int cuTensorMapReplaceAddress(void* map) { return memset(map, 0xff, 128), 0; }

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }
static const int KNOWN[] = {75, 80, 85, 86, 89, 90, 100, 120};
int nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof KNOWN / sizeof *KNOWN, 0; }
int nvrtcGetSupportedArchs(int* archs) { return memcpy(archs, KNOWN, sizeof KNOWN), 0; }
int nvrtcCompileProgram() { return ++compiles, enter("nvrtcCompileProgram"); }
DOES_NOTHING(nvrtcCreateProgram) DOES_NOTHING(nvrtcDestroyProgram) DOES_NOTHING(nvrtcAddNameExpression)
DOES_NOTHING(nvrtcGetLoweredName) DOES_NOTHING(nvrtcGetErrorString) DOES_NOTHING(nvrtcGetProgramLogSize)
DOES_NOTHING(nvrtcGetProgramLog) DOES_NOTHING(nvrtcGetCUBINSize) DOES_NOTHING(nvrtcGetCUBIN)
DOES_NOTHING(nvrtcGetPTXSize) DOES_NOTHING(nvrtcGetPTX)
}
