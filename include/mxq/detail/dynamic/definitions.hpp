// Defines the entry points: each looks up its format's kernels and calls what the verb with types calls.
#pragma once

#include <cstddef>

#include "../../reference/gemm.hpp"
#include "../engine/quantize_job.hpp"
#include "../engine/stats_job.hpp"
#include "../gemm/multiply.hpp"
#include "entry_points.hpp"

namespace mxq::detail {
inline namespace MXQ_ABI {

/// Int8 activations have no name, but the verbs take them too.
using Int8Activations = PerTile<Int8, 1, 32>;

template <class... Named>
FormatList<Named..., Int8Activations> with_activations(FormatList<Named...> named);

using DynamicFormats = decltype(with_activations(NamedFormats{}));

/// Returns `visitor(F{})` for the one of the formats that `format` describes.
template <class Visitor, class First, class... Rest>
decltype(auto) visit_described(const char* call, FormatList<First, Rest...> /*list*/, const FormatInfo& format,
                               const Visitor& visitor) {
  if (is_same_format(format, format_info<First>)) return visitor(First{});
  if constexpr (sizeof...(Rest) == 0) {
    detail::fail_unknown_format(call, DynamicFormats{}, format.name);
  } else {
    return detail::visit_described(call, FormatList<Rest...>{}, format, visitor);
  }
}

template <template <class> class Job>
const auto& kernels_of(const char* call, const FormatInfo& format, Isa isa) {
  return *detail::visit_described(call, DynamicFormats{}, format,
                                  [isa]<class F>(F /*format*/) { return &kernels_for<Job<F>>(isa); });
}

template <class F>
using QuantizingAny = Quantizing<F, Inputs::any>;

template <class F>
using DecodingPacked = Decoding<F>;

template <class Visitor>
decltype(auto) visit_values(const AnyValues& values, const Visitor& visitor) {
  const auto as = [&]<class T>(T /*type*/) {
    return visitor(
        MatrixView<T>(static_cast<T*>(values.data), values.rows, values.cols, values.row_stride, values.col_stride));
  };
  if (values.kind == ValueKind::float64) return as(double{});
  if (values.kind == ValueKind::float16) return as(Float16{});
  if (values.kind == ValueKind::bfloat16) return as(BFloat16{});
  return as(float{});
}

inline Grid grid_of(const AnyValues& values) noexcept {
  return detail::visit_values(values, [](auto typed) { return detail::grid_of(typed); });
}

template <class Any>
Values any_input_values(const Any& values, Isa isa) noexcept {
  return detail::visit_values(values, [isa](auto typed) { return detail::input_values(typed, isa); });
}

template <class Any>
Values any_output_values(const Any& values, Isa isa) noexcept {
  return detail::visit_values(values, [isa](auto typed) { return detail::output_values(typed, isa); });
}

/// `view` must outlive the result.
template <class Byte>
QuantizedGrid dynamic_grid_of(const BasicDynamicView<Byte>& view) {
  const ScaleGrid scales = detail::visit_scale_type(
      view.format(), [&]<class Scale>(Scale /*type*/) { return detail::scale_grid_of(view.template scales<Scale>()); });
  return detail::quantized_grid_of(view, view.format(), scales);
}

template <template <class> class Job>
void quantize_dynamic(Writes writes, const AnyValues& source, const DynamicView& destination,
                      const QuantizeOptions& options, const Context& context) {
  quantize_grid(writes, any_input_values(source, context.isa), detail::dynamic_grid_of(destination),
                kernels_of<Job>(quantize_call(writes), destination.format(), context.isa), options, context);
}

/// An operand as the reference reads it, for products in double.
class ExactOperand {
 public:
  template <class Any>
  ExactOperand(const char* call, const Any& operand) : operand_(operand) {
    if (operand.quantized == nullptr) return;
    quantized_value_ =
        detail::visit_described(call, DynamicFormats{}, operand.quantized->format(), []<class F>(F /*format*/) {
          return +[](const ConstDynamicView& view, std::size_t row, std::size_t col) {
            return golden::value_at(view.as<F>(), row, col);
          };
        });
  }

  [[nodiscard]] std::size_t rows() const noexcept {
    return operand_.quantized != nullptr ? operand_.quantized->rows() : operand_.values.rows;
  }
  [[nodiscard]] std::size_t cols() const noexcept {
    return operand_.quantized != nullptr ? operand_.quantized->cols() : operand_.values.cols;
  }

  double operator()(std::size_t row, std::size_t col) const {
    if (operand_.quantized != nullptr) return quantized_value_(*operand_.quantized, row, col);
    return detail::visit_values(operand_.values, [=](auto typed) { return golden::value_at(typed, row, col); });
  }

 private:
  AnyOperand operand_;
  double (*quantized_value_)(const ConstDynamicView&, std::size_t, std::size_t) = nullptr;
};

/// As `multiply` in gemm.hpp. `Any` is AnyOperand, and keeps all that depends on it from being compiled unless called.
template <Product P, class Any>
void multiply_dynamic(const char* call, const Any& a, const ConstDynamicView& b, const AnyValues& y,
                      const GemmOptions& options, const Context& context) {
  const bool is_quantized = a.quantized != nullptr;
  check_context(call, context);
  check_product(call, P,
                is_quantized ? footprint_of(detail::dynamic_grid_of(*a.quantized)) : footprint_of(grid_of(a.values)),
                footprint_of(detail::dynamic_grid_of(b)), grid_of(y), options);
  if (y.kind == ValueKind::float64 || (!is_quantized && a.values.kind == ValueKind::float64)) {
    const ExactOperand left(call, a);
    const ExactOperand right(call, Any{{}, &b});
    return detail::visit_values(y, [&](auto output) {
      golden::sum_products(call, P, golden::Terms::signed_values, left, right, output, options);
    });
  }

  const Isa isa = context.isa;
  const auto quantized_operand = [&](const auto& matrix) {
    return operand_of(detail::dynamic_grid_of(matrix), kernels_of<DecodingPacked>(call, matrix.format(), isa), isa);
  };
  const Operands operands{P,
                          is_quantized ? quantized_operand(*a.quantized) : operand_of(any_input_values(a.values, isa)),
                          quantized_operand(b), isa};
  const ProductOutput output =
      detail::visit_values(y, [&](auto typed) { return detail::product_output(typed, options, isa); });
  detail::visit_described(call, DynamicFormats{}, b.format(), [&]<class B>(B /*weights*/) {
    if (!is_quantized) return multiply_operands<P, void, B>(operands, output, options.scratch, context);
    detail::visit_described(call, DynamicFormats{}, a.quantized->format(), [&]<class A>(A /*activations*/) {
      using Integers = std::conditional_t<IntegerMethod::takes_activations<A>, A, void>;
      multiply_operands<P, Integers, B>(operands, output, options.scratch, context);
    });
  });
}

}  // namespace MXQ_ABI

template <class Unused>
void EntryPoints<Unused>::quantize_into(const AnyValues& source, const DynamicView& destination,
                                        const QuantizeOptions& options, const Context& context) {
  quantize_dynamic<QuantizingBoth>(Writes::both, source, destination, options, context);
}

template <class Unused>
void EntryPoints<Unused>::choose_scales_into(const AnyValues& source, const DynamicView& destination,
                                             const QuantizeOptions& options, const Context& context) {
  quantize_dynamic<QuantizingBoth>(Writes::scales, source, destination, options, context);
}

template <class Unused>
void EntryPoints<Unused>::quantize_with_scales_into(const AnyValues& source, const DynamicView& destination,
                                                    const QuantizeOptions& options, const Context& context) {
  quantize_dynamic<QuantizingAny>(Writes::elements, source, destination, options, context);
}

template <class Unused>
void EntryPoints<Unused>::dequantize(const ConstDynamicView& source, const AnyValues& destination,
                                     const Context& context) {
  dequantize_grid(detail::dynamic_grid_of(source),
                  kernels_of<DecodingPacked>("dequantize", source.format(), context.isa),
                  any_output_values(destination, context.isa), context);
}

template <class Unused>
void EntryPoints<Unused>::fake_quantize(const AnyValues& source, const AnyValues& destination, const FormatInfo& format,
                                        const QuantizeOptions& options, const Context& context) {
  const char* const call = "fake_quantize";
  fake_quantize_grid(any_input_values(source, context.isa), any_output_values(destination, context.isa), format,
                     kernels_of<QuantizingBoth>(call, format, context.isa),
                     kernels_of<DecodingPacked>(call, format, context.isa), options, context);
}

template <class Unused>
ErrorStats EntryPoints<Unused>::error_stats(const AnyValues& original, const ConstDynamicView& quantized,
                                            const Context& context) {
  const StatsKernels* const kernels = detail::visit_values(
      original, [&]<class T>(MatrixView<T> /*typed*/) { return &kernels_for<Comparing<T>>(context.isa); });
  return compare_grids(grid_of(original), *kernels, detail::dynamic_grid_of(quantized),
                       kernels_of<DecodingPacked>("error_stats", quantized.format(), context.isa), context);
}

template <class Unused>
void EntryPoints<Unused>::gemm_nt(const AnyOperand& a, const ConstDynamicView& b, const AnyValues& y,
                                  const GemmOptions& options, const Context& context) {
  multiply_dynamic<Product::nt>("gemm_nt", a, b, y, options, context);
}

template <class Unused>
void EntryPoints<Unused>::gemm_nn(const AnyOperand& a, const ConstDynamicView& b, const AnyValues& y,
                                  const GemmOptions& options, const Context& context) {
  multiply_dynamic<Product::nn>("gemm_nn", a, b, y, options, context);
}

}  // namespace mxq::detail
