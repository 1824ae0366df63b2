// Guesses what a tensor is for from the names that models commonly use.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "../containers/names.hpp"
#include "../containers/tensor.hpp"

namespace mxq::io::detail {

/// A tensor is of this kind if one of the `marks` occurs in "^." + its lower-case name + ".^". So "^" anchors a mark to
/// the start or the end of the name.
struct TensorKind {
  std::string_view name;
  std::string_view marks[20];
};

inline constexpr std::string_view head_kind = "output head";
inline constexpr std::string_view embedding_kind = "embedding";
inline constexpr std::string_view router_kind = "router";
inline constexpr const char* convolution_kind = "convolution kernel";
inline constexpr std::string_view module_weight = ".weight";

/// These tensors may have two or more dimensions, but are never the operand of a GEMM.
inline constexpr TensorKind no_matrix_kinds[] = {
    {"bias or mask", {"bias.^", "biases.^", "bias_u.^", "bias_v.^", "mask.^"}},
    {"position table", {"bias_table.^", ".rel_pos_h.^", ".rel_pos_w.^", ".position_enc.^", ".ape.^", "_ape.^"}},
    {"scale or state",
     {"_scale.^", ".scale.^", "norm.weight.", ".a_log.", "_decay.^", "_token.^", ".latents.^", ".mamba.d.^"}},
};

/// These tensors suffer most from quantization, or loaders keep them unquantized.
inline constexpr TensorKind sensitive_kinds[] = {
    {head_kind,
     {"lm_head.", "^.output.", "^.head.", "^.score.", "^.classifier.", ".embed_out.", ".unembed",
      ".shared_head.head."}},
    {embedding_kind,
     {"embed", "_embd.", "_emb.", ".emb.", ".wte.", ".wpe.", ".shared.weight.", "attention_bias.", ".transformer.w.",
      "_token.weight.", "_tokens.weight.", ".codebook.", ".bias_values.", ".reference_points.weight.", ".query_feat.",
      ".queries_features.", ".pe_k."}},
    {router_kind, {"router.", ".gate.", ".shared_expert_gate.", ".ffn_gate_inp"}},
    {"mixing parameter",
     {"hc_fn.^", "hc_attn_fn.^", "hc_ffn_fn.^", "hc_head_fn.^", "_hc.fn.^", "time_mix_key.^", "time_mix_value.^",
      "time_mix_receptance.^", "time_mix_gate.^", ".time_maa_", ".time_faaaa.^", ".eh_proj.", ".mtp.fc."}},
};

inline constexpr TensorKind tower_kinds[] = {
    {"vision or audio encoder",
     {".vision", ".visual.", ".vit.", ".audio_", ".image_encoder.", "modal_projector.", ".mm_projector.", ".connector.",
      ".mlp1.", ".vqmodel."}},
};

/// Returns the first of `kinds` that matches the name, or "".
inline std::string_view kind_of(std::string_view name, std::span<const TensorKind> kinds) {
  const std::string text = "^." + lower_case(name) + ".^";
  for (const TensorKind& kind : kinds) {
    for (const std::string_view mark : kind.marks) {
      if (!mark.empty() && text.find(mark) != std::string::npos) return kind.name;
    }
  }
  return {};
}

/// Tells a convolution kernel from a stack of matrices. A kernel is narrow, or square and small, or has a telling name.
inline bool is_convolution(std::string_view name, const Shape& shape) {
  if (shape.size() < 3) return false;
  const bool is_patch = shape.size() > 3 && shape.back() == extent_from_end(shape, 2) && shape.back() < 32;
  return shape.back() <= 7 || is_patch || contains_any(lower_case(name), {"conv", "patch_embed"});
}

/// Whether the tensor may be the matrix of the module parent_of(name).
inline bool is_module_matrix(std::string_view name, const Shape& shape) {
  return shape.size() == 2 && name.ends_with(module_weight);
}

/// Whether this is the name of a Conv1D layer, in a model that has such layers.
inline bool has_conv1d_name(std::string_view name) {
  return is_any_of(leaf_of(parent_of(name)), {"c_attn", "q_attn", "c_proj", "c_fc"});
}

inline bool is_number(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char letter) { return letter >= '0' && letter <= '9'; });
}

/// A mixture of experts is a module of this name. It holds either two stacks, or numbered modules of three layers each.
inline constexpr std::string_view experts_module = "experts";
inline constexpr std::string_view gate_up_stack = "gate_up_proj";
inline constexpr std::string_view down_stack = "down_proj";
inline constexpr std::string_view expert_layers[] = {"gate_proj", "up_proj", "down_proj"};

/// Whether the tensor is a stack of experts, under the names of any model.
inline bool is_expert_stack(std::string_view name, const Shape& shape) {
  return shape.size() == 3 && !is_convolution(name, shape) && kind_of(name, no_matrix_kinds).empty() &&
         contains_any(name, {"expert", "moe.", "_exps."});
}

/// Whether the tensor is a stack of experts under transformers' names: experts.gate_up_proj or experts.down_proj.
inline bool is_standard_stack(std::string_view name, const Shape& shape) {
  return shape.size() == 3 && leaf_of(parent_of(name)) == experts_module &&
         is_any_of(leaf_of(name), {gate_up_stack, down_stack});
}

/// Granite's checkpoints have these endings in place of experts.gate_up_proj and experts.down_proj.
inline constexpr std::string_view granite_gate_up = "moe.input_linear.weight";
inline constexpr std::string_view granite_down = "moe.output_linear.weight";

/// Returns the name that transformers gives a stack of experts while loading it. Other names stay as they are.
inline std::string standard_name(std::string_view name) {
  if (name.ends_with(granite_gate_up)) return with_ending(name, granite_gate_up, "moe.experts.gate_up_proj");
  return name.ends_with(granite_down) ? with_ending(name, granite_down, "moe.experts.down_proj") : std::string(name);
}

/// Whether the tensor is a stack of experts whose name says which projections it holds.
inline bool is_named_stack(std::string_view name, const Shape& shape) {
  return is_standard_stack(standard_name(name), shape);
}

inline bool is_down_stack(std::string_view name) { return leaf_of(standard_name(name)) == down_stack; }

/// For one named stack of a module, returns the name of the other.
inline std::string other_stack_name(std::string_view name) {
  if (name.ends_with(granite_gate_up)) return with_ending(name, granite_gate_up, granite_down);
  if (name.ends_with(granite_down)) return with_ending(name, granite_down, granite_gate_up);
  return std::string(path_of(name)).append(is_down_stack(name) ? gate_up_stack : down_stack);
}

/// Returns "P.experts" for the module "P.experts.7.up_proj", or "" if the module is not an expert's layer.
inline std::string_view experts_around(std::string_view module) {
  const std::string_view expert = parent_of(module);
  return is_number(leaf_of(expert)) && leaf_of(parent_of(expert)) == experts_module ? parent_of(expert)
                                                                                    : std::string_view();
}

}  // namespace mxq::io::detail
