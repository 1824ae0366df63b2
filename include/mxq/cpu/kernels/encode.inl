// Kernels that encode values to packed codes, in 32-bit lanes.

/// The magic number for rounding `magnitude` to an element. Its ulp equals the element's ulp at that magnitude, so
/// adding it makes the hardware round to nearest even. Its own low bits hold the code's exponent field, so the low byte
/// of the sum is the code.
template <class E>
MXQ_INLINE F32 rounding_addend(U32 magnitude) noexcept {
  constexpr int dropped_bits = 23 - E::mantissa_bits;
  constexpr std::uint32_t min_normal = bits_of(E::min_normal);
  const U32 binade = lane_max(magnitude & infinity_bits, splat(min_normal));
  return as<F32>(binade + (binade >> dropped_bits) +
                 ((std::uint32_t{dropped_bits} << 23) - (min_normal >> dropped_bits)));
}

/// Returns each lane's magnitude code in its low byte. `magnitude` holds float bits, already clamped to the largest
/// code.
template <class E>
MXQ_INLINE U32 round_to_codes(U32 magnitude) noexcept {
  return as<U32>(add(as<F32>(magnitude), rounding_addend<E>(magnitude)));
}

/// The largest code that a magnitude may round to: the largest finite code, or under Overflow::non_finite the code
/// after it, which is infinity or NaN.
template <class E, Overflow O>
inline constexpr std::uint32_t code_limit = E::max_code + (O == Overflow::saturate ? 0U : 1U);

/// The float bits of code_limit.
template <class E, Overflow O>
inline constexpr std::uint32_t magnitude_limit = widen_magnitude(code_limit<E, O>, E::mantissa_bits, bias_of<E>());

/// 1 in every byte of a lane.
inline constexpr std::uint32_t each_byte = 0x01010101U;

// A rounder's round() returns the codes of the four `scaled` vectors, one in each byte and in the order of
// unsigned_bytes. For a Minifloat the code has no sign yet, and for a NaN it is arbitrary; finish_codes completes both.
// `values` are the values before scaling, and `index` is their position in the kernel call.

template <class E, Overflow O>
struct RoundToEven {
  static RoundToEven of(const TileRounding& /*rounding*/) noexcept { return {}; }

  MXQ_INLINE U32 round(const F32 (&scaled)[4], const void* /*values*/, std::size_t /*index*/) const noexcept {
    U32 codes[4];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) codes[i] = round_lanes(scaled[i]);
    if constexpr (offset != 0) {
      const U32 clamped = smaller_bytes(unsigned_bytes(codes), splat(2 * offset * each_byte));
      return (clamped + (code_mask<E> + 1 - offset) * each_byte) & code_mask<E> * each_byte;
    } else if constexpr (E::is_integer) {
      return signed_bytes(codes);
    } else {
      return smaller_bytes(unsigned_bytes<shift>(codes), splat(code_limit<E, O> * each_byte));
    }
  }

 private:
  /// A Minifloat's code comes out of round_lanes with this many zeros below it.
  static constexpr int shift = E::mantissa_bits == 0 ? 0 : 7 - E::mantissa_bits;
  /// An integer of fewer than 8 bits comes out with this added, so that it can be clamped as an unsigned byte.
  static constexpr std::uint32_t offset = E::is_integer && E::bits < 8 ? E::max_code : 0;

  /// A result may exceed the largest code, since narrowing to bytes saturates it at less cost.
  MXQ_INLINE static U32 round_lanes(F32 scaled) noexcept {
    if constexpr (E::is_integer) {
      constexpr float magic = 0x1.8p23F * E::step;
      const U32 clamped_below = lane_min(as<U32>(scaled), splat(bits_of(E::max) | sign_bit));
      return as<U32>(add(as<F32>(clamped_below), splat(magic))) - (bits_of(magic) - offset);
    } else if constexpr (E::mantissa_bits == 0) {
      // Which of two neighbours is even depends on the exponent, so the addend must hold the exponent field.
      return round_to_codes<E>(lane_min(magnitudes(scaled), splat(magnitude_limit<E, O>))) & 0xFFU;
    } else {
      // The addend is the value's binade times `magic`, so its ulp is the element's. The sum then has the binade's
      // exponent in its high half, and the rounded significand in its low half; together they are the code. The low
      // bits of `magic` are a negative 16-bit number that cancels the exponent of the smallest binade.
      constexpr std::uint32_t min_normal = bits_of(E::min_normal);
      constexpr std::uint32_t dropped_bits = 23 - E::mantissa_bits;
      constexpr std::uint32_t lowest = ((min_normal >> 23) + dropped_bits) << E::mantissa_bits;
      constexpr float magic = float_of(bits_of(power_of_two(dropped_bits)) + 0x10000U - lowest);
      const U32 binade = lane_max(as<U32>(scaled) & infinity_bits, splat(min_normal));
      return add_halves<shift>(as<U32>(multiply_add(as<F32>(binade), splat(magic), as<F32>(magnitudes(scaled)))));
    }
  }
};

