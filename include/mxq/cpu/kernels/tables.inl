// This instruction set's entries for the tables of tables.hpp. A kernel that wider vectors would not speed up is taken
// from the namespace `narrow`, which can name a narrower instruction set, so that one copy fewer is compiled.
//
// Each list of designated initializers names its type, without which nvcc 12.0 crashes.

template <class From, class To>
inline constexpr ConvertKernel convert_kernel = &convert_matrix<From, To>;

/// Copies the strided or ragged parts of packed matrices.
template <class Byte>
inline constexpr ConvertKernel copy_kernel = &narrow::convert_matrix<Byte, Byte>;

template <class T>
inline constexpr auto amax_kernels = ValueKernels{.value_size = sizeof(T), .amax = &largest_magnitude<T>};

template <class E, class Scale = E4M3>
inline constexpr auto recipe_kernels = RecipeKernels{
    .candidates = &recipe_candidates<Scale>, .encode_factors = &recipe_factors<Scale>, .errors = &recipe_errors<E>};

template <class F>
inline constexpr auto search_kernels = SearchKernels{.space = search_space<F>, .search = &search_scales};

template <class F, Inputs I, template <class, Overflow> class Rounder, class T = float,
          class E = typename F::element_type>
inline constexpr EncodeKernel encode_kernel =
    &encode_values<T, E, storage_bits<E>, short_block<F>, PolicyOf<F>::scaling, I, Rounder<E, Overflow::saturate>>;

template <class F, Inputs I, OptionSet S>
constexpr QuantizeKernels make_quantize_kernels() noexcept {
  using E = typename F::element_type;
  QuantizeKernels kernels{
      .encode_factors = &encode_factors<PolicyOf<F>>,
      .floats = {.column_maxima = &column_maxima<float>, .encode = encode_kernel<F, I, RoundToEven>},
      .options = {},
      .choose_scales = &choose_scales<E, PolicyOf<F>>,
      .global_scale = &global_scale_for<F>};
  if constexpr (S == OptionSet::all || !is_tile_local<F>) kernels.floats.amax = &largest_magnitude<float>;
  if constexpr (has_short_blocks<F>) kernels.floats.block_maxima = &block_maxima<float, short_block<F>>;
  if constexpr (S == OptionSet::all) {
    kernels.options.encode_with_rounding = encode_kernel<F, Inputs::any, RoundByMode>;
    kernels.options.generate_random_bits = &generate_random_bits<>;
    if constexpr (takes_recipe<F>) kernels.options.recipes = &recipe_kernels<E>;
    if constexpr (takes_search<F>) kernels.options.search = &search_kernels<F>;
  }
  return kernels;
}

template <class F, Inputs I, OptionSet S>
inline constexpr QuantizeKernels quantize_kernels = make_quantize_kernels<F, I, S>();

template <class E, class Rounder>
inline constexpr EncodeKernel cast_kernel = &encode_values<float, E, 8, 0, Scaling::multiply, Inputs::any, Rounder>;

/// For unscaled casts to one code per byte.
template <class E, Overflow O>
inline constexpr auto cast_kernels =
    QuantizeKernels{.encode_factors = &encode_factors<FloatScales>,
                    .floats = {.encode = cast_kernel<E, RoundToEven<E, O>>},
                    .options = {.encode_with_rounding = cast_kernel<E, RoundByMode<E, O>>,
                                .generate_random_bits = &generate_random_bits<>}};

/// For codes that take `Bits` bits each in memory.
template <class F, std::size_t Bits = storage_bits<typename F::element_type>>
inline constexpr auto decode_kernels =
    DecodeKernels{.decode_factors = &decode_factors<PolicyOf<F>>,
                  .decode = &decode_values<typename F::element_type, Bits, short_block<F>>,
                  .copy_non_temporal = &narrow::copy_non_temporal,
                  .decode_one = &mxq::decode<typename F::element_type>,
                  .max_code = F::element_type::max_code,
                  .is_power_of_two = PolicyOf<F>::is_power_of_two,
                  .prescale = format_prescale<F>};

template <std::size_t Size>
inline constexpr auto hadamard_kernels = HadamardKernels{.along_rows = &hadamard_rows<Size>,
                                                         .down_columns = &hadamard_columns<Size>,
                                                         .copy_non_temporal = &copy_non_temporal};

/// `Caller` is unused. It makes this a template, so that only files that use the kernels compile them.
template <class Caller>
inline constexpr auto hadamard_kernels_by_size = HadamardKernelsBySize{.of_16 = hadamard_kernels<16>,
                                                                       .of_32 = hadamard_kernels<32>,
                                                                       .of_64 = hadamard_kernels<64>,
                                                                       .of_128 = hadamard_kernels<128>};

/// For original values of type T.
template <class T>
inline constexpr auto stats_kernels = StatsKernels{
    .read_original = &convert_matrix<T, double>, .widen = &convert_matrix<float, double>, .sum_errors = &sum_errors};

template <std::size_t FromBits, std::size_t ToBits>
inline constexpr RepackKernel repack_kernel = &repack<FromBits, ToBits>;

template <Direction D>
inline constexpr auto swizzle_kernels = SwizzleKernels{
    .tile_128x4 = &swizzle_128x4<D>, .cdna4 = &swizzle_cdna4<D>, .copy_bytes = copy_kernel<std::uint8_t>};
