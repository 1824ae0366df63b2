// Apple's MLX, which packs codes into 32-bit words.
#pragma once

#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline constexpr Endings mlx_endings = {"weight", "weight", "scales"};

inline constexpr Layout mlx_layouts[] = {
    {Convention::mlx, "mxfp4", mlx_endings, DType::u32, DType::u8, Evidence::declared},
    {Convention::mlx, "mxfp8_e4m3", mlx_endings, DType::u32, DType::u8, Evidence::declared},
    {Convention::mlx, "nvfp4", mlx_endings, DType::u32, DType::u8, Evidence::declared},
};

inline const char* mlx_config_key(const Json& config) {
  const char* const key = "quantization";
  return member(config, key).contains("bits") ? key : nullptr;
}

inline constexpr ConventionRules mlx_rules{
    .convention = Convention::mlx, .layouts = mlx_layouts, .config_key = mlx_config_key, .metadata_format = "mlx"};

}  // namespace mxq::io::detail::inline MXQ_ABI
