namespace croq {
// Waits until the kernels before this one have ended, and their writes can be seen.
CROQ_INLINE void follow_earlier_launches() {
#if !defined(CROQ_CPU) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A dependent launch after this one may start once each block has called this or has exited.
CROQ_INLINE void launch_dependents() {
#if !defined(CROQ_CPU) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Tensor maps are parameters, so they can be fetched while an earlier kernel still runs.
template <class... Maps> CROQ_INLINE void prefetch_tensor_maps(const Maps&... maps) {
#if !defined(CROQ_CPU) && __CUDA_ARCH__ >= 900
  const void* const addresses[] = {&maps...};
  if (threadIdx.x == 0)
    for (const void* address : addresses) asm volatile("prefetch.tensormap [%0];" ::"l"(address) : "memory");
#endif
}
}  // namespace croq
