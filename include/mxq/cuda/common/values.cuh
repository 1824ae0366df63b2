// Loading and storing float, half and bfloat16 values. Arithmetic that may meet a subnormal is written in PTX, where
// --use_fast_math cannot flush it to zero.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../base/float_bits.hpp"
#include "../../format/half.hpp"
#include "operands.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <int Count>
struct Floats {
  float at[Count];
};

__device__ inline float exact_multiply_add(float a, float b, float c) {
  float result;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

/// Returns max(largest, |value|), or NaN if either is NaN.
__device__ inline float larger_magnitude(float largest, float value) {
  float result;
  asm("{ .reg .f32 t; abs.f32 t, %2; max.NaN.f32 %0, %1, t; }" : "=f"(result) : "f"(largest), "f"(value));
  return result;
}

template <int Count>
__device__ float amax_of(const Floats<Count>& values) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) largest = larger_magnitude(largest, values.at[i]);
  return largest;
}

/// Converts the two 16-bit floats that are packed in `pair`.
template <class T>
__device__ float2 widen(std::uint32_t pair) {
  if constexpr (std::is_same_v<T, BFloat16>) return {float_of(pair << 16), float_of(pair & 0xFFFF0000U)};
  float2 result;
  asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=f"(result.x), "=f"(result.y)
      : "r"(pair));
  return result;
}

/// Rounds two floats to nearest and packs them as 16-bit floats. A NaN becomes 0x7FFF.
template <class T>
__device__ std::uint32_t narrow(float low, float high) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  }
  return pair;
}

/// Converts two adjacent values of type T from and to their stored bits. GPU arithmetic encodes every NaN as the
/// largest signed integer, so an integer minimum turns it into the quiet NaN that the host stores.
template <class T>
struct ValuePair {
  using Bits = std::uint32_t;
  __device__ static float2 read(Bits bits) { return gpu::widen<T>(bits); }
  __device__ static Bits write(float a, float b) {
    return __vmins2(gpu::narrow<T>(a, b), T::quiet_nan_bits * 0x10001U);
  }
};

template <>
struct ValuePair<float> {
  using Bits = int2;
  __device__ static float2 read(Bits bits) { return {__int_as_float(bits.x), __int_as_float(bits.y)}; }
  __device__ static Bits write(float a, float b) {
    return {min(__float_as_int(a), int{quiet_nan_bits}), min(__float_as_int(b), int{quiet_nan_bits})};
  }
};

/// The values that one 128-bit load or store moves.
template <class T>
union Packed128 {
  static constexpr int length = 16 / sizeof(T);
  uint4 whole;
  typename ValuePair<T>::Bits pairs[length / 2];
};

template <class Visitor>
__device__ __forceinline__ void visit_type(ValueType type, Visitor visitor) {
  switch (type) {
    case ValueType::bfloat16: return visitor(BFloat16{});
    case ValueType::float16: return visitor(Float16{});
    default: return visitor(float{});
  }
}

__device__ inline float load_value(const std::uint8_t* place, ValueType type) {
  if (type == ValueType::float32) return *reinterpret_cast<const float*>(place);
  const std::uint32_t bits = *reinterpret_cast<const std::uint16_t*>(place);
  return type == ValueType::float16 ? gpu::widen<Float16>(bits).x : gpu::widen<BFloat16>(bits).x;
}

__device__ inline void store_value(std::uint8_t* place, ValueType type, float value) {
  if (type == ValueType::float32) {
    *reinterpret_cast<int*>(place) = ValuePair<float>::write(value, value).x;
  } else {
    // Half of a ValuePair would not do: before CUDA 12.4, ptxas turns the constant of its minimum into 0 for sm_90.
    const bool is_half = type == ValueType::float16;
    const auto bits =
        static_cast<std::int16_t>(is_half ? gpu::narrow<Float16>(value, value) : gpu::narrow<BFloat16>(value, value));
    *reinterpret_cast<std::int16_t*>(place) =
        static_cast<std::int16_t>(min(int{bits}, int{is_half ? Float16::quiet_nan_bits : BFloat16::quiet_nan_bits}));
  }
}

// gather() and scatter() are the slow path for ragged edges and unusual strides. They are not inlined, so that they are
// compiled once and not into every kernel.

