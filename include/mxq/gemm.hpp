// Matrix products straight from packed weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "detail/base/buffer.hpp"
#include "detail/gemm/dot_method.hpp"
#include "detail/gemm/integer_method.hpp"
#include "detail/gemm/panel_method.hpp"
#include "detail/gemm/product_job.hpp"
#include "options.hpp"
#include "reference/gemm.hpp"

namespace mxq {

/// Working memory for products, to pass in GemmOptions. It reserves 10 MiB of address space per thread, enough for any
/// shapes, so calls after the first allocate nothing. It serves one call at a time.
class GemmScratch {
 public:
  /// Reserves for `threads` threads now; a call with more reserves again.
  MXQ_HOST_MEMBER explicit GemmScratch(std::size_t threads = 0) { reserve(threads); }
  GemmScratch(const GemmScratch&) = delete;
  GemmScratch& operator=(const GemmScratch&) = delete;
  MXQ_HOST_MEMBER GemmScratch(GemmScratch&& other) noexcept { buffer_.swap(other.buffer_); }
  MXQ_HOST_MEMBER GemmScratch& operator=(GemmScratch&& other) noexcept {
    buffer_.swap(other.buffer_);
    return *this;
  }
  MXQ_HOST_MEMBER ~GemmScratch() {}  // A defaulted one loses its tag.

  /// Returns memory for `threads` threads.
  MXQ_HOST_MEMBER std::uint8_t* reserve(std::size_t threads) {
    const std::size_t bytes = detail::smaller(threads, detail::max_tasks) * detail::max_task_bytes;
    if (bytes > buffer_.size()) buffer_ = detail::Buffer(bytes);
    return buffer_.data();
  }

  /// The bytes reserved.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return buffer_.size(); }

 private:
  detail::Buffer buffer_;
};

namespace detail::inline MXQ_ABI {

MXQ_NOINLINE inline void run_product(const Method& method, const Operands& operands, const ProductOutput& output,
                                     GemmScratch* scratch, const Context& context) {
  const ProductJob job(method, operands, output, context);
  const Buffer own(scratch == nullptr ? job.scratch_bytes() : 0);
  job.run(scratch == nullptr ? own.data() : scratch->reserve(context.threads), context);
}

template <class Matrix>
inline constexpr bool holds_doubles = std::is_same_v<Matrix, MatrixView<const double>>;

template <Product P, class A, class B, class T>
void multiply(const char* call, const A& a, const B& b, MatrixView<T> y, const GemmOptions& options,
              const Context& context) {
  static_assert(Quantized<B>, "mxq: the right operand of a product must be quantized");
  check_context(call, context);
  if constexpr (holds_doubles<A> || std::is_same_v<T, double>) {
    golden::multiply(call, P, golden::Terms::signed_values, a, b, y, options);
  } else {
    detail::check_product(call, P, a, b, y, options);
    if (y.empty()) return;
    const Isa isa = context.isa;
    const Operands operands{P, detail::operand_of(a, isa), detail::operand_of(b, isa), isa};
    const ProductOutput output{detail::output_values(y, isa),
                               options.output == Output::accumulate ? detail::input_values(y, isa).convert : nullptr,
                               options.bias.empty() ? nullptr : options.bias.data()};
    const auto run = [&](const Method& method) { run_product(method, operands, output, options.scratch, context); };

    using Weights = format_of<B>;
    if constexpr (P == Product::nt && Quantized<A>) {
      if constexpr (IntegerMethod::takes_formats<format_of<A>, Weights>) {
        if (IntegerMethod::suits(operands)) return run(IntegerMethod(format_of<A>{}, Weights{}, operands));
      }
    }
    if constexpr (P == Product::nt && DotMethod::takes_format<Weights>) {
      if (reads_row_by_row(operands)) return run(DotMethod(Weights{}, operands));
    }
    run(PanelMethod<P>(operands));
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
