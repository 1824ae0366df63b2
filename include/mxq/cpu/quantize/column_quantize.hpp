// Quantizes a column-major matrix in column tiles (column_tiles.hpp).
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "column_tiles.hpp"
#include "pipeline.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Writes the amax of each row of `region`, a part of the column-major `source`. `maxima` is padded to kernel_step.
MXQ_NOINLINE inline void find_row_maxima_by_column(const Values& source, const ValueKernels& floats,
                                                   const RawMatrix& region, float* maxima) noexcept {
  const RawMatrix values = region.transposed();
  const ValueKernels& in_place = source.halves != nullptr ? *source.halves : floats;
  std::memset(maxima, 0, round_up(region.rows, kernel_step) * sizeof(float));
  const std::size_t whole = has_contiguous_rows(values, in_place.value_size) ? region.rows / max_lanes * max_lanes : 0;
  in_place.column_maxima(values.data, values.row_stride, values.rows, whole, maxima);
  for (std::size_t left = whole; left < values.cols; left += max_lanes) {
    for (std::size_t top = 0; top < values.rows; top += max_lanes) {
      const RawMatrix part =
          values.part({top, left, smaller(max_lanes, values.rows - top), smaller(max_lanes, values.cols - left)});
      float square[max_lanes * max_lanes] = {};
      source.convert(part, detail::raw_matrix_of(square, part.rows, part.cols, max_lanes));
      floats.column_maxima(square, max_lanes * sizeof(float), part.rows, max_lanes, maxima + left);
    }
  }
}

struct ColumnEncodeJob {
  const Values& source;
  const Encoder& encoder;
  const ColumnEncodeKernels* kernels;  ///< Null if the format or the instruction set has no column path.
  PackedMemory stored;
  bool has_scales;  ///< Whether `stored` already holds its scales.
  /// If not null, a job for the transpose of `source`. It gets each band while that is still in the cache.
  const EncodeJob* transposed = nullptr;

  [[nodiscard]] bool is_supported() const noexcept {
    const Geometry& geometry = encoder.geometry;
    const bool tiles_hold_blocks =
        geometry.has_short_blocks() ? column_tile.rows % geometry.shared_rows == 0 : geometry.shared_rows == 1;
    return kernels != nullptr && suits_column_tiles(source.raw) && !encoder.needs_floats() &&
           (has_scales || tiles_hold_blocks);
  }

  /// Whether the transpose of each band is made of whole blocks, or needs no scales chosen.
  [[nodiscard]] bool can_serve_transpose() const noexcept {
    const Geometry& geometry = encoder.geometry;
    return has_scales || (geometry.has_short_blocks() && geometry.short_block % geometry.shared_rows == 0);
  }

  /// `rows` is the whole matrix, or some of its rows if the blocks are short.
  MXQ_NOINLINE void run(const Region& rows, const Context& context) const {
    const bool chooses_in_bands = !has_scales && encoder.geometry.has_short_blocks();
    Tiling tiling(source.raw.part(rows), column_tile, false);
    tiling.move_to(rows.row, 0);
    if (!has_scales && !chooses_in_bands) {
      const std::size_t pieces = ceil_div(source.raw.rows, column_tile.rows);
      parallel_ranges(context, smaller(tiling.tasks(context), pieces), pieces, [&](ThreadRange range) {
        choose_row_scales(range.first * column_tile.rows, smaller(range.last * column_tile.rows, source.raw.rows));
      });
    }
    tiling.share(context, [&](ThreadRange range) {
      Buffers buffers(*this);
      for (TileIterator tiles(tiling, range); tiles.advance();) {
        encode_tile(Tile(tiles.tile(), encoder.geometry), tiles.prefetch_region(), chooses_in_bands, buffers);
      }
    });
  }

 private:
  struct Buffers {
    explicit Buffers(const ColumnEncodeJob& job) noexcept
        : scales(job.stored, job.encoder.geometry, column_tile.rows) {}

    ColumnCodes codes;
    ColumnScales scales;
    alignas(cache_line) float factors[column_tile.rows];
    TileBuffers tile;
  };

