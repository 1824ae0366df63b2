// The vector operations in AVX2. portable.hpp says what they do.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/interface.hpp"

MXQ_BEGIN_TARGET("avx2,fma,f16c")
namespace mxq::detail::inline MXQ_ABI::avx2 {

inline constexpr std::size_t lanes = 8;
inline constexpr std::size_t vector_registers = 16;

#include "vector_types.inl"
#include "x86.inl"

MXQ_INLINE __m256i raw(U32 value) noexcept { return as<__m256i>(value); }

MXQ_INLINE F32 multiply_add(F32 a, F32 b, F32 c) noexcept { return _mm256_fmadd_ps(a, b, c); }

template <unsigned Max, std::size_t Count>
MXQ_INLINE I32 dot_bytes(I32 sum, const U32* unsigned_bytes, const U32* signed_bytes) noexcept {
  // vpmaddubsw adds two products in 16 bits, with saturation: as many are added there as cannot overflow.
  const __m256i ones = _mm256_set1_epi16(1);
  I16 narrow{};
  MXQ_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    const U32 first = Max > 127 ? unsigned_bytes[i] & 0x00FF00FFU : unsigned_bytes[i];
    narrow += as<I16>(_mm256_maddubs_epi16(raw(first), raw(signed_bytes[i])));
    if (Max > 31 || i + 1 == Count) {
      sum += as<I32>(_mm256_madd_epi16(as<__m256i>(narrow), ones));
      narrow = I16{};
    }
    if constexpr (Max > 127) {
      sum +=
          as<I32>(_mm256_madd_epi16(_mm256_maddubs_epi16(raw(unsigned_bytes[i] ^ first), raw(signed_bytes[i])), ones));
    }
  }
  return sum;
}

MXQ_INLINE F32 select_lanes(F32 values, U32 indices) noexcept { return _mm256_permutevar8x32_ps(values, raw(indices)); }

template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  if constexpr (Bits == 4) {
    return as<U32>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), raw(bytes & 0x0F0F0F0FU)));
  } else {
    return as<U32>(_mm256_blendv_epi8(raw(lookup_bytes<Bits - 1>(table, bytes)),
                                      raw(lookup_bytes<Bits - 1>(table + (1 << (Bits - 1)), bytes)),
                                      raw(bytes << (8 - Bits))));
  }
}

template <std::size_t Width>
MXQ_INLINE void exchange(U32& a, U32& b) noexcept {
  const __m256i x = raw(a);
  const __m256i y = raw(b);
  if constexpr (Width == 1) {
    a = as<U32>(_mm256_blend_epi32(x, _mm256_slli_epi64(y, 32), 0xAA));
    b = as<U32>(_mm256_blend_epi32(_mm256_srli_epi64(x, 32), y, 0xAA));
  } else if constexpr (Width == 2) {
    a = as<U32>(_mm256_unpacklo_epi64(x, y));
    b = as<U32>(_mm256_unpackhi_epi64(x, y));
  } else {
    a = as<U32>(_mm256_permute2x128_si256(x, y, 0x20));
    b = as<U32>(_mm256_permute2x128_si256(x, y, 0x31));
  }
}

/// One item to a lane, and back.
MXQ_INLINE U32 load_widened(const std::uint8_t* items) noexcept {
  return as<U32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<long long>(items))));
}

MXQ_INLINE U32 load_widened(const BFloat16* items) noexcept {
  return as<U32>(_mm256_cvtepu16_epi32(load<__m128i>(items)));
}

MXQ_INLINE I32 load_signed_bytes(const std::uint8_t* items) noexcept {
  return as<I32>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<long long>(items))));
}

MXQ_INLINE __m128i narrow_to_halves(U32 values) noexcept {
  return _mm_packus_epi32(_mm256_castsi256_si128(raw(values)), _mm256_extracti128_si256(raw(values), 1));
}

MXQ_INLINE void store_narrowed(BFloat16* items, U32 values) noexcept { store(items, narrow_to_halves(values)); }

