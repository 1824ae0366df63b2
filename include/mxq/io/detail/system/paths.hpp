// Questions about paths, which fail with an Error or not at all.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "../../error.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

namespace fs = std::filesystem;

/// What `path` itself is: a link counts as a link, even a broken one.
inline fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

inline bool is_present(const fs::path& path) { return type_of(path) != fs::file_type::not_found; }

inline bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// The names in `folder`, sorted.
inline std::vector<std::string> list_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail_system(folder.native(), "list", error.value());
  std::sort(names.begin(), names.end());
  return names;
}

inline bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace mxq::io::detail::inline MXQ_ABI
