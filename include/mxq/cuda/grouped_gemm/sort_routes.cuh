// The first kernel of a grouped GEMM: a counting sort of the routes by expert. It copies each route's activations so
// that each expert's rows are adjacent, and lists the token tiles that they form.
//
// Every CTA counts all routes by itself, which tells it where its own routes go. So no CTA waits for another, and no
// global counter has to be cleared first. The sort is stable, because a token's place decides which kernel multiplies
// it, and two kernels may round differently.
//
// No one width of tile suits every expert: narrow tiles decode the weights many times, and wide ones may be almost
// empty. So the sort may divide an expert's tokens between a list of wide tiles and a list of narrow ones, which two
// launches multiply.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../gemm/tiled_gemm.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int sort_threads = 512;

/// The per-expert counters must fit in shared memory.
inline constexpr std::size_t max_experts = 4096;

/// The second list of tiles, and what decides whether to use it. The times are in microseconds.
struct WideTiles {
  unsigned tile_m;            ///< 0 if there is no second launch.
  unsigned min_tokens;        ///< Fewer tokens are faster in narrow tiles.
  float narrow_time;          ///< What a narrow tile adds to its launch.
  float per_wave, wave_time;  ///< The wide tiles that run at once, and how long they take.
  TokenTileList list;

  /// How many of an expert's `count` tokens gain from wide tiles.
  [[nodiscard]] __device__ unsigned tokens_of(unsigned count) const {
    return count % tile_m >= min_tokens ? count : count - count % tile_m;
  }
};

struct SortParams {
  DeviceRouting routing;
  RawMatrix source, sorted;  ///< In aligned rows. Each sorted row is padded with zeros to 16 bytes.
  RowFactors source_scales;  ///< For FP8 activations.
  float* sorted_scales;      ///< Null for other activations.
  DeviceValues zeroed;       ///< The output whose rows of skipped routes must become 0, or null.
  TokenTileList list;
  unsigned tile_m = 0;
  WideTiles wide = {};
  unsigned routes_per_cta = 0;  ///< At most one route for each thread.
};

/// Returns `total` plus the sum of `value` over all lower threads, and adds the sum over the whole CTA to `total`.
__device__ __forceinline__ unsigned exclusive_scan(unsigned value, unsigned& total) {
  constexpr unsigned warps = sort_threads / warp_size;
  __shared__ unsigned warp_sums[warps];
  const unsigned lane = threadIdx.x % warp_size;
  const unsigned warp = threadIdx.x / warp_size;
  unsigned sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < warp_size; distance *= 2) {
    const unsigned lower = __shfl_up_sync(full_mask, sum, distance);
    if (lane >= distance) sum += lower;
  }
  if (lane == warp_size - 1) warp_sums[warp] = sum;
  __syncthreads();
  const unsigned of_warp = lane < warps ? warp_sums[lane] : 0;
  __syncthreads();
  const unsigned result = total + __reduce_add_sync(full_mask, lane < warp ? of_warp : 0) + sum - value;
  total += __reduce_add_sync(full_mask, of_warp);
  return result;
}

/// ceil_div() in 32 bits. A GPU divides 64-bit integers in a slow subroutine.
__device__ __forceinline__ unsigned tiles_of(unsigned tokens, unsigned tile_m) {
  return (tokens + tile_m - 1) / tile_m;
}

/// Whether the wide tiles would save more time than they take. All threads call this.
__device__ __forceinline__ bool gains_from_wide_tiles(const SortParams& params, const unsigned* counts) {
  const WideTiles& wide = params.wide;
  if (wide.tile_m == 0) return false;
  unsigned saved = 0;
  unsigned added = 0;
  for (unsigned expert = threadIdx.x; expert < params.routing.experts.count; expert += sort_threads) {
    saved += tiles_of(wide.tokens_of(counts[expert]), params.tile_m);
    added += tiles_of(wide.tokens_of(counts[expert]), wide.tile_m);
  }
  unsigned all_saved = 0;
  unsigned all_added = 0;
  exclusive_scan(saved, all_saved);
  exclusive_scan(added, all_added);
  const float waves = ceilf(static_cast<float>(all_added) / wide.per_wave);
  return waves * wide.wave_time < static_cast<float>(all_saved) * wide.narrow_time;
}

/// Adds each expert's first sorted row to `next_rows`. CTA 0 also writes the lists of tiles.
__device__ __forceinline__ void place_experts(const SortParams& params, const unsigned* counts, unsigned* next_rows) {
  const bool uses_wide = blockIdx.x == 0 && gains_from_wide_tiles(params, counts);
  unsigned rows = 0;
  unsigned narrow_tiles = 0;
  unsigned wide_tiles = 0;
  for (unsigned expert = threadIdx.x; expert - threadIdx.x < params.routing.experts.count; expert += sort_threads) {
    const unsigned count = expert < params.routing.experts.count ? counts[expert] : 0;
    const unsigned first = exclusive_scan(count, rows);
    if (count != 0) next_rows[expert] += first;
    if (blockIdx.x != 0) continue;
    const auto list = [&](TokenTile* tiles, unsigned& listed, unsigned tile_m, unsigned start, unsigned end) {
      TokenTile* tile = tiles + exclusive_scan(tiles_of(end - start, tile_m), listed);
      for (unsigned row = start; row < end; row += tile_m) {
        *tile++ = {row, min(end - row, tile_m), {row, 1.0F}, expert, params.routing.experts.at(expert)};
      }
    };
    const unsigned middle = first + (uses_wide ? params.wide.tokens_of(count) : 0);
    if (uses_wide) list(params.wide.list.tiles, wide_tiles, params.wide.tile_m, first, middle);
    list(params.list.tiles, narrow_tiles, params.tile_m, middle, first + count);
  }
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  *params.list.count = narrow_tiles;
  if (params.wide.tile_m != 0) *params.wide.list.count = wide_tiles;
}

