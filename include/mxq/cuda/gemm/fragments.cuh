// Converting packed weights to tensor-core fragments in registers.
//
// mma.m16n8k16 multiplies 16 weight rows by 8 tokens (rows of the activations) over 16 values of K. Lane 4 * g + t of
// the warp holds these fragments, with two 16-bit values in each register of a and b:
//
//                    k = 2t, 2t+1   k = 2t+8, 2t+9                     token 2t   token 2t+1
//   weight row g        a[0]            a[2]            weight row g    acc[0]      acc[1]
//   weight row g+8      a[1]            a[3]          weight row g+8    acc[2]      acc[3]
//   token g             b0              b1
//
// K may be permuted if both operands agree. So of a K tile's 128 columns, lane t takes the 32 consecutive codes from
// column 32 t on, in memory order. They form four groups of eight codes, and each group gives four pairs:
//
//   code in the group    0 1 2 3 4 5 6 7
//   pair, FP8            0 0 1 1 2 2 3 3
//   pair, FP4 and FP6    0 1 2 3 0 1 2 3    (one shift and mask extracts codes j and j + 4 together)
//
// Pairs 0 and 1 feed the group's first mma, and pairs 2 and 3 its second. activation_pair() permutes the activations to
// match.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "../common/codes.cuh"
#include "epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int lane_codes = 32;
inline constexpr std::uint32_t each_half = 0x00010001U;
inline constexpr std::uint32_t nan_pair = 0x7FFF * each_half;  // Two NaNs, both as half and as bfloat16.

/// Whether every finite code stays finite when its fields are moved into a half's fields, and when it is then rebiased.
template <class E>
constexpr bool fits_in_halves() noexcept {
  if constexpr (E::is_integer) {
    return E::bits == storage_bits<E>;
  } else {
    return E::bits == storage_bits<E> && E::specials != Specials::fnuz && E::max_code >> E::mantissa_bits < 31 &&
           E::bias >= 0 && E::max_exponent < 16 && (E::bits == 8 || E::specials == Specials::none);
  }
}

/// Decoding gives a code's value times 2^-rebias. A Minifloat's exponent field is moved as it is. For integers, the
/// choice keeps the multipliers of usual scales within half, and gives integer_pair() an even exponent field.
template <class E, class T>
inline constexpr int rebias = [] {
  if constexpr (E::is_integer) {
    return 8 + E::fraction_bits % 2;
  } else {
    return T::bias - E::bias;
  }
}();

template <class T>
using PairOf = std::conditional_t<std::is_same_v<T, BFloat16>, __nv_bfloat162, __half2>;

/// Two values of T that are both 2^exponent.
template <class T>
__device__ constexpr std::uint32_t power_pair(int exponent) {
  return static_cast<std::uint32_t>((exponent + T::bias) << T::mantissa_bits) * each_half;
}

/// Decodes the two's complement codes that start at bit `offset` of each half of `window`, and end within its low byte.
/// The value bits and the sign bit each go into the mantissa of a power of two, and their difference is the value. In
/// bfloat16, bit 7 is the exponent's lowest bit, which has the same effect if that bit is 0 in the power.
template <class E, class T>
__device__ __forceinline__ std::uint32_t integer_pair(std::uint32_t window, int offset) {
  const std::uint32_t power = gpu::power_pair<T>(T::mantissa_bits - offset - E::fraction_bits - rebias<E, T>);
  const std::uint32_t value = (window & (E::max_code << offset) * each_half) | power;
  const std::uint32_t sign = (window & (E::sign_mask << offset) * each_half) | power;
  const PairOf<T> result = __hsub2(reinterpret_cast<const PairOf<T>&>(value), reinterpret_cast<const PairOf<T>&>(sign));
  return reinterpret_cast<const std::uint32_t&>(result);
}

/// Whether a lane's 32 codes have at most two scales, whose address advances by a constant from K tile to K tile.
template <class F>
inline constexpr bool scales_suit_lanes = scales_whole_rows<F> ||
                                          ((has_byte_scales<F> || has_float_scales<F>)&&(F::block_cols == 16 ||
                                                                                         F::block_cols == 32)) ||
                                          (has_float_scales<F> && (F::block_cols == 64 || F::block_cols == 128));

/// Whether the mma and wgmma kernels support format F.
template <class F>
inline constexpr bool has_fragments = gpu::fits_in_halves<typename F::element_type>() && scales_suit_lanes<F>;

/// Like __byte_perm, except that a hex digit of `picks` with its highest bit set replicates the sign of its byte.
__device__ __forceinline__ std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(picks));
  return result;
}

/// The `picks` that sign-extend bytes `first` and `second` to 16 bits each.
__device__ __forceinline__ std::uint32_t extending(unsigned first, unsigned second) {
  return first * 0x11 + second * 0x1100 + 0x8080;
}

/// Returns pair `j` of the eight activations in `x`, permuted like the codes of element E.
template <class E>
__device__ __forceinline__ std::uint32_t activation_pair(const uint4& x, int j) {
  const std::uint32_t words[] = {x.x, x.y, x.z, x.w};
  return E::bits == 8 ? words[j] : __byte_perm(words[j / 2], words[j / 2 + 2], j % 2 == 0 ? 0x5410 : 0x7632);
}

