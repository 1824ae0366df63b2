// Reference GEMMs without any error of accumulation: each output is an exact sum, rounded once.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../base/buffer.hpp"
#include "../base/exact_sum.hpp"
#include "../core/accumulator.hpp"
#include "../core/validate.hpp"
#include "operand.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI::ref {

template <class T>
void sum_exactly(const char* call, GemmLayout layout, const ExactOperand& a, const ExactOperand& b,
                 MatrixView<T> output, const GemmOptions& options) {
  check_gemm(call, layout, footprint_of(a.raw), footprint_of(b.raw), detail::raw_matrix_of(output), options);
  const ExactEnvironment environment;
  const std::size_t k_size = a.cols();
  const HostBuffer decoded(checked_area(call, a.rows() + 1, k_size * sizeof(Unpacked)));
  const MatrixView<Unpacked> left(decoded.data<Unpacked>(), a.rows(), k_size, as_signed(k_size));
  Unpacked* const right = left.data() + left.size();
  for (std::size_t m = 0; m < a.rows(); ++m) {
    for (std::size_t k = 0; k < k_size; ++k) left(m, k) = Unpacked::of(a(m, k));
  }
  const Unpacked one = Unpacked::of(1.0F);
  for (std::size_t n = 0; n < output.cols(); ++n) {
    for (std::size_t k = 0; k < k_size; ++k) right[k] = Unpacked::of(layout == GemmLayout::nt ? b(n, k) : b(k, n));
    for (std::size_t m = 0; m < output.rows(); ++m) {
      ExactSum sum;
      for (std::size_t k = 0; k < k_size; ++k) sum.add_product(left(m, k), right[k]);
      if (!options.bias.empty()) sum.add_product(Unpacked::of(options.bias[n]), one);
      if (options.output == Output::accumulate) sum.add_product(detail::unpacked(output(m, n)), one);
      output(m, n) = detail::to_output<T>(sum.rounded(std::is_same_v<T, double> ? RoundTo::nearest : RoundTo::odd));
    }
  }
}

template <class A, class B, class Y>
void exact_gemm(const char* call, GemmLayout layout, const A& a, const B& b, Y& y, const GemmOptions& options) {
  ref::sum_exactly(call, layout, ref::exact_operand_of(call, detail::evaluated(a)),
                   ref::exact_operand_of(call, detail::evaluated(b)), detail::output_view(y), options);
}

}  // namespace detail::inline MXQ_ABI::ref

// The GEMMs of reference/gemm.hpp with exact sums. Pass mxq::exact_accumulator.
namespace reference::inline MXQ_ABI {

template <class A, class B, class Y>
void gemm_nt(const A& a, const B& b, Y&& output, const GemmOptions& options, ExactAccumulator /*accumulator*/) {
  detail::ref::exact_gemm("reference::gemm_nt", detail::GemmLayout::nt, a, b, output, options);
}

template <class A, class B, class Y>
void gemm_nn(const A& a, const B& b, Y&& output, const GemmOptions& options, ExactAccumulator /*accumulator*/) {
  detail::ref::exact_gemm("reference::gemm_nn", detail::GemmLayout::nn, a, b, output, options);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
