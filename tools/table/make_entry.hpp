// Builds the table's entry for a format, which compiles that format's kernels.
#pragma once

#include <stdexcept>
#include <type_traits>
#include <variant>

#include <mxq/mxq.hpp>

#include "format_table.hpp"

namespace mxq::table {

template <Format F>
QuantizedView<F> typed(const AnyView& view) {
  if constexpr (F::scale_kind == ScaleKind::e8m0) {
    return {view.elements, view.byte_scales, view.cols};
  } else if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return {view.elements, view.byte_scales, view.cols, view.global_scale};
  } else {
    return {view.elements, view.float_scales, view.cols};
  }
}

/// std::visit, at a fraction of its compile time.
template <class Variant, class Visitor>
auto with_view(const Variant& values, const Visitor& visitor) {
  switch (values.index()) {
    case 0: return visitor(std::get<0>(values));
    case 1: return visitor(std::get<1>(values));
    case 2: return visitor(std::get<2>(values));
    default: return visitor(std::get<3>(values));
  }
}

template <Format F>
constexpr Entry make_entry() {
  return {
      .name = F::name,
      .bits_per_value = F::bits_per_value,
      .scale_kind = F::scale_kind,
      .storage_bits = storage_bits<typename F::element_type>,
      .block_rows = F::block_rows,
      .block_cols = F::block_cols,
      .element_max = F::element_type::max,
      .row_bytes = &mxq::row_bytes<F>,
      .scale_rows = &mxq::scale_rows<F>,
      .scale_cols = &mxq::scale_cols<F>,
      .quantize_into =
          [](const Input& source, const AnyView& destination, const QuantizeOptions& options, const Context& context) {
            with_view(source,
                      [&](auto values) { mxq::quantize_into(values, typed<F>(destination), options, context); });
          },
      .dequantize =
          [](const AnyView& source, const Result& destination, const Context& context) {
            with_view(destination, [&](auto values) { mxq::dequantize(typed<F>(source), values, {}, context); });
          },
      .fake_quantize =
          [](const Input& source, const Result& destination, const QuantizeOptions& options, const Context& context) {
            with_view(source, [&]<class T>(MatrixView<const T> values) {
              mxq::fake_quantize<F>(values, std::get<MatrixView<T>>(destination), options, context);
            });
          },
      .error_stats =
          [](const Input& original, const AnyView& quantized, const Context& context) {
            return with_view(original,
                             [&](auto values) { return mxq::error_stats(values, typed<F>(quantized), {}, context); });
          },
      .gemm_nt = [](MatrixView<const float> a, const AnyView& b, MatrixView<float> y, const GemmOptions& options,
                    const Context& context) { mxq::gemm_nt(a, typed<F>(b), y, options, context); },
      .gemm_nn = [](MatrixView<const float> a, const AnyView& b, MatrixView<float> y, const GemmOptions& options,
                    const Context& context) { mxq::gemm_nn(a, typed<F>(b), y, options, context); },
      .reference_quantize_into =
          [](const Input& source, const AnyView& destination, const QuantizeOptions& options) {
            with_view(source, [&](auto values) { reference::quantize_into(values, typed<F>(destination), options); });
          },
      .reference_dequantize =
          [](const AnyView& source, const Result& destination) {
            with_view(destination, [&](auto values) { reference::dequantize(typed<F>(source), values); });
          },
  };
}

}  // namespace mxq::table
