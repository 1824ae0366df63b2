// The interface between the three GEMM methods (small-M, packed and int8) and the blocking code that calls them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/gemm_scratch.hpp"
#include "../../core/validate.hpp"
#include "operand.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The activations `a` are [M, K]. The weights `b` are [N, K] in the layout nt, and [K, N] in the layout nn.
struct GemmOperands {
  GemmLayout layout;
  GemmOperand a, b;
  Isa isa;

  [[nodiscard]] std::size_t k() const noexcept { return a.cols; }
  [[nodiscard]] std::size_t output_cols() const noexcept { return layout == GemmLayout::nt ? b.rows : b.cols; }

  /// The factor that the accumulators of the small-M and the packed GEMM carry (kernels/prescale.hpp).
  [[nodiscard]] float prescale() const noexcept {
    return (a.is_prescaled() ? a.prescale() : value_prescale) * b.prescale();
  }

  /// Prescales floats that were read from `a`, unless reading has done so. The array must be padded to a whole vector.
  void prescale_activations(float* values, std::size_t count) const noexcept {
    if (!a.is_prescaled()) MXQ_DISPATCH(isa, scaling_kernels).prescale(values, count);
  }
};

/// A block of the output while a method accumulates into it.
struct OutputBlock : Region {
  RawMatrix accumulators;  ///< Floats, padded after the last row and column up to the method's granules.
  void* work;              ///< Method::work_bytes of scratch, aligned to a cache line.
  TileBuffers& buffers;
  RawMatrix destination;        ///< Where the accumulators will be written. Methods only prefetch it.
  bool is_leftmost;             ///< If false, `work` still holds what the block to the left put there.
  std::size_t first_k, last_k;  ///< The range of K to accumulate over.

  [[nodiscard]] float* accumulator_at(std::size_t m, std::size_t n) const noexcept {
    return reinterpret_cast<float*>(accumulators.at(m, n));
  }

  /// Only for accumulators that are not column-major.
  [[nodiscard]] FloatRows accumulator_rows() const noexcept {
    return {accumulator_at(0, 0), absolute(accumulators.row_stride) / sizeof(float)};
  }
};

/// Along one axis, output blocks start at multiples of `granule` and are at most `limit` long.
struct BlockExtent {
  std::size_t granule, limit;
};

/// The most rows or columns that a method may give a block.
inline constexpr std::size_t max_block_extent = 4096;

/// Added to the pitch of float matrices in scratch. With a pitch that is a power of two, the rows would compete for a
/// few cache sets.
inline constexpr std::size_t pitch_padding = 16;

/// The sizes and the layout of the output blocks that a method accepts.
struct BlockLimits {
  BlockExtent rows, cols;
  bool is_column_major;  ///< The order of the accumulators.
  bool pads_rows;        ///< Whether the method writes whole granules of rows. Every method does so for columns.

  /// The shape in memory of a block's accumulators, including all padding.
  [[nodiscard]] constexpr Shape2D accumulator_shape(std::size_t block_rows, std::size_t block_cols) const noexcept {
    const std::size_t height = smaller(pads_rows ? round_up(block_rows, rows.granule) : block_rows, rows.limit);
    const std::size_t width = smaller(round_up(block_cols, cols.granule), cols.limit);
    return is_column_major ? Shape2D{width, height + pitch_padding} : Shape2D{height, width + pitch_padding};
  }

  /// The scratch of one task: the method's work area, followed by the accumulators.
  [[nodiscard]] constexpr std::size_t task_bytes(std::size_t work_bytes, Shape2D output) const noexcept {
    const Shape2D accumulators = accumulator_shape(output.rows, output.cols);
    return round_up(work_bytes, cache_line) +
           round_up(accumulators.rows * accumulators.cols, kernel_step) * sizeof(float);
  }

  /// Whether the largest block, and a work area of `work_bytes`, fit one task's share of a GemmScratch.
  [[nodiscard]] constexpr bool fit_with(std::size_t work_bytes) const noexcept {
    return rows.limit % rows.granule == 0 && cols.limit % cols.granule == 0 &&
           larger(rows.limit, cols.limit) <= max_block_extent &&
           task_bytes(work_bytes, {rows.limit, cols.limit}) <= max_task_bytes;
  }
};

/// Splits `count` into the fewest equal pieces that `extent` allows, and returns the size of a piece.
inline std::size_t even_split(std::size_t count, BlockExtent extent) noexcept {
  return round_up(count <= extent.limit ? count : ceil_div(count, ceil_div(count, extent.limit)), extent.granule);
}

/// A GEMM method, set up for one pair of operands. The order in which a method adds the terms of an output must follow
/// from the shapes alone, and not from the output blocks. That keeps results independent of the number of threads.
struct Method {
  /// Adds the block's part of the GEMM over its range of K, times `prescale`, to the block's accumulators.
  void (*accumulate)(const Method& method, const GemmOperands& operands, const OutputBlock& block) noexcept;
  /// The member that is set is the one that `accumulate` reads.
  union {
    const SmallMKernels* small_m;
    const PackedGemmKernels* packed;
    const Int8Kernels* int8;
  } kernels;
  BlockLimits limits;
  std::size_t k_granule;     ///< A block's range of K may start at any multiple of this.
  std::size_t k_block;       ///< How much of K the work area holds at a time.
  std::size_t packed_bytes;  ///< The work area starts with a packed operand of this size. Copied row tiles follow.
  std::size_t work_bytes;
  float prescale;  ///< The power of two that the accumulators carry.
};

}  // namespace mxq::detail::inline MXQ_ABI
