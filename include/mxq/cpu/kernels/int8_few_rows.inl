// The int8 GEMM for a few rows of activations, whose totals stay in registers. int8_gemm.inl explains the scheme. A
// step multiplies `Height` vectors of weights, each with one segment in every lane, by `Rows` rows of activations.

/// The words of the activations that meet word `word` of the weights, or their compensations or factors.
template <std::size_t Across, class Word>
MXQ_INLINE U32 activation_lanes(const Word* words) noexcept {
  return Across == 1 ? as<U32>(splat(*words)) : load<U32>(words);
}

/// Sets the dot products of a step. Each word is expanded just before its use, so that the shuffle units and the
/// multipliers work at the same time.
template <class S, std::size_t Rows, std::size_t Height, std::size_t Across>
MXQ_INLINE void step_dots(const U32 (&loaded)[Height][S::loaded_words], const ActivationGroup<S, Across>* activations,
                          I32 (&dots)[Rows][Height]) noexcept {
  // It takes several independent accumulators to hide the latency of a dot product instruction.
  constexpr std::size_t chains = !S::has_int16_accumulators && Rows * Height <= 4 ? 2 : 1;
  I32 partial[chains][Rows][Height] = {};
  MXQ_UNROLL
  for (std::size_t word = 0; word < S::words; ++word) {
    U32 weights[Height];
    MXQ_UNROLL
    for (std::size_t n = 0; n < Height; ++n) weights[n] = expand_word<S>(loaded[n], word);
    MXQ_UNROLL
    for (std::size_t m = 0; m < Rows; ++m) {
      U32 values = activation_lanes<Across>(activations[m].words + word * Across);
      if (Height > 1) values = in_register(values);
      MXQ_UNROLL
      for (std::size_t n = 0; n < Height; ++n) {
        I32& dot = partial[word % chains][m][n];
        if (word == 0 && S::zero_point != 0) dot = as<I32>(activation_lanes<Across>(activations[m].compensation));
        dot = dot_accumulate<S::width>(dot, weights[n], values);
        dots[m][n] = chains == 1 ? dot : partial[0][m][n] + partial[chains - 1][m][n];
      }
    }
  }
}

template <class S, class V>
MXQ_INLINE I32 add_dots(V a, V b) noexcept {
  if constexpr (S::has_int16_accumulators) return as<I32>(add_16_bit_lanes(a, b));
  return as<I32>(a + b);
}

/// The dot products of a step in LaneLayout::words. For one row of activations, adding neighbouring lanes after
/// multiplying takes fewer instructions than transposing the weights before.
template <class S>
MXQ_INLINE I32 word_dots(const U32 (&loaded)[S::loaded_words], const ActivationGroup<S, lanes>& activations) noexcept {
  U32 sums[S::loaded_words] = {};
  MXQ_UNROLL
  for (std::size_t word = 0; word < S::words; ++word) {
    U32& sum = sums[S::source_of(word)];
    sum = as<U32>(dot_accumulate<S::width>(as<I32>(sum), expand_word<S>(loaded, word),
                                           load<U32>(activations.words + word * lanes)));
  }
  MXQ_UNROLL
  for (std::size_t i = 0; i + 1 < S::loaded_words; ++i) {
    // With four vectors, this adds the first two, the last two, and then both results.
    U32 first = sums[2 * i % S::loaded_words];
    U32 second = sums[2 * i % S::loaded_words + 1];
    unzip(first, second);
    sums[i % 2] = as<U32>(add_dots<S>(first, second));
  }
  return S::zero_point == 0 ? as<I32>(sums[0]) : add_dots<S>(sums[0], load<U32>(activations.compensation));
}

/// For each lane, the indices of shuffle_bytes that fetch its scale from the step's scale bytes. Only the first
/// `segments` get theirs, and the others get 0, since the scales past the end of a row could be NaN.
template <class F, class S>
struct ScaleShuffle {
  std::uint32_t words[lanes] = {};

  constexpr explicit ScaleShuffle(std::size_t segments) noexcept {
    for (std::size_t i = 0; i < lanes; ++i) {
      words[lane_of_segment<S, lanes>(i)] =
          0x80808000U | (i < segments ? static_cast<std::uint32_t>(i * S::cols / F::block_cols) : 0x80U);
    }
  }
};

