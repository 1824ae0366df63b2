// Chooses the convention of a quantized model when the user names none.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include "quantize_plan.hpp"

namespace mxq::io::detail {

/// The weights that a plan stores in a quantized format.
inline std::set<std::string> quantized_in(const ConversionPlan& plan) {
  std::set<std::string> names;
  for (const ConversionStep& step : plan.steps) {
    if (mxq::find_format(step.spec.format) != nullptr) names.insert(step.weight->name());
  }
  return names;
}

/// Returns why `plan` leaves one of the `wanted` weights unquantized, or "". The encoders of a multimodal model do not
/// count, because they are left only where the chooser allows that.
inline std::string shortfall_of(const ConversionPlan& plan, const std::set<std::string>& wanted) {
  const std::set<std::string> stored = quantized_in(plan);
  for (const auto& [reason, names] : plan.result.left) {
    for (const std::string& name : names) {
      if (reason != tower_kinds[0].name && wanted.contains(name) && !stored.contains(name))
        return join({quote(name), " would stay unquantized: ", reason});
    }
  }
  return {};
}

/// Returns why the convention in `options` is unsuitable, or "".
inline std::string fault_of_convention(const Checkpoint& model, const fs::path& output, const Chooser& choose,
                                       const QuantizeCheckpointOptions& options, const std::set<std::string>& wanted) {
  const auto shortfall = [&] {
    QuantizePlanner planner(model, output, options);
    const std::string lack = shortfall_of(planner.select(choose), wanted);
    return lack.empty() ? planner.finish().avoidable_loss : lack;  // finish fails if a loader would load it wrongly.
  };
#if MXQ_EXCEPTIONS
  try {
    return shortfall();
  } catch (const Error& refusal) {
    const std::string_view text = refusal.what();
    return std::string(text.substr(std::min(text.size(), io::printable(model.name() + ": ").size())));
  }
#else
  return shortfall();
#endif
}

inline ConventionChoice choose_convention(const Checkpoint& model, const fs::path& output, const Chooser& choose,
                                          QuantizeCheckpointOptions options) {
  if (has_ending(output, gguf_ending)) return {Convention::gguf};
  // Store::fake must choose the same convention as the quantized output, and a calibration changes no weight's format,
  // so both options are dropped.
  const QuantizeCheckpointOptions own{.requantize = options.requantize};
  options = {.write = options.write, .requantize = options.requantize, .loader = options.loader};
  if (!declarations_of(options.write).empty()) return {Convention::compressed_tensors};
  const Architecture architecture(model);
  if (options.loader == Loader::any) {
    if (is_single_file(output, options.write)) return {Convention::mxq, "they need a folder with a config.json"};
    if (!architecture.is_known()) return {Convention::mxq, "the model has no config.json with a model_type"};
  }
  const std::set<std::string> wanted = quantized_in(plan_quantizing(model, output, choose, own));
  const auto fault_of = [&](Convention convention) {
    options.write.convention = convention;
    return fault_of_convention(model, output, choose, options, wanted);
  };
  if (architecture.has(ModelTrait::gpt_oss) && fault_of(Convention::gpt_oss).empty()) return {Convention::gpt_oss};
  // If the user names a loader, falling back to mxq's own convention would be of no use.
  const std::string fault = options.loader == Loader::any ? fault_of(Convention::compressed_tensors) : "";
  return {fault.empty() ? Convention::compressed_tensors : Convention::mxq, fault};
}

}  // namespace mxq::io::detail
