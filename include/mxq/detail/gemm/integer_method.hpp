// a * transpose(b) for int8 activations and weights whose values are small integers: each block is summed exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "code_rows.hpp"
#include "integer_activations.hpp"
#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

class IntegerMethod final : public Method {
 public:
  /// `A` is void for activations that are not quantized.
  template <class A>
  static constexpr bool takes_activations = requires {
    requires A::element_type::is_integer && A::block_rows == 1 && A::block_cols == 32;
  };

  template <class B>
  static constexpr bool takes_weights = std::is_same_v<B, MXFP4> || std::is_same_v<B, MXFP6_E2M3> ||
                                        std::is_same_v<B, MXINT8> || std::is_same_v<B, NVFP4>;

  /// Under a more extreme global scale NVFP4's values can be subnormal or infinite, and not an integer times a factor.
  static bool suits(const Operands& operands) noexcept {
    const std::uint32_t global_scale = magnitude_bits(operands.b.decoder.global_scale);
    return global_scale >= bits_of(power_of_two(-110)) && global_scale <= bits_of(power_of_two(110));
  }

  template <class A, class B, class E = typename B::element_type>
  IntegerMethod(A /*activations*/, B /*weights*/, const Operands& operands) noexcept
      : Method(block_limits),
        kernels_(kernels_for<IntegerProduct<B>>(operands.isa)),
        offset_(static_cast<std::int32_t>(unsigned_codes<E>.offset)),
        gain_(unsigned_codes<E>.unit * A::element_type::step) {
    depth_block = smaller(operands.depth(), max_row_depth);
    work_bytes =
        sizeof(Work) + smaller(operands.a.rows, max_rows) * ceil_div(depth_block, 32) * sizeof(ActivationBlock);
  }

  void accumulate(const Operands& operands, const OutputBlock& block) const noexcept override {
    Work& work = *static_cast<Work*>(block.work);
    auto* const activations = reinterpret_cast<ActivationBlock*>(&work + 1);
    for (std::size_t first = 0; first < operands.depth(); first += depth_block) {
      const std::size_t depth = smaller(depth_block, operands.depth() - first);
      pack_activations(operands.a, {block.row, first, block.rows, depth}, operands.b.geometry(), offset_, activations,
                       block.buffers);
      const std::size_t by_rows = reads_row_by_row(operands) ? depth - depth % chunk_cols : 0;
      if (by_rows != 0) add_row_by_row(operands, block, first, by_rows, activations, work);
      if (by_rows != depth) {
        add_side_by_side(operands.b, block, first + by_rows, depth - by_rows, activations + by_rows / 32 * block.rows,
                         work);
      }
    }
  }

 private:
  static constexpr std::size_t max_rows = 128;
  static constexpr BlockLimits block_limits{{8, max_rows}, {max_weight_rows, max_block_extent}, false};
  static constexpr std::size_t max_factors = chunk_cols / 16 * max_weight_rows;

  /// The activation blocks follow it.
  struct alignas(cache_line) Work {
    std::uint32_t words[chunk_cols / 4 * max_weight_rows];
    std::uint8_t codes[chunk_cols * max_weight_rows];
    std::uint8_t scales[max_factors];
    float factors[max_factors];
    float sums[max_rows * max_weight_rows];
    CodeRowWalk::Room row_room;
    ActivationRow activation_rows[few_rows];
  };

  static_assert(block_limits.fit_with(sizeof(Work) + max_rows * max_row_depth / 32 * sizeof(ActivationBlock)));
  static_assert(max_factors <= tile_capacity, "swizzled scales pass through a tile's codes");

