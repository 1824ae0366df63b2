// Encodes a tile under its scales, and writes the result: scales, codes, both, or the values that they decode to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../tiles/scale_io.hpp"
#include "dequantize.hpp"
#include "pipeline.hpp"
#include "random_bits.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Where a tile's codes go.
struct CodeTarget {
  TileRows<std::uint8_t> codes;
  bool non_temporal;      ///< Whether they are written with non-temporal stores.
  Prefetcher prefetcher;  ///< Prefetches the destination of the next tile's codes.
};

/// Zeroes the codes that the kernels get wrong: those under a NaN factor, and the padding, which gets a sign from a
/// negative factor.
MXQ_COLD inline void clear_unusable_codes(const TileStep& step, const TileRows<std::uint8_t>& codes) noexcept {
  const Tile& tile = step.tile;
  const Geometry& geometry = step.encoder.geometry;
  const std::size_t block_bytes = geometry.bytes(tile.pitch / tile.blocks_per_row);
  for (std::size_t row = 0; row < tile.rows; ++row) {
    const float* const factors = step.buffers.encode_factors + row * tile.blocks_per_row;
    for (std::size_t block = 0; block < tile.blocks_per_row; ++block) {
      if (is_nan(factors[block])) std::memset(codes.row(row) + block * block_bytes, 0, block_bytes);
    }
    for (std::size_t col = tile.cols; col < tile.pitch; ++col) write_code(codes.row(row), 1, col, geometry.bits, 0);
  }
}

/// Returns whether a factor is NaN or negative.
inline bool make_encode_factors(const TileStep& step) noexcept {
  const Encoder& encoder = step.encoder;
  const std::size_t count = factor_count(step.tile, encoder.geometry);
  TileBuffers& buffers = step.buffers;
  if (encoder.recipe.recipe == Nvfp4Recipe::standard) {
    return encoder.kernels.encode_factors(buffers.scales, count, step.globals(count), buffers.encode_factors);
  }
  return encoder.kernels.options.recipes->encode_factors(reinterpret_cast<const std::uint8_t*>(buffers.scales), count,
                                                         encoder.recipe, buffers.encode_factors);
}

/// `random_bits` is null unless the rounding is stochastic.
MXQ_NOINLINE inline void encode_rows(const TileStep& step, const CodeTarget& target,
                                     const std::uint16_t* random_bits) noexcept {
  const Tile& tile = step.tile;
  const QuantizeKernels& kernels = step.encoder.kernels;
  const RoundingSettings& rounding = step.encoder.rounding;
  const bool has_unusual_factor = make_encode_factors(step);
  const EncodeKernel encode = rounding.is_default() ? step.reader.kernels.encode : kernels.options.encode_with_rounding;
  const TileValues& values = step.values();
  TilePrefetcher prefetcher{step.ahead, target.prefetcher};
  const bool is_contiguous = values.is_flat && target.codes.is_flat && step.encoder.geometry.has_short_blocks();
  for (std::size_t row = 0; row < (is_contiguous ? 1 : tile.rows); ++row) {
    encode(values.row(row), is_contiguous ? tile.count() : tile.pitch,
           step.buffers.encode_factors + row * tile.blocks_per_row, target.codes.row(row), target.non_temporal,
           prefetcher,
           {rounding.mode, rounding.subnormals, random_bits == nullptr ? nullptr : random_bits + row * tile.pitch});
  }
  if (has_unusual_factor) clear_unusable_codes(step, target.codes);
}

/// A function of its own, so that the other rounding modes need no stack for the random bits.
MXQ_NOINLINE inline void encode_stochastically(const TileStep& step, const CodeTarget& target) noexcept {
  alignas(cache_line) std::uint16_t random_bits[random_bits_capacity];
  step.encoder.read_random_bits(step.encoder.rounding, step.encoder.kernels, step.tile, random_bits);
  encode_rows(step, target, random_bits);
}

inline void encode_tile(const TileStep& step, const CodeTarget& target) noexcept {
  if (step.encoder.read_random_bits != nullptr) return encode_stochastically(step, target);
  encode_rows(step, target, nullptr);
}

