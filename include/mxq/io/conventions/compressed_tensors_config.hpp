// Builds the quantization_config of compressed-tensors. Its patterns must match exactly the layers that are quantized.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../../format/named_formats.hpp"
#include "../containers/json.hpp"
#include "../models/fused_layers.hpp"
#include "../weights/weight_spec.hpp"
#include "module_patterns.hpp"
#include "rules.hpp"

namespace mxq::io::detail {

inline std::string storage_name(const FormatInfo& format) {
  if (format.has_float_scales()) return "float-quantized";
  if (format.storage_bits == 8) return "mxfp8-quantized";
  return join({format.name.substr(0, format.name.find('_')), "-pack-quantized"});
}

inline Json weight_arguments(const FormatInfo& format) {
  Json arguments = {{"num_bits", format.storage_bits}, {"type", "float"}, {"symmetric", true}, {"dynamic", false}};
  if (!format.has_float_scales()) {
    const bool is_mx = !format.has_global_scale;
    arguments["strategy"] = is_mx ? "group" : "tensor_group";
    arguments["group_size"] = format.block_cols;
    arguments["scale_dtype"] = is_mx ? "torch.uint8" : "torch.float8_e4m3fn";
  } else if (format.block_cols != whole_axis) {
    arguments["strategy"] = "block";
    arguments["block_structure"] = {format.block_rows, format.block_cols};
  } else {
    arguments["strategy"] = format.block_rows == 1 ? "channel" : "tensor";
  }
  return arguments;
}

/// Follows compressed-tensors' presets. Returns null for NVFP4, whose activations need a calibrated global scale.
inline Json dynamic_activation_arguments(const FormatInfo& format) {
  if (format.has_global_scale) return {};
  Json arguments = weight_arguments(format);
  arguments["dynamic"] = true;
  if (format.storage_bits == 6) arguments["num_bits"] = 8;
  if (arguments["strategy"] == "channel") arguments["strategy"] = "token";
  if (arguments.erase("block_structure") != 0)
    arguments.update({{"strategy", "group"}, {"group_size", format.block_cols}});
  return arguments;
}

/// Whether the activations of a layer in `format` can have a scale that is stored in the checkpoint.
inline bool takes_static_activations(const FormatInfo& format) noexcept {
  return format.name == NVFP4::name || (format.has_float_scales() && format.block_cols == whole_axis);
}

inline Json activation_arguments(const FormatInfo& format, Activations activations) {
  if (activations == Activations::unquantized) return {};
  if (activations == Activations::dynamic || !takes_static_activations(format))
    return dynamic_activation_arguments(format);
  if (!format.has_global_scale) return weight_arguments(mxq::format_named("fp8_tensor"));
  Json arguments = weight_arguments(format);
  arguments["dynamic"] = "local";  // The block scales are dynamic, and the global scale is stored.
  return arguments;
}

/// The names under which loaders look modules up in the config, each with its format, or "" if it is not quantized.
class LoaderModules {
 public:
  explicit LoaderModules(const std::vector<WeightSpec>& weights) {
    std::set<std::string> layers;
    for (const WeightSpec& weight : weights) {
      if (!is_module_matrix(weight.name, weight.shape)) continue;
      const std::string module(parent_of(weight.name));
      formats_[module] = mxq::find_format(weight.format) != nullptr ? weight.format : "";
      layers.insert(module);
    }
    for (const std::string& module : layers) add_other_names(module);
    for (const std::string& module : layers) {
      const std::string_view experts = experts_around(module);
      if (!experts.empty() && leaf_of(parent_of(module)) == "0") add_experts(experts, formats_[module]);
    }
    for (const WeightSpec& weight : weights) {
      if (!is_expert_stack(weight.name, weight.shape)) continue;
      const std::string_view owner =
          parent_of(weight.name.ends_with(module_weight) ? parent_of(weight.name) : weight.name);
      add_experts(leaf_of(owner) == experts_module ? std::string(owner) : join({owner, ".", experts_module}), "");
    }
    for (const FusedLayer& layer : fused_layers(layers)) {
      const std::string format = formats_[layer.modules[0]];
      const auto agrees = [&](const std::string& module) { return formats_[module] == format; };
      if (std::ranges::all_of(layer.modules, agrees)) fused_.emplace(layer.name, format);
    }
  }

  /// The format that most modules have.
  [[nodiscard]] std::string main_format() const {
    std::map<std::string, std::size_t> counts;
    for (const auto& [module, format] : formats_) counts[format] += format.empty() ? 0 : 1;
    return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  }

