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

void launch(float* x, float* out) {
  ops::flip<<<1, dim3(TILE, TILE)>>>(x, out, TILE, TILE, 1);
  std::cout << "launched" << std::endl;
}
