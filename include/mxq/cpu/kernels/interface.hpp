// The types and constants that kernels share with their callers. Only pointers, scalars and these structs pass between
// the two; vectors never do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../../base/buffer.hpp"
#include "../../base/config.hpp"
#include "../../base/exact.hpp"
#include "../../core/options.hpp"
#include "../../core/raw_matrix.hpp"
#include "../../format/element.hpp"
#include "../../format/format.hpp"
#include "../../format/half.hpp"
#include "../../format/layout.hpp"
#include "../../format/rounding.hpp"
#include "../../format/scales/nvfp4_recipes.hpp"
#include "../../format/scales/scale_search.hpp"
#include "gemm_interface.hpp"
#include "gptq_interface.hpp"
#include "prefetcher.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Copies a strided matrix into another of the same shape, and converts the element type on the way.
using ConvertKernel = void (*)(const RawMatrix& from, const RawMatrix& to) noexcept;

/// Every count of values that a kernel takes is a multiple of this, which is four of the widest vectors.
inline constexpr std::size_t kernel_step = 64;
inline constexpr std::size_t max_lanes = kernel_step / 4;

// Kernels know two kinds of block. A short block has 16, 32, 64 or 128 columns: one call takes many such blocks, each
// with its own factor. Any other block, such as a whole row, is a long block: the caller cuts the matrix at the blocks'
// edges, and passes one factor for each call.

/// The length of a short block, or 0 for a long block.
constexpr std::size_t short_block_for(std::size_t block_cols) noexcept {
  return block_cols == 16 || block_cols == 32 || block_cols == 64 || block_cols == 128 ? block_cols : 0;
}

template <class F>
inline constexpr std::size_t short_block = short_block_for(F::block_cols);

template <class F>
inline constexpr bool has_short_blocks = short_block<F> != 0;

/// Whether, without options, every scale follows from values that lie in one row of one tile, as in the MX formats.
template <class F>
inline constexpr bool is_tile_local = has_short_blocks<F>&& F::block_rows == 1 && !has_global_scale<F>;

/// Whether a column-major matrix of values is quantized and dequantized without transposing the values. That takes
/// short blocks whose scales have at most one bit for each value, or whole rows.
template <class F>
inline constexpr bool has_column_path = F::block_cols == whole_axis ||
                                        short_block<F> >= 8 * sizeof(typename PolicyOf<F>::Scale);

inline constexpr std::size_t min_short_block = 16;

/// Finding the maxima of blocks is about this many times as fast as encoding. So that kernel advances a
/// prefetcher by only that fraction of its values.
inline constexpr std::size_t maxima_speedup = 4;

/// The most values that one call of an encode kernel takes.
inline constexpr std::size_t max_tile_values = 8192;

/// kernel_step words of ones, followed by zeros. Loading from word kernel_step - n gives a mask of the first n lanes.
struct LeadingOnes {
  std::uint32_t words[2 * kernel_step] = {};

  constexpr LeadingOnes() noexcept {
    for (std::size_t i = 0; i < kernel_step; ++i) words[i] = ~0U;
  }
};

inline constexpr LeadingOnes leading_ones{};

/// Lookup tables for decoding. `high` and `low` are the two upper bytes of each code's float; its lower bytes are zero.
/// For an element with fewer than 64 codes, the entries repeat up to 64.
template <class E>
struct DecodeTable {
  static constexpr std::size_t size = larger(1U << E::bits, 64U);
  alignas(cache_line) std::uint8_t high[size] = {};
  alignas(cache_line) std::uint8_t low[size] = {};
  alignas(cache_line) std::uint32_t values[size] = {};  ///< The complete float bits.

  constexpr DecodeTable() noexcept {
    for (std::size_t code = 0; code < size; ++code) {
      const std::uint32_t bits = bits_of(mxq::decode<E>(static_cast<std::uint8_t>(code)));
      high[code] = static_cast<std::uint8_t>(bits >> 24);
      low[code] = static_cast<std::uint8_t>(bits >> 16);
      values[code] = bits;
    }
  }
};

template <class E>
inline constexpr DecodeTable<E> decode_table{};

