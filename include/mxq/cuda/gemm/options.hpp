// The options of cuda::gemm_nt and cuda::gemm_nn.
#pragma once

#include <cublasLt.h>

#include "../../core/options.hpp"
#include "../bias.hpp"
#include "../method.hpp"
#include "../view.hpp"

namespace mxq::cuda {

struct GemmOptions {
  /// One value per output column, as a contiguous [1, N] matrix; or empty.
  Bias bias = {};
  Output output = Output::overwrite;
  /// At least gemm_workspace_size() bytes. With less, the call falls back to a method that needs less, and
  /// throws if there is none.
  Workspace workspace = {};
  /// A BlasHandle, or a handle from cublasLtCreate. The methods `fp8` and `dequantized` need it.
  cublasLtHandle_t blas = nullptr;
  Accumulation accumulation = Accumulation::accurate;
};

}  // namespace mxq::cuda
