// The int8 GEMM: gemm_nt for int8 activations, and weights whose elements are small integers times a power of two. The
// dot product of each block is computed exactly in integers. kernels/int8_gemm.inl explains the kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "method.hpp"
#include "row_tiles.hpp"

namespace mxq::detail::inline MXQ_ABI {

class Int8Gemm {
 public:
  /// `W` is a format or a value type.
  template <class W>
  static constexpr bool takes_weights() noexcept {
    if constexpr (Format<W>) return fits_int8_kernels<typename W::element_type> && has_exact_factors<W>;
    return false;
  }

  static bool supports(const GemmOperands& operands) noexcept {
    return operands.a.int8_step != 0 && operands.b.has_moderate_global_scales();
  }

  MXQ_NOINLINE static Method method(const Int8Kernels& kernels, const GemmOperands& operands) noexcept {
    const Geometry& geometry = operands.b.geometry();
    const std::size_t granule = larger(RowTileIterator::col_granule, kernels.group_cols);
    const std::size_t rows = smaller(operands.a.rows, max_int8_rows);
    const std::size_t granule_bytes = rows * (granule / kernels.group_cols) * kernels.group_bytes;
    const std::size_t max_k =
        smaller(cached_bytes / granule_bytes, RowTileIterator::max_cols(geometry.bits) / granule) * granule;
    const std::size_t k_block = even_split(operands.k(), {granule, max_k});
    const std::size_t packed_bytes = round_up(k_block / granule * granule_bytes, cache_line);
    // If all of K is packed at once, neighbouring blocks reuse the packed activations. Blocks can then be narrow enough
    // for their accumulators to stay in the cache.
    BlockLimits limits = block_limits;
    if (k_block >= operands.k()) {
      limits.cols.limit = smaller(round_up(cached_accumulators / rows, max_kernel_rows), max_block_extent);
    }
    // All three are powers of two, so the caller's rounding mode cannot change the result.
    const float prescale = kernels.prescale * value_prescale / operands.a.int8_step;
    return {.accumulate = &accumulate,
            .kernels = {.int8 = &kernels},
            .limits = limits,
            .k_granule = granule,
            .k_block = k_block,
            .packed_bytes = packed_bytes,
            .work_bytes = packed_bytes + RowTileIterator::scratch_bytes(geometry.bytes(k_block)),
            .prescale = prescale};
  }

 private:
  /// How much of the L2 cache the packed activations, in bytes, and the accumulators, in floats, may take.
  static constexpr std::size_t cached_bytes = std::size_t{256} << 10;
  static constexpr std::size_t cached_accumulators = 32768;
  /// How far ahead the kernels for few rows prefetch into the L1 cache.
  static constexpr std::size_t near_bytes = 6144;
  static constexpr BlockLimits block_limits{.rows = {4, max_int8_rows},
                                            .cols = {max_kernel_rows, max_block_extent},
                                            .is_column_major = false,
                                            .pads_rows = false};
  static_assert(block_limits.fit_with(cached_bytes + RowTileIterator::scratch_bytes(RowTileIterator::max_row_bytes)));

  static void accumulate(const Method& method, const GemmOperands& operands, const OutputBlock& block) noexcept {
    const Int8Kernels& kernels = *method.kernels.int8;
    auto* const activations = static_cast<std::uint8_t*>(block.work);
    for (std::size_t first = block.first_k; first < block.last_k; first += method.k_block) {
      const std::size_t k_count = smaller(method.k_block, block.last_k - first);
      const Region weights{block.col, first, block.cols, k_count};
      if (block.is_leftmost || k_count != operands.k()) {
        pack(kernels, operands.a, {block.row, first, block.rows, k_count}, activations, block.buffers);
      }
      const bool is_last = first + k_count == operands.k();
      WeightPrefetcher output =
          WeightPrefetcher::of(is_last ? block.destination : RawMatrix{}, block.cols * k_count, Cache::second);
      if (operands.b.stored.scales.is_interleaved) {
        multiply_interleaved(kernels, operands.b, weights, block, output);
        continue;
      }
      // One pass over the weights is limited by memory. AMD's cores are then fastest if the kernel prefetches a few
      // rows ahead, and Intel's if it prefetches the next tile in several streams.
      const bool prefetches_near = kernels.prefetches && !cpu_features().is_intel;
      const std::size_t rows_ahead =
          prefetches_near ? smaller(ceil_div(near_bytes, operands.b.geometry().bytes(k_count) + 1), max_lanes / 2) : 0;
      RowTileIterator tiles(operands.b, weights, kernels.granularity, 1, activations + method.packed_bytes,
                            !prefetches_near);
      while (tiles.advance()) {
        kernels.multiply({tiles.tile, activations, block.rows, block.accumulator_rows().from(0, tiles.row), tiles.ahead,
                          output, rows_ahead, false});
      }
    }
  }

