// Calibrated quantization with GPTQ. Each rounding error is compensated in the weights that are still to be rounded, so
// that the layer's output changes as little as possible. The result is an ordinary quantized matrix. Needs Eigen 3.4 or
// later.
//
// Weights [N, K], activations [tokens, K] and Hessians [K, K] are MatrixViews or Eigen matrices. Unlike all other bytes
// that mxq writes, the results may differ between builds and instruction sets. They do not depend on the number of
// threads.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "dynamic.hpp"
#include "eigen.hpp"
#include "gptq/gptq_job.hpp"
#include "gptq/hessian_update.hpp"
#include "ops/grid_scale.hpp"

namespace mxq {

struct FactorOptions {
  /// The layer's name, for error messages.
  std::string_view name = {};
  /// Each diagonal entry of the Hessian is multiplied by 1 + damping. Fewer calibration samples need more damping.
  float damping = 0.1F;
};

struct CalibratedOptions {
  /// The layer's name, for error messages.
  std::string_view name = {};
  /// Formats with a global scale only. For layers that must share a global scale, pass nvfp4_global_scale(their amax).
  std::optional<float> global_scale = {};
  /// Formats with float scales only: the scale of every block, as in QuantizeOptions.
  std::optional<float> scale = {};
  /// The passes of coordinate descent after GPTQ. Each rounds every weight again, given all the others.
  std::size_t refinements = 2;
};

/// How quantize_calibrated rounds to a format, for a solver on other hardware.
struct CalibratedRounding {
  float element_max, element_min_normal;
  unsigned dropped_bits;  ///< The fraction bits of a float that the element lacks.
  /// The scale search tries the default scale byte plus each offset, clamped to [lowest_scale, highest_scale].
  std::vector<int> scale_offsets;
  int lowest_scale, highest_scale;
  /// What each scale byte multiplies an element by, under a global scale of 1. It is empty for float scales.
  std::vector<float> scale_values;
  /// Whether a block's scale is chosen when GPTQ reaches the block, and not beforehand.
  bool chooses_scales_while_rounding;
};

namespace detail {

template <>
inline constexpr bool is_options<FactorOptions> = true;
template <>
inline constexpr bool is_options<CalibratedOptions> = true;

}  // namespace detail

namespace detail::inline MXQ_ABI {

inline std::string call_on_layer(const char* call, std::string_view name) {
  return name.empty() ? call : call + (" (" + std::string(name) + ")");
}

/// Calls `use` with a view of `matrix`, and returns the result. An Eigen column vector stays a column.
template <class M, class Use>
auto with_matrix(const M& matrix, const Use& use) {
  const auto& values = detail::evaluated(matrix);
  if constexpr (eigen::Dense<M>) {
    return use(detail::input_view(eigen::view_of<eigen::Vectors::keep_orientation>(values)));
  } else {
    return use(detail::input_view(values));
  }
}

struct FactoredAccess;

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Builds a Hessian, the mean of x x^T, from batches of a layer's inputs x. It stores only the upper triangle.
class HessianAccumulator {
 public:
  explicit HessianAccumulator(std::size_t cols)
      : outer_products_(detail::ceil_div(checked(cols), detail::gptq_block_size), detail::StoredBlocks::upper),
        cols_(cols) {}

  HessianAccumulator(const HessianAccumulator&) = default;
  /// Leaves `other` with no columns and no samples.
  HessianAccumulator(HessianAccumulator&& other) noexcept { swap(other); }
  HessianAccumulator& operator=(HessianAccumulator other) noexcept {
    swap(other);
    return *this;
  }

  /// Adds each row as one sample. An Eigen vector type is a single sample. Throws std::invalid_argument unless a sample
  /// has cols() values.
  template <class M>
  void add(const M& activations, const Context& context = {}) {
    const auto& values = detail::evaluated(activations);
    const auto rows = detail::input_view(values);
    const char* const call = "HessianAccumulator::add";
    detail::check_context(call, context);
    detail::require_shape(call, "the activations", detail::shape_of(rows), {rows.rows(), cols_});
    detail::require_readable(call, {"the activations", detail::raw_matrix_of(rows)});
    detail::add_outer_products(detail::input_values(rows, context.isa), outer_products_, context);
    samples_ += rows.rows();
  }

