// The global scales of a quantized matrix, as the implementations read them.
#pragma once

#include <cstddef>

#include "../base/config.hpp"
#include "../base/integer.hpp"

namespace mxq::detail {

/// A float for each row. In a format without a global scale it is 1, and with GlobalScale::per_tensor all rows have the
/// same one.
struct GlobalScales {
  float* stored = nullptr;  ///< The scale of row `first_row`, or null if all rows have the scale `fixed`.
  float fixed = 1.0F;
  std::ptrdiff_t stride = 0;  ///< In floats. 0 unless each row has a scale of its own.
  std::size_t first_row = 0;

  MXQ_MEMBER static constexpr GlobalScales uniform(float scale) noexcept { return {nullptr, scale}; }

  [[nodiscard]] MXQ_MEMBER constexpr bool is_uniform() const noexcept { return stride == 0; }

  /// The scales must be stored.
  [[nodiscard]] MXQ_MEMBER constexpr float* address(std::size_t row) const noexcept {
    return stored + as_signed(row - first_row) * stride;
  }

  [[nodiscard]] MXQ_MEMBER constexpr float at(std::size_t row) const noexcept {
    return stored != nullptr ? *address(row) : fixed;
  }

  /// The scales of the part of the matrix that starts at `row`.
  [[nodiscard]] MXQ_MEMBER constexpr GlobalScales from(std::size_t row) const noexcept {
    return stored != nullptr ? GlobalScales{address(row), fixed, stride} : *this;
  }
};

}  // namespace mxq::detail
