// Products with quantized weights on a GPU.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../detail/arguments/validate.hpp"
#include "../options.hpp"
#include "blas.hpp"
#include "dequantize.cuh"
#include "detail/blas_gemm.cuh"
#include "detail/fused_gemm.cuh"
#include "view.hpp"

namespace mxq {
namespace cuda {

struct GemmOptions {
  /// One value per output column, as a contiguous [1, N] matrix; or empty.
  MatrixView<const float> bias = {};
  Output output = Output::overwrite;
  /// At least gemm_workspace_size() bytes.
  Workspace workspace = {};
  /// Needed whenever a workspace is: a BlasHandle, or one from cublasLtCreate.
  cublasLtHandle_t blas = nullptr;
};

}  // namespace cuda

namespace detail::inline MXQ_ABI::gpu {

template <class Operand>
auto device_operand(const Operand& operand) {
  gpu::assert_on_device<typename Operand::memory_type>();
  if constexpr (Quantized<Operand>) {
    return operand.view();
  } else {
    using T = typename Operand::value_type;
    static_assert(std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>,
                  "mxq: activations on a GPU must be __half or __nv_bfloat16");
    return MatrixView<const T, Device>(operand);
  }
}

/// A product is walked twice: once without running, to size its workspace before anything is queued.
struct Walk {
  Queue queue;
  cublasLtHandle_t blas;
  Arena arena;
  bool runs;

  void multiply(BlasOperand left, BlasOperand right, const Epilogue& epilogue) {
    const BlasProduct product = plan_blas(queue.call, arena, left, right, epilogue);
    if (runs) launch_blas(queue, blas, product);
  }

