// The implementation of QuantizePlan, which states the contract.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "converter.hpp"
#include "quantize_plan.hpp"
#include "static_scales.hpp"

namespace mxq::io::detail {

class SolverPlan {
 public:
  SolverPlan(const Checkpoint& model, fs::path output, const Chooser& choose, QuantizeCheckpointOptions options)
      : model_(model), output_(std::move(output)), options_(std::move(options)), ranges_(model, plan_) {
    if (is_gguf_output(output_, options_.write)) {
      plan_ = GgufPlanner({model, output_, options_, true}).plan(choose);
      list_matrices([](const Weight& weight) { return weight.name(); });
      return;
    }
    QuantizePlanner planner(model, output_, options_, true);
    planner.select(choose);
    plan_ = planner.finish();
    std::set<std::string> modules;
    for (const Weight& weight : model_.weights()) {
      if (is_module_matrix(weight.name(), weight.shape())) modules.emplace(parent_of(weight.name()));
    }
    const FusedNames fused(modules);
    list_matrices([&](const Weight& weight) { return group_of(weight, fused, planner.target()); });
  }

  [[nodiscard]] const std::vector<PlannedMatrix>& matrices() const noexcept { return matrices_; }

  float scale_of(std::size_t index, const Context& context) {
    if (index >= matrices_.size()) misuse({"the index is ", index, ", expected less than ", matrices_.size()});
    const ConversionStep& step = *steps_[index];
    if (step.format == nullptr) return 1;
    ChunkQuantizer quantizer(*step.weight, step.from.axis, *step.format, step.scale_method, nullptr, context);
    if (quantizer.needs_amax()) quantizer.start_matrix(ranges_.of(step, matrices_[index].matrix, context));
    return quantizer.matrix_scale();
  }

  void check_output() const {
    ConversionPlan plan = plan_;
    open_output(model_, output_, plan, options_.write);
  }

  [[nodiscard]] Conversion write(const Solution& solution, const Context& context) const {
    ConversionPlan plan = plan_;
    if (options_.write.activations == Activations::static_scales)
      plan.activation_scales = input_scales(layer_inputs(solution), model_.name());
    if (options_.write.kv_cache == KvCache::fp8) plan.activation_scales.merge(cache_scales(solution.cache_amax));
    std::set<std::string> unsolved;
    plan.solved = [&](const ConversionStep& step, std::size_t matrix) {
      const std::size_t index = indices_.at(place_of(step, matrix));
      const std::optional<ConstDynamicView> view = solution.matrix ? solution.matrix(index) : std::nullopt;
      if (view) {
        check_solved(matrices_[index], *view);
      } else {
        unsolved.insert(matrix_name(*step.weight, matrix));
      }
      return view;
    };
    Conversion result = run_conversion(model_, output_, std::move(plan), options_.write, options_.progress, context);
    result.uncalibrated.assign(unsolved.begin(), unsolved.end());
    return result;
  }

 private:
  void list_matrices(const std::function<std::string(const Weight&)>& group_name) {
    for (const ConversionStep& step : plan_.steps) {
      const FormatInfo* const format = step.format != nullptr ? step.format : mxq::find_format(step.spec.format);
      if (format == nullptr) continue;
      const Weight& weight = *step.weight;
      const WeightSlice& from = step.from;
      const std::string group = group_name(weight);
      for (std::size_t matrix = from.first_matrix; matrix < from.first_matrix + from.matrices; ++matrix) {
        indices_[place_of(step, matrix)] = matrices_.size();
        steps_.push_back(&step);
        matrices_.push_back({weight.name(), matrix, from.first_row, from.rows, stack_of(weight.shape(), from.axis).cols,
                             from.axis, std::string(format->name), step.format == nullptr, group});
      }
    }
  }

  static std::string group_of(const Weight& weight, const FusedNames& fused, const Target& target) {
    const std::string name = standard_name(weight.name());
    const std::string module(parent_of(name));
    const std::string experts(is_expert_stack(name, weight.shape()) ? module : experts_around(module));
    if (!experts.empty()) return target.needs_experts_alike() ? std::string(experts_module) : experts;
    return is_module_matrix(name, weight.shape()) ? fused.of(module) : name;
  }

  [[nodiscard]] std::map<std::string, LayerInput> layer_inputs(const Solution& solution) const {
    std::map<std::string, LayerInput> layers;
    for (std::size_t index = 0; index < matrices_.size(); ++index) {
      const FormatInfo& format = mxq::format_named(matrices_[index].format);
      if (!takes_static_activations(format)) continue;
      const auto found = solution.input_amax.find(index);
      const float amax = found == solution.input_amax.end() ? -1 : found->second;
      layers.emplace(parent_of(steps_[index]->spec.name), LayerInput{&format, amax});
    }
    return layers;
  }

  static void check_solved(const PlannedMatrix& planned, const ConstDynamicView& view) {
    if (view.format().name == planned.format && view.rows() == planned.rows && view.cols() == planned.cols) return;
    misuse({"weight ", quote(planned.weight), ": the solution is ", view.format().name, " ",
            Shape{view.rows(), view.cols()}, ", expected ", planned.format, " ", Shape{planned.rows, planned.cols}});
  }

  const Checkpoint& model_;
  const fs::path output_;
  const QuantizeCheckpointOptions options_;
  ConversionPlan plan_;
  MatrixRanges ranges_;
  std::vector<PlannedMatrix> matrices_;
  std::vector<const ConversionStep*> steps_;  ///< The step of each matrix.
  std::map<MatrixPlace, std::size_t> indices_;
};

}  // namespace mxq::io::detail
