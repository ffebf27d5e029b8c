// A model of a GPU, which defines what the prelude leaves out when CROQ_CPU is defined. This file has the
// threads and their barriers. `copies.hpp`, `shuffles.hpp` and `matrices.hpp` follow it.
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
struct Index {
  u32 x, y, z;
};

struct Exchange {
  // Two sets of 32 bytes a lane. They alternate, so that one warp barrier serves each exchange.
  u32 words[2][32][8];
  // For shuffles, in which only some lanes may take part.
  u64 shown[32];
};

// Where a thread stands in its launch. The runtime fills it in.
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

// What a thread asks of the runtime. `Request` in `machine.rs` has the same order.
enum Request : u32 {
  BARRIER,
  SYNC_WARP,
  INIT_MBARRIER,
  ARRIVE,
  EXPECT,
  WAIT,
  PASS_BARRIER,
  ARRIVE_IN,
  EXPECT_IN,
  GROUP_BARRIER,
  FOUND,
  SPIN,
  FAIL,
  MOVE_REGISTERS,
  WATCH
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
    length -= end;
    if (length > 0) __builtin_memmove(operations, operations + end, length * sizeof(Operation));
  }
};

struct Thread {
  Place place;
  Queue cp_asyncs, stores, multiplies;
  u32 exchanges = 0;
  // What `shared_bytes_at` tells the checker.
  Note access = NOTHING;
  struct Shadow* shadows = nullptr;
  // How many atomics it has done, and how many of those have changed something.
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
#define CROQ_NOTE(kind, pointer, count) \
  croq::model::note_access(kind, pointer, s64(count) * s64(sizeof *(pointer)))
#else
constexpr bool IS_CHECKED = false;
#endif

static void note(Note kind, u64 first = 0, u64 second = 0) {
  if (!IS_CHECKED || kind == NOTHING) return;
  const Place& place = self->place;
  if (place.note(place.checker, place.rank * place.threads + place.thread.x, *place.site, kind, first,
                 second))
    request(FOUND, 0);
}

static void note_access(Note kind, const void* address, s64 bytes) {
  if (bytes > 0) note(kind, u64(address), bytes);
}

// The kind of a write, which the checker allows to race if it changes nothing.
static Note writing(const void* to, const void* from, s64 bytes) {
  return bytes > 0 && __builtin_memcmp(to, from, bytes) ? WRITE : REWRITE;
}

// The same for a copy of `count` elements, whose new values `element` gives.
template <class T, class F> Note copying(const T* to, s64 count, F element) {
  for (s64 i = 0; i < count; ++i) {
    const T value = element(i);
    if (writing(to + i, &value, sizeof value) == WRITE) return WRITE;
  }
  return REWRITE;
}

// The kind of the writes of a `cp.async`, whose route it notes.
inline Note copying_async(const void* to, const void* from) {
  note(ROUTE, u64(to) - u64(from));
  return CP_ASYNC_WRITE;
}

// A thread that keeps doing atomics may be waiting for another, which must then get to run.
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

// Meets other threads at a barrier. Unlike an exchange between lanes, that orders memory.
static void meet(Request kind, u32 first, u32 second = 0) {
  const u64 scope = kind == GROUP_BARRIER ? 0
                                          : 64 * (self->place.rank + 1) +
                                                (kind == SYNC_WARP ? 1 + self->place.thread.x / 32 : 0);
  note(RELEASE, scope << 32 | first);
  request(kind, first, second);
  if (kind != PASS_BARRIER) note(ACQUIRE, scope << 32 | first);
  self->has_met |= kind == BARRIER || kind == GROUP_BARRIER;
}

// Does a wait that the runtime cancels if no thread can go on, and a guard has failed.
template <class F> void unless_cancelled(u32& has_failed, bool& is_cancelled, F wait) {
  if (is_cancelled) return;
  const struct {
    u32* has_failed;
    bool* is_cancelled;
  } watch = {&has_failed, &is_cancelled};
  request(WATCH, u64(&watch));
  wait();
  request(WATCH, 0);
}

// `setmaxnreg`. The first lane acts for its warp.
static void set_registers(u32 count, bool is_raised) {
  // The hardware ignores it in a kernel whose count on entry is not fixed.
  if (self->registers == 0) return;
  if (is_raised)
    require(count >= self->registers, "`setreg.inc` asks for fewer registers than the thread has");
  else
    require(count <= self->registers, "`setreg.dec` asks for more registers than the thread has");
  require(self->has_met, "a warpgroup comes to a second `setreg` with no barrier since the first");
  if (self->place.thread.x % 32 == 0) request(MOVE_REGISTERS, 0, count - self->registers);
  request(SYNC_WARP, ~0u);
  self->registers = count;
  self->has_met = false;
}

inline void at(u32 site) { *self->place.site = site; }
inline void renew(u32 offset, u32 bytes) { note(RENEWAL, u64(self->place.shared + offset), bytes); }

template <class T> T& loaded(T& element) {
  note_access(READ, &element, sizeof element);
  return element;
}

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
  require(u64(address - SHARED_BASE) + bytes <= self->place.shared_bytes,
          "a tile is out of bounds in shared memory");
  u8* const first = self->place.shared + (address - SHARED_BASE);
  note_access(self->access, first, bytes);
  return first;
}

