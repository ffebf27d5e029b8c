// The matrix instructions of a GPU: `ldmatrix`, `stmatrix`, `mma.sync` and WGMMA.
//
// Of an 8x8 block, lane `l` has row `l / 4`, columns `2 * (l % 4)` and the next.

namespace croq {
template <bool IS_TRANSPOSED, class... Register> void load_matrices(const void* row, Register&... registers) {
  model::require(shared_address(row) % 16 == 0, "a row of `ldmatrix` is misaligned");
  model::note_access(READ, row, 16);
  const u32(*rows)[8] = model::exchange(model::shared_bytes_at(shared_address(row), 0, 16), 16);
  const u32 group = model::lane() / 4, pair = model::lane() % 4;
  const auto next_block = [&] {
    const auto element = [&](u32 row, u32 column) -> u32 { return ((const u16*)rows[row])[column]; };
    const u32 value =
        IS_TRANSPOSED ? element(2 * pair, group) | element(2 * pair + 1, group) << 16 : rows[group][pair];
    rows += 8;
    return value;
  };
  ((registers = next_block()), ...);
}

template <bool IS_TRANSPOSED> void store_matrices(void* row, u32 a, u32 b, u32 c, u32 d) {
  model::require(shared_address(row) % 16 == 0, "a row of `stmatrix` is misaligned");
  const u32 shown[] = {a, b, c, d};
  const u32(*lanes)[8] = model::exchange(shown, sizeof shown);
  model::note_access(WRITE, row, 16);
  u32* const words = (u32*)model::shared_bytes_at(shared_address(row), 0, 16);
  const u32 block = model::lane() / 8, line = model::lane() % 8;
  const auto in_column = [&](u32 row) -> u32 { return u16(lanes[row * 4 + line / 2][block] >> line % 2 * 16); };
  for (u32 pair = 0; pair < 4; ++pair)
    words[pair] = IS_TRANSPOSED ? in_column(2 * pair) | in_column(2 * pair + 1) << 16 : lanes[line * 4 + pair][block];
}

inline u32 from_lane(u32 value, u32 flipped_bits) {
  return model::exchange(&value, 4)[model::lane() ^ flipped_bits][0];
}

namespace model {
// The 32 bytes of one row that an instruction takes along K.
template <class T> struct Line {
  static constexpr int K = 32 / sizeof(T);
  alignas(4) T k[K];
};

template <class T> struct Values {
  float k[Line<T>::K];
  Values(const Line<T>& line) {
    for (int i = 0; i < Line<T>::K; ++i) k[i] = line.k[i];
    // TF32 ignores the low 13 bits.
    if constexpr (sizeof(T) == 4)
      for (float& each : k) *(u32*)&each &= ~0x1fffu;
  }
};

// Adds to this lane's four sums of a 16x8 piece, given its two rows of A and its two columns of B.
template <class Sum, class T> void accumulate(Sum* sums, const Values<T> (&a)[2], const Values<T> (&b)[2]) {
  for (int at = 0; at < 4; ++at) {
    float partial[4] = {};
    for (int k = 0; k < Line<T>::K; k += 4)
      for (int i = 0; i < 4; ++i) partial[i] += a[at / 2].k[k + i] * b[at % 2].k[k + i];
    const float total = (partial[0] + partial[1]) + (partial[2] + partial[3]);
    if constexpr (__is_same(Sum, s32))
      sums[at] += s32(total);
    else
      sums[at] = Sum(float(sums[at]) + total);
  }
}

// The row that the four lanes of `group` hold in two of the words that each has shown.
template <class T>
Line<T> line_in_registers(const u32 (*lanes)[8], u32 group, u32 first_word, u32 second_word) {
  Line<T> line;
  for (int word = 0; word < 8; ++word)
    ((u32*)line.k)[word] = lanes[4 * group + word % 4][word < 4 ? first_word : second_word];
  return line;
}

template <class Sum, class T> void mma(void* sums, const u32* a_upper, const u32* a_lower, const u32* b) {
  const u32 shown[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1], b[0], b[1]};
  const u32(*lanes)[8] = exchange(shown, sizeof shown);
  const auto line = [&](u32 group, u32 word) { return line_in_registers<T>(lanes, group, word, word + 1); };
  const u32 row = lane() / 4, column = lane() % 4 * 2;
  accumulate<Sum, T>((Sum*)sums, {line(row, 0), line(row, 2)}, {line(column, 4), line(column + 1, 4)});
}

// The metadata of this lane's two rows of a sparse A, with two bits for the position of each element.
struct Metadata {
  u64 rows[2];
};
template <class T> Metadata gather_metadata(u32 shown) {
  const u32(*quad)[8] = exchange(&shown, 4) + lane() / 4 * 4;
  const auto row = [&](u32 lower) -> u64 {
    if constexpr (sizeof(T) == 2)
      return u16(quad[0][0] >> 16 * lower) | u32(u16(quad[1][0] >> 16 * lower)) << 16;
    else
      return quad[lower][0] | u64(quad[2 + lower][0]) << 32;
  };
  return {{row(0), row(1)}};
}

// One half of the dense row that `packed` stands for.
template <class T> Line<T> unpacked(const Line<T>& packed, u64 metadata, u32 half) {
  Line<T> line = {};
  for (int i = 0, from = half * Line<T>::K / 2; i < Line<T>::K / 2; ++i, ++from) {
    const u32 position = metadata >> 2 * from & 3;
    if (IS_CHECKED && i % 2 == 1)
      require(position >= (metadata >> 2 * (from - 1) & 3),
              "the metadata of a sparse multiply must give the lower position of each pair first");
    line.k[i / 2 * 4 + position] = packed.k[from];
  }
  return line;
}

template <class Sum, class T>
void mma(void* sums, const u32* a_upper, const u32* a_lower, const u32* b, u32 word) {
  const Metadata metadata = gather_metadata<T>(word);
  const u32 shown[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1], b[0], b[1], b[2], b[3]};
  const u32(*lanes)[8] = exchange(shown, sizeof shown);
  const auto line = [&](u32 group, u32 word) { return line_in_registers<T>(lanes, group, word, word + 1); };
  const u32 row = lane() / 4, column = lane() % 4 * 2;
  for (u32 half = 0; half < 2; ++half)
    accumulate<Sum, T>(
        (Sum*)sums,
        {unpacked(line(row, 0), metadata.rows[0], half), unpacked(line(row, 2), metadata.rows[1], half)},
        {line(column, 4 + 2 * half), line(column + 1, 4 + 2 * half)});
}

