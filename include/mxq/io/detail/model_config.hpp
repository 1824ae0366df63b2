// What a model's config.json says about quantization: reading it, and writing it for a new checkpoint.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../convention.hpp"
#include "format_facts.hpp"
#include "json.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr const char* config_name = "config.json";
inline constexpr const char* modelopt_config_name = "hf_quant_config.json";
inline constexpr const char* quantization_key = "quantization_config";

/// Where a config may hold the settings: at the top, or in a multimodal model's text_config.
inline const Json& quantization_settings(const Json& config) {
  const Json& settings = member(config, quantization_key);
  return settings.is_null() ? member(member(config, "text_config"), quantization_key) : settings;
}

/// Scales of other tile sizes can have the same shape as ours, so they must be refused here.
inline void check_tile_size(const Json& tile, std::string_view file) {
  if (!tile.is_null() && tile != Json{128, 128}) {
    fail(file, {"declares FP8 tiles of ", tile.dump().substr(0, 40), ", but mxq reads only [128,128]"});
  }
}

inline void check_settings(const Json& config, std::string_view file) {
  const Json& settings = quantization_settings(config);
  check_tile_size(member(settings, "weight_block_size"), file);
  for (const Json& group : member(settings, "config_groups")) {
    const Json& weights = member(group, "weights");
    check_tile_size(member(weights, "block_structure"), file);
    const std::string_view order = text_of(member(weights, "actorder"));
    if (member(weights, "symmetric") == false || order == "group" || order == "dynamic") {
      fail(file, {"declares weights with zero points or reordered columns, which mxq does not read"});
    }
  }
  if (const Json& transforms = member(settings, "transform_config"); !transforms.empty()) {
    fail(file, {"declares a transform_config, so its weights mean nothing without rotations that mxq does not apply"});
  }
}

/// The convention that `config` names, or Convention::none.
inline Convention declared_convention(const Json& config, std::string_view file) {
  if (member(config, "quantization").contains("bits")) return Convention::mlx;
  const std::string_view method = text_of(member(quantization_settings(config), "quant_method"));
  if (method.empty()) return Convention::none;
  for (const ConventionFacts& facts : conventions) {
    if (facts.quant_method == method) return facts.convention;
  }
  fail(file, {"has the quant_method ", quote(method), ", which mxq does not know; name a convention that its tensors ",
              "follow, or \"none\" to list them raw"});
}

inline void remove_quantization(Json& config) {
  config.erase(quantization_key);
  if (member(config, "quantization").contains("bits")) config.erase("quantization");
  if (member(config, "text_config").is_object()) config["text_config"].erase(quantization_key);
}

/// Settings for Linear layers in one format, all but the modules in `ignore`.
inline Json compressed_tensors_settings(const FormatFacts& format, const std::vector<std::string>& ignore) {
  Json weights = {{"num_bits", format.element_bits}, {"type", "float"}, {"symmetric", true}, {"dynamic", false}};
  std::string storage = "float-quantized";
  if (format.scale_kind != ScaleKind::float32) {
    const bool is_mx = format.scale_kind == ScaleKind::e8m0;
    storage = format.element_bits == 8 ? "mxfp8-quantized" : join({format.name, "-pack-quantized"});
    weights["strategy"] = is_mx ? "group" : "tensor_group";
    weights["group_size"] = format.block_cols;
    weights["scale_dtype"] = is_mx ? "torch.uint8" : "torch.float8_e4m3fn";
  } else if (format.block_cols != whole_axis) {
    weights["strategy"] = "block";
    weights["block_structure"] = {format.block_rows, format.block_cols};
  } else {
    weights["strategy"] = format.block_rows == 1 ? "channel" : "tensor";
  }
  const Json group = {
      {"format", storage}, {"targets", {"Linear"}}, {"weights", weights}, {"input_activations", nullptr}};
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", storage},
          {"config_groups", {{"group_0", group}}},
          {"ignore", ignore}};
}

}  // namespace mxq::io::detail::inline MXQ_ABI
