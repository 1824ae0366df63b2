// The loads of the kernel in mma_kernel.cuh, from global to shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "multipliers.cuh"
#include "tiled_gemm.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int warp_tile_rows = 32;
inline constexpr int lane_rows = warp_tile_rows / 8;
inline constexpr int mma_tile_k = 4 * lane_codes;
inline constexpr int cp_async_bytes = 16;  ///< What one cp.async instruction copies.
inline constexpr int copies_per_token = mma_tile_k * 2 / cp_async_bytes;

template <class E, int TileM>
struct MmaSharedLayout {
  static constexpr int copies_per_row = mma_tile_k * E::bits / 8 / cp_async_bytes;
  /// FP8 rows are padded to avoid bank conflicts.
  static constexpr int row_pitch = (copies_per_row + (E::bits == 8 ? 1 : 0)) * cp_async_bytes;
  static constexpr int warp_tile_bytes = warp_tile_rows * row_pitch;
  static constexpr int activation_bytes = TileM * copies_per_token * cp_async_bytes;

  /// The size of one buffer: the activations, then each warp tile's codes. A K slice has two such buffers.
  MXQ_DEVICE static constexpr unsigned stage_bytes(unsigned warp_tiles) {
    return activation_bytes + warp_tiles * warp_tile_bytes;
  }
};

/// Starts to copy 16 bytes to shared memory, or to fill them with zeros if the source does not exist.
__device__ __forceinline__ void cp_async(std::uint32_t to, const std::uint8_t* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? cp_async_bytes : 0)
               : "memory");
}

/// The shared-memory offset of a token's 16-byte vector `vec`. The XOR swizzle avoids bank conflicts, both for the
/// copies and for the fragment loads.
__device__ __forceinline__ unsigned activation_offset(unsigned token, unsigned vec) {
  return (token * copies_per_token + (vec ^ (vec >> 2 & 2) ^ (token & 1))) * cp_async_bytes;
}

/// Prefetches the start of each weight row into L2 while the previous kernel still runs. Prefetching more would slow
/// that kernel down.
template <class F>
__device__ __forceinline__ void prefetch_rows(const DeviceQuantized& weights) {
  constexpr unsigned line = 128;
  const std::size_t row = (std::size_t{blockIdx.x} * blockDim.z + threadIdx.z) * warp_tile_rows + threadIdx.x;
  if (row >= weights.elements.rows) return;
  if (threadIdx.y == 0) prefetch_l2(weights.scales.raw.data + weights.scales.offset(row / F::block_rows, 0));
  const std::uint8_t* const first = address(weights.elements, row, 0);
  const unsigned end = min(2 * line, static_cast<unsigned>(weights.elements.cols));
#pragma unroll 1
  for (unsigned byte = threadIdx.y * line; byte < end; byte += blockDim.y * line) prefetch_l2(first + byte);
}

template <class F>
struct LaneScales {
  static constexpr int per_row = F::block_cols == 16 ? 2 : 1;
  LoadedScale<F> at[lane_rows][per_row];
};

/// Iterates over one warp's K tiles in global memory. Rows past the end of the matrix repeat the last row, and their
/// results are not stored. Columns past the end are zeros.
template <class F, int TileM>
class KTileLoader {
  using E = typename F::element_type;
  using Shared = MmaSharedLayout<E, TileM>;
  static constexpr int k_tile_bytes = Shared::copies_per_row * cp_async_bytes;

