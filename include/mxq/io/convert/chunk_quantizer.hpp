// Quantizes a matrix chunk by chunk, to the same bytes as quantizing it whole would give.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../ops/grid_scale.hpp"
#include "../conventions/compressed_tensors.hpp"
#include "calibrator.hpp"

namespace mxq::io::detail {

struct ScaleMethod {
  ScaleRule rule = ScaleRule::floor;
  ScaleSearch search = ScaleSearch::none;
  /// A calibrated conversion searches under the global scale of rounding to nearest, as quantize_calibrated does.
  bool is_calibrated = false;
};

/// What the scale of a whole matrix comes from.
struct MatrixRange {
  float amax = 0;
  float global_scale = 1;  ///< For nvfp4.
};

inline ChunkValues grid_sample_of(WeightReader& reader, const WeightSlice& slice, std::size_t matrix) {
  const std::size_t rows = std::min(slice.rows, mxq::detail::grid_sample.rows);
  return reader.values({matrix, slice.first_row + (slice.rows - rows) / 2, rows}, slice.axis);
}

/// Returns the range for one matrix of `slice`, or for all layers that share a scale with it. `amax` is theirs.
inline MatrixRange range_of(float amax, const FormatInfo& format, ScaleMethod method, WeightReader& reader,
                            const WeightSlice& slice, std::size_t matrix) {
  if (format.name != NVFP4::name) return {amax};
  if (method.search == ScaleSearch::none) return {amax, mxq::nvfp4_global_scale(amax)};
  const ChunkValues sample = grid_sample_of(reader, slice, matrix);
  const ScaleSearch usual = method.is_calibrated ? ScaleSearch::none : method.search;
  return {amax,
          sample.along(slice.axis, [&](auto values) { return mxq::detail::grid_global_scale(values, amax, usual); })};
}

/// Returns the bits of the smallest float that rounds to infinity in `dtype`.
inline std::uint32_t overflow_bits(DType dtype) noexcept {
  if (dtype == DType::f16) return mxq::detail::bits_of(65520.0F);
  return mxq::detail::infinity_bits - (dtype == DType::bf16 ? 0x8000U : 0U);
}

/// Returns the largest magnitude that the scales of `rows` can represent, or NaN if a scale is NaN. The scales must be
/// dense.
inline float largest_value(const ConstDynamicView& rows) {
  return mxq::visit_format(rows.format().name, [&]<class F>(F /*format*/) {
    using Scale = typename F::scale_type;
    // The scales are not negative, so they are ordered like their bits, with NaN as the largest.
    using Bits = std::conditional_t<std::is_same_v<Scale, float>, std::uint32_t, Scale>;
    const MatrixView<const Scale> scales = rows.scales<Scale>();
    // Scales are compared within each span that has one global scale.
    const std::size_t span = mxq::detail::has_row_scales<F> ? scales.cols() : scales.size();
    std::uint32_t largest = 0;
    for (std::size_t first = 0; first < scales.size(); first += span) {
      Bits top = 0;
      for (std::size_t i = first; i < first + span; ++i) top = std::max(top, std::bit_cast<Bits>(scales.data()[i]));
      const float value =
          mxq::decode_scaled<F>(F::element_type::max_code, std::bit_cast<Scale>(top), rows.global_scale(first / span));
      largest = std::max(largest, mxq::detail::magnitude_bits(value));
    }
    return mxq::detail::float_of(largest);
  });
}

/// A value near the maximum of `dtype` can round up to a code that decodes to infinity in that type. Each such code is
/// moved toward zero until it fits. `largest` is largest_value(rows).
inline void keep_finite(const DynamicView& rows, float largest, DType dtype) {
  const auto overflows = [limit = overflow_bits(dtype)](float value) {
    return mxq::detail::magnitude_bits(value) >= limit && !mxq::detail::is_nan(value);
  };
  if (!overflows(largest)) return;
  mxq::visit_format(rows.format().name, [&]<class F>(F /*format*/) {
    using E = typename F::element_type;
    const auto scales = rows.scales<typename F::scale_type>();
    for (std::size_t i = 0; i < rows.rows() * rows.cols(); ++i) {
      const std::size_t row = i / rows.cols();
      const std::size_t col = i % rows.cols();
      const auto scale = scales(row / F::block_rows, col / F::block_cols);
      for (std::uint8_t code = rows.code(row, col);
           overflows(mxq::decode_scaled<F>(code, scale, rows.global_scale(row)));) {
        code = static_cast<std::uint8_t>(E::is_integer && code >= E::sign_mask ? (code + 1) & mxq::detail::code_mask<E>
                                                                               : code - 1);
        rows.set_code(row, col, code);
      }
    }
  });
}

struct QuantizedChunk {
  StoredRows rows;
  bool has_nan_block;
};

/// Some formats have a scale that depends on the amax of the whole matrix. To find that scale without knowing the
/// format's rule, this class quantizes a 1 x 1 matrix that holds the amax.
class ChunkQuantizer {
 public:
  /// `calibrator` may be null.
  ChunkQuantizer(const Weight& weight, Axis axis, const FormatInfo& format, ScaleMethod scale_method,
                 Calibrator* calibrator, const Context& context)
      : weight_(weight),
        axis_(axis),
        format_(format),
        method_(scale_method),
        calibrator_(calibrator),
        context_(context) {}

