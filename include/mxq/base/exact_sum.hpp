// The exact sum of products, in constant expressions and in CUDA device code too.
#pragma once

#include <cstdint>

#include "config.hpp"
#include "unpacked.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The exact sum of any number of products of doubles, in a fixed-point number that is wide enough for all of them (a
/// Kulisch accumulator). Each 64-bit limb has the weight of 32 bits, so carries can wait.
class ExactSum {
 public:
  MXQ_DEVICE constexpr void add_product(const Unpacked& a, const Unpacked& b) noexcept {
    const Unpacked product = kind_of_product(a, b);
    if (product.kind != Unpacked::Kind::finite) {
      special_ = sum_of(special_, product);
      return;
    }
    // The significands are cut in two, so that each partial product fits 64 bits. A float has only the upper part.
    constexpr std::uint64_t lower = (1U << 26) - 1;
    const std::uint64_t left[2] = {a.significand & lower, a.significand >> 26};
    const std::uint64_t right[2] = {b.significand & lower, b.significand >> 26};
    const int position = a.exponent + b.exponent - lowest_exponent;
    add(left[0] * right[0], position, product.is_negative);
    add(left[0] * right[1] + left[1] * right[0], position + 26, product.is_negative);
    add(left[1] * right[1], position + 52, product.is_negative);
    if (++terms_ % terms_between_carries == 0) carry();
  }

  /// The sum so far. An exact zero is +0, and infinities and NaNs follow IEEE 754.
  [[nodiscard]] MXQ_DEVICE constexpr double rounded(RoundTo mode) noexcept {
    if (special_.kind != Unpacked::Kind::zero) return to_double(special_, mode);
    carry();
    const bool is_negative = limbs_[limb_count - 1] < 0;
    if (is_negative) negate();
    int top = limb_count - 1;
    while (top > 2 && limbs_[top] == 0) --top;
    // The leading 32 to 63 bits come from two limbs, and the third limb fills up to 64.
    auto leading = static_cast<std::uint64_t>(limbs_[top]) << 32 | static_cast<std::uint64_t>(limbs_[top - 1]);
    auto rest = static_cast<std::uint32_t>(limbs_[top - 2]);
    int exponent = 32 * (top - 1) + lowest_exponent;
    for (int filled = 0; filled < 32 && leading >> 63 == 0; ++filled, --exponent) {
      leading = leading << 1 | rest >> 31;
      rest <<= 1;
    }
    for (int i = 0; i < top - 2; ++i) rest |= static_cast<std::uint32_t>(limbs_[i]);
    if (is_negative) negate();
    return to_double({Unpacked::Kind::finite, is_negative, leading | std::uint64_t{rest != 0}, exponent}, mode);
  }

 private:
  /// Twice the exponent of the last bit of the smallest double, once Unpacked has normalized it.
  static constexpr int lowest_exponent = 2 * (-1074 - 52);
  /// Products are below 2^2048, and 64 more bits hold the sum of any number of them.
  static constexpr int limb_count = (2048 + 64 - lowest_exponent) / 32 + 2;
  static constexpr std::uint32_t terms_between_carries = 1U << 24;

  MXQ_DEVICE constexpr void add(std::uint64_t magnitude, int position, bool is_negative) noexcept {
    if (magnitude == 0) return;
    const std::uint64_t low = (magnitude & 0xFFFFFFFFU) << position % 32;
    const std::uint64_t high = (magnitude >> 32 << position % 32) + (low >> 32);
    const std::int64_t sign = is_negative ? -1 : 1;
    limbs_[position / 32] += sign * static_cast<std::int64_t>(low & 0xFFFFFFFFU);
    limbs_[position / 32 + 1] += sign * static_cast<std::int64_t>(high & 0xFFFFFFFFU);
    limbs_[position / 32 + 2] += sign * static_cast<std::int64_t>(high >> 32);
  }

  /// Leaves 32 bits in every limb but the last, which has the sign.
  MXQ_DEVICE constexpr void carry() noexcept {
    for (int i = 0; i + 1 < limb_count; ++i) {
      limbs_[i + 1] += limbs_[i] >> 32;
      limbs_[i] &= 0xFFFFFFFF;
    }
  }

  MXQ_DEVICE constexpr void negate() noexcept {
    for (std::int64_t& limb : limbs_) limb = -limb;
    carry();
  }

  std::int64_t limbs_[limb_count] = {};
  Unpacked special_{Unpacked::Kind::zero, false};  ///< The sum of the products that are zero, infinite or NaN.
  std::uint32_t terms_ = 0;
};

}  // namespace mxq::detail::inline MXQ_ABI