  void encode_tile(const Tile& tile, const Region& next, bool chooses, Buffers& buffers) const noexcept {
    const Geometry& geometry = encoder.geometry;
    const RawMatrix& elements = stored.elements;
    const bool non_temporal = source.raw.rows * source.raw.cols >= non_temporal_threshold &&
                              elements.is_row_contiguous() &&
                              (reinterpret_cast<std::uintptr_t>(elements.data) | absolute(elements.row_stride) |
                               geometry.bytes(column_tile.cols)) %
                                      cache_line ==
                                  0;
    const RawMatrix codes = codes_part(elements, geometry, tile);
    Prefetcher output = non_temporal ? no_prefetch : Prefetcher::of(codes, tile.cols, Cache::second);
    if (!chooses) buffers.scales.move(Direction::load, tile, buffers.tile.values);

    const BlockGlobals globals = block_globals(encoder.global_scales, tile, 1, tile.rows, buffers.tile.decode_factors);
    bool has_unusual_factor = false;
    for (std::size_t col = 0, block = 0; col < tile.cols; col += band_cols(geometry), ++block) {
      const Band band(source.raw, tile, col, next, geometry);
      if (block < tile.blocks_per_row) {
        std::uint8_t* const scales = buffers.scales.of_block(block);
        if (chooses) choose_scales(band.values, globals, buffers.factors, scales);
        has_unusual_factor = encoder.kernels.encode_factors(scales, tile.rows, globals, buffers.factors);
      }
      output.fetch(band.values.cols);
      band.visit_parts(0, buffers.factors, buffers.codes, buffers.tile.values,
                       [&](const RawMatrix& part, const ColumnBand& arguments, bool in_place) {
                         if (!in_place) {
                           if (part.rows != arguments.rows || part.cols != arguments.cols) {
                             std::memset(arguments.values, 0, arguments.rows * arguments.cols * sizeof(float));
                           }
                           source.convert(part, floats_for(part, arguments));
                         }
                         kernels->encode(arguments);
                       });
      if (has_unusual_factor) clear_unusable_codes(band.in_tile, buffers);
      if (transposed != nullptr)
        transposed->run_region({tile.col + col, tile.row, band.values.cols, tile.rows}, buffers.tile);
    }
    buffers.codes.store(tile, stored, geometry, *kernels, non_temporal);
    if (chooses) buffers.scales.move(Direction::store, tile, buffers.tile.values);
  }

  /// Zeroes the codes under a NaN factor, and the padding, which gets a sign from a negative factor.
  MXQ_COLD static void clear_unusable_codes(const Region& band, Buffers& buffers) noexcept {
    for (std::size_t col = 0; col < band.cols; col += 4) {
      const std::uint32_t kept = ~0U >> 8 * (4 - smaller<std::size_t>(band.cols - col, 4));
      for (std::size_t row = 0; row < band.rows; ++row) {
        *buffers.codes.words(row, band.col + col) &= is_nan(buffers.factors[row]) ? 0 : kept;
      }
    }
  }

  /// Writes one scale for each row of `region`. `maxima` is scratch for those rows, padded to kernel_step.
  MXQ_NOINLINE void choose_scales(const RawMatrix& region, BlockGlobals globals, float* maxima,
                                  void* scales) const noexcept {
    find_row_maxima_by_column(source, encoder.kernels.floats, region, maxima);
    const std::size_t shared_rows = encoder.geometry.shared_rows;
    for (std::size_t top = 0; shared_rows != 1 && top < region.rows; top += shared_rows) {
      const std::size_t bottom = smaller(top + shared_rows, region.rows);
      std::uint32_t largest = 0;
      for (std::size_t row = top; row < bottom; ++row)
        largest = larger(largest, portable::load<std::uint32_t>(maxima + row));
      for (std::size_t row = top; row < bottom; ++row) portable::store(maxima + row, largest);
    }
    encoder.kernels.choose_scales(reinterpret_cast<const std::uint32_t*>(maxima), region.rows, encoder.scale_rule,
                                  globals, scales);
  }

  /// For blocks that are whole rows: a first pass that stores the scales of the rows [first, last).
  MXQ_NOINLINE void choose_row_scales(std::size_t first, std::size_t last) const noexcept {
    constexpr std::size_t most_rows = 4096;
    alignas(cache_line) float maxima[most_rows];
    alignas(cache_line) float scales[most_rows];
    for (std::size_t row = first; row < last; row += most_rows) {
      const Region rows{row, 0, smaller(most_rows, last - row), source.raw.cols};
      choose_scales(source.raw.part(rows), {encoder.global_scales.at(0)}, maxima, scales);
      move_scales(Direction::store, stored.scales, encoder.geometry, Tile(rows, encoder.geometry), scales);
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
