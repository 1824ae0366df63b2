// Questions about names.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "../../../detail/base/config.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// Of ASCII letters only, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [text](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

inline bool is_any_of(std::string_view text, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, text) != names.end();
}

/// What follows the last dot of a tensor's or a module's name, or all of it.
inline std::string_view leaf_of(std::string_view name) noexcept { return name.substr(name.rfind('.') + 1); }

/// What goes before the leaf, with its dot.
inline std::string_view path_of(std::string_view name) noexcept { return name.substr(0, name.rfind('.') + 1); }

/// What goes before the leaf, without its dot.
inline std::string_view parent_of(std::string_view name) noexcept {
  const std::string_view path = path_of(name);
  return path.substr(0, path.size() - (path.empty() ? 0 : 1));
}

/// `name`, which ends in `ending`, with another in its place.
inline std::string with_ending(std::string_view name, std::string_view ending, std::string_view new_ending) {
  return std::string(name.substr(0, name.size() - ending.size())).append(new_ending);
}

}  // namespace mxq::io::detail::inline MXQ_ABI
