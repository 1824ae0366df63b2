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
typename F::scale_type choose_scale(MatrixView<T> values, std::size_t block_row, std::size_t block_col,
                                    float global_scale, const QuantizeOptions& options) {
  using E = typename F::element_type;
  const float largest = golden::amax(golden::block_of<F>(values, block_row, block_col));
  if constexpr (F::scale_kind == ScaleKind::e8m0) {
    return mxq::mx_scale<E>(largest, options.scale_rule);
  } else if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return nvfp4_block_scale(largest, global_scale);
  } else {
    return supplies_scale(options) ? supplied_scale(options, block_row, block_col) : mxq::float_scale<E>(largest);
  }
}

/// Under a NaN scale every code is 0.
template <class F>
std::uint8_t encode_value(float value, typename F::scale_type scale, float global_scale) {
  using E = typename F::element_type;
  if constexpr (F::scale_kind == ScaleKind::e8m0) {
    if (scale == E8M0::nan_code) return 0;
    return mxq::encode<E>(exact_multiply(value, mxq::decode<E8M0>(static_cast<std::uint8_t>(254 - scale))));
  } else if constexpr (F::scale_kind == ScaleKind::e4m3) {
    if (scale == E4M3::nan_code) return 0;
    return mxq::encode<E>(exact_multiply(value, nvfp4_multiplier(scale, global_scale)));
  } else {
    return is_nan(scale) ? 0 : mxq::encode<E>(exact_divide(value, scale));
  }
}

/// The value at (row, col): exact for MX formats, and after the defining float operations for the others.
template <Quantized View>
double value_at(const View& matrix, std::size_t row, std::size_t col) {
  using F = typename View::format_type;
  const float element = mxq::decode<typename F::element_type>(matrix.code(row, col));
  const auto scale = matrix.scales()(row / F::block_rows, col / F::block_cols);
  if constexpr (F::scale_kind == ScaleKind::e8m0) {
    return opaque(opaque(static_cast<double>(element)) * opaque(static_cast<double>(mxq::decode<E8M0>(scale))));
  } else if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return exact_multiply(element, nvfp4_factor(scale, matrix.global_scale()));
  } else {
    return exact_multiply(element, scale);
  }
}

}  // namespace detail::inline MXQ_ABI::golden

namespace reference::inline MXQ_ABI {

/// The bytes that mxq::quantize_into must give.
template <class T, Quantized Q>
void quantize_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {}) {
  using F = format_of<Q>;
  const auto out = detail::host_view(destination);
  detail::check_quantize("reference::quantize_into", source, out, options);
  const detail::ExactEnvironment environment;

  float global_scale = 1.0F;
  if constexpr (F::scale_kind == ScaleKind::e4m3) {
    global_scale = options.global_scale ? *options.global_scale : mxq::nvfp4_global_scale(detail::golden::amax(source));
    if (out.global_scale_data() != nullptr) *out.global_scale_data() = global_scale;
  }

  const auto scales = out.scales();
  if constexpr (decltype(out)::scale_layout == ScaleLayout::swizzled) {
    if (scales.size() != 0) std::memset(scales.data(), 0, scales.size());
  }
  for (std::size_t row = 0; row < scales.rows(); ++row) {
    for (std::size_t col = 0; col < scales.cols(); ++col) {
      scales(row, col) = detail::golden::choose_scale<F>(source, row, col, global_scale, options);
    }
  }

  const std::size_t padded_cols = detail::round_up(source.cols(), F::padded_to);
  for (std::size_t row = 0; row < source.rows(); ++row) {
    for (std::size_t col = 0; col < padded_cols; ++col) {
      std::uint8_t code = 0;
      if (col < source.cols()) {
        const auto scale = scales(row / F::block_rows, col / F::block_cols);
        code = detail::golden::encode_value<F>(detail::to_float(source(row, col)), scale, global_scale);
      }
      detail::append_code(&out.elements()(row, 0), out.elements().col_stride(), col,
                          storage_bits<typename F::element_type>, code);
    }
  }
}

template <Format F, class T>
[[nodiscard]] QuantizedMatrix<F> quantize(MatrixView<T> source, const QuantizeOptions& options = {}) {
  QuantizedMatrix<F> result(source.rows(), source.cols());
  reference::quantize_into(source, result, options);
  return result;
}

/// The values that mxq::dequantize must give.
template <Quantized Q, class T>
void dequantize(const Q& source, MatrixView<T> destination) {
  const auto in = detail::host_view(source);
  detail::check_dequantize("reference::dequantize", in, destination);
  const detail::ExactEnvironment environment;
  for (std::size_t row = 0; row < in.rows(); ++row) {
    for (std::size_t col = 0; col < in.cols(); ++col) {
      destination(row, col) = detail::to_output<T>(detail::golden::value_at(in, row, col));
    }
  }
}

template <Format F, class In, class Out>
void fake_quantize(MatrixView<In> source, MatrixView<Out> destination, const QuantizeOptions& options = {}) {
  detail::check_fake_quantize<F>("reference::fake_quantize", source, destination, options);
  reference::dequantize(reference::quantize<F>(source, options), destination);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
