// The scale policies, vectorized. Each step has a generic form that calls the policy for every lane, and so works for
// any kind of scale without a global scale. The overloads for particular kinds give the same bits faster.

/// The global scales of the `lanes` blocks from `first` on.
MXQ_INLINE F32 global_lanes(BlockGlobals globals, std::size_t first) noexcept {
  return globals.each != nullptr ? load<F32>(globals.each + first) : splat(globals.uniform);
}

/// Decodes the E4M3 or UE5M3 code in each lane.
template <class S>
MXQ_INLINE F32 decode_scale_lanes(U32 bytes) noexcept {
  const U32 code = bytes & (0xFFU & ~std::uint32_t{S::sign_mask});
  const U32 normal = (code << (23 - S::mantissa_bits)) + (std::uint32_t{127 - S::bias} << 23);
  const F32 subnormal = multiply(convert<F32>(as<I32>(code)), splat(S::min_subnormal));
  U32 magnitude = if_above(code, 1U << S::mantissa_bits, normal, as<U32>(subnormal));
  magnitude = if_above(code, S::max_code, splat(opaque_bits(quiet_nan_bits)), magnitude);
  return as<F32>(S::sign_mask == 0 ? magnitude : magnitude | (bytes ^ code) << 24);
}

/// Whether a policy for MinifloatScales is the one under a global scale.
template <class Policy>
inline constexpr bool is_two_level = Policy::scaling == Scaling::multiply;

// Choosing scales: choose_lanes writes `lanes` scales, given the bits of each block's amax.

template <class E, class Policy>
MXQ_INLINE void choose_lanes(Policy /*kind*/, U32 amax, ScaleRule rule, F32 /*global*/,
                             typename Policy::Scale* scales) noexcept {
  float maxima[lanes];
  store(maxima, amax);
  for (std::size_t i = 0; i < lanes; ++i) store(scales + i, Policy::template choose<E>(maxima[i], {rule, 1.0F}));
}

template <class E>
MXQ_INLINE void choose_lanes(E8M0Scales /*kind*/, U32 amax, ScaleRule rule, F32 /*global*/,
                             std::uint8_t* scales) noexcept {
  const ScaleThresholds thresholds = scale_thresholds<E>(rule);
  const U32 exponent = (amax + thresholds.carry) >> 23;
  U32 byte = lane_max(exponent, splat(std::uint32_t{E::max_exponent})) - std::uint32_t{E::max_exponent};
  byte = if_above(amax, thresholds.zero_up_to, lane_min(byte, splat(std::uint32_t{E8M0::max_code})), U32{});
  store_lanes(scales, as<F32>(if_above(amax, infinity_bits - 1, splat(std::uint32_t{E8M0::nan_code}), byte)));
}

template <class E, MinifloatScales Policy>
MXQ_INLINE void choose_lanes(Policy /*kind*/, U32 amax, ScaleRule /*rule*/, F32 global,
                             typename Policy::Scale* scales) noexcept {
  using S = typename Policy::Type;
  U32 wanted = magnitudes(divide(as<F32>(amax), splat(E::max)));
  if constexpr (is_two_level<Policy>) {
    wanted = lane_max(magnitudes(divide(as<F32>(wanted), global)), splat(bits_of(S::min_normal)));
    amax = if_above(magnitudes(global), infinity_bits, splat(infinity_bits), amax);
  }
  const U32 code = round_to_codes<S>(lane_min(wanted, splat(bits_of(S::max)))) & 0xFFU;
  store_lanes(scales, as<F32>(if_above(amax, infinity_bits - 1, splat(std::uint32_t{S::nan_code}), code)));
}

template <class E>
MXQ_INLINE void choose_lanes(FloatScales /*kind*/, U32 amax, ScaleRule /*rule*/, F32 /*global*/,
                             float* scales) noexcept {
  const U32 quotient = as<U32>(divide(as<F32>(amax), splat(E::max)));
  const U32 scale = if_above(quotient, 0, quotient, splat(bits_of(1.0F)));
  store(scales, if_above(amax, infinity_bits - 1, splat(opaque_bits(quiet_nan_bits)), scale));
}

