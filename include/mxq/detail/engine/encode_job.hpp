// Quantizes a matrix tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../context.hpp"
#include "decode_job.hpp"
#include "operands.hpp"
#include "parallel.hpp"
#include "tile_io.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The largest magnitude in a matrix; the positive quiet NaN if there is a NaN.
MXQ_NOINLINE inline float run_amax(Values source, const Context& context) {
  if (source.grid.empty()) return 0;
  if (source.grid.is_column_major()) source.grid = source.grid.transposed();
  const auto largest_magnitude = MXQ_KERNEL(context.isa, largest_magnitude);
  const Tiling tiling(source.grid, unscaled_geometry, Blocks::separable);
  const std::size_t tasks = tiling.tasks(context);
  std::uint32_t maxima[max_tasks];
  run_shares(context, tasks, tiling.units(), [&](Share share) {
    alignas(cache_line) float buffer[tile_capacity];
    std::uint32_t largest = 0;
    for (TileWalk walk(tiling, share); walk.advance();) {
      const Tile tile(walk.tile(), unscaled_geometry);
      Lookahead ahead = values_lookahead(source, walk.ahead());
      largest = larger(largest, largest_magnitude(read_values(source, tile, buffer), tile.count(), ahead));
    }
    maxima[share.task] = largest;
  });
  std::uint32_t largest = 0;
  for (std::size_t task = 0; task < tasks; ++task) largest = larger(largest, maxima[task]);
  return float_of(largest > infinity_bits ? quiet_nan_bits : largest);
}

/// Encodes `source` into a quantized matrix, or straight back into values. A block's scale is supplied, or comes from
/// the tile if that holds the whole block, or else from a first pass over the block.
class EncodeJob {
 public:
  /// `supplied` holds float scales, or nothing.
  EncodeJob(const Values& source, const Encoder& encoder, const Scales& supplied) noexcept
      : source_(source), encoder_(encoder), supplied_(supplied) {}

  /// Needed where neither the caller nor a tile gives the scales. Other formats never compile that pass.
  void measure_blocks_first() noexcept { measure_ = &EncodeJob::measure; }

  /// Scales are stored unless the destination has none.
  void run(const Packed& destination, const Context& context) {
    packed_ = &destination;
    const Grid& codes = destination.elements;
    may_stream_ = encoder_.geometry.bits == 8 && codes.rows * codes.cols >= streaming_threshold;
    run(context);
  }

  void run(const ValueSink& destination, const Context& context) {
    sink_ = &destination;
    run(context);
  }

 private:
  struct Measured {
    bool has_nan;
    const float* values;  ///< Those of a unit of one tile, which need not be read again; else null.
  };

  [[nodiscard]] bool is_supplied() const noexcept { return supplied_.grid.data != nullptr; }

  MXQ_NOINLINE void run(const Context& context) const {
    if (source_.grid.empty()) return;
    const bool measures_first = !is_supplied() && measure_ != nullptr;
    const Tiling tiling(source_.grid, encoder_.geometry, measures_first ? Blocks::whole : Blocks::separable);
    run_shares(context, tiling.tasks(context), tiling.units(), [&](Share share) {
      TileBuffers buffers;
      Measured measured{};
      for (TileWalk walk(tiling, share); walk.advance();) {
        if (measures_first && walk.starts_unit()) measured = (this->*measure_)(walk, buffers);
        encode(Tile(walk.tile(), encoder_.geometry), walk.ahead(), measured, buffers);
      }
    });
  }

  /// Finds the scales of a unit that is one block wide, for each row of a tile.
  MXQ_NOINLINE Measured measure(const TileWalk& at_unit, TileBuffers& buffers) const noexcept {
    const Region& unit = at_unit.unit();
    const std::size_t rows = at_unit.tile().rows;
    const bool per_row = encoder_.geometry.block_rows == 1;
    std::uint32_t maxima[tile_block_capacity];
    std::memset(maxima, 0, round_up(rows + spare_blocks, 16) * sizeof(maxima[0]));
    const float* only_tile = nullptr;
    for (TileWalk walk = TileWalk::within_unit(at_unit); walk.advance();) {
      const Tile tile(walk.tile(), encoder_.geometry);
      const float* const values = read_values(source_, tile, buffers.values);
      if (tile.rows == unit.rows && tile.cols == unit.cols) only_tile = values;
      Lookahead ahead = walk.ahead().col != tile.col ? values_lookahead(source_, walk.ahead()) : no_lookahead(values);
      for (std::size_t row = 0; row < (per_row ? tile.rows : 1); ++row) {
        const std::size_t count = per_row ? tile.pitch : tile.count();
        maxima[row] = larger(maxima[row], encoder_.largest_magnitude(values + row * tile.pitch, count, ahead));
      }
    }
    for (std::size_t row = 1; !per_row && row < rows; ++row) maxima[row] = maxima[0];
    return {
        encoder_.choose_scales(maxima, rows + spare_blocks, encoder_.settings, buffers.scales, buffers.encode_factors),
        only_tile};
  }

