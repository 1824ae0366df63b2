// Checking the arguments of a GEMM, choosing its method, and running it.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../../core/validate.hpp"
#include "../method.hpp"
#include "dequantized.cuh"
#include "folded_weights.cuh"
#include "fp8.cuh"
#include "fused.cuh"
#include "options.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// What a method may use, from the most to the least.
enum class Resources { blas, workspace, none };

inline bool uses_blas(cuda::GemmMethod method) noexcept {
  return method == cuda::GemmMethod::fp8 || method == cuda::GemmMethod::dequantized;
}

/// The fastest of cuBLASLt's methods for gemm_nt. The format of `b` is a type.
template <class A, class B>
Candidate blas_candidate(const char* call, const A& a, const B& b, const Epilogue& epilogue,
                         [[maybe_unused]] cuda::Accumulation accumulation) {
  using T = typename ActivationType<A>::type;
  using F = format_of<B>;
  if (!find_device()) return {};
  Candidate best{
      cuda::GemmMethod::dequantized,
      (gpu::is_in_place(a) ? 0 : gpu::staging_time(a, sizeof(T))) +
          gpu::dequantized_time<T>(call, GemmShape{a.rows(), b.rows(), a.cols()}, F::element_type::bits, epilogue)};
  if constexpr (may_be_fp8<A> && folds_to_rows<F>) {
    const FoldedWeightsGemm<F, A> folded(call, a, gpu::quantized_of<fold_codes>(b), epilogue);
    best.improve(Candidate{cuda::GemmMethod::fp8, folded.time(accumulation)});
  } else if constexpr (AnyQuantized<A> && is_fp8<F>) {
    best.improve(Candidate{cuda::GemmMethod::fp8, detail::visit_format_of(call, a, [&](const auto& typed) {
                             return gpu::fp8_time(call, typed, b, epilogue);
                           })});
  }
  return best;
}

/// Chooses the method of gemm_nt, and runs it unless it is `dequantized`. The format of `b` is a type.
template <class A, class B>
cuda::GemmMethod try_without_dequantizing(GemmLauncher& launcher, const A& a, const B& b, const Epilogue& epilogue,
                                          [[maybe_unused]] const cuda::GemmOptions& options,
                                          [[maybe_unused]] Resources resources) {
  using F = format_of<B>;
  const Candidate blas = gpu::blas_candidate(launcher.call, a, b, epilogue, options.accumulation);
  if constexpr (has_fragments<F>) {
    const FusedGemm<F, A> fused(launcher.call, a, gpu::quantized_of<lane_codes>(b), options.accumulation);
    // A weight-only GEMM of few rows asks for no workspace if it can do without.
    const bool is_frugal = !AnyQuantized<A> && a.rows() <= max_mma_tokens;
    Candidate best = fused.fastest(resources != Resources::none && !is_frugal);
    const bool is_settled = is_frugal && best.time != never;
    if (is_frugal && !is_settled) best = fused.fastest(resources != Resources::none);
    if (best.time != never && (is_settled || resources != Resources::blas || best.time <= blas.time)) {
      fused.run(launcher, best, epilogue);
      return best.method;
    }
  }
  if (blas.method != cuda::GemmMethod::fp8) return blas.method;
  if constexpr (may_be_fp8<A> && folds_to_rows<F>) {
    FoldedWeightsGemm<F, A>(launcher.call, a, gpu::quantized_of<fold_codes>(b), epilogue).run(launcher, options.blas);
  } else if constexpr (AnyQuantized<A> && is_fp8<F>) {
    detail::visit_format_of(launcher.call, a,
                            [&](const auto& typed) { gpu::run_fp8(launcher, options.blas, typed, b, epilogue); });
  }
  return blas.method;
}

/// The arguments of gemm_nt or gemm_nn. The constructor checks all but the workspace and the handle.
template <GemmLayout Layout, class A, class B>
class GemmCall {
 public:
  struct Choice {
    cuda::GemmMethod method;
    std::size_t workspace_size;
    Resources resources;
  };

