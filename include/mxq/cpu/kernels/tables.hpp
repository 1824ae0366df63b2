// The tables of function pointers through which the code that cuts matrices into tiles calls the SIMD kernels.
//
// Kernels are compiled once for each instruction set, format and value type. Everything above them is compiled once,
// and reaches them through a table. Three places work together; for dequantizing MXFP4 they are:
//
//   tables.hpp    struct DecodeKernels { ... };                  the table's type, the same for every instruction set
//   tables.inl    decode_kernels<F>                              its contents, included in the namespace of each set
//   an op         MXQ_DISPATCH(isa, decode_kernels<MXFP4>)       picks it from avx512::, avx2::, neon:: or portable::
//
// An op looks up its tables once per call. The contents are variable templates, so a program compiles only the kernels
// of the tables that it names.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gemm_tables.hpp"
#include "interface.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Copies bytes with non-temporal stores.
using NonTemporalCopyKernel = void (*)(std::uint8_t* to, const std::uint8_t* from, std::size_t size) noexcept;

/// Returns the bits of the largest magnitude among `count` values.
using AmaxKernel = std::uint32_t (*)(const void* values, std::size_t count, Prefetcher& prefetcher) noexcept;

/// The steps of the NVFP4 recipes other than the standard one. RecipeScaling defines them.
struct RecipeKernels {
  void (*candidates)(const std::uint32_t* maxima, std::size_t blocks, const RecipeScaling& recipe, float gain,
                     std::uint8_t* scales) noexcept;
  bool (*encode_factors)(const std::uint8_t* scales, std::size_t count, const RecipeScaling& recipe,
                         float* factors) noexcept;
  void (*errors)(const float* values, std::size_t blocks, const RecipeScaling& recipe, const Candidates& candidates,
                 Prefetcher& prefetcher) noexcept;
};

struct SearchKernels {
  SearchSpace space;
  /// Writes the best scale of each block. `chosen` is written in whole vectors.
  void (*search)(const SearchedBlocks& blocks, const SearchSpace& space, std::uint8_t* chosen,
                 Prefetcher& prefetcher) noexcept;
};

/// Scales `count` values by their blocks' factors, rounds them and packs the codes. `non_temporal` selects non-temporal
/// stores for codes of 4 or 8 bits, and requires `packed` on a 32-byte or a 64-byte boundary, respectively.
using EncodeKernel = void (*)(const void* values, std::size_t count, const float* factors, std::uint8_t* packed,
                              bool non_temporal, TilePrefetcher& next, const TileRounding& rounding) noexcept;

/// The kernels that only a call with options can use. They are a quarter of the code that quantizing compiles.
struct OptionKernels {
  EncodeKernel encode_with_rounding = nullptr;
  /// Generates the random bits of `count` Philox counters of a row, from counter `first` on.
  void (*generate_random_bits)(std::uint64_t seed, std::uint64_t row, std::uint64_t first, std::size_t count,
                               std::uint16_t* bits) noexcept = nullptr;
  const RecipeKernels* recipes = nullptr;  ///< Only for NVFP4.
  const SearchKernels* search = nullptr;   ///< Only for formats that take a scale search.
};

/// The kernels that read the values, for one value type. Those for floats serve any other type after a conversion.
struct ValueKernels {
  std::size_t value_size = sizeof(float);
  AmaxKernel amax = nullptr;
  /// The amax of each block. Null unless the format has short blocks.
  void (*block_maxima)(const void* values, std::size_t blocks, std::uint32_t* maxima,
                       Prefetcher& prefetcher) noexcept = nullptr;
  /// Updates `largest` with the amax of each column.
  void (*column_maxima)(const void* values, std::ptrdiff_t stride, std::size_t rows, std::size_t cols,
                        float* largest) noexcept = nullptr;
  EncodeKernel encode = nullptr;  ///< Rounds to nearest even, and keeps subnormals.
};

