// The kernel sequence of a grouped GEMM: sort the routes by expert, multiply for all experts in one launch, and add up
// each token's routes. A route is a (token, expert) pair.
#pragma once

#include <cstddef>
#include <cstdint>

#include "general_kernel.cuh"
#include "plan.cuh"
#include "reduce_routes.cuh"
#include "sort_routes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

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
  sort.tile_m = plan.is_general()                 ? general_tile_m
                : method == cuda::GemmMethod::mma ? mma_tile_m(distribution)
                                                  : plan.narrow.plan.config.tile_m;
  sort.wide = plan.wide_tiles;
  sort.wide.list = wide_list;
  launch_sort(launcher, sort);
  gemm.activations = sort.sorted;
  if (is_fp8) gemm.token_factors = RowFactors{DeviceScalar{sort.sorted_scales, 0.0F}, 1};
  if (sort.wide.tile_m != 0) {
    gemm.list = wide_list;
    hopper::launch(launcher.before_own_kernel(), plan.wide.kernels, plan.wide.plan, gemm, plan.sources);
  }
  gemm.list = sort.list;
  if (plan.is_general()) {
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
    for (unsigned i = 1; i < grouped.experts && plan.is_general(); ++i) {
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
