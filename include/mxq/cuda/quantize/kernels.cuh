// The two main quantize kernels. In both, a thread processes two vectors of 16 values at a time.
//
// quantize_small_blocks takes blocks that fit in the lanes of one warp, which find amax by shuffles. For example, two
// lanes share an MX block of 32. quantize_large_blocks takes all others, such as whole rows and 128 x 128 tiles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "option_steps.cuh"
#include "steps.cuh"
#include "thread_groups.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The number of lanes that share a block and so must combine their amax, or 0 if the block does not fit one warp. If
/// the scales are known beforehand, each lane works alone.
template <class F, Sink To>
constexpr std::size_t count_lanes() noexcept {
  const bool holds_vectors = F::block_cols == whole_axis || F::block_cols % vector_length == 0;
  if (is_per_tensor<F> || (To == Sink::elements && holds_vectors)) return 1;
  const bool fills_lanes = holds_vectors && (vector_length * warp_size) % F::block_cols == 0;
  return F::block_rows == 1 && fills_lanes ? F::block_cols / vector_length : 0;
}

template <class F, Sink To>
inline constexpr std::size_t lanes_per_block = gpu::count_lanes<F, To>();

/// Returns the largest `amax` within each aligned group of `Lanes` consecutive lanes.
template <unsigned Lanes>
__device__ __forceinline__ float warp_reduce_amax(float amax) {
#pragma unroll
  for (unsigned distance = 1; distance < Lanes; distance *= 2) {
    amax = larger_magnitude(amax, __shfl_xor_sync(full_mask, amax, distance));
  }
  return amax;
}

template <class F, Sink To>
__global__ void __launch_bounds__(ThreadLayout::threads, 4)
    quantize_small_blocks(const __grid_constant__ QuantizeParams params, Pdl pdl) {
  constexpr unsigned lanes = lanes_per_block<F, To>;
  const Position coord = params.layout.thread_coord();
  ThreadVector vecs[2];
  Floats<vector_length> values[2];
  pdl.wait_and_trigger();
  gpu::load_thread_tile<F::padded_to>(params.source, coord, vecs, values);

  const bool is_first = coord.row == 0 && coord.col == 0;
  const float matrix_amax = gpu::stored_amax<F>(params);
  const float global_scale = gpu::resolve_global_scale<F, To>(params, matrix_amax, is_first);
  const auto block_at = [&](unsigned r) {
    constexpr std::size_t vectors_per_block = F::block_cols / vector_length;
    return Position{F::block_rows == whole_axis ? 0 : (2 * coord.row + r) / F::block_rows,
                    F::block_cols == whole_axis ? 0 : coord.col / vectors_per_block};
  };
  typename F::scale_type scales[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float amax = is_per_tensor<F> ? matrix_amax : gpu::warp_reduce_amax<lanes>(gpu::amax_of(values[r]));
    scales[r] = gpu::choose_scale<F, To>(params, block_at(r), amax, global_scale);
  }
  if constexpr (writes_scales(To) && is_per_tensor<F>) {
    if (is_first) gpu::store_scale(params.matrix.scales, block_at(0), scales[0]);
  } else if constexpr (writes_scales(To)) {
    // The first two lanes of a block store one row's scale each.
    for (unsigned r = threadIdx.x % lanes; r < 2; r += lanes) {
      gpu::store_scale(params.matrix.scales, block_at(r), r == 0 ? scales[0] : scales[1]);
    }
  }
  if constexpr (To != Sink::scales) gpu::encode_and_store<F, To>(params, vecs, values, scales, global_scale);
}

