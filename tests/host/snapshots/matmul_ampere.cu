extern "C" __global__ void __launch_bounds__(256)
matmul_ampere_kernel(
    const bf16* __restrict__ a,
    const bf16* __restrict__ b,
    bf16* c,
    index_t M,
    index_t K,
    index_t N) {
  const index_t thread = threadIdx.x;
  const index_t warp = croq::warp_index();
  const index_t lane = thread % 32;
  const index_t row = croq::block_index<0>((M + 127) / 128, (N + 127) / 128);
  const index_t col = croq::block_index<1>((M + 127) / 128, (N + 127) / 128);
  bf16* const a_tile = croq::shared_at<bf16>(0);
  bf16* const b_tile = croq::shared_at<bf16>(16384);
  const index_t i = warp / 4;
  const index_t j = warp % 4;
  croq::Accumulator<f32, 64> sum;
  sum.fill(0.0f);
  for (index_t k = 0; k < (K + 63) / 64; ++k) {
    __syncthreads();
    if (K % 8 == 0) {
      #pragma unroll
      for (index_t step = 0; step < 4; ++step) {
        const index_t i1 = thread % 8;
        const index_t i0 = step * 32 + thread / 8;
        croq::cp_async_aligned<8>(
            a_tile + croq::swizzle<128, bf16>(i0 * 64 + i1 * 8),
            8,
            a + ((row * 128 + i0) * K + k * 64 + i1 * 8),
            row * 128 + i0 < M && k * 64 + i1 * 8 < K ? 8 : 0);
      }
    } else {
      #pragma unroll
      for (index_t step = 0; step < 4; ++step) {
        const index_t i1 = thread % 8;
        const index_t i0 = step * 32 + thread / 8;
        croq::cp_async<8>(
            a_tile + croq::swizzle<128, bf16>(i0 * 64 + i1 * 8),
            8,
            a + ((row * 128 + i0) * K + k * 64 + i1 * 8),
            row * 128 + i0 < M ? K - k * 64 - i1 * 8 : 0);
      }
    }
    if (K % 8 == 0) {
      #pragma unroll
      for (index_t step = 0; step < 4; ++step) {
        const index_t i1 = thread % 8;
        const index_t i0 = step * 32 + thread / 8;
        croq::cp_async_aligned<8>(
            b_tile + croq::swizzle<128, bf16>(i0 * 64 + i1 * 8),
            8,
            b + ((col * 128 + i0) * K + k * 64 + i1 * 8),
            col * 128 + i0 < N && k * 64 + i1 * 8 < K ? 8 : 0);
      }
    } else {
      #pragma unroll
      for (index_t step = 0; step < 4; ++step) {
        const index_t i1 = thread % 8;
        const index_t i0 = step * 32 + thread / 8;
        croq::cp_async<8>(
            b_tile + croq::swizzle<128, bf16>(i0 * 64 + i1 * 8),
            8,
            b + ((col * 128 + i0) * K + k * 64 + i1 * 8),
            col * 128 + i0 < N ? K - k * 64 - i1 * 8 : 0);
      }
    }
    croq::cp_async_wait();
    __syncthreads();
    for (index_t slice = 0; slice < 4; ++slice) {
      u32 a_fragment[16];
      #pragma unroll
      for (index_t row_2 = 0; row_2 < 4; ++row_2) {
        croq::load_matrices<false>(
            a_tile + croq::swizzle<128, bf16>(lane % 8 * 64 + slice * 16 + lane / 16 * 8) + (i * 4096 + row_2 * 1024 + lane / 8 % 2 * 512),
            a_fragment[row_2 * 4],
            a_fragment[row_2 * 4 + 2],
            a_fragment[row_2 * 4 + 1],
            a_fragment[row_2 * 4 + 3]);
      }
      u32 b_fragment[8];
      #pragma unroll
      for (index_t row_2 = 0; row_2 < 2; ++row_2) {
        croq::load_matrices<false>(
            b_tile + croq::swizzle<128, bf16>(lane % 8 * 64 + slice * 16 + lane / 8 % 2 * 8) + (j * 2048 + row_2 * 1024 + lane / 16 * 512),
            b_fragment[row_2 * 4],
            b_fragment[row_2 * 4 + 1],
            b_fragment[row_2 * 4 + 2],
            b_fragment[row_2 * 4 + 3]);
      }
      #pragma unroll
      for (index_t m = 0; m < 4; ++m) {
        #pragma unroll
        for (index_t n = 0; n < 4; ++n) {
          croq::mma_m16n8k16_f32_bf16(
              sum.from(m * 16 + n * 4),
              a_fragment + m * 4,
              a_fragment + (m * 4 + 2),
              b_fragment + n * 2);
        }
      }
    }
  }
  #pragma unroll
  for (index_t m = 0; m < 4; ++m) {
    #pragma unroll
    for (index_t n = 0; n < 4; ++n) {
      #pragma unroll
      for (index_t lower = 0; lower < 2; ++lower) {
        croq::store_pair(
            c + ((row * 128 + i * 64 + m * 16 + lower * 8 + lane / 4) * N + col * 128 + j * 32 + n * 8 + lane % 4 * 2),
            row * 128 + i * 64 + m * 16 + lower * 8 + lane / 4 < M ? N - col * 128 - j * 32 - n * 8 - lane % 4 * 2 : 0,
            bf16(sum[m * 16 + n * 4 + lower * 2]),
            bf16(sum[m * 16 + n * 4 + lower * 2 + 1]));
      }
    }
  }
}
