// An operand of a GEMM, quantized or not, with its type erased. The GEMM methods read it as floats or as stored bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../quantize/dequantize.hpp"
#include "../tiles/operands.hpp"
#include "../tiles/tile_io.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct GemmOperand {
  std::size_t rows, cols;
  Values values;        ///< If the operand is quantized, only `convert` is set, and it copies floats.
  PackedMemory stored;  ///< An unquantized operand with contiguous rows has its bytes in `elements`.
  Decoder decoder;      ///< If the operand is not quantized, only the geometry is set.
  float int8_step = 0;  ///< int8_step_of the operand's format.

  [[nodiscard]] bool is_quantized() const noexcept { return decoder.kernels != nullptr; }
  [[nodiscard]] const Geometry& geometry() const noexcept { return decoder.geometry; }

  /// Whether read() already keeps the values out of the subnormal range (kernels/prescale.hpp).
  [[nodiscard]] bool is_prescaled() const noexcept { return is_quantized() && decoder.kernels->is_power_of_two; }
  [[nodiscard]] float prescale() const noexcept { return is_quantized() ? decoder.kernels->prescale : 1.0F; }

  /// Whether every global scale is zero, NaN, or within the limits in kernels/prescale.hpp.
  [[nodiscard]] MXQ_NOINLINE bool has_moderate_global_scales() const noexcept {
    constexpr std::uint32_t least = bits_of(power_of_two(min_moderate_scale_exponent));
    constexpr std::uint32_t most = bits_of(power_of_two(max_moderate_scale_exponent));
    const GlobalScales scales = decoder.global_scales;
    for (std::size_t row = 0; row < (scales.is_uniform() ? 1 : rows); ++row) {
      const std::uint32_t bits = magnitude_bits(scales.at(row));
      if (bits - least > most - least && bits - 1 < infinity_bits) return false;
    }
    return true;
  }

  /// Decodes `region`, times prescale(), into the float matrix `out`, and prefetches the codes of `next` meanwhile. The
  /// region must start on a block, or at a multiple of 64 columns inside a long block.
  MXQ_NOINLINE void read(Region region, const RawMatrix& out, Region next, TileBuffers& buffers) const noexcept {
    if (!is_quantized()) return values.convert(values.raw.part(region), out);
    TilePrefetcher ahead{no_prefetch, codes_prefetcher(stored, geometry(), next)};
    prefetch_scales(next);
    const bool one_block_wide = geometry().short_block == 0;
    for (std::size_t col = 0, width = 0; col < region.cols; col += width) {
      width = smaller(region.cols - col, micro_panel_k);
      if (one_block_wide) width = smaller(width, geometry().block_cols - (region.col + col) % geometry().block_cols);
      for (std::size_t row = 0; row < region.rows; row += tile_capacity / micro_panel_k) {
        const std::size_t height = smaller(region.rows - row, tile_capacity / micro_panel_k);
        read_tile(Tile({region.row + row, region.col + col, height, width}, geometry()),
                  out.part({row, col, height, width}), ahead, buffers);
      }
    }
  }

  /// Prefetches the first `lines` cache lines of scales of each row of `region`.
  MXQ_NOINLINE void prefetch_scales(const Region& region, std::size_t lines = 1) const noexcept {
    const RawMatrix& scales = stored.scales.raw;
    if (geometry().block_rows != 1 || !stored.scales.is_plain()) return;
    auto address = reinterpret_cast<std::uintptr_t>(scales.at(0, region.col / geometry().block_cols));
    address += region.row * static_cast<std::uintptr_t>(scales.row_stride);
    for (std::size_t row = 0; row < region.rows; ++row, address += static_cast<std::uintptr_t>(scales.row_stride)) {
      for (std::size_t line = 0; line < lines; ++line) prefetch(address + line * cache_line);
    }
  }

  /// Writes the decode factors of a tile's blocks, times `multiplier`. `scales` is scratch for the stored scales.
  MXQ_NOINLINE void read_factors(const Tile& tile, float multiplier, void* scales, float* factors) const noexcept {
    move_scales(Direction::load, stored.scales, geometry(), tile, scales);
    decoder.kernels->decode_factors(
        scales, tile.blocks(), block_globals(decoder.global_scales, tile, tile.blocks(), factors), multiplier, factors);
  }

  /// Copies the bytes of a region's codes to `to`, whose rows are contiguous. The region starts at a multiple of 64
  /// columns.
  MXQ_NOINLINE void copy_codes(const Region& region, const RawMatrix& to) const noexcept {
    if (!stored.scales.is_interleaved) return stored.copy_bytes(codes_part(stored.elements, geometry(), region), to);
    for (std::size_t row = 0, height = 0; row < region.rows; row += height) {
      height = smaller(region.rows - row, interleaved_rows - (region.row + row) % interleaved_rows);
      std::uint8_t* const first = interleaved_at(stored.elements, 4, region.row + row, region.col / 2);
      values.convert({first, height, to.cols / 4, 4, 4 * interleaved_rows, 4},
                     {to.at(row, 0), height, to.cols / 4, to.row_stride, 4, 4});
    }
  }

 private:
  /// Decodes in place if the kernel can read and write whole contiguous rows, and through `buffers` otherwise.
  void read_tile(const Tile& tile, const RawMatrix& out, TilePrefetcher& ahead, TileBuffers& buffers) const noexcept {
    MXQ_ASSERT(tile.blocks() <= tile_block_capacity);
    RawMatrix codes = codes_part(stored.elements, geometry(), tile);
    if (stored.scales.is_interleaved) {
      std::memset(buffers.codes, 0, geometry().bytes(tile.count()));
      codes = detail::raw_matrix_of(buffers.codes, codes.rows, codes.cols, geometry().bytes(tile.pitch));
      copy_codes(tile, codes);
    }
    if (tile.cols % kernel_step == 0 && out.is_row_contiguous() && stored.elements.is_row_contiguous()) {
      read_factors(tile, prescale(), buffers.scales, buffers.decode_factors);
      decoder.kernels->decode(
          {codes.data, codes.row_stride, tile.rows, tile.cols, buffers.decode_factors, tile.blocks_per_row,
           reinterpret_cast<float*>(out.data), out.row_stride / as_signed(sizeof(float)), 1.0F},
          ahead);
    } else {
      move_scales(Direction::load, stored.scales, geometry(), tile, buffers.scales);
      make_factors(decoder, tile, prescale(), buffers);
      decode_tile(decoder, tile,
                  stored.scales.is_interleaved ? codes.data : read_codes(stored, geometry(), tile, buffers.codes), 1.0F,
                  buffers, buffers.values, ahead);
      values.convert(detail::raw_matrix_of(buffers.values, tile.rows, tile.cols, tile.pitch), out);
    }
  }
};

