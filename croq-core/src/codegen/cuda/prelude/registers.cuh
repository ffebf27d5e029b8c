namespace croq::cuda {
// Tells the CPU model what the assembler gives each thread on entry.
template <int REGISTERS> CROQ_INLINE void starts_with_registers() {
#ifdef CROQ_CPU
  model::self->registers = REGISTERS;
#endif
}

// `setmaxnreg` exists only in code for one architecture, such as sm_90a. In PTX for any GPU, threads keep their registers.
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FEAT_SM100_ALL) || \
    defined(__CUDA_ARCH_FEAT_SM120_ALL)
#define CROQ_HAS_SETMAXNREG
#endif

// A warpgroup gives registers back to its block, or waits until it can take more.
template <int REGISTERS> CROQ_INLINE void setreg_dec() {
#ifdef CROQ_CPU
  model::set_registers(REGISTERS, false);
#elif defined(CROQ_HAS_SETMAXNREG)
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
template <int REGISTERS> CROQ_INLINE void setreg_inc() {
#ifdef CROQ_CPU
  model::set_registers(REGISTERS, true);
#elif defined(CROQ_HAS_SETMAXNREG)
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
}  // namespace croq::cuda
