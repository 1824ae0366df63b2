// The vector operations in AVX-512. portable.hpp says what they do.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/interface.hpp"

namespace mxq::detail::inline MXQ_ABI::avx512 {

/// The 64 indices of a byte permutation, computed at compile time.
struct ByteIndices {
  alignas(64) std::uint8_t indices[64] = {};

  template <class Rule>
  constexpr explicit ByteIndices(Rule rule) noexcept {
    for (std::size_t i = 0; i < 64; ++i) indices[i] = static_cast<std::uint8_t>(rule(i));
  }
};

template <std::size_t Byte>
inline constexpr ByteIndices byte_of_each_lane([](std::size_t i) { return i % 32 * 4 + Byte; });

/// Which of 64 codes must sit in byte `i` so that unpacking, which works within 128-bit quarters, puts them in order.
constexpr std::size_t code_to_unpack(std::size_t i) noexcept { return i % 16 / 4 * 16 + i / 16 * 4 + i % 4; }

/// Gathers the bytes of those codes, four codes to a 32-bit lane.
template <std::size_t Bits>
inline constexpr ByteIndices unpack_order([](std::size_t i) { return code_to_unpack(i / 4 * 4) * Bits / 8 + i % 4; });

/// Where each code then starts in its 64-bit lane.
template <std::size_t Bits>
inline constexpr ByteIndices code_shifts([](std::size_t i) { return i % 8 / 4 * 32 + i % 4 * Bits; });

inline constexpr ByteIndices drop_fourth_bytes([](std::size_t i) { return i / 3 * 4 + i % 3; });
inline constexpr ByteIndices spread_three_bytes([](std::size_t i) { return i / 4 * 3 + i % 4; });

}  // namespace mxq::detail::inline MXQ_ABI::avx512

MXQ_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni")
namespace mxq::detail::inline MXQ_ABI::avx512 {

inline constexpr std::size_t lanes = 16;
inline constexpr std::size_t vector_registers = 32;

#include "vector_types.inl"
#include "x86.inl"

MXQ_INLINE __m512i raw(U32 value) noexcept { return as<__m512i>(value); }

MXQ_INLINE __m512i permute_bytes(const ByteIndices& order, __m512i bytes) noexcept {
  return _mm512_permutexvar_epi8(load<__m512i>(order.indices), bytes);
}

MXQ_INLINE F32 multiply_add(F32 a, F32 b, F32 c) noexcept { return _mm512_fmadd_ps(a, b, c); }

MXQ_INLINE F32 canonical(F32 values) noexcept {
  U32 result = splat(quiet_nan_bits);  // The table keeps this for the two classes of NaN, and the value for the others.
  __asm__("{vfixupimmps $0, %2, %1, %0|vfixupimmps %0, %1, %2, 0}"
          : "+v"(result)
          : "v"(values), "v"(splat(0x11111100U)));
  return as<F32>(result);
}

template <unsigned Max, std::size_t Count>
MXQ_INLINE I32 dot_bytes(I32 sum, const U32* unsigned_bytes, const U32* signed_bytes) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    sum = as<I32>(_mm512_dpbusd_epi32(as<__m512i>(sum), raw(unsigned_bytes[i]), raw(signed_bytes[i])));
  }
  return sum;
}

MXQ_INLINE F32 select_lanes(F32 values, U32 indices) noexcept { return _mm512_permutexvar_ps(raw(indices), values); }

template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  return as<U32>(_mm512_permutexvar_epi8(raw(bytes), load<__m512i>(table)));
}

template <std::size_t Width>
MXQ_INLINE void exchange(U32& a, U32& b) noexcept {
  const __m512i x = raw(a);
  const __m512i y = raw(b);
  if constexpr (Width == 1) {
    a = as<U32>(_mm512_mask_shuffle_epi32(x, 0xAAAA, y, _MM_PERM_CCAA));
    b = as<U32>(_mm512_mask_shuffle_epi32(y, 0x5555, x, _MM_PERM_DDBB));
  } else if constexpr (Width == 2) {
    a = as<U32>(_mm512_unpacklo_epi64(x, y));
    b = as<U32>(_mm512_unpackhi_epi64(x, y));
  } else if constexpr (Width == 4) {
    a = as<U32>(_mm512_mask_permutex_epi64(x, 0xCC, y, 0x44));
    b = as<U32>(_mm512_mask_permutex_epi64(y, 0x33, x, 0xEE));
  } else {
    a = as<U32>(_mm512_shuffle_i32x4(x, y, 0x44));
    b = as<U32>(_mm512_shuffle_i32x4(x, y, 0xEE));
  }
}

MXQ_INLINE U32 load_widened(const std::uint8_t* items) noexcept {
  return as<U32>(_mm512_cvtepu8_epi32(load<__m128i>(items)));
}

MXQ_INLINE U32 load_widened(const BFloat16* items) noexcept {
  return as<U32>(_mm512_cvtepu16_epi32(load<__m256i>(items)));
}

