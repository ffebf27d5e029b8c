// Timing a kernel, and checking a product.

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
  abend_true(croq::host::services.join_all()), abend_true(cudaEventRecord(&marks[1]));
  abend_true(cudaEventElapsedTime(&milliseconds, &marks[0], &marks[1]));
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
}  // namespace choreo
