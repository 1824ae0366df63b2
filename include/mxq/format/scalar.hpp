// Scalar: one number of an element type or a scale type.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "../base/config.hpp"
#include "element.hpp"
#include "small_number.hpp"

namespace mxq {

/// One number of type E, which is an Element, E8M0 or UE5M3, in one byte. It converts to float implicitly and exactly,
/// so comparisons, arithmetic and printing are those of float. Compound assignment rounds once.
/// It may be used to access a buffer of codes in place.
template <class E>
struct MXQ_MAY_ALIAS Scalar {
  static_assert(detail::holds<Element<E>> || std::is_same_v<E, E8M0> || std::is_same_v<E, UE5M3>,
                "mxq: a Scalar holds an element or a scale, such as E4M3, E2M1, Int4 or E8M0");

  using is_small_number = void;

  std::uint8_t code;

  Scalar() = default;

  /// Rounds as encode<E> does, and so saturates.
  template <detail::Number T>
  MXQ_MEMBER constexpr explicit Scalar(const T& number) noexcept : code(mxq::encode<E>(detail::narrowed(number))) {}

  /// Bits above the width of E are dropped.
  [[nodiscard]] MXQ_MEMBER static constexpr Scalar from_code(std::uint8_t bits) noexcept {
    Scalar result{};
    result.code = bits & detail::code_mask<E>;
    return result;
  }

  MXQ_MEMBER constexpr operator float() const noexcept { return mxq::decode<E>(code); }
};

namespace detail {

/// The limits of a Minifloat or of UE5M3. A limit that the type lacks is zero, as the standard asks.
template <class E>
struct ScalarLimits : FloatLimits<E::mantissa_bits + 1, 1 - E::bias, E::max_exponent> {
  static constexpr bool is_signed = E::sign_mask != 0;
  static constexpr bool has_infinity = E::specials == Specials::ieee;
  static constexpr bool has_quiet_NaN = E::specials != Specials::none;
  static constexpr bool has_signaling_NaN = has_infinity && E::mantissa_bits > 1;
  static constexpr bool is_iec559 = has_signaling_NaN && E::bias == (1 << E::exponent_bits) / 2 - 1;
  static constexpr bool has_subnormals = E::mantissa_bits != 0;
  static constexpr int max_exponent10 =
      (E::max >= 1e1F) + (E::max >= 1e2F) + (E::max >= 1e3F) + (E::max >= 1e4F) + (E::max >= 1e5F);

  static constexpr unsigned min_code = 1U << E::mantissa_bits, lowest_code = is_signed ? E::max_code | E::sign_mask : 0;
  static constexpr unsigned denorm_min_code = 1;
  static constexpr float epsilon_value = power_of_two(-E::mantissa_bits), round_error_value = 0.5F;
};

template <>
struct ScalarLimits<E8M0> : FloatLimits<1, -127, 127> {
  static constexpr bool is_signed = false, has_infinity = false, has_quiet_NaN = true, has_signaling_NaN = false;
  static constexpr bool is_iec559 = false, has_subnormals = false;
  static constexpr std::float_round_style round_style = std::round_toward_zero;

  static constexpr unsigned min_code = 0, lowest_code = 0, denorm_min_code = 0;
  static constexpr float epsilon_value = 1.0F, round_error_value = 1.0F;
};

/// Without fraction bits these are the limits of an integer type. With them, min() and epsilon() are one step.
template <int FractionBits, int Bits>
struct ScalarLimits<FixedPoint<FractionBits, Bits>> : FloatLimits<Bits - 1, -1, -1> {
  static constexpr bool is_integer = FractionBits == 0, is_exact = true;
  static constexpr bool is_signed = true, has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false;
  static constexpr bool is_iec559 = false, has_subnormals = false;
  static constexpr int digits10 = Bits == 8 ? 2 : (Bits >= 5 ? 1 : 0), max_digits10 = is_integer ? 0 : digits10 + 2;

  static constexpr unsigned lowest_code = 1U << (Bits - 1), min_code = is_integer ? lowest_code : 1;
  static constexpr unsigned denorm_min_code = is_integer ? 0 : 1;
  static constexpr float epsilon_value = is_integer ? 0.0F : power_of_two(-FractionBits);
  static constexpr float round_error_value = is_integer ? 0.0F : 0.5F;
};

}  // namespace detail
}  // namespace mxq

template <class E>
struct std::numeric_limits<mxq::Scalar<E>> : mxq::detail::ScalarLimits<E> {
 private:
  using Scalar = mxq::Scalar<E>;
  using Limits = mxq::detail::ScalarLimits<E>;

 public:
#if __cplusplus <= 202002L  // C++23 deprecates it.
  static constexpr std::float_denorm_style has_denorm =
      Limits::has_subnormals ? std::denorm_present : std::denorm_absent;
#endif

  // The parentheses keep the min and max macros of <windows.h> from expanding.
  MXQ_MEMBER static constexpr Scalar(min)() noexcept { return Scalar::from_code(Limits::min_code); }
  MXQ_MEMBER static constexpr Scalar(max)() noexcept { return Scalar::from_code(E::max_code); }
  MXQ_MEMBER static constexpr Scalar lowest() noexcept { return Scalar::from_code(Limits::lowest_code); }
  MXQ_MEMBER static constexpr Scalar epsilon() noexcept { return Scalar(float{Limits::epsilon_value}); }
  MXQ_MEMBER static constexpr Scalar round_error() noexcept { return Scalar(float{Limits::round_error_value}); }
  MXQ_MEMBER static constexpr Scalar infinity() noexcept {
    return Scalar::from_code(Limits::has_infinity ? E::max_code + 1 : 0);
  }
  MXQ_MEMBER static constexpr Scalar quiet_NaN() noexcept {
    return Scalar::from_code(Limits::has_quiet_NaN ? E::nan_code : 0);
  }
  MXQ_MEMBER static constexpr Scalar signaling_NaN() noexcept {
    return Limits::has_signaling_NaN ? Scalar::from_code(static_cast<std::uint8_t>(E::max_code + 2)) : quiet_NaN();
  }
  MXQ_MEMBER static constexpr Scalar denorm_min() noexcept { return Scalar::from_code(Limits::denorm_min_code); }
};

template <class E>
struct std::hash<mxq::Scalar<E>> {
  MXQ_HOST_MEMBER constexpr std::size_t operator()(mxq::Scalar<E> number) const noexcept {
    return mxq::detail::hash_of(number);
  }
};
