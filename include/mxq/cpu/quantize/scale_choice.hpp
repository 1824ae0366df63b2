// Chooses a tile's scales from the amax of its blocks: by the format's policy, a search, or one of NVFP4's recipes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "pipeline.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The most blocks in a tile of floats.
inline constexpr std::size_t most_float_blocks = tile_capacity / min_short_block;

/// The four-over-six recipes. This reads the whole work item, which with shared rows has several tiles.
MXQ_NOINLINE inline void choose_by_error(const TileStep& step, const std::uint32_t* maxima,
                                         std::size_t count) noexcept {
  const Encoder& encoder = step.encoder;
  const RecipeKernels& kernels = *encoder.kernels.options.recipes;
  const bool shares_rows = encoder.geometry.shared_rows != 1;
  const std::size_t across = step.tile.blocks_per_row;

  constexpr std::size_t most_blocks = larger(Tiling::tall_item_cols, most_float_blocks) + max_lanes;
  MXQ_ASSERT((shares_rows ? recipe_block : step.tile.rows) * across + max_lanes <= most_blocks);
  std::uint8_t scales[2][most_float_blocks + max_lanes] = {};
  float errors[2][most_blocks];
  std::size_t measured = 0;  // The blocks of the work item whose errors are known.
  kernels.candidates(maxima, count, encoder.recipe, 1.0F, scales[0]);
  kernels.candidates(maxima, count, encoder.recipe, four_gain, scales[1]);

  for (TileIterator tiles = TileIterator::within_work_item(step.tiles); tiles.advance();) {
    const Tile tile(tiles.tile(), encoder.geometry);
    const TileValues& values = step.reader.read(tile);
    Prefetcher prefetcher = shares_rows ? no_prefetch : step.reader.prefetcher(step.tiles.prefetch_region());
    const std::size_t segments = values.is_flat ? 1 : tile.rows;
    for (std::size_t segment = 0; segment < segments; ++segment) {
      const std::size_t in_tile = segment * across;
      const std::size_t in_work_item = (tile.row - step.tile.row) * across + in_tile;
      kernels.errors(values.floats(segment), tile.blocks() / segments, encoder.recipe,
                     {{scales[0] + in_tile, errors[0] + in_work_item}, {scales[1] + in_tile, errors[1] + in_work_item}},
                     prefetcher);
      measured = in_work_item + tile.blocks() / segments;
    }
  }

  // A work item at the bottom edge has fewer than 16 rows. The missing rows must count as no error, but the kernel
  // writes whole vectors and so has spilled into them.
  for (float* const rows : errors) {
    if (shares_rows) std::memset(rows + measured, 0, (recipe_block * across - measured) * sizeof(float));
  }

  auto* const chosen = reinterpret_cast<std::uint8_t*>(step.buffers.scales);
  const std::size_t decided = shares_rows ? across : step.tile.blocks();
  for (std::size_t i = 0; shares_rows && i < across; ++i) {
    for (float* const rows : errors) rows[i] = tile_error(rows + i, across);
  }
  for (std::size_t i = 0; i < decided; ++i) chosen[i] = scales[is_less_error(errors[1][i], errors[0][i]) ? 1 : 0][i];
  for (std::size_t i = decided; i < step.tile.blocks(); i += across) std::memcpy(chosen + i, chosen, across);
}

/// The importance of each value in `rows` rows of the tile, with zeros for padding.
inline const float* spread_importance(const TileStep& step, std::size_t rows, float* buffer) noexcept {
  const Tile& tile = step.tile;
  const float* const columns = step.encoder.importance + tile.col;
  if (rows == 1 && tile.cols == tile.pitch) return columns;
  for (std::size_t row = 0; row < rows; ++row) {
    std::memcpy(buffer + row * tile.pitch, columns, tile.cols * sizeof(float));
    std::memset(buffer + row * tile.pitch + tile.cols, 0, (tile.pitch - tile.cols) * sizeof(float));
  }
  return buffer;
}

/// Replaces each of the tile's default scales by the best of its candidates.
MXQ_NOINLINE inline void search_tile(const TileStep& step) noexcept {
  const Encoder& encoder = step.encoder;
  const SearchSpace space = encoder.kernels.options.search->space;
  const Tile& tile = step.tile;
  auto* const default_scales = reinterpret_cast<std::uint8_t*>(step.buffers.scales);

  constexpr std::size_t pitch = most_float_blocks + max_lanes;
  const std::size_t padded = round_up(tile.blocks(), kernel_step);
  alignas(cache_line) std::uint8_t scales[most_candidates * pitch];
  alignas(cache_line) float factors[most_candidates * pitch];
  std::memcpy(scales, default_scales, padded);
  const BlockGlobals globals = step.globals(padded);
  for (std::size_t index = 0; index < space.count; ++index) {
    std::uint8_t* const candidates = scales + index * pitch;
    for (std::size_t first = 0; index != 0 && first < padded; first += kernel_step) {
      std::uint8_t batch[kernel_step];  // At -O2 the loop is vectorized only into a local array of fixed length.
      for (std::size_t i = 0; i < kernel_step; ++i) batch[i] = space.candidate(default_scales[first + i], index);
      std::memcpy(candidates + first, batch, kernel_step);
    }
    encoder.kernels.encode_factors(candidates, padded, globals, factors + index * pitch);
    std::memset(candidates + padded, 0, max_lanes);
    std::memset(factors + index * pitch + padded, 0, max_lanes * sizeof(float));
  }

  const TileValues& values = step.values();
  const std::size_t segments = values.is_flat ? 1 : tile.rows;
  alignas(cache_line) float buffer[tile_capacity];
  const float* const importance =
      encoder.importance != nullptr ? spread_importance(step, tile.rows / segments, buffer) : nullptr;
  Prefetcher prefetcher = step.reader.prefetcher(step.tiles.prefetch_region());
  for (std::size_t segment = 0; segment < segments; ++segment) {
    const std::size_t first = segment * tile.blocks_per_row;
    encoder.kernels.options.search->search({values.floats(segment), importance, tile.blocks() / segments,
                                            encoder.geometry.short_block, scales + first, factors + first, pitch},
                                           space, default_scales + first, prefetcher);
  }
}

/// Fills step.buffers.scales. `maxima` has `count` entries, and must be readable in whole vectors.
template <OptionSet S>
void choose_from_maxima(const TileStep& step, const std::uint32_t* maxima, std::size_t count) noexcept {
  const Encoder& encoder = step.encoder;
  if constexpr (S == OptionSet::defaults) {
    encoder.kernels.choose_scales(maxima, count, encoder.scale_rule, step.globals(count), step.buffers.scales);
  } else if (encoder.recipe.recipe == Nvfp4Recipe::standard) {
    encoder.kernels.choose_scales(maxima, count, encoder.scale_rule, step.globals(count), step.buffers.scales);
    if (encoder.searches) search_tile(step);
  } else if (compares_errors(encoder.recipe.recipe)) {
    choose_by_error(step, maxima, count);
  } else {
    encoder.kernels.options.recipes->candidates(maxima, count, encoder.recipe, 1.0F,
                                                reinterpret_cast<std::uint8_t*>(step.buffers.scales));
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
