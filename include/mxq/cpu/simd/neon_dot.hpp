// The int8 GEMM for the Arm CPUs that have the dot product (sdot) and the matrix multiply (smmla) extensions. The two
// instructions are assembly, because compilers declare their intrinsics only for a newer base architecture.
#pragma once

#include "neon.hpp"

#ifdef __clang__
#define MXQ_DOTPROD_TARGET "dotprod"
#define MXQ_I8MM_TARGET "dotprod,i8mm"
#else
#define MXQ_DOTPROD_TARGET "+dotprod"
#define MXQ_I8MM_TARGET "+dotprod+i8mm"
#endif

// GNU as accepts these instructions only from Armv8.2 on, whatever the extensions. The directive below allows whatever
// else the compiler may emit too, and lasts until the next function of the base architecture.
#if defined(__clang__) || defined(__ARM_FEATURE_DOTPROD)
#define MXQ_ALLOW_DOT ""
#else
#define MXQ_ALLOW_DOT ".arch armv8.6-a+fp16+sha3+sve2\n"
#endif

MXQ_BEGIN_TARGET(MXQ_DOTPROD_TARGET)
namespace mxq::detail::inline MXQ_ABI::neon::int8_dotprod {

inline constexpr DotKind dot_kind = DotKind::signed_to_int32;

template <DotWidth Width>
MXQ_INLINE I32 dot_accumulate(I32 partial, U32 weights, U32 activations) noexcept {
  __asm__(MXQ_ALLOW_DOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(partial) : "w"(weights), "w"(activations));
  return partial;
}

/// Multiplies four words of weights by the four words of `activations`, each of which sdot broadcasts by itself.
template <int Word = 0>
MXQ_INLINE I32 dot_by_words(I32 partial, const U32* weights, U32 activations) noexcept {
  __asm__(MXQ_ALLOW_DOT "sdot %0.4s, %1.16b, %2.4b[%3]"
          : "+w"(partial)
          : "w"(weights[Word]), "w"(activations), "n"(Word));
  if constexpr (Word < 3) return dot_by_words<Word + 1>(partial, weights, activations);
  return partial;
}

template <class S, std::size_t Rows, std::size_t Vectors>
MXQ_INLINE void segment_dots(const U32 (&words)[Vectors][S::words], const ActivationGroup<S, 1>* activations,
                             I32 (&dots)[Rows][Vectors]) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < S::words / 4 * Rows * Vectors; ++i) {
    const std::size_t word = i / (Rows * Vectors) * 4;
    const std::size_t row = i / Vectors % Rows;
    I32& dot = dots[row][i % Vectors];
    dot = dot_by_words(word == 0 ? I32{} : dot, words[i % Vectors] + word, load<U32>(activations[row].words + word));
  }
}

#include "../kernels/int8_gemm.inl"

}  // namespace mxq::detail::inline MXQ_ABI::neon::int8_dotprod
MXQ_END_TARGET

MXQ_BEGIN_TARGET(MXQ_I8MM_TARGET)
namespace mxq::detail::inline MXQ_ABI::neon::int8_i8mm {

using int8_dotprod::dot_accumulate;
using int8_dotprod::dot_kind;

/// Adds the 2 x 2 dot products of two rows of eight bytes in `activations` and two in `weights`, row after row.
MXQ_INLINE U32 smmla(U32 sums, U32 activations, U32 weights) noexcept {
  __asm__(MXQ_ALLOW_DOT "smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(activations), "w"(weights));
  return sums;
}

/// Takes the activation rows in pairs. Interleaving two words of weights gives eight bytes of each of their four rows.
template <class S, std::size_t Rows, std::size_t Vectors>
MXQ_INLINE void segment_dots(const U32 (&words)[Vectors][S::words], const ActivationGroup<S, 1>* activations,
                             I32 (&dots)[Rows][Vectors]) noexcept {
  if constexpr (Rows % 2 != 0) {
    int8_dotprod::segment_dots(words, activations, dots);
  } else {
    MXQ_UNROLL
    for (std::size_t row = 0; row < Rows; row += 2) {
      U32 sums[Vectors][2] = {};
      MXQ_UNROLL
      for (std::size_t word = 0; word < S::words; word += 4) {
        U32 pairs[2] = {load<U32>(activations[row].words + word), load<U32>(activations[row + 1].words + word)};
        exchange<2>(pairs[0], pairs[1]);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 2 * Vectors; ++i) {
          const uint32x4_t first = raw(words[i / 2][word + i % 2 * 2]);
          const uint32x4_t second = raw(words[i / 2][word + i % 2 * 2 + 1]);
          sums[i / 2][0] = smmla(sums[i / 2][0], pairs[i % 2], as<U32>(vzip1q_u32(first, second)));
          sums[i / 2][1] = smmla(sums[i / 2][1], pairs[i % 2], as<U32>(vzip2q_u32(first, second)));
        }
      }
      MXQ_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) {
        exchange<2>(sums[v][0], sums[v][1]);
        dots[row][v] = as<I32>(sums[v][0]);
        dots[row + 1][v] = as<I32>(sums[v][1]);
      }
    }
  }
}

#include "../kernels/int8_gemm.inl"

}  // namespace mxq::detail::inline MXQ_ABI::neon::int8_i8mm
MXQ_END_TARGET
