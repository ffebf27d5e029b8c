// Timing a kernel, checking a product, and making sparse operands.

namespace choreo {
struct TimerOption {
  int warmup = 10, repeat = 100;
  bool sync = true;
};

// The mean milliseconds of a run, on the device's clock.
template <class F, class... A> double timing(F&& run, const TimerOption& option = {}, A&&... arguments) {
  const int runs = std::max(option.repeat, 1);
  CUevent_st marks[2];
  for (int turn = -std::max(option.warmup, 0); turn < runs; ++turn) {
    if (turn == 0 && option.sync) abend_true(cudaDeviceSynchronize());
    if (turn == 0) abend_true(cudaEventRecord(&marks[0]));
    run(arguments...);
  }
  float milliseconds = 0;
  abend_true(cudaEventRecord(&marks[1])), abend_true(cudaEventElapsedTime(&milliseconds, &marks[0], &marks[1]));
  for (CUevent_st& mark : marks) croq::host::services.forget(mark.moment);
  return double(milliseconds) / runs;
}

struct SampledVerifierConfig {
  size_t num_samples = 512;
  float base_tol = 1, rel_tol = 0.01f;
  bool verbose = false;
};

// Compares elements from all over `c` with sums in `double`. K is the last axis of `b`, or else the first.
template <bool IS_K_LAST, class A, class B, class C> void croq_verify(const A& a, const B& b, const C& c, const SampledVerifierConfig& config) {
  const size_t columns = c.shape()[1], total = c.shape()[0] * columns, samples = std::min(config.num_samples, total);
  size_t wrong = 0;
  for (size_t sample = 0; sample < samples; ++sample) {
    const size_t start = sample * total / samples, at = start + sample * 7919 % ((sample + 1) * total / samples - start);
    const size_t row = at / columns, column = at % columns;
    double sum = 0;
    for (size_t k = 0; k < a.shape()[1]; ++k) sum += double(to_f32(a[row][k])) * to_f32(IS_K_LAST ? b[column][k] : b[k][column]);
    const double own = to_f32(c[row][column]);
    if (std::abs(own - sum) <= config.base_tol + config.rel_tol * std::abs(sum)) continue;
    if (wrong++ < 5 || config.verbose) std::fprintf(stderr, "element [%zu, %zu] is %g, not %g\n", row, column, own, sum);
  }
  choreo_assert(wrong == 0, "the product is wrong");
}

#define CROQ_VERIFIERS(layout, IS_K_LAST)                                                                                   \
  template <class A, class B, class C>                                                                                      \
  void verify_matmul_##layout##_sampled(const A& a, const B& b, const C& c, const SampledVerifierConfig& config = {}) {     \
    croq_verify<IS_K_LAST>(a, b, c, config);                                                                                \
  }                                                                                                                         \
  template <class A, class B, class C>                                                                                      \
  void verify_matmul_##layout##_subset(const A& a, const B& b, const C& c, float absolute, float relative, size_t rows = 8, \
                                       size_t columns = 8) {                                                                \
    croq_verify<IS_K_LAST>(a, b, c, {rows * columns, absolute, relative});                                                  \
  }
CROQ_VERIFIERS(row_row, true)
CROQ_VERIFIERS(row_col, false)

template <class A, class B, class C> void verify_spmm_sampled(const A& dense, const B& b, const C& c, const SampledVerifierConfig& config = {}) {
  croq_verify<true>(dense, b, c, config);
}

namespace utils {
// Operands with two elements in each four along K, and their positions as `mma.row.row.sp` takes them.
template <class T> struct SparsePolicyWGMMA {
  template <class Generator> static void init_structured_sparse_A(const spanned_view<T, 2>& dense, Generator& generator) {
    dense.fill(0);
    for (size_t start = 0; start + 4 <= dense.element_count(); start += 4) {
      const u32 first = generator() % 4;
      for (const u32 at : {first, u32(first + 1 + generator() % 3) % 4}) {
        // From an eighth up, so that no type rounds it to zero.
        const float size = 0.125f + generator() % 896 / 1024.0f;
        dense.data()[start + at] = T(generator() % 2 ? size : -size);
      }
    }
  }

  static void encode(const spanned_view<T, 2>& dense, const spanned_view<T, 2>& packed, const spanned_view<u8, 2>& positions) {
    const size_t count = dense.element_count();
    choreo_assert(dense.shape()[1] % 8 == 0 && packed.element_count() * 2 == count && positions.element_count() * 8 == count,
                  "`encode` takes shapes [M, K], [M, K / 2] and [M, K / 8]");
    positions.fill(0);
    for (size_t group = 0; group < count / 4; ++group) {
      const T* const four = dense.data() + 4 * group;
      int zeros_to_keep = std::count_if(four, four + 4, [](T each) { return to_f32(each) == 0; }) - 2;
      choreo_assert(zeros_to_keep >= 0, "a group of four has over two elements that are not zero");
      for (size_t at = 0, kept = 2 * group; at < 4; ++at) {
        if (to_f32(four[at]) == 0 && zeros_to_keep-- <= 0) continue;
        packed.data()[kept] = four[at];
        positions.data()[kept / 4] |= at << kept % 4 * 2;
        ++kept;
      }
    }
  }

  // The positions of 16-bit elements as words, in the hardware's order.
  static void prepack(const spanned_view<u8, 2>& positions, const spanned_view<u32, 2>& words) {
    choreo_assert(words.shape()[0] % 16 == 0 && positions.shape() == mdspan<2>{words.shape()[0], 4 * words.shape()[1]},
                  "`prepack` takes shapes [M, K / 8] and [M, K / 32], with M a multiple of 16");
    for (size_t row = 0; row < words.shape()[0]; ++row)
      for (size_t word = 0; word < words.shape()[1]; ++word) {
        u32& own = words[row][word] = 0;
        for (size_t byte = 0; byte < 4; ++byte) own |= u32(positions[row / 16 * 16 + row % 16 / 2 + byte / 2 * 8][4 * word + row % 2 * 2 + byte % 2]) << 8 * byte;
      }
  }
};
template <class T> using SparsePolicyWGMMAK32 = SparsePolicyWGMMA<T>;
template <class T> using SparsePolicyWGMMAK64 = SparsePolicyWGMMA<T>;
}  // namespace utils
}  // namespace choreo
