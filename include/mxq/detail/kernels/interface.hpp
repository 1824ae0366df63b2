// What kernels and their callers exchange. Only pointers, scalars and these plain structs cross that edge.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../../element.hpp"
#include "../../format.hpp"
#include "../../half.hpp"
#include "../../layout.hpp"
#include "../arguments/grid.hpp"
#include "../base/buffer.hpp"
#include "../base/config.hpp"
#include "../base/exact.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Kernels take counts of values that are a multiple of this: four of the widest vectors.
inline constexpr std::size_t kernel_step = 64;

/// The block length that kernels handle themselves, with a factor per block; 0 if a call gets a single factor.
constexpr std::size_t kernel_block_for(std::size_t block_cols) noexcept {
  return block_cols == 16 || block_cols == 32 || block_cols == 64 || block_cols == 128 ? block_cols : 0;
}

template <class F>
inline constexpr std::size_t kernel_block = kernel_block_for(F::block_cols);

/// The shortest such block.
inline constexpr std::size_t min_kernel_block = 16;

/// Memory that a later tile will read, fetched piecemeal while a kernel computes: runs of bytes, `stride` apart.
struct alignas(pair_alignment) Lookahead {
  std::uintptr_t run;
  std::size_t run_bytes;
  std::ptrdiff_t stride;
  std::size_t spacing;  ///< The bytes that 16 values take there.
  std::size_t offset;

  /// Fetches the memory of the next `Values` values.
  template <std::size_t Values>
  MXQ_INLINE void fetch() noexcept {
    MXQ_UNROLL
    for (std::size_t i = 0; i != Values / 16; ++i) prefetch(run + offset + i * spacing);
    advance(Values / 16 * spacing);
  }

  /// The same where those values take no more than a cache line.
  template <std::size_t Values>
  MXQ_INLINE void fetch_line() noexcept {
    prefetch(run + offset);
    advance(Values / 16 * spacing);
  }

  MXQ_INLINE void advance(std::size_t bytes) noexcept {
    offset += bytes;
    if (offset >= run_bytes) {
      offset = 0;
      run += static_cast<std::uintptr_t>(stride);
    }
  }
};

/// The next tile in both of its forms.
struct NextTile {
  Lookahead values, codes;

  template <std::size_t Values>
  MXQ_INLINE void fetch() noexcept {
    if constexpr (Values >= 16) {
      if (values.spacing != 0) values.fetch<Values>();
      codes.fetch_line<Values>();
    }
  }
};

/// The two upper bytes of each code's float, which are all of it. A narrow element's entries repeat up to 64.
template <class E>
struct DecodeTable {
  static constexpr std::size_t size = larger(1U << E::bits, 64U);
  alignas(cache_line) std::uint8_t high[size] = {};
  alignas(cache_line) std::uint8_t low[size] = {};
  alignas(cache_line) std::uint32_t first_values[16] = {};  ///< Whole, as the bits of floats.

  constexpr DecodeTable() noexcept {
    for (std::size_t code = 0; code < size; ++code) {
      const std::uint32_t bits = bits_of(mxq::decode<E>(static_cast<std::uint8_t>(code)));
      high[code] = static_cast<std::uint8_t>(bits >> 24);
      low[code] = static_cast<std::uint8_t>(bits >> 16);
      if (code < 16) first_values[code] = bits;
    }
  }
};

template <class E>
inline constexpr DecodeTable<E> decode_table{};

/// Rows of packed codes, with a factor per block, and where their floats go. `cols` is a multiple of kernel_step.
struct alignas(pair_alignment) DecodeRows {
  const std::uint8_t* codes;
  std::ptrdiff_t code_stride;
  std::size_t rows, cols;
  const float* factors;
  std::size_t factors_per_row;
  float* values;
  std::ptrdiff_t value_stride;
};

/// Which values an encoder must get right.
enum class Inputs {
  finite,  ///< Where scales follow from the values, any other makes its block NaN, whose codes are cleared afterwards.
  any,
};

/// The sums behind ErrorStats.
struct ErrorSums {
  double squares, squared_error, max_error;
  std::uint64_t clipped, flushed, non_finite;
};

/// Swizzle kernels work on panels of this many rows and at most this many columns.
inline constexpr std::size_t panel_rows = 128;
inline constexpr std::size_t panel_cols = 64;

/// The float micro-kernel reads its left operand from strips of this many rows, each of `strip_depth` floats.
inline constexpr std::size_t strip_rows = 12;
inline constexpr std::size_t strip_depth = 256;

/// Its right operand comes in panels of at most this many columns.
inline constexpr std::size_t max_panel_width = 32;

/// One core reads this many distant streams of memory much faster than one.
inline constexpr std::size_t row_streams = 4;

/// How far ahead in a stream to prefetch.
inline constexpr std::size_t stream_lookahead = 2048;

/// Packed weights for the kernels that take one row of activations: `rows` consecutive rows in each stream. The sums of
/// a stream start at its place; one that only repeats another has no place.
struct CodeRows {
  static constexpr std::size_t nowhere = ~std::size_t{0};

  const std::uint8_t* codes[row_streams];
  const float* factors[row_streams];
  std::size_t places[row_streams];
  std::ptrdiff_t stride;
  std::size_t factors_per_row;
  std::size_t rows, cols;
};

/// 32 int8 activations, ready to meet weights that were made unsigned by adding an offset.
struct ActivationBlock {
  std::uint32_t words[8];
  std::int32_t corrections[2];  ///< Minus the offset times the activations' sum, for each weight block that they span.
  float factor;
};

/// The integer kernels take weights in chunks of this many columns.
inline constexpr std::size_t chunk_cols = 512;

/// They take at most this many weight rows at a time.
inline constexpr std::size_t max_weight_rows = 32;

/// An element whose values are small integers times `unit`, as unsigned bytes: the integer plus `offset`.
template <class E>
struct UnsignedCodes {
  float unit = 0;
  unsigned offset = 128;
  alignas(cache_line) std::uint8_t table[64] = {};

  constexpr UnsignedCodes() noexcept {
    if constexpr (E::is_integer) {
      unit = E::step;
    } else {
      unit = E::min_subnormal;
      offset = static_cast<unsigned>(E::max / unit);
      for (unsigned code = 0; code < 64; ++code) {
        table[code] = static_cast<std::uint8_t>((mxq::decode<E>(static_cast<std::uint8_t>(code)) + E::max) / unit);
      }
    }
  }
};

template <class E>
inline constexpr UnsignedCodes<E> unsigned_codes{};

/// Whether data goes into a stored layout or comes out of it.
enum class Direction { store, load };

}  // namespace mxq::detail::inline MXQ_ABI
