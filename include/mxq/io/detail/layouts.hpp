// How other projects store each format. Reading and writing both follow this table, so a new convention is a name in
// convention.hpp and its rows here.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "../convention.hpp"
#include "../tensor.hpp"
#include "format_facts.hpp"
#include "stored_weight.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// The names of a weight and of its tensors are a common stem and these endings.
struct Endings {
  std::string_view weight;
  std::string_view elements;
  std::string_view scales;
  std::string_view global_scale = {};
  std::string_view global_reciprocal = {};
};

enum class ElementAxes {
  rows,    ///< [..., N, a row's items]
  blocks,  ///< [..., N, a row's blocks, a block's bytes]
};

enum class Evidence {
  bytes,     ///< Names, types and shapes leave one reading.
  declared,  ///< They also fit other block sizes, so the config, the metadata or the caller must name the convention.
};

struct Layout {
  Convention convention;
  std::string_view format;
  Endings endings;
  DType elements;
  /// F32 stands for any float type, and U8 also for F8_E8M0.
  DType scales;
  Evidence evidence = Evidence::bytes;
  ElementAxes axes = ElementAxes::rows;
};

inline constexpr Endings weight_and_scale = {"weight", "weight", "weight_scale"};
inline constexpr Endings mlx_endings = {"weight", "weight", "scales"};
inline constexpr Endings native_endings = {"", ".elements", ".scales"};

// clang-format off
inline constexpr Layout layouts[] = {
    {Convention::gpt_oss, "mxfp4", {"", "_blocks", "_scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},
    {Convention::gpt_oss, "mxfp4", {"", ".blocks", ".scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},

    {Convention::compressed_tensors, "mxfp4", {"weight", "weight_packed", "weight_scale"}, DType::u8, DType::u8},
    {Convention::compressed_tensors, "nvfp4", {"weight", "weight_packed", "weight_scale", "", "weight_global_scale"},
     DType::u8, DType::f8_e4m3},
    {Convention::compressed_tensors, "mxfp8_e4m3", weight_and_scale, DType::f8_e4m3, DType::u8},
    {Convention::compressed_tensors, "fp8_row",    weight_and_scale, DType::f8_e4m3, DType::f32},
    {Convention::compressed_tensors, "fp8_tile",   weight_and_scale, DType::f8_e4m3, DType::f32, Evidence::declared},
    {Convention::compressed_tensors, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32},

    {Convention::modelopt, "nvfp4", {"weight", "weight", "weight_scale", "weight_scale_2"}, DType::u8, DType::f8_e4m3},
    {Convention::modelopt, "fp8_tensor", weight_and_scale, DType::f8_e4m3, DType::f32},

    {Convention::deepseek, "fp8_tile", {"", "", "_scale_inv"}, DType::f8_e4m3, DType::f32},

    {Convention::mlx, "mxfp4",      mlx_endings, DType::u32, DType::u8, Evidence::declared},
    {Convention::mlx, "mxfp8_e4m3", mlx_endings, DType::u32, DType::u8, Evidence::declared},
    {Convention::mlx, "nvfp4",      mlx_endings, DType::u32, DType::u8, Evidence::declared},

    {Convention::native, "mxfp8_e4m3", native_endings, DType::f8_e4m3, DType::f8_e8m0},
    {Convention::native, "mxfp8_e5m2", native_endings, DType::f8_e5m2, DType::f8_e8m0},
    {Convention::native, "mxfp4",      native_endings, DType::f4,      DType::f8_e8m0},
};
// clang-format on

/// Null if the convention has no place for the format.
inline const Layout* find_layout(Convention convention, std::string_view format) noexcept {
  for (const Layout& layout : layouts) {
    if (layout.convention == convention && layout.format == format) return &layout;
  }
  return nullptr;
}

inline bool accepts_scales(const Layout& layout, DType dtype) noexcept {
  if (layout.scales == DType::f32) return io::is_value_type(dtype) || dtype == DType::f8_e8m0;
  return dtype == layout.scales || (layout.scales == DType::u8 && dtype == DType::f8_e8m0 && layout.format != "nvfp4");
}

/// `shape` with its last two extents replaced.
inline Shape with_matrix(Shape shape, std::size_t rows, std::size_t cols) {
  shape[shape.size() - 2] = rows;
  shape.back() = cols;
  return shape;
}

/// The shape of a weight's scales, with one matrix of them for each of its own.
inline Shape scales_shape(const FormatFacts& format, const Shape& weight, Axis axis = Axis::last) {
  const Stack stack = stack_of(weight, axis);
  return with_matrix(weight, format.scale_rows(stack.rows), format.scale_cols(stack.cols));
}

/// The shape of the weight whose elements have shape `stored`, if it is made of whole blocks and rank 2 or more.
inline std::optional<Shape> weight_shape(const Layout& layout, const FormatFacts& format, Shape stored) {
  if (stored.size() < (layout.axes == ElementAxes::blocks ? 3 : 2)) return std::nullopt;
  if (layout.axes == ElementAxes::blocks) {
    const std::size_t block_bytes = stored.back();
    if (block_bytes != format.row_bytes(format.block_cols)) return std::nullopt;
    stored.pop_back();
    stored.back() *= block_bytes;
  }
  const std::size_t row_bits = stored.back() * io::dtype_bits(layout.elements);
  stored.back() = row_bits / format.element_bits;
  if (!shape_fault(stored).empty() || format.row_bytes(stored.back()) * 8 != row_bits) return std::nullopt;
  return stored;
}

}  // namespace mxq::io::detail::inline MXQ_ABI
