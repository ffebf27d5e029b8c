// A warpgroup gives registers back to its block, or waits until it can take more.
namespace croq::cuda {
template <int REGISTERS> CROQ_INLINE void setreg_dec() {
#ifndef CROQ_CPU
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
template <int REGISTERS> CROQ_INLINE void setreg_inc() {
#ifndef CROQ_CPU
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif
}
}  // namespace croq::cuda
