// The names of the options' enumerators, for programs that parse or print them.
#pragma once

#include <string_view>

#include "../base/config.hpp"
#include "element.hpp"
#include "layout.hpp"
#include "rounding.hpp"
#include "scale_kind.hpp"

namespace mxq {

template <class Enum>
struct Enumerator {
  Enum value;
  std::string_view name;  ///< As it is spelled in C++.
};

namespace detail {

template <class Enum>
struct EnumeratorTable;

template <>
struct EnumeratorTable<ScaleRule> {
  static constexpr Enumerator<ScaleRule> entries[] = {{ScaleRule::floor, "floor"},
                                                      {ScaleRule::ceil, "ceil"},
                                                      {ScaleRule::even, "even"},
                                                      {ScaleRule::rceil, "rceil"},
                                                      {ScaleRule::mx_v1_1, "mx_v1_1"}};
};

template <>
struct EnumeratorTable<ScaleSearch> {
  static constexpr Enumerator<ScaleSearch> entries[] = {{ScaleSearch::none, "none"},
                                                        {ScaleSearch::squared_error, "squared_error"}};
};

template <>
struct EnumeratorTable<Nvfp4Recipe> {
  static constexpr Enumerator<Nvfp4Recipe> entries[] = {{Nvfp4Recipe::standard, "standard"},
                                                        {Nvfp4Recipe::transformer_engine, "transformer_engine"},
                                                        {Nvfp4Recipe::four_over_six_mae, "four_over_six_mae"},
                                                        {Nvfp4Recipe::four_over_six_mse, "four_over_six_mse"}};
};

template <>
struct EnumeratorTable<Rounding> {
  static constexpr Enumerator<Rounding> entries[] = {
      {Rounding::nearest_even, "nearest_even"}, {Rounding::nearest_away, "nearest_away"},
      {Rounding::toward_zero, "toward_zero"},   {Rounding::upward, "upward"},
      {Rounding::downward, "downward"},         {Rounding::stochastic, "stochastic"}};
};

template <>
struct EnumeratorTable<Subnormals> {
  static constexpr Enumerator<Subnormals> entries[] = {{Subnormals::keep, "keep"}, {Subnormals::flush, "flush"}};
};

template <>
struct EnumeratorTable<Overflow> {
  static constexpr Enumerator<Overflow> entries[] = {{Overflow::saturate, "saturate"},
                                                     {Overflow::non_finite, "non_finite"}};
};

template <>
struct EnumeratorTable<Swizzle> {
  static constexpr Enumerator<Swizzle> entries[] = {{Swizzle::tile_128x4, "tile_128x4"}, {Swizzle::cdna4, "cdna4"}};
};

}  // namespace detail

/// An array of every enumerator of ScaleRule, ScaleSearch, Nvfp4Recipe, Rounding, Subnormals, Overflow or Swizzle, with
/// the default first.
template <class Enum>
inline constexpr const auto& enumerators = detail::EnumeratorTable<Enum>::entries;

inline namespace MXQ_ABI {

/// Empty if `value` is not an enumerator.
template <class Enum>
[[nodiscard]] constexpr std::string_view name_of(Enum value) noexcept
    requires(sizeof(detail::EnumeratorTable<Enum>) != 0) {
  for (const Enumerator<Enum>& entry : enumerators<Enum>) {
    if (entry.value == value) return entry.name;
  }
  return {};
}

}  // namespace MXQ_ABI
}  // namespace mxq
