namespace croq {
#ifndef CROQ_CPU
struct alignas(64) TensorMap { u64 opaque[16]; };

CROQ_INLINE void expect_bytes(MBarrier* mbarrier, u32 bytes) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(bytes)
               : "memory");
}

// On sm_120, a load to `.shared::cluster` is a system call. NVRTC 12.4 has only that form, and Hopper does not mind it.
#if __CUDA_ARCH__ >= 1000
#define CROQ_OWN_SHARED "shared::cta"
#else
#define CROQ_OWN_SHARED "shared::cluster"
#endif

#define CROQ_TMA(RANK, COORDINATES, ...)                                                                     \
  CROQ_INLINE void load_box(const TensorMap& map, void* to, MBarrier* mbarrier, const s32 (&at)[RANK], u64 policy) { \
    asm volatile("cp.async.bulk.tensor." #RANK "d." CROQ_OWN_SHARED ".global.mbarrier::complete_tx::bytes"   \
                 ".L2::cache_hint [%1], [%0, {" COORDINATES "}], [%2], %3;"                                  \
                 ::"l"(&map), "r"(shared_address(to)), "r"(shared_address(mbarrier)), "l"(policy), __VA_ARGS__  \
                 : "memory");                                                                                \
  }                                                                                                          \
  CROQ_INLINE void store_box(const TensorMap& map, const void* from, const s32 (&at)[RANK]) {                \
    asm volatile("cp.async.bulk.tensor." #RANK "d.global.shared::cta.bulk_group [%0, {" COORDINATES "}], [%1];" \
                 ::"l"(&map), "r"(shared_address(from)), "n"(0), "n"(0), __VA_ARGS__ : "memory");            \
  }
CROQ_TMA(1, "%4", "r"(at[0]))
CROQ_TMA(2, "%4, %5", "r"(at[0]), "r"(at[1]))
CROQ_TMA(3, "%4, %5, %6", "r"(at[0]), "r"(at[1]), "r"(at[2]))
CROQ_TMA(4, "%4, %5, %6, %7", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
CROQ_TMA(5, "%4, %5, %6, %7, %8", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))

CROQ_INLINE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int PENDING = 0> CROQ_INLINE void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
CROQ_INLINE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// TMA and WGMMA go through the async proxy, which sees ordinary writes only after one of these.
CROQ_INLINE void fence_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
CROQ_INLINE void fence_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }
#endif

// A coordinate past 32 bits must stay outside the tensor, not wrap into it.
CROQ_INLINE s32 coordinate(index_t at) {
  return sizeof(index_t) == 4 ? s32(at) : s32(min<s64>(max<s64>(at, -0x7fffff00), 0x7fffff00));
}

// What `createpolicy` gives for all of an access.
constexpr u64 EVICT_NORMALLY = 0x10ull << 56, EVICT_FIRST = 0x12full << 52, EVICT_LAST = 0x14full << 52;

// Coordinates run from the innermost axis outwards.
template <u64 POLICY = EVICT_NORMALLY, class... At>
CROQ_INLINE void tma_load(const TensorMap& map, void* to, MBarrier* mbarrier, At... at) {
  const s32 coordinates[] = {coordinate(at)...};
  load_box(map, to, mbarrier, coordinates, POLICY);
}
template <class... At> CROQ_INLINE void tma_store(const TensorMap& map, const void* from, At... at) {
  const s32 coordinates[] = {coordinate(at)...};
  store_box(map, from, coordinates);
}
}  // namespace croq