/// One pass over a tile of plain weights, for the activation rows from `first_row` on. A step takes one vector of
/// consecutive segments from each of `Height` rows. The activations are ActivationGroups, [steps along K, rows].
template <class F, class S, std::size_t Rows, LaneLayout L>
void few_rows_pass(const Int8Tile& arguments, std::size_t first_row) noexcept {
  constexpr std::size_t height =
      L == LaneLayout::words ? 1 : smaller(lanes, vector_registers / (Rows <= 2 || vector_registers == 16 ? 8 : 16));
  constexpr std::size_t step_cols = lanes * S::cols;
  constexpr std::size_t step_bytes = step_cols * storage_bits<typename S::E> / 8;
  // This many steps of the activations stay in the L1 cache while `lanes` rows of weights go by.
  constexpr std::size_t cached_steps = (std::size_t{24} << 10) / (Rows * sizeof(ActivationGroup<S, lanes>));
  static constexpr ScaleShuffle<F, S> whole_step(lanes);
  const RowTile tile = arguments.weights;
  const std::size_t steps = ceil_div(tile.cols, step_cols);
  const ScaleShuffle<F, S> last_step(ceil_div(tile.cols - (steps - 1) * step_cols, S::cols));
  const std::size_t stride = arguments.rows;
  const auto* const activations = static_cast<const ActivationGroup<S, lanes>*>(arguments.activations) + first_row;
  const std::size_t rows_ahead = arguments.rows_ahead == 0 ? 0 : round_up(arguments.rows_ahead, height);

  for (std::size_t top = 0; top < tile.rows; top += lanes) {
    F32 sums[Rows][lanes];
    MXQ_UNROLL
    for (std::size_t i = 0; i < Rows * lanes; ++i) sums[i / lanes][i % lanes] = hidden(F32{});
    for (std::size_t first = 0; first < steps; first += cached_steps) {
      const std::size_t last = smaller(first + cached_steps, steps);
      for (std::size_t row = 0; row < smaller(lanes, tile.rows - top); row += height) {
        // Past the tile's end its last row repeats. Those sums land in the padding of the accumulators.
        const std::uint8_t* codes[height];
        const std::uint8_t* scales[height];
        float globals[height];
        MXQ_UNROLL
        for (std::size_t n = 0; n < height; ++n) {
          codes[n] = tile.codes + as_signed(smaller(top + row + n, tile.rows - 1)) * tile.code_stride;
          scales[n] = tile.scales + as_signed(smaller(top + row + n, tile.rows - 1)) * tile.scale_stride;
          globals[n] = has_global_scale<F> ? tile.global_scales.at(smaller(top + row + n, tile.rows - 1)) : 1.0F;
        }
        // Past the last of the `lanes` rows comes the next range of steps of the first.
        const bool wraps = row + rows_ahead >= lanes && steps > cached_steps;
        const std::ptrdiff_t steps_on = !wraps ? 0 : (last == steps ? -as_signed(first) : as_signed(cached_steps));
        const std::ptrdiff_t rows_on = as_signed(rows_ahead) - (wraps && last != steps ? as_signed(lanes) : 0);
        const std::ptrdiff_t codes_ahead = rows_on * tile.code_stride + steps_on * as_signed(step_bytes);
        const std::ptrdiff_t scales_ahead =
            rows_on * tile.scale_stride + steps_on * as_signed(step_cols / F::block_cols);
        F32 totals[Rows][height];
        MXQ_UNROLL
        for (std::size_t i = 0; i < Rows * height; ++i) totals[i % Rows][i / Rows] = sums[i % Rows][row + i / Rows];
        for (std::size_t step = first; step < last; ++step) {
          if (rows_ahead == 0) arguments.ahead.fetch_far(height * step_cols);
          U32 loaded[height][S::loaded_words];
          MXQ_UNROLL
          for (std::size_t n = 0; n < height; ++n) {
            const std::uint8_t* const from = codes[n] + step * step_bytes;
            MXQ_UNROLL
            for (std::size_t i = 0; i < S::loaded_words; ++i) {
              if (i * sizeof(U32) % cache_line == 0)
                prefetch_at(from, codes_ahead + as_signed(i * step_bytes / S::loaded_words));
              loaded[n][i] = in_register(load_words<typename S::E>(from, i * lanes * S::codes_per_word));
            }
            if constexpr (L == LaneLayout::segments) deinterleave(loaded[n]);
          }
          const ActivationGroup<S, lanes>* const groups = activations + step * stride;
          I32 dots[Rows][height];
          if constexpr (L == LaneLayout::segments) {
            step_dots(loaded, groups, dots);
          } else {
            dots[0][0] = word_dots(loaded[0], *groups);
          }
          const std::uint32_t* const shuffle = step + 1 == steps ? last_step.words : whole_step.words;
          MXQ_UNROLL
          for (std::size_t n = 0; n < height; ++n) {
            const std::uint8_t* const from = scales[n] + step * step_cols / F::block_cols;
            prefetch_at(from, scales_ahead);
            const U32 bits = has_byte_scales<F> ? shuffle_bytes(repeat_16_bytes(from), load<U32>(shuffle))
                                                : splat(load<std::uint32_t>(from));
            const F32 factors = lane_factors(PolicyOf<F>{}, bits, splat(globals[n]));
            MXQ_UNROLL
            for (std::size_t m = 0; m < Rows; ++m) {
              totals[m][n] = add_scaled<S>(totals[m][n], dots[m][n], load<F32>(groups[m].factors), factors);
            }
          }
        }
        MXQ_UNROLL
        for (std::size_t i = 0; i < Rows * height; ++i) sums[i % Rows][row + i / Rows] = totals[i % Rows][i / Rows];
      }
    }
    for (std::size_t m = 0; m < Rows; ++m) add_sum_of_each(sums[m], 1, arguments.accumulators.row(first_row + m) + top);
  }
}

