// The kernels of quantize_into, fake_quantize and amax. A thread handles two runs of 16 values at a time. Short blocks
// are shared among the lanes of a warp, and all others among a team of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../scale.hpp"
#include "codes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr int run_length = 16;

/// Where the result goes: codes and scales, or the values that they decode to.
enum class Sink { blocks, values };

struct QuantizeJob {
  Values source;
  Blocks blocks;  ///< With Sink::values, only the shape of its scales is set.
  Values values;
  ScaleThresholds thresholds;
  const float* matrix_amax;  ///< If not null, the scale of the whole matrix comes from it.
  float supplied;            ///< Otherwise the caller's scale or global scale, or 0.
  Grid supplied_scales;      ///< Or the caller's scale for each block.
  Tiling tiling;
  int team_bits;  ///< A thread block has 2^team_bits teams.
};

/// The lanes that must pool their amax, or 0 if a warp cannot.
template <class F>
constexpr std::size_t count_lanes() noexcept {
  if (is_per_tensor<F>) return 1;
  const bool fills_lanes = F::block_cols % run_length == 0 && (run_length * warp_size) % F::block_cols == 0;
  return F::block_rows == 1 && fills_lanes ? F::block_cols / run_length : 0;
}

template <class F>
inline constexpr std::size_t lanes_per_block = gpu::count_lanes<F>();

template <class F>
__device__ float global_scale_of(const QuantizeJob& job) {
  if constexpr (F::scale_kind != ScaleKind::e4m3) return 1.0F;
  return job.matrix_amax != nullptr ? mxq::nvfp4_global_scale(*job.matrix_amax) : job.supplied;
}

template <class F>
__device__ typename F::scale_type choose_scale(const QuantizeJob& job, Position block, float amax, float global_scale) {
  using E = typename F::element_type;
  if constexpr (F::scale_kind == ScaleKind::e8m0) {
    return detail::e8m0_scale<E>(__float_as_uint(amax), job.thresholds);
  } else if constexpr (F::scale_kind == ScaleKind::e4m3) {
    return nvfp4_block_scale(amax, global_scale);
  } else if (block.row < job.supplied_scales.rows && block.col < job.supplied_scales.cols) {
    // The host cannot refuse a bad scale in device memory, so its block becomes NaN.
    const std::uint32_t bits = *gpu::address<std::uint32_t>(job.supplied_scales, block.row, block.col);
    return float_of(bits != 0 && bits < infinity_bits ? bits : quiet_nan_bits);
  } else if (bits_of(job.supplied) != 0) {
    return job.supplied;
  } else {
    return mxq::float_scale<E>(is_per_tensor<F> ? *job.matrix_amax : amax);
  }
}

template <class F>
__device__ void store_scale(const Scales& scales, Position block, typename F::scale_type scale) {
  if (block.row < scales.written.rows && block.col < scales.written.cols) {
    scales.at<typename F::scale_type>(block.row, block.col) = scale;
  }
}

/// value / divisor, correctly rounded, from the correctly rounded reciprocal: one step of Markstein's correction.
/// Nothing may overflow, and a quotient near underflow only keeps its sign.
__device__ inline float divide_by_reciprocal(float value, float divisor, float reciprocal) {
  const float estimate = exact_multiply(value, reciprocal);
  return fmaf(-fmaf(estimate, divisor, -value), reciprocal, estimate);
}

/// For any values and any float scale. Under a NaN scale every code is 0.
template <class E>
__device__ __noinline__ Packed<E, run_length> encode_divided(Floats<run_length> values, float scale) {
  if (is_nan(scale)) return {};
#pragma unroll
  for (float& value : values.at) value = exact_divide(value, scale);
  return gpu::encode_run<E, true>(values);
}

