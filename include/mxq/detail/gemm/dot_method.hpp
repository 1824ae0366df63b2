// a * transpose(b) for a few rows of activations, where the time goes into reading the weights: they are decoded in
// registers on their way to the sums.
#pragma once

#include <cstddef>

#include "code_rows.hpp"
#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

class DotMethod final : public Method {
  static constexpr BlockLimits block_limits{{few_rows, few_rows}, {16, max_block_extent}, false};
  static_assert(block_limits.fit_with(sizeof(CodeRowWalk::Room) + few_rows * max_row_depth * sizeof(float)));

  /// What is left of a row after its whole blocks and steps is decoded in groups of this shape.
  static constexpr std::size_t rest_rows = 16;
  static constexpr std::size_t max_rest_cols = 128;

 public:
  template <class F>
  static constexpr bool takes_format = kernel_block<F> != 0 || F::block_cols == whole_axis;

  DotMethod(const DotKernels& kernels, const Operands& operands) noexcept : Method(block_limits), kernels_(kernels) {
    MXQ_ASSERT(reads_row_by_row(operands));
    depth_block = smaller(operands.depth(), max_row_depth);
    work_bytes = sizeof(CodeRowWalk::Room) + operands.a.rows * round_up(depth_block, 16) * sizeof(float);
  }

  void accumulate(const Operands& operands, const OutputBlock& block) const noexcept override {
    const Operand& weights = operands.b;
    auto& room = *static_cast<CodeRowWalk::Room*>(block.work);
    auto* const activations = reinterpret_cast<float*>(&room + 1);

    for (std::size_t first = 0; first < operands.depth(); first += depth_block) {
      const std::size_t depth = smaller(depth_block, operands.depth() - first);
      const std::size_t pitch = round_up(depth, 16);
      const Region inputs{block.row, first, block.rows, depth};
      operands.a.read(inputs, detail::grid_of(activations, block.rows, depth, pitch), inputs, block.buffers);

      // Whole steps of whole blocks go through the kernel. The rest, whose padding may hold anything, is decoded.
      const std::size_t whole = depth - depth % larger(kernel_step, weights.geometry().kernel_block);
      CodeRowWalk walk(weights, {block.col, first, block.cols, whole}, kernels_.gain, room);
      for (CodeRows next; walk.next(next);) {
        for (std::size_t m = 0; m < block.rows; ++m)
          kernels_.dot_codes(next, activations + m * pitch, block.sum_at(m, 0));
      }
      MXQ_ASSERT(depth - whole <= max_rest_cols);
      alignas(cache_line) float decoded[rest_rows][max_rest_cols];
      for (std::size_t n = 0; n < block.cols && whole != depth; n += rest_rows) {
        const Region rest{block.col + n, first + whole, smaller(rest_rows, block.cols - n), depth - whole};
        weights.read(rest, detail::grid_of(&decoded[0][0], rest.rows, rest.cols, max_rest_cols), rest, block.buffers);
        for (std::size_t m = 0; m < block.rows; ++m) {
          for (std::size_t i = 0; i < rest.rows; ++i) {
            *block.sum_at(m, n + i) += kernels_.dot_floats(decoded[i], activations + m * pitch + whole, rest.cols);
          }
        }
      }
    }
  }

 private:
  const DotKernels& kernels_;
};

}  // namespace mxq::detail::inline MXQ_ABI
