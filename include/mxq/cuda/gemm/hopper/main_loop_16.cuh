// The main loop of the wgmma kernel for half and bfloat16 activations. It dequantizes the weights to the same type.
#pragma once

#include <cstdint>

#include "pipeline.cuh"
#include "scales.cuh"
#include "wgmma.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

template <class F, class T>
class MainLoop16 {
  using E = typename F::element_type;
  using Table = ScaleTable<F, T>;

 public:
  static constexpr OperandTraits traits{E::bits, sizeof(T),
                                        scales_whole_rows<F> ? 0 : ScaleLoader<F>::scratch_bytes + Table::bytes,
                                        (E::bits == 4   ? 5
                                         : E::bits == 6 ? 7
                                                        : 6) +
                                            (scales_whole_rows<F> ? 0 : 16.0F / entry_cols<F>)};

  __device__ __forceinline__ MainLoop16(const WgmmaParams& /*params*/, unsigned warpgroup, std::uint32_t /*scratch*/)
      : decoder_(warpgroup * warpgroup_tile_rows + lane_row()),
        warpgroup_{first_warpgroup_barrier + warpgroup, warpgroup_size} {}

  /// Adds the products of the pipeline's next `k_tiles` to `acc`. The loader must be loading their first scales.
  template <int Count>
  __device__ __forceinline__ void run(const TokenTile& tile, unsigned k_tiles, Pipeline& pipeline,
                                      ScaleLoader<F>& loader, float (&acc)[Count]) {
    hopper::fence_accumulators(acc);
    if constexpr (scales_whole_rows<F>) {
#pragma unroll 1
      for (; k_tiles != 0; --k_tiles) multiply_k_tile<ScaleMode::constant>(pipeline, 0, acc);
    } else {
#pragma unroll 1
      while (k_tiles != 0) {
        const ScaleMode scale_mode = Table::publish(loader, warpgroup_);
        const unsigned count = min(k_tiles, k_tiles_per_load);
        k_tiles -= count;
        if (k_tiles != 0) loader.load();
        std::uint32_t entry = Table::entries(loader);
#pragma unroll 1
        for (unsigned i = 0; i < count; ++i, entry += Table::k_tile_stride) {
          if (scale_mode == ScaleMode::once) {
            multiply_k_tile<ScaleMode::once>(pipeline, entry, acc);
          } else {
            multiply_k_tile<ScaleMode::twice>(pipeline, entry, acc);
          }
        }
      }
    }
    // Every tile has tokens, but without a branch here ptxas keeps two copies of the accumulators.
    if (accumulator_factor<F, T> != 1 && tile.count != 0) {
#pragma unroll
      for (float& sum : acc) sum = exact_multiply(sum, accumulator_factor<F, T>);
    }
    decoder_.mark_specials(acc);
  }

 private:
  /// While the tensor cores multiply one batch of MMA K steps, the next batch is read and decoded.
  template <ScaleMode Mode, int Count>
  __device__ __forceinline__ void multiply_k_tile(Pipeline& pipeline, std::uint32_t first_entry, float (&acc)[Count]) {
    constexpr int tile_m = 2 * Count;
    constexpr unsigned box_cols = box_bytes / sizeof(T);
    constexpr unsigned box_size = tile_m * box_bytes;
    // Starting a batch of wgmma costs as much as decoding a few pairs, which favours long batches. But each wgmma in
    // flight holds its weight registers, and with too few registers ptxas serializes them. So wide tiles get short
    // batches.
    constexpr int batch = Mode == ScaleMode::twice || tile_m > 64 ? 1 : tile_m == 64 ? 2 : 4;
    constexpr int running = Mode == ScaleMode::twice ? 0 : 1;
    const std::uint32_t stage = pipeline.stage();
    typename Table::template Entries<Mode> entries;
    typename WeightDecoder<E, T>::Rows codes;
    const auto read = [&](int col) {
      if (col % (4 * entry_cols<F>) == 0) entries.read(first_entry + col / entry_cols<F> * sizeof(T));
      decoder_.read(stage + 2 * box_size, col, codes);
    };
    pipeline.full().wait(pipeline.parity());
    read(0);
#pragma unroll
    for (int first = 0; first < tile_k; first += batch * mma_k) {
      Words<4> weights[batch];
#pragma unroll
      for (int k_step = 0; k_step < batch; ++k_step) {
        const int col = first + k_step * mma_k;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          weights[k_step].at[i] =
              entries.scale(decoder_.pair(codes, i % 2, col + i / 2 * 8), i % 2, col / entry_cols<F> % 4);
        }
        if (col + mma_k < tile_k) read(col + mma_k);
      }
      wgmma_fence();
#pragma unroll
      for (int k_step = 0; k_step < batch; ++k_step) {
        const int col = first + k_step * mma_k;
        hopper::wgmma_async<T>(acc, weights[k_step],
                               activation_descriptor(stage, col / box_cols * box_size + col % box_cols * sizeof(T)));
      }
      wgmma_commit();
      wgmma_wait<running>();
    }
    wgmma_wait<0>();
    hopper::fence_accumulators(acc);
    pipeline.empty().arrive_once();
    pipeline.advance();
  }

  WeightDecoder<E, T> decoder_;
  NamedBarrier warpgroup_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
