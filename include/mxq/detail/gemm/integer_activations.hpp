// Arranges int8 activations for the integer kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "code_rows.hpp"
#include "operand.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Four bytes that lie at the even places of `bytes`, side by side.
inline std::uint32_t even_bytes(std::uint64_t bytes) noexcept {
  bytes &= 0x00FF00FF00FF00FF;
  bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
  return static_cast<std::uint32_t>(bytes | bytes >> 16);
}

inline std::int32_t sum_of_signed_bytes(std::uint64_t bytes) noexcept {
  bytes ^= 0x8080808080808080;
  const std::uint64_t pairs = (bytes & 0x00FF00FF00FF00FF) + (bytes >> 8 & 0x00FF00FF00FF00FF);
  return static_cast<std::int32_t>(pairs * 0x0001000100010001 >> 48) - 8 * 128;
}

/// Writes the blocks of `region` as [blocks, rows], for weights that have `offset` added. For 4-bit weights, every
/// eight activations are put in the order of the planes: the even ones, then the odd ones.
inline void pack_activations(const Operand& a, Region region, const Geometry& weights, std::int32_t offset,
                             ActivationBlock* out, TileBuffers& buffers) noexcept {
  for (std::size_t row = 0; row < region.rows; ++row) {
    for (std::size_t col = 0; col < region.cols; col += tile_capacity) {
      const Tile tile({region.row + row, region.col + col, 1, smaller(tile_capacity, region.cols - col)}, a.geometry());
      a.read_factors(tile, 1.0F, buffers.scales, buffers.decode_factors);
      a.stored.copy_bytes(a.stored.elements.part(tile), detail::grid_of(buffers.codes, 1, tile.cols, tile.cols));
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
          block.words[2 * part + 1] =
              weights.bits == 4 ? even_bytes(bytes >> 8) : static_cast<std::uint32_t>(bytes >> 32);
          block.corrections[weights.block_cols == 16 ? part / 2 : 0] -= offset * sum_of_signed_bytes(bytes);
        }
        out[(col / 32 + i) * region.rows + row] = block;
      }
    }
  }
}

/// One row of activations as dot_integers takes it.
struct alignas(cache_line) ActivationRow {
  std::uint32_t words[max_row_depth / 2];
  float factors[max_row_depth / 16];

  /// From `count` packed blocks that lie `stride` apart.
  void fill(const ActivationBlock* blocks, std::size_t stride, std::size_t count, const Geometry& weights,
            std::int32_t offset, std::size_t lanes) noexcept {
    const std::size_t planes = weights.bits == 4 ? 2 : 1;
    const std::size_t parts = 32 / weights.block_cols;
    std::uint32_t* vectors = words;
    std::size_t lane = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const ActivationBlock& block = blocks[i * stride];
      factors[i * parts] = factors[i * parts + parts - 1] = block.factor;
      for (std::size_t word = 0; word < 8; word += planes) {
        const std::uint32_t second = planes == 2 ? block.words[word + 1] : 0;
        vectors[lane] = block.words[word];
        vectors[lanes + lane] = second;
        vectors[planes * lanes + lane] =
            static_cast<std::uint32_t>(-offset * sum_of_signed_bytes(std::uint64_t{second} << 32 | block.words[word]));
        if (++lane == lanes) {
          lane = 0;
          vectors += (planes + 1) * lanes;
        }
      }
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