  /// A PreparedMatrix is padded to whole panels and blocks, so every tile is used in place.
  static void multiply_interleaved(const Int8Kernels& kernels, const GemmOperand& weights, const Region& region,
                                   const OutputBlock& block, WeightPrefetcher& output) noexcept {
    const RawMatrix& codes = weights.stored.elements;
    const RawScales& scales = weights.stored.scales;
    const std::size_t height =
        round_up(ceil_div(RowTileIterator::min_tile_bytes, region.cols / 2 + 1), interleaved_row_granule);
    for (std::size_t row = 0; row < region.rows; row += height) {
      const RowTile tile{interleaved_at(codes, 4, region.row + row, region.col / 2),
                         codes.row_stride,
                         scales.at(region.row + row, region.col / weights.geometry().block_cols),
                         scales.raw.row_stride,
                         smaller(height, region.rows - row),
                         region.cols,
                         weights.decoder.global_scales.from(region.row + row)};
      WeightPrefetcher ahead;
      if (!kernels.prefetches && row + height < region.rows) {
        const std::ptrdiff_t panel_stride = as_signed(interleaved_rows) * codes.row_stride;
        const RawMatrix next{interleaved_at(codes, 4, region.row + row + height, region.col / 2),
                             height / interleaved_rows,
                             region.cols / 2 * interleaved_rows,
                             panel_stride,
                             1,
                             1};
        ahead = WeightPrefetcher::of(next, height * region.cols, Cache::second);
      }
      kernels.multiply({tile, block.work, block.rows, block.accumulator_rows().from(0, row), ahead, output, 0, true});
    }
  }

  /// Packs a region of the activations into a matrix of ActivationGroups: [groups along K, rows].
  static void pack(const Int8Kernels& kernels, const GemmOperand& a, const Region& region, std::uint8_t* groups,
                   TileBuffers& buffers) noexcept {
    if (region.cols % kernels.group_cols != 0) {
      const std::size_t size = region.rows * kernels.group_bytes;
      std::memset(groups + region.cols / kernels.group_cols * size, 0, size);
    }
    int block_shift = 4;
    while (std::size_t{1} << block_shift < smaller(a.geometry().block_cols, tile_capacity)) ++block_shift;
    for (std::size_t col = 0; col < region.cols; col += tile_capacity) {
      const std::size_t width = smaller(tile_capacity, region.cols - col);
      const std::size_t pitch = round_up(width, 32);
      const std::size_t height = tile_capacity / round_up(width, 128);
      std::uint8_t* const first = groups + col / kernels.group_cols * region.rows * kernels.group_bytes;
      for (std::size_t top = 0; top < region.rows; top += height) {
        const Tile tile({region.row + top, region.col + col, smaller(height, region.rows - top), width}, a.geometry());
        RawMatrix codes = a.stored.elements.part(tile);
        // The padding of a ragged block may hold any codes, so such a tile is copied over zeros.
        if (width != pitch || !codes.is_row_contiguous()) {
          std::memset(buffers.codes, 0, tile.rows * pitch);
          const RawMatrix copy = detail::raw_matrix_of(buffers.codes, tile.rows, width, pitch);
          a.stored.copy_bytes(codes, copy);
          codes = copy;
        }
        a.read_factors(tile, value_prescale, buffers.scales, buffers.decode_factors);
        for (std::size_t row = 0; row < tile.rows; ++row) {
          kernels.pack({codes.at(row, 0), width, buffers.decode_factors + row * tile.blocks_per_row, block_shift,
                        first + (top + row) * kernels.group_bytes, region.rows});
        }
      }
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
