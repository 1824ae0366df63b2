// Encoding, decoding, loading and storing vectors of packed codes. Every constant is derived from the element's traits.
#pragma once

#include <cuda_fp8.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../base/exact.hpp"
#include "../../format/element.hpp"
#include "../../format/format.hpp"
#include "values.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <int Count>
struct Words {
  std::uint32_t at[Count];
};

/// `Length` packed codes, in the same byte order as in memory.
template <class E, int Length>
using CodeWords = Words<(Length * storage_bits<E> + 31) / 32>;

inline constexpr std::uint32_t each_byte = 0x01010101U;

/// Packs byte number `Byte` of each of four words into one word.
template <int Byte>
__device__ std::uint32_t collect_bytes(const std::uint32_t (&words)[4]) {
  constexpr unsigned pick = Byte + (Byte + 4) * 16;
  return __byte_perm(__byte_perm(words[0], words[1], pick), __byte_perm(words[2], words[3], pick), 0x5410);
}

/// Returns a word whose lowest byte is the code of `value`, which must not be NaN. A Minifloat's sign is left out. The
/// floating-point adder does the rounding: adding a constant whose ulp is the code's step leaves the code in the low
/// bits of the sum.
template <class E>
__device__ std::uint32_t round_to_code(float value) {
  if constexpr (E::is_integer) {
    return __float_as_uint(fmaf(fminf(fmaxf(value, -E::max), E::max), 1 / E::step, 0x1.8p23F));
  } else if constexpr (E::mantissa_bits == 0) {
    // Without mantissa bits, ties go to the even exponent, which the adder cannot do.
    return mxq::encode<E>(value) & (E::sign_mask - 1U);
  } else if constexpr (E::exponent_bits == 2 && E::bias == 1) {
    // With only three binades, the code is the minimum of three linear functions of the magnitude. That takes work off
    // the integer unit, which is the busier one.
    constexpr float slope = 1 << E::mantissa_bits;
    const auto line = [&](float gain, float start) {
      return __float_as_int(fmaf(fabsf(value), gain, 0x1p23F + start));
    };
    constexpr int largest = bits_of(0x1p23F) + E::max_code;
    return min(__vimin3_s32(line(slope, 0), line(slope / 2, slope), line(slope / 4, 2 * slope)), largest);
  } else {
    constexpr int dropped = 23 - E::mantissa_bits;
    constexpr int offset = (256 - ((128 - E::bias) << E::mantissa_bits) % 256) % 256;  // Rebiases the low byte.
    constexpr float magic = float_of(bits_of(power_of_two(dropped)) + offset);
    const float magnitude = fminf(fabsf(value), E::max);
    const std::uint32_t binade = __float_as_uint(fmaxf(magnitude, E::min_normal)) & infinity_bits;
    return __float_as_uint(fmaf(__uint_as_float(binade), magic, magnitude)) + (binade >> dropped);
  }
}

#if __CUDA_ARCH__ >= 890
/// Encodes four values with the hardware's FP8 conversion. FP6 uses it too: after clamping and rescaling, an FP6 code
/// equals one of the smallest codes of the FP8 element that has the same mantissa width.
template <class E>
__device__ __forceinline__ std::uint32_t convert_four(const float* values) {
  using Wide = std::conditional_t<E::mantissa_bits == 3, E4M3, E5M2>;
  constexpr auto kind = E::mantissa_bits == 3 ? __NV_E4M3 : __NV_E5M2;
  float fitted[4] = {values[0], values[1], values[2], values[3]};
  if constexpr (E::bits != 8) {
#pragma unroll
    for (float& value : fitted) {
      asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(E::max));
      value *= Wide::min_normal / E::min_normal;
    }
  }
  const std::uint32_t codes =
      __byte_perm(__nv_cvt_float2_to_fp8x2({fitted[0], fitted[1]}, __NV_SATFINITE, kind),
                  __nv_cvt_float2_to_fp8x2({fitted[2], fitted[3]}, __NV_SATFINITE, kind), 0x5410);
  constexpr std::uint32_t signs = E::sign_mask * each_byte;
  return E::bits == 8 ? codes : (codes & 0x7F * each_byte) | (codes >> (8 - E::bits) & signs);
}
#endif

/// Adds the signs of the floats in `bits` to four unsigned codes, one per byte. Integer codes already have their signs.
template <class E>
__device__ __forceinline__ std::uint32_t join_signs(std::uint32_t codes, const std::uint32_t (&bits)[4]) {
  if constexpr (E::is_integer) return codes & code_mask<E> * each_byte;
  std::uint32_t signs = gpu::collect_bytes<3>(bits);
  if constexpr (E::specials == Specials::fnuz) signs &= codes + 0x7F * each_byte;  // Zero has no sign.
  return codes | (signs >> (8 - E::bits) & E::sign_mask * each_byte);
}

