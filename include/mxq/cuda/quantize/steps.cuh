// The steps that all quantize kernels share after they have loaded their values: choose the scales, encode, and store.
// These versions implement the default options; option_steps.cuh has the general ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../common/codes.cuh"
#include "thread_tile.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// What a kernel writes.
enum class Sink {
  matrix,  ///< Scales and elements.
  scales,
  elements,  ///< Only the elements, using the scales that the matrix already holds.
  values,    ///< The dequantized values (fake quantization).
  any,       ///< Only as a template argument: the sink is a run-time value, and all options apply.
};

MXQ_DEVICE constexpr bool writes_scales(Sink sink) { return sink == Sink::matrix || sink == Sink::scales; }

struct QuantizeParams {
  DeviceValues source;
  DeviceQuantized matrix;  ///< With Sink::values, only the shape of its scales is set.
  DeviceValues values;
  ScaleRule scale_rule;
  const float* matrix_amax;   ///< If not null, the per-tensor or global scale is computed from this amax.
  float supplied;             ///< Otherwise the caller's scale or global scale, or 0 if there is none.
  RawMatrix supplied_scales;  ///< The caller's scale for each block, or empty.
  ThreadLayout layout;
  int thread_group_bits;  ///< In kernels with ThreadGroups, a CTA has 2^thread_group_bits of them.
};

/// Returns the matrix amax that a first pass has stored, or 0 if there was no such pass.
template <class F>
__device__ float stored_amax(const QuantizeParams& params) {
  return (is_per_tensor<F> || has_global_scale<F>)&&params.matrix_amax != nullptr ? *params.matrix_amax : 0.0F;
}

__device__ inline void store_global_scale(const QuantizeParams& params, float scale) {
  if (params.matrix.global_scales.first.stored != nullptr) *params.matrix.global_scales.first.stored = scale;
}

/// Returns the global scale. If the kernel writes scales, the thread with `is_first` also stores it.
template <class F, Sink To>
__device__ float resolve_global_scale(const QuantizeParams& params, float matrix_amax, bool is_first) {
  if constexpr (!has_global_scale<F>) {
    return 1.0F;
  } else if constexpr (To == Sink::elements) {
    return params.matrix.global_scales.first.get();
  } else {
    const float scale = params.matrix_amax != nullptr ? global_scale_for<F>(matrix_amax) : params.supplied;
    if (writes_scales(To) && is_first) store_global_scale(params, scale);
    return scale;
  }
}

/// The coordinate of the block that holds `vec`, which is also the position of its scale.
template <class F>
__device__ Position block_of(const ThreadVector& vec) {
  return {F::block_rows == whole_axis ? 0 : vec.row / F::block_rows,
          F::block_cols == whole_axis ? 0 : vec.col / F::block_cols};
}

/// Returns the stored, supplied or computed scale of `block`, which may lie outside the matrix.
template <class F, Sink To, class Scale = typename F::scale_type>
__device__ Scale choose_scale(const QuantizeParams& params, Position block, float amax, float global_scale) {
  if constexpr (To == Sink::elements) {
    return params.matrix.scales.has(block) ? params.matrix.scales.at<Scale>(block.row, block.col) : Scale{};
  } else {
    if constexpr (has_float_scales<F>) {
      if (block.row < params.supplied_scales.rows && block.col < params.supplied_scales.cols) {
        // The host cannot refuse a bad scale in device memory, so its block becomes NaN.
        const std::uint32_t bits = *gpu::address<std::uint32_t>(params.supplied_scales, block.row, block.col);
        return float_of(bits != 0 && bits < infinity_bits ? bits : quiet_nan_bits);
      }
      if (bits_of(params.supplied) != 0) return params.supplied;
    }
    return PolicyOf<F>::template choose<typename F::element_type>(amax, {params.scale_rule, global_scale});
  }
}

/// Stores the scale of `block`, or a zero if the block lies in the padding of swizzled scales.
template <class Scale>
__device__ void store_scale(const DeviceScales& scales, Position block, Scale scale) {
  if (block.row < scales.written.rows && block.col < scales.written.cols) {
    scales.at<Scale>(block.row, block.col) = sizeof(Scale) != 1 || scales.has(block) ? scale : Scale{};
  }
}

