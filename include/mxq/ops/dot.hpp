// The exact dot product of two quantized rows. format/block.hpp has that of two blocks.
#pragma once

#include "../core/quantized_view.hpp"
#include "../reference/exact_gemm.hpp"

namespace mxq::inline MXQ_ABI {

/// The OCP specification's DotGeneral: the exact sum of the products of two rows, rounded once. `a` and `b` are
/// quantized matrices of one row, such as `q.slice_rows(i, 1)`, in any two formats. Throws std::invalid_argument unless
/// both have one row of the same length.
template <AnyQuantized A, AnyQuantized B>
[[nodiscard]] double dot(const A& a, const B& b) {
  detail::require_shape("dot", "a", detail::shape_of(a), {1, a.cols()});
  detail::require_same_shape("dot", "b", detail::shape_of(b), "a", detail::shape_of(a));
  double sum = 0;
  const MatrixView<double> output(&sum, 1, 1, 1);
  detail::ref::exact_gemm("dot", detail::GemmLayout::nt, a, b, output, {});
  return sum;
}

}  // namespace mxq::inline MXQ_ABI
