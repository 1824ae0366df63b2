// From packed codes to floats.

/// The block of the value at `step * Step + offset`, in a form that leaves no division in a loop.
template <std::size_t Block, std::size_t Step>
MXQ_INLINE std::size_t block_index(std::size_t step, std::size_t offset) noexcept {
  if constexpr (Block == 0) {
    return 0;
  } else if constexpr (Block <= Step) {
    return step * (Step / Block) + offset / Block;
  } else {
    return step / (Block / Step);
  }
}

/// Decodes `count` codes and multiplies them by one factor per `Block` (or all by one, if that is 0).
template <class E, std::size_t Bits, std::size_t Block>
void decode_values(const std::uint8_t* packed, std::size_t count, const float* factors, float* values,
                   NextTile& next) noexcept {
 NextTile ahead = next;
  const F32 gain = hidden(splat(decode_gain<E>));
  for (std::size_t step = 0; step < count / byte_lanes; ++step) {
    ahead.fetch<byte_lanes>();
    MXQ_UNROLL
    for (std::size_t i = 0; i < byte_lanes; i += 2 * lanes) {
      const Pair pair = decode_pair<E, Bits>(packed + step * (byte_lanes * Bits / 8), i);
      const F32 low = multiply(multiply(pair.low, gain), splat(factors[block_index<Block, byte_lanes>(step, i)]));
      const F32 high =
          multiply(multiply(pair.high, gain), splat(factors[block_index<Block, byte_lanes>(step, i + lanes)]));
      store(values + step * byte_lanes + i, canonical(low));
      store(values + step * byte_lanes + i + lanes, canonical(high));
    }
  }
  next = ahead;
}
