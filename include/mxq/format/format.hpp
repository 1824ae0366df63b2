// Formats: an element, the shape of the block that shares a scale, and the kind of that scale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/integer.hpp"
#include "element.hpp"
#include "format_name.hpp"
#include "layout.hpp"
#include "scale_kind.hpp"
#include "scales/scaling.hpp"

namespace mxq {

/// As a block's extent: all rows, or all columns.
inline constexpr std::size_t whole_axis = ~std::size_t{0};

namespace detail::inline MXQ_ABI {

/// A class template, so that the compiler reports the error once however often it is used.
template <class E, std::size_t Cols>
struct AssertWholeBytes {
  static_assert(Cols == whole_axis || Cols % codes_per_group<E> == 0, "mxq: a block must fill whole bytes");
  static constexpr bool holds = true;
};

}  // namespace detail::inline MXQ_ABI

/// One float scale per tile of Rows x Cols values; tiles at the edges may be partial.
template <Element E, std::size_t Rows, std::size_t Cols>
struct PerTile {
  static_assert(Rows > 0 && Cols > 0 && detail::AssertWholeBytes<E, Cols>::holds, "mxq: a tile cannot be empty");

  using element_type = E;
  using scale_type = float;
  static constexpr ScaleKind scale_kind = ScaleKind::float32;
  static constexpr GlobalScale global_scale = GlobalScale::none;
  static constexpr std::size_t block_rows = Rows;
  static constexpr std::size_t block_cols = Cols;
  static constexpr std::size_t padded_to = codes_per_group<E>;
  /// A scale for a whole axis is not counted, since its cost per value depends on the shape.
  static constexpr double bits_per_value =
      storage_bits<E> + (Rows == whole_axis || Cols == whole_axis ? 0.0 : 32.0 / static_cast<double>(Rows * Cols));
  static constexpr std::string_view name{detail::per_tile_name<E, Rows, Cols>.text,
                                         detail::per_tile_name<E, Rows, Cols>.length};
};

template <Element E>
using PerRow = PerTile<E, 1, whole_axis>;

template <Element E>
using PerTensor = PerTile<E, whole_axis, whole_axis>;

/// `BlockLength` neighbours in a row share one scale of type `Scale`: E8M0, E4M3, UE5M3 or float. E4M3 and UE5M3 scales
/// may lie under a global scale, which is a float for the matrix or for each row.
template <class E, std::size_t BlockLength, class Scale, GlobalScale G = GlobalScale::none>
struct BlockScaled {
  static_assert(detail::holds<Element<E>>, "mxq: an element is a Minifloat or a FixedPoint, such as E2M1 or Int4");
  static_assert(std::is_same_v<Scale, E8M0> || std::is_same_v<Scale, E4M3> || std::is_same_v<Scale, UE5M3> ||
                    std::is_same_v<Scale, float>,
                "mxq: a block scale is E8M0, E4M3, UE5M3 or float");
  static_assert(G == GlobalScale::none || !(std::is_same_v<Scale, E8M0> || std::is_same_v<Scale, float>),
                "mxq: E8M0 and float scales already span the range of float, so they take no global scale");
  static_assert(BlockLength > 0 && detail::AssertWholeBytes<E, BlockLength>::holds, "mxq: a block cannot be empty");

