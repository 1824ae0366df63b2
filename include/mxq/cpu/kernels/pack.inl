// Kernels that convert between one code per byte and densely packed codes.

/// The number of codes in a vector that holds one code per byte.
inline constexpr std::size_t byte_lanes = 4 * lanes;
static_assert(kernel_step % byte_lanes == 0 && min_short_block % lanes == 0,
              "kernels take whole vectors, each within one block");

/// Cuts a kernel's loop over `count` values of type T into runs of steps, where a step is byte_lanes values, and
/// prefetches before each run. The loop over a run then has the scalar registers to itself.
template <class T>
class PrefetchedSteps {
 public:
  MXQ_INLINE PrefetchedSteps(std::size_t count, TilePrefetcher& prefetcher) noexcept
      : steps_(count / byte_lanes), prefetcher_(prefetcher) {}

  /// Moves to the next run, or to the first on the first call. Returns false at the end.
  MXQ_INLINE bool next_run() noexcept {
    constexpr std::size_t run_bytes = 16 * cache_line;
    first = last;
    last = lanes == 1 ? steps_ : smaller(last + run_bytes / sizeof(T) / byte_lanes, steps_);
    if (lanes > 1) prefetcher_.fetch((last - first) * byte_lanes);
    return first != last;
  }

  std::size_t first = 0, last = 0;

 private:
  std::size_t steps_;
  TilePrefetcher& prefetcher_;
};

template <std::size_t Bits>
MXQ_INLINE void store_codes(std::uint8_t* packed, U32 codes) noexcept {
  if constexpr (Bits == 8) {
    store(packed, codes);
  } else {
    store_narrow_codes<Bits>(packed, codes);
  }
}

template <std::size_t Bits>
MXQ_INLINE U32 load_codes(const std::uint8_t* packed) noexcept {
  if constexpr (Bits == 8) {
    return load<U32>(packed);
  } else {
    constexpr std::uint32_t two_codes = (1U << 2 * Bits) - 1;
    constexpr std::uint32_t even_codes = ((1U << Bits) - 1) * 0x00010001U;
    const U32 groups = load_code_groups<Bits>(packed);
    const U32 pairs = (groups & two_codes) | (groups << (16 - 2 * Bits) & two_codes << 16);
    return (pairs & even_codes) | (pairs << (8 - Bits) & even_codes << 8);
  }
}

/// Converts `count` codes from `FromBits` to `ToBits` bits each in memory, and drops the high bits that do not fit.
template <std::size_t FromBits, std::size_t ToBits>
void repack(const std::uint8_t* from, std::size_t count, std::uint8_t* to, TilePrefetcher& next) noexcept {
  constexpr std::uint32_t kept = ((1U << smaller(FromBits, ToBits)) - 1) * 0x01010101U;
  for (PrefetchedSteps<std::uint8_t> steps(count, next); steps.next_run();)
    for (std::size_t i = steps.first * byte_lanes; i < steps.last * byte_lanes; i += byte_lanes) {
      store_codes<ToBits>(to + i * ToBits / 8, load_codes<FromBits>(from + i * FromBits / 8) & kept);
    }
}
