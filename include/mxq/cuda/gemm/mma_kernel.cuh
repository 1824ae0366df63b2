// The GEMM kernel for small M on any GPU (GemmMethod::mma). It reads the quantized weights once,
// dequantizes them in registers, and multiplies them with a tile of 8 to 64 tokens (rows of the activations).
//
// threadIdx is (lane, K slice, warp tile). A warp tile is 32 weight rows. The K slices split K within the CTA: slice s
// takes K tiles s, s + slices, and so on, of 128 columns each. Shared memory is double-buffered, so that cp.async loads
// the next K tile while the tensor cores multiply the current one. At the end the CTA adds up its K slices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "mma_loader.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// With more tokens than this, an ungrouped GEMM is faster if it dequantizes once and calls cuBLASLt.
inline constexpr std::size_t max_mma_tokens = 128;

inline constexpr int max_mma_threads = 256;
inline constexpr unsigned min_mma_tile_m = 8;

/// A warp tile is `row_tiles` times the 16 rows of one mma, and a group of eight codes feeds `mma_per_group`
/// instructions. fragments.cuh has the drawing.
inline constexpr int row_tiles = lane_rows / 2;
inline constexpr int mma_per_group = 2;

template <class E>
__device__ __forceinline__ CodeWords<E, lane_codes> read_codes(const std::uint8_t* first) {
  using Load = std::conditional_t<E::bits == 6, uint2, uint4>;
  union {
    CodeWords<E, lane_codes> codes;
    Load loads[sizeof(codes) / sizeof(Load)];
  } both;
#pragma unroll
  for (unsigned i = 0; i < sizeof(both) / sizeof(Load); ++i) both.loads[i] = reinterpret_cast<const Load*>(first)[i];
  return both.codes;
}

/// Multiplies the K tile in the shared-memory buffer `stage`, and adds the result to `acc`.
template <class F, class T, int TileM>
__device__ __forceinline__ void multiply_k_tile(const std::uint8_t* stage, const LaneScales<F>& scales,
                                                float (&acc)[row_tiles][TileM / 8][4]) {
  using E = typename F::element_type;
  using Shared = MmaSharedLayout<E, TileM>;
  constexpr int per_row = LaneScales<F>::per_row;
  CodeWords<E, lane_codes> codes[lane_rows];
  std::uint32_t multipliers[lane_rows][per_row];
  bool is_ordinary = true;
#pragma unroll
  for (int r = 0; r < lane_rows; ++r) {
    codes[r] = gpu::read_codes<E>(stage + Shared::activation_bytes + threadIdx.z * Shared::warp_tile_bytes +
                                  (threadIdx.x / 4 + 8 * r) * Shared::row_pitch + threadIdx.x % 4 * sizeof(codes[r]));
#pragma unroll
    for (int s = 0; s < per_row; ++s) {
      const Multiplier multiplier = gpu::multiplier_for<F, T>(scales.at[r][s]);
      multipliers[r][s] = gpu::has_special<E>(codes[r]) ? nan_pair : multiplier.pair;
      is_ordinary &= multiplier.exists;
    }
  }

  const unsigned first_activation = activation_offset(threadIdx.x / 4, threadIdx.x % 4 * 4);
  const auto multiply = [&](auto scale_pair) {
#pragma unroll
    for (int group = 0; group < lane_codes / 8; ++group) {
      const int scale = group * per_row / 4;
      std::uint32_t weights[row_tiles][mma_per_group][4];
#pragma unroll
      for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          const int row_tile = r / 2;
          const int mma = pair / 2;
          const int fragment_register = pair % 2 * 2 + r % 2;
          weights[row_tile][mma][fragment_register] =
              scale_pair(gpu::unpack_pair<E, T>(codes[r], group, pair), r, scale);
        }
      }
      const std::uint8_t* const first = stage + (first_activation ^ group * cp_async_bytes);
#pragma unroll
      for (int token_tile = 0; token_tile < TileM / 8; ++token_tile) {
        const uint4 x = reinterpret_cast<const uint4*>(first)[token_tile * 8 * copies_per_token];
#pragma unroll
        for (int mma = 0; mma < mma_per_group; ++mma) {
#pragma unroll
          for (int row_tile = 0; row_tile < row_tiles; ++row_tile) {
            gpu::multiply_add<T>(acc[row_tile][token_tile], weights[row_tile][mma], gpu::activation_pair<E>(x, 2 * mma),
                                 gpu::activation_pair<E>(x, 2 * mma + 1));
          }
        }
      }
    }
  };
  if (scales_whole_rows<F> || __all_sync(full_mask, is_ordinary)) {
    multiply([&](std::uint32_t pair, int r, int s) { return gpu::multiply_pairs<T>(pair, multipliers[r][s]); });
  } else {
    Multipliers by[lane_rows][per_row];
#pragma unroll
    for (int i = 0; i < lane_rows * per_row; ++i) {
      const int r = i / per_row;
      by[r][i % per_row] = gpu::multipliers_for<F, T>(scales.at[r][i % per_row]);
      if (gpu::has_special<E>(codes[r])) by[r][i % per_row].second = nan_pair;
    }
    multiply([&](std::uint32_t pair, int r, int s) {
      return gpu::multiply_pairs<T>(gpu::multiply_pairs<T>(pair, by[r][s].first), by[r][s].second);
    });
  }
}

