// Matrix multiplication (GEMM) straight from packed weights.
#pragma once

#include "../core/prepared_matrix.hpp"
#include "backend.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// `a` and `b` are operand_views, and `y` is an output_view.
template <GemmLayout P, class A, class B, class Y>
void gemm_views(const A& a, const B& b, const Y& y, const GemmOptions& options, const Context& context) {
  using Ops = Backend<PossibleIn<A>, PossibleIn<B>, PossibleIn<Y>>;
  if constexpr (P == GemmLayout::nt) {
    Ops::gemm_nt(detail::raw_operand_of("gemm_nt", a), detail::raw_operand_of("gemm_nt", b), detail::raw_values_of(y),
                 options, context);
  } else {
    Ops::gemm_nn(detail::raw_operand_of("gemm_nn", a), detail::raw_operand_of("gemm_nn", b), detail::raw_values_of(y),
                 options, context);
  }
}

}  // namespace detail::inline MXQ_ABI

// `a` and `b` are each a matrix of values or quantized in any format, `b` may be a PreparedMatrix, and `y` is of any
// value type. The operands are multiplied as they are given, with float accumulators; if any of the three is double,
// the reference does the work. Let S be the sum of |a * b|, bias and accumulated output included. If S is below 2^127,
// each result is within (K + 8) * 2^-23 * S + K * 2^-126 + one output ulp of the reference's. Results do not depend on
// the threads. Both throw std::invalid_argument, before they write anything, on mismatched shapes or if `y` overlaps an
// input.
inline namespace MXQ_ABI {

/// y[M, N] = a[M, K] * transpose(b[N, K]).
template <class A, class B, detail::NotOptions Y>
void gemm_nt(const A& a, const B& b, Y&& y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::gemm_views<detail::GemmLayout::nt>(detail::left_operand_view(detail::evaluated(a)),
                                             detail::operand_view(detail::evaluated(b)), detail::output_view(y),
                                             options, context);
}

/// y[M, N] = a[M, K] * b[K, N].
template <class A, class B, detail::NotOptions Y>
void gemm_nn(const A& a, const B& b, Y&& y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::gemm_views<detail::GemmLayout::nn>(detail::left_operand_view(detail::evaluated(a)),
                                             detail::operand_view(detail::evaluated(b)), detail::output_view(y),
                                             options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
