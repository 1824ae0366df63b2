// The kernels for column-major values (quantize/column_tiles.hpp). Each lane has one row of the matrix, and a step
// takes four adjacent columns, so the step's codes fill one 32-bit word for each row. Transposing such words gives the
// rows.

/// Transposes the 4 x 4 bytes in each 128 bits. That turns the order of unsigned_bytes into a word for each lane, and
/// back.
MXQ_INLINE U32 transpose_4_bytes(U32 bytes) noexcept {
  static constexpr std::uint8_t order[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return shuffle_bytes(bytes, repeat_16_bytes(order));
}

/// Prefetches four columns of `band` at `row`, once for each cache line of floats.
MXQ_INLINE void prefetch_columns(const ColumnBand& band, std::size_t col, std::size_t row) noexcept {
  if (row % max_lanes != 0) return;
  const auto stride = static_cast<std::uintptr_t>(band.ahead_stride);
  MXQ_UNROLL
  for (std::size_t i = 0; i < 4; ++i) prefetch(band.ahead + (col + i) * stride + row * band.ahead_size);
}

template <class E, Scaling S, Inputs I>
void encode_columns(const ColumnBand& arguments) noexcept {
  const ColumnBand band = arguments;
  for (std::size_t col = 0; col < band.cols; col += 4) {
    const std::uint8_t* const first = band.values + as_signed(col) * band.stride;
    std::uint32_t* const words = band.words + col / 4 * column_word_pitch;
    for (std::size_t row = 0; row < band.rows; row += lanes) {
      prefetch_columns(band, col, row);
      const F32 factor = load<F32>(band.factors + row);
      F32 scaled[4];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 4; ++i) {
        const F32 value = load<F32>(first + as_signed(i) * band.stride + row * sizeof(float));
        scaled[i] = S == Scaling::divide ? divide(value, factor) : multiply(value, factor);
      }
      const U32 codes = RoundToEven<E, Overflow::saturate>{}.round(scaled, nullptr, 0);
      store(words + row, transpose_4_bytes(finish_codes<E, I == Inputs::any>(scaled, codes)));
    }
  }
}

/// With `non_temporal`, each column must start on a cache line. Otherwise the band's `ahead` is prefetched.
template <class E>
void decode_columns(const ColumnBand& arguments, float element_prescale, bool non_temporal) noexcept {
  const ColumnBand band = arguments;
  const F32 correction = with_correction<E>(splat(element_prescale));
  for (std::size_t col = 0; col < band.cols; col += 4) {
    // The codes are put in order first, because a decoder that loads part of a recent store would wait for it.
    U32 codes[column_tile_rows / lanes];
    for (std::size_t row = 0; row < band.rows; row += lanes) {
      codes[row / lanes] = in_order<32>(transpose_4_bytes(load<U32>(band.words + col / 4 * column_word_pitch + row)));
    }
    std::uint8_t* const first = band.values + as_signed(col) * band.stride;
    for (std::size_t row = 0; row < band.rows; row += lanes) {
      F32 vectors[4];
      decode_vectors<E, 8>(reinterpret_cast<const std::uint8_t*>(codes + row / lanes), vectors);
      const F32 factor = load<F32>(band.factors + row);
      MXQ_UNROLL
      for (F32& values : vectors) values = multiply(multiply(values, correction), factor);
      make_canonical(vectors);
      std::uint8_t* const target = first + row * sizeof(float);
      if (non_temporal) {
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) stream(target + as_signed(i) * band.stride, as<U32>(vectors[i]));
      } else {
        prefetch_columns(band, col, row);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) store(target + as_signed(i) * band.stride, vectors[i]);
      }
    }
  }
}

/// Moves the codes of max_lanes rows of a tile between its words and rows of packed codes, which lie `stride` apart.
template <std::size_t Bits, Direction D>
void transpose_codes(std::uint32_t* words, std::uint8_t* packed, std::ptrdiff_t stride) noexcept {
  for (std::size_t top = 0; top < max_lanes; top += lanes) {
    for (std::size_t word = 0; word < column_tile_cols / 4; word += lanes) {
      std::uint32_t* const first_word = words + word * column_word_pitch + top;
      std::uint8_t* const first_row = packed + as_signed(top) * stride + word * Bits / 2;
      U32 square[lanes];
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        square[i] = D == Direction::store ? load<U32>(first_word + i * column_word_pitch)
                                          : load_codes<Bits>(first_row + as_signed(i) * stride);
      }
      transpose(square);
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        if constexpr (D == Direction::store) {
          store_codes<Bits>(first_row + as_signed(i) * stride, square[i]);
        } else {
          store(first_word + i * column_word_pitch, square[i]);
        }
      }
    }
  }
}
