// Copies the rows of a quantized matrix without decoding them.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "../core/arguments.hpp"
#include "../core/validate.hpp"
#include "../cpu/tiles/scale_io.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// Checks that no scale changes which values outside `to` use. A stored float scale of 0 means "not chosen yet".
inline void require_shared_scales_kept(const char* call, const RawQuantized& from, const RawQuantized& to) {
  const FormatInfo& format = to.format;
  require(to.sharing != Sharing::block, call, ": the destination is a slice of ", to.cols,
          " columns that ends inside a block, expected a multiple of ", format.padded_to);
  if (to.sharing == Sharing::nothing) return;
  const auto require_kept = [call](float copied, float stored, bool is_fixed) {
    require(bits_of(stored) == bits_of(copied) || (bits_of(stored) == 0 && !is_fixed), call,
            ": the source has the scale ", copied, ", expected ", stored, ", which values outside the destination use");
  };
  for (std::size_t row = 0; format.has_global_scale && row < to.elements.rows; ++row) {
    require_kept(from.global_scales.at(row), to.global_scales.at(row), to.global_scales.stored == nullptr);
  }
  for (std::size_t i = 0; format.has_float_scales() && i < to.scales.raw.rows * to.scales.raw.cols; ++i) {
    const auto scale_in = [&](const RawScales& scales) {
      return portable::load<float>(scales.at(i / to.scales.raw.cols, i % to.scales.raw.cols));
    };
    require_kept(scale_in(from.scales), scale_in(to.scales), false);
  }
}

inline void copy_quantized(const char* call, const RawQuantized& from, const RawQuantized& to) {
  require(is_same_format(from.format, to.format), call, ": the destination is ", to.format.name, ", expected ",
          from.format.name, ", as the source is");
  require_same_shape(call, "the destination", to.shape(), "the source", from.shape());
  const Argument outputs[] = {
      {"the destination", to.elements},
      {"the destination", to.scales.memory()},
      {"the destination", to.format.has_row_scales() ? to.stored_global_scales() : RawMatrix{}}};
  for (const Argument& output : outputs) {
    require_writable(call, output);
    check_input(call, "the source", footprint_of(from), output);
  }
  if (to.elements.rows == 0) return;
  require_shared_scales_kept(call, from, to);

  const RawMatrix& codes = to.elements;
  const std::size_t bits = to.format.storage_bits;
  for (std::size_t row = 0; row < codes.rows && codes.cols != 0; ++row) {
    if (codes.is_row_contiguous() && from.elements.is_row_contiguous()) {
      std::memcpy(codes.at(row, 0), from.elements.at(row, 0), codes.cols);
    } else {
      for (std::size_t col = 0; col < codes.cols; ++col) *codes.at(row, col) = *from.elements.at(row, col);
    }
    // A source that ends inside a block has other codes where the destination has padding.
    for (std::size_t col = to.cols; col < codes.cols * 8 / bits; ++col)
      write_code(codes.at(row, 0), codes.col_stride, col, bits, 0);
  }
  if (to.scales.is_swizzled) clear_edge_tiles(to.scales.raw);
  if (!from.scales.raw.empty()) keep_scales(from.scales, to.scales);
  for (std::size_t row = 0; row < to.stored_global_scales().rows; ++row) {
    // Slices that share the global scale may be written concurrently, so an unchanged value is not stored again.
    float& stored = *to.global_scales.address(row);
    if (bits_of(stored) != bits_of(from.global_scales.at(row))) stored = from.global_scales.at(row);
  }
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Copies the codes, scales and global scales of `source` to `destination`, which has the same format and shape. Either
/// may be a slice, and either may have swizzled scales. Throws std::invalid_argument, before it writes anything, if the
/// two overlap, or if the copy would change a scale that values outside the destination use.
template <AnyQuantized From, AnyQuantized To>
void copy_rows(const From& source, To&& destination) {
  static_assert(std::is_same_v<format_of<From>, format_of<To>> || Dynamic<From> || Dynamic<To>,
                "mxq: copy_rows needs the same format on both sides");
  const char* const call = "copy_rows";
  detail::copy_quantized(call, detail::raw_quantized_of(detail::host_view(source), call),
                         detail::raw_quantized_of(detail::writable_view(destination), call));
}

}  // namespace MXQ_ABI
}  // namespace mxq
