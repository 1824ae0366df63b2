// Decodes minifloats and narrow integers through the CPU's Float16 conversion, for instruction sets whose lookup tables
// are too small.

template <class E>
inline constexpr float minifloat_correction = E::is_integer ? unit_of<E>() : power_of_two(Float16::bias - bias_of<E>());

/// Decodes 2 * lanes integers. Flipping the sign bit makes an integer unsigned, and in the mantissa of the Float16
/// 1024, whose ulp is 1, it adds its own value.
template <class E, std::size_t Bits>
MXQ_INLINE Pair decode_pair(const std::uint8_t* packed) noexcept requires(E::is_integer) {
  constexpr Float16 zero(1024 + E::sign_mask);
  const Pair values =
      widen_halves((load_fields<Bits>(packed) << (Bits - E::bits) >> (16 - E::bits)) ^ splat_half(zero.bits));
  return {subtract(values.low, splat(float{zero})), subtract(values.high, splat(float{zero}))};
}

/// Decodes 2 * lanes minifloats. Moving a minifloat's sign, exponent and mantissa into the fields of a Float16 gives
/// its value divided by minifloat_correction, even for subnormals. Only infinities and NaNs need more work.
template <class E, std::size_t Bits>
MXQ_INLINE Pair decode_pair(const std::uint8_t* packed) noexcept requires(!E::is_integer) {
  constexpr unsigned sign = 0x8000;
  constexpr unsigned magnitude = (E::sign_mask - 1U) << (10 - E::mantissa_bits);
  constexpr unsigned exponent = magnitude & Float16::infinity_bits;
  const U16 fields = load_fields<Bits>(packed) << (Bits - E::bits);
  U16 halves = as<U16>(as<I16>(fields) >> (5 - E::exponent_bits)) & splat_half(sign | magnitude);

  // Float16 reserves its largest exponent for infinity and NaN. If the element has finite values there, they are halved
  // before the conversion and doubled after it.
  constexpr bool exceeds_half = E::exponent_bits == 5 && E::specials != Specials::ieee;
  const U16 original = halves;
  const auto is_top = (original & splat_half(exponent)) == splat_half(exponent);
  if constexpr (exceeds_half) halves = select(is_top, halves - splat_half(1U << 10), halves);

  if constexpr (E::specials == Specials::nan_only && E::exponent_bits == 4 && E::mantissa_bits > 0) {
    // Only the all-ones magnitude carries into the fifth exponent bit, which makes it a Float16 NaN.
    halves |= (halves + splat_half(1U << (10 - E::mantissa_bits))) & splat_half(1U << 14);
  } else if constexpr (E::specials == Specials::nan_only) {
    halves = select((original & splat_half(magnitude)) == splat_half(magnitude), splat_half(0x7FFF), halves);
  } else if constexpr (E::specials == Specials::fnuz) {
    halves = select(original == splat_half(sign), splat_half(0x7FFF), halves);
  } else if constexpr (E::specials == Specials::ieee && E::exponent_bits < 5) {
    halves = select(is_top, halves | splat_half(Float16::infinity_bits), halves);
  }

  const Pair values = widen_halves(halves);
  if constexpr (exceeds_half) {
    const Pair factors = widen_halves(select(is_top, splat_half(Float16(2.0F).bits), splat_half(Float16(1.0F).bits)));
    return {multiply(values.low, factors.low), multiply(values.high, factors.high)};
  }
  return values;
}

template <class E, std::size_t Bits>
MXQ_INLINE void decode_minifloats(const std::uint8_t* packed, F32 (&values)[4]) noexcept {
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; i += 2) {
    const Pair pair = decode_pair<E, Bits>(packed + i * lanes * Bits / 8);
    values[i] = pair.low;
    values[i + 1] = pair.high;
  }
}
