// The conversions that AVX2, AVX-512 and NEON all build from their own primitives. portable.hpp documents them.

MXQ_INLINE F32 load_lanes(const float* address) noexcept { return load<F32>(address); }
MXQ_INLINE F32 load_lanes(const std::uint8_t* address) noexcept { return as<F32>(load_widened(address)); }

MXQ_INLINE U32 load_halves(const std::uint16_t* address) noexcept {
  return load_widened(reinterpret_cast<const BFloat16*>(address));
}

MXQ_INLINE void store_pairs(std::uint16_t* address, U64 first, U64 second) noexcept {
  U32 pairs[2] = {as<U32>(first), as<U32>(second)};
  exchange<2>(pairs[0], pairs[1]);
  store(address, pairs[0]);
  store(address + 2 * lanes, pairs[1]);
}

template <int Shift = 0>
MXQ_INLINE U32 unsigned_bytes(const U32 (&quad)[4]) noexcept {
  return saturate_to_uint8(saturate_to_int16(quad[0], quad[1]) >> Shift, saturate_to_int16(quad[2], quad[3]) >> Shift);
}

MXQ_INLINE U32 signed_bytes(const U32 (&quad)[4]) noexcept {
  return saturate_to_int8(saturate_to_int16(quad[0], quad[1]), saturate_to_int16(quad[2], quad[3]));
}

MXQ_INLINE U16 splat_half(unsigned bits) noexcept { return U16{} + static_cast<std::uint16_t>(bits); }
MXQ_INLINE U32 smaller_bytes(U32 a, U32 b) noexcept { return as<U32>(lane_min(as<U8>(a), as<U8>(b))); }
MXQ_INLINE U32 add_16_bit_lanes(U32 a, U32 b) noexcept { return as<U32>(as<U16>(a) + as<U16>(b)); }
MXQ_INLINE U32 larger_halves(U32 a, U32 b) noexcept { return as<U32>(lane_max(as<U16>(a), as<U16>(b))); }

MXQ_INLINE void store_lanes(float* address, F32 values) noexcept { store(address, values); }
MXQ_INLINE void store_lanes(std::uint8_t* address, F32 values) noexcept { store_narrowed(address, as<U32>(values)); }

MXQ_INLINE void store_lanes(BFloat16* address, F32 values) noexcept {
  const U32 bits = as<U32>(values);
  store_narrowed(address, (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}
