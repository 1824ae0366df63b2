// compressed-tensors, which transformers and vLLM load.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../weights/stored_rows.hpp"
#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

// clang-format off
inline constexpr Layout compressed_tensors_layouts[] = {
    {Convention::compressed_tensors, "mxfp4", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8},
    {Convention::compressed_tensors, "nvfp4", {"weight", "weight_packed", "weight_scale", "", "weight_global_scale"},
     DType::u8, DType::f8_e4m3},
    {Convention::compressed_tensors, "mxfp8_e4m3", weight_and_scale, DType::f8_e4m3, DType::u8},
    {Convention::compressed_tensors, "fp8_row",    weight_and_scale, DType::f8_e4m3, DType::f32},
    {Convention::compressed_tensors, "fp8_tile",   weight_and_scale, DType::f8_e4m3, DType::f32, Evidence::declared},
    {Convention::compressed_tensors, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32},
};
// clang-format on

inline constexpr std::string_view module_weight = ".weight";
inline constexpr const char* only_linear_layers = "compressed-tensors stores only the matrices of Linear layers";

inline void check_compressed_tensors_settings(const Json& settings, std::string_view file) {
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

/// Both come straight from a matrix's amax, as NVFP4 and compressed-tensors define them, unless g had to be limited.
inline float global_reciprocal_for(const FormatInfo& format, float amax, float global_scale) noexcept {
  const bool is_limited = !mxq::detail::is_finite(amax) || mxq::detail::magnitude_bits(amax) == 0 ||
                          global_scale == mxq::detail::min_global_scale;
  return format.name != NVFP4::name || is_limited ? reciprocal_of(global_scale)
                                                  : exact_quotient(E4M3::max * E2M1::max, amax);
}

/// Null if there is none.
inline const Layout* compressed_tensors_layout(const FormatInfo& format) noexcept {
  for (const Layout& layout : compressed_tensors_layouts) {
    if (layout.format == format.name) return &layout;
  }
  return nullptr;
}

inline std::string compressed_tensors_fault(const WeightSpec& weight, const FormatInfo& format) {
  if (compressed_tensors_layout(format) == nullptr) return "compressed-tensors does not store " + weight.format;
  if (weight.axis != Axis::last) return "compressed-tensors stores only blocks along the last axis";
  if (weight.shape.size() != 2 || !weight.name.ends_with(module_weight)) return only_linear_layers;
  if (weight.shape[1] % format.padded_to != 0) {
    return join({"compressed-tensors stores only widths that are a multiple of ", format.padded_to});
  }
  return {};
}

inline WeightStorage compressed_tensors_storage(const WeightSpec& weight, const FormatInfo& format) {
  const Layout& layout = *compressed_tensors_layout(format);
  const std::string stem = weight.name.substr(0, weight.name.size() - layout.endings.weight.size());
  const Shape scales = format.is_per_tensor() ? Shape{1} : scales_shape(format, weight.shape);
  WeightStorage storage{
      {{{join({stem, layout.endings.elements}), layout.elements, {weight.shape[0], format.row_bytes(weight.shape[1])}},
        {join({stem, layout.endings.scales}), layout.scales, scales}}},
      {1}};
  if (format.has_global_scale) {
    storage.roles.global_reciprocal = storage.group.tensors.size();
    storage.group.tensors.push_back({join({stem, layout.endings.global_reciprocal}), DType::f32, {1}});
  }
  return storage;
}

/// Settings for Linear layers in one format, all but the modules in `ignore`.
inline Json linear_layer_settings(const FormatInfo& format, const std::vector<std::string>& ignore) {
  Json weights = {{"num_bits", format.storage_bits}, {"type", "float"}, {"symmetric", true}, {"dynamic", false}};
  std::string storage = "float-quantized";
  if (!format.has_float_scales()) {
    const bool is_mx = !format.has_global_scale;
    storage = format.storage_bits == 8 ? "mxfp8-quantized" : join({format.name, "-pack-quantized"});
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

inline Json compressed_tensors_settings(const std::vector<WeightSpec>& weights) {
  const std::set<std::string> formats = quantized_formats(weights);
  if (formats.size() > 1) {
    misuse({"the weights are in both ", *formats.begin(), " and ", *formats.rbegin(),
            ", expected one format under compressed-tensors"});
  }
  std::set<std::string> plain_modules = {"lm_head"};  // A head that is tied to the embedding is in no file.
  for (const WeightSpec& weight : weights) {
    if (weight.shape.size() != 2 || !weight.name.ends_with(module_weight)) continue;
    const std::string owner = weight.name.substr(0, weight.name.size() - module_weight.size());
    if (formats.contains(weight.format)) {
      plain_modules.erase(owner);
    } else {
      plain_modules.insert(owner);
    }
  }
  return linear_layer_settings(mxq::format_named(*formats.begin()), {plain_modules.begin(), plain_modules.end()});
}

inline constexpr WritingRules compressed_tensors_writing{compressed_tensors_fault, compressed_tensors_storage,
                                                         compressed_tensors_settings, true};

inline constexpr ConventionRules compressed_tensors_rules{.convention = Convention::compressed_tensors,
                                                          .layouts = compressed_tensors_layouts,
                                                          .quant_method = "compressed-tensors",
                                                          .check_settings = check_compressed_tensors_settings,
                                                          .writing = &compressed_tensors_writing};

}  // namespace mxq::io::detail::inline MXQ_ABI