/// The floats per token when a K slice's accumulators are in shared memory. The padding avoids bank conflicts.
MXQ_DEVICE constexpr unsigned accumulator_pitch(unsigned warp_tiles) { return warp_tiles * warp_tile_rows + 4; }

/// The output column that the calling thread stores.
__device__ __forceinline__ std::size_t output_col() {
  return (std::size_t{blockIdx.x} * blockDim.z + threadIdx.z) * warp_tile_rows + threadIdx.x;
}

__device__ __forceinline__ void store_skipped(const TiledGemm& gemm, const TokenTile& tile) {
  if (gemm.mode == Output::overwrite && threadIdx.y == 0 && output_col() < gemm.output.raw.cols) {
    store_output(gemm.output, gemm.mode, {tile.output_row.row, output_col()}, 0.0F);
  }
}

/// Starts to fetch what reduce_and_store() will read.
__device__ __forceinline__ void prefetch_epilogue(const TiledGemm& gemm, const TokenTile& tile) {
  const std::size_t n = output_col();
  if (n >= gemm.output.raw.cols) return;
  gemm.prefetch_column(tile, n);
  if (gemm.mode == Output::overwrite) return;
#pragma unroll 1
  for (unsigned token = threadIdx.y; token < tile.count; token += blockDim.y) {
    prefetch_l1(address(gemm.output.raw, gemm.output_row(tile, token).row, n));
  }
}

/// Adds up the K slices through shared memory, in a fixed order, and stores the sums times `factor`.
template <int TileM>
__device__ __forceinline__ void reduce_and_store(const TiledGemm& gemm, const TokenTile& tile,
                                                 const float (&acc)[row_tiles][TileM / 8][4], float factor,
                                                 float* shared) {
  const unsigned pitch = accumulator_pitch(blockDim.z);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < row_tiles * TileM / 8 * 4; ++i) {
    const int row_tile = i / (TileM / 2);
    const int token_tile = i / 4 % (TileM / 8);
    const int index = i % 4;
    const unsigned token = 8 * token_tile + threadIdx.x % 4 * 2 + index % 2;
    const unsigned row = threadIdx.z * warp_tile_rows + 16 * row_tile + index / 2 * 8 + threadIdx.x / 4;
    shared[(threadIdx.y * TileM + token) * pitch + row] = acc[row_tile][token_tile][index];
  }
  __syncthreads();
  const unsigned row = threadIdx.z * warp_tile_rows + threadIdx.x;
  const std::size_t n = output_col();
  if (n >= gemm.output.raw.cols) return;
  const ColumnEpilogue column = gemm.column(tile, n);
  for (unsigned token = threadIdx.y; token < tile.count; token += blockDim.y) {
    float sum = 0;
#pragma unroll 1
    for (unsigned k_slice = 0; k_slice < blockDim.y; ++k_slice) sum += shared[(k_slice * TileM + token) * pitch + row];
    const OutputRow to = gemm.output_row(tile, token);
    store_output(gemm.output, gemm.mode, {to.row, n},
                 exact_multiply(column.finish(exact_multiply(sum, factor)), to.weight));
  }
}

template <class F, class T, int TileM>
__global__ void __launch_bounds__(max_mma_threads, TileM > 32 ? 1 : 2)
    mma_gemm(const __grid_constant__ TiledGemm gemm, Pdl pdl) {
  using Shared = MmaSharedLayout<typename F::element_type, TileM>;
  extern __shared__ uint4 mma_shared[];
  const unsigned stage_bytes = Shared::stage_bytes(blockDim.z);
  const std::uint8_t* const stages = reinterpret_cast<std::uint8_t*>(mma_shared) + threadIdx.y * 2 * stage_bytes;
  const auto stages_address = static_cast<std::uint32_t>(__cvta_generic_to_shared(stages));

  if (gemm.is_grouped()) pdl.wait_and_trigger();
  if (outer_cta() >= gemm.tile_count(TileM)) return;
  const TokenTile tile = gemm.tile(outer_cta(), TileM);
  if (tile.count == 0) return store_skipped(gemm, tile);
  KTileLoader<F, TileM> loader(gemm, tile);
  if (!gemm.is_grouped()) gpu::prefetch_rows<F>(gemm.weights);
  pdl.wait_and_trigger();
  LaneScales<F> next_scales = loader.next_scales();
  loader.copy_next(stages_address);
  prefetch_epilogue(gemm, tile);
  float acc[row_tiles][TileM / 8][4] = {};
  unsigned stage = 0;
#pragma unroll 1
  for (int left = static_cast<int>(gemm.activations.cols); left > 0;
       left -= static_cast<int>(blockDim.y * mma_tile_k)) {
    cp_async_wait_all();
    if (blockDim.z == 1) {
      __syncwarp();
    } else {
      __syncthreads();
    }
    const LaneScales<F> scales = next_scales;
    next_scales = loader.next_scales();
    loader.copy_next(stages_address + (stage ^ stage_bytes));
    gpu::multiply_k_tile<F, T, TileM>(stages + stage, scales, acc);
    stage ^= stage_bytes;
  }
  cp_async_wait_all();
  gpu::reduce_and_store<TileM>(gemm, gemm.tile(outer_cta(), TileM), acc, accumulator_factor<F, T>,
                               reinterpret_cast<float*>(mma_shared));
}