/// The arrays are read and written in whole vectors.
template <class E, class Policy>
void choose_scales(const std::uint32_t* maxima, std::size_t blocks, ScaleRule rule, BlockGlobals globals,
                   void* scales) noexcept {
  for (std::size_t first = 0; first < blocks; first += lanes) {
    choose_lanes<E>(Policy{}, load<U32>(maxima + first), rule, global_lanes(globals, first),
                    static_cast<typename Policy::Scale*>(scales) + first);
  }
}

// Computing factors: factor_vectors turns 4 * lanes scales into their encode factors or their decode factors.

enum class FactorUse { encode, decode };

template <FactorUse U, class Policy>
MXQ_INLINE void factor_vectors(Policy /*kind*/, const typename Policy::Scale* scales, BlockGlobals /*globals*/,
                               F32 (&vectors)[4]) noexcept {
  float factors[byte_lanes];
  for (std::size_t i = 0; i < byte_lanes; ++i) {
    const auto scale = load<typename Policy::Scale>(scales + i);
    factors[i] = U == FactorUse::encode ? Policy::encode_factor(scale, 1.0F) : Policy::decode_factor(scale, 1.0F);
  }
  std::memcpy(vectors, factors, sizeof(factors));
}

/// finite_quotient in each lane.
MXQ_INLINE F32 finite_quotients(F32 a, F32 b) noexcept {
  const F32 quotient = divide(a, b);
  return select(magnitudes(quotient) == splat(opaque_bits(infinity_bits)), as<F32>(as<U32>(quotient) - 1U), quotient);
}

/// Returns the powers of two whose float bits are `bits`, where 0 means 2^-127. A lane whose scale `byte` is the NaN
/// code gets NaN.
MXQ_INLINE F32 power_of_two_factors(U32 byte, U32 bits) noexcept {
  constexpr std::uint32_t smallest = bits_of(mxq::decode<E8M0>(0));
  return as<F32>(if_above(byte, E8M0::max_code, splat(opaque_bits(quiet_nan_bits)), lane_max(bits, splat(smallest))));
}

template <FactorUse U>
MXQ_INLINE void factor_vectors(E8M0Scales /*kind*/, const std::uint8_t* scales, BlockGlobals /*globals*/,
                               F32 (&vectors)[4]) noexcept requires(U == FactorUse::encode) {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    const U32 byte = as<U32>(load_lanes(scales + i * lanes));
    vectors[i] = power_of_two_factors(byte, (2U * E8M0::bias - byte) << 23);
  }
}

template <FactorUse U, MinifloatScales Policy>
MXQ_INLINE void factor_vectors(Policy /*kind*/, const typename Policy::Scale* scales, BlockGlobals globals,
                               F32 (&vectors)[4]) noexcept {
  using S = typename Policy::Type;
  if constexpr (Element<S>) decode_vectors<S, 8>(scales, vectors);
  F32 reciprocal{};
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    F32& factor = vectors[i];
    if constexpr (Element<S>) {
      factor = with_correction<S>(factor);
    } else {
      factor = decode_scale_lanes<S>(as<U32>(load_lanes(scales + i * lanes)));
    }
    if constexpr (!is_two_level<Policy>) {
      if (U == FactorUse::encode)
        factor = as<F32>(if_above(magnitudes(factor), 0, as<U32>(factor), splat(opaque_bits(quiet_nan_bits))));
    } else if constexpr (U == FactorUse::decode) {
      factor = multiply(factor, global_lanes(globals, i * lanes));
    } else {
      if (i == 0 || globals.each != nullptr) reciprocal = divide(splat(1.0F), global_lanes(globals, i * lanes));
      factor = finite_quotients(reciprocal, factor);
    }
  }
}

template <FactorUse U>
MXQ_INLINE void factor_vectors(FloatScales /*kind*/, const float* scales, BlockGlobals /*globals*/,
                               F32 (&vectors)[4]) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    U32 bits = load<U32>(scales + i * lanes);
    if constexpr (U == FactorUse::encode) bits = if_above(bits & magnitude_mask, 0, bits, bits + 1U);
    vectors[i] = as<F32>(bits);
  }
}

