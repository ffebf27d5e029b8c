namespace croq {
#ifndef CROQ_CPU
// The blocks add up to 2^31, so the top bit of `arrived` flips when the last one comes, and the rest is as it was.
CROQ_INLINE void sync_grid(u32* arrived) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const bool is_first = (blockIdx.x | blockIdx.y | blockIdx.z) == 0;
    __threadfence();
    const u32 before = atomicAdd(arrived, is_first ? 0x80000001u - gridDim.x * gridDim.y * gridDim.z : 1u);
    while (s32(before ^ *(volatile u32*)arrived) >= 0) {}
    __threadfence();
  }
  __syncthreads();
}
#endif
}  // namespace croq
