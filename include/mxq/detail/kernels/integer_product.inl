// Products of int8 activations and weights that are small integers, made unsigned by an offset.

/// How many vectors of bytes one vector of stored codes gives.
template <class E>
inline constexpr std::size_t planes = storage_bits<E> == 4 ? 2 : 1;

template <class E>
MXQ_INLINE U32 load_stored(const std::uint8_t* packed) noexcept {
  constexpr std::size_t slot_bits = storage_bits<E> == 6 ? 6 : 8;  // 4-bit codes stay in pairs.
  return load_codes<slot_bits>(packed);
}

/// Of 4-bit codes, plane 0 has the even ones and plane 1 the odd ones.
template <class E>
MXQ_INLINE U32 unsigned_bytes(U32 stored, std::size_t plane) noexcept {
  if constexpr (E::is_integer) {
    return stored ^ 0x80808080U;
  } else {
    return lookup_bytes<storage_bits<E>>(unsigned_codes<E>.table, stored >> 4 * plane);
  }
}

/// Adds each weight row times one row of activations to its sum. For each
/// vector of stored codes, `activations` has a vector per plane and one of corrections. `cols` is a multiple of
/// chunk_cols, and both operands have a factor per `Block`.
template <class E, std::size_t Block>
void dot_integers(const CodeRows& weights, const std::uint32_t* activations, const float* activation_factors,
                  float* sums) noexcept {
  constexpr std::size_t lanes_per_block = Block / (4 * planes<E>);
  constexpr std::size_t vector_bytes = planes<E> * byte_lanes * storage_bits<E> / 8;
  constexpr std::uint32_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  MXQ_ASSERT(weights.cols % chunk_cols == 0);
  for (std::size_t job = 0; job < weights.rows * (row_streams / joint_streams); ++job) {
    const std::size_t row = job / (row_streams / joint_streams);
    const std::size_t first = job % (row_streams / joint_streams);
    F32 totals[joint_streams] = {};
    for (std::size_t step = 0; step < weights.cols / (planes<E> * byte_lanes); ++step) {
      // The factors of `lanes` blocks serve lanes_per_block steps.
      const std::size_t block = step / lanes_per_block * lanes;
      const auto first_lane = static_cast<std::uint32_t>(step % lanes_per_block * lanes);
      const U32 owners = (load<U32>(counting) + first_lane) / std::uint32_t{lanes_per_block};
      const F32 input_factors = load<F32>(activation_factors + block);
      const std::uint32_t* const inputs = activations + step * (planes<E> + 1) * lanes;
      const U32 signed_bytes[2] = {load<U32>(inputs), load<U32>(inputs + lanes)};
      const I32 corrections = load<I32>(inputs + planes<E> * lanes);
      MXQ_UNROLL
      for (std::size_t s = 0; s < joint_streams; ++s) {
        const std::uint8_t* const packed =
            weights.codes[first + s] + as_signed(row) * weights.stride + step * vector_bytes;
        if (lanes > 1) prefetch(reinterpret_cast<std::uintptr_t>(packed) + stream_lookahead);
        const U32 stored = load_stored<E>(packed);
        const U32 bytes[2] = {unsigned_bytes<E>(stored, 0), unsigned_bytes<E>(stored, planes<E> - 1)};
        const I32 dot = dot_bytes<2 * unsigned_codes<E>.offset, planes<E>>(corrections, bytes, signed_bytes);
        const F32 factors = load<F32>(weights.factors[first + s] + row * weights.factors_per_row + block);
        totals[s] = multiply_add(convert<F32>(dot), select_lanes(multiply(factors, input_factors), owners), totals[s]);
      }
    }
    add_totals(weights, first, row, totals, sums);
  }
}

// For more rows of activations, each lane is one weight row: a block's sums then meet their scales as whole vectors,
// and nothing is ever added across lanes.

inline constexpr std::size_t weight_vectors = vector_registers / 16;

/// The weight rows that the integer kernels take at a time.
inline constexpr std::size_t weight_rows = weight_vectors * lanes;
static_assert(max_weight_rows % weight_rows == 0);

/// Turns [weight_rows, cols] packed codes into unsigned bytes, as words [cols / 4, weight_rows]. `cols` is a multiple
/// of 128.
template <class E>
void expand_weights(const std::uint8_t* codes, std::ptrdiff_t stride, std::size_t cols, std::uint32_t* words) noexcept {
  for (std::size_t row = 0; row < weight_rows; row += lanes) {
    for (std::size_t col = 0; col < cols; col += planes<E> * byte_lanes) {
      U32 square[lanes];
      MXQ_UNROLL
      for (std::size_t i = 0; i < lanes; ++i) {
        square[i] = load_stored<E>(codes + as_signed(row + i) * stride + col * storage_bits<E> / 8);
      }
      transpose(square);
      MXQ_UNROLL
      for (std::size_t i = 0; i < planes<E> * lanes; ++i) {
        store(words + (col / 4 + i) * weight_rows + row, unsigned_bytes<E>(square[i / planes<E>], i % planes<E>));
      }
    }
  }
}

/// sums[rows, weight_rows] += activations[blocks, rows] times the expanded weights, whose `factors` are
/// [blocks * 32 / Block, weight_rows] and whose bytes are at most `Max`.
template <std::size_t Block, unsigned Max>
void multiply_integers(const std::uint32_t* words, const float* factors, std::size_t blocks,
                       const ActivationBlock* activations, std::size_t rows, float* sums,
                       Lookahead& lookahead) noexcept {
  constexpr std::size_t parts = 32 / Block;
  Lookahead ahead = lookahead;
  for (std::size_t block = 0; block < blocks; ++block, words += 8 * weight_rows, factors += parts * weight_rows) {
    ahead.fetch<weight_rows * 8>();  // One fetch for every 64 weights.
    U32 weights[weight_vectors][8];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 8 * weight_vectors; ++i)
      weights[i % weight_vectors][i / weight_vectors] = load<U32>(words + i * lanes);

    for (std::size_t row = 0; row < rows; ++row, ++activations) {
      U32 inputs[8];
      MXQ_UNROLL
      for (std::size_t i = 0; i < 8; ++i) inputs[i] = splat(activations->words[i]);
      const F32 input_factor = splat(activations->factor);
      const I32 corrections[2] = {I32{} + activations->corrections[0], I32{} + activations->corrections[1]};
      MXQ_UNROLL
      for (std::size_t v = 0; v < weight_vectors; ++v) {
        F32 sum = load<F32>(sums + row * weight_rows + v * lanes);
        I32 dot = dot_bytes<Max, 4>(corrections[0], weights[v], inputs);
        if constexpr (parts == 2) {
          sum = multiply_add(convert<F32>(dot), multiply(load<F32>(factors + v * lanes), input_factor), sum);
          dot = corrections[1];
        }
        dot = dot_bytes<Max, 4>(dot, weights[v] + 4, inputs + 4);
        const F32 factor = multiply(load<F32>(factors + (parts - 1) * weight_rows + v * lanes), input_factor);
        store(sums + row * weight_rows + v * lanes, multiply_add(convert<F32>(dot), factor, sum));
      }
    }
  }
  lookahead = ahead;
}
