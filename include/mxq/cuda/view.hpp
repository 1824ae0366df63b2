// Views of device memory. A host compiler can include this header.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../base/config.hpp"
#include "../core/options.hpp"
#include "../core/quantized_view.hpp"
#include "../core/view.hpp"
#include "../format/half.hpp"
#include "../format/scalar.hpp"

namespace mxq {
namespace cuda {

template <class T>
using MatrixView = mxq::MatrixView<typename detail::Viewed<T>::type, Device>;

template <class Byte>
using SwizzledScales = mxq::SwizzledScales<Byte, Device>;

template <class F>
using QuantizedView = mxq::QuantizedView<F, Device>;

template <class F>
using SwizzledView = mxq::SwizzledView<F, Device>;

/// Views whose format is a run-time value. For swizzled scales, use SwizzledView<DynamicFormat>.
using DynamicView = QuantizedView<DynamicFormat>;
using ConstDynamicView = QuantizedView<const DynamicFormat>;

/// {void* data, std::size_t size}: device memory that a call may overwrite until its work on the stream is done. It
/// needs no alignment.
using Workspace = detail::DeviceWorkspace;

inline namespace MXQ_ABI {

/// Views device memory. The strides count elements, not bytes.
template <class T>
[[nodiscard]] MatrixView<T> view(T* data, std::size_t rows, std::size_t cols, std::ptrdiff_t row_stride,
                                 std::ptrdiff_t col_stride = 1) noexcept {
  return {reinterpret_cast<typename detail::Viewed<T>::type*>(data), rows, cols, row_stride, col_stride};
}

/// Views device memory as a dense row-major matrix.
template <class T>
[[nodiscard]] MatrixView<T> view(T* data, std::size_t rows, std::size_t cols) noexcept {
  return cuda::view(data, rows, cols, detail::as_signed(cols));
}

}  // namespace MXQ_ABI
}  // namespace cuda
}  // namespace mxq
