// The grouped GEMM of a mixture of experts (MoE) on a GPU.
#pragma once

#include <cstddef>

#include "dequantize.cuh"
#include "grouped_gemm/dispatch.cuh"
#include "grouped_gemm/options.hpp"
#include "stream.hpp"
#include "view.hpp"

namespace mxq::cuda::inline MXQ_ABI {

/// Returns the workspace bytes that grouped_gemm_nt needs for these arguments, whatever values the indices hold.
template <class A, class Experts, class Index, class IndexMemory, class T, class Memory>
[[nodiscard]] std::size_t grouped_gemm_workspace_size(const A& a, const Experts& experts,
                                                      mxq::MatrixView<Index, IndexMemory> indices,
                                                      mxq::MatrixView<T, Memory> output,
                                                      const GroupedOptions& options = {}) {
  return detail::gpu::GroupedCall<A, Experts>("cuda::grouped_gemm_workspace_size", a, experts, indices, output, options)
      .workspace_size();
}

/// The GPU version of mxq::grouped_gemm_nt. `experts` is a range on the host, of quantized device matrices that have
/// the same strides. The indices are read only on the device, so one captured graph serves any routing. The index -1
/// skips a route. Any other index that names no expert makes its row of the output NaN, and causes no access outside
/// the arguments. Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
template <class A, class Experts, class Index, class IndexMemory, class T, class Memory>
void grouped_gemm_nt(const A& a, const Experts& experts, mxq::MatrixView<Index, IndexMemory> indices,
                     mxq::MatrixView<T, Memory> output, const GroupedOptions& options = {}, Stream stream = {}) {
  detail::gpu::GroupedCall<A, Experts>("cuda::grouped_gemm_nt", a, experts, indices, output, options)
      .run(options.workspace, stream);
}

}  // namespace mxq::cuda::inline MXQ_ABI
