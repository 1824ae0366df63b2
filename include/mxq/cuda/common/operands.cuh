// Matrices as kernel parameters. The value type, the strides and the scale layout are run-time data, so each kernel is
// compiled only once per format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../core/quantized_view.hpp"
#include "../../core/raw_quantized.hpp"
#include "../../core/validate.hpp"
#include "../view.hpp"
#include "thread_layout.cuh"
#include "value_type.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <class Memory>
constexpr void assert_on_device() noexcept {
  static_assert(std::is_same_v<Memory, Device>,
                "mxq: this matrix is in host memory; mxq::cuda takes mxq::cuda::view(...) and mxq::cuda's matrices");
}

/// Returns the view of a quantized owner or view, which must be in device memory.
template <AnyQuantized Q>
auto device_view(Q& matrix) {
  gpu::assert_on_device<typename std::remove_cvref_t<Q>::memory_type>();
  return matrix.view();
}

/// The widest loads and stores that a matrix's strides and alignment allow.
enum class Access {
  row_vectors,   ///< Rows are contiguous, and aligned for vector loads.
  column_pairs,  ///< Columns are contiguous, and aligned so that one load gets rows 2i and 2i + 1.
  scalar,
};

/// Whether each row is contiguous and starts at a multiple of `alignment` bytes.
inline bool is_aligned(const RawMatrix& raw, std::size_t alignment) noexcept {
  return raw.col_stride == as_signed(raw.element_size) && reinterpret_cast<std::uintptr_t>(raw.data) % alignment == 0 &&
         (raw.rows <= 1 || absolute(raw.row_stride) % alignment == 0);
}

inline Access access_of(const RawMatrix& raw, std::size_t alignment) noexcept {
  if (is_aligned(raw, alignment)) return Access::row_vectors;
  return raw.is_column_major() && is_aligned(raw.transposed(), 2 * raw.element_size) ? Access::column_pairs
                                                                                     : Access::scalar;
}

template <class T = std::uint8_t>
__device__ T* address(const RawMatrix& raw, std::size_t row, std::size_t col) {
  return reinterpret_cast<T*>(raw.data + as_signed(row) * raw.row_stride + as_signed(col) * raw.col_stride);
}

struct DeviceValues : RawValues {
  Access access;
};

template <class T, class Memory>
DeviceValues values_of(MatrixView<T, Memory> view) noexcept {
  gpu::assert_on_device<Memory>();
  const RawMatrix raw = detail::raw_matrix_of(view);
  return {{raw, gpu::value_type_of<T>()}, access_of(raw, 16)};
}

/// The float at `stored` in device memory, or the constant `fixed` if `stored` is null.
struct DeviceScalar {
  float* stored;
  float fixed;

  [[nodiscard]] __device__ float get() const { return stored != nullptr ? *stored : fixed; }
};

/// A factor for each row of an operand. With a stride of 0, all rows have the same factor.
struct RowFactors {
  DeviceScalar first = {nullptr, 1.0F};
  std::ptrdiff_t stride = 0;  ///< In floats.

  [[nodiscard]] __device__ DeviceScalar of_row(std::size_t row) const {
    return {first.stored != nullptr ? first.stored + as_signed(row) * stride : nullptr, first.fixed};
  }

  [[nodiscard]] __device__ float at(std::size_t row) const { return of_row(row).get(); }

  __device__ void prefetch(std::size_t row) const {
    if (first.stored != nullptr) prefetch_l1(of_row(row).stored);
  }
};

/// Plain or swizzled scales. One formula, offset(), serves both layouts: the three extra strides are 0 for plain
/// scales.
struct DeviceScales {
  /// For swizzled scales, the strides of `raw` apply within a group of 32 rows and 4 columns.
  RawMatrix raw;
  /// The bytes that each whole group of 32 rows, 128 rows or 4 columns adds on top of those strides.
  std::ptrdiff_t per_32_rows, per_128_rows, per_4_cols;
  Shape2D written;  ///< The shape including the padding, which quantization fills with zeros.

  [[nodiscard]] __device__ std::ptrdiff_t offset(std::size_t row, std::size_t col) const {
    return as_signed(row) * raw.row_stride + as_signed(row / 32) * per_32_rows + as_signed(row / 128) * per_128_rows +
           as_signed(col) * raw.col_stride + as_signed(col / 4) * per_4_cols;
  }

  [[nodiscard]] __device__ bool has(Position block) const { return block.row < raw.rows && block.col < raw.cols; }

  template <class T>
  [[nodiscard]] __device__ T& at(std::size_t row, std::size_t col) const {
    return *reinterpret_cast<T*>(raw.data + offset(row, col));
  }
};

/// A quantized matrix. `access` describes its elements.
struct DeviceQuantized {
  RawMatrix elements;
  Access access;
  DeviceScales scales;
  RowFactors global_scales;
};

inline DeviceScales scales_of(const RawScales& scales) noexcept {
  const Shape2D shape = scales.raw.shape();
  if (!scales.is_swizzled) return {scales.raw, 0, 0, 0, shape};
  const auto at = [&](std::size_t row, std::size_t col) {
    return as_signed(mxq::swizzled_offset(row, col, shape.cols));
  };
  return {{scales.raw.data, shape.rows, shape.cols, at(1, 0), at(0, 1), 1},
          at(32, 0) - 32 * at(1, 0),
          at(128, 0) - 4 * at(32, 0),
          at(0, 4) - 4 * at(0, 1),
          {round_up(shape.rows, 128), round_up(shape.cols, 4)}};
}

/// Describes `view` for a kernel that loads or stores `Count` codes at a time.
template <int Count, class View>
DeviceQuantized quantized_of(const View& view) {
  const RawQuantized matrix = detail::raw_quantized_of(view);
  const std::size_t bytes = ceil_div(std::size_t{Count} * matrix.format.storage_bits, 8);
  const std::size_t alignment = bytes & (0 - bytes);  // The largest power of two that divides `bytes`.
  return {matrix.elements,
          access_of(matrix.elements, alignment),
          scales_of(matrix.scales),
          {{matrix.global_scales.stored, matrix.global_scales.fixed}, matrix.global_scales.stride}};
}

/// Consecutive values of one row that one thread processes together, starting at (row, col).
struct ThreadVector {
  std::size_t row, col;
  int count;         ///< The number of values. It is below the full length at the edge of the matrix, and 0 outside it.
  int padded_count;  ///< The same, including the padding that fills the last block of a row.
};

/// Returns the thread vector of at most `Length` values that starts at `first`, in a matrix whose values end at `end`
/// and whose padding ends at column `padded_end`.
template <int Length>
__device__ ThreadVector vector_at(Position first, Position end, std::size_t padded_end) {
  const auto until = [&](std::size_t limit) {
    return first.row < end.row && first.col < limit ? static_cast<int>(smaller<std::size_t>(limit - first.col, Length))
                                                    : 0;
  };
  return {first.row, first.col, until(end.col), until(padded_end)};
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
