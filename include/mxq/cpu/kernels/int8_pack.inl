// Packs int8 activations for the kernels of int8_gemm.inl.

/// A delta swap: exchanges the bits that `mask` selects with the bits `Shift` places above them.
template <int Shift>
MXQ_INLINE U64 swap_bits(U64 bits, unsigned long long mask) noexcept {
  const U64 difference = (bits ^ bits >> Shift) & mask;
  return bits ^ difference ^ difference << Shift;
}

/// Reorders each eight bytes from 01234567 to 02461357. That is the order of 4-bit weights after expand_word, which
/// takes the low nibbles of a word first and then its high nibbles.
MXQ_INLINE U64 even_bytes_first(U64 bytes) noexcept {
  return swap_bits<16>(swap_bits<8>(bytes, 0x0000FF000000FF00), 0x00000000FFFF0000);
}

/// Widens the even or the odd signed bytes to 16 bits, with 128 added. Flipping the sign bit does that addition. None
/// of the results is negative, so several can be summed in one 64-bit addition without borrows between them.
template <bool Odd>
MXQ_INLINE U64 biased_int16(U64 bytes) noexcept {
  return (bytes ^ 0x8080808080808080) >> (Odd ? 8 : 0) & 0x00FF00FF00FF00FF;
}

/// Subtracts 128 from each 16-bit field without a borrow: adds 0x8000 - 128, and flips the top bit back.
MXQ_INLINE U64 remove_bias(U64 fields) noexcept { return (fields + 0x7F807F807F807F80) ^ 0x8000800080008000; }

/// The compensation of a segment. The four 16-bit fields of `biased_sums` add up to the sum of its activations, with
/// 128 added to each. Fields 0 and 2 cover the activations in the low halves of the words, and fields 1 and 3 the rest.
template <class S>
MXQ_INLINE std::uint32_t compensation_of(std::uint64_t biased_sums) noexcept {
  constexpr std::uint32_t zero_point = S::zero_point;
  constexpr std::uint32_t bias_of_half = 128 * S::cols / 2;
  const auto halves = static_cast<std::uint32_t>(biased_sums + (biased_sums >> 32));
  const std::uint32_t low = zero_point * (bias_of_half - (halves & 0xFFFFU));
  const std::uint32_t high = zero_point * (bias_of_half - (halves >> 16));
  return S::has_int16_accumulators ? (low & 0xFFFFU) | high << 16 : low + high;
}

/// Packs one row of activations into ActivationGroups of `Across` segments.
template <class S, std::size_t Across, LaneLayout L>
void pack_activations(const ActivationRow& row) noexcept {
  constexpr std::size_t eights = S::cols / 8;  // The 64-bit words of codes in one segment.
  const ActivationRow from = row;
  for (std::size_t col = 0; col < from.cols; col += 32) {
    // 1. Put 32 activations in the order and the width of the weights, and sum them in pairs.
    std::uint64_t ordered[2][4];
    std::uint64_t pair_sums[4];
    MXQ_UNROLL
    for (std::size_t i = 0; i < 4; i += sizeof(U64) / 8) {
      U64 bytes = load<U64>(from.codes + col + 8 * i);
      if constexpr (S::codes_per_word == 8) bytes = even_bytes_first(bytes);
      const U64 pairs[2] = {biased_int16<false>(bytes), biased_int16<true>(bytes)};
      store(pair_sums + i, pairs[0] + pairs[1]);
      if constexpr (S::width == DotWidth::int16) {
        store(ordered[0] + i, remove_bias(pairs[0]));
        store(ordered[1] + i, remove_bias(pairs[1]));
      } else {
        store(ordered[0] + i, bytes);
      }
    }
    // 2. Store each segment with its compensation and its factor. The segments of a group are interleaved by word.
    MXQ_UNROLL
    for (std::size_t first = 0; first < 4; first += eights) {
      const std::size_t start = col + 8 * first;
      if (start >= from.cols) continue;
      const std::size_t segment = start / S::cols;
      auto& group = static_cast<ActivationGroup<S, Across>*>(from.groups)[segment / Across * from.group_stride];
      const std::size_t lane = lane_of_segment<S, Across>(segment % Across);
      constexpr std::size_t run = Across == 1 ? S::cols / 4 : 1;  // The words that stay together.
      MXQ_UNROLL
      for (std::size_t word = 0; word < S::words; word += run) {
        const auto* const bytes = reinterpret_cast<const std::uint8_t*>(ordered[word / (2 * eights)] + first);
        std::size_t at = word * Across + lane;
        if constexpr (L == LaneLayout::words) {
          // The word meets the weights where they are loaded, in the vector that is expanded in the same way.
          const std::size_t loaded = segment % Across * S::loaded_words + S::source_of(word);
          at = (word + (loaded / Across - S::source_of(word)) * (S::codes_per_word / 4)) * Across + loaded % Across;
        }
        std::memcpy(group.words + at, bytes + word % (2 * eights) * 4, 4 * run);
      }
      std::uint64_t sums = 0;
      MXQ_UNROLL
      for (std::size_t i = 0; i < eights; ++i) sums += pair_sums[first + i];
      group.compensation[lane] = compensation_of<S>(sums);
      group.factors[lane] = from.factors[start >> from.block_shift];
    }
  }
}
