// A GPU as generated text sees it: what the prelude leaves out when CROQ_CPU is defined.
//
// Swizzles, descriptors and fragment layouts are the hardware's, so a wrong index is wrong on both.
// Asynchronous work is done as late as the rules allow, in the wait that covers it, so a missing
// wait shows. TMA loads are done as early as they allow, so a buffer released too soon shows.

#define CROQ_CPU
#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __cluster_dims__(...)
#define threadIdx (croq::model::self->place.thread)
#define blockIdx (croq::model::self->place.block)

typedef unsigned char u8;
typedef unsigned short u16;
typedef int s32;
typedef unsigned int u32;
typedef long long s64;
typedef unsigned long long u64;

namespace croq::model {
struct Index { u32 x, y, z; };

struct Exchange {
  // Two sets of 32 bytes a lane. They take turns, so that one warp barrier serves each exchange.
  u32 words[2][32][8];
  // For shuffles, in which only some lanes may take part.
  u64 shown[32];
};

// Filled in by the runtime.
struct Place {
  void (*request)(const void* channel, u32 kind, u64 first, u32 second);
  const void* channel;
  u8* shared;
  Exchange* exchange;
  Index thread, block, grid, shape;
  u32 threads, shared_bytes, rank, block_bytes;
  // For the checked device.
  bool (*note)(void* checker, u32 thread, u32 site, u32 kind, u64 first, u64 second);
  void* checker;
  u32* site;
};
enum Request : u32 {
  BARRIER, SYNC_WARP, INIT_EVENT, ARRIVE, EXPECT, WAIT, PASS_BARRIER, ARRIVE_IN, EXPECT_IN, GANG_BARRIER, FOUND, SPIN, FAIL,
  MOVE_REGISTERS, WATCH
};

// Operations that a thread has started and not yet waited for.
struct Queue {
  struct Operation {
    void (*run)(const void* arguments);
    alignas(8) u8 arguments[104];
  };
  Operation* operations = nullptr;
  u32 length = 0, capacity = 0;