/// Encodes four values into one code per byte. A value may be NaN only if `MayBeNan` is set.
template <class E, bool MayBeNan>
__device__ __forceinline__ std::uint32_t encode_four(const float* values) {
#if __CUDA_ARCH__ >= 890
  if constexpr (std::is_same_v<E, E4M3> || std::is_same_v<E, E5M2> ||
                (!MayBeNan && (std::is_same_v<E, E2M3> || std::is_same_v<E, E3M2>))) {
    return gpu::convert_four<E>(values);
  } else
#endif
  {
    std::uint32_t rounded[4];
    std::uint32_t bits[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool nan = MayBeNan && is_nan(values[i]);
      rounded[i] = nan ? E::nan_code : gpu::round_to_code<E>(values[i]);
      bits[i] = nan ? 0 : __float_as_uint(values[i]);
    }
    return gpu::join_signs<E>(gpu::collect_bytes<0>(rounded), bits);
  }
}

/// Packs the 16 codes in `four`, which has one code per byte and is overwritten.
template <class E>
__device__ __forceinline__ CodeWords<E, 16> pack_vector(std::uint32_t (&four)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (storage_bits<E> == 4) {
      four[i] += four[i] >> 4;  // Bytes 0 and 2 hold the codes.
    } else if constexpr (storage_bits<E> == 6) {
      const std::uint32_t pairs = (four[i] & 0x003F003FU) | (four[i] >> 2 & ~0x003F003FU);
      four[i] = (pairs & 0xFFFU) | (pairs >> 4 & ~0xFFFU);  // Bytes 0 to 2 hold the codes.
    }
  }
  if constexpr (storage_bits<E> == 4) {
    return {__byte_perm(four[0], four[1], 0x6420), __byte_perm(four[2], four[3], 0x6420)};
  } else if constexpr (storage_bits<E> == 6) {
    return {__byte_perm(four[0], four[1], 0x4210), __byte_perm(four[1], four[2], 0x5421),
            __byte_perm(four[2], four[3], 0x6542)};
  } else {
    return {four[0], four[1], four[2], four[3]};
  }
}

template <class E, bool MayBeNan>
__device__ __forceinline__ CodeWords<E, 16> encode_vector(const Floats<16>& values) {
  std::uint32_t four[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) four[i] = gpu::encode_four<E, MayBeNan>(values.at + 4 * i);
  return gpu::pack_vector<E>(four);
}

/// Decodes the code in the highest bits of `word`, and ignores the other bits. A NaN code may give any NaN.
template <class E>
__device__ float decode_top(std::uint32_t word) {
  if constexpr (E::is_integer) {
    constexpr std::uint32_t zero = bits_of(0x1p23F) + E::sign_mask;  // A float whose ulp is 1.
    return fmaf(float_of(word >> (32 - E::bits) ^ zero), E::step, -float_of(zero) * E::step);
  } else {
    // Moving the code's fields into a float's fields gives its value times a power of two, even for subnormals.
    constexpr int shift = 23 - E::mantissa_bits;
    std::uint32_t bits = static_cast<std::uint32_t>(static_cast<int>(word) >> (8 - E::exponent_bits)) &
                         (sign_bit | (E::sign_mask - 1U) << shift);
    if constexpr (E::specials == Specials::fnuz) {
      if (bits == sign_bit) bits = quiet_nan_bits;
    } else if constexpr (E::specials != Specials::none) {
      constexpr float largest = float_of(std::uint32_t{E::max_code} << shift);
      if (fabsf(float_of(bits)) > largest) bits |= E::specials == Specials::ieee ? infinity_bits : quiet_nan_bits;
    }
    // With a negative bias, that power is no float.
    constexpr float rebias = power_of_two(127 - larger(E::bias, 0));
    constexpr float rest = power_of_two(-smaller(E::bias, 0));
    const float value = exact_multiply(float_of(bits), rebias);
    return E::bias < 0 ? exact_multiply(value, rest) : value;
  }
}

/// Decodes code number `index`, which may straddle two words.
template <class E, int Count>
__device__ __forceinline__ float decode_at(const Words<Count>& codes, int index) {
  const int end = index * static_cast<int>(storage_bits<E>) + E::bits;
  const int last = (end - 1) / 32;
  const int spare = 32 * (last + 1) - end;
  return gpu::decode_top<E>(spare + E::bits <= 32
                                ? codes.at[last] << spare
                                : __funnelshift_l(codes.at[larger(last, 1) - 1], codes.at[last], spare));
}

