// Operands whose products sum exactly in float, in any order, over rows of tens of thousands of values.
#pragma once

#include <cstddef>
#include <cstdint>

#include <mxq/core/quantized_view.hpp>

namespace mxq::test {

/// Returns -1 or 1, so that no term is zero. Every element type can represent both.
template <class Random>
float small_integer(Random& random) {
  return random() % 2 == 0 ? -1.0F : 1.0F;
}

/// Elements are small_integer(), scales are 1, 2 or 4, and global scales are 1/2, or in odd rows 1/4.
template <class View, class Random>
void fill_with_small_integers(const View& matrix, Random& random) {
  using F = typename View::format_type;
  using E = typename F::element_type;
  for (std::size_t row = 0; row < matrix.rows(); ++row) {
    for (std::size_t col = 0; col < matrix.cols(); ++col) {
      matrix.set_code(row, col, encode<E>(small_integer(random)));
    }
  }
  for (std::size_t row = 0; row < matrix.scales().rows(); ++row) {
    for (std::size_t col = 0; col < matrix.scales().cols(); ++col) {
      const auto scale = static_cast<float>(1U << random() % 3);
      matrix.scales()(row, col) = detail::PolicyOf<F>::template choose<E>(scale * E::max, {ScaleRule::floor, 1.0F});
    }
  }
  for (std::size_t row = 0; row < matrix.global_scales().rows(); ++row)
    matrix.global_scales()(row, 0) = row % 2 == 0 ? 0.5F : 0.25F;
}

}  // namespace mxq::test
