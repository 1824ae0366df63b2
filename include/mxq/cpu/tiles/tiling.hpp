// Cuts a matrix into tiles that fit the L1 cache, and orders the tiles for fast memory access.
//
// A tile is what a kernel gets in one call: up to 4096 values. A work item is what one thread must take as a whole. It
// is usually one tile. It is several tiles if they hold one block between them, because that block's amax needs them
// all.
//
//   row-major, short blocks        row-major, a first pass          column-major
//   (an item is a tile)            (an item is whole blocks)        (square tiles, in groups of rows)
//
//   +---------+---------+          +---------+---------+            +---+---+---+
//   |    0    |    1    |          |    0    |    1    |            | 0 | 2 | 4 |  group
//   +---------+---------+          | - - - - | - - - - |            +---+---+---+
//   |    2    |    3    |          |  tiles  |         |            | 1 | 3 | 5 |
//   +---------+---------+          +---------+---------+            +===+===+===+
//   |    4    |    5    |          |    2    |    3    |            | 6 | 7 | 8 |  group
//   +---------+---------+          +---------+---------+            +---+---+---+
//
// Items are numbered as drawn, and each thread takes a range of those numbers. For a [256, 8192] matrix of floats:
//
//   format, storage order     tile         work item     why
//   MXFP4, row-major          1 x 4096     one tile      the longest contiguous reads
//   fp8_row, row-major        1 x 4096     1 x 8192      a row is one block
//   fp8_tile, row-major       8 x 512      128 x 512     four blocks side by side, so that each read is still 2 KiB
//   MXFP4, column-major       64 x 64      one tile      both the reads and the writes fill whole cache lines
//
// Most column-major matrices take the column tiles of quantize/column_tiles.hpp instead, which need no transposing.
// No byte of a result depends on the tiling.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/raw_matrix.hpp"
#include "../parallel.hpp"
#include "operands.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most values in a tile, padding included.
inline constexpr std::size_t tile_capacity = 4096;

/// Outputs of at least this many bytes may use non-temporal stores. An ordinary store first reads its cache line, which
/// is wasted on an output that would not stay in the cache anyway.
inline constexpr std::size_t non_temporal_threshold = std::size_t{16} << 20;

/// Whether values are written faster with non-temporal stores, given long contiguous pieces. On Intel those are no
/// faster than ordinary stores to prefetched lines.
inline bool prefers_non_temporal_values(const RawMatrix& values) noexcept {
  return values.rows * values.cols * values.element_size >= non_temporal_threshold && !cpu_features().is_intel;
}

/// A region whose values lie row after row in a flat array, each row padded to `pitch` values.
struct Tile : Region {
  std::size_t pitch;
  std::size_t blocks_per_row;

  /// Unless the blocks are short, the region must lie within one column of blocks.
  MXQ_NOINLINE Tile(const Region& region, const Geometry& geometry) noexcept : Region(region) {
    const std::size_t multiple = geometry.has_short_blocks() ? geometry.short_block : kernel_step;
    pitch = (cols + multiple - 1) & ~(multiple - 1);
    blocks_per_row = geometry.has_short_blocks() ? pitch / multiple : 1;
  }

  /// The number of values that kernels work on, which may go a little past the last row.
  [[nodiscard]] std::size_t count() const noexcept { return round_up(rows * pitch, kernel_step); }
  [[nodiscard]] std::size_t blocks() const noexcept { return rows * blocks_per_row; }
  [[nodiscard]] bool is_unpadded() const noexcept { return count() == rows * cols; }
  /// Whether kernels can take the rows one by one, at less cost than copying them into one array.
  [[nodiscard]] bool has_long_rows() const noexcept { return cols == pitch && cols % kernel_step == 0 && cols >= 512; }
};

/// The smallest piece that one thread must process as a whole: a tile, or whole blocks.
enum class WorkItem { tile, block };

/// Divides a matrix into work items, and each work item into tiles.
class Tiling {
 public:
  /// The width of a work item of tall blocks. Memory is read fast only in long contiguous pieces.
  static constexpr std::size_t tall_item_cols = 512;

  MXQ_NOINLINE Tiling(const RawMatrix& values, const Geometry& geometry, WorkItem item,
                      std::size_t capacity = tile_capacity) noexcept
      : rows_(values.rows), cols_(values.cols) {
    MXQ_ASSERT(!values.empty());
    const bool by_column = values.is_column_major();
    const std::size_t widest = widest_item(geometry, item, by_column);
    size_tiles(geometry, widest, by_column, capacity);
    size_items(geometry, item, widest);
    if (by_column) order_by_column(values, !spans_rows(geometry, item));
    items_across_ = ceil_div(cols_, item_cols_);
    items_down_ = ceil_div(skew_ + rows_, item_rows_);
  }

