// Choosing the kernels of a grouped GEMM. The host cannot see the routing, so it plans for an even one, and adds a
// second launch that sort_routes can give the tokens that do not suit the first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../gemm/fused.cuh"
#include "sort_routes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The arguments of a grouped GEMM, except for the left operand and the experts.
struct GroupedArguments {
  Routing routing;
  unsigned experts;
  RawValues bias;
  DeviceValues output;
  Output mode;
  cuda::Accumulation accumulation;
};

/// Describes the experts' codes as planes of one TMA tensor, whose plane stride is the largest power of two that
/// divides all distances between them. Returns nothing unless the wgmma kernel accepts every expert.
template <class Expert>
std::optional<hopper::WeightSources> sources_of(Shape2D activations, unsigned count, const Expert& expert) {
  std::uintptr_t lowest = UINTPTR_MAX, highest = 0, differing_bits = 0;
  bool has_ragged_scales = false;
  for (unsigned i = 0; i < count; ++i) {
    const DeviceQuantized weights = expert(i);
    if (!hopper::can_take(activations, weights) || !has_aligned_rows(weights.elements)) return {};
    const auto address = reinterpret_cast<std::uintptr_t>(weights.elements.data);
    lowest = smaller(lowest, address);
    highest = larger(highest, address);
    differing_bits |= (address ^ lowest) | (address ^ highest);
    has_ragged_scales |= hopper::are_ragged(weights.scales);
  }
  int bits = 4;
  while (bits < 32 && (differing_bits >> bits & 1) == 0) ++bits;
  const std::size_t last = (highest - lowest) >> bits;
  if (last >= std::size_t{1} << 31) return {};
  return hopper::WeightSources{{reinterpret_cast<std::uint8_t*>(lowest), bits, last + 1}, has_ragged_scales};
}

/// The kernels that multiply the routes of one call.
struct RoutePlan {
  Candidate narrow;
  Candidate wide;  ///< It takes `never` if there is only one launch.
  WideTiles wide_tiles = {};
  bool sorts = true;
  hopper::WeightSources sources = {};

  /// The general kernel takes the operands that no faster kernel accepts.
  [[nodiscard]] bool is_general() const noexcept { return narrow.time == never; }
};

/// A kernel, and the problem that it was planned for.
struct Planned {
  Candidate kernel;
  GemmProblem problem;

  [[nodiscard]] unsigned tile_m() const {
    return kernel.method == cuda::GemmMethod::mma ? mma_tile_m(problem.distribution) : kernel.plan.config.tile_m;
  }
  [[nodiscard]] std::size_t token_tiles() const { return problem.distribution.likely_tiles(tile_m()); }
  [[nodiscard]] float time_per_tile() const { return kernel.time / static_cast<float>(token_tiles()); }
};

/// Makes these the two launches of `plan`, unless a wide tile is slower than narrow tiles for the same tokens.
inline void pair_up(const Planned& narrow, const Planned& wide, RoutePlan& plan) {
  const hopper::LaunchPlan& launch = wide.kernel.plan;
  const auto weight_tiles = [&](const Planned& each) { return ceil_div(each.problem.rows, launch.config.tile_n()); };
  const std::size_t waves = ceil_div(wide.token_tiles() * weight_tiles(wide), launch.clusters);
  const float wave_time = wide.kernel.time / static_cast<float>(waves);
  const float per_wave = static_cast<float>(launch.clusters) / static_cast<float>(weight_tiles(narrow));
  const unsigned min_tokens =
      static_cast<unsigned>(wave_time / per_wave / narrow.time_per_tile()) * narrow.tile_m() + 1;
  if (min_tokens > wide.tile_m()) return;
  plan.narrow = narrow.kernel;
  plan.wide = wide.kernel;
  plan.wide_tiles = WideTiles{wide.tile_m(), min_tokens, narrow.time_per_tile(), per_wave, wave_time, TokenTileList{}};
}

