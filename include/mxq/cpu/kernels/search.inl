// The scale search, vectorized with one block in each lane.

/// ElementSteps, broadcast to every lane.
struct LaneSteps {
  U32 max, min_normal, shift;

  static MXQ_INLINE LaneSteps of(const ElementSteps& steps) noexcept {
    return {splat(bits_of(steps.max)), splat(bits_of(steps.min_normal)), splat(steps.dropped_bits << 23)};
  }

  /// Rounds the float with these bits to the nearest element magnitude. A NaN gives the largest magnitude.
  [[nodiscard]] MXQ_INLINE F32 nearest(U32 magnitude) const noexcept {
    const U32 clamped = lane_min(magnitude, max);
    const F32 addend = as<F32>(lane_max(clamped & infinity_bits, min_normal) + shift);
    return subtract(add(as<F32>(clamped), addend), addend);
  }
};

/// The sum of weighted_error over the columns. `importance` may be null.
MXQ_INLINE F32 sum_weighted_errors(const U32* columns, const U32* importance, std::size_t count, F32 factor,
                                   const LaneSteps& steps) noexcept {
  F32 sum{};
  for (std::size_t first = 0; first < count; first += 4) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) {
      const F32 scaled = multiply(as<F32>(columns[first + i]), factor);
      const F32 error = subtract(scaled, steps.nearest(as<U32>(scaled)));
      const F32 square = multiply(error, error);
      sum = add(sum, importance != nullptr ? multiply(square, as<F32>(importance[first + i])) : square);
    }
  }
  return sum;
}

/// search_factor in each lane.
MXQ_INLINE F32 search_factors(const float* encode_factors, const SearchSpace& space) noexcept {
  return space.divides ? divide(splat(1.0F), load<F32>(encode_factors)) : load<F32>(encode_factors);
}

/// Writes each block's best candidate to `chosen`. Each lane has its own block, so that every sum is added in the
/// reference's order.
inline void search_scales(const SearchedBlocks& blocks, const SearchSpace& space, std::uint8_t* chosen,
                          Prefetcher& next) noexcept {
  const LaneSteps steps = LaneSteps::of(space.steps);
  const std::size_t length = blocks.length;
  Prefetcher prefetcher = next;
  for (std::size_t first = 0; first < blocks.count; first += lanes) {
    U32 columns[longest_searched_block];
    U32 importance[longest_searched_block];
    load_block_columns(blocks.values + first * length, blocks.count - first, length, columns);
    if (blocks.importance != nullptr) {
      load_block_columns(blocks.importance + first * length, blocks.count - first, length, importance);
    }
    const F32 default_factor = search_factors(blocks.factors + first, space);
    U32 least = splat(infinity_bits);
    U32 best = as<U32>(load_lanes(blocks.scales + first));
    for (std::size_t index = 0; index < space.count; ++index) {
      if (lanes > 1 && index < 2) prefetcher.fetch(lanes * length / 2);
      const std::size_t at = index * blocks.pitch + first;
      const F32 factor = search_factors(blocks.factors + at, space);
      const F32 sum = blocks.importance != nullptr ? sum_weighted_errors(columns, importance, length, factor, steps)
                                                   : sum_weighted_errors(columns, nullptr, length, factor, steps);
      const F32 ratio = divide(default_factor, factor);
      const U32 error = magnitudes(multiply(multiply(sum, ratio), ratio));
      best = select(as<I32>(error) < as<I32>(least), as<U32>(load_lanes(blocks.scales + at)), best);
      least = lane_min(least, error);
    }
    store_lanes(chosen + first, as<F32>(best));
  }
  next = prefetcher;
}
