// From floats to packed codes.

/// The magnitude code of each lane in its low byte, from float bits that are no larger than the largest code's value.
/// Adding a number whose last place is the element's step makes the float unit round, ties to even; that number's own
/// low bits hold the code's exponent field.
template <class E>
MXQ_INLINE U32 round_to_codes(U32 magnitude) noexcept {
  constexpr int dropped_bits = 23 - E::mantissa_bits;
  constexpr std::uint32_t min_normal = bits_of(E::min_normal);
  const U32 binade = lane_max(magnitude & infinity_bits, splat(min_normal));
  const U32 magic =
      binade + (binade >> dropped_bits) + ((std::uint32_t{dropped_bits} << 23) - (min_normal >> dropped_bits));
  return as<U32>(add(as<F32>(magnitude), as<F32>(magic)));
}

/// The codes of 4 * lanes values, one to a byte.
template <class E, Overflow O, bool EncodesNan>
MXQ_INLINE U32 encode_quad(const F32 (&values)[4]) noexcept {
  U32 codes[4];
  [[maybe_unused]] U32 signs[4];
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    const U32 magnitude = magnitudes(values[i]);
    signs[i] = as<U32>(values[i]);
    if constexpr (E::is_integer) {
      constexpr float magic = 0x1.8p23F * E::step;
      const U32 clamped = lane_min(magnitude, splat(bits_of(E::max))) | (signs[i] & sign_bit);
      codes[i] = as<U32>(add(as<F32>(clamped), splat(magic)));
    } else {
      constexpr std::uint32_t limit =
          widen_magnitude(E::max_code + (O == Overflow::saturate ? 0U : 1U), E::mantissa_bits, E::bias);
      codes[i] = round_to_codes<E>(lane_min(magnitude, splat(limit)));
      if constexpr (E::specials == Specials::fnuz) signs[i] = if_above(codes[i] & 0xFFU, 0, signs[i], U32{});
    }
    if constexpr (EncodesNan) {
      codes[i] = if_above(magnitude, infinity_bits, splat(std::uint32_t{E::nan_code}), codes[i]);
      signs[i] = if_above(magnitude, infinity_bits, U32{}, signs[i]);
    }
  }
  if constexpr (E::is_integer) {
    return low_bytes(codes);
  } else {
    return low_bytes(codes) | (sign_bytes(signs) >> (8 - E::bits) & E::sign_mask * 0x01010101U);
  }
}

/// Scales `count` values by one factor per `Block` (or all by one, if that is 0) and packs their codes. If it
/// `streams`, the codes are of 8 bits and `packed` is on a cache line.
template <class E, std::size_t Bits, std::size_t Block, Scaling S, Inputs I, Overflow O>
void encode_values(const float* values, std::size_t count, const float* factors, std::uint8_t* packed, bool streams,
                   NextTile& next) noexcept {
  MXQ_ASSERT(count % kernel_step == 0);
  NextTile ahead = next;
  for (std::size_t step = 0; step < count / byte_lanes; ++step) {
    if (lanes > 1) ahead.fetch(byte_lanes);
    F32 scaled[4];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      const float* const factor = factors + block_index<Block, byte_lanes>(step, i * lanes);
      const F32 value = load<F32>(values + step * byte_lanes + i * lanes);
      if constexpr (S == Scaling::divide) {
        scaled[i] = divide(value, splat(*factor));
      } else {
        scaled[i] = multiply_by(value, factor);
      }
    }
    const U32 codes = encode_quad<E, O, I == Inputs::any>(scaled);
    std::uint8_t* const target = packed + step * (byte_lanes * Bits / 8);
    if (Bits == 8 && streams) {
      stream(target, codes);
    } else {
      store_codes<Bits>(target, codes);
    }
  }
  next = ahead;
}