  template <class F> void push(F work);
  // Ends a group.
  void commit() {
    push([] {});
    operations[length - 1].run = nullptr;
  }
  // Does all but the last `pending` groups.
  void finish(u32 pending = 0) {
    u32 end = length;
    for (u32 marks = 0; pending && end > 0; --end)
      if (!operations[end - 1].run && marks++ == pending) break;
    for (u32 i = 0; i < end; ++i)
      if (operations[i].run) operations[i].run(operations[i].arguments);
    if (length -= end) __builtin_memmove(operations, operations + end, length * sizeof(Operation));
  }
};

struct Thread {
  Place place;
  Queue fetches, stores, multiplies;
  u32 exchanges = 0;
  // What `shared_bytes_at` tells the checker.
  Note access = NOTHING;
  struct Shadow* shadows = nullptr;
  // Its atomics, and those of them that have changed something.
  u64 atomics = 0, changes = 0;
  bool is_polling = false;
  // What `setmaxnreg` has left it, and whether it has been to a barrier since.
  u32 registers = 0;
  bool has_met = true;
};
static thread_local Thread* self;

static void request(Request kind, u64 first, u32 second = 0) {
  Thread* const thread = self;
  thread->place.request(thread->place.channel, kind, first, second);
  self = thread;
}
static void require(bool holds, const char* otherwise) {
  if (!holds) request(FAIL, u64(otherwise));
}

#ifdef CROQ_CHECKED
constexpr bool IS_CHECKED = true;
#define CROQ_NOTE(kind, pointer, count) croq::model::note_access(kind, pointer, s64(count) * s64(sizeof *(pointer)))
#else
constexpr bool IS_CHECKED = false;
#endif

static void note(Note kind, u64 first = 0, u64 second = 0) {
  if (!IS_CHECKED || kind == NOTHING) return;
  const Place& place = self->place;
  if (place.note(place.checker, place.rank * place.threads + place.thread.x, *place.site, kind, first, second)) request(FOUND, 0);
}

static void note_access(Note kind, const void* address, s64 bytes) {
  if (bytes > 0) note(kind, u64(address), bytes);
}

static Note writing(const void* to, const void* from, s64 bytes) {
  return bytes > 0 && __builtin_memcmp(to, from, bytes) ? WRITE : REWRITE;
}

// A thread that keeps doing atomics may be waiting for another, which then needs a turn.
static void note_atomic(bool has_changed) {
  self->changes += has_changed;
  if (++self->atomics % 1024 == 0 && !self->is_polling) request(SPIN, false);
}

// Runs `work` on the checked device only, with its accesses to shared memory taken as of this kind.
template <class F> void noting(Note kind, F work) {
  if (!IS_CHECKED) return;
  self->access = kind;
  work();
  self->access = NOTHING;
}

// A barrier, which unlike an exchange between lanes orders memory.
static void meet(Request kind, u32 first, u32 second = 0) {
  const u64 scope = kind == GANG_BARRIER ? 0 : 64 * (self->place.rank + 1) + (kind == SYNC_WARP ? 1 + self->place.thread.x / 32 : 0);
  note(RELEASE, scope << 32 | first);
  request(kind, first, second);
  if (kind != PASS_BARRIER) note(ACQUIRE, scope << 32 | first);
  self->has_met |= kind == BARRIER || kind == GANG_BARRIER;
}

// Does a wait that the runtime cancels if no thread can go on, and a guard has failed.
template <class F> void unless_cancelled(u32& has_failed, bool& is_cancelled, F wait) {
  if (is_cancelled) return;
  const struct { u32* has_failed; bool* is_cancelled; } watch = {&has_failed, &is_cancelled};
  request(WATCH, u64(&watch));
  wait();
  request(WATCH, 0);
}

// `setmaxnreg`. The first lane acts for its warp.
static void set_registers(u32 count, bool is_raised) {
  // The hardware ignores it in a kernel whose count on entry is not fixed.
  if (self->registers == 0) return;
  if (is_raised) require(count >= self->registers, "`setreg.inc` asks for fewer registers than the thread has");
  else require(count <= self->registers, "`setreg.dec` asks for more registers than the thread has");
  require(self->has_met, "a warpgroup comes to a second `setreg` with no barrier since the first");
  if (self->place.thread.x % 32 == 0) request(MOVE_REGISTERS, 0, count - self->registers);
  request(SYNC_WARP, ~0u);
  self->registers = count, self->has_met = false;
}

inline void at(u32 site) { *self->place.site = site; }
inline void renew(u32 offset, u32 bytes) { note(RENEWAL, u64(self->place.shared + offset), bytes); }

template <class T> T& loaded(T& element) { return note_access(READ, &element, sizeof element), element; }

template <class T> struct Stored {
  T& element;
  void operator=(T value) {
    note_access(writing(&element, &value, sizeof value), &element, sizeof element);
    element = value;
  }
};
template <class T> Stored<T> stored(T& element) { return {element}; }

template <class F> void Queue::push(F work) {
  static_assert(sizeof(F) <= sizeof(Operation::arguments));
  if (length == capacity) {
    capacity = 2 * capacity + 16;
    operations = (Operation*)__builtin_realloc(operations, capacity * sizeof(Operation));
    require(operations, "the host is out of memory");
  }
  operations[length].run = [](const void* arguments) { (*(const F*)arguments)(); };
  __builtin_memcpy(operations[length++].arguments, &work, sizeof work);
}

// As on Hopper, a block's own shared memory starts after a reserved kilobyte.
constexpr u32 SHARED_BASE = 1024;

// The bytes at a shared address, after a swizzle of this many bytes, or of 0 for none.
static u8* shared_bytes_at(u32 address, u32 swizzle, u32 bytes) {
  if (swizzle) address ^= address >> 3 & (swizzle - 16);
  require(u64(address - SHARED_BASE) + bytes <= self->place.shared_bytes, "a tile is out of bounds in shared memory");
  u8* const first = self->place.shared + (address - SHARED_BASE);
  note_access(self->access, first, bytes);
  return first;
}

static u32 lane() { return self->place.thread.x % 32; }

// Shows this lane's words to its warp, and returns those of every lane.
static const u32 (*exchange(const void* words, u32 bytes))[8] {
  u32 (*const all)[8] = self->place.exchange->words[self->exchanges++ % 2];
  __builtin_memcpy(all[lane()], words, bytes);
  request(SYNC_WARP, ~0u);
  return all;
}

template <class... P, class... Loaded> void call(void (*kernel)(P...), void* const* parameters, Loaded*... loaded) {
  if constexpr (sizeof...(Loaded) == sizeof...(P)) kernel(*(P*)loaded...);
  else call(kernel, parameters + 1, loaded..., *parameters);
}

template <class Kernel> void run_thread(Kernel kernel, const Place& place, void* const* parameters) {
  Thread thread{place};
  self = &thread;
  call(kernel, parameters);
  require(!(thread.fetches.length | thread.stores.length | thread.multiplies.length), "a thread leaves with copies or multiplies in flight");
  __builtin_free(thread.fetches.operations);
  __builtin_free(thread.stores.operations);
  __builtin_free(thread.multiplies.operations);
}
}  // namespace croq::model

