// Copies between strided matrices, converting the item type on the way.

template <class From, class To>
MXQ_INLINE void convert_item(const std::uint8_t* from, std::uint8_t* to) noexcept {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, sizeof(To));
  } else {
    store(to, static_cast<To>(detail::to_float(load<From>(from))));
  }
}

template <class From, class To>
MXQ_NOINLINE void convert_items(Grid from, Grid to) noexcept {
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t col = 0; col < from.cols; ++col) convert_item<From, To>(from.at(row, col), to.at(row, col));
  }
}

template <class From, class To>
MXQ_INLINE void convert_runs(const Grid from, const Grid to) noexcept {
  constexpr bool copies = std::is_same_v<From, To>;
  constexpr std::size_t step = copies ? larger<std::size_t>(sizeof(U32) / sizeof(To), 1) : lanes;
  for (std::size_t row = 0; row < from.rows; ++row) {
    const auto* const source = reinterpret_cast<const From*>(from.at(row, 0));
    auto* const target = reinterpret_cast<To*>(to.at(row, 0));
    std::size_t col = 0;
    for (; col + step <= from.cols; col += step) {
      if constexpr (copies) {
        std::memcpy(target + col, source + col, step * sizeof(To));
      } else {
        store_lanes(target + col, load_lanes(source + col));
      }
    }
    if constexpr (copies) {
      if (col < from.cols) std::memcpy(target + col, source + col, (from.cols - col) * sizeof(To));
    } else {
      for (; col < from.cols; ++col) convert_item<From, To>(from.at(row, col), to.at(row, col));
    }
  }
}

/// The rows of `from` and the columns of `to` are runs.
template <class From, class To>
MXQ_INLINE void convert_transposing(const Grid from, const Grid to) noexcept {
  const std::size_t rows = from.rows / lanes * lanes;
  const std::size_t cols = from.cols / lanes * lanes;
  for (std::size_t row = 0; row < rows; row += lanes) {
    for (std::size_t col = 0; col < cols; col += lanes) {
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
  const Region right{0, cols, rows, from.cols - cols};
  const Region bottom{rows, 0, from.rows - rows, from.cols};
  if (cols < from.cols) convert_items<From, To>(from.part(right), to.part(right));
  if (rows < from.rows) convert_items<From, To>(from.part(bottom), to.part(bottom));
}

/// Copies `from` to `to`, of the same shape. Unless the types are the same, values pass through float.
template <class From, class To>
void convert_grid(const Grid& from_grid, const Grid& to_grid) noexcept {
  constexpr bool fits_lanes = !std::is_same_v<From, double> || !std::is_same_v<To, double>;
  const bool flip = from_grid.is_column_major();
  const Grid from = flip ? from_grid.transposed() : from_grid;
  const Grid to = flip ? to_grid.transposed() : to_grid;
  if (from.has_runs() && to.has_runs()) {
    convert_runs<From, To>(from, to);
  } else if (lanes > 1 && fits_lanes && from.has_runs() && to.is_column_major()) {
    convert_transposing<From, To>(from, to);
  } else {
    convert_items<From, To>(from, to);
  }
}

/// memcpy past the caches, for outputs too large to stay in them. Call finish_streaming() after the last one.
inline void stream_bytes(std::uint8_t* to, const std::uint8_t* from, std::size_t size) noexcept {
  const auto misalignment = [&](std::size_t at, std::size_t unit) {
    return (reinterpret_cast<std::uintptr_t>(to) + at) % unit;
  };
  std::size_t at = 0;
  for (; at < size && misalignment(at, 4) != 0; ++at) to[at] = from[at];
  for (; at + 4 <= size && misalignment(at, sizeof(U32)) != 0; at += 4) {
    stream_word(to + at, load<std::uint32_t>(from + at));
  }
  for (; at + sizeof(U32) <= size; at += sizeof(U32)) stream(to + at, load<U32>(from + at));
  for (; at + 4 <= size; at += 4) stream_word(to + at, load<std::uint32_t>(from + at));
  for (; at < size; ++at) to[at] = from[at];
}

inline void finish_streaming() noexcept { end_streaming(); }
