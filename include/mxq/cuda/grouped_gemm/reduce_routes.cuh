// The last kernel of a grouped GEMM that has route weights or one output row per token. It adds up the routes of each
// output row, in route order.
#pragma once

#include <cstddef>

#include "../../core/options.hpp"
#include "../common/values.cuh"
#include "general_kernel.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct ReduceParams {
  /// The output of this GEMM is a float matrix with a row per route, aligned and padded for 128-bit loads.
  TiledGemm gemm;
  std::size_t routes_per_row;
  DeviceValues output;
  Output mode;
  ThreadLayout layout;
};

/// Recomputes one route's result for one column in double. A float accumulator may have overflowed although the result
/// fits after a small route weight is applied.
template <class F, class T>
__device__ __noinline__ float recompute_overflowed(const TiledGemm& gemm, unsigned route, std::size_t col) {
  if (is_nan(gemm.routing.at(route).weight)) return float_of(quiet_nan_bits);  // Also if there are no experts.
  const TokenTile tile = gemm.tile(route, 1);
  const std::size_t depth = gemm.activations.cols;
  double sum = 0;
  for (std::size_t first = 0; first < depth && !is_nan(sum); first += general_codes) {
    const Words<4> weights = gpu::load_weights<F, T>(gemm.weights, tile.weights, {col, first}, depth);
    for (unsigned i = 0; i < general_codes && first + i < depth; ++i) {
      const float2 pair = gpu::widen<T>(weights.at[i / 2]);
      const std::uint8_t* const place = address(gemm.activations, tile.first, first + i);
      const float activation = gemm.activations.element_size == 1 ? gpu::decode_top<E4M3>(std::uint32_t{*place} << 24)
                                                                  : load_value(place, gpu::value_type_of<T>());
      sum += double{i % 2 == 0 ? pair.x : pair.y} * activation;
    }
  }
  const ColumnEpilogue column = gemm.column(tile, col);
  return static_cast<float>((sum * gemm.token_factors.at(tile.first) * column.factor + column.bias) *
                            tile.output_row.weight);
}

/// Each thread reduces `Length` consecutive columns of one output row.
template <class F, class T, int Length>
__global__ void __launch_bounds__(ThreadLayout::threads)
    reduce_routes(const __grid_constant__ ReduceParams params, Pdl pdl) {
  const Position coord = params.layout.thread_coord();
  const RawMatrix& output = params.output.raw;
  const ThreadVector vec = gpu::vector_at<Length>({coord.row, coord.col * Length}, {output.rows, output.cols}, 0);
  pdl.wait_and_trigger();
  if (vec.count == 0) return;
  const auto first_route = static_cast<unsigned>(vec.row * params.routes_per_row);
  const auto term_of = [&](unsigned route) {
    const float4 term = *gpu::address<float4>(params.gemm.output.raw, route, vec.col);
    return Floats<Length>{term.x, term.y, term.z, term.w};
  };
  const auto is_skipped = [&](unsigned route) { return params.gemm.routing.at(route).is_skipped; };
  Floats<Length> acc{};
  bool has_terms = false;
#pragma unroll 4
  for (unsigned route = first_route; route < first_route + params.routes_per_row; ++route) {
    // The row of a skipped route holds anything. Loading it anyway keeps the loads independent of the indices.
    const Floats<Length> term = term_of(route);
    if (is_skipped(route)) continue;
    has_terms = true;
#pragma unroll
    for (int i = 0; i < Length; ++i) acc.at[i] += term.at[i];
  }
#pragma unroll
  for (int i = 0; i < Length; ++i) {
    if (i >= vec.count || is_finite(acc.at[i])) continue;
    acc.at[i] = 0;
    for (unsigned route = first_route; route < first_route + params.routes_per_row; ++route) {
      if (is_skipped(route)) continue;
      const float term = term_of(route).at[i];
      acc.at[i] += is_finite(term) ? term : gpu::recompute_overflowed<F, T>(params.gemm, route, vec.col + i);
    }
  }
  std::uint8_t* const first = address(output, vec.row, vec.col);
  if (params.mode == Output::accumulate) {
    if (!has_terms) return;
    const Floats<Length> old = gpu::gather<Length>(first, output.col_stride, params.output.type, vec.count);
#pragma unroll
    for (int i = 0; i < Length; ++i) acc.at[i] += old.at[i];
  }
  if (params.output.access != Access::row_vectors || vec.count != Length) {
    return gpu::scatter<Length>(first, output.col_stride, params.output.type, vec.count, acc);
  }
  visit_type(params.output.type, [&]<class Out>(Out /*tag*/) {
    struct alignas(Length * sizeof(Out)) Pairs {
      typename ValuePair<Out>::Bits low, high;
    };
    *reinterpret_cast<Pairs*>(first) = {ValuePair<Out>::write(acc.at[0], acc.at[1]),
                                        ValuePair<Out>::write(acc.at[2], acc.at[3])};
  });
}

/// `gemm` must describe the GEMM as it was before any sorting.
template <class F, class T>
void launch_reduce_routes(const Launcher& launcher, TiledGemm gemm, const DeviceValues& output, Output mode) {
  constexpr int length = Packed128<float>::length;
  const Shape2D thread_tiles{output.raw.rows, ceil_div(output.raw.cols, length)};
  gemm.weights.access = Access::scalar;  // The alignment of expert 0 says nothing about the other experts.
  const ReduceParams params{gemm, gemm.output.raw.rows / thread_tiles.rows, output, mode,
                            ThreadLayout::along_rows(thread_tiles.cols)};
  launcher.launch(reduce_routes<F, T, length>, params.layout.grid(launcher, thread_tiles), ThreadLayout::threads,
                  params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
