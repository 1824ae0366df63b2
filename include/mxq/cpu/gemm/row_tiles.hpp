// Hands the weights to the small-M and int8 kernels, which read them as they are stored, one tile of rows at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Iterates over the row tiles of a region of the weights, and prefetches the next tile while a kernel works.
///
/// The kernels have no code for edges: they read whole vectors, up to their KernelGranularity, and mask the result. A
/// tile is used in place if those reads stay inside the matrix, and is copied to padded scratch otherwise. In a dense
/// matrix a read past the end of a row lands in the next row, so only the last rows are copied.
class RowTileIterator {
 public:
  /// Regions start at multiples of this many columns. Every short block divides it.
  static constexpr std::size_t col_granule = 128;

  /// Eight pages: one for each stream of a WeightPrefetcher.
  static constexpr std::size_t min_tile_bytes = 32768;

  /// Limits the width of a region, so that the current tile and the next fit the L2 cache together.
  static constexpr std::size_t max_row_bytes = 8192;

  static constexpr std::size_t max_cols(std::size_t bits) noexcept {
    return max_row_bytes * 8 / bits / col_granule * col_granule;
  }

  /// The scratch for the copied codes of one tile.
  static constexpr std::size_t code_scratch_bytes(std::size_t row_bytes) noexcept {
    return round_up(min_tile_bytes + max_kernel_rows * row_bytes, 2 * cache_line);
  }
  /// All scratch: the codes, the scales, which take at most half as much, and a cache line for reads past the scales.
  static constexpr std::size_t scratch_bytes(std::size_t row_bytes) noexcept {
    return code_scratch_bytes(row_bytes) * 3 / 2 + cache_line;
  }

  /// The kernel will read each tile `passes` times. Without `prefetches`, it prefetches for itself. `scratch` must hold
  /// scratch_bytes() for the region's columns, rounded up to col_granule and to the kernel's granularity.
  MXQ_NOINLINE RowTileIterator(const GemmOperand& weights, Region region, KernelGranularity granularity,
                               std::size_t passes, void* scratch, bool prefetches = true) noexcept
      : weights_(weights),
        region_(region),
        passes_(passes),
        prefetches_(prefetches),
        scratch_(static_cast<std::uint8_t*>(scratch)),
        pitch_(weights.geometry().bytes(round_up(region.cols, larger(col_granule, granularity.cols)))),
        height_(round_up(ceil_div(min_tile_bytes, pitch_), granularity.rows)) {
    const Geometry& geometry = weights.geometry();
    MXQ_ASSERT(region.col % col_granule == 0 && pitch_ <= max_row_bytes);
    const auto in_whole_steps = [&](std::size_t rows) {
      return rows >= region.row + region.rows
                 ? region.rows
                 : (rows - smaller(rows, region.row)) / granularity.rows * granularity.rows;
    };
    codes_in_place_ = in_whole_steps(
        readable_rows(weights.stored.elements, geometry.bytes(region.col + round_up(region.cols, granularity.cols))));
    if (weights.stored.scales.is_interleaved) codes_in_place_ = 0;
    scales_in_place_ = region.rows;
    if (weights.is_quantized()) {
      const RawScales& scales = weights.stored.scales;
      first_scale_ = region.col / geometry.block_cols;
      scale_count_ = ceil_div(region.cols, geometry.block_cols);
      scale_rows_ = !scales.is_plain()
                        ? 0
                        : readable_rows(scales.raw, first_scale_ + round_up(scale_count_, granularity.scales) +
                                                        granularity.extra_scales);
      if (geometry.block_rows == 1) scales_in_place_ = in_whole_steps(scale_rows_);
    }
    next_ = rows_from(0);
    if (!prefetches) return;
    const std::size_t first_values = next_.rows * next_.cols;
    WeightPrefetcher::of(codes_of(next_), first_values, Cache::second).fetch_far(first_values);
    fetch_scales(next_);
  }

