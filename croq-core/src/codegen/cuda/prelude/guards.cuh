namespace croq {
// The first guard to fail since the host last looked.
struct Fault {
  u32 is_taken, function, guard, unused;
  s64 values[2];
};
struct Faults {
  Fault* record;
  u64 function;
};

CROQ_INLINE void fault(Faults faults, u32 guard, s64 first, s64 second) {
  Fault* const record = faults.record;
  if (atomicCAS(&record->is_taken, 0u, 1u) != 0) return;
  record->function = u32(faults.function);
  record->guard = guard;
  record->values[0] = first;
  record->values[1] = second;
}

// The flag is set before the kernel starts, so all its threads agree.
CROQ_INLINE bool is_skipped(const u32* flag) { return flag != nullptr && *flag != 0; }

CROQ_INLINE bool in_bounds(Faults faults, u32 guard, index_t index, index_t extent) {
  if (0 <= index && index < extent) return true;
  fault(faults, guard, index, extent);
  return false;
}
}  // namespace croq
