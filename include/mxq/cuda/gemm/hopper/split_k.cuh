// The split-K reduction of the wgmma kernel, through the distributed shared memory of a cluster.
//
// A warp's accumulators for one round of tokens are a unit, and the CTAs own the units in turn. Each CTA sends every
// unit to its owner, which adds them up in rank order, so the result is deterministic.
#pragma once

#include <cstdint>

#include "pipeline.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// Adds up the accumulators of all CTAs in the cluster, and stores the outputs.
template <int Count>
__device__ __forceinline__ void reduce_split_k(const float (&acc)[Count], const WarpgroupEpilogue& epilogue,
                                               const Pipeline& pipeline) {
  constexpr int length = round_tokens / 2;
  constexpr unsigned half_unit = reduction_unit_bytes / 2;
  const unsigned split_k = gridDim.x;
  const unsigned lane_memory = pipeline.memory() + threadIdx.x % warp_size * vector_bytes;
  // Unit u belongs to rank u % split_k. There, the copy from rank r is number u - u % split_k + r.
  const unsigned first_unit = threadIdx.x / warp_size * (Count / length);
  const unsigned first_owner = first_unit % split_k;

  const unsigned first_round = blockIdx.x - first_owner + (blockIdx.x < first_owner ? split_k : 0);
  epilogue.prefetch_round(first_round);
  cluster_sync();  // The units overwrite the pipelines.
  unsigned owner = first_owner;
  unsigned owned = 0;
#pragma unroll
  for (unsigned round = 0; round < Count / length; ++round) {
    if (round >= epilogue.rounds()) break;
    const std::uint32_t place = lane_memory + (first_unit + round - owner + blockIdx.x) * reduction_unit_bytes;
    send_to_rank(place, acc + round * length, pipeline.reduced(), owner);
    send_to_rank(place + half_unit, acc + round * length + 4, pipeline.reduced(), owner);
    owned += owner == blockIdx.x ? 1 : 0;
    if (++owner == split_k) owner = 0;
  }
  wait_for_ranks(pipeline.reduced(), owned * split_k * reduction_unit_bytes);

  epilogue.store_rounds(first_round, split_k, [&](unsigned round) {
    RoundAccumulators total{};
    std::uint32_t place = lane_memory + (first_unit + round - blockIdx.x) * reduction_unit_bytes;
#pragma unroll 2
    for (unsigned rank = 0; rank < split_k; ++rank, place += reduction_unit_bytes) {
      const Words<4> halves[] = {load_shared<4>(place), load_shared<4>(place + half_unit)};
#pragma unroll
      for (int i = 0; i < length; ++i) total.at[i] += __uint_as_float(halves[i / 4].at[i % 4]);
    }
    return total;
  });
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
