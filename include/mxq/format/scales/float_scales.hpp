// The scales of amax-scaled FP8 and int8: a float per block.
#pragma once

#include <cstdint>

#include "../../base/exact.hpp"
#include "../../base/float_bits.hpp"
#include "../element.hpp"
#include "scale_policy.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <>
struct ScalePolicy<ScaleKind::float32> {
  using Scale = float;
  static constexpr Scaling scaling = Scaling::divide;
  static constexpr bool takes_rule = false;
  static constexpr bool is_power_of_two = false;

  template <Element E>
  MXQ_DEVICE static constexpr Scale choose(float amax, ScaleSettings /*settings*/) noexcept {
    if (!is_finite(amax)) return float_of(quiet_nan_bits);
    const std::uint32_t bits = magnitude_bits(exact_divide(amax, E::max));
    return bits == 0 ? 1.0F : float_of(bits);
  }

  /// A zero scale counts as the smallest float of its sign.
  MXQ_DEVICE static constexpr float encode_factor(Scale scale, float /*global_scale*/) noexcept {
    return magnitude_bits(scale) == 0 ? float_of(bits_of(scale) + 1) : scale;
  }

  MXQ_DEVICE static constexpr float decode_factor(Scale scale, float /*global_scale*/) noexcept { return scale; }
};

using FloatScales = ScalePolicy<ScaleKind::float32>;

}  // namespace mxq::detail::inline MXQ_ABI