// Row `outer` of the operand that a WGMMA descriptor describes.
template <class T, bool IS_TRANSPOSED> Line<T> operand_line(u64 descriptor, u32 outer) {
  const u32 start = (descriptor & 0x3fff) << 4;
  const u32 leading = (descriptor >> 16 & 0x3fff) << 4;
  const u32 stride = (descriptor >> 32 & 0x3fff) << 4;
  const u32 swizzle = 256 >> (descriptor >> 62);
  Line<T> line;
  if constexpr (IS_TRANSPOSED) {
    const u32 column = start + 2 * outer / swizzle * leading + 2 * outer % swizzle;
    for (int k = 0; k < 16; ++k)
      line.k[k] = *(const T*)shared_bytes_at(column + k / 8 * stride + k % 8 * swizzle, swizzle, 2);
  } else {
    for (int half = 0; half < 2; ++half)
      __builtin_memcpy(
          (u8*)line.k + 16 * half,
          shared_bytes_at(start + outer / 8 * stride + outer % 8 * swizzle + 16 * half, swizzle, 16), 16);
  }
  return line;
}

// One lane stands for its warp, which reads 16 rows of A and all of B. A sparse one reads B for two steps.
template <class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED>
void note_operands(const u64* a, u64 b, u32 steps) {
  if (lane() == 0)
    noting(MULTIPLY_READ, [&] {
      for (u32 row = 0; a && row < 16; ++row)
        operand_line<T, IS_A_TRANSPOSED>(*a, threadIdx.x % 128 / 2 + row);
      for (; steps > 0; --steps, b += IS_B_TRANSPOSED ? 2 * (b >> 32 & 0x3fff) : 2)
        for (u32 n = 0; n < N; ++n) operand_line<T, IS_B_TRANSPOSED>(b, n);
    });
}

