namespace croq::cuda {
// Tells the CPU model what the assembler gives each thread on entry.
template <int REGISTERS> CROQ_INLINE void starts_with_registers() {
#ifdef CROQ_CPU
  model::self->registers = REGISTERS;
#endif
}

// A warpgroup gives registers back to its block, or waits until it can take more.
template <int REGISTERS> CROQ_INLINE void setreg_dec() {
#ifdef CROQ_CPU
  model::set_registers(REGISTERS, false);
#else
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
template <int REGISTERS> CROQ_INLINE void setreg_inc() {
#ifdef CROQ_CPU
  model::set_registers(REGISTERS, true);
#else
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
}  // namespace croq::cuda
