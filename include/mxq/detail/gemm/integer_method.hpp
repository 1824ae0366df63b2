// a * transpose(b) for int8 activations and weights whose values are small integers: each block is summed exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

class IntegerMethod : public Method {
 public:
  template <class A, class B>
  static constexpr bool takes_formats =
      A::element_type::is_integer&& A::block_rows == 1 && A::block_cols == 32 &&
      (std::is_same_v<B, MXFP4> || std::is_same_v<B, MXFP6_E2M3> || std::is_same_v<B, MXINT8> ||
       std::is_same_v<B, NVFP4>);

  /// Under a more extreme global scale NVFP4's values can be subnormal or infinite, and not an integer times a factor.
  static bool suits(const Operands& operands) noexcept {
    const std::uint32_t global_scale = magnitude_bits(operands.b.decoder.global_scale);
    return global_scale >= bits_of(power_of_two(-110)) && global_scale <= bits_of(power_of_two(110));
  }

  template <class A, class B, class E = typename B::element_type>
  IntegerMethod(A /*activations*/, B /*weights*/, const Operands& operands) noexcept
      : Method{&accumulate, {8, max_rows}, {max_weight_rows, 4096}, false, smaller<std::size_t>(operands.depth(), 16384), 0},
        expand_(MXQ_KERNEL(operands.isa, expand_weights<E>)),
        multiply_(MXQ_KERNEL(operands.isa, multiply_integers<B::block_cols, 2 * unsigned_codes<E>.offset>)),
        weight_rows_(*MXQ_KERNEL(operands.isa, weight_rows)),
        offset_(static_cast<std::int32_t>(unsigned_codes<E>.offset)),
        gain_(unsigned_codes<E>.unit * A::element_type::step) {
    work_bytes = sizeof(Work) + smaller(operands.a.rows, max_rows) * ceil_div(depth_block, 32) * sizeof(ActivationBlock);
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
  };

  /// Four bytes that lie at the even places of `bytes`, side by side.
  static std::uint32_t even_bytes(std::uint64_t bytes) noexcept {
    bytes &= 0x00FF00FF00FF00FF;
    bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
    return static_cast<std::uint32_t>(bytes | bytes >> 16);
  }

  static std::int32_t sum_of_signed_bytes(std::uint64_t bytes) noexcept {
    bytes ^= 0x8080808080808080;
    const std::uint64_t pairs = (bytes & 0x00FF00FF00FF00FF) + (bytes >> 8 & 0x00FF00FF00FF00FF);
    return static_cast<std::int32_t>(pairs * 0x0001000100010001 >> 48) - 8 * 128;
  }

  /// Writes the blocks of `region` as [blocks, rows], in the order that expand_weights gives the weights.
  void pack_activations(const Operands& operands, Region region, ActivationBlock* out, TileBuffers& buffers) const noexcept {
    const Operand& a = operands.a;
    const Geometry& weights = operands.b.geometry();
    for (std::size_t row = 0; row < region.rows; ++row) {
      for (std::size_t col = 0; col < region.cols; col += tile_capacity) {
        const Tile tile({region.row + row, region.col + col, 1, smaller(tile_capacity, region.cols - col)}, a.geometry());
        a.read_factors(tile, 1.0F, buffers.scales, buffers.decode_factors);
        a.packed.copy_bytes(a.packed.elements.part(tile), detail::grid_of(buffers.codes, 1, tile.cols, tile.cols));
        std::memset(buffers.codes + tile.cols, 0, tile.pitch - tile.cols);
        for (std::size_t i = 0; i < tile.blocks(); ++i) {
          ActivationBlock block{{}, {}, buffers.decode_factors[i]};
          // Here an activation may itself overflow; an infinite factor leaves its sums to the exact path.
          if (is_finite(block.factor) && magnitude_bits(block.factor) > bits_of(power_of_two(120))) {
            block.factor = float_of(infinity_bits);
          }
          MXQ_UNROLL
          for (std::size_t part = 0; part < 4; ++part) {
            const auto bytes = portable::load<std::uint64_t>(buffers.codes + 32 * i + 8 * part);
            block.words[2 * part] = weights.bits == 4 ? even_bytes(bytes) : static_cast<std::uint32_t>(bytes);
            block.words[2 * part + 1] = weights.bits == 4 ? even_bytes(bytes >> 8) : static_cast<std::uint32_t>(bytes >> 32);
            block.corrections[weights.block_cols == 16 ? part / 2 : 0] -= offset_ * sum_of_signed_bytes(bytes);
          }
          out[(col / 32 + i) * region.rows + row] = block;
        }
      }
    }
  }

