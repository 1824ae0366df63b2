// The matrix that GPTQ writes, with its format's type erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../base/buffer.hpp"
#include "../core/raw_quantized.hpp"
#include "../format/scales/scale_search.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// What GPTQ needs to know of a format, with the type erased.
struct GptqFormat {
  struct Factors {
    float multiplier, factor;
  };

  SearchSpace space;
  /// The factors of a stored scale (see ScaledColumn). Both are zero for a NaN scale.
  Factors (*factors)(const void* scale, float global_scale) noexcept;
  /// The scale that an amax would get without a search. Only used if chooses_scales_while_rounding.
  std::uint8_t (*plain_scale)(float amax, float global_scale) noexcept;

  template <class F>
  static constexpr GptqFormat of() noexcept {
    using Policy = PolicyOf<F>;
    const auto factors = [](const void* stored, float global_scale) noexcept {
      typename Policy::Scale scale;
      std::memcpy(&scale, stored, sizeof(scale));
      const float encode = Policy::encode_factor(scale, global_scale);
      const float multiplier = Policy::scaling == Scaling::divide ? finite_quotient(1.0F, encode) : encode;
      return is_nan(encode) ? Factors{0, 0} : Factors{multiplier, Policy::decode_factor(scale, global_scale)};
    };
    const auto plain_scale = [](float amax, float global_scale) noexcept -> std::uint8_t {
      if constexpr (MinifloatScales<Policy>)
        return Policy::template choose<typename F::element_type>(amax, {ScaleRule::floor, global_scale});
      return 0;
    };
    return {search_space<F>, factors, plain_scale};
  }
};

/// A copy of the scales that rounding to nearest gives a matrix.
class NearestScales {
 public:
  explicit NearestScales(const RawQuantized& matrix)
      : cols_(matrix.scales.raw.cols),
        size_(matrix.format.scale_bytes),
        bytes_(matrix.scales.raw.rows * cols_ * size_) {
    for (std::size_t row = 0; row < matrix.scales.raw.rows; ++row) {
      for (std::size_t col = 0; col < cols_; ++col) std::memcpy(at(row, col), matrix.scales.at(row, col), size_);
    }
  }

  [[nodiscard]] std::uint8_t* at(std::size_t row, std::size_t col) const noexcept {
    return bytes_.data<std::uint8_t>() + (row * cols_ + col) * size_;
  }

 private:
  std::size_t cols_, size_;
  HostBuffer bytes_;
};

struct GptqOutput {
  const RawQuantized& matrix;
  const GptqFormat& format;
  const NearestScales& nearest;
};

}  // namespace mxq::detail::inline MXQ_ABI
