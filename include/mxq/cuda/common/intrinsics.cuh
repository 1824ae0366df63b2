// Warp constants, and wrappers of the PTX instructions that many kernels use.
#pragma once

#include <cuda_runtime.h>

#include "../../base/config.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "mxq: the CUDA kernels need sm_80 or later; compile with -arch=sm_80 or higher"
#endif

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned full_mask = 0xFFFFFFFFU;

/// A prefetch only fills the L2 cache, which stays coherent, so it may come before pdl_wait().
__device__ __forceinline__ void prefetch_l2(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
}

/// Only after pdl_wait(), since the L1 cache is not coherent.
__device__ __forceinline__ void prefetch_l1(const void* place) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(place));
}

/// Waits for all cp.async copies that this thread has started.
__device__ __forceinline__ void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Keeps the compiler from recomputing `value` at each use. In these kernels, recomputing addresses costs as much as
/// moving the data.
template <class T>
__device__ __forceinline__ T keep_in_register(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
