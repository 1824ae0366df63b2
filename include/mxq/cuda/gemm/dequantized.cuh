// GemmMethod::dequantized: cuBLASLt on 16-bit copies of the operands.
#pragma once

#include <cstddef>

#include "cost_model.hpp"
#include "cublaslt.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// cuBLASLt has only slow kernels unless N and K are multiples of this, so the copies are padded with zeros.
inline constexpr std::size_t blas_multiple = 8;

/// Returns the operand as a matrix of T in the shape `padded`, with aligned rows.
template <class T, class Operand>
RawMatrix stage_padded(GemmLauncher& launcher, const Operand& operand, Shape2D padded) {
  if constexpr (!AnyQuantized<Operand>) {
    const RawMatrix raw = detail::raw_matrix_of(operand);
    if (has_aligned_rows(raw) && raw.cols == padded.cols) return raw;
  }
  DeviceValues staged = launcher.take_values<T>(padded);
  const RawMatrix whole = staged.raw;
  if (launcher.is_dry_run) return whole;
  staged.raw = whole.part({0, 0, operand.rows(), operand.cols()});
  if constexpr (AnyQuantized<Operand>) {
    const auto zero = [&](const RawMatrix& part) {
      if (part.empty()) return;
      gpu::check(launcher.call, "padding an operand",
                 cudaMemset2DAsync(part.data, absolute(part.row_stride), 0, part.cols * sizeof(T), part.rows,
                                   launcher.stream.handle));
    };
    zero(whole.part({0, operand.cols(), operand.rows(), padded.cols - operand.cols()}));
    zero(whole.part({operand.rows(), 0, padded.rows - operand.rows(), padded.cols}));
    gpu::launch_dequantize(launcher.before_foreign_kernel(), operand, staged);
  } else {
    launch_align(launcher.before_foreign_kernel(), detail::raw_matrix_of(operand), staged.raw);
  }
  return whole;
}

template <class A, class B>
void run_dequantized(GemmLauncher& launcher, cublasLtHandle_t handle, GemmLayout layout, const A& a, const B& b,
                     const Epilogue& epilogue) {
  using T = typename ActivationType<A>::type;
  const cudaDataType type = blas_type(gpu::value_type_of<T>());
  const BlasOperand left{gpu::stage_padded<T>(launcher, a, Shape2D{a.rows(), round_up(a.cols(), blas_multiple)}), type};
  BlasOperand right{
      gpu::stage_padded<T>(launcher, b, Shape2D{round_up(b.rows(), blas_multiple), round_up(b.cols(), blas_multiple)}),
      type};
  right.is_k_major = layout == GemmLayout::nt;
  run_cublaslt(launcher, handle, left, right, epilogue);
}

/// The estimate for gemm_nt, without dequantizing or aligning the activations.
template <class T>
float dequantized_time(const char* call, const GemmShape& shape, unsigned code_bits, const Epilogue& epilogue) {
  const cudaDataType type = blas_type(gpu::value_type_of<T>());
  const BlasOperand left{staged_layout({shape.m, shape.k}, sizeof(T)), type};
  const BlasOperand right{staged_layout({round_up(shape.n, blas_multiple), shape.k}, sizeof(T)), type};
  return pass_time(shape.n * shape.k, static_cast<float>(code_bits) / 8 + sizeof(T)) +
         blas_time(shape, sizeof(T), is_direct(call, left, right, epilogue), count_sms(call));
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
