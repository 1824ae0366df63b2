// Dequantizes a matrix tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../context.hpp"
#include "operands.hpp"
#include "parallel.hpp"
#include "tile_io.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Decodes a tile's codes under the scales in `buffers`, into `values`.
MXQ_NOINLINE inline void decode_tile(const Decoder& decoder, const Tile& tile, const std::uint8_t* codes,
                                     TileBuffers& buffers, float* values, NextTile ahead) noexcept {
  const Geometry& geometry = decoder.geometry;
  decoder.scale_factors(buffers.scales, tile.blocks() + spare_blocks, decoder.global_scale, 1.0F,
                        buffers.decode_factors);
  const bool is_one_run = geometry.kernel_block != 0;
  decoder.decode({codes, as_signed(geometry.bytes(tile.pitch)), is_one_run ? 1 : tile.rows,
                  is_one_run ? tile.count() : tile.pitch, buffers.decode_factors, 1, values, as_signed(tile.pitch)},
                 ahead);
}

/// Under the largest E8M0 scales a value can exceed float. A double output gets those blocks again, exactly.
MXQ_COLD inline void redo_huge_blocks(const Decoder& decoder, const Tile& tile, const std::uint8_t* codes,
                                      const std::uint8_t* scales, const Grid& doubles) noexcept {
  const Geometry& geometry = decoder.geometry;
  for (std::size_t block = 0; block < tile.blocks(); ++block) {
    if (scales[block] + decoder.max_exponent < E8M0::max_code || scales[block] == E8M0::nan_code) continue;
    const std::size_t row = block / tile.blocks_per_row;
    const std::size_t first = block % tile.blocks_per_row * geometry.block_cols;
    for (std::size_t col = first; col < smaller(first + geometry.block_cols, tile.cols); ++col) {
      const double element = decoder.decode_one(read_code(codes, 1, row * tile.pitch + col, geometry.bits));
      const auto value = to_output<double>(opaque(element) * opaque<double>(mxq::decode<E8M0>(scales[block])));
      std::memcpy(doubles.at(row, col), &value, sizeof(value));
    }
  }
}

/// Where decoded tiles go.
class ValueSink {
 public:
  enum class Caching { keep, bypass_if_large };

  MXQ_NOINLINE ValueSink(const Values& values, const Decoder& decoder, Caching caching, Isa isa) noexcept
      : values_(values), decoder_(decoder) {
    const Grid& grid = values.grid;
    if (caching == Caching::bypass_if_large && grid.rows * grid.cols * grid.item >= streaming_threshold &&
        grid.has_runs() && (grid.is_dense() || grid.cols * grid.item >= 16 * cache_line) &&
        (decoder.geometry.kernel_block != 0 || decoder.geometry.block_cols >= 256) && grid.item != sizeof(double)) {
      stream_ = MXQ_MINOR_KERNEL(isa, stream_bytes);
    }
  }

  [[nodiscard]] Lookahead lookahead(const Region& next) const noexcept {
    return stream_ != nullptr ? no_lookahead(this) : values_lookahead(values_, next);
  }

  /// Decodes `codes` under the scales in `buffers` and stores the values.
  MXQ_NOINLINE void write(const Tile& tile, const std::uint8_t* codes, TileBuffers& buffers,
                          const NextTile& ahead) const noexcept {
    const Grid part = values_.grid.part(tile);
    float* const in_place = stream_ == nullptr ? flat_floats(part, tile) : nullptr;
    decode_tile(decoder_, tile, codes, buffers, in_place != nullptr ? in_place : buffers.values, ahead);
    if (in_place != nullptr) return;
    const Grid decoded = detail::grid_of(buffers.values, tile.rows, tile.cols, tile.pitch);
    if (stream_ != nullptr) return stream(decoded, part);
    values_.convert(decoded, part);
    if (part.item == sizeof(double) && decoder_.geometry.scale_kind == ScaleKind::e8m0) {
      redo_huge_blocks(decoder_, tile, codes, buffers.scale_bytes(), part);
    }
  }

 private:
  void stream(Grid decoded, const Grid& part) const noexcept {
    alignas(cache_line) std::uint16_t halves[tile_capacity];
    if (!values_.is_float()) {
      const Grid narrow = detail::grid_of(halves, part.rows, part.cols, part.cols);
      values_.convert(decoded, narrow);
      decoded = narrow;
    }
    const std::size_t runs = decoded.is_dense() && part.is_dense() ? 1 : part.rows;
    for (std::size_t run = 0; run < runs; ++run) {
      stream_(part.at(run, 0), decoded.at(run, 0), part.rows / runs * part.cols * part.item);
    }
  }

  Values values_;
  Decoder decoder_;
  void (*stream_)(std::uint8_t*, const std::uint8_t*, std::size_t) noexcept = nullptr;
};

MXQ_NOINLINE inline void run_decode(const Packed& source, const Decoder& decoder, const Values& destination,
                                    const Context& context) {
  if (destination.grid.empty()) return;
  const Geometry& geometry = decoder.geometry;
  const ValueSink sink(destination, decoder, ValueSink::Caching::bypass_if_large, context.isa);
  const Tiling tiling(destination.grid, geometry, Blocks::separable);
  run_shares(context, tiling.tasks(context), tiling.units(), [&](Share share) {
    TileBuffers buffers;
    for (TileWalk walk(tiling, share); walk.advance();) {
      const Tile tile(walk.tile(), geometry);
      move_scales(Direction::load, source.scales, geometry, tile, buffers.scale_bytes());
      sink.write(tile, read_codes(source, geometry, tile, buffers.codes), buffers,
                 {sink.lookahead(walk.ahead()), codes_lookahead(source, geometry, walk.ahead())});
    }
  });
}

}  // namespace mxq::detail::inline MXQ_ABI
