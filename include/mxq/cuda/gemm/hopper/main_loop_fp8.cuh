// The main loop of the wgmma kernel for E4M3 activations with a scale for each row. fold.cuh prepares the weights.
//
// The FP8 tensor cores keep only 14 bits of their sums. So each K tile starts its partial sums from zero, and they are
// then promoted: multiplied by the factor of their row and added to float accumulators. Where registers cannot hold
// the partial sums of a whole tile, its tokens are multiplied in two parts, with the same weights.
#pragma once

#include <cstdint>
#include <type_traits>

#include "fold.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// With `ByBlocks`, MX scales are not folded, and each block is promoted by itself.
template <class F, int TileM, bool ByBlocks>
class MainLoopFp8 {
  using E = typename F::element_type;
  using Table = FoldTable<F>;
  using Decoder = FoldingDecoder<F>;
  using Loader = ScaleLoader<F>;
  using Weight = std::conditional_t<std::is_same_v<E, E5M2>, E5M2, E4M3>;
  using Accumulators = float[TileM / 2];
  static constexpr unsigned table_bytes = scales_whole_rows<F> ? 0 : Loader::scratch_bytes + Table::bytes;

 public:
  static constexpr float pair_cost = ByBlocks || !is_mx_32<F> ? 0.5F : (E::bits == 6 ? 12 : 3);
  static constexpr OperandTraits traits{E::bits, 1, table_bytes + max_tile_m * sizeof(float), pair_cost,
                                        ByBlocks ? fp8_steps : 1};

  __device__ __forceinline__ MainLoopFp8(const WgmmaParams& params, unsigned warpgroup, std::uint32_t scratch)
      : gemm_(params.gemm),
        decoder_(warpgroup * warpgroup_tile_rows, params.config.tile_n()),
        warpgroup_{first_warpgroup_barrier + warpgroup, warpgroup_size},
        token_scales_(scratch + table_bytes) {}

  /// Adds the products of the pipeline's next `k_tiles` to `acc`. The loader must be loading their first scales.
  __device__ __forceinline__ void run(const TokenTile& tile, unsigned k_tiles, Pipeline& pipeline, Loader& loader,
                                      Accumulators& acc) {
    const bool is_folded = next_scales(loader, k_tiles);
    load_token_scales(tile);
    if constexpr (ByBlocks) {
      multiply_by_blocks(pipeline, loader, k_tiles, acc);
    } else {
      multiply_folded(pipeline, loader, k_tiles, is_folded, acc);
    }
    apply_token_scales(acc);
  }

 private:
  static constexpr unsigned k_tiles_per_table = scales_whole_rows<F> ? ~0U : k_tiles_per_load;

  /// Converts the loaded scales, starts the next load if the `left` K tiles need one, and returns whether they fold.
  __device__ __forceinline__ bool next_scales(Loader& loader, unsigned left) const {
    if constexpr (scales_whole_rows<F>) {
      return true;
    } else {
      const bool is_folded = Table::template publish<ByBlocks>(loader, warpgroup_);
      if (left > k_tiles_per_table) loader.load();
      return is_folded;
    }
  }

  /// Starts to copy the scales of the tile's tokens to shared memory, in the order in which the lanes hold the tokens.
  __device__ __forceinline__ void load_token_scales(const TokenTile& tile) const {
    warpgroup_.sync();  // All have read the scales of the previous tile.
#pragma unroll
    for (unsigned first = 0; first < TileM; first += warpgroup_size) {
      const unsigned token = first + Loader::thread();
      const unsigned place = (token & ~14U) | (token & 6) << 1 | (token & 8) >> 2;
      const float* const scale = gemm_.token_factors.first.stored + (tile.first + token) * gemm_.token_factors.stride;
      if (token < tile.count) cp_async_word(token_scales_ + 4 * place, reinterpret_cast<const std::uint8_t*>(scale), 4);
    }
  }

