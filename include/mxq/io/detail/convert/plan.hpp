// Decides what becomes of each weight of a checkpoint, before anything is written.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "../../conversion.hpp"
#include "../models/knowledge.hpp"
#include "../writing/weight_writer.hpp"
#include "callbacks.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// A weight and what it is written as. It passes through `format`, if there is one.
struct Step {
  const Weight* weight;
  WeightSpec spec;
  const FormatInfo* format = nullptr;
  ScaleRule scale_rule = ScaleRule::floor;
};

struct ConversionPlan {
  std::vector<Step> steps;
  Conversion result;
};

inline Step unchanged(const Weight& weight) {
  return {&weight, {weight.name(), weight.shape(), std::string(weight.format()), weight.axis()}};
}

inline Step dequantized(const Weight& weight, DType dtype) {
  return {&weight, {weight.name(), weight.shape(), std::string(io::dtype_name(dtype)), weight.axis()}};
}

inline ConversionPlan plan_dequantizing(const Checkpoint& model, DType dtype) {
  if (!io::is_value_type(dtype)) misuse({"dtype is ", io::dtype_name(dtype), ", expected F16, BF16, F32 or F64"});
  ConversionPlan plan;
  for (const Weight& weight : model.weights()) {
    plan.steps.push_back(weight.is_quantized() ? dequantized(weight, dtype) : unchanged(weight));
    (weight.is_quantized() ? plan.result.converted : plan.result.left["not quantized"]).push_back(weight.name());
  }
  return plan;
}

class QuantizePlanner {
 public:
  QuantizePlanner(const Checkpoint& model, const QuantizeCheckpointOptions& options)
      : model_(model), options_(options), rules_(writing_rules(options.write.convention)) {}

  ConversionPlan plan(const fs::path& output, const Chooser& choose) && {
    if (rules_.is_for_linear_layers) check_linear_layers(output);
    for (const Weight& weight : model_.weights()) {
      const Choice choice = ask(choose, weight);
      plan_.steps.push_back(weight.is_quantized() ? plan_quantized(weight, choice) : plan_plain(weight, choice));
    }
    if (plan_.result.converted.empty() && plan_.result.repacked.empty())
      fail_for_lack_of_weights(model_.name(), plan_.result.left);
    if (rules_.is_for_linear_layers && !is_fake()) check_one_format();
    return std::move(plan_);
  }

 private:
  [[nodiscard]] bool is_fake() const noexcept { return options_.store == Store::fake; }

  static WeightSpec target(const Weight& weight, const Choice& choice) {
    return {weight.name(), weight.shape(), choice.format, choice.axis};
  }

  void check_linear_layers(const fs::path& output) const {
    const std::string_view convention = io::convention_name(options_.write.convention);
    if (!is_fake() && names_single_file(output)) {
      misuse({"the output is one file, but ", convention, " needs a config.json; expected a folder"});
    }
    const Json config = model_.config();
    if (!has_no_linear_layers(config)) return;
    fail(model_.name(), {"a ", model_type(config), " model has no Linear layers for ", convention,
                         " to load; use --axis -2 with --layout mxq or --fake"});
  }

  /// The writer refuses a chooser's mix of formats. This is about one that the model brings along.
  void check_one_format() const {
    const auto& chosen = plan_.result.converted.empty() ? plan_.result.repacked : plan_.result.converted;
    const auto is_first_chosen = [&](const Step& step) { return step.spec.name == chosen.front(); };
    const std::string& format = std::ranges::find_if(plan_.steps, is_first_chosen)->spec.format;
    for (const Step& step : plan_.steps) {
      if (step.format != nullptr || !step.weight->is_quantized() || step.spec.format == format) continue;
      fail(model_.name(), {"weight ", quote(step.spec.name), " is already ", step.spec.format,
                           ", but this layout takes one format for the whole model"});
    }
  }

  Step quantize(const Weight& weight, const Choice& choice, DType original) {
    plan_.result.converted.push_back(weight.name());
    Step step{&weight, target(weight, choice), &mxq::format_named(choice.format), choice.scale_rule};
    if (is_fake()) step.spec.format = io::dtype_name(original);
    return step;
  }

  Step plan_plain(const Weight& weight, const Choice& choice) {
    std::string reason = choice.format.empty() ? choice.reason : storage_fault(rules_, target(weight, choice));
    if (reason.empty() && rules_.is_for_linear_layers && is_embedding(weight.name())) reason = only_linear_layers;
    if (reason.empty()) return quantize(weight, choice, weight.tensor().dtype());
    plan_.result.left[reason].push_back(weight.name());
    return unchanged(weight);
  }

  Step plan_quantized(const Weight& weight, const Choice& choice) {
    const bool is_chosen = !choice.format.empty();
    const bool turns = is_chosen && weight.axis() != choice.axis;
    const bool changes = turns || (is_chosen && weight.format() != choice.format);
    const std::string subject =
        join({"weight ", quote(weight.name()), " is already ", weight.format(), turns ? " along the other axis" : ""});
    if (changes && options_.requantize == Requantize::refuse) {
      fail(model_.name(), {subject, ", and quantizing it again to ", choice.format,
                           " loses precision; pass --requantize (Requantize::allow) to allow it, or --exclude it"});
    }
    const std::string fault = storage_fault(rules_, changes ? target(weight, choice) : unchanged(weight).spec);
    if (!fault.empty() && !is_fake()) fail(model_.name(), {subject, ", but ", fault});

    if (changes) return quantize(weight, choice, DType::f32);
    (is_chosen ? plan_.result.repacked : plan_.result.left[choice.reason]).push_back(weight.name());
    return is_fake() ? dequantized(weight, DType::f32) : unchanged(weight);
  }

  const Checkpoint& model_;
  const QuantizeCheckpointOptions& options_;
  const WritingRules& rules_;
  ConversionPlan plan_;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
