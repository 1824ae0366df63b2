// Storing a wide output tile through shared memory, so that the consumers can go on with the next tile.
//
// After a tile's K tiles, the producer passes some stages on, which are empty or hold the old outputs. The consumers
// write their finished outputs there, as boxes of 128 bytes per token with TMA's swizzle. The store warps then have TMA
// copy the boxes to the output, and mark the stages as empty. Meanwhile the other stages already hold the next K tiles.
//
// If the output's rows are unaligned, or are routes that were sorted, the store warps copy the boxes themselves.
#pragma once

#include <cstdint>

#include "pipeline.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// The offset of byte `byte` of a token's outputs, in a stage that holds `tokens` tokens.
__device__ __forceinline__ unsigned staged_offset(unsigned tokens, unsigned token, unsigned byte) {
  return (byte / box_bytes * tokens + token) * box_bytes + (byte % box_bytes ^ token % 8 * vector_bytes);
}

/// The configuration with the most warpgroups, whose outputs need the most of a stage.
MXQ_DEVICE constexpr KernelConfig widest_config(OperandTraits traits, unsigned tile_m) {
  return {traits, tile_m, register_budget(tile_m, traits.activation_size).warpgroups, 1, 0};
}

/// The tokens whose outputs a stage holds, with any number of warpgroups.
MXQ_DEVICE constexpr unsigned staged_tokens(OperandTraits traits, unsigned tile_m, std::size_t value_size) {
  const KernelConfig config = widest_config(traits, tile_m);
  unsigned tokens = tile_m;
  while (tokens * config.tile_n() * value_size > config.stage_bytes()) tokens /= 2;
  return tokens;
}

/// Writes or adds a consumer's finished `values` to the next stages. `count` is how many stages have had outputs so
/// far.
template <class Loop, int Count>
__device__ __forceinline__ void stage_outputs(const TiledGemm& gemm, Pipeline& pipeline, unsigned& count,
                                              unsigned tokens, float (&values)[Count]) {
  visit_type(gemm.output.type, [&]<class T>(T /*tag*/) {
    constexpr unsigned length = staged_tokens(Loop::traits, 2 * Count, sizeof(T));
    const unsigned byte = threadIdx.x / 4 * 2 * sizeof(T);
    const unsigned offsets[] = {staged_offset(length, threadIdx.x % 4 * 2, byte),
                                staged_offset(length, threadIdx.x % 4 * 2 + 1, byte)};
    // If the outputs also replace codes, `full` already implies that all warps have read those, but racecheck follows
    // no chain of barriers. The direct one costs up to 1%.
    constexpr KernelConfig widest = widest_config(Loop::traits, 2 * Count);
    if constexpr (length * widest.tile_n() * sizeof(T) > widest.token_bytes()) {
      NamedBarrier{consumers_barrier, pipeline.consumer_warps() * warp_size}.sync();
    }
    const unsigned earlier = count;
#pragma unroll
    for (unsigned first = 0; first < 2 * Count; first += length) {
      if (first >= tokens) break;
      // Likewise, `full` implies that the stage's last outputs were copied.
      const unsigned last = first / length < pipeline.stages() ? earlier - 1 : count - pipeline.stages();
      pipeline.copied(last).wait(Pipeline::parity_of(last));
      pipeline.full().wait(pipeline.parity());
      const auto pair_at = [&](int i) { return values + first / 2 + i / 2 * 4 + i % 2; };
      const auto place_of = [&](int i) { return pipeline.stage() + offsets[i % 2] + i / 2 * 8 * box_bytes; };
      if (gemm.mode == Output::accumulate) {
#pragma unroll
        for (int i = 0; i < length / 4; ++i) {
          const auto bits = load_shared<sizeof(T) / 2>(place_of(i));
          const float2 old = ValuePair<T>::read(reinterpret_cast<const typename ValuePair<T>::Bits&>(bits));
          pair_at(i)[0] += old.x;
          pair_at(i)[2] += old.y;
        }
      }
#pragma unroll
      for (int i = 0; i < length / 4; ++i) {
        const float* const pair = pair_at(i);
        const std::uint32_t place = place_of(i);
        if constexpr (std::is_same_v<T, float>) {
          const auto bits = ValuePair<T>::write(pair[0], pair[2]);
          store_shared(place, reinterpret_cast<const Words<2>&>(bits));
        } else {
          store_shared<1>(place, {gpu::narrow<T>(pair[0], pair[2])});
        }
      }
      fence_before_tma();
      pipeline.written(count++).arrive();
      pipeline.advance();
    }
  });
}

