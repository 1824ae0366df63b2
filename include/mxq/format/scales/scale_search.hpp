// The scales that ScaleSearch tries, and the error that decides among them. docs/formats.md has the formulas.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../base/exact.hpp"
#include "../../base/float_bits.hpp"
#include "../element.hpp"
#include "../scale_kind.hpp"
#include "minifloat_scales.hpp"
#include "scaling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// An element's range and precision as run-time values, for code that rounds to the element but needs no code for it.
struct ElementSteps {
  float max;
  float min_normal;
  std::uint32_t dropped_bits;  ///< The fraction bits of a float that the element lacks.

  template <class E>
  static constexpr ElementSteps of() noexcept {
    return {E::max, power_of_two(1 - bias_of<E>()), 23 - E::mantissa_bits};
  }
};

inline constexpr std::size_t most_candidates = 10;
inline constexpr std::size_t longest_searched_block = 128;

/// A block's candidates are its default scale byte plus each offset, clamped to [lowest, highest]. The earliest
/// candidate wins a tie.
struct SearchSpace {
  std::size_t count = 0;
  int offsets[most_candidates] = {};
  int lowest = 0, highest = 0;
  ElementSteps steps = {};
  bool divides = false;  ///< Whether the format divides by its encode factors. The search then takes their reciprocals.

  [[nodiscard]] constexpr std::uint8_t candidate(std::uint8_t default_scale, std::size_t index) const noexcept {
    return index == 0 ? default_scale
                      : static_cast<std::uint8_t>(smaller(larger(default_scale + offsets[index], lowest), highest));
  }
};

constexpr bool can_search(ScaleKind kind, std::size_t block_rows, std::size_t block_cols) noexcept {
  return (kind == ScaleKind::e8m0 || is_minifloat_kind(kind)) && block_rows == 1 && block_cols >= 16 &&
         block_cols <= longest_searched_block && (block_cols & (block_cols - 1)) == 0;
}

template <class F>
inline constexpr bool takes_search = can_search(F::scale_kind, F::block_rows, F::block_cols);

/// For E8M0, no scale is tried under which an element would overflow float. The best E4M3 or UE5M3 scale usually maps a
/// block's amax to the largest element or to the second largest, which for E2M1 needs a scale that is four or five
/// codes higher.
template <class Policy, class E>
constexpr SearchSpace make_search_space() noexcept {
  if constexpr (MinifloatScales<Policy>) {
    return {10,
            {0, -2, -1, 1, 2, 3, 4, 5, 6, 7},
            larger<int>(Policy::min_code, 1),
            Policy::Type::max_code,
            ElementSteps::of<E>(),
            Policy::scaling == Scaling::divide};
  } else {
    return {3, {0, 1, -1}, 0, E8M0::max_code - E::max_exponent, ElementSteps::of<E>()};
  }
}

template <class F>
inline constexpr SearchSpace search_space = make_search_space<PolicyOf<F>, typename F::element_type>();

/// What the search multiplies values by, under a scale with this encode factor.
inline float search_factor(const SearchSpace& space, float encode_factor) noexcept {
  return space.divides ? exact_divide(1.0F, encode_factor) : encode_factor;
}

/// The default scale of the block that holds the amax under a global scale. It leaves headroom for that block's larger
/// candidates.
constexpr float largest_default_scale(ScaleKind kind) noexcept {
  return power_of_two(kind == ScaleKind::ue5m3 ? UE5M3::max_exponent : E4M3::max_exponent);
}

inline float search_global_scale(float amax, ScaleKind kind, float element_max) noexcept {
  return global_scale_within(amax, exact_multiply(largest_default_scale(kind), element_max), min_global_scale_of(kind));
}

/// One term of a block's error, in the units of the candidate whose search_factor is `factor`.
template <class E>
float weighted_error(float value, float factor, float importance) noexcept {
  const float scaled = exact_multiply(float_of(magnitude_bits(value)), factor);
  const float error = exact_add(scaled, float_of(bits_of(mxq::decode<E>(mxq::encode<E>(scaled))) | sign_bit));
  return exact_multiply(exact_multiply(error, error), importance);
}

/// Converts a sum of weighted_error terms to the units of the default scale. In those units all candidates can be
/// compared, and no square leaves float's range.
inline float comparable_error(float sum, float factor, float default_factor) noexcept {
  const float ratio = exact_divide(default_factor, factor);
  return exact_multiply(exact_multiply(sum, ratio), ratio);
}

}  // namespace mxq::detail::inline MXQ_ABI