/// The arguments of a decode kernel: rows of packed codes, a factor per block, and the output. `cols` is a multiple of
/// kernel_step.
struct alignas(pair_alignment) DecodeRows {
  const std::uint8_t* codes;
  std::ptrdiff_t code_stride;
  std::size_t rows, cols;
  const float* factors;
  std::size_t factors_per_row;
  float* values;
  std::ptrdiff_t value_stride;
  float element_prescale;  ///< A power of two that the elements are multiplied by first.
};

/// The shape of a tile of column-major values (quantize/column_tiles.hpp).
inline constexpr std::size_t column_tile_rows = 512;
inline constexpr std::size_t column_tile_cols = 128;

/// A tile's codes are held in words of four adjacent codes of a row. The words of four columns are contiguous, and
/// those of the next four lie this many words further on. With a power of two they would compete for a few cache sets.
inline constexpr std::size_t column_word_pitch = column_tile_rows + max_lanes;

/// The arguments of a kernel for a part of such a tile. `rows` is a multiple of max_lanes, and `cols` of 4.
struct ColumnBand {
  std::uint8_t* values;  ///< Floats, whose columns lie `stride` bytes apart.
  std::ptrdiff_t stride;
  std::size_t rows, cols;
  const float* factors;  ///< One for each row.
  std::uint32_t* words;
  /// A part of the same shape to prefetch, whose values take `ahead_size` bytes.
  std::uintptr_t ahead;
  std::ptrdiff_t ahead_stride;
  std::size_t ahead_size;
};

/// The global scale of each block in a kernel call. `each` is read up to a multiple of kernel_step, and may be the
/// array that the kernel writes its factors to.
struct BlockGlobals {
  float uniform;
  const float* each = nullptr;  ///< Null if all blocks have the scale `uniform`.

  [[nodiscard]] BlockGlobals from(std::size_t block) const noexcept {
    return {uniform, each != nullptr ? each + block : nullptr};
  }
};

/// Which input values an encode kernel must handle correctly.
enum class Inputs {
  /// Enough if scales come from the values: a NaN or an infinity then gives its block a NaN scale, and the block's
  /// codes are cleared afterwards.
  finite,
  any,
};

/// Under scales that the options supply, a block may hold any values. Only formats with float scales take such options.
template <class F>
inline constexpr Inputs inputs_of = has_float_scales<F> ? Inputs::any : Inputs::finite;

/// The rounding options of an encode kernel. The kernel for the default rounding ignores them.
struct TileRounding {
  Rounding mode;
  Subnormals subnormals;
  const std::uint16_t* random_bits;  ///< One for each value, if the mode is stochastic.
};

/// One of the two candidates of the four-over-six recipes: a scale for each block, and the array for the blocks'
/// errors.
struct Candidate {
  const std::uint8_t* scales;
  float* errors;
};

using Candidates = Candidate[2];

/// The input of the scale search: adjacent blocks and their candidate scales. The candidates are read in whole vectors,
/// and so past `count`.
struct SearchedBlocks {
  const float* values;
  const float* importance;  ///< One for each value, or null.
  std::size_t count, length;
  const std::uint8_t* scales;  ///< One row for each candidate, `pitch` apart, with an entry for each block.
  const float* factors;        ///< The encode factors of `scales`, in the same layout.
  std::size_t pitch;
};

/// For each position in a block of the Hadamard transform: the sign mask that is XORed into the input, and the factor
/// that the output is multiplied by.
struct HadamardTable {
  alignas(cache_line) std::uint32_t flips[128];
  alignas(cache_line) float gains[128];
};

/// The partial sums from which ErrorStats is computed.
struct ErrorSums {
  double squares, squared_error, max_error;
  std::uint64_t clipped, flushed, non_finite;
};

/// Swizzle kernels work on panels of this many rows and at most this many columns.
inline constexpr std::size_t panel_rows = 128;
inline constexpr std::size_t panel_cols = 64;

/// A panel of scales, and where its swizzled bytes are.
struct SwizzlePanel {
  std::uint8_t* plain;
  std::ptrdiff_t stride;  ///< Between rows, or between the columns of column-wise scales.
  std::size_t cols;       ///< A multiple of a tile's columns.
  std::uint8_t* tiles;
  std::ptrdiff_t next_tiles;  ///< From `tiles` to those of the panel below.
};

/// Whether data is copied into a stored layout (store) or out of it (load).
enum class Direction { store, load };

}  // namespace mxq::detail::inline MXQ_ABI
