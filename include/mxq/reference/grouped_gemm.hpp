// The reference grouped GEMM: computes everything in double, and rounds once.
#pragma once

#include <cstddef>

#include "../core/routing.hpp"
#include "gemm.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI::ref {

/// The rows of `a` that the listed routes read.
struct RoutedRows {
  const ExactOperand& a;
  const Routing& routing;
  const std::size_t* routes;
  std::size_t count;

  [[nodiscard]] std::size_t rows() const noexcept { return count; }
  [[nodiscard]] std::size_t cols() const noexcept { return a.cols(); }
  double operator()(std::size_t row, std::size_t col) const { return a(routing.row_in(a.rows(), routes[row]), col); }
};

/// `B` is the Possible of the experts.
template <class B, class T>
void grouped_gemm_in_double(const char* call, Terms terms, const ExactOperand& a, const RawExperts& experts,
                            const Routing& routing, MatrixView<T> output, const GroupedOptions& options) {
  const ExactEnvironment environment;
  const std::size_t width = output.cols();
  const HostBuffer list(checked_area(call, routing.routes(), sizeof(std::size_t)));
  const HostBuffer doubles(checked_area(call, output.rows() + routing.routes(), width * sizeof(double)));
  doubles.clear();
  const MatrixView<double> totals(doubles.data<double>(), output.rows(), width, as_signed(width));

  for (std::size_t e = 0; e < experts.count; ++e) {
    std::size_t count = 0;
    for (std::size_t route = 0; route < routing.routes(); ++route) {
      if (!routing.is_skipped(route) && routing.expert(route) == e) list.data<std::size_t>()[count++] = route;
    }
    if (count == 0) continue;
    const RoutedRows rows{a, routing, list.data<std::size_t>(), count};
    const MatrixView<double> products(totals.data() + totals.size(), count, width, as_signed(width));
    ref::gemm_in_double(call, GemmLayout::nt, terms, rows, ref::exact_operand<B>(experts.at(call, experts.range, e)),
                        products, {});
    for (std::size_t i = 0; i < count; ++i) {
      const double weight = term(routing.weight(rows.routes[i]), terms);
      for (std::size_t n = 0; n < width; ++n) {
        const double sum = opaque(products(i, n) + (options.bias.empty() ? 0 : term(options.bias(e, n), terms)));
        double& total = totals(routing.row_in(output.rows(), rows.routes[i]), n);
        total = opaque(total + opaque(weight * sum));
      }
    }
  }

  const bool keeps_old_values = options.output == Output::accumulate && terms == Terms::signed_values;
  for (std::size_t m = 0; m < output.rows(); ++m) {
    // Adding a total of +0 would change the bits of -0 and of some NaNs.
    if (keeps_old_values && routing.routes_into(output.rows(), m) == 0) continue;
    for (std::size_t n = 0; n < width; ++n) {
      const double old = options.output == Output::accumulate ? term(static_cast<double>(output(m, n)), terms) : 0;
      output(m, n) = detail::to_output<T>(opaque(totals(m, n) + old));
    }
  }
}

template <class A, class Experts, class Indices, class Y>
void grouped_gemm(const char* call, Terms terms, const A& a, const Experts& experts, const Indices& indices, Y& y,
                  const GroupedOptions& options) {
  const auto& activations = detail::evaluated(a);
  const ExactOperand left = ref::exact_operand_of(call, activations);
  const RawExperts right = detail::raw_experts_of(experts);
  const Routing routing{detail::raw_indices_of(detail::dense_view(indices)),
                        detail::raw_matrix_of(options.route_weights)};
  const auto output = detail::output_view(y);
  check_grouped(call, left.raw, right, routing, detail::raw_matrix_of(output), options);
  ref::grouped_gemm_in_double<PossibleInExperts<Experts>>(call, terms, left, right, routing, output, options);
}

}  // namespace detail::inline MXQ_ABI::ref

namespace reference::inline MXQ_ABI {

/// As mxq::grouped_gemm_nt. A token's experts are added in the order of their indices.
template <class A, class Experts, class Indices, class Y>
void grouped_gemm_nt(const A& a, const Experts& experts, const Indices& indices, Y&& output,
                     const GroupedOptions& options = {}) {
  detail::ref::grouped_gemm("reference::grouped_gemm_nt", detail::ref::Terms::signed_values, a, experts, indices,
                            output, options);
}

/// As grouped_gemm_nt, on the magnitudes of all terms. The error bound is proportional to the result. A skipped route
/// has no terms. With Output::accumulate the old value is a term, so even a row without routes gets its magnitudes.
template <class A, class Experts, class Indices, class Y>
void abs_grouped_gemm_nt(const A& a, const Experts& experts, const Indices& indices, Y&& output,
                         const GroupedOptions& options = {}) {
  detail::ref::grouped_gemm("reference::abs_grouped_gemm_nt", detail::ref::Terms::magnitudes, a, experts, indices,
                            output, options);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