 public:
  __device__ __forceinline__ KTileLoader(const TiledGemm& gemm, const TokenTile& tile)
      : gemm_(gemm), tokens_(tile.count) {
    const RawMatrix& elements = gemm.weights.elements;
    const DeviceScales& scales = gemm.weights.scales;
    const std::size_t top =
        smaller((std::size_t{blockIdx.x} * blockDim.z + threadIdx.z) * warp_tile_rows, elements.rows - 1);
    const auto last = static_cast<unsigned>(smaller<std::size_t>(elements.rows - 1 - top, warp_tile_rows));
    const unsigned k = threadIdx.y * mma_tile_k;
    copy_left_ = static_cast<int>(gemm.activations.cols - k);
    weights_ = tile.weights.elements + as_signed(top) * elements.row_stride + threadIdx.y * k_tile_bytes;
#pragma unroll
    for (int i = 0; i < Shared::copies_per_row; ++i) {
      weight_offsets_[i] =
          gpu::keep_in_register(min(copy_row(i), last) * static_cast<unsigned>(elements.row_stride) + copy_byte(i));
    }
    activations_ = address(gemm.activations, tile.first + first_token(), k + token_col());

    const unsigned col = k + threadIdx.x % 4 * lane_codes;
    scales_left_ = static_cast<int>(gemm.activations.cols - col);
    const auto row_offset = [&](unsigned row) { return scales.offset((top + min(row, last)) / F::block_rows, 0); };
    scales_ = tile.weights.scales + row_offset(0) + scales.offset(0, col / F::block_cols);
    scale_stride_ = gpu::keep_in_register(static_cast<int>(scales.offset(0, blockDim.y * mma_tile_k / F::block_cols)));
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
      scale_offsets_[r] = gpu::keep_in_register(static_cast<int>(row_offset(threadIdx.x / 4 + 8 * r) - row_offset(0)));
    }
  }

  /// Starts to copy the next K tile into the buffer at shared-memory address `stage`.
  __device__ __forceinline__ void copy_next(std::uint32_t stage) {
    const std::uint32_t warp_tile = stage + Shared::activation_bytes + threadIdx.z * Shared::warp_tile_bytes;
#pragma unroll
    for (int i = 0; i < Shared::copies_per_row; ++i) {
      // Without padding, the copies lie in shared memory in lane order.
      const unsigned place =
          Shared::row_pitch == k_tile_bytes
              ? (i * warp_size + threadIdx.x) * cp_async_bytes
              : (copy_row(0) + i * warp_size / Shared::copies_per_row) * Shared::row_pitch + copy_byte(0);
      cp_async(warp_tile + place, weights_ + weight_offsets_[i], is_copy_in_range(i));
    }

    // The warp tiles share the copying of the activations. Tokens past the end keep stale data, which is harmless
    // because each token affects only its own outputs.
    const std::uint8_t* from = activations_;
    const std::uint32_t end = stage + tokens_ * copies_per_token * cp_async_bytes;
    std::uint32_t to = stage + activation_offset(first_token(), threadIdx.x % copies_per_token);
#pragma unroll 1
    while (to < end) {
#pragma unroll
      for (int i = 0; i < (TileM > 8 ? 4 : 1); ++i) {
        if (to < end) cp_async(to, from, static_cast<int>(token_col()) < copy_left_);
        to += blockDim.z * warp_size * cp_async_bytes;
        from += 2 * blockDim.z * gemm_.activations.row_stride;
      }
    }
    weights_ += blockDim.y * k_tile_bytes;
    activations_ += blockDim.y * copies_per_token * cp_async_bytes;
    copy_left_ -= static_cast<int>(blockDim.y * mma_tile_k);
  }

  /// Loads the scales of the next K tile. They bypass shared memory, so they may have any alignment and layout.
  __device__ __forceinline__ LaneScales<F> next_scales() {
    LaneScales<F> scales{};
    if constexpr (!scales_whole_rows<F>) {
#pragma unroll
      for (int i = 0; i < lane_rows * scales.per_row; ++i) {
        const std::uint8_t* const place =
            scales_ + scale_offsets_[i % lane_rows] + i / lane_rows * gemm_.weights.scales.raw.col_stride;
        if (scales_left_ > 0)
          scales.at[i % lane_rows][i / lane_rows] = *reinterpret_cast<const typename F::scale_type*>(place);
      }
      scales_ += scale_stride_;
      scales_left_ -= static_cast<int>(blockDim.y * mma_tile_k);
    }
    return scales;
  }

 private:
  __device__ static unsigned copy_row(int i) { return (i * warp_size + threadIdx.x) / Shared::copies_per_row; }
  __device__ static unsigned copy_byte(int i) {
    return (i * warp_size % Shared::copies_per_row + threadIdx.x) % Shared::copies_per_row * cp_async_bytes;
  }
  __device__ bool is_copy_in_range(int i) const { return static_cast<int>(copy_byte(i) * 8 / E::bits) < copy_left_; }
  __device__ static unsigned first_token() { return 2 * threadIdx.z + threadIdx.x / copies_per_token; }
  __device__ static unsigned token_col() { return threadIdx.x % copies_per_token * (mma_tile_k / copies_per_token); }

  const TiledGemm& gemm_;
  unsigned tokens_;
  const std::uint8_t* weights_;
  const std::uint8_t* activations_;
  const std::uint8_t* scales_;
  unsigned weight_offsets_[Shared::copies_per_row];
  int scale_offsets_[lane_rows];
  int scale_stride_;
  int copy_left_;  ///< The columns of K that remain to be copied.
  int scales_left_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
