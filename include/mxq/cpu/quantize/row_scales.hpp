// Quantizing under a global scale for each row (GlobalScale::per_row).
//
// A row's blocks need the amax of the whole row. So the matrix is cut into bands of rows that fit the L2 cache, and a
// thread reads its band twice: once for the amax of each row, and once in the ordinary way, with an Encoder that has
// the band's global scales. Memory is then read only once, and fake_quantize needs nowhere to store the scales.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../parallel.hpp"
#include "column_quantize.hpp"
#include "pipeline.hpp"
#include "scale_plan.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline constexpr std::size_t max_band_rows = column_tile_rows;

/// Writes the amax of each of the band's rows, and prefetches the tiles that follow. `maxima` holds max_band_rows
/// floats.
MXQ_NOINLINE inline void find_row_maxima(const Values& source, const ValueKernels& floats, const Region& band,
                                         float* maxima) noexcept {
  const RawMatrix part = source.raw.part(band);
  if (suits_column_tiles(part)) return find_row_maxima_by_column(source, floats, part, maxima);
  const ValueKernels& kernels = source.halves != nullptr && part.is_row_contiguous() ? *source.halves : floats;
  Tiling tiling(part, unscaled_geometry, WorkItem::tile, tile_capacity * sizeof(float) / kernels.value_size);
  tiling.move_to(band.row, 0);
  std::memset(maxima, 0, band.rows * sizeof(float));
  TileBuffers buffers;
  TileReader reader(source, kernels, buffers);
  for (TileIterator tiles(tiling, {0, 0, tiling.work_items()}); tiles.advance();) {
    const Tile tile(tiles.tile(), unscaled_geometry);
    const TileValues& values = reader.read(tile);
    Prefetcher prefetcher = reader.prefetcher(tiles.prefetch_region());
    for (std::size_t row = 0; row < tile.rows; ++row) {
      float* const largest = maxima + (tile.row - band.row + row);
      portable::store(largest, larger(portable::load<std::uint32_t>(largest),
                                      kernels.amax(values.row(row), tile.pitch, prefetcher)));
    }
  }
}

/// Calls run(encoder, rows, context) for bands of rows that together cover `source`, which is not empty. Each band gets
/// a copy of `base` with the global scales that choose(row, amax, encoder) returns. That function may also set the
/// encoder's recipe if `sets_recipe`; an Encoder has only one recipe, so each row is then a band.
template <class Choose, class Run>
void for_each_band(const Values& source, const Encoder& base, bool sets_recipe, const Context& context,
                   const Choose& choose, const Run& run) {
  constexpr std::size_t band_values = std::size_t{1} << 16;
  const RawMatrix& raw = source.raw;
  const std::size_t cached_rows =
      raw.is_column_major() ? max_band_rows : smaller(ceil_div(band_values, raw.cols), max_band_rows);
  const std::size_t height = sets_recipe ? 1 : cached_rows;
  const std::size_t bands = ceil_div(raw.rows, height);
  const auto run_bands = [&](ThreadRange range) {
    alignas(cache_line) float scales[max_band_rows];
    for (std::size_t top = range.first * height; top < range.last * height; top += height) {
      const Region band{top, 0, smaller(height, raw.rows - top), raw.cols};
      Encoder encoder = base;
      find_row_maxima(source, base.kernels.floats, band, scales);
      for (std::size_t row = 0; row < band.rows; ++row) scales[row] = choose(top + row, scales[row], encoder);
      encoder.global_scales = {scales, 1.0F, 1, top};
      run(encoder, band, Context{.isa = context.isa});
    }
  };
  parallel_ranges(context, task_count(context, bands, raw.rows * raw.cols), bands, run_bands,
                  raw.rows * raw.cols / (8 * band_values));
}

/// Calls run(encoder, rows, context) for parts that together cover `source`: once, unless the plan needs_row_scales().
/// It then stores each row's global scale in `stored`, if that has memory.
template <OptionSet S, class Run>
void run_plan(const ScalePlan<S>& plan, const Encoder& encoder, const Values& source, const FormatInfo& format,
              const QuantizeOptions& options, const GlobalScales& stored, const Context& context, const Run& run) {
  if (!plan.needs_row_scales()) return run(encoder, Region{0, 0, source.raw.rows, source.raw.cols}, context);
  const auto choose = [&](std::size_t row, float amax, Encoder& for_band) {
    const float scale =
        choose_global_scale<S>(is_nan(amax) ? float_of(quiet_nan_bits) : amax, format, options, for_band);
    if (stored.stored != nullptr) *stored.address(row) = scale;
    return scale;
  };
  for_each_band(source, encoder, has_recipe(options), context, choose, run);
}

}  // namespace mxq::detail::inline MXQ_ABI
