// Choosing the configuration of the wgmma kernel.
//
// The planner enumerates every tile shape, number of CTAs per SM and split of K that fits the GPU. It estimates the
// time of each by the busiest SM, and takes the fastest. A K tile takes as long as its slowest resource: one
// warpgroup's instruction latency, the throughput of the SM, or refilling a short pipeline. The kernel's time is that
// of its main loop, but at least the time to read the weights, plus fixed costs.
//
// For example, 64 bfloat16 tokens times MXFP4 weights of 4096 x 4096 on an H200, with tiles of 64 x 64:
//
//   split_k   CTAs   CTAs on the busiest SM   K tiles of each   estimate
//      1        64             1                    32            20 us    Half of the SMs are idle.
//      2       128             1                    16            13 us
//      5       320             3                     7            12 us    This one is chosen.
#pragma once

#include <cstddef>

#include "../cost_model.hpp"
#include "config.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

struct DeviceLimits {
  std::size_t shared_bytes;  ///< The most shared memory that a CTA can have.
  /// Entry i is how many clusters of i + 1 CTAs run at once, if each CTA has an SM to itself.
  std::size_t clusters[max_split_k];
};

/// A second launch for the tiles that would leave most of the GPU idle in a last wave. It splits their K.
struct Tail {
  unsigned first_tile, clusters, split_k, ctas_per_sm;
};

struct LaunchPlan {
  KernelConfig config;
  unsigned clusters;     ///< The clusters to launch, each of config.split_k CTAs.
  unsigned ctas_per_sm;  ///< The most that the estimate assumes.
  float microseconds;
  Tail tail = {};
};

/// The constants of the model, in microseconds unless they are rates. They are fitted as cost_model.hpp describes.
namespace cost {

/// A cost of one K tile of one warpgroup.
struct PerKTile {
  float base, per_token_byte, per_decode_instruction, per_promoted_token;

  [[nodiscard]] constexpr float of(const KernelConfig& config) const noexcept {
    return base + per_decode_instruction * config.pair_cost +
           static_cast<float>(config.tile_m) * (per_token_byte * static_cast<float>(config.activation_size) +
                                                per_promoted_token * static_cast<float>(config.promotions));
  }
};

/// How long its dependent instructions take.
inline constexpr PerKTile latency{0.22F, 0.00057F, 0.039F, 0.00044F};
/// How long it occupies the SM. The tensor cores slow down all other instructions, so their times add up.
inline constexpr PerKTile occupation{0.1F, 0.00084F, 0.011F, 0.00025F};

/// The time to refill an empty stage, which the other stages of the pipeline must cover.
inline constexpr float refill_latency = 0.49F;

// The start of the kernel, and the prologue and epilogue of the output tiles.
inline constexpr float launch = 2.2F;
inline constexpr float per_warpgroup_of_cta = 0.41F;
inline constexpr float per_wave = 0.68F;
inline constexpr float per_wave_and_token = 0.011F;

// The split-K reduction.
inline constexpr float reduce_base = 0.21F;
inline constexpr float reduce_per_token = 0.0083F;
inline constexpr float reduce_per_split = 0.047F;

/// The multiply-adds per microsecond that an SM sustains, in 16 bits and in FP8. The GPU lowers its clock while the
/// tensor cores are busy, so long kernels are slower than the costs of their K tiles suggest.
inline constexpr float sustained_16 = 2.7e6F, sustained_fp8 = 3.9e6F;

}  // namespace cost

/// The time in which each of `resident` CTAs on one SM multiplies one K tile.
inline float k_tile_time(const KernelConfig& config, std::size_t resident) noexcept {
  if (resident == 0) return 0;
  return overlapped(cost::latency.of(config),
                    static_cast<float>(resident * config.warpgroups) * cost::occupation.of(config),
                    cost::refill_latency / static_cast<float>(config.stages - 1));
}

/// The time of the whole kernel. The busiest SM computes `tiles` output tiles (with split-K, a part of each), and holds
/// up to `ctas_per_sm` CTAs at a time. The launch reads `share` of the weights.
inline float kernel_time(const GemmProblem& problem, const KernelConfig& config, std::size_t tiles,
                         std::size_t ctas_per_sm, float share = 1) noexcept {
  const std::size_t resident = smaller(tiles, ctas_per_sm);
  const std::size_t full_waves = tiles / resident;
  const auto k_tiles = static_cast<float>(ceil_div(ceil_div(problem.cols, tile_k), config.split_k));
  const float main_loop = k_tiles * (static_cast<float>(full_waves) * k_tile_time(config, resident) +
                                     k_tile_time(config, tiles % resident));

  const auto tile_m = static_cast<float>(config.tile_m);
  const auto warpgroups = static_cast<float>(resident * config.warpgroups);
  const float start = cost::launch + cost::per_warpgroup_of_cta * static_cast<float>(config.warpgroups);
  const float waves =
      static_cast<float>(ceil_div(tiles, resident)) * (cost::per_wave + cost::per_wave_and_token * tile_m);
  const float reduction = cost::reduce_base + cost::reduce_per_token * tile_m * warpgroups +
                          cost::reduce_per_split * static_cast<float>(config.split_k);
  return overlapped(main_loop, share * problem.weight_read_time()) + start + waves +
         (config.split_k == 1 ? 0 : reduction);
}

inline std::size_t shared_limit(const DeviceLimits& limits, std::size_t ctas_per_sm) noexcept {
  constexpr std::size_t reserved = 1024;  // The shared memory that the driver takes for each CTA.
  return (limits.shared_bytes + reserved) / ctas_per_sm - reserved;
}