/// A round of a tile's outputs in a stage.
struct StagedRound {
  std::uint32_t first;       ///< The address of its first token in the first box.
  unsigned stage_tokens;     ///< The tokens of a box.
  unsigned rows, top, cols;  ///< Its tokens, its first column of the output, and how many it has.
  unsigned output_row;       ///< Of the token whose index is the lane's.
};

/// Copies a round of values of `Size` bytes to the output, in pieces of `Bytes` bytes. Half a warp takes a row.
template <unsigned Bytes, unsigned Size, class Stride>
__device__ __forceinline__ void copy_round(const RawMatrix& output, Stride row_stride, const StagedRound& round) {
  constexpr unsigned lanes = warp_size / 2;
  constexpr unsigned piece_cols = Bytes / Size;
  const unsigned half = threadIdx.x / lanes % 2;
#pragma unroll 1
  for (unsigned first = 0; first < round.cols; first += lanes * piece_cols) {
    const unsigned own_col = first + threadIdx.x % lanes * piece_cols;
    const unsigned col = min(own_col, round.cols - piece_cols);
    const int rows = own_col == col ? static_cast<int>(round.rows - half) : 0;
    std::uint8_t* const column = gpu::keep_in_register(address(output, 0, round.top + col));
    const std::uint32_t from = round.first + staged_offset(round.stage_tokens, half, col * Size);
#pragma unroll
    for (int top = 0; top < round_tokens; top += 2) {
      const Stride row = __shfl_sync(full_mask, round.output_row, top + half);
      hopper::copy_to_global<Bytes>(top < rows, (from ^ top % 8 * vector_bytes) + top * box_bytes,
                                    column + std::uint64_t{1} * row * row_stride);
    }
  }
}

template <unsigned Size>
__device__ __forceinline__ void copy_round(const DeviceValues& output, const StagedRound& round) {
  const auto short_stride = static_cast<unsigned>(output.raw.row_stride);
  if (output.access == Access::row_vectors && short_stride == output.raw.row_stride &&
      round.cols * Size % vector_bytes == 0) {
    hopper::copy_round<vector_bytes, Size>(output.raw, gpu::keep_in_register(short_stride), round);
  } else {
    hopper::copy_round<Size, Size>(output.raw, static_cast<std::uint64_t>(output.raw.row_stride), round);
  }
}

/// Copies the tokens of a tile from number `first` on, from `stage` to the output. All store warps call this.
__device__ __forceinline__ void copy_stage(const WgmmaParams& params, std::uint32_t stage, const TokenTile& tile,
                                           unsigned top, unsigned first, unsigned warp) {
  const TiledGemm& gemm = params.gemm;
  const auto size = static_cast<unsigned>(gemm.output.raw.element_size);
  const unsigned cols = min(static_cast<unsigned>(gemm.output.raw.cols) - top, params.config.tile_n());
  if (params.stores_by_tma) {
    if (warp != 0 || threadIdx.x % warp_size != 0) return;
#pragma unroll 1
    for (unsigned byte = 0; byte < cols * size; byte += box_bytes) {
      tma_store(stage + byte * params.staged_tokens, params.output, {top + byte / size, tile.first + first, 0});
    }
    return tma_store_wait();
  }
  const unsigned end = min(first + params.staged_tokens, tile.count);
#pragma unroll 1
  for (unsigned token = first + warp * round_tokens; token < end; token += store_warps * round_tokens) {
    const unsigned rows = min(end - token, round_tokens);
    const StagedRound round{stage + (token - first) * box_bytes,
                            params.staged_tokens,
                            rows,
                            top,
                            cols,
                            gemm.output_row(tile, token + min(threadIdx.x % warp_size, rows - 1)).row};
    if (size == sizeof(float)) {
      copy_round<4>(gemm.output, round);
    } else {
      copy_round<2>(gemm.output, round);
    }
  }
}

/// The main loop of store warp number `warp`.
__device__ __forceinline__ void store_outputs(const WgmmaParams& params, Pipeline pipeline, unsigned warp) {
  // Together, the store warps arrive as often as the consumer warps would.
  const unsigned arrivals = warp == 0 ? pipeline.consumer_warps() - store_warps + 1 : 1;
  unsigned count = 0;
  pdl_wait();
  for (TileScheduler scheduler(params); scheduler.advance();) {
    const TokenTile tile = scheduler.tokens();
    pipeline.skip(params.k_tiles);
#pragma unroll 1
    for (unsigned first = 0; first < tile.count; first += params.staged_tokens, pipeline.advance(), ++count) {
      pipeline.written(count).wait(Pipeline::parity_of(count));
      copy_stage(params, pipeline.stage(), tile, scheduler.top(), first, warp);
      pipeline.copied(count).arrive();
      __syncwarp();
      if (threadIdx.x % warp_size < arrivals) pipeline.empty().arrive();
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
