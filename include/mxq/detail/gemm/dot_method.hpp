// a * transpose(b) for a few rows of activations, where the time goes into reading the weights: they are decoded in
// registers on their way to the sums.
#pragma once

#include <cstddef>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

class DotMethod : public Method {
 public:
  /// With more rows than this, decoding the weights once and storing them is faster.
  static constexpr std::size_t max_rows = 3;

  template <class F>
  static constexpr bool takes_format = kernel_block<F> != 0 || F::block_cols == whole_axis;

  static bool suits(const Operands& operands) noexcept {
    return operands.a.rows <= max_rows && operands.b.packed.elements.has_runs();
  }

  template <class F>
  DotMethod(F /*format*/, const Operands& operands) noexcept
      : Method{&accumulate, {max_rows, max_rows}, {16, 4096}, false, smaller<std::size_t>(operands.depth(), 16384), 0},
        dot_(MXQ_KERNEL(operands.isa, dot_codes<typename F::element_type, kernel_block<F>>)),
        gain_(*MXQ_KERNEL(operands.isa, decode_gain<typename F::element_type>)) {
    work_bytes = (2 * factor_capacity + operands.a.rows * round_up(depth_block, 16)) * sizeof(float);
  }

 private:
  static constexpr std::size_t max_factors = 2048;
  static constexpr std::size_t factor_capacity = max_factors + 32;

  static void accumulate(const Method& method, const Operands& operands, const Block& block) noexcept {
    const auto& self = static_cast<const DotMethod&>(method);
    const Operand& weights = operands.b;
    auto* const scales = static_cast<float*>(block.work);
    float* const factors = scales + factor_capacity;
    float* const activations = factors + factor_capacity;
    const auto sums_at = [&](std::size_t m, std::size_t n) { return reinterpret_cast<float*>(block.sums.at(m, n)); };

    for (std::size_t first = 0; first < operands.depth(); first += method.depth_block) {
      const std::size_t depth = smaller(method.depth_block, operands.depth() - first);
      const std::size_t pitch = round_up(depth, 16);
      const Region inputs{block.row, first, block.rows, depth};
      operands.a.read(inputs, detail::grid_of(activations, block.rows, depth, pitch), inputs, block.buffers);

      // Whole steps of whole blocks go through the kernel. The rest, whose padding may hold anything, is decoded.
      const std::size_t whole = depth - depth % larger(kernel_step, weights.geometry().kernel_block);
      const std::size_t height = smaller<std::size_t>(max_factors / (round_up(depth, 16) / 16) / 2 * 2, 64);
      for (std::size_t n = 0; n < block.cols && whole != 0; n += height) {
        const Tile tile({block.col + n, first, smaller(height, block.cols - n), whole}, weights.geometry());
        weights.read_factors(tile, self.gain_, scales, factors);
        const Grid codes = codes_part(weights.packed.elements, weights.geometry(), tile);
        const CodeRows rows{codes.data, codes.row_stride, tile.rows, whole, factors, tile.blocks_per_row};
        for (std::size_t m = 0; m < block.rows; ++m) self.dot_(rows, activations + m * pitch, sums_at(m, n));
      }
      for (std::size_t n = 0; n < block.cols && whole != depth; n += 16) {
        const Region rest{block.col + n, first + whole, smaller<std::size_t>(16, block.cols - n), depth - whole};
        weights.read(rest, detail::grid_of(factors, rest.rows, rest.cols, 128), rest, block.buffers);
        for (std::size_t i = 0; i < rest.rows * block.rows; ++i) {
          const std::size_t m = i / rest.rows;
          *sums_at(m, n + i % rest.rows) += MXQ_KERNEL(operands.isa, dot_floats)(factors + i % rest.rows * 128, activations + m * pitch + whole, rest.cols);
        }
      }
    }
  }

  void (*dot_)(const CodeRows&, const float*, float*) noexcept;
  float gain_;
};

}  // namespace mxq::detail::inline MXQ_ABI
