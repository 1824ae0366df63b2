// Cuts a product into blocks, shares them among threads, and takes each from the bias to the output.
//
//                 task 0        task 1       Each task takes a range of the output's columns, which are rows of the
//             +------+------+------+------+  weights; or of its rows, if there are too few columns. It covers that with
//   output    |block |block |      |      |  equal blocks within the method's limits. A block is summed in the task's
//   [M, N]    +------+------+------+------+  own memory over all of K, so no two threads add to one output:
//             |block |block |      |      |
//             +------+------+------+------+    zero, or the old output -> + bias -> the method -> mend -> the output
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../engine/parallel.hpp"
#include "method.hpp"
#include "overflow.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct ProductOutput {
  Values values;
  ConvertKernel read_old;  ///< Null unless the product is added to the output.
  const float* bias;       ///< Or null.
};

class ProductJob {
 public:
  ProductJob(const Method& method, const Operands& operands, const ProductOutput& output,
             const Context& context) noexcept
      : method_(method),
        operands_(operands),
        output_(output),
        largest_magnitude_(kernels_for<Measuring<float>>(operands.isa)) {
    // Threads take different weights where there are enough, so that none decodes what another does.
    const std::size_t row_pieces = ceil_div(rows(), method.limits.rows.granule);
    const std::size_t col_pieces = ceil_div(cols(), method.limits.cols.granule);
    splits_cols_ = col_pieces >= smaller(row_pieces, 4 * smaller(context.threads, max_tasks));
    pieces_ = splits_cols_ ? col_pieces : row_pieces;
    tasks_ = task_count(context, pieces_, rows() * cols() * (operands.depth() / 8 + 1));
  }

  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return tasks_ * task_bytes(); }

  MXQ_NOINLINE void run(std::uint8_t* scratch, const Context& context) const {
    run_shares(context, tasks_, pieces_, [&](Share share) {
      const std::size_t granule = splits_cols_ ? method_.limits.cols.granule : method_.limits.rows.granule;
      const std::size_t first = share.first * granule;
      const std::size_t count = smaller(share.last * granule, splits_cols_ ? cols() : rows()) - first;
      const Region area = splits_cols_ ? Region{0, first, rows(), count} : Region{first, 0, count, cols()};
      const std::size_t height = even_block(area.rows, method_.limits.rows);
      const std::size_t width = even_block(area.cols, method_.limits.cols);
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

  [[nodiscard]] std::size_t work_bytes() const noexcept { return round_up(method_.work_bytes, cache_line); }

  [[nodiscard]] MXQ_NOINLINE std::size_t task_bytes() const noexcept {
    const std::size_t bytes = method_.limits.task_bytes(method_.work_bytes, {rows(), cols()});
    MXQ_ASSERT(bytes <= max_task_bytes);
    return bytes;
  }

  MXQ_NOINLINE void run_block(Region region, std::uint8_t* memory, TileBuffers& buffers) const noexcept {
    const Shape shape = method_.limits.sums_shape(region.rows, region.cols);
    MXQ_ASSERT(region.rows <= method_.limits.rows.limit && region.cols <= method_.limits.cols.limit);
    auto* const floats = reinterpret_cast<float*>(memory + work_bytes());
    const std::size_t count = round_up(shape.rows * shape.cols, kernel_step);
    std::memset(floats, 0, count * sizeof(float));
    const Grid padded = detail::grid_of(floats, shape.rows, shape.cols, shape.cols);
    const Grid sums =
        (method_.limits.sums_by_column ? padded.transposed() : padded).part({0, 0, region.rows, region.cols});
    const Grid out = output_.values.grid.part(region);

    if (output_.read_old != nullptr) output_.read_old(out, sums);
    const OutputBlock block{region, sums, memory, buffers};
    if (output_.bias != nullptr) add_bias(block);
    method_.accumulate(operands_, block);
    Lookahead none = no_lookahead(floats);
    if (largest_magnitude_(floats, count, none) >= infinity_bits) mend(block);
    output_.values.convert(sums, out);
  }

  void add_bias(const OutputBlock& block) const noexcept {
    const float* const bias = output_.bias + block.col;
    const bool by_column = method_.limits.sums_by_column;
    for (std::size_t line = 0; line < (by_column ? block.cols : block.rows); ++line) {
      float* const sums = by_column ? block.sum_at(0, line) : block.sum_at(line, 0);
      for (std::size_t i = 0; i < (by_column ? block.rows : block.cols); ++i) sums[i] += bias[by_column ? line : i];
    }
  }

  /// Does the sums that may have overflowed again, and makes every NaN the positive quiet one.
  MXQ_COLD void mend(const OutputBlock& block) const noexcept {
    bool row_is_huge[max_block_extent];
    for (std::size_t row = 0; row < block.rows; ++row) {
      row_is_huge[row] = OperandLine{operands_.a, block.row + row, false}.has_huge_factor();
    }
    for (std::size_t col = 0; col < block.cols; ++col) {
      const OperandLine weights{operands_.b, block.col + col, operands_.product == Product::nn};
      const bool col_is_huge = weights.has_huge_factor();
      for (std::size_t row = 0; row < block.rows; ++row) {
        float& sum = *block.sum_at(row, col);
        if (!is_finite(sum) && (col_is_huge || row_is_huge[row])) {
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
  MagnitudeKernel largest_magnitude_;
  bool splits_cols_;
  std::size_t pieces_, tasks_;
};

}  // namespace mxq::detail::inline MXQ_ABI
