// Runs GPTQ on a whole matrix: shares its row tiles among the threads, and has the results encoded.
#pragma once

#include <cstddef>
#include <functional>
#include <numeric>
#include <vector>

#include "../core/validate.hpp"
#include "row_tile_quantizer.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Receives the quantized values of the rows from `first_row` on, and writes their codes.
using EncodeRows = std::function<void(MatrixView<const float> values, std::size_t first_row)>;

inline void check_hessian_shape(const char* call, Shape2D hessian, Shape2D weights) {
  require(hessian.rows == weights.cols && hessian.cols == weights.cols, call, ": the Hessian has shape ", hessian,
          ", expected ", Shape2D{weights.cols, weights.cols}, " for weights of shape ", weights);
}

/// The output must already hold scales for `weights`. A row's result depends on no other row, and so not on the
/// threads.
inline void run_gptq(const Values& weights, const GptqOutput& output, const HessianFactors& hessian,
                     std::size_t refinements, const EncodeRows& encode, const Context& context) {
  if (weights.raw.empty()) return;
  const FormatInfo& format = output.matrix.format;
  const std::size_t rows = weights.raw.rows;
  const std::size_t cols = weights.raw.cols;
  const std::size_t tasks =
      task_count(context, ceil_div(rows, gptq_block_size), rows * cols * hessian.cholesky.side_blocks());
  std::vector<RowTileQuantizer> quantizers;
  quantizers.reserve(tasks);
  for (std::size_t task = 0; task < tasks; ++task) quantizers.emplace_back(hessian, output, context.isa);

  // Each round takes at least one tile for each task, and ends on a scale block, so that its rows can be encoded as a
  // slice.
  const std::size_t block_rows = format.block_rows == whole_axis ? 1 : format.block_rows;
  const std::size_t pitch = smaller(std::lcm(tasks * gptq_block_size, block_rows), round_up(rows, gptq_block_size));
  const HostBuffer values(pitch * cols * sizeof(float));
  for (std::size_t top = 0; top < rows; top += pitch) {
    const MatrixView<float> part(values.data<float>(), smaller(pitch, rows - top), cols, 1, as_signed(pitch));
    const std::size_t tiles = ceil_div(part.rows(), gptq_block_size);
    parallel_ranges(context, smaller(tasks, tiles), tiles, [&](ThreadRange range) {
      for (std::size_t first = range.first * gptq_block_size; first < range.last * gptq_block_size;
           first += gptq_block_size) {
        const std::size_t count = smaller(gptq_block_size, part.rows() - first);
        weights.convert(weights.raw.part({top + first, 0, count, cols}),
                        detail::raw_matrix_of(part).part({first, 0, count, cols}));
        quantizers[range.task].quantize({part.data() + first, pitch, top + first, count}, refinements);
      }
    });
    encode(part, top);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
