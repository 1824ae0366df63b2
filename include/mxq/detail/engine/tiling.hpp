// Cuts a matrix into tiles that fit the first-level cache, and orders them so that memory keeps up.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../grid.hpp"
#include "operands.hpp"
#include "parallel.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most values in a tile, padding included.
inline constexpr std::size_t tile_capacity = 4096;

/// Ordinary stores read each cache line before they replace it. That is wasted on an output of this many bytes, which
/// would not stay in the cache anyway.
inline constexpr std::size_t streaming_threshold = std::size_t{16} << 20;

/// A region whose values lie row after row in a flat array, each row padded to `pitch` values.
struct Tile : Region {
  std::size_t pitch;
  std::size_t blocks_per_row;

  MXQ_NOINLINE Tile(const Region& region, const Geometry& geometry) noexcept : Region(region) {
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
  MXQ_NOINLINE Tiling(const Grid& values, const Geometry& geometry, Blocks blocks,
                      std::size_t capacity = tile_capacity) noexcept
      : rows_(values.rows), cols_(values.cols) {
    // A tile of a column-major matrix is square, so that it both reads and writes whole cache lines.
    const bool by_column = values.is_column_major();
    const bool one_block_wide = blocks == Blocks::whole || geometry.kernel_block == 0;
    const std::size_t width = one_block_wide ? smaller(geometry.block_cols, cols_) : cols_;
    tile_cols_ = smaller(width, by_column ? larger<std::size_t>(64, geometry.kernel_block) : capacity);
    tile_rows_ = capacity / Tile({0, 0, 1, tile_cols_}, geometry).pitch;

    const bool spans_rows = blocks == Blocks::whole && geometry.block_rows > 1;
    unit_cols_ = blocks == Blocks::whole || (one_block_wide && width < cols_) ? width : tile_cols_;
    unit_rows_ = spans_rows ? smaller(geometry.block_rows, rows_) : tile_rows_;
    if (by_column && !spans_rows && rows_ >= 8 * unit_rows_) {
      skew_ = reinterpret_cast<std::uintptr_t>(values.data) % cache_line / values.item % unit_rows_;
    }
    units_across_ = ceil_div(cols_, unit_cols_);
    units_down_ = ceil_div(skew_ + rows_, unit_rows_);
    // Going down follows the memory, but every row has its own page of codes; a band's pages stay in the TLB.
    band_ = by_column ? ceil_div(1024, unit_rows_) : 1;
  }

  [[nodiscard]] std::size_t units() const noexcept { return units_down_ * units_across_; }
  [[nodiscard]] std::size_t tile_rows() const noexcept { return tile_rows_; }
  [[nodiscard]] std::size_t tasks(const Context& context) const noexcept {
    return task_count(context, units(), rows_ * cols_);
  }

  /// Calls visit(unit, next) for a share of the units, where `next` is the unit to prefetch meanwhile.
  template <class Visit>
  void for_each_unit(Share share, const Visit& visit) const {
    Region next = unit_at(share.first);
    for (std::size_t index = share.first; index < share.last; ++index) {
      const Region unit = next;
      if (index + 1 < share.last) next = unit_at(index + 1);
      visit(unit, next);
    }
  }

  /// Calls visit(tile, next) for the tiles of `unit`, where `next` is the matching part of `next_unit`. A wide unit of
  /// a column-major matrix would not stay in the cache that long, so there it is the next tile to the right.
  template <class Visit>
  void for_each_tile(Region unit, Region next_unit, const Visit& visit) const {
    if (band_ > 1 && unit.cols > 4 * tile_cols_) {
      next_unit = {unit.row, unit.col + tile_cols_, unit.rows, unit.cols - tile_cols_};
    }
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
  /// Units are numbered band by band, and within a band column by column.
  [[nodiscard]] MXQ_NOINLINE Region unit_at(std::size_t index) const noexcept {
    const std::size_t top = index / (band_ * units_across_) * band_;
    const std::size_t within = index - top * units_across_;
    const std::size_t height = smaller(band_, units_down_ - top);
    const std::size_t start = (top + within % height) * unit_rows_;
    const std::size_t row = larger(start, skew_) - skew_;
    const std::size_t col = within / height * unit_cols_;
    return {row, col, smaller(start + unit_rows_ - skew_, rows_) - row, smaller(unit_cols_, cols_ - col)};
  }

  [[nodiscard]] Region tile_at(const Region& unit, std::size_t row, std::size_t col) const noexcept {
    return {unit.row + row, unit.col + col, smaller(tile_rows_, unit.rows - row), smaller(tile_cols_, unit.cols - col)};
  }

  std::size_t rows_, cols_;
  std::size_t tile_rows_, tile_cols_;
  std::size_t unit_rows_, unit_cols_;
  std::size_t units_down_, units_across_;
  std::size_t band_;
  std::size_t skew_ = 0;  ///< The rows that the first units lack, so that the others start on a cache line.
};

/// Stays on memory that is in the cache anyway.
inline Lookahead no_lookahead(const void* cached) noexcept {
  return {reinterpret_cast<std::uintptr_t>(cached), 1, 0, 0, 0};
}

/// Prefetches `part`, in which 16 values take `spacing` bytes.
MXQ_NOINLINE inline Lookahead lookahead_of(const Grid& part, std::size_t spacing) noexcept {
  const Grid runs = part.is_column_major() ? part.transposed() : part;
  // The line in which a run starts came with the tile before, and the one in which it ends is needed as well.
  return {reinterpret_cast<std::uintptr_t>(runs.data) + cache_line - 1,
          (runs.is_dense() ? runs.rows : 1) * runs.cols * runs.item, runs.row_stride, runs.has_runs() ? spacing : 0, 0};
}

}  // namespace mxq::detail::inline MXQ_ABI
