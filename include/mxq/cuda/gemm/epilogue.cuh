// The GEMM epilogue: apply per-row and per-tensor scales, add the bias and the old output, and round once.
#pragma once

#include <cstddef>

#include "../../core/options.hpp"
#include "../common/values.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// Whether each row has a single float scale, which the epilogue can apply after the sum over K.
template <class F>
inline constexpr bool scales_whole_rows = has_float_scales<F> && (F::block_cols == whole_axis) &&
                                          (F::block_rows == 1 || F::block_rows == whole_axis);

/// Without the factors that the epilogue applies, a weight may exceed the range of half although its true value does
/// not. Then the weight-only kernels divide the weights by this power of two, and multiply the sums by it.
template <class F>
inline constexpr float epilogue_gain = [] {
  float largest = scales_whole_rows<F> ? F::element_type::max : 0;
  if constexpr (has_global_scale<F>) largest = F::element_type::max * PolicyOf<F>::Type::max;
  float gain = 1;
  while (largest / gain > 65504) gain *= 2;
  return gain;
}();

/// Returns the part of a matrix's scaling that the epilogue applies: per-row or per-tensor scales, or the global scale.
template <class F>
RowFactors row_factors(const DeviceQuantized& blocks) noexcept {
  if (!scales_whole_rows<F>) return blocks.global_scales;
  const RawMatrix& scales = blocks.scales.raw;
  return {{reinterpret_cast<float*>(scales.data), 0.0F},
          F::block_rows == 1 ? scales.row_stride / as_signed(sizeof(float)) : 0};
}

__device__ __forceinline__ void store_output(const DeviceValues& output, Output mode, Position at, float value) {
  std::uint8_t* const place = address(output.raw, at.row, at.col);
  if (mode == Output::accumulate) value += load_value(place, output.type);
  store_value(place, output.type, value);
}

struct Epilogue {
  DeviceValues output;
  RawValues bias;  ///< One row, or null.
  Output mode;
  RowFactors left = {};
  RowFactors right = {};

  __device__ void finish(std::size_t row, std::size_t col, float sum) const {
    float value = exact_multiply(exact_multiply(sum, right.at(col)), left.at(row));
    if (bias.raw.data != nullptr) value += load_value(address(bias.raw, 0, col), bias.type);
    store_output(output, mode, {row, col}, value);
  }
};

struct EpilogueParams {
  static constexpr int thread_rows = 4;

  DeviceValues source;  ///< A null source counts as all zeros.
  Epilogue epilogue;
  ThreadLayout layout;
};

template <int Rows>
__global__ void __launch_bounds__(ThreadLayout::threads)
    epilogue_kernel(const __grid_constant__ EpilogueParams params, Pdl pdl) {
  const Position coord = params.layout.thread_coord();
  const RawMatrix& output = params.epilogue.output.raw;
  pdl.wait_and_trigger();
  if (coord.col >= output.cols) return;
  float acc[Rows] = {};
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    if (coord.row * Rows + r < output.rows && params.source.raw.data != nullptr) {
      acc[r] = load_value(address(params.source.raw, coord.row * Rows + r, coord.col), params.source.type);
    }
  }
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    if (coord.row * Rows + r < output.rows) params.epilogue.finish(coord.row * Rows + r, coord.col, acc[r]);
  }
}

/// Passes every value of `source` through the epilogue.
inline void launch_epilogue(const Launcher& launcher, const DeviceValues& source, const Epilogue& epilogue) {
  const Shape2D thread_tiles{ceil_div(epilogue.output.raw.rows, EpilogueParams::thread_rows), epilogue.output.raw.cols};
  const EpilogueParams params{source, epilogue, ThreadLayout::along_rows(thread_tiles.cols)};
  launcher.launch(epilogue_kernel<EpilogueParams::thread_rows>, params.layout.grid(launcher, thread_tiles),
                  ThreadLayout::threads, params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
