// DeepSeek's FP8 tiles.
#pragma once

#include <string_view>

#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr Layout deepseek_layouts[] = {
    {Convention::deepseek, "fp8_tile", {"", "", "_scale_inv"}, DType::f8_e4m3, DType::f32},
};

inline void check_deepseek_settings(const Json& settings, std::string_view file) {
  check_tile_size(member(settings, "weight_block_size"), file);
}

inline constexpr ConventionRules deepseek_rules{.convention = Convention::deepseek,
                                                .layouts = deepseek_layouts,
                                                .quant_method = "fp8",
                                                .check_settings = check_deepseek_settings};

}  // namespace mxq::io::detail::inline MXQ_ABI
