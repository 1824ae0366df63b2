// Operations across lanes, built from exchange().

/// Lane j of vector i becomes lane i of vector j.
template <std::size_t Width = 1>
MXQ_INLINE void transpose(U32 (&vectors)[lanes]) noexcept {
  if constexpr (Width < lanes) {
    MXQ_UNROLL
    for (std::size_t pair = 0; pair != lanes / 2; ++pair) {
      const std::size_t i = pair / Width * 2 * Width + pair % Width;
      exchange<Width>(vectors[i], vectors[i + Width]);
    }
    transpose<2 * Width>(vectors);
  }
}

enum class Fold { largest, float_sum };

/// Lane i of the result is the fold of the lanes of vector i, in the same order for every i.
template <Fold How, std::size_t Width = 1>
MXQ_INLINE U32 fold_each(U32 (&vectors)[lanes]) noexcept {
  if constexpr (Width < lanes) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; i += 2 * Width) {
      U32& first = vectors[i];
      U32& second = vectors[i + Width];
      exchange<Width>(first, second);
      first = How == Fold::largest ? lane_max(first, second) : as<U32>(add(as<F32>(first), as<F32>(second)));
    }
    return fold_each<How, 2 * Width>(vectors);
  } else {
    return vectors[0];
  }
}

/// Adds the sum of the floats in vector i to sums[i].
MXQ_NOINLINE inline void add_sum_of_each(const U32* vectors, float* sums) noexcept {
  U32 square[lanes];
  MXQ_UNROLL
  for (std::size_t i = 0; i < lanes; ++i) square[i] = vectors[i];
  store(sums, add(load<F32>(sums), as<F32>(fold_each<Fold::float_sum>(square))));
}

template <std::size_t Count>
MXQ_INLINE F32 sum_of(const F32* vectors) noexcept {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    return add(sum_of<Count / 2>(vectors), sum_of<Count / 2>(vectors + Count / 2));
  }
}

template <std::size_t Width = 1>
MXQ_INLINE std::uint32_t reduce_max(U32 values) noexcept {
  if constexpr (Width < lanes) {
    U32 swapped = values;
    exchange<Width>(values, swapped);
    return reduce_max<2 * Width>(lane_max(values, swapped));
  } else {
    return load<std::uint32_t>(&values);
  }
}
