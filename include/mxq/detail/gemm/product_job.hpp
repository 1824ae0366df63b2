// Cuts a product into blocks, shares them among threads, and takes each from the bias to the output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../engine/parallel.hpp"
#include "method.hpp"
#include "overflow.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// No method needs more for one task.
inline constexpr std::size_t max_task_bytes = std::size_t{10} << 20;

struct ProductOutput {
  Values values;
  ConvertKernel read_old;  ///< Null unless the product is added to the output.
  const float* bias;       ///< Or null.
};

class ProductJob {
 public:
  ProductJob(const Method& method, const Operands& operands, const ProductOutput& output,
             const Context& context) noexcept
      : method_(method), operands_(operands), output_(output) {
    // Threads take different weights where there are enough, so that none decodes what another does.
    const std::size_t row_pieces = ceil_div(rows(), method.rows.granule);
    const std::size_t col_pieces = ceil_div(cols(), method.cols.granule);
    splits_cols_ = col_pieces >= smaller(row_pieces, 4 * smaller(context.threads, max_tasks));
    pieces_ = splits_cols_ ? col_pieces : row_pieces;
    tasks_ = task_count(context, pieces_, rows() * cols() * (operands.depth() / 8 + 1));
  }

  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return tasks_ * task_bytes(); }

  MXQ_NOINLINE void run(std::uint8_t* scratch, const Context& context) const {
    run_shares(context, tasks_, pieces_, [&](Share share) {
      const std::size_t granule = splits_cols_ ? method_.cols.granule : method_.rows.granule;
      const std::size_t first = share.first * granule;
      const std::size_t count = smaller(share.last * granule, splits_cols_ ? cols() : rows()) - first;
      const Region area = splits_cols_ ? Region{0, first, rows(), count} : Region{first, 0, count, cols()};
      const std::size_t height = even_block(area.rows, method_.rows);
      const std::size_t width = even_block(area.cols, method_.cols);
      TileBuffers buffers;
      for (std::size_t row = 0; row < area.rows; row += height) {
        for (std::size_t col = 0; col < area.cols; col += width) {
          run_block({area.row + row, area.col + col, smaller(height, area.rows - row), smaller(width, area.cols - col)},
                    scratch + share.task * task_bytes(), buffers);
        }
      }
    });
  }

 private:
  [[nodiscard]] std::size_t rows() const noexcept { return output_.values.grid.rows; }
  [[nodiscard]] std::size_t cols() const noexcept { return output_.values.grid.cols; }

  /// The size of the fewest equal blocks that cover `count`.
  static std::size_t even_block(std::size_t count, Extent extent) noexcept {
    return round_up(ceil_div(count, ceil_div(count, extent.limit)), extent.granule);
  }

  /// The lines of a block's sums, and their pitch, which is off the powers of two that would crowd cache sets.
  [[nodiscard]] MXQ_NOINLINE Shape sums_shape(std::size_t block_rows, std::size_t block_cols) const noexcept {
    const std::size_t height = smaller(round_up(block_rows, method_.rows.granule), method_.rows.limit);
    const std::size_t width = smaller(round_up(block_cols, method_.cols.granule), method_.cols.limit);
    return method_.sums_by_column ? Shape{width, height + 16} : Shape{height, width + 16};
  }

  [[nodiscard]] std::size_t work_bytes() const noexcept { return round_up(method_.work_bytes, cache_line); }

  [[nodiscard]] MXQ_NOINLINE std::size_t task_bytes() const noexcept {
    const Shape sums = sums_shape(rows(), cols());
    return work_bytes() + round_up(sums.rows * sums.cols, kernel_step) * sizeof(float);
  }

  MXQ_NOINLINE void run_block(Region region, std::uint8_t* memory, TileBuffers& buffers) const noexcept {
    const Shape shape = sums_shape(region.rows, region.cols);
    auto* const floats = reinterpret_cast<float*>(memory + work_bytes());
    const std::size_t count = round_up(shape.rows * shape.cols, kernel_step);
    std::memset(floats, 0, count * sizeof(float));
    const Grid padded = detail::grid_of(floats, shape.rows, shape.cols, shape.cols);
    const Grid sums = (method_.sums_by_column ? padded.transposed() : padded).part({0, 0, region.rows, region.cols});
    const Grid out = output_.values.grid.part(region);

    if (output_.read_old != nullptr) output_.read_old(out, sums);
    const Block block{region, sums, memory, buffers};
    if (output_.bias != nullptr) add_bias(block);
    method_.accumulate(method_, operands_, block);
    Lookahead none = no_lookahead(floats);
    if (MXQ_MINOR_KERNEL(operands_.isa, largest_magnitude)(floats, count, none) >= infinity_bits) mend(block);
    output_.values.convert(sums, out);
  }

  void add_bias(const Block& block) const noexcept {
    const float* const bias = output_.bias + block.col;
    const bool by_column = method_.sums_by_column;
    for (std::size_t line = 0; line < (by_column ? block.cols : block.rows); ++line) {
      float* const sums = by_column ? block.sum_at(0, line) : block.sum_at(line, 0);
      for (std::size_t i = 0; i < (by_column ? block.rows : block.cols); ++i) sums[i] += bias[by_column ? line : i];
    }
  }

  /// Does the sums that may have overflowed again, and makes every NaN the positive quiet one.
  MXQ_COLD void mend(const Block& block) const noexcept {
    auto* const row_is_huge = block.buffers.codes;
    for (std::size_t row = 0; row < block.rows; ++row) {
      row_is_huge[row] = OperandLine{operands_.a, block.row + row, false}.has_huge_factor() ? 1 : 0;
    }
    for (std::size_t col = 0; col < block.cols; ++col) {
      const OperandLine weights{operands_.b, block.col + col, operands_.product == Product::nn};
      const bool col_is_huge = weights.has_huge_factor();
      for (std::size_t row = 0; row < block.rows; ++row) {
        float& sum = *block.sum_at(row, col);
        if (!is_finite(sum) && (col_is_huge || row_is_huge[row] != 0)) {
          float old = 0;
          if (output_.read_old != nullptr) {
            output_.read_old(output_.values.grid.part({block.row + row, block.col + col, 1, 1}),
                             detail::grid_of(&old, 1, 1, 1));
          }
          const double bias = output_.bias != nullptr ? output_.bias[block.col + col] : 0.0F;
          sum = static_cast<float>(exact_dot({operands_.a, block.row + row, false}, weights, operands_.depth()) + bias +
                                   old);
        }
        if (is_nan(sum)) portable::store(&sum, quiet_nan_bits);
      }
    }
  }

  const Method& method_;
  const Operands& operands_;
  ProductOutput output_;
  bool splits_cols_;
  std::size_t pieces_, tasks_;
};

}  // namespace mxq::detail::inline MXQ_ABI