  [[nodiscard]] const FormatInfo& format() const noexcept { return format_; }
  [[nodiscard]] ScaleMethod method() const noexcept { return method_; }

  /// Whether a scale depends on the whole matrix. If so, call start_matrix before the first chunk of each matrix.
  [[nodiscard]] bool needs_amax() const noexcept {
    return format_.global_scale == GlobalScale::per_tensor || format_.is_per_tensor();
  }

  void start_matrix(MatrixRange range) {
    range_ = range;
    of_amax_ = scales_of(range.amax);
  }

  /// The matrix's global scale in nvfp4, its scale in fp8_tensor, and otherwise 1.
  [[nodiscard]] float matrix_scale() const {
    return format_.is_per_tensor() ? of_amax_.scales<float>()(0, 0) : range_.global_scale;
  }

  /// Quantizes `values`, which are those of `chunk`, into `scratch`. If `solved` is not null, it has the result.
  QuantizedChunk quantize(const Chunk& chunk, const ChunkValues& values, RowScratch& scratch,
                          const ConstDynamicView* solved = nullptr) const {
    const DynamicView rows =
        reserve_rows(scratch, format_, chunk.count, stack_of(weight_.shape(), axis_).cols, range_.global_scale);
    if (solved != nullptr) {
      copy_solved(*solved, rows);
    } else if (calibrator_ == nullptr) {
      quantize_rows(values, 0, rows, nullptr);
    } else {
      for (const RowGroup& group :
           groups_in(usable_groups(calibrator_->statistics(), weight_, chunk.matrix, axis_, format_), chunk))
        quantize_rows(values, group.first, rows.slice_rows(group.first, group.count), group.input);
    }
    const float largest = largest_value(rows);
    keep_finite(rows, largest, values.dtype);
    return {{rows, global_reciprocal_for(format_, range_.amax, range_.global_scale)}, mxq::detail::is_nan(largest)};
  }

 private:
  /// Quantizes the chunk's rows from `first` on into `rows`. `input` may be null.
  void quantize_rows(const ChunkValues& values, std::size_t first, const DynamicView& rows,
                     const InputHessian* input) const {
    QuantizeOptions options = scale_options();
    if (format_.global_scale == GlobalScale::per_tensor) options.global_scale = rows.global_scale();
    // The options cannot carry a NaN as the matrix's scale, so that case sets every block's scale to NaN directly.
    const bool is_nan = needs_amax() && !mxq::detail::is_finite(range_.amax);
    if (format_.is_per_tensor() || is_nan) copy_scale(of_amax_, rows);
    if (input != nullptr && !input->is_diagonal() && !is_nan) {
      if (format_.is_per_tensor()) options.scale = of_amax_.scales<float>()(0, 0);
      return calibrator_->gptq_quantizer(*input, format_)(values, axis_, first, rows, options, context_);
    }
    if (input != nullptr && input->is_diagonal()) options.importance = calibrator_->importance(*input);
    values.along(axis_, [&](auto chunk) {
      const auto source = chunk.slice_rows(first, rows.rows());
      if (format_.is_per_tensor() || is_nan) return mxq::quantize_with_scales_into(source, rows, {}, context_);
      mxq::quantize_into(source, rows, options, context_);
    });
  }

  void copy_solved(const ConstDynamicView& solved, const DynamicView& rows) const {
    const auto own = [&] { return format_.is_per_tensor() ? solved.scales<float>()(0, 0) : solved.global_scale(); };
    if (needs_amax() && own() != matrix_scale())
      misuse({"weight ", quote(weight_.name()), ": the solution has its own scale, expected QuantizePlan::scale_of"});
    mxq::copy_rows(solved, rows);
  }

  [[nodiscard]] QuantizeOptions scale_options() const noexcept {
    return {.scale_rule = method_.rule, .scale_search = method_.search};
  }

  [[nodiscard]] DynamicMatrix scales_of(float value) const {
    DynamicMatrix one(format_, 1, 1);
    mxq::choose_scales_into(mxq::view(&value, 1, 1), one, scale_options(), context_);
    return one;
  }

  /// Gives every block of `rows`, whose scales are dense, the scale of `one`.
  void copy_scale(const DynamicMatrix& one, const DynamicView& rows) const {
    mxq::detail::visit_scale_type(format_, [&]<class Scale>(Scale /*type*/) {
      std::fill_n(rows.scales<Scale>().data(), rows.scales<Scale>().size(), one.scales<Scale>()(0, 0));
    });
  }

  const Weight& weight_;
  Axis axis_;
  const FormatInfo& format_;
  ScaleMethod method_;
  Calibrator* calibrator_;
  const Context& context_;
  DynamicMatrix of_amax_;
  MatrixRange range_;
};

}  // namespace mxq::io::detail