struct QuantizeKernels {
  /// Turns scales into the factors that `encode` takes. Returns whether a factor is NaN or negative.
  bool (*encode_factors)(const void* scales, std::size_t count, BlockGlobals globals, float* factors) noexcept;
  ValueKernels floats;
  OptionKernels options;  ///< All null under OptionSet::defaults.

  // The remaining members are null in the tables of unscaled casts.
  void (*choose_scales)(const std::uint32_t* maxima, std::size_t blocks, ScaleRule rule, BlockGlobals globals,
                        void* scales) noexcept = nullptr;
  float (*global_scale)(float amax) noexcept = nullptr;
};

struct DecodeKernels {
  /// Turns scales into the factors that `decode` takes, times `prescale`. Returns false if a factor may not be finite.
  bool (*decode_factors)(const void* scales, std::size_t count, BlockGlobals globals, float prescale,
                         float* factors) noexcept;
  void (*decode)(const DecodeRows& rows, TilePrefetcher& next) noexcept;
  NonTemporalCopyKernel copy_non_temporal;
  float (*decode_one)(std::uint8_t code) noexcept;
  std::uint8_t max_code;
  bool is_power_of_two;  ///< Whether the format's scales are powers of two.
  float prescale;        ///< The format's format_prescale.
};

/// The kernels for one block size of the Hadamard transform.
struct HadamardKernels {
  void (*along_rows)(const float* values, std::size_t count, const HadamardTable& table, float* results,
                     TilePrefetcher& next) noexcept;
  void (*down_columns)(float* values, std::size_t pitch, std::size_t width, const HadamardTable& table,
                       TilePrefetcher& next) noexcept;
  NonTemporalCopyKernel copy_non_temporal;
};

struct HadamardKernelsBySize {
  HadamardKernels of_16, of_32, of_64, of_128;

  [[nodiscard]] const HadamardKernels& for_size(std::size_t size) const noexcept {
    if (size < 64) return size == 16 ? of_16 : of_32;
    return size == 64 ? of_64 : of_128;
  }
};

struct StatsKernels {
  ConvertKernel read_original;  ///< To doubles.
  ConvertKernel widen;          ///< From floats to doubles.
  void (*sum_errors)(const double* exact, const double* quantized, const double* limits, double slack,
                     std::size_t count, ErrorSums& sums) noexcept;
};

/// Packs or unpacks `count` codes.
using RepackKernel = void (*)(const std::uint8_t* from, std::size_t count, std::uint8_t* to,
                              TilePrefetcher& next) noexcept;

/// Moves the codes of max_lanes rows between the words of a ColumnBand and rows of packed codes.
using TransposeCodesKernel = void (*)(std::uint32_t* words, std::uint8_t* packed, std::ptrdiff_t stride) noexcept;

struct ColumnEncodeKernels {
  void (*encode)(const ColumnBand& band) noexcept;
  TransposeCodesKernel pack;
  ConvertKernel stream_rows;  ///< Copies rows of whole cache lines with non-temporal stores.
};

struct ColumnDecodeKernels {
  void (*decode)(const ColumnBand& band, float element_prescale, bool non_temporal) noexcept;
  TransposeCodesKernel unpack;
};

struct SwizzleKernels {
  using Kernel = void (*)(std::uint8_t* plain, std::ptrdiff_t row_stride, std::size_t cols,
                          std::uint8_t* tiles) noexcept;
  Kernel tile_128x4, cdna4;
  ConvertKernel copy_bytes;
};

/// These take only whole panels, in place.
using SwizzleKernel = void (*)(const SwizzlePanel& panel) noexcept;

struct ByteSwizzleKernels {
  SwizzleKernel columns_128x4, columns_cdna4;
  SwizzleKernel rows_cdna4;  ///< Null for Direction::load. It needs panel_cols columns.
};

}  // namespace mxq::detail::inline MXQ_ABI
