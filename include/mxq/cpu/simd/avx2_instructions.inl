// The instructions that the AVX2 operations use. x86_instruction.hpp explains the declarations.

#if MXQ_GNU
/// Half of a register.
using Half = std::uint64_t __attribute__((vector_size(16)));
#endif

#if MXQ_GNU && MXQ_INTRINSICS
MXQ_INLINE __m256i raw(U32 value) noexcept { return as<__m256i>(value); }
MXQ_INLINE __m256 raw(F32 value) noexcept { return as<__m256>(value); }
MXQ_INLINE __m128i raw(Half value) noexcept { return as<__m128i>(value); }
#endif
#if MXQ_INTRINSICS
MXQ_INLINE __m128i load_8_bytes(const void* address) noexcept { return _mm_cvtsi64_si128(load<std::int64_t>(address)); }
#endif

MXQ_BINARY(U32, vpackssdw, _mm256_packs_epi32(raw(a), raw(b)))
MXQ_BINARY(U32, vpacksswb, _mm256_packs_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpackuswb, _mm256_packus_epi16(raw(a), raw(b)))
MXQ_BINARY(Half, vpackuswb, _mm_packus_epi16(raw(a), raw(b)))
MXQ_BINARY(Half, vpackusdw, _mm_packus_epi32(raw(a), raw(b)))
MXQ_BINARY(U32, vpavgb, _mm256_avg_epu8(raw(a), raw(b)))
MXQ_BINARY(U32, vpermd, _mm256_permutevar8x32_epi32(raw(b), raw(a)))
MXQ_BINARY(U32, vpmaddubsw, _mm256_maddubs_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmaddwd, _mm256_madd_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmulhuw, _mm256_mulhi_epu16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmuludq, _mm256_mul_epu32(raw(a), raw(b)))
MXQ_BINARY(U32, vpshufb, _mm256_shuffle_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpsubusw, _mm256_subs_epu16(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpckhbw, _mm256_unpackhi_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpckhqdq, _mm256_unpackhi_epi64(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpcklbw, _mm256_unpacklo_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpcklqdq, _mm256_unpacklo_epi64(raw(a), raw(b)))
MXQ_TERNARY(F32, vfmadd231ps, _mm256_fmadd_ps(raw(b), raw(c), raw(a)))
MXQ_UNARY(F32, vcvtph2ps, Half, _mm256_cvtph_ps(raw(a)))
MXQ_LOAD(vpmovsxbd, 8, "v", _mm256_cvtepi8_epi32(load_8_bytes(a)))
MXQ_LOAD(vpmovzxbd, 8, "v", _mm256_cvtepu8_epi32(load_8_bytes(a)))
MXQ_LOAD(vpmovzxbw, 16, "v", _mm256_cvtepu8_epi16(raw(load<Half>(a))))
MXQ_LOAD(vpmovzxwd, 16, "v", _mm256_cvtepu16_epi32(raw(load<Half>(a))))
MXQ_CONTROLLED(vshufps, "v", _mm256_shuffle_ps(raw(as<F32>(a)), raw(as<F32>(b)), Control))

// These three cannot encode the 16 registers that AVX-512 adds. The constraint "v" would allow those registers under
// some compiler flags, so they use "x".
MXQ_CONTROLLED(vpblendd, "x", _mm256_blend_epi32(raw(a), raw(b), Control))
MXQ_CONTROLLED(vperm2i128, "x", _mm256_permute2x128_si256(raw(a), raw(b), Control))
MXQ_LOAD(vbroadcasti128, 16, "x", _mm256_broadcastsi128_si256(raw(load<Half>(a))))

/// The sign bits of the lanes.
MXQ_INLINE int vmovmskps(F32 a) noexcept {
  int result;
#if MXQ_INTRINSICS
  result = _mm256_movemask_ps(raw(a));
#else
  __asm__("vmovmskps {%1, %0|%0, %1}" : "=r"(result) : "x"(a));
#endif
  return result;
}

/// With GCC and clang this is always assembly, because under -ffast-math the intrinsic finds no NaN.
MXQ_INLINE F32 vcmpunordps(F32 a, F32 b) noexcept {
#if MXQ_GNU_HINTS
  __asm__("vcmpunordps {%2, %1, %0|%0, %1, %2}" : "=x"(register_of(a)) : "x"(register_of(a)), "x"(register_of(b)));
  return a;
#else
  return as<F32>(_mm256_cmp_ps(raw(a), raw(b), _CMP_UNORD_Q));
#endif
}

/// Converts to Float16, rounding to nearest even.
MXQ_INLINE Half vcvtps2ph(F32 a) noexcept {
  Half result;
  MXQ_INSTRUCTION(result, _mm256_cvtps_ph(raw(a), 0), "vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=v"(result) : "v"(a));
  return result;
}
