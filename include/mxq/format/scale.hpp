// Scalar functions: choosing a scale from the largest magnitude (amax) of the values that share it, and encoding or
// decoding one value under a scale. They work in device code too.
#pragma once

#include <cstdint>

#include "../base/config.hpp"
#include "../base/exact.hpp"
#include "element.hpp"
#include "format.hpp"
#include "scale_kind.hpp"
#include "scales/scale_search.hpp"
#include "scales/scaling.hpp"

namespace mxq::inline MXQ_ABI {

/// The E8M0 scale byte of an MX block: 255 if amax is NaN or infinite, 0 if it is zero or subnormal.
template <Element E>
[[nodiscard]] MXQ_DEVICE constexpr std::uint8_t mx_scale(float amax, ScaleRule rule = ScaleRule::floor) noexcept {
  return detail::E8M0Scales::choose<E>(amax, {rule, 1.0F});
}

/// The scale of a float-scaled format: amax / E::max, but 1 where that is 0, and NaN if amax is not finite.
template <Element E>
[[nodiscard]] MXQ_DEVICE inline float float_scale(float amax) noexcept {
  const detail::ScalarEnvironment environment{};
  return environment.pin(detail::FloatScales::choose<E>(environment.pin(amax), {ScaleRule::floor, 1.0F}));
}

/// NVFP4's global scale: amax / 2688 and at least 2^-120, but 1 if amax is 0, and NaN if it is not finite.
[[nodiscard]] MXQ_DEVICE inline float nvfp4_global_scale(float amax) noexcept {
  const detail::ScalarEnvironment environment{};
  return environment.pin(detail::global_scale_for<NVFP4>(environment.pin(amax)));
}

/// NVFP4's global scale under `search`. A scale search divides amax by 1536 instead. For the host only.
[[nodiscard]] inline float nvfp4_global_scale(float amax, ScaleSearch search) noexcept {
  if (search == ScaleSearch::none) return mxq::nvfp4_global_scale(amax);
  const detail::ScalarEnvironment environment{};
  return environment.pin(detail::search_global_scale(environment.pin(amax), ScaleKind::e4m3, E2M1::max));
}

/// The code of `value` in a block of format F that has `scale`. Any scale is legal; a NaN scale gives the code 0.
/// `global_scale` is that of the block's matrix or row, and 1 in a format that has none.
template <Format F, class T>
[[nodiscard]] MXQ_DEVICE std::uint8_t encode_scaled(T value, typename F::scale_type scale,
                                                    float global_scale) noexcept {
  static_assert(detail::holds<Value<T>>, "mxq: encode_scaled takes a float, double, Float16 or BFloat16");
  if constexpr (Value<T>) {
    const detail::ScalarEnvironment environment{};
    return environment.pin(detail::scaled_code<F>(environment.pin(detail::to_float(value)), environment.pin(scale),
                                                  environment.pin(global_scale)));
  } else {
    return 0;
  }
}

/// The float that dequantize gives for `code` in a block of format F that has `scale`.
template <Format F>
[[nodiscard]] MXQ_DEVICE float decode_scaled(std::uint8_t code, typename F::scale_type scale,
                                             float global_scale) noexcept {
  const detail::ScalarEnvironment environment{};
  return environment.pin(detail::scaled_value<F>(code, environment.pin(scale), environment.pin(global_scale)));
}

template <Format F, class T>
[[nodiscard]] MXQ_DEVICE std::uint8_t encode_scaled(T value, typename F::scale_type scale) noexcept {
  static_assert(!detail::has_global_scale<F>, "mxq: this format needs its global scale as the third argument");
  return mxq::encode_scaled<F>(value, scale, 1.0F);
}

template <Format F>
[[nodiscard]] MXQ_DEVICE float decode_scaled(std::uint8_t code, typename F::scale_type scale) noexcept {
  static_assert(!detail::has_global_scale<F>, "mxq: this format needs its global scale as the third argument");
  return mxq::decode_scaled<F>(code, scale, 1.0F);
}

}  // namespace mxq::inline MXQ_ABI
