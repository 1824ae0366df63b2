// This instruction set's entries for the tables of tables.hpp. A kernel that wider vectors would not speed up comes
// from the namespace `narrow`, and so is compiled once less.

template <class Job>
inline constexpr auto kernels = nullptr;

template <class From, class To>
inline constexpr ConvertKernel kernels<Converting<From, To>> = &convert_grid<From, To>;

template <class Byte>
inline constexpr ConvertKernel kernels<Copying<Byte>> = &narrow::convert_grid<Byte, Byte>;

template <class Item>
inline constexpr MagnitudeKernel kernels<Measuring<Item>> = &largest_magnitude;

template <class F>
constexpr auto block_maxima_of() noexcept -> decltype(QuantizeKernels::block_maxima) {
  if constexpr (F::block_rows == 1 && kernel_block<F> != 0) {
    return &block_maxima<kernel_block<F>>;
  } else {
    return nullptr;
  }
}

template <class F, Inputs I>
inline constexpr QuantizeKernels kernels<Quantizing<F, I>>{
    &encode_factors<PolicyOf<F>>,
    &encode_values<typename F::element_type, storage_bits<typename F::element_type>, kernel_block<F>,
                   PolicyOf<F>::scaling, I, Overflow::saturate>,
    &largest_magnitude,
    block_maxima_of<F>(),
    &choose_scales<typename F::element_type, PolicyOf<F>>,
    &global_scale_for<F>};

template <class E, Overflow O>
inline constexpr QuantizeKernels kernels<Casting<E, O>>{&encode_factors<FloatScales>,
                                                        &encode_values<E, 8, 0, Scaling::multiply, Inputs::any, O>};

template <class F, std::size_t Bits>
inline constexpr DecodeKernels kernels<Decoding<F, Bits>>{
    &decode_factors<PolicyOf<F>>, &decode_values<typename F::element_type, Bits, kernel_block<F>>,
    &narrow::stream_bytes,        &mxq::decode<typename F::element_type>,
    F::element_type::max_code,    PolicyOf<F>::is_power_of_two};

template <class T>
inline constexpr StatsKernels kernels<Comparing<T>>{&convert_grid<T, double>, &convert_grid<float, double>,
                                                    &sum_errors};

template <std::size_t FromBits, std::size_t ToBits>
inline constexpr RepackKernel kernels<Repacking<FromBits, ToBits>> = &repack<FromBits, ToBits>;

template <Direction D>
inline constexpr SwizzleKernels kernels<Swizzling<D>>{&swizzle_128x4<D>, &swizzle_cdna4<D>,
                                                      &convert_grid<std::uint8_t, std::uint8_t>};

template <std::size_t ThinRows, std::size_t ThinVectors>
inline constexpr PanelKernels kernels<PanelProduct<ThinRows, ThinVectors>>{
    &multiply_panel<strip_rows, 2>, &multiply_panel<ThinRows, ThinVectors>, panel_width};

template <class F>
inline constexpr DotKernels kernels<DotProduct<F>>{&dot_codes<typename F::element_type, kernel_block<F>>,
                                                   &narrow::dot_floats, decode_gain<typename F::element_type>};

template <class F>
inline constexpr IntegerKernels kernels<IntegerProduct<F>>{
    &dot_integers<typename F::element_type, F::block_cols>,
    &expand_weights<typename F::element_type>,
    &multiply_integers<F::block_cols, 2 * unsigned_codes<typename F::element_type>.offset>,
    &convert_grid<std::uint8_t, std::uint8_t>,
    lanes,
    weight_rows};
