// The geometry of the named formats as run-time values, and quantized rows whose format is not part of their type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "../../detail/base/exact.hpp"
#include "../../format.hpp"
#include "../../quantized_view.hpp"
#include "../../scale.hpp"
#include "../../visit.hpp"

namespace mxq::io::detail {

struct FormatFacts {
  std::string_view name;
  ScaleKind scale_kind;
  std::size_t element_bits;
  std::size_t block_rows;
  std::size_t block_cols;
  std::size_t scale_bytes;
  std::size_t (*row_bytes)(std::size_t cols);
  std::size_t (*scale_rows)(std::size_t rows);
  std::size_t (*scale_cols)(std::size_t cols);
};

/// NVFP4's global scale g, and the reciprocal that compressed-tensors stores. Neither follows exactly from the other.
struct GlobalScale {
  float value = 1;
  float reciprocal = 1;
};

/// Whole rows of a quantized matrix, with dense elements and scales.
struct QuantizedRows {
  const std::uint8_t* elements = nullptr;
  const std::uint8_t* scales = nullptr;
  std::size_t rows = 0;
  std::size_t cols = 0;
  GlobalScale global_scale = {};
};

inline namespace MXQ_ABI {

template <Format F>
inline constexpr FormatFacts facts_of = {F::name,           F::scale_kind,      storage_bits<typename F::element_type>,
                                         F::block_rows,     F::block_cols,      sizeof(typename F::scale_type),
                                         mxq::row_bytes<F>, mxq::scale_rows<F>, mxq::scale_cols<F>};

/// Null unless visit_format knows `name`.
inline const FormatFacts* find_format(std::string_view name) noexcept {
  const FormatFacts* found = nullptr;
  mxq::for_each_format([&]<class F>(F) { found = F::name == name ? &facts_of<F> : found; });
  return found;
}

inline float reciprocal_of(float scale) noexcept {
  const mxq::detail::ExactEnvironment environment;
  return mxq::detail::exact_divide(1.0F, scale);
}

/// Both come straight from a matrix's amax, as their formats define them, unless g had to be limited.
inline GlobalScale global_scale_for(float amax) noexcept {
  const float value = mxq::nvfp4_global_scale(amax);
  const mxq::detail::ExactEnvironment environment;
  const bool is_limited =
      !mxq::detail::is_finite(amax) || mxq::detail::magnitude_bits(amax) == 0 || value == mxq::detail::min_global_scale;
  return {value, is_limited ? reciprocal_of(value) : mxq::detail::exact_divide(E4M3::max * E2M1::max, amax)};
}

/// A run of rows can be taken on its own if it starts on a multiple of this.
inline std::size_t tile_rows(const FormatFacts& format) noexcept {
  return format.block_rows == whole_axis ? 1 : format.block_rows;
}

/// The bytes of the scales that `rows` rows use.
inline std::size_t scales_size(const FormatFacts& format, std::size_t rows, std::size_t cols) {
  return format.scale_rows(rows) * format.scale_cols(cols) * format.scale_bytes;
}

/// Where the scales of row `first` start, in bytes from those of its matrix.
inline std::size_t scales_offset(const FormatFacts& format, std::size_t first, std::size_t cols) {
  return first / format.block_rows * format.scale_cols(cols) * format.scale_bytes;
}

template <Format F>
QuantizedView<const F> typed_view(const QuantizedRows& part) {
  const auto elements = mxq::view(part.elements, part.rows, mxq::row_bytes<F>(part.cols));
  const auto scales = mxq::view(reinterpret_cast<const typename F::scale_type*>(part.scales),
                                mxq::scale_rows<F>(part.rows), mxq::scale_cols<F>(part.cols));
  if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return {elements, scales, part.cols, part.global_scale.value};
  } else {
    return {elements, scales, part.cols};
  }
}

}  // namespace MXQ_ABI
}  // namespace mxq::io::detail
