// Converting packed weights in shared memory to the register operand of the FP8 wgmma.
//
// The FP8 tensor cores know no block scales. But the E8M0 scales of a row differ by powers of two, which
// can be folded into the exponents of E4M3 codes. That leaves one factor for each row and load of scales, which the
// main loop applies when it promotes its partial sums. With scales of 2^-3, 2^-5, 2^-4 and 2^-3, FP4 values are
// multiplied by 2^6, 2^4, 2^5 and 2^6, and the factor is 2^-9. The largest value becomes 6 * 2^6 = 384, the top of
// E4M3's range.
//
// If the scales of any row span too far for that to be exact, or one is NaN, the main loop promotes after every block
// instead, with the block's own scale as the factor.
//
// One wgmma takes one block: an MMA K step of 32 columns. Lane 4 * g + t of a warp holds these registers, of four codes
// each:
//
//                     k = 4t ... 4t+3   k = 4t+16 ... 4t+19
//   weight row 2g        weights[0]         weights[2]
//   weight row 2g+1      weights[1]         weights[3]
#pragma once

#include <cstdint>
#include <type_traits>

#include "../fold_codes.cuh"
#include "scale_loader.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

inline constexpr int fp8_mma_k = 32;
inline constexpr int fp8_steps = tile_k / fp8_mma_k;

/// Whether the weights of format F can meet FP8 activations on the FP8 tensor cores.
template <class F>
inline constexpr bool has_fp8_fragments = is_fp8<F> ? is_mx_32<F> || scales_whole_rows<F> ||
                                                          (has_float_scales<F> && F::block_cols == tile_k)
                                                    : is_mx_32<F>&& folds_to_e4m3<typename F::element_type>;

/// A lane's word for each of its two rows, from the table of a K tile.
using RowWords = Words<2>;

/// The table has five entries for each row and K tile. Entry `step` tells FoldingDecoder how to fold that block, and
/// the last entry is the factor. If the K tiles are not folded, entry `step` is the block's scale as a float, and one
/// more K tile has entries that scale nothing.
template <class F>
class FoldTable {
  using E = typename F::element_type;
  static constexpr int lane_entries = lane_k_tiles * fp8_steps;

 public:
  static constexpr unsigned entry_stride = 16 * sizeof(float);  ///< An entry of each of a warp's rows.
  static constexpr int factor_entry = fp8_steps;
  static constexpr unsigned k_tile_stride = (fp8_steps + 1) * entry_stride;
  static constexpr unsigned unscaled_k_tile = k_tiles_per_load;
  static constexpr unsigned bytes = warpgroup_size / warp_size * (unscaled_k_tile + 1) * k_tile_stride;

  /// Converts the loader's scales into its table, and returns whether the K tiles are folded. All warps of `warpgroup`
  /// return the same, since they must issue the same wgmma instructions.
  template <bool ByBlocks>
  __device__ __forceinline__ static bool publish(const ScaleLoader<F>& loader, NamedBarrier warpgroup) {
    typename ScaleLoader<F>::Scales scales = loader.read();
    const unsigned thread = loader.thread();
    const std::uint32_t first =
        warp_table(loader) + thread % 2 * lane_k_tiles * k_tile_stride + thread / 2 % 8 * 8 + thread / 16 % 2 * 4;
    const auto store = [&](int k_tile, int entry, std::uint32_t word) {
      store_shared<1>(first + k_tile * k_tile_stride + entry * entry_stride, {word});
    };
    __syncwarp();
    bool is_folded = true;
    if constexpr (has_float_scales<F>) {
#pragma unroll
      for (int i = 0; i < lane_k_tiles; ++i)
        store(i, factor_entry, bits_of(gpu::block_factor<F>(scales.at(i * fp8_steps))));
    } else {
      if constexpr (ByBlocks) {
        is_folded = false;
      } else {
        if (__any_sync(full_mask, loader.bytes_to_end() < lane_entries)) {
          // Blocks past the end of the row repeat the first scale, so that they do not widen the span.
          const std::uint32_t repeated = __shfl_sync(full_mask, scales.raw[0], thread & ~1U);
#pragma unroll
          for (int i = 0; i < lane_k_tiles; ++i) {
            const int blocks = min(max(loader.bytes_to_end() - i * fp8_steps, 0), fp8_steps);
            scales.raw[i] = pick_bytes(repeated, scales.raw[i], 0x7654 & ((1U << 4 * blocks) - 1));
          }
        }
        int exponents[lane_entries];
        int highest = headroom + 1;  // So that the factor is a normal float.
        int lowest = E8M0::nan_code;
#pragma unroll
        for (int i = 0; i < lane_entries; ++i) {
          exponents[i] = static_cast<int>(pick_bytes(scales.raw[i / 4], 0, 0x4440 + i % 4));
          highest = max(highest, exponents[i]);
          lowest = min(lowest, exponents[i]);
        }
        highest = max(highest, __shfl_xor_sync(full_mask, highest, 1));
        is_folded = highest - lowest <= max_fold_span<E> && highest != E8M0::nan_code;
        const std::uint32_t base = gpu::keep_in_register(gpu::fold_entry<E>(headroom - highest));
#pragma unroll
        for (int i = 0; i < lane_entries; ++i) {
          store(i / fp8_steps, i % fp8_steps, base + exponents[i] * (gpu::fold_entry<E>(1) - gpu::fold_entry<E>(0)));
          if (i % fp8_steps == 0)
            store(i / fp8_steps, factor_entry, static_cast<std::uint32_t>(highest - headroom) << 23);
        }
        // The vote tells the compiler that this is warp-uniform.
        is_folded = __all_sync(full_mask, warpgroup.all(is_folded));
      }
      if (!is_folded) {
#pragma unroll
        for (int i = 0; i < lane_entries; ++i)
          store(i / fp8_steps, i % fp8_steps, bits_of(gpu::block_factor<F>(scales.at(i))));
        if constexpr (!ByBlocks) {
          store_shared<2>(warp_table(loader) + unscaled_k_tile * k_tile_stride + thread % warp_size * sizeof(RowWords),
                          {gpu::fold_entry<E>(0), gpu::fold_entry<E>(0)});
        }
      }
    }
    __syncwarp();
    return is_folded;
  }

