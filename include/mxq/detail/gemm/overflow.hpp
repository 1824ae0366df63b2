// A huge scale can overflow float on the way to a result that fits. Overflow always leaves a sum infinite or NaN, so
// the kernels ignore it, and just those sums are done again here in double.
#pragma once

#include <cstddef>
#include <cstdint>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The factor of the block that holds (row, col).
MXQ_COLD inline float factor_at(const Operand& operand, std::size_t row, std::size_t col) noexcept {
  float scales[kernel_step] = {};
  float factors[kernel_step];
  operand.read_factors(Tile({row, col, 1, 1}, operand.geometry()), 1.0F, scales, factors);
  return factors[0];
}

/// Item k of row `line`, or of column `line` if the operand is summed down its columns.
struct OperandLine {
  const Operand& operand;
  std::size_t line;
  bool is_column;

  /// With no factor above 2^40, sums overflow only where the sum of magnitudes is out of range anyway.
  [[nodiscard]] MXQ_COLD bool has_huge_factor() const noexcept {
    if (!operand.is_quantized()) return false;
    const std::size_t step = is_column ? operand.geometry().block_rows : operand.geometry().block_cols;
    for (std::size_t k = 0; k < (is_column ? operand.rows : operand.cols); k += step) {
      const float factor = factor_at(operand, is_column ? k : line, is_column ? line : k);
      if (is_finite(factor) && magnitude_bits(factor) > bits_of(power_of_two(40))) return true;
    }
    return false;
  }

  [[nodiscard]] MXQ_COLD double operator[](std::size_t k) const noexcept {
    const std::size_t row = is_column ? k : line;
    const std::size_t col = is_column ? line : k;
    float value = 0;
    if (!operand.is_quantized()) {
      operand.values.convert(operand.values.grid.part({row, col, 1, 1}), detail::grid_of(&value, 1, 1, 1));
      return value;
    }
    const Grid& elements = operand.packed.elements;
    value = operand.decoder.decode_one(read_code(elements.at(row, 0), elements.col_stride, col, operand.geometry().bits));
    const float factor = factor_at(operand, row, col);
    return operand.geometry().scale_kind == ScaleKind::e8m0 ? opaque<double>(value) * opaque<double>(factor)
                                                            : exact_multiply(value, factor);
  }
};

inline double exact_dot(const OperandLine& a, const OperandLine& b, std::size_t depth) noexcept {
  double sum = 0;
  for (std::size_t k = 0; k < depth && !is_nan(sum); ++k) sum += a[k] * b[k];
  return sum;
}

}  // namespace mxq::detail::inline MXQ_ABI
