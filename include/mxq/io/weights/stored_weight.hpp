// Describes how a weight is stored: its tensors, and the role of each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "../../format/named_formats.hpp"
#include "../containers/tensor.hpp"
#include "convention.hpp"

namespace mxq::io::detail {

/// The position in StoredWeight::tensors of the tensor with each role, or `absent`.
struct Roles {
  static constexpr std::size_t absent = ~std::size_t{0};
  std::size_t scales = absent;  ///< Absent for ggml's blocks, which hold the scales among the elements.
  std::size_t global_scale = absent;
  std::size_t global_reciprocal = absent;
  std::size_t global_amax = absent;     ///< An amax from which the global scale is computed.
  std::size_t offsets = absent;         ///< One for each scale, added to the values.
  std::size_t column_factors = absent;  ///< A multiplier for each column of a matrix.
  std::size_t matrix_factors = absent;  ///< A multiplier for each matrix, or one for all.
};

/// How the stored order of a format's bytes differs from mxq's layout.
struct Arrangement {
  bool high_nibble_first = false;
  bool byte_per_code = false;
  bool swizzled_scales = false;  ///< Each matrix's scales are in padded tiles of 128 x 4.
  bool transposed = false;       ///< The elements are [bytes of a row, rows], and the scales are transposed too.
};

/// The size of the rectangle of values that share a scale.
struct ScaleTile {
  std::size_t rows = whole_axis;
  std::size_t cols = whole_axis;

  friend bool operator==(const ScaleTile&, const ScaleTile&) = default;
};

/// Whether a fault keeps the whole checkpoint from opening.
enum class Severity {
  unknown_part,    ///< The checkpoint always opens.
  unknown_scheme,  ///< The checkpoint opens if some weight is still usable.
  damage,          ///< It does not open: a tensor is missing, misshapen or ambiguous.
};

/// Why the values of a weight cannot be known. An empty `cause` means that there is no fault.
struct Fault {
  std::string cause = {};
  Severity severity = Severity::unknown_part;
};

struct StoredWeight {
  std::string name;
  Shape shape;
  std::string format_name;
  /// The values or the elements come first.
  std::vector<Tensor> tensors;
  Convention convention = Convention::none;
  /// Null unless the elements and scales are in one of mxq's formats.
  const FormatInfo* format = nullptr;
  Axis axis = Axis::last;
  Roles roles = {};
  Arrangement arrangement = {};
  /// A matrix's rows are divided into this many equal parts, each with a global scale of its own.
  std::size_t parts = 1;
  /// For codes in none of mxq's formats: decodes row `row`, counted over the whole stack, to floats.
  void (*decode_row)(const StoredWeight& weight, std::size_t row, float* values) = nullptr;
  ScaleTile tile = {};  ///< The values that share a scale, for decode_row.
  /// Whether the tensor means nothing without the model's quantization settings, like a scale of activations.
  bool depends_on_settings = false;
  /// Whether the file has an empty tensor under the weight's own name. That tensor is not among `tensors`.
  bool has_placeholder = false;
  /// Whether other weights use the same tensor of scales.
  bool shares_scales = false;
  /// Whether the tensor is named like the scale of a quantized weight, but is a parameter of the model.
  bool is_model_scale = false;
  Fault fault = {};
};

/// A weight's shape as a stack of matrices whose blocks run along the rows.
struct StackShape {
  std::size_t matrices;
  std::size_t rows;
  std::size_t cols;
};

inline StackShape stack_of(const Shape& shape, Axis axis) noexcept {
  const std::size_t along = axis == Axis::last ? 1 : 2;
  return {extent_product(shape, 2), extent_from_end(shape, 3 - along), extent_from_end(shape, along)};
}

inline StoredWeight plain_weight(const Tensor& tensor) {
  return {tensor.name(), tensor.shape(), std::string(io::dtype_name(tensor.dtype())), {tensor}};
}

/// Whether a view in one of mxq's formats gives the weight's values, with no further factor.
inline bool is_viewable(const StoredWeight& weight) noexcept {
  return weight.format != nullptr && weight.parts == 1 && weight.roles.column_factors == Roles::absent &&
         weight.roles.matrix_factors == Roles::absent;
}

/// Whether the weight consists of codes that mxq can decode.
inline bool is_decodable(const StoredWeight& weight) noexcept {
  return weight.format != nullptr || weight.decode_row != nullptr;
}

/// Returns the height of the format's tiles in a matrix of `rows` rows. A range of rows can be quantized on its own if
/// it starts on a multiple of this height.
inline std::size_t tile_rows(const FormatInfo& format, std::size_t rows) noexcept {
  if (format.is_per_tensor()) return 1;
  return format.block_rows == whole_axis ? std::max<std::size_t>(rows, 1) : format.block_rows;
}

/// Returns the size in bytes of the scales of `rows` rows.
inline std::size_t scales_size(const FormatInfo& format, std::size_t rows, std::size_t cols) noexcept {
  return format.scale_rows(rows) * format.scale_cols(cols) * format.scale_bytes;
}

/// Returns the offset in bytes of the scales of row `first` within the scales of its matrix.
inline std::size_t scales_offset(const FormatInfo& format, std::size_t first, std::size_t cols) noexcept {
  return first / format.block_rows * format.scale_cols(cols) * format.scale_bytes;
}

}  // namespace mxq::io::detail
