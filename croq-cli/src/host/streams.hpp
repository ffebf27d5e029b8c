// CUDA's streams, events and graphs.

constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1, cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2;
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated };

typedef struct CUevent_st { void* moment = nullptr; }* cudaEvent_t;
typedef struct CUgraphNode_st* cudaGraphNode_t;

namespace croq::host {
// Work that is not done is no error, so `cudaGetLastError` does not hear of it.
inline cudaError_t readiness(int status, const bool& is_ready) { return status ? noted(status) : is_ready ? cudaSuccess : cudaErrorNotReady; }
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return croq::host::noted(croq::host::services.create_stream(*stream, !(flags & cudaStreamNonBlocking)));
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return croq::host::noted(croq::host::services.destroy_stream(stream)); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return croq::host::noted(croq::host::services.wait_for_stream(stream)); }
inline cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool is_idle = false;
  return croq::host::readiness(croq::host::services.query_stream(stream, is_idle), is_idle);
}

// A hint for the L2 cache, which changes no result. It is not passed on.
enum cudaAccessProperty { cudaAccessPropertyNormal, cudaAccessPropertyStreaming, cudaAccessPropertyPersisting };
enum cudaStreamAttrID { cudaStreamAttributeAccessPolicyWindow = 1 };
struct cudaAccessPolicyWindow {
  void* base_ptr;
  size_t num_bytes;
  float hitRatio;
  cudaAccessProperty hitProp, missProp;
};
union cudaStreamAttrValue { cudaAccessPolicyWindow accessPolicyWindow; };
inline cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID, const cudaStreamAttrValue*) {
  bool is_capturing;
  return croq::host::noted(croq::host::services.is_capturing(stream, is_capturing));
}

// An event that has not been recorded counts as complete.
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return *event = new CUevent_st, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return event ? (croq::host::services.forget(event->moment), delete event, cudaSuccess) : croq::host::noted(cudaErrorInvalidValue);
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) {
  return croq::host::noted(event ? croq::host::services.record(stream, event->moment) : cudaErrorInvalidValue);
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) {
  return croq::host::noted(!event ? cudaErrorInvalidValue : event->moment ? croq::host::services.hold_back(stream, event->moment) : 0);
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return croq::host::noted(!event ? cudaErrorInvalidValue : event->moment ? croq::host::services.wait_for_event(event->moment) : 0);
}
inline cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool is_complete = true;
  return croq::host::readiness(!event ? cudaErrorInvalidValue : event->moment ? croq::host::services.query_event(event->moment, is_complete) : 0, is_complete);
}
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return croq::host::noted(croq::host::services.elapsed(*milliseconds, start ? start->moment : nullptr, end ? end->moment : nullptr));
}

// The modes say which other calls are errors during a capture. Here none of those could spoil it.
inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) { return croq::host::noted(croq::host::services.begin_capture(stream)); }
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) { return croq::host::noted(croq::host::services.end_capture(stream, *graph)); }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  bool is_capturing = false;
  const cudaError_t outcome = croq::host::noted(croq::host::services.is_capturing(stream, is_capturing));
  return *status = cudaStreamCaptureStatus(is_capturing), outcome;
}

// CUDA's flags are about memory that a graph allocates, priorities, and launches from the device, none of which there are.
inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long = 0) {
  return croq::host::noted(croq::host::services.instantiate(*instance, graph));
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long flags = 0) {
  return cudaGraphInstantiateWithFlags(instance, graph, flags);
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, cudaGraphNode_t* faulty_node, char* log, size_t log_bytes) {
  if (faulty_node) *faulty_node = nullptr;
  if (log && log_bytes) *log = 0;
  return cudaGraphInstantiate(instance, graph);
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return croq::host::flush_output(), croq::host::noted(croq::host::services.launch_graph(instance, stream));
}
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return croq::host::noted(croq::host::services.destroy_graph(graph)); }
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) { return croq::host::noted(croq::host::services.destroy_instance(instance)); }

// The driver's form of the question whether a stream is capturing.
using CUstream = cudaStream_t;
enum CUresult { CUDA_SUCCESS = 0, CUDA_ERROR_INVALID_HANDLE = 400 };
enum CUstreamCaptureStatus { CU_STREAM_CAPTURE_STATUS_NONE, CU_STREAM_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_INVALIDATED };
inline CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  bool is_capturing = false;
  const int outcome = croq::host::services.is_capturing(stream, is_capturing);
  return *status = CUstreamCaptureStatus(is_capturing), outcome ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}
