// Products of int8 activations and weights that are small integers. Each lane is one weight row, so a block's sums
// meet their scales as whole vectors and nothing is ever added across lanes.

inline constexpr std::size_t weight_vectors = vector_registers / 16;

/// The weight rows that the integer kernels take at a time.
inline constexpr std::size_t weight_rows = weight_vectors * lanes;

/// Turns [weight_rows, cols] packed codes into unsigned bytes, as words [cols / 4, weight_rows]. `cols` is a multiple
/// of 128. Of every eight 4-bit codes the even ones come first, then the odd ones.
template <class E>
void expand_weights(const std::uint8_t* codes, std::ptrdiff_t stride, std::size_t cols, std::uint32_t* words,
                    Lookahead& lookahead) noexcept {
  constexpr std::size_t bits = storage_bits<E>;
  constexpr std::size_t square_cols = bits == 4 ? 2 * byte_lanes : byte_lanes;
  const std::uint8_t* const table = unsigned_codes<E>.table;
  Lookahead ahead = lookahead;
  for (std::size_t row = 0; row < weight_rows; row += lanes) {
    for (std::size_t col = 0; col < cols; col += square_cols) {
      if constexpr (lanes >= 4) ahead.fetch<lanes * lanes>();
      U32 square[lanes];
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        square[i] = load_codes<bits == 6 ? 6 : 8>(codes + as_signed(row + i) * stride + col * bits / 8);
      }
      transpose(square);
      std::uint32_t* const first = words + col / 4 * weight_rows + row;
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        if constexpr (bits == 4) {
          store(first + 2 * i * weight_rows, lookup_bytes<4>(table, square[i]));
          store(first + (2 * i + 1) * weight_rows, lookup_bytes<4>(table, square[i] >> 4));
        } else if constexpr (bits == 6) {
          store(first + i * weight_rows, lookup_bytes<6>(table, square[i]));
        } else {
          store(first + i * weight_rows, square[i] ^ 0x80808080U);
        }
      }
    }
  }
  lookahead = ahead;
}

/// sums[rows, weight_rows] += activations[blocks, rows] times the expanded weights, whose `factors` are
/// [blocks * 32 / Block, weight_rows] and whose bytes are at most `Max`.
template <std::size_t Block, unsigned Max>
void multiply_integers(const std::uint32_t* words, const float* factors, std::size_t blocks,
                       const ActivationBlock* activations, std::size_t rows, float* sums) noexcept {
  constexpr std::size_t parts = 32 / Block;
  for (std::size_t block = 0; block < blocks; ++block, words += 8 * weight_rows, factors += parts * weight_rows) {
    U32 weights[weight_vectors][8];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 8 * weight_vectors; ++i) weights[i % weight_vectors][i / weight_vectors] = load<U32>(words + i * lanes);

    for (std::size_t row = 0; row < rows; ++row, ++activations) {
      U32 inputs[8];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 8; ++i) inputs[i] = splat(activations->words[i]);
      const F32 input_factor = splat(activations->factor);
      const I32 corrections[2] = {I32{} + activations->corrections[0], I32{} + activations->corrections[1]};
      MXQ_UNROLL
      for (std::size_t v = 0; v < weight_vectors; ++v) {
        F32 sum = load<F32>(sums + row * weight_rows + v * lanes);
        I32 dot = dot_bytes<Max>(corrections[0], weights[v], inputs);
        if constexpr (parts == 2) {
          sum = multiply_add(convert<F32>(dot), multiply(load<F32>(factors + v * lanes), input_factor), sum);
          dot = corrections[1];
        }
        dot = dot_bytes<Max>(dot, weights[v] + 4, inputs + 4);
        const F32 factor = multiply(load<F32>(factors + (parts - 1) * weight_rows + v * lanes), input_factor);
        store(sums + row * weight_rows + v * lanes, multiply_add(convert<F32>(dot), factor, sum));
      }
    }
  }
}