  /// Returns patterns that match the modules in `format` and no others. For unquantized modules, which have the format
  /// "", their exact names are added too.
  [[nodiscard]] std::set<std::string> names_of(const std::string& format) const {
    ModulePatterns patterns;
    for (const auto* const modules : {&formats_, &fused_}) {
      for (const auto& [module, other] : *modules) {
        if (other != format) patterns.avoid(module);
      }
    }
    std::set<std::string> names;
    for (const auto& [module, own] : formats_) {
      if (own != format) continue;
      // transformers finds the experts' group by the word "experts", so their patterns keep the three parts
      // "experts.N.layer".
      const bool is_expert = !experts_around(module).empty();
      names.insert(patterns.pattern_for(module, is_expert ? 3 : 1));
      if (format.empty() && !is_expert) names.insert(module);
    }
    return names;
  }

  /// Returns the config's `ignore` list. A head that is tied to the embedding is in no file and may have any name, so
  /// the list covers all modules outside the numbered layers that are not known to be quantized.
  [[nodiscard]] std::set<std::string> ignored() const {
    std::set<std::string> quantized_leaves;
    for (const auto* const modules : {&formats_, &fused_}) {
      for (const auto& [module, format] : *modules) {
        if (!format.empty() && !is_in_numbered_layer(module)) quantized_leaves.emplace(leaf_of(module));
      }
    }
    std::set<std::string> names = names_of("");
    names.insert(unnumbered_modules_pattern(quantized_leaves));
    if (!quantized_leaves.contains("lm_head")) names.insert("lm_head");
    return names;
  }

  /// In vLLM the output head is not a Linear, so the target "Linear" misses it and it must be named.
  [[nodiscard]] bool has_head_in(const std::string& format) const {
    return std::ranges::any_of(
        formats_, [&](const auto& entry) { return leaf_of(entry.first) == "lm_head" && entry.second == format; });
  }

 private:
  /// Adds the names that transformers gives to GPT-NeoX's head and to PhiMoE's router.
  void add_other_names(const std::string& module) {
    const std::string format = formats_[module];
    if (module == "embed_out") formats_.emplace("lm_head", format);
    if (module.ends_with(".block_sparse_moe.gate")) {
      formats_.emplace(with_ending(module, "block_sparse_moe.gate", "mlp.router"), format);
    }
  }

  /// vLLM looks up the first expert's layers under one of these names, whatever the file calls them.
  void add_experts(std::string_view experts, const std::string& format) {
    formats_.emplace(experts, format);
    for (const std::string_view layer : expert_layers) formats_.emplace(join({experts, ".0.", layer}), format);
    for (const char* const layer : {".0.w1", ".0.w2", ".0.w3"}) formats_.emplace(join({experts, layer}), format);
  }

  std::map<std::string, std::string> formats_;
  std::map<std::string, std::string> fused_;
};

/// The most common format targets all Linear layers, which stays true however a loader renames them. The other formats
/// list their layers by patterns.
inline Json compressed_tensors_settings(const std::vector<WeightSpec>& weights, const Declarations& declared) {
  const LoaderModules modules(weights);
  std::vector<std::string> formats = {modules.main_format()};
  for (const std::string& format : quantized_formats(weights)) {
    if (format != formats[0]) formats.push_back(format);
  }
  Json groups;
  bool has_activations = false;
  for (const std::string& name : formats) {
    const FormatInfo& format = mxq::format_named(name);
    Json targets = groups.empty() ? Json{"Linear"} : Json(modules.names_of(name));
    if (groups.empty() && modules.has_head_in(name)) targets.push_back(R"(re:(.*\.)?lm_head$)");
    const Json inputs = activation_arguments(format, declared.activations);
    has_activations = has_activations || !inputs.is_null();
    const std::string key = join({"group_", groups.size()});
    groups[key] = {{"format", storage_name(format)},
                   {"targets", targets},
                   {"weights", weight_arguments(format)},
                   {"input_activations", inputs}};
  }
  if (declared.activations == Activations::dynamic && !has_activations) {
    misuse(
        {"the activations are dynamic, but those of nvfp4 need a calibrated global scale; expected "
         "Activations::static_scales"});
  }
  Json settings = {{"quant_method", "compressed-tensors"},
                   {"quantization_status", "compressed"},
                   {"format", formats.size() == 1 ? storage_name(mxq::format_named(formats[0])) : "mixed-precision"},
                   {"config_groups", groups},
                   {"ignore", modules.ignored()}};
  if (declared.kv_cache == KvCache::fp8)
    settings["kv_cache_scheme"] = weight_arguments(mxq::format_named("fp8_tensor"));
  return settings;
}

}  // namespace mxq::io::detail
