// What a conversion does with one weight, or with a part of one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "chunk_quantizer.hpp"
#include "conversion.hpp"

namespace mxq::io::detail {

/// A step reads the slice `from` of `weight`, quantizes it to `format` unless that is null, and writes it to `spec`,
/// starting at `to_matrix` and `to_row`. Rows run along `from.axis` in the weight and along `spec.axis` in the output,
/// so the matrices are transposed if those differ. Several steps may fill one spec.
struct ConversionStep {
  const Weight* weight;
  WeightSlice from;
  WeightSpec spec;
  std::size_t to_matrix = 0;
  std::size_t to_row = 0;
  const FormatInfo* format = nullptr;
  ScaleMethod scale_method = {};
  /// For a step from split_experts, the name of the expert's Linear layer.
  std::string layer = {};
  /// The indices of the steps whose joint amax gives this step's matrix-wide scale. If empty, its own amax does.
  std::vector<std::size_t> shares_scale_with = {};

  /// Whether the output has the weight under the same name, in the same format, and along the same axis.
  [[nodiscard]] bool changes_nothing() const noexcept {
    return format == nullptr && spec.format == weight->format() && spec.name == weight->name() &&
           spec.axis == from.axis;
  }

  [[nodiscard]] std::size_t values() const noexcept {
    return from.matrices * from.rows * stack_of(weight->shape(), from.axis).cols;
  }
};

/// A weight, one of its matrices, and the first of some rows.
using MatrixPlace = std::tuple<const Weight*, std::size_t, std::size_t>;

inline MatrixPlace place_of(const ConversionStep& step, std::size_t matrix) noexcept {
  return {step.weight, matrix, step.from.first_row};
}

struct ConversionPlan {
  std::vector<ConversionStep> steps;
  Conversion result;
  Calibration calibration = {};
  /// In a GGUF output, a step that changes nothing copies the tensors of its weight, whatever they hold.
  bool is_gguf = false;
  /// Whether the convention stores only the reciprocal of NVFP4's global scale. Store::fake then decodes with the
  /// reciprocal of that, as a reader of the quantized output would.
  bool stores_only_reciprocal = false;
  /// Says that the convention rounds weights which are exact in their format, or is "".
  std::string avoidable_loss = {};
  /// If set, returns the codes and scales for one matrix of a step, or nothing if the converter is to quantize it.
  std::function<std::optional<ConstDynamicView>(const ConversionStep& step, std::size_t matrix)> solved = {};
  /// Scales of activations to write, by the name of their tensor.
  std::map<std::string, float> activation_scales = {};
  /// What MatrixRanges has found so far.
  std::map<MatrixPlace, MatrixRange> ranges = {};
};

/// Returns a step that writes the whole weight as `format`, which is a named format or a dtype.
inline ConversionStep written_as(const Weight& weight, std::string_view format, Axis axis) {
  return {&weight, whole_weight(weight, axis), {weight.name(), weight.shape(), std::string(format), axis}};
}

inline ConversionStep unchanged(const Weight& weight) { return written_as(weight, weight.format(), weight.axis()); }

inline ConversionStep dequantized(const Weight& weight, DType dtype) {
  return written_as(weight, io::dtype_name(dtype), weight.axis());
}

/// Returns the weights that `steps` write, each once.
inline std::vector<WeightSpec> specs_of(const std::vector<ConversionStep>& steps) {
  std::vector<WeightSpec> specs;
  for (const ConversionStep& step : steps) {
    if (step.to_matrix == 0 && step.to_row == 0) specs.push_back(step.spec);
  }
  return specs;
}

/// Gives `plan` its calibration, and lists the matrices that have no Hessian. Fails if no matrix has one.
inline void attach_calibration(ConversionPlan& plan, Calibration calibration) {
  plan.calibration = std::move(calibration);
  bool is_used = false;
  for (const ConversionStep& step : plan.steps) {
    if (step.format == nullptr) continue;
    const WeightSlice& from = step.from;
    for (std::size_t matrix = from.first_matrix; matrix < from.first_matrix + from.matrices; ++matrix) {
      const std::vector<RowGroup> groups =
          usable_groups(*plan.calibration, *step.weight, matrix, from.axis, *step.format);
      is_used = is_used || std::ranges::any_of(groups, has_input);
      if (from.first_row == 0 && !std::ranges::all_of(groups, has_input))
        plan.result.uncalibrated.push_back(matrix_name(*step.weight, matrix));
    }
  }
  if (is_used) return;
  fail(plan.calibration->name, {"has nothing for the weights that are to be quantized, along their axis. ",
                                "Diagonals serve only MX formats and nvfp4"});
}

}  // namespace mxq::io::detail
