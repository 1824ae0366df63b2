// E4M3 and UE5M3 block scales, alone or under a global scale as in NVFP4.
#pragma once

#include <cstdint>

#include "../../base/exact.hpp"
#include "../../base/float_bits.hpp"
#include "../element.hpp"
#include "scale_policy.hpp"

namespace mxq::detail::inline MXQ_ABI {

constexpr bool is_minifloat_kind(ScaleKind kind) noexcept {
  return kind == ScaleKind::e4m3 || kind == ScaleKind::ue5m3;
}

/// Below this global scale g, (1 / g) / S could overflow for a block scale S that mxq chooses.
template <class S>
inline constexpr float min_global_scale = power_of_two(S::bias - 127);

/// The global scale g for which amax / g is `range`, but at least `least`.
MXQ_DEVICE constexpr float global_scale_within(float amax, float range, float least) noexcept {
  if (!is_finite(amax)) return float_of(quiet_nan_bits);
  if (magnitude_bits(amax) == 0) return 1.0F;
  return float_of(larger(magnitude_bits(exact_divide(amax, range)), bits_of(least)));
}

/// Block scales of type S, without a global scale. Values are divided by the scale, so each code is the one nearest to
/// the exact quotient.
template <class S>
struct OneLevelScales {
  using Scale = std::uint8_t;
  using Type = S;
  static constexpr Scaling scaling = Scaling::divide;
  static constexpr bool takes_rule = false;
  static constexpr bool is_power_of_two = false;
  static constexpr Scale min_code = 0;

  template <Element E>
  MXQ_DEVICE static constexpr Scale choose(float amax, ScaleSettings /*settings*/) noexcept {
    return is_finite(amax) ? mxq::encode<S>(exact_divide(float_of(magnitude_bits(amax)), E::max)) : S::nan_code;
  }

  /// A scale that has underflowed to zero gives zero codes, as a NaN scale does.
  MXQ_DEVICE static constexpr float encode_factor(Scale scale, float /*global_scale*/) noexcept {
    return mxq::decode<S>((scale & ~S::sign_mask) == 0 ? S::nan_code : scale);
  }

  MXQ_DEVICE static constexpr float decode_factor(Scale scale, float /*global_scale*/) noexcept {
    return mxq::decode<S>(scale);
  }
};

/// Block scales of type S under a global scale, in torchao's order of operations for NVFP4.
template <class S>
struct TwoLevelScales {
  using Scale = std::uint8_t;
  using Type = S;
  static constexpr Scaling scaling = Scaling::multiply;
  static constexpr bool takes_rule = false;
  static constexpr bool is_power_of_two = false;
  static constexpr Scale min_code = 1 << S::mantissa_bits;  ///< The smallest normal scale.

  /// The global scale that gives the largest scale code to the block that holds `amax`.
  template <Element E>
  MXQ_DEVICE static constexpr float global_scale(float amax) noexcept {
    return global_scale_within(amax, S::max * E::max, min_global_scale<S>);
  }

  template <Element E>
  MXQ_DEVICE static constexpr Scale choose(float amax, ScaleSettings settings) noexcept {
    if (!is_finite(amax) || is_nan(settings.global_scale)) return S::nan_code;
    return larger(mxq::encode<S>(exact_divide(exact_divide(amax, E::max), settings.global_scale)), min_code);
  }

  MXQ_DEVICE static constexpr float encode_factor(Scale scale, float global_scale) noexcept {
    return finite_quotient(exact_divide(1.0F, global_scale), mxq::decode<S>(scale));
  }

  MXQ_DEVICE static constexpr float decode_factor(Scale scale, float global_scale) noexcept {
    return exact_multiply(global_scale, mxq::decode<S>(scale));
  }
};

template <>
struct ScalePolicy<ScaleKind::e4m3, false> : OneLevelScales<E4M3> {};
template <>
struct ScalePolicy<ScaleKind::e4m3, true> : TwoLevelScales<E4M3> {};
template <>
struct ScalePolicy<ScaleKind::ue5m3, false> : OneLevelScales<UE5M3> {};
template <>
struct ScalePolicy<ScaleKind::ue5m3, true> : TwoLevelScales<UE5M3> {};

/// A policy with E4M3 or UE5M3 scales.
template <class Policy>
concept MinifloatScales = requires {
  Policy::min_code;
};

/// min_global_scale for a kind that is known only at run time.
constexpr float min_global_scale_of(ScaleKind kind) noexcept {
  return kind == ScaleKind::ue5m3 ? min_global_scale<UE5M3> : min_global_scale<E4M3>;
}

}  // namespace mxq::detail::inline MXQ_ABI