  [[nodiscard]] std::size_t cols() const noexcept { return cols_; }
  [[nodiscard]] std::size_t samples() const noexcept { return samples_; }

  /// Returns the mean of x x^T so far, or zeros if there are no samples.
  [[nodiscard]] Eigen::MatrixXf hessian() const {
    Eigen::MatrixXf mean(detail::as_signed(cols_), detail::as_signed(cols_));
    const auto count = static_cast<float>(detail::larger<std::size_t>(samples_, 1));
    for (std::size_t row = 0; row < cols_; ++row) {
      for (std::size_t col = row; col < cols_; ++col) {
        mean.data()[row * cols_ + col] = mean.data()[col * cols_ + row] = outer_products_(row, col) / count;
      }
    }
    return mean;
  }

 private:
  static std::size_t checked(std::size_t cols) {
    detail::checked_area("HessianAccumulator", cols, cols);
    return cols;
  }

  void swap(HessianAccumulator& other) noexcept {
    std::swap(outer_products_, other.outer_products_);
    std::swap(cols_, other.cols_);
    std::swap(samples_, other.samples_);
  }

  detail::BlockMatrix outer_products_;
  std::size_t cols_ = 0;
  std::size_t samples_ = 0;
};

/// A damped, permuted and factored Hessian, which all layers with the same input can share. It takes 1.5 times the
/// Hessian's memory, and keeps no reference to the Hessian.
class FactoredHessian {
 public:
  /// Factor once for NVFP4 and its variants, and once for all other formats. Throws std::invalid_argument unless the
  /// Hessian is finite, symmetric and positive semidefinite. It may be singular, and channels may be all zero.
  template <class M>
  FactoredHessian(const M& hessian, const FormatInfo& format, const FactorOptions& options = {},
                  const Context& context = {})
      : factors_(detail::with_matrix(hessian, [&](auto values) {
          return detail::HessianFactors(detail::call_on_layer("FactoredHessian", options.name).c_str(),
                                        detail::input_values(values, context.isa), format, options.damping, context);
        })) {}

  /// Returns 0 for an object that was moved from.
  [[nodiscard]] std::size_t cols() const noexcept { return factors_.permutation.empty() ? 0 : factors_.cols; }
  /// Whether this factorization can be used to quantize to `format`.
  [[nodiscard]] bool serves(const FormatInfo& format) const noexcept {
    return factors_.keeps_groups == detail::chooses_scales_while_rounding(format);
  }

