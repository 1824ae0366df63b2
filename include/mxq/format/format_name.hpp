// Builds a format's name from its traits at compile time.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/integer.hpp"
#include "element.hpp"
#include "scale_kind.hpp"

namespace mxq::detail {

struct FormatName {
  char text[80] = {};
  std::size_t length = 0;

  MXQ_HOST_MEMBER constexpr FormatName& add(const char* piece) noexcept {
    while (*piece != '\0') text[length++] = *piece++;
    return *this;
  }

  MXQ_HOST_MEMBER constexpr FormatName& add(std::size_t number) noexcept {
    std::size_t place = 1;
    while (number / place >= 10) place *= 10;
    for (; place > 0; place /= 10) text[length++] = static_cast<char>('0' + number / place % 10);
    return *this;
  }

  /// Appends the element's name, such as "int8" or "fp6". Unless E is one of the family's `Usual` elements, a suffix
  /// such as "_e2m3" follows.
  template <class E, class... Usual>
  MXQ_HOST_MEMBER constexpr FormatName& add_element() noexcept {
    add(E::is_integer ? "int" : "fp").add(std::size_t{E::bits});
    if constexpr ((std::is_same_v<E, Usual> || ...)) {
      return *this;
    } else if constexpr (E::is_integer) {
      return add("_q").add(std::size_t{E::fraction_bits});
    } else {
      add("_e").add(std::size_t{E::exponent_bits}).add("m").add(std::size_t{E::mantissa_bits});
      if (E::bias != Minifloat<E::exponent_bits, E::mantissa_bits, E::specials>::bias) {
        add(E::bias < 0 ? "bn" : "b").add(absolute(E::bias));
      }
      if (E::specials == Specials::none || std::is_same_v<E, E4M3> || std::is_same_v<E, E5M2>) {
        return add(E::specials == Specials::none && E::bits == 8 ? "finite" : "");
      }
      return add(E::specials == Specials::fnuz ? "fnuz" : (E::specials == Specials::ieee ? "ieee" : "fn"));
    }
  }
};

inline namespace MXQ_ABI {

/// Such as "mxfp4", "mxint4_b16", "nvfp4_row" or "fp6_e2m3_b32_ue5m3_tensor".
template <class E, std::size_t BlockLength, class Scale, GlobalScale G>
constexpr FormatName make_block_name() noexcept {
  FormatName name;
  if constexpr (std::is_same_v<Scale, E8M0>) {
    name.add("mx").add_element<E, E2M1, FixedPoint<E::bits - 2, E::bits>>();
    return BlockLength == 32 ? name : name.add("_b").add(BlockLength);
  } else {
    constexpr bool is_e4m3 = std::is_same_v<Scale, E4M3>;
    if (std::is_same_v<E, E2M1> && BlockLength == 16) {
      if (G == GlobalScale::none) return name.add(is_e4m3 ? "nvfp4_e4m3" : "nvfp4_ue5m3");
      if (is_e4m3) return name.add(G == GlobalScale::per_row ? "nvfp4_row" : "nvfp4");
    }
    name.add_element<E, E2M1, FixedPoint<0, E::bits>>().add("_b").add(BlockLength).add(is_e4m3 ? "_e4m3" : "_ue5m3");
    return G == GlobalScale::none ? name : name.add(G == GlobalScale::per_row ? "_row" : "_tensor");
  }
}

template <class E, std::size_t Rows, std::size_t Cols>
constexpr FormatName make_per_tile_name() noexcept {
  constexpr std::size_t unbounded = ~std::size_t{0};
  FormatName name;
  name.add_element<E, E4M3, FixedPoint<0, E::bits>>();
  if (Cols == unbounded && Rows == unbounded) return name.add("_tensor");
  if (Cols == unbounded && Rows == 1) return name.add("_row");
  name.add("_tile");
  return Rows == 128 && Cols == 128 ? name : name.add("_").add(Rows).add("x").add(Cols);
}

}  // namespace MXQ_ABI

template <class E, std::size_t BlockLength, class Scale, GlobalScale G>
inline constexpr FormatName block_name = make_block_name<E, BlockLength, Scale, G>();

template <class E, std::size_t Rows, std::size_t Cols>
inline constexpr FormatName per_tile_name = make_per_tile_name<E, Rows, Cols>();

}  // namespace mxq::detail
