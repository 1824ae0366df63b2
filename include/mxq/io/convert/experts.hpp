// Rearranges experts into the form that a loader wants: two stacks in either order of axes, or three Linear layers for
// each expert.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "architecture.hpp"
#include "step.hpp"

namespace mxq::io::detail {

/// Makes a step write its matrices transposed.
inline void transpose_output(ConversionStep& step) {
  Shape& shape = step.spec.shape;
  std::swap(shape[shape.size() - 2], shape.back());
  step.spec.axis = other_axis(step.spec.axis);
}

inline std::string expert_layer_name(std::string_view experts, std::size_t expert, std::string_view layer) {
  return join({experts, ".", expert, ".", layer});
}

/// Splits a step for a whole stack into one step for each Linear layer in it. `step` must read along the K axis. Each
/// new step still writes to its place in the stack. In gate_up_proj, the gate's rows come first.
inline std::vector<ConversionStep> split_experts(const ConversionStep& step) {
  const bool is_down = is_down_stack(step.spec.name);
  const std::string experts(parent_of(standard_name(step.spec.name)));
  const std::size_t rows = step.from.rows / (is_down ? 1 : 2);
  std::vector<ConversionStep> steps;
  for (std::size_t expert = 0; expert < step.from.matrices; ++expert) {
    for (std::size_t part = 0; part < (is_down ? 1 : 2); ++part) {
      ConversionStep& one = steps.emplace_back(step);
      one.from = {step.from.axis, expert, 1, part * rows, rows};
      one.to_matrix = expert;
      one.to_row = part * rows;
      one.layer = expert_layer_name(experts, expert, is_down ? down_stack : expert_layers[part]);
    }
  }
  return steps;
}

/// Makes a step from split_experts write a weight of its own, instead of a part of the stack.
inline void write_as_own_layer(ConversionStep& step) {
  const std::size_t cols = stack_of(step.weight->shape(), step.from.axis).cols;
  step.spec = {join({step.layer, module_weight}), {step.from.rows, cols}, step.spec.format};
  step.to_matrix = step.to_row = 0;
}

/// Makes the steps for one module's expert layers write two stacks instead. Does nothing unless every expert has all
/// three layers, with matching shapes.
inline void stack_experts(std::string_view experts, const std::map<std::string, ConversionStep*>& layers, Axis k_axis) {
  const std::size_t count = layers.size() / std::size(expert_layers);
  std::vector<ConversionStep*> ordered;
  for (std::size_t expert = 0; expert < count; ++expert) {
    for (const std::string_view layer : expert_layers) {
      const auto found = layers.find(join({expert_layer_name(experts, expert, layer), module_weight}));
      if (found == layers.end() || found->second->spec.shape.size() != 2) return;
      ordered.push_back(found->second);
    }
  }
  if (ordered.size() != layers.size()) return;
  const WeightSpec gate = ordered[0]->spec;
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    const Shape expected = index % 3 == 2 ? Shape{gate.shape[1], gate.shape[0]} : gate.shape;
    if (ordered[index]->spec.shape != expected || ordered[index]->from.axis != Axis::last || expected[0] == 0) return;
  }
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    ConversionStep& step = *ordered[index];
    const bool is_down = index % 3 == 2;
    const Shape shape = {count, step.spec.shape[0] * (is_down ? 1 : 2), step.spec.shape[1]};
    step.to_matrix = index / 3;
    step.to_row = index % 3 == 1 ? step.spec.shape[0] : 0;
    step.spec = {join({experts, ".", is_down ? down_stack : gate_up_stack}), shape, gate.format};
    if (k_axis != Axis::last) transpose_output(step);
  }
}

/// Transposes or stacks the experts of an unquantized output, as the model's loaders expect them.
inline void arrange_plain_experts(std::vector<ConversionStep>& steps, const Architecture& architecture) {
  const Axis wanted = architecture.has(ModelTrait::experts_in_out) ? Axis::second_last : Axis::last;
  const bool wants_stacks = architecture.has(ModelTrait::stacks_plain_experts);
  std::map<std::string, std::map<std::string, ConversionStep*>> layers_by_experts;
  for (ConversionStep& step : steps) {
    const Weight& weight = *step.weight;
    if (!find_dtype(step.spec.format) || !io::is_value_type(*find_dtype(step.spec.format))) continue;
    if (wanted != Axis::last && is_standard_stack(weight.name(), weight.shape()) &&
        architecture.reduction_axis(weight) != wanted)
      transpose_output(step);
    const std::string_view experts = experts_around(parent_of(weight.name()));
    if (wants_stacks && !experts.empty()) layers_by_experts[std::string(experts)][weight.name()] = &step;
  }
  for (const auto& [experts, layers] : layers_by_experts) stack_experts(experts, layers, wanted);
}

}  // namespace mxq::io::detail