template <class Policy>
MXQ_INLINE void prescaled_factor_vectors(Policy kind, const typename Policy::Scale* scales, BlockGlobals globals,
                                         float prescale, F32 (&vectors)[4]) noexcept {
  factor_vectors<FactorUse::decode>(kind, scales, globals, vectors);
  MXQ_UNROLL
  for (F32& factor : vectors) factor = multiply(factor, splat(prescale));
}

/// Adds exponents instead of multiplying, since the smallest factor would be a subnormal float before the prescale.
MXQ_INLINE void prescaled_factor_vectors(E8M0Scales /*kind*/, const std::uint8_t* scales, BlockGlobals /*globals*/,
                                         float prescale, F32 (&vectors)[4]) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    const U32 byte = as<U32>(load_lanes(scales + i * lanes));
    vectors[i] =
        power_of_two_factors(byte, lane_min((byte << 23) + (bits_of(prescale) - bits_of(1.0F)), splat(infinity_bits)));
  }
}

/// Computes the factors that encode_values takes. The arrays are read and written up to a multiple of kernel_step.
/// Returns true if a factor is NaN or negative, which may also be a factor past `count`.
template <class Policy>
bool encode_factors(const void* scales, std::size_t count, BlockGlobals globals, float* factors) noexcept {
  U32 largest{};  // Compared as unsigned bits, both NaN and negative floats are above infinity.
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    F32 vectors[4];
    factor_vectors<FactorUse::encode>(Policy{}, static_cast<const typename Policy::Scale*>(scales) + first,
                                      globals.from(first), vectors);
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      store(factors + first + i * lanes, vectors[i]);
      largest = lane_max(largest, as<U32>(vectors[i]));
    }
  }
  return reduce_max(largest) > infinity_bits;
}

/// Computes the decode factors of `count` scales, times `prescale`, which is a power of two and at least 1. The arrays
/// are read and written up to a multiple of kernel_step. Returns true if all factors are finite, including those past
/// `count`.
template <class Policy>
bool decode_factors(const void* scales, std::size_t count, BlockGlobals globals, float prescale,
                    float* factors) noexcept {
  U32 largest{};
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    F32 vectors[4];
    prescaled_factor_vectors(Policy{}, static_cast<const typename Policy::Scale*>(scales) + first, globals.from(first),
                             prescale, vectors);
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      store(factors + first + i * lanes, vectors[i]);
      largest = lane_max(largest, magnitudes(vectors[i]));
    }
  }
  return reduce_max(largest) < infinity_bits;
}

// Factors for the int8 GEMM: lane_factors decodes the bits of the scale in each lane and multiplies it by
// lane_factor_prescale. That keeps an E8M0 factor from being subnormal. It makes a float scale infinite if a weight
// under that scale could decode to infinity, so that the output is recomputed from the decoded weights.

template <class Policy>
inline constexpr float lane_factor_prescale = Policy::is_power_of_two
                                                  ? 2.0F
                                                  : (std::is_base_of_v<FloatScales, Policy> ? 128.0F : 1.0F);

MXQ_INLINE F32 lane_factors(E8M0Scales /*kind*/, U32 bytes, F32 /*global*/) noexcept {
  return as<F32>(lane_min((bytes + 1U) << 23, splat(opaque_bits(quiet_nan_bits))));
}

MXQ_INLINE F32 lane_factors(FloatScales /*kind*/, U32 bits, F32 /*global*/) noexcept {
  return multiply(as<F32>(bits), splat(lane_factor_prescale<FloatScales>));
}

template <MinifloatScales Policy>
MXQ_INLINE F32 lane_factors(Policy /*kind*/, U32 bytes, F32 global) noexcept {
  const F32 scales = decode_scale_lanes<typename Policy::Type>(bytes);
  return is_two_level<Policy> ? multiply(scales, global) : scales;
}