/// Adds a second launch to a plan for the `even` routing, if that can save time. `wgmma` turns a problem into Planned.
template <class Wgmma>
void add_second_launch(const GemmProblem& even, const Routing& routing, const Wgmma& wgmma, RoutePlan& plan) {
  const Planned first{plan.narrow, even};
  const auto [routes, experts] = even.distribution;
  if (!hopper::is_wide(first.tile_m())) {
    // Wide tiles for popular experts. They are planned for the extreme, in which all tokens go to the same experts.
    const Planned wide = wgmma(GemmProblem{OperandTraits{}, TokenDistribution{routing.tokens()},
                                           even.rows * routing.top_k(), even.cols, hopper::min_wide_tile_m});
    const std::size_t narrow_tiles = routing.top_k() * ceil_div(routing.tokens(), first.tile_m());
    if (wide.kernel.time < first.time_per_tile() * static_cast<float>(narrow_tiles)) pair_up(first, wide, plan);
    return;
  }
  // Narrow tiles for the few tokens that an expert has beyond its last full tile. Expect them for half of the experts.
  constexpr unsigned rest = hopper::tile_m_choices[1];
  if (routes <= 2 * rest * experts) return;
  const Planned wide =
      wgmma(GemmProblem{OperandTraits{}, TokenDistribution{routes - rest * experts, experts}, even.rows, even.cols});
  const Planned narrow =
      wgmma(GemmProblem{OperandTraits{}, TokenDistribution{ceil_div(experts, 2), 0}, even.rows, even.cols, rest});
  const hopper::LaunchPlan& launch = wide.kernel.plan;
  if (wide.kernel.time + narrow.kernel.time < first.kernel.time && hopper::is_wide(wide.tile_m()) &&
      launch.config.split_k == 1 && launch.tail.clusters == 0)
    pair_up(narrow, wide, plan);
}

template <class F, class A, class Expert>
RoutePlan plan_routes([[maybe_unused]] const char* call, [[maybe_unused]] const A& a,
                      [[maybe_unused]] const Expert& expert, [[maybe_unused]] const GroupedArguments& grouped,
                      [[maybe_unused]] bool allows_fp8) {
  RoutePlan plan;
  if constexpr (has_fragments<F>) {
    using T = typename ActivationType<A>::type;
    const Routing& routing = grouped.routing;
    const Shape2D sorted{routing.routes(), a.cols()};
    if (sorted.cols == 0) return plan;
    const GemmProblem even{OperandTraits{}, TokenDistribution{sorted.rows, grouped.experts}, grouped.output.raw.cols,
                           sorted.cols};
    bool mma_applies = true;
    for (unsigned i = 0; i < grouped.experts; ++i)
      mma_applies &= can_use_mma(staged_layout(sorted, sizeof(T)), expert(i));
    if (mma_applies) plan.narrow = gpu::mma_candidate<F, T>(call, even);
    // Sorting costs more than it saves while routes seldom share an expert, and one token's routes hardly ever do.
    plan.sorts = !mma_applies || (routing.tokens() != 1 && sorted.rows * sorted.rows > 2 * grouped.experts);
    const auto sources = plan.sorts ? gpu::sources_of(sorted, grouped.experts, expert) : std::nullopt;
    if (!sources) return plan;
    plan.sources = *sources;

    // The mma kernel has a CTA for each tile that any routing could give, which costs too much with many tokens.
    if (!mma_applies || routing.tokens() > hopper::tile_m_choices[0]) {
      if (const Candidate wgmma = gpu::wgmma_candidate<F, T>(call, even); wgmma.time != never) plan.narrow = wgmma;
    }
    constexpr bool may_use_fp8 = may_be_fp8<A> && hopper::has_fp8_fragments<F>;
    if constexpr (may_use_fp8) {
      if (allows_fp8 && gpu::fp8_source_of(call, a, grouped.accumulation) != Fp8Source::none)
        plan.narrow.improve(gpu::wgmma_fp8_candidate<F>(call, even, grouped.accumulation));
    }
    [[maybe_unused]] const bool is_fp8 = plan.narrow.method == cuda::GemmMethod::wgmma_fp8;
    const auto wgmma = [&](const GemmProblem& problem) {
      if constexpr (may_use_fp8) {
        if (is_fp8) return Planned{gpu::wgmma_fp8_candidate<F>(call, problem, grouped.accumulation), problem};
      }
      return Planned{gpu::wgmma_candidate<F, T>(call, problem), problem};
    };
    if (!plan.is_general()) gpu::add_second_launch(even, routing, wgmma, plan);
  }
  return plan;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
