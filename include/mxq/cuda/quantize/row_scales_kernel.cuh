// The quantize kernel for formats with a global scale for each row (GlobalScale::per_row).
//
// A group of threads quantizes one row as if it were a matrix, so no workspace is needed. Each thread takes two blocks
// at a time, and makes two passes: forward to find the row's amax, then backward to encode, so that the values that
// were read last are still in registers. With blocks of 16, a row of up to 8192 values is read only once.
#pragma once

#include <cstddef>

#include "options_kernel.cuh"
#include "thread_groups.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// A thread's two blocks: numbers `first` and `first + step` of `row`. Either may lie outside the matrix.
template <class F>
struct BlockPair {
  static constexpr unsigned vectors = ceil_div(F::block_cols, vector_length);

  std::size_t row, first, step;
  ThreadVector vecs[2];
  Floats<vector_length> values[2];
  float amax[2];

  [[nodiscard]] __device__ __forceinline__ Position block(int r) const { return {row, first + r * step}; }

  /// Loads thread vector `index` of each block.
  __device__ __forceinline__ void load(const DeviceValues& source, unsigned index) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const std::size_t start = block(r).col * F::block_cols;
      const std::size_t end = start < source.raw.cols ? start + F::block_cols : 0;
      vecs[r] = gpu::vector_at<vector_length>({row, start + index * vector_length},
                                              {source.raw.rows, smaller(end, source.raw.cols)}, end);
    }
    gpu::load_vectors(source, vecs, values);
  }

  /// Moves to block `index` and finds the amax of both blocks. Their last vectors stay loaded.
  __device__ __forceinline__ void scan(const DeviceValues& source, std::size_t index) {
    first = index;
    amax[0] = amax[1] = 0;
#pragma unroll 1
    for (unsigned vector = 0; vector < vectors; ++vector) {
      load(source, vector);
#pragma unroll
      for (int r = 0; r < 2; ++r) amax[r] = larger_magnitude(amax[r], gpu::amax_of(values[r]));
    }
  }
};

/// Chooses and stores the scales of a pair that has been scanned, and encodes its values.
template <class F, Sink To>
__device__ __forceinline__ void finish_pair(const ParamsFor<To>& params, BlockPair<F>& pair) {
  const bool is_first = pair.first == 0 && pair.row < params.source.raw.rows;
  VectorScales<F> chosen;
  if constexpr (To == Sink::any) {
    chosen = gpu::resolve_scales<F>(params, {0, threadIdx.x, max_grouped_threads}, pair.vecs, pair.values, pair.amax,
                                    is_first);
  } else {
    chosen.global_scale = gpu::resolve_global_scale<F, To>(params, gpu::stored_amax<F>(params), is_first);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      chosen.scales[r] = gpu::choose_scale<F, To>(params, pair.block(r), pair.amax[r], chosen.global_scale);
    }
  }
  if (writes_scales(gpu::sink_of<To>(params))) {
#pragma unroll
    for (int r = 0; r < 2; ++r) gpu::store_scale(params.matrix.scales, pair.block(r), chosen.scales[r]);
  }
  if (gpu::sink_of<To>(params) == Sink::scales) return;
#pragma unroll 1
  for (unsigned left = BlockPair<F>::vectors; left != 0; --left) {
    if (left != BlockPair<F>::vectors) pair.load(params.source, left - 1);
    if constexpr (To == Sink::any) {
      gpu::encode_and_store_with_factors<F>(params, pair.vecs, pair.values, chosen.scales, chosen.factors,
                                            chosen.global_scale);
    } else {
      gpu::encode_and_store<F, To>(params, pair.vecs, pair.values, chosen.scales, chosen.global_scale);
    }
  }
}

template <class F, Sink To>
__global__ void __launch_bounds__(max_grouped_threads, To == Sink::any ? 3 : 4)
    quantize_with_row_scales(const __grid_constant__ ParamsFor<To> given, Pdl pdl) {
  const ThreadGroup group = ThreadGroup::join(given, pdl);
  BlockPair<F> pair{group.index_in_grid(), 0, group.size};
  const Shape2D written = given.matrix.scales.written;
  // Even an empty row has a global scale to store.
  const std::size_t blocks = pair.row < written.rows ? larger<std::size_t>(written.cols, 1) : 0;

  float amax = 0;
  std::size_t next = group.rank;
  for (; next < blocks; next += 2 * group.size) {
    pair.scan(given.source, next);
    amax = larger_magnitude(amax, larger_magnitude(pair.amax[0], pair.amax[1]));
  }
  const float* const row_amax = group.reduce_amax(amax);

  // The steps see the row's amax and global scale where they otherwise find the matrix's.
  ParamsFor<To> params = given;
  params.matrix_amax = bits_of(given.supplied) == 0 ? row_amax : nullptr;
  params.matrix.global_scales.first = given.matrix.global_scales.of_row(smaller(pair.row, given.source.raw.rows - 1));
  while (next != group.rank) {
    next -= 2 * group.size;
    gpu::finish_pair<F, To>(params, pair);
    if (next != group.rank) pair.scan(params.source, next - 2 * group.size);
  }
}

template <class F, Sink To>
void launch_with_row_scales(const Launcher& launcher, ParamsFor<To> params) {
  if (params.source.raw.rows == 0) return;
  Shape2D& written = params.matrix.scales.written;
  written.rows = larger(written.rows, params.source.raw.rows);  // A matrix without columns may have no scales at all.
  const unsigned threads = gpu::lay_out_thread_groups<F>(params, 1, written.cols);
  launcher.launch(quantize_with_row_scales<F, To>,
                  launcher.grid(ceil_div(written.rows, std::size_t{1} << params.thread_group_bits), 1), threads,
                  params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
