// The constants and plain structs that the GEMM kernels share with their callers in cpu/gemm/.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../base/buffer.hpp"
#include "../../core/global_scales.hpp"
#include "../../core/prepared_matrix.hpp"
#include "../../format/element.hpp"
#include "../../format/format.hpp"
#include "../../format/scales/scaling.hpp"
#include "prefetcher.hpp"
#include "prescale.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The packed GEMM's micro-kernel broadcasts its left operand from a micro-panel of this shape, 12 KiB of floats.
/// Twelve rows of two vectors take 24 of the 32 registers of AVX-512 and NEON.
inline constexpr std::size_t micro_panel_rows = 12;
inline constexpr std::size_t micro_panel_k = 256;

/// The right operand comes in panels that are two vectors wide, so at most this many columns.
inline constexpr std::size_t max_panel_width = 32;

/// Consecutive rows of weights. A kernel may read past their ends, up to its KernelGranularity. Strides are in bytes.
struct RowTile {
  const std::uint8_t* codes;  ///< For unquantized weights, the bytes of the values.
  std::ptrdiff_t code_stride;
  const std::uint8_t* scales;
  std::ptrdiff_t scale_stride;
  std::size_t rows, cols;
  GlobalScales global_scales{};
};

/// What the GEMM kernels depend on in a format. Formats that agree in this share their kernels.
template <class E, std::size_t BlockCols, ScaleKind Kind, bool HasGlobalScale>
struct KernelFormat {
  using element_type = E;
  using scale_type = typename ScalePolicy<Kind, HasGlobalScale>::Scale;
  static constexpr ScaleKind scale_kind = Kind;
  static constexpr GlobalScale global_scale = HasGlobalScale ? GlobalScale::per_row : GlobalScale::none;
  static constexpr std::size_t block_rows = 1, block_cols = BlockCols;
};

template <class F>
using KernelFormatOf = KernelFormat<typename F::element_type, F::block_cols, F::scale_kind, has_global_scale<F>>;

/// Whether the int8 GEMM takes weights of element E: integers, or floats whose values are small multiples of
/// unit_of<E>.
template <class E>
inline constexpr bool fits_int8_kernels = E::is_integer || (E::specials == Specials::none && storage_bits<E> != 8 &&
                                                            E::max <= 127 * unit_of<E>());

/// A kernel takes `rows` rows of a RowTile at a time. It reads each row up to a multiple of `cols` codes and of
/// `scales` scales, and ignores whatever lies past the row's end.
struct KernelGranularity {
  std::size_t rows, cols, scales;
  std::size_t extra_scales = 0;  ///< It may read this many scales more.
};

/// The largest KernelGranularity::rows of any kernel.
inline constexpr std::size_t max_kernel_rows = 32;

/// Rows of floats, each padded to the kernel's granularity.
struct FloatRows {
  float* data;
  std::size_t pitch;

  [[nodiscard]] float* row(std::size_t index) const noexcept { return data + index * pitch; }
  [[nodiscard]] FloatRows from(std::size_t first_row, std::size_t first_col) const noexcept {
    return {row(first_row) + first_col, pitch};
  }
};

/// The most activation rows that one pass over the weights serves, in the small-M GEMM and in the int8 GEMM.
inline constexpr std::size_t max_rows_per_pass = 4;
inline constexpr std::size_t max_int8_rows = 128;

/// Maps each code to a byte: its value in multiples of unit_of<E>, plus `ZeroPoint`. For E2M1 and a zero point of 12,
/// the values -6 to 6 become 0 to 24. Codes of a whole byte need no table.
template <class E, unsigned ZeroPoint>
struct WeightTable {
  alignas(cache_line) std::uint8_t bytes[64] = {};

  constexpr WeightTable() noexcept {
    for (unsigned code = 0; code < 64; ++code) {
      const auto integer = static_cast<int>(mxq::decode<E>(static_cast<std::uint8_t>(code)) / unit_of<E>());
      bytes[code] = static_cast<std::uint8_t>(integer + int{ZeroPoint});
    }
  }
};

template <class E, unsigned ZeroPoint>
inline constexpr WeightTable<E, ZeroPoint> weight_table{};

/// How an instruction set multiplies bytes, and adds the products.
enum class DotKind {
  unsigned_to_int32,  ///< Unsigned weights times signed activations, as VNNI does.
  signed_to_int32,    ///< As Arm's sdot does.
  /// AVX2 sums sixteen products in each 16-bit half of a lane. With weights up to 31 the compensated sum fits, and
  /// wrapping on the way does no harm. Larger weights go as DotWidth::int16.
  unsigned_to_int16,
};

