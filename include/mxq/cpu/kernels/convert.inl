// Copies between strided matrices, converting the element type on the way.

template <class From, class To>
MXQ_INLINE void convert_element(const std::uint8_t* from, std::uint8_t* to) noexcept {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, sizeof(To));
  } else {
    store(to, static_cast<To>(detail::to_float(load<From>(from))));
  }
}

template <class From, class To>
MXQ_INLINE void convert_elements(const RawMatrix from, const RawMatrix to) noexcept {
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t col = 0; col < from.cols; ++col) convert_element<From, To>(from.at(row, col), to.at(row, col));
  }
}

/// Copies rows of `size` bytes in pieces of `Piece` bytes. The last piece of a row may overlap the one before it.
/// With `IsShort`, two pieces cover a row.
template <std::size_t Piece, bool IsShort>
MXQ_INLINE void copy_pieces(const RawMatrix& from, const RawMatrix& to, std::size_t size) noexcept {
  const std::uint8_t* source = from.data;
  std::uint8_t* target = to.data;
  const std::ptrdiff_t from_stride = from.row_stride;
  const std::ptrdiff_t to_stride = to.row_stride;
  for (std::ptrdiff_t row = 0, rows = as_signed(from.rows); row < rows; ++row) {
    const auto copy = [&](std::size_t at) {
      std::memcpy(target + row * to_stride + at, source + row * from_stride + at, Piece);
    };
    copy(0);
    for (std::size_t at = Piece; !IsShort && at + Piece < size; at += Piece) copy(at);
    copy(size - Piece);
  }
}

MXQ_NOINLINE inline void copy_rows(const RawMatrix& from, const RawMatrix& to, std::size_t size) noexcept {
  constexpr std::size_t widest = larger<std::size_t>(sizeof(U32), 16);
  if (size >= widest) {
    copy_pieces<widest, false>(from, to, size);
  } else if (widest > 16) {
    portable::copy_rows(from, to, size);
  } else if (size >= 8) {
    copy_pieces<8, true>(from, to, size);
  } else if (size >= 4) {
    copy_pieces<4, true>(from, to, size);
  } else if (size != 0) {
    copy_pieces<1, false>(from, to, size);
  }
}

template <class From, class To>
MXQ_INLINE void convert_rows(const RawMatrix from, const RawMatrix to) noexcept {
  if constexpr (std::is_same_v<From, To>) {
    copy_rows(from, to, from.cols * sizeof(To));
  } else {
    for (std::size_t row = 0; row < from.rows; ++row) {
      const auto* const source = reinterpret_cast<const From*>(from.at(row, 0));
      auto* const target = reinterpret_cast<To*>(to.at(row, 0));
      std::size_t col = 0;
      // Unrolled four times: a loop over single vectors is so short that its speed depends on its code alignment.
      for (; lanes > 1 && col + 4 * lanes <= from.cols; col += 4 * lanes) {
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) store_lanes(target + col + i * lanes, load_lanes(source + col + i * lanes));
      }
      for (; col + lanes <= from.cols; col += lanes) store_lanes(target + col, load_lanes(source + col));
      for (; col < from.cols; ++col) convert_element<From, To>(from.at(row, col), to.at(row, col));
    }
  }
}

/// For `from` with contiguous rows and `to` with contiguous columns. It transposes squares of lanes x lanes elements.
/// The last square in each direction may overlap the one before it.
template <class From, class To>
MXQ_INLINE void convert_transposing(const RawMatrix from, const RawMatrix to) noexcept {
  for (std::size_t top = 0; top < from.rows; top += lanes) {
    for (std::size_t left = 0; left < from.cols; left += lanes) {
      const std::size_t row = smaller(top, from.rows - lanes);
      const std::size_t col = smaller(left, from.cols - lanes);
      U32 square[lanes];
      const std::uint8_t* source = from.at(row, col);
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        square[i] = as<U32>(load_lanes(reinterpret_cast<const From*>(source + as_signed(i) * from.row_stride)));
      }
      transpose(square);
      std::uint8_t* target = to.at(row, col);
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        store_lanes(reinterpret_cast<To*>(target + as_signed(i) * to.col_stride), as<F32>(square[i]));
      }
    }
  }
}

