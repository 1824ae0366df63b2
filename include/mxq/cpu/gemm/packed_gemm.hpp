// The packed GEMM, for any shape and any format. One operand is packed as floats into panels, which stay in the L2
// cache and are read as vectors. The other operand is decoded one 12 x 256 micro-panel at a time into the L1 cache, and
// its values are broadcast.
//
// In gemm_nt the weights are the broadcast operand, so their rows need no transposing. In gemm_nn the activations are.
#pragma once

#include <cstddef>
#include <cstring>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <GemmLayout P>
class PackedGemm {
  static constexpr bool nt = P == GemmLayout::nt;
  static constexpr BlockExtent broadcast_extent{micro_panel_rows,
                                                max_block_extent / micro_panel_rows* micro_panel_rows};
  static constexpr BlockExtent vector_extent = nt ? BlockExtent{max_panel_width, 512} : BlockExtent{128, 256};
  static constexpr BlockLimits block_limits{.rows = nt ? vector_extent : broadcast_extent,
                                            .cols = nt ? broadcast_extent : vector_extent,
                                            .is_column_major = nt,
                                            .pads_rows = true};
  /// How much of the L2 cache the panels may take. Padding their rows adds at most half as much.
  static constexpr std::size_t cached_floats = std::size_t{1} << 17;
  static_assert(block_limits.fit_with(cached_floats * 3 / 2 * sizeof(float)));

  /// The shape of the thin micro-kernel. With few activation rows, the full one would mostly multiply padding.
  static constexpr std::size_t thin_rows = nt ? micro_panel_rows : 1, thin_vectors = nt ? 1 : 2;
  /// In gemm_nn, a micro-panel of at most this many rows goes to the thin micro-kernel.
  static constexpr std::size_t max_thin_nn_rows = 3;

 public:
  static Method method(const GemmOperands& operands) noexcept {
    const std::size_t width =
        smaller(round_up(nt ? operands.a.rows : operands.b.cols, vector_extent.granule), vector_extent.limit);
    const std::size_t k_block = smaller(cached_floats / width / micro_panel_k * micro_panel_k, operands.k());
    const std::size_t bytes = (width + pitch_padding) * k_block * sizeof(float);
    return {.accumulate = &accumulate,
            .kernels = {.packed = &MXQ_DISPATCH(operands.isa, packed_gemm_kernels<thin_rows, thin_vectors>)},
            .limits = block_limits,
            .k_granule = micro_panel_k,
            .k_block = k_block,
            .packed_bytes = bytes,
            .work_bytes = bytes,
            .prescale = operands.prescale()};
  }

 private:
  static void accumulate(const Method& method, const GemmOperands& operands, const OutputBlock& block) noexcept {
    const PackedGemmKernels& kernels = *method.kernels.packed;
    const GemmOperand& broadcast = nt ? operands.b : operands.a;
    const std::size_t top = nt ? block.col : block.row;
    const RawMatrix accumulators = nt ? block.accumulators.transposed() : block.accumulators;
    const std::size_t width = kernels.panel_width;
    alignas(cache_line) float micro_panel[micro_panel_rows * micro_panel_k];

    for (std::size_t first = block.first_k; first < block.last_k; first += method.k_block) {
      const std::size_t k_count = smaller(method.k_block, block.last_k - first);
      const Panels panels = pack(method, operands, block, first, k_count);
      const auto region_at = [&](std::size_t row, std::size_t k) {
        return Region{top + row, first + k, smaller(micro_panel_rows, accumulators.rows - row),
                      smaller(micro_panel_k, k_count - k)};
      };
      for (std::size_t row = 0; row < accumulators.rows; row += micro_panel_rows) {
        if (accumulators.rows - row < micro_panel_rows) std::memset(micro_panel, 0, sizeof(micro_panel));
        for (std::size_t k = 0; k < k_count; k += micro_panel_k) {
          const Region region = region_at(row, k);
          broadcast.read(region, detail::raw_matrix_of(micro_panel, region.rows, region.cols, micro_panel_k),
                         region_at(row + micro_panel_rows < accumulators.rows ? row + micro_panel_rows : row, k),
                         block.buffers);
          for (std::size_t i = 0; !nt && i < region.rows; ++i) {
            operands.prescale_activations(micro_panel + i * micro_panel_k, region.cols);
          }
          for (std::size_t col = 0; col < accumulators.cols; col += width) {
            const bool is_thin = nt ? accumulators.cols - col <= width / 2 : region.rows <= max_thin_nn_rows;
            const auto kernel = is_thin ? kernels.thin : kernels.full;
            kernel(micro_panel, region.rows, region.cols, panels.data + col * panels.col_step + k * panels.pitch,
                   panels.pitch, reinterpret_cast<float*>(accumulators.at(row, col)),
                   absolute(accumulators.row_stride) / sizeof(float));
          }
        }
      }
    }
  }

