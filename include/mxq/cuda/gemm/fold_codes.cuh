// Folding: multiplying four codes by a power of two, as E4M3 codes.
#pragma once

#include <cstdint>

#include "fp8_formats.cuh"
#include "fragments.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// By how many binades below fold_headroom the power may lie. FP4's lookup table holds only normal codes. FP6 may
/// become subnormal as long as it loses no bit. For FP8, which is rounded, the multiplier must be a normal half.
template <class E>
inline constexpr int max_fold_span = E::bits == 8 ? Float16::bias - 1
                                                  : exact_span<E> - (E::bits == 4 ? E4M3::mantissa_bits : 0);

/// What fold_four() needs to multiply by 2^shift. For FP4 it is the upper half of the lookup table: the E4M3 codes of
/// -2, -3, -4 and -6 times that power. Otherwise it is a pair of halves. It is linear in `shift`.
template <class E>
__device__ constexpr std::uint32_t fold_entry(std::uint32_t shift) {
  if constexpr (E::bits == 4) {
    return 0xCCC8C4C0U + shift * (each_byte << E4M3::mantissa_bits);
  } else {
    constexpr int exponent = E::bits == 6 ? E4M3::bias - E::bias : 0;  // See fold_fp6().
    return gpu::power_pair<Float16>(exponent) + shift * (each_half << Float16::mantissa_bits);
  }
}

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

/// Multiplies four E4M3 codes by a pair of halves. Results below 2^-6 are rounded. It needs sm_89.
__device__ __forceinline__ std::uint32_t fold_fp8(std::uint32_t four, std::uint32_t multiplier) {
  asm("{ .reg .b16 a, b; .reg .b32 x, y; mov.b32 {a, b}, %0;"
      "cvt.rn.f16x2.e4m3x2 x, a; mul.f16x2 x, x, %1; cvt.rn.satfinite.e4m3x2.f16x2 a, x;"
      "cvt.rn.f16x2.e4m3x2 y, b; mul.f16x2 y, y, %1; cvt.rn.satfinite.e4m3x2.f16x2 b, y;"
      "mov.b32 %0, {a, b}; }"
      : "+r"(four)
      : "r"(multiplier));
  return four;
}

/// Folds the four codes at the bottom of `four`. `ones` must be each_byte. It is a parameter because ptxas copies a
/// known constant to a register for each use.
template <class E>
__device__ __forceinline__ std::uint32_t fold_four(std::uint32_t four, std::uint32_t entry,
                                                   [[maybe_unused]] std::uint32_t ones) {
  if constexpr (E::bits == 4) {
    return fold_fp4(four, entry, ones);
  } else if constexpr (E::bits == 6) {
    return gpu::fold_fp6<E>(four, entry);
  } else {
    return fold_fp8(four, entry);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
