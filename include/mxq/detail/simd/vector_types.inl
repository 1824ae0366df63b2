// The vector types of an instruction set with `lanes` floats to a register.

using F32 = float __attribute__((vector_size(4 * lanes)));
using U32 = std::uint32_t __attribute__((vector_size(4 * lanes)));
using I32 = std::int32_t __attribute__((vector_size(4 * lanes)));
using U16 = std::uint16_t __attribute__((vector_size(4 * lanes)));
using I16 = std::int16_t __attribute__((vector_size(4 * lanes)));
using I8 = std::int8_t __attribute__((vector_size(4 * lanes)));
using F64 = double __attribute__((vector_size(4 * lanes)));
using U64 = std::uint64_t __attribute__((vector_size(4 * lanes)));
using I64 = std::int64_t __attribute__((vector_size(4 * lanes)));

struct Pair {
  F32 low, high;
};

template <class To, class From>
MXQ_INLINE To as(From value) noexcept {
  return reinterpret_cast<To>(value);
}

template <class To, class From>
MXQ_INLINE To convert(From value) noexcept {
  return __builtin_convertvector(value, To);
}

#include "common.inl"
