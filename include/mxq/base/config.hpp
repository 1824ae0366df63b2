// Everything that depends on the compiler.
//
// GCC and clang get kernels that are written with their vector types and inline assembly. Any other compiler gets ISO
// C++: the AVX2 kernels through intrinsics on x86-64, and otherwise the portable kernels. Defining MXQ_GENERIC_COMPILER
// selects that code in GCC and clang too. Only the hints that each compiler spells in its own way then remain theirs:
// inlining, unrolling, the target of a function, and the barriers against -ffast-math.
#pragma once

// Unlike #error, a missing include file stops the compiler, so the user sees this one message and no others.
#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) <= 201703L
#include "mxq needs C++20: compile with -std=c++20 or later"
#endif

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 11
#include "mxq needs g++ 11 or later"
#endif

#include <cstddef>
#include <cstdint>

#if defined(__GNUC__) || defined(__clang__)
#define MXQ_GNU_HINTS 1
#else
#define MXQ_GNU_HINTS 0
#endif

#if MXQ_GNU_HINTS && !defined(MXQ_GENERIC_COMPILER)
#define MXQ_GNU 1
#else
#define MXQ_GNU 0
#include <cmath>
#endif

/// Defining MXQ_DEBUG turns on the checks of mxq's own invariants. The caller's arguments are always checked.
#ifdef MXQ_DEBUG
#define MXQ_ASSERTS 1
#else
#define MXQ_ASSERTS 0
#endif

#if defined(__has_feature)
#define MXQ_HAS_FEATURE(name) __has_feature(name)
#else
#define MXQ_HAS_FEATURE(name) 0
#endif

/// Whether a sanitizer checks this build's accesses to memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || MXQ_HAS_FEATURE(address_sanitizer) || \
    MXQ_HAS_FEATURE(thread_sanitizer) || MXQ_HAS_FEATURE(memory_sanitizer)
#define MXQ_SANITIZED 1
#else
#define MXQ_SANITIZED 0
#endif

/// Whether this build has kernels for x86-64. nvcc cannot read every <immintrin.h>.
#if (defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))) && (MXQ_GNU || !defined(__CUDACC__))
#define MXQ_X86 1
#else
#define MXQ_X86 0
#endif

#if MXQ_X86 && !MXQ_GNU
#include <immintrin.h>
#endif

#if MXQ_GNU && defined(__aarch64__)
#define MXQ_ARM 1
#else
#define MXQ_ARM 0
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "mxq needs a little-endian machine"
#endif

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define MXQ_EXCEPTIONS 1
#else
#define MXQ_EXCEPTIONS 0
#endif

#include "abi.hpp"

#define MXQ_QUOTE(text) #text
#define MXQ_STRING(text) MXQ_QUOTE(text)
#define MXQ_PRAGMA(text) _Pragma(#text)

/// Marks a function that CUDA device code may call too.
#ifdef __CUDACC__
#define MXQ_DEVICE __host__ __device__
#else
#define MXQ_DEVICE
#endif

// MXQ_HOST_MEMBER gives the ABI name as a tag to a member function of a type outside the MXQ_ABI namespace (abi.hpp).
// MXQ_NOINLINE and MXQ_COLD (for code that rarely runs) are used to keep users' compile times short.
// MXQ_EXPORTED makes an exception type the same type in every shared library, even under -fvisibility=hidden.
#if MXQ_GNU
#define MXQ_HOST_MEMBER __attribute__((abi_tag(MXQ_STRING(MXQ_ABI))))
#define MXQ_MAY_ALIAS __attribute__((may_alias))
#define MXQ_EXPORTED __attribute__((visibility("default")))
#else
#define MXQ_HOST_MEMBER
#define MXQ_MAY_ALIAS
#define MXQ_EXPORTED
#endif
#if MXQ_GNU_HINTS
#define MXQ_INLINE __attribute__((always_inline)) inline
#define MXQ_NOINLINE __attribute__((noinline))
#define MXQ_COLD __attribute__((noinline, cold))
#else
#ifdef _MSC_VER
#define MXQ_INLINE __forceinline
#else
#define MXQ_INLINE inline
#endif
#define MXQ_NOINLINE
#define MXQ_COLD
#endif
#define MXQ_MEMBER MXQ_HOST_MEMBER MXQ_DEVICE
#ifdef __NVCC__
#pragma nv_diag_suppress 2648  // nvcc mistakes the ABI tag of a member template for a repeated tag.
#pragma nv_diag_suppress 1675  // nvcc does not know MXQ_UNROLL's pragma, which is for the host compiler.
#endif

/// Restricts a function to baseline x86-64, whatever the command line says. It marks the functions that Context's
/// constructor calls. That constructor is implicit, so it has no ABI tag and objects with different flags share it.
#if MXQ_X86 && MXQ_GNU
#define MXQ_ANY_CPU __attribute__((target("no-sse3,no-bmi,no-bmi2")))
#else
#define MXQ_ANY_CPU
#endif