  /// The address of a lane's entries of the first K tile.
  __device__ static std::uint32_t entries(const ScaleLoader<F>& loader) {
    return warp_table(loader) + loader.thread() / 4 % 8 * sizeof(RowWords);
  }

  __device__ __forceinline__ static RowWords read(std::uint32_t entries, unsigned entry) {
    return load_shared<2>(entries + entry * entry_stride);
  }

 private:
  static constexpr int headroom = fold_headroom<E>;

  __device__ static std::uint32_t warp_table(const ScaleLoader<F>& loader) {
    return loader.table() + loader.thread() / warp_size * (bytes / (warpgroup_size / warp_size));
  }
};

/// Reads one lane's two weight rows of a pipeline stage, and turns them into FP8 codes.
template <class F>
class FoldingDecoder {
  using E = typename F::element_type;
  static constexpr unsigned pitch = code_pitch(E::bits);

 public:
  /// The codes of an MMA K step, as they were read.
  using Codes = Words<E::bits == 6 ? 8 : 4>;

  /// `top` is the warpgroup's first row, within the CTA's tile.
  __device__ __forceinline__ FoldingDecoder(unsigned top, [[maybe_unused]] unsigned tile_n) {
    const unsigned lane = threadIdx.x % warp_size;
    odd_ = tile_n / 2 * pitch;
    if constexpr (E::bits == 8) {
      const unsigned row = (top + lane_row() / 16 * 16) / 2 + lane % 8;
      offset_ = (code_row_offset(E::bits, row) ^ lane / 16 * 16) + lane / 8 % 2 * odd_;
    } else {
      offset_ = code_row_offset(E::bits, (top + lane_row()) / 2) + (E::bits == 4 ? lane % 4 * 2 : lane % 4 * 3 / 4 * 4);
    }
    offset_ = gpu::keep_in_register(offset_);
  }

  [[nodiscard]] __device__ __forceinline__ Codes read(std::uint32_t codes, int step) const {
    const std::uint32_t first = codes + offset_;
    if constexpr (E::bits == 8) {
      return load_matrices(first ^ step * fp8_mma_k);
    } else {
      Codes result;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (E::bits == 4) {
          result.at[i] = load_shared_half((first ^ step * 16) + i % 2 * odd_ + i / 2 * 8);
        } else {
          const std::uint32_t place = first + step * 24 + i % 2 * odd_ + i / 2 * 12;
          result.at[2 * i] = load_shared<1>(place).at[0];
          result.at[2 * i + 1] = load_shared<1>(place + 4).at[0];
        }
      }
      return result;
    }
  }

  /// Returns the weights of an MMA K step, folded as the table's `entries` say.
  __device__ __forceinline__ Words<4> fold(const Codes& codes, const RowWords& entries) const {
    Words<4> weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      std::uint32_t four = codes.at[i];
      if constexpr (E::bits == 6) four = __funnelshift_r(codes.at[2 * i], codes.at[2 * i + 1], threadIdx.x % 4 * 24);
      if constexpr (is_mx_32<F>) four = gpu::fold_four<E>(four, entries.at[i % 2], ones_);
      weights.at[i] = four;
    }
    return weights;
  }

 private:
  /// Hidden from ptxas by the shuffle.
  std::uint32_t ones_ = __shfl_sync(full_mask, each_byte + threadIdx.x % warp_size, threadIdx.x / 1024);
  std::uint32_t offset_;
  std::uint32_t odd_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
