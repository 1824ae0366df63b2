// Slow, exact access to the operands, for recomputing the accumulators that overflowed. A large term can overflow float
// on the way to a result that fits, above all after prescaling. kernels/prescale.hpp explains the scheme and its
// limits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Whether a value is finite, and above 2^exponent in magnitude.
inline bool exceeds(float value, int exponent) noexcept {
  return is_finite(value) && magnitude_bits(value) > bits_of(power_of_two(exponent));
}

/// The K values of an operand that contribute to one output: row `line`, or column `line` if `is_column` is set.
struct OperandLine {
  const GemmOperand& operand;
  std::size_t line;
  bool is_column;
  float factor = 0;  ///< The decode factor of the value that next() returned last.

  /// Whether a finite value or decode factor is so large that a prescaled dot product with this line could overflow.
  [[nodiscard]] MXQ_COLD bool may_overflow() const noexcept {
    const Geometry& geometry = operand.geometry();
    const std::size_t length = is_column ? operand.rows : operand.cols;
    const bool has_value_each = is_column || !operand.is_quantized();
    const std::size_t step =
        has_value_each ? kernel_step : larger(kernel_step * geometry.short_block, geometry.block_cols);
    float values[kernel_step];
    for (std::size_t k = 0; k < length; k += step) {
      std::size_t count = smaller(step, length - k);
      const Region region = is_column ? Region{k, line, count, 1} : Region{line, k, 1, count};
      if (operand.is_quantized()) {
        count = read_factors(region, values);
      } else {
        operand.values.convert(operand.values.raw.part(region),
                               detail::raw_matrix_of(values, region.rows, region.cols, region.cols));
      }
      for (std::size_t i = 0; i < count; ++i) {
        if (exceeds(values[i], operand.is_quantized() ? max_safe_factor_exponent : max_safe_value_exponent))
          return true;
      }
    }
    return false;
  }

  /// Value `k`, which counts up from 0 from call to call.
  [[nodiscard]] MXQ_COLD double next(std::size_t k) noexcept {
    const std::size_t row = is_column ? k : line;
    const std::size_t col = is_column ? line : k;
    if (!operand.is_quantized()) {
      float value = 0;
      operand.values.convert(operand.values.raw.part({row, col, 1, 1}), detail::raw_matrix_of(&value, 1, 1, 1));
      return value;
    }
    const std::uint8_t code =
        code_at(operand.stored.elements, operand.stored.scales, operand.geometry().bits, row, col);
    if (k % (is_column ? operand.geometry().block_rows : operand.geometry().block_cols) == 0) {
      float factors[kernel_step];
      read_factors({row, col, 1, 1}, factors);
      factor = factors[0];
    }
    return operand.decoder.exact_value(code, factor);
  }

  /// Reads the decode factors of a region of at most kernel_step blocks, and returns their number.
  MXQ_COLD std::size_t read_factors(const Region& region, float* factors) const noexcept {
    float scales[kernel_step] = {};
    const Tile tile(region, operand.geometry());
    MXQ_ASSERT(tile.blocks() <= kernel_step);
    operand.read_factors(tile, 1.0F, scales, factors);
    return tile.blocks();
  }
};

/// The dot product in double, where no product of two floats overflows.
MXQ_COLD inline double exact_dot(OperandLine a, OperandLine b, std::size_t length) noexcept {
  double sum = 0;
  for (std::size_t k = 0; k < length && !is_nan(sum); ++k) sum += a.next(k) * b.next(k);
  return sum;
}

}  // namespace mxq::detail::inline MXQ_ABI
