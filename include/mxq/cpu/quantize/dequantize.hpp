// Dequantizes a matrix tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../core/context.hpp"
#include "../../core/validate.hpp"
#include "../parallel.hpp"
#include "../tiles/operands.hpp"
#include "../tiles/scale_io.hpp"
#include "../tiles/tile_io.hpp"
#include "../tiles/tiling.hpp"
#include "column_dequantize.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Decodes a tile's codes under the factors in `buffers`, into `values`.
MXQ_NOINLINE inline void decode_tile(const Decoder& decoder, const Tile& tile, const std::uint8_t* codes,
                                     float element_prescale, TileBuffers& buffers, float* values,
                                     TilePrefetcher& prefetcher) noexcept {
  const Geometry& geometry = decoder.geometry;
  const bool is_contiguous = geometry.has_short_blocks();
  decoder.kernels->decode({codes, as_signed(geometry.bytes(tile.pitch)), is_contiguous ? 1 : tile.rows,
                           is_contiguous ? tile.count() : tile.pitch, buffers.decode_factors, 1, values,
                           as_signed(tile.pitch), element_prescale},
                          prefetcher);
}

/// Turns buffers.scales into buffers.decode_factors, times `prescale`. Returns true if all factors are finite.
inline bool make_factors(const Decoder& decoder, const Tile& tile, float prescale, TileBuffers& buffers) noexcept {
  const std::size_t count = factor_count(tile, decoder.geometry);
  return decoder.kernels->decode_factors(buffers.scales, count,
                                         block_globals(decoder.global_scales, tile, count, buffers.decode_factors),
                                         prescale, buffers.decode_factors);
}

/// Under the largest power-of-two scales a value can overflow float. For a double output, this decodes such blocks
/// again, exactly.
MXQ_COLD inline void redo_huge_blocks(const Decoder& decoder, const Tile& tile, const std::uint8_t* codes,
                                      const float* factors, const RawMatrix& doubles) noexcept {
  constexpr float safe_factor = power_of_two(110);  // No element reaches 2^18.
  const Geometry& geometry = decoder.geometry;
  for (std::size_t block = 0; block < tile.blocks(); ++block) {
    if (magnitude_bits(factors[block]) <= bits_of(safe_factor) || is_nan(factors[block])) continue;
    const std::size_t row = block / tile.blocks_per_row;
    const std::size_t first = block % tile.blocks_per_row * geometry.block_cols;
    for (std::size_t col = first; col < first + smaller(geometry.block_cols, tile.cols - first); ++col) {
      const std::uint8_t code = read_code(codes, 1, row * tile.pitch + col, geometry.bits);
      portable::store(doubles.at(row, col), to_output<double>(decoder.exact_value(code, factors[block])));
    }
  }
}

/// Decodes tiles and stores them into a matrix of values.
class ValueSink {
 public:
  enum class Caching { keep, bypass_if_large };

  ValueSink(const Values& values, const Decoder& decoder, Caching caching) noexcept
      : values_(values),
        decoder_(decoder),
        non_temporal_(caching == Caching::bypass_if_large && suits_non_temporal_stores()) {}

  [[nodiscard]] Prefetcher prefetcher(const Region& next) const noexcept {
    return non_temporal_ ? no_prefetch : values_prefetcher(values_, next);
  }

  /// Decodes `codes` under the scales in `buffers` and stores the values.
  MXQ_NOINLINE void write(const Tile& tile, const std::uint8_t* codes, TileBuffers& buffers,
                          TilePrefetcher prefetcher) const noexcept {
    const RawMatrix part = values_.raw.part(tile);
    float* const in_place = non_temporal_ ? nullptr : flat_floats(part, tile);
    const std::size_t count = factor_count(tile, decoder_.geometry);
    const BlockGlobals globals = block_globals(decoder_.global_scales, tile, count, buffers.decode_factors);
    const float element_prescale = decoder_.make_output_factors(buffers.scales, count, globals, buffers.decode_factors);
    decode_tile(decoder_, tile, codes, element_prescale, buffers, in_place != nullptr ? in_place : buffers.values,
                prefetcher);
    if (in_place != nullptr) return;
    const RawMatrix decoded = detail::raw_matrix_of(buffers.values, tile.rows, tile.cols, tile.pitch);
    if (non_temporal_) return stream(decoded, part);
    values_.convert(decoded, part);
    if (part.element_size == sizeof(double) && decoder_.kernels->is_power_of_two) {
      make_factors(decoder_, tile, 1.0F, buffers);
      redo_huge_blocks(decoder_, tile, codes, buffers.decode_factors, part);
    }
  }

 private:
  /// Non-temporal stores pay off only for a large output that tiles fill in long contiguous pieces.
  [[nodiscard]] MXQ_NOINLINE bool suits_non_temporal_stores() const noexcept {
    const RawMatrix& raw = values_.raw;
    const bool has_long_rows =
        raw.is_row_contiguous() && (raw.is_dense() || raw.cols * raw.element_size >= 16 * cache_line);
    const bool has_wide_tiles = decoder_.geometry.has_short_blocks() || decoder_.geometry.block_cols >= 256;
    return prefers_non_temporal_values(raw) && has_long_rows && has_wide_tiles && raw.element_size != sizeof(double);
  }

  void stream(RawMatrix decoded, const RawMatrix& part) const noexcept {
    alignas(cache_line) std::uint16_t halves[tile_capacity];
    if (!values_.is_float()) {
      const RawMatrix narrow = detail::raw_matrix_of(halves, part.rows, part.cols, part.cols);
      values_.convert(decoded, narrow);
      decoded = narrow;
    }
    const std::size_t segments = decoded.is_dense() && part.is_dense() ? 1 : part.rows;
    for (std::size_t segment = 0; segment < segments; ++segment) {
      decoder_.kernels->copy_non_temporal(part.at(segment, 0), decoded.at(segment, 0),
                                          part.rows / segments * part.cols * part.element_size);
    }
  }

  Values values_;
  Decoder decoder_;
  bool non_temporal_;
};

MXQ_NOINLINE inline void run_decode(const PackedMemory& source, const Decoder& decoder, const Values& destination,
                                    const Context& context) {
  if (destination.raw.empty()) return;
  const Geometry& geometry = decoder.geometry;
  const ValueSink sink(destination, decoder, ValueSink::Caching::bypass_if_large);
  const Tiling tiling(destination.raw, geometry, WorkItem::tile);
  tiling.share(context, [&](ThreadRange range) {
    TileBuffers buffers;
    for (TileIterator tiles(tiling, range); tiles.advance();) {
      const Tile tile(tiles.tile(), geometry);
      move_scales(Direction::load, source.scales, geometry, tile, buffers.scales);
      sink.write(
          tile, read_codes(source, geometry, tile, buffers.codes), buffers,
          {sink.prefetcher(tiles.prefetch_region()), codes_prefetcher(source, geometry, tiles.prefetch_region())});
    }
  });
}

/// The op dequantize, with its types erased.
inline void run_dequantize(const RawQuantized& source, const DecodeKernels& kernels, const ColumnDecodeKernels* columns,
                           const Values& destination, const Context& context) {
  check_dequantize("dequantize", source, destination.raw);
  check_context("dequantize", context);
  const ColumnDecodeJob job{packed_memory_of(source, context.isa), decoder_of(source, kernels), columns, destination};
  if (job.is_supported()) return job.run(context);
  run_decode(job.stored, job.decoder, destination, context);
}

}  // namespace mxq::detail::inline MXQ_ABI
