// Converting packed weights in shared memory to the register operand of the FP8 wgmma.
//
// The FP8 tensor cores know no block scales. But the four E8M0 scales of a row's K tile differ by powers of two, which
// can be folded into the exponents of E4M3 codes. That leaves one factor for each row and K tile, which the main loop
// applies when it promotes its partial sums. With scales of 2^-3, 2^-5, 2^-4 and 2^-3, FP4 values are multiplied by
// 2^6, 2^4, 2^5 and 2^6, and the factor is 2^-9. The largest value becomes 6 * 2^6 = 384, the top of E4M3's range.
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

#include "../fp8_formats.cuh"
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
  static constexpr int lane_k_tiles = lane_entries / fp8_steps;

 public:
  static constexpr unsigned entry_stride = 16 * sizeof(float);  ///< An entry of each of a warp's rows.
  static constexpr int factor_entry = fp8_steps;
  static constexpr unsigned k_tile_stride = (fp8_steps + 1) * entry_stride;
  static constexpr unsigned unscaled_k_tile = 2 * lane_k_tiles;
  static constexpr unsigned bytes = warpgroup_size / warp_size * (unscaled_k_tile + 1) * k_tile_stride;

  /// The entry that multiplies a block's values by 2^shift. For FP4 it is the upper half of the lookup table: the E4M3
  /// codes of -2, -3, -4 and -6 times that power. Otherwise it is a pair of halves.
  __device__ static constexpr std::uint32_t entry_for(std::uint32_t shift) {
    if constexpr (E::bits == 4) {
      return 0xCCC8C4C0U + shift * (each_byte << E4M3::mantissa_bits);
    } else {
      constexpr int exponent = E::bits == 6 ? E4M3::bias - E::bias : 0;  // See fold_fp6().
      return gpu::power_pair<Float16>(exponent) + shift * (each_half << Float16::mantissa_bits);
    }
  }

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
        is_folded = highest - lowest <= max_span && highest != E8M0::nan_code;
        const std::uint32_t base = gpu::keep_in_register(entry_for(headroom - highest));
#pragma unroll
        for (int i = 0; i < lane_entries; ++i) {
          store(i / fp8_steps, i % fp8_steps, base + exponents[i] * (entry_for(1) - entry_for(0)));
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
                          {entry_for(0), entry_for(0)});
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

  /// How far the scales of a K tile may span. FP4's lookup table holds only normal codes. FP6 may become subnormal as
  /// long as it loses no bit. For FP8, which is rounded, the multiplier must be a normal half.
  static constexpr int max_span = [] {
    const int lowest_bit = 1 - E::bias - E::mantissa_bits + headroom;
    if (E::bits == 8) return Float16::bias - 1;
    return lowest_bit - (1 - E4M3::bias) + (E::bits == 4 ? 0 : E4M3::mantissa_bits);
  }();

  __device__ static std::uint32_t warp_table(const ScaleLoader<F>& loader) {
    return loader.table() + loader.thread() / warp_size * (bytes / (warpgroup_size / warp_size));
  }
};

/// Four FP4 codes are the selectors of a byte permutation, which looks up the negative E4M3 code of each magnitude. A
/// second permutation gives 1 for each positive code and 0 for each negative one, which clears the signs.
__device__ __forceinline__ std::uint32_t fold_fp4(std::uint32_t four, std::uint32_t upper, std::uint32_t ones) {
  const std::uint32_t lower = upper * 0x100 - 0x0C0C0F80;  // -0, -0.5, -1 and -1.5, from -2, -3 and -4.
  return pick_bytes(lower, upper, four & 0x7777) - pick_bytes(ones, ones, four) * 0x80;
}

/// The fields of four FP6 codes move into halves, whose multiplication normalizes subnormals. The products have the
/// exponent field and the mantissa of the E4M3 codes.
template <class E>
__device__ __forceinline__ std::uint32_t fold_fp6(std::uint32_t four, std::uint32_t multiplier) {
  constexpr int target = Float16::mantissa_bits - E::mantissa_bits;
  constexpr int e4m3_start = Float16::mantissa_bits - E4M3::mantissa_bits;
  constexpr std::uint32_t magnitudes = ((E::sign_mask - 1U) << target) * each_half;
  const std::uint32_t pairs = (four & 0xFFFF) | (four << 4 & 0xFFFF0000);  // Two codes at the bottom of each half.
  const std::uint32_t even = gpu::multiply_pairs<Float16>(pairs << target & magnitudes, multiplier);
  const std::uint32_t odd = gpu::multiply_pairs<Float16>(pairs << (target - E::bits) & magnitudes, multiplier);
  const std::uint32_t signs = (pairs & 0x0820 * each_half) * 0x14;  // From bits 5 and 11 to bits 7 and 15.
  return ((even >> e4m3_start) + (odd << (8 - e4m3_start))) | (signs & 0x80 * each_byte);
}

/// Multiplies four E4M3 codes by a pair of halves. Results below 2^-6 are rounded.
__device__ __forceinline__ std::uint32_t fold_fp8(std::uint32_t four, std::uint32_t multiplier) {
  asm("{ .reg .b16 a, b; .reg .b32 x, y; mov.b32 {a, b}, %0;"
      "cvt.rn.f16x2.e4m3x2 x, a; mul.f16x2 x, x, %1; cvt.rn.satfinite.e4m3x2.f16x2 a, x;"
      "cvt.rn.f16x2.e4m3x2 y, b; mul.f16x2 y, y, %1; cvt.rn.satfinite.e4m3x2.f16x2 b, y;"
      "mov.b32 %0, {a, b}; }"
      : "+r"(four)
      : "r"(multiplier));
  return four;
}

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
      const std::uint32_t entry = entries.at[i % 2];
      if constexpr (E::bits == 4) {
        weights.at[i] = fold_fp4(codes.at[i], entry, ones_);
      } else if constexpr (E::bits == 6) {
        weights.at[i] = fold_fp6<E>(__funnelshift_r(codes.at[2 * i], codes.at[2 * i + 1], threadIdx.x % 4 * 24), entry);
      } else {
        weights.at[i] = is_mx_32<F> ? fold_fp8(codes.at[i], entry) : codes.at[i];
      }
    }
    return weights;
  }

 private:
  /// Hidden from ptxas by the shuffle. It would copy a known constant to a register for each use.
  std::uint32_t ones_ = __shfl_sync(full_mask, each_byte + threadIdx.x % warp_size, threadIdx.x / 1024);
  std::uint32_t offset_;
  std::uint32_t odd_;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
