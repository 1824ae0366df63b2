// GGUF metadata: decoded for those who read it, and encoded for those who write it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

namespace mxq::io {

/// An array in GGUF metadata, still encoded.
struct GgufArray {
  std::uint32_t item_type;
  std::size_t count;
  std::span<const std::uint8_t> bytes;
};

/// Strings and arrays point into the file.
using GgufValue = std::variant<std::uint64_t, std::int64_t, double, bool, std::string_view, GgufArray>;
using GgufMetadata = std::map<std::string_view, GgufValue>;

namespace detail {

template <class T>
concept GgufText = std::convertible_to<const T&, std::string_view>;

/// GGUF's number for the type of a value.
template <class T>
constexpr std::uint32_t gguf_value_type() noexcept {
  if constexpr (GgufText<T>) {
    return 8;
  } else if constexpr (std::ranges::sized_range<T>) {
    return 9;
  } else {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8,
                  "mxq: a GGUF value is a number, a bool, a string or a range of those");
    if (std::is_same_v<T, bool>) return 7;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 6 : 12;
    return (sizeof(T) == 8 ? 10U : sizeof(T) / 2 * 2) + (std::is_signed_v<T> ? 1U : 0U);
  }
}

template <class T>
void append_gguf_value(std::string& bytes, const T& value) {
  if constexpr (GgufText<T>) {
    const std::string_view text = value;
    detail::append_gguf_value(bytes, std::uint64_t{text.size()});
    bytes += text;
  } else if constexpr (std::ranges::sized_range<T>) {
    using Item = std::ranges::range_value_t<T>;
    detail::append_gguf_value(bytes, gguf_value_type<Item>());
    detail::append_gguf_value(bytes, static_cast<std::uint64_t>(std::ranges::size(value)));
    for (const auto& item : value) detail::append_gguf_value<Item>(bytes, item);
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
}

}  // namespace detail

class GgufKey {
 public:
  /// `value` is a number, a bool, a string, or a range of such values. Its C++ type decides its type in the file, which
  /// llama.cpp checks: most integers must be std::uint32_t.
  template <class T>
  GgufKey(std::string_view name, const T& value) : name_(name) {
    detail::append_gguf_value(encoded_, detail::gguf_value_type<T>());
    detail::append_gguf_value(encoded_, value);
  }

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  /// The number of the value's type, and then the value.
  [[nodiscard]] const std::string& encoded() const noexcept { return encoded_; }

  friend bool operator==(const GgufKey&, const GgufKey&) = default;

 private:
  friend class GgufFile;

  struct Encoded {
    std::string_view bytes;
  };

  GgufKey(std::string_view name, Encoded value) : name_(name), encoded_(value.bytes) {}

  std::string name_;
  std::string encoded_;
};

}  // namespace mxq::io
