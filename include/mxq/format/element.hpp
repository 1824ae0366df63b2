// Element types, scale types, and the conversion of single values.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/float_bits.hpp"
#include "half.hpp"

namespace mxq {

/// Which codes of a Minifloat are not finite numbers.
enum class Specials {
  none,      ///< Every code is finite.
  nan_only,  ///< The largest magnitude code is NaN.
  ieee,      ///< The largest exponent field holds infinity and NaN.
  fnuz,      ///< The code of negative zero is NaN, and the bias is one higher.
};

/// A float with a sign bit, an exponent field, a mantissa and subnormals. All its constants are derived from the
/// arguments. `Bias` must keep the largest value between 1 and 2^17, and the smallest at 2^-17 or above.
template <int ExponentBits, int MantissaBits, Specials S = Specials::none,
          int Bias = (1 << ExponentBits) / 2 - (S == Specials::fnuz ? 0 : 1)>
struct Minifloat {
  static_assert(ExponentBits >= 1 && MantissaBits >= 0 && ExponentBits + MantissaBits <= 7,
                "mxq: a Minifloat needs an exponent bit and must fit in one byte with its sign");
  static_assert(ExponentBits <= 5, "mxq: with over 5 exponent bits, scaled elements would leave the range of float");
  static_assert(S != Specials::ieee || MantissaBits >= 1, "mxq: Specials::ieee needs a mantissa bit to encode NaN");

  static constexpr bool is_integer = false;
  static constexpr Specials specials = S;
  static constexpr int exponent_bits = ExponentBits;
  static constexpr int mantissa_bits = MantissaBits;
  static constexpr int bits = 1 + ExponentBits + MantissaBits;
  static constexpr int bias = Bias;

  static constexpr std::uint8_t sign_mask = 1 << (bits - 1);
  /// The code of the largest finite value.
  static constexpr std::uint8_t max_code =
      sign_mask - 1 - (S == Specials::ieee ? 1 << MantissaBits : (S == Specials::nan_only ? 1 : 0));
  /// The code that NaN encodes to. In a format without NaN, it is the code of the largest value.
  static constexpr std::uint8_t nan_code = S == Specials::fnuz ? sign_mask : sign_mask - 1;
  static_assert(max_code >> MantissaBits != 0, "mxq: the special codes leave this Minifloat no normal value");

  static constexpr int max_exponent = (max_code >> MantissaBits) - bias;
  static_assert(ExponentBits > 5 || (max_exponent >= 0 && max_exponent <= 16 && Bias + MantissaBits <= 18),
                "mxq: the bias must keep the largest value between 1 and 2^17, and the smallest at 2^-17 or above");
  static constexpr float max = detail::float_of(detail::widen_magnitude(max_code, MantissaBits, bias));
  static constexpr float min_normal = detail::power_of_two(1 - bias);
  static constexpr float min_subnormal = detail::power_of_two(1 - bias - MantissaBits);
};

/// A two's-complement integer of `Bits` bits, times 2^-FractionBits. Encoding is symmetric: it never gives the most
/// negative integer, which still decodes.
template <int FractionBits, int Bits = 8>
struct FixedPoint {
  static_assert(Bits >= 2 && Bits <= 8, "mxq: a FixedPoint has 2 to 8 bits");
  static_assert(FractionBits >= 0 && FractionBits <= Bits - 2, "mxq: a FixedPoint has 0 to Bits - 2 fraction bits");

  static constexpr bool is_integer = true;
  static constexpr Specials specials = Specials::none;
  static constexpr int fraction_bits = FractionBits;
  static constexpr int bits = Bits;
  /// The bits after the leading one of the largest value.
  static constexpr int mantissa_bits = bits - 2;

  static constexpr std::uint8_t sign_mask = 1 << (bits - 1);
  static constexpr std::uint8_t max_code = sign_mask - 1;
  static constexpr std::uint8_t nan_code = 0;

  static constexpr int max_exponent = mantissa_bits - FractionBits;
  static constexpr float step = detail::power_of_two(-FractionBits);
  static constexpr float max = max_code * step;
};

using E4M3 = Minifloat<4, 3, Specials::nan_only>;
using E5M2 = Minifloat<5, 2, Specials::ieee>;
using E2M3 = Minifloat<2, 3>;
using E3M2 = Minifloat<3, 2>;
using E2M1 = Minifloat<2, 1>;
using E4M3FNUZ = Minifloat<4, 3, Specials::fnuz>;
using E5M2FNUZ = Minifloat<5, 2, Specials::fnuz>;
using Fixed8 = FixedPoint<6>;     ///< MXINT8's element.
using Fixed4 = FixedPoint<2, 4>;  ///< MXINT4's element.
using Int8 = FixedPoint<0>;
using Int4 = FixedPoint<0, 4>;

/// The scale of MX formats: byte b means 2^(b - 127), and 255 is NaN.
struct E8M0 {
  static constexpr int bits = 8;
  static constexpr int bias = 127;
  static constexpr std::uint8_t max_code = 254;
  static constexpr std::uint8_t nan_code = 255;
};

/// An unsigned scale with 5 exponent bits, 3 mantissa bits and subnormals, from 2^-17 to 114688. 255 is NaN.
struct UE5M3 {
  static constexpr int exponent_bits = 5;
  static constexpr int mantissa_bits = 3;
  static constexpr int bits = 8;
  static constexpr int bias = 15;
  static constexpr std::uint8_t sign_mask = 0;
  static constexpr std::uint8_t max_code = 254;
  static constexpr std::uint8_t nan_code = 255;
  static constexpr Specials specials = Specials::nan_only;

