// Kernels that encode 16-bit values under power-of-two scales without widening them to floats. Scaling is then a
// subtraction of exponents, and a vector holds twice as many values. The codes are those of encode_values.
//
// They need these operations beyond those of portable.hpp. Each works within 128 bits, and in_order<16> puts the
// narrowed bytes of two vectors in order.
//
//   saturate_to_int8(a, b), saturate_to_uint8(a, b)    narrow two vectors of signed 16-bit lanes to bytes
//   subtract_saturating(a, b), multiply_high(a, b)     on unsigned 16-bit lanes
//   halve_bytes_up(bytes)                              (byte + 1) / 2

// A rounder takes two vectors of values, and for each a `base`: the bits, in type T, of half the smallest non-zero
// value under the block's scale. Everything up to the base rounds to zero. The rounder returns codes without signs.

/// For E2M1. The distance from the base, in quarters of a binade, selects the code from a table. Every rounding
/// boundary of E2M1 lies on a quarter. A tie must go down exactly if the value's top mantissa bit is 0, so such values
/// are first decremented.
template <class T>
struct RoundByTable {
  MXQ_INLINE static U32 round(const U16 (&values)[2], const U16 (&bases)[2]) noexcept {
    static constexpr std::uint8_t codes[16] = {1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6};
    constexpr signed char first_of_code_7 = 17;
    I16 distances[2];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 2; ++i) {
      const auto decrement = (values[i] & splat_half(1U << (T::mantissa_bits - 1))) == U16{};
      distances[i] =
          as<I16>((values[i] & splat_half(0x7FFF)) - bases[i] + as<U16>(decrement)) >> (T::mantissa_bits - 2);
    }
    const I8 quarters = as<I8>(saturate_to_int8(distances[0], distances[1]));
    const U32 up_to_6 =
        shuffle_bytes(repeat_16_bytes(codes), as<U32>(lane_min(quarters, as<I8>(splat(15 * each_byte)))));
    return as<U32>(as<I8>(up_to_6) - as<I8>(quarters > as<I8>(splat((first_of_code_7 - 1) * each_byte))));
  }
};

/// For any Minifloat, from BFloat16. Doubling a value's bits drops the sign, and leaves the exponent in the high byte.
/// Above the element's smallest normal value, the code is linear in those bits. Each binade below that needs one more
/// right shift, which is a multiplication by a power of two from a table.
///
/// Example for E4M3, where the base is 2^-10 and the normal values start 4 binades above it. The value 1.25 * 2^-8
/// lies in the third binade from the base, so its significand 0x140 is multiplied by 0x400. The high half of the
/// product, 5, is twice the exact code. The low half is 0, so the value is a tie, and 2.5 rounds to the code 2.
template <class E>
struct RoundByShift {
  MXQ_INLINE static U32 round(const U16 (&values)[2], const U16 (&bases)[2]) noexcept {
    static constexpr std::uint8_t multipliers[16] = {0, 1, 2, 4, 8, 16, 32, 64, 128};
    constexpr unsigned binade = 0x100;
    constexpr unsigned first_normal = (E::mantissa_bits + 2) * binade;  // The base's binade counts as 1.
    I16 doubled_codes[2];
    I16 remainders[2];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 2; ++i) {
      const U16 distance = subtract_saturating(values[i] + values[i], bases[i] + bases[i] - splat_half(binade));
      const U32 shift = smaller_bytes(as<U32>(distance), as<U32>(splat_half(first_normal)));
      const U16 linear = distance - as<U16>(shift) + splat_half(binade);
      const U16 multiplier = as<U16>(shuffle_bytes(repeat_16_bytes(multipliers), shift));
      doubled_codes[i] = as<I16>(multiply_high(linear, multiplier));
      remainders[i] = as<I16>(linear * multiplier);
    }
    const U32 doubled = saturate_to_uint8(doubled_codes[0], doubled_codes[1]);
    const U32 is_exact = as<U32>(as<I8>(saturate_to_int8(remainders[0], remainders[1])) == I8{});
    const U32 is_tie = is_exact & doubled & each_byte;
    return smaller_bytes(halve_bytes_up(doubled) & ~is_tie, splat(E::max_code * each_byte));
  }
};

