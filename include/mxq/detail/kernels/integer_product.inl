// Products of int8 activations and weights that are small integers, made unsigned by an offset.
//
// Each lane is one row of weights, so a segment's sums meet their scales as whole vectors, and nothing is ever added
// across lanes. The weights get there by transposing, a span of each row at a time, and then meet every row of
// activations, which are broadcast.

inline constexpr std::size_t weight_vectors = lanes == 1 ? 1 : 2;

/// The rows of weights that are taken at a time.
inline constexpr std::size_t weight_rows = weight_vectors * lanes;
static_assert(max_reach_rows % weight_rows == 0);

/// A cache line, so that rows which compete for one set of the cache are still read only once.
inline constexpr std::size_t span_words = cache_line / 4;

template <class F>
using SegmentsOf = Segments<F, max_multiplied_byte>;

/// Swaps the bits of `mask` with those `Shift` places above them.
template <int Shift>
MXQ_INLINE U64 swap_bits(U64 bits, unsigned long long mask) noexcept {
  const U64 difference = (bits ^ bits >> Shift) & mask;
  return bits ^ difference ^ difference << Shift;
}

/// Arranges `blocks` blocks of 32 activations of one row. Its segments come to lie `stride` apart.
template <class S>
void pack_activations(const std::uint8_t* codes, const float* factors, std::size_t blocks, void* first_segment,
                      std::size_t stride) noexcept {
  constexpr unsigned long long even_bytes = 0x00FF00FF00FF00FF;
  constexpr unsigned long long sign_bits = 0x8080808080808080;
  constexpr std::size_t eights = S::cols / 8;
  auto* segment = static_cast<typename S::Activations*>(first_segment);
  for (std::size_t block = 0; block < blocks; ++block) {
    std::uint64_t items[2][4];
    std::uint64_t pair_sums[4];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; i += sizeof(U64) / 8) {
      U64 bytes = load<U64>(codes + 32 * block + 8 * i);
      if constexpr (S::codes_per_word == 8) {
        // The even ones of every eight, then the odd ones.
        bytes = swap_bits<16>(swap_bits<8>(bytes, 0x0000FF000000FF00), 0x00000000FFFF0000);
      }
      const U64 pairs[2] = {(bytes ^ sign_bits) & even_bytes, (bytes ^ sign_bits) >> 8 & even_bytes};
      store(pair_sums + i, pairs[0] + pairs[1]);
      if constexpr (S::items == Items::halves) {
        // Takes 128 from each half without a borrow.
        store(items[0] + i, (pairs[0] + 0x7F807F807F807F80) ^ 0x8000800080008000);
        store(items[1] + i, (pairs[1] + 0x7F807F807F807F80) ^ 0x8000800080008000);
      } else {
        store(items[0] + i, bytes);
      }
    }
    MXQ_UNROLL
    for (std::size_t first = 0; first < 4; first += eights, segment += stride) {
      std::memcpy(segment->items, items[0] + first, S::cols);
      if constexpr (S::items == Items::halves) std::memcpy(segment->items + 4, items[1] + first, S::cols);
      std::uint64_t sums = 0;
      MXQ_UNROLL
      for (std::size_t i = 0; i < eights; ++i) sums += pair_sums[first + i];
      const auto halves = static_cast<std::uint32_t>(sums + (sums >> 32));
      constexpr std::uint32_t offset = unsigned_codes<typename S::E>.offset;
      const std::uint32_t low = offset * (std::uint32_t{64 * S::cols} - (halves & 0xFFFFU));
      const std::uint32_t high = offset * (std::uint32_t{64 * S::cols} - (halves >> 16));
      segment->correction = S::sums_halves ? (low & 0xFFFFU) | high << 16 : low + high;
      segment->factor = factors[block];
    }
  }
}

/// A segment's weights as unsigned items, from its words as they were loaded.
template <class S, class E = typename S::E>
MXQ_INLINE void expand_segment(const U32* loaded, U32 (&words)[S::words]) noexcept {
  static_assert(S::items == Items::bytes || S::codes_per_word == 4);
  MXQ_UNROLL
  for (std::size_t i = 0; i < S::cols / 4; ++i) {
    if constexpr (E::is_integer) {
      words[i] = loaded[i] ^ 0x80808080U;
    } else if constexpr (S::codes_per_word == 8) {
      words[i] = lookup_bytes<4>(unsigned_codes<E>.table, loaded[i / 2] >> i % 2 * 4);
    } else {
      words[i] = lookup_bytes<6>(unsigned_codes<E>.table, loaded[i]);
    }
    if constexpr (S::items == Items::halves) {
      words[i + 4] = words[i] >> 8 & 0x00FF00FFU;
      words[i] &= 0x00FF00FFU;
    }
  }
}

/// Adds a segment of the weights times that of `Rows` rows of activations to their totals.
template <class S, std::size_t Rows>
MXQ_INLINE void add_segment(const U32 (&words)[weight_vectors][S::words], const F32 (&factors)[weight_vectors],
                            const typename S::Activations* activations, F32 (*totals)[weight_vectors]) noexcept {
  I32 partial[Rows * weight_vectors];
  MXQ_UNROLL
  for (std::size_t word = 0; word < S::words; ++word) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < Rows * weight_vectors; ++i) {
      const typename S::Activations& row = activations[i / weight_vectors];
      if (word == 0) partial[i] = as<I32>(splat(row.correction));
      partial[i] = add_products<S::items>(partial[i], words[i % weight_vectors][word], splat(row.items[word]));
    }
  }
  MXQ_UNROLL
  for (std::size_t i = 0; i < Rows * weight_vectors; ++i) {
    const typename S::Activations& row = activations[i / weight_vectors];
    const F32 sum = convert<F32>(end_products<S::items>(partial[i]));
    // In this order a zero block gives zero. The product of the factors could be subnormal.
    F32& total = totals[i / weight_vectors][i % weight_vectors];
    total = multiply_add(multiply(sum, splat(row.factor)), factors[i % weight_vectors], total);
  }
}

