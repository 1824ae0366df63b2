// A model of a hardware dot-product accumulator, which the GEMMs of mxq::reference can reproduce bit for bit.
#pragma once

#include <cstddef>

#include "../format/rounding.hpp"

namespace mxq {

/// Each step adds several exact products to the running sum. docs/formats.md has the definition.
struct Accumulator {
  std::size_t products_per_step = 1;
  /// Each term of a step is truncated to this many bits below the largest exponent in the step. At most 48.
  int alignment_bits = 48;
  /// The fraction bits that the sum keeps after each step: 23 for a float.
  int result_bits = 23;
  /// How the sum is rounded to `result_bits`. Any mode but stochastic.
  Rounding rounding = Rounding::nearest_even;
  /// After this many products, a multiple of products_per_step, the sum is added to a float and restarts. 0 means
  /// never.
  std::size_t promote_every = 0;

  /// A copy with another `promote_every`.
  [[nodiscard]] MXQ_MEMBER constexpr Accumulator promoted_every(std::size_t products) const noexcept {
    return {products_per_step, alignment_bits, result_bits, rounding, products};
  }
};

/// In place of an Accumulator: each output is the exact sum of its products, bias and previous value, rounded once.
struct ExactAccumulator {};
inline constexpr ExactAccumulator exact_accumulator{};

/// Hopper's wgmma instruction with float accumulators and E4M3 or E5M2 operands.
inline constexpr Accumulator hopper_fp8{32, 13, 13, Rounding::toward_zero};

/// The same instruction with Float16 or BFloat16 operands.
inline constexpr Accumulator hopper_16_bit{16, 25, 23, Rounding::toward_zero};

}  // namespace mxq