/// Returns the correctly rounded value / divisor, given the correctly rounded reciprocal, by one step of Markstein's
/// correction. Nothing may overflow, and a quotient near underflow is only right in its sign.
__device__ inline float divide_by_reciprocal(float value, float divisor, float reciprocal) {
  const float estimate = exact_multiply(value, reciprocal);
  return fmaf(-fmaf(estimate, divisor, -value), reciprocal, estimate);
}

/// Multiplies or divides `values` by `factor`, as the format requires. Returns false and leaves the values unchanged if
/// a division has an operand that is NaN or outside the range in which divide_by_reciprocal() is exact.
template <class F>
__device__ __forceinline__ bool scale_vector(Floats<vector_length>& values, float factor) {
  if constexpr (PolicyOf<F>::scaling == Scaling::divide) {
    if (!(factor > 0x1p-60F && factor < 0x1p60F && gpu::amax_of(values) < 0x1p60F)) return false;
    const float reciprocal = __frcp_rn(factor);
#pragma unroll
    for (float& value : values.at) value = divide_by_reciprocal(value, factor, reciprocal);
  } else {
#pragma unroll
    for (float& value : values.at) value = exact_multiply(value, factor);
  }
  return true;
}

/// The slow path, for any values and any divisor. With a NaN divisor, every code is 0.
template <class E>
__device__ __noinline__ CodeWords<E, vector_length> encode_divided(Floats<vector_length> values, float divisor) {
  if (is_nan(divisor)) return {};
#pragma unroll
  for (float& value : values.at) value = exact_divide(value, divisor);
  return gpu::encode_vector<E, true>(values);
}

/// Encodes a thread vector of `count` values and its padding.
template <class F, Sink To, class E = typename F::element_type>
__device__ __forceinline__ CodeWords<E, vector_length> encode_with_scale(Floats<vector_length> values, int count,
                                                                         typename F::scale_type scale,
                                                                         float global_scale) {
  const float factor = PolicyOf<F>::encode_factor(scale, global_scale);
  // A stored scale can be negative. Give the padding the same sign, so that it encodes as +0.
  if constexpr (To == Sink::elements) {
#pragma unroll
    for (int i = 0; i < vector_length; ++i) {
      if (i >= count) values.at[i] = float_of(bits_of(factor) & sign_bit);
    }
  }
  if constexpr (PolicyOf<F>::scaling == Scaling::divide) {
    return gpu::scale_vector<F>(values, factor) ? gpu::encode_vector<E, false>(values)
                                                : gpu::encode_divided<E>(values, factor);
  } else {
    gpu::scale_vector<F>(values, factor);
    // A scale that is computed from the values is NaN if any value is, so the NaN test of `factor` covers them.
    constexpr bool may_meet_nan = To == Sink::elements || has_float_scales<F>;
    const CodeWords<E, vector_length> codes = gpu::encode_vector<E, may_meet_nan>(values);
    return is_nan(factor) ? CodeWords<E, vector_length>{} : codes;
  }
}

/// Dequantizes two vectors of codes into `values`, and stores the values.
template <class F, class E = typename F::element_type>
__device__ __forceinline__ void store_decoded(const QuantizeParams& params, const ThreadVector (&vecs)[2],
                                              const CodeWords<E, vector_length> (&codes)[2],
                                              Floats<vector_length> (&values)[2],
                                              const typename F::scale_type (&scales)[2], float global_scale) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float factor = gpu::factor_of<F>(scales[r], global_scale);
#pragma unroll
    for (int i = 0; i < vector_length; ++i) values[r].at[i] = exact_multiply(gpu::decode_at<E>(codes[r], i), factor);
  }
  gpu::store_vectors(params.values, vecs, values);
}

/// Encodes two thread vectors, and stores their codes or, for fake quantization, their dequantized values.
template <class F, Sink To>
__device__ __forceinline__ void encode_and_store(const QuantizeParams& params, const ThreadVector (&vecs)[2],
                                                 Floats<vector_length> (&values)[2],
                                                 const typename F::scale_type (&scales)[2], float global_scale) {
  using E = typename F::element_type;
  const CodeWords<E, vector_length> codes[2] = {
      gpu::encode_with_scale<F, To>(values[0], vecs[0].count, scales[0], global_scale),
      gpu::encode_with_scale<F, To>(values[1], vecs[1].count, scales[1], global_scale)};
  if constexpr (To == Sink::values) {
    gpu::store_decoded<F>(params, vecs, codes, values, scales, global_scale);
  } else {
    gpu::store_codes<E>(params.matrix, vecs, codes);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
