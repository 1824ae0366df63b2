// The kernels that need real vectors, and their tables. Every instruction set but the portable one includes this file
// after all.inl.

#include "columns.inl"
#include "encode_halves.inl"

template <class T, std::size_t Block>
constexpr auto half_block_maxima() noexcept {
  if constexpr (Block >= values_per_vector<T>) {
    return &block_maxima<T, Block>;
  } else {
    return &narrow::block_maxima<T, Block>;
  }
}

template <class F, class T, class E = typename F::element_type>
constexpr ValueKernels make_half_kernels() noexcept {
  ValueKernels kernels = amax_kernels<T>;
  if constexpr (has_short_blocks<F>) kernels.block_maxima = half_block_maxima<T, short_block<F>>();
  kernels.column_maxima = &column_maxima<T>;
  if constexpr (encodes_halves<F, T>) {
    kernels.encode = &encode_halves<T, E, short_block<F>>;
  } else {
    kernels.encode = encode_kernel<F, inputs_of<F>, RoundToEven, T>;
  }
  return kernels;
}

template <class F, class T>
inline constexpr ValueKernels half_kernels = make_half_kernels<F, T>();

template <class F, Inputs I, class E = typename F::element_type>
inline constexpr auto column_encode_kernels =
    ColumnEncodeKernels{.encode = &encode_columns<E, PolicyOf<F>::scaling, I>,
                        .pack = &transpose_codes<storage_bits<E>, Direction::store>,
                        .stream_rows = &stream_rows};

template <class E>
inline constexpr auto column_decode_kernels =
    ColumnDecodeKernels{.decode = &decode_columns<E>, .unpack = &transpose_codes<storage_bits<E>, Direction::load>};

template <Direction D>
inline constexpr auto byte_swizzle_kernels =
    ByteSwizzleKernels{.columns_128x4 = &narrow::swizzle_128x4_columns<D>,
                       .columns_cdna4 = &narrow::swizzle_cdna4_columns<D>,
                       .rows_cdna4 = D == Direction::store ? &narrow::swizzle_cdna4_rows<> : nullptr};
