// The asynchronous copies of a GPU, with the mbarriers and the cluster operations that complete them.

namespace croq {
// `cp.async`.

template <class V> void cp_async_vector(V* to, const V* from, u32 bytes) {
  model::self->cp_asyncs.push([=] {
    V vector = {};
    if (bytes == sizeof(V)) vector = *from;
    else if (bytes > 0) __builtin_memcpy(&vector, from, bytes);
    *to = vector;
  });
}
inline void cp_async_commit() {
  model::self->cp_asyncs.commit();
  model::note(CP_ASYNC_COMMIT);
}
template <int PENDING> void cp_async_wait_group() {
  model::self->cp_asyncs.finish(PENDING);
  model::note(CP_ASYNC_WAIT, PENDING);
}
inline void cp_async_wait() {
  cp_async_commit();
  cp_async_wait_group<0>();
}

// Mbarriers.

struct MBarrier {
  u64 state;
};
template <int SLOTS> void init_mbarriers(MBarrier* mbarriers, u32 arrivals) {
  for (MBarrier* mbarrier = mbarriers; mbarrier < mbarriers + SLOTS; ++mbarrier) {
    model::note(SET_UP, u64(mbarrier), arrivals);
    model::request(model::INIT_MBARRIER, shared_address(mbarrier), arrivals);
  }
}
inline void cp_async_arrive(MBarrier* mbarrier) {
  model::self->cp_asyncs.finish();
  model::note(CP_ASYNC_ARRIVAL, u64(mbarrier));
}
inline void arrive(MBarrier* mbarrier, u32 count = 1) {
  model::note(ARRIVAL, u64(mbarrier), count);
  model::request(model::ARRIVE, shared_address(mbarrier), count);
}
inline void wait(MBarrier* mbarrier, u32 parity) {
  model::request(model::WAIT, shared_address(mbarrier), parity);
  model::note(AWAITED, u64(mbarrier));
  model::self->has_met = true;
}

// TMA.

// A tensor map as the runtime encodes it for the CPU: the innermost axis is first, and strides are in bytes.
struct TensorMap {
  u8* address;
  u64 extents[5], strides[5];
  u32 tile[5], rank, element_bytes, swizzle;
};

namespace model {
struct Corner {
  s32 at[5];
};

template <int RANK> Corner corner(const TensorMap& map, const void* tile, const s32 (&at)[RANK]) {
  require(shared_address(tile) % 128 == 0, "a TMA tile is misaligned in shared memory");
  require(at[0] * map.element_bytes % 16 == 0, "a TMA tile is misaligned in its tensor");
  const u32 row_bytes = map.tile[0] * map.element_bytes;
  require(row_bytes % 16 == 0 && (!map.swizzle || row_bytes <= map.swizzle),
          "the rows of a TMA box do not suit its layout");
  for (u32 extent : map.tile)
    require(0 < extent && extent <= 256, "a TMA box has more than 256 elements along an axis");
  Corner corner = {};
  for (int axis = 0; axis < RANK; ++axis) corner.at[axis] = at[axis];
  return corner;
}

// Moves one box, 16 bytes at a time, and returns its size. A store that is only being noted moves nothing.
//
// A load fills with zeros from the very element at which a row ends. A store writes all of each 16 bytes that
// start inside the row.
inline u32 move_box(const TensorMap& map, u32 address, Corner corner, bool is_store) {
  const u32 row_bytes = map.tile[0] * map.element_bytes;
  const u32 rows = map.tile[1] * map.tile[2] * map.tile[3] * map.tile[4];
  u64 route = u64(map.address) + (u64(self->place.rank) << 48);
  for (s32 at : corner.at) route = route * 1000003 + u32(at);
  note(ROUTE, route * 1000003 + address);
  for (u32 row = 0; row < rows; ++row) {
    u64 row_start = 0;
    bool exists = true;
    for (u32 axis = 1, rest = row; axis < map.rank; rest /= map.tile[axis++]) {
      const u64 at = s64(corner.at[axis]) + rest % map.tile[axis];
      exists &= at < map.extents[axis];
      row_start += at * map.strides[axis];
    }
    for (u32 byte = 0; byte < row_bytes; byte += 16) {
      u8* const chunk = shared_bytes_at(address + row * row_bytes + byte, map.swizzle, 16);
      const s64 start = s64(corner.at[0]) * map.element_bytes + byte;
      const s64 room = map.extents[0] * map.element_bytes - start;
      const u32 inside = !exists || start < 0 || room < 0 ? 0 : room < 16 ? room : 16;
      if (!is_store) __builtin_memset(chunk, 0, 16);
      if (inside == 0) continue;
      u8* const global = map.address + row_start + start;
      if (self->access == STORE_READ)
        require(inside == 16,
                "a TMA store writes past the end of a row, as far as the next multiple of 16 bytes");
      if (self->access != NOTHING) note_access(is_store ? STORE_WRITE : LOAD_READ, global, inside);
      if (!is_store)
        __builtin_memcpy(chunk, global, inside);
      else if (self->access != STORE_READ)
        __builtin_memcpy(global, chunk, 16);
    }
  }
  return rows * row_bytes;
}

inline u32 load_into(const TensorMap& map, u32 address, Corner corner, const MBarrier* mbarrier) {
  note(LOAD_TO, u64(mbarrier));
  self->access = LOAD_WRITE;
  const u32 bytes = move_box(map, address, corner, false);
  self->access = NOTHING;
  return bytes;
}

// The same mbarrier in another block of the cluster.
inline MBarrier* mbarrier_in(MBarrier* mbarrier, u32 rank) {
  return (MBarrier*)((u8*)mbarrier + (s64(rank) - self->place.rank) * self->place.block_bytes);
}
}  // namespace model

inline void expect_bytes(MBarrier* mbarrier, u32 bytes) {
  model::note(BYTES, u64(mbarrier), bytes);
  model::request(model::EXPECT, shared_address(mbarrier), bytes);
}

template <int RANK>
void load_box(const TensorMap& map, void* to, MBarrier* mbarrier, const s32 (&at)[RANK], u64) {
  expect_bytes(mbarrier, -model::load_into(map, shared_address(to), model::corner(map, to, at), mbarrier));
}
template <int RANK> void store_box(const TensorMap& map, const void* from, const s32 (&at)[RANK]) {
  for (s32 each : at) model::require(each >= 0, "a TMA store starts before its tensor");
  model::noting(STORE_READ,
                [&] { model::move_box(map, shared_address(from), model::corner(map, from, at), true); });
  model::self->stores.push([&map, address = shared_address(from), corner = model::corner(map, from, at)] {
    model::move_box(map, address, corner, true);
  });
}
inline void tma_store_commit() {
  model::self->stores.commit();
  model::note(STORE_COMMIT);
}
inline void tma_store_wait() {
  model::self->stores.finish();
  model::note(STORE_WAIT);
}
template <int PENDING = 0> void tma_store_wait_read() {
  model::self->stores.finish(PENDING);
  model::note(STORE_READ_WAIT, PENDING);
}

// There is one view of memory here, so only the checker cares.
inline void fence_shared() { model::note(SHARED_PROXY_FENCE, model::self->place.threads); }
inline void fence_global() { model::note(GLOBAL_PROXY_FENCE); }

// Clusters and cooperative grids.

inline void sync_cluster() { model::meet(model::GROUP_BARRIER, 0); }
inline void meet_cluster() { sync_cluster(); }
inline void sync_grid(u32*) { sync_cluster(); }
// It orders nothing for the checker, since a GPU does it only once in many iterations.
inline void meet_grid(u32*) { model::request(model::GROUP_BARRIER, 0); }
inline u64* in_first_block(u64* word) { return (u64*)model::mbarrier_in((MBarrier*)word, 0); }
inline void publish_mbarriers() {}
inline void arrive_in(MBarrier* mbarrier, u32 rank) {
  model::note(ARRIVAL, u64(model::mbarrier_in(mbarrier, rank)), 1);
  model::request(model::ARRIVE_IN, u64(rank) << 32 | shared_address(mbarrier));
}

template <int RANK>
void load_box(const TensorMap& map, void* to, MBarrier* mbarrier, const s32 (&at)[RANK], u64, u16 blocks) {
  model::Place& place = model::self->place;
  const model::Corner corner = model::corner(map, to, at);
  u8* const own_memory = place.shared;
  for (u32 rank = 0, address = shared_address(to); blocks >> rank; ++rank) {
    if (!(blocks >> rank & 1)) continue;
    place.shared = own_memory + (s64(rank) - place.rank) * place.block_bytes;
    const u32 bytes = model::load_into(map, address, corner, model::mbarrier_in(mbarrier, rank));
    place.shared = own_memory;
    model::note(BYTES, u64(model::mbarrier_in(mbarrier, rank)), -bytes);
    model::request(model::EXPECT_IN, u64(rank) << 32 | shared_address(mbarrier), -bytes);
  }
}
}  // namespace croq
