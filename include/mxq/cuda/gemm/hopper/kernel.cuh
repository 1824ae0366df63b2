// The GEMM kernel for Hopper (GemmMethod::wgmma and wgmma_fp8). A producer thread copies K tiles by TMA, and consumer
// warpgroups decode the weights and multiply. config.cuh has the picture. T is the type of the activations: half,
// bfloat16 or E4M3.
#pragma once

#include <cstdint>
#include <type_traits>

#include "main_loop_16.cuh"
#include "main_loop_fp8.cuh"
#include "split_k.cuh"
#include "staged_output.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// E4M3 activations, for weights whose scales are not folded. Folding would round MXFP8.
struct E4M3ByBlocks : E4M3 {};

template <class F, class T, int TileM = tile_m_choices[0]>
using MainLoop = std::conditional_t<std::is_base_of_v<E4M3, T>, MainLoopFp8<F, TileM, std::is_same_v<T, E4M3ByBlocks>>,
                                    MainLoop16<F, T>>;

/// A consumer warpgroup's loop over its output tiles.
template <class F, class T, int TileM>
__device__ __forceinline__ void consume(const WgmmaParams& params, Pipeline pipeline, unsigned warpgroup) {
  const TiledGemm& gemm = params.gemm;
  const std::uint32_t scratch =
      pipeline.memory() + params.config.stages * params.stage_bytes + warpgroup * MainLoop<F, T>::traits.scratch_bytes;
  MainLoop<F, T, TileM> main_loop(params, warpgroup, scratch);
  ScaleLoader<F> loader(gemm.weights, params.has_ragged_scales, scratch);
  TileScheduler scheduler(params);
  const auto top = [&] { return scheduler.top() + warpgroup * warpgroup_tile_rows; };
  // A plain GEMM knows its first tile before pdl_wait(), and so can prefetch the tile's scales.
  const auto start_tile = [&](bool is_first) {
    if (!__all_sync(full_mask, scheduler.advance())) return false;
    if constexpr (!scales_whole_rows<F>) {
      loader.seek(scheduler.tokens().weights.scales, top(), scheduler.first_k_tile());
      if (is_first) loader.prefetch();
    }
    if (is_first) pdl_wait();
    if constexpr (!scales_whole_rows<F>) loader.load();
    return true;
  };

  if (gemm.is_grouped()) pdl_wait();
  unsigned staged = 0;
  for (bool has_tile = start_tile(true); has_tile;) {
    float acc[TileM / 2] = {};
    const TokenTile tile = scheduler.tokens();
    const bool needs_epilogue = !gemm.has_plain_columns() || gemm.is_sorted();
    if (needs_epilogue || gemm.mode == Output::accumulate) WarpgroupEpilogue::prefetch(gemm, tile, top());
    main_loop.run(tile, scheduler.end_k_tile() - scheduler.first_k_tile(), pipeline, loader, acc);
    if (is_wide(TileM) && params.staged_tokens != 0) {
      if constexpr (is_wide(TileM)) {
        if (needs_epilogue) WarpgroupEpilogue(gemm, scheduler.tokens(), top()).finish_in_place(acc);
        has_tile = start_tile(false);  // The next tile's scales load while this tile is stored.
        hopper::stage_outputs<MainLoop<F, T>>(gemm, pipeline, staged, tile.count, acc);
      }
      continue;
    }
    const WarpgroupEpilogue epilogue(gemm, scheduler.tokens(), top());
    if (gridDim.x > 1) return hopper::reduce_split_k(acc, epilogue, pipeline);
    has_tile = start_tile(false);
    if constexpr (is_wide(TileM)) {
      epilogue.store_any(acc);
    } else {
      epilogue.store_all(acc);
    }
  }
}

/// Whether any weight row has its flag set. All threads of the CTA call this.
__device__ __forceinline__ bool has_flag(const TiledGemm& gemm) {
  pdl_wait();
  std::uint32_t any = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < gemm.output.raw.cols / vector_bytes; i += blockDim.x) {
    const uint4 flags = gemm.flags[i];
    any |= flags.x | flags.y | flags.z | flags.w;
  }
  return __syncthreads_or(any != 0) != 0;
}

/// For targets other than sm_90a the kernel is empty. The host detects that by this launch bound of one warp.
MXQ_DEVICE constexpr unsigned thread_bound([[maybe_unused]] RegisterBudget budget) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return budget.threads();
#else
  return warp_size;
#endif
}

template <class T, int TileM>
inline constexpr RegisterBudget budget_of = register_budget(TileM, std::is_base_of_v<E4M3, T> ? 1 : 2);

template <class F, class T, int TileM>
__global__ void __launch_bounds__(thread_bound(budget_of<T, TileM>), 1)
    wgmma_gemm([[maybe_unused]] const __grid_constant__ WgmmaParams params, [[maybe_unused]] Pdl pdl) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(stage_alignment) std::uint8_t wgmma_shared[];
  if (params.gemm.flags != nullptr && !has_flag(params.gemm)) return;
  const Pipeline pipeline(params, shared_address(wgmma_shared));
  pipeline.initialize();
  __syncthreads();

  // The shuffle tells the compiler that the value is uniform across the warp.
  const unsigned warp = __shfl_sync(full_mask, threadIdx.x / warp_size, 0);
  if (warp >= pipeline.consumer_warps()) {
    if constexpr (is_wide(TileM)) shrink_registers<budget_of<T, TileM>.producer>();
    if (warp == pipeline.consumer_warps()) {
      if (threadIdx.x % warp_size == 0) produce(params, pipeline, pdl);
    } else if (is_wide(TileM) && params.staged_tokens != 0) {
      store_outputs(params, pipeline, warp - pipeline.consumer_warps() - 1);
    }
  } else {
    if constexpr (is_wide(TileM)) grow_registers<budget_of<T, TileM>.consumer>();
    hopper::consume<F, T, TileM>(params, pipeline, warp * warp_size / warpgroup_size);
  }
#endif
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
