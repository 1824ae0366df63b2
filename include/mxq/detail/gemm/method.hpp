// What a way of multiplying tells the code that cuts a product into blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../gemm_scratch.hpp"
#include "../arguments/validate.hpp"
#include "operand.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct Operands {
  Product product;
  Operand a, b;
  Isa isa;

  [[nodiscard]] std::size_t depth() const noexcept { return a.cols; }
};

/// A block of the output while it is being summed.
struct OutputBlock : Region {
  Grid sums;   ///< Floats, with room after the last row and column up to the method's granules.
  void* work;  ///< Method::work_bytes, on a cache line.
  TileBuffers& buffers;

  [[nodiscard]] float* sum_at(std::size_t m, std::size_t n) const noexcept {
    return reinterpret_cast<float*>(sums.at(m, n));
  }
};

/// Output blocks start at multiples of `granule` and have at most `limit` rows or columns.
struct Extent {
  std::size_t granule, limit;
};

/// The most rows or columns that a method may give a block.
inline constexpr std::size_t max_block_extent = 4096;

/// The output blocks that a method takes.
struct BlockLimits {
  Extent rows, cols;
  bool sums_by_column;

  /// The lines of a block's sums, and their pitch, which is off the powers of two that would crowd cache sets.
  [[nodiscard]] constexpr Shape sums_shape(std::size_t block_rows, std::size_t block_cols) const noexcept {
    const std::size_t height = smaller(round_up(block_rows, rows.granule), rows.limit);
    const std::size_t width = smaller(round_up(block_cols, cols.granule), cols.limit);
    return sums_by_column ? Shape{width, height + 16} : Shape{height, width + 16};
  }

  /// A task's memory: the method's work, and then the sums.
  [[nodiscard]] constexpr std::size_t task_bytes(std::size_t work_bytes, Shape output) const noexcept {
    const Shape sums = sums_shape(output.rows, output.cols);
    return round_up(work_bytes, cache_line) + round_up(sums.rows * sums.cols, kernel_step) * sizeof(float);
  }

  /// Whether ProductJob has room for these blocks, with work of at most `work_bytes`.
  [[nodiscard]] constexpr bool fit_with(std::size_t work_bytes) const noexcept {
    return rows.limit % rows.granule == 0 && cols.limit % cols.granule == 0 &&
           larger(rows.limit, cols.limit) <= max_block_extent &&
           task_bytes(work_bytes, {rows.limit, cols.limit}) <= max_task_bytes;
  }
};

/// The order in which an output is summed must follow from the shapes alone, and not from the blocks: that keeps
/// results independent of the threads.
class Method {
 public:
  BlockLimits limits;
  std::size_t depth_block = 0;  ///< How much of the shared dimension the work memory holds.
  std::size_t work_bytes = 0;

  /// Adds the block's products to its sums.
  virtual void accumulate(const Operands& operands, const OutputBlock& block) const noexcept = 0;

 protected:
  explicit Method(const BlockLimits& block_limits) noexcept : limits(block_limits) {}
  ~Method() = default;
};

}  // namespace mxq::detail::inline MXQ_ABI