class ScaleWriter final : public TileSink {
 public:
  explicit ScaleWriter(const RawScales& scales) noexcept : scales_(scales) {}

  void take(const TileStep& step) const noexcept override {
    move_scales(Direction::store, scales_, step.encoder.geometry, step.tile, step.buffers.scales);
  }

 private:
  RawScales scales_;
};

class ElementWriter final : public TileSink {
 public:
  /// `cols` is the true width of the matrix.
  ElementWriter(const PackedMemory& matrix, std::size_t cols) noexcept : matrix_(matrix), cols_(cols) {}

  void take(const TileStep& step) const noexcept override {
    const Tile& tile = step.tile;
    const Geometry& geometry = step.encoder.geometry;
    const RawMatrix part = codes_part(matrix_.elements, geometry, tile);
    const bool is_flat = is_flat_codes(part, geometry, tile);
    const bool in_place = is_flat || (part.is_row_contiguous() && tile.has_long_rows());
    const bool non_temporal = in_place && suits_non_temporal_stores(geometry, part, is_flat);
    const std::size_t pitch = geometry.bytes(tile.pitch);
    TileRows<std::uint8_t> codes{in_place ? part.data : step.buffers.codes, as_signed(pitch), true};
    if (in_place && !is_flat) codes = {part.data, part.row_stride, false};
    encode_tile(step, {codes, non_temporal,
                       non_temporal ? no_prefetch : codes_prefetcher(matrix_, geometry, step.tiles.prefetch_region())});
    if (!in_place) matrix_.copy_bytes(detail::raw_matrix_of(codes.data, part.rows, part.cols, pitch), part);
    if (tile.col + tile.cols == cols_) clear_padding(tile, geometry.bytes(tile.col) + part.cols);
  }

 private:
  [[nodiscard]] bool suits_non_temporal_stores(const Geometry& geometry, const RawMatrix& part,
                                               bool is_flat) const noexcept {
    const std::uintptr_t starts =
        reinterpret_cast<std::uintptr_t>(part.data) | (is_flat ? 0 : absolute(part.row_stride));
    return geometry.bits != 6 && matrix_.elements.rows * cols_ >= non_temporal_threshold &&
           starts % geometry.bytes(kernel_step) == 0;
  }

  /// Zeroes each row from byte `first` on. A last block that is longer than a tile may have padding that no tile
  /// covers.
  void clear_padding(const Tile& tile, std::size_t first) const noexcept {
    for (std::size_t col = first; col < matrix_.elements.cols; ++col) {
      for (std::size_t row = 0; row < tile.rows; ++row) *matrix_.elements.at(tile.row + row, col) = 0;
    }
  }

  PackedMemory matrix_;
  std::size_t cols_;
};

class MatrixWriter final : public TileSink {
 public:
  MatrixWriter(const PackedMemory& matrix, std::size_t cols, bool writes_scales) noexcept
      : elements_(matrix, cols), scales_(matrix.scales), writes_scales_(writes_scales) {}

  void take(const TileStep& step) const noexcept override {
    elements_.take(step);
    if (writes_scales_) scales_.take(step);
  }

 private:
  ElementWriter elements_;
  ScaleWriter scales_;
  bool writes_scales_;
};

/// The sink of fake_quantize. It decodes the codes immediately, reusing the buffer that the values were read into.
class ValueWriter final : public TileSink {
 public:
  explicit ValueWriter(const ValueSink& values) noexcept : values_(values) {}

  [[nodiscard]] std::size_t capacity() const noexcept override { return tile_capacity; }

  void take(const TileStep& step) const noexcept override {
    std::uint8_t* const codes = step.buffers.codes;
    encode_tile(step, {{codes, as_signed(step.encoder.geometry.bytes(step.tile.pitch)), true}, false, no_prefetch});
    values_.write(step.tile, codes, step.buffers, {values_.prefetcher(step.tiles.prefetch_region()), no_prefetch});
  }

 private:
  ValueSink values_;
};

}  // namespace mxq::detail::inline MXQ_ABI
