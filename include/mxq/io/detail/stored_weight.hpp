// A weight as the tensors that store it, and the one routine that turns those into mxq's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../detail/base/buffer.hpp"
#include "../../detail/base/exact.hpp"
#include "../convention.hpp"
#include "../ggml.hpp"
#include "../tensor.hpp"
#include "format_facts.hpp"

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
  const FormatFacts* format = nullptr;
  Axis axis = Axis::last;
  Roles roles = {};
};

/// A weight's shape as a stack of matrices whose blocks run along the rows.
struct Stack {
  std::size_t matrices;
  std::size_t rows;
  std::size_t cols;
};

/// Memory for the parts of a weight that cannot be borrowed.
struct RowScratch {
  mxq::detail::Buffer elements;
  mxq::detail::Buffer scales;
};

/// Gives the mxq program, whose formats are run-time values, what is private in Weight and CheckpointWriter.
struct Internals {
  template <class AnyWeight>
  MXQ_HOST_MEMBER static const StoredWeight& stored(const AnyWeight& weight) noexcept {
    return weight.stored();
  }

  template <class Writer, class... Arguments>
  MXQ_HOST_MEMBER static void write_rows(Writer& writer, const Arguments&... arguments) {
    writer.write_rows(arguments...);
  }
};

inline namespace MXQ_ABI {

inline Stack stack_of(const Shape& shape, Axis axis) noexcept {
  const std::size_t along = axis == Axis::last ? 1 : 2;
  return {product(shape, 2), extent_from_end(shape, 3 - along), extent_from_end(shape, along)};
}

inline StoredWeight plain_weight(const Tensor& tensor) {
  return {tensor.name(), tensor.shape(), io::dtype_name(tensor.dtype()), {tensor}};
}

/// At least `size` bytes of `buffer`, whose contents are lost if it has to grow.
inline std::uint8_t* reserve(mxq::detail::Buffer& buffer, std::size_t size) {
  if (buffer.size() < size) buffer = mxq::detail::Buffer(size);
  return buffer.data();
}

/// Item `index` of a tensor of floats or of E8M0 codes.
inline float scale_at(const Tensor& scales, std::size_t index) {
  const std::uint8_t* const bytes = scales.bytes().data();
  if (scales.dtype() == DType::f8_e8m0) return mxq::decode<E8M0>(bytes[index]);
  return io::visit_value_type(
      scales.dtype(), [&]<class T>(T) { return static_cast<float>(load_unaligned<T>(bytes + index * sizeof(T))); });
}

inline GlobalScale global_scale_of(const StoredWeight& weight, std::size_t matrix) {
  const auto read = [&](std::size_t role) {
    return scale_at(weight.tensors[role], weight.tensors[role].size() == 1 ? 0 : matrix);
  };
  const bool has_value = weight.roles.global_scale != Roles::absent;
  const bool has_reciprocal = weight.roles.global_reciprocal != Roles::absent;
  GlobalScale scale;
  if (has_value) scale.value = read(weight.roles.global_scale);
  scale.reciprocal = has_reciprocal ? read(weight.roles.global_reciprocal) : reciprocal_of(scale.value);
  if (!has_value) scale.value = reciprocal_of(scale.reciprocal);
  return scale;
}

/// Rows [first, first + count) of the whole stack, from ggml blocks.
inline QuantizedRows read_ggml_rows(const StoredWeight& weight, std::size_t first, std::size_t count,
                                    RowScratch& scratch) {
  const FormatFacts& format = *weight.format;
  const std::size_t cols = weight.shape.back();
  const Tensor& stored = weight.tensors[0];
  const Bytes blocks = stored.bytes().subspan(first * stored.shape().back(), count * stored.shape().back());
  const auto elements = mxq::view(reserve(scratch.elements, count * cols / 2), count, cols / 2);
  const auto scales =
      mxq::view(reserve(scratch.scales, scales_size(format, count, cols)), count, format.scale_cols(cols));
  if (format.scale_kind == ScaleKind::e8m0) {
    io::from_ggml(blocks, QuantizedView<MXFP4>(elements, scales, cols));
  } else {
    io::from_ggml(blocks, QuantizedView<NVFP4>(elements, scales, cols, 1.0F));
  }
  stored.release(first * stored.shape().back(), blocks.size());
  return {elements.data(), scales.data(), count, cols};
}

/// Rows [first, first + count) of one matrix of a quantized weight; `first` starts a tile. Where no scale spans rows,
/// they may run on into the next matrices. What cannot be borrowed goes to `scratch`.
inline QuantizedRows read_rows(const StoredWeight& weight, std::size_t matrix, std::size_t first, std::size_t count,
                               RowScratch& scratch) {
  const FormatFacts& format = *weight.format;
  const Stack stack = stack_of(weight.shape, weight.axis);
  const std::size_t row = matrix * stack.rows + first;
  if (weight.roles.scales == Roles::absent) return read_ggml_rows(weight, row, count, scratch);

  const Tensor& stored = weight.tensors[weight.roles.scales];
  const bool shares_one_scale = format.block_rows == whole_axis && stored.size() == 1;
  const std::size_t offset = (shares_one_scale ? 0 : matrix * scales_size(format, stack.rows, stack.cols)) +
                             scales_offset(format, first, stack.cols);
  const std::uint8_t* scales = nullptr;
  if (format.scale_kind == ScaleKind::float32) {
    const std::size_t size = scales_size(format, count, stack.cols);
    scales = reserve(scratch.scales, size);
    const mxq::detail::ExactEnvironment environment;
    for (std::size_t index = 0; index < size / sizeof(float); ++index) {
      scratch.scales.data<float>()[index] = scale_at(stored, offset / sizeof(float) + index);
    }
  } else {
    scales = stored.bytes().data() + offset;
  }
  return {weight.tensors[0].bytes().data() + row * format.row_bytes(stack.cols), scales, count, stack.cols,
          global_scale_of(weight, matrix)};
}

}  // namespace MXQ_ABI
}  // namespace mxq::io::detail
