// The scales of activations and of the KV cache that compressed-tensors stores, as vLLM wants them.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "../conventions/compressed_tensors.hpp"
#include "../models/fused_layers.hpp"
#include "solution.hpp"

namespace mxq::io::detail {

struct LayerInput {
  const FormatInfo* format;  ///< Of the layer's weight.
  float amax;                ///< Negative if no token reached the layer.
};

/// Returns the E4M3 scale for values up to `amax`. All-zero activations can have any scale.
inline float fp8_scale(float amax) noexcept { return amax > 0 ? exact_quotient(amax, E4M3::max) : 1; }

inline void require_finite_range(float amax, const std::string& module) {
  if (!mxq::detail::is_finite(amax)) misuse({"the activations of ", quote(module), " are not finite"});
}

/// Returns the tensors that hold the scales of the layers' inputs. `layers` is by module.
///
/// Fused layers must have equal scales. Most of vLLM's kernels take the widest range of all experts, so every expert
/// gets that range, also one that no token reached.
inline std::map<std::string, float> input_scales(const std::map<std::string, LayerInput>& layers,
                                                 const std::string& model) {
  std::set<std::string> modules;
  for (const auto& [module, input] : layers) modules.insert(module);
  const FusedNames fused(modules);
  const auto sharers_of = [&](const std::string& module) {
    const std::string_view experts = experts_around(module);
    return experts.empty() ? fused.of(module) : join({experts, ".", leaf_of(fused.of(module))});
  };
  std::map<std::string, float> widest;
  for (const auto& [module, input] : layers) {
    require_finite_range(input.amax, module);
    float& amax = widest.try_emplace(sharers_of(module), input.amax).first->second;
    amax = std::max(amax, input.amax);
  }
  std::map<std::string, float> scales;
  for (const auto& [module, input] : layers) {
    const float amax = widest.at(sharers_of(module));
    if (amax < 0) {
      fail(model, {"no token reached ", quote(module), ", so its input has no scale; leave it out in the chooser"});
    }
    if (input.format->has_global_scale) {
      scales[module + ".input_global_scale"] =
          global_reciprocal_for(*input.format, amax, mxq::nvfp4_global_scale(amax));
    } else {
      scales[module + ".input_scale"] = fp8_scale(amax);
    }
  }
  return scales;
}

inline std::map<std::string, float> cache_scales(const std::map<std::string, CacheRange>& ranges) {
  if (ranges.empty()) misuse({"the KV cache is to be FP8, but the solution has no range for it"});
  std::map<std::string, float> scales;
  for (const auto& [module, range] : ranges) {
    for (const auto& [leaf, amax] : {std::pair(".k_scale", range.keys), std::pair(".v_scale", range.values)}) {
      require_finite_range(amax, module);
      scales[module + leaf] = fp8_scale(amax);
    }
  }
  return scales;
}

}  // namespace mxq::io::detail
