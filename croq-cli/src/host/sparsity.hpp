// Makes operands with two elements in each four along K, and their positions as `mma.row.row.sp` takes them.

namespace choreo::utils {
template <class T> struct SparseOperands {
  template <class Generator> static void init_structured_sparse_A(const spanned_view<T, 2>& dense, Generator& generator) {
    dense.fill(0);
    for (size_t start = 0; start + 4 <= dense.element_count(); start += 4)
      for (const u32 at : two_of_four(generator)) {
        // From an eighth up, so that no float rounds it to zero. An integer is from 1 to 7.
        const float size = (0.125f + generator() % 896 / 1024.0f) * (std::is_integral_v<T> ? 8 : 1);
        dense.data()[start + at] = T(generator() % 2 || std::is_unsigned_v<T> ? size : -size);
      }
  }

  template <class Generator>
  static void init_structured_sparse_A_ones(const spanned_view<T, 2>& dense, Generator& generator, bool is_random = false, u32 first = 0, u32 second = 1) {
    choreo_assert(first < 4 && second < 4 && first != second, "the positions of the ones are two different numbers from 0 to 3");
    dense.fill(0);
    for (size_t start = 0; start + 4 <= dense.element_count(); start += 4)
      for (const u32 at : is_random ? two_of_four(generator) : std::array<u32, 2>{first, second}) dense.data()[start + at] = T(1.0f);
  }

 protected:
  template <class Generator> static std::array<u32, 2> two_of_four(Generator& generator) {
    const u32 first = generator() % 4;
    return {first, u32(first + 1 + generator() % 3) % 4};
  }
};

// The positions as bytes, each for eight elements of a row.
template <class T> struct SparsePolicyWGMMA : SparseOperands<T> {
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

// The positions as words, for multiplies whose K is a multiple of `STEP`. With a step of 16, a word has 16 elements of a row
// in its low half, and otherwise it stands for 32.
template <class T, class Word, size_t STEP> struct Sparse2to4HostPolicy : SparseOperands<T> {
  static_assert(std::is_same_v<Word, u32> && (STEP == 16 || STEP == 32 || STEP == 64), "the positions are `u32` words, for a K of 16, 32 or 64");

  // `by_row` gets the same positions, with each word for one row.
  static void encode(const spanned_view<T, 2>& dense, const spanned_view<T, 2>& packed, const spanned_view<u32, 2>& words, std::vector<u32>* by_row = nullptr) {
    constexpr size_t BYTES = STEP == 16 ? 2 : 4;
    const size_t rows = dense.shape()[0], depth = dense.shape()[1];
    choreo_assert(depth % STEP == 0 && words.shape() == mdspan<2>{rows, depth / (8 * BYTES)},
                  STEP == 16 ? "`encode` takes shapes [M, K], [M, K / 2] and [M, K / 16]" : "`encode` takes shapes [M, K], [M, K / 2] and [M, K / 32]");
    const auto bytes = make_spandata<u8>(rows, depth / 8);
    SparsePolicyWGMMA<T>::encode(dense, packed, bytes);
    words.fill(0);
    for (size_t at = 0; at < bytes.element_count(); ++at) words.data()[at / BYTES] |= u32(bytes.data()[at]) << at % BYTES * 8;
    if (by_row) by_row->assign(words.data(), words.data() + words.element_count());
    if (sizeof(T) == 2 && STEP > 16) SparsePolicyWGMMA<T>::prepack(bytes, words);
  }
};
template <class T, size_t STEP> struct Sparse2to4HostPolicy<T, u8, STEP> : SparsePolicyWGMMA<T> {};

template <class T, class Word> using SparseHostPolicy = Sparse2to4HostPolicy<T, Word, sizeof(T) == 1 ? 64 : sizeof(Word) == 1 ? 32 : 16>;
template <class T, class Word = u32> using SparsePolicyMMA = SparseHostPolicy<T, Word>;
template <class T, class Word = u32> using SparsePolicy = SparseHostPolicy<T, Word>;
template <class T, class Word = u32> using SparsePolicyK16 = Sparse2to4HostPolicy<T, Word, 16>;
template <class T, class Word = u32> using SparsePolicyK32 = Sparse2to4HostPolicy<T, Word, 32>;
}  // namespace choreo::utils
