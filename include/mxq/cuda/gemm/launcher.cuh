// The host side that all GEMM methods share: their operands, and the launcher that sizes and fills the workspace.
//
// A GEMM may need several kernels and temporary buffers, and which ones depends on the formats, the alignment and the
// GPU. A separate formula for the workspace size would have to repeat all those decisions. Instead, the same code runs
// twice. In the dry run, allocations only add up their sizes and nothing is launched. That gives the method and the
// workspace size, so misuse can be refused before anything is queued. The real run then makes the same decisions with
// the caller's workspace. Therefore no decision may depend on `is_dry_run` or on the workspace's address.
//
// For example, aligned bfloat16 [4096, 1024] activations times [512, 1024] weights by the method `dequantized`:
//
//   step                      dry run            real run
//   staging `a`               nothing            nothing: cuBLASLt reads `a` in place
//   staging `b`               adds 1 MiB         launches dequantize_kernel into the first 1 MiB
//   run_cublaslt              adds 32 MiB        calls cuBLASLt with the next 32 MiB as its workspace
//
// So gemm_workspace_size() is 33 MiB, plus 256 bytes for aligning the caller's pointer.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../common/workspace.hpp"
#include "../quantize/dequantize_kernel.cuh"
#include "align_kernel.cuh"
#include "epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// Returns the read-only view of a GEMM operand: a quantized matrix, or 16-bit activations.
template <class Operand>
auto device_operand(const Operand& operand) {
  gpu::assert_on_device<typename Operand::memory_type>();
  if constexpr (AnyQuantized<Operand>) {
    return operand.view();
  } else {
    using T = typename Operand::value_type;
    static_assert(std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>,
                  "mxq: activations on a GPU must be __half or __nv_bfloat16");
    return MatrixView<const T, Device>(operand);
  }
}

/// Whether the rows are contiguous, ascending and 16-byte aligned. cuBLASLt and TMA can read such a matrix in place.
inline bool has_aligned_rows(const RawMatrix& raw) noexcept {
  constexpr std::ptrdiff_t max_stride = std::ptrdiff_t{1} << 38;
  return is_aligned(raw, vector_bytes) &&
         (raw.rows <= 1 || (raw.row_stride >= as_signed(raw.cols * raw.element_size) && raw.row_stride < max_stride));
}

/// The layout that take_matrix() gives a matrix, without an address.
inline RawMatrix staged_layout(Shape2D shape, std::size_t element_size) noexcept {
  return {nullptr,
          shape.rows,
          shape.cols,
          as_signed(round_up(shape.cols * element_size, vector_bytes)),
          as_signed(element_size),
          element_size};
}

/// A Launcher with a workspace. In a dry run, the addresses from `arena` are not valid and callers must not launch.
struct GemmLauncher : Launcher {
  Arena arena;
  bool is_dry_run;

  static GemmLauncher dry_run(const char* call) noexcept { return {{call, nullptr}, Arena(), true}; }

  static GemmLauncher real_run(const Launcher& launcher, cuda::Workspace workspace) noexcept {
    return {launcher, Arena(workspace.data), false};
  }

  /// Allocates a matrix with aligned rows in the workspace.
  RawMatrix take_matrix(Shape2D shape, std::size_t element_size) {
    RawMatrix raw = staged_layout(shape, element_size);
    raw.data = arena.take<std::uint8_t>(shape.rows * absolute(raw.row_stride));
    return raw;
  }

  template <class T>
  DeviceValues take_values(Shape2D shape) {
    return {{take_matrix(shape, sizeof(T)), gpu::value_type_of<T>()}, Access::row_vectors};
  }

  /// Passes `source` through `epilogue`, in a kernel of its own.
  void run_epilogue(const DeviceValues& source, const Epilogue& epilogue) const {
    if (!is_dry_run && !epilogue.output.raw.empty()) launch_epilogue(*this, source, epilogue);
  }

  /// Returns `raw` with aligned rows, for one of mxq's kernels. If necessary, that is a copy in the workspace.
  RawMatrix stage_rows(const RawMatrix& raw) {
    if (has_aligned_rows(raw)) return raw;
    const RawMatrix staged = take_matrix(raw.shape(), raw.element_size);
    if (!is_dry_run) launch_align(before_own_kernel(), raw, staged);
    return staged;
  }

  /// The same for the values of an operand, which are dequantized to T if it is quantized.
  template <class T, class Operand>
  RawMatrix stage_values(const Operand& operand) {
    if constexpr (AnyQuantized<Operand>) {
      const DeviceValues staged = take_values<T>(detail::shape_of(operand));
      if (!is_dry_run) gpu::launch_dequantize(before_own_kernel(), operand, staged);
      return staged.raw;
    } else {
      return stage_rows(detail::raw_matrix_of(operand));
    }
  }
};

/// The 16-bit type that the tensor cores multiply in, for a left operand of type A.
template <class A>
struct ActivationType : std::type_identity<std::remove_const_t<typename A::value_type>> {};

template <AnyQuantized A>
struct ActivationType<A> : std::type_identity<BFloat16> {};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
