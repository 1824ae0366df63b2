// The vector types of an instruction set with `lanes` floats in a register. The element types use the built-in names,
// because nvcc 12.0 cannot resolve overloads on vectors of an alias such as std::uint32_t.

using F32 = float __attribute__((vector_size(4 * lanes)));
using U32 = unsigned __attribute__((vector_size(4 * lanes)));
using I32 = int __attribute__((vector_size(4 * lanes)));
using U16 = unsigned short __attribute__((vector_size(4 * lanes)));
using I16 = short __attribute__((vector_size(4 * lanes)));
using U8 = unsigned char __attribute__((vector_size(4 * lanes)));
using I8 = signed char __attribute__((vector_size(4 * lanes)));
using F64 = double __attribute__((vector_size(4 * lanes)));
using U64 = unsigned long long __attribute__((vector_size(4 * lanes)));
using I64 = long long __attribute__((vector_size(4 * lanes)));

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

/// The operands are cast to the mask's type, because nvcc 12.0 rejects the conditional operator otherwise.
template <class Mask, class V>
MXQ_INLINE V select(Mask mask, V yes, V no) noexcept {
  return as<V>(mask ? as<Mask>(yes) : as<Mask>(no));
}

#include "common.inl"

MXQ_INLINE U16 splat_half(unsigned bits) noexcept { return U16{} + static_cast<std::uint16_t>(bits); }

/// Piece `Index` of a vector that is cut into pieces of type `Part`.
template <class Part, std::size_t Index = 0, class V>
MXQ_INLINE Part part_of(V vector) noexcept {
  return load<Part>(reinterpret_cast<const std::uint8_t*>(&vector) + Index * sizeof(Part));
}
