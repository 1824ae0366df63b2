// Turns the tensors of a stored weight into rows in mxq's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../base/exact.hpp"
#include "../../core/quantized_view.hpp"
#include "../ggml.hpp"
#include "../os/scratch_memory.hpp"
#include "rearrange.hpp"
#include "stored_weight.hpp"

namespace mxq::io::detail {

/// NVFP4's global scale, and the reciprocal that compressed-tensors stores. Both are kept, because neither can be
/// computed exactly from the other.
struct StoredGlobalScale {
  float value = 1;
  float reciprocal = 1;
};

/// Whole rows of a quantized matrix, with the reciprocal of their global scale.
struct StoredRows {
  ConstDynamicView view;
  float global_reciprocal = 1;
};

/// Memory for the elements and scales that cannot be borrowed from the file.
struct RowScratch {
  ScratchMemory elements;
  ScratchMemory scales;
  ScratchMemory row_scales;  ///< For GlobalScale::per_row.
};

inline float exact_quotient(float dividend, float divisor) noexcept {
  const mxq::detail::ScalarEnvironment environment{};
  return environment.pin(mxq::detail::exact_divide(environment.pin(dividend), environment.pin(divisor)));
}

/// A global scale of zero, in either form, marks a matrix of zeros, such as an expert that was never used. So the
/// reciprocal of zero is zero.
inline float reciprocal_of(float scale) noexcept {
  return mxq::detail::magnitude_bits(scale) == 0 ? 0 : exact_quotient(1.0F, scale);
}

/// Returns a view of dense elements and scales. A format uses `global_scale`, or `row_scales` if each row has its own,
/// or neither.
template <class Byte>
BasicDynamicView<Byte> dense_view(const FormatInfo& format, std::size_t rows, std::size_t cols, Byte* elements,
                                  Byte* scales, float global_scale, float* row_scales = nullptr) {
  return mxq::detail::visit_scale_type(format, [&]<class Scale>(Scale /*type*/) -> BasicDynamicView<Byte> {
    using Item = std::conditional_t<std::is_const_v<Byte>, const Scale, Scale>;
    const auto codes = mxq::view(elements, rows, format.row_bytes(cols));
    const auto typed = mxq::view(reinterpret_cast<Item*>(scales), format.scale_rows(rows), format.scale_cols(cols));
    if (format.has_row_scales()) {
      return {format, codes, typed, cols,
              typename BasicDynamicView<Byte>::GlobalScales(mxq::view(row_scales, rows, 1))};
    }
    if (format.has_global_scale) return {format, codes, typed, cols, global_scale};
    return {format, codes, typed, cols};
  });
}

/// Returns element `index` of a tensor of floats or of E8M0 codes.
inline float scale_at(const Tensor& scales, std::size_t index) {
  const std::uint8_t* const bytes = scales.bytes().data();
  if (scales.dtype() == DType::f8_e8m0) return mxq::decode<E8M0>(bytes[index]);
  return io::visit_value_type(
      scales.dtype(), [&]<class T>(T) { return static_cast<float>(load_unaligned<T>(bytes + index * sizeof(T))); });
}

/// Returns the global scale that applies to row `row` of matrix `matrix`.
inline StoredGlobalScale global_scale_of(const StoredWeight& weight, std::size_t matrix, std::size_t row = 0) {
  const std::size_t part = weight.parts == 1 ? 0 : row / (stack_of(weight.shape, weight.axis).rows / weight.parts);
  const auto read = [&](std::size_t role) {
    return scale_at(weight.tensors[role], weight.tensors[role].size() == 1 ? 0 : matrix * weight.parts + part);
  };
  const Roles& roles = weight.roles;
  StoredGlobalScale scale;
  if (roles.global_amax != Roles::absent) scale.value = exact_quotient(read(roles.global_amax), E4M3::max * E2M1::max);
  if (roles.global_scale != Roles::absent) scale.value = read(roles.global_scale);
  if (roles.global_reciprocal == Roles::absent) return {scale.value, reciprocal_of(scale.value)};
  scale.reciprocal = read(roles.global_reciprocal);
  if (roles.global_scale == Roles::absent) scale.value = reciprocal_of(scale.reciprocal);
  return scale;
}

inline float* reserve_row_scales(RowScratch& scratch, const FormatInfo& format, std::size_t rows) {
  if (format.has_row_scales()) scratch.row_scales.reserve(rows * sizeof(float));
  return scratch.row_scales.data<float>();
}

/// Returns an uninitialized [rows, cols] matrix in `scratch`.
inline DynamicView reserve_rows(RowScratch& scratch, const FormatInfo& format, std::size_t rows, std::size_t cols,
                                float global_scale) {
  return dense_view(format, rows, cols, scratch.elements.reserve(rows * format.row_bytes(cols)),
                    scratch.scales.reserve(scales_size(format, rows, cols)), global_scale,
                    reserve_row_scales(scratch, format, rows));
}

/// Converts rows [first, first + count), counted over the whole stack, from ggml's blocks into `scratch`. No global
/// scale is applied.
inline void read_ggml_rows(const StoredWeight& weight, std::size_t first, std::size_t count, RowScratch& scratch) {
  const Tensor& stored = weight.tensors[0];
  const Bytes blocks = stored.bytes().subspan(first * stored.shape().back(), count * stored.shape().back());
  const DynamicView rows = reserve_rows(scratch, *weight.format, count, weight.shape.back(), 1.0F);
  if (weight.format->name == MXFP4::name) {
    io::from_ggml(blocks, rows.as<MXFP4>());
  } else {
    io::from_ggml(blocks, rows.as<NVFP4>());
  }
  stored.release(first * stored.shape().back(), blocks.size());
}

/// Returns `size` bytes of scales from `offset` on, both measured in mxq's layout. One-byte scales are borrowed. Wider
/// scales are copied to `buffer`, because in the file they may be unaligned or of another float type.
inline const std::uint8_t* read_scales(const FormatInfo& format, const Tensor& stored, std::size_t offset,
                                       std::size_t size, ScratchMemory& buffer) {
  if (size == 0) return nullptr;
  if (format.scale_bytes == 1) return stored.bytes().data() + offset;
  std::uint8_t* const copy = buffer.reserve(size);
  if (!format.has_float_scales()) return static_cast<std::uint8_t*>(std::memcpy(copy, &stored.bytes()[offset], size));
  const mxq::detail::ExactEnvironment environment;
  for (std::size_t index = 0; index < size / sizeof(float); ++index) {
    buffer.data<float>()[index] = scale_at(stored, offset / sizeof(float) + index);
  }
  return copy;
}

/// Returns rows [first, first + count) of one matrix of a quantized weight. `first` must start a tile. If no scale
/// spans rows, the range may continue into the next matrices. Data that cannot be borrowed is copied to `scratch`.
inline StoredRows read_rows(const StoredWeight& weight, std::size_t matrix, std::size_t first, std::size_t count,
                            RowScratch& scratch) {
  const FormatInfo& format = *weight.format;
  const StackShape stack = stack_of(weight.shape, weight.axis);
  const std::size_t row = matrix * stack.rows + first;
  const StoredGlobalScale global_scale =
      format.has_row_scales() ? StoredGlobalScale{} : global_scale_of(weight, matrix, first);
  float* const row_scales = reserve_row_scales(scratch, format, count);
  for (std::size_t i = 0; format.has_row_scales() && i < count; ++i) {
    row_scales[i] = scale_at(weight.tensors[weight.roles.global_scale], row + i);
  }
  const auto rows_in = [&](const std::uint8_t* elements, const std::uint8_t* scales) -> StoredRows {
    return {dense_view(format, count, stack.cols, elements, scales, global_scale.value, row_scales),
            global_scale.reciprocal};
  };
  if (weight.roles.scales == Roles::absent) {
    read_ggml_rows(weight, row, count, scratch);
    return rows_in(scratch.elements.data(), scratch.scales.data());
  }

  const std::size_t row_bytes = format.row_bytes(stack.cols);
  const std::uint8_t* const elements =
      has_own_element_order(weight.arrangement)
          ? gather_elements(weight, row, count, scratch.elements.reserve(count * row_bytes))
          : weight.tensors[0].bytes().data() + row * row_bytes;
  const std::size_t size = scales_size(format, count, stack.cols);
  if (format.scale_bytes == 1 && has_own_scale_order(weight.arrangement)) {
    return rows_in(elements, gather_scales(weight, row, count, scratch.scales.reserve(size)));
  }
  const Tensor& stored = weight.tensors[weight.roles.scales];
  const bool shares_one_scale = format.is_per_tensor() && stored.size() == 1;
  const std::size_t offset = (shares_one_scale ? 0 : matrix * scales_size(format, stack.rows, stack.cols)) +
                             scales_offset(format, first, stack.cols);
  return rows_in(elements, read_scales(format, stored, offset, size, scratch.scales));
}

}  // namespace mxq::io::detail