/// Decodes the Minifloat codes that start at bit `offset` of each half of `window`.
template <class E, class T>
__device__ __forceinline__ std::uint32_t minifloat_pair(std::uint32_t window, int offset) {
  constexpr int target = T::mantissa_bits - E::mantissa_bits;
  constexpr std::uint32_t signs = 0x8000 * each_half;
  constexpr std::uint32_t magnitudes = ((E::sign_mask - 1U) << target) * each_half;
  const int to_sign = 16 - E::bits - offset;
  if (offset < target && target + 2 * E::bits <= 16) {
    // If the two shifted copies (for the sign and the magnitude) do not overlap, one multiplication makes both.
    const std::uint32_t pair = window & (((1U << E::bits) - 1) << offset) * each_half;
    return pair * ((1U << to_sign) + (1U << (target - offset))) & (signs | magnitudes);
  }
  const std::uint32_t moved = offset <= target ? window << (target - offset) : window >> (offset - target);
  return (window << to_sign & signs) | (moved & magnitudes);
}

/// Decodes two codes that were each shifted to the top of a byte, and then sign-extended to 16 bits. A shift and a mask
/// are enough for a Minifloat. For E2M1 and bfloat16:
///
///   sign-extended        s s s s s s s s s e e m . . . .
///   shifted and masked   s 0 0 0 0 0 0 e e m 0 0 0 0 0 0
template <class E, class T>
__device__ __forceinline__ std::uint32_t pair_from_extended(std::uint32_t extended) {
  if constexpr (E::is_integer) {
    return gpu::integer_pair<E, T>(extended, 8 - E::bits);
  } else {
    constexpr int target = T::mantissa_bits - E::mantissa_bits;
    constexpr std::uint32_t fields = (0x8000 | (E::sign_mask - 1U) << target) * each_half;
    constexpr int shift = target - (8 - E::bits);
    return (shift >= 0 ? extended << larger(shift, 0) : extended >> larger(-shift, 0)) & fields;
  }
}

/// Returns pair `j` of the eight codes of `group` as two T. Each is the code's value times 2^-rebias.
template <class E, class T>
__device__ __forceinline__ std::uint32_t unpack_pair(const CodeWords<E, lane_codes>& codes, int group, int j) {
  if constexpr (E::bits == 8) {
    const unsigned byte = j % 2 * 2;
    return gpu::pair_from_extended<E, T>(pick_bytes(codes.at[2 * group + j / 2], 0, extending(byte, byte + 1)));
  } else {
    // Each 16-bit half of `window` holds one code of the pair, starting at bit `offset`.
    std::uint32_t window = 0;
    int offset = 0;
    if constexpr (E::bits == 4) {
      // For a Minifloat, this shift puts the last pair at its target position.
      const int skipped = j < 2 ? 0 : (E::is_integer ? 8 : 12 - T::mantissa_bits + E::mantissa_bits);
      window = codes.at[group] >> skipped;
      offset = 4 * j - skipped;
    } else {
      const int byte = 6 * group + j / 2;
      window = __byte_perm(codes.at[byte / 4], codes.at[byte / 4 + 1], byte % 4 * 0x1111 + 0x4310);
      offset = 6 * j - j / 2 * 8;
    }
    if constexpr (E::is_integer) {
      return offset + E::bits <= 8 ? gpu::integer_pair<E, T>(window, offset)
                                   : gpu::integer_pair<E, T>(window >> offset, 0);
    } else {
      return gpu::minifloat_pair<E, T>(window, offset);
    }
  }
}

/// Whether any code is NaN or infinite. unpack_pair() gives such codes a finite value.
template <class E>
__device__ __forceinline__ bool has_special(const CodeWords<E, lane_codes>& codes) {
  if constexpr (E::specials == Specials::none) return false;
  std::uint32_t carries = 0;  // Adding to a magnitude above max_code carries into its sign bit.
#pragma unroll
  for (const std::uint32_t word : codes.at) carries |= word ^ (word + (0x7FU - E::max_code) * each_byte);
  return (carries & 0x80 * each_byte) != 0;
}

template <class T>
__device__ __forceinline__ std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  const PairOf<T> result = __hmul2(reinterpret_cast<const PairOf<T>&>(a), reinterpret_cast<const PairOf<T>&>(b));
  return reinterpret_cast<const std::uint32_t&>(result);
}

/// Multiplies both values of `a` by the low (0) or high (1) value of `b`. In this form it compiles to one instruction.
template <class T>
__device__ __forceinline__ std::uint32_t multiply_by_half(std::uint32_t a, std::uint32_t b, int half) {
  std::uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(b));
  asm("mov.b32 %0, {%1, %1};" : "=r"(b) : "h"(halves[half]));
  return gpu::multiply_pairs<T>(a, b);
}

/// acc[16, 8] += a[16, 16] * b[16, 8], with the fragments distributed over a warp as mma.m16n8k16 defines.
template <class T>
__device__ __forceinline__ void multiply_add(float (&acc)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                             std::uint32_t b1) {
#define MXQ_MMA(type)                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, BFloat16>) {
    MXQ_MMA("bf16");
  } else {
    MXQ_MMA("f16");
  }
#undef MXQ_MMA
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
