// compressed-tensors, which transformers and vLLM load.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "../weights/stored_rows.hpp"
#include "compressed_tensors_config.hpp"
#include "rules.hpp"

namespace mxq::io::detail {

// clang-format off
inline constexpr StorageLayout compressed_tensors_layouts[] = {
    {Convention::compressed_tensors, "mxfp4", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8},
    {Convention::compressed_tensors, "mxfp6_e2m3", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8,
     Evidence::declared},
    {Convention::compressed_tensors, "nvfp4", {"weight", "weight_packed", "weight_scale", "", "weight_global_scale"},
     DType::u8, DType::f8_e4m3},
    {Convention::compressed_tensors, "nvfp4_ue5m3", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8,
     Evidence::exclusive},
    {Convention::compressed_tensors, "mxfp8_e4m3", weight_and_scale, DType::f8_e4m3, DType::u8},
    {Convention::compressed_tensors, "fp8_row",    weight_and_scale, DType::f8_e4m3, DType::f32},
    {Convention::compressed_tensors, "fp8_tile",   weight_and_scale, DType::f8_e4m3, DType::f32, Evidence::declared},
    {Convention::compressed_tensors, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32},
};
// clang-format on

inline constexpr const char* only_linear_layers = "compressed-tensors stores only the matrices of Linear layers";

/// Whether the settings, or one of their groups, have the format that auto-round has added for UE5M3 scales.
inline bool declares_ue5m3(const Json& scope) { return member(scope, "format") == "nvfp4-e5m3-pack-quantized"; }

inline std::string compressed_tensors_settings_fault(const Json& settings) {
  for (const Json& group : member(settings, "config_groups")) {
    const Json& weights = member(group, "weights");
    const std::string_view order = text_of(member(weights, "actorder"));
    if (member(weights, "symmetric") == false || order == "group" || order == "dynamic") {
      return "declares weights with zero points or reordered columns, which mxq does not read";
    }
    const bool has_ue5m3 = declares_ue5m3(member(group, "format").is_null() ? settings : group);
    if (has_ue5m3 && member(weights, "num_bits") == 4 && member(weights, "group_size") != NVFP4_UE5M3::block_cols) {
      return "declares UE5M3 scales for groups of other than 16 values, which mxq does not read";
    }
  }
  const Json& sparsity = member(member(settings, "sparsity_config"), "format");
  return sparsity.is_null() || sparsity == "dense" ? "" : "declares sparse storage, which mxq does not read";
}

/// Packed integers can have the same shapes as packed floats, so some group in the settings must declare floats. Nor
/// do the tensors show that a byte is a UE5M3 scale.
inline bool compressed_tensors_allows(const Json& settings, const StorageLayout& layout, const std::string& /*name*/) {
  const Json& groups = member(settings, "config_groups");
  if (layout.format == NVFP4_UE5M3::name)
    return declares_ue5m3(settings) || std::any_of(groups.begin(), groups.end(), declares_ue5m3);
  return groups.empty() || std::any_of(groups.begin(), groups.end(), [&](const Json& group) {
           const Json& weights = member(group, "weights");
           return layout.elements != DType::u8 || member(weights, "type") != "int";
         });
}

/// Returns the reciprocal of the global scale, as compressed-tensors stores it. For NVFP4 that is computed from the
/// amax, as compressed-tensors does, because 1 / global_scale may round differently. If the global scale was clamped,
/// is special, or does not come from the amax by a usual rule, its plain reciprocal is used.
inline float global_reciprocal_for(const FormatInfo& format, float amax, float global_scale) noexcept {
  const bool is_limited = !mxq::detail::is_finite(amax) || mxq::detail::magnitude_bits(amax) == 0 ||
                          global_scale == mxq::detail::min_global_scale<E4M3>;
  if (format.name != NVFP4::name || is_limited) return reciprocal_of(global_scale);
  if (global_scale == mxq::nvfp4_global_scale(amax)) return exact_quotient(E4M3::max * E2M1::max, amax);
  if (global_scale != mxq::nvfp4_global_scale(amax, ScaleSearch::squared_error)) return reciprocal_of(global_scale);
  return exact_quotient(mxq::detail::largest_default_scale(ScaleKind::e4m3) * E2M1::max, amax);
}

/// Returns null if compressed-tensors does not store `format`. The library itself cannot load auto-round's addition.
inline const StorageLayout* compressed_tensors_layout(const FormatInfo& format) noexcept {
  for (const StorageLayout& layout : compressed_tensors_layouts) {
    if (layout.format == format.name && format.name != NVFP4_UE5M3::name) return &layout;
  }
  return nullptr;
}

inline std::string compressed_tensors_fault(const WeightSpec& weight, const FormatInfo& format) {
  if (compressed_tensors_layout(format) == nullptr) return "compressed-tensors does not store " + weight.format;
  if (weight.axis != Axis::last) return "compressed-tensors stores only blocks along the last axis";
  if (!is_module_matrix(weight.name, weight.shape)) return only_linear_layers;
  if (weight.shape[1] % format.padded_to != 0) {
    return join({"compressed-tensors stores only widths that are a multiple of ", format.padded_to});
  }
  return {};
}

inline WeightStorage compressed_tensors_storage(const WeightSpec& weight, const FormatInfo& format) {
  const StorageLayout& layout = *compressed_tensors_layout(format);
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

inline constexpr WritingRules compressed_tensors_writing{.storage_fault = compressed_tensors_fault,
                                                         .storage = compressed_tensors_storage,
                                                         .settings = compressed_tensors_settings,
                                                         .can_declare_activations = true};

inline constexpr ConventionRules compressed_tensors_rules{.convention = Convention::compressed_tensors,
                                                          .layouts = compressed_tensors_layouts,
                                                          .quant_methods = {"compressed-tensors"},
                                                          .settings_fault = compressed_tensors_settings_fault,
                                                          .allows = compressed_tensors_allows,
                                                          .writing = &compressed_tensors_writing};

}  // namespace mxq::io::detail
