// A format's scale policy, the traits that follow from it, and the encoding and decoding of one value under one scale.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../base/exact.hpp"
#include "../rounding.hpp"
#include "e8m0_scales.hpp"
#include "float_scales.hpp"
#include "minifloat_scales.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <class F>
inline constexpr bool has_global_scale = F::global_scale != GlobalScale::none;

template <class F>
inline constexpr bool has_row_scales = F::global_scale == GlobalScale::per_row;

template <class F>
using PolicyOf = ScalePolicy<F::scale_kind, has_global_scale<F>>;

/// Only byte scales can be swizzled or padded.
template <class F>
inline constexpr bool has_byte_scales = sizeof(typename PolicyOf<F>::Scale) == 1;

/// Only float scales can be supplied in the options.
template <class F>
inline constexpr bool has_float_scales = std::is_same_v<typename PolicyOf<F>::Scale, float>;

/// The global scale of a matrix or a row whose largest magnitude is `amax`; 1 if the format has none.
template <class F>
MXQ_DEVICE float global_scale_for([[maybe_unused]] float amax) noexcept {
  if constexpr (has_global_scale<F>) {
    return PolicyOf<F>::template global_scale<typename F::element_type>(amax);
  } else {
    return 1.0F;
  }
}

/// Scales and rounds one value. This defines every code that mxq writes under an encode factor. A non-zero value that
/// underflows to zero in the scaling counts as the smallest float, so that rounding upward or downward still bounds it.
template <class E, Scaling S>
MXQ_DEVICE constexpr std::uint8_t encode_with_factor(float value, float factor,
                                                     Rounding rounding = Rounding::nearest_even,
                                                     std::uint16_t random_bits = 0,
                                                     Subnormals subnormals = Subnormals::keep) noexcept {
  if (is_nan(factor)) return 0;
  float scaled = S == Scaling::divide ? exact_divide(value, factor) : exact_multiply(value, factor);
  if (magnitude_bits(scaled) == 0 && magnitude_bits(value) != 0) scaled = float_of(bits_of(scaled) + 1);
  return mxq::encode_rounded<E>(scaled, rounding, random_bits, subnormals);
}

template <class F>
MXQ_DEVICE constexpr std::uint8_t scaled_code(float value, typename F::scale_type scale, float global_scale) noexcept {
  using Policy = PolicyOf<F>;
  return detail::encode_with_factor<typename F::element_type, Policy::scaling>(
      value, Policy::encode_factor(scale, global_scale));
}

/// The float that dequantize gives for a code.
template <class F>
MXQ_DEVICE constexpr float scaled_value(std::uint8_t code, typename F::scale_type scale, float global_scale) noexcept {
  const float value =
      exact_multiply(mxq::decode<typename F::element_type>(code), PolicyOf<F>::decode_factor(scale, global_scale));
  return is_nan(value) ? float_of(quiet_nan_bits) : value;
}

/// The value of a decoded element under its block's decode factor.
inline double exact_value(float element, float factor, bool is_power_of_two) noexcept {
  if (!is_power_of_two) return exact_multiply(element, factor);
  return opaque(opaque(static_cast<double>(element)) * opaque(static_cast<double>(factor)));
}

}  // namespace mxq::detail::inline MXQ_ABI
