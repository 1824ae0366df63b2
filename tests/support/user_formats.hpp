// Formats just outside the named ones, as a user would write them: other elements and block shapes under each kind of
// scale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <mxq/format/format.hpp>

namespace mxq::test {

template <class E, ScaleKind Kind, GlobalScale G, std::size_t Rows, std::size_t Cols>
struct ByteScaled {
  using element_type = E;
  using scale_type = std::uint8_t;
  static constexpr ScaleKind scale_kind = Kind;
  static constexpr GlobalScale global_scale = G;
  static constexpr std::size_t block_rows = Rows;
  static constexpr std::size_t block_cols = Cols;
  static constexpr std::size_t padded_to = Cols;
  static constexpr double bits_per_value = storage_bits<E> + 8.0 / (Rows * Cols);
};

using TwoLevelFp8 = BlockScaled<E5M2FNUZ, 16, E4M3, GlobalScale::per_tensor>;
using RowScaledInt3 = BlockScaled<FixedPoint<1, 3>, 24, UE5M3, GlobalScale::per_row>;

struct TwoLevelTiles : ByteScaled<E3M2, ScaleKind::e4m3, GlobalScale::per_tensor, 3, 24> {
  static constexpr std::string_view name = "two_level_tiles";
};

struct MxTiles : ByteScaled<E4M3, ScaleKind::e8m0, GlobalScale::none, 32, 32> {
  static constexpr std::string_view name = "mx_tiles";
};

}  // namespace mxq::test
