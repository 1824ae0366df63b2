// The methods that decode the weights in registers: estimating their times, and running them.
#pragma once

#include <cstddef>
#include <optional>

#include "../method.hpp"
#include "fp8_activations.cuh"
#include "hopper/launch.cuh"
#include "mma_kernel.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// A method with its estimated time in microseconds, and what it needs to run.
struct Candidate {
  cuda::GemmMethod method = cuda::GemmMethod::dequantized;
  float time = never;
  hopper::WgmmaKernels kernels = {};
  hopper::LaunchPlan plan = {};

  void improve(const Candidate& other) noexcept {
    if (other.time < time) *this = other;
  }
};

/// The wgmma kernel for weights in format F and activations of type T.
template <class F, class T>
Candidate wgmma_candidate(const char* call, GemmProblem problem) {
  static_cast<OperandTraits&>(problem) = hopper::MainLoop<F, T>::traits;
  const hopper::WgmmaKernels kernels = hopper::kernels_for<F, T>();
  const std::optional<hopper::LaunchPlan> plan = hopper::find_plan(call, kernels, problem);
  if (!plan) return {};
  return {problem.activation_size == 1 ? cuda::GemmMethod::wgmma_fp8 : cuda::GemmMethod::wgmma, plan->microseconds,
          kernels, *plan};
}

/// The same for E4M3 activations. Folding rounds MXFP8 weights, so that needs Accumulation::fast.
template <class F>
Candidate wgmma_fp8_candidate(const char* call, const GemmProblem& problem,
                              [[maybe_unused]] cuda::Accumulation accumulation) {
  if constexpr (!is_mx_32<F> || !is_fp8<F>) {
    return gpu::wgmma_candidate<F, E4M3>(call, problem);
  } else {
    Candidate best = gpu::wgmma_candidate<F, hopper::E4M3ByBlocks>(call, problem);
    if constexpr (is_e4m3<F>) {
      if (accumulation == cuda::Accumulation::fast) best.improve(gpu::wgmma_candidate<F, E4M3>(call, problem));
    }
    return best;
  }
}

template <class F, class T>
Candidate mma_candidate(const char* call, GemmProblem problem) {
  if (!find_device()) return {cuda::GemmMethod::mma, 0.0F};
  static_cast<OperandTraits&>(problem) = hopper::MainLoop<F, T>::traits;
  const std::size_t sm_count = count_sms(call);
  const unsigned tile_m = mma_tile_m(problem.distribution);
  const std::size_t all = ceil_div(problem.rows, warp_tile_rows) * problem.distribution.likely_tiles(tile_m);
  const unsigned per_cta = mma_warp_tiles(problem.code_bits, tile_m, all, sm_count);
  return {cuda::GemmMethod::mma, mma_time(problem, tile_m, ceil_div(all, per_cta * sm_count) * per_cta)};
}

/// Whether the 16-bit kernels can read this operand in place.
template <class A>
bool is_in_place([[maybe_unused]] const A& a) {
  if constexpr (AnyQuantized<A>) {
    return false;
  } else {
    return has_aligned_rows(detail::raw_matrix_of(a));
  }
}

/// The time to write the activations to the workspace, in values of `size` bytes.
template <class A>
float staging_time(const A& a, float size) {
  return pass_time(a.rows() * a.cols(), size + (AnyQuantized<A> ? 1 : 2));
}

inline void set_fp8(TiledGemm& gemm, const Fp8Rows& activations) noexcept {
  gemm.activations = activations.codes;
  gemm.token_factors = activations.scales;
}

/// gemm_nt of activations of type A and weights in format F, which must satisfy has_fragments.
template <class F, class A>
class FusedGemm {
  using T = typename ActivationType<A>::type;
  static constexpr bool may_use_fp8 = may_be_fp8<A> && hopper::has_fp8_fragments<F>;

 public:
  FusedGemm(const char* call, const A& a, const DeviceQuantized& weights, cuda::Accumulation accumulation)
      : call_(call), a_(a), weights_(weights), accumulation_(accumulation) {}

  /// The fastest method, or one that takes `never`. Only if it `may_stage` does it copy an operand to the workspace.
  [[nodiscard]] Candidate fastest(bool may_stage) const {
    const Shape2D shape = detail::shape_of(a_);
    const GemmProblem problem{OperandTraits{}, TokenDistribution{shape.rows}, weights_.elements.rows, shape.cols};
    Candidate best;
    const auto consider = [&](Candidate candidate, float staging) {
      if (candidate.time == never || (staging != 0 && !may_stage)) return;
      candidate.time += staging;
      best.improve(candidate);
    };
    const float stage_values = gpu::staging_time(a_, sizeof(T));
    if (shape.rows <= max_mma_tokens && can_use_mma(staged_layout(shape, sizeof(T)), weights_)) {
      consider(gpu::mma_candidate<F, T>(call_, problem), mma_reads_in_place() ? 0 : stage_values);
    }
    if (!hopper::can_take(shape, weights_)) return best;
    const RawMatrix& codes = weights_.elements;
    const float stage_codes = has_aligned_rows(codes) ? 0 : pass_time(codes.rows * codes.cols, 2);
    consider(gpu::wgmma_candidate<F, T>(call_, problem), stage_codes + (gpu::is_in_place(a_) ? 0 : stage_values));
    if constexpr (may_use_fp8) {
      if (const Fp8Source source = gpu::fp8_source_of(call_, a_, accumulation_); source != Fp8Source::none) {
        consider(gpu::wgmma_fp8_candidate<F>(call_, problem, accumulation_),
                 stage_codes + (source == Fp8Source::in_place ? 0 : gpu::staging_time(a_, 1)));
      }
    }
    return best;
  }

  void run(GemmLauncher& launcher, const Candidate& choice, const Epilogue& epilogue) const {
    TiledGemm gemm = gpu::tiled_gemm<F>(weights_, epilogue.bias, epilogue.output, epilogue.mode);
    if (choice.method == cuda::GemmMethod::wgmma_fp8) {
      if constexpr (may_use_fp8) gpu::set_fp8(gemm, gpu::stage_fp8(launcher, a_));
    } else if (choice.method == cuda::GemmMethod::mma && mma_reads_in_place()) {
      if constexpr (!AnyQuantized<A>) gemm.activations = detail::raw_matrix_of(a_);
    } else {
      gemm.activations = launcher.stage_values<T>(a_);
    }
    if (choice.method == cuda::GemmMethod::mma) {
      if (!launcher.is_dry_run) gpu::launch_mma<F, T>(launcher, gemm, TokenDistribution{a_.rows()});
      return;
    }
    gemm.weights.elements = launcher.stage_rows(weights_.elements);
    if (launcher.is_dry_run) return;
    hopper::launch(launcher, choice.kernels, choice.plan, gemm, hopper::sources_of(gemm.weights));
  }

 private:
  /// Unlike TMA, the mma kernel takes rows that descend or repeat.
  [[nodiscard]] bool mma_reads_in_place() const {
    if constexpr (AnyQuantized<A>) {
      return false;
    } else {
      return can_use_mma(detail::raw_matrix_of(a_), weights_);
    }
  }

  const char* call_;
  const A& a_;
  DeviceQuantized weights_;
  cuda::Accumulation accumulation_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
