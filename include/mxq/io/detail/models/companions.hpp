// The files that go with a model's weights.
#pragma once

#include <string>
#include <string_view>

#include "../containers/json.hpp"
#include "../system/text.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr const char* sentence_modules_name = "modules.json";
inline constexpr const char* chat_templates_folder = "additional_chat_templates";

/// Whether a loader would read this file along with the weights: the tokenizer, or settings of generation and
/// processors.
inline bool is_loaded_companion(std::string_view name) {
  const std::string_view type = leaf_of(name);
  const std::string_view word = name.substr(0, name.find_first_of("._-"));
  if (is_any_of(type, {"model", "tiktoken", "spm", "jinja"}) || name.starts_with("tokenizer.model.")) return true;
  if (is_any_of(word, {"vocab", "merges", "bpe"})) return is_any_of(type, {"json", "txt", "bpe", "codes"});
  if (name.ends_with("_config.json"))
    return contains_any(name, {"token", "processor", "generation", "adapter", "sentence", "feature"});
  return type == "json" && (is_any_of(word, {"tokenizer", "tekken", "normalizer"}) || name.ends_with("_vocab.json") ||
                            is_any_of(name, {"special_tokens_map.json", "added_tokens.json", "chat_template.json",
                                             "config_sentence_transformers.json", sentence_modules_name}));
}

/// Those, the licence, and the code that the config refers to.
inline bool is_companion(std::string_view name, const Json& config) {
  if (name.ends_with(".py")) return config.contains("auto_map");
  return is_loaded_companion(name) || name.starts_with("LICENSE") || name.starts_with("NOTICE");
}

/// As opposed to the settings of anything else that is called config.json.
inline bool is_model_config(const Json& config) {
  return config.contains("model_type") || config.contains("architectures") || config.contains("_class_name") ||
         config.contains("hidden_size") || config.contains("quantization_config") || config.contains("quantization");
}

}  // namespace mxq::io::detail::inline MXQ_ABI
