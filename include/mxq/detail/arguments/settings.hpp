// The one form in which quantize options reach the checks, the reference, the engine and CUDA.
#pragma once

#include <optional>

#include "../../options.hpp"
#include "grid.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Not std::optional's, which moves a float: the linker could take that from an object built for a CPU with AVX.
inline float value_or(const std::optional<float>& value, float otherwise) noexcept {
  return value.has_value() ? *value : otherwise;
}

/// Each public struct of options is taken apart by a structured binding and put together again by this constructor. So
/// a field that is added to one of them, and is not passed on by all, does not compile.
struct QuantizeSettings {
  QuantizeSettings(ScaleRule given_rule, const std::optional<float>& given_scale, const Grid& given_scales,
                   const std::optional<float>& given_global_scale) noexcept
      : scale_rule(given_rule), scale(given_scale), scales(given_scales), global_scale(given_global_scale) {}

  ScaleRule scale_rule;
  std::optional<float> scale;
  Grid scales;  ///< Floats, in the memory of the call's matrices.
  std::optional<float> global_scale;

  [[nodiscard]] bool has_scales() const noexcept {
    return scales.data != nullptr || scales.rows != 0 || scales.cols != 0;
  }

  /// Whether the caller, and not amax, decides the format's float scales.
  [[nodiscard]] bool supplies_scale() const noexcept {
    return scale.has_value() || global_scale.has_value() || has_scales();
  }

  /// The supplied scale of block (row, col) of a float-scaled format.
  [[nodiscard]] float supplied_scale(std::size_t row, std::size_t col) const noexcept {
    return scale.has_value() ? *scale : *reinterpret_cast<const float*>(scales.at(row, col));
  }
};

inline QuantizeSettings settings_of(const QuantizeOptions& options) noexcept {
  const auto& [scale_rule, scale, scales, global_scale] = options;
  return {scale_rule, scale, detail::grid_of(scales), global_scale};
}

}  // namespace mxq::detail::inline MXQ_ABI
