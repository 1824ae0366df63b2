// How each kind of format chooses a scale from the largest magnitude (amax) of the values that share it.
#pragma once

#include <cstdint>

#include "detail/base/config.hpp"
#include "detail/base/exact.hpp"
#include "detail/base/float_bits.hpp"
#include "element.hpp"

namespace mxq {

/// How an MX block's amax becomes a power of two. Blocks decode the same way under every rule.
enum class ScaleRule {
  floor,  ///< The OCP recommendation: amax lands in the element's top binade, and may clip.
  ceil,   ///< As floor, with amax first rounded up to a power of two.
  even,   ///< As floor, with amax first rounded to the element's mantissa width, halves up.
  rceil,  ///< The smallest scale that does not clip.
};

namespace detail::inline MXQ_ABI {

/// A scale rule as two integers, so that kernels need no branch on it.
struct ScaleThresholds {
  std::uint32_t carry;       ///< Added to amax's bits, it carries into the exponent exactly when the rule rounds up.
  std::uint32_t zero_up_to;  ///< Up to these bits of amax, the scale byte is 0.
};

template <Element E>
MXQ_DEVICE constexpr ScaleThresholds scale_thresholds(ScaleRule rule) noexcept {
  constexpr std::uint32_t max_fraction = bits_of(E::max) & fraction_mask;
  // torchao and TransformerEngine compute rceil from the float amax / max, which for this one amax rounds down to
  // 2^-127. Keeping their 0 keeps the bytes identical.
  constexpr std::uint32_t rceil_exception = (std::uint32_t{E::max_exponent} << 23) + max_fraction + 1;
  switch (rule) {
    case ScaleRule::ceil: return {fraction_mask, fraction_mask};
    case ScaleRule::even: return {1U << (22 - E::mantissa_bits), fraction_mask};
    case ScaleRule::rceil: return {fraction_mask - max_fraction, larger(rceil_exception, 0U + fraction_mask)};
    case ScaleRule::floor: break;
  }
  return {0, fraction_mask};
}

template <Element E>
MXQ_DEVICE constexpr std::uint8_t e8m0_scale(std::uint32_t amax_bits, ScaleThresholds thresholds) noexcept {
  if (amax_bits >= infinity_bits) return E8M0::nan_code;
  if (amax_bits <= thresholds.zero_up_to) return 0;
  const int byte = static_cast<int>((amax_bits + thresholds.carry) >> 23) - E::max_exponent;
  return static_cast<std::uint8_t>(smaller<int>(larger(byte, 0), E8M0::max_code));
}

/// Below this global scale, NVFP4's (1 / g) / S could overflow.
inline constexpr float min_global_scale = power_of_two(-120);

/// What an NVFP4 block's values are multiplied by before they are encoded.
MXQ_DEVICE inline float nvfp4_multiplier(std::uint8_t block_scale, float global_scale) noexcept {
  return exact_divide(exact_divide(1.0F, global_scale), mxq::decode<E4M3>(block_scale));
}

/// What an NVFP4 block's elements are multiplied by after they are decoded.
MXQ_DEVICE inline float nvfp4_factor(std::uint8_t block_scale, float global_scale) noexcept {
  return exact_multiply(global_scale, mxq::decode<E4M3>(block_scale));
}

MXQ_DEVICE inline std::uint8_t nvfp4_block_scale(float amax, float global_scale) noexcept {
  if (!is_finite(amax) || is_nan(global_scale)) return E4M3::nan_code;
  constexpr std::uint8_t min_normal_code = mxq::encode<E4M3>(E4M3::min_normal);
  return larger(mxq::encode<E4M3>(exact_divide(exact_divide(amax, E2M1::max), global_scale)), min_normal_code);
}

/// Holds an ExactEnvironment on the host; a device has no such state.
#ifdef __CUDA_ARCH__
struct ScaleEnvironment {};
#else
using ScaleEnvironment = ExactEnvironment;
#endif

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// The E8M0 scale byte of an MX block: 255 if amax is NaN or infinite, 0 if it is zero or subnormal.
template <Element E>
[[nodiscard]] MXQ_DEVICE constexpr std::uint8_t mx_scale(float amax, ScaleRule rule = ScaleRule::floor) noexcept {
  return detail::e8m0_scale<E>(detail::magnitude_bits(amax), detail::scale_thresholds<E>(rule));
}

/// The scale of a float-scaled format: amax / E::max, but 1 where that is 0, and NaN if amax is not finite.
template <Element E>
[[nodiscard]] MXQ_DEVICE inline float float_scale(float amax) noexcept {
  if (!detail::is_finite(amax)) return detail::float_of(detail::quiet_nan_bits);
  [[maybe_unused]] const detail::ScaleEnvironment environment;
  const std::uint32_t bits = detail::magnitude_bits(detail::exact_divide(amax, E::max));
  return bits == 0 ? 1.0F : detail::float_of(bits);
}

/// NVFP4's global scale: amax / 2688 and at least 2^-120, but 1 if amax is 0, and NaN if it is not finite.
[[nodiscard]] MXQ_DEVICE inline float nvfp4_global_scale(float amax) noexcept {
  if (!detail::is_finite(amax)) return detail::float_of(detail::quiet_nan_bits);
  if (detail::magnitude_bits(amax) == 0) return 1.0F;
  [[maybe_unused]] const detail::ScaleEnvironment environment;
  const std::uint32_t bits = detail::magnitude_bits(detail::exact_divide(amax, E4M3::max * E2M1::max));
  return detail::float_of(detail::larger(bits, detail::bits_of(detail::min_global_scale)));
}

}  // namespace MXQ_ABI
}  // namespace mxq
