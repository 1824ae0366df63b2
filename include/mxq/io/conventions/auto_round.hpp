// Intel's auto-round. Its float formats use the same tensors as compressed-tensors.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "rules.hpp"

namespace mxq::io::detail {

// clang-format off
inline constexpr StorageLayout auto_round_layouts[] = {
    {Convention::auto_round, "mxfp4", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8, Evidence::exclusive},
    {Convention::auto_round, "nvfp4", {"weight", "weight_packed", "weight_scale", "", "weight_global_scale"},
     DType::u8, DType::f8_e4m3, Evidence::exclusive},
    {Convention::auto_round, "nvfp4_ue5m3", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8,
     Evidence::exclusive},
    {Convention::auto_round, "mxfp8_e4m3", weight_and_scale, DType::f8_e4m3, DType::u8,  Evidence::exclusive},
    {Convention::auto_round, "mxfp8_e5m2", weight_and_scale, DType::f8_e5m2, DType::u8,  Evidence::exclusive},
    {Convention::auto_round, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32, Evidence::exclusive},
    {Convention::auto_round, "fp8_row",    weight_and_scale, DType::f8_e4m3, DType::f32, Evidence::exclusive},
};
// clang-format on

struct AutoRoundScheme {
  std::string data_type;
  bool has_blocks_of_16;

  [[nodiscard]] bool has_ue5m3_scales() const { return data_type.starts_with("nvfp4_v2"); }
};

/// Returns the model's scheme, and those of single layers, which inherit what they do not state.
inline std::vector<AutoRoundScheme> auto_round_schemes(const Json& settings) {
  std::vector<AutoRoundScheme> schemes;
  const auto add = [&](const Json& scheme) {
    const auto setting = [&](const char* key) -> const Json& {
      return member(member(scheme, key).is_null() ? settings : scheme, key);
    };
    // A layer of 16 bits is not quantized.
    if (setting("bits") != 16)
      schemes.push_back({std::string(text_of(setting("data_type"))), setting("group_size") == 16});
  };
  add(settings);
  for (const Json& layer : member(settings, "extra_config")) add(layer);
  return schemes;
}

/// auto-round's MX integers, and its UE5M3 scales for blocks of 32, have the names, types and shapes of MXFP4. So only
/// the settings reveal them.
inline std::string auto_round_settings_fault(const Json& settings) {
  std::string fault;
  for_each_member(settings, [&](const std::string& key, const Json& value) {
    if (key != "data_type" || !text_of(value).starts_with("mx_int")) return;
    fault = join({"has the data_type ", excerpt(value), ", which mxq does not read"});
  });
  for (const AutoRoundScheme& scheme : auto_round_schemes(settings)) {
    if (!scheme.has_ue5m3_scales() || scheme.has_blocks_of_16) continue;
    fault = join(
        {"has the data_type ", quote(scheme.data_type), " with a group_size other than 16, which mxq does not read"});
  }
  return fault;
}

/// Scales of one byte for blocks of 16 are UE5M3 only if the settings leave no other choice, since E8M0 looks the same.
inline bool auto_round_allows(const Json& settings, const StorageLayout& layout, const std::string& /*name*/) {
  if (layout.format != NVFP4_UE5M3::name || settings.is_null()) return true;
  const std::vector<AutoRoundScheme> schemes = auto_round_schemes(settings);
  return std::ranges::any_of(schemes, &AutoRoundScheme::has_ue5m3_scales) &&
         std::ranges::none_of(schemes, [](const AutoRoundScheme& one) {
           return one.has_blocks_of_16 && one.data_type.starts_with("mx_");
         });
}

inline constexpr ConventionRules auto_round_rules{.convention = Convention::auto_round,
                                                  .layouts = auto_round_layouts,
                                                  .quant_methods = {"auto-round", "auto_round"},
                                                  .settings_fault = auto_round_settings_fault,
                                                  .allows = auto_round_allows};

}  // namespace mxq::io::detail