/// Gives `config` the most stages with which `ctas_per_sm` CTAs fit on an SM. Returns false if not even two fit.
inline bool fit_stages(const DeviceLimits& limits, std::size_t ctas_per_sm, KernelConfig& config) noexcept {
  const std::size_t limit = shared_limit(limits, ctas_per_sm);
  config.stages = max_stages;
  while (config.stages > 2 && config.shared_bytes() > limit) --config.stages;
  return config.shared_bytes() <= limit;
}

/// Tries to run the full waves of `tiles` with `config`, and the rest as a Tail.
inline void try_tails(const DeviceLimits& limits, const GemmProblem& problem, const KernelConfig& config,
                      std::size_t ctas_per_sm, std::size_t tiles, LaunchPlan& best) noexcept {
  const std::size_t slots = limits.clusters[0] * ctas_per_sm;
  const std::size_t rest = tiles % slots;
  if (tiles < slots || rest == 0) return;
  const auto share = [&](std::size_t count) { return static_cast<float>(count) / static_cast<float>(tiles); };
  const float waves = kernel_time(problem, config, tiles / slots * ctas_per_sm, ctas_per_sm, share(tiles - rest));
  KernelConfig split = config;
  for (split.split_k = 2; split.split_k <= smaller<std::size_t>(max_split_k, ceil_div(problem.cols, tile_k));
       ++split.split_k) {
    const std::size_t clusters = limits.clusters[split.split_k - 1];
    if (rest > clusters * ctas_per_sm || split.shared_bytes() > shared_limit(limits, ctas_per_sm)) continue;
    const float time = waves + kernel_time(problem, split, ceil_div(rest, clusters), ctas_per_sm, share(rest));
    if (time >= best.microseconds) continue;
    best = {config,
            static_cast<unsigned>(slots),
            static_cast<unsigned>(ctas_per_sm),
            time,
            {static_cast<unsigned>(tiles - rest), static_cast<unsigned>(rest), split.split_k,
             static_cast<unsigned>(ceil_div(rest, clusters))}};
  }
}

/// Tries every occupancy and split of K for the tile shape of `config`, and replaces `best` by any faster plan.
inline void try_tile_shape(const DeviceLimits& limits, const GemmProblem& problem, KernelConfig config,
                           LaunchPlan& best) noexcept {
  constexpr std::size_t max_grid_y = 65535;
  const std::size_t weight_tiles = ceil_div(problem.rows, config.tile_n());
  const std::size_t likely_tiles = problem.distribution.likely_tiles(config.tile_m) * weight_tiles;
  const std::size_t most_tiles = problem.distribution.most_tiles(config.tile_m) * weight_tiles;
  const std::size_t most_splits = smaller<std::size_t>(max_split_k, ceil_div(problem.cols, tile_k));
  for (std::size_t ctas_per_sm = 1; ctas_per_sm * config.threads() <= config.budget().threads(); ++ctas_per_sm) {
    for (config.split_k = 1; config.split_k <= most_splits; ++config.split_k) {
      const std::size_t clusters = limits.clusters[config.split_k - 1];
      // Measured: three CTAs on each SM in the largest clusters do not all start at once.
      if (config.split_k == max_split_k && ctas_per_sm > 2) continue;
      if (clusters == 0 || !fit_stages(limits, ctas_per_sm, config)) continue;
      // With split-K a cluster computes a single tile. Consider that only if all tiles run in one wave.
      if (config.split_k > 1 &&
          (likely_tiles > clusters * ctas_per_sm || most_tiles > max_grid_y || problem.fixed_tile_m != 0))
        continue;
      const float time = kernel_time(problem, config, ceil_div(likely_tiles, clusters), ctas_per_sm);
      const bool is_persistent = config.split_k == 1;  // Its CTAs loop over several tiles.
      const std::size_t slots = clusters * ctas_per_sm;
      const std::size_t launched =
          problem.fixed_tile_m != 0 ? slots : smaller(most_tiles, is_persistent ? slots : max_grid_y);
      if (time < best.microseconds)
        best = {config, static_cast<unsigned>(launched),
                static_cast<unsigned>(smaller(ctas_per_sm, ceil_div(launched, clusters))), time};
      if (is_persistent && problem.distribution.experts == 1 && problem.fixed_tile_m == 0)
        try_tails(limits, problem, config, ctas_per_sm, most_tiles, best);
    }
  }
}

/// Returns the plan with the lowest estimated time.
inline LaunchPlan plan_for(const DeviceLimits& limits, const GemmProblem& problem) noexcept {
  LaunchPlan best{{}, 0, 0, never};
  for (const unsigned tile_m : tile_m_choices) {
    if (!has_tile_m(problem, tile_m) || (problem.fixed_tile_m != 0 && tile_m != problem.fixed_tile_m)) continue;
    for (unsigned warpgroups = 1; warpgroups <= register_budget(tile_m, problem.activation_size).warpgroups;
         ++warpgroups) {
      try_tile_shape(limits, problem, {problem, tile_m, warpgroups, 1, 0}, best);
    }
  }
  const float sustained = static_cast<float>(limits.clusters[0]) *
                          (problem.activation_size == 1 ? cost::sustained_fp8 : cost::sustained_16);
  best.microseconds =
      larger(best.microseconds, static_cast<float>(problem.distribution.tokens) * problem.weights() / sustained);
  return best;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