  /// Fills work.words and work.factors. Whatever lies past the region meets zero activations or is not stored.
  void unpack_weights(const Operand& weights, Region region, Work& work, TileBuffers& buffers) const noexcept {
    const Geometry& geometry = weights.geometry();
    const Tile tile(region, geometry);
    const bool is_full = region.rows == kernels_.weight_rows && region.cols % 128 == 0;
    Grid codes = codes_part(weights.stored.elements, geometry, region);
    if (!is_full || !codes.has_runs()) {
      const Grid staged = detail::grid_of(work.codes, codes.rows, codes.cols, chunk_cols);
      weights.stored.copy_bytes(codes, staged);
      codes = staged;
    }
    kernels_.expand(codes.data, codes.row_stride, round_up(region.cols, 128), work.words);

    Grid scales = detail::grid_of(buffers.codes, tile.rows, tile.blocks_per_row, tile.blocks_per_row);
    if (weights.stored.scales.is_swizzled) {
      move_scales(Direction::load, weights.stored.scales, geometry, tile, scales.data);
    } else {
      scales =
          weights.stored.scales.grid.part({tile.row, tile.col / geometry.block_cols, tile.rows, tile.blocks_per_row});
    }
    if (!is_full) std::memset(work.scales, 0, sizeof(work.scales));
    kernels_.transpose_bytes(scales,
                             detail::grid_of(work.scales, scales.cols, scales.rows, kernels_.weight_rows).transposed());
    weights.decoder.kernels->decode_factors(work.scales, round_up(scales.cols, 2) * kernels_.weight_rows,
                                            weights.decoder.global_scale, gain_, work.factors);
  }

  void add_row_by_row(const Operands& operands, const OutputBlock& block, std::size_t first, std::size_t depth,
                      const ActivationBlock* activations, Work& work) const noexcept {
    MXQ_ASSERT(block.rows <= few_rows);
    for (std::size_t m = 0; m < block.rows; ++m) {
      work.activation_rows[m].fill(activations + m, block.rows, depth / 32, operands.b.geometry(), offset_,
                                   kernels_.lanes);
    }
    CodeRowWalk walk(operands.b, {block.col, first, block.cols, depth}, gain_, work.row_room);
    for (CodeRows next; walk.next(next);) {
      for (std::size_t m = 0; m < block.rows; ++m) {
        kernels_.dot(next, work.activation_rows[m].words, work.activation_rows[m].factors, block.sum_at(m, 0));
      }
    }
  }

  void add_side_by_side(const Operand& weights, const OutputBlock& block, std::size_t first, std::size_t depth,
                        const ActivationBlock* activations, Work& work) const noexcept {
    const Grid local_sums = detail::grid_of(work.sums, block.rows, kernels_.weight_rows, kernels_.weight_rows);
    const auto rows_at = [&](std::size_t n) {
      return Region{block.col + n, first, smaller(kernels_.weight_rows, block.cols - n), depth};
    };
    for (std::size_t n = 0; n < block.cols; n += kernels_.weight_rows) {
      // Meanwhile the next rows are fetched in the order of memory.
      const Region next = rows_at(n + kernels_.weight_rows < block.cols ? n + kernels_.weight_rows : n);
      Lookahead ahead =
          lookahead_of(codes_part(weights.stored.elements, weights.geometry(), next), weights.geometry().bytes(64));
      weights.prefetch_scales(next, depth / weights.geometry().block_cols / cache_line + 1);
      const Grid sums = block.sums.part({0, n, block.rows, kernels_.weight_rows});
      weights.values.convert(sums, local_sums);
      for (std::size_t k = 0; k < depth; k += chunk_cols) {
        const Region chunk{block.col + n, first + k, rows_at(n).rows, smaller(chunk_cols, depth - k)};
        unpack_weights(weights, chunk, work, block.buffers);
        kernels_.multiply(work.words, work.factors, ceil_div(chunk.cols, 32), activations + k / 32 * block.rows,
                          block.rows, work.sums, ahead);
      }
      weights.values.convert(local_sums, sums);
    }
  }

  const IntegerKernels& kernels_;
  std::int32_t offset_;
  float gain_;
};

}  // namespace mxq::detail::inline MXQ_ABI
