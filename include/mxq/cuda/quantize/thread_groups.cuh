// Thread groups: the threads of a CTA that share a block or a row which is too large for one warp's registers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "steps.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int max_grouped_threads = 256;

/// The calling thread's group. The groups of a CTA take vertically adjacent blocks or rows, and their threads are
/// interleaved: thread i belongs to group i % count.
struct ThreadGroup {
  unsigned count;  ///< The groups in the CTA.
  unsigned index;
  unsigned rank;  ///< Of the thread within its group.
  unsigned size;

  /// All threads call this first. It waits for the previous kernel.
  __device__ __forceinline__ static ThreadGroup join(const QuantizeParams& params, Pdl pdl) {
    const int bits = params.thread_group_bits;
    const ThreadGroup group{1U << bits, threadIdx.x & ((1U << bits) - 1), threadIdx.x >> bits, blockDim.x >> bits};
    if (threadIdx.x < group.count) *group.shared_amax() = 0;
    pdl.wait_and_trigger();
    __syncthreads();
    return group;
  }

  [[nodiscard]] __device__ __forceinline__ std::size_t index_in_grid() const {
    return std::size_t{blockIdx.x} * count + index;
  }

  /// Returns where the largest `amax` of the group's threads is. All threads call this, once.
  [[nodiscard]] __device__ __forceinline__ const float* reduce_amax(float amax) const {
    for (unsigned distance = count; distance < warp_size; distance *= 2) {
      amax = larger_magnitude(amax, __shfl_xor_sync(full_mask, amax, distance));
    }
    if (threadIdx.x % warp_size < count) {
      atomicMax(reinterpret_cast<std::uint32_t*>(shared_amax()), min(bits_of(amax), quiet_nan_bits));
    }
    __syncthreads();
    return shared_amax();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ float* shared_amax() const {
    __shared__ float amax[warp_size];
    return amax + index;
  }
};

/// Prepares `params` for groups whose threads take two of `items` vectors or blocks at a time, from `height` rows.
/// Returns the threads of a CTA.
template <class F>
unsigned lay_out_thread_groups(QuantizeParams& params, std::size_t height, std::size_t items) {
  // Here a thread's two vectors are not vertically adjacent, and they are aligned only if the blocks are.
  for (Access* const access : {&params.source.access, &params.matrix.access, &params.values.access}) {
    if (*access == Access::column_pairs || (F::block_cols != whole_axis && F::block_cols % vector_length != 0)) {
      *access = Access::scalar;
    }
  }
  const std::size_t size = larger<std::size_t>(ceil_div(items, 2), 1);
  params.thread_group_bits = params.source.raw.is_column_major() && height == 1 ? 4 : larger(5 - ceil_log2(size), 0);
  return static_cast<unsigned>(
      smaller<std::size_t>(round_up(size << params.thread_group_bits, warp_size), max_grouped_threads));
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
