// Dequantizes into a column-major matrix in column tiles (column_tiles.hpp).
#pragma once

#include <cstddef>
#include <cstdint>

#include "column_tiles.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct ColumnDecodeJob {
  PackedMemory stored;
  Decoder decoder;
  const ColumnDecodeKernels* kernels;  ///< Null if the format or the instruction set has no column path.
  const Values& destination;

  /// Doubles are left out, because they can hold values that overflow the kernel's floats.
  [[nodiscard]] bool is_supported() const noexcept {
    return kernels != nullptr && suits_column_tiles(destination.raw) && destination.raw.element_size != sizeof(double);
  }

  MXQ_NOINLINE void run(const Context& context) const {
    const RawMatrix& raw = destination.raw;
    const bool non_temporal = prefers_non_temporal_values(raw) && raw.rows >= tile_rows;
    const Tiling tiling(raw, {tile_rows, column_tile.cols}, non_temporal);
    tiling.share(context, [&](ThreadRange range) {
      Buffers buffers(*this);
      for (TileIterator tiles(tiling, range); tiles.advance();) {
        decode_tile(Tile(tiles.tile(), decoder.geometry), tiles.prefetch_region(), non_temporal, buffers);
      }
    });
  }

 private:
  /// The codes of the next tile are prefetched, one piece from each row. If the rows are a power of two apart, the L2
  /// cache has room for no more of them than this.
  static constexpr std::size_t tile_rows = 256;

  struct Buffers {
    explicit Buffers(const ColumnDecodeJob& job) noexcept : scales(job.stored, job.decoder.geometry, tile_rows) {}

    ColumnCodes codes;
    ColumnScales scales;
    alignas(cache_line) float factors[tile_rows + max_lanes] = {};
    alignas(cache_line) float globals[tile_rows];
    alignas(cache_line) float floats[tile_capacity];
    alignas(cache_line) std::uint16_t halves[tile_rows];
  };

  void decode_tile(const Tile& tile, const Region& next, bool non_temporal, Buffers& buffers) const noexcept {
    const Geometry& geometry = decoder.geometry;
    buffers.codes.load(tile, stored, geometry, *kernels);
    buffers.scales.move(Direction::load, tile, buffers.floats);
    Prefetcher input = Prefetcher::of(codes_part(stored.elements, geometry, next), tile.cols, Cache::second);
    const BlockGlobals globals = block_globals(decoder.global_scales, tile, 1, tile.rows, buffers.globals);
    float element_prescale = 1.0F;
    for (std::size_t col = 0, block = 0; col < tile.cols; col += band_cols(geometry), ++block) {
      const Band band(destination.raw, tile, col, next, geometry);
      if (block < tile.blocks_per_row) {
        element_prescale =
            decoder.make_output_factors(buffers.scales.of_block(block), tile.rows, globals, buffers.factors);
      }
      input.fetch(band.values.cols);
      // Non-temporal stores go in place only from a row where every column starts a cache line.
      const std::size_t to_line = (0 - reinterpret_cast<std::uintptr_t>(band.values.data)) % cache_line / sizeof(float);
      const std::size_t first_row =
          !non_temporal ? 0 : (absolute(band.values.col_stride) % cache_line == 0 ? to_line : tile.rows);
      band.visit_parts(first_row, buffers.factors, buffers.codes, buffers.floats,
                       [&](const RawMatrix& part, ColumnBand arguments, bool in_place) {
                         if (non_temporal && !in_place) {  // Prefetching the output would read it for nothing.
                           arguments.ahead = reinterpret_cast<std::uintptr_t>(arguments.values);
                           arguments.ahead_stride = 0;
                         }
                         kernels->decode(arguments, element_prescale, non_temporal && in_place);
                         if (in_place) return;
                         if (!non_temporal) return destination.convert(floats_for(part, arguments), part);
                         stream_values(floats_for(part, arguments).transposed(), part.transposed(), buffers);
                       });
    }
  }

  void stream_values(const RawMatrix& floats, const RawMatrix& values, Buffers& buffers) const noexcept {
    for (std::size_t row = 0; row < values.rows; ++row) {
      RawMatrix decoded = floats.part({row, 0, 1, floats.cols});
      if (!destination.is_float()) {
        const RawMatrix narrow = detail::raw_matrix_of(buffers.halves, 1, floats.cols, floats.cols);
        destination.convert(decoded, narrow);
        decoded = narrow;
      }
      decoder.kernels->copy_non_temporal(values.at(row, 0), decoded.data, values.cols * values.element_size);
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
