// The last argument of every function that launches kernels. A host compiler can include this header.
#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>

#include "../base/config.hpp"

namespace mxq::cuda {

/// When the next kernel in the stream may start, if that kernel uses programmatic dependent launch (PDL).
enum class NextKernel {
  after_results,  ///< After the call has stored all its results. This is safe whatever the next kernel does.
  /// While the call still runs, which saves a microsecond or two. The next kernel must execute griddepcontrol.wait
  /// before it touches any argument of the call. All of mxq's kernels do.
  overlaps,
};

/// A cudaStream_t, or anything that converts to one, is a Stream.
struct Stream {
  cudaStream_t handle;
  NextKernel next_kernel;

  MXQ_HOST_MEMBER Stream(cudaStream_t stream = nullptr, NextKernel next = NextKernel::after_results) noexcept
      : handle(stream), next_kernel(next) {}

  template <class Owner,
            std::enable_if_t<
                std::is_convertible_v<Owner, cudaStream_t> && std::is_class_v<std::remove_reference_t<Owner>>, int> = 0>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a Stream does not convert to cudaStream_t.
  MXQ_HOST_MEMBER Stream(Owner&& owner) : Stream(static_cast<cudaStream_t>(owner)) {}
};

}  // namespace mxq::cuda
