// This instruction set's entries for the tables of gemm_tables.hpp.

template <std::size_t ThinRows, std::size_t ThinVectors>
inline constexpr auto packed_gemm_kernels = PackedGemmKernels{.full = &packed_micro_kernel<micro_panel_rows, 2>,
                                                              .thin = &packed_micro_kernel<ThinRows, ThinVectors>,
                                                              .panel_width = panel_width};

inline constexpr auto scaling_kernels =
    ScalingKernels{.prescale = &prescale_values, .scale = &scale_values, .add = &add_values};

inline constexpr AddWeightedKernel add_weighted_kernel = &add_weighted;

/// `T` is always float. The parameter keeps the kernels from being compiled in a file that does not use them.
template <class T>
inline constexpr auto gptq_kernels = GptqKernels{.multiply = &packed_micro_kernel<micro_panel_rows, 2, gptq_block_size>,
                                                 .panel_width = panel_width,
                                                 .round_group = &round_group<T>,
                                                 .copy = &convert_matrix<T, T>};

/// Without vectors, sharing a decoded weight among several rows gains too little to be worth the compile time.
inline constexpr std::size_t rows_per_pass = lanes == 1 ? 1 : max_rows_per_pass;

/// The small-M kernel of gemm_nn takes this many rows of weights at least, to pay for loading and storing accumulators.
inline constexpr std::size_t small_m_nn_rows = 16;

template <class W>
constexpr KernelGranularity small_m_granularity(std::size_t rows) noexcept {
  if constexpr (Format<W>) {
    return {.rows = rows, .cols = byte_lanes, .scales = short_block<W> == 0 ? 1 : ceil_div(byte_lanes, short_block<W>)};
  } else {
    return {.rows = rows, .cols = byte_lanes, .scales = 1};
  }
}

/// See SmallMKernels::decode_cost. Minifloats are cheapest in AVX-512, whose registers can hold their decode table, and
/// there 4-bit codes need a single lookup.
template <class W>
constexpr std::size_t decode_cost() noexcept {
  if constexpr (Format<W>) {
    if (!W::element_type::is_integer) return (weight_bits<W>() == 4 ? 3U : 4U) + (lanes == max_lanes ? 0U : 2U);
  }
  return 3;
}

template <class W, std::size_t Max = rows_per_pass>
inline constexpr auto small_m_nt_kernels =
    SmallMKernels{.by_rows = {&small_m_nt<W, 1>, &small_m_nt<W, smaller<std::size_t>(2, Max)>,
                              &small_m_nt<W, smaller<std::size_t>(3, Max)>, &small_m_nt<W, Max>},
                  .rows_per_pass = Max,
                  .granularity = small_m_granularity<W>(lanes),
                  .factor_prescale = factor_prescale<W>(),
                  .decode_cost = decode_cost<W>()};

template <class W, std::size_t Max = rows_per_pass>
inline constexpr auto small_m_nn_kernels =
    SmallMKernels{.by_rows = {&small_m_nn<W, 1>, &small_m_nn<W, smaller<std::size_t>(2, Max)>,
                              &small_m_nn<W, smaller<std::size_t>(3, Max)>, &small_m_nn<W, Max>},
                  .rows_per_pass = Max,
                  .granularity = small_m_granularity<W>(small_m_nn_rows),
                  .factor_prescale = factor_prescale<W>(),
                  .decode_cost = decode_cost<W>()};
