// Cuts a matrix into tiles that fit the first-level cache, and orders them so that memory keeps up.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../arguments/grid.hpp"
#include "operands.hpp"
#include "parallel.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most values in a tile, padding included.
inline constexpr std::size_t tile_capacity = 4096;

/// Ordinary stores read each cache line before they replace it. That is wasted on an output of this many bytes, which
/// would not stay in the cache anyway.
inline constexpr std::size_t streaming_threshold = std::size_t{16} << 20;

/// A tile's count() can reach this many blocks past its last row.
inline constexpr std::size_t spare_blocks = kernel_step / 16 - 1;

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
  [[nodiscard]] std::size_t tasks(const Context& context) const noexcept {
    return task_count(context, units(), rows_ * cols_);
  }

 private:
  friend class TileWalk;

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

/// Goes through the tiles of some units, and tells with each which region to prefetch meanwhile.
class TileWalk {
 public:
  /// Through a share of the units. What is prefetched is the matching part of the next unit.
  TileWalk(const Tiling& tiling, const Share& share) noexcept
      : tiling_(tiling), next_unit_(tiling.unit_at(share.first)), index_(share.first), last_(share.last) {}

  /// Through the unit that `outer` is in, and no further.
  static TileWalk within_unit(const TileWalk& outer) noexcept {
    TileWalk walk = outer;
    walk.next_unit_ = outer.unit_;
    walk.unit_ = {};
    walk.last_ = outer.index_;
    walk.index_ = outer.index_ - 1;
    return walk;
  }

  /// Moves to the next tile; false at the end.
  MXQ_NOINLINE bool advance() noexcept {
    col_ += tiling_.tile_cols_;
    if (col_ >= unit_.cols) {
      col_ = 0;
      row_ += tiling_.tile_rows_;
    }
    if (row_ >= unit_.rows) {
      if (index_ == last_) return false;
      row_ = 0;
      unit_ = next_unit_;
      if (++index_ != last_) next_unit_ = tiling_.unit_at(index_);
    }
    // A wide unit of a column-major matrix would not stay in the cache that long, so there it is the tile to the right.
    const std::size_t width = tiling_.tile_cols_;
    const bool looks_right = tiling_.band_ > 1 && unit_.cols > 4 * width;
    const Region ahead =
        looks_right ? Region{unit_.row, unit_.col + width, unit_.rows, unit_.cols - width} : next_unit_;
    tile_ = tiling_.tile_at(unit_, row_, col_);
    ahead_ = row_ < ahead.rows && col_ < ahead.cols ? tiling_.tile_at(ahead, row_, col_) : tile_;
    return true;
  }

  [[nodiscard]] const Region& tile() const noexcept { return tile_; }
  [[nodiscard]] const Region& ahead() const noexcept { return ahead_; }
  [[nodiscard]] const Region& unit() const noexcept { return unit_; }
  [[nodiscard]] bool starts_unit() const noexcept { return row_ == 0 && col_ == 0; }

 private:
  const Tiling& tiling_;
  Region unit_ = {}, next_unit_;
  Region tile_ = {}, ahead_ = {};
  std::size_t row_ = 0, col_ = 0;  ///< Of the tile, within its unit.
  std::size_t index_, last_;       ///< Of the units that are still to come.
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
