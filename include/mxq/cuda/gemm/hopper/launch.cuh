// The host side of the wgmma kernel: whether it can run, its tensor maps, and its launch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>

#include "kernel.cuh"
#include "plan.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

using WgmmaKernel = void (*)(WgmmaParams, Pdl);

/// The kernel for each entry of `tile_m_choices`, or null.
struct WgmmaKernels {
  WgmmaKernel at[std::size(tile_m_choices)];

  [[nodiscard]] WgmmaKernel of(unsigned tile_m) const noexcept {
    return at[std::ranges::find(tile_m_choices, tile_m) - tile_m_choices];
  }

  /// Whether the current device runs these kernels as sm_90a code. See thread_bound().
  [[nodiscard]] bool are_built() const noexcept {
    cudaFuncAttributes built{};
    if (cudaFuncGetAttributes(&built, at[0]) != cudaSuccess) static_cast<void>(cudaGetLastError());
    return built.maxThreadsPerBlock > warp_size;
  }
};

template <class F, class T, unsigned TileM>
WgmmaKernel kernel_for() noexcept {
  if constexpr (has_tile_m(MainLoop<F, T>::traits, TileM)) {
    return wgmma_gemm<F, T, TileM>;
  } else {
    return nullptr;
  }
}

template <class F, class T>
WgmmaKernels kernels_for() noexcept {
  return {kernel_for<F, T, 16>(),  kernel_for<F, T, 32>(),  kernel_for<F, T, 64>(),
          kernel_for<F, T, 128>(), kernel_for<F, T, 192>(), kernel_for<F, T, 256>()};
}

/// The number of clusters that fit must be queried. It differs between GPUs of one model, depending on which SMs are
/// disabled.
inline DeviceLimits query_device_limits(const char* call, const WgmmaKernels& kernels) {
  DeviceLimits limits{gpu::allow_max_shared_memory(call, kernels.at[0]), {}};
  for (unsigned split_k = 1; split_k <= max_split_k; ++split_k) {
    cudaLaunchAttribute cluster = cluster_of(split_k);
    const cudaLaunchConfig_t config{split_k, warpgroup_size, limits.shared_bytes, nullptr, &cluster, 1};
    int count = 0;
    gpu::check(call, "counting clusters", cudaOccupancyMaxActiveClusters(&count, kernels.at[0], &config));
    limits.clusters[split_k - 1] = static_cast<std::size_t>(count);
  }
  return limits;
}

/// Returns the plan for the current device, or nothing if there is no device or it cannot run these kernels. Planning
/// takes longer than a launch, so each host thread caches its latest plans.
inline std::optional<LaunchPlan> find_plan(const char* call, const WgmmaKernels& kernels, const GemmProblem& problem) {
  struct CacheEntry {
    WgmmaKernel kernel;
    int device;
    GemmProblem problem;
    std::optional<LaunchPlan> plan;
  };
  constexpr std::size_t capacity = 64;
  thread_local CacheEntry cache[capacity];
  thread_local std::size_t count = 0;
  const std::optional<int> device = find_device();
  if (!device) return {};
  for (const CacheEntry& each : cache) {
    if (each.kernel == kernels.at[0] && each.device == *device && each.problem == problem) return each.plan;
  }
  std::optional<LaunchPlan> plan;
  if (kernels.are_built()) plan = plan_for(query_device_limits(call, kernels), problem);
  cache[count++ % capacity] = {kernels.at[0], *device, problem, plan};
  return plan;
}

/// Matrices with the same strides, seen as the planes of one three-dimensional TMA tensor.
struct TmaPlanes {
  std::uint8_t* first;
  int bits = 4;  ///< Each matrix starts a multiple of 2^bits bytes after `first`.
  std::size_t count = 1;
};

/// What the kernel must know about the addresses of all its weight matrices.
struct WeightSources {
  TmaPlanes planes;
  bool has_ragged_scales;
};

