extern "C" __global__ void __launch_bounds__(384, 1)
matmul_hopper_kernel(
    const __grid_constant__ croq::TensorMap a_map,
    const __grid_constant__ croq::TensorMap b_map,
    const __grid_constant__ croq::TensorMap c_map,
    index_t blocks,
    index_t M,
    index_t K,
    index_t N,
    croq::Reciprocal reciprocal,
    croq::Reciprocal reciprocal_2) {
  croq::cuda::starts_with_registers<168>();
  const index_t thread = threadIdx.x;
  const index_t warp = croq::warp_index();
  const index_t lane = thread % 32;
  const index_t block = blockIdx.x;
  bf16* const a_tiles = croq::shared_at<bf16>(0);
  bf16* const b_tiles = croq::shared_at<bf16>(49152);
  bf16* const c_tiles = croq::shared_at<bf16>(147456);
  croq::MBarrier* const full = croq::shared_at<croq::MBarrier>(212992);
  croq::MBarrier* const empty = croq::shared_at<croq::MBarrier>(213016);
  if (thread == 0) {
    croq::init_mbarriers<3>(full, 1);
    croq::init_mbarriers<3>(empty, 8);
  }
  __syncthreads();
  const index_t rows = (M + 127) / 128;
  const index_t cols = (N + 255) / 256;
  const index_t steps = (K + 63) / 64;
  const index_t waves = croq::divide(rows * cols + blocks - 1, blocks, reciprocal);
  const index_t warpgroup = warp / 4;
  if (warpgroup == 0) {
    croq::cuda::setreg_dec<40>();
    const index_t role = warp / 4;
    for (index_t wave = 0; wave < waves; ++wave) {
      const index_t tile = wave * blocks + block;
      if (tile < rows * cols) {
        const index_t top = croq::divide(tile, cols * 16, reciprocal_2) * 16;
        const index_t height = croq::min<index_t>(rows - top, 16);
        const index_t row = top + croq::modulo(tile, cols * 16, reciprocal_2) % height;
        const index_t col = croq::modulo(tile, cols * 16, reciprocal_2) / height;
        if (role == 0) {
          if (thread % 128 == 0) {
            for (index_t k = 0; k < steps; ++k) {
              const index_t turn = wave * steps + k;
              croq::wait(empty + turn % 3, (turn / 3 + 1) & 1);
              croq::expect_bytes(full + turn % 3, 16384);
              croq::tma_load(a_map, a_tiles + turn % 3 * 8192, full + turn % 3, k * 64, row * 128);
              croq::expect_bytes(full + turn % 3, 32768);
              croq::tma_load(b_map, b_tiles + turn % 3 * 16384, full + turn % 3, k * 64, col * 256);
              croq::arrive(full + turn % 3);
            }
          }
          __syncwarp();
        }
      }
    }
    croq::tma_store_wait_read();
  } else {
    croq::cuda::setreg_inc<232>();
    const index_t role = warp / 4;
    for (index_t wave = 0; wave < waves; ++wave) {
      const index_t tile = wave * blocks + block;
      if (tile < rows * cols) {
        const index_t top = croq::divide(tile, cols * 16, reciprocal_2) * 16;
        const index_t height = croq::min<index_t>(rows - top, 16);
        const index_t row = top + croq::modulo(tile, cols * 16, reciprocal_2) % height;
        const index_t col = croq::modulo(tile, cols * 16, reciprocal_2) / height;
        if (role > 0) {
          const index_t part = role - 1;
          croq::Accumulator<f32, 128> sum;
          for (index_t k = 0; k < steps; ++k) {
            const index_t turn = wave * steps + k;
            croq::wait(full + turn % 3, (turn / 3) & 1);
            croq::wgmma_begin(sum);
            #pragma unroll
            for (index_t k_2 = 0; k_2 < 4; ++k_2) {
              croq::wgmma_m64n256k16_f32_bf16(
                  sum.from(0),
                  croq::descriptor<128, 16>(a_tiles, turn % 3 * 1024 + part * 512 + k_2 * 2),
                  croq::descriptor<128, 16>(b_tiles, turn % 3 * 2048 + k_2 * 2),
                  k + k_2 > 0);
            }
            croq::wgmma_commit();
            croq::wgmma_wait<1>();
            if (k > 0) {
              __syncwarp();
              if (lane == 0) {
                croq::arrive(empty + (wave * ((K + 63) / 64) + k - 1) % 3);
              }
            }
          }
          croq::wgmma_wait<0>(sum);
          if (steps > 0) {
            __syncwarp();
            if (lane == 0) {
              croq::arrive(empty + (wave * ((K + 63) / 64) + steps - 1) % 3);
            }
          }
          if (steps <= 0) {
            sum.fill(0.0f);
          }
          croq::tma_store_wait_read();
          croq::sync_named(warp / 4, 128);
          #pragma unroll
          for (index_t n = 0; n < 16; ++n) {
            croq::store_matrices<false>(
                c_tiles + croq::swizzle<128, bf16>(lane % 16 * 64 + n % 4 * 16 + lane / 16 * 8) + (part * 16384 + n / 4 * 4096 + warp % 4 * 1024),
                sum,
                n * 8);
          }
          croq::fence_shared();
          croq::sync_named(warp / 4, 128);
          croq::tma_store_wait();
          if (thread % 128 == 0) {
            #pragma unroll
            for (index_t piece = 0; piece < 4; ++piece) {
              croq::tma_store(
                  c_map,
                  c_tiles + (part * 16384 + piece * 4096),
                  col * 256 + piece * 64,
                  row * 128 + part * 64);
            }
            croq::tma_store_commit();
          }
        }
      }
    }
    croq::tma_store_wait_read();
  }
}
