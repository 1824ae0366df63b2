// Conversions that every real vector instruction set builds from its own few primitives. portable.hpp says what they
// do.

MXQ_INLINE F32 load_lanes(const float* items) noexcept { return load<F32>(items); }
MXQ_INLINE F32 load_lanes(const std::uint8_t* items) noexcept { return as<F32>(load_widened(items)); }
MXQ_INLINE F32 load_lanes(const BFloat16* items) noexcept { return as<F32>(load_widened(items) << 16); }

using WideF64 = double __attribute__((vector_size(8 * lanes)));
using WideU64 = std::uint64_t __attribute__((vector_size(8 * lanes)));

/// Rounds to odd: to nearest first, then back down if that went up, with the last bit set if anything was lost.
MXQ_INLINE F32 load_lanes(const double* items) noexcept {
  WideF64 exact;
  std::memcpy(&exact, items, sizeof(exact));
  const F32 nearest = hidden(__builtin_convertvector(exact, F32));
  const WideU64 lost = (reinterpret_cast<WideU64>(exact) << 1 >> 1) -
                       (reinterpret_cast<WideU64>(__builtin_convertvector(nearest, WideF64)) << 1 >> 1);
  const U32 went_up = __builtin_convertvector(lost >> 63, U32);
  const U32 inexact = __builtin_convertvector((lost | -lost) >> 63, U32);
  return as<F32>((as<U32>(nearest) - went_up) | inexact);
}

MXQ_INLINE void store_lanes(float* items, F32 values) noexcept { store(items, values); }
MXQ_INLINE void store_lanes(std::uint8_t* items, F32 values) noexcept { store_narrowed(items, as<U32>(values)); }

MXQ_INLINE void store_lanes(BFloat16* items, F32 values) noexcept {
  const U32 bits = as<U32>(values);
  store_narrowed(items, (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

MXQ_INLINE void store_lanes(double* items, F32 values) noexcept {
  const WideF64 wide = __builtin_convertvector(values, WideF64);
  std::memcpy(items, &wide, sizeof(wide));
}

template <class E>
constexpr float gain_of() noexcept {
  if constexpr (E::is_integer) {
    return E::step;
  } else {
    return power_of_two(Float16::bias - E::bias);
  }
}

template <class E>
inline constexpr float decode_gain = gain_of<E>();

MXQ_INLINE U16 splat_half(unsigned bits) noexcept { return U16{} + static_cast<std::uint16_t>(bits); }

/// A minifloat's fields, put in the same places of a Float16, are its value up to a power of two, subnormals included.
template <class E, std::size_t Bits>
MXQ_INLINE Pair decode_pair(const std::uint8_t* packed, std::size_t first) noexcept {
  packed += first / 8 * Bits;
  if constexpr (E::is_integer) {
    return {convert<F32>(load_signed_bytes(packed)), convert<F32>(load_signed_bytes(packed + lanes))};
  } else {
    constexpr unsigned sign = 0x8000;
    constexpr unsigned magnitude = (E::sign_mask - 1U) << (10 - E::mantissa_bits);
    constexpr unsigned exponent = magnitude & Float16::infinity_bits;
    const U16 fields = load_fields<Bits>(packed) << (Bits - E::bits);
    U16 halves = as<U16>(as<I16>(fields) >> (5 - E::exponent_bits)) & splat_half(sign | magnitude);

    // Float16 reserves its largest exponent. Where the element does not, such values are halved and doubled again.
    constexpr bool exceeds_half = E::exponent_bits == 5 && E::specials != Specials::ieee;
    const U16 original = halves;
    const auto is_top = (original & splat_half(exponent)) == splat_half(exponent);
    if constexpr (exceeds_half) halves = is_top ? halves - splat_half(1U << 10) : halves;

    if constexpr (E::specials == Specials::nan_only && E::exponent_bits == 4 && E::mantissa_bits > 0) {
      // Only the all-ones magnitude carries into the fifth exponent bit, which makes it a Float16 NaN.
      halves |= (halves + splat_half(1U << (10 - E::mantissa_bits))) & splat_half(1U << 14);
    } else if constexpr (E::specials == Specials::nan_only) {
      halves = (original & splat_half(magnitude)) == splat_half(magnitude) ? splat_half(0x7FFF) : halves;
    } else if constexpr (E::specials == Specials::fnuz) {
      halves = original == splat_half(sign) ? splat_half(0x7FFF) : halves;
    } else if constexpr (E::specials == Specials::ieee && E::exponent_bits < 5) {
      halves = is_top ? halves | splat_half(Float16::infinity_bits) : halves;
    }

    const Pair values = widen_halves(halves);
    if constexpr (exceeds_half) {
      const Pair factors = widen_halves(is_top ? splat_half(Float16(2.0F).bits) : splat_half(Float16(1.0F).bits));
      return {multiply(values.low, factors.low), multiply(values.high, factors.high)};
    }
    return values;
  }
}
