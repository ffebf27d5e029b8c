namespace croq {
#ifndef CROQ_CPU
CROQ_INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// A cluster barrier that orders no memory, which saves a third of a microsecond.
CROQ_INLINE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
// Lets the other blocks of the cluster see mbarriers that this thread has set up.
CROQ_INLINE void publish_mbarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

CROQ_INLINE void arrive_in(MBarrier* mbarrier, u32 rank) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
               ::"r"(shared_address(mbarrier)), "r"(rank) : "memory");
}
CROQ_INLINE void arrive(MBarrier* mbarrier, u32 count) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(count) : "memory");
}

#define CROQ_MULTICAST(RANK, COORDINATES, ...)                                                               \
  CROQ_INLINE void load_box(const TensorMap& map, void* to, MBarrier* mbarrier, const s32 (&at)[RANK], u64 policy, \
                            u16 blocks) {                                                                    \
    asm volatile("cp.async.bulk.tensor." #RANK "d.shared::cluster.global.mbarrier::complete_tx::bytes"       \
                 ".multicast::cluster.L2::cache_hint [%1], [%0, {" COORDINATES "}], [%2], %4, %3;"           \
                 ::"l"(&map), "r"(shared_address(to)), "r"(shared_address(mbarrier)), "l"(policy), "h"(blocks), \
                 __VA_ARGS__ : "memory");                                                                    \
  }
CROQ_MULTICAST(1, "%5", "r"(at[0]))
CROQ_MULTICAST(2, "%5, %6", "r"(at[0]), "r"(at[1]))
CROQ_MULTICAST(3, "%5, %6, %7", "r"(at[0]), "r"(at[1]), "r"(at[2]))
CROQ_MULTICAST(4, "%5, %6, %7, %8", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
CROQ_MULTICAST(5, "%5, %6, %7, %8, %9", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
#endif

template <int BLOCKS> CROQ_INLINE void arrive_everywhere(MBarrier* mbarrier) {
#pragma unroll
  for (u32 rank = 0; rank < BLOCKS; ++rank) arrive_in(mbarrier, rank);
}

// Waits for a phase of each slot, whose parity is that bit of `parities`. All the lanes of a warp call it.
template <u32 SLOTS> CROQ_INLINE void drain(MBarrier* ring, u32 parities) {
#ifdef CROQ_CPU
  for (u32 slot = 0; slot < SLOTS; ++slot) wait(ring + slot, parities >> slot & 1);
#else
  // The lanes stay together. Otherwise ptxas keeps the indices of the whole kernel out of its uniform registers.
  const u32 slot = min(threadIdx.x % 32, SLOTS - 1);
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
               " vote.sync.all.pred done, done, -1; @!done bra.uni AGAIN; }"
               ::"r"(shared_address(ring + slot)), "r"(parities >> slot & 1) : "memory");
#endif
}

// A `tma_load` to the same place in each block whose rank is a bit of `blocks`. Its bytes count towards the same mbarrier in each.
template <u64 POLICY = EVICT_NORMALLY, class... At>
CROQ_INLINE void tma_multicast(const TensorMap& map, void* to, MBarrier* mbarrier, u32 blocks, At... at) {
  const s32 coordinates[] = {coordinate(at)...};
  load_box(map, to, mbarrier, coordinates, POLICY, u16(blocks));
}
}  // namespace croq
