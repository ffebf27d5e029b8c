namespace croq {
CROQ_INLINE bool has_failed(Faults faults) { return *(volatile u32*)&faults.record->is_taken != 0; }

#ifndef CROQ_CPU
// A poll reads global memory, which takes as long as hundreds of instructions.
constexpr u32 ITERATIONS_PER_POLL = 1024;

// About a millisecond, which is hundreds of times as long as a load takes.
CROQ_INLINE bool is_long_after(u32 start) { return u32(clock64()) - start > 1u << 21; }

CROQ_INLINE u64* in_first_block(u64* word) {
  u64* there = word;
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %1, 0;" : "=l"(there) : "l"(word));
#endif
  return there;
}

// `sync_grid` is declared only if the kernel has it.
template <class Cell> CROQ_INLINE void meet_grid(Cell* arrived) { sync_grid(arrived); }
#endif

template <int WORDS> CROQ_INLINE void clear_words(u64* words) {
  for (int word = 0; word < WORDS; ++word) words[word] = 0;
}

// Each of these three says, at the start of an iteration, whether to leave a loop. `iterations` counts over all the times that
// the thread runs the loop. It stops at the poll that found a fault, so the loop is left at once from then on.

CROQ_INLINE bool thread_leaves(Faults faults, u32& iterations) {
  if (++iterations < ITERATIONS_PER_POLL) return false;
  iterations = has_failed(faults) ? ITERATIONS_PER_POLL : 0;
  return iterations != 0;
}

// All the threads that share `verdict` leave at the same iteration, whichever of them run the loop. The first to come
// to a poll decides it for all. The word holds twice the iteration of the latest poll, plus 1 if that found a fault.
CROQ_INLINE bool threads_leave(Faults faults, u64& iterations, u64* verdict) {
  if (++iterations % ITERATIONS_PER_POLL != 0) return false;
  u64 seen = *(volatile u64*)verdict;
  while (seen < 2 * iterations && seen % 2 == 0) {
    const u64 proposed = 2 * iterations + has_failed(faults);
    const u64 found = atomicCAS(verdict, seen, proposed);
    seen = found == seen ? proposed : found;
  }
  if (seen != 2 * iterations + 1) return false;
  --iterations;
  return true;
}

// No guard runs between the two barriers, so every thread of the grid reads the same.
template <class Cell> CROQ_INLINE bool grid_leaves(Faults faults, u32& iterations, Cell* arrived) {
  if (++iterations < ITERATIONS_PER_POLL) return false;
  meet_grid(arrived);
  iterations = has_failed(faults) ? ITERATIONS_PER_POLL : 0;
  meet_grid(arrived);
  return iterations != 0;
}

// One thread's waits, in a launch where a fault can leave a wait without its signal.
// Once the thread is cancelled, it neither waits nor signals, so the other threads never see a signal out of order.
template <bool HAS_TMA_LOADS> struct Waiter {
  Faults faults;
  bool is_cancelled = false;

  CROQ_INLINE explicit Waiter(Faults faults) : faults(faults) {}

#ifdef CROQ_CPU
  template <class MBarrier> void wait(MBarrier* mbarrier, u32 parity) {
    model::unless_cancelled(faults.record->is_taken, is_cancelled, [&] { croq::wait(mbarrier, parity); });
  }

  void barrier(u64*, u32 id, u32 threads, bool waits) {
    model::unless_cancelled(faults.record->is_taken, is_cancelled, [&] { waits ? sync_named(id, threads) : arrive_named(id, threads); });
  }
#else
  // A wait that is only slow is not given up, so the threads that the fault has not touched stay in step.
  template <class Test> CROQ_INLINE void wait_until(Test is_done) {
    if (is_cancelled || is_done()) return;
    for (u32 start = u32(clock64()); !is_done();) {
      if (!is_long_after(start)) continue;
      is_cancelled = has_failed(faults);
      if (is_cancelled) return;
      start = u32(clock64());
    }
  }

  template <class MBarrier> CROQ_INLINE void wait(MBarrier* mbarrier, u32 parity) {
    wait_until([=] { return has_passed(mbarrier, parity); });
  }

  // A named barrier in software, since a thread cannot leave the hardware's.
  // Each has 32 bits of `words`: the low half counts arrivals, and the high half phases.
  CROQ_INLINE void barrier(u64* words, u32 id, u32 threads, bool waits) {
    if (is_cancelled) return;
    u32* const state = (u32*)words + id % 16;
    __threadfence_block();
    const u32 before = atomicAdd(state, 1u);
    if ((before & 0xffff) == threads - 1) atomicAdd(state, 0x10000 - threads);
    if (!waits) return;
    wait_until([=] { return (*(volatile u32*)state ^ before) >> 16 != 0; });
    __threadfence_block();
  }

  // After a fault there may be loads that nobody waits for. They must land before the block gives up its shared memory.
  CROQ_INLINE ~Waiter() {
    if (HAS_TMA_LOADS && has_failed(faults)) {
      const u32 start = u32(clock64());
      while (!is_long_after(start)) {}
    }
  }
#endif
};
}  // namespace croq