static u32 lane() { return self->place.thread.x % 32; }

// Shows this lane's words to its warp, and returns those of every lane.
static const u32 (*exchange(const void* words, u32 bytes))[8] {
  u32(*const all)[8] = self->place.exchange->words[self->exchanges++ % 2];
  __builtin_memcpy(all[lane()], words, bytes);
  request(SYNC_WARP, ~0u);
  return all;
}

template <class... P, class... Loaded>
void call(void (*kernel)(P...), void* const* parameters, Loaded*... loaded) {
  if constexpr (sizeof...(Loaded) == sizeof...(P))
    kernel(*(P*)loaded...);
  else
    call(kernel, parameters + 1, loaded..., *parameters);
}

template <class Kernel> void run_thread(Kernel kernel, const Place& place, void* const* parameters) {
  Thread thread{place};
  self = &thread;
  call(kernel, parameters);
  require(!(thread.cp_asyncs.length | thread.stores.length | thread.multiplies.length),
          "a thread leaves with copies or multiplies in flight");
  __builtin_free(thread.cp_asyncs.operations);
  __builtin_free(thread.stores.operations);
  __builtin_free(thread.multiplies.operations);
}
}  // namespace croq::model

#define CROQ_ENTRY(name, kernel)                                                    \
  CROQ_EXPORT void name(const croq::model::Place& place, void* const* parameters) { \
    croq::model::run_thread(kernel, place, parameters);                             \
  }

namespace croq {
inline u8* shared_memory() { return model::self->place.shared; }
inline u32 shared_address(const void* pointer) {
  return u32((const u8*)pointer - shared_memory()) + model::SHARED_BASE;
}
inline s32 warp_index() { return threadIdx.x / 32; }
inline void sync_named(u32 id, u32 threads) { model::meet(model::BARRIER, id, threads); }
inline void arrive_named(u32 id, u32 threads) { model::meet(model::PASS_BARRIER, id, threads); }

// A thread that waits for a fault must see it before it is taken to be deadlocked.
constexpr u32 ITERATIONS_PER_POLL = 1;

// Follows a loop that writes only by atomics. An iteration that changes nothing would be repeated until
// another thread acts.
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
    state = now;
    changes = model::self->changes;
    has_started = true;
    // The first repeat follows whatever the thread did before it.
    model::self->is_polling = repeats > 0;
    if (repeats > 0) model::request(model::SPIN, repeats > 1);
  }
};
}  // namespace croq
