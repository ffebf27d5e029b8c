namespace croq {
#ifndef CROQ_CPU
// A phase of an mbarrier is complete when its arrivals and its expected bytes have all come.
struct MBarrier { u64 state; };

template <int SLOTS> CROQ_INLINE void init_mbarriers(MBarrier* mbarriers, u32 arrivals) {
  for (int slot = 0; slot < SLOTS; ++slot)
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(mbarriers + slot)), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
  // TMA signals mbarriers through the async proxy.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

CROQ_INLINE void arrive(MBarrier* mbarrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(mbarrier)) : "memory");
}

// Holds the current phase open until this thread's `cp.async` copies so far are complete.
CROQ_INLINE void cp_async_arrive(MBarrier* mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(mbarrier)) : "memory");
}

// Whether the phase of this parity is complete. It may wait a short while for that.
CROQ_INLINE bool has_passed(MBarrier* mbarrier, u32 parity) {
  u32 is_complete;
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
               : "=r"(is_complete) : "r"(shared_address(mbarrier)), "r"(parity) : "memory");
#else
  asm volatile("{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
               : "=r"(is_complete) : "r"(shared_address(mbarrier)), "r"(parity) : "memory");
#endif
  return is_complete;
}

// Returns once the phase of this parity is complete.
CROQ_INLINE void wait(MBarrier* mbarrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra AGAIN; }"
               ::"r"(shared_address(mbarrier)), "r"(parity) : "memory");
#else
  // `test_wait` returns at once, so without a pause this would take issue slots and shared memory from the other warps.
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
               " @!done nanosleep.u32 20; @!done bra AGAIN; }"
               ::"r"(shared_address(mbarrier)), "r"(parity) : "memory");
#endif
}
#endif

// Sets up again an mbarrier that no thread is using.
CROQ_INLINE void renew_mbarrier(MBarrier* mbarrier, u32 arrivals) {
#ifndef CROQ_CPU
  asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(shared_address(mbarrier)) : "memory");
#endif
  init_mbarriers<1>(mbarrier, arrivals);
}

// The parity that this thread waits for next on `slot`, from a word with one bit for each.
CROQ_INLINE u32 next_phase(u32& phases, index_t slot) {
  phases ^= 1u << slot;
  return ~phases >> slot & 1;
}
}  // namespace croq
