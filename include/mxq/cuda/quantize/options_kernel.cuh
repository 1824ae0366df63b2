// The quantize kernel for small blocks with any options: rounding modes, shared_rows and the NVFP4 recipes.
//
// shared_rows is what makes it hard. It gives a "row group" of vertically adjacent blocks one scale, so the group's
// amax must be reduced across threads, and so must its errors for the four-over-six recipes. To do that in shared
// memory, a CTA always owns whole row groups. Its threads cover layout.cta_rows() rows at a time, which is one "pass",
// and the rows that it owns are its CTA tile.
//
// With 32 rows per pass:
//
//   shared_rows   CTA tile   passes (first row of each)
//        16           32     0                             two row groups
//         3           30     0                             ten row groups; the threads of rows 30 and 31 idle
//       128          128     0, 32, 64, 96, 64, 32, 0      one row group
//
// In the last case the CTA goes down to find amax, and back up to encode. The pass at row 96 does both, with the values
// that it has in registers. A tile of one pass is the same loop with a single iteration.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels.cuh"
#include "option_steps.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The position of a thread tile within one pass of its CTA.
struct CtaCoord {
  unsigned row, col;  ///< `row` counts matrix rows, and `col` thread vectors.
  unsigned width;     ///< The width of the CTA in thread vectors.
};

/// Replaces amax[r] by the amax of row group groups[r], counted from the top of the CTA tile.
__device__ __forceinline__ void reduce_amax_by_row_group(CtaCoord in_cta, const unsigned (&groups)[2],
                                                         float (&amax)[2]) {
  __shared__ std::uint32_t group_amax[ThreadLayout::threads];  // Enough, since a row group has at least two rows.
  group_amax[threadIdx.x] = 0;
  __syncthreads();
  for (int r = 0; r < 2; ++r) atomicMax(&group_amax[groups[r] * in_cta.width + in_cta.col], bits_of(amax[r]));
  __syncthreads();
  for (int r = 0; r < 2; ++r) amax[r] = float_of(group_amax[groups[r] * in_cta.width + in_cta.col]);
}

/// Computes a recipe's `global_scale`, which the thread with `is_first` also stores, and returns the recipe's factors.
__device__ __forceinline__ RecipeScaling resolve_recipe(const OptionsParams& params, bool is_first,
                                                        float& global_scale) {
  float amax = params.matrix_amax != nullptr ? *params.matrix_amax : params.supplied_amax;
  if (params.sink == Sink::elements) {
    global_scale = params.matrix.global_scales.first.get();
    amax = amax_from_global_scale(params.recipe, global_scale, amax);
  } else {
    global_scale = params.matrix_amax != nullptr ? recipe_global_scale(params.recipe, amax) : params.supplied;
    if (is_first) store_global_scale(params, global_scale);
  }
  return RecipeScaling::of(params.recipe, amax);
}

template <class E>
struct NearestElement {
  __device__ static float of(float magnitude) {
    return gpu::decode_top<E>(gpu::round_to_code<E>(magnitude) << (32 - E::bits));
  }
};

template <class E>
__device__ __noinline__ float vector_error(RecipeScaling recipe, Floats<vector_length> values, std::uint8_t scale) {
  return recipe.row_error<NearestElement<E>>(values.at, scale);
}

/// Four over six: `scales` holds the candidates that map amax to 6. Replaces each by the candidate that maps amax to 4
/// if that has the smaller error, summed over the row group.
template <class E>
__device__ __forceinline__ void choose_by_error(const OptionsParams& params, const RecipeScaling& recipe,
                                                CtaCoord in_cta, const ThreadVector (&vecs)[2],
                                                const Floats<vector_length> (&values)[2], const float (&amax)[2],
                                                std::uint8_t (&scales)[2]) {
  __shared__ float errors[2][2 * ThreadLayout::threads];
  const auto place = [&](unsigned row) { return row * in_cta.width + in_cta.col; };
  std::uint8_t fours[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    fours[r] = recipe.candidate(amax[r], four_gain);
    errors[0][place(in_cta.row + r)] = vecs[r].count == 0 ? 0 : gpu::vector_error<E>(recipe, values[r], scales[r]);
    errors[1][place(in_cta.row + r)] = vecs[r].count == 0 ? 0 : gpu::vector_error<E>(recipe, values[r], fours[r]);
  }
  if (params.shared_rows == 1) {
    for (int r = 0; r < 2; ++r) {
      if (is_less_error(errors[1][place(in_cta.row + r)], errors[0][place(in_cta.row + r)])) scales[r] = fours[r];
    }
    return;
  }
  __syncthreads();
  const unsigned top = place(in_cta.row & ~unsigned{recipe_block - 1});
  if (is_less_error(tile_error(errors[1] + top, in_cta.width), tile_error(errors[0] + top, in_cta.width))) {
    scales[0] = scales[1] = fours[0];
  }
}

