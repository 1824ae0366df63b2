// Prescaling: how the CPU GEMM keeps subnormal operands away from the multiplier, and the limits that follow from it.
//
// Intel's CPUs multiply subnormal floats in microcode, about fifty times slower than normal floats. Ordinary data has
// such operands: the scale of an all-zero MX block is 2^-127. Flushing them to zero would change results. So the GEMM
// multiplies each operand by a power of two, its prescale, which is exact and makes every non-zero value normal:
//
//   1. The activations are multiplied by value_prescale, or by format_prescale if their scales are powers of two.
//   2. The weights are multiplied by format_prescale, which is folded into their decode factors. Unquantized weights
//      are not prescaled.
//   3. The accumulators therefore carry the product of both prescales, Method::prescale. The bias and the old output
//      are multiplied by it before the kernels run, and the finished accumulators are divided by it
//      (gemm/blocking.hpp).
//
// Example: float activations and MXFP4 weights. The smallest non-zero weight is 0.5 * 2^-127 = 2^-128, so
// format_prescale is 4, which makes it 2^-126, the smallest normal float. The accumulators carry 2^23 * 4 = 2^25.
//
// The price is range. In that example 2^120 * 1 fits a float, but its prescaled form 2^145 does not. The kernels do not
// guard against that, because an overflow always leaves its accumulator infinite or NaN. Such an accumulator is
// recomputed in double (gemm/overflow.hpp), unless its inputs are within the limits below. Then it cannot have
// overflowed, so an input was infinite or NaN, and the slow recomputation is skipped.
#pragma once

#include "../../base/float_bits.hpp"
#include "../../format/element.hpp"
#include "../../format/format.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Takes the smallest subnormal float, 2^-149, to the smallest normal float, 2^-126.
inline constexpr float value_prescale = power_of_two(23);

/// Takes the smallest non-zero value of a format with E8M0 scales, unit * 2^-127, to at least 2^-126. It is 1 to 2^18.
/// Other formats are not prescaled: their values are defined as the rounded product of element and scale, and
/// prescaling would change that rounding for subnormal values.
template <class F>
inline constexpr float format_prescale = PolicyOf<F>::is_power_of_two
                                             ? larger(2 / unit_of<typename F::element_type>(), 1.0F)
                                             : 1.0F;

// Inputs within these three powers of two cannot overflow an accumulator. Both prescales together are at most
// 2^23 * 2^18 = 2^41, so a prescaled term is at most 2^27 * 2^27 * 2^41 = 2^95, and a float holds 2^32 such terms.

/// For an unquantized value.
inline constexpr int max_safe_value_exponent = 27;
/// For the decode factor of a block. Elements are below 2^17, so the block's values are below 2^27 too.
inline constexpr int max_safe_factor_exponent = 10;
/// For the bias and the old output, which are at most 2^101 once they are prescaled.
inline constexpr int max_safe_addend_exponent = 60;

/// The int8 GEMM treats a weight as an integer times a factor, which is only right while the weight is a normal float.
/// An element times its block scale lies between 2^-34 and 2^34, so a global scale of at least 2^-90 keeps it so. The
/// small-M GEMM applies the global scale of a row to the finished sum, or to the activations. What underflows before
/// that stays within the GEMM's error bound while the scale is at most 2^45. Under other global scales, another method
/// runs.
inline constexpr int min_moderate_scale_exponent = -90, max_moderate_scale_exponent = 45;

}  // namespace mxq::detail::inline MXQ_ABI
