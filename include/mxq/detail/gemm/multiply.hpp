// Picks the method of a product whose arguments have been checked, and runs it.
#pragma once

#include "../../gemm_scratch.hpp"
#include "../../options.hpp"
#include "../base/buffer.hpp"
#include "dot_method.hpp"
#include "integer_method.hpp"
#include "panel_method.hpp"
#include "product_job.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <class T>
ProductOutput product_output(MatrixView<T> y, const GemmOptions& options, Isa isa) noexcept {
  return {detail::output_values(y, isa),
          options.output == Output::accumulate ? kernels_for<Converting<ValueType<T>, float>>(isa) : nullptr,
          options.bias.empty() ? nullptr : options.bias.data()};
}

MXQ_NOINLINE inline void run_product(const Method& method, const Operands& operands, const ProductOutput& output,
                                     GemmScratch* scratch, const Context& context) {
  const ProductJob job(method, operands, output, context);
  const Buffer own(scratch == nullptr ? job.scratch_bytes() : 0);
  job.run(scratch == nullptr ? own.data() : scratch->reserve(context.threads), context);
}

/// `A` and `B` are the operands' formats. `A` may be void unless the activations are integers.
template <Product P, class A, class B>
void multiply_operands(const Operands& operands, const ProductOutput& output, GemmScratch* scratch,
                       const Context& context) {
  if (output.values.grid.empty()) return;
  const auto run = [&](const Method& method) { run_product(method, operands, output, scratch, context); };
  if constexpr (P == Product::nt && IntegerMethod::takes_activations<A> && IntegerMethod::takes_weights<B>) {
    if (IntegerMethod::suits(operands)) return run(IntegerMethod(A{}, B{}, operands));
  }
  if constexpr (P == Product::nt && DotMethod::takes_format<B>) {
    if (reads_row_by_row(operands)) return run(DotMethod(kernels_for<DotProduct<B>>(operands.isa), operands));
  }
  run(PanelMethod<P>(operands));
}

}  // namespace mxq::detail::inline MXQ_ABI
