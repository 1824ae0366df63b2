// The int8 GEMM with one row of weights in each lane. int8_gemm.inl explains the scheme.

/// How many vectors of weights share each load of the activations.
inline constexpr std::size_t weight_vectors = lanes == 1 ? 1 : 2;
static_assert(max_kernel_rows % (weight_vectors * lanes) == 0);

/// Multiplies the segment in each lane of the weights by `Rows` rows of activations, and adds the scaled dot products
/// to totals[Rows, weight_vectors].
template <class S, std::size_t Rows>
MXQ_INLINE void add_segment(const U32 (&words)[weight_vectors][S::words], const F32* factors,
                            const ActivationGroup<S, 1>* activations, F32* totals) noexcept {
  I32 dots[Rows][weight_vectors];
  segment_dots(words, activations, dots);
  MXQ_UNROLL
  for (std::size_t i = 0; i < Rows * weight_vectors; ++i) {
    const std::size_t row = i / weight_vectors;
    totals[i] = add_scaled<S>(totals[i], dots[row][i % weight_vectors], splat(activations[row].factors[0]),
                              factors[i % weight_vectors]);
  }
}

/// Byte 0 of row `row` of interleaved codes or scales, whose pieces have `Piece` bytes.
template <std::size_t Piece>
MXQ_INLINE const std::uint8_t* interleaved_row(const std::uint8_t* first, std::ptrdiff_t stride,
                                               std::size_t row) noexcept {
  return first + as_signed(row - row % interleaved_rows) * stride + row % interleaved_rows * Piece;
}

/// Reads the codes and scales of the rows that fill `weight_vectors` vectors. Rows past the end of the tile repeat its
/// last row.
template <class F, class S>
class WeightLanes {
 public:
  static constexpr std::size_t span_words = larger(lanes, S::loaded_words);
  static constexpr std::size_t span_cols = span_words * S::codes_per_word;
  /// The columns that share a factor, and how many columns make_factors covers in one call.
  static constexpr std::size_t block_cols = smaller(F::block_cols, std::size_t{1} << 20);
  static constexpr std::size_t factor_cols = kernel_step * block_cols;

  MXQ_INLINE WeightLanes(const RowTile& tile, std::size_t top) noexcept {
    find_rows(tile.codes, tile.code_stride, top, tile.rows, rows_);
  }

  /// Writes the decode factors from column `col` on, as [blocks, weight_vectors] vectors.
  MXQ_INLINE static void make_factors(const RowTile& tile, std::size_t top, std::size_t col, const F32* globals,
                                      F32* factors) noexcept {
    using Scale = typename F::scale_type;
    const std::uint8_t* scales[weight_vectors * lanes];
    find_rows(tile.scales + col / block_cols * sizeof(Scale), tile.scale_stride, top, tile.rows, scales);
    const std::size_t blocks = smaller(ceil_div(tile.cols - col, block_cols), kernel_step);
    for (std::size_t first = 0; first < blocks; first += lanes) {
      for (std::size_t v = 0; v < weight_vectors; ++v) {
        U32 square[lanes];
        MXQ_UNROLL
        for (std::size_t i = 0; i < lanes; ++i) {
          square[i] = as<U32>(load_lanes(reinterpret_cast<const Scale*>(scales[v * lanes + i]) + first));
        }
        transpose(square);
        MXQ_UNROLL
        for (std::size_t i = 0; i < lanes; ++i) {
          if (first + i >= blocks) continue;
          factors[(first + i) * weight_vectors + v] = lane_factors(PolicyOf<F>{}, square[i], globals[v]);
        }
      }
    }
  }

  /// Loads span_cols columns of the rows of vector `v`, and transposes them into the lane layout.
  MXQ_INLINE void read_span(std::size_t v, std::size_t col, U32 (&words)[span_words]) const noexcept {
    MXQ_UNROLL
    for (std::size_t word = 0; word < span_words; word += lanes) {
      U32 square[lanes];
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        const std::uint8_t* const from =
            rows_[v * lanes + i] + (col + word * S::codes_per_word) * storage_bits<typename S::E> / 8;
        square[i] = load_words<typename S::E>(from, 0);
        if (lanes > 1) prefetch_at(from, 2 * cache_line);  // From the L2 cache, where the tile is by now.
      }
      transpose(square);
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) words[word + i] = square[i];
    }
  }

 private:
  MXQ_INLINE static void find_rows(const std::uint8_t* first, std::ptrdiff_t stride, std::size_t top, std::size_t count,
                                   const std::uint8_t* (&found)[weight_vectors * lanes]) noexcept {
    if (top + weight_vectors * lanes <= count) [[likely]] {
      MXQ_UNROLL
      for (std::size_t i = 0; i < weight_vectors * lanes; ++i) found[i] = first + as_signed(top + i) * stride;
    } else {
      for (std::size_t i = 0; i < weight_vectors * lanes; ++i)
        found[i] = first + as_signed(smaller(top + i, count - 1)) * stride;
    }
  }

  const std::uint8_t* rows_[weight_vectors * lanes];
};

