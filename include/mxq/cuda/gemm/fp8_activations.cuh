// Activations for the FP8 tensor cores: E4M3 codes with one scale for each row.
//
// MX activations get there by folding their block scales into their codes, under the largest scale of their row. That
// rounds the values that become subnormal, so it needs Accumulation::fast.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../method.hpp"
#include "fp8_formats.cuh"
#include "launcher.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct FoldParams {
  DeviceQuantized source;
  RawMatrix codes;  ///< Its rows are aligned.
  float* scales;
};

inline constexpr unsigned fold_threads = 128;

/// A CTA folds one row.
template <class F>
__global__ void __launch_bounds__(fold_threads) fold_rows(const __grid_constant__ FoldParams params, Pdl pdl) {
  using E = typename F::element_type;
  constexpr int length = 8;
  constexpr int in_flight = 4;
  constexpr int headroom = fold_headroom<E>;
  const DeviceQuantized& source = params.source;
  const std::size_t row = outer_cta();
  const std::size_t cols = params.codes.cols;
  pdl.wait_and_trigger();
  if (row >= params.codes.rows) return;

  unsigned highest = headroom;
  for (std::size_t block = threadIdx.x % warp_size; block < source.scales.raw.cols; block += warp_size) {
    highest = max(highest, unsigned{source.scales.at<std::uint8_t>(row, block)});
  }
  highest = __reduce_max_sync(full_mask, highest);
  if (threadIdx.x == 0) {
    params.scales[row] =
        gpu::factor_of<F>(static_cast<std::uint8_t>(highest == E8M0::nan_code ? highest : highest - headroom), 1);
  }

  for (std::size_t start = threadIdx.x * length; start < cols; start += in_flight * fold_threads * length) {
    CodeWords<E, length> codes[in_flight];
    int scales[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const std::size_t col = start + i * fold_threads * length;
      if (col >= cols) break;
      const std::uint8_t* const first = address(source.elements, row, gpu::byte_of<E>(col));
      scales[i] = source.scales.at<std::uint8_t>(row, col / F::block_cols);
      codes[i] =
          source.access == Access::row_vectors
              ? gpu::load_eight<E>(first)
              : gpu::gather_bytes<sizeof(codes[i]) / 4>(first, source.elements.col_stride, gpu::bytes_of<E>(length));
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const std::size_t col = start + i * fold_threads * length;
      if (col >= cols) break;
      constexpr int vanishing = -32;  // Every value rounds to zero.
      const float factor = power_of_two(max(scales[i] - static_cast<int>(highest) + headroom, vanishing));
      float values[length];
#pragma unroll
      for (int j = 0; j < length; ++j) values[j] = gpu::decode_at<E>(codes[i], j) * factor;
      *gpu::address<uint2>(params.codes, row, col) = {gpu::encode_four<E4M3, true>(values),
                                                      gpu::encode_four<E4M3, true>(values + 4)};
    }
  }
}

template <class F>
inline constexpr bool has_e4m3_rows = is_e4m3<F>&& scales_whole_rows<F>;

template <class F>
inline constexpr bool folds_to_rows = is_mx_32<F>&& folds_to_e4m3<typename F::element_type>;

/// Whether a left operand of type A may be able to use the FP8 tensor cores.
template <class A>
inline constexpr bool may_be_fp8 = [] {
  if constexpr (AnyQuantized<A> && !Dynamic<A>) {
    return has_e4m3_rows<format_of<A>> || folds_to_rows<format_of<A>>;
  } else {
    return Dynamic<A>;
  }
}();

enum class Fp8Source {
  none,
  in_place,
  staged,  ///< A kernel must first write the codes to the workspace.
};

template <class A>
Fp8Source fp8_source_of(const char* call, const A& a, cuda::Accumulation accumulation) {
  return detail::visit_format_of(call, a, [&]<class Typed>(const Typed& typed) {
    if (has_e4m3_rows<format_of<Typed>>) {
      return has_aligned_rows(detail::raw_matrix_of(typed.elements())) ? Fp8Source::in_place : Fp8Source::staged;
    }
    return folds_to_rows<format_of<Typed>> && accumulation == cuda::Accumulation::fast ? Fp8Source::staged
                                                                                       : Fp8Source::none;
  });
}

struct Fp8Activations {
  RawMatrix codes;
  RowFactors scales;
};

/// For an operand whose Fp8Source is not `none`.
template <class A>
Fp8Activations stage_fp8(GemmLauncher& launcher, const A& a) {
  return detail::visit_format_of(launcher.call, a, [&]<class Typed>(const Typed& typed) {
    using F = format_of<Typed>;
    const DeviceQuantized source = gpu::quantized_of<8>(typed);
    if constexpr (folds_to_rows<F>) {
      const FoldParams params{source, launcher.take_matrix(detail::shape_of(a), 1),
                              launcher.arena.take<float>(a.rows())};
      if (!launcher.is_dry_run) {
        launcher.before_own_kernel().launch(fold_rows<F>, launcher.grid(1, a.rows()), fold_threads, params);
      }
      return Fp8Activations{params.codes, RowFactors{DeviceScalar{params.scales, 0.0F}, 1}};
    } else {
      return Fp8Activations{launcher.stage_rows(source.elements), gpu::row_factors<F>(source)};
    }
  });
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
