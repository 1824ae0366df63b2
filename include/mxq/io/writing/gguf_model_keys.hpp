// The metadata of a converted GGUF model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../checkpoint.hpp"
#include "../conventions/gguf.hpp"
#include "gguf_options.hpp"

namespace mxq::io::detail {

/// The keys of the output: those of `first_part`, brought up to date.
class GgufModelKeys {
 public:
  GgufModelKeys(const GgufFile& first_part, const std::vector<GgufTensorSpec>& tensors)
      : source_(first_part.metadata()), tensors_(tensors), keys_(first_part.keys()) {
    for (const char* const name : {"split.no", "split.count", "split.tensors.count"}) erase(name);
    if (!source_.contains(quantization_version_key)) set({quantization_version_key, std::uint32_t{2}});
  }

  [[nodiscard]] const std::vector<GgufKey>& all() const noexcept { return keys_; }

  void set(GgufKey key) {
    const auto found = std::ranges::find(keys_, key.name(), &GgufKey::name);
    (found == keys_.end() ? keys_.emplace_back(key) : *found) = std::move(key);
  }

  /// Sets llama.cpp's number for the type that most of the matrices have. FP4 counts before all other types.
  void set_file_type() {
    constexpr std::pair<std::string_view, std::uint32_t> numbers[] = {{"mxfp4", 38}, {"nvfp4", 39}, {"q8_0", 7},
                                                                      {"bf16", 32},  {"f16", 1},    {"f32", 0}};
    std::map<std::string_view, std::uint64_t> values;
    for (const GgufTensorSpec& tensor : tensors_) values[tensor.type] += extent_product(tensor.shape);
    const auto rank = [&](const auto& entry) {
      return std::pair(is_fp4(entry.first) && values[entry.first] != 0, values[entry.first]);
    };
    set({"general.file_type", std::ranges::max(numbers, {}, rank).second});
  }

  /// On Blackwell, llama.cpp rounds the input of an FP4 tensor to FP4 unless these two arrays forbid that. A tensor
  /// that is not `changed` keeps its entry. If it has none, it is weight-only unless it has a scale for its input.
  void set_activations(const Checkpoint& source, const std::set<std::string>& changed, bool are_fp4) {
    const auto old_names = find_items<std::string_view>(source_, names_key);
    const auto old_flags = find_items<bool>(source_, fp4_input_key);
    std::vector<std::string_view> names;
    std::vector<bool> flags;
    for (std::size_t index = 0; index < std::min(old_names.size(), old_flags.size()); ++index) {
      if (changed.contains(std::string(old_names[index]))) continue;
      names.push_back(old_names[index]);
      flags.push_back(are_fp4 || old_flags[index]);
    }
    const std::set<std::string_view> kept(names.begin(), names.end());
    for (const GgufTensorSpec& tensor : tensors_) {
      if (!is_fp4(tensor.type) || kept.contains(tensor.name)) continue;
      const bool has_input_scale = source.find(join({path_of(tensor.name), "input_scale"})) != nullptr;
      names.push_back(tensor.name);
      flags.push_back(are_fp4 || (has_input_scale && !changed.contains(tensor.name)));
    }
    set_or_erase(names_key, names);
    set_or_erase(fp4_input_key, flags);
  }

  /// Lists each P.scale that is a weight of its own in `source`, and now lies beside a quantized P.weight.
  void set_model_scales(const Checkpoint& source) {
    std::vector<std::string> names;
    for (const GgufTensorSpec& tensor : tensors_) {
      const std::string scale = scale_name_of(tensor.name);
      if (find_ggml_type(tensor.type)->block_values > 1 && source.find(scale) != nullptr) names.push_back(scale);
    }
    set_or_erase(model_scales_key, names);
  }

 private:
  static constexpr std::string_view quantization_version_key = "general.quantization_version";
  static constexpr std::string_view names_key = "general.tensor_extra.name";
  static constexpr std::string_view fp4_input_key = "general.tensor_extra.prec_a4";

  static bool is_fp4(std::string_view type) { return type == MXFP4::name || type == NVFP4::name; }

  void erase(std::string_view name) {
    std::erase_if(keys_, [name](const GgufKey& key) { return key.name() == name; });
  }

  template <class T>
  void set_or_erase(std::string_view name, const std::vector<T>& items) {
    if (items.empty()) return erase(name);
    set({name, items});
  }

  const GgufMetadata& source_;
  const std::vector<GgufTensorSpec>& tensors_;
  std::vector<GgufKey> keys_;
};

}  // namespace mxq::io::detail
