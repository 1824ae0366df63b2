// Which formats the FP8 tensor cores can take.
#pragma once

#include <type_traits>

#include "epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <class F>
inline constexpr bool is_e4m3 = std::is_same_v<typename F::element_type, E4M3>;

template <class F>
inline constexpr bool is_fp8 = is_e4m3<F> || std::is_same_v<typename F::element_type, E5M2>;

/// Whether each block of 32 values has a power-of-two scale.
template <class F>
inline constexpr bool is_mx_32 = F::scale_kind == ScaleKind::e8m0&& F::block_cols == 32 && F::block_rows == 1;

/// Whether E4M3 holds every value of element E.
template <class E>
inline constexpr bool folds_to_e4m3 = TypeList<E2M1, E2M3, E3M2, E4M3>::contains<E>;

/// The exponent of the largest power of two by which all values of E stay within E4M3's range.
template <class E>
inline constexpr int fold_headroom = [] {
  int exponent = 0;
  while (E::max * power_of_two(exponent + 1) <= E4M3::max) ++exponent;
  return exponent;
}();

/// By how many binades a block's scale may lie below the largest, so that folding loses no bit of any value.
template <class E>
inline constexpr int exact_span = fold_headroom<E> - (E::bias + E::mantissa_bits) + (E4M3::bias + E4M3::mantissa_bits);

}  // namespace mxq::detail::inline MXQ_ABI::gpu
