// Launching kernels, with programmatic dependent launch (PDL) where the GPU has it.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "../../base/integer.hpp"
#include "../stream.hpp"
#include "device.hpp"
#include "intrinsics.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// Opts `kernel` in to the most dynamic shared memory that a CTA can have, and returns that size in bytes.
template <class... Params>
std::size_t allow_max_shared_memory(const char* call, void (*kernel)(Params...)) {
  const int bytes = device_attribute(call, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  gpu::check(call, "reserving shared memory",
             cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  return static_cast<std::size_t>(bytes);
}

/// Waits until the previous kernel in the stream has finished and its writes are visible.
__device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Returns the shared memory to ask for, so that no SM gets more than `ctas_per_sm` CTAs that need `bytes` each.
/// With PDL, CTAs are placed while the previous kernel still runs. They would pile up on the SMs that become free
/// first, and the kernel would then take as long as those SMs do.
inline std::size_t limit_occupancy(const char* call, std::size_t ctas_per_sm, std::size_t bytes) {
  const auto per_sm = static_cast<std::size_t>(device_attribute(call, cudaDevAttrMaxSharedMemoryPerMultiprocessor));
  return larger(bytes, per_sm / (ctas_per_sm + 1));  // The driver adds 1 KiB to each CTA.
}

/// Programmatic dependent launch (sm_90 and later) lets a kernel start while the previous kernel in the stream
/// finishes. A kernel asks for it by taking a Pdl as its second parameter, and must then wait before it reads or writes
/// global memory.
struct Pdl {
  bool may_trigger;

  /// If the launch allows it, the next kernel may start as soon as every CTA has reached this point or exited.
  __device__ __forceinline__ void trigger() const {
#if __CUDA_ARCH__ >= 900
    if (may_trigger) asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

  __device__ __forceinline__ void wait_and_trigger() const {
    pdl_wait();
    trigger();
  }

  /// For a kernel that prepares the operands of a GEMM, and may take less time than launching that GEMM does.
  __device__ __forceinline__ void trigger_and_wait() const {
    trigger();
    pdl_wait();
  }
};

/// The launch attribute for clusters of `blocks` CTAs along x.
inline cudaLaunchAttribute cluster_of(unsigned blocks) noexcept {
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {blocks, 1, 1};
  return cluster;
}

/// Launches the kernels of one public call on its stream. `call` is the function name that error messages start with.
struct Launcher {
  const char* call;
  cuda::Stream stream;

  /// The launcher for a kernel that another of mxq's kernels follows within the same call.
  [[nodiscard]] Launcher before_own_kernel() const noexcept {
    return {call, {stream.handle, cuda::NextKernel::overlaps}};
  }

  /// The launcher for a kernel that cuBLASLt follows.
  [[nodiscard]] Launcher before_foreign_kernel() const noexcept {
    return {call, {stream.handle, cuda::NextKernel::after_results}};
  }

  template <class Params>
  void launch(void (*kernel)(Params), dim3 grid, dim3 block, const Params& params) const {
    const cudaLaunchConfig_t config{grid, block, 0, stream.handle, nullptr, 0};
    check_launch(cudaLaunchKernelEx(&config, kernel, params));
  }

  template <class Params>
  void launch(void (*kernel)(Params, Pdl), dim3 grid, dim3 block, const Params& params, std::size_t shared_bytes = 0,
              unsigned cluster_size = 1) const {
    cudaLaunchAttribute attributes[2]{};
    cudaLaunchConfig_t config{grid, block, shared_bytes, stream.handle, attributes, 0};
    if (cluster_size > 1) attributes[config.numAttrs++] = cluster_of(cluster_size);
    cudaFuncAttributes kernel_attributes{};
    gpu::check(call, "querying a kernel", cudaFuncGetAttributes(&kernel_attributes, kernel));
    // Code built for a GPU before sm_90 has no pdl_wait(), and a runtime before 12.3 cannot capture PDL in a graph.
    if (kernel_attributes.ptxVersion >= 90 && CUDART_VERSION >= 12030) {
      cudaLaunchAttribute& serialization = attributes[config.numAttrs++];
      serialization.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      serialization.val.programmaticStreamSerializationAllowed = 1;
    }
    check_launch(cudaLaunchKernelEx(&config, kernel, params, Pdl{stream.next_kernel == cuda::NextKernel::overlaps}));
  }

  void check_launch(cudaError_t status) const {
    if (status != cudaSuccess) compute_capability(call);  // Throws if the GPU is too old, which is the clearer message.
    gpu::check(call, "launching a kernel", status);
  }

  /// Returns a grid of at least `inner` x `outer` CTAs, which a kernel indexes by blockIdx.x and outer_cta(). The outer
  /// count is spread over y and z, which hold 65535 each, so it may be rounded up.
  [[nodiscard]] dim3 grid(std::size_t inner, std::size_t outer) const {
    constexpr std::size_t limit = 65535;
    require(inner < std::size_t{1} << 31 && outer <= limit * limit, call, ": the matrix needs ", Shape2D{inner, outer},
            " thread blocks, expected a count that one launch can hold");
    const std::size_t grid_z = ceil_div(outer, limit);
    return {static_cast<unsigned>(inner), static_cast<unsigned>(ceil_div(outer, grid_z)),
            static_cast<unsigned>(grid_z)};
  }
};

__device__ inline unsigned outer_cta() { return blockIdx.z * gridDim.y + blockIdx.y; }

}  // namespace mxq::detail::inline MXQ_ABI::gpu