  static constexpr int max_exponent = (max_code >> mantissa_bits) - bias;
  static constexpr float max = detail::float_of(detail::widen_magnitude(max_code, mantissa_bits, bias));
  static constexpr float min_normal = detail::power_of_two(1 - bias);
  static constexpr float min_subnormal = detail::power_of_two(1 - bias - mantissa_bits);
};

/// A Minifloat or a FixedPoint.
template <class E>
concept Element = requires {
  E::is_integer;
  E::max_code;
};

/// What becomes of a value beyond the largest finite one.
enum class Overflow {
  saturate,    ///< The largest finite value of its sign; infinity too.
  non_finite,  ///< If it is still too large after rounding: infinity where the format has one, otherwise NaN.
};

namespace detail::inline MXQ_ABI {

/// E::is_integer, for scale types too.
template <class E>
inline constexpr bool is_fixed_point = requires {
  E::fraction_bits;
};

/// All bits of a code.
template <class E>
inline constexpr std::uint32_t code_mask = (1U << E::bits) - 1;

/// The smallest positive value of an element. Every other value is a multiple of it.
template <class E>
MXQ_DEVICE constexpr float unit_of() noexcept {
  if constexpr (E::is_integer) {
    return E::step;
  } else {
    return E::min_subnormal;
  }
}

/// The exponent bias of E. The magnitudes of an integer element equal those of a float with one exponent bit and the
/// bias returned here, so one rounding routine serves both kinds of element.
template <class E>
MXQ_DEVICE constexpr int bias_of() noexcept {
  if constexpr (is_fixed_point<E>) {
    return 1 - E::max_exponent;
  } else {
    return E::bias;
  }
}

template <class E>
MXQ_DEVICE constexpr std::uint8_t signed_code(std::uint32_t magnitude, bool is_negative) noexcept {
  if (!is_negative || (E::specials == Specials::fnuz && magnitude == 0)) return static_cast<std::uint8_t>(magnitude);
  return static_cast<std::uint8_t>(is_fixed_point<E> ? (0 - magnitude) & code_mask<E> : magnitude | E::sign_mask);
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Rounds `value` once, to nearest with ties to the even code, and keeps the sign of zero. NaN gives E::nan_code.
/// The unsigned scale types encode the magnitude.
/// For E8M0: the largest power of two not above the magnitude, at least 2^-127, and NaN for NaN or infinity.
template <class E, Overflow O = Overflow::saturate, class T>
[[nodiscard]] MXQ_DEVICE constexpr std::uint8_t encode(T value) noexcept {
  static_assert(detail::holds<Value<T>>, "mxq: encode takes a float, double, Float16 or BFloat16");
  std::uint32_t bits = 0;
  if constexpr (Value<T>) bits = detail::bits_of(detail::to_float(value));
  const std::uint32_t magnitude = bits & detail::magnitude_mask;
  if constexpr (std::is_same_v<E, E8M0>) {
    return static_cast<std::uint8_t>(magnitude >> 23);
  } else {
    static_assert(O == Overflow::saturate || E::specials != Specials::none,
                  "mxq: this element has no infinity or NaN, so it always saturates");
    if (magnitude > detail::infinity_bits) return E::nan_code;
    // The code after the largest finite one is the infinity or NaN that overflow asks for.
    const std::uint32_t code = detail::round_magnitude(magnitude, E::mantissa_bits, detail::bias_of<E>());
    return detail::signed_code<E>(
        detail::smaller<std::uint32_t>(code, E::max_code + (O == Overflow::saturate ? 0U : 1U)), bits != magnitude);
  }
}

/// The exact value of `code`; bits above the element's width are ignored. Any NaN is the positive quiet one.
template <class E>
[[nodiscard]] MXQ_DEVICE constexpr float decode(std::uint8_t code) noexcept {
  if constexpr (std::is_same_v<E, E8M0>) {
    if (code == E8M0::nan_code) return detail::float_of(detail::quiet_nan_bits);
    return detail::float_of(code == 0 ? 1U << 22 : std::uint32_t{code} << 23);  // 2^-127 is a subnormal float.
  } else if constexpr (detail::is_fixed_point<E>) {
    return static_cast<float>((code & E::max_code) - (code & E::sign_mask)) * E::step;
  } else {
    const std::uint32_t sign = (code & E::sign_mask) == 0 ? 0 : detail::sign_bit;
    const std::uint32_t magnitude = code & (E::sign_mask - 1U);
    if (E::specials == Specials::ieee && magnitude == E::max_code + 1U) {
      return detail::float_of(sign | detail::infinity_bits);
    }
    if (magnitude > E::max_code || (E::specials == Specials::fnuz && sign != 0 && magnitude == 0)) {
      return detail::float_of(detail::quiet_nan_bits);
    }
    return detail::float_of(sign | detail::widen_magnitude(magnitude, E::mantissa_bits, E::bias));
  }
}

}  // namespace MXQ_ABI
}  // namespace mxq
