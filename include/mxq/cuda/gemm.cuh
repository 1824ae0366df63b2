// GEMM with quantized weights on a GPU.
#pragma once

#include <cstddef>

#include "blas.hpp"
#include "dequantize.cuh"
#include "gemm/dispatch.cuh"
#include "gemm/options.hpp"
#include "method.hpp"
#include "stream.hpp"
#include "view.hpp"

namespace mxq::cuda::inline MXQ_ABI {

/// Returns the workspace bytes that the fastest method for these arguments needs on the current device. That is 0 for
/// the methods that read both operands in place.
template <class A, AnyQuantized B, class T, class Memory>
[[nodiscard]] std::size_t gemm_workspace_size(const A& a, const B& b, mxq::MatrixView<T, Memory> output,
                                              const GemmOptions& options = {}) {
  namespace gpu = detail::gpu;
  return gpu::gemm_call<detail::GemmLayout::nt>("cuda::gemm_workspace_size", a, b, output, options)
      .choose(gpu::Resources::blas)
      .workspace_size;
}

/// Returns the method that gemm_nt uses on the current device with these arguments, including the workspace and handle.
template <class A, AnyQuantized B, class T, class Memory>
[[nodiscard]] GemmMethod gemm_method(const A& a, const B& b, mxq::MatrixView<T, Memory> output,
                                     const GemmOptions& options = {}) {
  return detail::gpu::gemm_call<detail::GemmLayout::nt>("cuda::gemm_method", a, b, output, options).choose().method;
}

/// output[M, N] = a[M, K] * transpose(b[N, K]). `a` is a view of half or bfloat16 values, or quantized in any format.
/// docs/cuda.md gives the error bound and the range in which it holds.
/// Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA or cuBLASLt fails.
template <class A, AnyQuantized B, class T, class Memory>
void gemm_nt(const A& a, const B& b, mxq::MatrixView<T, Memory> output, const GemmOptions& options = {},
             Stream stream = {}) {
  detail::gpu::gemm_call<detail::GemmLayout::nt>("cuda::gemm_nt", a, b, output, options).run(stream);
}

/// Returns the workspace bytes that gemm_nn needs for these arguments.
template <class A, AnyQuantized B, class T, class Memory>
[[nodiscard]] std::size_t gemm_nn_workspace_size(const A& a, const B& b, mxq::MatrixView<T, Memory> output,
                                                 const GemmOptions& options = {}) {
  return detail::gpu::gemm_call<detail::GemmLayout::nn>("cuda::gemm_nn_workspace_size", a, b, output, options)
      .choose()
      .workspace_size;
}

/// output[M, N] = a[M, K] * b[K, N], which gives a linear layer's input gradient from the weights of its forward pass.
/// It always takes the method `dequantized`, and so needs a workspace and a handle. Otherwise it is like gemm_nt.
template <class A, AnyQuantized B, class T, class Memory>
void gemm_nn(const A& a, const B& b, mxq::MatrixView<T, Memory> output, const GemmOptions& options = {},
             Stream stream = {}) {
  detail::gpu::gemm_call<detail::GemmLayout::nn>("cuda::gemm_nn", a, b, output, options).run(stream);
}

}  // namespace mxq::cuda::inline MXQ_ABI