template <class F, class E = typename F::element_type>
__device__ __forceinline__ Packed<E, run_length> encode_scaled(Floats<run_length> values, typename F::scale_type scale,
                                                               float global_scale) {
  if constexpr (F::scale_kind == ScaleKind::float32) {
    if (!(scale > 0x1p-60F && scale < 0x1p60F && gpu::amax_of(values) < 0x1p60F)) {
      return gpu::encode_divided<E>(values, scale);
    }
    const float reciprocal = __frcp_rn(scale);
#pragma unroll
    for (float& value : values.at) value = divide_by_reciprocal(value, scale, reciprocal);
    return gpu::encode_run<E, false>(values);
  } else {
    constexpr bool is_mx = F::scale_kind == ScaleKind::e8m0;
    const float multiplier =
        is_mx ? mxq::decode<E8M0>(static_cast<std::uint8_t>(254 - scale)) : nvfp4_multiplier(scale, global_scale);
#pragma unroll
    for (float& value : values.at) value = exact_multiply(value, multiplier);
    const Packed<E, run_length> codes = gpu::encode_run<E, false>(values);
    return scale == (is_mx ? E8M0::nan_code : E4M3::nan_code) ? Packed<E, run_length>{} : codes;
  }
}

template <class F, Sink To>
__device__ __forceinline__ void emit(const QuantizeJob& job, const Run (&runs)[2], Floats<run_length> (&values)[2],
                                     const typename F::scale_type (&scales)[2], float global_scale) {
  using E = typename F::element_type;
  const Packed<E, run_length> codes[2] = {gpu::encode_scaled<F>(values[0], scales[0], global_scale),
                                          gpu::encode_scaled<F>(values[1], scales[1], global_scale)};
  if constexpr (To == Sink::blocks) {
    gpu::store_codes<E>(job.blocks, runs, codes);
  } else {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float factor = gpu::factor_of<F>(scales[r], global_scale);
#pragma unroll
      for (int i = 0; i < run_length; ++i) values[r].at[i] = exact_multiply(gpu::decode_at<E>(codes[r], i), factor);
    }
    gpu::store_runs(job.values, runs, values);
  }
}

/// Loads a cell of two rows by 16 columns.
template <std::size_t PaddedTo>
__device__ __forceinline__ void load_cell(const Values& source, Position cell, Run (&runs)[2],
                                          Floats<run_length> (&values)[2]) {
  const Position end{source.grid.rows, source.grid.cols};
  const std::size_t padded_end = (end.col + PaddedTo - 1) / PaddedTo * PaddedTo;
  runs[0] = gpu::run_at<run_length>({2 * cell.row, run_length * cell.col}, end, padded_end);
  runs[1] = gpu::run_at<run_length>({2 * cell.row + 1, run_length * cell.col}, end, padded_end);
  gpu::load_runs(source, runs, values);
}

template <class F, Sink To>
__global__ void __launch_bounds__(Tiling::threads, 4) quantize_by_lanes(const __grid_constant__ QuantizeJob job) {
  constexpr unsigned lanes = lanes_per_block<F>;
  const Position cell = job.tiling.cell();
  Run runs[2];
  Floats<run_length> values[2];
  gpu::load_cell<F::padded_to>(job.source, cell, runs, values);

  const bool is_first = cell.row == 0 && cell.col == 0;
  const float global_scale = gpu::global_scale_of<F>(job);
  if constexpr (To == Sink::blocks && F::scale_kind == ScaleKind::e4m3) {
    if (is_first && job.blocks.global_scale.stored != nullptr) *job.blocks.global_scale.stored = global_scale;
  }

  const auto block_at = [&](unsigned r) {
    return is_per_tensor<F> ? Position{0, 0} : Position{2 * cell.row + r, cell.col / lanes};
  };
  typename F::scale_type scales[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    float amax = gpu::amax_of(values[r]);
#pragma unroll
    for (unsigned distance = 1; distance < lanes; distance *= 2) {
      amax = larger_magnitude(amax, __shfl_xor_sync(all_lanes, amax, distance));
    }
    scales[r] = gpu::choose_scale<F>(job, block_at(r), amax, global_scale);
    if (F::scale_kind != ScaleKind::float32 && runs[r].slots == 0) scales[r] = 0;  // What padding holds.
  }
  if constexpr (To == Sink::blocks && is_per_tensor<F>) {
    if (is_first) gpu::store_scale<F>(job.blocks.scales, block_at(0), scales[0]);
  } else if constexpr (To == Sink::blocks) {
    // The first two lanes of a block store one row's scale each.
    for (unsigned r = threadIdx.x % lanes; r < 2; r += lanes) {
      gpu::store_scale<F>(job.blocks.scales, block_at(r), r == 0 ? scales[0] : scales[1]);
    }
  }
  gpu::emit<F, To>(job, runs, values, scales, global_scale);
}

