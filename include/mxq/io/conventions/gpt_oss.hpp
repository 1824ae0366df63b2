// gpt-oss's stacked MXFP4 experts, as OpenAI and transformers name them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "../models/tensor_kinds.hpp"
#include "rules.hpp"

namespace mxq::io::detail {

// clang-format off
inline constexpr StorageLayout gpt_oss_layouts[] = {
    {Convention::gpt_oss, "mxfp4", {"", "_blocks", "_scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},
    {Convention::gpt_oss, "mxfp4", {"", ".blocks", ".scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},
};
// clang-format on

inline bool has_openai_name(const WeightSpec& weight) {
  return weight.shape.size() == 3 && is_any_of(leaf_of(weight.name), {"mlp1_weight", "mlp2_weight"});
}

inline std::string gpt_oss_fault(const WeightSpec& weight, const FormatInfo& format) {
  if (format.name != MXFP4::name) return "gpt-oss does not store " + weight.format;
  if (!is_standard_stack(weight.name, weight.shape) && !has_openai_name(weight))
    return "gpt-oss stores only stacks of experts";
  if (weight.axis != Axis::last) return "gpt-oss stores only blocks along the last axis";
  return weight.shape[2] % format.block_cols == 0 ? "" : "gpt-oss stores only widths that are a multiple of 32";
}

inline WeightStorage gpt_oss_storage(const WeightSpec& weight, const FormatInfo& format) {
  const Endings& endings = gpt_oss_layouts[has_openai_name(weight) ? 1 : 0].endings;
  const Shape scales = scales_shape(format, weight.shape);
  Shape blocks = scales;
  blocks.push_back(format.row_bytes(format.block_cols));
  return {{{{join({weight.name, endings.elements}), DType::u8, blocks},
            {join({weight.name, endings.scales}), DType::u8, scales}}},
          {1}};
}

inline Json gpt_oss_settings(const std::vector<WeightSpec>& weights, const Declarations& /*declared*/) {
  std::set<std::string> left = {"model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens",
                                "lm_head"};
  for (const WeightSpec& weight : weights) {
    if (is_standard_stack(weight.name, weight.shape) && weight.format != MXFP4::name)
      left.emplace(parent_of(weight.name));
  }
  return {{"quant_method", "mxfp4"}, {"modules_to_not_convert", left}};
}

inline constexpr WritingRules gpt_oss_writing{gpt_oss_fault, gpt_oss_storage, gpt_oss_settings};

inline constexpr ConventionRules gpt_oss_rules{.convention = Convention::gpt_oss,
                                               .layouts = gpt_oss_layouts,
                                               .quant_methods = {"mxfp4"},
                                               .writing = &gpt_oss_writing};

}  // namespace mxq::io::detail
