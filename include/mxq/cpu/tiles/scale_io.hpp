// Copies a tile's scales between a matrix of scales and a flat array. The flat array has the scales of every row of the
// tile, so it repeats the scale of a block that spans several rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "operands.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Moves `count` pieces of `Size` bytes, which lie `stride` apart in the matrix and side by side in the flat array.
template <std::size_t Size>
void move_pieces(Direction direction, std::uint8_t* stored, std::ptrdiff_t stride, std::uint8_t* flat,
                 std::size_t count) noexcept {
  for (std::size_t i = 0; i < count; ++i) {
    if (direction == Direction::store) {
      std::memcpy(stored + as_signed(i) * stride, flat + i * Size, Size);
    } else {
      std::memcpy(flat + i * Size, stored + as_signed(i) * stride, Size);
    }
  }
}

/// Moves the `count` scales from (row, col) on.
inline void move_scale_row(Direction direction, const RawScales& scales, std::size_t row, std::size_t col,
                           std::size_t count, std::uint8_t* flat) noexcept {
  const RawMatrix& raw = scales.raw;
  if (scales.is_interleaved) return move_pieces<1>(direction, scales.at(row, col), interleaved_rows, flat, count);
  if (!scales.is_swizzled) {
    if (direction == Direction::load && count >= 16 && raw.is_row_contiguous()) {
      std::memcpy(flat, raw.at(row, col), count * raw.element_size);
      return;
    }
    if (raw.element_size == 4) return move_pieces<4>(direction, raw.at(row, col), raw.col_stride, flat, count);
    if (raw.element_size == 2) return move_pieces<2>(direction, raw.at(row, col), raw.col_stride, flat, count);
    return move_pieces<1>(direction, raw.at(row, col), raw.col_stride, flat, count);
  }
  // In the swizzled layout, four adjacent scales of a row are contiguous, and the next four are one tile further on.
  constexpr std::ptrdiff_t tile_bytes = mxq::swizzled_offset(0, 4, 8);
  if (col % 4 == 0 && count % 4 == 0)
    return move_pieces<4>(direction, scales.at(row, col), tile_bytes, flat, count / 4);
  for (std::size_t i = 0; i < count; ++i) move_pieces<1>(direction, scales.at(row, col + i), 0, flat + i, 1);
}

/// Loads the scales of every row of a tile, or stores those of the blocks that start in the tile.
MXQ_NOINLINE inline void move_scales(Direction direction, const RawScales& scales, const Geometry& geometry,
                                     const Tile& tile, void* flat_scales) noexcept {
  auto* const flat = static_cast<std::uint8_t*>(flat_scales);
  const bool stores = direction == Direction::store;
  const RawMatrix& raw = scales.raw;
  const std::size_t col = tile.col / geometry.block_cols;
  MXQ_ASSERT(col + tile.blocks_per_row <= raw.cols && (tile.row + tile.rows - 1) / geometry.block_rows < raw.rows);
  if (stores && col * geometry.block_cols != tile.col) return;

  const std::size_t row_size = tile.blocks_per_row * raw.element_size;
  if (geometry.block_rows == 1 && scales.is_plain() && raw.is_row_contiguous()) {
    const RawMatrix stored{raw.at(tile.row, col), tile.rows, row_size, raw.row_stride, 1, 1};
    const RawMatrix local = detail::raw_matrix_of(flat, tile.rows, row_size, row_size);
    return portable::copy_rows(stores ? local : stored, stores ? stored : local, row_size);
  }
  // These two are incremented in the loop, which saves a division for each row of a tall tile.
  std::size_t scale_row = tile.row / geometry.block_rows;
  std::size_t row_in_block = tile.row % geometry.block_rows;
  for (std::size_t row = 0; row < tile.rows; ++row) {
    if (!stores || row_in_block == 0) {
      move_scale_row(direction, scales, scale_row, col, tile.blocks_per_row, flat + row * row_size);
    }
    if (++row_in_block == geometry.block_rows) {
      row_in_block = 0;
      ++scale_row;
    }
  }
}

/// Zeroes the tiles of swizzled scales that hold padding; the scales in them are written afterwards.
inline void clear_edge_tiles(const RawMatrix& scales) noexcept {
  constexpr std::size_t tile_bytes = mxq::swizzled_size(1, 1);
  const std::size_t size = mxq::swizzled_size(scales.rows, scales.cols);
  const std::size_t tile_row_bytes = mxq::swizzled_size(1, scales.cols);
  for (std::size_t end = tile_row_bytes; scales.cols % 4 != 0 && end <= size; end += tile_row_bytes) {
    std::memset(scales.data + end - tile_bytes, 0, tile_bytes);
  }
  if (scales.rows % 128 != 0 && size != 0) std::memset(scales.data + size - tile_row_bytes, 0, tile_row_bytes);
}

template <class Bits>
void keep_scales_as(const RawScales& known, const RawScales& stored) noexcept {
  for (std::size_t row = 0; row < stored.raw.rows; ++row) {
    for (std::size_t col = 0; col < stored.raw.cols; ++col) {
      const auto scale = portable::load<Bits>(known.at(row, col));
      if (portable::load<Bits>(stored.at(row, col)) != scale) portable::store(stored.at(row, col), scale);
    }
  }
}

/// Copies scales that are known beforehand. Slices that share a scale may be written concurrently, so a scale that
/// already has the right value is not stored again.
MXQ_NOINLINE inline void keep_scales(const RawScales& known, const RawScales& stored) noexcept {
  if (stored.raw.element_size == 4) return keep_scales_as<std::uint32_t>(known, stored);
  if (stored.raw.element_size == 2) return keep_scales_as<std::uint16_t>(known, stored);
  keep_scales_as<std::uint8_t>(known, stored);
}

}  // namespace mxq::detail::inline MXQ_ABI
