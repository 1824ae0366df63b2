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

/// The variable that assembly can take as an operand.
template <class V>
MXQ_INLINE V& register_of(V& vector) noexcept {
  return vector;
}

MXQ_INLINE F32 splat(float value) noexcept { return value - F32{}; }

#include "common.inl"

/// Piece `Index` of a vector that is cut into pieces of type `Part`.
template <class Part, std::size_t Index = 0, class V>
MXQ_INLINE Part part_of(V vector) noexcept {
  return load<Part>(reinterpret_cast<const std::uint8_t*>(&vector) + Index * sizeof(Part));
}

using WideF64 = double __attribute__((vector_size(8 * lanes)));
using WideU64 = std::uint64_t __attribute__((vector_size(8 * lanes)));

/// Rounds to odd, so that a later rounding to fewer bits is still correct: rounds to nearest, steps back if that went
/// away from zero, and sets the last bit if the result is inexact.
MXQ_INLINE F32 load_lanes(const double* address) noexcept {
  WideF64 exact;
  std::memcpy(&exact, address, sizeof(exact));
  const F32 nearest = hidden(__builtin_convertvector(exact, F32));
  const WideU64 lost = (reinterpret_cast<WideU64>(exact) << 1 >> 1) -
                       (reinterpret_cast<WideU64>(__builtin_convertvector(nearest, WideF64)) << 1 >> 1);
  const U32 went_up = __builtin_convertvector(lost >> 63, U32);
  const U32 inexact = __builtin_convertvector((lost | -lost) >> 63, U32);
  return as<F32>((as<U32>(nearest) - went_up) | inexact);
}

MXQ_INLINE void store_lanes(double* address, F32 values) noexcept {
  const WideF64 wide = __builtin_convertvector(values, WideF64);
  std::memcpy(address, &wide, sizeof(wide));
}
