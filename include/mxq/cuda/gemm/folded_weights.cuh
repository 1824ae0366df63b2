// GemmMethod::fp8 for MX weights: a kernel folds them into the workspace, and cuBLASLt multiplies them.
//
// With thousands of rows that beats folding in registers, which repeats its work for each tile of tokens. The host
// cannot know whether a row's scales span too far for folding to be exact. So the fold kernel flags such rows, and the
// wgmma kernel runs last: it returns at once unless there is a flag, and otherwise computes the whole output again.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cublaslt.cuh"
#include "fused.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// gemm_nt of activations of type A, which must satisfy may_be_fp8, and weights in a format F that folds_to_rows.
template <class F, class A>
class FoldedWeightsGemm {
  /// Folding rounds some values in most rows of MXFP8, which needs Accumulation::fast.
  static constexpr bool is_exact = F::element_type::bits < 8;

 public:
  FoldedWeightsGemm(const char* call, const A& a, const DeviceQuantized& weights, const Epilogue& epilogue)
      : call_(call), a_(a), weights_(weights), epilogue_(epilogue) {}

  /// The estimated time, or `never`.
  [[nodiscard]] float time(cuda::Accumulation accumulation) const {
    const GemmShape shape{a_.rows(), weights_.elements.rows, a_.cols()};
    const Fp8Source source = gpu::fp8_source_of(call_, a_, accumulation);
    if (source == Fp8Source::none || shape.n % vector_bytes != 0 || shape.k % vector_bytes != 0 ||
        !hopper::can_take(detail::shape_of(a_), weights_))
      return never;
    if (is_exact ? !can_recompute() : accumulation != cuda::Accumulation::fast) return never;
    GemmLauncher dry_run = GemmLauncher::dry_run(call_);
    const Operands operands = stage(dry_run);
    if (!is_direct(call_, operands.left, operands.right, operands.epilogue)) return never;
    constexpr float fold_bytes = 1.5F * (1 + F::element_type::bits / 8.0F);  // It reaches 2/3 of the bandwidth.
    return (source == Fp8Source::in_place ? 0 : gpu::staging_time(a_, 1)) + (is_exact ? pass_time(0, 0) : 0) +
           pass_time(shape.n * shape.k, fold_bytes) + blas_time(shape, 1, true, count_sms(call_));
  }

  void run(GemmLauncher& launcher, cublasLtHandle_t handle) const {
    const Operands operands = stage(launcher);
    run_cublaslt(launcher, handle, operands.left, operands.right, operands.epilogue);
    if constexpr (is_exact) {
      if (launcher.is_dry_run) return;
      TiledGemm gemm = gpu::tiled_gemm<F>(weights_, epilogue_.bias, epilogue_.output, epilogue_.mode);
      set_fp8(gemm, Fp8Rows{operands.left.raw, operands.epilogue.left});
      gemm.flags = reinterpret_cast<const uint4*>(operands.flags);
      Candidate wgmma = recomputation();
      wgmma.plan.tail = {};  // A second launch would cost every call.
      hopper::launch(launcher, wgmma.kernels, wgmma.plan, gemm, hopper::sources_of(weights_));
    }
  }

 private:
  struct Operands {
    BlasOperand left, right;
    Epilogue epilogue;
    std::uint8_t* flags;
  };

  Operands stage(GemmLauncher& launcher) const {
    const Fp8Rows left = gpu::stage_fp8(launcher, a_);
    std::uint8_t* const flags = is_exact ? launcher.arena.take<std::uint8_t>(weights_.elements.rows) : nullptr;
    const Fp8Rows right =
        gpu::fold_into_workspace<F>(launcher, launcher.before_foreign_kernel(), weights_, a_.cols(), flags);
    return {BlasOperand{left.codes, CUDA_R_8F_E4M3}, BlasOperand{right.codes, CUDA_R_8F_E4M3},
            Epilogue{epilogue_.output, epilogue_.bias, epilogue_.mode, left.scales, right.scales}, flags};
  }

  [[nodiscard]] Candidate recomputation() const {
    return gpu::wgmma_candidate<F, E4M3>(
        call_, GemmProblem{OperandTraits{}, TokenDistribution{a_.rows()}, weights_.elements.rows, a_.cols()});
  }

  [[nodiscard]] bool can_recompute() const {
    return epilogue_.mode == Output::overwrite && has_aligned_rows(weights_.elements) && recomputation().time != never;
  }

  const char* call_;
  const A& a_;
  DeviceQuantized weights_;
  const Epilogue& epilogue_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
