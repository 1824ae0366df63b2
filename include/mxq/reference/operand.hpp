// The exact value of each entry of a matrix, quantized or not.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/raw_operand.hpp"

namespace mxq::detail::inline MXQ_ABI::ref {

/// The decoded element at (row, col), before any scale.
template <Format F>
float element_at(const RawQuantized& matrix, std::size_t row, std::size_t col) noexcept {
  using E = typename F::element_type;
  return mxq::decode<E>(code_at(matrix.elements, matrix.scales, storage_bits<E>, row, col));
}

/// The stored scale of the block that holds (row, col).
template <Format F>
typename F::scale_type scale_at(const RawQuantized& matrix, std::size_t row, std::size_t col) noexcept {
  return *reinterpret_cast<const typename F::scale_type*>(matrix.scales.at(row / F::block_rows, col / F::block_cols));
}

/// `K` is the operand's value type or its format. The value is exact for MX formats, and follows the defining float
/// operations for the others.
template <class K>
double value_at(const RawOperand& operand, std::size_t row, std::size_t col) noexcept {
  if constexpr (Format<K>) {
    const RawQuantized& matrix = operand.quantized;
    return exact_value(element_at<K>(matrix, row, col),
                       PolicyOf<K>::decode_factor(scale_at<K>(matrix, row, col), matrix.global_scales.at(row)),
                       PolicyOf<K>::is_power_of_two);
  } else {
    return static_cast<double>(*reinterpret_cast<const K*>(operand.values.raw.at(row, col)));
  }
}

/// An operand, with the value_at for its type. The loops that take an ExactOperand are compiled once for all types.
struct ExactOperand {
  RawOperand raw;
  double (*read)(const RawOperand& raw, std::size_t row, std::size_t col) noexcept;

  [[nodiscard]] std::size_t rows() const noexcept {
    return raw.is_quantized ? raw.quantized.elements.rows : raw.values.raw.rows;
  }
  [[nodiscard]] std::size_t cols() const noexcept {
    return raw.is_quantized ? raw.quantized.cols : raw.values.raw.cols;
  }
  double operator()(std::size_t row, std::size_t col) const noexcept { return read(raw, row, col); }
};

/// `Types` is the Possible of the operand.
template <class Types>
ExactOperand exact_operand(const RawOperand& raw) noexcept {
  return {raw, detail::visit_type<Types>(raw, []<class K>(K /*type*/) { return &value_at<K>; })};
}

/// `matrix` is any operand of a GEMM, and has been evaluated.
template <class M>
MXQ_NOINLINE ExactOperand exact_operand_of(const char* call, const M& matrix) {
  const auto view = detail::operand_view(matrix);
  return ref::exact_operand<PossibleIn<decltype(view)>>(detail::raw_operand_of(call, view));
}

}  // namespace mxq::detail::inline MXQ_ABI::ref