/// The scales of a thread's two vectors, and the factors that encode with them.
template <class F>
struct VectorScales {
  typename F::scale_type scales[2];
  float factors[2];
  float global_scale;
};

/// Chooses the scales of a thread's two vectors. amax[r] must already cover the whole row group of vector r.
template <class F>
__device__ __forceinline__ VectorScales<F> resolve_scales(const OptionsParams& params, CtaCoord in_cta,
                                                          const ThreadVector (&vecs)[2],
                                                          const Floats<vector_length> (&values)[2],
                                                          const float (&amax)[2], bool is_first) {
  VectorScales<F> result;
  if constexpr (takes_recipe<F>) {
    if (params.recipe != Nvfp4Recipe::standard) {
      const RecipeScaling recipe = resolve_recipe(params, is_first, result.global_scale);
      for (int r = 0; r < 2; ++r) {
        result.scales[r] = params.sink == Sink::elements
                               ? gpu::choose_scale<F, Sink::any>(params, gpu::block_of<F>(vecs[r]), 0, 0)
                               : recipe.candidate(amax[r], 1.0F);
      }
      if (params.sink != Sink::elements && compares_errors(params.recipe)) {
        gpu::choose_by_error<typename F::element_type>(params, recipe, in_cta, vecs, values, amax, result.scales);
      }
      for (int r = 0; r < 2; ++r) result.factors[r] = recipe.encode_factor(result.scales[r]);
      return result;
    }
  }
  const float matrix_amax = gpu::stored_amax<F>(params);
  result.global_scale = gpu::resolve_global_scale<F, Sink::any>(params, matrix_amax, is_first);
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    result.scales[r] = gpu::choose_scale<F, Sink::any>(params, gpu::block_of<F>(vecs[r]),
                                                       is_per_tensor<F> ? matrix_amax : amax[r], result.global_scale);
    result.factors[r] = PolicyOf<F>::encode_factor(result.scales[r], result.global_scale);
  }
  return result;
}

/// The two cases that every training step runs have kernels of their own, without the code for other options. Both
/// write scales and elements, keep subnormals, and do not use four over six.
enum class Specialization {
  any,
  nearest,  ///< Round to nearest even, with a CTA tile of one pass.
  seeded,   ///< Seeded stochastic rounding without shared_rows, from an origin that is aligned to a random draw.
};

inline Specialization specialization_of(const OptionsParams& params) noexcept {
  const RoundingSettings& rounding = params.rounding;
  if (params.sink != Sink::matrix || rounding.subnormals != Subnormals::keep || compares_errors(params.recipe))
    return Specialization::any;
  if (rounding.mode == Rounding::nearest_even && params.cta_tile_rows <= params.layout.cta_rows())
    return Specialization::nearest;
  const bool draws = rounding.mode == Rounding::stochastic && !is_set(rounding.random_bits);
  return draws && params.shared_rows == 1 && rounding.origin.col % cols_per_counter == 0 ? Specialization::seeded
                                                                                         : Specialization::any;
}

/// Returns `params` unchanged in meaning, but with the fields that specialization P fixes assigned constants. The
/// compiler then removes the code for all other cases.
template <Specialization P>
__device__ __forceinline__ OptionsParams specialize(OptionsParams params) {
  if constexpr (P != Specialization::any) {
    RoundingSettings& rounding = params.rounding;
    params.sink = Sink::matrix;
    params.recipe = params.recipe == Nvfp4Recipe::standard ? Nvfp4Recipe::standard : Nvfp4Recipe::transformer_engine;
    if (P == Specialization::seeded) params.shared_rows = 1;
    rounding.mode = P == Specialization::seeded ? Rounding::stochastic : Rounding::nearest_even;
    rounding.subnormals = Subnormals::keep;
    rounding.random_bits.data = nullptr;
    rounding.origin.col -= rounding.origin.col % cols_per_counter;
  }
  return params;
}

