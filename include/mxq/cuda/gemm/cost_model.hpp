// The cost model that chooses between the GEMM methods. All times are in microseconds. The constants are fitted to an
// H200, over ten shapes of weights, five pairs of formats and 1 to 1024 tokens.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include "token_distribution.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The time of a method that does not apply.
inline constexpr float never = std::numeric_limits<float>::max();

inline constexpr float memory_bytes_per_us = 3.6e6F;

/// What the launch of a kernel and its run time depend on, of the operands' types.
struct OperandTraits {
  unsigned code_bits;
  unsigned activation_size;  ///< 1 for FP8, and 2 for half and bfloat16.
  unsigned scratch_bytes;    ///< The wgmma kernel's shared memory for the scales of one warpgroup.
  float pair_cost;           ///< The number of instructions that turn two codes into two weights.
  unsigned promotions = 0;   ///< How often FP8 partial sums are promoted in a K tile.

  bool operator==(const OperandTraits&) const = default;
};

/// What the run time of a GEMM depends on.
struct GemmProblem : OperandTraits {
  TokenDistribution distribution;
  std::size_t rows, cols;  ///< The shape of one weight matrix: N and K.
  /// If not 0, the plan must have tiles of this many tokens, and CTAs that loop over any number of tiles.
  unsigned fixed_tile_m = 0;

  bool operator==(const GemmProblem&) const = default;

  [[nodiscard]] float weights() const noexcept { return static_cast<float>(rows) * static_cast<float>(cols); }

  /// The time to read the codes of all active experts from memory.
  [[nodiscard]] float weight_read_time() const noexcept {
    const std::size_t matrices = smaller(distribution.likely_tiles(distribution.tokens), distribution.experts);
    return static_cast<float>(matrices * code_bits) * weights() / 8 / memory_bytes_per_us;
  }
};

/// The time of activities that overlap, but not perfectly. It is their 4-norm: about the longest time if that
/// dominates, and 1.19 times as long for two equal times.
template <class... Times>
float overlapped(Times... times) noexcept {
  return std::sqrt(std::sqrt((... + (times * times * times * times))));
}

/// The time of the mma kernel for one tile of `tile_m` tokens, if the busiest SM has `warp_tiles` warp tiles.
inline float mma_time(const GemmProblem& problem, unsigned tile_m, std::size_t warp_tiles) noexcept {
  constexpr std::size_t tile_k = 128;
  constexpr float per_decode_instruction = 0.013F, per_token = 0.0027F;  // For one K tile of one warp tile.
  constexpr float launch = 2.0F, epilogue_per_token = 0.1F;
  const auto tokens = static_cast<float>(tile_m);
  const float k_tile_time = per_decode_instruction * problem.pair_cost + per_token * tokens;
  const auto k_tiles = static_cast<float>(warp_tiles * ceil_div(problem.cols, tile_k));
  return launch + epilogue_per_token * tokens + overlapped(k_tiles * k_tile_time, problem.weight_read_time());
}

/// The time of a kernel that passes once over `count` values, and reads and writes `bytes` for each.
inline float pass_time(std::size_t count, float bytes) noexcept {
  constexpr float launch = 1.5F;
  return launch + static_cast<float>(count) * bytes / memory_bytes_per_us;
}

struct GemmShape {
  std::size_t m, n, k;
};

/// The time of cuBLASLt for operands of `size` bytes. Unless it `is_direct`, its float result takes another pass.
inline float blas_time(const GemmShape& shape, std::size_t size, bool is_direct, std::size_t sm_count) noexcept {
  constexpr float launch = 3.1F;
  constexpr float min_time_per_k = 0.0008F;  // However small the output is, one CTA must go through all of K.
  const float fmas_per_sm_and_us = size == 1 ? 4.9e6F : 2.9e6F;
  const float weights = static_cast<float>(shape.n) * static_cast<float>(shape.k);
  const float multiply = weights * static_cast<float>(shape.m) / static_cast<float>(sm_count) / fmas_per_sm_and_us;
  return launch + (is_direct ? 0 : pass_time(shape.m * shape.n, 3 * sizeof(float))) +
         overlapped(multiply, static_cast<float>(size) * weights / memory_bytes_per_us,
                    min_time_per_k * static_cast<float>(size * shape.k));
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
