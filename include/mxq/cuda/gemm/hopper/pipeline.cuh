// The parameters of the wgmma kernel, the order of its tiles, and the pipeline that its producer fills.
#pragma once

#include <cstdint>

#include "config.cuh"
#include "instructions.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// How TMA copies the tiles of an operand. It is slow at filling in rows that lie outside the matrix, so a short last
/// tile has a box of its own. The rest of its stage keeps stale data, which only reaches outputs that are not stored.
struct TileSource {
  CUtensorMap maps[2];  ///< For a full tile, and for the short one.
  unsigned bytes[2];    ///< Of a K tile of each.
  unsigned short_tile;  ///< Its first row, or ~0 if there is none.

  [[nodiscard]] __device__ const CUtensorMap& map_at(unsigned row) const { return maps[row == short_tile ? 1 : 0]; }
  [[nodiscard]] __device__ unsigned bytes_at(unsigned row) const { return row == short_tile ? bytes[1] : bytes[0]; }
};

struct WgmmaParams {
  TileSource tokens, codes;
  CUtensorMap output;  ///< Only if `stores_by_tma`.
  TiledGemm gemm;
  KernelConfig config;
  unsigned stage_bytes;
  unsigned k_tiles, row_tiles;
  unsigned first_tile, end_tile;  ///< The output tiles of this launch. A grouped GEMM may have fewer.
  unsigned group_tiles;           ///< See TileScheduler::advance().
  /// The tokens of an output tile that one stage holds, or 0. See staged_output.cuh.
  unsigned staged_tokens;
  bool stores_by_tma;
  bool has_ragged_scales;
  // The codes of all experts are planes of one tensor map. Planes start 2^plane_bits bytes apart, and so may overlap.
  const std::uint8_t* first_plane;
  int plane_bits;
};

/// Iterates over a CTA's output tiles, and gives its range of K tiles. blockIdx.x selects the CTA's part of K, and
/// blockIdx.y its first output tile.
class TileScheduler {
 public:
  __device__ __forceinline__ explicit TileScheduler(const WgmmaParams& params) : params_(params) {}

  [[nodiscard]] __device__ unsigned first_k_tile() const { return params_.k_tiles * blockIdx.x / gridDim.x; }
  [[nodiscard]] __device__ unsigned end_k_tile() const { return params_.k_tiles * (blockIdx.x + 1) / gridDim.x; }

  /// Moves to the next tile, and returns false if there is none. The tiles are ordered so that concurrent CTAs cover
  /// `group_tiles` token tiles by many weight tiles, which keeps both operands in the L2 cache.
  __device__ __forceinline__ bool advance() {
    const unsigned group_tiles = params_.group_tiles;
    const unsigned token_tiles = params_.gemm.tile_count(params_.config.tile_m);
    if (next_ >= min(token_tiles * params_.row_tiles, params_.end_tile)) return false;
    const unsigned first = next_ / (group_tiles * params_.row_tiles) * group_tiles;
    const unsigned count = min(token_tiles - first, group_tiles);
    const unsigned within = next_ - first * params_.row_tiles;
    token_tile_ = first + within % count;
    top_ = within / count * params_.config.tile_n();
    next_ += gridDim.y;
    return true;
  }

  [[nodiscard]] __device__ TokenTile tokens() const { return params_.gemm.tile(token_tile_, params_.config.tile_m); }
  [[nodiscard]] __device__ unsigned top() const { return top_; }

 private:
  const WgmmaParams& params_;
  unsigned next_ = params_.first_tile + blockIdx.y;
  unsigned token_tile_ = 0, top_ = 0;
};

/// A position in the circular buffer of stages. A stage's `full` barrier completes when its copies have arrived, and
/// its `empty` barrier when all consumer warps have used it.
class Pipeline {
 public:
  __device__ __forceinline__ Pipeline(const WgmmaParams& params, std::uint32_t shared)
      : params_(params), shared_(shared) {}

  [[nodiscard]] __device__ Mbarrier full() const { return {shared_ + 8 * index_}; }
  [[nodiscard]] __device__ Mbarrier empty() const { return {shared_ + 8 * (max_stages + index_)}; }
  [[nodiscard]] __device__ std::uint32_t stage() const { return memory() + index_ * params_.stage_bytes; }
  [[nodiscard]] __device__ unsigned parity() const { return parity_; }
  [[nodiscard]] __device__ unsigned stages() const { return params_.config.stages; }
  /// The address of the first stage.
  [[nodiscard]] __device__ std::uint32_t memory() const { return shared_ + stage_alignment; }
  [[nodiscard]] __device__ unsigned consumer_warps() const {
    return params_.config.warpgroups * warpgroup_size / warp_size;
  }

  /// The barriers that complete when the consumers have written outputs to a stage for the `count`th time, and when the
  /// store warps have copied those. Every thread arrives, since racecheck takes an arrival to order only the accesses
  /// of the arriving thread.
  [[nodiscard]] __device__ Mbarrier written(unsigned count) const {
    return {shared_ + 8 * (2 * max_stages + count % max_stages)};
  }
  [[nodiscard]] __device__ Mbarrier copied(unsigned count) const {
    return {shared_ + 8 * (3 * max_stages + count % max_stages)};
  }
  [[nodiscard]] __device__ static unsigned parity_of(unsigned count) { return count / max_stages % 2; }

