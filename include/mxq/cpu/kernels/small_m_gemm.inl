// The kernels of the small-M GEMM: a few rows of float activations times weights that are decoded in registers. `W` is
// the format of the weights, or their value type if they are not quantized.

template <class W>
constexpr std::size_t weight_bits() noexcept {
  if constexpr (Format<W>) {
    return storage_bits<typename W::element_type>;
  } else {
    return 8 * sizeof(W);
  }
}

/// Whether the rows of the weights may have global scales of their own, which `byte_factors` cannot include.
template <class W>
constexpr bool applies_row_scales() noexcept {
  if constexpr (Format<W>) return has_global_scale<W>;
  return false;
}

/// What the decode factors must be multiplied by, so that load_weights returns prescaled weights.
template <class W>
constexpr float factor_prescale() noexcept {
  if constexpr (Format<W>) {
    return decode_correction<typename W::element_type> * format_prescale<W>;
  } else {
    return 1.0F;
  }
}

/// Decodes the 4 * lanes weights of step `step` of a row. `byte_factors` holds the decode factor of every possible
/// scale byte. The factors multiply the weights and not the partial sums, because a partial sum of unscaled elements
/// could underflow where the true products do not.
template <class W>
MXQ_INLINE void load_weights(const std::uint8_t* codes, const std::uint8_t* scales, std::size_t step,
                             const float* byte_factors, F32 (&quad)[4]) noexcept {
  codes += step * (byte_lanes * weight_bits<W>() / 8);
  if constexpr (Format<W>) {
    using Scale = typename W::scale_type;
    decode_vectors<typename W::element_type, weight_bits<W>()>(codes, quad);
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      const auto scale = load<Scale>(scales + block_index<short_block<W>, byte_lanes>(step, i * lanes) * sizeof(Scale));
      if constexpr (has_byte_scales<W>) {
        quad[i] = multiply_by(quad[i], byte_factors + scale);
      } else {
        const F32 factor = splat(PolicyOf<W>::decode_factor(scale, 1.0F));
        quad[i] = multiply(quad[i], with_correction<typename W::element_type>(factor));
      }
    }
  } else {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) quad[i] = load_lanes(reinterpret_cast<const W*>(codes) + i * lanes);
  }
}

/// Zeroes all but the first `count` values.
MXQ_INLINE void keep_first(std::size_t count, F32 (&quad)[4]) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    quad[i] = as<F32>(as<U32>(quad[i]) & load<U32>(leading_ones.words + kernel_step - count + i * lanes));
  }
}

/// accumulators[Rows, tile.rows] += activations[Rows, tile.cols] * transpose(tile). The activations must be padded with
/// zeros. One step of the activations stays in registers while it is multiplied by `lanes` rows of weights, and the
/// lanes of those rows are summed together at the end. So short rows cost little more per weight than long rows.
template <class W, std::size_t Rows>
void small_m_nt(const RowTile& weights, const float* byte_factors, FloatRows activations, FloatRows accumulators,
                WeightPrefetcher& prefetcher) noexcept {
  const RowTile tile = weights;
  WeightPrefetcher ahead = prefetcher;
  for (std::size_t top = 0; top < tile.rows; top += lanes) {
    const std::size_t height = smaller(lanes, tile.rows - top);
    F32 totals[lanes * Rows];
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes * Rows; ++i) totals[i] = hidden(F32{});
    for (std::size_t step = 0; step * byte_lanes < tile.cols; ++step) {
      const std::size_t count = tile.cols - step * byte_lanes;
      F32 left[Rows][4];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 4 * Rows; ++i) {
        left[i / 4][i % 4] = load<F32>(activations.row(i / 4) + step * byte_lanes + i % 4 * lanes);
      }
      const std::uint8_t* codes = tile.codes + as_signed(top) * tile.code_stride;
      const std::uint8_t* scales = tile.scales + as_signed(top) * tile.scale_stride;
      for (std::size_t row = 0;; codes += tile.code_stride, scales += tile.scale_stride) {
        if (lanes > 1) ahead.fetch_far(byte_lanes);
        F32 quad[4];
        load_weights<W>(codes, scales, step, byte_factors, quad);
        if (count < byte_lanes) [[unlikely]] {
          keep_first(count, quad);
        }
        MXQ_UNROLL
        for (std::size_t m = 0; m < Rows; ++m) {
          F32 total = totals[row * Rows + m];
          if constexpr (lanes == 1) {  // There is only one total, so adding to it four times would wait four times.
            total += hidden(multiply_add(quad[0], left[m][0], quad[1] * left[m][1]) +
                            multiply_add(quad[2], left[m][2], quad[3] * left[m][3]));
          } else {
            MXQ_UNROLL
            for (std::size_t i = 0; i < 4; ++i) total = multiply_add(quad[i], left[m][i], total);
          }
          totals[row * Rows + m] = total;
        }
        if (++row == height) break;
      }
    }
    for (std::size_t i = 0; applies_row_scales<W>() && !tile.global_scales.is_uniform() && i < height * Rows; ++i) {
      totals[i] = multiply(totals[i], splat(*tile.global_scales.address(top + i / Rows)));
    }
    for (std::size_t m = 0; m < Rows; ++m) add_sum_of_each(totals + m, Rows, accumulators.row(m) + top);
  }
  prefetcher = ahead;
}

/// accumulators[Rows, tile.cols] += activations[Rows, tile.rows] * tile, adding one row of the tile after the other.
/// If the rows have global scales of their own, the activations must already be multiplied by those.
template <class W, std::size_t Rows>
void small_m_nn(const RowTile& weights, const float* byte_factors, FloatRows activations, FloatRows accumulators,
                WeightPrefetcher& prefetcher) noexcept {
  // How many of a step's four vectors are taken at once, so that the totals fill at most half of the registers.
  constexpr std::size_t width = 4 * Rows <= vector_registers / 2 ? 4 : 2;
  const RowTile tile = weights;
  WeightPrefetcher ahead = prefetcher;
  for (std::size_t step = 0; step < ceil_div(tile.cols, byte_lanes); ++step) {
    MXQ_UNROLL
    for (std::size_t first = 0; first < 4; first += width) {
      const FloatRows corner = accumulators.from(0, step * byte_lanes + first * lanes);
      F32 totals[Rows * width];
      MXQ_UNROLL
      for (std::size_t i = 0; i < Rows * width; ++i) totals[i] = load<F32>(corner.row(i / width) + i % width * lanes);
      for (std::size_t k = 0; k < tile.rows; ++k) {
        if (lanes > 1 && first == 0) ahead.fetch_far(byte_lanes);
        F32 quad[4];
        load_weights<W>(tile.codes + as_signed(k) * tile.code_stride, tile.scales + as_signed(k) * tile.scale_stride,
                        step, byte_factors, quad);
        MXQ_UNROLL
        for (std::size_t i = 0; i < Rows * width; ++i) {
          totals[i] = multiply_add(quad[first + i % width], splat(activations.row(i / width)[k]), totals[i]);
        }
      }
      MXQ_UNROLL
      for (std::size_t i = 0; i < Rows * width; ++i) store(corner.row(i / width) + i % width * lanes, totals[i]);
    }
  }
  prefetcher = ahead;
}
