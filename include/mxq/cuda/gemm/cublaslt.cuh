// GEMM through cuBLASLt. Its matrices are column-major, so it computes the transpose of our output: its A is our right
// operand, and its B our left operand.
#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>

#include "../common/blas_status.hpp"
#include "launcher.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr std::size_t blas_workspace_size = std::size_t{32} << 20;  // What NVIDIA advises for Hopper.

inline cudaDataType blas_type(ValueType type) noexcept {
  return type == ValueType::float32 ? CUDA_R_32F : (type == ValueType::float16 ? CUDA_R_16F : CUDA_R_16BF);
}

struct BlasOperand {
  RawMatrix raw;
  cudaDataType type;
  bool has_blocks = false;
  const float* block_scales = nullptr;  ///< The scales of 128-column blocks, in the layout of stage_blocks().
  bool has_square_blocks = false;
  bool is_k_major = true;  ///< Whether K runs along the rows. Only the right operand of gemm_nn is not.
};

struct BlasGemm {
  BlasOperand left, right;
  Epilogue epilogue;
  DeviceValues result;  ///< Where cuBLASLt writes: the output, or a float matrix that the epilogue reads.
  bool needs_epilogue;
  void* workspace;
};

/// Whether cuBLASLt takes vectors and blocks of FP8 scales, which it does on Hopper from version 12.9 on. The library
/// that is loaded may be older than its header: PyTorch brings its own.
inline bool blas_has_scale_modes(const char* call) {
  return CUDART_VERSION >= 12090 && cublasLtGetVersion() >= 120900 && find_device() && compute_capability(call) == 90;
}

/// Whether cuBLASLt can apply the scales of FP8 operands itself: two scalars, or on Hopper two aligned vectors.
inline bool blas_can_scale(const char* call, const RowFactors& left, const RowFactors& right) {
  const auto all = [&](std::ptrdiff_t stride) {
    return left.stride == stride && right.stride == stride &&
           (reinterpret_cast<std::uintptr_t>(left.first.stored) |
            reinterpret_cast<std::uintptr_t>(right.first.stored)) %
                   vector_bytes ==
               0;
  };
  return all(0) || (all(1) && blas_has_scale_modes(call));
}

/// Calls cublasLtMatmul. The descriptors live on the stack, so nothing is allocated.
inline void call_cublaslt(const Launcher& launcher, cublasLtHandle_t handle, const BlasGemm& gemm) {
  const auto describing = [&](cublasStatus_t status) { gpu::check(launcher.call, "describing the GEMM", status); };
  cublasLtMatmulDescOpaque_t operation{};
  describing(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    describing(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.right.is_k_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  const Epilogue& epilogue = gemm.epilogue;
  if (!gemm.needs_epilogue && epilogue.bias.raw.data != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias.raw.data);
  }
  if (!gemm.needs_epilogue && epilogue.left.first.stored != nullptr) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, epilogue.right.first.stored);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, epilogue.left.first.stored);
#if CUDART_VERSION >= 12090
    if (epilogue.left.stride != 0) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
#endif
  }

#if CUDART_VERSION >= 12090
  if (gemm.left.has_blocks) {
    const auto mode_of = [](const BlasOperand& matrix) {
      return matrix.has_square_blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F
                                      : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    };
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.right.block_scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.left.block_scales);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode_of(gemm.right));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode_of(gemm.left));
  }
#endif

  const auto layout_of = [&](const BlasOperand& matrix) {
    const RawMatrix& raw = matrix.raw;
    const std::size_t pitch =
        raw.rows > 1 ? absolute(raw.row_stride) : round_up(raw.cols * raw.element_size, vector_bytes);
    cublasLtMatrixLayoutOpaque_t layout{};
    describing(cublasLtMatrixLayoutInit(&layout, matrix.type, raw.cols, raw.rows, as_signed(pitch / raw.element_size)));
    return layout;
  };
  auto a = layout_of(gemm.right);
  auto b = layout_of(gemm.left);
  auto d = layout_of({gemm.result.raw, blas_type(gemm.result.type)});

  cublasLtMatmulPreferenceOpaque_t preference{};
  describing(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    describing(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{blas_workspace_size});
  // Partial sums in the output's type would break the error bound.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, std::uint32_t{vector_bytes});
  }

  constexpr const char* choosing = "choosing a cuBLASLt kernel";
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  gpu::check(launcher.call, choosing,
             cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &d, &d, &preference, 1, &choice, &found));
  if (found == 0) gpu::fail_on_device(launcher.call, choosing, "there is none for these operands");

  const float alpha = 1.0F;
  const float beta = !gemm.needs_epilogue && epilogue.mode == Output::accumulate ? 1.0F : 0.0F;
  void* const result = gemm.result.raw.data;
  gpu::check(launcher.call, "running cuBLASLt",
             cublasLtMatmul(handle, &operation, &alpha, gemm.right.raw.data, &a, gemm.left.raw.data, &b, &beta, result,
                            &d, result, &d, &choice.algo, gemm.workspace, blas_workspace_size, launcher.stream.handle));
}

/// The shape of the result of cuBLASLt. It may be larger than the output, and the rest is dropped.
inline Shape2D result_shape(const BlasOperand& left, const BlasOperand& right) noexcept {
  return {left.raw.rows, right.is_k_major ? right.raw.rows : right.raw.cols};
}

/// Whether cuBLASLt can finish the output by itself.
inline bool is_direct(const char* call, const BlasOperand& left, const BlasOperand& right, const Epilogue& epilogue) {
  const DeviceValues& output = epilogue.output;
  const bool has_output_type =
      left.raw.element_size == 1 ? output.type != ValueType::float32 : blas_type(output.type) == left.type;
  // cuBLASLt may round its result to 16 bits before it adds the old output, which would round twice.
  const bool takes_output =
      output.type == ValueType::float32 || (epilogue.mode == Output::overwrite && has_output_type);
  const RawValues& bias = epilogue.bias;
  const bool takes_bias = bias.raw.data == nullptr || (bias.type == output.type && has_output_type &&
                                                       has_aligned_rows(bias.raw) && !left.has_blocks);
  const Shape2D shape = result_shape(left, right);
  return has_aligned_rows(output.raw) && shape.rows == output.raw.rows && shape.cols == output.raw.cols &&
         takes_output && takes_bias && blas_can_scale(call, epilogue.left, epilogue.right);
}

/// Runs cuBLASLt, directly into the output if it can, and otherwise into the workspace followed by the epilogue kernel.
inline void run_cublaslt(GemmLauncher& launcher, cublasLtHandle_t handle, const BlasOperand& left,
                         const BlasOperand& right, const Epilogue& epilogue) {
  const bool needs_epilogue = !is_direct(launcher.call, left, right, epilogue);
  const DeviceValues result = needs_epilogue ? launcher.take_values<float>(result_shape(left, right)) : epilogue.output;
  void* const workspace = launcher.arena.take<std::uint8_t>(blas_workspace_size);
  if (!launcher.is_dry_run) call_cublaslt(launcher, handle, {left, right, epilogue, result, needs_epilogue, workspace});
  if (needs_epilogue) launcher.run_epilogue(result, epilogue);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