/// Whether the last row of byte scales in memory ends within an aligned word.
inline bool are_ragged(const DeviceScales& scales) noexcept {
  const RawMatrix& raw = scales.raw;
  const bool is_swizzled = scales.per_4_cols != 0;
  const std::uint8_t* const edge = is_swizzled ? raw.data : raw.at(raw.row_stride < 0 ? 0 : raw.rows - 1, raw.cols);
  return reinterpret_cast<std::uintptr_t>(edge) % 4 != 0;
}

/// Whether ScaleLoader can copy the scales as aligned words.
inline bool suits_scale_loader(const DeviceScales& scales) noexcept {
  if (scales.raw.element_size == sizeof(float)) return true;
  return scales.raw.col_stride == 1 && (scales.per_4_cols == 0 || !are_ragged(scales));
}

inline WeightSources sources_of(const DeviceQuantized& weights) noexcept {
  return {{weights.elements.data}, are_ragged(weights.scales)};
}

/// Whether the kernel can index these operands with 32 bits, and load these scales. The activations and the codes must
/// also satisfy has_aligned_rows().
inline bool can_take(Shape2D activations, const DeviceQuantized& weights) noexcept {
  constexpr std::size_t limit = std::size_t{1} << 28;
  const std::size_t most_tiles =
      ceil_div(activations.rows, tile_m_choices[0]) * ceil_div(weights.elements.rows, warpgroup_tile_rows);
  return larger(activations.rows, weights.elements.rows) < 4 * limit && activations.cols < limit &&
         most_tiles < std::size_t{1} << 31 && suits_scale_loader(weights.scales);
}