/// The width of the integers that dot_accumulate multiplies: four or two in each 32-bit lane.
enum class DotWidth {
  int8,
  int16,  ///< For weights that would overflow the 16-bit sums of an instruction set without VNNI.
};

/// How an int8 kernel cuts a row of weights into segments. A segment is the `Cols` columns whose dot product is
/// computed exactly before the scales are applied, so it lies within one block of each operand. A word is 32 bits.
template <class Element, std::size_t Cols, DotKind Kind>
struct SegmentLayout {
  using E = Element;
  static constexpr unsigned zero_point = Kind == DotKind::signed_to_int32
                                             ? 0
                                             : (E::is_integer ? (storage_bits<E> == 8 ? 128 : E::sign_mask)
                                                              : static_cast<unsigned>(E::max / unit_of<E>()));
  static constexpr DotWidth width =
      Kind == DotKind::unsigned_to_int16 && 2 * zero_point > 31 ? DotWidth::int16 : DotWidth::int8;
  static constexpr std::size_t cols = Cols;
  static constexpr std::size_t words = width == DotWidth::int8 ? cols / 4 : cols / 2;
  /// Whether each 16-bit half of a lane is an accumulator with a compensation of its own.
  static constexpr bool has_int16_accumulators = width == DotWidth::int8 && Kind == DotKind::unsigned_to_int16;
  /// The codes in a word as it is loaded: 4-bit codes stay two to a byte, and other codes get a byte each.
  static constexpr std::size_t codes_per_word = storage_bits<E> == 4 ? 8 : 4;
  static constexpr std::size_t loaded_words = cols / codes_per_word;

  /// The loaded word that word `word` is expanded from. For DotWidth::int16, the even bytes widen into the first half
  /// of the words, and the odd bytes into the second.
  static constexpr std::size_t source_of(std::size_t word) noexcept { return word % (cols / 4) / (codes_per_word / 4); }
};

/// The lane that gets segment `segment` of `Across` consecutive segments, which is a whole vector or 1. The segments
/// are loaded as S::loaded_words vectors, and each 128 bits of those are transposed on their own.
template <class S, std::size_t Across>
constexpr std::size_t lane_of_segment(std::size_t segment) noexcept {
  if constexpr (Across == 1) {
    return 0;
  } else {
    constexpr std::size_t per_piece = 4 / S::loaded_words;
    constexpr std::size_t per_vector = Across / S::loaded_words;
    return segment % per_vector / per_piece * 4 + segment / per_vector * per_piece + segment % per_piece;
  }
}

/// Which weights the lanes of an int8 kernel hold, and so how its activations are packed.
enum class LaneLayout {
  rows,      ///< One segment of several rows. The activations are broadcast.
  segments,  ///< Consecutive segments of one row, in the order of lane_of_segment.
  words,     ///< Consecutive words of one row, as they are loaded. Their sums end up as in `segments`.
};

/// The packed int8 activations of one row for `Across` segments, in the order of the weights' words.
template <class S, std::size_t Across>
struct ActivationGroup {
  std::uint32_t words[S::words * Across];
  std::uint32_t compensation[Across];  ///< For each segment: -zero_point * (the sum of its activations).
  float factors[Across];
};

/// One row of activations to pack.
struct ActivationRow {
  const std::uint8_t* codes;  ///< Padded with zeros to a multiple of 32.
  std::size_t cols;
  const float* factors;  ///< Column c has the factor c >> block_shift.
  int block_shift;
  void* groups;
  std::size_t group_stride;  ///< In groups.
};

/// The arguments of an int8 kernel: accumulators[rows, weights.rows] += activations * transpose(weights), times
/// Int8Kernels::prescale. With many rows the output is large, so the kernel also prefetches it through `output`.
struct Int8Tile {
  const RowTile& weights;
  const void* activations;
  std::size_t rows;
  FloatRows accumulators;
  WeightPrefetcher &ahead, &output;
  /// If not 0, the kernel for few rows does not use `ahead`. It prefetches into the L1 cache, this many rows ahead.
  std::size_t rows_ahead;
  /// Whether `weights` start a panel of a PreparedMatrix. Their strides are then those of the plain layout.
  bool is_interleaved;
};

}  // namespace mxq::detail::inline MXQ_ABI