  /// The operand as values of type T that cuBLASLt can read, in the workspace if need be.
  template <class T, class Operand>
  BlasOperand stage(const Operand& operand) {
    const cudaDataType type = blas_type(gpu::value_type_of<T>());
    if constexpr (!Quantized<Operand>) {
      if (suits_blas(detail::grid_of(operand))) return {detail::grid_of(operand), type};
    }
    const DeviceValues staged = gpu::take_matrix<T>(arena, detail::shape_of(operand));
    if constexpr (Quantized<Operand>) {
      if (runs) gpu::launch_dequantize(queue, operand, staged);
    } else if (runs) {
      launch_finish(queue, gpu::values_of(operand), {staged, nullptr, Output::overwrite});
    }
    return {staged.grid, type};
  }
};

/// cuBLASLt's name for the elements of a matrix that it can multiply as they are; CUDA_R_16BF for all others.
template <class F, class E = typename F::element_type>
inline constexpr cudaDataType native_type = scales_whole_rows<F> && (std::is_same_v<E, E4M3> || std::is_same_v<E, E5M2>)
                                                ? (std::is_same_v<E, E4M3> ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2)
                                                : CUDA_R_16BF;

/// Multiplies two FP8 matrices on the FP8 tensor cores, if the card and cuBLASLt can.
template <class A, class B>
bool try_fp8(Walk& walk, const A& a, const B& b, Epilogue epilogue) {
  const BlasOperand left{detail::grid_of(a.elements()), native_type<format_of<A>>};
  const BlasOperand right{detail::grid_of(b.elements()), native_type<format_of<B>>};
  if (left.type == CUDA_R_16BF || right.type == CUDA_R_16BF ||
      (left.type == CUDA_R_8F_E5M2 && right.type == CUDA_R_8F_E5M2) || !suits_blas(left.grid) ||
      !suits_blas(right.grid) || a.cols() % blas_alignment != 0 || b.rows() % blas_alignment != 0 ||
      card_capability(walk.queue.call) < 89) {
    return false;
  }
  epilogue.left = gpu::row_factors<format_of<A>>(gpu::matrix_of<lane_codes>(a));
  epilogue.right = gpu::row_factors<format_of<B>>(gpu::matrix_of<lane_codes>(b));
  walk.multiply(left, right, epilogue);
  return true;
}

template <class A, class B>
bool try_fused(const Walk& walk, const A& a, const B& b, Epilogue epilogue) {
  if constexpr (has_fragments<format_of<B>>) {
    const DeviceMatrix weights = gpu::matrix_of<lane_codes>(b);
    if (!can_fuse(detail::grid_of(a), weights)) return false;
    epilogue.right = gpu::row_factors<format_of<B>>(weights);
    if (walk.runs) {
      gpu::launch_fused<format_of<B>, typename A::value_type>(walk.queue, {detail::grid_of(a), weights, epilogue});
    }
  }
  return has_fragments<format_of<B>>;
}

template <class A, class B>
void walk_product(Walk& walk, const A& a, const B& b, const Epilogue& epilogue) {
  if (epilogue.output.grid.empty()) return;
  if (a.cols() == 0) {
    if (walk.runs) launch_finish(walk.queue, {}, epilogue);
  } else if constexpr (Quantized<A>) {
    if (gpu::try_fp8(walk, a, b, epilogue)) return;
    const BlasOperand left = walk.stage<BFloat16>(a);
    walk.multiply(left, walk.stage<BFloat16>(b), epilogue);
  } else {
    if (gpu::try_fused(walk, a, b, epilogue)) return;
    const BlasOperand left = walk.stage<typename A::value_type>(a);
    walk.multiply(left, walk.stage<typename A::value_type>(b), epilogue);
  }
}

inline Epilogue epilogue_of(const DeviceValues& output, const cuda::GemmOptions& options) noexcept {
  return {output, options.bias.empty() ? nullptr : options.bias.data(), options.output};
}

/// Checks all but the workspace and the handle, and returns the workspace's size.
template <class A, class B, class T, class Memory>
std::size_t measure_product(const char* call, const A& a, const B& b, MatrixView<T, Memory> output,
                            const cuda::GemmOptions& options) {
  const DeviceValues values = gpu::values_of(output);
  assert_output_type<T>();
  check_product_shapes(call, Product::nt, detail::footprint_of(a), detail::footprint_of(b), values.grid);
  if (!options.bias.empty()) {
    require_shape(call, "bias", detail::shape_of(options.bias), {1, output.cols()});
    require(detail::grid_of(options.bias).has_runs(), call, ": bias has stride ", options.bias.col_stride(),
            ", expected 1");
    detail::check_input(call, "bias", detail::footprint_of(options.bias), {"the output", values.grid});
  }
  Walk walk{{call, nullptr}, nullptr, Arena(), false};
  gpu::walk_product(walk, a, b, epilogue_of(values, options));
  return walk.arena.size();
}

}  // namespace detail::inline MXQ_ABI::gpu

namespace cuda::inline MXQ_ABI {

/// The workspace that gemm_nt needs for these arguments. It is 0 where the weights are dequantized in registers.
template <class A, Quantized B, class T, class Memory>
[[nodiscard]] std::size_t gemm_workspace_size(const A& a, const B& b, mxq::MatrixView<T, Memory> output,
                                              const GemmOptions& options = {}) {
  return detail::gpu::measure_product("cuda::gemm_workspace_size", detail::gpu::device_operand(a),
                                      detail::gpu::device_operand(b), output, options);
}

/// output[M, N] = a[M, K] * transpose(b[N, K]). `a` is a view of half or bfloat16 values, or quantized like `b`.
/// docs/cuda.md gives the error bound and the range in which it holds.
/// Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA or cuBLASLt fails.
template <class A, Quantized B, class T, class Memory>
void gemm_nt(const A& a, const B& b, mxq::MatrixView<T, Memory> output, const GemmOptions& options = {},
             cudaStream_t stream = nullptr) {
  namespace gpu = detail::gpu;
  constexpr const char* call = "cuda::gemm_nt";
  const auto left = gpu::device_operand(a);
  const auto right = gpu::device_operand(b);
  if (const std::size_t size = gpu::measure_product(call, left, right, output, options); size != 0) {
    const detail::Argument workspace = gpu::require_workspace(call, options.workspace, size);
    detail::check_input(call, "the left operand", detail::footprint_of(left), workspace);
    detail::check_input(call, "the right operand", detail::footprint_of(right), workspace);
    detail::check_input(call, "the output", detail::footprint_of(output), workspace);
    detail::check_input(call, "bias", detail::footprint_of(options.bias), workspace);
    detail::require(options.blas != nullptr, call, ": blas is null, expected a cuBLASLt handle for these operands");
  }
  gpu::Walk walk{{call, stream}, options.blas, gpu::Arena(options.workspace.data), true};
  gpu::walk_product(walk, left, right, gpu::epilogue_of(gpu::values_of(output), options));
}

}  // namespace cuda::inline MXQ_ABI
}  // namespace mxq
