// Compares a quantized matrix with its original, tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/context.hpp"
#include "../../core/error_stats.hpp"
#include "../../core/validate.hpp"
#include "dequantize.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Compares tiles in double. To count clipped values, it also decodes the largest code under each block's scale, which
/// gives each value's limit.
struct ErrorStatsOp {
  Values original;  ///< Converts to double.
  PackedMemory quantized;
  Decoder decoder;
  const StatsKernels& kernels;

  /// Keeps the three arrays of doubles small enough for any thread's stack.
  static constexpr std::size_t capacity = 2048;

  void add_range(const Tiling& tiling, ThreadRange range, ErrorSums& sums) const noexcept {
    const Geometry& geometry = decoder.geometry;
    // A scale that is not a power of two is a rounded quotient, which can put the limit an ulp or two below the amax
    // that the scale came from.
    const double slack = decoder.kernels->is_power_of_two ? 1 : 1 + 0x1p-21;
    std::uint8_t max_codes[capacity];
    for (std::size_t i = 0; i < capacity; ++i) append_code(max_codes, 1, i, geometry.bits, decoder.kernels->max_code);
    TileBuffers buffers;
    alignas(cache_line) double exact[capacity];
    alignas(cache_line) double decoded[capacity];
    alignas(cache_line) double limits[capacity];

    for (TileIterator tiles(tiling, range); tiles.advance();) {
      const Tile tile(tiles.tile(), geometry);
      MXQ_ASSERT(tile.count() <= capacity);
      const Region& next = tiles.prefetch_region();
      const auto decode = [&](const std::uint8_t* codes, double* values) {
        const Values flat = {detail::raw_matrix_of(values, tile.rows, tile.cols, tile.cols), kernels.widen};
        ValueSink(flat, {geometry, decoder.global_scales.from(tile.row), decoder.kernels}, ValueSink::Caching::keep)
            .write(Tile({0, 0, tile.rows, tile.cols}, geometry), codes, buffers,
                   {values_prefetcher(original, next), codes_prefetcher(quantized, geometry, next)});
      };
      move_scales(Direction::load, quantized.scales, geometry, tile, buffers.scales);
      decode(read_codes(quantized, geometry, tile, buffers.codes), decoded);
      decode(max_codes, limits);
      original.convert(original.raw.part(tile), detail::raw_matrix_of(exact, tile.rows, tile.cols, tile.cols));
      const std::size_t count = round_up(tile.rows * tile.cols, kernel_step);
      for (std::size_t i = tile.rows * tile.cols; i < count; ++i) exact[i] = decoded[i] = limits[i] = 0;
      kernels.sum_errors(exact, decoded, limits, slack, count, sums);
    }
  }

  /// The matrix is split into partial sums by its shape alone, so that the result does not depend on the thread count.
  [[nodiscard]] ErrorStats run(const Context& context) const {
    ErrorStats total;
    total.count = original.raw.rows * original.raw.cols;
    if (total.count == 0) return total;
    const Tiling tiling(original.raw, decoder.geometry, WorkItem::tile, capacity);
    const std::size_t items_per_part = larger<std::size_t>(ceil_div(tiling.work_items(), max_tasks), 16);
    const std::size_t parts = ceil_div(tiling.work_items(), items_per_part);
    MXQ_ASSERT(parts <= max_tasks);
    ErrorSums sums[max_tasks] = {};
    parallel_ranges(context, smaller(tiling.tasks(context), parts), parts, [&](ThreadRange range) {
      for (std::size_t part = range.first; part < range.last; ++part) {
        add_range(tiling, {0, part * items_per_part, smaller((part + 1) * items_per_part, tiling.work_items())},
                  sums[part]);
      }
    });
    const ExactEnvironment environment;
    for (std::size_t part = 0; part < parts; ++part) {
      const ErrorSums& sum = sums[part];
      total += {0, sum.non_finite, sum.clipped, sum.flushed, sum.squares, sum.squared_error, sum.max_error};
    }
    return total;
  }
};

/// The op error_stats, with its types erased.
inline ErrorStats run_error_stats(const RawMatrix& original, const StatsKernels& kernels, const RawQuantized& quantized,
                                  const DecodeKernels& decode, const Context& context) {
  const char* const call = "error_stats";
  require_same_shape(call, "quantized", quantized.shape(), "original", original.shape());
  check_input(call, "original", footprint_of(original), {});
  check_input(call, "quantized", footprint_of(quantized), {});
  check_context(call, context);
  return ErrorStatsOp{{original, kernels.read_original},
                      packed_memory_of(quantized, context.isa),
                      decoder_of(quantized, decode),
                      kernels}
      .run(context);
}

}  // namespace mxq::detail::inline MXQ_ABI
