// Matrix products straight from packed weights.
#pragma once

#include <type_traits>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "detail/gemm/multiply.hpp"
#include "gemm_scratch.hpp"
#include "options.hpp"
#include "reference/gemm.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

template <Product P, class A, class B, class T>
void multiply(const char* call, const A& a, const B& b, MatrixView<T> y, const GemmOptions& options,
              const Context& context) {
  static_assert(detail::holds<Quantized<B>>, "mxq: the right operand of a product must be quantized");
  check_context(call, context);
  if constexpr (std::is_same_v<A, MatrixView<const double>> || std::is_same_v<T, double>) {
    golden::multiply(call, P, golden::Terms::signed_values, a, b, y, options);
  } else if constexpr (Quantized<B>) {
    check_product(call, P, detail::footprint_of(a), detail::footprint_of(b), detail::grid_of(y), options);
    const Isa isa = context.isa;
    const Operands operands{P, detail::operand_of(a, isa), detail::operand_of(b, isa), isa};
    const ProductOutput output = detail::product_output(y, options, isa);
    if constexpr (Quantized<A>) {
      multiply_operands<P, format_of<A>, format_of<B>>(operands, output, options.scratch, context);
    } else {
      multiply_operands<P, void, format_of<B>>(operands, output, options.scratch, context);
    }
  }
}

}  // namespace detail::inline MXQ_ABI

// `a` is a MatrixView or quantized in any format, `b` is quantized in any format, and `y` is of any value type. The
// operands are multiplied as they are given, with sums in float; if `a` or `y` is double, the reference does the work.
// With S the sum of |a * b| (bias and accumulated output included) below 2^127, each result is within
// (K + 8) * 2^-23 * S + K * 2^-126 + one output ulp of the reference's, and it does not depend on the threads.
// Both throw std::invalid_argument, before they write anything, on mismatched shapes or if `y` overlaps an input.
inline namespace MXQ_ABI {

/// y[M, N] = a[M, K] * transpose(b[N, K]).
template <class A, class B, class T>
void gemm_nt(const A& a, const B& b, MatrixView<T> y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::multiply<detail::Product::nt>("gemm_nt", detail::operand_view(a), detail::operand_view(b), y, options,
                                        context);
}

/// y[M, N] = a[M, K] * b[K, N].
template <class A, class B, class T>
void gemm_nn(const A& a, const B& b, MatrixView<T> y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::multiply<detail::Product::nn>("gemm_nn", detail::operand_view(a), detail::operand_view(b), y, options,
                                        context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
