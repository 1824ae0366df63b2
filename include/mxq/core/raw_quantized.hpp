// Quantized matrices with their format erased. The checks and the CPU code take these, and so are compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../format/named_formats.hpp"
#include "quantized_view.hpp"
#include "raw_matrix.hpp"

namespace mxq::detail {

/// The rows of an interleaved matrix (prepared_matrix.hpp) lie in panels of this many.
inline constexpr std::size_t interleaved_rows = 16;

/// The address of byte `col` of row `row` in a dense matrix whose panels are interleaved in pieces of `piece` bytes.
MXQ_HOST_MEMBER inline std::uint8_t* interleaved_at(const RawMatrix& bytes, std::size_t piece, std::size_t row,
                                                    std::size_t col) noexcept {
  const std::size_t in_panel = row % interleaved_rows;
  return bytes.at(row - in_panel, 0) + (col / piece * interleaved_rows + in_panel) * piece + col % piece;
}

/// A matrix of scales. If they are swizzled, the strides of `raw` have no meaning.
struct RawScales {
  RawMatrix raw;
  bool is_swizzled;
  /// Set for a PreparedMatrix whose scales are interleaved by bytes, and whose codes by words of four bytes.
  bool is_interleaved = false;

  [[nodiscard]] MXQ_HOST_MEMBER bool is_plain() const noexcept { return !is_swizzled && !is_interleaved; }

  [[nodiscard]] MXQ_HOST_MEMBER std::uint8_t* at(std::size_t row, std::size_t col) const noexcept {
    if (is_interleaved) return interleaved_at(raw, 1, row, col);
    return is_swizzled ? raw.data + mxq::swizzled_offset(row, col, raw.cols) : raw.at(row, col);
  }

  /// The memory that the scales take, padding included.
  [[nodiscard]] MXQ_HOST_MEMBER RawMatrix memory() const noexcept {
    const std::size_t size = mxq::swizzled_size(raw.rows, raw.cols);
    return is_swizzled ? detail::raw_matrix_of(raw.data, 1, size, size) : raw;
  }
};

/// A format with its type erased.
struct RawFormat {
  const FormatInfo& info;  ///< In static storage.
  std::size_t position;    ///< In NamedFormats. For a user's own format, the size of that list.
};

struct RawQuantized {
  const FormatInfo& format;     ///< RawFormat::info.
  std::size_t format_position;  ///< RawFormat::position.
  std::size_t cols;
  RawMatrix elements;
  RawScales scales;
  GlobalScales global_scales;  ///< The host may read them only if they are fixed, or the matrix is in host memory.
  Sharing sharing;
  bool is_on_device;

  [[nodiscard]] MXQ_HOST_MEMBER Shape2D shape() const noexcept { return {elements.rows, cols}; }
  /// The memory of the global scales, which is empty unless they are stored.
  [[nodiscard]] MXQ_HOST_MEMBER RawMatrix stored_global_scales() const noexcept {
    const std::size_t count = global_scales.stored == nullptr ? 0 : format.global_scale_count(elements.rows);
    return detail::raw_matrix_of(MatrixView<float>(global_scales.stored, count, 1, global_scales.stride));
  }
};

/// A PreparedMatrix in format F, as the operand of a GEMM.
template <class F>
struct PreparedView {
  RawQuantized raw;

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return raw.elements.rows; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return raw.cols; }
};

inline namespace MXQ_ABI {

/// The code at (row, col) of `elements`, which go with `scales`.
inline std::uint8_t code_at(const RawMatrix& elements, const RawScales& scales, std::size_t bits, std::size_t row,
                            std::size_t col) noexcept {
  if (scales.is_interleaved) return read_code(interleaved_at(elements, 4, row, col / 2), 1, col % 2, 4);
  return read_code(elements.at(row, 0), elements.col_stride, col, bits);
}

template <class Matrix>
constexpr Shape2D shape_of(const Matrix& matrix) noexcept {
  return {matrix.rows(), matrix.cols()};
}

template <class Scale, class Memory>
RawScales raw_scales_of(MatrixView<Scale, Memory> scales) noexcept {
  return {detail::raw_matrix_of(scales), false};
}

template <class Byte, class Memory>
RawScales raw_scales_of(SwizzledScales<Byte, Memory> scales) noexcept {
  return {detail::raw_matrix_of(scales.data(), scales.rows(), scales.cols(), 0), true};
}

/// A matrix of scales with zero strides, which gives every block the `size` bytes at `scale`.
inline RawScales uniform_scales(const void* scale, std::size_t size) noexcept {
  return {{static_cast<std::uint8_t*>(const_cast<void*>(scale)), whole_axis, whole_axis, 0, 0, size}, false};
}

/// `format` must describe F. Throws std::invalid_argument if a run-time format is not one of the named formats.
template <class F>
RawFormat raw_format_of([[maybe_unused]] const char* call, [[maybe_unused]] const FormatInfo& format) {
  if constexpr (std::is_same_v<F, DynamicFormat>) {
    const std::size_t position = position_of(call, format);
    return {InfoTable<NamedFormats>::entries[position], position};
  } else {
    constexpr std::size_t position = position_in<F>(NamedFormats{});
    return {format_info<F>, position};
  }
}

/// `call` is used only in the error for a run-time format that is not one of the named formats.
template <AnyQuantized View>
RawQuantized raw_quantized_of(const View& view, const char* call = "DynamicView") {
  const RawFormat format = detail::raw_format_of<format_of<View>>(call, view.format());
  const auto erase_scales = [&]<class Scale>(Scale /*type*/) {
    return detail::raw_scales_of(view.template scales<Scale>());
  };
  RawScales scales = [&] {
    if constexpr (Dynamic<View>) {
      return detail::visit_scale_type(format.info, erase_scales);
    } else {
      return erase_scales(typename format_of<View>::scale_type{});
    }
  }();
  // An empty matrix needs no memory, not even for the scale of a whole axis.
  if (scales.raw.data == nullptr && (view.rows() == 0 || view.cols() == 0)) scales.raw.rows = scales.raw.cols = 0;
  const auto global = view.global_scales();
  return {
      format.info,
      format.position,
      view.cols(),
      detail::raw_matrix_of(view.elements()),
      scales,
      {const_cast<float*>(global.data()), global.data() == nullptr ? view.global_scale(0) : 1.0F, global.row_stride()},
      view.sharing(),
      std::is_same_v<typename View::memory_type, Device>};
}

/// The shape of a matrix, quantized or not, and the memory that it takes.
struct Footprint {
  Shape2D shape;
  RawMatrix values;  ///< For a quantized matrix, its packed elements.
  RawMatrix scales;
  RawMatrix global_scales = {};
};

inline Footprint footprint_of(const RawMatrix& values) noexcept { return {values.shape(), values, {}}; }

inline Footprint footprint_of(const RawQuantized& matrix) noexcept {
  return {matrix.shape(), matrix.elements, matrix.scales.memory(), matrix.stored_global_scales()};
}

template <class T, class Memory>
Footprint footprint_of(MatrixView<T, Memory> values) noexcept {
  return footprint_of(detail::raw_matrix_of(values));
}

template <AnyQuantized View>
Footprint footprint_of(const View& matrix) {
  return footprint_of(detail::raw_quantized_of(matrix));
}

}  // namespace MXQ_ABI
}  // namespace mxq::detail
