// The swizzle kernels that move single bytes: for column-wise scales, and for CDNA4's layout. Each layout permutes the
// bits of a scale's row r and column c, so a few zip_stages turn 16 adjacent bytes of one side into 16 of the other.
// The comments list the bits of a position within 16 bytes, lowest first. Only `narrow` instruction sets include this
// file.

/// A SwizzleKernel for 128x4 tiles of column-wise scales: (r0 r1 r2 r3) becomes (c0 c1 r5 r6).
template <Direction D>
void swizzle_128x4_columns(const SwizzlePanel& arguments) noexcept {
  const SwizzlePanel panel = arguments;
  for (std::size_t col = 0; col < panel.cols; col += 4) {
    std::uint8_t* const tile = panel.tiles + col * panel_rows;
    std::uint8_t* const column = panel.plain + as_signed(col) * panel.stride;
    MXQ_UNROLL
    for (std::ptrdiff_t i = 0; i < 8; ++i) {
      prefetch_at(column, i % 4 * panel.stride + i / 4 * 64 + 128);
      prefetch_at(tile, panel.next_tiles + i * 64);
    }
    for (std::size_t row = 0; row < 32; row += sizeof(U32)) {
      const auto plain = [&](std::size_t i) { return column + as_signed(i % 4) * panel.stride + i / 4 * 32 + row; };
      U32 vectors[16];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 16; ++i) {
        vectors[i] = D == Direction::store ? load<U32>(plain(i)) : load_pieces(tile + (row + i) * 16, 256);
      }
      transpose_16_bytes(vectors);
      MXQ_UNROLL
      for (std::size_t i = 0; i < 16; ++i) {
        if constexpr (D == Direction::store) {
          store_pieces(tile + (row + i) * 16, 256, vectors[i]);
        } else {
          store(plain(i), vectors[i]);
        }
      }
    }
  }
}

/// A SwizzleKernel for CDNA4 tiles of column-wise scales: (r0 r1 r2 r3) becomes (r4 c2 r0 r1). The pieces of a vector
/// belong to adjacent columns.
template <Direction D>
void swizzle_cdna4_columns(const SwizzlePanel& arguments) noexcept {
  const SwizzlePanel panel = arguments;
  for (std::size_t col = 0; col < panel.cols; col += 8) {
    for (std::size_t left = 0; left < 4; left += sizeof(U32) / 16) {
      for (std::size_t row = 0; row < panel_rows; row += 32) {
        std::uint8_t* const tile =
            panel.tiles + as_signed(row) * panel.next_tiles / as_signed(panel_rows) + col * 32 + left * 64;
        std::uint8_t* const column = panel.plain + as_signed(col + left) * panel.stride + row;
        const auto plain = [&](std::size_t i) { return column + as_signed(i / 2 * 4) * panel.stride + i % 2 * 16; };
        prefetch_at(column, as_signed(row / 32 % 2 * 4) * panel.stride + 128);
        prefetch_at(column, as_signed(row / 32 % 2 * 4 + 1) * panel.stride + 128);
        prefetch_at(tile, panel.next_tiles);
        prefetch_at(tile, panel.next_tiles + 64);
        U32 vectors[4];
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) {
          vectors[i] = D == Direction::store ? load_pieces(plain(i), panel.stride) : load_pieces(tile + i * 16, 64);
        }
        zip_stages<2, 1>(vectors);
        if constexpr (D == Direction::load) zip_stages<2, 1>(vectors);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) {
          if constexpr (D == Direction::store) {
            store_pieces(tile + i * 16, 64, vectors[i]);
          } else {
            store_pieces(plain(i), panel.stride, vectors[i]);
          }
        }
      }
    }
  }
}

/// A SwizzleKernel that writes CDNA4 tiles from row-wise scales: (c0 c1 c2 c3) becomes (r4 c2 r0 r1).
template <class = void>
void swizzle_cdna4_rows(const SwizzlePanel& arguments) noexcept {
  const SwizzlePanel panel = arguments;
  for (std::size_t top = 0; top < panel_rows; top += 32) {
    for (std::size_t col = 0; col < panel.cols; col += sizeof(U32)) {
      for (std::size_t row = 0; row < 16; row += 4) {
        std::uint8_t* const tiles =
            panel.tiles + as_signed(top) * panel.next_tiles / as_signed(panel_rows) + col * 32 + row * 4;
        U32 vectors[8];  // The index is (r0 r1 r4), and at the end (c1 c3 c0).
        MXQ_UNROLL
        for (std::size_t i = 0; i < 8; ++i) {
          const std::uint8_t* const plain =
              panel.plain + as_signed(top + row + i % 4 + i / 4 * 16) * panel.stride + col;
          vectors[i] = load<U32>(plain);
          if (col % 64 == 0) prefetch_at(plain, 32 * panel.stride);
        }
        MXQ_UNROLL
        for (std::ptrdiff_t i = 0; i < 4; ++i) prefetch_at(tiles, panel.next_tiles / 4 + as_signed(row) * 60 + i * 64);
        zip_stages<2, 1, 1, 4>(vectors);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 8; ++i)
          store_pieces(tiles + i % 2 * 128 + i / 2 % 2 * 256 + i / 4 * 64, 512, vectors[i]);
      }
    }
  }
}