/// A group of threads quantizes one block in two passes: forward to find amax, then backward to encode, so that the
/// values that were read last are still in registers.
template <class F, Sink To>
__global__ void __launch_bounds__(max_grouped_threads, 3)
    quantize_large_blocks(const __grid_constant__ ParamsFor<To> params, Pdl pdl) {
  const ThreadGroup group = ThreadGroup::join(params, pdl);
  const unsigned rank = group.rank;
  const RawMatrix& raw = params.source.raw;
  const std::size_t shared_rows = gpu::shared_rows_of(params);
  const Position block{group.index_in_grid() * shared_rows, outer_cta()};
  const bool exists = params.matrix.scales.has(block);
  const Position first{block.row * F::block_rows, block.col * F::block_cols};
  const std::size_t height = exists ? smaller(F::block_rows * shared_rows, raw.rows - first.row) : 0;
  const std::size_t width = smaller(F::block_cols, raw.cols - first.col);
  const std::size_t padded_width = round_up(width, F::padded_to);
  const std::size_t across = ceil_div(padded_width, vector_length);
  const std::size_t count = height * across;

  ThreadVector vecs[2];
  Floats<vector_length> values[2];
  const auto load = [&](std::size_t start) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const std::size_t index = start + r * group.size;
      Position at{0, index};  // In thread vectors. Consecutive threads take them in memory order.
      if (F::block_rows * shared_rows != 1) {
        at = raw.col_stride == as_signed(raw.element_size) ? Position{index / across, index % across}
                                                           : Position{index % height, index / height};
      }
      vecs[r] = gpu::vector_at<vector_length>(
          {first.row + (index < count ? at.row : height), first.col + at.col * vector_length},
          {first.row + height, first.col + width}, first.col + padded_width);
    }
    gpu::load_vectors(params.source, vecs, values);
  };

  float amax = 0;
  std::size_t next = rank;
  for (; next < count; next += 2 * group.size) {
    load(next);
    amax = larger_magnitude(amax, larger_magnitude(gpu::amax_of(values[0]), gpu::amax_of(values[1])));
  }
  amax = *group.reduce_amax(amax);

  const float global_scale = gpu::resolve_global_scale<F, To>(params, gpu::stored_amax<F>(params),
                                                              block.row == 0 && block.col == 0 && rank == 0);
  const auto scale = gpu::choose_scale<F, To>(params, block, amax, global_scale);
  for (std::size_t row = rank; writes_scales(gpu::sink_of<To>(params)) && row < shared_rows; row += group.size) {
    gpu::store_scale(params.matrix.scales, {block.row + row, block.col}, scale);
  }
  if constexpr (To != Sink::scales) {
    while (gpu::sink_of<To>(params) != Sink::scales && next != rank) {
      next -= 2 * group.size;
      gpu::encode_and_store<F, To>(params, vecs, values, {scale, scale}, global_scale);
      if (next != rank) load(next - 2 * group.size);
    }
  }
}

/// Sets params.layout for blocks that `lanes` lanes share. Returns the shape, in thread tiles, that the grid must
/// cover.
template <class F>
Shape2D lay_out_threads(QuantizeParams& params, Sink sink, std::size_t lanes) {
  const RawMatrix& source = params.source.raw;
  // Even an empty matrix may have a scale to store.
  Shape2D thread_tiles = count_thread_tiles(
      {larger<std::size_t>(source.rows, 1), larger<std::size_t>(round_up(source.cols, F::padded_to), 1)});
  if (!is_per_tensor<F> && sink != Sink::elements) {
    const Shape2D written = params.matrix.scales.written;
    thread_tiles = {larger(thread_tiles.rows, ceil_div(written.rows, 2)),
                    larger(thread_tiles.cols, written.cols * lanes)};
  }
  params.layout = ThreadLayout::along_rows(thread_tiles.cols, lanes);
  if (source.is_column_major()) {
    // Stack the warps vertically, so that a CTA reads whole cache lines and each warp writes whole 32-byte sectors.
    const bool stays_in_columns = (sink == Sink::values ? params.values.raw : params.matrix.elements).is_column_major();
    params.layout = {larger(stays_in_columns ? 1 : 3, ceil_log2(lanes)), 0, stays_in_columns};
  }
  return thread_tiles;
}

template <class F, Sink To>
void launch_small_blocks(const Launcher& launcher, QuantizeParams params) {
  const Shape2D thread_tiles = gpu::lay_out_threads<F>(params, To, lanes_per_block<F, To>);
  launcher.launch(quantize_small_blocks<F, To>, params.layout.grid(launcher, thread_tiles), ThreadLayout::threads,
                  params);
}

template <class F, Sink To>
void launch_large_blocks(const Launcher& launcher, ParamsFor<To> params) {
  const RawMatrix& source = params.source.raw;
  Shape2D written = params.matrix.scales.written;
  if (has_global_scale<F>) written = {larger<std::size_t>(written.rows, 1), larger<std::size_t>(written.cols, 1)};
  if (written.rows == 0 || written.cols == 0) return;
  const std::size_t height = F::block_rows * gpu::shared_rows_of(params);
  const std::size_t vector_count =
      smaller(height, source.rows) * ceil_div(smaller(F::block_cols, source.cols), vector_length);
  const unsigned threads = gpu::lay_out_thread_groups<F>(params, height, vector_count);
  launcher.launch(
      quantize_large_blocks<F, To>,
      launcher.grid(ceil_div(written.rows, gpu::shared_rows_of(params) << params.thread_group_bits), written.cols),
      threads, params);
}

template <class F, Sink To>
void launch_quantize(const Launcher& launcher, const QuantizeParams& params) {
  if constexpr (lanes_per_block<F, To> != 0) {
    gpu::launch_small_blocks<F, To>(launcher, params);
  } else {
    gpu::launch_large_blocks<F, To>(launcher, params);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
