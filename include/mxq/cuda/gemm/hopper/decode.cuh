// Converting packed weights in shared memory to the register operand of wgmma.
//
// One wgmma multiplies 64 weight rows by `tile_m` tokens over an MMA K step of 16 columns. warpgroup_epilogue.cuh shows
// the layout of the accumulators. Lane 4 * g + t of a warp holds these registers, of two 16-bit values each:
//
//                     k = 2t, 2t+1   k = 2t+8, 2t+9
//   weight row 2g      weights[0]      weights[2]
//   weight row 2g+1    weights[1]      weights[3]
//
// The tensor cores read the tokens from shared memory, so K cannot be permuted as it is in fragments.cuh. Of each group
// of eight codes, lane t takes codes 2t and 2t+1.
#pragma once

#include <cstdint>

#include "../fragments.cuh"
#include "config.cuh"
#include "instructions.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

inline constexpr int mma_k = 16;

/// Reads and decodes one lane's two weight rows of a pipeline stage.
template <class E, class T>
class WeightDecoder {
  static constexpr unsigned pitch = code_pitch(E::bits);
  static constexpr bool is_swizzled = E::bits != 6;
  static constexpr int target = T::mantissa_bits - E::mantissa_bits;

 public:
  /// The codes of a K tile. Only the words that are read but not yet decoded occupy registers.
  using Rows = CodeWords<E, tile_k>[2];

  /// `row` is the first of the lane's two rows, within the CTA's tile.
  __device__ __forceinline__ explicit WeightDecoder(unsigned row) {
    offset_ = gpu::keep_in_register(code_row_offset(E::bits, row));
    const unsigned t = threadIdx.x % 4;
    picks_ = gpu::keep_in_register(E::bits == 4   ? extending(t, t + 4)
                                   : E::bits == 8 ? extending(2 * t, 2 * t + 1)
                                                  : 3 * t / 2 * 0x11 + 0x10);
    shift_multiplier_ = gpu::keep_in_register(t % 2 == 0 ? 16U : 1U);
  }

  /// Reads the 16-byte vectors that the MMA K step at column `col` needs and earlier steps have not read.
  __device__ __forceinline__ void read(std::uint32_t codes, int col, Rows& rows) const {
    const int byte = (col * E::bits / 8 + 15) / 16 * 16;
    if (byte >= (col + mma_k) * E::bits / 8) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const std::uint32_t first = codes + offset_;
      const Words<4> piece =
          load_shared<4>((is_swizzled ? first ^ byte ^ r * pitch / 128 * 16 : first + byte) + r * pitch);
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[r].at[byte / 4 + i] = piece.at[i];
    }
  }

  /// Returns the lane's two codes among the eight that start at column `col` of row `r`. Each is the code's value times
  /// 2^-rebias.
  __device__ __forceinline__ std::uint32_t pair(const Rows& rows, int r, int col) {
    const int byte = col * E::bits / 8;
    const std::uint32_t* const words = rows[r].at + byte / 4;
    std::uint32_t extended;
    if constexpr (E::bits == 4) {
      extended = pick_bytes(words[0] << 4, words[0], picks_);
    } else if constexpr (E::bits == 8) {
      extended = pick_bytes(words[0], words[1], picks_);
    } else {
      // The two bytes that hold the lane's 12 bits, which start at bit 0 for an even t and at bit 4 for an odd one.
      const std::uint32_t window = pick_bytes(words[0], words[1], picks_ + byte % 4 * 0x11);
      extended = pick_bytes(window * (shift_multiplier_ << 6), window * shift_multiplier_, extending(1, 5));
    }
    const std::uint32_t pair = gpu::pair_from_extended<E, T>(extended);
    if constexpr (E::specials != Specials::none) {
      // Track the largest code. Read as bfloat16, no pair is NaN, and the pairs are ordered as the codes are.
      asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(largest_[r]) : "r"(pair));
    }
    return pair;
  }

  /// pair() gives NaN and infinite codes a finite value. This sets the accumulators of each row that had such a code to
  /// NaN.
  template <int Count>
  __device__ __forceinline__ void mark_specials(float (&acc)[Count]) {
    if constexpr (E::specials != Specials::none) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const std::uint32_t largest = max(largest_[r] & 0x7FFF, largest_[r] >> 16 & 0x7FFF);
        const unsigned lanes = __ballot_sync(full_mask, largest > std::uint32_t{E::max_code} << target);
        largest_[r] = 0;
        if (lanes == 0) continue;
        // An assignment instead of the sum would make ptxas keep two copies of the accumulators.
        const float mark = (lanes >> threadIdx.x % warp_size / 4 * 4 & 0xF) != 0 ? float_of(quiet_nan_bits) : -0.0F;
#pragma unroll
        for (int i = 0; i < Count / 2; ++i)
          acc[i / 2 * 4 + 2 * r + i % 2] = exact_multiply_add(acc[i / 2 * 4 + 2 * r + i % 2], 1, mark);
      }
    }
  }

 private:
  std::uint32_t offset_, picks_, shift_multiplier_;
  std::uint32_t largest_[2] = {};
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
