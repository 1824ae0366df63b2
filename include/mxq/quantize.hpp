// From values to quantized matrices.
#pragma once

#include <cstddef>
#include <cstring>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "detail/engine/encode_job.hpp"
#include "options.hpp"
#include "quantized_matrix.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// The float scale that all of the matrix shares, if it has one: supplied, or from a pass over the matrix.
template <class F>
float shared_scale(const Values& source, const QuantizeOptions& options, const Context& context) {
  if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return options.global_scale ? *options.global_scale : mxq::nvfp4_global_scale(run_amax(source, context));
  } else if constexpr (is_per_tensor<F>) {
    return detail::supplies_scale(options) ? supplied_scale(options, 0, 0)
                                           : mxq::float_scale<typename F::element_type>(run_amax(source, context));
  } else {
    return options.scale ? *options.scale : 1.0F;
  }
}

/// `scale` is the result of shared_scale, and must outlive the job.
template <class F>
EncodeJob encode_job(const Values& source, const float& scale, const QuantizeOptions& options, Isa isa) noexcept {
  EncodeJob job(source, encoder_of<F>(options.scale_rule, scale, isa),
                is_per_tensor<F> || options.scale ? uniform_scales(scale) : detail::scales_of(options.scales));
  if constexpr (!tile_holds_blocks<F> && !is_per_tensor<F>) job.measure_blocks_first();
  return job;
}

/// Slices that share a scale may be written at the same time, so one that is already there is left alone.
inline void keep_scale(float& stored, float scale) noexcept {
  if (bits_of(stored) != bits_of(scale)) stored = scale;
}

/// Zeroes the tiles that hold padding; the scales in them are written afterwards.
inline void clear_edge_tiles(const Grid& scales) noexcept {
  const std::size_t size = mxq::swizzled_size(scales.rows, scales.cols);
  const std::size_t band = mxq::swizzled_size(1, scales.cols);
  for (std::size_t end = band; scales.cols % 4 != 0 && end <= size; end += band) {
    std::memset(scales.data + end - 512, 0, 512);
  }
  if (scales.rows % 128 != 0 && size != 0) std::memset(scales.data + size - band, 0, band);
}

template <class View>
void quantize_checked(const Values& source, const View& destination, float scale, const QuantizeOptions& options,
                      const Context& context) {
  using F = typename View::format_type;
  Packed packed = detail::packed_of(destination, context.isa);
  if constexpr (View::scale_layout == ScaleLayout::swizzled) clear_edge_tiles(packed.scales.grid);
  if (destination.global_scale_data() != nullptr) keep_scale(*destination.global_scale_data(), scale);
  if constexpr (F::scale_kind == ScaleKind::float32) {
    if (is_per_tensor<F> || detail::supplies_scale(options) || source.grid.empty()) {
      const auto scales = destination.scales();
      for (std::size_t row = 0; row < scales.rows(); ++row) {
        for (std::size_t col = 0; col < scales.cols(); ++col) {
          keep_scale(scales(row, col), detail::has_scales(options) ? options.scales(row, col) : scale);
        }
      }
      packed.scales = {};
    }
  }
  detail::encode_job<F>(source, scale, options, context.isa).run(packed, context);
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// The largest magnitude as a float, NaN if there is one: the amax from which float_scale and nvfp4_global_scale
/// follow.
template <class T>
[[nodiscard]] float amax(MatrixView<T> values, NoOptions /*options*/ = {}, const Context& context = {}) {
  detail::assert_input_type<T>();
  detail::require_readable("amax", {"the source", detail::grid_of(values)});
  detail::check_context("amax", context);
  return detail::run_amax(detail::input_values(values, context.isa), context);
}

/// Quantizes `source` into an owner or a view of the same shape, with plain or swizzled scales. Blocks run along the
/// rows. It allocates nothing. Throws std::invalid_argument, before it writes anything, on a wrong shape or option, on
/// overlapping arguments, or if writing a slice would change values outside it.
template <class T, Quantized Q>
void quantize_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {},
                   const Context& context = {}) {
  const auto out = detail::host_view(destination);
  detail::check_quantize("quantize_into", source, out, options);
  detail::check_context("quantize_into", context);
  const detail::Values values = detail::input_values(source, context.isa);
  detail::quantize_checked(values, out, detail::shared_scale<format_of<Q>>(values, options, context), options, context);
}

/// quantize_into a new dense matrix.
template <Format F, class T>
[[nodiscard]] QuantizedMatrix<F> quantize(MatrixView<T> source, const QuantizeOptions& options = {},
                                          const Context& context = {}) {
  QuantizedMatrix<F> result(detail::Uninitialized{}, source.rows(), source.cols());
  mxq::quantize_into(source, result, options, context);
  return result;
}

/// quantize_into a new matrix whose scales are in the 128x4 layout.
template <Format F, class T>
[[nodiscard]] SwizzledMatrix<F> quantize_swizzled(MatrixView<T> source, const QuantizeOptions& options = {},
                                                  const Context& context = {}) {
  SwizzledMatrix<F> result(detail::Uninitialized{}, source.rows(), source.cols());
  mxq::quantize_into(source, result, options, context);
  return result;
}

/// The values that quantize and then dequantize would give, without the matrix in between. The destination may be the
/// source itself. It allocates nothing.
template <Format F, class In, class Out>
void fake_quantize(MatrixView<In> source, MatrixView<Out> destination, const QuantizeOptions& options = {},
                   const Context& context = {}) {
  detail::check_fake_quantize<F>("fake_quantize", source, destination, options);
  detail::check_context("fake_quantize", context);
  const detail::Values values = detail::input_values(source, context.isa);
  const float scale = detail::shared_scale<F>(values, options, context);
  using Caching = detail::ValueSink::Caching;
  const bool in_place = static_cast<const void*>(source.data()) == destination.data();  // Then it is cached already.
  const detail::ValueSink sink(
      detail::output_values(destination, context.isa), detail::decoder_of<F>(scale, context.isa),
      in_place || values.grid.is_column_major() ? Caching::keep : Caching::bypass_if_large, context.isa);
  detail::encode_job<F>(values, scale, options, context.isa).run(sink, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
