// The layers that inference servers fuse into one matrix, which then has one format and one global scale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../containers/names.hpp"
#include "../error.hpp"

namespace mxq::io::detail {

/// The names are relative to one parent module.
struct FusionRule {
  std::string_view name;  ///< The fused layer's name in vLLM.
  std::size_t needed;     ///< The rule applies if the first `needed` layers are present.
  std::string_view layers[9];
};

/// A layer is fused by the first rule that applies.
inline constexpr FusionRule fusions[] = {
    {"in_proj_qkvgfab",
     4,
     {"q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj", "forget_gate.f_a_proj", "g_proj", "g_a_proj",
      "output_gate_proj"}},
    {"qkv_proj", 2, {"q_proj", "k_proj", "v_proj"}},
    {"qkv_proj", 3, {"query", "key", "value"}},
    {"qkv_proj", 3, {"wq", "wk", "wv"}},
    {"qkv_proj", 3, {"q", "k", "v"}},
    {"to_qkv", 3, {"to_q", "to_k", "to_v"}},
    {"kv_proj", 2, {"key_proj", "value_proj"}},
    {"gate_up_proj", 2, {"gate_proj", "up_proj"}},
    {"gate_up_proj", 2, {"w1", "w3"}},
    {"gate_up_proj", 2, {"fc1", "fc3"}},
    {"gate_up_proj", 2, {"gate_proj", "dense_h_to_4h"}},
    {"fused_qkv_a_proj", 2, {"q_a_proj", "kv_a_proj_with_mqa", "g_proj"}},
    {"fused_qkv_a_proj", 2, {"wq_a", "wkv_a_with_mqa"}},
    {"fused_wqa_wkv", 2, {"q_a_proj", "kv_proj"}},
    {"fused_wqa_wkv", 2, {"wq_a", "wkv"}},
    {"fused_wkv_wgate", 2, {"kv_proj", "gate_proj"}},
    {"fused_wkv_wgate", 2, {"wkv", "wgate"}},
    {"wk_weights_proj", 2, {"wk", "weights_proj"}},
    {"in_proj_qkvz", 2, {"in_proj_qkv", "in_proj_z"}},
    {"in_proj_ba", 2, {"in_proj_b", "in_proj_a"}},
};

struct FusedLayer {
  std::string name;
  std::vector<std::string> modules;
};

/// Returns the groups into which `modules` are fused. No module is in two groups.
inline std::vector<FusedLayer> fused_layers(std::set<std::string> modules) {
  std::vector<FusedLayer> groups;
  for (const FusionRule& fusion : fusions) {
    const std::size_t known = groups.size();
    for (const std::string& module : modules) {
      if (leaf_of(module) != fusion.layers[0]) continue;
      const auto is_there = [&](std::string_view layer) { return modules.contains(join({path_of(module), layer})); };
      if (!std::all_of(fusion.layers, fusion.layers + fusion.needed, is_there)) continue;
      FusedLayer& group = groups.emplace_back(FusedLayer{join({path_of(module), fusion.name}), {}});
      for (const std::string_view layer : fusion.layers) {
        if (!layer.empty() && is_there(layer)) group.modules.push_back(join({path_of(module), layer}));
      }
    }
    for (std::size_t index = known; index < groups.size(); ++index) {
      for (const std::string& module : groups[index].modules) modules.erase(module);
    }
  }
  return groups;
}

/// Gives each module the name of the layer that it is fused into, or else its own name.
class FusedNames {
 public:
  explicit FusedNames(std::set<std::string> modules) {
    for (const FusedLayer& layer : fused_layers(std::move(modules))) {
      for (const std::string& module : layer.modules) names_[module] = layer.name;
    }
  }

  [[nodiscard]] std::string of(const std::string& module) const {
    const auto found = names_.find(module);
    return found == names_.end() ? module : found->second;
  }

 private:
  std::map<std::string, std::string> names_;
};

}  // namespace mxq::io::detail