#define CROQ_ENTRY(name, kernel)                                                                                     \
  extern "C" __attribute__((visibility("default"))) void name(const croq::model::Place& place, void* const* parameters) { \
    croq::model::run_thread(kernel, place, parameters);                                                              \
  }

namespace croq {
inline u8* shared_memory() { return model::self->place.shared; }
inline u32 shared_address(const void* pointer) { return u32((const u8*)pointer - shared_memory()) + model::SHARED_BASE; }
inline s32 warp_index() { return threadIdx.x / 32; }
inline void sync_named(u32 id, u32 threads) { model::meet(model::BARRIER, id, threads); }
inline void arrive_named(u32 id, u32 threads) { model::meet(model::PASS_BARRIER, id, threads); }

// A thread that waits for a fault must see it before it is taken to be deadlocked.
constexpr u32 TURNS_PER_POLL = 1;

// Follows a loop that writes only by atomics. A turn that changes nothing would be repeated until another thread acts.
struct Poll {
  u64 state = 0, changes = 0, repeats = 0;
  bool has_started = false;

  ~Poll() { model::self->is_polling = false; }

  template <class... T> void operator()(T... variables) {
    u64 now = 0;
    const auto mix = [&](auto variable) {
      u64 bits = 0;
      __builtin_memcpy(&bits, &variable, sizeof variable);
      now = (now ^ now >> 29) * 0x9e3779b97f4a7c15 + bits;
    };
    (mix(variables), ...);
    repeats = has_started && now == state && changes == model::self->changes ? repeats + 1 : 0;
    state = now, changes = model::self->changes, has_started = true;
    // The first repeat follows whatever the thread did before it.
    if ((model::self->is_polling = repeats > 0)) model::request(model::SPIN, repeats > 1);
  }
};

// Copies.


template <class V> void fetch_vector(V* to, const V* from) {
  model::self->fetches.push([=] { *to = *from; });
}
inline void fetch_wait() { model::self->fetches.finish(), model::note(FETCH_WAIT); }

// Events.

struct Event { u64 state; };
template <int SLOTS> void init_events(Event* events, u32 arrivals) {
  for (Event* event = events; event < events + SLOTS; ++event) {
    model::note(SET_UP, u64(event), arrivals);
    model::request(model::INIT_EVENT, shared_address(event), arrivals);
  }
}
inline void fetch_signal(Event* event) { model::self->fetches.finish(), model::note(FETCHES_TO, u64(event)); }
inline void arrive(Event* event, u32 count = 1) {
  model::note(ARRIVAL, u64(event), count);
  model::request(model::ARRIVE, shared_address(event), count);
}
inline void wait(Event* event, u32 parity) {
  model::request(model::WAIT, shared_address(event), parity);
  model::note(AWAITED, u64(event));
  model::self->has_met = true;
}

// TMA.

// The runtime's `Tiling`: innermost axis first, with strides in bytes.
struct TensorMap {
  u8* address;
  u64 extents[5], strides[5];
  u32 tile[5], rank, element_bytes, swizzle;
};

namespace model {
struct Corner { s32 at[5]; };

template <int RANK> Corner corner(const TensorMap& map, const void* tile, const s32 (&at)[RANK]) {
  require(shared_address(tile) % 128 == 0, "a TMA tile is misaligned in shared memory");
  require(at[0] * map.element_bytes % 16 == 0, "a TMA tile is misaligned in its tensor");
  const u32 row_bytes = map.tile[0] * map.element_bytes;
  require(row_bytes % 16 == 0 && (!map.swizzle || row_bytes <= map.swizzle), "the rows of a TMA box do not suit its layout");
  for (u32 extent : map.tile) require(0 < extent && extent <= 256, "a TMA box has more than 256 elements along an axis");
  Corner corner = {};
  for (int axis = 0; axis < RANK; ++axis) corner.at[axis] = at[axis];
  return corner;
}

// Moves one box, 16 bytes at a time, and returns its size. A store that is only being noted moves nothing.
//
// A load fills with zeros from the very element at which a row ends. A store writes all of each 16 bytes that
// start inside the row.
inline u32 move_box(const TensorMap& map, u32 address, Corner corner, bool is_store) {
  const u32 row_bytes = map.tile[0] * map.element_bytes, rows = map.tile[1] * map.tile[2] * map.tile[3] * map.tile[4];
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
      const s64 start = s64(corner.at[0]) * map.element_bytes + byte, room = map.extents[0] * map.element_bytes - start;
      const u32 inside = !exists || start < 0 || room < 0 ? 0 : room < 16 ? room : 16;
      if (!is_store) __builtin_memset(chunk, 0, 16);
      if (inside == 0) continue;
      u8* const global = map.address + row_start + start;
      if (self->access == STORE_READ) require(inside == 16, "a TMA store writes past the end of a row, as far as the next multiple of 16 bytes");
      if (self->access != NOTHING) note_access(is_store ? STORE_WRITE : LOAD_READ, global, inside);
      if (!is_store) __builtin_memcpy(chunk, global, inside);
      else if (self->access != STORE_READ) __builtin_memcpy(global, chunk, 16);
    }
  }
  return rows * row_bytes;
}

