// The low-latency kernel for the few rows of a decode step, where the run time is the latency of a single thread. So
// each thread takes only one vector, and each CTA one row. A per-tensor or global scale needs no separate amax kernel,
// because every CTA reads all rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "amax_kernel.cuh"
#include "kernels.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr std::size_t few_rows = 16;

/// The number of lanes that share a scale, or 0 if the whole CTA does.
template <class F>
inline constexpr std::size_t few_row_lanes = F::block_cols == whole_axis ? 0 : lanes_per_block<F, Sink::matrix>;

template <class F>
inline constexpr bool has_few_row_kernel = (few_row_lanes<F> != 0 && !has_row_scales<F>) || is_per_tensor<F> ||
                                           (F::block_rows == 1 && F::block_cols == whole_axis && !has_global_scale<F>);

template <class F>
__global__ void __launch_bounds__(max_cta_threads)
    quantize_few_rows(const __grid_constant__ QuantizeParams params, Pdl pdl) {
  constexpr unsigned lanes = few_row_lanes<F>;
  const RawMatrix& source = params.source.raw;
  const auto vector_in = [&](std::size_t row) {
    return gpu::vector_at<vector_length>({row, threadIdx.x * vector_length}, {source.rows, source.cols},
                                         round_up(source.cols, F::padded_to));
  };
  const ThreadVector vecs[2] = {vector_in(blockIdx.x), {}};
  const Position block{is_per_tensor<F> ? 0 : blockIdx.x, lanes == 0 ? 0 : threadIdx.x / larger(lanes, 1U)};
  const bool finds_matrix_amax = (is_per_tensor<F> || has_global_scale<F>)&&params.matrix_amax != nullptr;
  Floats<vector_length> values[2];
  pdl.wait_and_trigger();
  gpu::load_vectors(params.source, vecs, values);
  const float own_amax = gpu::amax_of(values[0]);

  float wide_amax = own_amax;
  if (finds_matrix_amax && source.rows > 1) {
#pragma unroll 2
    for (std::size_t row = 0; row < source.rows; row += 2) {
      Floats<vector_length> others[2];
      gpu::load_vectors(params.source, {vector_in(row), vector_in(row + 1)}, others);
      wide_amax = larger_magnitude(wide_amax, larger_magnitude(gpu::amax_of(others[0]), gpu::amax_of(others[1])));
    }
  }
  if (lanes == 0 || finds_matrix_amax) wide_amax = cta_reduce_amax(wide_amax);

  const bool is_first = blockIdx.x == 0 && threadIdx.x == 0;
  const float global_scale = gpu::resolve_global_scale<F, Sink::matrix>(params, wide_amax, is_first);
  const float amax = lanes == 0 ? wide_amax : gpu::warp_reduce_amax<larger(lanes, 1U)>(own_amax);
  const auto scale = gpu::choose_scale<F, Sink::matrix>(params, block, amax, global_scale);
  if (is_per_tensor<F> ? is_first : lanes == 0 ? threadIdx.x == 0 : threadIdx.x % larger(lanes, 1U) == 0) {
    gpu::store_scale(params.matrix.scales, block, scale);
  }
  gpu::encode_and_store<F, Sink::matrix>(params, vecs, values, {scale, scale}, global_scale);
}

/// Launches the kernel if the matrix is small and aligned enough, and returns whether it did. The kernel only tests
/// params.matrix_amax for null, so no amax pass has to run first.
template <class F>
bool try_few_rows(const Launcher& launcher, const QuantizeParams& params) {
  const RawMatrix& source = params.source.raw;
  const Shape2D written = params.matrix.scales.written;
  const std::size_t vector_count = larger(ceil_div(round_up(source.cols, F::padded_to), vector_length),
                                          written.cols * larger<std::size_t>(few_row_lanes<F>, 1));
  if (source.empty() || source.rows > few_rows || vector_count > max_cta_threads ||
      params.source.access != Access::row_vectors || (few_row_lanes<F> == 0 && written.cols != 1)) {
    return false;
  }
  launcher.launch(quantize_few_rows<F>, static_cast<unsigned>(larger(source.rows, written.rows)),
                  static_cast<unsigned>(round_up(vector_count, warp_size)), params);
  return true;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