/// Up to `span_words` words of codes of each of `weight_rows` rows, and their scales, with a row in each lane.
template <class F>
struct Span {
  using S = SegmentsOf<F>;
  static constexpr std::size_t bits = storage_bits<typename F::element_type>;
  static constexpr std::size_t cols = span_words * S::codes_per_word;
  static constexpr std::size_t vector_cols = lanes * S::codes_per_word;
  static constexpr std::size_t scale_count = cols / F::block_cols;
  static constexpr std::size_t scales_per_word = smaller<std::size_t>(scale_count, 4);

  U32 words[weight_vectors][span_words];
  std::uint32_t scale_words[scale_count / scales_per_word][weight_rows];

  /// Loads `count` columns from `first` on.
  MXQ_INLINE void read(const std::uint8_t* const* codes, const std::uint8_t* const* scales, std::size_t first,
                       std::size_t count) noexcept {
    for (std::size_t word = 0; word * scales_per_word * F::block_cols < count; ++word) {
      MXQ_UNROLL
      for (std::size_t row = 0; row < weight_rows; ++row) {
        std::uint32_t bytes = 0;
        std::memcpy(&bytes, scales[row] + first / F::block_cols + word * scales_per_word, scales_per_word);
        scale_words[word][row] = bytes;
      }
    }
    for (std::size_t v = 0; v < weight_vectors; ++v) {
      for (std::size_t col = 0; col < count; col += vector_cols) {
        U32 square[lanes];
        MXQ_UNROLL
        for (std::size_t i = 0; i < lanes; ++i) {
          square[i] = load_codes<bits == 6 ? 6 : 8>(codes[v * lanes + i] + (first + col) * bits / 8);
        }
        transpose(square);
        MXQ_UNROLL
        for (std::size_t i = 0; i < lanes; ++i) words[v][col / S::codes_per_word + i] = square[i];
      }
    }
  }

  /// The scales of column `col` for vector `v`, in the low bytes of the lanes.
  [[nodiscard]] MXQ_INLINE U32 scales_at(std::size_t v, std::size_t col) const noexcept {
    const std::size_t block = col / F::block_cols;
    const auto shift = static_cast<std::uint32_t>(block % scales_per_word * 8);
    return load<U32>(scale_words[block / scales_per_word] + v * lanes) >> shift & 0xFFU;
  }
};

/// sums[rows, band.rows] += activations * transpose(band), in units of the element and times lane_factor_gain. The
/// activations are [segments, rows].
template <class F>
void multiply_integers(const WeightBand& weights, const void* packed, std::size_t rows, FloatRows sums,
                       Lookahead& lookahead) noexcept {
  using S = SegmentsOf<F>;
  MXQ_ASSERT(rows <= max_integer_rows);
  const WeightBand band = weights;
  Lookahead ahead = lookahead;
  for (std::size_t top = 0; top < band.rows; top += weight_rows) {
    const std::uint8_t* codes[weight_rows];
    const std::uint8_t* scales[weight_rows];
    for (std::size_t i = 0; i < weight_rows; ++i) {
      const std::ptrdiff_t row = as_signed(smaller(top + i, band.rows - 1));
      codes[i] = band.codes + row * band.code_stride;
      scales[i] = band.scales + row * band.scale_stride;
    }
    F32 totals[max_integer_rows][weight_vectors];
    std::memset(totals, 0, rows * sizeof(totals[0]));
    const auto* activations = static_cast<const typename S::Activations*>(packed);

    for (std::size_t first = 0; first < band.cols; first += Span<F>::cols) {
      const std::size_t count = smaller(Span<F>::cols, band.cols - first);
      Span<F> span;
      span.read(codes, scales, first, count);
      for (std::size_t col = 0; col < count; col += S::cols, activations += rows) {
        ahead.fetch(weight_rows * S::cols);
        U32 words[weight_vectors][S::words];
        F32 factors[weight_vectors];
        MXQ_UNROLL
        for (std::size_t v = 0; v < weight_vectors; ++v) {
          expand_segment<S>(span.words[v] + col / S::codes_per_word, words[v]);
          factors[v] = lane_factors(PolicyOf<F>{}, span.scales_at(v, col), band.global_scale);
        }
        std::size_t row = 0;
        for (; lanes > 1 && row + 4 <= rows; row += 4) add_segment<S, 4>(words, factors, activations + row, totals + row);
        for (; row < rows; ++row) add_segment<S, 1>(words, factors, activations + row, totals + row);
      }
    }

    // The lanes past the band's last row repeat it, and are left out.
    const std::size_t height = smaller(weight_rows, band.rows - top);
    for (std::size_t v = 0; v * lanes < height; ++v) {
      const U32 kept = load<U32>(leading_ones.words + kernel_step - height + v * lanes);
      for (std::size_t row = 0; row < rows; ++row) {
        float* const sum = sums.row(row) + top + v * lanes;
        store(sum, add(load<F32>(sum), as<F32>(as<U32>(totals[row][v]) & kept)));
      }
    }
  }
  lookahead = ahead;
}
