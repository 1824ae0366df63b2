// What a checkpoint that is made from another takes over from it, and what it must leave alone.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "../../checkpoint.hpp"
#include "../conventions/all.hpp"
#include "../models/knowledge.hpp"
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

inline Metadata carried_metadata(const Checkpoint& source) {
  Metadata metadata = source.metadata();
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with("mxq."); });
  metadata["format"] = "pt";  // What transformers looks for; "mlx" would no longer be true.
  return metadata;
}

inline void copy_companions(const Checkpoint& source, const Json& config, const StagedOutput& output) {
  for (const std::string& name : list_folder(source.folder())) {
    const fs::path path = source.folder() / name;
    if (describes_weights(name) || name.ends_with(safetensors_ending) || name.ends_with(".gguf")) continue;
    if (is_companion(name, config) && !is_folder(path)) write_whole_file(output, name, MappedFile(path).bytes());
  }
}

/// Whether `weights` are those of `source`, stored as they were. Its settings then still hold, and may say more than
/// ours would, such as how activations are quantized.
inline bool keeps_storage(const Checkpoint& source, const std::vector<WeightSpec>& weights, Convention convention) {
  return std::ranges::all_of(weights, [&](const WeightSpec& weight) {
    const Weight* const old = source.find(weight.name);
    return old != nullptr && old->format() == weight.format && (old->is_plain() || old->convention() == convention);
  });
}

}  // namespace mxq::io::detail::inline MXQ_ABI
