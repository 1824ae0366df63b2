// Where transformers or vLLM is known to fail on a valid checkpoint. docs/loaders.md says how each is known.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../../write_options.hpp"
#include "../conventions/module_patterns.hpp"
#include "../models/fused_layers.hpp"
#include "architecture.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr const char* dequantize_advice = "load the output of `mxq dequantize` there";

/// The formats of a checkpoint's layers. That of one which is not quantized is "".
struct LayerFormats {
  std::map<std::string, std::string> by_module;
  std::map<std::string, std::set<std::string>> by_experts;  ///< For each module of experts that are layers.
  std::set<std::string> of_experts;
  std::string plain_stack;  ///< Any stack of experts that is not quantized.

  explicit LayerFormats(const std::vector<WeightSpec>& weights) {
    for (const WeightSpec& weight : weights) {
      const std::string format = mxq::find_format(weight.format) != nullptr ? weight.format : "";
      if (format.empty() && plain_stack.empty() && is_expert_stack(weight.name, weight.shape))
        plain_stack = weight.name;
      if (!is_module_matrix(weight.name, weight.shape)) continue;
      by_module.emplace(parent_of(weight.name), format);
      const std::string_view experts = experts_around(parent_of(weight.name));
      if (experts.empty()) continue;
      by_experts[std::string(experts)].insert(format);
      of_experts.insert(format);
    }
  }
};

inline bool is_packed(const std::string& format) {
  return !format.empty() && mxq::format_named(format).storage_bits < 8;
}

inline void warn_for_vllm(const LayerFormats& layers, Activations activations, std::vector<std::string>& warnings) {
  std::set<std::string> modules;
  for (const auto& [module, format] : layers.by_module) modules.insert(module);
  std::string mixed;
  for (const FusedLayer& fused : fused_layers(modules)) {
    const auto differs = [&](const std::string& module) {
      return layers.by_module.at(module) != layers.by_module.at(fused.modules[0]);
    };
    if (mixed.empty() && std::ranges::any_of(fused.modules, differs)) mixed = fused.name;
  }
  for (const auto& [experts, formats] : layers.by_experts)
    mixed = mixed.empty() && formats.size() > 1 ? experts : mixed;
  if (!mixed.empty()) {
    warnings.push_back(join({"vLLM cannot load this: it fuses several layers into ", quote(mixed),
                             ", and they are not stored alike; give all of them one format, or --exclude all"}));
  }
  const auto is_fp8_format = [](const std::string& format) {
    return !format.empty() && mxq::format_named(format).has_float_scales();
  };
  if (activations != Activations::dynamic && std::ranges::any_of(layers.of_experts, is_fp8_format)) {
    warnings.emplace_back(
        "vLLM has no kernel for FP8 experts with unquantized activations; pass --activations dynamic");
  }
  if (layers.of_experts.contains("mxfp6_e2m3")) {
    warnings.emplace_back(
        "vLLM has no kernel for MXFP6 experts; give them another format with --format-for 'experts=mxfp4'");
  }
}

/// What goes wrong with experts that are stored as layers, or "".
inline std::string transformers_expert_fault(const LayerFormats& layers, const Architecture& architecture) {
  const std::set<std::string>& formats = layers.of_experts;
  const bool keeps_layers = architecture.has(Trait::keeps_expert_layers);
  if (keeps_layers) return layers.plain_stack.empty() ? "" : "wants all experts of this model quantized";
  if (formats.empty()) return {};
  if (architecture.has(Trait::stacks_plain_experts)) return "does not load quantized experts of this model";
  if (formats.contains("nvfp4")) return "loads NVFP4 experts without their global scales, and gives no error";
  if (formats.size() > 1 || formats.contains("") || !layers.plain_stack.empty()) {
    return "may load experts wrongly unless all are quantized alike";
  }
  const std::string& format = *formats.begin();
  return is_any_of(format, {"mxfp8_e4m3", "fp8_tile"}) ? join({"fails on experts in ", format}) : "";
}

inline void warn_for_transformers(const LayerFormats& layers, const Architecture& architecture,
                                  std::vector<std::string>& warnings) {
  const Json& config = architecture.config();
  std::set<std::string> formats;
  std::set<std::string> formats_of_numbered;
  std::string_view reader;
  const std::string_view readers[] = {type_with(config, Trait::reads_weights, Towers::skip),
                                      type_with(config, Trait::reads_weights)};
  for (const auto& [module, format] : layers.by_module) {
    if (!format.empty()) formats.insert(format);
    if (is_in_numbered_layer(module) && !architecture.is_in_tower(module)) formats_of_numbered.insert(format);
    if (is_packed(format) && reader.empty()) reader = readers[architecture.is_in_tower(module) ? 1 : 0];
  }
  if (!reader.empty()) {
    warnings.push_back(
        join({"transformers fails on the packed layers of a ", reader, " model with an AttributeError; ",
              formats.size() == 1 ? "load it with quantization_config=CompressedTensorsConfig(dequantize=True)"
                                  : dequantize_advice,
              ", or choose an 8-bit format"}));
  }
  if (const std::string fault = transformers_expert_fault(layers, architecture); !fault.empty()) {
    warnings.push_back(join({"transformers ", fault, "; serve the model with vLLM, or ", dequantize_advice}));
  }
  const std::string_view renamed = type_with(config, Trait::renames_layers, Towers::skip);
  if (!renamed.empty() && formats_of_numbered.size() > 1) {
    warnings.push_back(join({"transformers renames the layers of a ", renamed,
                             " model, and may load them wrongly unless all "
                             "are quantized alike; select all, or ",
                             dequantize_advice}));
  }
  if (const std::string_view type = type_with(config, Trait::reshapes_layers); !type.empty()) {
    warnings.push_back(join({"transformers does not use the layers of a ", type,
                             " model as they are stored, and may load quantized ones wrongly; ", dequantize_advice}));
  }
}

inline std::vector<std::string> loader_warnings(const std::vector<WeightSpec>& weights,
                                                const Architecture& architecture, const WriteOptions& options) {
  std::vector<std::string> warnings;
  if (options.convention == Convention::mxq) return warnings;
  const LayerFormats layers(weights);
  if (options.convention == Convention::gpt_oss) {
    if (!layers.plain_stack.empty())
      warnings.push_back(
          join({"vLLM takes all experts for MXFP4, but ", quote(layers.plain_stack), " is not; select all"}));
    return warnings;
  }
  if (!layers.plain_stack.empty()) {
    warnings.push_back(join({"experts such as ", quote(layers.plain_stack), " stay unquantized; --layout ",
                             architecture.has(Trait::gpt_oss) ? "gpt-oss" : "mxq", " quantizes them"}));
  }
  warn_for_vllm(layers, options.activations, warnings);
  warn_for_transformers(layers, architecture, warnings);
  return warnings;
}

}  // namespace mxq::io::detail::inline MXQ_ABI
