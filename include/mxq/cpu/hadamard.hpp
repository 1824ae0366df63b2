// The block Hadamard transform on the CPU: cuts the matrix into cache-sized pieces and calls the kernels on each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../core/context.hpp"
#include "../core/hadamard_settings.hpp"
#include "parallel.hpp"
#include "tiles/operands.hpp"
#include "tiles/tile_io.hpp"
#include "tiles/tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline HadamardTable table_of(const HadamardSettings& settings) noexcept {
  HadamardTable table{};
  for (std::size_t i = 0; i < settings.size; ++i) {
    const std::uint32_t sign = settings.is_negative(i) ? sign_bit : 0;
    table.flips[i] = settings.direction == HadamardDirection::forward ? sign : 0;
    table.gains[i] = float_of(bits_of(settings.gain<float>()) | (sign ^ table.flips[i]));
  }
  return table;
}

struct HadamardOp {
  HadamardTable table;
  Values source, destination;
  std::size_t size;
  const HadamardKernels& kernels;

  [[nodiscard]] bool is_in_place() const noexcept { return source.raw.data == destination.raw.data; }

  /// Whether the output is floats, is too large to stay in the cache, and is not already cached as the input.
  [[nodiscard]] bool suits_non_temporal_stores() const noexcept {
    const RawMatrix& output = destination.raw;
    return !is_in_place() && destination.is_float() &&
           output.rows * output.cols * output.element_size >= non_temporal_threshold;
  }
};

/// Transforms a tile and writes it with non-temporal stores. It works in short pieces, so that the stores overlap with
/// the prefetching of the next tile. Each piece but the last ends on a cache-line boundary.
inline void transform_non_temporal(const HadamardOp& op, const float* values, std::size_t count, float* buffer,
                                   std::uint8_t* output, TilePrefetcher& prefetcher) noexcept {
  const std::size_t into_line = reinterpret_cast<std::uintptr_t>(output) % cache_line;
  std::size_t stored = 0;
  for (std::size_t first = 0; first < count; first += max_hadamard_size) {
    const std::size_t end = smaller(first + max_hadamard_size, count);
    op.kernels.along_rows(values + first, end - first, op.table, buffer + first, prefetcher);
    const std::size_t ready = end * sizeof(float) - (end == count ? 0 : into_line);
    op.kernels.copy_non_temporal(output + stored, reinterpret_cast<const std::uint8_t*>(buffer) + stored,
                                 ready - stored);
    stored = ready;
  }
}

MXQ_NOINLINE inline void transform_tiles(const HadamardOp& op, const Context& context) {
  const Geometry geometry{8, 1, op.size, 1, op.size};
  const Tiling tiling(op.source.raw.is_column_major() ? op.source.raw : op.destination.raw, geometry, WorkItem::tile);
  tiling.share(context, [&](ThreadRange range) {
    alignas(cache_line) float buffer[tile_capacity];
    for (TileIterator tiles(tiling, range); tiles.advance();) {
      const Tile tile(tiles.tile(), geometry);
      const RawMatrix part = op.destination.raw.part(tile);
      float* const flat = flat_floats(part, tile);
      const bool non_temporal = flat != nullptr && op.suits_non_temporal_stores();
      TilePrefetcher prefetcher{
          values_prefetcher(op.source, tiles.prefetch_region()),
          op.is_in_place() || non_temporal ? no_prefetch : values_prefetcher(op.destination, tiles.prefetch_region())};
      const auto* const values = static_cast<const float*>(read_values(op.source, tile, buffer));
      if (non_temporal) {
        transform_non_temporal(op, values, tile.count(), buffer, part.data, prefetcher);
        continue;
      }
      op.kernels.along_rows(values, tile.count(), op.table, flat != nullptr ? flat : buffer, prefetcher);
      if (flat == nullptr)
        op.destination.convert(detail::raw_matrix_of(buffer, tile.rows, tile.cols, tile.pitch), part);
    }
  });
}

/// The transform for a column-major source and destination. It works on their transposes, which are row-major, so each
/// block lies down a column. A piece is one block tall and each SIMD lane takes one column, so no data is transposed.
MXQ_NOINLINE inline void transform_column_major(const HadamardOp& op, const Context& context) {
  constexpr std::size_t least_width = 128;  // Shorter contiguous reads do not reach full memory bandwidth.
  const RawMatrix input = op.source.raw.transposed();
  const RawMatrix output = op.destination.raw.transposed();
  const std::size_t width = larger(least_width, tile_capacity / op.size);
  const std::size_t pitch = width + max_lanes;  // So that the rows fall into different sets of the cache.
  const bool non_temporal = op.suits_non_temporal_stores() && absolute(output.row_stride) % cache_line == 0;
  // The first piece of each row is narrower, so that the others start on a cache line.
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(output.data) % cache_line / output.element_size;
  const std::size_t across = ceil_div(skew + output.cols, width);
  const std::size_t pieces = output.rows / op.size * across;
  const auto piece_at = [&](std::size_t index) {
    const std::size_t left = larger(index % across * width, skew) - skew;
    const std::size_t right = smaller((index % across + 1) * width - skew, output.cols);
    return Region{index / across * op.size, left, op.size, right - left};
  };
  parallel_ranges(context, task_count(context, pieces, output.rows * output.cols), pieces, [&](ThreadRange range) {
    alignas(cache_line) float buffer[max_hadamard_size * (least_width + max_lanes)];
    for (std::size_t index = range.first; index < range.last; ++index) {
      const Region piece = piece_at(index);
      const Region next = piece_at(smaller(index + 1, pieces - 1));
      const RawMatrix local = detail::raw_matrix_of(buffer, piece.rows, piece.cols, pitch);
      const RawMatrix target = output.part(piece);
      const std::size_t whole_vectors = round_up(piece.cols, max_lanes);
      const auto prefetcher_for = [&](const RawMatrix& raw) {
        return Prefetcher::of(raw.part(next), piece.rows * whole_vectors, Cache::first);
      };
      TilePrefetcher prefetcher{prefetcher_for(input),
                                non_temporal || op.is_in_place() ? no_prefetch : prefetcher_for(output)};
      for (std::size_t row = 0; whole_vectors != piece.cols && row < piece.rows; ++row) {
        std::memset(local.at(row, whole_vectors - max_lanes), 0, max_lanes * sizeof(float));
      }
      op.source.convert(input.part(piece), local);
      op.kernels.down_columns(buffer, pitch, whole_vectors, op.table, prefetcher);
      for (std::size_t row = 0; non_temporal && row < piece.rows; ++row) {
        op.kernels.copy_non_temporal(target.at(row, 0), local.at(row, 0), piece.cols * sizeof(float));
      }
      if (!non_temporal) op.destination.convert(local, target);
    }
  });
}

inline void run_hadamard(const Values& source, const Values& destination, const HadamardSettings& settings,
                         const HadamardKernelsBySize& kernels, const Context& context) {
  if (source.raw.empty()) return;
  const HadamardOp op{table_of(settings), source, destination, settings.size, kernels.for_size(settings.size)};
  if (source.raw.is_column_major() && destination.raw.is_column_major() && source.raw.rows >= max_lanes) {
    return transform_column_major(op, context);
  }
  transform_tiles(op, context);
}

}  // namespace mxq::detail::inline MXQ_ABI
