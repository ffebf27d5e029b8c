// A file as it stands in a CUDA project, with its host code.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <iostream>

#ifndef TILE
#define TILE 4
#endif

using index_t = int64_t;

namespace ops {
__constant__ float weights[2] = {0.25f, 0.75f};
__device__ unsigned calls;
extern __shared__ __align__(16) char scratch[];

template <class T> __device__ T blend(T a, T b) { return weights[0] * a + weights[1] * b; }

/// `out = scale * xᵀ`, through a tile of shared memory.
static __global__ void __launch_bounds__(TILE * TILE)
    flip(const float* __restrict__ x, float* __restrict__ out, index_t rows, unsigned long long columns, const float scale) {
  float* tile = (float*)scratch;
  const index_t top = blockIdx.y * blockDim.y, left = blockIdx.x * blockDim.x;
  if (top + threadIdx.y < rows && left + threadIdx.x < columns)
    tile[threadIdx.y * TILE + threadIdx.x] = x[(top + threadIdx.y) * columns + left + threadIdx.x];
  __syncthreads();
  if (top + threadIdx.x < rows && left + threadIdx.y < columns)
    out[(left + threadIdx.y) * rows + top + threadIdx.x] = scale * tile[threadIdx.x * TILE + threadIdx.y];
}
}  // namespace ops

using namespace ops;

extern "C" {
__global__ void count(unsigned by) { calls += by; }
}

extern "C" __global__ void report(unsigned* out, const __half* pair) {
  float sum = 0;
#pragma unroll TILE
  for (int i = 0; i < TILE; ++i) sum += blend(__half2float(pair[0]), __half2float(pair[1]));
  out[0] = calls, out[1] = unsigned(sum);
}

template <class T, int SPARE = 0> struct Lanes { static constexpr int count = 1 + SPARE; };
template <> struct Lanes<float> { static constexpr int count = 4; };
typedef struct { int low, high; } Pair;
struct __align__(16) Wide { char only; };
#pragma pack(push, 1)
struct Packed { char tag; int value; };
#pragma pack(pop)
template <class T> static constexpr T square(T x) { return x * x; }
struct Log { std::ostream* to = &std::cout; } default_log;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 500
#error "too old"
#define NEW 0
#else
#define NEW 1
#endif

#define KERNEL(name) __global__ void name(const Lanes<Lanes<int>>* unused, int* out, long spare = 0)

#ifdef __CUDA_ARCH__
__global__ void either(int* out) { *out = 1; }
#else
__global__ void either(int* out) { *out = 1; }
#endif

#if __CUDA_ARCH__ >= 9000
__global__ void futuristic(int* out) { *out = 1; }
#endif

KERNEL(sizes) {
  static __shared__ Pair pair;
  asm volatile("membar.gl;");
  assert(out != nullptr);
  pair = {square(3), Lanes<float>::count};
  const int all[] = {pair.low, pair.high, sizeof(Wide), sizeof(Packed), NEW};
  for (int i = 0; i < 5; ++i) out[i] = all[i];
}

void launch(float* x, float* out) {
  ops::flip<<<1, dim3(TILE, TILE)>>>(x, out, TILE, TILE, 1);
  std::cout << "launched" << std::endl;
}
