#include "format_table.hpp"

#include <algorithm>

#include "make_entry.hpp"

namespace mxq::table {

std::span<const Entry> formats() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    for_each_format([&]<class F>(F /*format*/) { all.push_back(make_entry<F>()); });
    return all;
  }();
  return entries;
}

const Entry& find(std::string_view name) {
  const std::string_view known = visit_format(name, []<class F>(F /*format*/) { return F::name; });
  return *std::find_if(formats().begin(), formats().end(), [&](const Entry& entry) { return entry.name == known; });
}

AnyMatrix::AnyMatrix(const Entry& format, std::size_t rows, std::size_t cols) : view_{.format = &format, .cols = cols} {
  const std::size_t element_bytes = rows * format.row_bytes(cols);
  const std::size_t scale_rows = format.scale_rows(rows);
  const std::size_t scale_cols = format.scale_cols(cols);
  const bool has_byte_scales = format.scale_kind != ScaleKind::float32;
  const std::size_t size = element_bytes + (has_byte_scales ? scale_rows * scale_cols : 0);
  bytes_.resize(size + alignment);
  std::uint8_t* const first = bytes_.data() + alignment - reinterpret_cast<std::uintptr_t>(bytes_.data()) % alignment;
  view_.elements = mxq::view(first, rows, format.row_bytes(cols));
  if (has_byte_scales) {
    floats_.resize(format.scale_kind == ScaleKind::e4m3 ? 1 : 0);
    view_.byte_scales = mxq::view(first + element_bytes, scale_rows, scale_cols);
    view_.global_scale = floats_.empty() ? nullptr : floats_.data();
  } else {
    floats_.resize(scale_rows * scale_cols);
    view_.float_scales = mxq::view(floats_, scale_rows, scale_cols);
  }
}

}  // namespace mxq::table
