// ggml's tensor types, and the constants that mxq's reader and writer of GGUF share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensor.hpp"

namespace mxq::io::detail {

struct GgmlType {
  std::uint32_t id;
  std::string_view name;
  std::size_t block_values;
  std::size_t block_bytes;
  DType dtype = DType::u8;

  [[nodiscard]] std::size_t bytes_of(std::size_t values) const noexcept { return values / block_values * block_bytes; }
};

/// All of ggml's types are listed, because a file with MXFP4 weights also holds tensors of other types.
// clang-format off
inline constexpr GgmlType ggml_types[] = {
    {0, "f32", 1, 4, DType::f32},  {1, "f16", 1, 2, DType::f16},  {30, "bf16", 1, 2, DType::bf16},
    {28, "f64", 1, 8, DType::f64}, {24, "i8", 1, 1, DType::i8},   {25, "i16", 1, 2, DType::i16},
    {26, "i32", 1, 4, DType::i32}, {27, "i64", 1, 8, DType::i64},
    {39, "mxfp4", 32, 17},    {40, "nvfp4", 64, 36},
    {2, "q4_0", 32, 18},      {3, "q4_1", 32, 20},     {6, "q5_0", 32, 22},      {7, "q5_1", 32, 24},
    {8, "q8_0", 32, 34},      {9, "q8_1", 32, 36},     {10, "q2_K", 256, 84},    {11, "q3_K", 256, 110},
    {12, "q4_K", 256, 144},   {13, "q5_K", 256, 176},  {14, "q6_K", 256, 210},   {15, "q8_K", 256, 292},
    {16, "iq2_xxs", 256, 66}, {17, "iq2_xs", 256, 74}, {18, "iq3_xxs", 256, 98}, {19, "iq1_s", 256, 50},
    {20, "iq4_nl", 32, 18},   {21, "iq3_s", 256, 110}, {22, "iq2_s", 256, 82},   {23, "iq4_xs", 256, 136},
    {29, "iq1_m", 256, 56},   {34, "tq1_0", 256, 54},  {35, "tq2_0", 256, 66},   {41, "q1_0", 128, 18},
    {42, "q2_0", 64, 18},     {43, "f8_e4m3", 1, 1, DType::f8_e4m3}};
// clang-format on

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::string_view gguf_alignment_key = "general.alignment";
inline constexpr std::size_t default_gguf_alignment = 32;
inline constexpr std::size_t max_gguf_entries = 1 << 18;
inline constexpr std::size_t max_gguf_header_bytes = 100'000'000;
inline constexpr std::size_t max_gguf_depth = 8;
inline constexpr std::size_t max_gguf_rank = 4;

/// Returns the first type that satisfies `matches`, or null.
template <class Matches>
const GgmlType* find_ggml_type_if(const Matches& matches) {
  const GgmlType* const found = std::find_if(std::begin(ggml_types), std::end(ggml_types), matches);
  return found == std::end(ggml_types) ? nullptr : found;
}

inline const GgmlType* find_ggml_type(std::string_view name) {
  return find_ggml_type_if([name](const GgmlType& type) { return type.name == name; });
}

/// The shape of a tensor's data: for a block type, its last extent counts bytes.
inline Shape stored_shape(Shape shape, const GgmlType& type) {
  if (type.block_values > 1) shape.back() = type.bytes_of(shape.back());
  return shape;
}

/// Returns why a GGUF file cannot have such a tensor, or "".
inline std::string gguf_shape_fault(const Shape& shape, const GgmlType& type) {
  if (shape.size() > max_gguf_rank) return join({"has rank ", shape.size(), ", above the limit of ", max_gguf_rank});
  if (std::string fault = shape_fault(shape); !fault.empty()) return fault;
  if (extent_from_end(shape, 1) % type.block_values == 0) return shape_fault(stored_shape(shape, type));
  return join({"has shape ", shape, ", but a row of ", type.name, " is a multiple of ", type.block_values});
}

}  // namespace mxq::io::detail