MXQ_INLINE void store_narrowed(std::uint8_t* items, U32 values) noexcept {
  const __m128i halves = narrow_to_halves(values);
  store(items, _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
}

MXQ_INLINE F32 load_lanes(const Float16* items) noexcept { return _mm256_cvtph_ps(load<__m128i>(items)); }

MXQ_INLINE void store_lanes(Float16* items, F32 values) noexcept {
  store(items, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

MXQ_INLINE Pair widen_halves(U16 halves) noexcept {
  const auto both = as<__m256i>(halves);
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(both)), _mm256_cvtph_ps(_mm256_extracti128_si256(both, 1))};
}

/// 2 * lanes packed codes, each in the top bits of a 16-bit lane; the lower bits are unspecified.
template <std::size_t Bits>
MXQ_INLINE U16 load_fields(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 8) {
    return as<U16>(_mm256_cvtepu8_epi16(load<__m128i>(packed))) << 8;
  } else if constexpr (Bits == 6) {
    const __m256i bytes = _mm256_blend_epi32(_mm256_set1_epi64x(load<long long>(packed)),
                                             _mm256_set1_epi64x(load<long long>(packed + 4)), 0xF0);
    const U16 windows = {0x0000, 0x0100, 0x0201, 0x0202, 0x0303, 0x0403, 0x0504, 0x0505,
                         0x0202, 0x0302, 0x0403, 0x0404, 0x0505, 0x0605, 0x0706, 0x0707};
    const __m256i shifts = _mm256_set1_epi64x(0x0001'0040'0010'0004);
    return as<U16>(_mm256_mullo_epi16(_mm256_shuffle_epi8(bytes, as<__m256i>(windows)), shifts));
  } else {
    const U16 windows = {0x0000, 0x0000, 0x0101, 0x0101, 0x0202, 0x0202, 0x0303, 0x0303,
                         0x0404, 0x0404, 0x0505, 0x0505, 0x0606, 0x0606, 0x0707, 0x0707};
    const __m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi64x(load<long long>(packed)), as<__m256i>(windows));
    return as<U16>(_mm256_mullo_epi16(bytes, _mm256_set1_epi32(0x0001'0010)));
  }
}

/// The pack instructions work within 128-bit halves; this undoes their interleaving.
MXQ_INLINE U32 in_order(__m256i bytes) noexcept {
  return as<U32>(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

MXQ_INLINE U32 low_bytes(const U32 (&quad)[4]) noexcept {
  return in_order(_mm256_packus_epi16(_mm256_packs_epi32(raw(quad[0] & 0xFFU), raw(quad[1] & 0xFFU)),
                                      _mm256_packs_epi32(raw(quad[2] & 0xFFU), raw(quad[3] & 0xFFU))));
}

MXQ_INLINE U32 sign_bytes(const U32 (&quad)[4]) noexcept {
  return in_order(_mm256_packs_epi16(_mm256_packs_epi32(raw(quad[0]), raw(quad[1])),
                                     _mm256_packs_epi32(raw(quad[2]), raw(quad[3]))));
}

template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  const __m256i pairs = _mm256_maddubs_epi16(raw(codes), _mm256_set1_epi16(1 | 1 << (8 + Bits)));
  if constexpr (Bits == 4) {
    store(packed, _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1)));
  } else {
    const __m256i groups = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 | 1 << 28));
    const U32 compact = {0x04020100, 0x09080605, 0x0E0D0C0A, 0, 0x04020100, 0x09080605, 0x0E0D0C0A, 0};
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(groups, raw(compact)),
                                                      _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    store(packed, _mm256_castsi256_si128(bytes));
    store(packed + 16, _mm_cvtsi128_si64(_mm256_extracti128_si256(bytes, 1)));
  }
}

template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 4) {
    return as<U32>(_mm256_cvtepu16_epi32(load<__m128i>(packed)));
  } else {
    const U32 spread = {0x020100, 0x050403, 0x080706, 0x0B0A09, 0x060504, 0x090807, 0x0C0B0A, 0x0F0E0D};
    return as<U32>(
        _mm256_shuffle_epi8(_mm256_set_m128i(load<__m128i>(packed + 8), load<__m128i>(packed)), raw(spread)));
  }
}

MXQ_INLINE void stream(void* address, U32 bytes) noexcept {
  _mm256_stream_si256(static_cast<__m256i*>(address), raw(bytes));
}

#include "decode_by_halves.inl"
#include "vector_conversions.inl"

#include "../kernels/all.inl"

}  // namespace mxq::detail::inline MXQ_ABI::avx2
MXQ_END_TARGET
