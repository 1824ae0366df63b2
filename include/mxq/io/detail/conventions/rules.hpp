// What a convention tells the reader and the writer. Each has one file that fills this in, and a row in all.hpp.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../weight_spec.hpp"
#include "../containers/json.hpp"
#include "../containers/tensor_group.hpp"
#include "layout.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// How one quantized weight is to be stored.
struct WeightStorage {
  TensorGroup group;
  Roles roles;
};

struct WritingRules {
  /// Why a weight of two or more dimensions cannot be stored, or "" if it can.
  std::string (*storage_fault)(const WeightSpec& weight, const FormatInfo& format);
  WeightStorage (*storage)(const WeightSpec& weight, const FormatInfo& format);
  /// The `quantization_config` for these weights, of which at least one is quantized.
  Json (*settings)(const std::vector<WeightSpec>& weights);
  /// Whether its loaders want a config that gives one format, for Linear layers only.
  bool is_for_linear_layers;
};

/// What a convention does not need stays empty.
struct ConventionRules {
  Convention convention;
  std::span<const Layout> layouts = {};
  /// Its `quantization_config.quant_method` in config.json.
  std::string_view quant_method = {};
  /// A key of its own at the top of config.json, if the config has it. That goes before any quant_method.
  const char* (*config_key)(const Json& config) = nullptr;
  /// A file of its own beside config.json, or the `format` in a header's metadata. These count if the config is silent.
  std::string_view settings_file = {};
  std::string_view metadata_format = {};
  /// Fails if a `quantization_config`, of any convention, says what mxq cannot honour.
  void (*check_settings)(const Json& settings, std::string_view file) = nullptr;
  /// The weights that the metadata describes, which need no layout.
  std::vector<StoredWeight> (*read_described)(const Metadata& metadata, const std::vector<Tensor>& tensors,
                                              std::string_view file) = nullptr;
  const WritingRules* writing = nullptr;
};

inline std::set<std::string> quantized_formats(const std::vector<WeightSpec>& weights) {
  std::set<std::string> formats;
  for (const WeightSpec& weight : weights) {
    if (mxq::find_format(weight.format) != nullptr) formats.insert(weight.format);
  }
  return formats;
}

/// Scales of other tile sizes can have the same shape as ours, so they must be refused here.
inline void check_tile_size(const Json& tile, std::string_view file) {
  if (!tile.is_null() && tile != Json{128, 128}) {
    fail(file, {"declares FP8 tiles of ", tile.dump().substr(0, 40), ", but mxq reads only [128,128]"});
  }
}

}  // namespace mxq::io::detail::inline MXQ_ABI
