// The macros with which AVX2 and AVX-512 declare the instructions that vector operators cannot express.
//
// A declaration gives an instruction's name, its types, and the equivalent intrinsic. The operands are a, b and c, in
// Intel's order. Ordinary builds get one line of inline assembly, because <immintrin.h> would add a quarter to a user's
// compile time, and because nvcc does not know the builtins in the <immintrin.h> of a newer g++. Sanitizer builds get
// the intrinsic, so that the sanitizer sees every memory access, and the compiler rejects an instruction that the
// instruction set does not have. So does a compiler other than GCC and clang.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../base/config.hpp"

#if !MXQ_GNU
#define MXQ_INTRINSICS 1
#elif MXQ_SANITIZED && !defined(__CUDACC__)
#define MXQ_INTRINSICS 1
#pragma GCC diagnostic push
#ifndef __clang__  // g++ 12 warns that its own AVX-512 intrinsics read an uninitialized vector.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#define MXQ_INTRINSICS 0
#endif

namespace mxq::detail::inline MXQ_ABI {

/// A memory operand of exactly `Size` bytes.
template <std::size_t Size>
MXQ_INLINE auto bytes_at(const void* address) noexcept -> const std::uint8_t (&)[Size] {
  return *static_cast<const std::uint8_t(*)[Size]>(address);
}

}  // namespace mxq::detail::inline MXQ_ABI

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and operand lists.

/// Computes `result` with the intrinsic, or with the assembly in the remaining arguments. The assembly gives its
/// operands as "{AT&T order|Intel order}", so that it works with either -masm.
#if MXQ_INTRINSICS
#define MXQ_INSTRUCTION(result, intrinsic, ...) result = as<decltype(result)>(intrinsic)
#else
#define MXQ_INSTRUCTION(result, intrinsic, ...) __asm__(__VA_ARGS__)
#endif

/// An operand in a vector register or in memory. Given that choice, clang always takes memory. The second form is for
/// an instruction that cannot encode the 16 registers that AVX-512 adds.
#ifdef __clang__
#define MXQ_VECTOR_OR_MEMORY(value) "v"(value)
#define MXQ_VEX_OR_MEMORY(value) "x"(value)
#else
#define MXQ_VECTOR_OR_MEMORY(value) "vm"(value)
#define MXQ_VEX_OR_MEMORY(value) "xm"(value)
#endif

/// Result name(Operand a), between registers of different widths.
#define MXQ_UNARY(Result, name, Operand, intrinsic)                                       \
  MXQ_INLINE Result name(Operand a) noexcept {                                            \
    Result result;                                                                        \
    MXQ_INSTRUCTION(result, intrinsic, #name " {%1, %0|%0, %1}" : "=v"(result) : "v"(a)); \
    return result;                                                                        \
  }

/// Vector name(Vector a, Vector b).
#define MXQ_BINARY(Vector, name, intrinsic)                             \
  MXQ_INLINE Vector name(Vector a, Vector b) noexcept {                 \
    Vector result;                                                      \
    MXQ_INSTRUCTION(result, intrinsic, #name " {%2, %1, %0|%0, %1, %2}" \
                    : "=v"(result)                                      \
                    : "v"(a), MXQ_VECTOR_OR_MEMORY(b));                 \
    return result;                                                      \
  }

/// Vector name(Vector a, Vector b, Vector c), where the result takes the register of a.
#define MXQ_TERNARY(Vector, name, intrinsic)                                                                     \
  MXQ_INLINE Vector name(Vector a, Vector b, Vector c) noexcept {                                                \
    MXQ_INSTRUCTION(a, intrinsic, #name " {%2, %1, %0|%0, %1, %2}" : "+v"(a) : "v"(b), MXQ_VECTOR_OR_MEMORY(c)); \
    return a;                                                                                                    \
  }

/// U32 name<Control>(U32 a, U32 b), in the kind of `registers` that the instruction can encode.
#define MXQ_CONTROLLED(name, registers, intrinsic)                              \
  template <int Control>                                                        \
  MXQ_INLINE U32 name(U32 a, U32 b) noexcept {                                  \
    U32 result;                                                                 \
    MXQ_INSTRUCTION(result, intrinsic, #name " {%3, %2, %1, %0|%0, %1, %2, %3}" \
                    : "=" registers(result)                                     \
                    : registers(a), registers(b), "n"(Control));                \
    return result;                                                              \
  }

/// U32 name(const void* a), which fills a vector from exactly `size` bytes.
#define MXQ_LOAD(name, size, registers, intrinsic)                                                                 \
  MXQ_INLINE U32 name(const void* a) noexcept {                                                                    \
    U32 result;                                                                                                    \
    MXQ_INSTRUCTION(result, intrinsic, #name " {%1, %0|%0, %1}" : "=" registers(result) : "m"(bytes_at<size>(a))); \
    return result;                                                                                                 \
  }

// NOLINTEND(bugprone-macro-parentheses)
