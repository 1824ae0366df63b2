// The kernel of the block Hadamard transform.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/hadamard_settings.hpp"
#include "../../core/options.hpp"
#include "../common/values.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct HadamardParams {
  DeviceValues source, destination;
  HadamardSettings settings;
  float gain;
  ThreadLayout layout;
};

/// Negates value i if bit i of `signs` is set.
template <int Length>
__device__ __forceinline__ void flip_signs(Floats<Length>& values, std::uint32_t signs) {
#pragma unroll
  for (int i = 0; i < Length; ++i) values.at[i] = float_of(bits_of(values.at[i]) ^ (signs << (31 - i) & sign_bit));
}

/// The fast Walsh-Hadamard transform of a block that is spread over `lanes` consecutive lanes. The first log2(Length)
/// butterfly stages stay within a thread, and the others exchange values by warp shuffles.
template <int Length>
__device__ __forceinline__ void butterflies(Floats<Length>& values, unsigned lanes) {
#pragma unroll
  for (int apart = 1; apart < Length; apart *= 2) {
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      if ((i & apart) != 0) continue;
      const float first = values.at[i];
      values.at[i] = exact_add(first, values.at[i + apart]);
      values.at[i + apart] = exact_multiply_add(values.at[i + apart], -1.0F, first);
    }
  }
  for (unsigned apart = 1; apart < lanes; apart *= 2) {
    const float sign = (threadIdx.x & apart) != 0 ? -1.0F : 1.0F;
#pragma unroll
    for (float& value : values.at) value = exact_multiply_add(value, sign, __shfl_xor_sync(full_mask, value, apart));
  }
}

/// The thread tile is 2 rows by `Length` columns.
template <int Length>
__global__ void __launch_bounds__(ThreadLayout::threads)
    hadamard_kernel(const __grid_constant__ HadamardParams params, Pdl pdl) {
  const Position coord = params.layout.thread_coord();
  const Position end{params.source.raw.rows, params.source.raw.cols};
  const ThreadVector vecs[2] = {gpu::vector_at<Length>({2 * coord.row, Length * coord.col}, end, end.col),
                                gpu::vector_at<Length>({2 * coord.row + 1, Length * coord.col}, end, end.col)};
  const HadamardSettings& settings = params.settings;
  const auto size = static_cast<unsigned>(settings.size);
  const unsigned col_in_block = static_cast<unsigned>(vecs[0].col) & (size - 1);
  const auto signs =
      static_cast<std::uint32_t>((col_in_block < 64 ? settings.signs.low : settings.signs.high) >> col_in_block % 64);

  Floats<Length> values[2];
  pdl.wait_and_trigger();
  gpu::load_vectors(params.source, vecs, values);
#pragma unroll
  for (Floats<Length>& vec : values) {
    if (settings.direction == HadamardDirection::forward) gpu::flip_signs(vec, signs);
    gpu::butterflies(vec, size / Length);
    if (settings.direction == HadamardDirection::inverse) gpu::flip_signs(vec, signs);
    for (float& value : vec.at) value = exact_multiply(value, params.gain);
  }
  gpu::store_vectors(params.destination, vecs, values);
}

template <int Length>
void launch_hadamard_kernel(const Launcher& launcher, HadamardParams params) {
  const Shape2D thread_tiles{ceil_div(params.source.raw.rows, 2), params.source.raw.cols / Length};
  const std::size_t lanes = params.settings.size / Length;
  params.layout = ThreadLayout::along_rows(thread_tiles.cols, lanes);
  if (params.source.raw.is_column_major()) {
    const bool stays_in_columns = params.destination.raw.is_column_major();
    params.layout = {larger(stays_in_columns ? 0 : 2, ceil_log2(lanes)), 0, stays_in_columns};
  }
  launcher.launch(hadamard_kernel<Length>, params.layout.grid(launcher, thread_tiles), ThreadLayout::threads, params);
}

template <class In, class From, class Out, class To>
void launch_hadamard(const Launcher& launcher, HadamardDirection direction, MatrixView<In, From> source,
                     MatrixView<Out, To> destination, const HadamardOptions& options) {
  assert_output_type<Out>();
  const DeviceValues in = gpu::values_of(source);
  const DeviceValues out = gpu::values_of(destination);
  const HadamardSettings settings = check_hadamard(launcher.call, direction, in.raw, out.raw, options);
  if (source.empty()) return;
  const HadamardParams params{in, out, settings, settings.gain<float>(), {}};
  // In a row-major matrix, short thread vectors make a warp store whole cache lines. In a column-major matrix, long
  // vectors need fewer lanes per block, which leaves more lanes to go down the contiguous columns.
  if (!in.raw.is_column_major()) return gpu::launch_hadamard_kernel<8>(launcher, params);
  if (settings.size <= 32) return gpu::launch_hadamard_kernel<16>(launcher, params);
  gpu::launch_hadamard_kernel<32>(launcher, params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
