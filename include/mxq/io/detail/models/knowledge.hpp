// What mxq knows of models: their tensors by name, their layers by the config, and the files that go with them.
#pragma once

#include <algorithm>
#include <cctype>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../containers/json.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// Text that marks a kind of tensor in ".lower.case.name.", with "^" before and after that.
struct TensorKind {
  std::string_view name;
  std::string_view marks[8];
};

inline constexpr std::string_view embedding_kind = "embedding";

/// These have two or more dimensions at times, but multiply nothing.
inline constexpr TensorKind no_matrix_kinds[] = {
    {"bias or mask", {"bias.^", "mask.^"}},
    {"scale or state", {"_scale.^", ".scale.^", "norm.weight.", ".a_log."}},
};

/// These suffer most from quantization.
inline constexpr TensorKind sensitive_kinds[] = {
    {"output head", {"lm_head.", "^.output.", "^.head.", "^.score.", "^.classifier.", ".embed_out.", ".unembed"}},
    {embedding_kind, {"embed", "_embd.", "_emb.", ".emb.", ".wte.", ".wpe.", ".shared.weight.", "attention_bias."}},
    {"router", {"router.", ".gate.", ".shared_expert_gate.", ".ffn_gate_inp"}},
};

/// A tensor of three or more dimensions whose last is no longer than this is taken for a convolution's kernel.
inline constexpr std::size_t widest_convolution = 7;

/// The first of `kinds` that marks the name, or "".
inline std::string_view kind_of(std::string name, std::span<const TensorKind> kinds) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  name.insert(0, "^.").append(".^");
  for (const TensorKind& kind : kinds) {
    for (const std::string_view mark : kind.marks) {
      if (!mark.empty() && name.find(mark) != std::string::npos) return kind.name;
    }
  }
  return {};
}

inline bool is_embedding(const std::string& name) { return kind_of(name, sensitive_kinds) == embedding_kind; }

inline std::string_view model_type(const Json& config) { return text_of(member(config, "model_type")); }

/// Such a model keeps its matrices in Conv1D layers, as [in, out].
inline bool has_no_linear_layers(const Json& config) {
  return model_type(config) == "gpt2" || model_type(config) == "openai-gpt";
}

/// Tokenizer, generation and processor settings, the licence, and the code that the config refers to.
inline bool is_companion(const std::string& name, const Json& config) {
  constexpr std::string_view starts[] = {"tokenizer",     "vocab",  "merges",  "special_tokens", "added_tokens",
                                         "chat_template", "tekken", "LICENSE", "NOTICE"};
  constexpr std::string_view endings[] = {"_config.json", ".model", ".tiktoken", ".spm", ".jinja"};
  if (name.ends_with(".py")) return config.contains("auto_map");
  return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); }) ||
         std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace mxq::io::detail::inline MXQ_ABI
