// Kernels that decode packed codes to floats.

/// The index of the block that holds value `step * Step + offset`, written so that a loop over `step` needs no
/// division.
template <std::size_t Block, std::size_t Step>
MXQ_INLINE std::size_t block_index(std::size_t step, std::size_t offset) noexcept {
  if constexpr (Block == 0) {
    return 0;
  } else if constexpr (Block <= Step) {
    return step * (Step / Block) + offset / Block;
  } else {
    return step / (Block / Step);
  }
}

/// Without vectors, looking an integer up is faster than converting it. Narrow integers decode as minifloats do.
template <class E>
inline constexpr bool converts_integers = E::is_integer&& E::bits == 8 && lanes > 1;

template <class E>
constexpr float correction_of() noexcept {
  if constexpr (converts_integers<E>) {
    return E::step;
  } else {
    return minifloat_correction<E>;
  }
}

/// The power of two that the results of decode_vectors must still be multiplied by.
template <class E>
inline constexpr float decode_correction = correction_of<E>();

/// Decodes 4 * lanes codes that take `Bits` bits each in memory.
template <class E, std::size_t Bits>
MXQ_INLINE void decode_vectors(const std::uint8_t* packed, F32 (&values)[4]) noexcept {
  if constexpr (converts_integers<E>) {
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; ++i) values[i] = convert<F32>(load_signed_bytes(packed + i * lanes));
  } else {
    decode_minifloats<E, Bits>(packed, values);
  }
}

template <class E>
MXQ_INLINE F32 with_correction(F32 decoded) noexcept {
  return bits_of(decode_correction<E>) == bits_of(1.0F) ? decoded : multiply(decoded, splat(decode_correction<E>));
}

/// Decodes codes and multiplies them by one factor per `Block` values, or by one factor per row if `Block` is 0.
template <class E, std::size_t Bits, std::size_t Block>
void decode_values(const DecodeRows& rows, TilePrefetcher& next) noexcept {
  MXQ_ASSERT(rows.cols % kernel_step == 0);
  const DecodeRows args = rows;
  const F32 correction = with_correction<E>(splat(args.element_prescale));
  for (std::size_t row = 0; row < args.rows; ++row) {
    const std::uint8_t* const packed = args.codes + as_signed(row) * args.code_stride;
    const float* const factors = args.factors + row * args.factors_per_row;
    float* const values = args.values + as_signed(row) * args.value_stride;
    for (PrefetchedSteps<float> steps(args.cols, next); steps.next_run();)
      for (std::size_t step = steps.first; step < steps.last; ++step) {
        const std::uint8_t* const codes = packed + step * (byte_lanes * Bits / 8);
        // The next call usually continues further right in the same rows, so prefetch those codes.
        if (lanes > 1) prefetch(reinterpret_cast<std::uintptr_t>(codes) + args.cols * Bits / 8);
        F32 vectors[4];
        decode_vectors<E, Bits>(codes, vectors);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) {
          const F32 factor = splat(factors[block_index<Block, byte_lanes>(step, i * lanes)]);
          vectors[i] = multiply(multiply(vectors[i], correction), factor);
        }
        make_canonical(vectors);
        MXQ_UNROLL
        for (std::size_t i = 0; i < 4; ++i) store(values + step * byte_lanes + i * lanes, vectors[i]);
      }
  }
}
