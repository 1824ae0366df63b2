// The vector operations in AVX-512, with VBMI and VNNI. portable.hpp documents them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/tables.hpp"
#include "avx2.hpp"
#include "x86_instruction.hpp"

namespace mxq::detail::inline MXQ_ABI::avx512 {

/// The 64 indices of a byte permutation, computed at compile time.
struct ByteIndices {
  alignas(64) std::uint8_t indices[64] = {};

  template <class Rule>
  constexpr explicit ByteIndices(Rule rule) noexcept {
    for (std::size_t i = 0; i < 64; ++i) indices[i] = static_cast<std::uint8_t>(rule(i));
  }
};

/// The unpack instructions work within 128-bit quarters. Returns which of 64 codes must sit in byte `i`, so that two
/// rounds of unpacking leave the codes in order.
constexpr std::size_t code_to_unpack(std::size_t i) noexcept { return i % 16 / 4 * 16 + i / 16 * 4 + i % 4; }

/// Gathers the packed bytes in the order of code_to_unpack, four codes to a 32-bit lane.
template <std::size_t Bits>
inline constexpr ByteIndices unpack_order([](std::size_t i) { return code_to_unpack(i / 4 * 4) * Bits / 8 + i % 4; });

/// The bit at which each code starts in its 64-bit lane after unpack_order, for vpmultishiftqb.
template <std::size_t Bits>
inline constexpr ByteIndices code_shifts([](std::size_t i) { return i % 8 / 4 * 32 + i % 4 * Bits; });

/// For each 32-bit lane, the bit at which its 4-bit code starts in eight packed bytes.
inline constexpr ByteIndices nibble_shifts([](std::size_t i) { return i / 4 * 4; });

inline constexpr ByteIndices drop_fourth_bytes([](std::size_t i) { return i / 3 * 4 + i % 3; });
inline constexpr ByteIndices spread_three_bytes([](std::size_t i) { return i / 4 * 3 + i % 4; });

}  // namespace mxq::detail::inline MXQ_ABI::avx512

MXQ_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni")
namespace mxq::detail::inline MXQ_ABI::avx512 {

inline constexpr std::size_t lanes = 16;
inline constexpr std::size_t vector_registers = 32;
namespace narrow = avx2;

#include "vector_types.inl"

#include "avx512_instructions.inl"
#include "x86.inl"

MXQ_INLINE U32 permute_bytes(const ByteIndices& order, U32 bytes) noexcept {
  return vpermb(load<U32>(order.indices), bytes);
}

MXQ_INLINE F32 multiply_by(F32 values, const float* factor) noexcept { return vmulps(values, factor); }

MXQ_INLINE F32 canonical(F32 values) noexcept {
  // One nibble for each class of input. Quiet and signaling NaNs (0) give the first operand, and all others (1) the
  // input.
  constexpr std::uint32_t unless_nan = 0x11111100U;
  return vfixupimmps(as<F32>(splat(opaque_bits(quiet_nan_bits))), values, splat(unless_nan));
}

template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  return vpermb(bytes, load<U32>(table));
}

template <std::size_t Width>
MXQ_INLINE void exchange(U32& a, U32& b) noexcept {
  const U32 x = a;
  const U32 y = b;
  if constexpr (Width == 1) {
    a = vpshufd<0xA0>(x, 0xAAAA, y);
    b = vpshufd<0xF5>(y, 0x5555, x);
  } else if constexpr (Width == 2) {
    a = vpunpcklqdq(x, y);
    b = vpunpckhqdq(x, y);
  } else if constexpr (Width == 4) {
    a = vpermq<0x44>(x, 0xCC, y);
    b = vpermq<0xEE>(y, 0x33, x);
  } else {
    a = vshufi32x4<0x44>(x, y);
    b = vshufi32x4<0xEE>(x, y);
  }
}

/// Stores the low bits of each lane: the inverse of load_widened.
template <int M>
MXQ_INLINE void store_narrowed(BasicHalf<M>* address, U32 values) noexcept {
  store(address, vpmovdw(values));
}
MXQ_INLINE void store_narrowed(std::uint8_t* address, U32 values) noexcept { store(address, vpmovdb(values)); }