/// The calling thread's CTA tile, and the thread's position in it.
struct CtaTile {
  CtaCoord in_cta;
  unsigned pass_rows;       ///< The rows that the CTA's threads cover at once. It is a power of two.
  std::size_t top, bottom;  ///< The tile's rows of the matrix. `bottom` may lie past the last row.
  std::size_t last_pass;    ///< The first row of the lowest pass, counted from `top`.

  /// The first of the thread's two rows, after the CTA has moved `distance` rows down to `last_pass` and back up.
  [[nodiscard]] __device__ __forceinline__ std::size_t row_after(std::size_t distance) const {
    return top + in_cta.row + smaller(distance, 2 * last_pass - distance);
  }
};

/// `coord` is the thread's coordinate in a grid in which each CTA has one pass. Only Specialization::any has more.
template <Specialization P>
__device__ __forceinline__ CtaTile locate_cta_tile(const OptionsParams& params, Position coord) {
  const int width_bits = params.layout.lane_bits + params.layout.warp_bits;
  const unsigned width = 1U << width_bits;
  const unsigned pass_rows = params.layout.cta_rows();
  const CtaCoord in_cta{2 * static_cast<unsigned>(coord.row) & (pass_rows - 1),
                        static_cast<unsigned>(coord.col) & (width - 1), width};
  const std::size_t tiles_above = coord.row >> (ThreadLayout::thread_bits - width_bits);
  const std::size_t top = tiles_above * params.cta_tile_rows;
  const std::size_t last_pass = P != Specialization::any ? 0 : (params.cta_tile_rows - 1) & ~std::size_t{pass_rows - 1};
  return {in_cta, pass_rows, top, top + params.cta_tile_rows, last_pass};
}

/// The CTAs that must fit on an SM, which limits a thread to 80 registers in the general kernel and 64 in the others.
template <Specialization P>
inline constexpr int min_ctas_per_sm = P == Specialization::any ? 3 : 4;

template <class F, Specialization P>
__global__ void __launch_bounds__(ThreadLayout::threads, min_ctas_per_sm<P>)
    quantize_with_options(const __grid_constant__ OptionsParams given, Pdl pdl) {
  const OptionsParams params = gpu::specialize<P>(given);
  constexpr unsigned lanes = lanes_per_block<F, Sink::matrix>;
  const Position coord = params.layout.thread_coord();
  const CtaTile tile = gpu::locate_cta_tile<P>(params, coord);
  const Position end{smaller(tile.bottom, params.source.raw.rows), params.source.raw.cols};
  const bool is_first = coord.row == 0 && coord.col == 0;

  float amax[2] = {};
  VectorScales<F> chosen{};
  pdl.wait_and_trigger();
  for (std::size_t distance = 0; distance <= 2 * tile.last_pass; distance += tile.pass_rows) {
    // 1. Load this pass's two thread vectors.
    const std::size_t row = tile.row_after(distance);
    const std::size_t padded_end = round_up(end.col, F::padded_to);
    const ThreadVector vecs[2] = {gpu::vector_at<vector_length>({row, vector_length * coord.col}, end, padded_end),
                                  gpu::vector_at<vector_length>({row + 1, vector_length * coord.col}, end, padded_end)};
    Floats<vector_length> values[2];
    gpu::load_vectors(params.source, vecs, values);

    if (distance <= tile.last_pass) {
      // 2. On the way down, only accumulate each block's amax.
      for (int r = 0; r < 2; ++r) {
        amax[r] = larger_magnitude(amax[r], gpu::warp_reduce_amax<lanes>(gpu::amax_of(values[r])));
      }
      if (distance != tile.last_pass) continue;

      // 3. In the lowest pass, reduce amax over each row group and choose the scales.
      if (params.shared_rows != 1) {
        const auto group_rows = static_cast<unsigned>(smaller<std::size_t>(params.shared_rows, tile.pass_rows));
        reduce_amax_by_row_group(tile.in_cta, {tile.in_cta.row / group_rows, (tile.in_cta.row + 1) / group_rows}, amax);
      }
      chosen = gpu::resolve_scales<F>(params, tile.in_cta, vecs, values, amax, is_first);
    }

    // 4. In the lowest pass and on the way up, store the scales and the codes.
    if (writes_scales(params.sink) && (!is_per_tensor<F> || is_first)) {
      // The first two lanes of a block store one row's scale each.
      for (unsigned r = threadIdx.x % lanes; r < 2 && row + r < tile.bottom; r += lanes) {
        gpu::store_scale(params.matrix.scales, gpu::block_of<F>(ThreadVector{row + r, vecs[0].col, 0, 0}),
                         r == 0 ? chosen.scales[0] : chosen.scales[1]);
      }
    }
    if (params.sink != Sink::scales) {
      gpu::encode_and_store_with_factors<F>(params, vecs, values, chosen.scales, chosen.factors, chosen.global_scale);
    }
  }
}

