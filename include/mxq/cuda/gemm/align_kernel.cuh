// The kernel that copies a matrix with any strides and alignment into aligned rows, which TMA and cuBLASLt need.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../common/codes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr std::size_t vector_bytes = 16;

struct AlignParams {
  RawMatrix from, to;  ///< Their elements have one or two bytes.
  ThreadLayout layout;
};

/// Returns 16 bytes of a row, from byte `first` on, with zeros past the end of the row.
__device__ __forceinline__ uint4 load_vector(const RawMatrix& raw, std::size_t row, std::size_t first) {
  const std::size_t row_bytes = raw.cols * raw.element_size;
  const std::uint8_t* const start = address(raw, row, 0);
  const auto skew = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(start) % 4);
  std::uint32_t words[5] = {};
  if (raw.col_stride == as_signed(raw.element_size) && first != 0 && first + sizeof(words) <= row_bytes) {
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = reinterpret_cast<const std::uint32_t*>(start + first - skew)[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  } else {
    const std::size_t shift = raw.element_size / 2;
#pragma unroll
    for (unsigned i = 0; i < vector_bytes; ++i) {
      if (first + i >= row_bytes) continue;
      words[i / 4] |= std::uint32_t{start[as_signed((first + i) >> shift) * raw.col_stride + (i & shift)]} << i % 4 * 8;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

template <class Params>
__global__ void __launch_bounds__(ThreadLayout::threads) align_rows(const __grid_constant__ Params params, Pdl pdl) {
  const Position coord = params.layout.thread_coord();
  const RawMatrix& from = params.from;
  pdl.trigger_and_wait();
  if (coord.row >= from.rows || coord.col * vector_bytes >= from.cols * from.element_size) return;
  gpu::address<uint4>(params.to, coord.row, 0)[coord.col] = load_vector(from, coord.row, coord.col * vector_bytes);
}

/// Each row of `to` is padded with zeros to a multiple of 16 bytes.
inline void launch_align(const Launcher& launcher, const RawMatrix& from, const RawMatrix& to) {
  if (from.empty()) return;
  const Shape2D vectors{from.rows, ceil_div(from.cols * from.element_size, vector_bytes)};
  const AlignParams params{from, to, ThreadLayout::along_rows(vectors.cols)};
  launcher.launch(align_rows<AlignParams>, params.layout.grid(launcher, vectors), ThreadLayout::threads, params);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
