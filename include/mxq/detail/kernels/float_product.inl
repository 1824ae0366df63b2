// Products in float.

/// The columns of the right operand that the micro-kernel takes at a time.
inline constexpr std::size_t panel_width = 2 * lanes;

/// sums[rows, Vectors * lanes] += strip[rows, depth] * panel[depth, Vectors * lanes]. The strip and the sums are
/// padded to a multiple of `Group` rows.
template <std::size_t Group, std::size_t Vectors>
void multiply_panel(const float* strip, std::size_t rows, std::size_t depth, const float* panel, std::size_t panel_pitch,
                    float* sums, std::size_t sums_pitch) noexcept {
  // As many rows at a time as leave registers for the operands.
  constexpr std::size_t height = smaller<std::size_t>(Group, lanes == 1 ? 2 : vector_registers * 3 / 8);
  for (std::size_t top = 0; top < rows; top += height, strip += height * strip_depth, sums += height * sums_pitch) {
    for (std::size_t row = 0; row < height; ++row) {
      prefetch(reinterpret_cast<std::uintptr_t>(sums + row * sums_pitch));
      prefetch(reinterpret_cast<std::uintptr_t>(sums + row * sums_pitch + Vectors * lanes - 1));
    }
    F32 totals[height * Vectors] = {};
    for (std::size_t k = 0; k < depth; ++k) {
      MXQ_UNROLL
      for (std::size_t i = 0; i < height * Vectors; ++i) {
        const F32 left = splat(strip[i / Vectors * strip_depth + k]);
        totals[i] = multiply_add(left, load<F32>(panel + k * panel_pitch + i % Vectors * lanes), totals[i]);
      }
    }
    MXQ_UNROLL
    for (std::size_t i = 0; i < height * Vectors; ++i) {
      float* const sum = sums + i / Vectors * sums_pitch + i % Vectors * lanes;
      store(sum, load<F32>(sum) + totals[i]);
    }
  }
}

inline float dot_floats(const float* a, const float* b, std::size_t count) noexcept {
  F32 total{};
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) total = multiply_add(load<F32>(a + i), load<F32>(b + i), total);
  float sum = reduce_sum(total);
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

/// The weight rows that share each load of the activations.
inline constexpr std::size_t dot_rows = lanes == 1 ? 1 : 2;

/// Adds each weight row times `activations` to its sum, decoding in registers. The factors include decode_gain. They
/// multiply the weights and not the partial sums, which could underflow where the true products do not.
template <class E, std::size_t Block>
void dot_codes(const CodeRows& weights, const float* activations, float* sums) noexcept {
  constexpr std::size_t bits = storage_bits<E>;
  const CodeRows w = weights;
  for (std::size_t top = 0; top < w.rows; top += dot_rows) {
    const std::size_t last = smaller(dot_rows, w.rows - top) - 1;  // A missing row repeats the one before.
    const std::uint8_t* codes = w.codes + as_signed(top) * w.stride;
    const float* const factors = w.factors + top * w.factors_per_row;
    F32 totals[dot_rows][2] = {};
    for (std::size_t step = 0; step < w.cols / byte_lanes; ++step, codes += byte_lanes * bits / 8) {
      MXQ_UNROLL
      for (std::size_t row = 0; row < dot_rows; ++row) {
        const std::uint8_t* const packed = codes + as_signed(smaller(row, last)) * w.stride;
        const float* const row_factors = factors + smaller(row, last) * w.factors_per_row;
        if (lanes > 1) prefetch(reinterpret_cast<std::uintptr_t>(packed) + 4 * static_cast<std::uintptr_t>(w.stride));
        MXQ_UNROLL
        for (std::size_t i = 0; i < byte_lanes; i += 2 * lanes) {
          const Pair pair = decode_pair<E, bits>(packed, i);
          const float* const x = activations + step * byte_lanes + i;
          const F32 low = multiply(pair.low, splat(row_factors[block_index<Block, byte_lanes>(step, i)]));
          const F32 high = multiply(pair.high, splat(row_factors[block_index<Block, byte_lanes>(step, i + lanes)]));
          totals[row][0] = multiply_add(low, load<F32>(x), totals[row][0]);
          totals[row][1] = multiply_add(high, load<F32>(x + lanes), totals[row][1]);
        }
      }
    }
    MXQ_UNROLL
    for (std::size_t row = 0; row < dot_rows; ++row) {
      if (row <= last) sums[top + row] += reduce_sum(totals[row][0] + totals[row][1]);
    }
  }
}
