// The micro-kernel of the packed GEMM, and the element-wise kernels that all GEMM methods share.

/// The columns of the right operand that the micro-kernel takes at a time. Without vectors, eight give the
/// compiler a loop that it can vectorize by itself.
inline constexpr std::size_t panel_width = lanes == 1 ? 8 : 2 * lanes;
static_assert(max_panel_width % panel_width == 0);

/// accumulators[rows, width] += micro_panel[rows, k_count] * panel[k_count, width], for a width of one or two `Halves`
/// of a panel. The micro-panel
/// and the accumulators must be padded to a multiple of `Group` rows.
template <std::size_t Group, std::size_t Halves, std::size_t MicroPanelPitch = micro_panel_k>
void packed_micro_kernel(const float* micro_panel, std::size_t rows, std::size_t k_count, const float* panel,
                         std::size_t panel_pitch, float* accumulators, std::size_t accumulator_pitch) noexcept {
  constexpr std::size_t vectors = Halves * panel_width / 2 / lanes;
  // The totals take at most three quarters of the registers, which leaves the rest for the operands.
  constexpr std::size_t height = smaller<std::size_t>(Group, lanes == 1 ? 4 : vector_registers * 3 / 8);
  for (std::size_t top = 0; top < rows;
       top += height, micro_panel += height * MicroPanelPitch, accumulators += height * accumulator_pitch) {
    for (std::size_t row = 0; row < height; ++row) {
      prefetch(reinterpret_cast<std::uintptr_t>(accumulators + row * accumulator_pitch));
      prefetch(reinterpret_cast<std::uintptr_t>(accumulators + row * accumulator_pitch + vectors * lanes - 1));
    }
    F32 totals[height * vectors] = {};
    for (std::size_t k = 0; k < k_count; ++k) {
      MXQ_UNROLL
      for (std::size_t i = 0; i < height * vectors; ++i) {
        const F32 left = splat(micro_panel[i / vectors * MicroPanelPitch + k]);
        totals[i] = multiply_add(left, load<F32>(panel + k * panel_pitch + i % vectors * lanes), totals[i]);
      }
    }
    MXQ_UNROLL
    for (std::size_t i = 0; i < height * vectors; ++i) {
      float* const sum = accumulators + i / vectors * accumulator_pitch + i % vectors * lanes;
      store(sum, load<F32>(sum) + totals[i]);
    }
  }
}

/// Multiplies `count` values by value_prescale without giving the multiplier a subnormal operand. A subnormal float is
/// its fraction bits, as an integer, times 2^-149, so its result is that integer times 2^-126.
inline void prescale_values(float* values, std::size_t count) noexcept {
  for (std::size_t i = 0; i < count; i += lanes) {
    const U32 bits = load<U32>(values + i);
    const U32 magnitude = bits & magnitude_mask;
    const U32 normal = if_above(magnitude, fraction_mask, bits, U32{});
    const U32 subnormal = as<U32>(multiply(convert<F32>(as<I32>((bits - normal) & fraction_mask)), splat(0x1p-126F)));
    store(values + i, as<U32>(multiply(as<F32>(normal), splat(value_prescale))) | subnormal | (bits & sign_bit));
  }
}

/// Multiplies `count` values by `factor`, and returns whether all results are finite.
inline bool scale_values(float* values, std::size_t count, float factor) noexcept {
  U32 largest{};
  for (std::size_t i = 0; i < count; i += lanes) {
    const F32 scaled = multiply(load<F32>(values + i), splat(factor));
    store(values + i, scaled);
    largest = lane_max(largest, magnitudes(scaled));
  }
  return reduce_max(largest) < infinity_bits;
}

inline void add_values(const float* addends, std::size_t count, float* values) noexcept {
  for (std::size_t i = 0; i < count; i += lanes) store(values + i, add(load<F32>(values + i), load<F32>(addends + i)));
}

/// accumulators += values * weight, for `count` values. Skips the values that are not finite, and returns whether all
/// were finite.
inline bool add_weighted(const float* values, std::size_t count, float weight, float* accumulators) noexcept {
  U32 largest{};
  for (std::size_t i = 0; i < count; i += lanes) {
    const F32 value = load<F32>(values + i);
    const F32 finite = as<F32>(if_above(magnitudes(value), infinity_bits - 1, U32{}, as<U32>(value)));
    store(accumulators + i, canonical(multiply_add(finite, splat(weight), load<F32>(accumulators + i))));
    largest = lane_max(largest, magnitudes(value));
  }
  return reduce_max(largest) < infinity_bits;
}
