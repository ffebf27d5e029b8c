// A CUDA driver with one GPU of compute capability MAJOR.MINOR, for CUDA_VERSION. It keeps memory on the host, and runs
// nothing. `cuInit` returns INIT_RESULT, and a wait SYNC_RESULT.
#include <cstdlib>
#include <cstring>

#ifndef MINOR
#define MINOR 5
#endif
#ifndef CUDA_VERSION
#define CUDA_VERSION 13000
#endif
#ifndef SYNC_RESULT
#define SYNC_RESULT 0
#endif

extern "C" {
int cuInit(unsigned) { return INIT_RESULT; }
int cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, 0; }
int cuGetErrorName(int, const char** name) { return *name = "MOCK_ERROR", 0; }
int cuGetErrorString(int, const char** text) { return *text = "mock failure", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int) { return *device = 0, 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Mock GPU"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MAX_SHARED_BYTES = 97 };
  return *value = attribute == CAPABILITY_MAJOR ? MAJOR : attribute == CAPABILITY_MINOR ? MINOR : attribute == MAX_SHARED_BYTES ? 65536 : 0, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = malloc(1), 0; }
int cuCtxGetCurrent(void** context) { return *context = nullptr, 0; }
int cuStreamCreate(void** stream, unsigned) { return *stream = malloc(1), 0; }
int cuStreamIsCapturing(void*, int* status) { return *status = 0, 0; }
int cuStreamSynchronize(void*) { return SYNC_RESULT; }
int cuMemAlloc_v2(void** address, size_t bytes) { return *address = malloc(bytes), 0; }

#define DOES_NOTHING(name) int name() { return 0; }
DOES_NOTHING(cuDevicePrimaryCtxRelease_v2) DOES_NOTHING(cuCtxSetCurrent) DOES_NOTHING(cuCtxSynchronize)
 DOES_NOTHING(cuMemFree_v2) DOES_NOTHING(cuMemsetD8Async)
DOES_NOTHING(cuMemcpyHtoDAsync_v2) DOES_NOTHING(cuMemcpyDtoHAsync_v2) DOES_NOTHING(cuModuleLoadData)
DOES_NOTHING(cuModuleGetFunction) DOES_NOTHING(cuFuncSetAttribute) DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuLaunchCooperativeKernel) DOES_NOTHING(cuMemcpyDtoDAsync_v2) DOES_NOTHING(cuStreamWaitEvent)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode) DOES_NOTHING(cuFuncGetAttribute)
DOES_NOTHING(cuEventCreate) DOES_NOTHING(cuEventRecord) DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuEventQuery) DOES_NOTHING(cuDeviceGetMemPool) DOES_NOTHING(cuMemPoolGetAttribute)
DOES_NOTHING(cuMemPoolSetAttribute) DOES_NOTHING(cuMemPoolTrimTo) DOES_NOTHING(cuUserObjectCreate)
DOES_NOTHING(cuGraphRetainUserObject) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuStreamDestroy_v2) DOES_NOTHING(cuStreamBeginCapture_v2) DOES_NOTHING(cuStreamEndCapture)
DOES_NOTHING(cuGraphInstantiateWithFlags) DOES_NOTHING(cuGraphLaunch) DOES_NOTHING(cuGraphDestroy) DOES_NOTHING(cuGraphExecDestroy)
#ifndef ANCIENT
DOES_NOTHING(cuMemAllocAsync) DOES_NOTHING(cuMemFreeAsync)
#endif
}
