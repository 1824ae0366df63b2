// The formats that have a name, by which a program can choose one at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "../base/errors.hpp"
#include "../base/type_list.hpp"
#include "format_info.hpp"

namespace mxq {
namespace detail {

/// The only list of the named formats.
using NamedFormats =
    TypeList<MXFP8_E4M3, MXFP8_E5M2, MXFP6_E2M3, MXFP6_E3M2, MXFP4, MXINT8, NVFP4, PerRow<E4M3>, PerTensor<E4M3>,
             PerTile<E4M3, 128, 128>, PerTile<Int8, 1, 32>, MXINT4, NVFP4_ROW, NVFP4_UE5M3, FP8_1x128, NVFP4_E4M3>;

inline namespace MXQ_ABI {

template <class List>
struct InfoTable;

template <class... Formats>
struct InfoTable<TypeList<Formats...>> {
  static constexpr FormatInfo entries[sizeof...(Formats)] = {format_info<Formats>...};

  template <class Visitor>
  static constexpr void for_each(Visitor& visitor) {
    (static_cast<void>(visitor(Formats{})), ...);
  }
};

[[noreturn]] MXQ_COLD inline void fail_unknown_format(const char* call, std::string_view name) {
  Message message;
  message.append(call);
  message.append(": unknown format \"");
  message.append(name.substr(0, 80));
  message.append("\", expected one of:");
  for (const FormatInfo& format : InfoTable<NamedFormats>::entries) {
    message.append(" ");
    message.append(format.name);
  }
  message.raise();
}

/// The position in NamedFormats, or the size of that list if no format has the name.
constexpr std::size_t find_position(std::string_view name) noexcept {
  std::size_t position = 0;
  while (position < NamedFormats::size && InfoTable<NamedFormats>::entries[position].name != name) ++position;
  return position;
}

constexpr std::size_t position_of(const char* call, std::string_view name) {
  const std::size_t position = find_position(name);
  if (position == NamedFormats::size) fail_unknown_format(call, name);
  return position;
}

/// A caller may have changed the fields of a FormatInfo, so the name alone does not identify a format.
constexpr bool is_same_format(const FormatInfo& a, const FormatInfo& b) noexcept {
  return a.name == b.name && a.storage_bits == b.storage_bits && a.block_rows == b.block_rows &&
         a.block_cols == b.block_cols && a.padded_to == b.padded_to && a.scale_kind == b.scale_kind &&
         a.scale_bytes == b.scale_bytes && a.has_global_scale == b.has_global_scale && a.global_scale == b.global_scale;
}

/// The position of `format` in NamedFormats. Throws std::invalid_argument if it is not a named format.
MXQ_NOINLINE inline std::size_t position_of(const char* call, const FormatInfo& format) {
  const std::size_t position = position_of(call, format.name);
  if (!is_same_format(format, InfoTable<NamedFormats>::entries[position])) fail_unknown_format(call, format.name);
  return position;
}

/// Returns `visitor(F{})` for the named format that `format` describes.
template <class Visitor>
decltype(auto) visit_described(const char* call, const FormatInfo& format, const Visitor& visitor) {
  return detail::visit_at(NamedFormats{}, position_of(call, format), visitor);
}

/// Returns `visitor(Scale{})` for a type that holds one of the format's scales.
template <class Visitor>
decltype(auto) visit_scale_type(const FormatInfo& format, Visitor&& visitor) {
  if (format.has_float_scales()) return visitor(float{});
  if (format.scale_bytes == 2) return visitor(std::uint16_t{});
  return visitor(std::uint8_t{});
}

}  // namespace MXQ_ABI
}  // namespace detail

inline namespace MXQ_ABI {

/// The formats that run-time calls, checkpoints, the program and the Python package take.
[[nodiscard]] constexpr std::span<const FormatInfo> named_formats() noexcept {
  return detail::InfoTable<detail::NamedFormats>::entries;
}

/// Null if no format has that name.
[[nodiscard]] constexpr const FormatInfo* find_format(std::string_view name) noexcept {
  const std::size_t position = detail::find_position(name);
  return position < detail::NamedFormats::size ? &mxq::named_formats()[position] : nullptr;
}

/// Throws std::invalid_argument, listing the names, if no format has that name.
[[nodiscard]] inline const FormatInfo& format_named(std::string_view name) {
  return mxq::named_formats()[detail::position_of("format_named", name)];
}

/// Calls `visitor(F{})` for each of the named formats, in their order.
template <class Visitor>
constexpr void for_each_format(Visitor&& visitor) {
  detail::InfoTable<detail::NamedFormats>::for_each(visitor);
}

/// Returns `visitor(F{})` for the named format whose F::name is `name`. Throws std::invalid_argument if there is none.
template <class Visitor>
constexpr decltype(auto) visit_format(std::string_view name, Visitor&& visitor) {
  return detail::visit_at(detail::NamedFormats{}, detail::position_of("visit_format", name), visitor);
}

}  // namespace MXQ_ABI
}  // namespace mxq
