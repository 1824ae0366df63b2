// What the reader and the writer need to know of a convention. Each convention has one file that fills this in, and an
// entry in all.hpp.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../containers/json.hpp"
#include "../containers/tensor_group.hpp"
#include "../weights/weight_spec.hpp"
#include "layout.hpp"
#include "match.hpp"

namespace mxq::io::detail {

/// How one quantized weight is to be stored.
struct WeightStorage {
  TensorGroup group;
  Roles roles;
};

/// What a config says beyond the formats of the weights.
struct Declarations {
  Activations activations;
  KvCache kv_cache;

  [[nodiscard]] bool empty() const noexcept {
    return activations == Activations::unquantized && kv_cache == KvCache::unquantized;
  }
};

struct WritingRules {
  /// Returns why a weight of two or more dimensions cannot be stored, or "" if it can.
  std::string (*storage_fault)(const WeightSpec& weight, const FormatInfo& format);
  WeightStorage (*storage)(const WeightSpec& weight, const FormatInfo& format);
  /// Returns the `quantization_config` for these weights, of which at least one is quantized.
  Json (*settings)(const std::vector<WeightSpec>& weights, const Declarations& declared);
  /// Whether the convention's config can tell a loader to quantize activations and the KV cache.
  bool can_declare_activations = false;
};

/// A convention leaves the members that it does not need empty.
struct ConventionRules {
  Convention convention;
  std::span<const StorageLayout> layouts = {};
  /// The values of `quantization_config.quant_method` in config.json that name this convention.
  std::string_view quant_methods[2] = {};
  /// Returns the convention's own top-level key if `config` has it, or null. That key takes precedence over any
  /// quant_method.
  const char* (*config_key)(const Json& config) = nullptr;
  /// The convention's own file beside config.json, and its `format` in a header's metadata. They name the convention if
  /// config.json does not.
  std::string_view settings_file = {};
  std::string_view metadata_format = {};
  /// Whether an entry of a header's metadata belongs to this convention.
  bool (*owns_metadata)(const Metadata& metadata, const std::string& key) = nullptr;
  /// Returns what mxq cannot honour in these settings, or "". It is called for the settings of every convention.
  std::string (*settings_fault)(const Json& settings) = nullptr;
  /// Whether the settings allow the weight `name` to have `layout`, which is one of this convention's.
  bool (*allows)(const Json& settings, const StorageLayout& layout, const std::string& name) = nullptr;
  /// Reads the weights that markers or settings describe one by one. This runs before any layout is tried.
  std::vector<StoredWeight> (*read_described)(const ModelContents& contents) = nullptr;
  const WritingRules* writing = nullptr;
};

inline std::set<std::string> quantized_formats(const std::vector<WeightSpec>& weights) {
  std::set<std::string> formats;
  for (const WeightSpec& weight : weights) {
    if (mxq::find_format(weight.format) != nullptr) formats.insert(weight.format);
  }
  return formats;
}

}  // namespace mxq::io::detail