MXQ_NOINLINE inline GemmOperand operand_of(const Values& values, Isa isa) noexcept {
  const RawMatrix& raw = values.raw;
  const RawMatrix bytes{raw.data, raw.rows, raw.cols * raw.element_size, raw.row_stride, 1, 1};
  return {raw.rows,
          raw.cols,
          values,
          {raw.is_row_contiguous() ? bytes : RawMatrix{}, {}, byte_copier(isa)},
          {{8 * raw.element_size, whole_axis, whole_axis, 1, 0}, {}, nullptr}};
}

MXQ_NOINLINE inline GemmOperand operand_of(const RawQuantized& matrix, const DecodeKernels& kernels, Isa isa) noexcept {
  return {matrix.elements.rows, matrix.cols, detail::input_values(MatrixView<float>(), isa),
          packed_memory_of(matrix, isa), decoder_of(matrix, kernels)};
}

/// Whether each value of format F is exactly an integer times the factor of its block, as the int8 GEMM assumes. Under
/// a subnormal float scale, that holds only for whole numbers. has_moderate_global_scales covers E4M3 and UE5M3 scales.
template <class F>
inline constexpr bool has_exact_factors = (F::scale_kind == ScaleKind::e8m0 || is_minifloat_kind(F::scale_kind) ||
                                           (F::scale_kind == ScaleKind::float32 &&
                                            unit_of<typename F::element_type>() >= 1)) &&
                                          (has_short_blocks<F> || F::block_cols == whole_axis);

/// The value of the code 1 if the int8 GEMM accepts activations in format F, and 0 otherwise.
template <class F>
constexpr float int8_step_of() noexcept {
  if constexpr (F::element_type::is_integer && F::element_type::bits == 8 && has_exact_factors<F> &&
                !has_global_scale<F>) {
    return F::element_type::step;
  } else {
    return 0;
  }
}

/// `Types` lists the types that the operand may have (see Possible).
template <class Types>
GemmOperand operand_of(const RawOperand& raw, Isa isa) noexcept {
  if constexpr (Types::formats::size != 0) {
    if (Types::values::size == 0 || raw.is_quantized) {
      GemmOperand operand =
          operand_of(raw.quantized, decode_kernels_of<Types>(raw.quantized.format_position, isa), isa);
      operand.int8_step =
          detail::visit_type<Types>(raw.quantized, []<class F>(F /*format*/) { return int8_step_of<F>(); });
      return operand;
    }
  }
  if constexpr (Types::values::size != 0) {
    return operand_of(detail::input_values<Types>(raw.values, isa), isa);
  } else {
    return {};  // Not reached.
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
