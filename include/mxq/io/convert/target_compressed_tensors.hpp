// The planning rules of compressed-tensors, which stores the matrices of Linear layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../models/fused_layers.hpp"
#include "experts.hpp"
#include "loader_faults.hpp"
#include "separate_grids.hpp"
#include "target.hpp"

namespace mxq::io::detail {

class CompressedTensorsTarget final : public LoaderTarget {
 public:
  using LoaderTarget::LoaderTarget;

  void check_request() const override {
    LoaderTarget::check_request();
    const std::string_view type = type_with(request_.architecture.config(), ModelTrait::conv1d);
    if (type.empty()) return;
    fail(request_.model.name(), {"a ", type, " model has no Linear layers for compressed-tensors to load; ",
                                 "use Convention::mxq, with or without Store::fake"});
  }

  [[nodiscard]] std::string layer_fault(const Weight& weight, const Choice& choice) const override {
    const Architecture& architecture = request_.architecture;
    if (!weight.is_quantized() && choice.sensitive == Sensitive::leave && architecture.is_in_tower(weight.name()))
      return std::string(tower_kinds[0].name);
    return is_module_matrix(weight.name(), weight.shape()) ? architecture.why_not_linear(weight) : "";
  }

  /// A stack of experts becomes one Linear layer for each expert and projection, if the model's loaders want that.
  [[nodiscard]] std::vector<ConversionStep> steps_for(const Weight& weight, std::string_view format,
                                                      Axis axis) const override {
    const ConversionStep whole = written_as(weight, format, axis);
    if (!splits_stack(weight, axis)) return {whole};
    std::vector<ConversionStep> steps = split_experts(whole);
    for (ConversionStep& step : steps) write_as_own_layer(step);
    return steps;
  }

  /// gate_up_proj is split in the middle, which may lie inside a tile.
  [[nodiscard]] bool cuts_tiles(const Weight& weight) const override {
    if (!splits_stack(weight, weight.axis()) || is_down_stack(weight.name())) return false;
    const std::size_t half = stack_of(weight.shape(), weight.axis()).rows / 2;
    return half % tile_rows(*stored_of(weight).format, half) != 0;
  }

  [[nodiscard]] bool needs_experts_alike() const override { return request_.options.loader != Loader::vllm; }

  /// A server keeps one matrix-wide scale for the layers that it fuses, such as q_proj, k_proj and v_proj. If their
  /// scales differ, it decodes NVFP4 layers with the wrong global scale, and under quantized activations it rounds
  /// fp8_tensor layers a second time. So these layers are given one scale.
  void reconcile(ConversionPlan& plan) const override {
    plan.stores_only_reciprocal = true;
    for (const char* const name : {"nvfp4", "fp8_tensor"}) {
      const FormatInfo& format = mxq::format_named(name);
      std::set<std::string> requantized;
      for (const FusedSteps& fused : fused_steps(plan, format)) {
        if (!already_share_scale(plan, fused.steps)) share_scale(plan, fused, format, requantized);
      }
      list_as_converted(plan.result, requantized);
    }
  }

  void check_loaders(ConversionPlan& plan) const override {
    const LayerFormats layers(specs_of(plan.steps));
    if (!layers.plain_stack.empty()) {
      const bool is_gpt_oss = request_.architecture.has(ModelTrait::gpt_oss);
      plan.result.warnings.push_back(join({"experts such as ", quote(layers.plain_stack), " stay unquantized; ",
                                           is_gpt_oss ? "Convention::gpt_oss" : "Convention::mxq", " quantizes them"}));
    }
    LoaderFaults faults;
    add_vllm_faults(layers, request_.options.write.activations, faults);
    add_transformers_faults(layers, request_.architecture, faults);
    warn_or_refuse(faults, request_.options.loader, request_.model.name(), plan.result.warnings);
  }

 private:
  /// The layers that a server fuses into the layer `name`, as indices of a plan's steps.
  struct FusedSteps {
    std::string name;
    std::vector<std::size_t> steps = {};
  };

  [[nodiscard]] bool splits_stack(const Weight& weight, Axis axis) const {
    return is_named_stack(weight.name(), weight.shape()) && weight.size() != 0 &&
           request_.architecture.has(ModelTrait::splits_experts) && axis == default_axis(weight) &&
           (is_down_stack(weight.name()) || stack_of(weight.shape(), axis).rows % 2 == 0);
  }

