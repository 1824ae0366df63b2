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

/// For each code, the byte that holds its last bit and the byte before it.
template <std::size_t Bits>
inline constexpr ByteIndices field_windows([](std::size_t i) { return ((i / 2 + 1) * Bits - 1) / 8 + i % 2 - 1; });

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

template <unsigned Max>
MXQ_INLINE I32 dot_bytes(I32 sum, const U32* unsigned_quad, const U32* signed_quad) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    sum = as<I32>(_mm512_dpbusd_epi32(as<__m512i>(sum), raw(unsigned_quad[i]), raw(signed_quad[i])));
  }
  return sum;
}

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

MXQ_INLINE Pair widen_halves(U16 halves) noexcept {
  const auto both = as<__m512i>(halves);
  return {_mm512_cvtph_ps(_mm512_castsi512_si256(both)), _mm512_cvtph_ps(_mm512_extracti32x8_epi32(both, 1))};
}

template <std::size_t Bits>
MXQ_INLINE U16 load_fields(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 8) {
    return as<U16>(permute_bytes(field_windows<8>, _mm512_castsi256_si512(load<__m256i>(packed))));
  } else {
    const __m512i bytes = Bits == 4 ? _mm512_castsi128_si512(load<__m128i>(packed))
                                    : _mm512_castsi256_si512(_mm256_maskz_loadu_epi64(0x7, packed));
    const __m512i shifts = _mm512_set1_epi64(Bits == 4 ? 0x0000'0004'0000'0004 : 0x0000'0006'0004'0002);
    return as<U16>(_mm512_sllv_epi16(permute_bytes(field_windows<Bits>, bytes), shifts));
  }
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
    return as<U32>(permute_bytes(spread_three_bytes, _mm512_maskz_loadu_epi64(0x3F, packed)));
  }
}

MXQ_INLINE void stream(void* address, U32 bytes) noexcept {
  _mm512_stream_si512(static_cast<__m512i*>(address), raw(bytes));
}

#include "vector_conversions.inl"

#include "../kernels/all.inl"

}  // namespace mxq::detail::inline MXQ_ABI::avx512
MXQ_END_TARGET
