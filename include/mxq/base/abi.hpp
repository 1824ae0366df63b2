// MXQ_ABI: the name that keeps objects which were built with different flags from sharing mxq's code.
//
// The problem. The linker keeps one copy of each inline function. If fast.cpp is built with -march=native and main.cpp
// without, and both call mxq::quantize, main.cpp may end up with the copy from fast.cpp, and crash on an older CPU. The
// same goes for -ffast-math, -fno-exceptions and two releases of mxq in one program.
//
// The solution. MXQ_ABI names the release and each flag that is set and changes generated code:
//
//     g++ -O2                                  v2_0_0
//     g++ -O2 -march=haswell -ffast-math       v2_0_0_fastmath_finite_x86v3
//
// The rules, which the test contract_mixed checks on the symbols of two such objects:
//
// 1. Every function is in `inline namespace MXQ_ABI`, and so is every type that stays within one object file.
// 2. A type that passes between object files, such as a view, an owner, an option struct or an argument of the compiled
//    library, is outside that namespace. Each of its member functions carries the name as an ABI tag instead:
//    MXQ_MEMBER, or MXQ_HOST_MEMBER if CUDA device code cannot call it.
// 3. Implicit and defaulted members cannot carry a tag, so such a type defines every special member that is not
//    trivial. The one exception is the constructor of Context, which calls only functions marked MXQ_ANY_CPU.
// 4. The core calls no function of the standard library that the compiler might vectorize, since the linker merges
//    those functions too. That is why mxq has its own HostBuffer, `smaller` and `larger`.
//
// mxq/io is outside the scheme: it instantiates code of other libraries, so nothing could be promised for it.
//
// The compiler's macros are read here, once, and MXQ_ABI expands only to the copies. From version 14 on, g++ redefines
// __AVX2__ and similar macros inside `#pragma GCC target`, where the name would otherwise change. config.hpp includes
// this file.
#pragma once

#include "../version.hpp"

#define MXQ_PASTE(a, b, c, d, e, f) a##b##c##d##e##f
#define MXQ_JOIN(a, b, c, d, e, f) MXQ_PASTE(a, b, c, d, e, f)

/// The release as part of a name, such as v2_0_0.
#define MXQ_RELEASE MXQ_JOIN(v, MXQ_VERSION_MAJOR, _, MXQ_VERSION_MINOR, _, MXQ_VERSION_PATCH)

