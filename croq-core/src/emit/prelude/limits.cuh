// The rest of what plain CUDA commonly takes from the standard headers.
#ifndef NAN
#define NAN __int_as_float(0x7fffffff)
#endif
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
#define DBL_MAX 1.7976931348623157e+308
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define M_PI 3.14159265358979323846
