// The kernel sequence of a grouped GEMM: sort the routes by expert, multiply for all experts in one launch, and add up
// each token's routes. A route is a (token, expert) pair.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../gemm/fused.cuh"
#include "general_kernel.cuh"
#include "reduce_routes.cuh"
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

/// The kernels that multiply the routes of one call. The method `dequantized` stands for the general kernel.
struct RoutePlan {
  Candidate narrow;  ///< For an even routing.
  Candidate wide;    ///< For experts with many tokens. It takes `never` if there is no second launch.
  bool sorts = true;
  hopper::WeightSources sources = {};
};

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

    // The wide tiles are planned for the extreme, in which all tokens go to the same experts.
    GemmProblem skewed = even;
    skewed.distribution = TokenDistribution{routing.tokens()};
    skewed.rows *= routing.top_k();
    skewed.wants_wide_tiles = true;
    // The mma kernel has a CTA for each tile that any routing could give, which costs too much with many tokens.
    if (!mma_applies || routing.tokens() > hopper::tile_m_choices[0]) {
      if (const Candidate wgmma = gpu::wgmma_candidate<F, T>(call, even); wgmma.time != never) plan.narrow = wgmma;
    }
    if constexpr (may_be_fp8<A> && hopper::has_fp8_fragments<F>) {
      if (allows_fp8 && gpu::fp8_source_of(call, a, grouped.accumulation) != Fp8Source::none) {
        plan.narrow.improve(gpu::wgmma_fp8_candidate<F>(call, even, grouped.accumulation));
        if (plan.narrow.method == cuda::GemmMethod::wgmma_fp8)
          plan.wide = gpu::wgmma_fp8_candidate<F>(call, skewed, grouped.accumulation);
      }
    }
    if (plan.narrow.method != cuda::GemmMethod::wgmma_fp8) plan.wide = gpu::wgmma_candidate<F, T>(call, skewed);
  }
  return plan;
}

/// Returns no wide tiles if no routing without repeated experts could gain from them.
inline WideTiles wide_tiles_for(const RoutePlan& plan, unsigned narrow_tile_m, const GroupedArguments& grouped) {
  if (plan.wide.time == never || plan.narrow.time == never || hopper::is_wide(narrow_tile_m)) return {};
  const Routing& routing = grouped.routing;
  const hopper::LaunchPlan& wide = plan.wide.plan;
  const std::size_t weight_tiles = ceil_div(grouped.output.raw.cols, wide.config.tile_n());
  const std::size_t skewed_tiles = ceil_div(routing.tokens(), wide.config.tile_m) *
                                   ceil_div(routing.top_k() * grouped.output.raw.cols, wide.config.tile_n());
  const std::size_t even_tiles = TokenDistribution{routing.routes(), grouped.experts}.likely_tiles(narrow_tile_m);
  const float narrow_time = plan.narrow.time / static_cast<float>(even_tiles);
  const float wave_time = plan.wide.time / static_cast<float>(ceil_div(skewed_tiles, wide.clusters));
  const float per_wave = static_cast<float>(wide.clusters) / static_cast<float>(weight_tiles);
  const unsigned min_tokens = static_cast<unsigned>(wave_time / per_wave / narrow_time) * narrow_tile_m + 1;
  const std::size_t skewed_narweight_tiles = routing.top_k() * ceil_div(routing.tokens(), narrow_tile_m);
  if (min_tokens > wide.config.tile_m || plan.wide.time >= narrow_time * static_cast<float>(skewed_narweight_tiles))
    return {};
  return {wide.config.tile_m, min_tokens, narrow_time, per_wave, wave_time, {}};
}