// MXQ_TAG(MXQ_IF_fma) is `_fma` if MXQ_IF_fma is defined as `, _fma`, and otherwise empty: the comma shifts the
// arguments.
#define MXQ_SECOND(first, second, ...) second
#define MXQ_TAG(probe) MXQ_SECOND(probe, , )
#define MXQ_TAGS(a, b, c, d, e, f)                                                                                  \
  MXQ_JOIN(MXQ_TAG(MXQ_IF_##a), MXQ_TAG(MXQ_IF_##b), MXQ_TAG(MXQ_IF_##c), MXQ_TAG(MXQ_IF_##d), MXQ_TAG(MXQ_IF_##e), \
           MXQ_TAG(MXQ_IF_##f))

// NOLINTBEGIN(bugprone-macro-parentheses): the commas are the point.
#if !MXQ_EXCEPTIONS
#define MXQ_IF_noexcept , _noexcept
#endif
#ifdef MXQ_DEBUG
#define MXQ_IF_debug , _debug
#endif
#ifdef __FAST_MATH__
#define MXQ_IF_fastmath , _fastmath
#endif
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define MXQ_IF_finite , _finite
#endif
// The compiled library is always optimized, so the linker must not give it a function from a user's debug build. A file
// that links the library needs a tag too: its ops call the library, whereas a header-only file has its own kernels.
#if defined(MXQ_BUILDING_LIBRARY)
#define MXQ_IF_library , _library
#elif defined(MXQ_DYNAMIC_COMPILED)
#define MXQ_IF_library , _linked
#endif

#if !MXQ_GNU && MXQ_X86
#define MXQ_ISA_TAGS _intrinsics

#elif !MXQ_GNU
#define MXQ_ISA_TAGS _generic

#elif defined(__x86_64__) || defined(__i386__)
// A complete level of the x86-64 psABI gets one tag. Below x86-64-v3, each extension in this list implies the later
// ones.
#if defined(__AVX2__) && defined(__POPCNT__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI__) && \
    defined(__BMI2__) && defined(__LZCNT__) && defined(__MOVBE__)
#define MXQ_X86_LEVEL _x86v3
#else
#if defined(__AVX2__)
#define MXQ_X86_LEVEL _avx2
#elif defined(__AVX__)
#define MXQ_X86_LEVEL _avx
#elif defined(__SSE4_2__)
#define MXQ_X86_LEVEL _sse42
#elif defined(__SSE4_1__)
#define MXQ_X86_LEVEL _sse41
#elif defined(__SSSE3__)
#define MXQ_X86_LEVEL _ssse3
#elif defined(__SSE3__)
#define MXQ_X86_LEVEL _sse3
#else
#define MXQ_X86_LEVEL
#endif
#ifdef __POPCNT__
#define MXQ_IF_popcnt , _popcnt
#endif
#ifdef __FMA__
#define MXQ_IF_fma , _fma
#endif
#ifdef __F16C__
#define MXQ_IF_f16c , _f16c
#endif
#ifdef __BMI__
#define MXQ_IF_bmi , _bmi
#endif
#ifdef __BMI2__
#define MXQ_IF_bmi2 , _bmi2
#endif
#ifdef __LZCNT__
#define MXQ_IF_lzcnt , _lzcnt
#endif
#ifdef __MOVBE__
#define MXQ_IF_movbe , _movbe
#endif
#endif
#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && \
    defined(__AVX512CD__)
#define MXQ_IF_x86v4 , _x86v4
#else
#ifdef __AVX512F__
#define MXQ_IF_avx512f , _avx512f
#endif
#ifdef __AVX512VL__
#define MXQ_IF_vl , _vl
#endif
#ifdef __AVX512BW__
#define MXQ_IF_bw , _bw
#endif
#ifdef __AVX512DQ__
#define MXQ_IF_dq , _dq
#endif
#ifdef __AVX512CD__
#define MXQ_IF_cd , _cd
#endif
#endif
#ifdef __SSE4A__
#define MXQ_IF_sse4a , _sse4a
#endif
#ifdef __FMA4__
#define MXQ_IF_fma4 , _fma4
#endif
#ifdef __XOP__
#define MXQ_IF_xop , _xop
#endif
#ifdef __TBM__
#define MXQ_IF_tbm , _tbm
#endif
#ifdef __APX_F__
#define MXQ_IF_apx , _apx
#endif
#ifdef __AVX512VBMI__
#define MXQ_IF_vbmi , _vbmi
#endif
#ifdef __AVX512VBMI2__
#define MXQ_IF_vbmi2 , _vbmi2
#endif
#ifdef __AVX512VNNI__
#define MXQ_IF_vnni , _vnni
#endif
#ifdef __AVX512BF16__
#define MXQ_IF_bf16 , _bf16
#endif
#ifdef __AVX512FP16__
#define MXQ_IF_fp16 , _fp16
#endif
#ifdef __AVX512IFMA__
#define MXQ_IF_ifma , _ifma
#endif
#ifdef __AVX10_2__
#define MXQ_IF_avx10_2 , _avx10_2
#endif
#ifdef __AVX512BITALG__
#define MXQ_IF_bitalg , _bitalg
#endif
#ifdef __AVX512VPOPCNTDQ__
#define MXQ_IF_vpopcnt , _vpopcnt
#endif
#ifdef __AVXVNNI__
#define MXQ_IF_avxvnni , _avxvnni
#endif
#ifdef __AVXVNNIINT8__
#define MXQ_IF_vnniint8 , _vnniint8
#endif
#ifdef __AVXIFMA__
#define MXQ_IF_avxifma , _avxifma
#endif
#ifdef __GFNI__
#define MXQ_IF_gfni , _gfni
#endif
#define MXQ_ISA_TAGS                                                                                            \
  MXQ_JOIN(MXQ_X86_LEVEL,                                                                                       \
           MXQ_JOIN(MXQ_TAGS(popcnt, fma, f16c, bmi, bmi2, lzcnt), MXQ_TAGS(movbe, x86v4, avx512f, vl, bw, dq), \
                    MXQ_TAGS(cd, sse4a, fma4, xop, tbm, apx), MXQ_TAGS(vbmi, vbmi2, vnni, bf16, fp16, ifma),    \
                    MXQ_TAGS(avx10_2, bitalg, vpopcnt, avxvnni, vnniint8, avxifma), MXQ_TAGS(gfni, , , , , )),  \
           , , , )

#else
#ifdef __ARM_FEATURE_SVE
#define MXQ_IF_sve , _sve
#endif
#ifdef __ARM_FEATURE_SVE2
#define MXQ_IF_sve2 , _sve2
#endif
#ifdef __ARM_FEATURE_SME
#define MXQ_IF_sme , _sme
#endif
#ifdef __ARM_FEATURE_SHA3
#define MXQ_IF_sha3 , _sha3
#endif
#ifdef __ARM_FEATURE_DOTPROD
#define MXQ_IF_dotprod , _dotprod
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#define MXQ_IF_i8mm , _i8mm
#endif
#ifdef __ARM_FEATURE_ATOMICS
#define MXQ_IF_lse , _lse
#endif
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#define MXQ_IF_fp16 , _fp16
#endif
#ifdef __ARM_FEATURE_BF16
#define MXQ_IF_bf16 , _bf16
#endif
#ifdef __ARM_FEATURE_QRDMX
#define MXQ_IF_rdm , _rdm
#endif
#ifdef __ARM_FEATURE_MOPS
#define MXQ_IF_mops , _mops
#endif
#ifdef __ARM_FEATURE_CSSC
#define MXQ_IF_cssc , _cssc
#endif
#define MXQ_ISA_TAGS \
  MXQ_JOIN(MXQ_TAGS(sve, sve2, sme, sha3, dotprod, i8mm), MXQ_TAGS(lse, fp16, bf16, rdm, mops, cssc), , , , )
#endif
// NOLINTEND(bugprone-macro-parentheses)

#define MXQ_ABI MXQ_JOIN(MXQ_RELEASE, MXQ_TAGS(noexcept, debug, fastmath, finite, library, ), MXQ_ISA_TAGS, , , )
