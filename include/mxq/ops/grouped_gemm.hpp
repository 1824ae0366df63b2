// The grouped GEMM of a mixture of experts.
#pragma once

#include "backend.hpp"

namespace mxq::inline MXQ_ABI {

/// Sends each of T tokens to the experts that its row of indices[T, top_k] names. `experts` is a random-access range of
/// matrices [N, K] in one format, each of which could be gemm_nt's right operand. Each (token, expert) pair, or route,
/// computes
///
///     route_weights(token, slot) * (its row of a * transpose(experts[e]) + bias(e, :)),  e = indices(token, slot).
///
/// `a` and `y` each have a row per token, or a row per route at token * top_k + slot. With a row per token, `a` is
/// gathered, and `y` gets the sum over the token's routes. Results do not depend on the threads. They are within
/// gemm_nt's bound with K + top_k in place of K, where the term in 2^-126 is multiplied by the sum of the route
/// weights' magnitudes if that sum is above 1.
///
/// An index of -1 skips its route. The route adds no product and no bias, and does not use its route weight or its row
/// of `a`, which may hold anything. A row of `y` whose routes are all skipped becomes +0, or keeps its bits with
/// Output::accumulate.
///
/// Throws std::invalid_argument, before it writes anything, on any other index that names no expert, on mismatched
/// shapes or if `y` overlaps an input.
template <class A, class Experts, class Indices, class Y>
void grouped_gemm_nt(const A& a, const Experts& experts, const Indices& indices, Y&& y,
                     const GroupedOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  const auto& activations = detail::evaluated(a);
  const auto left = detail::left_operand_view(activations);
  const auto out = detail::output_view(y);
  Backend<PossibleIn<decltype(left)>, PossibleInExperts<Experts>, PossibleIn<decltype(out)>>::grouped_gemm_nt(
      detail::raw_operand_of("grouped_gemm_nt", left), detail::raw_experts_of(experts),
      detail::raw_indices_of(detail::dense_view(indices)), detail::raw_values_of(out), options, context);
}

}  // namespace mxq::inline MXQ_ABI
