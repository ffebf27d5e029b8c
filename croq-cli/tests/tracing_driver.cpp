// A CUDA driver that runs nothing, and prints the work that each stream is given. It ends the process on a call that would
// spoil a capture on a real one. With FAULTY set, every guard has failed, and every stream has more to do.
#include <cstdio>
#include <map>

#define INIT_RESULT 0
#define MAJOR 9
#define MINOR 0
#define cuStreamCreate replaced_1
#define cuStreamIsCapturing replaced_2
#define cuStreamSynchronize replaced_3
#define cuMemsetD8Async replaced_4
#define cuMemcpyHtoDAsync_v2 replaced_5
#define cuMemcpyDtoHAsync_v2 replaced_6
#define cuMemcpyDtoDAsync_v2 replaced_7
#define cuLaunchKernel replaced_8
#define cuEventCreate replaced_9
#define cuEventRecord replaced_10
#define cuStreamWaitEvent replaced_11
#define cuStreamBeginCapture_v2 replaced_12
#define cuStreamEndCapture replaced_13
#define cuGraphLaunch replaced_14
#define cuModuleLoadData replaced_15
#define cuMemAlloc_v2 replaced_16
#include "../../tests/host/mock_driver.cpp"
#undef cuStreamCreate
#undef cuStreamIsCapturing
#undef cuStreamSynchronize
#undef cuMemsetD8Async
#undef cuMemcpyHtoDAsync_v2
#undef cuMemcpyDtoHAsync_v2
#undef cuMemcpyDtoDAsync_v2
#undef cuLaunchKernel
#undef cuEventCreate
#undef cuEventRecord
#undef cuStreamWaitEvent
#undef cuStreamBeginCapture_v2
#undef cuStreamEndCapture
#undef cuGraphLaunch
#undef cuModuleLoadData
#undef cuMemAlloc_v2

namespace {
// Streams are numbered from here, since the lowest handles are CUDA's own.
constexpr long FIRST = 100;
long streams = 0, events = 0, capturing = 0;
std::map<long, long> stream_of_event;

int trace(long stream, const char* work) { return printf("[%ld %s]", stream - FIRST, work), 0; }
int outside_a_capture() { return capturing ? (puts("a capture is spoiled"), abort(), 1) : 0; }
}  // namespace

extern "C" {
int cuStreamCreate(long* stream) { return *stream = FIRST + streams++, 0; }
int cuStreamIsCapturing(long stream, int* status) { return *status = stream == capturing, 0; }
int cuStreamBeginCapture_v2(long stream) { return capturing = stream, trace(stream, "begins"); }
int cuStreamEndCapture(long stream) { return capturing = 0, trace(stream, "ends"); }
int cuGraphLaunch(void*, long stream) { return trace(stream, "replays"); }
int cuMemsetD8Async(void*, char, size_t, long stream) { return trace(stream, "sets"); }
int cuMemcpyDtoDAsync_v2(void*, void*, size_t, long stream) { return trace(stream, "copies"); }
int cuLaunchKernel(void*, int, int, int, int, int, int, int, long stream) { return trace(stream, "launches"); }
int cuEventCreate(long* event) { return *event = ++events, 0; }
int cuEventRecord(long event, long stream) { return stream_of_event[event] = stream, outside_a_capture(); }
int cuStreamWaitEvent(long stream, long event) { return printf("[%ld after %ld]", stream - FIRST, stream_of_event[event] - FIRST), outside_a_capture(); }
int cuMemAlloc_v2(void** address, size_t bytes) { return *address = malloc(bytes), outside_a_capture(); }
int cuStreamQuery() { return getenv("FAULTY") ? 600 : outside_a_capture(); }
int cuMemcpyDtoHAsync_v2(int* to) { return getenv("FAULTY") ? *to = 1, 0 : outside_a_capture(); }
int cuEventElapsedTime(float* milliseconds) { return *milliseconds = 1, 0; }

#define NOT_IN_A_CAPTURE(name) int name() { return outside_a_capture(); }
NOT_IN_A_CAPTURE(cuStreamSynchronize) NOT_IN_A_CAPTURE(cuEventSynchronize) NOT_IN_A_CAPTURE(cuModuleLoadData)
NOT_IN_A_CAPTURE(cuMemcpyHtoDAsync_v2)
DOES_NOTHING(cuTensorMapEncodeTiled) DOES_NOTHING(cuTensorMapReplaceAddress)
}