 private:
  friend detail::FactoredAccess;
  detail::HessianFactors factors_;
};

}  // namespace MXQ_ABI

namespace detail::inline MXQ_ABI {

struct FactoredAccess {
  static const HessianFactors& of(const FactoredHessian& hessian) noexcept { return hessian.factors_; }
};

struct CalibratedMatrix {
  RawQuantized raw;
  GptqFormat format;
};

template <class View>
CalibratedMatrix calibrated_matrix(const View& matrix) {
  const RawQuantized raw = detail::raw_quantized_of(matrix, "quantize_calibrated");
  return {raw, detail::visit_type<PossibleIn<View>>(raw, []<class F>(F /*format*/) { return GptqFormat::of<F>(); })};
}

template <class T, class View>
void quantize_factored(const char* call, MatrixView<T> weights, const View& destination, const FactoredHessian& hessian,
                       const CalibratedOptions& options, const Context& context) {
  const CalibratedMatrix matrix = detail::calibrated_matrix(destination);
  const FormatInfo& format = matrix.raw.format;
  const HessianFactors& factors = FactoredAccess::of(hessian);
  check_hessian_shape(call, {hessian.cols(), hessian.cols()}, detail::shape_of(weights));
  require(hessian.serves(format), call, ": the Hessian was factored for ",
          factors.keeps_groups ? "" : "another format than ", "nvfp4, expected one for ", format.name);
  QuantizeOptions scaling{.scale = options.scale, .global_scale = options.global_scale};
  check_quantize(call, detail::raw_matrix_of(weights), matrix.raw, scaling, Writes::both);
  // The global scale is that of rounding to nearest, so that a row can fall back to exactly that.
  if (format.name == NVFP4::name && !scaling.global_scale) {
    const float amax = mxq::amax(weights, {}, context);
    if (is_finite(amax)) scaling.global_scale = detail::grid_global_scale(weights, amax, ScaleSearch::none);
  }
  mxq::choose_scales_into(weights, destination, scaling, context);
  const NearestScales nearest(matrix.raw);
  if (format.takes_scale_search() && !factors.keeps_groups && !format.has_row_scales()) {
    scaling.scale_search = ScaleSearch::squared_error;
    scaling.importance = factors.importance;
    if (format.has_global_scale && is_finite(matrix.raw.global_scales.at(0)))
      scaling.global_scale = matrix.raw.global_scales.at(0);
    mxq::choose_scales_into(weights, destination, scaling, context);
  }

  const auto encode = [&](MatrixView<const float> values, std::size_t first_row) {
    mxq::quantize_with_scales_into(values, destination.slice_rows(first_row, values.rows()), {}, context);
  };
  run_gptq(detail::input_values(weights, context.isa), {matrix.raw, matrix.format, nearest}, factors,
           options.refinements, encode, context);
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

template <Format F>
[[nodiscard]] CalibratedRounding calibrated_rounding() {
  constexpr detail::GptqFormat traits = detail::GptqFormat::of<F>();
  const detail::SearchSpace& space = traits.space;
  std::vector<float> values(format_info<F>.scale_bytes == 1 ? 256 : 0);
  for (std::size_t code = 0; code < values.size(); ++code) {
    const std::uint8_t scale[sizeof(typename F::scale_type)] = {static_cast<std::uint8_t>(code)};
    values[code] = traits.factors(scale, 1).factor;
  }
  return {space.steps.max,
          space.steps.min_normal,
          space.steps.dropped_bits,
          {space.offsets, space.offsets + space.count},
          space.lowest,
          space.highest,
          std::move(values),
          detail::chooses_scales_while_rounding(format_info<F>)};
}

/// Quantizes `weights` into a matrix or view of the same shape, whose format is a type or chosen at run time, and whose
/// scales are not swizzled. `hessian` is a matrix or a FactoredHessian. No row gets a higher loss e^T H e than
/// quantize_into would give it. A NaN or infinite weight makes its block NaN,
/// as in quantize_into. Throws std::invalid_argument where quantize_into or FactoredHessian would, or if the Hessian
/// has the wrong size.
template <class W, AnyQuantized Q, class H>
void quantize_calibrated_into(const W& weights, Q&& destination, const H& hessian,
                              const CalibratedOptions& options = {}, const Context& context = {}) {
  const std::string call = detail::call_on_layer("quantize_calibrated", options.name);
  const auto matrix = destination.view();
  detail::assert_writable<decltype(matrix)>();
  detail::with_matrix(weights, [&](auto values) {
    if constexpr (std::is_same_v<H, FactoredHessian>) {
      detail::quantize_factored(call.c_str(), values, matrix, hessian, options, context);
    } else {
      detail::with_matrix(hessian, [&](auto moments) {
        detail::check_hessian_shape(call.c_str(), detail::shape_of(moments), detail::shape_of(values));
        const FactoredHessian factored(moments, matrix.format(), {options.name}, context);
        detail::quantize_factored(call.c_str(), values, matrix, factored, options, context);
      });
    }
  });
}

/// Like quantize_calibrated_into, but returns a new dense matrix in format F.
template <class F, class W, class H>
[[nodiscard]] auto quantize_calibrated(const W& weights, const H& hessian, const CalibratedOptions& options = {},
                                       const Context& context = {}) {
  return detail::with_matrix(weights, [&](auto values) {
    QuantizedMatrix<detail::CheckedFormat<F>> result(values.rows(), values.cols());
    mxq::quantize_calibrated_into(values, result, hessian, options, context);
    return result;
  });
}

/// Like quantize_calibrated_into, but returns a new dense matrix in a format that is chosen at run time.
template <class W, class H>
[[nodiscard]] DynamicMatrix quantize_calibrated(const W& weights, const H& hessian, const FormatInfo& format,
                                                const CalibratedOptions& options = {}, const Context& context = {}) {
  return detail::with_matrix(weights, [&](auto values) {
    DynamicMatrix result(format, values.rows(), values.cols());
    mxq::quantize_calibrated_into(values, result, hessian, options, context);
    return result;
  });
}

}  // namespace MXQ_ABI
}  // namespace mxq
