// GEMM of two FP8 matrices on the FP8 tensor cores, through cuBLASLt.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cost_model.hpp"
#include "cublaslt.cuh"
#include "fp8_formats.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr std::size_t fp8_block = 128;

/// DeepSeek's blocks: 1 x 128 or 128 x 128, with float scales.
template <class F>
inline constexpr bool has_fp8_blocks = has_float_scales<F> && (F::block_cols == fp8_block) &&
                                       (F::block_rows == 1 || F::block_rows == fp8_block);

template <class A, class B>
inline constexpr bool are_fp8_pair = is_fp8<A>&& is_fp8<B> && (is_e4m3<A> || is_e4m3<B>);

template <class A, class B>
inline constexpr bool multiply_by_rows = are_fp8_pair<A, B>&& scales_whole_rows<A>&& scales_whole_rows<B>;

template <class A, class B>
inline constexpr bool multiply_by_blocks = are_fp8_pair<A, B>&& has_fp8_blocks<A>&& has_fp8_blocks<B> &&
                                           (A::block_rows == 1 || B::block_rows == 1);

template <class Q>
BlasOperand fp8_operand(const Q& matrix) {
  using F = format_of<Q>;
  return {detail::raw_matrix_of(matrix.elements()), is_e4m3<F> ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2, has_fp8_blocks<F>};
}

struct CopyScalesParams {
  RawMatrix from, to;
};

inline constexpr unsigned copy_threads = 128;

/// Each thread copies a single scale, for the lowest latency: the GEMM waits for this kernel.
template <class Scale>
__global__ void copy_scales(const __grid_constant__ CopyScalesParams params, Pdl pdl) {
  const std::size_t row = outer_cta();
  const std::size_t col = std::size_t{blockIdx.x} * copy_threads + threadIdx.x;
  const Scale* const from = gpu::keep_in_register(gpu::address<Scale>(params.from, row, col));
  Scale* const to = gpu::keep_in_register(gpu::address<Scale>(params.to, row, col));
  pdl.wait_and_trigger();
  if (row < params.from.rows && col < params.from.cols) *to = *from;
}

/// Prepares a block-scaled operand for cuBLASLt, which wants a multiple of four rows, column-major scales for 1 x 128
/// blocks, and row-major scales for 128 x 128 blocks, with the leading dimension padded to a multiple of four. Codes or
/// scales in any other layout are copied to the workspace. The padding affects no output.
template <class Q>
BlasOperand stage_blocks(GemmLauncher& launcher, const Q& matrix) {
  BlasOperand operand = gpu::fp8_operand(matrix);
  if (const RawMatrix codes = operand.raw; codes.rows % 4 != 0) {
    operand.raw = launcher.take_matrix({round_up(codes.rows, 4), codes.cols}, 1);
    if (!launcher.is_dry_run) {
      gpu::check(launcher.call, "padding an operand",
                 cudaMemcpy2DAsync(operand.raw.data, absolute(operand.raw.row_stride), codes.data,
                                   larger(absolute(codes.row_stride), codes.cols), codes.cols, codes.rows,
                                   cudaMemcpyDeviceToDevice, launcher.stream.handle));
    }
  }
  operand.has_square_blocks = format_of<Q>::block_rows != 1;
  DeviceValues lines = gpu::values_of(operand.has_square_blocks ? matrix.scales() : matrix.scales().transposed());
  const std::size_t line_bytes = lines.raw.cols * sizeof(float);
  if (!has_aligned_rows(lines.raw) || line_bytes % vector_bytes != 0 || lines.raw.row_stride != as_signed(line_bytes)) {
    const DeviceValues staged = launcher.take_values<float>(lines.raw.shape());
    const RawMatrix& raw = lines.raw;
    if (!launcher.is_dry_run) {
      launcher.before_foreign_kernel().launch(copy_scales<float>,
                                              launcher.grid(ceil_div(raw.cols, copy_threads), raw.rows), copy_threads,
                                              CopyScalesParams{raw, staged.raw});
    }
    lines = staged;
  }
  operand.block_scales = reinterpret_cast<const float*>(lines.raw.data);
  return operand;
}

template <class A, class B>
Epilogue with_row_scales(Epilogue epilogue, const A& a, const B& b) {
  epilogue.left = gpu::row_factors<format_of<A>>(gpu::quantized_of<1>(a));
  epilogue.right = gpu::row_factors<format_of<B>>(gpu::quantized_of<1>(b));
  return epilogue;
}

/// Returns the estimated time, or `never` unless the GPU and cuBLASLt support these operands.
template <class A, class B>
float fp8_time([[maybe_unused]] const char* call, [[maybe_unused]] const A& a, [[maybe_unused]] const B& b,
               [[maybe_unused]] const Epilogue& epilogue) {
  constexpr bool by_rows = multiply_by_rows<format_of<A>, format_of<B>>;
  if constexpr (by_rows || multiply_by_blocks<format_of<A>, format_of<B>>) {
    BlasOperand left = gpu::fp8_operand(a);
    const BlasOperand right = gpu::fp8_operand(b);
    if (!has_aligned_rows(left.raw) || !has_aligned_rows(right.raw) || a.cols() % vector_bytes != 0 ||
        b.rows() % vector_bytes != 0 || !(by_rows ? compute_capability(call) >= 89 : blas_has_scale_modes(call))) {
      return never;
    }
    if (!by_rows) left.raw.rows = round_up(left.raw.rows, 4);
    return (by_rows ? 0 : pass_time(0, 0)) +
           blas_time({a.rows(), b.rows(), a.cols()}, 1,
                     is_direct(call, left, right, gpu::with_row_scales(epilogue, a, b)), count_sms(call));
  } else {
    return never;
  }
}

/// For operands whose fp8_time() is finite.
template <class A, class B>
void run_fp8([[maybe_unused]] GemmLauncher& launcher, [[maybe_unused]] cublasLtHandle_t handle,
             [[maybe_unused]] const A& a, [[maybe_unused]] const B& b, [[maybe_unused]] const Epilogue& epilogue) {
  if constexpr (multiply_by_rows<format_of<A>, format_of<B>>) {
    run_cublaslt(launcher, handle, gpu::fp8_operand(a), gpu::fp8_operand(b), gpu::with_row_scales(epilogue, a, b));
  } else if constexpr (multiply_by_blocks<format_of<A>, format_of<B>>) {
    const BlasOperand left = gpu::stage_blocks(launcher, a);
    run_cublaslt(launcher, handle, left, gpu::stage_blocks(launcher, b), epilogue);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