  /// Moves to the next tile, or to the first tile on the first call. Returns false at the end.
  MXQ_NOINLINE bool advance() noexcept {
    const Region rows = next_;
    if (rows.rows == 0) return false;
    row = rows.row - region_.row;
    next_ = rows_from(row + rows.rows);
    tile = {nullptr, 0, nullptr, 0, rows.rows, rows.cols, weights_.decoder.global_scales.from(rows.row)};
    place_codes(rows);
    if (weights_.is_quantized()) place_scales(rows);
    ahead = {};
    if (next_.rows != 0 && prefetches_) {
      ahead = WeightPrefetcher::of(codes_of(next_), passes_ * larger(rows.rows, next_.rows) * rows.cols, Cache::second);
      fetch_scales(next_);
    }
    return true;
  }

  RowTile tile;
  std::size_t row;         ///< The first row of `tile`, counted from the top of the region.
  WeightPrefetcher ahead;  ///< For the next tile. The kernel advances it.

 private:
  /// The number of leading rows from which `cols` contiguous elements can be read without leaving the matrix.
  static std::size_t readable_rows(const RawMatrix& raw, std::size_t cols) noexcept {
    if (!raw.is_row_contiguous()) return 0;
    if (cols <= raw.cols) return raw.rows;
    return raw.is_dense() ? raw.rows - smaller(raw.rows, (cols - 1) / raw.cols) : 0;
  }

  /// The tile that starts at row `first` of the region. It ends early at the first row that must be copied.
  [[nodiscard]] Region rows_from(std::size_t first) const noexcept {
    std::size_t last = smaller(first + height_, region_.rows);
    if (first < codes_in_place_) last = smaller(last, codes_in_place_);
    if (first < scales_in_place_) last = smaller(last, scales_in_place_);
    return {region_.row + first, region_.col, last - first, region_.cols};
  }

  [[nodiscard]] RawMatrix codes_of(const Region& rows) const noexcept {
    return codes_part(weights_.stored.elements, weights_.geometry(), rows);
  }

  void place_codes(const Region& rows) noexcept {
    RawMatrix codes = codes_of(rows);
    if (row >= codes_in_place_) {
      const RawMatrix copy = detail::raw_matrix_of(scratch_, codes.rows, codes.cols, pitch_);
      if (codes.cols != pitch_) std::memset(scratch_, 0, codes.rows * pitch_);
      weights_.copy_codes(rows, copy);
      codes = copy;
    }
    tile.codes = codes.data;
    tile.code_stride = codes.row_stride;
  }

  void place_scales(const Region& rows) noexcept {
    const RawScales& scales = weights_.stored.scales;
    const std::size_t block_rows = weights_.geometry().block_rows;
    const std::size_t top = rows.row / block_rows;
    const std::size_t bottom = (rows.row + rows.rows - 1) / block_rows;
    if (bottom < scale_rows_ && (block_rows == 1 || top == bottom)) {
      tile.scales = scales.raw.at(top, first_scale_);
      tile.scale_stride = block_rows == 1 ? scales.raw.row_stride : 0;
      return;
    }
    std::uint8_t* const copy = scratch_ + code_scratch_bytes(pitch_);
    const std::size_t row_bytes = scale_count_ * scales.raw.element_size;
    move_scales(Direction::load, scales, weights_.geometry(), Tile(rows, weights_.geometry()), copy);
    std::memset(copy + rows.rows * row_bytes, 0, cache_line);
    tile.scales = copy;
    tile.scale_stride = as_signed(row_bytes);
  }

  void fetch_scales(const Region& rows) const noexcept {
    if (scale_rows_ == 0 || weights_.geometry().block_rows != 1) return;
    prefetch_now(weights_.stored.scales.raw.part({rows.row, first_scale_, rows.rows, scale_count_}));
  }

  const GemmOperand& weights_;
  Region region_, next_;
  std::size_t passes_;
  bool prefetches_;
  std::uint8_t* scratch_;
  std::size_t pitch_, height_;
  std::size_t codes_in_place_, scales_in_place_;  ///< How many leading rows of the region need no copy.
  std::size_t first_scale_ = 0, scale_count_ = 0;
  std::size_t scale_rows_ = 0;  ///< How many leading rows of the scale matrix can be read in place.
};

}  // namespace mxq::detail::inline MXQ_ABI
