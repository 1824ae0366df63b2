// Operations across lanes, built from exchange().

/// Transposes a Count x Count matrix whose rows are the vectors, and whose entries are groups of `Width` lanes.
template <std::size_t Width = 1, std::size_t Count>
MXQ_INLINE void transpose(U32 (&vectors)[Count]) noexcept {
  if constexpr (Width < lanes) {
    constexpr std::size_t apart = Width * Count / lanes;
    MXQ_UNROLL
    for (std::size_t pair = 0; pair != Count / 2; ++pair) {
      const std::size_t i = pair / apart * 2 * apart + pair % apart;
      exchange<Width>(vectors[i], vectors[i + apart]);
    }
    transpose<2 * Width>(vectors);
  }
}

/// Applies zip_bytes to each two vectors that are `Apart`, and then `Later...`, apart. Think of a byte's position as
/// bits: each stage makes one bit of the vector's index the lowest bit of the position within 16 bytes, and puts the
/// highest bit of that position in its place.
template <std::size_t Apart, std::size_t... Later, class V, std::size_t Count>
MXQ_INLINE void zip_stages(V (&vectors)[Count]) noexcept {
  MXQ_UNROLL
  for (std::size_t pair = 0; pair != Count / 2; ++pair) {
    const std::size_t i = pair / Apart * 2 * Apart + pair % Apart;
    zip_bytes(vectors[i], vectors[i + Apart]);
  }
  if constexpr (sizeof...(Later) != 0) zip_stages<Later...>(vectors);
}

/// Transposes 16 x 16 bytes in each 128 bits of the vectors.
template <class V>
MXQ_INLINE void transpose_16_bytes(V (&vectors)[16]) noexcept {
  zip_stages<8, 4, 2, 1>(vectors);
}

/// Transposes `lanes` blocks of `length` values: lane b of columns[i] gets the magnitude of value i of block b. Lanes
/// from `count` on repeat the last block.
MXQ_INLINE void load_block_columns(const float* values, std::size_t count, std::size_t length, U32* columns) noexcept {
  for (std::size_t left = 0; left < length; left += lanes) {
    U32 square[lanes];
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; ++i) {
      square[i] = magnitudes(load<F32>(values + smaller(i, count - 1) * length + left));
    }
    transpose(square);
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; ++i) columns[left + i] = square[i];
  }
}

/// Treats each 128 bits of the vectors as one array, and moves its element i to vector i % Count.
template <std::size_t Apart = 1, class V, std::size_t Count>
MXQ_INLINE void deinterleave(V (&vectors)[Count]) noexcept {
  if constexpr (Apart < Count) {
    MXQ_UNROLL
    for (std::size_t pair = 0; pair != Count / 2; ++pair) {
      const std::size_t i = pair / Apart * 2 * Apart + pair % Apart;
      unzip(vectors[i], vectors[i + Apart]);
    }
    deinterleave<2 * Apart>(vectors);
  }
}

enum class Fold {
  largest,
  largest_halves,  ///< As `largest`, for the low and for the high 16 bits of the lanes separately.
  float_sum,
};

template <Fold How, class V>
MXQ_INLINE V fold(V a, V b) noexcept {
  if constexpr (How == Fold::largest_halves) {
    return larger_halves(a, b);
  } else {
    return How == Fold::largest ? lane_max(a, b) : as<V>(add(as<F32>(a), as<F32>(b)));
  }
}

/// Reduces each vector: lane i of the result is the reduction of vector i. All vectors are reduced in the same order.
template <Fold How, std::size_t Width = 1>
MXQ_INLINE U32 fold_each(U32 (&vectors)[lanes]) noexcept {
  if constexpr (Width < lanes) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; i += 2 * Width) {
      U32& first = vectors[i];
      U32& second = vectors[i + Width];
      if constexpr (Width < 4) {
        unzip(first, second);
      } else {
        exchange<Width>(first, second);
      }
      first = fold<How>(first, second);
    }
    return fold_each<How, 2 * Width>(vectors);
  } else {
    return vectors[0];
  }
}

/// Adds the sum of the lanes of vectors[i * stride] to sums[i].
MXQ_NOINLINE inline void add_sum_of_each(const F32* vectors, std::size_t stride, float* sums) noexcept {
  U32 square[lanes];
  MXQ_UNROLL
  for (std::size_t i = 0; i < lanes; ++i) square[i] = load<U32>(vectors + i * stride);
  store(sums, add(load<F32>(sums), as<F32>(fold_each<Fold::float_sum>(square))));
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
