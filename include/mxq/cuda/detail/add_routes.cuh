// The last kernel of a grouped product whose output has a row per token: the sum over its routes, in their order.
#pragma once

#include <cstddef>

#include "../../options.hpp"
#include "values.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

struct AddJob {
  Grid products;  ///< Floats, with a row per route. The rows start on vectors, and are padded to whole ones.
  std::size_t top_k;
  DeviceValues output;
  Output mode;
  CellLayout layout;
};

/// A thread takes one vector of the products' columns.
template <int Length>
__global__ void __launch_bounds__(CellLayout::threads) add_routes(const __grid_constant__ AddJob job) {
  const Position cell = job.layout.cell();
  const Grid& output = job.output.grid;
  const Run run = gpu::run_at<Length>({cell.row, cell.col * Length}, {output.rows, output.cols}, 0);
  take_turn();
  if (run.count == 0) return;
  Floats<Length> sums{};
#pragma unroll 4
  for (std::size_t slot = 0; slot < job.top_k; ++slot) {
    const float4 term = *gpu::address<float4>(job.products, run.row * job.top_k + slot, run.col);
    sums = {sums.at[0] + term.x, sums.at[1] + term.y, sums.at[2] + term.z, sums.at[3] + term.w};
  }
  std::uint8_t* const first = address(output, run.row, run.col);
  if (job.mode == Output::accumulate) {
    const Floats<Length> old = gpu::gather<Length>(first, output.col_stride, job.output.type, run.count);
#pragma unroll
    for (int i = 0; i < Length; ++i) sums.at[i] += old.at[i];
  }
  if (job.output.access != Access::row_vectors || run.count != Length) {
    return gpu::scatter<Length>(first, output.col_stride, job.output.type, run.count, sums);
  }
  visit_type(job.output.type, [&]<class T>(T /*tag*/) {
    struct alignas(Length * sizeof(T)) Pairs {
      typename ValuePair<T>::Bits low, high;
    };
    *reinterpret_cast<Pairs*>(first) = {ValuePair<T>::write(sums.at[0], sums.at[1]),
                                        ValuePair<T>::write(sums.at[2], sums.at[3])};
  });
}

inline void launch_add(const Queue& queue, const Grid& products, const DeviceValues& output, Output mode) {
  constexpr int length = Vector<float>::length;
  const Shape cells{output.grid.rows, ceil_div(output.grid.cols, length)};
  const AddJob job{products, products.rows / cells.rows, output, mode, CellLayout::along_rows(cells.cols)};
  queue.launch(add_routes<length>, job.layout.grid(queue, cells), CellLayout::threads, job, 0, Start::early);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
