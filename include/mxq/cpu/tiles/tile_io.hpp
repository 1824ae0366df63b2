// Moves a tile's values and codes between matrices and the flat arrays that kernels take. Where a matrix already has
// the flat form, it is used in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../core/raw_matrix.hpp"
#include "operands.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most blocks in a tile. It is a multiple of kernel_step, because kernels round their counts up to that.
inline constexpr std::size_t tile_block_capacity = max_tile_values / min_short_block;
static_assert(tile_block_capacity % kernel_step == 0);

/// Buffers for one tile at each stage. Scales and factors have one entry per block in every row.
struct alignas(cache_line) TileBuffers {
  float values[tile_capacity];
  std::uint8_t codes[max_tile_values];
  float scales[tile_block_capacity] = {};  ///< Holds scales of any type.
  float encode_factors[tile_block_capacity];
  float decode_factors[tile_block_capacity];
};

/// How many factors the kernels read for a tile. Tile::count() may reach a few blocks past the tile's last row.
inline std::size_t factor_count(const Tile& tile, const Geometry& geometry) noexcept {
  MXQ_ASSERT(tile.count() <= max_tile_values && tile.blocks() <= tile_block_capacity);
  const std::size_t most_spare =
      geometry.has_short_blocks() && tile.rows * tile.pitch % kernel_step != 0 ? kernel_step / min_short_block - 1 : 0;
  return smaller(tile.blocks() + most_spare, tile_block_capacity);
}

/// block_globals for rows with scales of their own.
MXQ_NOINLINE inline const float* spread_row_scales(const GlobalScales& scales, const Region& rows, std::size_t across,
                                                   std::size_t count, float* buffer) noexcept {
  for (std::size_t row = 0; row < rows.rows; ++row) {
    const float scale = *scales.address(rows.row + row);
    const float eight[] = {scale, scale, scale, scale, scale, scale, scale, scale};
    float* const blocks = buffer + row * across;
    std::size_t block = 0;
    for (; block + 8 <= across; block += 8) std::memcpy(blocks + block, eight, sizeof(eight));
    for (; block < across; ++block) blocks[block] = scale;
  }
  for (std::size_t i = rows.rows * across; i < round_up(count, kernel_step); ++i) buffer[i] = 1.0F;
  return buffer;
}

/// The global scales of `count` blocks, of which each of the region's rows has `across`. The result may point to
/// `buffer`, which holds `count` floats rounded up to kernel_step.
inline BlockGlobals block_globals(const GlobalScales& scales, const Region& rows, std::size_t across, std::size_t count,
                                  float* buffer) noexcept {
  if (scales.is_uniform() || rows.rows == 1) return {scales.at(rows.row)};
  return {1.0F, spread_row_scales(scales, rows, across, count, buffer)};
}

inline BlockGlobals block_globals(const GlobalScales& scales, const Tile& tile, std::size_t count,
                                  float* buffer) noexcept {
  return block_globals(scales, tile, tile.blocks_per_row, count, buffer);
}

/// Whether a kernel for values of `size` bytes can read the rows in place.
inline bool has_contiguous_rows(const RawMatrix& raw, std::size_t size) noexcept {
  return raw.element_size == size && raw.is_row_contiguous() &&
         (reinterpret_cast<std::uintptr_t>(raw.data) & (size - 1)) == 0;
}

inline bool has_contiguous_float_rows(const RawMatrix& raw) noexcept { return has_contiguous_rows(raw, sizeof(float)); }

/// `part` itself if it can serve as the tile's flat array of floats, else null.
MXQ_NOINLINE inline float* flat_floats(const RawMatrix& part, const Tile& tile) noexcept {
  return has_contiguous_float_rows(part) && part.is_dense() && tile.is_unpadded() ? reinterpret_cast<float*>(part.data)
                                                                                  : nullptr;
}

/// The tile's values as a flat array, with zeros for padding. They are floats, or keep their 16-bit type if
/// `value_size` is 2, which needs contiguous rows. `buffer` holds tile_capacity floats.
MXQ_NOINLINE inline const void* read_values(const Values& source, const Tile& tile, float* buffer,
                                            std::size_t value_size = sizeof(float)) noexcept {
  MXQ_ASSERT(tile.count() * value_size <= tile_capacity * sizeof(float));
  const RawMatrix part = source.raw.part(tile);
  if (has_contiguous_rows(part, value_size) && part.is_dense() && tile.is_unpadded()) return part.data;
  if (!tile.is_unpadded()) std::memset(buffer, 0, tile.count() * value_size);
  if (value_size == sizeof(float)) {
    source.convert(part, detail::raw_matrix_of(buffer, tile.rows, tile.cols, tile.pitch));
  } else {
    const std::size_t row_bytes = tile.cols * value_size;
    portable::copy_rows(
        part,
        detail::raw_matrix_of(reinterpret_cast<std::uint8_t*>(buffer), tile.rows, row_bytes, tile.pitch * value_size),
        row_bytes);
  }
  return buffer;
}

/// The bytes of `elements` that hold a region's codes.
MXQ_NOINLINE inline RawMatrix codes_part(const RawMatrix& elements, const Geometry& geometry,
                                         const Region& region) noexcept {
  MXQ_ASSERT(region.col * geometry.bits % 8 == 0);
  return elements.part({region.row, geometry.bytes(region.col), region.rows,
                        geometry.bytes(round_up(region.cols, geometry.code_group))});
}

inline bool is_flat_codes(const RawMatrix& part, const Geometry& geometry, const Tile& tile) noexcept {
  return part.is_dense() && part.rows * part.cols == geometry.bytes(tile.count());
}

MXQ_NOINLINE inline const std::uint8_t* read_codes(const PackedMemory& source, const Geometry& geometry,
                                                   const Tile& tile, std::uint8_t* buffer) noexcept {
  MXQ_ASSERT(tile.count() <= tile_capacity);
  const RawMatrix part = codes_part(source.elements, geometry, tile);
  if (is_flat_codes(part, geometry, tile)) return part.data;
  if (part.rows * part.cols != geometry.bytes(tile.count())) std::memset(buffer, 0, geometry.bytes(tile.count()));
  source.copy_bytes(part, detail::raw_matrix_of(buffer, part.rows, part.cols, geometry.bytes(tile.pitch)));
  return buffer;
}

MXQ_NOINLINE inline Prefetcher values_prefetcher(const Values& values, const Region& next) noexcept {
  return Prefetcher::of(values.raw.part(next), next.rows * next.cols, Cache::first);
}

MXQ_NOINLINE inline Prefetcher codes_prefetcher(const PackedMemory& stored, const Geometry& geometry,
                                                const Region& next) noexcept {
  return Prefetcher::of(codes_part(stored.elements, geometry, next), next.rows * next.cols, Cache::first);
}

}  // namespace mxq::detail::inline MXQ_ABI