inline u32 load_into(const TensorMap& map, u32 address, Corner corner, const Event* event) {
  note(LOAD_TO, u64(event));
  self->access = LOAD_WRITE;
  const u32 bytes = move_box(map, address, corner, false);
  self->access = NOTHING;
  return bytes;
}

// The same event in another block of the cluster.
inline Event* event_in(Event* event, u32 rank) { return (Event*)((u8*)event + (s64(rank) - self->place.rank) * self->place.block_bytes); }
}  // namespace model

inline void expect_bytes(Event* event, u32 bytes) {
  model::note(BYTES, u64(event), bytes);
  model::request(model::EXPECT, shared_address(event), bytes);
}

template <int RANK> void load_box(const TensorMap& map, void* to, Event* event, const s32 (&at)[RANK], u64) {
  expect_bytes(event, -model::load_into(map, shared_address(to), model::corner(map, to, at), event));
}
template <int RANK> void store_box(const TensorMap& map, const void* from, const s32 (&at)[RANK]) {
  for (s32 each : at) model::require(each >= 0, "a TMA store starts before its tensor");
  model::noting(STORE_READ, [&] { model::move_box(map, shared_address(from), model::corner(map, from, at), true); });
  model::self->stores.push([&map, address = shared_address(from), corner = model::corner(map, from, at)] {
    model::move_box(map, address, corner, true);
  });
}
inline void tma_store_commit() { model::self->stores.commit(), model::note(STORE_COMMIT); }
inline void tma_store_wait() { model::self->stores.finish(), model::note(STORE_WAIT); }
template <int PENDING = 0> void tma_store_wait_read() { model::self->stores.finish(PENDING), model::note(STORE_READ_WAIT, PENDING); }

// There is one view of memory here, so only the checker cares.
inline void fence_shared() { model::note(SHARED_PROXY_FENCE, model::self->place.threads); }
inline void fence_global() { model::note(GLOBAL_PROXY_FENCE); }

// Clusters and cooperative grids.