  using element_type = E;
  using scale_type = std::uint8_t;
  static constexpr ScaleKind scale_kind = std::is_same_v<Scale, E8M0>
                                              ? ScaleKind::e8m0
                                              : (std::is_same_v<Scale, E4M3> ? ScaleKind::e4m3 : ScaleKind::ue5m3);
  static constexpr GlobalScale global_scale = G;
  static constexpr std::size_t block_rows = 1;
  static constexpr std::size_t block_cols = BlockLength;
  /// A row is padded with zero codes to a multiple of this many.
  static constexpr std::size_t padded_to = BlockLength;
  /// Global scales are not counted, since their cost per value depends on the shape.
  static constexpr double bits_per_value = storage_bits<E> + 8.0 / BlockLength;
  static constexpr std::string_view name{detail::block_name<E, BlockLength, Scale, G>.text,
                                         detail::block_name<E, BlockLength, Scale, G>.length};
};

template <class E, std::size_t BlockLength>
struct BlockScaled<E, BlockLength, float> : PerTile<E, 1, BlockLength> {};

/// An OCP microscaling format.
template <Element E, std::size_t BlockLength = 32>
using MX = BlockScaled<E, BlockLength, E8M0>;

using MXFP8_E4M3 = MX<E4M3>;
using MXFP8_E5M2 = MX<E5M2>;
using MXFP6_E2M3 = MX<E2M3>;
using MXFP6_E3M2 = MX<E3M2>;
using MXFP4 = MX<E2M1>;
using MXINT8 = MX<Fixed8>;
using MXINT4 = MX<Fixed4>;

/// NVIDIA's FP4, and three published variants of it. NVFP4_E4M3 is what ggml's blocks hold by themselves.
using NVFP4 = BlockScaled<E2M1, 16, E4M3, GlobalScale::per_tensor>;
using NVFP4_ROW = BlockScaled<E2M1, 16, E4M3, GlobalScale::per_row>;
using NVFP4_UE5M3 = BlockScaled<E2M1, 16, UE5M3>;
using NVFP4_E4M3 = BlockScaled<E2M1, 16, E4M3>;

/// DeepSeek's format for activations.
using FP8_1x128 = PerTile<E4M3, 1, 128>;

namespace detail {

/// A name that people try, but that could mean two formats. Any use of it gives one error that names both.
template <class Guess>
struct AmbiguousFormat : Guess {
  static_assert(Guess::element_type::bits != 8, "mxq: there are two MXFP8 formats; write MXFP8_E4M3 or MXFP8_E5M2");
  static_assert(Guess::element_type::bits != 6, "mxq: there are two MXFP6 formats; write MXFP6_E2M3 or MXFP6_E3M2");
};

}  // namespace detail

using MXFP8 = detail::AmbiguousFormat<MXFP8_E4M3>;
using MXFP6 = detail::AmbiguousFormat<MXFP6_E2M3>;

/// An instance of BlockScaled or of PerTile.
template <class F>
concept Format = Element<typename F::element_type> && requires {
  F::scale_kind;
};

namespace detail::inline MXQ_ABI {

/// Checks that F is a format. If it is not, `type` is MXFP4, so that no other errors follow the first.
template <class F>
struct AssertFormat {
  static_assert(holds < Format<F> || !Element < F >>,
                "mxq: this is an element type, but a format is expected, such as MXFP4, MX<E2M1> or PerRow<E4M3>");
  static_assert(holds < Format<F> || Element < F >>, "mxq: a format is expected, such as MXFP4, NVFP4 or PerRow<E4M3>");
  using type = std::conditional_t<Format<F>, F, MXFP4>;
};

/// F, for a template parameter in which a user names a format.
template <class F>
using CheckedFormat = typename AssertFormat<F>::type;

template <class F>
inline constexpr bool is_per_tensor = (F::block_rows == whole_axis) && (F::block_cols == whole_axis);

/// Whether Nvfp4Recipe applies to the format of this name.
constexpr bool is_nvfp4(std::string_view name) noexcept { return name == NVFP4::name || name == NVFP4_ROW::name; }

template <class F>
inline constexpr bool takes_recipe = is_nvfp4(F::name);

/// How many scales cover `extent` values. A block of whole_axis has one scale even if `extent` is 0.
MXQ_DEVICE constexpr std::size_t block_count(std::size_t extent, std::size_t block) noexcept {
  return block == whole_axis ? 1 : ceil_div(extent, block);
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// The bytes that hold the elements of one row of `cols` values, padding included.
template <Format F>
[[nodiscard]] MXQ_DEVICE constexpr std::size_t row_bytes(std::size_t cols) noexcept {
  return mxq::packed_size<typename F::element_type>(detail::round_up(cols, F::padded_to));
}

/// The scales of a [rows, cols] matrix have shape [scale_rows<F>(rows), scale_cols<F>(cols)].
template <Format F>
[[nodiscard]] MXQ_DEVICE constexpr std::size_t scale_rows(std::size_t rows) noexcept {
  return detail::block_count(rows, F::block_rows);
}

template <Format F>
[[nodiscard]] MXQ_DEVICE constexpr std::size_t scale_cols(std::size_t cols) noexcept {
  return detail::block_count(cols, F::block_cols);
}

}  // namespace MXQ_ABI
}  // namespace mxq