/// As convert_transposing, for bytes. It needs at least 16 rows, and a vector's bytes in each.
template <class V = U32>
MXQ_NOINLINE void transpose_byte_matrix(const RawMatrix& from_matrix, const RawMatrix& to_matrix) noexcept {
  const RawMatrix from = from_matrix;
  const RawMatrix to = to_matrix;
  for (std::size_t left = 0; left < from.cols; left += sizeof(V)) {
    for (std::size_t top = 0; top < from.rows; top += 16) {
      const std::size_t row = smaller(top, from.rows - 16);
      const std::size_t col = smaller(left, from.cols - sizeof(V));
      const std::uint8_t* const source = from.at(row, col);
      V rows[16];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 16; ++i) rows[i] = load<V>(source + as_signed(i) * from.row_stride);
      transpose_16_bytes(rows);
      std::uint8_t* const first = to.at(row, col);
      MXQ_UNROLL
      for (std::size_t i = 0; i < 16; ++i)
        store_pieces(first + as_signed(i) * to.col_stride, 16 * to.col_stride, rows[i]);
    }
  }
}

/// Copies `from` to `to`, of the same shape. Unless the types are the same, values pass through float.
template <class From, class To>
void convert_matrix(const RawMatrix& from_matrix, const RawMatrix& to_matrix) noexcept {
  constexpr bool fits_lanes = !std::is_same_v<From, double> || !std::is_same_v<To, double>;
  const bool is_transposed = from_matrix.is_column_major();
  const RawMatrix from = is_transposed ? from_matrix.transposed() : from_matrix;
  const RawMatrix to = is_transposed ? to_matrix.transposed() : to_matrix;
  if (from.is_row_contiguous() && to.is_row_contiguous()) return convert_rows<From, To>(from, to);
  if constexpr (lanes > 1 && fits_lanes) {
    if (from.is_row_contiguous() && to.is_column_major()) {
      if constexpr (sizeof(From) == 1) {
        if (from.rows >= 16 && from.cols >= sizeof(U32)) return transpose_byte_matrix(from, to);
      }
      if (smaller(from.rows, from.cols) >= lanes) return convert_transposing<From, To>(from, to);
    }
  }
  convert_elements<From, To>(from, to);
}

/// Copies rows of bytes with non-temporal stores. Each row of `to` must be whole cache lines.
inline void stream_rows(const RawMatrix& from_matrix, const RawMatrix& to_matrix) noexcept {
  const RawMatrix from = from_matrix;
  const RawMatrix to = to_matrix;
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t at = 0; at < from.cols; at += sizeof(U32))
      stream(to.at(row, 0) + at, load<U32>(from.at(row, 0) + at));
  }
}

/// memcpy with non-temporal stores, for outputs that are too large to stay in the cache.
inline void copy_non_temporal(std::uint8_t* to, const std::uint8_t* from, std::size_t size) noexcept {
  const auto misalignment = [&](std::size_t at, std::size_t alignment) {
    return (reinterpret_cast<std::uintptr_t>(to) + at) % alignment;
  };
  std::size_t at = 0;
  for (; at < size && misalignment(at, 4) != 0; ++at) to[at] = from[at];
  for (; at + 4 <= size && misalignment(at, sizeof(U32)) != 0; at += 4) {
    stream_word(to + at, load<std::uint32_t>(from + at));
  }
  // Unrolled four times: a loop of a single store is so short that its speed depends on its code alignment.
  for (; at + 4 * sizeof(U32) <= size; at += 4 * sizeof(U32)) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) stream(to + at + i * sizeof(U32), load<U32>(from + at + i * sizeof(U32)));
  }
  for (; at + sizeof(U32) <= size; at += sizeof(U32)) stream(to + at, load<U32>(from + at));
  for (; at + 4 <= size; at += 4) stream_word(to + at, load<std::uint32_t>(from + at));
  for (; at < size; ++at) to[at] = from[at];
}
