// Decides which tensors, metadata and settings store the weights of a new checkpoint.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../write_options.hpp"
#include "layouts.hpp"
#include "model_config.hpp"
#include "own_convention.hpp"
#include "shard_writer.hpp"

namespace mxq::io::detail {

struct WeightPlan {
  /// Null for a plain tensor.
  const FormatFacts* format;
  Stack stack;
  /// The names of its tensors, in the order of Roles.
  std::vector<std::string> tensors;
  Roles roles;
};

inline namespace MXQ_ABI {

inline constexpr std::string_view module_weight = ".weight";

/// Why `convention` cannot store this quantized weight, or "" if it can.
inline std::string storage_fault(Convention convention, const WeightSpec& weight) {
  if (weight.shape.size() < 2) return "a quantized weight has two or more dimensions";
  if (convention == Convention::mxq) return {};
  if (find_layout(convention, weight.format) == nullptr) return "compressed-tensors does not store " + weight.format;
  if (weight.axis != Axis::last) return "compressed-tensors stores only blocks along the last axis";
  if (weight.shape.size() != 2 || !weight.name.ends_with(module_weight)) {
    return "compressed-tensors stores only the matrices of Linear layers";
  }
  const FormatFacts& format = *find_format(weight.format);
  if (format.scale_kind != ScaleKind::float32 && weight.shape[1] % format.block_cols != 0) {
    return join({"compressed-tensors stores only widths that are a multiple of ", format.block_cols});
  }
  return {};
}

inline TensorGroup group_in_layout(const Layout& layout, const FormatFacts& format, const WeightSpec& weight) {
  const std::string stem = weight.name.substr(0, weight.name.size() - layout.endings.weight.size());
  const Shape scales = format.block_rows == whole_axis ? Shape{1} : scales_shape(format, weight.shape);
  TensorGroup group{
      {{join({stem, layout.endings.elements}), layout.elements, {weight.shape[0], format.row_bytes(weight.shape[1])}},
       {join({stem, layout.endings.scales}), layout.scales, scales}}};
  if (!layout.endings.global_reciprocal.empty()) {
    group.tensors.push_back({join({stem, layout.endings.global_reciprocal}), DType::f32, {1}});
  }
  return group;
}

/// Appends the weight's tensors to `groups`.
inline WeightPlan plan_weight(const WeightSpec& weight, Convention convention, std::vector<TensorGroup>& groups) {
  require_utf8(weight.name);
  const std::string subject = "weight " + quote(weight.name);
  if (const std::string fault = shape_fault(weight.shape); !fault.empty()) misuse({subject, " ", fault});
  WeightPlan plan{find_format(weight.format), stack_of(weight.shape, weight.axis), {}, {}};
  if (plan.format == nullptr) {
    const std::optional<DType> dtype = find_dtype(weight.format);
    if (!dtype) misuse({subject, " has format ", quote(weight.format), ", expected a named format or a dtype"});
    if (product(weight.shape) * io::dtype_bits(*dtype) % 8 != 0) misuse({subject, " does not fill whole bytes"});
    groups.push_back({{{weight.name, *dtype, weight.shape}}});
  } else if (const std::string fault = storage_fault(convention, weight); !fault.empty()) {
    misuse({subject, " of shape ", weight.shape, " cannot be written: ", fault});
  } else if (convention == Convention::mxq) {
    groups.push_back({own_tensors(weight.name, *plan.format, weight.shape, weight.axis),
                      own_metadata(weight.name, *plan.format, weight.shape, weight.axis)});
    plan.roles = own_roles(*plan.format);
  } else {
    groups.push_back(group_in_layout(*find_layout(convention, weight.format), *plan.format, weight));
    plan.roles = {1, Roles::absent, groups.back().tensors.size() > 2 ? 2 : Roles::absent};
  }
  for (const TensorSpec& tensor : groups.back().tensors) plan.tensors.push_back(tensor.name);
  return plan;
}

/// The `quantization_config` for these weights, or null if none is quantized.
inline Json settings_for(const std::vector<WeightSpec>& weights, Convention convention) {
  std::set<std::string> formats;
  std::set<std::string> plain_modules = {"lm_head"};  // A head that is tied to the embedding is in no file.
  for (const WeightSpec& weight : weights) {
    const bool is_quantized = find_format(weight.format) != nullptr;
    if (is_quantized) formats.insert(weight.format);
    if (weight.shape.size() != 2 || !weight.name.ends_with(module_weight)) continue;
    const std::string owner = weight.name.substr(0, weight.name.size() - module_weight.size());
    if (is_quantized) {
      plain_modules.erase(owner);
    } else {
      plain_modules.insert(owner);
    }
  }
  if (formats.empty()) return nullptr;
  if (convention == Convention::mxq) return {{"quant_method", "mxq"}, {"version", own_version}, {"formats", formats}};
  if (formats.size() > 1) {
    misuse({"the weights are in both ", *formats.begin(), " and ", *formats.rbegin(),
            ", expected one format under compressed-tensors"});
  }
  return compressed_tensors_settings(*find_format(*formats.begin()), {plain_modules.begin(), plain_modules.end()});
}

}  // namespace MXQ_ABI
}  // namespace mxq::io::detail
