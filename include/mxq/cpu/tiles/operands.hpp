// The type-erased arguments of an op, each with the kernels for its type. Only the kernels are compiled for each
// format, value type and instruction set. The code that moves tiles between them is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../core/option_queries.hpp"
#include "../../core/raw_operand.hpp"
#include "../../core/raw_quantized.hpp"
#include "../dispatch.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline ConvertKernel byte_copier(Isa isa) noexcept { return MXQ_DISPATCH(isa, copy_kernel<std::uint8_t>); }

/// A matrix of values and the kernel that converts it: to floats if it is an input, from floats if it is an output.
struct Values {
  RawMatrix raw;
  ConvertKernel convert;
  /// For an input of a 16-bit type, the op's kernels that read that type without a conversion. May be null.
  const ValueKernels* halves = nullptr;

  [[nodiscard]] bool is_float() const noexcept { return raw.element_size == sizeof(float); }
};

/// `Types` is the Possible of the argument.
template <class Types>
Values input_values(const RawValues& values, Isa isa) noexcept {
  return {values.raw, detail::visit_type<Types>(
                          values, [isa]<class T>(T /*type*/) { return MXQ_DISPATCH(isa, convert_kernel<T, float>); })};
}

template <class Types>
Values output_values(const RawValues& values, Isa isa) noexcept {
  return {values.raw, detail::visit_type<Types>(
                          values, [isa]<class T>(T /*type*/) { return MXQ_DISPATCH(isa, convert_kernel<float, T>); })};
}

template <class T>
Values input_values(MatrixView<T> view, Isa isa) noexcept {
  return detail::input_values<PossibleIn<MatrixView<T>>>(detail::raw_values_of(view), isa);
}

/// `position` is that of the format in NamedFormats.
template <class Types>
const DecodeKernels& decode_kernels_of(std::size_t position, Isa isa) noexcept {
  return *detail::visit_at(typename Types::formats{}, position,
                           [isa]<class F>(F /*format*/) { return &MXQ_DISPATCH(isa, decode_kernels<F>); });
}

/// What the tiling needs to know about a format.
struct Geometry {
  std::size_t bits;
  std::size_t block_rows, block_cols;
  std::size_t code_group;   ///< A tile's row holds a multiple of this many codes.
  std::size_t short_block;  ///< The result of short_block_for: 0 if the blocks are long.
  /// How many rows decide a scale together: the rows of one block, or the option `shared_rows`.
  std::size_t shared_rows = block_rows;

  [[nodiscard]] bool has_short_blocks() const noexcept { return short_block != 0; }
  [[nodiscard]] std::size_t bytes(std::size_t codes) const noexcept { return codes * bits / 8; }
};

inline Geometry geometry_of(const FormatInfo& format) noexcept {
  const std::size_t short_block = short_block_for(format.block_cols);
  const std::size_t whole_bytes = format.storage_bits == 8 ? 1 : format.storage_bits - 2;
  return {format.storage_bits, format.block_rows, format.block_cols, short_block != 0 ? format.padded_to : whole_bytes,
          short_block};
}

/// The geometry of an unscaled cast: one code per byte, and one scale for the matrix.
inline constexpr Geometry unscaled_geometry{8, whole_axis, whole_axis, 1, 0};

/// The memory of a quantized matrix.
struct PackedMemory {
  RawMatrix elements;
  RawScales scales;
  ConvertKernel copy_bytes;
};

inline PackedMemory packed_memory_of(const RawQuantized& matrix, Isa isa) noexcept {
  return {matrix.elements, matrix.scales, byte_copier(isa)};
}

struct Tile;

struct Encoder {
  Geometry geometry;
  ScaleRule scale_rule;
  GlobalScales global_scales;
  const QuantizeKernels& kernels;
  RoundingSettings rounding;
  RecipeScaling recipe = {};
  /// Null unless the rounding is stochastic. As a pointer, it is compiled only for calls with options.
  void (*read_random_bits)(const RoundingSettings& rounding, const QuantizeKernels& kernels, const Tile& tile,
                           std::uint16_t* bits) noexcept = nullptr;
  bool searches = false;
  const float* importance = nullptr;  ///< For the scale search; null if all columns count alike.

  /// Whether an option is set that only the kernels for rows of floats honour.
  [[nodiscard]] bool needs_floats() const noexcept {
    return !rounding.is_default() || searches || recipe.recipe != Nvfp4Recipe::standard;
  }
};

struct Decoder {
  Geometry geometry;
  GlobalScales global_scales;
  const DecodeKernels* kernels;

  /// Turns `count` scales into the factors for dequantizing, and returns the element_prescale that goes with them. An
  /// all-zero MX block has the subnormal factor 2^-127, which Intel's CPUs multiply slowly. So the factors are doubled
  /// and the elements halved, unless a doubled factor is not finite.
  float make_output_factors(const void* scales, std::size_t count, BlockGlobals globals,
                            float* factors) const noexcept {
    if (kernels->is_power_of_two && kernels->decode_factors(scales, count, globals, 2.0F, factors)) return 0.5F;
    kernels->decode_factors(scales, count, globals, 1.0F, factors);
    return 1.0F;
  }

  /// The value of one code, as the reference defines it.
  [[nodiscard]] double exact_value(std::uint8_t code, float factor) const noexcept {
    return detail::exact_value(kernels->decode_one(code), factor, kernels->is_power_of_two);
  }
};

inline Decoder decoder_of(const RawQuantized& matrix, const DecodeKernels& kernels) noexcept {
  return {geometry_of(matrix.format), matrix.global_scales, &kernels};
}

}  // namespace mxq::detail::inline MXQ_ABI
