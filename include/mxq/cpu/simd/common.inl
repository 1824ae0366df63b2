// The operations whose source is the same for scalars and for the compiler's vector types.

struct Pair {
  F32 low, high;
};

template <class V>
MXQ_INLINE V load(const void* address) noexcept {
  V value;
  std::memcpy(&value, address, sizeof(V));
  return value;
}

template <class V>
MXQ_INLINE void store(void* address, V value) noexcept {
  std::memcpy(address, &value, sizeof(V));
}

MXQ_INLINE U32 splat(std::uint32_t value) noexcept { return U32{} + value; }

template <class V>
MXQ_INLINE V lane_min(V a, V b) noexcept {
  return a < b ? a : b;
}

template <class V>
MXQ_INLINE V lane_max(V a, V b) noexcept {
  return a > b ? a : b;
}

/// Hides a value from the optimizer, so that the operations around it are neither fused nor reordered.
MXQ_INLINE F32 hidden(F32 value) noexcept {
  if constexpr (!MXQ_EXACT_FLOATS) MXQ_OPAQUE(register_of(value));
  return value;
}

/// Each of these is exactly one rounded operation, under any compiler flags.
MXQ_INLINE F32 multiply(F32 a, F32 b) noexcept { return hidden(a * b); }
MXQ_INLINE F32 add(F32 a, F32 b) noexcept { return hidden(a + b); }
MXQ_INLINE F32 subtract(F32 a, F32 b) noexcept { return hidden(a - b); }

/// Multiplies by a float in memory. It is a template so that an instruction set's own overload is preferred.
template <class = void>
MXQ_INLINE F32 multiply_by(F32 values, const float* factor) noexcept {
  return multiply(values, splat(*factor));
}

/// The bits of the absolute values. They compare as integers, so a NaN is the largest on every instruction set. Float
/// max instructions disagree about NaN.
MXQ_INLINE U32 magnitudes(F32 values) noexcept { return as<U32>(values) & magnitude_mask; }

/// Lane by lane, a > b ? yes : no, for a and b below 2^31.
MXQ_INLINE U32 if_above(U32 a, std::uint32_t b, U32 yes, U32 no) noexcept {
  return select(as<I32>(a) > as<I32>(splat(b)), yes, no);
}

/// Turns every NaN into the positive quiet NaN. An instruction set with a faster way overloads this function.
template <class V>
MXQ_INLINE V canonical(V values) noexcept {
  return as<V>(if_above(magnitudes(values), infinity_bits, splat(opaque_bits(quiet_nan_bits)), as<U32>(values)));
}

/// The same for four vectors.
template <class V>
MXQ_INLINE void make_canonical(V (&quad)[4]) noexcept {
  MXQ_UNROLL
  for (V& values : quad) values = canonical(values);
}

/// Keeps a loaded vector that has several uses from being loaded again for each.
template <class V>
MXQ_INLINE V in_register(V values) noexcept {
  return as<V>(hidden(as<F32>(values)));
}

/// Keeps interleaved dependency chains in the order in which they are written. The compiler would otherwise finish one
/// chain before it starts the next, and run out of x86's registers for the operands that they share.
template <class V>
MXQ_INLINE V keep_in_order(V value) noexcept {
#if MXQ_X86 && MXQ_GNU_HINTS
  if constexpr (lanes > 1) __asm__ volatile("" : "+v"(register_of(value)));
#endif
  return value;
}
