// The dequantize kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../common/codes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct DequantizeParams {
  // The thread tile. Eight 16-bit values are one 128-bit store, and four rows keep several loads in flight.
  static constexpr int thread_rows = 4;
  static constexpr int thread_cols = 8;

  DeviceQuantized source;
  DeviceValues destination;
  ThreadLayout layout;
};

template <class F>
__global__ void __launch_bounds__(ThreadLayout::threads, 4)
    dequantize_kernel(const __grid_constant__ DequantizeParams params, Pdl pdl) {
  using E = typename F::element_type;
  using Scale = typename F::scale_type;
  constexpr int rows = DequantizeParams::thread_rows;
  constexpr int cols = DequantizeParams::thread_cols;
  const Position coord = params.layout.thread_coord();
  const Position first{coord.row * rows, coord.col * cols};
  const Position end{params.destination.raw.rows, params.destination.raw.cols};
  pdl.trigger_and_wait();
  if (first.row >= end.row || first.col >= end.col) return;

  const DeviceQuantized& source = params.source;
  const int count = gpu::vector_at<cols>(first, end, end.col).count;
  // Rows past the end repeat the last one, and are not stored.
  const auto last = static_cast<unsigned>(smaller<std::size_t>(end.row - 1 - first.row, rows));
  const auto scale_of = [&](unsigned r, int i) {
    const std::size_t col = (first.col + i) / F::block_cols;
    if constexpr (F::block_rows != 1) return source.scales.at<Scale>((first.row + min(r, last)) / F::block_rows, col);
    // The row stride also holds for swizzled scales, since no thread tile crosses a group of 32 rows.
    const RawMatrix& raw = source.scales.raw;
    return *reinterpret_cast<const Scale*>(raw.data + source.scales.offset(first.row, col) +
                                           min(r, last) * raw.row_stride);
  };
  const std::uint8_t* const first_code = address(source.elements, first.row, gpu::byte_of<E>(first.col));
  const auto codes_of = [&](unsigned r) { return first_code + min(r, last) * source.elements.row_stride; };

  Scale scales[rows];
  CodeWords<E, cols> codes[rows];
#pragma unroll
  for (int r = 0; r < rows; ++r) scales[r] = scale_of(r, 0);
  if (source.access == Access::row_vectors && count == cols) {
#pragma unroll
    for (int r = 0; r < rows; ++r) codes[r] = gpu::load_eight<E>(codes_of(r));
  } else {
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      codes[r] =
          gpu::gather_bytes<sizeof(codes[r]) / 4>(codes_of(r), source.elements.col_stride, gpu::bytes_of<E>(count));
    }
  }

  constexpr bool spans_blocks = F::block_cols != whole_axis && F::block_cols % cols != 0;
  float global_scales[rows];
#pragma unroll
  for (unsigned r = 0; r < rows; ++r) {
    global_scales[r] = has_row_scales<F>     ? source.global_scales.at(first.row + min(r, last))
                       : has_global_scale<F> ? source.global_scales.first.get()
                                             : 1.0F;
  }
#pragma unroll
  for (int top = 0; top < rows; top += 2) {
    ThreadVector vecs[2];
    Floats<cols> values[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int stored = top + r <= static_cast<int>(last) ? count : 0;
      vecs[r] = {first.row + top + r, first.col, stored, stored};
      const float global_scale = global_scales[top + r];
      float factor = gpu::factor_of<F>(scales[top + r], global_scale);
#pragma unroll
      for (int i = 0; i < cols; ++i) {
        if (spans_blocks && i < count) factor = gpu::factor_of<F>(scale_of(top + r, i), global_scale);
        values[r].at[i] = exact_multiply(gpu::decode_at<E>(codes[top + r], i), factor);
      }
    }
    gpu::store_vectors(params.destination, vecs, values);
  }
}

template <class View>
void launch_dequantize(const Launcher& launcher, const View& source, const DeviceValues& destination) {
  const RawMatrix& raw = destination.raw;
  if (raw.empty()) return;
  const Shape2D thread_tiles{ceil_div(raw.rows, DequantizeParams::thread_rows),
                             ceil_div(raw.cols, DequantizeParams::thread_cols)};
  const DequantizeParams params{
      gpu::quantized_of<DequantizeParams::thread_cols>(source), destination,
      raw.is_column_major() ? ThreadLayout{2, 1, true} : ThreadLayout::along_rows(thread_tiles.cols)};
  detail::visit_format_of(launcher.call, source, [&]<class Typed>(const Typed& /*view*/) {
    launcher.launch(dequantize_kernel<format_of<Typed>>, params.layout.grid(launcher, thread_tiles),
                    ThreadLayout::threads, params);
  });
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