struct RowMove {
  static constexpr unsigned nowhere = ~0U;  ///< Where a skipped route goes.

  unsigned from, to;  ///< A row of the source, and a row of the sorted matrix.
};

__device__ __forceinline__ void move_rows(const SortParams& params, const RowMove* moves, unsigned count) {
  constexpr int in_flight = 4;
  const auto bytes = static_cast<unsigned>(params.source.cols * params.source.element_size);
  const auto vectors = static_cast<unsigned>(ceil_div(bytes, vector_bytes));
  for (unsigned start = threadIdx.x; start < count * vectors; start += in_flight * sort_threads) {
    uint4 values[in_flight];
    uint4* places[in_flight] = {};
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const unsigned index = start + i * sort_threads;
      if (index >= count * vectors) break;
      const RowMove move = moves[index / vectors];
      if (move.to == RowMove::nowhere) continue;
      const unsigned first = index % vectors * vector_bytes;
      values[i] = first + vector_bytes <= bytes ? gpu::address<uint4>(params.source, move.from, 0)[index % vectors]
                                                : load_vector(params.source, move.from, first);
      places[i] = gpu::address<uint4>(params.sorted, move.to, 0) + index % vectors;
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (places[i] != nullptr) *places[i] = values[i];
    }
  }
}

/// `moves` has the `count` routes from route `first` on.
__device__ __forceinline__ void zero_skipped(const DeviceValues& output, const RowMove* moves, unsigned first,
                                             unsigned count) {
  for (unsigned i = threadIdx.x / warp_size; i < count; i += sort_threads / warp_size) {
    if (moves[i].to != RowMove::nowhere) continue;
    const std::size_t row_bytes = output.raw.cols * output.raw.element_size;
    const std::size_t vectors = output.access == Access::row_vectors ? row_bytes / vector_bytes : 0;
    for (std::size_t vec = threadIdx.x % warp_size; vec < vectors; vec += warp_size) {
      gpu::address<uint4>(output.raw, first + i, 0)[vec] = {};
    }
    const std::size_t done = vectors * vector_bytes / output.raw.element_size;
    for (std::size_t col = done + threadIdx.x % warp_size; col < output.raw.cols; col += warp_size) {
      store_output(output, Output::overwrite, {first + i, col}, 0.0F);
    }
  }
}

template <int Threads>
__global__ void __launch_bounds__(Threads, 2) sort_routes(const __grid_constant__ SortParams params, Pdl pdl) {
  extern __shared__ unsigned sort_shared[];
  __shared__ RowMove moves[Threads];
  __shared__ unsigned own_experts[Threads];
  const DeviceRouting& routing = params.routing;
  unsigned* const counts = sort_shared;
  unsigned* const next_rows = sort_shared + routing.experts.count;
  for (unsigned i = threadIdx.x; i < 2 * routing.experts.count; i += Threads) sort_shared[i] = 0;
  const unsigned first = blockIdx.x * params.routes_per_cta;
  const unsigned count = min(routing.routes() - first, params.routes_per_cta);
  __syncthreads();
  pdl.trigger_and_wait();

#pragma unroll 4
  for (unsigned route = threadIdx.x; route < routing.routes(); route += Threads) {
    const DeviceRouting::Route found = routing.at(route);
    if (route - first < count) own_experts[route - first] = found.is_skipped ? RowMove::nowhere : found.expert;
    if (found.is_skipped) continue;
    atomicAdd(&counts[found.expert], 1);
    if (route < first) atomicAdd(&next_rows[found.expert], 1);
  }
  __syncthreads();
  place_experts(params, counts, next_rows);
  __syncthreads();

  if (threadIdx.x < count) {
    const unsigned own = first + threadIdx.x;
    const DeviceRouting::Route route = routing.at(own);
    RowMove move{routing.row_in(params.source, own), route.is_skipped ? RowMove::nowhere : next_rows[route.expert]};
#pragma unroll 8
    for (unsigned i = 0; i < threadIdx.x && !route.is_skipped; ++i) move.to += own_experts[i] == route.expert ? 1 : 0;
    moves[threadIdx.x] = move;
    if (!route.is_skipped) {
      params.list.output_rows[move.to] = {own, route.weight};
      if (params.sorted_scales != nullptr) params.sorted_scales[move.to] = params.source_scales.at(move.from);
    }
  }
  __syncthreads();
  move_rows(params, moves, count);
  if (params.zeroed.raw.data != nullptr) zero_skipped(params.zeroed, moves, first, count);
}

inline void launch_sort(const Launcher& launcher, SortParams params) {
  const std::size_t routes_per_cta =
      smaller<std::size_t>(ceil_div(params.sorted.rows, 2 * count_sms(launcher.call)), sort_threads);
  params.routes_per_cta = static_cast<unsigned>(routes_per_cta);
  launcher.before_own_kernel().launch(sort_routes<sort_threads>,
                                      static_cast<unsigned>(ceil_div(params.sorted.rows, routes_per_cta)), sort_threads,
                                      params, 2 * params.routing.experts.count * sizeof(unsigned));
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