inline void sync_cluster() { model::meet(model::GANG_BARRIER, 0); }
inline void meet_cluster() { sync_cluster(); }
inline void sync_grid(u32*) { sync_cluster(); }
// It orders nothing for the checker, since a GPU does it only once in many turns.
inline void meet_grid(u32*) { model::request(model::GANG_BARRIER, 0); }
inline u64* in_first_block(u64* word) { return (u64*)model::event_in((Event*)word, 0); }
inline void publish_events() {}
inline void arrive_in(Event* event, u32 rank) {
  model::note(ARRIVAL, u64(model::event_in(event, rank)), 1);
  model::request(model::ARRIVE_IN, u64(rank) << 32 | shared_address(event));
}

template <int RANK> void load_box(const TensorMap& map, void* to, Event* event, const s32 (&at)[RANK], u64, u16 blocks) {
  model::Place& place = model::self->place;
  const model::Corner corner = model::corner(map, to, at);
  u8* const own = place.shared;
  for (u32 rank = 0, address = shared_address(to); blocks >> rank; ++rank) {
    place.shared = own + (s64(rank) - place.rank) * place.block_bytes;
    const u32 bytes = model::load_into(map, address, corner, model::event_in(event, rank));
    place.shared = own;
    model::note(BYTES, u64(model::event_in(event, rank)), -bytes);
    model::request(model::EXPECT_IN, u64(rank) << 32 | shared_address(event), -bytes);
  }
}

// Matrix instructions. Of an 8x8 block, lane `l` has row `l / 4`, columns `2 * (l % 4)` and the next.

template <bool IS_TRANSPOSED, class... Register> void load_matrices(const void* row, Register&... registers) {
  model::require(shared_address(row) % 16 == 0, "a row of `ldmatrix` is misaligned");
  model::note_access(READ, row, 16);
  const u32 (*rows)[8] = model::exchange(model::shared_bytes_at(shared_address(row), 0, 16), 16);
  const u32 group = model::lane() / 4, pair = model::lane() % 4;
  const auto next_block = [&] {
    const auto element = [&](u32 row, u32 column) -> u32 { return ((const u16*)rows[row])[column]; };
    const u32 value = IS_TRANSPOSED ? element(2 * pair, group) | element(2 * pair + 1, group) << 16 : rows[group][pair];
    rows += 8;
    return value;
  };
  ((registers = next_block()), ...);
}

inline void store_matrices(void* row, u32 a, u32 b, u32 c, u32 d) {
  model::require(shared_address(row) % 16 == 0, "a row of `stmatrix` is misaligned");
  const u32 own[] = {a, b, c, d};
  const u32 (*lanes)[8] = model::exchange(own, sizeof own);
  model::note_access(WRITE, row, 16);
  u32* const words = (u32*)model::shared_bytes_at(shared_address(row), 0, 16);
  for (u32 pair = 0; pair < 4; ++pair) words[pair] = lanes[model::lane() % 8 * 4 + pair][model::lane() / 8];
}

inline u32 from_lane(u32 own, u32 flipped_bits) { return model::exchange(&own, 4)[model::lane() ^ flipped_bits][0]; }

namespace model {
// The 32 bytes of one row that an instruction takes along K.
template <class T> struct Line {
  static constexpr int DEPTH = 32 / sizeof(T);
  alignas(4) T k[DEPTH];
};

template <class T> struct Values {
  float k[Line<T>::DEPTH];
  Values(const Line<T>& line) {
    for (int i = 0; i < Line<T>::DEPTH; ++i) k[i] = line.k[i];
    // TF32 ignores the low 13 bits.
    if constexpr (sizeof(T) == 4)
      for (float& each : k) *(u32*)&each &= ~0x1fffu;
  }
};

// Adds to this lane's four sums of a 16x8 piece, given its two rows of A and its two columns of B.
template <class Sum, class T> void accumulate(Sum* sums, const Values<T> (&a)[2], const Values<T> (&b)[2]) {
  for (int at = 0; at < 4; ++at) {
    float partial[4] = {};
    for (int k = 0; k < Line<T>::DEPTH; k += 4)
      for (int i = 0; i < 4; ++i) partial[i] += a[at / 2].k[k + i] * b[at % 2].k[k + i];
    const float total = (partial[0] + partial[1]) + (partial[2] + partial[3]);
    if constexpr (__is_same(Sum, s32)) sums[at] += s32(total);
    else sums[at] = Sum(float(sums[at]) + total);
  }
}

// The row that the four lanes of `group` hold in two of the words that each has shown.
template <class T> Line<T> held_line(const u32 (*lanes)[8], u32 group, u32 first_word, u32 second_word) {
  Line<T> line;
  for (int word = 0; word < 8; ++word) ((u32*)line.k)[word] = lanes[4 * group + word % 4][word < 4 ? first_word : second_word];
  return line;
}

template <class Sum, class T> void mma(void* sums, const u32* a_upper, const u32* a_lower, const u32* b) {
  const u32 own[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1], b[0], b[1]};
  const u32 (*lanes)[8] = exchange(own, sizeof own);
  const auto line = [&](u32 group, u32 word) { return held_line<T>(lanes, group, word, word + 1); };
  const u32 row = lane() / 4, column = lane() % 4 * 2;
  accumulate<Sum, T>((Sum*)sums, {line(row, 0), line(row, 2)}, {line(column, 4), line(column + 1, 4)});
}