/// Unrolls a loop of constant length completely, which keeps arrays of vectors in registers at -O2. With a
/// sanitizer's checks, unrolled kernels would take minutes to compile.
#if MXQ_SANITIZED
#define MXQ_UNROLL
#elif defined(__clang__)
#define MXQ_UNROLL MXQ_PRAGMA(clang loop unroll(full))
#elif MXQ_GNU_HINTS
#define MXQ_UNROLL MXQ_PRAGMA(GCC unroll 32)
#else
#define MXQ_UNROLL
#endif

// Functions between these two macros are compiled for the named instruction sets, whatever the command line says. MSVC
// takes any intrinsic in any function.
#if defined(__clang__)
#define MXQ_BEGIN_TARGET(features) \
  MXQ_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define MXQ_END_TARGET MXQ_PRAGMA(clang attribute pop)
#elif MXQ_GNU_HINTS
#define MXQ_BEGIN_TARGET(features) MXQ_PRAGMA(GCC push_options) MXQ_PRAGMA(GCC target(features))
#define MXQ_END_TARGET MXQ_PRAGMA(GCC pop_options)
#else
#define MXQ_BEGIN_TARGET(features)
#define MXQ_END_TARGET
#endif

/// Whether the compiler computes floating-point expressions as they are written. MSVC does by default since 2022.
#if !MXQ_GNU_HINTS && defined(_M_X64) && _MSC_VER >= 1930 && !defined(_M_FP_FAST) && !defined(_M_FP_CONTRACT)
#define MXQ_EXACT_FLOATS 1
#else
#define MXQ_EXACT_FLOATS 0
#endif

/// Hides the value of a float, double or vector variable from the optimizer, so that no flag can fuse, reorder or
/// rewrite the arithmetic on either side of it.
#if MXQ_X86 && MXQ_GNU_HINTS
#define MXQ_OPAQUE(variable) __asm__("" : "+v"(variable))
#elif MXQ_ARM
#define MXQ_OPAQUE(variable) __asm__("" : "+w"(variable))
#else
#define MXQ_OPAQUE(variable) detail::pass_through_memory(variable)
#endif

namespace mxq::detail::inline MXQ_ABI {

/// Wraps a concept in a static_assert. If the bare concept failed, the compiler would explain it over many lines.
template <bool Condition>
inline constexpr bool holds = Condition;

/// Replaces std::bit_cast, which is a host function: nvcc drops a call of it from a kernel with only a warning. GCC,
/// clang, MSVC and nvcc all have the builtin.
template <class To, class From>
MXQ_DEVICE constexpr To bit_cast(const From& from) noexcept {
  return __builtin_bit_cast(To, from);
}

/// MXQ_OPAQUE in ISO C++. MSVC's vectors are classes, which cannot be copied if they are volatile.
template <class T>
MXQ_INLINE void pass_through_memory(T& variable) noexcept {
  if constexpr (sizeof(T) <= sizeof(double)) {
    const volatile T copy = variable;
    variable = copy;
  } else {
    const T copy = variable;
    const T* const volatile pointer = &copy;
    variable = *pointer;
  }
}

/// std::log10 without the time that <cmath> takes to compile.
inline double log10(double value) noexcept {
#if MXQ_GNU
  return __builtin_log10(value);
#else
  return std::log10(value);
#endif
}

/// The cache level to prefetch into: L1 or L2. Lines that are prefetched far ahead would crowd L1.
enum class Cache { first, second };

/// Prefetches the cache line at `address`, which need not be a valid address.
MXQ_INLINE void prefetch([[maybe_unused]] std::uintptr_t address,
                         [[maybe_unused]] Cache cache = Cache::second) noexcept {
#if MXQ_GNU
  const void* const line = reinterpret_cast<const void*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (cache == Cache::first) return __builtin_prefetch(line, 0, 3);
  __builtin_prefetch(line, 0, 2);
#elif MXQ_X86
  const char* const line = reinterpret_cast<const char*>(address);
  if (cache == Cache::first) return _mm_prefetch(line, _MM_HINT_T0);
  _mm_prefetch(line, _MM_HINT_T1);
#endif
}

/// Tells the CPU that this thread is in a spin loop.
MXQ_INLINE void pause_spinning() noexcept {
#if MXQ_X86 && !MXQ_GNU
  _mm_pause();
#elif MXQ_X86
  __asm__ volatile("pause");
#elif MXQ_ARM
  __asm__ volatile("yield");
#endif
}

/// Orders this thread's non-temporal stores before its later stores. mxq uses non-temporal stores only on x86.
MXQ_INLINE void fence_non_temporal_stores() noexcept {
#if MXQ_X86 && !MXQ_GNU
  _mm_sfence();
#elif MXQ_X86
  __asm__ volatile("sfence" : : : "memory");
#endif
}

}  // namespace mxq::detail::inline MXQ_ABI
