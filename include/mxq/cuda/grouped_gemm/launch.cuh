// The kernel sequence of a grouped GEMM: sort the routes by expert, multiply for all experts in one launch, and add up
// each token's routes. A route is a (token, expert) pair.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../gemm/weight_only.cuh"
#include "general_kernel.cuh"
#include "reduce_routes.cuh"
#include "sort_routes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The arguments of a grouped GEMM, except for the left operand and the experts.
struct GroupedArguments {
  Routing routing;
  unsigned experts;
  RawMatrix bias;
  DeviceValues output;
  Output mode;
};

/// Describes the experts' codes as planes of one TMA tensor, whose plane stride is the largest power of two that
/// divides all distances between them. Returns nothing unless the wgmma kernel accepts every expert.
template <class Expert>
std::optional<hopper::TmaPlanes> planes_of(const RawMatrix& activations, unsigned count, const Expert& expert) {
  const auto address = [&](unsigned i) { return reinterpret_cast<std::uintptr_t>(expert(i).elements.data); };
  const std::uintptr_t first = address(0);
  std::uintptr_t lowest = first, highest = first, differing_bits = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (!hopper::can_take(activations, expert(i))) return {};
    lowest = smaller(lowest, address(i));
    highest = larger(highest, address(i));
    differing_bits |= address(i) ^ first;
  }
  int bits = 4;
  while (bits < 32 && (differing_bits >> bits & 1) == 0) ++bits;
  const std::size_t last = (highest - lowest) >> bits;
  if (last >= std::size_t{1} << 31) return {};
  return hopper::TmaPlanes{reinterpret_cast<std::uint8_t*>(lowest), bits, last + 1};
}

/// Chooses the kernel for `gemm`, whose activations are not sorted yet, and launches it. If the kernel needs sorted
/// routes, it first launches the sort into the buffers of `sort`.
template <class F, class T, class Expert>
void launch_routes(const Launcher& launcher, TiledGemm gemm, SortParams sort, const Expert& expert) {
  const unsigned experts = gemm.routing.experts.count;
  const auto sort_into_tiles = [&](unsigned tile_m) {
    sort.tile_m = tile_m;
    launch_sort(launcher, sort);
    gemm.activations = sort.sorted;
    gemm.list = sort.list;
  };
  const TokenDistribution distribution{sort.sorted.rows, experts};
  if constexpr (has_fragments<F>) {
    bool mma_applies = sort.sorted.cols != 0;
    for (unsigned i = 0; i < experts; ++i) mma_applies = mma_applies && can_use_mma(sort.source, expert(i));
    // Sorting costs more than it saves while routes seldom share an expert, and one token's routes hardly ever do.
    if (mma_applies &&
        (gemm.routing.routing.tokens() == 1 || distribution.tokens * distribution.tokens <= 2 * experts)) {
      return gpu::launch_mma<F, T>(launcher, gemm, TokenDistribution{distribution.tokens, 0});
    }
    const hopper::WgmmaKernels kernels = hopper::kernels_for<F, T>();
    const bool tries_wgmma =
        sort.sorted.cols != 0 && !(mma_applies && mma_tile_m(distribution) <= hopper::tile_m_choices[0]);
    const auto plan =
        tries_wgmma ? hopper::find_plan(launcher.call, kernels, gpu::problem_of<F>(gemm, distribution)) : std::nullopt;
    if (const auto planes = plan ? gpu::planes_of(sort.sorted, experts, expert) : std::nullopt) {
      sort_into_tiles(plan->config.tile_m);
      return hopper::launch(launcher, kernels, *plan, gemm, *planes);
    }
    if (mma_applies) {
      sort_into_tiles(mma_tile_m(distribution));
      return gpu::launch_mma<F, T>(launcher, gemm, distribution);
    }
  }
  for (unsigned i = 1; i < experts; ++i) {
    if (expert(i).access != Access::row_vectors) gemm.weights.access = Access::scalar;
  }
  sort_into_tiles(general_tile_m);
  gpu::launch_general<F, T>(launcher, gemm, distribution.most_tiles(general_tile_m));
}

/// Allocates the workspace and, unless this is a dry run, launches all kernels. `expert(i)` returns expert i as a
/// DeviceQuantized of format F.
template <class F, class A, class Expert>
void launch_grouped_gemm(GemmLauncher& launcher, const A& a, const Expert& expert, const GroupedArguments& grouped) {
  using T = typename ActivationType<A>::type;
  const DeviceValues& output = grouped.output;
  if (output.raw.empty()) return;
  const std::size_t routes = grouped.routing.routes();
  // reduce_routes also runs for route weights, because it recomputes results that overflowed before weighting.
  const bool reduces_routes = output.raw.rows != routes || grouped.routing.weights.data != nullptr;
  const DeviceValues route_outputs =
      reduces_routes ? gpu::values_of(launcher.take_matrix<float>({routes, output.raw.cols})) : output;
  TiledGemm gemm{};
  gemm.output = route_outputs;
  if (routes != 0) {
    const auto pointers = [&](unsigned i) { return gpu::pointers_of<F>(expert(i)); };
    const DeviceRouting routing{grouped.routing, gpu::upload_expert_pointers(launcher, grouped.experts, pointers)};
    const RawMatrix source = launcher.stage_operand<T>(a);
    const RawMatrix sorted = detail::raw_matrix_of(launcher.take_matrix<T>({routes, a.cols()}));
    const TokenTileList list{
        launcher.arena.take<unsigned>(1),
        launcher.arena.take<TokenTile>(TokenDistribution{routes, grouped.experts}.most_tiles(min_mma_tile_m)),
        launcher.arena.take<OutputRow>(routes)};
    const Output mode = reduces_routes ? Output::overwrite : grouped.mode;
    gemm = TiledGemm{source, expert(0), gpu::row_factors<F>(expert(0)), epilogue_gain<F>, grouped.bias, route_outputs,
                     mode,   routing};
    if (!launcher.is_dry_run)
      gpu::launch_routes<F, T>(launcher, gemm, SortParams{routing, source, sorted, list, 0}, expert);
  }
  if (reduces_routes && !launcher.is_dry_run) gpu::launch_reduce_routes<F, T>(launcher, gemm, output, grouped.mode);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
