// Moves a tile's values, codes and scales between matrices and the flat arrays that kernels take. Where a matrix
// already has the flat form, it is used in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../layout.hpp"
#include "../grid.hpp"
#include "operands.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Room for a tile's blocks, and for what kernels touch past them.
inline constexpr std::size_t tile_block_capacity = tile_capacity / 16 + 64;

/// One tile in each of its forms. Scales and factors have one entry per block in every row.
struct alignas(cache_line) TileBuffers {
  float values[tile_capacity];
  std::uint8_t codes[tile_capacity];
  float scales[tile_block_capacity] = {};
  float encode_factors[tile_block_capacity];
  float decode_factors[tile_block_capacity];

  std::uint8_t* scale_bytes() noexcept { return reinterpret_cast<std::uint8_t*>(scales); }
};

/// `part` itself if it can serve as the tile's flat array of floats, else null.
inline float* flat_floats(const Grid& part, const Tile& tile) noexcept {
  const bool is_flat = part.item == sizeof(float) && part.is_dense() && tile.is_unpadded();
  return is_flat && reinterpret_cast<std::uintptr_t>(part.data) % alignof(float) == 0
             ? reinterpret_cast<float*>(part.data)
             : nullptr;
}

/// The tile's values as floats, with zeros for padding.
MXQ_NOINLINE inline const float* read_values(const Values& source, const Tile& tile, float* buffer) noexcept {
  const Grid part = source.grid.part(tile);
  if (const float* in_place = flat_floats(part, tile)) return in_place;
  if (!tile.is_unpadded()) std::memset(buffer, 0, tile.count() * sizeof(float));
  source.convert(part, detail::grid_of(buffer, tile.rows, tile.cols, tile.pitch));
  return buffer;
}

/// The bytes of `elements` that hold a region's codes.
inline Grid codes_part(const Grid& elements, const Geometry& geometry, Region region) noexcept {
  return elements.part({region.row, geometry.bytes(region.col), region.rows,
                        geometry.bytes(round_up(region.cols, geometry.code_group))});
}

inline Lookahead values_lookahead(const Values& values, Region next) noexcept {
  return lookahead_of(values.grid.part(next), 16 * values.grid.item);
}

inline Lookahead codes_lookahead(const Packed& packed, const Geometry& geometry, Region next) noexcept {
  return lookahead_of(codes_part(packed.elements, geometry, next), geometry.bytes(16));
}

inline bool is_flat_codes(const Grid& part, const Geometry& geometry, const Tile& tile) noexcept {
  return part.is_dense() && part.rows * part.cols == geometry.bytes(tile.count());
}

MXQ_NOINLINE inline const std::uint8_t* read_codes(const Packed& source, const Geometry& geometry, const Tile& tile,
                                                   std::uint8_t* buffer) noexcept {
  const Grid part = codes_part(source.elements, geometry, tile);
  if (is_flat_codes(part, geometry, tile)) return part.data;
  if (part.rows * part.cols != geometry.bytes(tile.count())) std::memset(buffer, 0, geometry.bytes(tile.count()));
  source.copy_bytes(part, detail::grid_of(buffer, part.rows, part.cols, geometry.bytes(tile.pitch)));
  return buffer;
}

/// Copies `count` scales, from (row, col) rightward, between any matrix of scales and a flat array.
template <Direction D>
MXQ_INLINE void move_scale_row(const Scales& scales, std::size_t row, std::size_t col, std::size_t count,
                               std::uint8_t* flat) noexcept {
  const auto move = [](std::uint8_t* stored, std::uint8_t* local, std::size_t size) {
    std::memcpy(D == Direction::store ? stored : local, D == Direction::store ? local : stored, size);
  };
  const Grid grid = scales.grid;
  if (scales.is_swizzled) {
    std::uint8_t* const line = grid.data + mxq::swizzled_offset(row, 0, grid.cols);
    std::size_t i = 0;
    for (; col % 4 == 0 && i + 4 <= count; i += 4) move(line + mxq::swizzled_offset(0, col + i, 0), flat + i, 4);
    for (; i < count; ++i) move(line + mxq::swizzled_offset(0, col + i, 0), flat + i, 1);
  } else if (grid.item == 1) {
    for (std::size_t i = 0; i < count; ++i) move(grid.at(row, col + i), flat + i, 1);
  } else {
    for (std::size_t i = 0; i < count; ++i) move(grid.at(row, col + i), flat + i * sizeof(float), sizeof(float));
  }
}

/// Loads the scales of every row of a tile, or stores those of the blocks whose first value lies in the tile.
template <Direction D>
MXQ_NOINLINE void move_scales(const Scales& scales, const Geometry& geometry, const Tile& tile,
                              std::uint8_t* flat) noexcept {
  const std::size_t col = tile.col / geometry.block_cols;
  if (D == Direction::store && col * geometry.block_cols != tile.col) return;
  const std::size_t row_size = tile.blocks_per_row * scales.grid.item;
  if (geometry.block_rows == 1 && !scales.is_swizzled && scales.grid.has_runs()) {
    const Grid stored{scales.grid.at(tile.row, col), tile.rows, row_size, scales.grid.row_stride, 1, 1};
    const Grid local = detail::grid_of(flat, tile.rows, row_size, row_size);
    return portable::copy_runs(D == Direction::store ? local : stored, D == Direction::store ? stored : local, row_size);
  }
  std::size_t scale_row = tile.row / geometry.block_rows;
  std::size_t within = tile.row % geometry.block_rows;
  for (std::size_t row = 0; row < tile.rows; ++row) {
    if (D == Direction::load || within == 0) {
      move_scale_row<D>(scales, scale_row, col, tile.blocks_per_row, flat + row * row_size);
    }
    if (++within == geometry.block_rows) {
      within = 0;
      ++scale_row;
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
