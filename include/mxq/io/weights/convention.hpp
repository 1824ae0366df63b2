// The conventions under which checkpoints store quantized weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "../../base/config.hpp"

namespace mxq::io {

enum class Convention {
  none,  ///< Every tensor is a plain weight.
  mxq,
  gpt_oss,
  compressed_tensors,
  modelopt,
  deepseek,
  mlx,
  native,  ///< NAME.elements and NAME.scales, in safetensors' own MX types.
  gguf,
  comfy,  ///< ComfyUI's.
  quark,
  torchao,
  mistral,
  fbgemm,
  auto_round,
};

/// The axis of a weight that blocks run along.
enum class Axis { last = -1, second_last = -2 };

/// What a config tells its loader to do with the inputs of quantized layers.
enum class Activations {
  unquantized,
  dynamic,  ///< Quantize the inputs too, with scales that are computed at run time.
  /// Quantize the inputs too, under scales that are stored in the checkpoint. Formats that have no such scale, which
  /// are all but nvfp4, fp8_row and fp8_tensor, get dynamic activations.
  static_scales,
};

/// What a config tells its loader to do with the keys and values that attention caches.
enum class KvCache {
  unquantized,
  fp8,  ///< E4M3, under the scales `k_scale` and `v_scale` of each attention module.
};

inline constexpr Convention all_conventions[] = {
    Convention::none,     Convention::mxq,      Convention::gpt_oss,   Convention::compressed_tensors,
    Convention::modelopt, Convention::deepseek, Convention::mlx,       Convention::native,
    Convention::gguf,     Convention::comfy,    Convention::quark,     Convention::torchao,
    Convention::mistral,  Convention::fbgemm,   Convention::auto_round};

/// Returns a name such as "gpt-oss" or "compressed-tensors".
[[nodiscard]] constexpr std::string_view convention_name(Convention convention) noexcept {
  switch (convention) {
    case Convention::none: return "none";
    case Convention::mxq: return "mxq";
    case Convention::gpt_oss: return "gpt-oss";
    case Convention::compressed_tensors: return "compressed-tensors";
    case Convention::modelopt: return "modelopt";
    case Convention::deepseek: return "deepseek";
    case Convention::mlx: return "mlx";
    case Convention::native: return "native";
    case Convention::gguf: return "gguf";
    case Convention::comfy: return "comfy";
    case Convention::quark: return "quark";
    case Convention::torchao: return "torchao";
    case Convention::mistral: return "mistral";
    case Convention::fbgemm: return "fbgemm";
    case Convention::auto_round: return "auto-round";
  }
  return "unknown";
}

[[nodiscard]] constexpr std::optional<Convention> find_convention(std::string_view name) noexcept {
  for (const Convention convention : all_conventions) {
    if (io::convention_name(convention) == name) return convention;
  }
  return std::nullopt;
}

}  // namespace mxq::io
