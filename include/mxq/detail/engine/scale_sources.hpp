// Where a tile's scales come from: its own values, a first pass over its block, or a matrix of scales.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "encode_job.hpp"
#include "scale_io.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// For blocks that each lie in one row of a tile.
class ScalesFromTile final : public ScaleSource {
 public:
  void choose(const TileStep& step) const noexcept override {
    const Encoder& encoder = step.encoder;
    std::uint32_t maxima[tile_block_capacity];
    const std::size_t blocks = step.tile.count() / encoder.geometry.kernel_block;
    MXQ_ASSERT(blocks <= tile_block_capacity);
    encoder.kernels.block_maxima(step.values(), blocks, maxima);
    encoder.kernels.choose_scales(maxima, blocks, encoder.settings, step.buffers.scales);
  }
};

/// For all other blocks. A unit is then one block wide, and holds one block or one block in each of its rows.
class ScalesFromFirstPass final : public ScaleSource {
 public:
  [[nodiscard]] Unit unit() const noexcept override { return Unit::block; }

  void choose(const TileStep& step) const noexcept override {
    if (!step.walk.starts_unit()) return;
    const Encoder& encoder = step.encoder;
    const bool is_per_row = encoder.geometry.block_rows == 1;
    const std::size_t count = factor_count(step.tile, encoder.geometry);  // No later tile has more rows.
    std::uint32_t maxima[tile_block_capacity];
    std::memset(maxima, 0, round_up(count, kernel_step) * sizeof(maxima[0]));

    for (TileWalk walk = TileWalk::within_unit(step.walk); walk.advance();) {
      const Tile tile(walk.tile(), encoder.geometry);
      const float* const values = step.reader.read(tile);
      Lookahead ahead = walk.ahead().col != tile.col ? step.reader.lookahead(walk.ahead()) : no_lookahead;
      const std::size_t runs = is_per_row ? tile.rows : 1;
      const std::size_t run_length = is_per_row ? tile.pitch : tile.count();
      for (std::size_t run = 0; run < runs; ++run) {
        maxima[run] =
            larger(maxima[run], encoder.kernels.largest_magnitude(values + run * run_length, run_length, ahead));
      }
    }
    for (std::size_t row = 1; !is_per_row && row < step.tile.rows; ++row) maxima[row] = maxima[0];
    encoder.kernels.choose_scales(maxima, count, encoder.settings, step.buffers.scales);
  }
};

/// For scales that are known before any tile is read.
class GivenScales final : public ScaleSource {
 public:
  explicit GivenScales(const ScaleGrid& scales) noexcept : scales_(scales) {}

  void choose(const TileStep& step) const noexcept override {
    move_scales(Direction::load, scales_, step.encoder.geometry, step.tile, step.buffers.scales);
  }

  [[nodiscard]] const ScaleGrid& scales() const noexcept { return scales_; }

 private:
  ScaleGrid scales_;
};

}  // namespace mxq::detail::inline MXQ_ABI
