// What a kernel tells the checker. `checked.rs` has the same list.

namespace croq {
enum Note : unsigned {
  // Accesses: an address and a number of bytes.
  READ, WRITE, ATOMIC, CP_ASYNC_READ, CP_ASYNC_WRITE, LOAD_READ, LOAD_WRITE, STORE_READ, STORE_WRITE, MULTIPLY_READ,
  // A write that leaves its element as it was.
  REWRITE,
  // A meeting of threads, by a number of its own: before it, and after.
  RELEASE, ACQUIRE,
  // An mbarrier, by its address, and a count. `LOAD_TO` names that of the TMA load whose accesses follow.
  SET_UP, ARRIVAL, BYTES, AWAITED, CP_ASYNC_ARRIVAL, LOAD_TO,
  // Asynchronous work. A wait has the number of groups that it leaves in flight.
  CP_ASYNC_COMMIT, CP_ASYNC_WAIT, STORE_COMMIT, STORE_READ_WAIT, STORE_WAIT, MULTIPLY_COMMIT, MULTIPLY_WAIT,
  // The first has the number of threads in a block, since it covers only its own block's.
  SHARED_PROXY_FENCE, GLOBAL_PROXY_FENCE, MEMORY_FENCE,
  // An address and a number of bytes, whose contents so far belong to another buffer or another iteration.
  RENEWAL,
  // A number that stands for the source and the destination of the asynchronous copy whose accesses follow.
  ROUTE, NOTHING
};
}
