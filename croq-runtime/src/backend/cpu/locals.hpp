// Follows which elements of a thread's `local` buffers have been written, if CROQ_CHECK_LOCALS is defined.

namespace croq::model {
#ifdef CROQ_CHECK_LOCALS
#define CROQ_NOTE_LOCAL(pointer, bytes, is_write) croq::model::Shadow::touch(pointer, bytes, is_write)

// The record of which elements of one buffer have been written. It lives as long as the buffer.
struct Shadow {
  const char* name;
  const u8* start;
  u64 element_bytes, elements;
  bool* is_written;
  Shadow* outer;

  ~Shadow() { self->shadows = outer; }

  static void touch(const void* first, u64 bytes, bool is_write) {
    for (Shadow* each = self->shadows; each; each = each->outer) {
      const u64 offset = (const u8*)first - each->start;
      if (offset >= each->elements * each->element_bytes) continue;
      for (u64 index = offset / each->element_bytes; index < (offset + bytes) / each->element_bytes;
           ++index) {
        each->is_written[index] |= is_write;
        if (!each->is_written[index]) each->report(index);
      }
    }
  }

  void report(u64 index) const {
    static thread_local char message[256];
    __builtin_snprintf(message, sizeof message,
                       "element %llu of `%s` is uninitialised when thread %u reads it", index, name,
                       threadIdx.x);
    require(false, message);
  }
};

template <int ELEMENTS> struct ShadowOf : Shadow {
  bool marks[ELEMENTS] = {};
  ShadowOf(const char* name, const void* start, u64 element_bytes)
      : Shadow{name, (const u8*)start, element_bytes, ELEMENTS, marks, self->shadows} {
    self->shadows = this;
  }
};

template <class T, int ELEMENTS> ShadowOf<ELEMENTS> shadow(const char* name, T (&buffer)[ELEMENTS]) {
  return {name, buffer, sizeof(T)};
}
#else
#define CROQ_NOTE_LOCAL(pointer, bytes, is_write) void()
inline bool shadow(const char*, const void*) { return false; }
#endif

template <class T> T& loaded_local(T& element) {
  CROQ_NOTE_LOCAL(&element, sizeof element, false);
  return element;
}

// The value of an assignment is worked out before its target.
template <class T> T& stored_local(T& element) {
  CROQ_NOTE_LOCAL(&element, sizeof element, true);
  return element;
}
}  // namespace croq::model
