// The largest magnitude of a matrix.
#pragma once

#include <cstdint>

#include "cells.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct AmaxJob {
  DeviceValues source;
  CellLayout layout;
  std::uint32_t* result;  ///< Zero beforehand.
};

template <int Threads>
__global__ void __launch_bounds__(Threads) find_amax(const __grid_constant__ AmaxJob job) {
  __shared__ std::uint32_t warp_amax[Threads / warp_size];
  Run runs[2];
  Floats<run_length> values[2];
  gpu::load_cell<1>(job.source, job.layout.cell(), runs, values);
  std::uint32_t amax =
      __reduce_max_sync(all_lanes, bits_of(larger_magnitude(gpu::amax_of(values[0]), gpu::amax_of(values[1]))));
  if (threadIdx.x % warp_size == 0) warp_amax[threadIdx.x / warp_size] = amax;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const std::uint32_t other : warp_amax) amax = max(amax, other);
  atomicMax(job.result, min(amax, quiet_nan_bits));
}

inline void launch_amax(const Queue& queue, Grid grid, DeviceType type, float* result) {
  gpu::check(queue.call, "clearing amax", cudaMemsetAsync(result, 0, sizeof(float), queue.stream));
  if (grid.empty()) return;
  if (grid.is_column_major()) grid = grid.transposed();
  const Shape cells = cells_of(grid.shape());
  const AmaxJob job{
      {grid, type, access_of(grid, 16)}, CellLayout::along_rows(cells.cols), reinterpret_cast<std::uint32_t*>(result)};
  queue.launch(find_amax<CellLayout::threads>, job.layout.grid(queue, cells), CellLayout::threads, job);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