/// One pass over a tile of a PreparedMatrix, which is in LaneLayout::rows as it lies in memory. The activations are
/// ActivationGroups, [segments along K, rows].
template <class F, class S, std::size_t Rows>
void interleaved_pass(const Int8Tile& arguments, std::size_t first_row) noexcept {
  constexpr std::size_t height = 2;
  constexpr std::size_t segment_bytes = S::cols / 2 * interleaved_rows;
  constexpr std::ptrdiff_t bytes_ahead = 8192;
  const RowTile tile = arguments.weights;
  const std::size_t stride = arguments.rows;
  for (std::size_t top = 0; top < tile.rows; top += height * lanes) {
    const auto* activations = static_cast<const ActivationGroup<S, 1>*>(arguments.activations) + first_row;
    const std::uint8_t* const codes = interleaved_row<4>(tile.codes, tile.code_stride, top);
    const std::uint8_t* const scales = interleaved_row<1>(tile.scales, tile.scale_stride, top);
    const std::size_t segments = ceil_div(tile.cols, S::cols);
    // Near the end of the panels, the prefetches go on to the start of the next ones.
    const std::ptrdiff_t to_next =
        as_signed(round_up(height * lanes, interleaved_rows)) * tile.code_stride - as_signed(segments * segment_bytes);
    const F32 globals[height] = {row_globals<F>(tile, top), row_globals<F>(tile, top + lanes)};
    F32 totals[Rows][height] = {};
    for (std::size_t segment = 0; segment < segments; ++segment, activations += stride) {
      const std::ptrdiff_t ahead = bytes_ahead + (segment + bytes_ahead / segment_bytes < segments ? 0 : to_next);
      U32 loaded[height][S::loaded_words];
      MXQ_UNROLL
      for (std::size_t i = 0; i < height * S::loaded_words; ++i) {
        const std::size_t n = i / S::loaded_words;
        const std::uint8_t* const from = interleaved_row<4>(codes, tile.code_stride, n * lanes) +
                                         segment * segment_bytes + i % S::loaded_words * cache_line;
        if (n * lanes % interleaved_rows == 0) prefetch_at(from, ahead);
        loaded[n][i % S::loaded_words] = load<U32>(from);
      }
      I32 dots[Rows][height];
      if constexpr (S::zero_point == 0) {
        // Arm's instructions broadcast the activations by themselves.
        U32 words[height][S::words];
        MXQ_UNROLL
        for (std::size_t i = 0; i < height * S::words; ++i)
          words[i % height][i / height] = expand_word<S>(loaded[i % height], i / height);
        segment_dots(words, activations, dots);
      } else {
        step_dots(loaded, activations, dots);
      }
      MXQ_UNROLL
      for (std::size_t n = 0; n < height; ++n) {
        const std::uint8_t* const from = interleaved_row<1>(scales, tile.scale_stride, n * lanes) +
                                         segment * S::cols / F::block_cols * interleaved_rows;
        if (n * lanes % interleaved_rows == 0) prefetch_at(from, ahead / as_signed(F::block_cols / 2));
        const F32 factors = lane_factors(PolicyOf<F>{}, as<U32>(load_lanes(from)), globals[n]);
        MXQ_UNROLL
        for (std::size_t m = 0; m < Rows; ++m) {
          totals[m][n] = add_scaled<S>(totals[m][n], dots[m][n], splat(activations[m].factors[0]), factors);
        }
      }
    }
    MXQ_UNROLL
    for (std::size_t i = 0; i < Rows * height; ++i) {
      float* const target = arguments.accumulators.row(first_row + i / height) + top + i % height * lanes;
      store(target, add(load<F32>(target), totals[i / height][i % height]));
    }
  }
}

