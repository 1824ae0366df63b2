// The golden model of quantization: plain loops that follow docs/formats.md line by line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../detail/arguments/validate.hpp"
#include "../detail/base/exact.hpp"
#include "../options.hpp"
#include "../quantized_matrix.hpp"
#include "../scale.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI::golden {

/// The largest magnitude; a NaN beats everything.
template <class T>
float amax(MatrixView<T> values) {
  std::uint32_t largest = 0;
  for (std::size_t row = 0; row < values.rows(); ++row) {
    for (std::size_t col = 0; col < values.cols(); ++col) {
      largest = larger(largest, magnitude_bits(detail::to_float(values(row, col))));
    }
  }
  return float_of(largest);
}

/// The values that share scale (block_row, block_col).
template <class F, class T>
MatrixView<T> block_of(MatrixView<T> values, std::size_t block_row, std::size_t block_col) {
  const std::size_t row = block_row * F::block_rows;
  const std::size_t col = block_col * F::block_cols;
  return values.slice_rows(row, smaller(F::block_rows, values.rows() - row))
      .slice_cols(col, smaller(F::block_cols, values.cols() - col));
}

template <class F, class T>
typename F::scale_type choose_scale(MatrixView<T> block, std::size_t block_row, std::size_t block_col,
                                    float global_scale, const QuantizeSettings& settings) {
  if constexpr (has_float_scales<F>) {
    if (settings.supplies_scale()) return settings.supplied_scale(block_row, block_col);
  }
  return PolicyOf<F>::template choose<typename F::element_type>(golden::amax(block),
                                                                {settings.scale_rule, global_scale});
}

template <class T, class View>
void write_scales(MatrixView<T> source, const View& out, const QuantizeSettings& settings) {
  using F = typename View::format_type;
  float global_scale = 1.0F;
  if constexpr (has_global_scale<F>) {
    global_scale = settings.global_scale ? *settings.global_scale : global_scale_for<F>(golden::amax(source));
    if (out.global_scale_data() != nullptr) *out.global_scale_data() = global_scale;
  }

  const auto scales = out.scales();
  if (scales.data() == nullptr) return;  // An empty matrix needs no memory.
  if constexpr (View::scale_layout == ScaleLayout::swizzled) std::memset(scales.data(), 0, scales.size());
  for (std::size_t row = 0; row < scales.rows(); ++row) {
    for (std::size_t col = 0; col < scales.cols(); ++col) {
      scales(row, col) =
          golden::choose_scale<F>(golden::block_of<F>(source, row, col), row, col, global_scale, settings);
    }
  }
}

template <class T, class View>
void write_elements(MatrixView<T> source, const View& out) {
  using F = typename View::format_type;
  const std::size_t padded_cols = round_up(source.cols(), F::padded_to);
  for (std::size_t row = 0; row < source.rows(); ++row) {
    for (std::size_t col = 0; col < padded_cols; ++col) {
      std::uint8_t code = 0;
      if (col < source.cols()) {
        const auto scale = out.scales()(row / F::block_rows, col / F::block_cols);
        code = scaled_code<F>(detail::to_float(source(row, col)), scale, out.global_scale());
      }
      append_code(&out.elements()(row, 0), out.elements().col_stride(), col, storage_bits<typename F::element_type>,
                  code);
    }
  }
}

template <class T, class View>
void quantize(const char* call, MatrixView<T> source, const View& out, const QuantizeOptions& options, Writes writes) {
  assert_input_type<T>();
  if constexpr (Value<T> && View::is_writable) {
    const QuantizeSettings settings = settings_of(options);
    check_quantize(call, detail::grid_of(source), detail::quantized_grid_of(out), settings, writes);
    const ExactEnvironment environment;
    if (writes != Writes::elements) golden::write_scales(source, out, settings);
    if (writes != Writes::scales) golden::write_elements(source, out);
  }
}

/// The value at (row, col): exact for MX formats, and after the defining float operations for the others.
template <Quantized View>
double value_at(const View& matrix, std::size_t row, std::size_t col) {
  using F = typename View::format_type;
  const auto scale = matrix.scales()(row / F::block_rows, col / F::block_cols);
  return exact_value(mxq::decode<typename F::element_type>(matrix.code(row, col)),
                     PolicyOf<F>::decode_factor(scale, matrix.global_scale()), PolicyOf<F>::is_power_of_two);
}

}  // namespace detail::inline MXQ_ABI::golden

// Each gives the bytes or the values that the call of the same name in mxq must give.
namespace reference::inline MXQ_ABI {

template <class T, Quantized Q>
void quantize_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::golden::quantize("reference::quantize_into", source, detail::writable_view(destination), options,
                           detail::Writes::both);
}

template <class T, Quantized Q>
void choose_scales_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::golden::quantize("reference::choose_scales_into", source, detail::writable_view(destination), options,
                           detail::Writes::scales);
}

template <class T, Quantized Q>
void quantize_with_scales_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::golden::quantize("reference::quantize_with_scales_into", source, detail::writable_view(destination), options,
                           detail::Writes::elements);
}

template <Format F, class T>
[[nodiscard]] QuantizedMatrix<F> quantize(MatrixView<T> source, const QuantizeOptions& options = {}) {
  QuantizedMatrix<F> result(source.rows(), source.cols());
  reference::quantize_into(source, result, options);
  return result;
}

template <Quantized Q, class T>
void dequantize(const Q& source, MatrixView<T> destination) {
  detail::assert_output_type<T>();
  const auto in = detail::host_view(source);
  detail::check_dequantize("reference::dequantize", detail::quantized_grid_of(in), detail::grid_of(destination));
  const detail::ExactEnvironment environment;
  if constexpr (detail::is_output_type<T>) {
    for (std::size_t row = 0; row < in.rows(); ++row) {
      for (std::size_t col = 0; col < in.cols(); ++col) {
        destination(row, col) = detail::to_output<T>(detail::golden::value_at(in, row, col));
      }
    }
  }
}

template <Format F, class In, class Out>
void fake_quantize(MatrixView<In> source, MatrixView<Out> destination, const QuantizeOptions& options = {}) {
  detail::check_fake_quantize("reference::fake_quantize", format_info<F>, detail::grid_of(source),
                              detail::grid_of(destination), detail::settings_of(options), detail::Residence::host);
  reference::dequantize(reference::quantize<F>(source, options), destination);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
