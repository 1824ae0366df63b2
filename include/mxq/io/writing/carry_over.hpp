// What a converted checkpoint takes over from its source: file names, metadata, configs and companions.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../checkpoint.hpp"
#include "../conventions/rules.hpp"
#include "../conventions/settings.hpp"
#include "../models/companions.hpp"
#include "../os/staged_output.hpp"
#include "earlier_output.hpp"
#include "write_options.hpp"

namespace mxq::io::detail {

inline bool is_single_file(const fs::path& output, const WriteOptions& options) {
  return options.kind == OutputKind::file || has_ending(output, safetensors_ending);
}

inline Declarations declarations_of(const WriteOptions& options) noexcept {
  return {options.activations, options.kv_cache};
}

/// Whether the checkpoint was opened by the name of one safetensors or GGUF file.
inline bool is_named_file(const Checkpoint& source) {
  const fs::path path = from_utf8(source.name());
  return !is_folder(path) && !has_ending(path, ".json");
}

/// Fails if `source` is one shard of several, because a folder made from it would look like a whole model.
inline void refuse_lone_shard(const Checkpoint& source) {
  const fs::path& file = source.files().front();
  if (!is_named_file(source) || source.files().size() > 1) return;
  const auto refuse = [&](const fs::path& whole) {
    fail(source.name(),
         {"is one shard of several; name ", whole, " for the whole model, or write a .safetensors file"});
  };
  for (const std::string& name : ending_in(list_folder(source.folder()), index_ending)) {
    const Json shards = member(parse_or_null(as_text(MappedFile(inside(source.folder(), name)).bytes())), "weight_map");
    const auto count = static_cast<std::size_t>(std::count(shards.begin(), shards.end(), utf8(file.filename())));
    if (count != 0 && count != shards.size()) refuse(inside(source.folder(), name));
  }
  if (shard_count(utf8(file.filename())) > 1) refuse("its folder");
}

inline Metadata carried_metadata(const Checkpoint& source) {
  Metadata metadata = without_quantization(source.metadata());
  metadata["format"] = "pt";  // transformers looks for this. The source's value, such as "mlx", would be wrong.
  return metadata;
}

inline std::string_view carried_stem(const Checkpoint& source) {
  const std::string_view stem = loader_stem(source.files().front());
  return stem.empty() ? loader_stems[0] : stem;
}

/// Whether the other files in the source's folder belong to the model. A file that is opened by its name may lie among
/// unrelated files.
inline bool owns_folder(const Checkpoint& source) {
  const Json config = source.config();
  if (!is_named_file(source)) return true;
  // If the config's settings were used to read the weights, then the config belongs to the model.
  const bool is_described =
      !find_settings(config, config_name).empty() && std::ranges::any_of(source.weights(), [](const Weight& weight) {
        return !weight.is_plain() && weight.convention() != Convention::gguf;
      });
  return is_described ||
         (!loader_stem(source.files().front()).empty() && (config.is_null() || is_model_config(config)));
}

/// The files beside the weights that a folder made from a checkpoint takes over.
struct CarriedFiles {
  std::map<std::string, Json> configs;  ///< config.json and params.json, by name. They are rewritten.
  std::set<std::string> companions;     ///< They are copied unchanged. The paths are relative to the source's folder.
};

/// Searches the folder of `options.source`. Nothing is carried over without a source, or into a single file.
inline CarriedFiles carried_files(const fs::path& output, const WriteOptions& options) {
  if (options.source == nullptr || is_single_file(output, options) || !owns_folder(*options.source)) return {};
  const Checkpoint& source = *options.source;
  CarriedFiles carried;
  for (const std::string name : {config_name, params_name}) {
    const bool is_wanted = name == config_name || has_params(source.files().front());
    if (is_wanted && is_present(source.folder() / name)) carried.configs[name] = read_json_file(source.folder() / name);
  }
  carried.companions = CompanionSearch(source.folder()).find(carried_stem(source) == "adapter_model");
  return carried;
}

/// Lists all the files that an output is made from.
inline std::vector<fs::path> input_files(const WriteOptions& options, const CarriedFiles& carried) {
  std::vector<fs::path> files = options.other_inputs;
  if (options.source == nullptr) return files;
  const Checkpoint& source = *options.source;
  files.insert(files.end(), source.files().begin(), source.files().end());
  for (const auto& [name, config] : carried.configs) files.push_back(inside(source.folder(), name));
  for (const std::string& name : carried.companions) files.push_back(inside(source.folder(), name));
  return files;
}

/// Lists the files in the source's folder that the output will lack, except hidden files and weights.
inline std::vector<std::string> files_left_behind(const Checkpoint& source, const CarriedFiles& carried) {
  std::set<std::string> taken;
  for (const std::string& name : carried.companions) taken.insert(name.substr(0, name.find('/')));
  for (const fs::path& file : source.files()) taken.insert(utf8(file.filename()));
  const bool is_owner = owns_folder(source);
  std::vector<std::string> names = list_folder(source.folder());
  std::erase_if(names, [&](const std::string& name) {
    if (!is_owner) return name != config_name && !is_loaded_companion(name);
    return name[0] == '.' || taken.contains(name) || describes_weights_of(name, carried_stem(source));
  });
  return names;
}

/// Whether the output should keep the quantization settings of `source`. That is so if every weight is stored as it
/// was, and the settings say more than mxq's would, such as how activations are quantized.
inline bool keeps_settings(const Checkpoint& source, const std::vector<WeightSpec>& weights,
                           const WriteOptions& options) {
  const Convention convention = options.convention;
  const std::vector<FoundSettings> all_found = find_settings(source.config(), config_name);
  if (all_found.empty() || convention_in(all_found[0]) != convention || !declarations_of(options).empty()) return false;
  const bool is_stored_alike = std::ranges::all_of(weights, [&](const WeightSpec& weight) {
    const Weight* const old = source.find(weight.name);
    return old != nullptr && old->format() == weight.format && (old->is_plain() || old->convention() == convention);
  });
  if (!is_stored_alike || quantized_formats(weights).empty()) return false;
  const Json ours = writing_rules(convention).settings(weights, declarations_of(options));
  bool says_more = false;
  for (const auto& [key, value] : all_found[0].settings.items()) says_more = says_more || !ours.contains(key);
  for_each_member(all_found[0].settings, [&](const std::string& key, const Json& value) {
    says_more = says_more || (key.ends_with("_activations") && is_set(value));
  });
  return says_more;
}

}  // namespace mxq::io::detail
