// Opens the statistics of a model's activations, with which quantize_checkpoint and measure_checkpoint calibrate
// (GPTQ). Needs Eigen 3.4 or later.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>

#include "../calibrated.hpp"
#include "convert.hpp"
#include "convert/hessian.hpp"

namespace mxq::io {
namespace detail {

/// With few tokens per column, a Hessian's off-diagonal entries are mostly noise. So the damping grows with K / tokens.
inline float damping_for(const InputHessian& input) noexcept {
  const float scarcity = static_cast<float>(input.tensor.shape()[0]) / static_cast<float>(input.tokens);
  return std::clamp(scarcity, FactorOptions{}.damping, 1.0F);
}

inline GptqQuantizer make_gptq_quantizer(const InputHessian& input, const FormatInfo& format, const Context& context) {
  const auto factored = std::make_shared<const FactoredHessian>(
      input.tensor.matrix<float>(), format, FactorOptions{input.tensor.name(), damping_for(input)}, context);
  return [factored](const ChunkValues& values, Axis axis, std::size_t first, const DynamicView& rows,
                    const QuantizeOptions& options, const Context& threads) {
    values.along(axis, [&](auto weights) {
      mxq::quantize_calibrated_into(weights.slice_rows(first, rows.rows()), rows, *factored,
                                    {{}, options.global_scale, options.scale}, threads);
    });
  };
}

}  // namespace detail

/// Maps a file that `mxq calibrate` or llama-imatrix wrote. Throws Error if it is anything else.
[[nodiscard]] inline Calibration open_calibration(const std::filesystem::path& path) {
  return detail::read_calibration(path, &detail::make_gptq_quantizer);
}

}  // namespace mxq::io