inline void clear_sums(void* sums, u32 bytes) {
  self->multiplies.push([=] { __builtin_memset(sums, 0, bytes); });
}

template <class Sum, class T, int N, bool IS_TRANSPOSED>
void multiply_rows(void* sums, const Values<T> (&rows)[2], u64 b) {
  for (int n = lane() % 4 * 2; n < N; n += 8)
    accumulate<Sum, T>((Sum*)sums + n / 8 * 4, rows,
                       {operand_line<T, IS_TRANSPOSED>(b, n), operand_line<T, IS_TRANSPOSED>(b, n + 1)});
}

template <class Sum, class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED>
void wgmma(void* sums, u64 a, u64 b) {
  note_operands<T, N, IS_A_TRANSPOSED, IS_B_TRANSPOSED>(&a, b, 1);
  self->multiplies.push([=] {
    const u32 row = threadIdx.x % 128 / 32 * 16 + lane() / 4;
    const auto line = operand_line<T, IS_A_TRANSPOSED>;
    multiply_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {line(a, row), line(a, row + 8)}, b);
  });
}

template <class Sum, class T, int N, bool, bool IS_B_TRANSPOSED> void wgmma(void* sums, const u32* a, u64 b) {
  note_operands<T, N, false, IS_B_TRANSPOSED>(nullptr, b, 1);
  const u32(*lanes)[8] = exchange(a, 16);
  const Line<T> upper = line_in_registers<T>(lanes, lane() / 4, 0, 2),
                lower = line_in_registers<T>(lanes, lane() / 4, 1, 3);
  self->multiplies.push([=] { multiply_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {upper, lower}, b); });
}

template <class Sum, class T, int N, bool IS_TRANSPOSED>
void multiply_sparse_rows(void* sums, const Line<T> (&rows)[2], Metadata metadata, u64 b) {
  // The second half lies 16 rows or 32 bytes further on, in the units of a descriptor's address.
  for (u32 half = 0; half < 2; ++half, b += IS_TRANSPOSED ? 2 * (b >> 32 & 0x3fff) : 2)
    multiply_rows<Sum, T, N, IS_TRANSPOSED>(
        sums, {unpacked(rows[0], metadata.rows[0], half), unpacked(rows[1], metadata.rows[1], half)}, b);
}

template <class Sum, class T, int N, bool IS_A_TRANSPOSED, bool IS_B_TRANSPOSED>
void wgmma(void* sums, u64 a, u64 b, u32 word) {
  note_operands<T, N, IS_A_TRANSPOSED, IS_B_TRANSPOSED>(&a, b, 2);
  self->multiplies.push([=, metadata = gather_metadata<T>(word)] {
    const u32 row = threadIdx.x % 128 / 32 * 16 + lane() / 4;
    const auto line = operand_line<T, IS_A_TRANSPOSED>;
    multiply_sparse_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {line(a, row), line(a, row + 8)}, metadata, b);
  });
}

template <class Sum, class T, int N, bool, bool IS_B_TRANSPOSED>
void wgmma(void* sums, const u32* a, u64 b, u32 word) {
  note_operands<T, N, false, IS_B_TRANSPOSED>(nullptr, b, 2);
  const Metadata metadata = gather_metadata<T>(word);
  const u32(*lanes)[8] = exchange(a, 16);
  const Line<T> upper = line_in_registers<T>(lanes, lane() / 4, 0, 2),
                lower = line_in_registers<T>(lanes, lane() / 4, 1, 3);
  self->multiplies.push(
      [=] { multiply_sparse_rows<Sum, T, N, IS_B_TRANSPOSED>(sums, {upper, lower}, metadata, b); });
}
}  // namespace model

template <class T> void pin(T&) {}

// The lanes of a warp issue and complete WGMMAs as one.
template <class... A> void wgmma_begin(A&...) { model::meet(model::SYNC_WARP, ~0u); }
inline void wgmma_commit() {
  model::self->multiplies.commit();
  model::note(MULTIPLY_COMMIT);
}
template <int PENDING, class... A> void wgmma_wait(A&...) {
  model::self->multiplies.finish(PENDING);
  model::note(MULTIPLY_WAIT, PENDING);
  model::meet(model::SYNC_WARP, ~0u);
}
}  // namespace croq
