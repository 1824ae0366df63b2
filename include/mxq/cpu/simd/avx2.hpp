// The vector operations in AVX2. portable.hpp documents them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/tables.hpp"
#include "x86_instruction.hpp"

MXQ_BEGIN_TARGET("avx2,fma,f16c")
namespace mxq::detail::inline MXQ_ABI::avx2 {

inline constexpr std::size_t lanes = 8;
inline constexpr std::size_t vector_registers = 16;
namespace narrow = avx2;

#if MXQ_GNU
#include "vector_types.inl"
#else
#include "avx2_classes.inl"
#endif

#include "avx2_instructions.inl"
#include "x86.inl"

template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  if constexpr (Bits == 4) {
    return vpshufb(vbroadcasti128(table), bytes & 0x0F0F0F0FU);
  } else {
    const U32 lower = lookup_bytes<Bits - 1>(table, bytes);
    const U32 upper = lookup_bytes<Bits - 1>(table + (1 << (Bits - 1)), bytes);
    return select(as<I8>(bytes << (8 - Bits)) < I8{}, upper, lower);
  }
}

template <std::size_t Width>
MXQ_INLINE void exchange(U32& a, U32& b) noexcept {
  const U32 x = a;
  const U32 y = b;
  if constexpr (Width == 1) {
    a = vpblendd<0xAA>(x, as<U32>(as<U64>(y) << 32));
    b = vpblendd<0xAA>(as<U32>(as<U64>(x) >> 32), y);
  } else if constexpr (Width == 2) {
    a = vpunpcklqdq(x, y);
    b = vpunpckhqdq(x, y);
  } else {
    a = vperm2i128<0x20>(x, y);
    b = vperm2i128<0x31>(x, y);
  }
}

/// Testing for a NaN takes a third of the instructions of replacing it.
MXQ_INLINE void make_canonical(F32 (&quad)[4]) noexcept {
  if (vmovmskps(as<F32>(as<U32>(vcmpunordps(quad[0], quad[1])) | as<U32>(vcmpunordps(quad[2], quad[3])))) != 0)
      [[unlikely]] {
    make_canonical<F32>(quad);
  }
}

MXQ_INLINE Half narrow_to_halves(U32 values) noexcept {
  return vpackusdw(part_of<Half>(values), part_of<Half, 1>(values));
}

/// Stores the low bits of each lane: the inverse of load_widened.
template <int M>
MXQ_INLINE void store_narrowed(BasicHalf<M>* address, U32 values) noexcept {
  store(address, narrow_to_halves(values));
}

MXQ_INLINE void store_narrowed(std::uint8_t* address, U32 values) noexcept {
  const Half halves = narrow_to_halves(values);
  store(address, vpackuswb(halves, halves)[0]);
}

MXQ_INLINE Pair widen_halves(U16 halves) noexcept {
  return {vcvtph2ps(part_of<Half>(halves)), vcvtph2ps(part_of<Half, 1>(halves))};
}

MXQ_INLINE U32 repeat_eight_bytes(const std::uint8_t* bytes) noexcept {
  return as<U32>(U64{} + load<std::uint64_t>(bytes));
}

