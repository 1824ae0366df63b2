// Measures the values of one checkpoint against those of another.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "callbacks.hpp"
#include "experts.hpp"

namespace mxq::io::detail {

/// A weight, or one expert's layer in a stack. Its rows run along the K axis in both checkpoints.
struct ComparedPart {
  const Weight* weight;
  WeightSlice slice;

  [[nodiscard]] std::size_t cols() const noexcept { return stack_of(weight->shape(), slice.axis).cols; }
  [[nodiscard]] std::size_t values() const noexcept { return slice.matrices * slice.rows * cols(); }
  [[nodiscard]] Shape shape() const { return values() == weight->size() ? weight->shape() : Shape{slice.rows, cols()}; }
};

/// Returns the parts of `model` by name. Conventions transpose stacks of experts and split them into layers, so a stack
/// is split here too if `other` has it as layers.
inline std::map<std::string, ComparedPart> parts_to_compare(const Checkpoint& model, const Checkpoint& other) {
  require_understood(model);
  const Architecture architecture(model);
  std::map<std::string, ComparedPart> parts;
  for (const Weight& weight : model.weights()) {
    const bool is_stack = is_named_stack(weight.name(), weight.shape());
    const Axis axis = is_stack ? architecture.stack_axis(weight, architecture.reduction_axis(weight)) : Axis::last;
    const ConversionStep all = written_as(weight, weight.format(), axis);
    const std::string first_layer =
        join({expert_layer_name(parent_of(standard_name(weight.name())), 0, down_stack), module_weight});
    if (is_stack && other.find(weight.name()) == nullptr && other.find(first_layer) != nullptr) {
      for (const ConversionStep& one : split_experts(all))
        parts.emplace(join({one.layer, module_weight}), ComparedPart{&weight, one.from});
    } else {
      // Only one of the models may have transformers' name for a stack.
      const bool keeps_name = other.find(standard_name(weight.name())) == nullptr;
      parts.emplace(keeps_name ? weight.name() : standard_name(weight.name()), ComparedPart{&weight, all.from});
    }
  }
  return parts;
}

/// Returns why the two parts cannot be compared, or "".
inline std::string comparison_fault(const ComparedPart& a, const ComparedPart& b) {
  const bool may_be_transposed = is_standard_stack(a.weight->name(), a.shape());
  if (may_be_transposed ? a.slice.rows != b.slice.rows || a.cols() != b.cols() || a.values() != b.values()
                        : a.shape() != b.shape()) {
    return "of another shape";
  }
  if (!has_values(*a.weight) || !has_values(*b.weight)) return "not floats that mxq decodes";
  return a.values() == 0 ? "empty" : "";
}

inline void add_errors(const float* original, const float* found, std::size_t count, ErrorStats& stats) noexcept {
  ErrorStats chunk_stats{.count = count};
  for (std::size_t i = 0; i < count; ++i) {
    if (!mxq::detail::is_finite(original[i]) || !mxq::detail::is_finite(found[i])) {
      ++chunk_stats.non_finite;
      continue;
    }
    const double error = double{found[i]} - original[i];
    chunk_stats.squares += double{original[i]} * original[i];
    chunk_stats.squared_error += error * error;
    chunk_stats.max_error = std::max(chunk_stats.max_error, std::abs(error));
    chunk_stats.flushed += static_cast<std::uint64_t>((found[i] == 0) & (original[i] != 0));
  }
  stats += chunk_stats;
}

inline ErrorStats compare_parts(const ComparedPart& a, const ComparedPart& b, Progress& progress,
                                const Context& context) {
  WeightReader reader_a(*a.weight, context);
  WeightReader reader_b(*b.weight, context);
  ScratchMemory memory[2];
  const auto floats = [](WeightReader& reader, const Chunk& chunk, Axis axis, ScratchMemory& scratch) {
    return reinterpret_cast<const float*>(
        recast(reader.values(chunk, axis), DType::f32, axis != Axis::last, scratch).data);
  };
  ErrorStats stats;
  const auto compare_chunk = [&](const Chunk& chunk) {
    const Chunk counterpart{chunk.matrix - a.slice.first_matrix + b.slice.first_matrix,
                            chunk.first - a.slice.first_row + b.slice.first_row, chunk.count};
    const float* const original = floats(reader_a, chunk, a.slice.axis, memory[0]);
    const float* const found = floats(reader_b, counterpart, b.slice.axis, memory[1]);
    {
      const mxq::detail::ExactEnvironment environment;
      add_errors(original, found, chunk.count * a.cols(), stats);
    }
    progress.advance(chunk.count * a.cols());
  };
  const bool crosses_b = b.slice.axis != b.weight->axis();
  reader_a.for_each_chunk(a.slice, 1, 3 * 8 * sizeof(float), compare_chunk, crosses_b ? Axis::second_last : Axis::last);
  return stats;
}

inline Comparison compare_models(const Checkpoint& original, const Checkpoint& other, const ProgressCallback& callback,
                                 const Context& context) {
  mxq::detail::check_context("compare_checkpoints", context);
  const std::map<std::string, ComparedPart> first = parts_to_compare(original, other);
  const std::map<std::string, ComparedPart> second = parts_to_compare(other, original);
  Comparison result;
  std::size_t values = 0;
  for (const auto& [name, part] : first) {
    const auto counterpart = second.find(name);
    const std::string fault =
        counterpart == second.end() ? "only in the first" : comparison_fault(part, counterpart->second);
    if (!fault.empty()) {
      result.left[fault].push_back(name);
      continue;
    }
    result.weights.push_back({name, part.shape(), *part.weight, *counterpart->second.weight, {}});
    values += part.values();
  }
  for (const auto& [name, part] : second) {
    if (!first.contains(name)) result.left["only in the second"].push_back(name);
  }
  if (result.weights.empty()) {
    const bool is_mixed = original.is_gguf() != other.is_gguf();
    fail(other.name(),
         {"has no weight of the same name and shape as one in ", original.name(),
          is_mixed ? "; llama.cpp renames weights, so compare a GGUF file with the one that it was made from" : ""});
  }

  Progress progress(callback, values);
  for (ComparedWeight& compared : result.weights) {
    compared.errors = naming_weight_if_out_of_memory(compared.original, original.name(), [&] {
      return compare_parts(first.at(compared.name), second.at(compared.name), progress, context);
    });
    result.total += compared.errors;
  }
  return result;
}

}  // namespace mxq::io::detail
