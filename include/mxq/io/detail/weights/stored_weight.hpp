// A weight as the tensors that store it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../../../named_formats.hpp"
#include "../../convention.hpp"
#include "../../tensor.hpp"

namespace mxq::io::detail {

/// Positions in StoredWeight::tensors, or `absent`.
struct Roles {
  static constexpr std::size_t absent = ~std::size_t{0};
  std::size_t scales = absent;  ///< Absent where they sit among the elements, in ggml blocks.
  std::size_t global_scale = absent;
  std::size_t global_reciprocal = absent;
};

struct StoredWeight {
  std::string name;
  Shape shape;
  std::string_view format_name;
  /// The values or the elements come first.
  std::vector<Tensor> tensors;
  Convention convention = Convention::none;
  /// Null unless the weight is in one of mxq's formats.
  const FormatInfo* format = nullptr;
  Axis axis = Axis::last;
  Roles roles = {};
};

/// A weight's shape as a stack of matrices whose blocks run along the rows.
struct Stack {
  std::size_t matrices;
  std::size_t rows;
  std::size_t cols;
};

inline namespace MXQ_ABI {

inline Stack stack_of(const Shape& shape, Axis axis) noexcept {
  const std::size_t along = axis == Axis::last ? 1 : 2;
  return {product(shape, 2), extent_from_end(shape, 3 - along), extent_from_end(shape, along)};
}

inline StoredWeight plain_weight(const Tensor& tensor) {
  return {tensor.name(), tensor.shape(), io::dtype_name(tensor.dtype()), {tensor}};
}

/// A run of a matrix's `rows` rows can be taken on its own if it starts on a multiple of this.
inline std::size_t tile_rows(const FormatInfo& format, std::size_t rows) noexcept {
  if (format.is_per_tensor()) return 1;
  return format.block_rows == whole_axis ? std::max<std::size_t>(rows, 1) : format.block_rows;
}

/// The bytes of the scales that `rows` rows use.
inline std::size_t scales_size(const FormatInfo& format, std::size_t rows, std::size_t cols) noexcept {
  return format.scale_rows(rows) * format.scale_cols(cols) * format.scale_bytes;
}

/// Where the scales of row `first` start, in bytes from those of its matrix.
inline std::size_t scales_offset(const FormatInfo& format, std::size_t first, std::size_t cols) noexcept {
  return first / format.block_rows * format.scale_cols(cols) * format.scale_bytes;
}

}  // namespace MXQ_ABI
}  // namespace mxq::io::detail
