// The planning rules of the gpt-oss convention, which stores stacks of experts in MXFP4 and nothing else.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "experts.hpp"
#include "loader_faults.hpp"
#include "target.hpp"

namespace mxq::io::detail {

class GptOssTarget final : public LoaderTarget {
 public:
  using LoaderTarget::LoaderTarget;

  void check_request() const override {
    LoaderTarget::check_request();
    const Architecture& architecture = request_.architecture;
    if (!architecture.is_known() || architecture.has(ModelTrait::gpt_oss)) return;
    fail(request_.model.name(), {"is a ", quote(model_type(architecture.config())),
                                 " model, and loaders take the gpt-oss layout only for gpt_oss"});
  }

  /// An unquantized gpt-oss model has its experts as [experts, in, out], even if no config says that it is gpt-oss.
  [[nodiscard]] Axis default_axis(const Weight& weight) const override {
    if (!is_standard_stack(weight.name(), weight.shape())) return Target::default_axis(weight);
    return request_.architecture.stack_axis(weight, Axis::second_last);
  }

  /// The quantized experts are [experts, out, in], so that their blocks run along the last axis.
  [[nodiscard]] std::vector<ConversionStep> steps_for(const Weight& weight, std::string_view format,
                                                      Axis axis) const override {
    ConversionStep step = written_as(weight, format, axis);
    if (axis != Axis::last && axis == default_axis(weight)) transpose_output(step);
    return {step};
  }

  [[nodiscard]] bool stores_only_experts() const override { return true; }

  /// The two stacks of a module must both be quantized, or neither.
  void reconcile(ConversionPlan& plan) const override {
    std::map<std::string_view, bool> is_quantized;  // By module.
    for (const ConversionStep& step : plan.steps) {
      if (!is_standard_stack(step.spec.name, step.spec.shape)) continue;
      const bool is_mxfp4 = step.spec.format == MXFP4::name;
      if (is_quantized.try_emplace(parent_of(step.spec.name), is_mxfp4).first->second == is_mxfp4) continue;
      fail(request_.model.name(), {"only one stack of ", quote(parent_of(step.spec.name)),
                                   " is selected, but gpt-oss's loaders need both or neither"});
    }
  }

  void check_loaders(ConversionPlan& plan) const override {
    const LayerFormats layers(specs_of(plan.steps));
    if (layers.plain_stack.empty()) return;
    const LoaderFault fault{
        Loader::vllm, true,
        join({"vLLM takes all experts for MXFP4, but ", quote(layers.plain_stack), " is not; select all"})};
    warn_or_refuse({fault}, request_.options.loader, request_.model.name(), plan.result.warnings);
  }
};

}  // namespace mxq::io::detail
