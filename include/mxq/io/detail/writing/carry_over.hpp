// What a checkpoint that is made from another takes over from it, and what it must leave alone.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "../../checkpoint.hpp"
#include "../conventions/settings.hpp"
#include "../models/companions.hpp"
#include "../system/staged_output.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// Fails if replacing the output `name` would touch a file of `source`, or what one of them links to.
inline void refuse_source_as_output(const Checkpoint& source, const fs::path& name, bool is_single_file) {
  const fs::path output = resolve_output(name, is_single_file);
  bool collides = is_same_file(source.folder().empty() ? "." : source.folder(), output);
  for (const fs::path& file : source.files()) {
    std::error_code ignored;
    collides = collides || is_same_file(file, output) || is_same_file(file.parent_path(), output) ||
               is_same_file(fs::canonical(file, ignored).parent_path(), output);
  }
  if (collides) fail(name.native(), {"is the input, or holds it; the input is never the output"});
}

/// Whether it was opened by the name of one safetensors or GGUF file.
inline bool is_named_file(const Checkpoint& source) {
  return !is_folder(source.name()) && !has_ending(source.name(), ".json");
}

/// A folder made from one shard of several would look like a whole model.
inline void refuse_lone_shard(const Checkpoint& source) {
  const fs::path& file = source.files().front();
  if (!is_named_file(source) || source.files().size() > 1) return;
  const auto refuse = [&](const fs::path& whole) {
    fail(source.name(),
         {"is one shard of several; name ", whole.native(), " for the whole model, or write a .safetensors file"});
  };
  for (const std::string& name : ending_in(list_folder(source.folder()), index_ending)) {
    const Json shards = member(parse_or_null(as_text(MappedFile(source.folder() / name).bytes())), "weight_map");
    const auto count = static_cast<std::size_t>(std::count(shards.begin(), shards.end(), file.filename().native()));
    if (count != 0 && count != shards.size()) refuse(source.folder() / name);
  }
  if (shard_count(file.filename()) > 1) refuse("its folder");
}

inline Metadata carried_metadata(const Checkpoint& source) {
  Metadata metadata = without_quantization(source.metadata());
  metadata["format"] = "pt";  // What transformers looks for; "mlx" would no longer be true.
  return metadata;
}

inline std::string_view carried_stem(const Checkpoint& source) {
  const std::string_view stem = loader_stem(source.files().front());
  return stem.empty() ? loader_stems[0] : stem;
}

/// Whether the other files in its folder are its own. A file that is named alone may lie among anything.
inline bool owns_folder(const Checkpoint& source) {
  const Json config = source.config();
  if (!is_named_file(source)) return true;
  // A config that says how the weights are stored has been believed already.
  const bool is_described =
      !statements_in(config, config_name).empty() && std::ranges::any_of(source.weights(), [](const Weight& weight) {
        return !weight.is_plain() && weight.convention() != Convention::gguf;
      });
  return is_described ||
         (!loader_stem(source.files().front()).empty() && (config.is_null() || is_model_config(config)));
}

/// Its config.json and params.json, by name, as far as it has them.
inline std::map<std::string, Json> configs_of(const Checkpoint& source) {
  std::map<std::string, Json> configs;
  for (const std::string name : {config_name, params_name}) {
    const bool is_wanted = name == config_name || has_params(source.files().front());
    if (is_wanted && is_present(source.folder() / name) && owns_folder(source))
      configs[name] = read_json_file(source.folder() / name);
  }
  return configs;
}

/// The folders of chat templates and of a sentence-transformers model's further modules.
inline std::set<std::string> companion_folders(const fs::path& folder) {
  std::set<std::string> names = {chat_templates_folder};
  if (is_present(folder / sentence_modules_name)) {
    for (const Json& module : parse_or_null(as_text(MappedFile(folder / sentence_modules_name).bytes()))) {
      names.emplace(text_of(member(module, "path")));
    }
  }
  const std::vector<std::string> present = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) {
    return !std::ranges::binary_search(present, name) || !is_folder(folder / name);
  });
  return names;
}

/// The files that are copied as they are, relative to its folder.
inline std::vector<std::string> companions_of(const Checkpoint& source) {
  std::vector<std::string> names;
  if (!owns_folder(source)) return names;
  const Json config = source.config();
  for (const std::string& name : list_folder(source.folder())) {
    if (name[0] != '.' && is_companion(name, config) && !is_folder(source.folder() / name)) names.push_back(name);
  }
  for (const std::string& folder : companion_folders(source.folder())) {
    for (const std::string& name : list_folder(source.folder() / folder)) {
      if (name[0] != '.' && !is_folder(source.folder() / folder / name)) names.push_back(join({folder, "/", name}));
    }
  }
  return names;
}

/// In a folder whose new weights' files start with `stem`.
inline FileRole role_in_output(const std::string& name, std::string_view stem) {
  for (const std::string_view start : {stem, loader_stems[0]}) {
    const bool is_shard =
        name.starts_with(join({start, "-"})) && name.ends_with(safetensors_ending) && shard_count(name) != 0;
    if (is_shard || name == join({start, safetensors_ending})) return FileRole::weights;
    if (name == join({start, index_ending})) return FileRole::settings;
  }
  const auto is_settings_file = [&](const ConventionRules* rules) { return name == rules->settings_file; };
  if (name == config_name || std::ranges::any_of(convention_rules, is_settings_file)) return FileRole::settings;
  if (name == params_name && has_params(join({stem, safetensors_ending}))) return FileRole::settings;
  return is_loaded_companion(name) ? FileRole::companion : FileRole::other;
}

/// What its folder holds that a folder made from it will lack, hidden files and weights aside.
inline std::vector<std::string> files_left_behind(const Checkpoint& source) {
  std::set<std::string> taken;
  for (const std::string& name : companions_of(source)) taken.insert(name.substr(0, name.find('/')));
  for (const auto& [name, config] : configs_of(source)) taken.insert(name);
  for (const fs::path& file : source.files()) taken.insert(file.filename());
  const bool is_owner = owns_folder(source);
  std::vector<std::string> names = list_folder(source.folder());
  std::erase_if(names, [&](const std::string& name) {
    const FileRole role = role_in_output(name, carried_stem(source));
    if (!is_owner) return name != config_name && role != FileRole::companion;
    return name[0] == '.' || taken.contains(name) || role == FileRole::settings;
  });
  return names;
}

/// Whether the settings of `source` still hold for `weights`, and say more than ours would, such as how activations are
/// quantized. They hold if every weight is stored as it was.
inline bool keeps_settings(const Checkpoint& source, const std::vector<WeightSpec>& weights, Convention convention,
                           Activations activations) {
  const std::vector<Statement> statements = statements_in(source.config(), config_name);
  if (statements.empty() || convention_in(statements[0]) != convention || activations != Activations::unquantized)
    return false;
  const bool is_stored_alike = std::ranges::all_of(weights, [&](const WeightSpec& weight) {
    const Weight* const old = source.find(weight.name);
    return old != nullptr && old->format() == weight.format && (old->is_plain() || old->convention() == convention);
  });
  if (!is_stored_alike || quantized_formats(weights).empty()) return false;
  const Json ours = writing_rules(convention).settings(weights, activations);
  bool says_more = false;
  for (const auto& [key, value] : statements[0].settings.items()) says_more = says_more || !ours.contains(key);
  for_each_member(statements[0].settings, [&](const std::string& key, const Json& value) {
    says_more = says_more || (key.ends_with("_activations") && is_set(value));
  });
  return says_more;
}

}  // namespace mxq::io::detail::inline MXQ_ABI
