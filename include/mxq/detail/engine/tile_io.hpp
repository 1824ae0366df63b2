// Moves a tile's values, codes and scales between matrices and the flat arrays that kernels take. Where a matrix
// already has the flat form, it is used in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../layout.hpp"
#include "../arguments/grid.hpp"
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
MXQ_NOINLINE inline float* flat_floats(const Grid& part, const Tile& tile) noexcept {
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
MXQ_NOINLINE inline Grid codes_part(const Grid& elements, const Geometry& geometry, const Region& region) noexcept {
  return elements.part({region.row, geometry.bytes(region.col), region.rows,
                        geometry.bytes(round_up(region.cols, geometry.code_group))});
}

MXQ_NOINLINE inline Lookahead values_lookahead(const Values& values, const Region& next) noexcept {
  return lookahead_of(values.grid.part(next), 16 * values.grid.item);
}

MXQ_NOINLINE inline Lookahead codes_lookahead(const Packed& packed, const Geometry& geometry,
                                              const Region& next) noexcept {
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

/// Loads the scales of every row of a tile into a flat array, or stores those of the blocks that start in the tile.
MXQ_NOINLINE inline void move_scales(Direction direction, const Scales& scales, const Geometry& geometry,
                                     const Tile& tile, std::uint8_t* flat) noexcept {
  const bool stores = direction == Direction::store;
  const Grid& grid = scales.grid;
  const std::size_t col = tile.col / geometry.block_cols;
  if (stores && col * geometry.block_cols != tile.col) return;
  const std::size_t row_size = tile.blocks_per_row * grid.item;
  if (geometry.block_rows == 1 && !scales.is_swizzled && grid.has_runs()) {
    const Grid stored{grid.at(tile.row, col), tile.rows, row_size, grid.row_stride, 1, 1};
    const Grid local = detail::grid_of(flat, tile.rows, row_size, row_size);
    return portable::copy_runs(stores ? local : stored, stores ? stored : local, row_size);
  }

  // Four bytes at a time where they are a float, or neighbours in a swizzled tile.
  const bool by_words = grid.item == 4 || (scales.is_swizzled && (col | tile.blocks_per_row) % 4 == 0);
  for (std::size_t row = 0; row < tile.rows; ++row, flat += row_size) {
    const std::size_t scale_row = (tile.row + row) / geometry.block_rows;
    if (stores && scale_row * geometry.block_rows != tile.row + row) continue;
    std::uint8_t* const line =
        scales.is_swizzled ? grid.data + mxq::swizzled_offset(scale_row, 0, grid.cols) : grid.at(scale_row, 0);
    for (std::size_t at = 0; at < row_size; at += by_words ? 4 : 1) {
      const std::size_t scale_col = col + (grid.item == 4 ? at / 4 : at);
      std::uint8_t* const stored = line + (scales.is_swizzled ? as_signed(mxq::swizzled_offset(0, scale_col, 0))
                                                              : as_signed(scale_col) * grid.col_stride);
      std::uint8_t* const to = stores ? stored : flat + at;
      const std::uint8_t* const from = stores ? flat + at : stored;
      by_words ? std::memcpy(to, from, 4) : std::memcpy(to, from, 1);
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