/// Whether mma_gemm accepts the shapes and alignment of these operands. The format must also satisfy has_fragments.
inline bool can_use_mma(const RawMatrix& activations, const DeviceQuantized& weights) noexcept {
  constexpr std::size_t limit = std::size_t{1} << 24;  // Offsets within a warp tile are 32 bits wide.
  const RawMatrix& elements = weights.elements;
  const RawMatrix& scales = weights.scales.raw;
  return activations.cols % lane_codes == 0 && activations.cols < limit && is_aligned(activations, cp_async_bytes) &&
         is_aligned(elements, cp_async_bytes) && elements.cols % cp_async_bytes == 0 &&
         static_cast<std::size_t>(elements.row_stride) < limit && absolute(scales.row_stride) < limit &&
         absolute(scales.col_stride) < limit;
}

/// Chooses the number of warp tiles per CTA. Small CTAs spread best over the SMs, but the warp tiles of a CTA share the
/// loading of its tokens. So wider token tiles get more warp tiles, as long as enough CTAs remain to fill the GPU. The
/// numbers are the fastest on an H100.
inline unsigned mma_warp_tiles(unsigned code_bits, unsigned tile_m, std::size_t total_warp_tiles,
                               std::size_t sm_count) noexcept {
  unsigned warp_tiles = tile_m == 16 && code_bits == 4 ? 1 : smaller(tile_m / 8, 4U);
  const std::size_t fewest_blocks = tile_m > 32 ? sm_count * 7 / 8 : sm_count;
  while (warp_tiles > 1 && total_warp_tiles < warp_tiles * fewest_blocks) warp_tiles /= 2;
  return warp_tiles;
}

template <class F, class T, int TileM>
void launch_mma_tile(const Launcher& launcher, const TiledGemm& gemm, const TokenDistribution& distribution) {
  using Shared = MmaSharedLayout<typename F::element_type, TileM>;
  const auto kernel = mma_gemm<F, T, TileM>;
  const std::size_t sm_count = count_sms(launcher.call);
  const std::size_t shared_limit = gpu::allow_max_shared_memory(launcher.call, kernel);
  const auto shared_bytes = [](unsigned warp_tiles, unsigned k_slices) {
    return k_slices * larger<std::size_t>(2 * Shared::stage_bytes(warp_tiles),
                                          TileM * accumulator_pitch(warp_tiles) * sizeof(float));
  };

  // K slices add the warps that are needed to hide memory latency.
  const std::size_t all_warp_tiles = ceil_div(gemm.weights.elements.rows, warp_tile_rows);
  const std::size_t token_tiles = distribution.likely_tiles(TileM);
  const unsigned warp_tiles = mma_warp_tiles(F::element_type::bits, TileM, all_warp_tiles * token_tiles, sm_count);
  const unsigned warps = all_warp_tiles * token_tiles < 2 * sm_count ? max_mma_threads / warp_size : 4;
  unsigned k_slices = warps / warp_tiles;
  while (k_slices > 1 &&
         (k_slices * mma_tile_k >= 2 * gemm.activations.cols || shared_bytes(warp_tiles, k_slices) > shared_limit)) {
    k_slices /= 2;
  }

  const std::size_t row_ctas = ceil_div(all_warp_tiles, warp_tiles);
  const std::size_t most_tiles = distribution.most_tiles(TileM);
  launcher.launch(
      kernel, launcher.grid(row_ctas, most_tiles), dim3(warp_size, k_slices, warp_tiles), gemm,
      limit_occupancy(launcher.call, ceil_div(row_ctas * most_tiles, sm_count), shared_bytes(warp_tiles, k_slices)));
}

/// Chooses the tokens per tile. It doubles them while the narrower tile would make over 1/8 more tiles.
inline unsigned mma_tile_m(const TokenDistribution& distribution) noexcept {
  unsigned tile_m = min_mma_tile_m;
  while (tile_m < 64 && distribution.likely_tiles(tile_m) > distribution.likely_tiles(2 * tile_m) * 9 / 8) tile_m *= 2;
  return tile_m;
}

template <class F, class T>
void launch_mma(const Launcher& launcher, const TiledGemm& gemm, const TokenDistribution& distribution) {
  compute_capability(launcher.call);
  switch (mma_tile_m(distribution)) {
    case 8: return gpu::launch_mma_tile<F, T, 8>(launcher, gemm, distribution);
    case 16: return gpu::launch_mma_tile<F, T, 16>(launcher, gemm, distribution);
    case 32: return gpu::launch_mma_tile<F, T, 32>(launcher, gemm, distribution);
    default: return gpu::launch_mma_tile<F, T, 64>(launcher, gemm, distribution);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
