// A huge scale can overflow float on the way to a result that fits. Overflow always leaves a sum infinite or NaN, so
// the kernels ignore it, and just those sums are done again here in double.
#pragma once

#include <cstddef>
#include <cstdint>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Item k of row `line`, or of column `line` if the operand is summed down its columns.
struct OperandLine {
  const Operand& operand;
  std::size_t line;
  bool is_column;

  /// With no factor above 2^40, sums overflow only where the sum of magnitudes is out of range anyway.
  [[nodiscard]] MXQ_COLD bool has_huge_factor() const noexcept {
    if (!operand.is_quantized()) return false;
    const Geometry& geometry = operand.geometry();
    const std::size_t length = is_column ? operand.rows : operand.cols;
    const std::size_t step = is_column ? kernel_step : larger(kernel_step * geometry.kernel_block, geometry.block_cols);
    float factors[kernel_step];
    for (std::size_t k = 0; k < length; k += step) {
      const std::size_t count = smaller(step, length - k);
      const Region region = is_column ? Region{k, line, count, 1} : Region{line, k, 1, count};
      for (std::size_t i = 0, blocks = read_factors(region, factors); i < blocks; ++i) {
        if (is_finite(factors[i]) && magnitude_bits(factors[i]) > bits_of(power_of_two(40))) return true;
      }
    }
    return false;
  }

  [[nodiscard]] MXQ_COLD double operator[](std::size_t k) const noexcept {
    const std::size_t row = is_column ? k : line;
    const std::size_t col = is_column ? line : k;
    if (!operand.is_quantized()) {
      float value = 0;
      operand.values.convert(operand.values.grid.part({row, col, 1, 1}), detail::grid_of(&value, 1, 1, 1));
      return value;
    }
    const Grid& elements = operand.stored.elements;
    const std::uint8_t code = read_code(elements.at(row, 0), elements.col_stride, col, operand.geometry().bits);
    float factors[kernel_step];
    read_factors({row, col, 1, 1}, factors);
    return operand.decoder.exact_value(code, factors[0]);
  }

  /// The factors of a region of at most kernel_step blocks. Returns how many there are.
  MXQ_COLD std::size_t read_factors(const Region& region, float* factors) const noexcept {
    float scales[kernel_step] = {};
    const Tile tile(region, operand.geometry());
    MXQ_ASSERT(tile.blocks() <= kernel_step);
    operand.read_factors(tile, 1.0F, scales, factors);
    return tile.blocks();
  }
};

inline double exact_dot(const OperandLine& a, const OperandLine& b, std::size_t depth) noexcept {
  double sum = 0;
  for (std::size_t k = 0; k < depth && !is_nan(sum); ++k) sum += a[k] * b[k];
  return sum;
}

}  // namespace mxq::detail::inline MXQ_ABI