/// Decodes a scale of type E4M3 or UE5M3 without the loop that decode() has for subnormals.
template <class S>
__device__ float decode_scale(std::uint32_t scale) {
  if constexpr (S::sign_mask != 0) {
    return gpu::decode_top<S>(scale << 24);
  } else {
    constexpr float rebias = power_of_two(127 - S::bias);
    return exact_multiply(float_of(scale == S::nan_code ? quiet_nan_bits : scale << (23 - S::mantissa_bits)), rebias);
  }
}

/// Returns the factor that turns a block's decoded elements into values, as the policy's decode_factor() does.
template <class F>
__device__ float factor_of(typename F::scale_type scale, float global_scale) {
  if constexpr (MinifloatScales<PolicyOf<F>>) {
    const float value = gpu::decode_scale<typename PolicyOf<F>::Type>(scale);
    return has_global_scale<F> ? exact_multiply(global_scale, value) : value;
  } else {
    return PolicyOf<F>::decode_factor(scale, global_scale);
  }
}

template <int Count>
__device__ __noinline__ Words<Count> gather_bytes(const std::uint8_t* first, std::ptrdiff_t stride, int bytes) {
  Words<Count> words{};
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    if (i < bytes) words.at[i / 4] |= std::uint32_t{first[i * stride]} << (i % 4 * 8);
  }
  return words;
}

template <int Count>
__device__ __noinline__ void scatter_bytes(std::uint8_t* first, std::ptrdiff_t stride, int bytes, Words<Count> words) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    if (i < bytes) first[i * stride] = static_cast<std::uint8_t>(words.at[i / 4] >> (i % 4 * 8));
  }
}

/// The byte offset, within a row, at which the code of column `col` starts.
template <class E>
__device__ std::size_t byte_of(std::size_t col) {
  return storage_bits<E> == 8 ? col : col / 2 * (storage_bits<E> / 2) / 2;
}

template <class E>
__device__ int bytes_of(int codes) {
  return (codes * static_cast<int>(storage_bits<E>) + 7) / 8;
}

/// Loads eight codes from a matrix with Access::row_vectors.
template <class E>
__device__ CodeWords<E, 8> load_eight(const std::uint8_t* first) {
  if constexpr (storage_bits<E> == 4) {
    return {*reinterpret_cast<const std::uint32_t*>(first)};
  } else if constexpr (storage_bits<E> == 6) {
    const auto* const halves = reinterpret_cast<const std::uint16_t*>(first);
    return {__byte_perm(halves[0], halves[1], 0x5410), halves[2]};
  } else {
    const uint2 both = *reinterpret_cast<const uint2*>(first);
    return {both.x, both.y};
  }
}

/// Stores the codes of two thread vectors. With Access::column_pairs, the second must lie directly below the first.
template <class E>
__device__ __forceinline__ void store_codes(const DeviceQuantized& destination, const ThreadVector (&vecs)[2],
                                            const CodeWords<E, 16> (&codes)[2]) {
  const RawMatrix& raw = destination.elements;
  if (destination.access == Access::column_pairs && vecs[1].padded_count == 16) {
    std::uint8_t* const first = address(raw, vecs[0].row, gpu::byte_of<E>(vecs[0].col));
#pragma unroll
    for (int i = 0; i < gpu::bytes_of<E>(16); ++i) {
      *reinterpret_cast<std::uint16_t*>(first + i * raw.col_stride) =
          static_cast<std::uint16_t>(__byte_perm(codes[0].at[i / 4], codes[1].at[i / 4], i % 4 * 0x11 + 0x40));
    }
    return;
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    std::uint8_t* const first = address(raw, vecs[r].row, gpu::byte_of<E>(vecs[r].col));
    const auto& words = codes[r].at;
    if (destination.access != Access::row_vectors || vecs[r].padded_count != 16) {
      if (vecs[r].padded_count != 0)
        gpu::scatter_bytes(first, raw.col_stride, gpu::bytes_of<E>(vecs[r].padded_count), codes[r]);
    } else if constexpr (storage_bits<E> == 4) {
      *reinterpret_cast<uint2*>(first) = {words[0], words[1]};
    } else if constexpr (storage_bits<E> == 6) {
      *reinterpret_cast<uint3*>(first) = {words[0], words[1], words[2]};
    } else {
      *reinterpret_cast<uint4*>(first) = {words[0], words[1], words[2], words[3]};
    }
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
