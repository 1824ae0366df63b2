// The vector operations in plain C++, on vectors of one lane. This file also documents them for all instruction sets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../kernels/tables.hpp"

namespace mxq::detail::inline MXQ_ABI::portable {

inline constexpr std::size_t lanes = 1;
inline constexpr std::size_t vector_registers = 16;
/// The instruction set whose kernels are used where wider vectors would not be faster.
namespace narrow = portable;

using F32 = float;
using U32 = std::uint32_t;
using I32 = std::int32_t;
using F64 = double;
using U64 = std::uint64_t;
using I64 = std::int64_t;

template <class To, class From>
MXQ_INLINE To as(From value) noexcept {
  return detail::bit_cast<To>(value);
}

/// Converts each lane, as static_cast does.
template <class To, class From>
MXQ_INLINE To convert(From value) noexcept {
  return static_cast<To>(value);
}

/// Lane by lane, `yes` where a comparison holds and `no` elsewhere.
template <class V>
MXQ_INLINE V select(bool mask, V yes, V no) noexcept {
  return mask ? yes : no;
}

/// The variable that assembly can take as an operand.
template <class V>
MXQ_INLINE V& register_of(V& vector) noexcept {
  return vector;
}

MXQ_INLINE F32 splat(float value) noexcept { return value; }

#include "common.inl"

/// Correctly rounded under any compiler flags.
MXQ_INLINE F32 divide(F32 a, F32 b) noexcept { return exact_divide(a, b); }

/// Multiplies the low 32 bits of each 64-bit lane, and returns the full 64-bit products.
MXQ_INLINE U64 multiply_words(U64 a, U64 b) noexcept { return (a & 0xFFFFFFFFU) * (b & 0xFFFFFFFFU); }

/// Stores lane i of `first` next to lane i of `second`: first the pairs of the even lanes, then the pairs of the odd
/// lanes.
MXQ_INLINE void store_pairs(std::uint16_t* address, U64 first, U64 second) noexcept {
  const U64 pair[2] = {first, second};
  std::memcpy(address, pair, sizeof(pair));
}

/// Returns a * b + c. Whether the operation is fused depends on the instruction set, and here on the compiler.
MXQ_INLINE F32 multiply_add(F32 a, F32 b, F32 c) noexcept { return a * b + c; }

/// Replaces each byte by the entry that its low `Bits` (4 or 6) select. The table repeats to fill 64 bytes.
template <std::size_t Bits>
MXQ_INLINE U32 lookup_bytes(const std::uint8_t* table, U32 bytes) noexcept {
  const U32 entries[4] = {table[bytes % 64], table[(bytes >> 8) % 64], table[(bytes >> 16) % 64],
                          table[(bytes >> 24) % 64]};
  return entries[0] | entries[1] << 8 | entries[2] << 16 | entries[3] << 24;
}

/// Swaps the odd groups of `Width` lanes in `a` with the even groups in `b`. A vector of one lane never needs this.
template <std::size_t Width>
void exchange(U32& a, U32& b) noexcept;

/// Within each 128 bits, `a` gets the even lanes of `a` and then those of `b`, and `b` gets the odd lanes.
void unzip(U32& a, U32& b) noexcept;

/// Within each 128 bits, interleaves the bytes of both vectors: `a` gets the first half of the result, and `b` the
/// rest.
void zip_bytes(U32& a, U32& b) noexcept;

/// Load and store a vector as pieces of 16 bytes that lie `stride` apart. Only a `narrow` instruction set needs these.
U32 load_pieces(const std::uint8_t* first, std::ptrdiff_t stride) noexcept;
void store_pieces(std::uint8_t* first, std::ptrdiff_t stride, U32 bytes) noexcept;

/// Within each 128 bits, picks bytes of `table`. An index is 0 to 15, or has its top bit set and gives 0.
U32 shuffle_bytes(U32 table, U32 indices) noexcept;

/// Fills a vector with copies of 16 bytes.
U32 repeat_16_bytes(const void* bytes) noexcept;

/// Loads `lanes` values as floats. Bytes are not converted: each becomes the low bits of its lane.
template <class T>
MXQ_INLINE F32 load_lanes(const T* address) noexcept {
  if constexpr (sizeof(T) == 1) {
    return as<F32>(U32{*address});
  } else {
    return detail::to_float(load<T>(address));
  }
}

/// Loads `lanes` 16-bit integers, and zero-extends each to a lane.
MXQ_INLINE U32 load_halves(const std::uint16_t* address) noexcept { return *address; }

/// The inverse of load_lanes, rounding to nearest even. Any NaN must be the positive quiet NaN.
template <class T>
MXQ_INLINE void store_lanes(T* address, F32 values) noexcept {
  if constexpr (sizeof(T) == 1) {
    *address = static_cast<T>(as<U32>(values));
  } else {
    store(address, static_cast<T>(values));
  }
}

/// Reads the halves of each lane as signed 16-bit integers, and returns high + low * 2^Shift.
template <int Shift>
MXQ_INLINE U32 add_halves(U32 words) noexcept {
  return as<U32>((as<I32>(words) >> 16) + (as<I32>(words << 16) >> (16 - Shift)));
}

// The next two functions narrow the signed lanes of four vectors to the bytes of one. An instruction set may shuffle
// the bytes, in the same way for both, and in_order<32> puts them in the order of the lanes.

/// Shifts each lane right, and saturates it to 255. No lane may be negative.
template <int Shift = 0>
MXQ_INLINE U32 unsigned_bytes(const U32 (&quad)[4]) noexcept {
  const auto byte = [&](std::size_t i) { return lane_min(quad[i] >> Shift, U32{255}) << 8 * i; };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

/// Saturates each lane to the range of int8.
MXQ_INLINE U32 signed_bytes(const U32 (&quad)[4]) noexcept {
  const auto byte = [&](std::size_t i) {
    return (as<U32>(lane_min(lane_max(as<I32>(quad[i]), I32{-128}), I32{127})) & 0xFFU) << 8 * i;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

/// Restores the order of bytes that were narrowed from lanes of `FromBits` bits.
template <std::size_t FromBits>
MXQ_INLINE U32 in_order(U32 bytes) noexcept {
  return bytes;
}

/// The smaller of each two unsigned bytes.
MXQ_INLINE U32 smaller_bytes(U32 a, U32 b) noexcept {
  const auto byte = [&](U32 mask) { return lane_min(a & mask, b & mask); };
  return byte(0xFFU) | byte(0xFF00U) | byte(0xFF0000U) | byte(0xFF000000U);
}

/// Joins 4 * lanes codes of 4 bits, one in each byte, into half a vector.
MXQ_INLINE std::uint16_t join_nibbles(U32 codes) noexcept {
  const U32 pairs = codes | codes >> 4;
  return static_cast<std::uint16_t>((pairs & 0xFFU) | (pairs >> 8 & 0xFF00U));
}

/// Packs 4 * lanes codes of `Bits` (4 or 6), one per byte of `codes`, into exactly the bytes that they fill.
template <std::size_t Bits>
MXQ_INLINE void store_narrow_codes(std::uint8_t* packed, U32 codes) noexcept {
  const U32 group =
      (codes & 0xFFU) | (codes >> 8 & 0xFFU) << Bits | (codes >> 16 & 0xFFU) << 2 * Bits | codes >> 24 << 3 * Bits;
  std::memcpy(packed, &group, Bits / 2);
}

/// Loads 4 * lanes packed codes of `Bits` (4 or 6), four in the low bits of each lane; the other bits are unspecified.
template <std::size_t Bits>
MXQ_INLINE U32 load_code_groups(const std::uint8_t* packed) noexcept {
  return packed[0] | U32{packed[1]} << 8 | (Bits == 6 ? U32{packed[2]} << 16 : 0U);
}

/// Non-temporal stores to an aligned address, where the CPU has them. parallel_ranges ends each task with a fence.
template <class V>
MXQ_INLINE void stream(void* address, V bytes) noexcept {
  store(address, bytes);
}

MXQ_INLINE void stream_word(void* address, std::uint32_t bytes) noexcept { store(address, bytes); }

/// The power of two that the results of decode_minifloats must still be multiplied by.
template <class E>
inline constexpr float minifloat_correction = 1.0F;

/// Decodes 4 * lanes codes that take `Bits` bits each, and reads no byte beyond them.
template <class E, std::size_t Bits>
MXQ_INLINE void decode_minifloats(const std::uint8_t* packed, F32 (&values)[4]) noexcept {
  const U32 codes = Bits == 8 ? load<U32>(packed) : load_code_groups<Bits>(packed);
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    const U32 code = (codes >> i * Bits) % (1U << E::bits);
    values[i] = load<F32>(decode_table<E>.values + code);
  }
}

/// Loads `lanes` bytes, and sign-extends each to a lane. Only real vectors need this.
I32 load_signed_bytes(const std::uint8_t* address) noexcept;

#include "../kernels/all.inl"

// The integer dot product, and the int8 GEMM on top of it. A CPU's optional dot product instructions get a namespace
// like this one, and nothing else.
namespace int8 {

inline constexpr DotKind dot_kind = DotKind::unsigned_to_int32;

/// Multiplies each lane's weights by its activations, and adds the products to the lane. An accumulator starts as the
/// zero-point compensation, and takes the words of one segment.
template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 unsigned_values, U32 signed_values) noexcept {
  MXQ_UNROLL
  for (std::size_t shift = 0; shift < 32; shift += 8) {
    partial += static_cast<std::uint8_t>(unsigned_values >> shift) * static_cast<std::int8_t>(signed_values >> shift);
  }
  return partial;
}

// segment_dots(words, activations, dots) multiplies the words of one segment, in each of several vectors of weights, by
// several rows of activations, which are the same in all lanes. It sets dots[row][vector].
#include "broadcast_dots.inl"

#include "../kernels/int8_gemm.inl"

}  // namespace int8

}  // namespace mxq::detail::inline MXQ_ABI::portable