  /// The groups of two or more steps that write fused layers in `format`.
  [[nodiscard]] std::vector<FusedSteps> fused_steps(const ConversionPlan& plan, const FormatInfo& format) const {
    // With unquantized activations, a server applies each fp8_tensor layer's own scale, so repacked codes can stay.
    const bool skips_repacked =
        format.is_per_tensor() && request_.options.write.activations == Activations::unquantized;
    std::set<std::string> modules;
    std::map<std::string, std::size_t> step_of;  // By module.
    for (std::size_t index = 0; index < plan.steps.size(); ++index) {
      const WeightSpec& spec = plan.steps[index].spec;
      if (!is_module_matrix(spec.name, spec.shape)) continue;
      modules.emplace(parent_of(spec.name));
      if (skips_repacked && plan.steps[index].format == nullptr) continue;
      if (spec.format == format.name && extent_product(spec.shape) != 0) step_of.emplace(parent_of(spec.name), index);
    }
    std::vector<FusedSteps> groups;
    for (const FusedLayer& layer : fused_layers(std::move(modules))) {
      FusedSteps group{layer.name};
      for (const std::string& module : layer.modules) {
        if (const auto found = step_of.find(module); found != step_of.end()) group.steps.push_back(found->second);
      }
      if (group.steps.size() >= 2) groups.push_back(std::move(group));
    }
    return groups;
  }

  /// The matrix-wide scale of a step that keeps its codes, as compressed-tensors stores it.
  static std::uint32_t stored_scale_bits(const ConversionStep& step) {
    const StoredWeight& stored = stored_of(*step.weight);
    if (stored.format->has_global_scale)
      return mxq::detail::bits_of(global_scale_of(stored, step.from.first_matrix).reciprocal);
    const Tensor& scales = stored.tensors[stored.roles.scales];
    return mxq::detail::bits_of(scale_at(scales, scales.size() == 1 ? 0 : step.from.first_matrix));
  }

  /// Whether all these steps keep their codes, under equal scales.
  static bool already_share_scale(const ConversionPlan& plan, const std::vector<std::size_t>& steps) {
    return std::ranges::all_of(steps, [&](std::size_t index) {
      const ConversionStep& step = plan.steps[index];
      return step.format == nullptr && stored_scale_bits(step) == stored_scale_bits(plan.steps[steps[0]]);
    });
  }

  /// Makes the steps quantize under their joint amax. Adds to `requantized` the weights that lose their codes by that.
  void share_scale(ConversionPlan& plan, const FusedSteps& fused, const FormatInfo& format,
                   std::set<std::string>& requantized) const {
    const bool may_round = request_.options.requantize == Requantize::allow;
    if (format.has_global_scale && !may_round && plan.avoidable_loss.empty() &&
        have_separate_grids(plan.steps, fused.steps)) {
      plan.avoidable_loss =
          join({"the layers that servers fuse into ", quote(fused.name), " are nvfp4 values under ",
                "different global scales, and sharing one rounds them again; use Requantize::allow to accept that"});
      plan.result.warnings.push_back(plan.avoidable_loss);
    }
    // A scale search derives another global scale from the same amax, so either all members search or none does.
    const auto searches = [&](std::size_t index) { return plan.steps[index].scale_method.search != ScaleSearch::none; };
    const bool all_search =
        format.takes_scale_search() && (request_.is_calibrated() || std::ranges::any_of(fused.steps, searches));
    for (const std::size_t index : fused.steps) {
      ConversionStep& step = plan.steps[index];
      if (step.format == nullptr) {
        request_.require_requantize({"weight ", quote(step.weight->name()),
                                     format.has_global_scale ? " must share its global scale" : " must share its scale",
                                     " with the other layers that servers fuse into ", quote(fused.name),
                                     ", and quantizing it again"});
        requantized.insert(step.weight->name());
      }
      if (all_search)
        step.scale_method = {.search = ScaleSearch::squared_error, .is_calibrated = request_.is_calibrated()};
      step.format = &format;
      step.shares_scale_with = fused.steps;
    }
  }

  /// Moves `names` from the lists of repacked and left weights to the list of converted ones.
  static void list_as_converted(Conversion& result, const std::set<std::string>& names) {
    const auto is_moved = [&](const std::string& name) { return names.contains(name); };
    std::erase_if(result.repacked, is_moved);
    for (auto& [reason, left] : result.left) std::erase_if(left, is_moved);
    std::erase_if(result.left, [](const auto& entry) { return entry.second.empty(); });
    result.converted.insert(result.converted.end(), names.begin(), names.end());
  }
};

}  // namespace mxq::io::detail