using Int8Pass = void (*)(const Int8Tile& arguments, std::size_t first_row) noexcept;

/// An Int8Kernels::multiply that spreads the activation rows evenly over passes. `Passes` take 1, 2, 3... rows.
template <Int8Pass... Passes>
void int8_in_passes(const Int8Tile& arguments) noexcept {
  constexpr Int8Pass by_rows[] = {Passes...};
  for (std::size_t row = 0, passes = ceil_div(arguments.rows, sizeof...(Passes)); passes != 0; --passes) {
    const std::size_t rows = (arguments.rows - row) / passes;
    by_rows[rows - 1](arguments, row);
    row += rows;
  }
}

/// These need vectors, and scales that are bytes or belong to whole rows. A segment is at most 16 bytes as it is
/// loaded.
template <class F, std::size_t Cols, LaneLayout L, class E = typename F::element_type>
constexpr Int8Kernels few_rows_kernels() noexcept {
  using S = SegmentLayout<E, storage_bits<E> == 4 ? Cols : 16, dot_kind>;
  Int8Kernels kernels{};
  if constexpr (lanes > 1 && (has_byte_scales<F> || F::block_cols == whole_axis)) {
    kernels = {.pack = &narrow::pack_activations<S, lanes, L>,
               .multiply = nullptr,
               .granularity = {.rows = lanes,
                               .cols = lanes * S::cols,
                               .scales = 1,
                               .extra_scales = has_byte_scales<F> ? 15 : 0},
               .prefetches = true,
               .group_cols = lanes * S::cols,
               .group_bytes = sizeof(ActivationGroup<S, lanes>),
               .prescale = int8_prescale<F>};
    if constexpr (L == LaneLayout::words) {
      kernels.multiply = &int8_in_passes<&few_rows_pass<F, S, 1, L>>;
    } else {
      kernels.multiply =
          &int8_in_passes<nullptr, &few_rows_pass<F, S, 2, L>, &few_rows_pass<F, S, 3, L>, &few_rows_pass<F, S, 4, L>>;
    }
  }
  return kernels;
}

template <class F, std::size_t Cols, class S = SegmentLayout<typename F::element_type, Cols, dot_kind>>
constexpr Int8Kernels interleaved_kernels() noexcept {
  Int8Kernels kernels{};
  if constexpr (lanes > 1 && has_interleaved_form<F>) {
    kernels = many_rows_kernels<F, Cols>;
    kernels.multiply = &int8_in_passes<&interleaved_pass<F, S, 1>, &interleaved_pass<F, S, 2>,
                                       &interleaved_pass<F, S, 3>, &interleaved_pass<F, S, 4>>;
    kernels.prefetches = true;
  }
  return kernels;
}