inline constexpr int max_team_threads = 256;

/// A team reads its block twice, first for amax; what it read last stays in registers. The teams of a thread block
/// take blocks below one another, and their threads interleave.
template <class F, Sink To>
__global__ void __launch_bounds__(max_team_threads, 3) quantize_by_teams(const __grid_constant__ QuantizeJob job) {
  __shared__ std::uint32_t team_amax[warp_size];
  const unsigned teams = 1U << job.team_bits;
  const unsigned team = threadIdx.x & (teams - 1);
  const unsigned member = threadIdx.x >> job.team_bits;
  const unsigned members = blockDim.x >> job.team_bits;
  if (threadIdx.x < teams) team_amax[team] = 0;
  __syncthreads();

  const Grid& grid = job.source.grid;
  const Position block{std::size_t{blockIdx.x} * teams + team, outer_block()};
  const bool exists = block.row < job.blocks.scales.grid.rows && block.col < job.blocks.scales.grid.cols;
  const Position first{block.row * F::block_rows, block.col * F::block_cols};
  const std::size_t height = exists ? smaller(F::block_rows, grid.rows - first.row) : 0;
  const std::size_t width = smaller(F::block_cols, grid.cols - first.col);
  const std::size_t padded_width = round_up(width, F::padded_to);
  const std::size_t across = ceil_div(padded_width, run_length);
  const std::size_t count = height * across;

  Run runs[2];
  Floats<run_length> values[2];
  const auto load = [&](std::size_t start) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const std::size_t index = start + r * members;
      Position at{0, index};  // In runs, which neighbouring threads take in the order of memory.
      if constexpr (F::block_rows != 1) {
        at = grid.col_stride == as_signed(grid.item) ? Position{index / across, index % across}
                                                     : Position{index % height, index / height};
      }
      runs[r] =
          gpu::run_at<run_length>({first.row + (index < count ? at.row : height), first.col + at.col * run_length},
                                  {first.row + height, first.col + width}, first.col + padded_width);
    }
    gpu::load_runs(job.source, runs, values);
  };

  float amax = 0;
  std::size_t next = member;
  for (; next < count; next += 2 * members) {
    load(next);
    amax = larger_magnitude(amax, larger_magnitude(gpu::amax_of(values[0]), gpu::amax_of(values[1])));
  }
  for (unsigned distance = teams; distance < warp_size; distance *= 2) {
    amax = larger_magnitude(amax, __shfl_xor_sync(all_lanes, amax, distance));
  }
  if (threadIdx.x % warp_size < teams) atomicMax(&team_amax[team], bits_of(amax));
  __syncthreads();

  const auto scale = gpu::choose_scale<F>(job, block, float_of(team_amax[team]), 1.0F);  // In padding, 0.
  if (To == Sink::blocks && member == 0) gpu::store_scale<F>(job.blocks.scales, block, scale);
  while (next != member) {
    next -= 2 * members;
    gpu::emit<F, To>(job, runs, values, {scale, scale}, 1.0F);
    if (next != member) load(next - 2 * members);
  }
}

