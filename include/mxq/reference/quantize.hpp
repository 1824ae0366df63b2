// The reference for quantization: simple loops that follow docs/formats.md line by line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../base/exact.hpp"
#include "../core/options.hpp"
#include "../core/quantized_matrix.hpp"
#include "../core/validate.hpp"
#include "../format/scale.hpp"
#include "operand.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI::ref {

/// A matrix of values of any type, read through to_float.
struct FloatSource {
  RawMatrix raw;
  float (*read)(const std::uint8_t* value) noexcept;

  template <class T>
  static FloatSource of(MatrixView<const T> values) noexcept {
    return {detail::raw_matrix_of(values),
            [](const std::uint8_t* value) noexcept { return detail::to_float(*reinterpret_cast<const T*>(value)); }};
  }

  [[nodiscard]] std::size_t rows() const noexcept { return raw.rows; }
  [[nodiscard]] std::size_t cols() const noexcept { return raw.cols; }
  float operator()(std::size_t row, std::size_t col) const noexcept { return read(raw.at(row, col)); }
};

/// The largest magnitude; a NaN counts as larger than any number.
template <class Matrix>
float amax(const Matrix& values) {
  std::uint32_t largest = 0;
  for (std::size_t row = 0; row < values.rows(); ++row) {
    for (std::size_t col = 0; col < values.cols(); ++col) {
      largest = larger(largest, magnitude_bits(detail::to_float(values(row, col))));
    }
  }
  return float_of(largest);
}

/// The values that decide scale (block_row, block_col).
inline FloatSource block_of(const FloatSource& values, const FormatInfo& format, std::size_t block_row,
                            std::size_t block_col, std::size_t shared_rows) {
  if (values.raw.empty()) return values;
  const std::size_t height = format.block_rows == 1 ? shared_rows : format.block_rows;
  const std::size_t row = block_row * format.block_rows / height * height;
  const std::size_t col = block_col * format.block_cols;
  return {values.raw.part(
              {row, col, smaller(height, values.rows() - row), smaller(format.block_cols, values.cols() - col)}),
          values.read};
}

/// The error by which the four-over-six recipes judge `scale`.
inline float block_error(const FloatSource& block, std::uint8_t scale, const RecipeScaling& recipe) {
  float errors[recipe_block] = {};
  for (std::size_t row = 0; row < block.rows(); ++row) {
    float values[recipe_block] = {};
    for (std::size_t col = 0; col < block.cols(); ++col) values[col] = block(row, col);
    errors[row] = recipe.row_error(values, scale);
  }
  return tile_error(errors, 1);
}

inline std::uint8_t recipe_scale(const FloatSource& block, const RecipeScaling& recipe) {
  const std::uint8_t six = recipe.candidate(ref::amax(block), 1.0F);
  if (!compares_errors(recipe.recipe)) return six;
  const std::uint8_t four = recipe.candidate(ref::amax(block), four_gain);
  return is_less_error(ref::block_error(block, four, recipe), ref::block_error(block, six, recipe)) ? four : six;
}

/// `importance` points to the weights of the block's columns, or is null.
template <class F>
std::uint8_t searched_scale(const FloatSource& block, std::uint8_t default_scale, float global_scale,
                            const float* importance) {
  const auto factor_of = [&](std::uint8_t scale) {
    return search_factor(search_space<F>, PolicyOf<F>::encode_factor(scale, global_scale));
  };
  std::uint8_t best = default_scale;
  float least = float_of(infinity_bits);
  for (std::size_t index = 0; index < search_space<F>.count; ++index) {
    const std::uint8_t scale = search_space<F>.candidate(default_scale, index);
    const float factor = factor_of(scale);
    float sum = 0;
    for (std::size_t col = 0; col < block.cols(); ++col) {
      const float weight = importance != nullptr ? importance[col] : 1.0F;
      sum = exact_add(sum, weighted_error<typename F::element_type>(block(0, col), factor, weight));
    }
    const float error = comparable_error(sum, factor, factor_of(default_scale));
    if (!is_less_error(error, least)) continue;
    best = scale;
    least = error;
  }
  return best;
}

/// The scaling that applies to the whole matrix, or with GlobalScale::per_row to one row.
struct MatrixScaling {
  float global_scale = 1.0F;
  RecipeScaling recipe;
};

