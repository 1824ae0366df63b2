// The bias of a GEMM on a GPU. A host compiler can include this header.
#pragma once

#include "../core/raw_matrix.hpp"
#include "common/value_type.hpp"
#include "view.hpp"

namespace mxq::cuda {

/// A view of float, half or bfloat16 values in device memory, or nothing. A MatrixView converts to a Bias.
struct Bias {
  detail::RawValues values = {};

  MXQ_HOST_MEMBER Bias() noexcept {}  // NOLINT(modernize-use-equals-default): see base/abi.hpp.

  template <class T>
  MXQ_HOST_MEMBER Bias(mxq::MatrixView<T, Device> view) noexcept
      : values{detail::raw_matrix_of(view), detail::gpu::value_type_of<T>()} {}

  [[nodiscard]] MXQ_HOST_MEMBER bool empty() const noexcept { return values.raw.rows == 0 || values.raw.cols == 0; }
};

}  // namespace mxq::cuda
