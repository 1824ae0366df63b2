// Products in float.

/// The columns of the right operand that the micro-kernel takes at a time.
inline constexpr std::size_t panel_width = 2 * lanes;
static_assert(max_panel_width % panel_width == 0);

/// sums[rows, Vectors * lanes] += strip[rows, depth] * panel[depth, Vectors * lanes]. The strip and the sums are
/// padded to a multiple of `Group` rows.
template <std::size_t Group, std::size_t Vectors>
void multiply_panel(const float* strip, std::size_t rows, std::size_t depth, const float* panel,
                    std::size_t panel_pitch, float* sums, std::size_t sums_pitch) noexcept {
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

/// The streams that share each load of the activations.
inline constexpr std::size_t joint_streams = lanes == 1 ? 1 : row_streams;

/// Adds up the lanes of `totals`, for one row of the streams from `first` on.
MXQ_INLINE void add_totals(const CodeRows& weights, std::size_t first, std::size_t row,
                           const F32 (&totals)[joint_streams], float* sums) noexcept {
  MXQ_UNROLL
  for (std::size_t s = 0; s < joint_streams; ++s) {
    const std::size_t place = weights.places[first + s];
    if (place != CodeRows::nowhere) sums[place + row] += reduce_sum(totals[s]);
  }
}

/// Adds each weight row times `activations` to its sum, decoding in registers. The factors include decode_gain. They
/// multiply the weights and not the partial sums, which could underflow where the true products do not.
template <class E, std::size_t Block>
void dot_codes(const CodeRows& weights, const float* activations, float* sums) noexcept {
  constexpr std::size_t bits = storage_bits<E>;
  for (std::size_t job = 0; job < weights.rows * (row_streams / joint_streams); ++job) {
    const std::size_t row = job / (row_streams / joint_streams);
    const std::size_t first = job % (row_streams / joint_streams);
    F32 totals[joint_streams] = {};
    for (std::size_t step = 0; step < weights.cols / byte_lanes; ++step) {
      MXQ_UNROLL
      for (std::size_t s = 0; s < joint_streams; ++s) {
        const std::uint8_t* const packed =
            weights.codes[first + s] + as_signed(row) * weights.stride + step * (byte_lanes * bits / 8);
        const float* const factors = weights.factors[first + s] + row * weights.factors_per_row;
        if (lanes > 1) prefetch(reinterpret_cast<std::uintptr_t>(packed) + stream_lookahead);
        F32 quad[4];
        decode_quad<E, bits>(packed, quad);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) {
          const F32 weight = multiply_by(quad[i], factors + block_index<Block, byte_lanes>(step, i * lanes));
          totals[s] = multiply_add(weight, load<F32>(activations + step * byte_lanes + i * lanes), totals[s]);
        }
      }
    }
    add_totals(weights, first, row, totals, sums);
  }
}