template <class F>
MatrixScaling matrix_scaling(const FloatSource& source, float stored_scale, const QuantizeOptions& options,
                             Writes writes) {
  if (!has_global_scale<F>) return {};
  const Nvfp4Recipe recipe = options.recipe;
  const float amax = supplies_global_scale(options) ? supplied_matrix_amax(options) : ref::amax(source);
  if (writes == Writes::elements) {
    return {stored_scale, RecipeScaling::of(recipe, amax_from_global_scale(recipe, stored_scale, amax))};
  }
  if (supplies_global_scale(options)) return {supplied_global_scale(options), RecipeScaling::of(recipe, amax)};
  if (searches(options)) return {search_global_scale(amax, F::scale_kind, F::element_type::max), {}};
  return {has_recipe(options) ? recipe_global_scale(recipe, amax) : global_scale_for<F>(amax),
          RecipeScaling::of(recipe, amax)};
}

template <class F>
typename F::scale_type choose_scale(const FloatSource& source, std::size_t block_row, std::size_t block_col,
                                    const MatrixScaling& matrix, const QuantizeOptions& options) {
  const FloatSource block = ref::block_of(source, format_info<F>, block_row, block_col, options.shared_rows);
  if constexpr (has_float_scales<F>) {
    if (supplies_scale(options)) return supplied_scale(options, block_row, block_col);
  } else if constexpr (takes_recipe<F>) {
    if (has_recipe(options)) return ref::recipe_scale(block, matrix.recipe);
  }
  const auto default_scale = PolicyOf<F>::template choose<typename F::element_type>(
      ref::amax(block), {options.scale_rule, matrix.global_scale});
  if constexpr (takes_search<F>) {
    const float* const importance =
        options.importance.empty() ? nullptr : &options.importance[block_col * F::block_cols];
    if (searches(options)) return ref::searched_scale<F>(block, default_scale, matrix.global_scale, importance);
  }
  return default_scale;
}

/// Writes the global scale and the rows [first, last) of the scales.
template <class F>
void write_scales(const FloatSource& source, const RawQuantized& out, std::size_t first, std::size_t last,
                  const MatrixScaling& matrix, const QuantizeOptions& options) {
  if (out.global_scales.stored != nullptr) *out.global_scales.address(first) = matrix.global_scale;
  const RawMatrix& scales = out.scales.raw;
  const auto scale = [&](std::size_t row, std::size_t col) -> auto& {
    return *reinterpret_cast<typename F::scale_type*>(out.scales.at(row, col));
  };
  for (std::size_t row = first; row < last; ++row) {
    const bool repeats = row % options.shared_rows != 0;
    for (std::size_t col = 0; col < scales.cols; ++col) {
      scale(row, col) = repeats ? scale(row - 1, col) : ref::choose_scale<F>(source, row, col, matrix, options);
    }
  }
}

template <class F>
float encode_factor(typename F::scale_type scale, const MatrixScaling& matrix) {
  if constexpr (takes_recipe<F>) {
    if (matrix.recipe.recipe != Nvfp4Recipe::standard) return matrix.recipe.encode_factor(scale);
  }
  return PolicyOf<F>::encode_factor(scale, matrix.global_scale);
}

template <class F>
void write_elements(const FloatSource& source, const RawQuantized& out, std::size_t first, std::size_t last,
                    const MatrixScaling& matrix, const RoundingSettings& rounding) {
  using E = typename F::element_type;
  const std::size_t padded_cols = round_up(source.cols(), F::padded_to);
  for (std::size_t row = first; row < last; ++row) {
    for (std::size_t col = 0; col < padded_cols; ++col) {
      std::uint8_t code = 0;
      if (col < source.cols()) {
        const float factor = ref::encode_factor<F>(scale_at<F>(out, row, col), matrix);
        code = encode_with_factor<E, PolicyOf<F>::scaling>(source(row, col), factor, rounding.mode,
                                                           rounding.bits_at(row, col), rounding.subnormals);
      }
      append_code(out.elements.at(row, 0), out.elements.col_stride, col, storage_bits<E>, code);
    }
  }
}