/// Whether encode_halves takes values of type T in format F. Float16 is of little use with other elements than E2M1:
/// their range is so wide that its subnormals would usually matter.
template <class F, class T, class E = typename F::element_type>
inline constexpr bool encodes_halves =
    PolicyOf<F>::is_power_of_two&& short_block<F> >= 16 && !E::is_integer && E::mantissa_bits >= 1 &&
    (std::is_same_v<E, E2M1> || std::is_same_v<T, BFloat16>);

/// For a vector of 16-bit values: `first` in the lanes of its first block, and `second` in those of any second block.
template <std::size_t Block>
MXQ_INLINE U32 spread_over_blocks(std::uint32_t first, std::uint32_t second) noexcept {
  if constexpr (Block >= 2 * lanes) return splat(first);
  const U32 is_first = load<U32>(leading_ones.words + kernel_step - lanes / 2);
  return (splat(first) & is_first) | (splat(second) & ~is_first);
}

/// Writes each block's base to both halves of a word, in whole vectors. Returns false if a block that is not all zeros
/// has a base below T's smallest normal value, since the rounders cannot normalize subnormals.
template <class T, class E, std::size_t Block>
MXQ_INLINE bool find_bases(const T* values, std::size_t blocks, const float* factors, std::uint32_t* bases) noexcept {
  // A factor with the exponent field f is 2^(f - 127), and the base is 2^(-bias - mantissa_bits) divided by it.
  constexpr std::uint32_t at_field_0 = T::bias + 127 - E::bias - E::mantissa_bits;
  U32 largest{};
  for (std::size_t first = 0; first < blocks; first += lanes) {
    const U32 field =
        load<U32>(factors + first) >> 23 & load<U32>(leading_ones.words + kernel_step - smaller(blocks - first, lanes));
    largest = lane_max(largest, field);
    const U32 base = (at_field_0 - lane_min(field, splat(at_field_0 - 1))) << T::mantissa_bits;
    store(bases + first, base | base << 16);
  }
  if (reduce_max(largest) < at_field_0) [[likely]] {
    return true;
  }
  U32 seen{};
  for (std::size_t at = 0; at < blocks * Block; at += 2 * lanes) {
    const auto if_tiny = [&](std::size_t offset) {
      return bits_of(factors[(at + offset) / Block]) >> 23 >= at_field_0 ? 0x7FFF7FFFU : 0U;
    };
    seen |= load<U32>(values + at) & spread_over_blocks<Block>(if_tiny(0), if_tiny(lanes));
  }
  return reduce_max(seen) == 0;
}

/// An EncodeKernel for up to max_tile_values finite values, in blocks of `Block` under E8M0 scales.
template <class T, class E, std::size_t Block>
void encode_halves(const void* erased, std::size_t count, const float* factors, std::uint8_t* packed, bool non_temporal,
                   TilePrefetcher& next, const TileRounding& rounding) noexcept {
  using Rounder = std::conditional_t<std::is_same_v<E, E2M1>, RoundByTable<T>, RoundByShift<E>>;
  constexpr std::size_t bits = storage_bits<E>;
  MXQ_ASSERT(count % kernel_step == 0 && count <= max_tile_values);
  const auto* const values = static_cast<const T*>(erased);
  std::uint32_t block_bases[max_tile_values / Block];
  if (!find_bases<T, E, Block>(values, count / Block, factors, block_bases)) {
    return encode_values<T, E, bits, Block, Scaling::multiply, Inputs::finite, RoundToEven<E, Overflow::saturate>>(
        values, count, factors, packed, non_temporal, next, rounding);
  }
  for (PrefetchedSteps<T> steps(count, next); steps.next_run();)
    for (std::size_t step = steps.first; step < steps.last; ++step) {
      U16 pair[2];
      U16 bases[2];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 2; ++i) {
        pair[i] = load<U16>(values + step * byte_lanes + i * 2 * lanes);
        bases[i] =
            as<U16>(spread_over_blocks<Block>(block_bases[block_index<Block, byte_lanes>(step, 2 * i * lanes)],
                                              block_bases[block_index<Block, byte_lanes>(step, (2 * i + 1) * lanes)]));
      }
      const U32 signs = saturate_to_int8(as<I16>(pair[0]), as<I16>(pair[1]));
      store_step<bits>(packed, step, in_order<16>(with_signs<E>(Rounder::round(pair, bases), signs)), non_temporal);
    }
}
