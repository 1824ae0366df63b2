// The small-M GEMM, for a few rows of activations, as in decoding a token. The weights are decoded in registers and
// never stored. One pass over the weights serves up to four rows of activations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "method.hpp"
#include "row_tiles.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The bytes 0 to 255, from which a table of the decode factors of all one-byte scales is made.
struct AllBytes {
  std::uint8_t bytes[256] = {};

  constexpr AllBytes() noexcept {
    for (std::size_t i = 0; i < 256; ++i) bytes[i] = static_cast<std::uint8_t>(i);
  }
};

inline constexpr AllBytes all_bytes{};

class SmallMGemm {
 public:
  /// `W` is a format or a value type.
  template <class W>
  static constexpr bool takes_weights() noexcept {
    if constexpr (Format<W>) return short_block<W> != 0 || W::block_cols == whole_axis;
    return true;
  }

  static bool supports(const GemmOperands& operands) noexcept {
    const GemmOperand& weights = operands.b;
    if (!weights.is_quantized()) return weights.values.raw.is_row_contiguous();
    return weights.decoder.global_scales.is_uniform() || weights.has_moderate_global_scales();
  }

  /// Sets the method up for `rows` rows of the activations.
  MXQ_NOINLINE static Method method(const SmallMKernels& kernels, const GemmOperands& operands,
                                    std::size_t rows) noexcept {
    const bool nt = operands.layout == GemmLayout::nt;
    const Geometry& geometry = operands.b.geometry();
    const BlockExtent tile_cols{RowTileIterator::col_granule, RowTileIterator::max_cols(geometry.bits)};
    BlockLimits limits = nt_limits;
    if (!nt) limits.cols = {tile_cols.granule, smaller(tile_cols.limit, max_block_extent)};
    const std::size_t k_block = even_split(operands.k(), tile_cols);
    const std::size_t width = nt ? k_block : even_split(smaller(operands.b.cols, limits.cols.limit), tile_cols);
    const std::size_t packed_bytes = smaller(rows, max_rows) * (k_block + pitch_padding) * sizeof(float);
    return {.accumulate = &accumulate,
            .kernels = {.small_m = &kernels},
            .limits = limits,
            .k_granule = tile_cols.granule,
            .k_block = k_block,
            .packed_bytes = packed_bytes,
            .work_bytes = packed_bytes + RowTileIterator::scratch_bytes(geometry.bytes(width)),
            .prescale = operands.prescale()};
  }

 private:
  /// The order of an output's terms depends on the number of rows in its pass. Threads therefore take whole blocks of
  /// this many rows, so that the passes are the same for any number of threads.
  static constexpr std::size_t max_rows = 24;
  static constexpr BlockLimits nt_limits{.rows = {max_rows, max_rows},
                                         .cols = {max_kernel_rows, max_block_extent},
                                         .is_column_major = false,
                                         .pads_rows = false};
  static_assert(nt_limits.fit_with(max_rows * (RowTileIterator::max_cols(4) + pitch_padding) * sizeof(float) +
                                   RowTileIterator::scratch_bytes(RowTileIterator::max_row_bytes)));

  static void accumulate(const Method& method, const GemmOperands& operands, const OutputBlock& block) noexcept {
    const SmallMKernels& kernels = *method.kernels.small_m;
    const bool nt = operands.layout == GemmLayout::nt;
    const GemmOperand& weights = operands.b;
    const GlobalScales& globals = weights.decoder.global_scales;
    alignas(cache_line) float byte_factors[256];
    if (weights.stored.scales.raw.element_size == 1) {
      weights.decoder.kernels->decode_factors(all_bytes.bytes, 256, {globals.is_uniform() ? globals.at(0) : 1.0F},
                                              kernels.factor_prescale, byte_factors);
    }
    const FloatRows activations{static_cast<float*>(block.work), method.k_block + pitch_padding};
    const FloatRows accumulators = block.accumulator_rows();
    // The rows are spread evenly over the passes: 9 rows are taken as 3 + 3 + 3, and not as 4 + 4 + 1.
    const std::size_t passes = ceil_div(block.rows, kernels.rows_per_pass);
    const std::size_t fewest_rows = block.rows / passes;
    const std::size_t longer_passes = block.rows % passes;

    for (std::size_t first = block.first_k; first < block.last_k; first += method.k_block) {
      const std::size_t k_count = smaller(method.k_block, block.last_k - first);
      RowTileIterator tiles(
          weights, nt ? Region{block.col, first, block.cols, k_count} : Region{first, block.col, k_count, block.cols},
          kernels.granularity, passes, static_cast<std::uint8_t*>(block.work) + method.packed_bytes);
      read_activations(operands, {block.row, first, block.rows, k_count}, activations, block.buffers);
      for (std::size_t m = 0; !nt && !globals.is_uniform() && m < block.rows; ++m) {
        for (std::size_t k = 0; k < k_count; ++k)
          activations.row(m)[k] = exact_multiply(activations.row(m)[k], *globals.address(first + k));
      }
      while (tiles.advance()) {
        for (std::size_t pass = 0, m = 0; pass < passes; ++pass) {
          const std::size_t rows = fewest_rows + (pass < longer_passes ? 1 : 0);
          kernels.by_rows[rows - 1](tiles.tile, byte_factors, activations.from(m, nt ? 0 : tiles.row),
                                    accumulators.from(m, nt ? tiles.row : 0), tiles.ahead);
          m += rows;
        }
      }
    }
  }

  /// Converts activations to prescaled floats, and pads each row with zeros to a multiple of kernel_step.
  static void read_activations(const GemmOperands& operands, const Region& region, FloatRows to,
                               TileBuffers& buffers) noexcept {
    const std::size_t padded = round_up(region.cols, kernel_step);
    for (std::size_t m = 0; padded != region.cols && m < region.rows; ++m) {
      std::memset(to.row(m) + padded - kernel_step, 0, kernel_step * sizeof(float));
    }
    operands.a.read(region, detail::raw_matrix_of(to.data, region.rows, region.cols, to.pitch), region, buffers);
    for (std::size_t m = 0; m < region.rows; ++m) operands.prescale_activations(to.row(m), region.cols);
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
