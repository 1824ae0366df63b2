// The quant_methods "fp8" and "mxfp8": DeepSeek's FP8 tiles, and what other models have made of their names.
#pragma once

#include <string>

#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr Endings scale_inv_endings = {"", "", "_scale_inv"};
inline constexpr Endings deepseek_v4_endings = {".weight", ".weight", ".scale"};

// clang-format off
inline constexpr Layout deepseek_layouts[] = {
    {Convention::deepseek, "mxfp8_e4m3", scale_inv_endings,   DType::f8_e4m3, DType::u8,  Evidence::declared},
    {Convention::deepseek, "fp8_tile",   scale_inv_endings,   DType::f8_e4m3, DType::f32},
    {Convention::deepseek, "fp8_tensor", scale_inv_endings,   DType::f8_e4m3, DType::f32, Evidence::exclusive},
    {Convention::deepseek, "fp8_row",    scale_inv_endings,   DType::f8_e4m3, DType::f32, Evidence::exclusive},
    {Convention::deepseek, "mxfp4",      scale_inv_endings,   DType::i8,      DType::u8,  Evidence::exclusive},
    {Convention::deepseek, "fp8_tile",   deepseek_v4_endings, DType::f8_e4m3, DType::f32, Evidence::exclusive},
    {Convention::deepseek, "mxfp4",      deepseek_v4_endings, DType::i8,      DType::u8,  Evidence::exclusive},
};
// clang-format on

/// A model has tiles, or else scales for rows and matrices. Tiles of 1 x 32 with E8M0 scales are MXFP8.
inline bool deepseek_allows(const Json& settings, const Layout& layout, const std::string& /*name*/) {
  const Json& tile = member(settings, "weight_block_size");
  if (layout.format == "mxfp8_e4m3") return tile.is_null() || tile == Json{1, 32};
  return tile.is_null() || (layout.format != "fp8_tensor" && layout.format != "fp8_row");
}

inline constexpr ConventionRules deepseek_rules{.convention = Convention::deepseek,
                                                .layouts = deepseek_layouts,
                                                .quant_methods = {"fp8", "mxfp8"},
                                                .allows = deepseek_allows};

}  // namespace mxq::io::detail::inline MXQ_ABI
