// The vector operations in NEON, which every 64-bit Arm CPU has. portable.hpp documents them.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/tables.hpp"

namespace mxq::detail::inline MXQ_ABI::neon {

inline constexpr std::size_t lanes = 4;
inline constexpr std::size_t vector_registers = 32;
namespace narrow = neon;

#include "vector_types.inl"

MXQ_INLINE uint32x4_t raw(U32 value) noexcept { return as<uint32x4_t>(value); }
MXQ_INLINE uint8x16_t raw_bytes(U32 value) noexcept { return as<uint8x16_t>(value); }

/// Loads exactly `Size` bytes into the low end of a register.
template <std::size_t Size>
MXQ_INLINE uint8x16_t load_bytes(const void* address) noexcept {
  std::uint64_t words[2] = {};
  std::memcpy(words, address, Size);
  return load<uint8x16_t>(words);
}

template <std::size_t Size>
MXQ_INLINE void store_bytes(void* address, uint8x16_t bytes) noexcept {
  std::memcpy(address, &bytes, Size);
}

MXQ_INLINE F32 divide(F32 a, F32 b) noexcept {
  F32 quotient;
  __asm__("fdiv %0.4s, %1.4s, %2.4s" : "=w"(quotient) : "w"(a), "w"(b));
  return quotient;
}

MXQ_INLINE U64 multiply_words(U64 a, U64 b) noexcept {
  return as<U64>(vmull_u32(vmovn_u64(as<uint64x2_t>(a)), vmovn_u64(as<uint64x2_t>(b))));
}

MXQ_INLINE F32 multiply_add(F32 a, F32 b, F32 c) noexcept {
  return as<F32>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}

template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  if constexpr (Bits == 4) {
    return as<U32>(vqtbl1q_u8(vld1q_u8(table), raw_bytes(bytes & 0x0F0F0F0FU)));
  } else {
    return as<U32>(vqtbl4q_u8(vld1q_u8_x4(table), raw_bytes(bytes & 0x3F3F3F3FU)));
  }
}

template <std::size_t Width>
MXQ_INLINE void exchange(U32& a, U32& b) noexcept {
  const U32 x = a;
  const U32 y = b;
  if constexpr (Width == 1) {
    a = as<U32>(vtrn1q_u32(raw(x), raw(y)));
    b = as<U32>(vtrn2q_u32(raw(x), raw(y)));
  } else {
    a = as<U32>(vtrn1q_u64(as<uint64x2_t>(x), as<uint64x2_t>(y)));
    b = as<U32>(vtrn2q_u64(as<uint64x2_t>(x), as<uint64x2_t>(y)));
  }
}

MXQ_INLINE U32 load_widened(const std::uint8_t* address) noexcept {
  return as<U32>(vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(load_bytes<4>(address))))));
}

MXQ_INLINE U32 load_widened(const BFloat16* address) noexcept { return as<U32>(vmovl_u16(load<uint16x4_t>(address))); }
MXQ_INLINE I32 load_signed_bytes(const std::uint8_t* address) noexcept {
  return as<I32>(load_widened(address) << 24) >> 24;
}
template <int M>
MXQ_INLINE void store_narrowed(BasicHalf<M>* address, U32 values) noexcept {
  store(address, vmovn_u32(raw(values)));
}

MXQ_INLINE void store_narrowed(std::uint8_t* address, U32 values) noexcept {
  store_bytes<4>(address, vqtbl1q_u8(raw_bytes(values), raw_bytes(splat(0x0C080400U))));
}

MXQ_INLINE F32 load_lanes(const BFloat16* address) noexcept {
  return as<F32>(vshll_n_u16(load<uint16x4_t>(address), 16));
}
MXQ_INLINE F32 load_lanes(const Float16* address) noexcept { return as<F32>(vcvt_f32_f16(load<float16x4_t>(address))); }

MXQ_INLINE void store_lanes(Float16* address, F32 values) noexcept {
  store(address, vcvt_f16_f32(as<float32x4_t>(values)));
}

MXQ_INLINE Pair widen_halves(U16 halves) noexcept {
  const auto both = as<float16x8_t>(halves);
  return {as<F32>(vcvt_f32_f16(vget_low_f16(both))), as<F32>(vcvt_high_f32_f16(both))};
}

template <std::size_t Bits>
MXQ_INLINE U16 load_fields(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 8) {
    return as<U16>(vshll_n_u8(load<uint8x8_t>(packed), 8));
  } else if constexpr (Bits == 6) {
    const U16 windows = {0x0000, 0x0100, 0x0201, 0x0202, 0x0303, 0x0403, 0x0504, 0x0505};
    return as<U16>(vqtbl1q_u8(load_bytes<6>(packed), as<uint8x16_t>(windows))) << U16{2, 4, 6, 0, 2, 4, 6, 0};
  } else {
    const U16 windows = {0x0000, 0x0000, 0x0101, 0x0101, 0x0202, 0x0202, 0x0303, 0x0303};
    return as<U16>(vqtbl1q_u8(load_bytes<4>(packed), as<uint8x16_t>(windows))) << U16{4, 0, 4, 0, 4, 0, 4, 0};
  }
}

MXQ_INLINE void unzip(U32& a, U32& b) noexcept {
  const U32 evens = as<U32>(vuzp1q_u32(raw(a), raw(b)));
  b = as<U32>(vuzp2q_u32(raw(a), raw(b)));
  a = evens;
}

