// Float16 and BFloat16.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/float_bits.hpp"
#include "small_number.hpp"

namespace mxq {

/// An IEEE-style float of 16 bits. It converts to float implicitly and exactly, and from float or double explicitly:
/// one rounding, ties to even, overflow to infinity, and any NaN to the positive quiet NaN. Comparisons, arithmetic and
/// printing are those of float, and compound assignment rounds once. It may be used to access another library's 16-bit
/// floats in place.
template <int MantissaBits>
struct MXQ_MAY_ALIAS BasicHalf {
  static constexpr int mantissa_bits = MantissaBits;
  static constexpr int bias = (1 << (14 - MantissaBits)) - 1;
  static constexpr std::uint16_t infinity_bits = 0x7FFF >> MantissaBits << MantissaBits;
  static constexpr std::uint16_t quiet_nan_bits = infinity_bits | 1 << (MantissaBits - 1);

  using is_small_number = void;

  std::uint16_t bits;

  BasicHalf() = default;

  template <detail::Number T>
  MXQ_MEMBER constexpr explicit BasicHalf(const T& number) noexcept : bits(quiet_nan_bits) {
    const float value = detail::narrowed(number);
    if (detail::is_nan(value)) return;
    const std::uint32_t rounded = detail::round_magnitude(detail::magnitude_bits(value), MantissaBits, bias);
    bits = static_cast<std::uint16_t>(detail::bits_of(value) >> 31 << 15 |
                                      detail::smaller<std::uint32_t>(rounded, infinity_bits));
  }

  [[nodiscard]] MXQ_MEMBER static constexpr BasicHalf from_bits(std::uint16_t pattern) noexcept {
    BasicHalf result{};
    result.bits = pattern;
    return result;
  }

  MXQ_MEMBER constexpr operator float() const noexcept {
    const std::uint32_t wide = std::uint32_t{bits} << 16;
    if constexpr (bias == 127) {
      return detail::float_of(wide);
    } else {
      const std::uint32_t magnitude = bits & 0x7FFFU;
      return detail::float_of((wide & detail::sign_bit) |
                              (magnitude >= infinity_bits ? detail::infinity_bits | magnitude << (23 - MantissaBits)
                                                          : detail::widen_magnitude(magnitude, MantissaBits, bias)));
    }
  }
};

using Float16 = BasicHalf<10>;
using BFloat16 = BasicHalf<7>;

/// The types that are quantized from and dequantized to, const or not.
template <class T>
concept Value = std::is_same_v<const T, const float> || std::is_same_v<const T, const double> ||
    std::is_same_v<const T, const Float16> || std::is_same_v<const T, const BFloat16>;

namespace detail::inline MXQ_ABI {

/// Converts a value to the float that is quantized in its place. A double is rounded to odd, to avoid double rounding.
template <Value T>
MXQ_DEVICE constexpr float to_float(T value) noexcept {
  if constexpr (std::is_same_v<T, double>) {
    return narrow_to_odd(value);
  } else {
    return value;
  }
}

/// Rounds a result once to the output type; any NaN becomes the positive quiet one.
template <Value T>
MXQ_DEVICE constexpr T to_output(double value) noexcept {
  if constexpr (std::is_same_v<T, double>) {
    return is_nan(value) ? detail::bit_cast<double>(detail::opaque_bits(std::uint64_t{0x7FF8} << 48)) : value;
  } else if constexpr (std::is_same_v<T, float>) {
    return is_nan(value) ? float_of(quiet_nan_bits) : static_cast<float>(value);
  } else {
    return T(value);
  }
}

}  // namespace detail::inline MXQ_ABI
}  // namespace mxq

template <int MantissaBits>
struct std::numeric_limits<mxq::BasicHalf<MantissaBits>>
    : mxq::detail::FloatLimits<MantissaBits + 1, 1 - mxq::BasicHalf<MantissaBits>::bias,
                               mxq::BasicHalf<MantissaBits>::bias> {
 private:
  using Half = mxq::BasicHalf<MantissaBits>;

 public:
  static constexpr bool is_signed = true;
  static constexpr bool has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true;
  static constexpr bool is_iec559 = MantissaBits == 10;
#if __cplusplus <= 202002L  // C++23 deprecates it.
  static constexpr std::float_denorm_style has_denorm = std::denorm_present;
#endif

  // The parentheses keep the min and max macros of <windows.h> from expanding.
  MXQ_MEMBER static constexpr Half(min)() noexcept { return Half::from_bits(1 << MantissaBits); }
  MXQ_MEMBER static constexpr Half(max)() noexcept { return Half::from_bits(Half::infinity_bits - 1); }
  MXQ_MEMBER static constexpr Half lowest() noexcept { return Half::from_bits(0x8000 | (Half::infinity_bits - 1)); }
  MXQ_MEMBER static constexpr Half epsilon() noexcept {
    return Half::from_bits((Half::bias - MantissaBits) << MantissaBits);
  }
  MXQ_MEMBER static constexpr Half round_error() noexcept { return Half::from_bits((Half::bias - 1) << MantissaBits); }
  MXQ_MEMBER static constexpr Half infinity() noexcept { return Half::from_bits(Half::infinity_bits); }
  MXQ_MEMBER static constexpr Half quiet_NaN() noexcept { return Half::from_bits(Half::quiet_nan_bits); }
  MXQ_MEMBER static constexpr Half signaling_NaN() noexcept { return Half::from_bits(Half::infinity_bits | 1); }
  MXQ_MEMBER static constexpr Half denorm_min() noexcept { return Half::from_bits(1); }
};

template <int MantissaBits>
struct std::hash<mxq::BasicHalf<MantissaBits>> {
  MXQ_HOST_MEMBER constexpr std::size_t operator()(mxq::BasicHalf<MantissaBits> number) const noexcept {
    return mxq::detail::hash_of(number);
  }
};
