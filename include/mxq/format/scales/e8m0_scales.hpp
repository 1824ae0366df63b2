// The scales of MX formats: a power of two per block.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../base/float_bits.hpp"
#include "../element.hpp"
#include "scale_policy.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A scale rule as two integers, so that kernels need no branch on it.
struct ScaleThresholds {
  std::uint32_t carry;       ///< Added to amax's bits, it carries into the exponent exactly when the rule rounds up.
  std::uint32_t zero_up_to;  ///< If the bits of amax are at most this, the scale byte is 0.
};

template <Element E>
MXQ_DEVICE constexpr ScaleThresholds scale_thresholds(ScaleRule rule) noexcept {
  constexpr std::uint32_t max_fraction = bits_of(E::max) & fraction_mask;
  // torchao and TransformerEngine compute rceil from the float quotient amax / max. For this one amax, that quotient
  // rounds down to 2^-127 and they give the scale byte 0. mxq does the same, so that the bytes are identical.
  constexpr std::uint32_t rceil_exception = (std::uint32_t{E::max_exponent} << 23) + max_fraction + 1;
  constexpr std::uint32_t half_step = 1U << (22 - E::mantissa_bits);
  switch (rule) {
    case ScaleRule::ceil: return {fraction_mask, fraction_mask};
    case ScaleRule::even: return {half_step, fraction_mask};
    // A tie above E4M3's largest significand, 1.75, rounds back down to it.
    case ScaleRule::mx_v1_1: return {std::is_same_v<E, E4M3> ? 3 * half_step - 1 : half_step, fraction_mask};
    case ScaleRule::rceil: return {fraction_mask - max_fraction, larger(rceil_exception, 0U + fraction_mask)};
    case ScaleRule::floor: break;
  }
  return {0, fraction_mask};
}

template <>
struct ScalePolicy<ScaleKind::e8m0> {
  using Scale = std::uint8_t;
  static constexpr Scaling scaling = Scaling::multiply;
  static constexpr bool takes_rule = true;
  static constexpr bool is_power_of_two = true;

  template <Element E>
  MXQ_DEVICE static constexpr Scale choose(float amax, ScaleSettings settings) noexcept {
    const ScaleThresholds thresholds = scale_thresholds<E>(settings.rule);
    const std::uint32_t bits = magnitude_bits(amax);
    if (bits >= infinity_bits) return E8M0::nan_code;
    if (bits <= thresholds.zero_up_to) return 0;
    const int byte = static_cast<int>((bits + thresholds.carry) >> 23) - E::max_exponent;
    return static_cast<Scale>(smaller<int>(larger(byte, 0), E8M0::max_code));
  }

  /// The reciprocal of the scale. For the NaN code, the subtraction wraps around to the NaN code again.
  MXQ_DEVICE static constexpr float encode_factor(Scale scale, float /*global_scale*/) noexcept {
    return mxq::decode<E8M0>(static_cast<Scale>(2 * E8M0::bias - scale));
  }

  MXQ_DEVICE static constexpr float decode_factor(Scale scale, float /*global_scale*/) noexcept {
    return mxq::decode<E8M0>(scale);
  }
};

using E8M0Scales = ScalePolicy<ScaleKind::e8m0>;

}  // namespace mxq::detail::inline MXQ_ABI