  /// The packed operand. Column c of row k lies at data + c * col_step + k * pitch, if c is the first column of a
  /// panel.
  struct Panels {
    float* data;
    std::size_t col_step, pitch;
  };

  /// Packs the part of the vector operand that the block needs, for the indices [first, first + k_count) of K.
  static Panels pack(const Method& method, const GemmOperands& operands, const OutputBlock& block, std::size_t first,
                     std::size_t k_count) noexcept {
    auto* const data = static_cast<float*>(block.work);
    const std::size_t width = method.kernels.packed->panel_width;
    if constexpr (!nt) {
      const std::size_t pitch = round_up(block.cols, max_panel_width) + pitch_padding;
      MXQ_ASSERT(k_count * pitch * sizeof(float) <= method.packed_bytes);
      const Region region{first, block.col, k_count, block.cols};
      if (block.cols % width != 0) std::memset(data, 0, k_count * pitch * sizeof(float));
      operands.b.read(region, detail::raw_matrix_of(data, k_count, block.cols, pitch), region, block.buffers);
      return {data, 1, pitch};
    }
    MXQ_ASSERT(round_up(block.rows, width) * k_count * sizeof(float) <= method.packed_bytes);
    for (std::size_t row = 0; row < block.rows; row += width) {
      const Region region{block.row + row, first, smaller(width, block.rows - row), k_count};
      if (region.rows < width) std::memset(data + row * k_count, 0, width * k_count * sizeof(float));
      read_transposed(operands, region, detail::raw_matrix_of(data + row * k_count, k_count, width, width),
                      block.buffers);
      operands.prescale_activations(data + row * k_count, width * k_count);
    }
    return {data, k_count, width};
  }

  /// Reads rows of activations into the first columns of `panel`. The copy kernel transposes in registers only whole
  /// squares of a vector's length, so the remaining rows are first padded to such a square.
  static void read_transposed(const GemmOperands& operands, Region region, const RawMatrix& panel,
                              TileBuffers& buffers) noexcept {
    const std::size_t side = smaller(panel.cols, max_lanes);
    const Region whole{region.row, region.col, region.rows / side * side, region.cols};
    const std::size_t remainder = region.rows - whole.rows;
    if (whole.rows != 0)
      operands.a.read(whole, panel.transposed().part({0, 0, whole.rows, whole.cols}), whole, buffers);
    if (remainder == 0) return;
    alignas(cache_line) float padded[max_lanes * micro_panel_k] = {};
    for (std::size_t k = 0; k < region.cols; k += micro_panel_k) {
      const Region part{region.row + whole.rows, region.col + k, remainder, smaller(micro_panel_k, region.cols - k)};
      operands.a.read(part, detail::raw_matrix_of(padded, remainder, part.cols, micro_panel_k), part, buffers);
      MXQ_DISPATCH(operands.isa, convert_kernel<float, float>)
      (detail::raw_matrix_of(padded, side, part.cols, micro_panel_k),
       panel.transposed().part({whole.rows, k, side, part.cols}));
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
