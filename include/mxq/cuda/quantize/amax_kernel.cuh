// The kernel that finds amax, the largest magnitude of a matrix.
#pragma once

#include <cstdint>

#include "thread_tile.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct AmaxParams {
  DeviceValues source;
  ThreadLayout layout;
  std::uint32_t* result;
};

inline constexpr int max_cta_threads = 1024;

/// Returns the largest `amax` of all threads in the CTA. A kernel may call it only once, since it does not synchronize
/// before it reuses its shared memory.
__device__ __forceinline__ float cta_reduce_amax(float amax) {
  __shared__ std::uint32_t warp_amax[warp_size];
  const unsigned lane = threadIdx.x % warp_size;
  const std::uint32_t bits = __reduce_max_sync(full_mask, bits_of(amax));
  if (lane == 0) warp_amax[threadIdx.x / warp_size] = bits;
  __syncthreads();
  return float_of(
      min(__reduce_max_sync(full_mask, lane < blockDim.x / warp_size ? warp_amax[lane] : 0), quiet_nan_bits));
}

/// With max_cta_threads, a single CTA reduces a small matrix and stores the result. Otherwise many CTAs combine their
/// results by atomicMax, so the result must start as 0.
template <int Threads>
__global__ void __launch_bounds__(Threads) amax_kernel(const __grid_constant__ AmaxParams params, Pdl pdl) {
  constexpr bool is_alone = Threads == max_cta_threads;
  const unsigned across = max(static_cast<unsigned>(ceil_div(params.source.raw.cols, vector_length)), 1U);
  const Position coord = is_alone ? Position{threadIdx.x / across, threadIdx.x % across} : params.layout.thread_coord();
  ThreadVector vecs[2];
  Floats<vector_length> values[2];
  pdl.wait_and_trigger();
  gpu::load_thread_tile<1>(params.source, coord, vecs, values);
  const float amax = cta_reduce_amax(larger_magnitude(gpu::amax_of(values[0]), gpu::amax_of(values[1])));
  if (threadIdx.x != 0) return;
  if constexpr (is_alone) {
    *params.result = bits_of(amax);
  } else {
    atomicMax(params.result, bits_of(amax));
  }
}

inline void launch_amax(const Launcher& launcher, const RawValues& source, float* result) {
  const RawMatrix raw = source.raw.is_column_major() ? source.raw.transposed() : source.raw;
  const Shape2D thread_tiles = count_thread_tiles(raw.shape());
  const AmaxParams params{{{raw, source.type}, access_of(raw, 16)},
                          ThreadLayout::along_rows(thread_tiles.cols),
                          reinterpret_cast<std::uint32_t*>(result)};
  const auto launch_alone = [](const Launcher& on, const AmaxParams& small, std::size_t count) {
    const auto threads = static_cast<unsigned>(round_up(larger<std::size_t>(count, 1), warp_size));
    on.launch(amax_kernel<max_cta_threads>, 1, threads, small);
  };
  if (thread_tiles.rows * thread_tiles.cols <= max_cta_threads)
    return launch_alone(launcher, params, thread_tiles.rows * thread_tiles.cols);
  // Zero the result, by storing the amax of an empty matrix.
  launch_alone(launcher.before_own_kernel(), {{}, {}, params.result}, 0);
  launcher.launch(amax_kernel<ThreadLayout::threads>, params.layout.grid(launcher, thread_tiles), ThreadLayout::threads,
                  params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
