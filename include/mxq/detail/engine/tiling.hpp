// Cuts a matrix into tiles that fit the first-level cache, and orders them so that memory keeps up.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../grid.hpp"
#include "operands.hpp"
#include "parallel.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most values in a tile, padding included.
inline constexpr std::size_t tile_capacity = 8192;

/// A region whose values lie row after row in a flat array, each row padded to `pitch` values.
struct Tile : Region {
  std::size_t pitch;
  std::size_t blocks_per_row;

  Tile(Region region, const Geometry& geometry) noexcept : Region(region) {
    const std::size_t unit = geometry.kernel_block != 0 ? geometry.kernel_block : kernel_step;
    pitch = (cols + unit - 1) & ~(unit - 1);
    blocks_per_row = geometry.kernel_block != 0 ? pitch / unit : 1;
  }

  /// What kernels work on, which may go a little past the last row.
  [[nodiscard]] std::size_t count() const noexcept { return round_up(rows * pitch, kernel_step); }
  [[nodiscard]] std::size_t blocks() const noexcept { return rows * blocks_per_row; }
  [[nodiscard]] bool is_unpadded() const noexcept { return count() == rows * cols; }
};

/// Whether a job must see all of a block before it works on any part.
enum class Blocks { separable, whole };

/// A matrix as a grid of units, the pieces that threads share. A unit is one tile, or the tiles of a large block.
class Tiling {
 public:
  Tiling(const Grid& values, const Geometry& geometry, Blocks blocks, std::size_t capacity = tile_capacity) noexcept
      : rows_(values.rows), cols_(values.cols) {
    // Down the columns, a tile is tall enough to read whole cache lines and wide enough to write them.
    const bool by_column = values.is_column_major();
    const std::size_t size = smaller<std::size_t>(capacity, by_column ? 64 * 128 : 2048);
    const bool one_block_wide = blocks == Blocks::whole || geometry.kernel_block == 0;
    const std::size_t width = one_block_wide ? smaller(geometry.block_cols, cols_) : cols_;
    tile_cols_ = smaller<std::size_t>(width, by_column ? 128 : size);
    tile_rows_ = size / Tile({0, 0, 1, tile_cols_}, geometry).pitch;
    unit_cols_ = blocks == Blocks::whole || (one_block_wide && width < cols_) ? width : tile_cols_;
    unit_rows_ = blocks == Blocks::whole && geometry.block_rows > 1 ? smaller(geometry.block_rows, rows_) : tile_rows_;
    units_across_ = ceil_div(cols_, unit_cols_);
    streams_ = by_column ? 1 : 2;
  }

  [[nodiscard]] std::size_t units() const noexcept { return ceil_div(rows_, unit_rows_) * units_across_; }
  [[nodiscard]] std::size_t tile_rows() const noexcept { return tile_rows_; }
  [[nodiscard]] std::size_t tasks(const Context& context) const noexcept {
    return task_count(context, units(), rows_ * cols_);
  }

  /// Calls visit(unit, next) for a share of the units, where `next` is the unit to prefetch meanwhile. It alternates
  /// between distant streams, which one core reads faster than a single one.
  template <class Visit>
  void for_each_unit(Share share, const Visit& visit) const {
    const std::size_t length = ceil_div(share.last - share.first, streams_);
    for (std::size_t step = 0; step < length; ++step) {
      for (std::size_t index = share.first + step; index < share.last; index += length) {
        const Region unit = unit_at(index / units_across_ * unit_rows_, index % units_across_ * unit_cols_);
        const bool ends_row = unit.col + unit.cols == cols_;
        visit(unit, index + 1 == share.last
                        ? unit
                        : unit_at(ends_row ? unit.row + unit.rows : unit.row, ends_row ? 0 : unit.col + unit.cols));
      }
    }
  }

  /// Calls visit(tile, next) for the tiles of `unit`, where `next` is the matching part of `next_unit`.
  template <class Visit>
  void for_each_tile(Region unit, Region next_unit, const Visit& visit) const {
    for (std::size_t row = 0; row < unit.rows; row += tile_rows_) {
      for (std::size_t col = 0; col < unit.cols; col += tile_cols_) {
        const bool next_has_it = row < next_unit.rows && col < next_unit.cols;
        visit(tile_at(unit, row, col), tile_at(next_has_it ? next_unit : unit, row, col));
      }
    }
  }

  template <class Visit>
  void for_each_tile(Share share, const Visit& visit) const {
    for_each_unit(share, [&](Region unit, Region next) { for_each_tile(unit, next, visit); });
  }

 private:
  [[nodiscard]] Region unit_at(std::size_t row, std::size_t col) const noexcept {
    return {row, col, smaller(unit_rows_, rows_ - row), smaller(unit_cols_, cols_ - col)};
  }

  [[nodiscard]] Region tile_at(Region unit, std::size_t row, std::size_t col) const noexcept {
    return {unit.row + row, unit.col + col, smaller(tile_rows_, unit.rows - row), smaller(tile_cols_, unit.cols - col)};
  }

  std::size_t rows_, cols_;
  std::size_t tile_rows_, tile_cols_;
  std::size_t unit_rows_, unit_cols_;
  std::size_t units_across_;
  std::size_t streams_;
};

/// Prefetches `part`, in which 16 values take `spacing` bytes.
inline Lookahead lookahead_of(const Grid& part, std::size_t spacing) noexcept {
  const Grid runs = part.is_column_major() ? part.transposed() : part;
  return {reinterpret_cast<std::uintptr_t>(runs.data), (runs.is_dense() ? runs.rows : 1) * runs.cols * runs.item,
          runs.row_stride, runs.has_runs() ? spacing : 0, 0};
}

}  // namespace mxq::detail::inline MXQ_ABI
