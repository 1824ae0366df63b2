// Arithmetic on doubles that rounds only once. It works on integers, so no compiler flag or rounding mode can change
// it, and it runs in constant expressions and in CUDA device code.
#pragma once

#include <cstdint>

#include "config.hpp"
#include "float_bits.hpp"
#include "integer.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A float or a double, taken apart. If it is finite, its magnitude is significand * 2^exponent.
struct Unpacked {
  enum class Kind { zero, finite, infinity, nan };

  Kind kind;
  bool is_negative;
  std::uint64_t significand = 0;
  int exponent = 0;

  /// The significand of the result has 53 bits, unless it is zero.
  template <class T>
  MXQ_DEVICE static constexpr Unpacked of(T value) noexcept {
    constexpr int fraction_bits = sizeof(T) == 4 ? 23 : 52;
    constexpr int top_field = sizeof(T) == 4 ? 0xFF : 0x7FF;
    std::uint64_t bits = 0;
    if constexpr (sizeof(T) == 4) {
      bits = bits_of(value);
    } else {
      bits = detail::opaque_bits(detail::bit_cast<std::uint64_t>(value));
    }
    const bool is_negative = bits >> (8 * sizeof(T) - 1) != 0;
    const int field = static_cast<int>(bits >> fraction_bits) & top_field;
    const std::uint64_t fraction = bits & ((std::uint64_t{1} << fraction_bits) - 1);
    if (field == top_field) return {fraction == 0 ? Kind::infinity : Kind::nan, is_negative};
    if (field == 0 && fraction == 0) return {Kind::zero, is_negative};
    Unpacked result{Kind::finite, is_negative, fraction << (52 - fraction_bits) | std::uint64_t{field != 0} << 52,
                    larger(field, 1) - top_field / 2 - 52};
    for (; result.significand >> 52 == 0; result.significand <<= 1) --result.exponent;
    return result;
  }
};

/// Rounding to odd sets the last bit of an inexact result. Rounding that again, to a type that is at least two bits
/// narrower, gives the same as rounding the exact value.
enum class RoundTo { nearest, odd };

/// Rounds to a double. A significand of at least 55 bits may have a sticky last bit.
MXQ_DEVICE constexpr double to_double(Unpacked value, RoundTo mode) noexcept {
  constexpr std::uint64_t infinity = std::uint64_t{0x7FF} << 52;
  if (value.kind == Unpacked::Kind::nan) return detail::bit_cast<double>(detail::opaque_bits(infinity | infinity >> 1));
  std::uint64_t bits = value.kind == Unpacked::Kind::infinity ? infinity : 0;
  if (value.kind == Unpacked::Kind::finite && value.significand != 0) {
    for (int shift = 32; shift != 0; shift /= 2) {
      if (value.significand >> (64 - shift) != 0) continue;
      value.significand <<= shift;
      value.exponent -= shift;
    }
    const int field = value.exponent + 63 + 1023;
    const int dropped_bits = 11 + larger(1 - field, 0);
    const std::uint64_t kept = dropped_bits < 64 ? value.significand >> dropped_bits : 0;
    const std::uint64_t rest = dropped_bits <= 64 ? value.significand << (64 - dropped_bits) : 1;
    constexpr std::uint64_t half = std::uint64_t{1} << 63;
    bits = (static_cast<std::uint64_t>(smaller(larger(field, 1), 0x7FF) - 1) << 52) + kept;
    if (mode == RoundTo::odd) {
      bits = smaller(bits | std::uint64_t{rest != 0}, infinity - 1);
    } else {
      bits = smaller(bits + std::uint64_t{rest > half || (rest == half && kept % 2 == 1)}, infinity);
    }
  }
  return detail::bit_cast<double>(detail::opaque_bits(bits | std::uint64_t{value.is_negative} << 63));
}

/// The kind and the sign of a * b, as IEEE 754 defines them.
MXQ_DEVICE constexpr Unpacked kind_of_product(const Unpacked& a, const Unpacked& b) noexcept {
  using Kind = Unpacked::Kind;
  const bool has_zero = a.kind == Kind::zero || b.kind == Kind::zero;
  const Kind largest = larger(a.kind, b.kind);
  return {!has_zero ? largest : (largest >= Kind::infinity ? Kind::nan : Kind::zero), a.is_negative != b.is_negative};
}

// The three operations below return a result with a sticky last bit, for to_double with RoundTo::odd.

MXQ_DEVICE constexpr Unpacked sum_of(Unpacked a, Unpacked b) noexcept {
  using Kind = Unpacked::Kind;
  if (a.kind != Kind::finite || b.kind != Kind::finite) {
    if (a.kind != b.kind || a.is_negative == b.is_negative) return a.kind < b.kind ? b : a;
    return {a.kind == Kind::zero ? Kind::zero : Kind::nan, false};
  }
  const bool swaps = a.exponent != b.exponent ? a.exponent < b.exponent : a.significand < b.significand;
  const Unpacked& large = swaps ? b : a;
  const Unpacked& small = swaps ? a : b;
  const int apart = smaller(large.exponent - small.exponent, 63);
  const std::uint64_t wide = small.significand << 10;
  const std::uint64_t aligned = wide >> apart | std::uint64_t{wide >> apart << apart != wide};
  const std::uint64_t sum = (large.significand << 10) + (a.is_negative == b.is_negative ? aligned : 0 - aligned);
  return {Kind::finite, large.is_negative && sum != 0, sum, large.exponent - 10};
}

/// `a` must have at most 11 significant bits.
MXQ_DEVICE constexpr Unpacked product_of(Unpacked a, Unpacked b) noexcept {
  const Unpacked result = kind_of_product(a, b);
  return {result.kind, result.is_negative, (a.significand >> 42) * b.significand, a.exponent + 42 + b.exponent};
}

/// The quotient has 40 bits, which is enough to round it to a float.
MXQ_DEVICE constexpr Unpacked quotient_of(Unpacked a, Unpacked b) noexcept {
  using Kind = Unpacked::Kind;
  const Kind reciprocal = b.kind == Kind::zero ? Kind::infinity : (b.kind == Kind::infinity ? Kind::zero : b.kind);
  Unpacked result = kind_of_product(a, {reciprocal, b.is_negative});
  if (a.kind != Kind::finite || b.kind != Kind::finite) return result;
  std::uint64_t rest = a.significand;
  for (int step = 0; step < 4; ++step) {
    result.significand = (result.significand << 10) + (rest << 10) / b.significand;
    rest = (rest << 10) % b.significand;
  }
  return {Kind::finite, result.is_negative, result.significand | std::uint64_t{rest != 0},
          a.exponent - b.exponent - 40};
}

}  // namespace mxq::detail::inline MXQ_ABI