// The positions of this lane's two rows of a sparse A, two bits for each element.
struct Positions { u64 rows[2]; };
template <class T> Positions gather_positions(u32 own) {
  const u32 (*quad)[8] = exchange(&own, 4) + lane() / 4 * 4;
  const auto row = [&](u32 lower) -> u64 {
    if constexpr (sizeof(T) == 2) return u16(quad[0][0] >> 16 * lower) | u32(u16(quad[1][0] >> 16 * lower)) << 16;
    else return quad[lower][0] | u64(quad[2 + lower][0]) << 32;
  };
  return {{row(0), row(1)}};
}

// One half of the dense row that `packed` stands for.
template <class T> Line<T> unpacked(const Line<T>& packed, u64 positions, u32 half) {
  Line<T> line = {};
  for (int i = 0, from = half * Line<T>::DEPTH / 2; i < Line<T>::DEPTH / 2; ++i, ++from)
    line.k[i / 2 * 4 + (positions >> 2 * from & 3)] = packed.k[from];
  return line;
}

template <class Sum, class T> void mma(void* sums, const u32* a_upper, const u32* a_lower, const u32* b, u32 word) {
  const Positions positions = gather_positions<T>(word);
  const u32 own[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1], b[0], b[1], b[2], b[3]};
  const u32 (*lanes)[8] = exchange(own, sizeof own);
  const auto line = [&](u32 group, u32 word) { return held_line<T>(lanes, group, word, word + 1); };
  const u32 row = lane() / 4, column = lane() % 4 * 2;
  for (u32 half = 0; half < 2; ++half)
    accumulate<Sum, T>((Sum*)sums, {unpacked(line(row, 0), positions.rows[0], half), unpacked(line(row, 2), positions.rows[1], half)},
                       {line(column, 4 + 2 * half), line(column + 1, 4 + 2 * half)});
}

// Row `outer` of the operand that a WGMMA descriptor describes.
template <class T, bool IS_TRANSPOSED> Line<T> operand_line(u64 descriptor, u32 outer) {
  const u32 start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4;
  const u32 stride = (descriptor >> 32 & 0x3fff) << 4, swizzle = 256 >> (descriptor >> 62);
  Line<T> line;
  if constexpr (IS_TRANSPOSED) {
    const u32 column = start + 2 * outer / swizzle * leading + 2 * outer % swizzle;
    for (int k = 0; k < 16; ++k) line.k[k] = *(const T*)shared_bytes_at(column + k / 8 * stride + k % 8 * swizzle, swizzle, 2);
  } else {
    for (int half = 0; half < 2; ++half)
      __builtin_memcpy((u8*)line.k + 16 * half, shared_bytes_at(start + outer / 8 * stride + outer % 8 * swizzle + 16 * half, swizzle, 16), 16);
  }
  return line;
}

// One lane stands for its warp, which reads 16 rows of A and all of B. A sparse one reads B for two steps.
template <class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED> void note_operands(const u64* a, u64 b, u32 steps) {
  if (lane() == 0) noting(MULTIPLY_READ, [&] {
    for (u32 row = 0; a && row < 16; ++row) operand_line<T, IS_A_TRANSPOSED>(*a, threadIdx.x % 128 / 2 + row);
    for (; steps > 0; --steps, b += IS_B_TRANSPOSED ? 2 * (b >> 32 & 0x3fff) : 2)
      for (u32 n = 0; n < N; ++n) operand_line<T, IS_B_TRANSPOSED>(b, n);
  });
}