  /// Tiles of one given shape, each a work item, for a column-major matrix. With `aligns`, the top tiles are shortened
  /// so that the others start on a cache line.
  MXQ_NOINLINE Tiling(const RawMatrix& values, Shape2D tile, bool aligns) noexcept
      : rows_(values.rows),
        cols_(values.cols),
        tile_rows_(tile.rows),
        tile_cols_(tile.cols),
        item_rows_(tile.rows),
        item_cols_(tile.cols),
        group_height_(ceil_div(4 * group_rows, tile.rows)),
        skew_(aligns ? rows_into_line(values) : 0) {
    items_across_ = ceil_div(cols_, item_cols_);
    items_down_ = ceil_div(skew_ + rows_, item_rows_);
  }

  /// Makes this the tiling of the part of a larger matrix that starts at (row, col), which must start a work item.
  void move_to(std::size_t row, std::size_t col) noexcept {
    first_row_ = row;
    first_col_ = col;
  }

  [[nodiscard]] std::size_t work_items() const noexcept { return items_down_ * items_across_; }
  [[nodiscard]] std::size_t tasks(const Context& context) const noexcept {
    return task_count(context, work_items(), rows_ * cols_);
  }

  /// Calls work(range) for ranges of the work items, which are shared out as threads become free.
  template <class Work>
  void share(const Context& context, const Work& work) const {
    constexpr std::size_t min_values_per_range = std::size_t{1} << 19;  // The first tile of a range is not prefetched.
    parallel_ranges(context, tasks(context), work_items(), work, rows_ * cols_ / min_values_per_range);
  }

 private:
  friend class TileIterator;

  /// The height of a group in a column-major matrix. Each row has its own page of codes, and this many pages fit the
  /// TLB.
  static constexpr std::size_t group_rows = 1024;
  /// The side of a tile of a column-major matrix: 64 x 64 is tile_capacity.
  static constexpr std::size_t square_side = 64;

  static bool spans_rows(const Geometry& geometry, WorkItem item) noexcept {
    return item == WorkItem::block && geometry.shared_rows > 1;
  }

  /// Step 1: the most columns that a work item, and so a tile, may have.
  [[nodiscard]] std::size_t widest_item(const Geometry& geometry, WorkItem item, bool by_column) const noexcept {
    // For long blocks, a kernel takes one factor for each row of a tile, so a tile cannot be wider than a block.
    if (!geometry.has_short_blocks()) return smaller(geometry.block_cols, cols_);
    if (item == WorkItem::tile) return cols_;
    return smaller(cols_, by_column ? larger(square_side, geometry.short_block) : tall_item_cols);
  }

  /// Step 2: a tile is as wide as allowed, or square in a column-major matrix. It has as many rows as then fit.
  void size_tiles(const Geometry& geometry, std::size_t widest, bool by_column, std::size_t capacity) noexcept {
    tile_cols_ = smaller(widest, by_column ? larger(square_side, geometry.short_block) : capacity);
    tile_rows_ = capacity / Tile({0, 0, 1, tile_cols_}, geometry).pitch;
    MXQ_ASSERT(tile_rows_ != 0);
  }

  /// Step 3: a work item is one tile, unless it must hold whole blocks or keep its tiles from crossing a block's edge.
  void size_items(const Geometry& geometry, WorkItem item, std::size_t widest) noexcept {
    const bool has_long_blocks_side_by_side = !geometry.has_short_blocks() && widest < cols_;
    item_cols_ = item == WorkItem::block || has_long_blocks_side_by_side ? widest : tile_cols_;
    item_rows_ = spans_rows(geometry, item) ? smaller(geometry.shared_rows, rows_) : tile_rows_;
  }

  /// Step 4, for a column-major matrix: work items are ordered down a group of rows, as the memory is, and then to the
  /// right. If they may start on any row, the top ones are shortened so that the others start on a cache line.
  void order_by_column(const RawMatrix& values, bool may_start_anywhere) noexcept {
    constexpr std::size_t least_items_down = 8;  // With fewer, one more row of items costs more than alignment gains.
    group_height_ = ceil_div(group_rows, item_rows_);
    if (!may_start_anywhere || rows_ < least_items_down * item_rows_) return;
    skew_ = rows_into_line(values) % item_rows_;
  }