/// A copy takes every `row_step`th row of its `box`.
inline CUtensorMap map_of(const char* call, const RawMatrix& raw, const TmaPlanes& planes, Shape2D box,
                          unsigned row_step = 1) {
  static const auto encode = [call] {
    constexpr const char* name = "cuTensorMapEncodeTiled";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    gpu::check(call, "finding TMA", cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
    gpu::check(call, "finding TMA", cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    if (function == nullptr) gpu::fail_on_device(call, "finding TMA", "the driver does not have it");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {raw.cols, raw.rows, planes.count};
  const cuuint64_t strides[] = {raw.rows > 1 ? absolute(raw.row_stride) : round_up(raw.cols * raw.element_size, 16),
                                cuuint64_t{1} << planes.bits};
  const cuuint32_t box_sizes[] = {static_cast<cuuint32_t>(box.cols), static_cast<cuuint32_t>(box.rows), 1};
  const cuuint32_t steps[] = {1, row_step, 1};
  const std::size_t width = box.cols * raw.element_size;
  const CUtensorMapSwizzle swizzle = width == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : width == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                   : CU_TENSOR_MAP_SWIZZLE_NONE;
  const CUtensorMapDataType type = raw.element_size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : raw.element_size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                           : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  CUtensorMap map;
  if (encode(&map, type, 3, planes.first, sizes, strides, box_sizes, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    gpu::fail_on_device(call, "describing a matrix for TMA", "the driver refused it");
  }
  return map;
}

/// Describes a matrix of `rows` rows in tiles of `tile_rows`. Unless they `are_regular`, the tiles may start at any
/// row. `map_for` and `bytes_for` take the rows of a box.
template <class MapFor, class BytesFor>
TileSource tile_source(std::size_t rows, std::size_t tile_rows, bool are_regular, MapFor map_for, BytesFor bytes_for) {
  const std::size_t box_rows = smaller(rows, tile_rows);
  const std::size_t last_rows = are_regular ? rows % box_rows : 0;
  TileSource source{{map_for(box_rows)}, {static_cast<unsigned>(bytes_for(box_rows))}, ~0U};
  if (last_rows != 0) {
    source.maps[1] = map_for(last_rows);
    source.bytes[1] = static_cast<unsigned>(bytes_for(last_rows));
    source.short_tile = static_cast<unsigned>(rows - last_rows);
  }
  return source;
}

/// Experts share no weights. In a plain GEMM, a group of token tiles stays in the L2 cache while the weights pass.
inline unsigned group_tiles(const KernelConfig& config, const TiledGemm& gemm) noexcept {
  constexpr std::size_t cached_bytes = std::size_t{16} << 20;
  const std::size_t cached = cached_bytes / (config.tile_m * gemm.activations.cols * config.activation_size);
  return gemm.routing.experts.count != 0 ? 2 : static_cast<unsigned>(std::clamp<std::size_t>(cached, 2, 16));
}

inline void launch(const Launcher& launcher, const WgmmaKernels& kernels, const LaunchPlan& plan, const TiledGemm& gemm,
                   const WeightSources& sources) {
  const KernelConfig& config = plan.config;
  const RawMatrix& activations = gemm.activations;
  RawMatrix codes = gemm.weights.elements;
  codes.cols = ceil_div(activations.cols * config.code_bits, 8);  // Leave out the padding, which may hold any code.

  const WgmmaKernel kernel = kernels.of(config.tile_m);
  // This comes first, because it creates the context that encoding a tensor map needs.
  gpu::allow_max_shared_memory(launcher.call, kernel);
  WgmmaParams params{};
  const auto token_map = [&](std::size_t rows) {
    return map_of(launcher.call, activations, {activations.data}, {rows, box_bytes / config.activation_size});
  };
  const auto code_map = [&](std::size_t rows) {
    return map_of(launcher.call, codes, sources.planes,
                  {round_up(rows, config.code_boxes()), code_pitch(config.code_bits)}, config.code_boxes());
  };
  // The tiles of sorted routes start at any row.
  params.tokens = tile_source(activations.rows, config.tile_m, gemm.list.tiles == nullptr, token_map,
                              [&](std::size_t rows) { return rows * tile_k * config.activation_size; });
  params.codes = tile_source(codes.rows, config.tile_n(), true, code_map, [&](std::size_t rows) {
    return round_up(rows, config.code_boxes()) * code_pitch(config.code_bits);
  });
  params.gemm = gemm;
  params.config = config;
  params.stage_bytes = config.stage_bytes();
  params.k_tiles = static_cast<unsigned>(ceil_div(activations.cols, tile_k));
  params.row_tiles = static_cast<unsigned>(ceil_div(codes.rows, config.tile_n()));
  params.end_tile = plan.tail.clusters != 0 ? plan.tail.first_tile : ~0U;
  params.group_tiles = group_tiles(config, gemm);
  params.has_ragged_scales = sources.has_ragged_scales;
  params.first_plane = sources.planes.first;
  params.plane_bits = sources.planes.bits;
  const RawMatrix& output = gemm.output.raw;
  // TMA stores whole vectors, so it would overwrite what follows a row that ends within one.
  params.stores_by_tma =
      gemm.list.tiles == nullptr && has_aligned_rows(output) && output.cols * output.element_size % vector_bytes == 0;
  if (is_wide(config.tile_m) && config.split_k == 1 && (params.stores_by_tma || gemm.mode == Output::overwrite)) {
    params.staged_tokens = staged_tokens(config, config.tile_m, output.element_size);
    if (params.stores_by_tma) {
      params.output =
          map_of(launcher.call, output, {output.data}, {params.staged_tokens, box_bytes / output.element_size});
    }
  }
  const auto launch_tiles = [&](const Launcher& on, unsigned clusters, unsigned ctas_per_sm) {
    const unsigned split_k = params.config.split_k;
    on.launch(kernel, dim3(split_k, clusters), config.threads(), params,
              limit_occupancy(on.call, ctas_per_sm, params.config.shared_bytes()), split_k);
  };
  if (plan.tail.clusters == 0) return launch_tiles(launcher, plan.clusters, plan.ctas_per_sm);
  launch_tiles(launcher.before_own_kernel(), plan.clusters, plan.ctas_per_sm);
  params.config.split_k = plan.tail.split_k;
  params.first_tile = plan.tail.first_tile;
  params.end_tile = ~0U;
  params.staged_tokens = 0;
  launch_tiles(launcher, plan.tail.clusters, plan.tail.ctas_per_sm);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
