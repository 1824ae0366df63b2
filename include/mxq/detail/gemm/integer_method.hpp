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

class IntegerMethod : public Method {
 public:
  template <class A, class B>
  static constexpr bool takes_formats = A::element_type::is_integer&& A::block_rows == 1 && A::block_cols == 32 &&
                                        (std::is_same_v<B, MXFP4> || std::is_same_v<B, MXFP6_E2M3> ||
                                         std::is_same_v<B, MXINT8> || std::is_same_v<B, NVFP4>);

  /// Under a more extreme global scale NVFP4's values can be subnormal or infinite, and not an integer times a factor.
  static bool suits(const Operands& operands) noexcept {
    const std::uint32_t global_scale = magnitude_bits(operands.b.decoder.global_scale);
    return global_scale >= bits_of(power_of_two(-110)) && global_scale <= bits_of(power_of_two(110));
  }

  template <class A, class B, class E = typename B::element_type>
  IntegerMethod(A /*activations*/, B /*weights*/, const Operands& operands) noexcept
      : Method{&accumulate,
               {8, max_rows},
               {max_weight_rows, 4096},
               false,
               smaller<std::size_t>(operands.depth(), max_row_depth),
               0},
        dot_(MXQ_KERNEL(operands.isa, dot_integers<E, B::block_cols>)),
        expand_(MXQ_KERNEL(operands.isa, expand_weights<E>)),
        multiply_(MXQ_KERNEL(operands.isa, multiply_integers<B::block_cols, 2 * unsigned_codes<E>.offset>)),
        transpose_bytes_(MXQ_KERNEL(operands.isa, convert_grid<std::uint8_t, std::uint8_t>)),
        weight_rows_(*MXQ_KERNEL(operands.isa, weight_rows)),
        offset_(static_cast<std::int32_t>(unsigned_codes<E>.offset)),
        gain_(unsigned_codes<E>.unit * A::element_type::step) {
    work_bytes =
        sizeof(Work) + smaller(operands.a.rows, max_rows) * ceil_div(depth_block, 32) * sizeof(ActivationBlock);
  }

 private:
  static constexpr std::size_t max_rows = 128;
  static constexpr std::size_t max_weight_rows = 32;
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

  /// Fills work.words and work.factors. Whatever lies past the region meets zero activations or is not stored.
  void unpack_weights(const Operand& weights, Region region, Work& work, TileBuffers& buffers) const noexcept {
    const Geometry& geometry = weights.geometry();
    const Tile tile(region, geometry);
    const bool is_full = region.rows == weight_rows_ && region.cols % 128 == 0;
    Grid codes = codes_part(weights.packed.elements, geometry, region);
    if (!is_full || !codes.has_runs()) {
      const Grid staged = detail::grid_of(work.codes, codes.rows, codes.cols, chunk_cols);
      weights.packed.copy_bytes(codes, staged);
      codes = staged;
    }
    expand_(codes.data, codes.row_stride, round_up(region.cols, 128), work.words);

    Grid scales = detail::grid_of(buffers.codes, tile.rows, tile.blocks_per_row, tile.blocks_per_row);
    if (weights.packed.scales.is_swizzled) {
      move_scales(Direction::load, weights.packed.scales, geometry, tile, scales.data);
    } else {
      scales =
          weights.packed.scales.grid.part({tile.row, tile.col / geometry.block_cols, tile.rows, tile.blocks_per_row});
    }
    if (!is_full) std::memset(work.scales, 0, sizeof(work.scales));
    transpose_bytes_(scales, detail::grid_of(work.scales, scales.cols, scales.rows, weight_rows_).transposed());
    weights.decoder.scale_factors(work.scales, round_up(scales.cols, 2) * weight_rows_, weights.decoder.global_scale,
                                  gain_, work.factors);
  }

  static void accumulate(const Method& method, const Operands& operands, const Block& block) noexcept {
    const auto& self = static_cast<const IntegerMethod&>(method);
    Work& work = *static_cast<Work*>(block.work);
    auto* const activations = reinterpret_cast<ActivationBlock*>(&work + 1);
    for (std::size_t first = 0; first < operands.depth(); first += method.depth_block) {
      const std::size_t depth = smaller(method.depth_block, operands.depth() - first);
      pack_activations(operands.a, {block.row, first, block.rows, depth}, operands.b.geometry(), self.offset_,
                       activations, block.buffers);
      const std::size_t by_rows = reads_row_by_row(operands) ? depth - depth % chunk_cols : 0;
      if (by_rows != 0) self.add_row_by_row(operands, block, first, by_rows, activations, work);
      if (by_rows != depth) {
        self.add_side_by_side(operands.b, block, first + by_rows, depth - by_rows,
                              activations + by_rows / 32 * block.rows, work);
      }
    }
  }

  void add_row_by_row(const Operands& operands, const Block& block, std::size_t first, std::size_t depth,
                      const ActivationBlock* activations, Work& work) const noexcept {
    for (std::size_t m = 0; m < block.rows; ++m) {
      work.activation_rows[m].fill(activations + m, block.rows, depth / 32, operands.b.geometry(), offset_,
                                   *MXQ_KERNEL(operands.isa, lanes));
    }
    CodeRowWalk walk(operands.b, {block.col, first, block.cols, depth}, gain_, work.row_room);
    for (CodeRows next; walk.next(next);) {
      for (std::size_t m = 0; m < block.rows; ++m) {
        dot_(next, work.activation_rows[m].words, work.activation_rows[m].factors, block.sum_at(m, 0));
      }
    }
  }

  void add_side_by_side(const Operand& weights, const Block& block, std::size_t first, std::size_t depth,
                        const ActivationBlock* activations, Work& work) const noexcept {
    const Grid local_sums = detail::grid_of(work.sums, block.rows, weight_rows_, weight_rows_);
    const auto rows_at = [&](std::size_t n) {
      return Region{block.col + n, first, smaller(weight_rows_, block.cols - n), depth};
    };
    for (std::size_t n = 0; n < block.cols; n += weight_rows_) {
      // Meanwhile the next rows are fetched in the order of memory.
      const Region next = rows_at(n + weight_rows_ < block.cols ? n + weight_rows_ : n);
      Lookahead ahead =
          lookahead_of(codes_part(weights.packed.elements, weights.geometry(), next), weights.geometry().bytes(64));
      weights.prefetch_scales(next, depth / weights.geometry().block_cols / cache_line + 1);
      const Grid sums = block.sums.part({0, n, block.rows, weight_rows_});
      weights.values.convert(sums, local_sums);
      for (std::size_t k = 0; k < depth; k += chunk_cols) {
        const Region chunk{block.col + n, first + k, rows_at(n).rows, smaller(chunk_cols, depth - k)};
        unpack_weights(weights, chunk, work, block.buffers);
        multiply_(work.words, work.factors, ceil_div(chunk.cols, 32), activations + k / 32 * block.rows, block.rows,
                  work.sums, ahead);
      }
      weights.values.convert(local_sums, sums);
    }
  }

  void (*dot_)(const CodeRows&, const std::uint32_t*, const float*, float*) noexcept;
  void (*expand_)(const std::uint8_t*, std::ptrdiff_t, std::size_t, std::uint32_t*) noexcept;
  void (*multiply_)(const std::uint32_t*, const float*, std::size_t, const ActivationBlock*, std::size_t, float*,
                    Lookahead&) noexcept;
  ConvertKernel transpose_bytes_;
  std::size_t weight_rows_;
  std::int32_t offset_;
  float gain_;
};

}  // namespace mxq::detail::inline MXQ_ABI