/// Multiplies the rows of `weight_vectors` vectors, from row `top` of the tile, by every activation row, and adds the
/// results to totals[rows, weight_vectors].
template <class F, class S>
MXQ_NOINLINE void accumulate_lanes(const Int8Tile& arguments, std::size_t top, F32* totals) noexcept {
  using Lanes = WeightLanes<F, S>;
  const RowTile& tile = arguments.weights;
  const std::size_t rows = arguments.rows;
  const auto* activations = static_cast<const ActivationGroup<S, 1>*>(arguments.activations);
  WeightPrefetcher ahead = arguments.ahead;
  const Lanes source(tile, top);
  const bool is_interleaved = has_interleaved_form<F> && arguments.is_interleaved;
  F32 globals[weight_vectors];
  for (std::size_t v = 0; v < weight_vectors; ++v) globals[v] = row_globals<F>(tile, top + v * lanes);
  for (std::size_t start = 0; start < tile.cols; start += Lanes::factor_cols) {
    F32 factors[kernel_step * weight_vectors];
    const std::size_t end = smaller(start + Lanes::factor_cols, tile.cols);
    if (!is_interleaved) Lanes::make_factors(tile, top, start, globals, factors);
    for (std::size_t i = 0; is_interleaved && i < ceil_div(end - start, Lanes::block_cols) * weight_vectors; ++i) {
      const std::uint8_t* const scales =
          interleaved_row<1>(tile.scales, tile.scale_stride, top + i % weight_vectors * lanes);
      const U32 bytes =
          as<U32>(load_lanes(scales + (start / Lanes::block_cols + i / weight_vectors) * interleaved_rows));
      factors[i] = lane_factors(PolicyOf<F>{}, bytes, globals[i % weight_vectors]);
    }
    for (std::size_t first = start; first < end; first += Lanes::span_cols) {
      U32 span[weight_vectors][Lanes::span_words];
      for (std::size_t v = 0; v < weight_vectors; ++v) {
        if (!is_interleaved) {
          source.read_span(v, first, span[v]);
          continue;
        }
        const std::uint8_t* const words =
            interleaved_row<4>(tile.codes, tile.code_stride, top + v * lanes) + first / 2 * interleaved_rows;
        const std::size_t last = round_up(end - first, S::cols) / 8 - 1;  // Past it, the last word is read again.
        for (std::size_t i = 0; i < Lanes::span_words; ++i)
          span[v][i] = load<U32>(words + smaller(i, last) * 4 * interleaved_rows);
      }
      for (std::size_t col = 0; col < Lanes::span_cols && first + col < end; col += S::cols, activations += rows) {
        if (lanes > 1) ahead.fetch_far(weight_vectors * lanes * S::cols);
        if (lanes > 1) arguments.output.fetch_far(weight_vectors * lanes * S::cols);
        U32 words[weight_vectors][S::words];
        F32 factor[weight_vectors];
        MXQ_UNROLL
        for (std::size_t v = 0; v < weight_vectors; ++v) {
          MXQ_UNROLL
          for (std::size_t i = 0; i < S::words; ++i) words[v][i] = expand_word<S>(span[v] + col / S::codes_per_word, i);
          factor[v] = factors[(first + col - start) / Lanes::block_cols * weight_vectors + v];
        }
        std::size_t row = 0;
        for (; lanes > 1 && row + 4 <= rows; row += 4) {
          add_segment<S, 4>(words, factor, activations + row, totals + row * weight_vectors);
        }
        for (; row < rows; ++row) add_segment<S, 1>(words, factor, activations + row, totals + row * weight_vectors);
      }
    }
  }
  arguments.ahead = ahead;
}

/// An Int8Kernels::multiply. The activations are ActivationGroups, [segments along K, rows].
template <class F, class S>
void int8_many_rows(const Int8Tile& arguments) noexcept {
  MXQ_ASSERT(arguments.rows <= max_int8_rows);
  for (std::size_t top = 0; top < arguments.weights.rows; top += weight_vectors * lanes) {
    F32 totals[max_int8_rows * weight_vectors];
    for (std::size_t i = 0; i < arguments.rows * weight_vectors; ++i) totals[i] = hidden(F32{});
    accumulate_lanes<F, S>(arguments, top, totals);
    const std::size_t height = smaller(weight_vectors * lanes, arguments.weights.rows - top);
    for (std::size_t v = 0; v * lanes < height; ++v) {
      const U32 kept = load<U32>(leading_ones.words + kernel_step - height + v * lanes);  // Not the repeated rows.
      for (std::size_t row = 0; row < arguments.rows; ++row) {
        float* const target = arguments.accumulators.row(row) + top + v * lanes;
        store(target, add(load<F32>(target), as<F32>(as<U32>(totals[row * weight_vectors + v]) & kept)));
      }
    }
  }
}

template <class F, std::size_t Cols, class S = SegmentLayout<typename F::element_type, Cols, dot_kind>>
inline constexpr auto many_rows_kernels =
    Int8Kernels{.pack = &narrow::pack_activations<S, 1, LaneLayout::rows>,
                .multiply = &int8_many_rows<F, S>,
                .granularity = {.rows = weight_vectors * lanes, .cols = WeightLanes<F, S>::span_cols, .scales = lanes},
                .group_cols = Cols,
                .group_bytes = sizeof(ActivationGroup<S, 1>),
                .prescale = int8_prescale<F>};
