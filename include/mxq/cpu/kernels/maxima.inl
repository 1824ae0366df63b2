// Kernels that find the largest magnitude (amax) of an array, of columns and of blocks. T is float, or with vectors
// also a 16-bit type. Magnitudes are compared as integers of T's own width, and only the results become float bits.

template <class T>
inline constexpr std::size_t values_per_vector = sizeof(U32) / sizeof(T);

template <class T>
inline constexpr Fold largest_of = sizeof(T) == 2 ? Fold::largest_halves : Fold::largest;

template <class T>
MXQ_INLINE U32 load_magnitudes(const T* values) noexcept {
  return load<U32>(values) & (sizeof(T) == 2 ? 0x7FFF7FFFU : magnitude_mask);
}

/// The float bits of the largest of the magnitudes in each lane.
template <class T>
MXQ_INLINE U32 largest_in_lanes(U32 magnitudes) noexcept {
  if constexpr (std::is_same_v<T, float>) {
    return magnitudes;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return lane_max(magnitudes << 16, magnitudes & 0xFFFF0000U);
  } else {
    T narrowed[lanes];
    store_narrowed(narrowed, lane_max(magnitudes & 0xFFFFU, magnitudes >> 16));
    return as<U32>(load_lanes(narrowed));
  }
}

/// The bits of the largest magnitude among `count` values, or the bits of a NaN if a value is NaN.
template <class T>
std::uint32_t largest_magnitude(const void* erased, std::size_t count, Prefetcher& next) noexcept {
  constexpr std::size_t vectors = byte_lanes / values_per_vector<T>;
  const auto* const values = static_cast<const T*>(erased);
  Prefetcher prefetcher = next;
  U32 largest[4] = {};
  for (std::size_t first = 0; first < count; first += byte_lanes) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < vectors; ++i) {
      largest[i] = fold<largest_of<T>>(largest[i], load_magnitudes(values + first + i * values_per_vector<T>));
    }
    // Last in the loop, because nvcc 12.0 misplaces a pragma that follows an `if`.
    if (lanes > 1) prefetcher.fetch(byte_lanes);
  }
  next = prefetcher;
  for (std::size_t i = 1; i < vectors; ++i) largest[0] = fold<largest_of<T>>(largest[0], largest[i]);
  return reduce_max(largest_in_lanes<T>(largest[0]));
}

/// Updates largest[col] with the largest magnitude in that column of `values`, for each of `cols` columns. The rows
/// are `stride` bytes apart, and `cols` is a multiple of max_lanes.
template <class T>
void column_maxima(const void* values, std::ptrdiff_t stride, std::size_t rows, std::size_t cols,
                   float* largest) noexcept {
  // With a stride that is a power of two, all rows compete for one set of the L1 cache. So only eight are read at once.
  // Past the last row, that row is read again.
  for (std::size_t top = 0; top < rows; top += 8) {
    const T* group[8];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 8; ++i) {
      group[i] = reinterpret_cast<const T*>(static_cast<const std::uint8_t*>(values) +
                                            as_signed(smaller(top + i, rows - 1)) * stride);
    }
    for (std::size_t col = 0; col < cols; col += lanes) {
      U32 found = load<U32>(largest + col);
      MXQ_UNROLL
      for (const T* const row : group) found = lane_max(found, magnitudes(load_lanes(row + col)));
      store(largest + col, found);
    }
  }
}

/// Writes the bits of the largest magnitude in each of `blocks` blocks. `maxima` is written in whole vectors.
template <class T, std::size_t Block>
void block_maxima(const void* erased, std::size_t blocks, std::uint32_t* maxima, Prefetcher& next) noexcept {
  static_assert(Block % values_per_vector<T> == 0);
  const auto* const values = static_cast<const T*>(erased);
  Prefetcher prefetcher = next;
  for (std::size_t first = 0; first < blocks; first += lanes) {
    U32 largest[lanes];
    MXQ_UNROLL
    for (std::size_t i = 0; i < lanes; ++i) {
      largest[i] = U32{};
      if (first + i >= blocks) continue;
      const T* const block = values + (first + i) * Block;
      largest[i] = load_magnitudes(block);
      for (std::size_t j = values_per_vector<T>; j < Block; j += values_per_vector<T>) {
        largest[i] = fold<largest_of<T>>(largest[i], load_magnitudes(block + j));
      }
    }
    store(maxima + first, largest_in_lanes<T>(fold_each<largest_of<T>>(largest)));
    if (lanes > 1) prefetcher.fetch(lanes * Block / maxima_speedup);
  }
  next = prefetcher;
}