template <int Length>
__device__ __noinline__ Floats<Length> gather(const std::uint8_t* first, std::ptrdiff_t stride, ValueType type,
                                              int count) {
  Floats<Length> values;
  visit_type(type, [&]<class T>(T /*tag*/) {
    // Issue all loads before the first conversion, so that their latencies overlap.
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;
    std::uint32_t bits[Length];
#pragma unroll
    for (int i = 0; i < Length; ++i) bits[i] = i < count ? *reinterpret_cast<const Bits*>(first + i * stride) : 0;
#pragma unroll
    for (int i = 0; i < Length; ++i)
      values.at[i] = sizeof(T) == 4 ? __uint_as_float(bits[i]) : gpu::widen<T>(bits[i]).x;
  });
  return values;
}

template <int Length>
__device__ __noinline__ void scatter(std::uint8_t* first, std::ptrdiff_t stride, ValueType type, int count,
                                     Floats<Length> values) {
#pragma unroll
  for (int i = 0; i < Length; ++i) {
    if (i < count) store_value(first + i * stride, type, values.at[i]);
  }
}

/// Loads two thread vectors, and fills their padding with zeros. With Access::column_pairs, the second vector must lie
/// directly below the first. If the second vector is outside the matrix, its values may be a copy of the first's.
template <int Length>
__device__ __forceinline__ void load_vectors(const DeviceValues& source, const ThreadVector (&vecs)[2],
                                             Floats<Length> (&values)[2]) {
  const std::uint8_t* const first = address(source.raw, vecs[0].row, vecs[0].col);
  const std::uint8_t* const places[2] = {
      first, vecs[1].padded_count == 0 ? first : address(source.raw, vecs[1].row, vecs[1].col)};
  if (source.access == Access::row_vectors && vecs[0].count == Length &&
      (vecs[1].count == Length || vecs[1].padded_count == 0)) {
    visit_type(source.type, [&]<class T>(T /*tag*/) {
      constexpr int step = Packed128<T>::length;
#pragma unroll
      for (int i = 0; i < 2 * Length; i += step) {
        const Packed128<T> vector{reinterpret_cast<const uint4*>(places[i / Length])[i % Length / step]};
#pragma unroll
        for (int j = 0; j < step; j += 2) {
          const float2 pair = ValuePair<T>::read(vector.pairs[j / 2]);
          values[i / Length].at[i % Length + j] = pair.x;
          values[i / Length].at[i % Length + j + 1] = pair.y;
        }
      }
    });
  } else if (source.access == Access::column_pairs && vecs[1].count == Length) {
    visit_type(source.type, [&]<class T>(T /*tag*/) {
#pragma unroll
      for (int i = 0; i < Length; ++i) {
        const float2 pair = ValuePair<T>::read(
            *reinterpret_cast<const typename ValuePair<T>::Bits*>(first + i * source.raw.col_stride));
        values[0].at[i] = pair.x;
        values[1].at[i] = pair.y;
      }
    });
  } else {
    values[0] = gpu::gather<Length>(places[0], source.raw.col_stride, source.type, vecs[0].count);
    values[1] = gpu::gather<Length>(places[1], source.raw.col_stride, source.type, vecs[1].count);
  }
}

/// Stores two thread vectors. With Access::column_pairs, the second vector must lie directly below the first.
template <int Length>
__device__ __forceinline__ void store_vectors(const DeviceValues& destination, const ThreadVector (&vecs)[2],
                                              const Floats<Length> (&values)[2]) {
  const RawMatrix& raw = destination.raw;
  if (destination.access == Access::column_pairs && vecs[1].count == Length) {
    visit_type(destination.type, [&]<class T>(T /*tag*/) {
#pragma unroll
      for (int i = 0; i < Length; ++i) {
        *gpu::address<typename ValuePair<T>::Bits>(raw, vecs[0].row, vecs[0].col + i) =
            ValuePair<T>::write(values[0].at[i], values[1].at[i]);
      }
    });
    return;
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    std::uint8_t* const first = address(raw, vecs[r].row, vecs[r].col);
    if (destination.access == Access::row_vectors && vecs[r].count == Length) {
      visit_type(destination.type, [&]<class T>(T /*tag*/) {
        constexpr int step = Packed128<T>::length;
#pragma unroll
        for (int i = 0; i < Length; i += step) {
          Packed128<T> vector;
#pragma unroll
          for (int j = 0; j < step; j += 2) {
            vector.pairs[j / 2] = ValuePair<T>::write(values[r].at[i + j], values[r].at[i + j + 1]);
          }
          reinterpret_cast<uint4*>(first)[i / step] = vector.whole;
        }
      });
    } else if (vecs[r].count != 0) {
      gpu::scatter<Length>(first, raw.col_stride, destination.type, vecs[r].count, values[r]);
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