  MXQ_NOINLINE void encode(const Tile& tile, const Region& next, Measured measured,
                           TileBuffers& buffers) const noexcept {
    const Geometry& geometry = encoder_.geometry;
    const float* const values =
        measured.values != nullptr ? measured.values : read_values(source_, tile, buffers.values);
    bool has_nan = measured.has_nan;
    const float* factors = buffers.encode_factors;
    if (is_supplied()) {
      move_scales(Direction::load, supplied_, geometry, tile, buffers.scale_bytes());
      for (std::size_t extra = 0; extra < spare_blocks; ++extra) buffers.scales[tile.blocks() + extra] = 1.0F;
      factors = buffers.scales;
      has_nan = is_nan(factors[0]);  // Only a whole tensor's scale arrives here as NaN.
    } else if (encoder_.block_maxima != nullptr) {
      std::uint32_t maxima[tile_block_capacity];
      const std::size_t blocks = tile.count() / geometry.kernel_block;
      encoder_.block_maxima(values, blocks, maxima);
      has_nan = encoder_.choose_scales(maxima, blocks, encoder_.settings, buffers.scales, buffers.encode_factors);
    }

    const Grid part = packed_ != nullptr ? codes_part(packed_->elements, geometry, tile) : Grid{};
    const bool in_place = packed_ != nullptr && is_flat_codes(part, geometry, tile);
    std::uint8_t* const codes = in_place ? part.data : buffers.codes;
    const bool streams = in_place && may_stream_ && reinterpret_cast<std::uintptr_t>(codes) % cache_line == 0;
    NextTile ahead{values_lookahead(source_, next),
                   packed_ != nullptr && !streams ? codes_lookahead(*packed_, geometry, next) : no_lookahead(&buffers)};
    if (geometry.kernel_block != 0) {
      encoder_.encode(values, tile.count(), factors, codes, streams, ahead);
    } else {
      for (std::size_t row = 0; row < tile.rows; ++row) {
        const std::size_t first = row * tile.pitch;
        encoder_.encode(values + first, tile.pitch, factors + row, codes + geometry.bytes(first), streams, ahead);
      }
    }
    if (has_nan) clear_nan_blocks(tile, codes, buffers);

    if (packed_ == nullptr) return sink_->write(tile, codes, buffers, {sink_->lookahead(next), no_lookahead(codes)});
    if (!in_place) packed_->copy_bytes(detail::grid_of(codes, part.rows, part.cols, geometry.bytes(tile.pitch)), part);
    if (tile.col + tile.cols == source_.grid.cols) clear_padding(tile, geometry.bytes(tile.col) + part.cols);
    if (packed_->scales.grid.data == nullptr) return;
    move_scales(Direction::store, packed_->scales, geometry, tile, buffers.scale_bytes());
  }

  /// A last block that is longer than a tile may have padding from byte `first` on, which no tile covers.
  void clear_padding(const Tile& tile, std::size_t first) const noexcept {
    for (std::size_t col = first; col < packed_->elements.cols; ++col) {
      for (std::size_t row = 0; row < tile.rows; ++row) *packed_->elements.at(tile.row + row, col) = 0;
    }
  }

  MXQ_COLD void clear_nan_blocks(const Tile& tile, std::uint8_t* codes, TileBuffers& buffers) const noexcept {
    const Geometry& geometry = encoder_.geometry;
    const std::uint8_t nan_code = geometry.scale_kind == ScaleKind::e8m0 ? E8M0::nan_code : E4M3::nan_code;
    const std::size_t size = geometry.bytes(tile.pitch / tile.blocks_per_row);
    for (std::size_t block = 0; block < tile.blocks(); ++block) {
      if (geometry.scale_kind == ScaleKind::float32 ? is_nan(buffers.scales[block])
                                                    : buffers.scale_bytes()[block] == nan_code) {
        std::memset(codes + block * size, 0, size);
      }
    }
  }

  Values source_;
  Encoder encoder_;
  Scales supplied_;
  Measured (EncodeJob::*measure_)(const TileWalk&, TileBuffers&) const noexcept = nullptr;
  const Packed* packed_ = nullptr;
  const ValueSink* sink_ = nullptr;
  bool may_stream_ = false;  ///< Whether codes may be stored past the caches.
};

}  // namespace mxq::detail::inline MXQ_ABI