  /// Fills work.words and work.factors. Whatever lies past the region meets zero activations or is not stored.
  void unpack_weights(const Operand& weights, Region region, Lookahead& ahead, Work& work, TileBuffers& buffers) const noexcept {
    const Geometry& geometry = weights.geometry();
    const Tile tile(region, geometry);
    const bool is_full = region.rows == weight_rows_ && region.cols % 128 == 0;
    Grid codes = codes_part(weights.packed.elements, geometry, region);
    if (!is_full || !codes.has_runs()) {
      const Grid staged = detail::grid_of(work.codes, codes.rows, codes.cols, chunk_cols);
      weights.packed.copy_bytes(codes, staged);
      codes = staged;
    }
    expand_(codes.data, codes.row_stride, round_up(region.cols, 128), work.words, ahead);

    Grid scales = detail::grid_of(buffers.codes, tile.rows, tile.blocks_per_row, tile.blocks_per_row);
    if (weights.packed.scales.is_swizzled) {
      move_scales<Direction::load>(weights.packed.scales, geometry, tile, scales.data);
    } else {
      scales = weights.packed.scales.grid.part({tile.row, tile.col / geometry.block_cols, tile.rows, tile.blocks_per_row});
    }
    if (!is_full) std::memset(work.scales, 0, sizeof(work.scales));
    weights.packed.copy_bytes(scales, detail::grid_of(work.scales, scales.cols, scales.rows, weight_rows_).transposed());
    weights.decoder.scale_factors(work.scales, round_up(scales.cols, 2) * weight_rows_, weights.decoder.global_scale, gain_, work.factors);
  }

  static void accumulate(const Method& method, const Operands& operands, const Block& block) noexcept {
    const auto& self = static_cast<const IntegerMethod&>(method);
    const Operand& weights = operands.b;
    Work& work = *static_cast<Work*>(block.work);
    auto* const activations = reinterpret_cast<ActivationBlock*>(&work + 1);
    const Grid local_sums = detail::grid_of(work.sums, block.rows, self.weight_rows_, self.weight_rows_);

    for (std::size_t first = 0; first < operands.depth(); first += method.depth_block) {
      const std::size_t depth = smaller(method.depth_block, operands.depth() - first);
      self.pack_activations(operands, {block.row, first, block.rows, depth}, activations, block.buffers);
      const auto rows_at = [&](std::size_t n) {
        return Region{block.col + n, first, smaller(self.weight_rows_, block.cols - n), depth};
      };
      for (std::size_t n = 0; n < block.cols; n += self.weight_rows_) {
        // These rows are read side by side, so the next ones are fetched in the order of memory meanwhile.
        const Region next = rows_at(n + self.weight_rows_ < block.cols ? n + self.weight_rows_ : n);
        Lookahead ahead = lookahead_of(codes_part(weights.packed.elements, weights.geometry(), next),
                                       weights.geometry().bits == 6 ? 48 : 64);
        const Grid sums = block.sums.part({0, n, block.rows, self.weight_rows_});
        weights.values.convert(sums, local_sums);
        for (std::size_t k = 0; k < depth; k += chunk_cols) {
          const Region chunk{block.col + n, first + k, rows_at(n).rows, smaller(chunk_cols, depth - k)};
          self.unpack_weights(weights, chunk, ahead, work, block.buffers);
          self.multiply_(work.words, work.factors, ceil_div(chunk.cols, 32), activations + k / 32 * block.rows, block.rows, work.sums);
        }
        weights.values.convert(local_sums, sums);
      }
    }
  }

  void (*expand_)(const std::uint8_t*, std::ptrdiff_t, std::size_t, std::uint32_t*, Lookahead&) noexcept;
  void (*multiply_)(const std::uint32_t*, const float*, std::size_t, const ActivationBlock*, std::size_t, float*) noexcept;
  std::size_t weight_rows_;
  std::int32_t offset_;
  float gain_;
};

}  // namespace mxq::detail::inline MXQ_ABI
