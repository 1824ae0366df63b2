// The conventions under which checkpoints store quantized weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "../detail/base/config.hpp"

namespace mxq::io {

enum class Convention {
  none,  ///< Every tensor stands for itself.
  mxq,
  gpt_oss,
  compressed_tensors,
  modelopt,
  deepseek,
  mlx,
  native,  ///< NAME.elements and NAME.scales, in safetensors' own MX types.
  gguf,
};

/// The axis of a weight that blocks run along.
enum class Axis { last = -1, second_last = -2 };

namespace detail::inline MXQ_ABI {

struct ConventionFacts {
  Convention convention;
  std::string_view name;
  /// Its `quantization_config.quant_method` in config.json, if it has one.
  std::string_view quant_method = {};
};

inline constexpr ConventionFacts conventions[] = {
    {Convention::none, "none"},
    {Convention::mxq, "mxq", "mxq"},
    {Convention::gpt_oss, "gpt-oss", "mxfp4"},
    {Convention::compressed_tensors, "compressed-tensors", "compressed-tensors"},
    {Convention::modelopt, "modelopt", "modelopt"},
    {Convention::deepseek, "deepseek", "fp8"},
    {Convention::mlx, "mlx"},
    {Convention::native, "native"},
    {Convention::gguf, "gguf"},
};

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Such as "gpt-oss" or "compressed-tensors".
[[nodiscard]] constexpr std::string_view convention_name(Convention convention) noexcept {
  for (const detail::ConventionFacts& facts : detail::conventions) {
    if (facts.convention == convention) return facts.name;
  }
  return "unknown";
}

[[nodiscard]] constexpr std::optional<Convention> find_convention(std::string_view name) noexcept {
  for (const detail::ConventionFacts& facts : detail::conventions) {
    if (facts.name == name) return facts.convention;
  }
  return std::nullopt;
}

}  // namespace MXQ_ABI
}  // namespace mxq::io
