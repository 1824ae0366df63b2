// The kernels of the int8 GEMM: int8 activations times weights whose elements are small integers times a power of two.
//
// Zero-point compensation. The VNNI instruction vpdpbusd multiplies four unsigned bytes by four signed bytes, and adds
// the products to a 32-bit lane; dot_accumulate stands for it on every instruction set. The weights w are signed, so a
// zero point z is added to make them unsigned, and its effect is taken out again:
//
//     sum(w * a) = sum((w + z) * a) - z * sum(a)
//
// The last term, the compensation, does not depend on the weights. It is computed once, while the activations are
// packed, and is the starting value of the integer accumulator. Arm's sdot takes two signed bytes, so there z is 0.
//
// Example: E2M1 values are multiples of 0.5 up to 6, so z = 12. The weights (1.5, -6) are the integers (3, -12), and
// become the bytes (15, 0). With the activations (10, -2), the accumulator starts at -12 * 8 = -96, and ends at -96 +
// 150 + 0 = 54. That is converted to float and multiplied by the factors of both blocks. The unit 0.5 is part of the
// prescale, which the caller divides out at the end.
//
// Lane layouts. Each lane holds one segment (see SegmentLayout) of one row of weights. The scales are then applied to a
// whole vector of exact dot products, without adding across lanes. gemm/cost_model.hpp chooses between two layouts:
//
//     many rows (int8_many_rows.inl)    lane | row 0, segment s | row 1, s     | row 2, s     | row 3, s     | ...
//     few rows (int8_few_rows.inl)      lane | row 0, segment s | row 0, s + 1 | row 0, s + 2 | row 0, s + 3 | ...
//
// The first needs a full transpose of the weights, and then broadcasts the activations. The second transposes only
// within 128 bits, and needs no transpose of the scales, which together is most of the work for a few activation rows.
// In return it pads K to a whole vector of segments, and its lanes must be added at the end.
//
// This file is included once for each kind of dot product that an instruction set has, in a namespace that defines
// dot_kind, dot_accumulate and segment_dots. portable.hpp documents them.

/// Word `word` of a segment, given the words as they were loaded: each weight's integer plus the zero point.
template <class S, class E = typename S::E>
MXQ_INLINE U32 expand_word(const U32* loaded, std::size_t word) noexcept {
  const std::size_t i = S::source_of(word);
  U32 bytes;
  if constexpr (storage_bits<E> == 8) {
    bytes = loaded[i];
    if constexpr (E::bits == 7) bytes = (bytes & 0x7FU * each_byte) | (bytes << 1 & 0x80U * each_byte);
    bytes ^= S::zero_point * each_byte;  // Flipping the sign bit adds 128.
  } else if constexpr (S::codes_per_word == 8) {
    bytes = lookup_bytes<4>(weight_table<E, S::zero_point>.bytes, loaded[i] >> word % 2 * 4);
  } else {
    bytes = lookup_bytes<6>(weight_table<E, S::zero_point>.bytes, loaded[i]);
  }
  return S::width == DotWidth::int8 ? bytes : bytes >> (word < S::cols / 4 ? 0 : 8) & 0x00FF00FFU;
}

/// Loads 4 * lanes bytes of words, from column `col` of a row. 4-bit codes stay in pairs.
template <class E>
MXQ_INLINE U32 load_words(const std::uint8_t* row, std::size_t col) noexcept {
  return load_codes < storage_bits<E> == 6 ? 6 : 8 > (row + col / 4 * storage_bits<E> / 2);
}

/// Returns total + dots * activation_factor * weight_factor. The factors are applied one after the other. Their product
/// could be subnormal, and in this order an all-zero block gives zero.
template <class S>
MXQ_INLINE F32 add_scaled(F32 total, I32 dots, F32 activation_factor, F32 weight_factor) noexcept {
  if constexpr (S::has_int16_accumulators) dots = as<I32>(add_halves<0>(as<U32>(dots)));
  return multiply_add(multiply(convert<F32>(dots), activation_factor), weight_factor, total);
}

/// The global scales of `lanes` rows of a tile, from row `top` on. Past the tile's end, its last row repeats.
template <class F>
MXQ_INLINE F32 row_globals(const RowTile& tile, std::size_t top) noexcept {
  if constexpr (!has_global_scale<F>) return F32{};
  if (tile.global_scales.is_uniform()) return splat(tile.global_scales.at(0));
  float scales[lanes];
  for (std::size_t i = 0; i < lanes; ++i) scales[i] = *tile.global_scales.address(smaller(top + i, tile.rows - 1));
  return load<F32>(scales);
}

/// The factor that weights in format F contribute to Method::prescale.
template <class F>
inline constexpr float int8_prescale = lane_factor_prescale<PolicyOf<F>> / unit_of<typename F::element_type>();

#include "int8_many_rows.inl"

#include "int8_few_rows.inl"

/// For weights in format F, and activations whose blocks are a multiple of `Block`, which is 16 or 32.
template <class F, std::size_t Block>
inline constexpr auto int8_kernel_choice =
    Int8KernelChoice{.for_many_rows = many_rows_kernels<F, smaller(Block, F::block_cols)>,
                     .for_few_rows = few_rows_kernels<F, smaller(Block, F::block_cols), LaneLayout::segments>(),
                     .for_one_row = few_rows_kernels<F, smaller(Block, F::block_cols), LaneLayout::words>(),
                     .for_few_rows_interleaved = interleaved_kernels<F, smaller(Block, F::block_cols)>()};
