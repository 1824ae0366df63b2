// Converting a block's scale to the 16-bit multiplier that turns its decoded codes into weights.
#pragma once

#include <cstdint>
#include <type_traits>

#include "fragments.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// NVFP4's scales reach 448, so their multipliers fit in T only if a factor of 2^multiplier_headroom is applied to the
/// accumulators instead.
template <class F, class T>
inline constexpr int multiplier_headroom =
    F::scale_kind == ScaleKind::e4m3&& rebias<typename F::element_type, T> == T::bias - 1 && epilogue_gain<F> == 1 ? 7
                                                                                                                   : 0;

template <class F, class T>
inline constexpr float accumulator_factor = 1 << multiplier_headroom<F, T>;

/// Two equal values of T that turn the result of unpack_pair() into weights: the scale times
/// 2^(rebias - multiplier_headroom).
struct Multiplier {
  std::uint32_t pair;
  bool exists;  ///< False if the scale is NaN, or the multiplier is no normal value of T.
};

/// A scale in a register. A byte scale is zero-extended.
template <class F>
using LoadedScale = std::conditional_t<has_float_scales<F>, float, std::uint32_t>;

/// The part of a block's scale that is applied before the sum over K.
template <class F>
__device__ __forceinline__ float block_factor(LoadedScale<F> scale) {
  constexpr float lowering = 1 / epilogue_gain<F>;
  return scales_whole_rows<F> ? lowering : gpu::factor_of<F>(static_cast<typename F::scale_type>(scale), lowering);
}

/// The multipliers of two E4M3 scales, each in one half of `both`. The scales must be neither negative nor NaN.
template <class F, class T>
__device__ __forceinline__ std::uint32_t e4m3_multipliers(std::uint32_t both) {
  const std::uint32_t scales = gpu::multiply_pairs<T>(both << (T::mantissa_bits - E4M3::mantissa_bits),
                                                      gpu::power_pair<T>(T::bias - E4M3::bias));
  return gpu::multiply_pairs<T>(scales,
                                gpu::power_pair<T>(rebias<typename F::element_type, T> - multiplier_headroom<F, T>));
}

template <class F, class T>
__device__ __forceinline__ Multiplier multiplier_for(LoadedScale<F> scale) {
  constexpr int shift = rebias<typename F::element_type, T>;
  if constexpr (std::is_same_v<PolicyOf<F>, E8M0Scales>) {
    const std::uint32_t field = scale + (shift + T::bias) - E8M0::bias;
    return {field * (each_half << T::mantissa_bits), field - 1 < 2U * T::bias};
  } else if constexpr (multiplier_headroom<F, T> != 0) {
    return {gpu::e4m3_multipliers<F, T>(scale * each_half), scale <= E4M3::max_code};
  } else {
    constexpr float gain = power_of_two(shift);
    constexpr float lowest = power_of_two(1 - T::bias);
    constexpr float highest = power_of_two(T::bias);
    const float value = exact_multiply(gpu::block_factor<F>(scale), gain);
    return {gpu::narrow<T>(value, value), scales_whole_rows<F> || (value >= lowest && value <= highest)};
  }
}

/// The slow path for any scale: the multiplier split into two factors, which are applied one after the other.
struct Multipliers {
  std::uint32_t first, second;
};

template <class F, class T>
__device__ __forceinline__ Multipliers multipliers_for(LoadedScale<F> loaded) {
  constexpr float gain = power_of_two(rebias<typename F::element_type, T>);
  const float scale = exact_multiply(gpu::block_factor<F>(loaded), 1 / accumulator_factor<F, T>);
  if constexpr (std::is_same_v<T, BFloat16>) {
    return {bits_of(gain) / 0x10000 * each_half, gpu::narrow<T>(scale, scale)};
  } else {
    // Each factor takes half of the exponent. The first is a power of two, and only the second may be NaN.
    const float total = scale * gain;
    const int half = min(max(((bits_of(total) >> 23 & 0xFF) + 1) / 2, 40U), 79U) - 64;
    const float second = total * power_of_two(-half);
    return {gpu::narrow<T>(power_of_two(half), power_of_two(half)), gpu::narrow<T>(second, second)};
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
