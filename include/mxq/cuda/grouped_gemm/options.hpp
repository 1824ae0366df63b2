// The options of cuda::grouped_gemm_nt.
#pragma once

#include "../../core/options.hpp"
#include "../bias.hpp"
#include "../method.hpp"
#include "../view.hpp"

namespace mxq::cuda {

struct GroupedOptions {
  /// [E, N]: row e is added to each result of expert e. May be empty.
  Bias bias = {};
  /// The router's weight for each (token, expert) pair, in the shape of the indices. It multiplies the pair's result
  /// after the bias is added. May be empty.
  MatrixView<const float> route_weights = {};
  Output output = Output::overwrite;
  /// At least grouped_gemm_workspace_size() bytes.
  Workspace workspace = {};
  Accumulation accumulation = Accumulation::accurate;
};

}  // namespace mxq::cuda