/// Multiplies the routes of `gemm`, whose activations are not sorted yet. The workspace is the same for any plan.
template <class F, class T>
void launch_routes(GemmLauncher& launcher, const Launcher& last, TiledGemm gemm, const RoutePlan& plan,
                   const GroupedArguments& grouped, const DeviceValues& zeroed) {
  const TokenDistribution distribution{grouped.routing.routes(), grouped.experts};
  const bool is_fp8 = gemm.activations.element_size == 1;
  OutputRow* const output_rows = launcher.arena.take<OutputRow>(distribution.tokens);
  const auto take_list = [&](unsigned tile_m) {
    return TokenTileList{launcher.arena.take<unsigned>(1),
                         launcher.arena.take<TokenTile>(distribution.most_tiles(tile_m)), output_rows};
  };
  SortParams sort{gemm.routing,
                  gemm.activations,
                  launcher.take_matrix({distribution.tokens, gemm.activations.cols}, gemm.activations.element_size),
                  gemm.token_factors,
                  is_fp8 ? launcher.arena.take<float>(distribution.tokens) : nullptr,
                  zeroed,
                  take_list(min_mma_tile_m)};
  const TokenTileList wide_list = take_list(hopper::min_wide_tile_m);
  if (launcher.is_dry_run) return;

  const cuda::GemmMethod method = plan.narrow.method;
  if constexpr (has_fragments<F>) {
    if (!plan.sorts) return gpu::launch_mma<F, T>(last, gemm, TokenDistribution{distribution.tokens, 0});
  }
  sort.tile_m = method == cuda::GemmMethod::dequantized ? general_tile_m
                : method == cuda::GemmMethod::mma       ? mma_tile_m(distribution)
                                                        : plan.narrow.plan.config.tile_m;
  sort.wide = wide_tiles_for(plan, sort.tile_m, grouped);
  sort.wide.list = wide_list;
  launch_sort(launcher, sort);
  gemm.activations = sort.sorted;
  if (is_fp8) gemm.token_factors = RowFactors{DeviceScalar{sort.sorted_scales, 0.0F}, 1};
  if (sort.wide.tile_m != 0) {
    gemm.list = wide_list;
    hopper::launch(launcher.before_own_kernel(), plan.wide.kernels, plan.wide.plan, gemm, plan.sources);
  }
  gemm.list = sort.list;
  if (method == cuda::GemmMethod::dequantized) {
    gpu::launch_general<F, T>(last, gemm, distribution.most_tiles(general_tile_m));
  } else if (method != cuda::GemmMethod::mma) {
    hopper::launch(last, plan.narrow.kernels, plan.narrow.plan, gemm, plan.sources);
  } else if constexpr (has_fragments<F>) {
    gpu::launch_mma<F, T>(last, gemm, distribution);
  }
}

/// Allocates the workspace and, unless this is a dry run, launches all kernels. `expert(i)` returns expert i as a
/// DeviceQuantized of format F.
template <class F, class A, class Expert>
void launch_grouped_gemm(GemmLauncher& launcher, const A& a, const Expert& expert, const GroupedArguments& grouped,
                         bool allows_fp8) {
  using T = typename ActivationType<A>::type;
  const DeviceValues& output = grouped.output;
  if (output.raw.empty()) return;
  const std::size_t routes = grouped.routing.routes();
  // reduce_routes also runs for route weights, because it recomputes results that overflowed before weighting.
  const bool reduces_routes =
      output.raw.rows != routes || grouped.routing.weights.data != nullptr || grouped.experts == 0;
  const DeviceValues route_outputs = reduces_routes ? launcher.take_values<float>({routes, output.raw.cols}) : output;
  TiledGemm gemm = gpu::tiled_gemm<F>(grouped.experts != 0 ? expert(0) : DeviceQuantized{}, grouped.bias, route_outputs,
                                      reduces_routes ? Output::overwrite : grouped.mode);
  const auto pointers = [&](unsigned i) { return gpu::pointers_of<F>(expert(i)); };
  gemm.routing = DeviceRouting{grouped.routing, gpu::upload_expert_pointers(launcher, grouped.experts, pointers)};
  if (routes != 0 && grouped.experts != 0) {
    const RoutePlan plan = gpu::plan_routes<F>(launcher.call, a, expert, grouped, allows_fp8);
    if (plan.narrow.method != cuda::GemmMethod::wgmma_fp8) {
      gemm.activations = launcher.stage_values<T>(a);
    } else if constexpr (may_be_fp8<A>) {
      set_fp8(gemm, gpu::stage_fp8(launcher, a));
    }
    for (unsigned i = 1; i < grouped.experts && plan.narrow.method == cuda::GemmMethod::dequantized; ++i) {
      if (expert(i).access != Access::row_vectors) gemm.weights.access = Access::scalar;
    }
    gpu::launch_routes<F, T>(launcher, reduces_routes ? launcher.before_own_kernel() : Launcher(launcher), gemm, plan,
                             grouped, !reduces_routes && grouped.mode == Output::overwrite ? output : DeviceValues{});
  } else if (routes != 0 && !launcher.is_dry_run) {
    gpu::check(launcher.call, "marking routes without experts as NaN",
               cudaMemsetAsync(route_outputs.raw.data, 0xFF, routes * absolute(route_outputs.raw.row_stride),
                               launcher.stream.handle));
  }
  if (reduces_routes && !launcher.is_dry_run) gpu::launch_reduce_routes<F, T>(launcher, gemm, output, grouped.mode);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
