// The conventions of safetensors checkpoints, and which of them a model's files declare.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "../containers/model_files.hpp"
#include "compressed_tensors.hpp"
#include "deepseek.hpp"
#include "gpt_oss.hpp"
#include "mlx.hpp"
#include "modelopt.hpp"
#include "mxq.hpp"
#include "native.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// Where the bytes fit two, the earlier one names them.
inline constexpr const ConventionRules* convention_rules[] = {
    &own_rules, &gpt_oss_rules, &compressed_tensors_rules, &modelopt_rules, &deepseek_rules, &mlx_rules, &native_rules};

inline constexpr const char* quantization_key = "quantization_config";

/// Where a config may hold the settings: at the top, or in a multimodal model's text_config.
inline const Json& quantization_settings(const Json& config) {
  const Json& settings = member(config, quantization_key);
  return settings.is_null() ? member(member(config, "text_config"), quantization_key) : settings;
}

inline void check_settings(const Json& config, std::string_view file) {
  for (const ConventionRules* rules : convention_rules) {
    if (rules->check_settings != nullptr) rules->check_settings(quantization_settings(config), file);
  }
}

/// The convention that `config` names, or Convention::none.
inline Convention declared_convention(const Json& config, std::string_view file) {
  for (const ConventionRules* rules : convention_rules) {
    if (rules->config_key != nullptr && rules->config_key(config) != nullptr) return rules->convention;
  }
  const std::string_view method = text_of(member(quantization_settings(config), "quant_method"));
  if (method.empty()) return Convention::none;
  for (const ConventionRules* rules : convention_rules) {
    if (rules->quant_method == method) return rules->convention;
  }
  fail(file, {"has the quant_method ", quote(method), ", which mxq does not know; name a convention that its tensors ",
              "follow, or \"none\" to list them raw"});
}

/// The convention of the model in `folder`: the one that is `named`, or else the one that its files declare.
inline Convention convention_of(const fs::path& folder, const Metadata& metadata, std::optional<Convention> named) {
  const Json config = read_config(folder);
  const std::string file = folder / config_name;
  const Convention declared = named ? *named : declared_convention(config, file);
  check_settings(config, file);
  if (declared != Convention::none) return declared;
  const auto writer = metadata.find("format");
  for (const ConventionRules* rules : convention_rules) {
    const bool has_file = !rules->settings_file.empty() && is_present(folder / rules->settings_file);
    const bool has_mark =
        !rules->metadata_format.empty() && writer != metadata.end() && writer->second == rules->metadata_format;
    if (has_file || has_mark) return rules->convention;
  }
  return Convention::none;
}

inline void remove_quantization(Json& config) {
  config.erase(quantization_key);
  if (member(config, "text_config").is_object()) config["text_config"].erase(quantization_key);
  for (const ConventionRules* rules : convention_rules) {
    if (const char* key = rules->config_key != nullptr ? rules->config_key(config) : nullptr) config.erase(key);
  }
}

/// Whether a file of this name describes the weights of its folder, so that it must go when they are replaced.
inline bool describes_weights(const std::string& name) {
  for (const ConventionRules* rules : convention_rules) {
    if (name == rules->settings_file) return true;
  }
  return name == single_file_name || name == index_name || name == config_name ||
         (name.starts_with("model-") && name.ends_with(safetensors_ending) && series_of(name).size() > 1);
}

/// Throws std::invalid_argument if mxq does not write the convention.
inline const WritingRules& writing_rules(Convention convention) {
  std::string written;
  for (const ConventionRules* rules : convention_rules) {
    if (rules->writing == nullptr) continue;
    if (rules->convention == convention) return *rules->writing;
    written += join({written.empty() ? "" : " or ", io::convention_name(rules->convention)});
  }
  misuse({"the convention is ", io::convention_name(convention), ", expected ", written});
}

}  // namespace mxq::io::detail::inline MXQ_ABI