MXQ_INLINE I32 load_signed_bytes(const std::uint8_t* items) noexcept {
  return as<I32>(_mm512_cvtepi8_epi32(load<__m128i>(items)));
}

MXQ_INLINE void store_narrowed(BFloat16* items, U32 values) noexcept {
  store(items, _mm512_cvtepi32_epi16(raw(values)));
}

MXQ_INLINE void store_narrowed(std::uint8_t* items, U32 values) noexcept {
  store(items, _mm512_cvtepi32_epi8(raw(values)));
}

MXQ_INLINE F32 load_lanes(const Float16* items) noexcept { return _mm512_cvtph_ps(load<__m256i>(items)); }

MXQ_INLINE void store_lanes(Float16* items, F32 values) noexcept {
  store(items, _mm512_maskz_cvtps_ph(0xFFFF, values, _MM_FROUND_TO_NEAREST_INT));
}

/// Exactly the bytes of 64 packed codes.
template <std::size_t Bits>
MXQ_INLINE __m512i load_packed(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 4) return _mm512_castsi256_si512(load<__m256i>(packed));
  return Bits == 6 ? _mm512_maskz_loadu_epi64(0x3F, packed) : load<__m512i>(packed);
}

template <class E>
inline constexpr float minifloat_gain = 1.0F;

/// Looks up the two bytes of each value.
template <class E, std::size_t Bits>
MXQ_INLINE void decode_minifloats(const std::uint8_t* packed, F32 (&values)[4]) noexcept {
  __m512i codes = permute_bytes(unpack_order<Bits>, load_packed<Bits>(packed));
  if constexpr (Bits < 8) codes = _mm512_multishift_epi64_epi8(load<__m512i>(code_shifts<Bits>.indices), codes);
  const auto look_up = [codes](const std::uint8_t* table) {
    if constexpr (E::bits <= 6) {
      return _mm512_permutexvar_epi8(codes, load<__m512i>(table));
    } else {
      return _mm512_permutex2var_epi8(load<__m512i>(table), codes, load<__m512i>(table + 64));
    }
  };
  __m512i high = look_up(decode_table<E>.high);
  __m512i low = look_up(decode_table<E>.low);
  if constexpr (E::bits == 8) {  // The lookup takes seven bits.
    const __m512i signs = _mm512_set1_epi8(-128);
    high |= codes & signs;
    if constexpr (E::specials == Specials::fnuz) {
      const __mmask64 is_nan = _mm512_cmpeq_epi8_mask(codes, signs);
      high = _mm512_mask_set1_epi8(high, is_nan, -1);
      low = _mm512_mask_set1_epi8(low, is_nan, -1);
    }
  }
  const __m512i first = _mm512_unpacklo_epi8(low, high);
  const __m512i second = _mm512_unpackhi_epi8(low, high);
  values[0] = as<F32>(_mm512_unpacklo_epi16(__m512i{}, first));
  values[1] = as<F32>(_mm512_unpackhi_epi16(__m512i{}, first));
  values[2] = as<F32>(_mm512_unpacklo_epi16(__m512i{}, second));
  values[3] = as<F32>(_mm512_unpackhi_epi16(__m512i{}, second));
}

template <std::size_t Byte>
MXQ_INLINE U32 pick_bytes(const U32 (&quad)[4]) noexcept {
  const auto order = load<__m512i>(byte_of_each_lane<Byte>.indices);
  return as<U32>(_mm512_mask_blend_epi64(0xF0, _mm512_permutex2var_epi8(raw(quad[0]), order, raw(quad[1])),
                                         _mm512_permutex2var_epi8(raw(quad[2]), order, raw(quad[3]))));
}

MXQ_INLINE U32 low_bytes(const U32 (&quad)[4]) noexcept { return pick_bytes<0>(quad); }
MXQ_INLINE U32 sign_bytes(const U32 (&quad)[4]) noexcept { return pick_bytes<3>(quad); }

template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  const __m512i pairs = _mm512_maddubs_epi16(raw(codes), _mm512_set1_epi16(1 | 1 << (8 + Bits)));
  if constexpr (Bits == 4) {
    store(packed, _mm512_cvtepi16_epi8(pairs));
  } else {
    const __m512i bytes = permute_bytes(drop_fourth_bytes, _mm512_madd_epi16(pairs, _mm512_set1_epi32(1 | 1 << 28)));
    store(packed, _mm512_castsi512_si256(bytes));
    store(packed + 32, _mm512_extracti32x4_epi32(bytes, 2));
  }
}

template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 4) {
    return as<U32>(_mm512_cvtepu16_epi32(load<__m256i>(packed)));
  } else {
    return as<U32>(permute_bytes(spread_three_bytes, load_packed<6>(packed)));
  }
}

MXQ_INLINE void stream(void* address, U32 bytes) noexcept {
  _mm512_stream_si512(static_cast<__m512i*>(address), raw(bytes));
}

#include "vector_conversions.inl"

#include "../kernels/all.inl"

}  // namespace mxq::detail::inline MXQ_ABI::avx512
MXQ_END_TARGET