template <class F>
void quantize_as(const char* call, const FloatSource& source, const RawQuantized& out, const QuantizeOptions& options,
                 Writes writes) {
  check_quantize(call, source.raw, out, options, writes);
  if (writes == Writes::elements) set_unchosen_global_scale(out, options);
  const ExactEnvironment environment;
  if (writes != Writes::elements && out.scales.is_swizzled && !out.scales.raw.empty()) {
    std::memset(out.scales.raw.data, 0, out.scales.memory().cols);
  }
  // With GlobalScale::per_row, each row is quantized as a matrix of one row would be.
  constexpr bool by_row = has_row_scales<F>;
  for (std::size_t first = 0; first < (by_row ? source.rows() : 1); ++first) {
    const FloatSource part =
        by_row && source.cols() != 0 ? FloatSource{source.raw.part({first, 0, 1, source.cols()}), source.read} : source;
    const MatrixScaling matrix =
        ref::matrix_scaling<F>(part, writes == Writes::elements ? out.global_scales.at(first) : 1.0F, options, writes);
    if (writes != Writes::elements)
      ref::write_scales<F>(source, out, first, by_row ? first + 1 : out.scales.raw.rows, matrix, options);
    if (writes != Writes::scales)
      ref::write_elements<F>(source, out, first, by_row ? first + 1 : source.rows(), matrix, rounding_of(options));
  }
}

/// `source` is an input_view, and `destination` a writable_view.
template <class T, class View>
void quantize(const char* call, MatrixView<const T> source, const View& destination, const QuantizeOptions& options,
              Writes writes) {
  const RawQuantized out = detail::raw_quantized_of(destination, call);
  const auto run = detail::visit_type<PossibleIn<View>>(out, []<class F>(F /*format*/) { return &quantize_as<F>; });
  run(call, FloatSource::of(source), out, options, writes);
}

/// F is a format, or DynamicFormat. `format` needs to be passed only if it is a run-time format.
template <class F, class M>
QuantizedMatrix<F> quantize_new(const M& source, const QuantizeOptions& options,
                                const typename FormatStorage<F>::Info& format = {}) {
  const auto& values = detail::evaluated(source);
  const auto in = detail::input_view(values);
  QuantizedMatrix<F> result(format, in.rows(), in.cols());
  ref::quantize("reference::quantize_into", in, result.view(), options, Writes::both);
  return result;
}

template <class View, class T>
void dequantize(const View& source, MatrixView<T> destination) {
  const char* const call = "reference::dequantize";
  const RawOperand raw = detail::raw_operand_of(call, source);
  check_dequantize(call, raw.quantized, detail::raw_matrix_of(destination));
  const ExactOperand values = ref::exact_operand<PossibleIn<View>>(raw);
  const ExactEnvironment environment;
  for (std::size_t row = 0; row < destination.rows(); ++row) {
    for (std::size_t col = 0; col < destination.cols(); ++col) destination(row, col) = to_output<T>(values(row, col));
  }
}

template <class F, class In, class Out>
void fake_quantize(const In& source, Out& destination, const QuantizeOptions& options,
                   const typename FormatStorage<F>::Info& format = {}) {
  const auto& values = detail::evaluated(source);
  const auto in = detail::input_view(values);
  const auto out = detail::output_view(destination);
  check_fake_quantize("reference::fake_quantize", format, detail::raw_matrix_of(in), detail::raw_matrix_of(out),
                      options);
  const QuantizedMatrix<F> quantized = ref::quantize_new<F>(in, options, format);
  ref::dequantize(quantized.view(), out);
}

}  // namespace detail::inline MXQ_ABI::ref

// Each function takes the arguments of the op of the same name in mxq, and gives the bytes or the values that the op
// must give.
namespace reference::inline MXQ_ABI {

template <class M, AnyQuantized Q>
void quantize_into(const M& source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::ref::quantize("reference::quantize_into", detail::input_view(detail::evaluated(source)),
                        detail::writable_view(destination), options, detail::Writes::both);
}

template <class M, AnyQuantized Q>
void choose_scales_into(const M& source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::ref::quantize("reference::choose_scales_into", detail::input_view(detail::evaluated(source)),
                        detail::writable_view(destination), options, detail::Writes::scales);
}

template <class M, AnyQuantized Q>
void quantize_with_scales_into(const M& source, Q&& destination, const QuantizeOptions& options = {}) {
  detail::ref::quantize("reference::quantize_with_scales_into", detail::input_view(detail::evaluated(source)),
                        detail::writable_view(destination), options, detail::Writes::elements);
}

template <class F, class M>
[[nodiscard]] auto quantize(const M& source, const QuantizeOptions& options = {}) {
  return detail::ref::quantize_new<detail::CheckedFormat<F>>(source, options);
}

template <AnyQuantized Q, class M>
void dequantize(const Q& source, M&& destination) {
  detail::ref::dequantize(detail::host_view(source), detail::output_view(destination));
}

template <class F, class In, class Out>
void fake_quantize(const In& source, Out&& destination, const QuantizeOptions& options = {}) {
  detail::ref::fake_quantize<detail::CheckedFormat<F>>(source, destination, options);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
