extern "C" __global__ void __launch_bounds__(256)
transpose_kernel(const f32* __restrict__ x, f32* y, index_t M, index_t N) {
  const index_t thread = threadIdx.x;
  const index_t warp = croq::known_below(croq::warp_index(), 8);
  const index_t i = croq::block_index<0>((M + 31) / 32, (N + 31) / 32);
  const index_t j = croq::block_index<1>((M + 31) / 32, (N + 31) / 32);
  f32* const tile = croq::shared_at<f32>(0);
  if (N % 4 == 0) {
    const index_t i1 = thread % 8;
    const index_t i0 = thread / 8;
    croq::cp_async_aligned<4>(
        tile + (i0 * 32 + i1 * 4),
        4,
        x + ((i * 32 + i0) * N + j * 32 + i1 * 4),
        i * 32 + i0 < M && j * 32 + i1 * 4 < N ? 4 : 0);
  } else {
    const index_t i1 = thread % 8;
    const index_t i0 = thread / 8;
    croq::cp_async<4>(
        tile + (i0 * 32 + i1 * 4),
        4,
        x + ((i * 32 + i0) * N + j * 32 + i1 * 4),
        i * 32 + i0 < M ? N - j * 32 - i1 * 4 : 0);
  }
  croq::cp_async_wait();
  __syncthreads();
  const index_t down = warp;
  const index_t across = thread % 32;
  for (index_t pass = 0; pass < 4; ++pass) {
    const index_t row = j * 32 + pass * 8 + down;
    const index_t col = i * 32 + across;
    if (row < N && col < M) {
      y[row * M + col] = tile[across * 32 + pass * 8 + down];
    }
  }
}
