// Recovers the global scale of weights that already are NVFP4 values, as after quantization-aware training or
// dequantizing. Under any other global scale they would be rounded a second time.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>

#include "../core/view.hpp"
#include "../format/named_formats.hpp"
#include "../format/scale.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Only this many rows from the middle of a matrix, and this many of their columns, are tested.
inline constexpr Shape2D grid_sample{4, 1024};

/// A block's amax is one of these elements. If it were smaller, half the scale would give the same values.
inline constexpr float top_elements[] = {6, 4};

/// Whether `count` values are NVFP4 values whose largest element is `top`. The tolerance covers the rounding of the
/// values, and of the amax that gave the global scale, to bfloat16.
inline bool is_block_on_grid(const float* magnitudes, std::size_t count, float top, float global_scale) noexcept {
  constexpr float tolerance = 1.0F / 128;
  float amax = 0;
  for (std::size_t i = 0; i < count; ++i) amax = larger(amax, magnitudes[i]);
  const std::uint8_t scale = mxq::encode<E4M3>(amax / top / global_scale);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t code = mxq::encode_scaled<NVFP4>(magnitudes[i], scale, global_scale);
    const float error = std::abs(mxq::decode_scaled<NVFP4>(code, scale, global_scale) - magnitudes[i]);
    if (error > tolerance * magnitudes[i]) return false;
  }
  return true;
}

template <class T>
bool is_on_grid(MatrixView<T> values, float global_scale) noexcept {
  const std::size_t cols = smaller(values.cols(), grid_sample.cols);
  for (std::size_t row = 0; row < values.rows(); ++row) {
    for (std::size_t first = 0; first < cols; first += NVFP4::block_cols) {
      float block[NVFP4::block_cols];
      const std::size_t count = smaller(NVFP4::block_cols, cols - first);
      for (std::size_t i = 0; i < count; ++i) block[i] = std::abs(detail::to_float(values(row, first + i)));
      if (!is_block_on_grid(block, count, top_elements[0], global_scale) &&
          !is_block_on_grid(block, count, top_elements[1], global_scale))
        return false;
    }
  }
  return true;
}

/// Returns a global scale under which `values` are NVFP4 values, and prefers nvfp4_global_scale(amax, search). `amax`
/// is that of all weights that share the scale.
///
/// The amax is an element times a block scale times the global scale. Powers of two do not change the grid, so two
/// elements and the eight mantissas of a block scale give all the candidates.
template <class T>
std::optional<float> find_grid(MatrixView<T> values, float amax, ScaleSearch search) noexcept {
  if (!is_finite(amax) || magnitude_bits(amax) == 0) return std::nullopt;
  const ExactEnvironment environment;
  for (const float standard : {mxq::nvfp4_global_scale(amax, search), mxq::nvfp4_global_scale(amax)}) {
    if (detail::is_on_grid(values, standard)) return standard;
  }
  for (const float top : top_elements) {
    for (int scale = 256; scale > 128; scale -= 16) {
      const float candidate = exact_divide(amax, top * static_cast<float>(scale));
      if (candidate >= min_global_scale<E4M3> && detail::is_on_grid(values, candidate)) return candidate;
    }
  }
  return std::nullopt;
}

/// Returns what find_grid finds for a sample of `values`, or else nvfp4_global_scale(amax, search).
template <class T>
float grid_global_scale(MatrixView<T> values, float amax, ScaleSearch search) {
  const std::size_t rows = smaller(values.rows(), grid_sample.rows);
  return detail::find_grid(values.slice_rows((values.rows() - rows) / 2, rows), amax, search)
      .value_or(mxq::nvfp4_global_scale(amax, search));
}

}  // namespace mxq::detail::inline MXQ_ABI
