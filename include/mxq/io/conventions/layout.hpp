// A StorageLayout gives the names, types and shapes of the tensors in which a convention stores one format.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "../containers/tensor.hpp"
#include "../weights/convention.hpp"
#include "../weights/stored_weight.hpp"

namespace mxq::io::detail {

/// The names of a weight and of its tensors are a common stem and these endings.
struct Endings {
  std::string_view weight;
  std::string_view elements;
  std::string_view scales;
  std::string_view global_scale = {};
  std::string_view global_reciprocal = {};
};

enum class ElementAxes {
  rows,    ///< [..., N, the elements of a row]
  blocks,  ///< [..., N, the blocks of a row, the bytes of a block]
};

enum class Evidence {
  bytes,     ///< The tensors' names, types and shapes are enough to recognize the layout.
  declared,  ///< The tensors are ambiguous unless the config, the metadata or the caller names the convention.
  /// Other models use these names for other things, so the layout is ignored unless the convention is named.
  exclusive,
};

struct StorageLayout {
  Convention convention;
  /// "fp8_tile" stands for any declared tile. With float scales, E5M2 may take the place of E4M3.
  std::string_view format;
  Endings endings;
  DType elements;
  /// F32 stands for any float type, and U8 also for F8_E8M0.
  DType scales;
  Evidence evidence = Evidence::bytes;
  ElementAxes axes = ElementAxes::rows;
  Arrangement arrangement = {};
};

inline constexpr Endings weight_and_scale = {"weight", "weight", "weight_scale"};

inline bool accepts_scales(const StorageLayout& layout, DType dtype) noexcept {
  if (layout.scales == DType::f32) return io::is_value_type(dtype) || dtype == DType::f8_e8m0;
  return dtype == layout.scales ||
         (layout.scales == DType::u8 && dtype == DType::f8_e8m0 && !layout.format.starts_with("nvfp4"));
}

/// Returns `shape` with its last two extents replaced.
inline Shape with_matrix(Shape shape, std::size_t rows, std::size_t cols) {
  shape[shape.size() - 2] = rows;
  shape.back() = cols;
  return shape;
}

/// Returns the shape of a weight's scales, which have one matrix for each matrix of the weight.
inline Shape scales_shape(const FormatInfo& format, const Shape& weight, Axis axis = Axis::last) {
  const StackShape stack = stack_of(weight, axis);
  return with_matrix(weight, format.scale_rows(stack.rows), format.scale_cols(stack.cols));
}

/// Returns the shape of the weight whose elements have the shape `stored`. Returns nothing unless the weight has two or
/// more dimensions and its rows are whole blocks.
inline std::optional<Shape> weight_shape(const StorageLayout& layout, const FormatInfo& format, Shape stored) {
  if (stored.size() < (layout.axes == ElementAxes::blocks ? 3 : 2)) return std::nullopt;
  if (layout.axes == ElementAxes::blocks) {
    const std::size_t block_bytes = stored.back();
    if (block_bytes != format.row_bytes(format.block_cols)) return std::nullopt;
    stored.pop_back();
    stored.back() *= block_bytes;
  }
  std::size_t& width = stored[stored.size() - (layout.arrangement.transposed ? 2 : 1)];
  const std::size_t row_bits =
      width * (layout.arrangement.byte_per_code ? format.storage_bits : io::dtype_bits(layout.elements));
  width = row_bits / format.storage_bits;
  if (!shape_fault(stored).empty() || format.row_bytes(width) * 8 != row_bits) return std::nullopt;
  return stored;
}

}  // namespace mxq::io::detail
