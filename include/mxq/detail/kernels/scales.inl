// Largest magnitudes, the scales that follow from them (scale.hpp, a vector at a time), and their values.

/// The bits of the largest magnitude among `count` values; a NaN's if there is one.
inline std::uint32_t largest_magnitude(const float* values, std::size_t count, Lookahead& lookahead) noexcept {
  Lookahead ahead = lookahead;
  U32 largest[4] = {};
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    ahead.fetch<byte_lanes>();
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i)
      largest[i] = lane_max(largest[i], magnitudes(load<F32>(values + first + i * lanes)));
  }
  lookahead = ahead;
  return reduce_max(lane_max(lane_max(largest[0], largest[1]), lane_max(largest[2], largest[3])));
}

/// The same for each of `blocks` blocks. It fills `maxima` up to a whole vector.
template <std::size_t Block>
void block_maxima(const float* values, std::size_t blocks, std::uint32_t* maxima) noexcept {
  for (std::size_t first = 0; first < blocks; first += lanes) {
    U32 largest[lanes];
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; ++i) {
      const float* const block = values + smaller(first + i, blocks - 1) * Block;
      largest[i] = magnitudes(load<F32>(block));
      for (std::size_t j = lanes; j < Block; j += lanes)
        largest[i] = lane_max(largest[i], magnitudes(load<F32>(block + j)));
    }
    store(maxima + first, max_of_each(largest));
  }
}

/// 2^(byte - 127) for bytes up to 254.
MXQ_INLINE F32 e8m0_values(U32 bytes) noexcept { return as<F32>(lane_max(bytes << 23, splat(1U << 22))); }

/// Turns the maxima of `blocks` blocks into scales, and into the factors that encode_values takes. Arrays are read and
/// written up to a whole vector. Returns whether any scale is NaN.
template <class E, ScaleKind Kind>
bool choose_scales(const std::uint32_t* maxima, std::size_t blocks, const ScaleSettings& settings, void* scales,
                   float* factors) noexcept {
  const ScaleSettings local = settings;
  U32 largest{};
  for (std::size_t first = 0; first < blocks; first += lanes) {
    U32 amax = load<U32>(maxima + first);
    if constexpr (Kind == ScaleKind::e8m0) {
      const U32 exponent = (amax + local.thresholds.carry) >> 23;
      U32 byte = lane_max(exponent, splat(std::uint32_t{E::max_exponent})) - std::uint32_t{E::max_exponent};
      byte = if_above(amax, local.thresholds.zero_up_to, lane_min(byte, splat(254U)), U32{});
      store(factors + first, e8m0_values(254U - byte));
      byte = if_above(amax, infinity_bits - 1, splat(255U), byte);
      store_lanes(static_cast<std::uint8_t*>(scales) + first, as<F32>(byte));
    } else if constexpr (Kind == ScaleKind::e4m3) {
      const F32 global = splat(local.global_scale);
      if (is_nan(local.global_scale)) amax = splat(infinity_bits);
      const U32 wanted = magnitudes(divide(divide(as<F32>(amax), splat(E::max)), global));
      const U32 clamped = lane_min(lane_max(wanted, splat(bits_of(E4M3::min_normal))), splat(bits_of(E4M3::max)));
      const U32 code = round_to_codes<E4M3>(clamped) & 0xFFU;
      const F32 value = as<F32>((code << (23 - E4M3::mantissa_bits)) + ((127U - E4M3::bias) << 23));
      store(factors + first, divide(divide(splat(1.0F), global), value));
      store_lanes(static_cast<std::uint8_t*>(scales) + first,
                  as<F32>(if_above(amax, infinity_bits - 1, splat(std::uint32_t{E4M3::nan_code}), code)));
    } else {
      U32 scale = as<U32>(divide(as<F32>(amax), splat(E::max)));
      scale = if_above(amax, infinity_bits - 1, splat(quiet_nan_bits), if_above(scale, 0, scale, splat(bits_of(1.0F))));
      store(factors + first, scale);
      store(static_cast<float*>(scales) + first, scale);
    }
    largest = lane_max(largest, amax);
  }
  return reduce_max(largest) >= infinity_bits;
}

/// The values of `count` scales times `gain`. Arrays are read and written up to a multiple of kernel_step.
template <ScaleKind Kind>
void scale_factors(const void* scales, std::size_t count, float global_scale, float gain, float* factors) noexcept {
  const auto* const bytes = static_cast<const std::uint8_t*>(scales);
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    F32 quad[4];
    if constexpr (Kind == ScaleKind::e4m3) decode_quad<E4M3, 8>(bytes + first, quad);
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t at = first + i * lanes;
      if constexpr (Kind == ScaleKind::e8m0) {
        const U32 byte = as<U32>(load_lanes(bytes + at));
        quad[i] = as<F32>(if_above(byte, E8M0::max_code, splat(quiet_nan_bits), as<U32>(e8m0_values(byte))));
      } else if constexpr (Kind == ScaleKind::e4m3) {
        quad[i] = multiply(with_gain<E4M3>(quad[i]), splat(global_scale));
      } else {
        quad[i] = load<F32>(bytes + at * sizeof(float));
      }
      store(factors + at, multiply(quad[i], splat(gain)));
    }
  }
}
