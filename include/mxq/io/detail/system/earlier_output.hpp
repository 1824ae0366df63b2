// What becomes of the files in a folder that is replaced: nothing of an earlier model stays, and nothing else is lost.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "mapped_file.hpp"
#include "output_file.hpp"
#include "paths.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// What a file's name makes it to the loader of a model in its folder.
enum class FileRole {
  weights,
  settings,   ///< They describe the weights beside them, so they go with those.
  companion,  ///< Such as a tokenizer.
  other,
};

using RoleOf = std::function<FileRole(const std::string& name)>;

inline void require_writable(const fs::path& folder, std::string_view name) {
  if (::access(folder.c_str(), W_OK | X_OK) != 0) fail(name, {"is write-protected, so it cannot be replaced"});
}

/// Whether all that `folder` holds, and it holds something, was written by mxq.
inline bool holds_only_stamped(const fs::path& folder, std::string_view output) {
  require_writable(folder, output);
  const std::vector<std::string> names = list_folder(folder);
  return !names.empty() && std::ranges::all_of(names, [&](const std::string& name) {
    const fs::path path = folder / name;
    return type_of(path) == fs::file_type::directory ? holds_only_stamped(path, output) : is_stamped(path);
  });
}

inline bool have_same_bytes(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::is_regular_file(a, ignored) && fs::is_regular_file(b, ignored) &&
         std::ranges::equal(MappedFile(a).bytes(), MappedFile(b).bytes());
}

/// The names in `old` that stay when `fresh` takes its place. Fails, calling it `output`, if one cannot.
inline std::vector<std::string> files_to_keep(const fs::path& old, const fs::path& fresh, const RoleOf& role_of,
                                              std::string_view output) {
  const std::vector<std::string> names = list_folder(old);
  bool has_model = false;
  bool has_unstamped_model = false;  // A copy or a download, whose files only their names can tell.
  for (const std::string& name : names) {
    if (role_of(name) != FileRole::weights) continue;
    has_model = true;
    has_unstamped_model = has_unstamped_model || !is_stamped(old / name);
  }
  std::vector<std::string> kept;
  for (const std::string& name : names) {
    if (type_of(old / name) == fs::file_type::directory) {
      if (holds_only_stamped(old / name, output)) continue;
      fail(output, {"holds the folder ", quote(name), ", so it is not an earlier output and will not be replaced"});
    }
    const FileRole role = role_of(name);
    const bool is_of_model = role == FileRole::companion ? has_unstamped_model : role != FileRole::other && has_model;
    if (is_of_model || is_stamped(old / name)) continue;
    if (is_present(fresh / name) && !have_same_bytes(old / name, fresh / name)) {
      fail(output, {"holds ", quote(name), ", which mxq did not write and would overwrite; move or remove it"});
    }
    kept.push_back(name);
  }
  return kept;
}

}  // namespace mxq::io::detail::inline MXQ_ABI
