// What llama.cpp does with the tensors of a GGUF model. The facts are from its source, for build 9222 and later.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "../containers/names.hpp"
#include "tensor_kinds.hpp"

namespace mxq::io::detail {

inline constexpr std::string_view needs_floats = "llama.cpp needs it in floats";

/// llama.cpp adds, convolves or multiplies by these matrices element by element, or its own quantizer leaves them.
inline constexpr TensorKind llama_cpp_float_kinds[] = {
    {needs_floats,
     {"conv1d",   "conv2d",         "_conv.",     ".conv.",           "conv_dw",     "cca_conv",      "position_embd",
      "pos_embd", "^.token_types.", "attn_rel_b", ".rel_pos",         ".patch_embd", ".patch_merger", "sam.neck.",
      "sam.net_", "codebook",       ".code_embd", "a.gen.wav.quant.", "^.cls.",      "^.decision."}},
    {needs_floats, {"time_mix_first.", "time_mix_lerp",        "time_mix_decay_w", "time_mix_w0.", "time_mix_w1.",
                    "time_mix_w2.",    "time_mix_v0.",         "time_mix_v1.",     "time_mix_v2.", "time_mix_a0.",
                    "time_mix_a1.",    "time_mix_a2.",         "time_mix_g1.",     "time_mix_g2.", "altup",
                    "laurel",          "per_layer_model_proj", "engram_gate.",     "_clip.",       "_res_query."}},
    {needs_floats,
     {"hc_", "mudd_", ".loop_", "ffn_router_", ".indexer.q_proj.", ".indexer.k_proj.", ".indexer.proj.",
      "compressor_ape", "compressor_gate", "^.depth_mem_", "^.cont_", "stream_embd", "ffn_exp_embd"}},
};

/// Returns why llama.cpp would not take a matrix of this name quantized, or "".
inline std::string_view llama_cpp_float_reason(std::string_view name) {
  return name.ends_with("weight") ? kind_of(name, llama_cpp_float_kinds) : needs_floats;
}

/// Each architecture in the list multiplies the output of each of these layers by the layer's tensor "scale". The names
/// are separated by spaces.
struct ScaledLayers {
  std::string_view layers;
  std::string_view architectures;
  /// If false, the bias is added before the scale is applied, so only a layer without a bias can have a scale.
  bool scales_before_bias = false;
};

/// llama.cpp loads the scales of these layers for every architecture, but in many builds it silently ignores them
/// unless the architecture's own graph passes them on. So a scale is written only if this table has the pair.
inline constexpr ScaledLayers llama_cpp_scaled_layers[] = {
    {"attn_q attn_k attn_v attn_qkv attn_output",
     "afmoe apertus arcee bailingmoe bailingmoe2 bloom cohere2 command-r dbrx deepseek dots1 ernie4_5 ernie4_5-moe "
     "exaone exaone4 falcon gemma gemma2 gemma3 gemma4 glm4 glm4moe gpt-oss gpt2 gptneox granite granitehybrid "
     "granitemoe hunyuan-dense hunyuan-moe internlm2 jamba lfm2 lfm2moe llama llama4 minicpm mistral3 nemotron "
     "nemotron_h nemotron_h_moe olmo phi2 phi3 phimoe qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3vl "
     "qwen3vlmoe seed_oss smollm3 stablelm starcoder2",
     true},
    {"ffn_up ffn_gate ffn_down", "gemma4 llama nemotron_h nemotron_h_moe qwen3 qwen35"},
    {"ffn_up_exps ffn_gate_exps ffn_down_exps", "gemma4 llama nemotron_h_moe qwen35moe qwen3moe"},
    {"ffn_up_shexp ffn_gate_shexp ffn_down_shexp", "nemotron_h_moe qwen35moe"},
    {"attn_gate ssm_alpha ssm_beta ssm_out", "qwen35 qwen35moe"},
    {"ssm_in ssm_out", "granitehybrid jamba mamba mamba2 nemotron_h nemotron_h_moe"},
};

/// Whether llama.cpp applies the tensor "blk.N.LAYER.scale" beside the weight `name`.
inline bool llama_cpp_applies_scale(std::string_view architecture, std::string_view name, bool has_bias) {
  const std::string_view module = parent_of(name);
  if (leaf_of(name) != "weight" || parent_of(parent_of(module)) != "blk") return false;
  const auto lists = [](std::string_view list, std::string_view word) {
    return join({" ", list, " "}).find(join({" ", word, " "})) != std::string::npos;
  };
  return std::ranges::any_of(llama_cpp_scaled_layers, [&](const ScaledLayers& row) {
    return lists(row.layers, leaf_of(module)) && lists(row.architectures, architecture) &&
           (row.scales_before_bias || !has_bias);
  });
}

}  // namespace mxq::io::detail
