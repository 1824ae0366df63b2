// The operations whose source is the same for AVX2 and AVX-512. They use the instructions that each set declares.

/// With GCC and clang this is always assembly, because -ffast-math turns even the intrinsic into an approximation.
MXQ_INLINE F32 divide(F32 a, F32 b) noexcept {
#if MXQ_GNU_HINTS
  __asm__("vdivps {%2, %1, %0|%0, %1, %2}" : "=v"(register_of(a)) : "v"(register_of(a)), "v"(register_of(b)));
  return a;
#else
  return as<F32>(_mm256_div_ps(raw(a), raw(hidden(b))));
#endif
}

MXQ_INLINE U64 multiply_words(U64 a, U64 b) noexcept { return as<U64>(vpmuludq(as<U32>(a), as<U32>(b))); }
MXQ_INLINE F32 multiply_add(F32 a, F32 b, F32 c) noexcept { return vfmadd231ps(c, a, b); }

/// Loads `lanes` narrow integers, and extends each to a lane.
MXQ_INLINE U32 load_widened(const std::uint8_t* address) noexcept { return vpmovzxbd(address); }
MXQ_INLINE U32 load_widened(const BFloat16* address) noexcept { return vpmovzxwd(address); }
MXQ_INLINE I32 load_signed_bytes(const std::uint8_t* address) noexcept { return as<I32>(vpmovsxbd(address)); }

MXQ_INLINE F32 load_lanes(const Float16* address) noexcept { return vcvtph2ps(load<Half>(address)); }
MXQ_INLINE void store_lanes(Float16* address, F32 values) noexcept { store(address, vcvtps2ph(values)); }

MXQ_INLINE void unzip(U32& a, U32& b) noexcept {
  const U32 evens = vshufps<0x88>(a, b);
  b = vshufps<0xDD>(a, b);
  a = evens;
}

MXQ_INLINE void zip_bytes(U32& a, U32& b) noexcept {
  const U32 first = vpunpcklbw(a, b);
  b = vpunpckhbw(a, b);
  a = first;
}

template <int Shift>
MXQ_INLINE U32 add_halves(U32 words) noexcept {
  return vpmaddwd(words, splat(1U << 16 | 1U << Shift));
}

MXQ_INLINE I16 saturate_to_int16(U32 a, U32 b) noexcept { return as<I16>(vpackssdw(a, b)); }
MXQ_INLINE U32 saturate_to_int8(I16 a, I16 b) noexcept { return vpacksswb(as<U32>(a), as<U32>(b)); }
MXQ_INLINE U32 saturate_to_uint8(I16 a, I16 b) noexcept { return vpackuswb(as<U32>(a), as<U32>(b)); }
MXQ_INLINE U16 subtract_saturating(U16 a, U16 b) noexcept { return as<U16>(vpsubusw(as<U32>(a), as<U32>(b))); }
MXQ_INLINE U16 multiply_high(U16 a, U16 b) noexcept { return as<U16>(vpmulhuw(as<U32>(a), as<U32>(b))); }
MXQ_INLINE U32 halve_bytes_up(U32 bytes) noexcept { return vpavgb(bytes, U32{}); }
MXQ_INLINE U32 shuffle_bytes(U32 table, U32 indices) noexcept { return vpshufb(table, indices); }

/// Packs the codes of each two bytes into 2 * Bits bits, with a multiply-add. join_code_groups then joins two such
/// pairs.
template <std::size_t Bits>
MXQ_INLINE U32 join_code_pairs(U32 codes) noexcept {
  return vpmaddubsw(codes, splat((1U | 1U << (8 + Bits)) * 0x00010001U));
}

template <std::size_t Bits>
MXQ_INLINE U32 join_code_groups(U32 codes) noexcept {
  return vpmaddwd(join_code_pairs<Bits>(codes), splat(1U | 1U << (16 + 2 * Bits)));
}

#if MXQ_GNU
// Sanitizers do not see non-temporal stores, so sanitizer builds use ordinary stores.

template <class V>
MXQ_INLINE void stream(void* address, V bytes) noexcept {
  MXQ_ASSERT(reinterpret_cast<std::uintptr_t>(address) % sizeof(V) == 0);
  if constexpr (MXQ_SANITIZED) return store(address, bytes);
  __asm__("vmovntdq {%1, %0|%0, %1}" : "=m"(*static_cast<std::uint8_t(*)[sizeof(V)]>(address)) : "v"(bytes));
}

MXQ_INLINE void stream_word(void* address, std::uint32_t bytes) noexcept {
  if constexpr (MXQ_SANITIZED) return store(address, bytes);
  __asm__("movnti {%1, %0|%0, %1}" : "=m"(*static_cast<std::uint8_t(*)[4]>(address)) : "r"(bytes));
}
#else
MXQ_INLINE void stream(void* address, U32 bytes) noexcept {
  _mm256_stream_si256(static_cast<__m256i*>(address), raw(bytes));
}
MXQ_INLINE void stream(void* address, Half bytes) noexcept {
  _mm_stream_si128(static_cast<__m128i*>(address), raw(bytes));
}

MXQ_INLINE void stream_word(void* address, std::uint32_t bytes) noexcept {
  _mm_stream_si32(static_cast<int*>(address), static_cast<int>(bytes));
}
#endif
