// What Scalar, Float16 and BFloat16 have in common: their operands, compound assignment, hashing and limits.
#pragma once

#include <cstddef>
#include <limits>
#include <string_view>  // For std::hash, at a fraction of what <functional> takes to compile.
#include <type_traits>

#include "../base/config.hpp"
#include "../base/float_bits.hpp"
#include "../base/unpacked.hpp"

namespace mxq {
namespace detail {

/// A built-in number, or a class that converts to one, such as a Scalar or Eigen::half.
template <class T>
concept Number = std::is_convertible_v<const T&, float> && !std::is_enum_v<T>;

/// Scalar, Float16 or BFloat16.
template <class T>
concept SmallNumber = requires {
  typename T::is_small_number;
};

inline namespace MXQ_ABI {

/// `number` as a float if that is exact for its type, and otherwise as a double.
template <Number T>
MXQ_DEVICE constexpr auto widened(const T& number) noexcept {
  return static_cast<std::conditional_t<std::is_same_v<T, float> || sizeof(T) <= 2, float, double>>(number);
}

/// The float that rounds to the same small number as `number` does.
template <Number T>
MXQ_DEVICE constexpr float narrowed(const T& number) noexcept {
  if constexpr (std::is_same_v<decltype(detail::widened(number)), float>) {
    return detail::widened(number);
  } else {
    return narrow_to_odd(detail::widened(number));
  }
}

template <Number T>
MXQ_DEVICE constexpr Unpacked unpacked(const T& number) noexcept {
  return Unpacked::of(detail::widened(number));
}

/// Equal numbers, such as the two zeros, have equal hashes.
constexpr std::size_t hash_of(float value) noexcept {
  return magnitude_bits(value) == 0 ? 0 : bits_of(value) >> 13;  // No small number uses the lower bits.
}

}  // namespace MXQ_ABI

/// The members of std::numeric_limits that follow from a binary float's precision, and the exponents of its smallest
/// normal and its largest value.
template <int Digits, int LowestExponent, int HighestExponent>
struct FloatLimits {
 private:
  static constexpr int log10_of_2 = 30103;  // In units of 10^-5.

 public:
  static constexpr bool is_specialized = true, is_bounded = true;
  static constexpr bool is_integer = false, is_exact = false, is_modulo = false;
  static constexpr bool has_denorm_loss = false, traps = false, tinyness_before = false;
  static constexpr std::float_round_style round_style = std::round_to_nearest;
  static constexpr int radix = 2;
  static constexpr int digits = Digits;
  static constexpr int digits10 = (Digits - 1) * log10_of_2 / 100000;
  static constexpr int max_digits10 = 2 + Digits * log10_of_2 / 100000;
  static constexpr int min_exponent = LowestExponent + 1;
  static constexpr int max_exponent = HighestExponent + 1;
  static constexpr int min_exponent10 = LowestExponent * log10_of_2 / 100000 + (LowestExponent > 0 ? 1 : 0);
  static constexpr int max_exponent10 = max_exponent * log10_of_2 / 100000;
};

}  // namespace detail

// Compound assignment rounds the exact result once. Computing it in float first would round twice.
inline namespace MXQ_ABI {

template <detail::SmallNumber T, detail::Number Other>
MXQ_DEVICE constexpr T& operator+=(T& a, const Other& b) noexcept {
  return a = T(detail::to_double(detail::sum_of(detail::unpacked(a), detail::unpacked(b)), detail::RoundTo::odd));
}

template <detail::SmallNumber T, detail::Number Other>
MXQ_DEVICE constexpr T& operator-=(T& a, const Other& b) noexcept {
  detail::Unpacked negated = detail::unpacked(b);
  negated.is_negative = !negated.is_negative;
  return a = T(detail::to_double(detail::sum_of(detail::unpacked(a), negated), detail::RoundTo::odd));
}

template <detail::SmallNumber T, detail::Number Other>
MXQ_DEVICE constexpr T& operator*=(T& a, const Other& b) noexcept {
  return a = T(detail::to_double(detail::product_of(detail::unpacked(a), detail::unpacked(b)), detail::RoundTo::odd));
}

template <detail::SmallNumber T, detail::Number Other>
MXQ_DEVICE constexpr T& operator/=(T& a, const Other& b) noexcept {
  return a = T(detail::to_double(detail::quotient_of(detail::unpacked(a), detail::unpacked(b)), detail::RoundTo::odd));
}

}  // namespace MXQ_ABI
}  // namespace mxq
