// The fallback kernel of the grouped GEMM, for operands that the mma and wgmma kernels do not accept. It supports any
// format, any strides and any GPU.
//
// A CTA is one warpgroup with a tile of 64 weight rows. K may be permuted if both operands agree, so of every 32
// columns, lane t takes the eight from 8 t on, straight from global memory. gemm/warpgroup_epilogue.cuh and
// gemm/fragments.cuh have the drawings.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../gemm/multipliers.cuh"
#include "../gemm/warpgroup_epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr unsigned general_tile_m = 32;
inline constexpr int general_codes = 8;

/// Returns the eight weights from `first` on as four pairs of T, without their RowFactors. Columns from `cols` on are
/// 0.
template <class F, class T>
__device__ __forceinline__ Words<4> load_weights(const DeviceQuantized& layout, const WeightPointers& place,
                                                 Position first, std::size_t cols) {
  using E = typename F::element_type;
  const int count = gpu::vector_at<general_codes>(first, {layout.elements.rows, cols}, cols).count;
  if (count == 0) return {};
  const std::uint8_t* const bytes =
      place.elements + (address(layout.elements, first.row, gpu::byte_of<E>(first.col)) - layout.elements.data);
  const CodeWords<E, general_codes> codes =
      layout.access == Access::row_vectors && count == general_codes
          ? gpu::load_eight<E>(bytes)
          : gpu::gather_bytes<sizeof(codes) / 4>(bytes, layout.elements.col_stride, gpu::bytes_of<E>(count));

  constexpr bool spans_blocks = F::block_cols != whole_axis && F::block_cols % general_codes != 0;
  float values[general_codes];
  float factor = gpu::block_factor<F>({});  // For scales_whole_rows.
#pragma unroll
  for (int i = 0; i < general_codes; ++i) {
    if (!scales_whole_rows<F> && (i == 0 || (spans_blocks && i < count))) {
      const std::ptrdiff_t offset = layout.scales.offset(first.row / F::block_rows, (first.col + i) / F::block_cols);
      factor = gpu::block_factor<F>(*reinterpret_cast<const typename F::scale_type*>(place.scales + offset));
    }
    values[i] = i < count ? exact_multiply(gpu::decode_at<E>(codes, i), factor) : 0.0F;
  }
  return {gpu::narrow<T>(values[0], values[1]), gpu::narrow<T>(values[2], values[3]),
          gpu::narrow<T>(values[4], values[5]), gpu::narrow<T>(values[6], values[7])};
}

/// The activations must have aligned rows that are padded with zeros.
template <class F, class T>
__global__ void __launch_bounds__(warpgroup_size) general_gemm(const __grid_constant__ TiledGemm gemm, Pdl pdl) {
  pdl.wait_and_trigger();
  if (outer_cta() >= gemm.tile_count(general_tile_m)) return;
  const TokenTile tile = gemm.tile(outer_cta(), general_tile_m);
  const unsigned top = blockIdx.x * warpgroup_tile_rows;
  const std::size_t cols = gemm.activations.cols;

  float acc[general_tile_m / 8][4] = {};
#pragma unroll 2
  for (std::size_t start = 0; start < cols; start += 4 * general_codes) {
    const std::size_t col = start + threadIdx.x % 4 * general_codes;
    const Words<4> upper = gpu::load_weights<F, T>(gemm.weights, tile.weights, {top + lane_row(), col}, cols);
    const Words<4> lower = gpu::load_weights<F, T>(gemm.weights, tile.weights, {top + lane_row() + 1, col}, cols);
#pragma unroll
    for (unsigned group = 0; group < general_tile_m / 8; ++group) {
      if (8 * group >= tile.count) break;
      const unsigned token = tile.first + min(8 * group + threadIdx.x % warp_size / 4, tile.count - 1);
      const uint4 x = col < cols ? *gpu::address<uint4>(gemm.activations, token, col) : uint4{};
      gpu::multiply_add<T>(acc[group], {upper.at[0], lower.at[0], upper.at[1], lower.at[1]}, x.x, x.y);
      gpu::multiply_add<T>(acc[group], {upper.at[2], lower.at[2], upper.at[3], lower.at[3]}, x.z, x.w);
    }
  }

  float all[general_tile_m / 2];
#pragma unroll
  for (int i = 0; i < general_tile_m / 2; ++i) all[i] = acc[i / 4][i % 4];
  WarpgroupEpilogue(gemm, tile, top).store_all(all);
}

template <class F, class T>
void launch_general(const Launcher& launcher, const TiledGemm& gemm, std::size_t most_tiles) {
  launcher.launch(general_gemm<F, T>, launcher.grid(ceil_div(gemm.output.raw.cols, warpgroup_tile_rows), most_tiles),
                  warpgroup_size, gemm);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
