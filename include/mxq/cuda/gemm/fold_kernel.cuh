// The kernel that turns an MX matrix into E4M3 codes with one scale for each row, by folding its block scales into its
// codes. The largest scale of a row puts its values at the top of E4M3's range, and values that become subnormal may be
// rounded.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fold_codes.cuh"
#include "launcher.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct FoldParams {
  DeviceQuantized source;
  RawMatrix codes;  ///< Its rows are aligned.
  float* scales;
  std::uint8_t* flags;  ///< Null, or a byte for each row, which is set to whether a value may have been rounded.
};

inline constexpr unsigned fold_threads = 128;
inline constexpr int fold_codes = 16;  ///< What a thread folds at a time.

template <class E>
using FoldVector = CodeWords<E, fold_codes>;

template <class E>
__device__ __forceinline__ FoldVector<E> load_codes(const DeviceQuantized& source, std::size_t row, std::size_t col) {
  const std::uint8_t* const first = address(source.elements, row, gpu::byte_of<E>(col));
  if (source.access != Access::row_vectors) {
    return gpu::gather_bytes<sizeof(FoldVector<E>) / 4>(first, source.elements.col_stride, sizeof(FoldVector<E>));
  }
  if constexpr (E::bits == 4) {
    const uint2 words = *reinterpret_cast<const uint2*>(first);
    return {words.x, words.y};
  } else if constexpr (E::bits == 6) {
    return *reinterpret_cast<const FoldVector<E>*>(first);
  } else {
    const uint4 words = *reinterpret_cast<const uint4*>(first);
    return {words.x, words.y, words.z, words.w};
  }
}

/// Multiplies the codes by 2^shift in float, which works for any shift.
template <class E>
__device__ __noinline__ uint4 fold_slowly(FoldVector<E> codes, int shift) {
  constexpr int vanishing = -32;  // Every value rounds to zero.
  Floats<fold_codes> values;
#pragma unroll
  for (int i = 0; i < fold_codes; ++i) values.at[i] = gpu::decode_at<E>(codes, i) * power_of_two(max(shift, vanishing));
  const Words<4> folded = gpu::encode_vector<E4M3, true>(values);
  return {folded.at[0], folded.at[1], folded.at[2], folded.at[3]};
}

/// Folds codes whose scale lies `span` binades below the largest of their row.
template <class E>
__device__ __forceinline__ uint4 fold_vector(const FoldVector<E>& codes, int span,
                                             [[maybe_unused]] std::uint32_t ones) {
#if __CUDA_ARCH__ >= 890
  if (span <= max_fold_span<E>) {
    const auto fold = [&](int i) {
      const int bit = 4 * E::bits * i;
      const std::uint32_t next = codes.at[smaller<int>(bit / 32 + 1, sizeof(codes) / 4 - 1)];
      return gpu::fold_four<E>(__funnelshift_r(codes.at[bit / 32], next, bit % 32),
                               gpu::fold_entry<E>(fold_headroom<E> - span), ones);
    };
    return {fold(0), fold(1), fold(2), fold(3)};
  }
#endif
  return gpu::fold_slowly<E>(codes, fold_headroom<E> - span);
}

/// A CTA folds one row, of fewer than 2^28 columns.
template <class F>
__global__ void __launch_bounds__(fold_threads) fold_rows(const __grid_constant__ FoldParams params, Pdl pdl) {
  using E = typename F::element_type;
  constexpr int in_flight = 2;
  constexpr unsigned step = fold_threads * fold_codes;
  __shared__ unsigned highest_of_warp[fold_threads / warp_size];
  const DeviceQuantized& source = params.source;
  const std::size_t row = outer_cta();
  const auto cols = static_cast<unsigned>(params.codes.cols);
  const std::uint8_t* const row_scales = source.scales.raw.data + source.scales.offset(row, 0);
  const auto scale_of = [&](unsigned block) { return unsigned{row_scales[source.scales.offset(0, block)]}; };
  pdl.trigger_and_wait();
  if (row >= params.codes.rows) return;

  FoldVector<E> codes[in_flight];
  unsigned scales[in_flight];
  const auto load = [&](unsigned start) {
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (start + i * step >= cols) break;
      codes[i] = gpu::load_codes<E>(source, row, start + i * step);
      scales[i] = scale_of((start + i * step) / F::block_cols);
    }
  };
  load(threadIdx.x * fold_codes);

  unsigned highest = fold_headroom<E> + 1;  // So that the row's scale is a normal float.
  for (unsigned block = threadIdx.x; block * F::block_cols < cols; block += fold_threads)
    highest = max(highest, scale_of(block));
  highest = __reduce_max_sync(full_mask, highest);
  if (threadIdx.x % warp_size == 0) highest_of_warp[threadIdx.x / warp_size] = highest;
  __syncthreads();
#pragma unroll
  for (const unsigned other : highest_of_warp) highest = max(highest, other);
  const auto lowered = static_cast<std::uint8_t>(highest == E8M0::nan_code ? highest : highest - fold_headroom<E>);
  if (threadIdx.x == 0) params.scales[row] = gpu::factor_of<F>(lowered, 1);

  const std::uint32_t ones = each_byte + highest / 256;  // See fold_four().
  bool may_round = false;
  for (unsigned start = threadIdx.x * fold_codes; start < cols; load(start += in_flight * step)) {
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (start + i * step >= cols) break;
      const auto span = static_cast<int>(highest - scales[i]);
      *gpu::address<uint4>(params.codes, row, start + i * step) = gpu::fold_vector<E>(codes[i], span, ones);
      if (span <= exact_span<E>) continue;
#pragma unroll
      for (const std::uint32_t word : codes[i].at) may_round |= word != 0;
    }
  }
  if (params.flags == nullptr) return;
  may_round = __syncthreads_or(may_round) != 0;
  if (threadIdx.x == 0) params.flags[row] = may_round ? 1 : 0;
}

template <class F>
inline constexpr bool folds_to_rows = is_mx_32<F>&& folds_to_e4m3<typename F::element_type>;

/// E4M3 codes in aligned rows, and their scales.
struct Fp8Rows {
  RawMatrix codes;
  RowFactors scales;
};

/// Folds a matrix of `cols` columns into the workspace. `flags` is as in FoldParams.
template <class F>
Fp8Rows fold_into_workspace(GemmLauncher& launcher, const Launcher& on, const DeviceQuantized& source, std::size_t cols,
                            std::uint8_t* flags = nullptr) {
  const std::size_t rows = source.elements.rows;
  const FoldParams params{source, launcher.take_matrix({rows, cols}, 1), launcher.arena.take<float>(rows), flags};
  if (!launcher.is_dry_run) on.launch(fold_rows<F>, on.grid(1, rows), fold_threads, params);
  return {params.codes, RowFactors{DeviceScalar{params.scales, 0.0F}, 1}};
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