  template <class T, class Memory>
  GemmCall(const char* call, const A& a, const B& b, MatrixView<T, Memory> output, const cuda::GemmOptions& options)
      : call_(call), a_(a), b_(b), options_(options), epilogue_{gpu::values_of(output), RawValues{}, options.output} {
    assert_output_type<T>();
    check_gemm_shapes(call, Layout, detail::footprint_of(a), detail::footprint_of(b), epilogue_.output.raw);
    if (options.bias.empty()) return;
    epilogue_.bias = options.bias.values;
    const RawMatrix& bias = epilogue_.bias.raw;
    require_shape(call, "bias", bias.shape(), {1, output.cols()});
    require(bias.is_row_contiguous(), call, ": bias has stride ", bias.col_stride / as_signed(bias.element_size),
            ", expected 1");
    detail::check_input(call, "bias", footprint_of(bias), {"the output", epilogue_.output.raw});
  }

  /// The fastest method within `resources`, found by a dry run. If there is none, the result needs more.
  [[nodiscard]] Choice choose(Resources resources) const {
    GemmLauncher launcher = GemmLauncher::dry_run(call_);
    const cuda::GemmMethod method = launch(launcher, resources);
    return {method, launcher.arena.size(), resources};
  }

  /// The fastest method that the options have the workspace and the handle for, or else the fastest.
  [[nodiscard]] Choice choose() const {
    const auto is_possible = [&](const Choice& choice) {
      return choice.workspace_size <= options_.workspace.size &&
             (options_.blas != nullptr || !uses_blas(choice.method));
    };
    const Choice fastest = choose(Resources::blas);
    if (is_possible(fastest)) return fastest;
    for (const Resources resources : {Resources::workspace, Resources::none}) {
      if (const Choice choice = choose(resources); is_possible(choice)) return choice;
    }
    return fastest;
  }

  void run(cuda::Stream stream) const {
    const Choice choice = choose();
    if (choice.workspace_size != 0) {
      const Argument workspace = gpu::require_workspace(call_, options_.workspace, choice.workspace_size);
      detail::check_input(call_, "the left operand", detail::footprint_of(a_), workspace);
      detail::check_input(call_, "the right operand", detail::footprint_of(b_), workspace);
      detail::check_input(call_, "the output", footprint_of(epilogue_.output.raw), workspace);
      detail::check_input(call_, "bias", footprint_of(epilogue_.bias.raw), workspace);
    }
    detail::require(options_.blas != nullptr || !uses_blas(choice.method), call_,
                    ": blas is null, expected a cuBLASLt handle for these operands");
    GemmLauncher launcher = GemmLauncher::real_run(Launcher{call_, stream}, options_.workspace);
    launch(launcher, choice.resources);
  }

 private:
  cuda::GemmMethod launch(GemmLauncher& launcher, [[maybe_unused]] Resources resources) const {
    if (epilogue_.output.raw.empty()) return cuda::GemmMethod::none;
    if (a_.cols() == 0) {
      launcher.run_epilogue({}, epilogue_);
      return cuda::GemmMethod::none;
    }
    if constexpr (Layout == GemmLayout::nt) {
      const cuda::GemmMethod method = detail::visit_format_of(call_, b_, [&](const auto& typed) {
        return gpu::try_without_dequantizing(launcher, a_, typed, epilogue_, options_, resources);
      });
      if (method != cuda::GemmMethod::dequantized) return method;
    }
    gpu::run_dequantized(launcher, options_.blas, Layout, a_, b_, epilogue_);
    return cuda::GemmMethod::dequantized;
  }

  const char* call_;
  A a_;
  B b_;
  const cuda::GemmOptions& options_;
  Epilogue epilogue_;
};

template <GemmLayout Layout, class A, class B, class T, class Memory>
auto gemm_call(const char* call, const A& a, const B& b, MatrixView<T, Memory> output,
               const cuda::GemmOptions& options) {
  const auto left = gpu::device_operand(a);
  const auto right = gpu::device_operand(b);
  return GemmCall<Layout, std::remove_const_t<decltype(left)>, std::remove_const_t<decltype(right)>>(call, left, right,
                                                                                                     output, options);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