/// With shared_rows, a CTA is at most 2^4 thread vectors wide, unless one block is wider. A pass then covers at least
/// 32 rows, so that 16 x 16 and 32 x 32 blocks take a single pass.
inline constexpr int max_lane_bits_with_shared_rows = 4;

/// Sets params.layout and params.cta_tile_rows. Returns the shape of the grid in thread tiles, with one pass per CTA.
template <class F>
Shape2D lay_out_cta_tiles(OptionsParams& params) {
  constexpr std::size_t lanes = lanes_per_block<F, Sink::matrix>;
  const Shape2D thread_tiles = gpu::lay_out_threads<F>(params, params.sink, lanes);
  if (params.shared_rows != 1) {
    params.layout.lane_bits =
        larger(smaller(params.layout.lane_bits, max_lane_bits_with_shared_rows), ceil_log2(lanes));
    params.layout.warp_bits = 0;
  }
  const std::size_t pass_rows = params.layout.cta_rows();
  params.cta_tile_rows =
      params.shared_rows > pass_rows ? params.shared_rows : pass_rows - pass_rows % params.shared_rows;
  const std::size_t cta_tiles = ceil_div(2 * thread_tiles.rows, params.cta_tile_rows);
  return {cta_tiles * (pass_rows / 2), thread_tiles.cols};
}

template <class F, Sink To>
void launch_options_kernel(const Launcher& launcher, OptionsParams params) {
  const Shape2D thread_tiles = gpu::lay_out_cta_tiles<F>(params);
  // If the CTA tiles have an odd height, every second tile starts on an odd row, where row pairs are unaligned.
  for (Access* const access : {&params.source.access, &params.matrix.access, &params.values.access}) {
    if (*access == Access::column_pairs && params.cta_tile_rows % 2 != 0) *access = Access::scalar;
  }
  void (*kernel)(OptionsParams, Pdl) = quantize_with_options<F, Specialization::any>;
  if constexpr (To == Sink::matrix) {
    const Specialization specialization = specialization_of(params);
    if (specialization == Specialization::seeded) kernel = quantize_with_options<F, Specialization::seeded>;
    // Float-scaled formats have no shared_rows or recipe, so rounding them to nearest takes the default kernels.
    if constexpr (!has_float_scales<F>) {
      if (specialization == Specialization::nearest) kernel = quantize_with_options<F, Specialization::nearest>;
    }
  }
  launcher.launch(kernel, params.layout.grid(launcher, thread_tiles), ThreadLayout::threads, params);
}

/// The parameters for `options` that differ from the defaults. `plain` has the other parameters.
template <class F, Sink To>
OptionsParams options_params(const QuantizeParams& plain, const BasicQuantizeOptions<Device>& options) {
  // Stored scales are read for each row, so shared_rows does not matter for them. shared_rows may exceed the matrix's
  // height, so clamp it to keep row indices from overflowing.
  const std::size_t shared_rows =
      To == Sink::elements ? 1 : smaller(options.shared_rows, larger(plain.source.raw.rows, recipe_block));
  const bool blocks_hold_vectors = F::block_cols == whole_axis || F::block_cols % vector_length == 0;
  return {plain,
          To,
          rounding_of(options),
          blocks_hold_vectors ? access_of(raw_matrix_of(options.random_bits), 16) : Access::scalar,
          shared_rows,
          0,
          options.recipe,
          supplies_global_scale(options) ? supplied_matrix_amax(options) : 0.0F};
}

template <class F, Sink To>
void launch_with_options(const Launcher& launcher, const OptionsParams& params) {
  if constexpr (lanes_per_block<F, Sink::matrix> != 0) {
    gpu::launch_options_kernel<F, To>(launcher, params);
  } else {
    gpu::launch_large_blocks<F, Sink::any>(launcher, params);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