struct AmaxJob {
  Values source;
  Tiling tiling;
  std::uint32_t* result;  ///< Zero beforehand.
};

template <int Threads>
__global__ void __launch_bounds__(Threads) find_amax(const __grid_constant__ AmaxJob job) {
  __shared__ std::uint32_t warp_amax[Threads / warp_size];
  Run runs[2];
  Floats<run_length> values[2];
  gpu::load_cell<1>(job.source, job.tiling.cell(), runs, values);
  std::uint32_t amax =
      __reduce_max_sync(all_lanes, bits_of(larger_magnitude(gpu::amax_of(values[0]), gpu::amax_of(values[1]))));
  if (threadIdx.x % warp_size == 0) warp_amax[threadIdx.x / warp_size] = amax;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const std::uint32_t other : warp_amax) amax = max(amax, other);
  atomicMax(job.result, min(amax, quiet_nan_bits));
}

inline Shape cells_of(Shape shape) noexcept { return {ceil_div(shape.rows, 2), ceil_div(shape.cols, run_length)}; }

inline void launch_amax(const Queue& queue, Grid grid, ValueType type, float* result) {
  gpu::check(queue.call, "clearing amax", cudaMemsetAsync(result, 0, sizeof(float), queue.stream));
  if (grid.empty()) return;
  if (grid.is_column_major()) grid = grid.transposed();
  const Shape cells = cells_of(grid.shape());
  const AmaxJob job{
      {grid, type, access_of(grid, 16)}, Tiling::along_rows(cells.cols), reinterpret_cast<std::uint32_t*>(result)};
  queue.launch(find_amax<Tiling::threads>, job.tiling.grid(queue, cells), Tiling::threads, job);
}

template <class F, Sink To>
void launch_quantize(const Queue& queue, QuantizeJob job) {
  const Grid& source = job.source.grid;
  const Shape written = job.blocks.scales.written;
  if constexpr (constexpr std::size_t lanes = lanes_per_block<F>; lanes != 0) {
    // Even an empty matrix may have a scale to store.
    Shape cells = cells_of({larger<std::size_t>(source.rows, 1), larger<std::size_t>(source.cols, 1)});
    if (!is_per_tensor<F>)
      cells = {larger(cells.rows, ceil_div(written.rows, 2)), larger(cells.cols, written.cols * lanes)};
    job.tiling = Tiling::along_rows(cells.cols, lanes);
    if (source.is_column_major()) {
      // Warps are stacked, so that a thread block reads whole lines, and each writes whole 32-byte sectors.
      const bool stays_in_columns = (To == Sink::blocks ? job.blocks.elements : job.values.grid).is_column_major();
      job.tiling = {larger(stays_in_columns ? 1 : 3, ceil_log2(lanes)), 0, stays_in_columns};
    }
    queue.launch(quantize_by_lanes<F, To>, job.tiling.grid(queue, cells), Tiling::threads, job);
  } else if (written.rows != 0 && written.cols != 0) {
    // A team's two runs are not below one another, and only start on a vector where blocks do.
    for (Access* const access : {&job.source.access, &job.blocks.access, &job.values.access}) {
      if (*access == Access::column_pairs || (F::block_cols != whole_axis && F::block_cols % run_length != 0)) {
        *access = Access::items;
      }
    }
    const std::size_t runs =
        smaller(F::block_rows, source.rows) * ceil_div(smaller(F::block_cols, source.cols), run_length);
    const std::size_t members = larger<std::size_t>(ceil_div(runs, 2), 1);
    job.team_bits = source.is_column_major() && F::block_rows == 1 ? 4 : larger(5 - ceil_log2(members), 0);
    const std::size_t threads = smaller<std::size_t>(round_up(members << job.team_bits, warp_size), max_team_threads);
    queue.launch(quantize_by_teams<F, To>,
                 queue.grid(ceil_div(written.rows, std::size_t{1} << job.team_bits), written.cols),
                 static_cast<unsigned>(threads), job);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
