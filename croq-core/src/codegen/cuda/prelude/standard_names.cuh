// What hand-written device code expects to find, since NVRTC has no standard headers.
#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
#include <cfloat>
#include <cstdint>
#else
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#define FLT_MAX 3.402823466e+38f
#endif
