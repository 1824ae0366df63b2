// Builds the table's entry for a format, which compiles that format's kernels.
#pragma once

#include <mxq/mxq.hpp>

#include "support/format_table.hpp"
#include "support/small_integers.hpp"

namespace mxq::test {

template <class Visitor>
auto with_view(const AnyValues& values, const Visitor& visitor) {
  return detail::visit_at(detail::ValueTypes{}, static_cast<std::size_t>(values.type),
                          [&]<class T>(T /*type*/) { return visitor(detail::view_as<T>(values.raw)); });
}

#define MXQ_QUANTIZER(op)                                                                  \
  [](const AnyValues& source, const DynamicView& destination, const auto&... settings) {   \
    with_view(source, [&](auto values) { op(values, destination.as<F>(), settings...); }); \
  }

template <Format F>
Entry make_entry() {
  return {
      format_info<F>,
      MXQ_QUANTIZER(mxq::quantize_into),
      MXQ_QUANTIZER(mxq::choose_scales_into),
      MXQ_QUANTIZER(mxq::quantize_with_scales_into),
      [](MatrixView<const float> source, const DynamicView& rowwise, const DynamicView& columnwise,
         const QuantizeOptions& options, const Context& context) {
        mxq::quantize_both_into(source, rowwise.as<F>(), columnwise.as<F>(), options, context);
      },
      [](const ConstDynamicView& source, const AnyValues& destination, const Context& context) {
        with_view(destination, [&](auto values) { mxq::dequantize(source.as<F>(), values, {}, context); });
      },
      [](const AnyValues& source, const AnyValues& destination, const QuantizeOptions& options,
         const Context& context) {
        with_view(source, [&]<class T>(MatrixView<T> values) {
          mxq::fake_quantize<F>(values, detail::view_as<T>(destination.raw), options, context);
        });
      },
      [](const AnyValues& original, const ConstDynamicView& quantized, const Context& context) {
        return with_view(original,
                         [&](auto values) { return mxq::error_stats(values, quantized.as<F>(), {}, context); });
      },
      [](MatrixView<const float> a, const ConstDynamicView& b, MatrixView<float> y, const GemmOptions& options,
         const Context& context) { mxq::gemm_nt(a, b.as<F>(), y, options, context); },
      [](MatrixView<const float> a, const ConstDynamicView& b, MatrixView<float> y, const GemmOptions& options,
         const Context& context) { mxq::gemm_nn(a, b.as<F>(), y, options, context); },
      MXQ_QUANTIZER(reference::quantize_into),
      MXQ_QUANTIZER(reference::choose_scales_into),
      MXQ_QUANTIZER(reference::quantize_with_scales_into),
      [](const ConstDynamicView& source, const AnyValues& destination) {
        with_view(destination, [&](auto values) { reference::dequantize(source.as<F>(), values); });
      },
      F::element_type::max_code,
      [](const DynamicView& matrix, Random& random) { fill_with_small_integers(matrix.as<F>(), random); },
  };
}

#undef MXQ_QUANTIZER

}  // namespace mxq::test
