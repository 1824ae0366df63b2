// The cases in which transformers or vLLM is known to fail on a valid compressed-tensors checkpoint.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../conventions/module_patterns.hpp"
#include "../models/fused_layers.hpp"
#include "architecture.hpp"
#include "conversion.hpp"

namespace mxq::io::detail {

inline constexpr const char* dequantize_advice = "give it the output of Store::fake";

struct LoaderFault {
  Loader loader;
  /// If true, the output is refused for that loader, which would load wrong values or cannot load any such model. If
  /// false, the loader raises an error of its own, and mxq only warns.
  bool is_refused;
  std::string text;
};
using LoaderFaults = std::vector<LoaderFault>;

/// The formats of a checkpoint's layers. An unquantized layer has the format "".
struct LayerFormats {
  std::map<std::string, std::string> by_module;
  std::map<std::string, Shape> shapes;                      ///< By module.
  std::map<std::string, std::set<std::string>> by_experts;  ///< By module of experts that are stored as layers.
  std::set<std::string> of_experts;
  std::string plain_stack;  ///< The name of an unquantized stack of experts, if there is one.

  explicit LayerFormats(const std::vector<WeightSpec>& weights) {
    for (const WeightSpec& weight : weights) {
      const std::string format = mxq::find_format(weight.format) != nullptr ? weight.format : "";
      if (format.empty() && plain_stack.empty() && is_expert_stack(weight.name, weight.shape))
        plain_stack = weight.name;
      if (!is_module_matrix(weight.name, weight.shape)) continue;
      by_module.emplace(parent_of(weight.name), format);
      shapes.emplace(parent_of(weight.name), weight.shape);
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

/// vLLM concatenates the tiles of fused layers, so only the last of those layers may end inside a tile. Returns a
/// module that breaks this rule, or "".
inline std::string module_with_cut_tiles(const LayerFormats& layers, const std::vector<FusedLayer>& all_fused) {
  const auto cuts_tiles = [&](const std::string& module) {
    return layers.by_module.at(module) == "fp8_tile" && layers.shapes.at(module)[0] % default_tile.rows != 0;
  };
  for (const FusedLayer& fused : all_fused) {
    const auto last = fused.modules.end() - 1;
    if (const auto found = std::find_if(fused.modules.begin(), last, cuts_tiles); found != last) return *found;
  }
  return {};
}

inline void add_vllm_faults(const LayerFormats& layers, Activations activations, LoaderFaults& faults) {
  std::set<std::string> modules;
  for (const auto& [module, format] : layers.by_module) modules.insert(module);
  const std::vector<FusedLayer> all_fused = fused_layers(modules);
  std::string mixed;
  for (const FusedLayer& fused : all_fused) {
    const auto differs = [&](const std::string& module) {
      return layers.by_module.at(module) != layers.by_module.at(fused.modules[0]);
    };
    if (mixed.empty() && std::ranges::any_of(fused.modules, differs)) mixed = fused.name;
  }
  for (const auto& [experts, formats] : layers.by_experts)
    mixed = mixed.empty() && formats.size() > 1 ? experts : mixed;
  if (!mixed.empty()) {
    faults.push_back({Loader::vllm, false,
                      join({"vLLM cannot load this: it fuses several layers into ", quote(mixed),
                            ", and they are not stored alike; give all of them one format, or leave all of them out in "
                            "the chooser"})});
  }
  const auto is_fp8_format = [](const std::string& format) {
    return !format.empty() && mxq::format_named(format).has_float_scales();
  };
  if (activations == Activations::unquantized && std::ranges::any_of(layers.of_experts, is_fp8_format)) {
    faults.push_back({Loader::vllm, false,
                      "vLLM has no kernel for FP8 experts with unquantized activations; use Activations::dynamic"});
  }
  if (activations == Activations::static_scales && layers.of_experts.contains("fp8_row")) {
    faults.push_back({Loader::vllm, true, "vLLM rejects static activations for experts in fp8_row; choose fp8_tensor"});
  }
  if (const std::string module = module_with_cut_tiles(layers, all_fused); !module.empty()) {
    faults.push_back(
        {Loader::vllm, true,
         join({"vLLM rejects fp8_tile for ", quote(module), ", which it fuses with other layers and whose ",
               layers.shapes.at(module)[0], " rows are no multiple of 128; choose fp8_row"})});
  }
}

/// Checks the experts that are stored as layers.
inline void add_transformers_expert_fault(const LayerFormats& layers, const Architecture& architecture,
                                          LoaderFaults& faults) {
  const auto add = [&](bool is_refused, const std::string& fault) {
    faults.push_back({Loader::transformers, is_refused, join({"transformers ", fault, "; ", dequantize_advice})});
  };
  const std::set<std::string>& formats = layers.of_experts;
  if (architecture.has(ModelTrait::keeps_expert_layers)) {
    if (!layers.plain_stack.empty()) add(true, "loads this model wrongly unless all its experts are quantized");
  } else if (formats.empty()) {
    return;
  } else if (architecture.has(ModelTrait::stacks_plain_experts)) {
    add(true, "makes up random weights for the quantized experts of this model");
  } else if (formats.contains("nvfp4")) {
    add(true, "loads NVFP4 experts without their global scales, and gives no error");
  } else if (formats.size() > 1 || formats.contains("") || !layers.plain_stack.empty()) {
    add(true, "may load experts wrongly unless all are quantized alike");
  } else if (is_any_of(*formats.begin(), {"mxfp8_e4m3", "fp8_tile"})) {
    add(false, "fails on experts in " + *formats.begin());
  }
}

inline void add_transformers_faults(const LayerFormats& layers, const Architecture& architecture,
                                    LoaderFaults& faults) {
  const Json& config = architecture.config();
  std::set<std::string> formats;
  std::set<std::string> formats_of_numbered;
  std::string_view reader;
  const std::string_view readers[] = {type_with(config, ModelTrait::reads_weights, Towers::skip),
                                      type_with(config, ModelTrait::reads_weights)};
  for (const auto& [module, format] : layers.by_module) {
    if (!format.empty()) formats.insert(format);
    if (is_in_numbered_layer(module) && !architecture.is_in_tower(module)) formats_of_numbered.insert(format);
    if (is_packed(format) && reader.empty()) reader = readers[architecture.is_in_tower(module) ? 1 : 0];
  }
  if (!reader.empty()) {
    faults.push_back(
        {Loader::transformers, false,
         join({"transformers fails on the packed layers of a ", reader, " model with an AttributeError; ",
               formats.size() == 1 ? "load it with quantization_config=CompressedTensorsConfig(dequantize=True)"
                                   : dequantize_advice,
               ", or choose an 8-bit format"})});
  }
  add_transformers_expert_fault(layers, architecture, faults);
  const std::string_view renamed = type_with(config, ModelTrait::renames_layers, Towers::skip);
  if (!renamed.empty() && formats_of_numbered.size() > 1) {
    faults.push_back({Loader::transformers, true,
                      join({"transformers renames the layers of a ", renamed,
                            " model, and may load them wrongly unless all are quantized alike; select all, or ",
                            dequantize_advice})});
  }
  if (const std::string_view type = type_with(config, ModelTrait::reshapes_layers); !type.empty()) {
    faults.push_back({Loader::transformers, true,
                      join({"transformers does not use the layers of a ", type,
                            " model as they are stored, and may load quantized ones wrongly; ", dequantize_advice})});
  }
}

/// Adds each fault to the warnings. A fault that is refused fails instead, unless `only_loader` is the other loader.
inline void warn_or_refuse(const LoaderFaults& faults, Loader only_loader, const std::string& model,
                           std::vector<std::string>& warnings) {
  for (const LoaderFault& fault : faults) {
    if (fault.is_refused && (only_loader == Loader::any || only_loader == fault.loader)) {
      const char* const other = fault.loader == Loader::vllm ? "Loader::transformers" : "Loader::vllm";
      fail(model, {fault.text, ". For an output that only the other loader will get, use ", other});
    }
    warnings.push_back(fault.text);
  }
}

}  // namespace mxq::io::detail
