// a * transpose(b) for a few rows of activations, where the time goes into reading the weights: they are decoded in
// registers on their way to the sums.
#pragma once

#include <cstddef>

#include "code_rows.hpp"
#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

class DotMethod : public Method {
 public:
  template <class F>
  static constexpr bool takes_format = kernel_block<F> != 0 || F::block_cols == whole_axis;

  template <class F>
  DotMethod(F /*format*/, const Operands& operands) noexcept
      : Method{&accumulate,
               {few_rows, few_rows},
               {16, 4096},
               false,
               smaller<std::size_t>(operands.depth(), max_row_depth),
               0},
        dot_(MXQ_KERNEL(operands.isa, dot_codes<typename F::element_type, kernel_block<F>>)),
        gain_(*MXQ_KERNEL(operands.isa, decode_gain<typename F::element_type>)) {
    work_bytes = sizeof(CodeRowWalk::Room) + operands.a.rows * round_up(depth_block, 16) * sizeof(float);
  }

 private:
  static void accumulate(const Method& method, const Operands& operands, const Block& block) noexcept {
    const auto& self = static_cast<const DotMethod&>(method);
    const Operand& weights = operands.b;
    auto& room = *static_cast<CodeRowWalk::Room*>(block.work);
    auto* const activations = reinterpret_cast<float*>(&room + 1);

    for (std::size_t first = 0; first < operands.depth(); first += method.depth_block) {
      const std::size_t depth = smaller(method.depth_block, operands.depth() - first);
      const std::size_t pitch = round_up(depth, 16);
      const Region inputs{block.row, first, block.rows, depth};
      operands.a.read(inputs, detail::grid_of(activations, block.rows, depth, pitch), inputs, block.buffers);

      // Whole steps of whole blocks go through the kernel. The rest, whose padding may hold anything, is decoded.
      const std::size_t whole = depth - depth % larger(kernel_step, weights.geometry().kernel_block);
      CodeRowWalk walk(weights, {block.col, first, block.cols, whole}, self.gain_, room);
      for (CodeRows next; walk.next(next);) {
        for (std::size_t m = 0; m < block.rows; ++m) self.dot_(next, activations + m * pitch, block.sum_at(m, 0));
      }
      alignas(cache_line) float decoded[16][128];
      const auto dot_floats = MXQ_MINOR_KERNEL(operands.isa, dot_floats);
      for (std::size_t n = 0; n < block.cols && whole != depth; n += 16) {
        const Region rest{block.col + n, first + whole, smaller<std::size_t>(16, block.cols - n), depth - whole};
        weights.read(rest, detail::grid_of(&decoded[0][0], rest.rows, rest.cols, 128), rest, block.buffers);
        for (std::size_t m = 0; m < block.rows; ++m) {
          for (std::size_t i = 0; i < rest.rows; ++i) {
            *block.sum_at(m, n + i) += dot_floats(decoded[i], activations + m * pitch + whole, rest.cols);
          }
        }
      }
    }
  }

  void (*dot_)(const CodeRows&, const float*, float*) noexcept;
  float gain_;
};

}  // namespace mxq::detail::inline MXQ_ABI
