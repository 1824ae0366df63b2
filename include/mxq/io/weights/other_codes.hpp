// Decodes quantized weights that are in none of mxq's formats. Each decode_* function is a StoredWeight::decode_row,
// and must be called under an ExactEnvironment.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "q8_0.hpp"
#include "stored_rows.hpp"

namespace mxq::io::detail {

inline bool is_fp8(DType dtype) noexcept { return dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2; }

template <Element E>
const std::array<float, 256>& values_of_codes() {
  static const std::array<float, 256> values = [] {
    std::array<float, 256> table = {};
    for (std::size_t code = 0; code < table.size(); ++code)
      table[code] = mxq::decode<E>(static_cast<std::uint8_t>(code));
    return table;
  }();
  return values;
}

/// Decodes FP8 with one float scale for each tile, or without scales.
inline void decode_fp8_row(const StoredWeight& weight, std::size_t row, float* values) {
  const StackShape stack = stack_of(weight.shape, Axis::last);
  const auto& table = weight.tensors[0].dtype() == DType::f8_e4m3 ? values_of_codes<E4M3>() : values_of_codes<E5M2>();
  const std::uint8_t* const codes = weight.tensors[0].bytes().data() + row * stack.cols;
  for (std::size_t col = 0; col < stack.cols; ++col) values[col] = table[codes[col]];
  if (weight.roles.scales == Roles::absent) return;

  const Tensor& scales = weight.tensors[weight.roles.scales];
  const std::size_t width = std::min(weight.tile.cols, stack.cols);
  const std::size_t tile_row =
      row / stack.rows * mxq::detail::block_count(stack.rows, weight.tile.rows) + row % stack.rows / weight.tile.rows;
  std::size_t index = tile_row * mxq::detail::block_count(stack.cols, weight.tile.cols);
  for (std::size_t first = 0; first < stack.cols; first += width, ++index) {
    const float scale = scale_at(scales, scales.size() == 1 ? 0 : index);
    for (std::size_t col = first; col < std::min(first + width, stack.cols); ++col) values[col] *= scale;
  }
}

inline void decode_q8_0_row(const StoredWeight& weight, std::size_t row, float* values) {
  const Tensor& stored = weight.tensors[0];
  decode_q8_0(stored.bytes().data() + row * stored.shape().back(), weight.shape.back(), values);
}

/// Decodes unsigned codes in a little-endian bit stream to code * scale + offset. Each group of columns in a row has
/// its own scale and offset.
inline void decode_affine_row(const StoredWeight& weight, std::size_t row, float* values) {
  const Tensor& stored = weight.tensors[0];
  const std::size_t cols = weight.shape.back();
  const std::size_t row_bytes = stored.shape().back() * io::dtype_bits(stored.dtype()) / 8;
  const std::uint8_t* const codes = stored.bytes().data() + row * row_bytes;
  for (std::size_t first = 0; first < cols; first += weight.tile.cols) {
    const std::size_t group = (row * cols + first) / weight.tile.cols;
    const float scale = scale_at(weight.tensors[weight.roles.scales], group);
    const float offset = scale_at(weight.tensors[weight.roles.offsets], group);
    const std::size_t bits = row_bytes * 8 / cols;
    for (std::size_t col = first; col < first + weight.tile.cols; ++col) {
      values[col] = mxq::detail::exact_multiply(mxq::detail::read_code(codes, 1, col, bits), scale) + offset;
    }
  }
}

/// Multiplies a decoded row of matrix `matrix` by the weight's factors for columns and matrices, if it has any.
inline void apply_factors(const StoredWeight& weight, std::size_t matrix, float* values) {
  const std::size_t cols = extent_from_end(weight.shape, 1);
  if (weight.roles.column_factors != Roles::absent) {
    for (std::size_t col = 0; col < cols; ++col)
      values[col] *= scale_at(weight.tensors[weight.roles.column_factors], col);
  }
  if (weight.roles.matrix_factors != Roles::absent) {
    const Tensor& factors = weight.tensors[weight.roles.matrix_factors];
    const float factor = scale_at(factors, factors.size() == 1 ? 0 : matrix);
    for (std::size_t col = 0; col < cols; ++col) values[col] *= factor;
  }
}

}  // namespace mxq::io::detail
