// What a way of multiplying tells the code that cuts a product into blocks.
#pragma once

#include <cstddef>
#include <cstdint>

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
struct Block : Region {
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

/// The order in which an output is summed must follow from the shapes alone, and not from the blocks: that keeps
/// results independent of the threads.
struct Method {
  void (*accumulate)(const Method&, const Operands&, const Block&) noexcept;
  Extent rows, cols;
  bool sums_by_column;
  std::size_t depth_block;  ///< How much of the shared dimension the work memory holds.
  std::size_t work_bytes;
};

}  // namespace mxq::detail::inline MXQ_ABI
