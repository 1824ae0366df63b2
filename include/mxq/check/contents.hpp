// Reads the codes, scales and values of a quantized matrix, whatever its format, strides and scale layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../core/arguments.hpp"
#include "../core/quantized_matrix.hpp"
#include "../core/quantized_view.hpp"
#include "../core/raw_operand.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A type-erased quantized matrix, with the functions that decode its format.
struct Contents {
  RawQuantized raw;
  float (*decode_element)(std::uint8_t code);
  float (*decode_factor)(const std::uint8_t* scale, float global_scale);
  bool is_power_of_two;

  [[nodiscard]] std::size_t rows() const noexcept { return raw.elements.rows; }
  [[nodiscard]] std::size_t cols() const noexcept { return raw.cols; }

  [[nodiscard]] std::uint8_t code(std::size_t row, std::size_t col) const noexcept {
    return read_code(raw.elements.at(row, 0), raw.elements.col_stride, col, raw.format.storage_bits);
  }

  [[nodiscard]] std::uint32_t scale_bits(std::size_t scale_row, std::size_t scale_col) const noexcept {
    std::uint32_t bits = 0;
    std::memcpy(&bits, raw.scales.at(scale_row, scale_col), raw.format.scale_bytes);
    return bits;
  }

  /// `row` may also be 0 in a matrix without rows.
  [[nodiscard]] float global_scale(std::size_t row) const noexcept {
    return rows() == 0 && raw.format.has_row_scales() ? 1.0F : raw.global_scales.at(row);
  }

  /// What the element at (row, col) is multiplied by, any global scale included.
  [[nodiscard]] float factor(std::size_t row, std::size_t col) const noexcept {
    const ScalarEnvironment environment{};
    const FormatInfo& format = raw.format;
    return environment.pin(
        decode_factor(raw.scales.at(row / format.block_rows, col / format.block_cols), raw.global_scales.at(row)));
  }

  [[nodiscard]] double value(std::size_t row, std::size_t col) const noexcept {
    const ScalarEnvironment environment{};
    return environment.pin(
        exact_value(environment.pin(decode_element(code(row, col))), factor(row, col), is_power_of_two));
  }
};

template <AnyQuantized Q>
Contents contents_of(const Q& matrix) {
  const RawQuantized raw = detail::raw_quantized_of(detail::host_view(matrix), "comparing or printing");
  return detail::visit_type<PossibleIn<Q>>(raw, [&]<class F>(F /*format*/) -> Contents {
    const auto decode_factor = [](const std::uint8_t* scale, float global_scale) {
      return PolicyOf<F>::decode_factor(*reinterpret_cast<const typename F::scale_type*>(scale), global_scale);
    };
    return {raw, &mxq::decode<typename F::element_type>, decode_factor, PolicyOf<F>::is_power_of_two};
  });
}

/// Counts the scales whose bits differ between two matrices of the same format and shape.
inline std::size_t count_other_scales(const Contents& a, const Contents& b) noexcept {
  const RawMatrix& first = a.raw.scales.raw;
  const RawMatrix& second = b.raw.scales.raw;  // An empty matrix may have no memory for its scales.
  std::size_t count = 0;
  for (std::size_t row = 0; row < smaller(first.rows, second.rows); ++row) {
    for (std::size_t col = 0; col < smaller(first.cols, second.cols); ++col) {
      if (a.scale_bits(row, col) != b.scale_bits(row, col)) ++count;
    }
  }
  return count;
}

/// Whether `condition(row, col)` holds for every value of the matrix.
template <class Matrix, class Condition>
bool holds_everywhere(const Matrix& matrix, const Condition& condition) {
  for (std::size_t row = 0; row < matrix.rows(); ++row) {
    for (std::size_t col = 0; col < matrix.cols(); ++col) {
      if (!condition(row, col)) return false;
    }
  }
  return true;
}

/// The first row whose global scales differ between two matrices of the same format and shape, or 0 if none does.
inline std::size_t row_of_other_global_scale(const Contents& a, const Contents& b) noexcept {
  for (std::size_t row = 0; a.raw.format.has_row_scales() && row < a.rows(); ++row) {
    if (bits_of(a.global_scale(row)) != bits_of(b.global_scale(row))) return row;
  }
  return 0;
}

inline bool has_same_global_scale(const Contents& a, const Contents& b) noexcept {
  const std::size_t row = row_of_other_global_scale(a, b);
  return bits_of(a.global_scale(row)) == bits_of(b.global_scale(row));
}

}  // namespace mxq::detail::inline MXQ_ABI
