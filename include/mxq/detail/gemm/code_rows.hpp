// Feeds weights, a few whole rows at a time, to the kernels that read them once for each row of activations.
#pragma once

#include <cstddef>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// With more rows of activations than this, decoding the weights once and storing them is faster.
inline constexpr std::size_t few_rows = 3;

/// The most columns that are taken in one go.
inline constexpr std::size_t max_row_depth = 16384;

inline bool reads_row_by_row(const Operands& operands) noexcept {
  return operands.a.rows <= few_rows && operands.b.stored.elements.has_runs();
}

/// Walks the rows of a region of the weights in streams, which each take an equal part of them.
class CodeRowWalk {
 public:
  struct alignas(cache_line) Room {
    static constexpr std::size_t capacity = max_row_depth / min_kernel_block;
    static_assert(capacity % kernel_step == 0, "kernels round the count of factors up");
    float scales[capacity];
    float factors[row_streams][capacity];
  };

  /// The factors come out times `gain`.
  CodeRowWalk(const Operand& weights, Region region, float gain, Room& room) noexcept
      : weights_(weights), region_(region), gain_(gain), room_(room), length_(region.rows / row_streams) {}

  /// Fills `rows` with the next ones, whose places count from the region's first row; false at the end.
  MXQ_NOINLINE bool next(CodeRows& rows) noexcept {
    const std::size_t left_over = region_.rows % row_streams;
    if (region_.cols == 0 || done_ >= length_ + (left_over == 0 ? 0 : 1)) return false;
    const bool is_tail = done_ == length_;
    const std::size_t height =
        is_tail ? 1 : smaller(Room::capacity / (region_.cols / min_kernel_block), length_ - done_);
    const Geometry& geometry = weights_.geometry();
    for (std::size_t s = 0; s < row_streams; ++s) {
      const std::size_t row = is_tail ? length_ * row_streams + s % left_over : s * length_ + done_;
      const Tile tile({region_.row + row, region_.col, height, region_.cols}, geometry);
      MXQ_ASSERT(height != 0 && tile.blocks() <= Room::capacity);
      weights_.read_factors(tile, gain_, room_.scales, room_.factors[s]);
      rows.codes[s] = weights_.stored.elements.at(tile.row, geometry.bytes(tile.col));
      rows.factors[s] = room_.factors[s];
      rows.places[s] = is_tail && s >= left_over ? CodeRows::nowhere : row;
      rows.factors_per_row = tile.blocks_per_row;
      weights_.prefetch_scales({tile.row + height, tile.col, height, tile.cols},
                               tile.blocks_per_row * weights_.stored.scales.grid.item / cache_line + 1);
    }
    rows.stride = weights_.stored.elements.row_stride;
    rows.rows = height;
    rows.cols = region_.cols;
    done_ += height;
    return true;
  }

 private:
  const Operand& weights_;
  Region region_;
  float gain_;
  Room& room_;
  std::size_t length_;
  std::size_t done_ = 0;
};

}  // namespace mxq::detail::inline MXQ_ABI
