// An NVRTC of version MAJOR.MINOR that knows the compute capabilities in ARCHS. It compiles nothing, and prints what
// it is asked to do.
#include <cstdio>
#include <cstring>

namespace {
const int KNOWN[] = {ARCHS};
const int ANNOUNCED = (printf("mock NVRTC %d.%d is loaded\n", MAJOR, MINOR), fflush(stdout));
}  // namespace

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof KNOWN / sizeof *KNOWN, 0; }
int nvrtcGetSupportedArchs(int* archs) { return memcpy(archs, KNOWN, sizeof KNOWN), 0; }

int nvrtcCompileProgram(void*, int count, const char* const* options) {
  char arch[32];
  for (int i = 0; i < count; ++i)
    if (sscanf(options[i], "--gpu-architecture=%31s", arch) == 1) printf("mock NVRTC %d.%d builds %s\n", MAJOR, MINOR, arch);
  return fflush(stdout);
}

int nvrtcGetLoweredName(void*, const char*, const char** symbol) { return *symbol = "kernel", 0; }

#define DOES_NOTHING(name) int name() { return 0; }
DOES_NOTHING(nvrtcCreateProgram) DOES_NOTHING(nvrtcDestroyProgram) DOES_NOTHING(nvrtcAddNameExpression)
DOES_NOTHING(nvrtcGetErrorString) DOES_NOTHING(nvrtcGetProgramLogSize)
DOES_NOTHING(nvrtcGetProgramLog) DOES_NOTHING(nvrtcGetCUBINSize) DOES_NOTHING(nvrtcGetCUBIN)
DOES_NOTHING(nvrtcGetPTXSize) DOES_NOTHING(nvrtcGetPTX)
}