/// Reads exactly the bytes of 64 packed codes of 6 or 8 bits, into the low end of a vector.
template <std::size_t Bits>
MXQ_INLINE U32 load_packed(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 6) {
    return load_48_bytes(packed);
  } else {
    return load<U32>(packed);
  }
}

template <class E>
inline constexpr float minifloat_correction = 1.0F;

/// Looks up one byte of each code's value in `table`. Only the low seven bits of a code are used.
template <class E>
MXQ_INLINE U32 look_up_codes(const std::uint8_t* table, U32 codes) noexcept {
  if constexpr (E::bits <= 6) {
    return lookup_bytes<6>(table, codes);
  } else {
    return vpermi2b(codes, load<U32>(table), load<U32>(table + 64));
  }
}

/// The floats of all sixteen 4-bit codes fit one register, so a single permutation decodes a vector.
template <class E, std::size_t Bits>
MXQ_INLINE void decode_minifloats(const std::uint8_t* packed, F32 (&values)[4]) noexcept requires(Bits == 4) {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    const U32 codes = vpmultishiftqb(load<U32>(nibble_shifts.indices), packed + 8 * i);
    values[i] = as<F32>(vpermd(codes, load<U32>(decode_table<E>.values)));
  }
}

/// Every value of a wider element fits the top two bytes of a float. Looks up both bytes, and interleaves them with
/// zeros.
template <class E, std::size_t Bits>
MXQ_INLINE void decode_minifloats(const std::uint8_t* packed, F32 (&values)[4]) noexcept requires(Bits > 4) {
  U32 codes = permute_bytes(unpack_order<Bits>, load_packed<Bits>(packed));
  if constexpr (Bits < 8) codes = vpmultishiftqb(load<U32>(code_shifts<Bits>.indices), codes);
  U32 high = look_up_codes<E>(decode_table<E>.high, codes);
  U32 low = look_up_codes<E>(decode_table<E>.low, codes);
  if constexpr (E::bits == 8) {
    high |= codes & 0x80808080U;
    if constexpr (E::specials == Specials::fnuz) {
      const U32 is_nan = as<U32>(as<I8>(codes) == -128);
      high |= is_nan;
      low |= is_nan;
    }
  }
  const U32 first = vpunpcklbw(low, high);
  const U32 second = vpunpckhbw(low, high);
  values[0] = as<F32>(vpunpcklwd(U32{}, first));
  values[1] = as<F32>(vpunpckhwd(U32{}, first));
  values[2] = as<F32>(vpunpcklwd(U32{}, second));
  values[3] = as<F32>(vpunpckhwd(U32{}, second));
}

template <std::size_t FromBits>
MXQ_INLINE U32 in_order(U32 bytes) noexcept {
  return vpermd(FromBits == 32 ? U32{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}
                               : U32{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15},
                bytes);
}

MXQ_INLINE U32 repeat_16_bytes(const void* bytes) noexcept { return vbroadcasti32x4(bytes); }
MXQ_INLINE Half join_nibbles(U32 codes) noexcept { return vpmovwb(join_code_pairs<4>(codes)); }
MXQ_INLINE F32 load_lanes(const BFloat16* address) noexcept { return as<F32>(load_widened(address) << 16); }

template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  if constexpr (Bits == 4) {
    store(packed, join_nibbles(codes));
  } else {
    const U32 bytes = permute_bytes(drop_fourth_bytes, join_code_groups<Bits>(codes));
    store(packed, part_of<Half>(bytes));
    store(packed + 32, part_of<Quarter, 2>(bytes));
  }
}

template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 4) {
    return vpmovzxwd(packed);
  } else {
    return permute_bytes(spread_three_bytes, load_packed<6>(packed));
  }
}

#include "vector_conversions.inl"

#include "../kernels/all.inl"
#include "../kernels/vector_only.inl"

namespace int8 {

inline constexpr DotKind dot_kind = DotKind::unsigned_to_int32;

template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 unsigned_values, U32 signed_values) noexcept {
  return keep_in_order(as<I32>(vpdpbusd(as<U32>(partial), unsigned_values, signed_values)));
}

#include "broadcast_dots.inl"

#include "../kernels/int8_gemm.inl"

}  // namespace int8

}  // namespace mxq::detail::inline MXQ_ABI::avx512
MXQ_END_TARGET