  __device__ __forceinline__ void apply_token_scales(Accumulators& acc) const {
    cp_async_wait_all();
    warpgroup_.sync();
#pragma unroll
    for (int first = 0; first < TileM / 2; first += 8) {
      const Words<4> scales = load_shared<4>(token_scales_ + threadIdx.x % 4 * sizeof(scales) + 8 * first);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        acc[first + i] = exact_multiply(acc[first + i], __uint_as_float(scales.at[i / 4 * 2 + i % 2]));
      }
    }
  }

  template <int Length>
  __device__ __forceinline__ static void promote(float (&partial)[Length], const RowWords& factors, float* acc) {
    hopper::fence_accumulators(partial);
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      acc[i] = exact_multiply_add(partial[i], __uint_as_float(factors.at[i / 2 % 2]), acc[i]);
    }
  }

  /// While the tensor cores run, a warp issues other instructions at only a fraction of its usual rate. So the speed of
  /// this loop follows from its number of instructions. It has a single branch for all that is unusual, which it takes
  /// after a run of K tiles: those of one load of scales.
  ///
  /// A K tile that cannot be folded is four runs, one for each block, with zeros for the other blocks. A loop of its
  /// own would be faster, but makes ptxas spill registers in this one.
  __device__ __forceinline__ void multiply_folded(Pipeline& pipeline, Loader& loader, unsigned left, bool is_folded,
                                                  Accumulators& acc) {
    constexpr int part_tokens = TileM == 128 || TileM == max_tile_m ? TileM / 2 : TileM;
    constexpr bool has_two_parts = TileM > part_tokens;
    constexpr int batch =
        is_wide(TileM) && E::bits == 6 ? 2 : fp8_steps;  // The steps that registers allow to read at once.
    unsigned run = 0;           // The K tiles that remain of the run. `left` counts those after it.
    unsigned block = 0;         // Counts the blocks of a load that is not folded.
    std::uint32_t entries = 0;  // The table of the K tile.
    unsigned to_factor = 0;     // From there to its factor.
    const auto start_run = [&] {
      run = min(left, is_folded ? k_tiles_per_table : 1);
      left -= is_folded ? run : 0;
      const unsigned k_tile = is_folded ? 0 : Table::unscaled_k_tile;
      entries = Table::entries(loader) + k_tile * Table::k_tile_stride;
      to_factor = (block / fp8_steps - k_tile) * Table::k_tile_stride +
                  (is_folded ? Table::factor_entry : block % fp8_steps) * Table::entry_stride;
    };
    typename Decoder::Codes codes[fp8_steps];
    RowWords folds[fp8_steps];
    const auto read = [&](int first) {
#pragma unroll
      for (int step = first; step < first + batch; ++step) {
        codes[step] = decoder_.read(pipeline.stage() + TileM * tile_k, step);
        if constexpr (is_mx_32<F>) folds[step] = Table::read(entries, step);
      }
      // This branch also keeps ptxas from moving the loads behind the promotion, which hides their latency.
      if (!is_folded) {
#pragma unroll
        for (int step = first; step < first + batch; ++step) {
          if (step != block % fp8_steps) codes[step] = {};
        }
        __syncwarp();  // Or the branch would become selections.
      }
    };
    start_run();
    pipeline.full().wait(pipeline.parity());
    read(0);
#pragma unroll 1
    do {
      const std::uint32_t stage = pipeline.stage();
      Words<4> weights[fp8_steps];
      float partial[part_tokens / 2];
      const auto issue = [&](int part, int first, int end) {
        wgmma_fence();
#pragma unroll
        for (int step = first; step < end; ++step) {
          hopper::wgmma_async<Weight>(partial, weights[step],
                                      activation_descriptor(stage, part * part_tokens * box_bytes + step * fp8_mma_k),
                                      step != 0);
        }
        if (end == fp8_steps) wgmma_commit();
      };
#pragma unroll
      for (int first = 0; first < fp8_steps; first += batch) {
#pragma unroll
        for (int step = first; step < first + batch; ++step) weights[step] = decoder_.fold(codes[step], folds[step]);
        if (first + batch < fp8_steps) read(first + batch);
        issue(0, first, first + batch);
      }
      constexpr std::uint32_t no_factor = bits_of(1 / epilogue_gain<F>);
      const RowWords factors =
          scales_whole_rows<F> ? RowWords{no_factor, no_factor} : Table::read(entries + to_factor, 0);
      if constexpr (has_two_parts) {
        wgmma_wait<0>();
        promote(partial, factors, acc);
        issue(1, 0, fp8_steps);
      }

      Mbarrier release = pipeline.empty();
      bool stays = false;  // The last K tile stays too, so that the loop can read it again instead of branching.
      entries += Table::k_tile_stride;
      if (--run == 0) {
        if (!is_folded) {
          stays = ++block % fp8_steps != 0;
          left -= stays ? 0 : 1;
          block %= fp8_steps * k_tiles_per_load;
        }
        if (left != 0 && block == 0) is_folded = next_scales(loader, left);
        start_run();
        stays |= run == 0;
        if (stays) release = pipeline.unused();
      }
      pipeline.advance(stays ? 0 : 1);
      pipeline.full().wait(pipeline.parity());
      wgmma_wait<0>();
      release.arrive_once();
      read(0);
      promote(partial, factors, acc + (TileM - part_tokens) / 2);
    } while (run != 0);
    __syncwarp();
    pipeline.empty().arrive_once();
    pipeline.advance();
  }

  /// Promotes after every wgmma. Two sets of partial sums take turns, so that one is promoted while the tensor cores
  /// fill the other.
  __device__ __forceinline__ void multiply_by_blocks(Pipeline& pipeline, Loader& loader, unsigned k_tiles,
                                                     Accumulators& acc) {
    constexpr int part_tokens = smaller(TileM, 32);
    constexpr int parts = TileM / part_tokens;
#pragma unroll 1
    for (unsigned done = 0; done < k_tiles; ++done, pipeline.advance()) {
      if (done != 0 && done % k_tiles_per_table == 0) next_scales(loader, k_tiles - done);
      const std::uint32_t entries = Table::entries(loader) + done % k_tiles_per_table * Table::k_tile_stride;
      const std::uint32_t stage = pipeline.stage();
      float partials[2][part_tokens / 2];
      Words<4> weights[fp8_steps];
      RowWords factors[fp8_steps];
      const auto read = [&](int step) {
        weights[step] = decoder_.read(stage + TileM * tile_k, step);
        factors[step] = Table::read(entries, step);
      };
      pipeline.full().wait(pipeline.parity());
      read(0);
#pragma unroll
      for (int i = 0; i <= fp8_steps * parts; ++i) {
        const int step = i / parts;
        if (step < fp8_steps) {
          if (i % parts == parts - 1 && step + 1 < fp8_steps) read(step + 1);
          wgmma_fence();
          hopper::wgmma_async<Weight>(
              partials[i % 2], weights[step],
              activation_descriptor(stage, i % parts * part_tokens * box_bytes + step * fp8_mma_k), false);
          wgmma_commit();
          wgmma_wait<1>();
        } else {
          wgmma_wait<0>();
          pipeline.empty().arrive_once();
        }
        if (i > 0) promote(partials[(i - 1) % 2], factors[(i - 1) / parts], acc + (i - 1) % parts * part_tokens / 2);
      }
    }
  }

  const TiledGemm& gemm_;
  Decoder decoder_;
  NamedBarrier warpgroup_;
  std::uint32_t token_scales_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