  static std::size_t rows_into_line(const RawMatrix& values) noexcept {
    return reinterpret_cast<std::uintptr_t>(values.data) % cache_line / values.element_size;
  }

  /// Items are numbered group by group, and within a group column by column.
  [[nodiscard]] MXQ_NOINLINE Region item_at(std::size_t index) const noexcept {
    const std::size_t group_top = index / (group_height_ * items_across_) * group_height_;
    const std::size_t height = smaller(group_height_, items_down_ - group_top);
    const std::size_t index_in_group = index - group_top * items_across_;
    const std::size_t item_row = group_top + index_in_group % height;
    const std::size_t item_col = index_in_group / height;

    const std::size_t row = item_row == 0 ? 0 : item_row * item_rows_ - skew_;
    const std::size_t row_end = smaller((item_row + 1) * item_rows_ - skew_, rows_);
    const std::size_t col = item_col * item_cols_;
    return {first_row_ + row, first_col_ + col, row_end - row, smaller(item_cols_, cols_ - col)};
  }

  [[nodiscard]] Region tile_at(const Region& item, std::size_t row, std::size_t col) const noexcept {
    return {item.row + row, item.col + col, smaller(tile_rows_, item.rows - row), smaller(tile_cols_, item.cols - col)};
  }

  std::size_t first_row_ = 0, first_col_ = 0;
  std::size_t rows_, cols_;
  std::size_t tile_rows_, tile_cols_;
  std::size_t item_rows_, item_cols_;
  std::size_t items_down_, items_across_;
  std::size_t group_height_ = 1;  ///< In work items.
  /// How many rows shorter the top work items are, so that the others start on a cache line.
  std::size_t skew_ = 0;
};

/// Iterates over the tiles of some work items. For each tile it also gives the region to prefetch in the meantime.
class TileIterator {
 public:
  /// Iterates over a thread's range of work items, and prefetches the matching tile of the next work item.
  TileIterator(const Tiling& tiling, const ThreadRange& range) noexcept
      : tiling_(tiling), next_item_(tiling.item_at(range.first)), index_(range.first), last_(range.last) {}

  /// Iterates over only the work item that `outer` is in.
  static TileIterator within_work_item(const TileIterator& outer) noexcept {
    TileIterator tiles = outer;
    tiles.next_item_ = outer.item_;
    tiles.item_ = {};
    tiles.last_ = outer.index_;
    tiles.index_ = outer.index_ - 1;
    return tiles;
  }

  /// Moves to the next tile; false at the end.
  MXQ_NOINLINE bool advance() noexcept {
    col_ += tiling_.tile_cols_;
    if (col_ >= item_.cols) {
      col_ = 0;
      row_ += tiling_.tile_rows_;
    }
    if (row_ >= item_.rows) {
      if (index_ == last_) return false;
      row_ = 0;
      item_ = next_item_;
      if (++index_ != last_) next_item_ = tiling_.item_at(index_);
    }
    // In a column-major matrix, a wide work item takes so long that prefetched lines of the next one would be evicted
    // before use. So there the tile to the right is prefetched.
    const std::size_t width = tiling_.tile_cols_;
    const bool looks_right = tiling_.group_height_ > 1 && item_.cols > 4 * width;
    const Region upcoming =
        looks_right ? Region{item_.row, item_.col + width, item_.rows, item_.cols - width} : next_item_;
    tile_ = tiling_.tile_at(item_, row_, col_);
    prefetch_region_ = row_ < upcoming.rows && col_ < upcoming.cols ? tiling_.tile_at(upcoming, row_, col_) : tile_;
    return true;
  }

  [[nodiscard]] const Region& tile() const noexcept { return tile_; }
  [[nodiscard]] const Region& prefetch_region() const noexcept { return prefetch_region_; }
  [[nodiscard]] const Region& work_item() const noexcept { return item_; }
  [[nodiscard]] bool starts_work_item() const noexcept { return row_ == 0 && col_ == 0; }

 private:
  const Tiling& tiling_;
  Region item_ = {}, next_item_;
  Region tile_ = {}, prefetch_region_ = {};
  std::size_t row_ = 0, col_ = 0;  ///< The position of the tile within its work item.
  std::size_t index_, last_;       ///< The range of the work items that are still to come.
};

}  // namespace mxq::detail::inline MXQ_ABI
