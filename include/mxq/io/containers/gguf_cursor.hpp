// Decodes the fields of a GGUF header, and looks up its values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "gguf_key.hpp"
#include "gguf_types.hpp"

namespace mxq::io::detail {

/// Reads the fields of a header in order. It fails rather than read past the file or max_gguf_header_bytes.
class GgufCursor {
 public:
  GgufCursor(Bytes bytes, std::string_view file) : bytes_(bytes), file_(file) {}

  [[nodiscard]] std::size_t position() const noexcept { return position_; }

  Bytes take(std::uint64_t count, std::size_t item_bytes = 1) {
    if (count > (bytes_.size() - position_) / item_bytes) {
      fail(file_, {"is cut off or damaged: the header field at byte ", position_, " runs past the end of the file"});
    }
    position_ += count * item_bytes;
    if (position_ > max_gguf_header_bytes)
      fail(file_, {"the header is above the limit of ", max_gguf_header_bytes, " bytes"});
    return bytes_.subspan(position_ - count * item_bytes, count * item_bytes);
  }

  template <class T>
  T number() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

  std::string_view string() { return as_text(take(number<std::uint64_t>())); }

  std::size_t entry_count(const char* entries) {
    const auto count = number<std::uint64_t>();
    if (count > max_gguf_entries) fail(file_, {"has ", count, " ", entries, ", above the limit of ", max_gguf_entries});
    return count;
  }

  GgufValue value(std::uint32_t type, std::size_t depth = 0) {
    switch (type) {
      case 0: return std::uint64_t{number<std::uint8_t>()};
      case 1: return std::int64_t{number<std::int8_t>()};
      case 2: return std::uint64_t{number<std::uint16_t>()};
      case 3: return std::int64_t{number<std::int16_t>()};
      case 4: return std::uint64_t{number<std::uint32_t>()};
      case 5: return std::int64_t{number<std::int32_t>()};
      case 6: return double{number<float>()};
      case 7: return number<std::uint8_t>() != 0;
      case 8: return string();
      case 9: return array(depth + 1);
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: fail(file_, {"has a metadata value of the unknown type ", type, " before byte ", position_});
    }
  }

 private:
  GgufArray array(std::size_t depth) {
    if (depth > max_gguf_depth) fail(file_, {"has arrays nested deeper than the limit of ", max_gguf_depth});
    const auto type = number<std::uint32_t>();
    const auto count = number<std::uint64_t>();
    const std::size_t first = position_;
    if (count != 0) value(type, depth);
    if (type == 8 || type == 9) {
      for (std::uint64_t item = 1; item < count; ++item) value(type, depth);
    } else if (count != 0) {
      take(count - 1, position_ - first);  // The other values have the size of the first.
    }
    return {type, count, bytes_.subspan(first, position_ - first)};
  }

  Bytes bytes_;
  std::string_view file_;
  std::size_t position_ = 0;
};

/// Returns the value of `key`, or null if there is none of the type T.
template <class T>
const T* find_value(const GgufMetadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? nullptr : std::get_if<T>(&found->second);
}

/// Returns "" unless `key` has a string.
inline std::string_view find_text(const GgufMetadata& metadata, std::string_view key) {
  const auto* const text = find_value<std::string_view>(metadata, key);
  return text == nullptr ? std::string_view() : *text;
}

/// Decodes the array under `key`. The result is empty unless there is an array whose items decode to T.
template <class T>
std::vector<T> find_items(const GgufMetadata& metadata, std::string_view key) {
  const auto* const array = find_value<GgufArray>(metadata, key);
  std::vector<T> items;
  if (array == nullptr) return items;
  for (GgufCursor cursor(array->bytes, key); items.size() < array->count;) {
    const GgufValue item = cursor.value(array->item_type);
    if (!std::holds_alternative<T>(item)) break;
    items.push_back(std::get<T>(item));
  }
  return items;
}

}  // namespace mxq::io::detail
