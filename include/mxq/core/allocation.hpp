// The layout of the single allocation that holds a quantized matrix, on the host or on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../base/buffer.hpp"
#include "../base/errors.hpp"
#include "../format/format_info.hpp"
#include "quantized_view.hpp"

namespace mxq {

/// How an owning matrix arranges its memory. It affects the strides of elements() and scales(), but not their shapes.
enum class Storage {
  dense,           ///< Row-major elements and scales, without gaps.
  padded_scales,   ///< As dense, with scales zero-padded to multiples of [128, 4]: TransformerEngine's row-wise form.
  padded_columns,  ///< As padded_scales, with both stored column by column: its column-wise form of 8-bit elements.
};

namespace detail {

/// The elements come first, then the scales, then any global scales, each with the alignment that GPU libraries
/// require.
struct Allocation {
  std::size_t rows, cols;
  Storage storage;
  std::size_t row_bytes;
  Shape2D scales;
  Shape2D padded_scales;
  std::size_t scales_offset, scales_size;
  std::size_t size;

  /// Throws std::invalid_argument if the matrix is too large, or the format cannot have that storage.
  MXQ_HOST_MEMBER MXQ_NOINLINE static Allocation of(const char* call, const FormatInfo& format, ScaleLayout layout,
                                                    Shape2D shape, Storage storage) {
    checked_area(call, shape.rows, shape.cols);
    require(storage == Storage::dense || format.scale_bytes == 1, call, ": storage is padded, but ", format.name,
            " has float scales; expected Storage::dense");
    require(layout == ScaleLayout::plain || format.scale_bytes == 1, call, ": the scales are swizzled, but ",
            format.name, " has float scales; expected an MX format or nvfp4");
    require(storage != Storage::padded_columns || format.storage_bits == 8, call, ": storage is padded_columns, but ",
            format.name, " has packed elements; expected 8-bit elements");
    const Allocation result = unchecked(format, layout, shape, storage);
    checked_area(call, shape.rows, result.row_bytes);
    checked_area(call, format.global_scale_count(shape.rows), sizeof(float));
    checked_area(call, result.padded_scales.rows, result.padded_scales.cols * format.scale_bytes);
    return result;
  }

  /// The allocation of a moved-from matrix.
  MXQ_HOST_MEMBER static Allocation empty(const FormatInfo& format, ScaleLayout layout) noexcept {
    return unchecked(format, layout, {0, 0}, Storage::dense);
  }

  /// The sizes wrap around if the matrix is too large.
  MXQ_HOST_MEMBER MXQ_NOINLINE static Allocation unchecked(const FormatInfo& format, ScaleLayout layout, Shape2D shape,
                                                           Storage storage) noexcept {
    const Shape2D scales{format.scale_rows(shape.rows), format.scale_cols(shape.cols)};
    const bool is_padded = storage != Storage::dense || layout == ScaleLayout::swizzled;
    const Shape2D padded = is_padded ? Shape2D{round_up(scales.rows, 128), round_up(scales.cols, 4)} : scales;
    const std::size_t row_bytes = format.row_bytes(shape.cols);
    const std::size_t scales_offset = round_up(shape.rows * row_bytes, 256);
    const std::size_t scales_size = padded.rows * padded.cols * format.scale_bytes;
    const std::size_t size =
        round_up(scales_offset + scales_size, sizeof(float)) + format.global_scale_count(shape.rows) * sizeof(float);
    return {shape.rows, shape.cols, storage, row_bytes, scales, padded, scales_offset, scales_size, size};
  }

  /// A view of the matrix whose memory starts at `base`, which is null for an empty matrix without memory. `format`
  /// needs to be passed only if it is a run-time format.
  template <class F, ScaleLayout Layout, class Memory>
  [[nodiscard]] MXQ_HOST_MEMBER MXQ_NOINLINE BasicQuantizedView<F, Layout, Memory> view(
      std::uint8_t* base, const typename FormatStorage<F>::Info& format = {}) const {
    using View = BasicQuantizedView<F, Layout, Memory>;
    using Scale = typename FormatStorage<F>::Scale;
    const bool by_column = storage == Storage::padded_columns;
    const typename View::Elements elements(base, rows, row_bytes, by_column ? 1 : as_signed(row_bytes),
                                           by_column ? as_signed(rows) : 1);
    auto* const first = base == nullptr ? nullptr : reinterpret_cast<Scale*>(base + scales_offset);
    typename View::Scales stored;
    if constexpr (Layout == ScaleLayout::plain) {
      const std::size_t step = static_cast<const FormatInfo&>(format).scale_bytes / sizeof(Scale);
      stored = {first, scales.rows, scales.cols, as_signed(by_column ? step : padded_scales.cols * step),
                as_signed(by_column ? padded_scales.rows * step : step)};
    } else if constexpr (sizeof(Scale) == 1) {
      stored = {first, scales_size, scales.rows, scales.cols};
    }
    GlobalScales global{};
    if (const std::size_t count = static_cast<const FormatInfo&>(format).global_scale_count(rows);
        count != 0 && base != nullptr) {
      global = {reinterpret_cast<float*>(base + size) - count, 1.0F, format.has_row_scales() ? 1 : 0};
    }
    return {format, elements, stored, cols, global, Sharing::nothing};
  }
};

/// The host memory of an owning matrix. Even an empty matrix may have a scale for a whole axis, or a global scale.
/// Those fit into `spare_`, so a moved-from matrix needs no allocation to behave like any other empty matrix.
class OwnedMemory {
 public:
  MXQ_HOST_MEMBER OwnedMemory() noexcept : spare_{} {}
  MXQ_HOST_MEMBER OwnedMemory(Uninitialized /*tag*/, const Allocation& allocation)
      : buffer_(allocation.size), spare_{} {
    if (allocation.storage != Storage::dense) std::memset(data() + allocation.scales_offset, 0, allocation.scales_size);
  }
  MXQ_HOST_MEMBER OwnedMemory(const OwnedMemory& other) : buffer_(other.buffer_) {
    std::memcpy(spare_, other.spare_, sizeof(spare_));
  }
  OwnedMemory& operator=(const OwnedMemory&) = delete;
  MXQ_HOST_MEMBER ~OwnedMemory() {}  // A defaulted destructor would lose its ABI tag.

  [[nodiscard]] MXQ_HOST_MEMBER std::uint8_t* data() const noexcept {
    return buffer_.size() != 0 ? buffer_.data() : spare_;
  }

  MXQ_HOST_MEMBER void clear() const noexcept { buffer_.clear(); }

  MXQ_HOST_MEMBER void swap(OwnedMemory& other) noexcept {
    buffer_.swap(other.buffer_);
    for (std::size_t i = 0; i < sizeof(spare_); ++i) exchange_values(spare_[i], other.spare_[i]);
  }

 private:
  HostBuffer buffer_;
  alignas(float) mutable std::uint8_t spare_[2 * sizeof(float)];
};

}  // namespace detail
}  // namespace mxq
