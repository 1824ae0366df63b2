// NVIDIA's Model Optimizer.
#pragma once

#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr Layout modelopt_layouts[] = {
    {Convention::modelopt, "nvfp4", {"weight", "weight", "weight_scale", "weight_scale_2"}, DType::u8, DType::f8_e4m3},
    {Convention::modelopt, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32},
};

inline constexpr ConventionRules modelopt_rules{.convention = Convention::modelopt,
                                                .layouts = modelopt_layouts,
                                                .quant_method = "modelopt",
                                                .settings_file = "hf_quant_config.json"};

}  // namespace mxq::io::detail::inline MXQ_ABI
