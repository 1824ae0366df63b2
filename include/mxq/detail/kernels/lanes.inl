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

/// Lane i of the result is the largest lane of vector i.
template <std::size_t Width = 1>
MXQ_INLINE U32 max_of_each(U32 (&vectors)[lanes]) noexcept {
  if constexpr (Width < lanes) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; i += 2 * Width) {
      exchange<Width>(vectors[i], vectors[i + Width]);
      vectors[i] = lane_max(vectors[i], vectors[i + Width]);
    }
    return max_of_each<2 * Width>(vectors);
  } else {
    return vectors[0];
  }
}

template <std::size_t Width = 1>
MXQ_INLINE float reduce_sum(F32 values) noexcept {
  if constexpr (Width < lanes) {
    U32 even = as<U32>(values);
    U32 odd = even;
    exchange<Width>(even, odd);
    return reduce_sum<2 * Width>(add(as<F32>(even), as<F32>(odd)));
  } else {
    return load<float>(&values);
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