/// Loads 2 * lanes packed codes, each into the top bits of a 16-bit lane. The lower bits are unspecified. A shuffle
/// brings the bytes of each code into its lane, and a multiplication stands in for a shift that differs by lane.
template <std::size_t Bits>
MXQ_INLINE U16 load_fields(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 8) {
    return as<U16>(vpmovzxbw(packed)) << 8;
  } else if constexpr (Bits == 6) {
    const U32 bytes = vpblendd<0xF0>(repeat_eight_bytes(packed), repeat_eight_bytes(packed + 4));
    const U16 windows = {0x0000, 0x0100, 0x0201, 0x0202, 0x0303, 0x0403, 0x0504, 0x0505,
                         0x0202, 0x0302, 0x0403, 0x0404, 0x0505, 0x0605, 0x0706, 0x0707};
    return as<U16>(vpshufb(bytes, as<U32>(windows))) * as<U16>(U64{} + 0x0001'0040'0010'0004U);
  } else {
    const U16 windows = {0x0000, 0x0000, 0x0101, 0x0101, 0x0202, 0x0202, 0x0303, 0x0303,
                         0x0404, 0x0404, 0x0505, 0x0505, 0x0606, 0x0606, 0x0707, 0x0707};
    return as<U16>(vpshufb(repeat_eight_bytes(packed), as<U32>(windows))) * as<U16>(splat(0x0001'0010U));
  }
}

template <std::size_t FromBits>
MXQ_INLINE U32 in_order(U32 bytes) noexcept {
  return vpermd(FromBits == 32 ? U32{0, 4, 1, 5, 2, 6, 3, 7} : U32{0, 1, 4, 5, 2, 3, 6, 7}, bytes);
}

MXQ_INLINE U32 load_pieces(const std::uint8_t* first, std::ptrdiff_t stride) noexcept {
  return vpblendd<0xF0>(vbroadcasti128(first), vbroadcasti128(first + stride));
}

MXQ_INLINE void store_pieces(std::uint8_t* first, std::ptrdiff_t stride, U32 bytes) noexcept {
  store(first, part_of<Half>(bytes));
  store(first + stride, part_of<Half, 1>(bytes));
}

MXQ_INLINE U32 repeat_16_bytes(const void* bytes) noexcept { return vbroadcasti128(bytes); }

MXQ_INLINE Half join_nibbles(U32 codes) noexcept {
  const U32 pairs = join_code_pairs<4>(codes);
  return vpackuswb(part_of<Half>(pairs), part_of<Half, 1>(pairs));
}

MXQ_INLINE F32 load_lanes(const BFloat16* address) noexcept {
  const U32 to_high_halves = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                              0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
  return as<F32>(vpshufb(vbroadcasti128(address), to_high_halves));
}

template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  if constexpr (Bits == 4) {
    store(packed, join_nibbles(codes));
  } else {
    const U32 compact = {0x04020100, 0x09080605, 0x0E0D0C0A, 0, 0x04020100, 0x09080605, 0x0E0D0C0A, 0};
    const U32 bytes = vpermd(U32{0, 1, 2, 4, 5, 6, 0, 0}, vpshufb(join_code_groups<Bits>(codes), compact));
    store(packed, part_of<Half>(bytes));
    store(packed + 16, part_of<Half, 1>(bytes)[0]);
  }
}

template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 4) {
    return vpmovzxwd(packed);
  } else {
    const U32 spread = {0x020100, 0x050403, 0x080706, 0x0B0A09, 0x060504, 0x090807, 0x0C0B0A, 0x0F0E0D};
    return vpshufb(vpblendd<0xF0>(vbroadcasti128(packed), vbroadcasti128(packed + 8)), spread);
  }
}

#include "vector_conversions.inl"

#include "decode_by_halves.inl"

#include "../kernels/all.inl"
#include "../kernels/swizzle_bytes.inl"
#include "../kernels/vector_only.inl"

namespace int8 {

inline constexpr DotKind dot_kind = DotKind::unsigned_to_int16;

template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 unsigned_values, U32 signed_values) noexcept {
  if constexpr (Width == DotWidth::int8) {
    return keep_in_order(as<I32>(as<U16>(partial) + as<U16>(vpmaddubsw(unsigned_values, signed_values))));
  } else {
    return keep_in_order(partial + as<I32>(vpmaddwd(unsigned_values, signed_values)));
  }
}

#include "broadcast_dots.inl"

#include "../kernels/int8_gemm.inl"

}  // namespace int8

}  // namespace mxq::detail::inline MXQ_ABI::avx2
MXQ_END_TARGET

// AVX-VNNI adds one instruction, so only the int8 GEMM is compiled again.
MXQ_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
namespace mxq::detail::inline MXQ_ABI::avx2 {
namespace int8_vnni {

inline constexpr DotKind dot_kind = DotKind::unsigned_to_int32;

template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 unsigned_values, U32 signed_values) noexcept {
  // Without {vex}, the assembler would choose the encoding of AVX-512.
  MXQ_INSTRUCTION(partial, _mm256_dpbusd_avx_epi32(raw(as<U32>(partial)), raw(unsigned_values), raw(signed_values)),
                  "%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}"
                  : "+x"(partial)
                  : "x"(unsigned_values), MXQ_VEX_OR_MEMORY(signed_values));
  return keep_in_order(partial);
}

#include "broadcast_dots.inl"

#include "../kernels/int8_gemm.inl"

}  // namespace int8_vnni
}  // namespace mxq::detail::inline MXQ_ABI::avx2
MXQ_END_TARGET
