extern "C" __global__ void __launch_bounds__(384)
matmul_hopper_kernel(
    const bf16* __restrict__ a,
    const bf16* __restrict__ b,
    bf16* c,
    index_t blocks,
    index_t M,
    index_t K,
    index_t N,
    croq::Reciprocal reciprocal,
    croq::Reciprocal reciprocal_2) {
  const index_t thread = threadIdx.x;
  const index_t warp = croq::warp_index();
  const index_t lane = thread % 32;
  const index_t block = blockIdx.x;
  bf16* const a_tiles = croq::shared_at<bf16>(0);
  bf16* const b_tiles = croq::shared_at<bf16>(32768);
  bf16* const c_tiles = croq::shared_at<bf16>(98304);
  croq::MBarrier* const full = croq::shared_at<croq::MBarrier>(163840);
  croq::MBarrier* const empty = croq::shared_at<croq::MBarrier>(163856);
  if (thread == 0) {
    croq::init_mbarriers<2>(full, 4);
    croq::init_mbarriers<2>(empty, 8);
  }
  __syncthreads();
  const index_t rows = (M + 127) / 128;
  const index_t cols = (N + 255) / 256;
  const index_t steps = (K + 63) / 64;
  const index_t waves = croq::divide(rows * cols + blocks - 1, blocks, reciprocal);
  const index_t warpgroup = warp / 4;
  if (warpgroup == 0) {
    const index_t role = warp / 4;
    for (index_t wave = 0; wave < waves; ++wave) {
      const index_t tile = wave * blocks + block;
      croq::sync_named(warp / 4 + 1, 128);
      if (tile < rows * cols) {
        const index_t top = croq::divide(tile, cols * 16, reciprocal_2) * 16;
        const index_t height = croq::min<index_t>(rows - top, 16);
        const index_t row = top + croq::modulo(tile, cols * 16, reciprocal_2) % height;
        const index_t col = croq::modulo(tile, cols * 16, reciprocal_2) / height;
        if (role == 0) {
          for (index_t k = 0; k < steps; ++k) {
            const index_t turn = wave * steps + k;
            croq::wait(empty + turn % 2, (turn / 2 + 1) & 1);
            {
              const index_t thread_2 = croq::fresh_thread_index();
              if (K % 8 == 0) {
                #pragma unroll
                for (index_t step = 0; step < 8; ++step) {
                  const index_t rank = thread_2;
                  croq::cp_async_aligned<8>(
                      a_tiles + croq::swizzle<128, bf16>(rank * 8) + turn % 2 * 8192 + step * 1024,
                      8,
                      a + ((row * 128 + step * 16 + rank / 8) * K + k * 64 + rank % 8 * 8),
                      row * 128 + step * 16 + rank / 8 < M && k * 64 + rank % 8 * 8 < K ? 8 : 0);
                }
              } else {
                for (index_t step = 0; step < 8; ++step) {
                  const index_t rank = thread_2;
                  croq::cp_async<8>(
                      a_tiles + croq::swizzle<128, bf16>(rank * 8) + (turn % 2 * 8192 + step * 1024),
                      8,
                      a + ((row * 128 + step * 16 + rank / 8) * K + k * 64 + rank % 8 * 8),
                      row * 128 + step * 16 + rank / 8 < M ? K - k * 64 - rank % 8 * 8 : 0);
                }
              }
            }
            croq::cp_async_arrive(full + turn % 2);
            {
              const index_t thread_2 = croq::fresh_thread_index();
              if (K % 8 == 0) {
                #pragma unroll
                for (index_t step = 0; step < 16; ++step) {
                  const index_t rank = thread_2;
                  croq::cp_async_aligned<8>(
                      b_tiles + croq::swizzle<128, bf16>(rank * 8) + turn % 2 * 16384 + step * 1024,
                      8,
                      b + ((col * 256 + step * 16 + rank / 8) * K + k * 64 + rank % 8 * 8),
                      col * 256 + step * 16 + rank / 8 < N && k * 64 + rank % 8 * 8 < K ? 8 : 0);
                }
              } else {
                for (index_t step = 0; step < 16; ++step) {
                  const index_t rank = thread_2;
                  croq::cp_async<8>(
                      b_tiles + croq::swizzle<128, bf16>(rank * 8) + (turn % 2 * 16384 + step * 1024),
                      8,
                      b + ((col * 256 + step * 16 + rank / 8) * K + k * 64 + rank % 8 * 8),
                      col * 256 + step * 16 + rank / 8 < N ? K - k * 64 - rank % 8 * 8 : 0);
                }
              }
            }
            croq::cp_async_arrive(full + turn % 2);
            __syncwarp();
            if (lane == 0) {
              croq::arrive(full + turn % 2);
            }
          }
        }
      }
    }
  } else {
    const index_t role = warp / 4;
    for (index_t wave = 0; wave < waves; ++wave) {
      const index_t tile = wave * blocks + block;
      croq::sync_named(warp / 4 + 1, 128);
      if (tile < rows * cols) {
        const index_t top = croq::divide(tile, cols * 16, reciprocal_2) * 16;
        const index_t height = croq::min<index_t>(rows - top, 16);
        const index_t row = top + croq::modulo(tile, cols * 16, reciprocal_2) % height;
        const index_t col = croq::modulo(tile, cols * 16, reciprocal_2) / height;
        if (role > 0) {
          const index_t part = role - 1;
          croq::Accumulator<f32, 128> sum;
          sum.fill(0.0f);
          for (index_t k = 0; k < steps; ++k) {
            const index_t turn = wave * steps + k;
            croq::wait(full + turn % 2, (turn / 2) & 1);
            {
              const index_t thread_2 = croq::fresh_thread_index();
              const index_t lane_2 = thread_2 % 32;
              #pragma unroll
              for (index_t k_2 = 0; k_2 < 4; ++k_2) {
                u32 a_fragment[4];
                croq::load_matrices<false>(
                    a_tiles + croq::swizzle<128, bf16>(lane_2 % 8 * 64 + k_2 * 16 + lane_2 / 16 * 8) + (turn % 2 * 8192 + part * 4096 + warp % 4 * 1024 + lane_2 / 8 % 2 * 512),
                    a_fragment[0],
                    a_fragment[2],
                    a_fragment[1],
                    a_fragment[3]);
                #pragma unroll
                for (index_t piece = 0; piece < 16; ++piece) {
                  u32 b_fragment[4];
                  croq::load_matrices<false>(
                      b_tiles + croq::swizzle<128, bf16>(lane_2 % 8 * 64 + k_2 * 16 + lane_2 / 8 % 2 * 8) + (turn % 2 * 16384 + lane_2 / 16 * 512) + piece * 1024,
                      b_fragment[0],
                      b_fragment[1],
                      b_fragment[2],
                      b_fragment[3]);
                  #pragma unroll
                  for (index_t n = 0; n < 2; ++n) {
                    croq::mma_m16n8k16_f32_bf16(
                        sum.from(piece * 8 + n * 4),
                        a_fragment + 0,
                        a_fragment + 2,
                        b_fragment + n * 2);
                  }
                }
              }
            }
            __syncwarp();
            if (lane == 0) {
              croq::arrive(empty + turn % 2);
            }
          }
          {
            const index_t thread_2 = croq::fresh_thread_index();
            const index_t lane_2 = thread_2 % 32;
            #pragma unroll
            for (index_t n = 0; n < 32; ++n) {
              #pragma unroll
              for (index_t lower = 0; lower < 2; ++lower) {
                croq::store_pair<true>(
                    c_tiles + croq::swizzle<128, bf16>(lane_2 / 4 * 64 + n % 8 * 8 + lane_2 % 4 * 2) + (part * 16384 + warp % 4 * 1024) + (n / 8 * 4096 + lower * 512),
                    2,
                    bf16(sum[n * 4 + lower * 2]),
                    bf16(sum[n * 4 + lower * 2 + 1]));
              }
            }
          }
          croq::sync_named(warp / 4 + 3, 128);
          {
            const index_t thread_2 = croq::fresh_thread_index();
            if (N % 8 == 0) {
              #pragma unroll
              for (index_t step = 0; step < 16; ++step) {
                croq::copy_aligned<8>(
                    c + ((row * 128 + part * 64 + step * 4 + thread_2 % 128 / 32) * N + col * 256 + thread_2 % 32 * 8),
                    row * 128 + part * 64 + step * 4 + thread_2 % 128 / 32 < M && col * 256 + thread_2 % 32 * 8 < N ? 8 : 0,
                    c_tiles + croq::swizzle<128, bf16>(step * 256 + thread_2 % 128 / 32 * 64 + thread_2 % 8 * 8) + (part * 16384 + thread_2 % 32 / 8 * 4096),
                    8);
              }
            } else {
              for (index_t step = 0; step < 16; ++step) {
                croq::copy<8>(
                    c + ((row * 128 + part * 64 + step * 4 + thread_2 % 128 / 32) * N + col * 256 + thread_2 % 32 * 8),
                    row * 128 + part * 64 + step * 4 + thread_2 % 128 / 32 < M ? N - col * 256 - thread_2 % 32 * 8 : 0,
                    c_tiles + croq::swizzle<128, bf16>(step * 256 + thread_2 % 128 / 32 * 64 + thread_2 % 8 * 8) + (part * 16384 + thread_2 % 32 / 8 * 4096),
                    8);
              }
            }
          }
        }
      }
    }
  }
}
