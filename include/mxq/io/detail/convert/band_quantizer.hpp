// Quantizes bands to the bytes that their whole matrix would give.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "../conventions/compressed_tensors.hpp"
#include "bands.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// It knows no kind of scale. What a whole matrix's amax gives, it learns from a matrix of that one value.
class BandQuantizer {
 public:
  BandQuantizer(const FormatInfo& format, ScaleRule rule, const Context& context)
      : format_(format),
        rule_(rule),
        context_(context),
        of_nan_(scales_of(mxq::detail::float_of(mxq::detail::quiet_nan_bits))) {}

  [[nodiscard]] const FormatInfo& format() const noexcept { return format_; }

  /// Whether a scale depends on all of a matrix. Each must then be started.
  [[nodiscard]] bool needs_amax() const noexcept { return format_.has_global_scale || format_.is_per_tensor(); }

  void start_matrix(float amax) {
    amax_ = amax;
    of_amax_ = scales_of(amax);
  }

  /// The result lies in `scratch`.
  StoredRows quantize(const BandValues& values, Axis axis, RowScratch& scratch) const {
    const float global_scale = of_amax_.view().global_scale();
    return values.along(axis, [&](auto source) -> StoredRows {
      const DynamicView rows = reserve_rows(scratch, format_, source.rows(), source.cols(), global_scale);
      // A NaN global scale cannot be supplied; it makes every block's scale NaN.
      if (format_.is_per_tensor() || mxq::detail::is_nan(global_scale)) {
        copy_scale(of_amax_, rows);
        mxq::quantize_with_scales_into(source, rows, {}, context_);
      } else {
        QuantizeOptions options{rule_};
        if (format_.has_global_scale) options.global_scale = global_scale;
        mxq::quantize_into(source, rows, options, context_);
      }
      return {rows, global_reciprocal_for(format_, amax_, global_scale)};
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
    mxq::choose_scales_into(mxq::view(&value, 1, 1), one, {rule_}, context_);
    return one;
  }

  /// Gives every block of `rows`, whose scales are dense, the scale of `one`.
  void copy_scale(const DynamicMatrix& one, const DynamicView& rows) const {
    mxq::detail::visit_scale_type(format_, [&]<class Scale>(Scale /*type*/) {
      std::fill_n(rows.scales<Scale>().data(), rows.scales<Scale>().size(), one.view().scales<Scale>()(0, 0));
    });
  }

  const FormatInfo& format_;
  ScaleRule rule_;
  const Context& context_;
  DynamicMatrix of_nan_;
  DynamicMatrix of_amax_;
  float amax_ = 0;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