MXQ_INLINE void zip_bytes(U32& a, U32& b) noexcept {
  const U32 first = as<U32>(vzip1q_u8(raw_bytes(a), raw_bytes(b)));
  b = as<U32>(vzip2q_u8(raw_bytes(a), raw_bytes(b)));
  a = first;
}

template <int Shift>
MXQ_INLINE U32 add_halves(U32 words) noexcept {
  return as<U32>((as<I32>(words) >> 16) + (as<I32>(words << 16) >> (16 - Shift)));
}

MXQ_INLINE I16 saturate_to_int16(U32 a, U32 b) noexcept {
  return as<I16>(vqmovn_high_s32(vqmovn_s32(as<int32x4_t>(a)), as<int32x4_t>(b)));
}

MXQ_INLINE U32 saturate_to_int8(I16 a, I16 b) noexcept {
  return as<U32>(vqmovn_high_s16(vqmovn_s16(as<int16x8_t>(a)), as<int16x8_t>(b)));
}

MXQ_INLINE U32 saturate_to_uint8(I16 a, I16 b) noexcept {
  return as<U32>(vqmovun_high_s16(vqmovun_s16(as<int16x8_t>(a)), as<int16x8_t>(b)));
}

template <std::size_t FromBits>
MXQ_INLINE U32 in_order(U32 bytes) noexcept {
  return bytes;
}

MXQ_INLINE U16 subtract_saturating(U16 a, U16 b) noexcept {
  return as<U16>(vqsubq_u16(as<uint16x8_t>(a), as<uint16x8_t>(b)));
}

MXQ_INLINE U16 multiply_high(U16 a, U16 b) noexcept {
  const auto x = as<uint16x8_t>(a);
  const auto y = as<uint16x8_t>(b);
  return as<U16>(
      vuzp2q_u16(as<uint16x8_t>(vmull_u16(vget_low_u16(x), vget_low_u16(y))), as<uint16x8_t>(vmull_high_u16(x, y))));
}

MXQ_INLINE U32 halve_bytes_up(U32 bytes) noexcept { return as<U32>(vrshrq_n_u8(raw_bytes(bytes), 1)); }
MXQ_INLINE U32 load_pieces(const std::uint8_t* first, std::ptrdiff_t /*stride*/) noexcept { return load<U32>(first); }
MXQ_INLINE void store_pieces(std::uint8_t* first, std::ptrdiff_t /*stride*/, U32 bytes) noexcept {
  store(first, bytes);
}
MXQ_INLINE U32 repeat_16_bytes(const void* bytes) noexcept { return load<U32>(bytes); }

MXQ_INLINE U32 shuffle_bytes(U32 table, U32 indices) noexcept {
  return as<U32>(vqtbl1q_u8(raw_bytes(table), raw_bytes(indices)));
}

MXQ_INLINE uint8x8_t join_nibbles(U32 codes) noexcept {
  return vmovn_u16(as<uint16x8_t>(as<U16>(codes) | as<U16>(codes) >> 4));
}

template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  const U32 pairs = (codes & 0x00FF00FFU) | (codes & 0xFF00FF00U) >> (8 - Bits);
  const U32 groups = (pairs & 0xFFFFU) | pairs >> 16 << 2 * Bits;
  const U32 compact = Bits == 4 ? U32{0x05040100, 0x0D0C0908, 0, 0} : U32{0x04020100, 0x09080605, 0x0E0D0C0A, 0};
  store_bytes<2 * Bits>(packed, vqtbl1q_u8(raw_bytes(groups), raw_bytes(compact)));
}

template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  const U32 spread = Bits == 4 ? U32{0x0100, 0x0302, 0x0504, 0x0706} : U32{0x020100, 0x050403, 0x080706, 0x0B0A09};
  return as<U32>(vqtbl1q_u8(load_bytes<2 * Bits>(packed), raw_bytes(spread)));
}

// Arm cores detect streaming stores by themselves, so these are ordinary stores.
template <class V>
MXQ_INLINE void stream(void* address, V bytes) noexcept {
  store(address, bytes);
}

MXQ_INLINE void stream_word(void* address, std::uint32_t bytes) noexcept { store(address, bytes); }

#include "vector_conversions.inl"

#include "decode_by_halves.inl"

#include "../kernels/all.inl"
#include "../kernels/swizzle_bytes.inl"
#include "../kernels/vector_only.inl"

namespace int8 {

inline constexpr DotKind dot_kind = DotKind::unsigned_to_int32;

template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 unsigned_values, U32 signed_values) noexcept {
  const U16 unsigned_pairs = as<U16>(unsigned_values);
  const I16 even = as<I16>(unsigned_pairs & 0xFF) * (as<I16>(as<U16>(signed_values) << 8) >> 8);
  const I16 odd = as<I16>(unsigned_pairs >> 8) * (as<I16>(signed_values) >> 8);
  return as<I32>(vpadalq_s16(vpadalq_s16(as<int32x4_t>(partial), as<int16x8_t>(even)), as<int16x8_t>(odd)));
}

#include "broadcast_dots.inl"

#include "../kernels/int8_gemm.inl"

}  // namespace int8

}  // namespace mxq::detail::inline MXQ_ABI::neon
