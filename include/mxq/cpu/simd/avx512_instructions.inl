// The instructions that the AVX-512 operations use. x86_instruction.hpp explains the declarations.

/// Parts of a register.
using Half = std::uint64_t __attribute__((vector_size(32)));
using Quarter = std::uint64_t __attribute__((vector_size(16)));

#if MXQ_INTRINSICS
MXQ_INLINE __m512i raw(U32 value) noexcept { return as<__m512i>(value); }
#endif

MXQ_BINARY(U32, vpackssdw, _mm512_packs_epi32(raw(a), raw(b)))
MXQ_BINARY(U32, vpacksswb, _mm512_packs_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpackuswb, _mm512_packus_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpavgb, _mm512_avg_epu8(raw(a), raw(b)))
MXQ_BINARY(U32, vpermb, _mm512_permutexvar_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpermd, _mm512_permutexvar_epi32(raw(a), raw(b)))
MXQ_BINARY(U32, vpmaddubsw, _mm512_maddubs_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmaddwd, _mm512_madd_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmulhuw, _mm512_mulhi_epu16(raw(a), raw(b)))
MXQ_BINARY(U32, vpmuludq, _mm512_mul_epu32(raw(a), raw(b)))
MXQ_BINARY(U32, vpmultishiftqb, _mm512_multishift_epi64_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpshufb, _mm512_shuffle_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpsubusw, _mm512_subs_epu16(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpckhbw, _mm512_unpackhi_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpckhqdq, _mm512_unpackhi_epi64(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpckhwd, _mm512_unpackhi_epi16(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpcklbw, _mm512_unpacklo_epi8(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpcklqdq, _mm512_unpacklo_epi64(raw(a), raw(b)))
MXQ_BINARY(U32, vpunpcklwd, _mm512_unpacklo_epi16(raw(a), raw(b)))
MXQ_TERNARY(F32, vfmadd231ps, _mm512_fmadd_ps(b, c, a))
MXQ_TERNARY(U32, vpdpbusd, _mm512_dpbusd_epi32(raw(a), raw(b), raw(c)))
MXQ_TERNARY(U32, vpermi2b, _mm512_permutex2var_epi8(raw(b), raw(a), raw(c)))
MXQ_UNARY(F32, vcvtph2ps, Half, _mm512_cvtph_ps(as<__m256i>(a)))
MXQ_UNARY(Quarter, vpmovdb, U32, _mm512_cvtepi32_epi8(raw(a)))
MXQ_UNARY(Half, vpmovdw, U32, _mm512_cvtepi32_epi16(raw(a)))
MXQ_UNARY(Half, vpmovwb, U32, _mm512_cvtepi16_epi8(raw(a)))
MXQ_LOAD(vbroadcasti32x4, 16, "v", _mm512_broadcast_i32x4(load<__m128i>(a)))
MXQ_LOAD(vpmovsxbd, 16, "v", _mm512_cvtepi8_epi32(load<__m128i>(a)))
MXQ_LOAD(vpmovzxbd, 16, "v", _mm512_cvtepu8_epi32(load<__m128i>(a)))
MXQ_LOAD(vpmovzxwd, 32, "v", _mm512_cvtepu16_epi32(load<__m256i>(a)))
MXQ_CONTROLLED(vshufps, "v", _mm512_shuffle_ps(as<F32>(a), as<F32>(b), Control))
MXQ_CONTROLLED(vshufi32x4, "v", _mm512_shuffle_i32x4(raw(a), raw(b), Control))

/// Converts to Float16, rounding to nearest even.
MXQ_INLINE Half vcvtps2ph(F32 a) noexcept {
  Half result;
  MXQ_INSTRUCTION(result, _mm512_maskz_cvtps_ph(0xFFFF, a, 0), "vcvtps2ph {$0, %1, %0|%0, %1, 0}"
                  : "=v"(result)
                  : "v"(a));
  return result;
}

/// Shuffles the 32-bit lanes of `b`, and merges the lanes that `mask` selects into `a`.
template <int Order>
MXQ_INLINE U32 vpshufd(U32 a, std::uint16_t mask, U32 b) noexcept {
  MXQ_INSTRUCTION(a, _mm512_mask_shuffle_epi32(raw(a), mask, raw(b), static_cast<_MM_PERM_ENUM>(Order)),
                  "vpshufd {%3, %2, %0%{%1%}|%0%{%1%}, %2, %3}"
                  : "+v"(a)
                  : "Yk"(mask), "v"(b), "n"(Order));
  return a;
}

/// Like vpshufd, but for 64-bit lanes.
template <int Order>
MXQ_INLINE U32 vpermq(U32 a, std::uint16_t mask, U32 b) noexcept {
  MXQ_INSTRUCTION(a, _mm512_mask_permutex_epi64(raw(a), static_cast<__mmask8>(mask), raw(b), Order),
                  "vpermq {%3, %2, %0%{%1%}|%0%{%1%}, %2, %3}"
                  : "+v"(a)
                  : "Yk"(mask), "v"(b), "n"(Order));
  return a;
}

/// Classifies each lane of `b`. The nibble of `c` for that class selects the result: `a`, `b` or a constant.
MXQ_INLINE F32 vfixupimmps(F32 a, F32 b, U32 c) noexcept {
  MXQ_INSTRUCTION(a, _mm512_mask_fixupimm_ps(a, 0xFFFF, b, raw(c), 0), "vfixupimmps {$0, %2, %1, %0|%0, %1, %2, 0}"
                  : "+v"(a)
                  : "v"(b), "v"(c));
  return a;
}

/// Loads exactly 48 bytes, into the low end of a vector.
MXQ_INLINE U32 load_48_bytes(const void* a) noexcept {
  U32 result;
  MXQ_INSTRUCTION(result, _mm512_maskz_loadu_epi64(0x3F, a), "vmovdqu64 {%1, %0%{%2%}%{z%}|%0%{%2%}%{z%}, %1}"
                  : "=v"(result)
                  : "m"(bytes_at<48>(a)), "Yk"(std::uint16_t{0x3F}));
  return result;
}

// The next two instructions broadcast `b` from memory themselves. Compilers would emit a separate broadcast, which
// occupies a shuffle unit on Zen 4.

MXQ_INLINE F32 vmulps(F32 a, const float* b) noexcept {
  F32 result;
  MXQ_INSTRUCTION(result, hidden(_mm512_mul_ps(a, _mm512_set1_ps(*b))),
                  "vmulps {%2%{1to16%}, %1, %0|%0, %1, %2%{1to16%}}"
                  : "=v"(result)
                  : "v"(a), "m"(*b));
  return result;
}

MXQ_INLINE U32 vpmultishiftqb(U32 a, const std::uint8_t* b) noexcept {
  U32 result;
  MXQ_INSTRUCTION(result, _mm512_multishift_epi64_epi8(raw(a), _mm512_set1_epi64(load<std::int64_t>(b))),
                  "vpmultishiftqb {%2%{1to8%}, %1, %0|%0, %1, %2%{1to8%}}"
                  : "=v"(result)
                  : "v"(a), "m"(bytes_at<8>(b)));
  return result;
}
