// The arguments of a verb with their types erased. Only the kernels in them are compiled per format, per value type
// and per instruction set; all that moves tiles between those kernels is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../quantized_view.hpp"
#include "../simd/dispatch.hpp"

namespace mxq::detail::inline MXQ_ABI {

using ConvertKernel = void (*)(const Grid& from, const Grid& to) noexcept;

inline ConvertKernel byte_copier(Isa isa) noexcept {
  return MXQ_MINOR_KERNEL(isa, convert_grid<std::uint8_t, std::uint8_t>);
}

/// A matrix of values and the kernel that converts it: to floats if it is an input, from floats if it is an output.
struct Values {
  Grid grid;
  ConvertKernel convert;

  [[nodiscard]] bool is_float() const noexcept { return grid.item == sizeof(float); }
};

template <class T>
Values input_values(MatrixView<T> view, Isa isa) noexcept {
  return {detail::grid_of(view), MXQ_KERNEL(isa, convert_grid<std::remove_const_t<T>, float>)};
}

template <class T>
Values output_values(MatrixView<T> view, Isa isa) noexcept {
  return {detail::grid_of(view), MXQ_KERNEL(isa, convert_grid<float, T>)};
}

/// A format's constants.
struct Geometry {
  std::size_t bits;
  std::size_t block_rows, block_cols;
  std::size_t code_group;  ///< Tiles hold codes in multiples of this many.
  std::size_t kernel_block;
  ScaleKind scale_kind;

  [[nodiscard]] std::size_t bytes(std::size_t codes) const noexcept { return codes * bits / 8; }
};

template <class F>
inline constexpr Geometry geometry_of{storage_bits<typename F::element_type>,
                                      F::block_rows,
                                      F::block_cols,
                                      kernel_block<F> != 0 ? F::padded_to : codes_per_group<typename F::element_type>,
                                      kernel_block<F>,
                                      F::scale_kind};

/// Casts: one code per byte, under one scale.
inline constexpr Geometry unscaled_geometry{8, whole_axis, whole_axis, 1, 0, ScaleKind::float32};

/// A matrix of scales. If it is swizzled, only the grid's shape and first byte count.
struct Scales {
  Grid grid;
  bool is_swizzled;
};

template <class T>
Scales scales_of(MatrixView<T> scales) noexcept {
  return {detail::grid_of(scales), false};
}

template <class Byte>
Scales scales_of(SwizzledScales<Byte> scales) noexcept {
  return {detail::grid_of(scales.data(), scales.rows(), scales.cols(), 0), true};
}

/// `scale` as every block's scale.
inline Scales uniform_scales(const float& scale) noexcept {
  return scales_of(MatrixView<const float>(&scale, whole_axis, whole_axis, 0, 0));
}

/// The memory of a quantized matrix.
struct Packed {
  Grid elements;
  Scales scales;
  ConvertKernel copy_bytes;
};

template <class View>
Packed packed_of(const View& view, Isa isa) noexcept {
  return {detail::grid_of(view.elements()), detail::scales_of(view.scales()), byte_copier(isa)};
}

template <class F>
inline constexpr bool tile_holds_blocks = F::block_rows == 1 && kernel_block<F> != 0;

struct Encoder {
  Geometry geometry;
  ScaleSettings settings;
  std::uint32_t (*largest_magnitude)(const float*, std::size_t, Lookahead&) noexcept;
  void (*block_maxima)(const float*, std::size_t, std::uint32_t*) noexcept;  ///< Null if tiles hold no whole blocks.
  bool (*choose_scales)(const std::uint32_t*, std::size_t, const ScaleSettings&, void*, float*) noexcept;
  void (*encode)(const float*, std::size_t, const float*, std::uint8_t*, bool, NextTile&) noexcept;
};

template <class F>
Encoder encoder_of(ScaleRule rule, float global_scale, Isa isa) noexcept {
  using E = typename F::element_type;
  constexpr Scaling scaling = F::scale_kind == ScaleKind::float32 ? Scaling::divide : Scaling::multiply_finite;
  Encoder encoder{geometry_of<F>,
                  {scale_thresholds<E>(rule), global_scale},
                  nullptr,
                  nullptr,
                  MXQ_KERNEL(isa, choose_scales<E, F::scale_kind>),
                  MXQ_KERNEL(isa, encode_values<E, storage_bits<E>, kernel_block<F>, scaling, Overflow::saturate>)};
  if constexpr (tile_holds_blocks<F>) {
    encoder.block_maxima = MXQ_KERNEL(isa, block_maxima<kernel_block<F>>);
  } else {
    encoder.largest_magnitude = MXQ_KERNEL(isa, largest_magnitude);
  }
  return encoder;
}

struct Decoder {
  Geometry geometry;
  float global_scale;
  void (*scale_factors)(const void*, std::size_t, float, float, float*) noexcept;
  void (*decode)(const DecodeRows&, NextTile&) noexcept;
  float (*decode_one)(std::uint8_t) noexcept;
  int max_exponent;
};

template <class F, std::size_t Bits = storage_bits<typename F::element_type>>
Decoder decoder_of(float global_scale, Isa isa) noexcept {
  using E = typename F::element_type;
  return {geometry_of<F>,
          global_scale,
          MXQ_KERNEL(isa, scale_factors<F::scale_kind>),
          MXQ_KERNEL(isa, decode_values<E, Bits, kernel_block<F>>),
          &mxq::decode<E>,
          E::max_exponent};
}

}  // namespace mxq::detail::inline MXQ_ABI