/// The rounder for any rounding mode. It converts a magnitude to a fixed-point code with `fraction_bits` extra bits,
/// adds an increment that depends on the mode, and truncates the extra bits.
template <class E, Overflow O>
struct RoundByMode {
  static constexpr int fraction_bits = 23 - E::mantissa_bits;
  static constexpr std::uint32_t step = 1U << fraction_bits;
  static constexpr std::uint32_t min_normal = bits_of(power_of_two(1 - bias_of<E>()));
  static_assert(fraction_bits > 16, "the sticky bit must lie below the 16 random bits");

  Rounding mode;
  bool flushes;
  const std::uint16_t* random_bits;

  static RoundByMode of(const TileRounding& rounding) noexcept {
    return {rounding.mode, rounding.subnormals == Subnormals::flush, rounding.random_bits};
  }

  /// Branches on the mode once for all four vectors, which is about a tenth faster than a branch for each.
  MXQ_INLINE U32 round(const F32 (&scaled)[4], const float* values, std::size_t index) const noexcept {
    U32 codes[4];
    switch (mode) {
      case Rounding::stochastic: round_in<Rounding::stochastic>(scaled, values, index, codes); break;
      case Rounding::nearest_away: round_in<Rounding::nearest_away>(scaled, values, index, codes); break;
      case Rounding::toward_zero: round_in<Rounding::toward_zero>(scaled, values, index, codes); break;
      case Rounding::nearest_even: round_in<Rounding::nearest_even>(scaled, values, index, codes); break;
      default: round_in<Rounding::upward>(scaled, values, index, codes); break;
    }
    if constexpr (E::is_integer) return signed_bytes(codes) & code_mask<E> * each_byte;
    if (flushes) {
      MXQ_UNROLL
      for (U32& code : codes) code = if_above(code, (1U << E::mantissa_bits) - 1, code, U32{});
    }
    return unsigned_bytes(codes);
  }

  /// `Mode` is Rounding::upward for both directed modes.
  template <Rounding Mode>
  MXQ_INLINE void round_in(const F32 (&scaled)[4], const float* values, std::size_t index,
                           U32 (&codes)[4]) const noexcept {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) codes[i] = code_of<Mode>(scaled[i], values + i * lanes, index + i * lanes);
  }

  template <Rounding Mode>
  [[nodiscard]] MXQ_INLINE U32 code_of(F32 scaled, const float* values, std::size_t index) const noexcept {
    const U32 sign = as<U32>(as<I32>(scaled) >> 31);
    const U32 magnitude = lane_min(magnitudes(scaled), splat(magnitude_limit<E, O>));
    // Adding the smallest normal value turns a subnormal element's magnitude into fixed point. Normal magnitudes are
    // doubled instead, which continues the same scale. If the addition rounded up, `lost` is negative and the position
    // is decremented, so that it is always truncated toward zero.
    const F32 floor = as<F32>(lane_max(magnitude, splat(min_normal)));
    const F32 sum = add(as<F32>(magnitude), floor);
    const U32 lost = magnitude - as<U32>(subtract(sum, floor));
    U32 position = as<U32>(sum) - min_normal - (lost >> 31);

    U32 pushed = splat(~0U);  // The lanes whose magnitude may rise. nvcc aborts on ~U32{}.
    if constexpr (Mode == Rounding::stochastic) {
      position += load_halves(random_bits + index) << (fraction_bits - 16);
    } else if constexpr (Mode == Rounding::nearest_away) {
      position += step / 2;
    } else if constexpr (Mode == Rounding::toward_zero) {
      pushed = U32{};
    } else {
      position |= lane_min(lost, splat(1U));
      if constexpr (Mode == Rounding::nearest_even) {
        position += step / 2 - 1 + (position >> fraction_bits & 1U);
      } else {
        pushed = sign ^ (mode == Rounding::upward ? ~0U : 0U);
        position = lane_max(position, lane_min(magnitudes(load<F32>(values)), splat(1U))) + (pushed & (step - 1));
      }
    }
    U32 code = position >> fraction_bits;
    if constexpr (O == Overflow::non_finite) {
      code = lane_min(code, E::max_code + (if_above(magnitudes(scaled), infinity_bits - 1, splat(~0U), pushed) & 1U));
    }
    return E::is_integer ? (code ^ sign) - sign : code;
  }
};