inline void clear_sums(void* sums, u32 bytes) {
  self->multiplies.push([=] { __builtin_memset(sums, 0, bytes); });
}

template <class Sum, class T, int N, bool IS_TRANSPOSED> void multiply_rows(void* sums, const Values<T> (&rows)[2], u64 b) {
  for (int n = lane() % 4 * 2; n < N; n += 8)
    accumulate<Sum, T>((Sum*)sums + n / 8 * 4, rows, {operand_line<T, IS_TRANSPOSED>(b, n), operand_line<T, IS_TRANSPOSED>(b, n + 1)});
}

template <class Sum, class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED> void wgmma(void* sums, u64 a, u64 b) {
  note_operands<T, N, IS_A_TRANSPOSED, IS_B_TRANSPOSED>(&a, b, 1);
  self->multiplies.push([=] {
    const u32 row = threadIdx.x % 128 / 32 * 16 + lane() / 4;
    const auto line = operand_line<T, IS_A_TRANSPOSED>;
    multiply_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {line(a, row), line(a, row + 8)}, b);
  });
}

template <class Sum, class T, int N, bool, bool IS_B_TRANSPOSED> void wgmma(void* sums, const u32* a, u64 b) {
  note_operands<T, N, false, IS_B_TRANSPOSED>(nullptr, b, 1);
  const u32 (*lanes)[8] = exchange(a, 16);
  const Line<T> upper = held_line<T>(lanes, lane() / 4, 0, 2), lower = held_line<T>(lanes, lane() / 4, 1, 3);
  self->multiplies.push([=] { multiply_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {upper, lower}, b); });
}

template <class Sum, class T, int N, bool IS_TRANSPOSED>
void multiply_sparse_rows(void* sums, const Line<T> (&rows)[2], Positions positions, u64 b) {
  // The second half lies 16 rows or 32 bytes further on, in the units of a descriptor's address.
  for (u32 half = 0; half < 2; ++half, b += IS_TRANSPOSED ? 2 * (b >> 32 & 0x3fff) : 2)
    multiply_rows<Sum, T, N, IS_TRANSPOSED>(sums, {unpacked(rows[0], positions.rows[0], half), unpacked(rows[1], positions.rows[1], half)}, b);
}

template <class Sum, class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED> void wgmma(void* sums, u64 a, u64 b, u32 word) {
  note_operands<T, N, IS_A_TRANSPOSED, IS_B_TRANSPOSED>(&a, b, 2);
  self->multiplies.push([=, positions = gather_positions<T>(word)] {
    const u32 row = threadIdx.x % 128 / 32 * 16 + lane() / 4;
    const auto line = operand_line<T, IS_A_TRANSPOSED>;
    multiply_sparse_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {line(a, row), line(a, row + 8)}, positions, b);
  });
}

template <class Sum, class T, int N, bool, bool IS_B_TRANSPOSED> void wgmma(void* sums, const u32* a, u64 b, u32 word) {
  note_operands<T, N, false, IS_B_TRANSPOSED>(nullptr, b, 2);
  const Positions positions = gather_positions<T>(word);
  const u32 (*lanes)[8] = exchange(a, 16);
  const Line<T> upper = held_line<T>(lanes, lane() / 4, 0, 2), lower = held_line<T>(lanes, lane() / 4, 1, 3);
  self->multiplies.push([=] { multiply_sparse_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {upper, lower}, positions, b); });
}
}  // namespace model

template <class T> void pin(T&) {}

// The lanes of a warp issue and complete WGMMAs as one.
template <class... A> void wgmma_begin(A&...) { model::meet(model::SYNC_WARP, ~0u); }
inline void wgmma_commit() { model::self->multiplies.commit(), model::note(MULTIPLY_COMMIT); }
template <int PENDING, class... A> void wgmma_wait(A&...) {
  model::self->multiplies.finish(PENDING);
  model::note(MULTIPLY_WAIT, PENDING);
  model::meet(model::SYNC_WARP, ~0u);
}
}  // namespace croq

