// Finds the largest magnitude of a matrix tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/context.hpp"
#include "../parallel.hpp"
#include "../tiles/operands.hpp"
#include "../tiles/tile_io.hpp"
#include "../tiles/tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The largest magnitude in a matrix; the positive quiet NaN if there is a NaN.
MXQ_NOINLINE inline float run_amax(Values source, const Context& context) {
  if (source.raw.empty()) return 0;
  if (source.raw.is_column_major()) source.raw = source.raw.transposed();
  const ValueKernels& kernels = source.halves != nullptr && source.raw.is_row_contiguous()
                                    ? *source.halves
                                    : MXQ_DISPATCH(context.isa, amax_kernels<float>);
  const Tiling tiling(source.raw, unscaled_geometry, WorkItem::tile,
                      tile_capacity * sizeof(float) / kernels.value_size);
  const std::size_t tasks = tiling.tasks(context);
  std::uint32_t maxima[max_tasks];
  parallel_ranges(context, tasks, tiling.work_items(), [&](ThreadRange range) {
    alignas(cache_line) float buffer[tile_capacity];
    std::uint32_t largest = 0;
    for (TileIterator tiles(tiling, range); tiles.advance();) {
      const Tile tile(tiles.tile(), unscaled_geometry);
      Prefetcher prefetcher = values_prefetcher(source, tiles.prefetch_region());
      largest = larger(largest,
                       kernels.amax(read_values(source, tile, buffer, kernels.value_size), tile.count(), prefetcher));
    }
    maxima[range.task] = largest;
  });
  std::uint32_t largest = 0;
  for (std::size_t task = 0; task < tasks; ++task) largest = larger(largest, maxima[task]);
  return float_of(largest > infinity_bits ? quiet_nan_bits : largest);
}

}  // namespace mxq::detail::inline MXQ_ABI
