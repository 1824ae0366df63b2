// The steps of RecipeScaling, vectorized with one block in each lane.

/// RecipeScaling::candidate for each of `blocks` maxima. The arrays are read and written in whole vectors.
template <class S>
void recipe_candidates(const std::uint32_t* maxima, std::size_t blocks, const RecipeScaling& recipe, float gain,
                       std::uint8_t* scales) noexcept {
  for (std::size_t first = 0; first < blocks; first += lanes) {
    const F32 quotient = divide(load<F32>(maxima + first), splat(recipe.divisor));
    const U32 wanted = magnitudes(multiply(multiply(quotient, splat(recipe.multiplier)), splat(gain)));
    const U32 code = round_to_codes<S>(lane_min(wanted, splat(bits_of(S::max)))) & 0xFFU;
    store_lanes(scales + first, as<F32>(if_above(wanted, infinity_bits, splat(std::uint32_t{S::nan_code}), code)));
  }
}

MXQ_INLINE F32 recipe_factor(F32 scale, const RecipeScaling& recipe) noexcept {
  return finite_quotients(splat(1.0F), multiply(scale, splat(recipe.inverse_gain)));
}

/// RecipeScaling::encode_factor for `count` scales, with the same contract as encode_factors.
template <class S>
bool recipe_factors(const std::uint8_t* scales, std::size_t count, const RecipeScaling& recipe,
                    float* factors) noexcept {
  U32 largest{};
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    F32 vectors[4];
    decode_vectors<S, 8>(scales + first, vectors);
    for (std::size_t i = 0; i < 4; ++i) {
      const F32 factor = recipe_factor(with_correction<S>(vectors[i]), recipe);
      store(factors + first + i * lanes, factor);
      largest = lane_max(largest, as<U32>(factor));
    }
  }
  return reduce_max(largest) > infinity_bits;
}

/// RecipeScaling::row_error of each of `blocks` blocks under both candidates. Each lane has its own block, so that
/// every sum is added in the reference's order. Scales are read, and errors written, in whole vectors.
template <class E>
void recipe_errors(const float* values, std::size_t blocks, const RecipeScaling& recipe, const Candidates& candidates,
                   Prefetcher& next) noexcept {
  const F32 range = splat(recipe_range(recipe.recipe));
  const F32 amax = splat(recipe.matrix_amax);
  const bool squares = recipe.recipe == Nvfp4Recipe::four_over_six_mse;
  Prefetcher prefetcher = next;
  for (std::size_t first = 0; first < blocks; first += lanes) {
    U32 columns[recipe_block];
    load_block_columns(values + first * recipe_block, blocks - first, recipe_block, columns);
    for (const Candidate& candidate : candidates) {
      const F32 scale = decode_scale_lanes<E4M3>(as<U32>(load_lanes(candidate.scales + first)));
      const F32 factor = recipe_factor(scale, recipe);
      F32 sum{};
      for (const U32& column : columns) {
        if (lanes > 1) prefetcher.fetch(lanes / 2);
        const U32 scaled = lane_min(as<U32>(multiply(as<F32>(column), factor)), splat(bits_of(E::max)));
        const F32 addend = rounding_addend<E>(scaled);
        const F32 element = subtract(add(as<F32>(scaled), addend), addend);
        const F32 error = subtract(divide(multiply(multiply(element, scale), amax), range), as<F32>(column));
        sum = add(sum, squares ? multiply(error, error) : as<F32>(magnitudes(error)));
      }
      store(candidate.errors + first, sum);
    }
  }
  next = prefetcher;
}
