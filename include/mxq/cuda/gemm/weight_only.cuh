// Choosing the method of a weight-only GEMM: the mma kernel, the wgmma kernel, or dequantizing once for cuBLASLt.
#pragma once

#include <cstddef>
#include <optional>

#include "../method.hpp"
#include "hopper/launch.cuh"
#include "launcher.cuh"
#include "mma_kernel.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <class F>
GemmProblem problem_of(const TiledGemm& gemm, const TokenDistribution& distribution) noexcept {
  using E = typename F::element_type;
  const float scaling = scales_whole_rows<F> ? 0 : 16.0F / hopper::entry_cols<F>;
  const float decoding = E::bits == 4 ? 5 : E::bits == 6 ? 7 : 6;
  return {E::bits,      hopper::scale_words<F>, decoding + scaling,
          distribution, gemm.output.raw.cols,   gemm.activations.cols};
}

/// Whether to use the wgmma kernel with `plan`. The estimates are accurate to several percent, so wgmma must be
/// predicted to beat the simpler method by 5%.
inline bool prefers_wgmma(const char* call, const hopper::LaunchPlan& plan, const GemmProblem& problem,
                          bool mma_applies, bool may_use_workspace) {
  constexpr float margin = 1.05F;
  const float time = margin * plan.microseconds;
  const std::size_t sm_count = count_sms(call);
  if (const unsigned tile_m = mma_tile_m(problem.distribution); mma_applies && tile_m <= 32) {
    const std::size_t total_warp_tiles = ceil_div(problem.rows, warp_tile_rows);
    // These mma CTAs are too large to share an SM, so they keep up only if a single wave just fills the GPU.
    if (problem.code_bits == 8 && tile_m == 16 && (total_warp_tiles > sm_count || total_warp_tiles < sm_count * 7 / 8))
      return true;
    const unsigned warp_tiles = mma_warp_tiles(problem.code_bits, tile_m, total_warp_tiles, sm_count);
    return time < mma_time(problem, tile_m, ceil_div(total_warp_tiles, warp_tiles * sm_count) * warp_tiles);
  }
  return !may_use_workspace || problem.distribution.tokens <= max_mma_tokens ||
         time < dequantized_time(problem, sm_count);
}

/// Runs the mma or wgmma kernel and returns its method, or runs nothing and returns GemmMethod::dequantized. Without
/// `may_use_workspace`, it returns the latter only if neither kernel accepts the operands.
template <class F, class T>
cuda::GemmMethod try_weight_only(const GemmLauncher& launcher, const RawMatrix& activations,
                                 const DeviceQuantized& weights, const Epilogue& epilogue, bool may_use_workspace) {
  const TiledGemm gemm{activations,
                       weights,
                       gpu::row_factors<F>(weights),
                       epilogue_gain<F>,
                       detail::raw_matrix_of(epilogue.bias, 1, weights.elements.rows, 0),
                       epilogue.output,
                       epilogue.mode};
  const GemmProblem problem = gpu::problem_of<F>(gemm, TokenDistribution{activations.rows});
  const bool mma_applies = activations.rows <= max_mma_tokens && can_use_mma(activations, weights);
  const hopper::WgmmaKernels kernels = hopper::kernels_for<F, T>();
  const auto plan =
      hopper::can_take(activations, weights) ? hopper::find_plan(launcher.call, kernels, problem) : std::nullopt;
  if (plan && prefers_wgmma(launcher.call, *plan, problem, mma_applies, may_use_workspace)) {
    if (!launcher.is_dry_run) hopper::launch(launcher, kernels, *plan, gemm, hopper::TmaPlanes{weights.elements.data});
    return cuda::GemmMethod::wgmma;
  }
  if (!mma_applies) return cuda::GemmMethod::dequantized;
  if (!launcher.is_dry_run) gpu::launch_mma<F, T>(launcher, gemm, problem.distribution);
  return cuda::GemmMethod::mma;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
