// Quantizes bands to the bytes that their whole matrix would give.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "../conventions/compressed_tensors.hpp"
#include "calibrator.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

struct ScaleChoice {
  ScaleRule rule = ScaleRule::floor;
  ScaleSearch search = ScaleSearch::none;
};

/// It knows no kind of scale. What a whole matrix's amax gives, it learns from a matrix of that one value.
class BandQuantizer {
 public:
  BandQuantizer(const FormatInfo& format, ScaleChoice scaling, const Context& context)
      : format_(format),
        options_{.scale_rule = scaling.rule, .scale_search = scaling.search},
        context_(context),
        of_nan_(scales_of(mxq::detail::float_of(mxq::detail::quiet_nan_bits))) {}

  [[nodiscard]] const FormatInfo& format() const noexcept { return format_; }

  /// Whether a scale depends on all of a matrix. Each must then be started.
  [[nodiscard]] bool needs_amax() const noexcept { return format_.has_global_scale || format_.is_per_tensor(); }

  void start_matrix(float amax) {
    amax_ = amax;
    of_amax_ = scales_of(amax);
  }

  /// For the matrix that follows. The calibrator must stay with this input meanwhile.
  void calibrate(Calibrator& calibrator, const Weight& weight, std::size_t matrix, Axis axis) {
    const InputMoments* const input = usable_input(&calibrator.statistics(), weight, matrix, axis, format_);
    const bool is_diagonal = input != nullptr && input->is_diagonal();
    importance_ = is_diagonal ? calibrator.importance(*input) : std::span<const float>();
    corrector_ = input != nullptr && !is_diagonal ? &calibrator.corrector(*input, format_) : nullptr;
  }

  /// The result lies in `scratch`.
  StoredRows quantize(const BandValues& values, Axis axis, RowScratch& scratch) const {
    const float global_scale = of_amax_.view().global_scale();
    return values.along(axis, [&](auto source) -> StoredRows {
      const DynamicView rows = reserve_rows(scratch, format_, source.rows(), source.cols(), global_scale);
      QuantizeOptions options = options_;
      options.importance = importance_;
      if (format_.has_global_scale) options.global_scale = global_scale;
      // A NaN scale of the matrix cannot be supplied; it makes every block's scale NaN.
      const bool is_nan = needs_amax() && !mxq::detail::is_finite(amax_);
      if (corrector_ != nullptr && !is_nan) {
        if (format_.is_per_tensor()) options.scale = of_amax_.view().scales<float>()(0, 0);
        (*corrector_)(values, axis, rows, options, context_);
      } else if (format_.is_per_tensor() || is_nan) {
        copy_scale(of_amax_, rows);
        mxq::quantize_with_scales_into(source, rows, {}, context_);
      } else {
        mxq::quantize_into(source, rows, options, context_);
      }
      return {rows, global_reciprocal_for(format_, amax_, global_scale, options_.scale_search)};
    });
  }

  /// Whether a NaN or an infinity among the values has made a block NaN, in rows that quantize() gave.
  [[nodiscard]] bool has_nan_block(const ConstDynamicView& rows) const {
    if (needs_amax()) return !mxq::detail::is_finite(amax_);
    return mxq::detail::visit_scale_type(format_, [&]<class Scale>(Scale /*type*/) {
      const MatrixView<const Scale> scales = rows.scales<Scale>();
      const Scale nan = of_nan_.view().scales<Scale>()(0, 0);
      if constexpr (sizeof(Scale) == 1) {
        return std::memchr(scales.data(), nan, scales.size()) != nullptr;
      } else {
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a NaN equals nothing but by its bits.
        const auto is_nan = [&](const Scale& scale) { return std::memcmp(&scale, &nan, sizeof(Scale)) == 0; };
        return std::any_of(scales.data(), scales.data() + scales.size(), is_nan);
      }
    });
  }

 private:
  [[nodiscard]] DynamicMatrix scales_of(float value) const {
    DynamicMatrix one(format_, 1, 1);
    mxq::choose_scales_into(mxq::view(&value, 1, 1), one, options_, context_);
    return one;
  }

  /// Gives every block of `rows`, whose scales are dense, the scale of `one`.
  void copy_scale(const DynamicMatrix& one, const DynamicView& rows) const {
    mxq::detail::visit_scale_type(format_, [&]<class Scale>(Scale /*type*/) {
      std::fill_n(rows.scales<Scale>().data(), rows.scales<Scale>().size(), one.view().scales<Scale>()(0, 0));
    });
  }

  const FormatInfo& format_;
  QuantizeOptions options_;
  const Context& context_;
  DynamicMatrix of_nan_;
  DynamicMatrix of_amax_;
  float amax_ = 0;
  std::span<const float> importance_;
  const Corrector* corrector_ = nullptr;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