/// Gives each byte of `codes` the sign that the top bit of the same byte of `signs` holds.
template <class E>
MXQ_INLINE U32 with_signs(U32 codes, U32 signs) noexcept {
  if constexpr (E::specials == Specials::fnuz) signs &= codes + 0x7FU * each_byte;  // Zero has no sign.
  return codes | (signs >> (8 - E::bits) & E::sign_mask * each_byte);
}

/// Adds the signs and the NaN codes to a rounder's result.
template <class E, bool EncodesNan>
MXQ_INLINE U32 finish_codes(const F32 (&scaled)[4], U32 codes) noexcept {
  U32 quad[4];
  if constexpr (!E::is_integer) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) quad[i] = as<U32>(scaled[i]);
    codes = with_signs<E>(codes, signed_bytes(quad));
  }
  if constexpr (EncodesNan) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) quad[i] = if_above(magnitudes(scaled[i]), infinity_bits, splat(~0U), U32{});
    codes ^= (codes ^ E::nan_code * each_byte) & signed_bytes(quad);
  }
  return codes;
}

/// Stores the codes of step `step` of an encode kernel.
template <std::size_t Bits>
MXQ_INLINE void store_step(std::uint8_t* packed, std::size_t step, U32 codes, bool non_temporal) noexcept {
  std::uint8_t* const target = packed + step * (byte_lanes * Bits / 8);
  if (Bits == 6 || !non_temporal) return store_codes<Bits>(target, codes);
  if constexpr (Bits == 4) {
    stream(target, join_nibbles(codes));
  } else {
    stream(target, codes);
  }
}

/// An EncodeKernel for values of type T, with one factor per `Block` values, or one for all if `Block` is 0.
template <class T, class E, std::size_t Bits, std::size_t Block, Scaling S, Inputs I, class Rounder>
void encode_values(const void* erased, std::size_t count, const float* factors, std::uint8_t* packed, bool non_temporal,
                   TilePrefetcher& next, const TileRounding& rounding) noexcept {
  MXQ_ASSERT(count % kernel_step == 0);
  const auto* const values = static_cast<const T*>(erased);
  const Rounder rounder = Rounder::of(rounding);
  for (PrefetchedSteps<T> steps(count, next); steps.next_run();)
    for (std::size_t step = steps.first; step < steps.last; ++step) {
      F32 scaled[4];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 4; ++i) {
        const F32 value = load_lanes(values + step * byte_lanes + i * lanes);
        const float* const factor = factors + block_index<Block, byte_lanes>(step, i * lanes);
        if constexpr (S == Scaling::divide) {
          scaled[i] = divide(value, splat(*factor));
        } else {
          scaled[i] = multiply_by(value, factor);
        }
      }
      const U32 codes = rounder.round(scaled, values + step * byte_lanes, step * byte_lanes);
      store_step<Bits>(packed, step, in_order<32>(finish_codes<E, I == Inputs::any>(scaled, codes)), non_temporal);
    }
}