  /// The barrier of the split-K reduction.
  [[nodiscard]] __device__ Mbarrier reduced() const { return {shared_ + 8 * 4 * max_stages}; }
  /// A barrier that nobody waits for. Arriving there instead of not arriving saves a branch.
  [[nodiscard]] __device__ Mbarrier unused() const { return {shared_ + 8 * (4 * max_stages + 1)}; }

  __device__ void advance(unsigned count = 1) {
    index_ += count;
    if (index_ == params_.config.stages) index_ = 0, parity_ ^= 1;
  }

  /// Advances by `count` stages, for a warp that does not use parity().
  __device__ void skip(unsigned count) { index_ = (index_ + count) % params_.config.stages; }

  /// All threads of the CTA call this, and then synchronize.
  __device__ void initialize() const {
    // The barriers lie in this order: `full`, `empty`, `written`, `copied`, and two that count warps as `empty` does.
    const unsigned kind = threadIdx.x / max_stages;
    unsigned arrivals = consumer_warps();
    if (kind == 0) arrivals = 1;
    if (kind == 2) arrivals *= warp_size;
    if (kind == 3) arrivals = store_warps * warp_size;
    if (threadIdx.x < 4 * max_stages + 2) Mbarrier{shared_ + 8 * threadIdx.x}.initialize(arrivals);
  }

 private:
  const WgmmaParams& params_;
  std::uint32_t shared_;
  unsigned index_ = 0, parity_ = 0;
};

/// The K tiles that a CTA prefetches while the previous kernel still runs. More would delay its first copies.
inline constexpr unsigned prefetched_k_tiles = 2;

/// The producer's main loop, which a single thread runs.
__device__ __forceinline__ void produce(const WgmmaParams& params, Pipeline pipeline, Pdl pdl) {
  const KernelConfig& config = params.config;
  prefetch_tensor_map(params.codes.maps[0]);
  prefetch_tensor_map(params.tokens.maps[0]);
  bool has_waited = params.gemm.is_grouped();  // A grouped GEMM must wait before it reads its tiles.
  if (has_waited) pdl.wait_and_trigger();
  for (TileScheduler scheduler(params); scheduler.advance();) {
    const TokenTile tile = scheduler.tokens();
    const auto plane = static_cast<unsigned>((tile.weights.elements - params.first_plane) >> params.plane_bits);
    const unsigned end = scheduler.end_k_tile();
    const CUtensorMap& tokens = params.tokens.map_at(tile.first);
    const CUtensorMap& codes = params.codes.map_at(scheduler.top());
    if (!has_waited) {
      prefetch_tensor_map(tokens);
#pragma unroll 1
      for (unsigned k_tile = scheduler.first_k_tile(); k_tile < min(scheduler.first_k_tile() + prefetched_k_tiles, end);
           ++k_tile) {
        tma_prefetch(codes, {k_tile * config.k_tile_bytes(), scheduler.top(), plane});
        if (config.code_boxes() == 2) tma_prefetch(codes, {k_tile * config.k_tile_bytes(), scheduler.top() + 1, plane});
      }
      pdl.wait_and_trigger();
      has_waited = true;
    }
#pragma unroll 1
    for (unsigned k_tile = scheduler.first_k_tile(); k_tile < end; ++k_tile, pipeline.advance()) {
      pipeline.empty().wait(pipeline.parity() ^ 1);
      pipeline.full().arrive_expecting(params.tokens.bytes_at(tile.first) + params.codes.bytes_at(scheduler.top()));
      tma_load(pipeline.stage() + config.token_bytes(), codes, {k_tile * config.k_tile_bytes(), scheduler.top(), plane},
               pipeline.full());
      if (config.code_boxes() == 2)
        tma_load(pipeline.stage() + config.token_bytes() + config.tile_n() / 2 * code_pitch(config.code_bits), codes,
                 {k_tile * config.k_tile_bytes(), scheduler.top() + 1, plane}, pipeline.full());
      tma_load(pipeline.stage(), tokens, {k_tile * tile_k, tile.first, 0}, pipeline.full());
      if (config.activation_size == 2) {
        tma_load(pipeline.stage() + config.token_bytes() / 2, tokens, {k_tile * tile_k + box_bytes / 2, tile.first, 0},
                 pipeline.full());
      }
    }
    if (params.staged_tokens == 0) continue;
    // Hand the consumers stages for their outputs, with the old outputs if those are to be added.
    const auto size = static_cast<unsigned>(params.gemm.output.raw.element_size);
    const unsigned old_bytes = params.gemm.mode == Output::accumulate ? config.tile_n() * size : 0;
#pragma unroll 1
    for (unsigned token = 0; token < tile.count; token += params.staged_tokens, pipeline.advance()) {
      pipeline.empty().wait(pipeline.parity() ^ 1);
      pipeline.full().arrive_expecting(old_bytes * params.staged_tokens);
#pragma unroll 1
      for (unsigned byte = 0; byte < old_bytes; byte += box_bytes) {
        tma_load(pipeline.stage() + byte * params.staged_tokens, params.output,
                 {scheduler.top() + byte / size, tile.first + token, 0}, pipeline.full());
      }
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
