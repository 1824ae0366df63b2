// Where a tile's scales come from: its own values, a first pass over its block, or a matrix of scales.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../tiles/scale_io.hpp"
#include "pipeline.hpp"
#include "scale_choice.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// For blocks that each lie in one row of a tile.
template <OptionSet S>
class ScalesFromTile final : public ScaleSource {
 public:
  [[nodiscard]] bool reads_tile() const noexcept override { return true; }

  void choose(const TileStep& step) const noexcept override {
    const Encoder& encoder = step.encoder;
    const TileValues& values = step.values();
    std::uint32_t maxima[tile_block_capacity + max_lanes];
    const std::size_t blocks = step.tile.count() / encoder.geometry.short_block;
    MXQ_ASSERT(blocks <= tile_block_capacity);
    if (values.is_flat) {
      step.reader.kernels.block_maxima(values.data, blocks, maxima, step.ahead);
    } else {
      const std::size_t across = step.tile.blocks_per_row;
      for (std::size_t row = 0; row < step.tile.rows; ++row) {
        step.reader.kernels.block_maxima(values.row(row), across, maxima + row * across, step.ahead);
      }
      std::memset(maxima + blocks, 0, max_lanes * sizeof(maxima[0]));
    }
    choose_from_maxima<S>(step, maxima, blocks);
  }
};

/// For all other blocks. A work item then holds one row of tall blocks, or one long block in each of its rows. Its
/// first tile triggers a pass over all its tiles.
template <OptionSet S>
class ScalesFromFirstPass final : public ScaleSource {
 public:
  [[nodiscard]] WorkItem work_item() const noexcept override { return WorkItem::block; }

  void choose(const TileStep& step) const noexcept override {
    if (!step.tiles.starts_work_item()) return;
    const Encoder& encoder = step.encoder;
    const std::size_t count = factor_count(step.tile, encoder.geometry);  // No later tile has more rows.
    std::uint32_t maxima[tile_block_capacity];
    std::memset(maxima, 0, round_up(count, kernel_step) * sizeof(maxima[0]));
    if (encoder.geometry.has_short_blocks()) {
      measure_columns(step, maxima);
    } else {
      measure_rows(step, maxima);
    }
    const std::size_t across = step.tile.blocks_per_row;
    for (std::size_t i = across; encoder.geometry.shared_rows != 1 && i < step.tile.blocks(); ++i) {
      maxima[i] = maxima[i - across];
    }
    choose_from_maxima<S>(step, maxima, count);
  }

 private:
  /// For short blocks side by side. It finds the amax of each column, and then of each block.
  static void measure_columns(const TileStep& step, std::uint32_t* maxima) noexcept {
    const Encoder& encoder = step.encoder;
    alignas(cache_line) float largest[Tiling::tall_item_cols];
    MXQ_ASSERT(step.tile.pitch <= Tiling::tall_item_cols);
    Prefetcher none = no_prefetch;
    std::memset(largest, 0, step.tile.pitch * sizeof(float));
    for (TileIterator tiles = TileIterator::within_work_item(step.tiles); tiles.advance();) {
      const Tile tile(tiles.tile(), encoder.geometry);
      const TileValues& values = step.reader.read(tile);
      step.reader.kernels.column_maxima(values.data, values.stride, tile.rows, tile.pitch, largest);
    }
    encoder.kernels.floats.block_maxima(largest, step.tile.blocks_per_row, maxima, none);
  }

  /// For a work item that is one block wide.
  static void measure_rows(const TileStep& step, std::uint32_t* maxima) noexcept {
    const Encoder& encoder = step.encoder;
    for (TileIterator tiles = TileIterator::within_work_item(step.tiles); tiles.advance();) {
      const Tile tile(tiles.tile(), encoder.geometry);
      const TileValues& values = step.reader.read(tile);
      Prefetcher prefetcher =
          tiles.prefetch_region().col != tile.col ? step.reader.prefetcher(tiles.prefetch_region()) : no_prefetch;
      for (std::size_t row = 0; row < tile.rows; ++row) {
        std::uint32_t& largest = maxima[encoder.geometry.shared_rows == 1 ? row : 0];
        largest = larger(largest, step.reader.kernels.amax(values.row(row), tile.pitch, prefetcher));
      }
    }
  }
};

/// For scales that are known before any tile is read.
class GivenScales final : public ScaleSource {
 public:
  explicit GivenScales(const RawScales& scales) noexcept : scales_(scales) {}

  void choose(const TileStep& step) const noexcept override {
    move_scales(Direction::load, scales_, step.encoder.geometry, step.tile, step.buffers.scales);
  }

  [[nodiscard]] const RawScales& scales() const noexcept { return scales_; }

 private:
  RawScales scales_;
};

}  // namespace mxq::detail::inline MXQ_ABI
