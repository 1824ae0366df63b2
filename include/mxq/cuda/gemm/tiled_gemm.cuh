// The parameters that the mma, wgmma and general kernels share for both plain and grouped GEMMs.
//
// A kernel sees its tokens (rows of the activations) as a list of tiles, each with its own weight matrix. In a plain
// GEMM, the tiles are consecutive rows and share one matrix. A grouped GEMM computes a row for each route, which is a
// (token, expert) pair. There, either sort_routes has sorted the routes by expert and listed the tiles, or each route
// is a tile of one token.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/routing.hpp"
#include "expert_pointers.cuh"
#include "token_distribution.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The output row that a token's results go to, and the route weight that multiplies them.
struct alignas(8) OutputRow {
  unsigned row;
  float weight;
};

/// The routing as kernels read it.
struct DeviceRouting {
  struct Route {
    unsigned expert;
    float weight;
    bool is_skipped = false;
  };

  Routing routing;  ///< Its weights are null if the call has no route weights.
  ExpertPointers experts;

  [[nodiscard]] __device__ unsigned top_k() const { return static_cast<unsigned>(routing.indices.cols); }
  [[nodiscard]] __device__ unsigned routes() const { return static_cast<unsigned>(routing.indices.rows) * top_k(); }

  /// The row for `route` in a matrix that has either a row per token or a row per route.
  [[nodiscard]] __device__ unsigned row_in(const RawMatrix& matrix, unsigned route) const {
    return matrix.rows == routes() ? route : route / top_k();
  }

  /// Returns the expert and weight of `route`. An invalid index gives expert 0 with a weight of NaN.
  [[nodiscard]] __device__ Route at(unsigned route) const {
    const unsigned token = route / top_k();
    const unsigned choice = route % top_k();
    const std::int64_t index = routing.indices.element_size == sizeof(std::int32_t)
                                   ? *gpu::address<std::int32_t>(routing.indices, token, choice)
                                   : *gpu::address<std::int64_t>(routing.indices, token, choice);
    if (index == skipped_route) return {0, 0.0F, true};
    const float weight = routing.weights.data == nullptr ? 1.0F : *gpu::address<float>(routing.weights, token, choice);
    if (static_cast<std::uint64_t>(index) >= experts.count) return {0, float_of(quiet_nan_bits)};
    return {static_cast<unsigned>(index), weight};
  }
};

struct TokenTile {
  unsigned first, count;  ///< The tile's rows of the activations. A skipped route has none.
  /// The output row of the tile's first token; the other tokens follow consecutively. For sorted routes, `row` is an
  /// index into TokenTileList::output_rows instead.
  OutputRow output_row;
  unsigned expert;
  WeightPointers weights;
};

/// What sort_routes writes, in device memory. All are null if the routes are not sorted.
struct TokenTileList {
  unsigned* count;
  TokenTile* tiles;
  OutputRow* output_rows;  ///< For each row of the activations.
};

/// The epilogue of one output column: accumulator * factor + bias.
struct ColumnEpilogue {
  float factor, bias;

  [[nodiscard]] __device__ float finish(float sum) const { return exact_multiply_add(sum, factor, bias); }
};

struct TiledGemm {
  RawMatrix activations;
  DeviceQuantized weights;  ///< In a grouped GEMM, expert 0.
  RowFactors factors;
  bool has_factors;  ///< Whether the format has a scale for the epilogue to apply.
  float gain;        ///< The format's epilogue_gain.
  RawValues bias;    ///< A row for each expert, or null.
  DeviceValues output;
  Output mode;
  RowFactors token_factors = {};  ///< The scales of FP8 activations.
  /// Null, or a byte for each weight row, of which there are a multiple of 16. If all are 0, the wgmma kernel does
  /// nothing.
  const uint4* flags = nullptr;
  DeviceRouting routing = {};
  TokenTileList list = {};

  /// In a grouped GEMM, the tiles depend on device memory, and so may be read only after pdl_wait().
  [[nodiscard]] __device__ bool is_grouped() const { return routing.experts.count != 0; }
  [[nodiscard]] __device__ bool is_sorted() const { return list.tiles != nullptr; }

  [[nodiscard]] __device__ unsigned tile_count(unsigned tile_m) const {
    if (is_sorted()) return *list.count;
    return is_grouped() ? routing.routes() : (static_cast<unsigned>(activations.rows) + tile_m - 1) / tile_m;
  }

  [[nodiscard]] __device__ TokenTile tile(unsigned index, unsigned tile_m) const {
    if (is_sorted()) return list.tiles[index];
    if (is_grouped()) {
      const DeviceRouting::Route route = routing.at(index);
      return {routing.row_in(activations, index),
              route.is_skipped ? 0U : 1U,
              {index, route.weight},
              route.expert,
              routing.experts.at(route.expert)};
    }
    const unsigned first = index * tile_m;
    return {first,
            min(static_cast<unsigned>(activations.rows) - first, tile_m),
            {first, 1.0F},
            0,
            {weights.elements.data, weights.scales.raw.data, factors.first}};
  }

  [[nodiscard]] __device__ ColumnEpilogue column(const TokenTile& tile, std::size_t col) const {
    return {exact_multiply(RowFactors{tile.weights.first_factor, factors.stride}.at(col), gain),
            bias.raw.data != nullptr ? load_value(address(bias.raw, tile.expert, col), bias.type) : -0.0F};
  }

  __device__ void prefetch_column(const TokenTile& tile, std::size_t col) const {
    RowFactors{tile.weights.first_factor, factors.stride}.prefetch(col);
    if (bias.raw.data != nullptr) prefetch_l1(address(bias.raw, tile.expert, col));
  }

  /// Whether column() changes nothing, for any expert.
  [[nodiscard]] __device__ bool has_plain_columns() const { return !has_factors && bias.raw.data == nullptr; }

  /// `token` counts within the tile.
  [[nodiscard]] __device__ OutputRow output_row(const TokenTile& tile, unsigned token) const {
    const OutputRow counted{tile.output_row.row + token, tile.output_row.weight};
    return is_sorted() ? list.output_rows[counted.row] : counted;
  }
};

/// The GEMM of weights in format F, so far without activations.
template <class F>
TiledGemm tiled_gemm(const DeviceQuantized& weights, const RawValues& bias, const DeviceValues& output, Output mode) {
  return {{},
          weights,
          gpu::row_factors<F>(weights),
          scales_whole_rows<F> || has_global_scale<F>,
          epilogue_gain<F>,
          bias,
          output,
          mode};
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
