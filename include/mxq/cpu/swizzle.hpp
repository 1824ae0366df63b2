// Swizzles scale matrices panel by panel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "../core/context.hpp"
#include "../core/validate_layout.hpp"
#include "../format/layout.hpp"
#include "parallel.hpp"
#include "tiles/operands.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// An unswizzled scale matrix and its swizzled bytes.
struct SwizzleOperands {
  RawMatrix plain;
  std::uint8_t* tiled;
};

template <Direction D>
class SwizzleOp {
 public:
  SwizzleOp(Swizzle layout, Isa isa) noexcept
      : layout_(layout),
        kernels_(MXQ_DISPATCH(isa, swizzle_kernels<D>)),
        byte_kernels_(MXQ_DISPATCH_VECTOR(isa, byte_swizzle_kernels<D>)) {}

  /// Processes pair_at(0) to pair_at(count - 1). Each thread gets an equal range of the swizzled bytes.
  template <class PairAt>
  void run(std::size_t count, const PairAt& pair_at, const Context& context) const {
    std::size_t total = 0;
    for (std::size_t i = 0; i < count; ++i) total += size_of(pair_at(i).plain);
    parallel_ranges(context, task_count(context, total, total / 4), total, [&](ThreadRange range) {
      std::size_t start = 0;
      for (std::size_t i = 0; i < count && start < range.last; ++i) {
        const SwizzleOperands pair = pair_at(i);
        run_range(pair, larger(range.first, start) - start, smaller(range.last - start, size_of(pair.plain)));
        start += size_of(pair.plain);
      }
    });
  }

 private:
  [[nodiscard]] std::size_t size_of(const RawMatrix& plain) const noexcept {
    return mxq::swizzled_size(plain.rows, plain.cols, layout_);
  }

  /// Does the panels whose swizzled bytes start in [first, last).
  MXQ_NOINLINE void run_range(const SwizzleOperands& pair, std::size_t first, std::size_t last) const noexcept {
    if (first >= last) return;
    const std::size_t padded_cols = round_up(pair.plain.cols, layout_ == Swizzle::tile_128x4 ? 4 : 8);
    const std::size_t padded_rows = size_of(pair.plain) / padded_cols;
    const std::size_t height = tile_rows();
    for (std::size_t row = first / padded_cols / panel_rows * panel_rows; row * padded_cols < last; row += panel_rows) {
      for (std::size_t col = 0; col < padded_cols; col += panel_cols) {
        const std::size_t offset = row * padded_cols + col * height;
        if (offset < first || offset >= last) continue;
        const std::size_t cols = smaller(panel_cols, padded_cols - col);
        if (const SwizzleKernel kernel = byte_kernel(pair.plain, row, col, cols)) {
          kernel({pair.plain.at(row, col), pair.plain.is_column_major() ? pair.plain.col_stride : pair.plain.row_stride,
                  cols, pair.tiled + offset, as_signed(panel_rows * padded_cols)});
          continue;
        }
        for (std::size_t top = 0; top < smaller(panel_rows, padded_rows - row); top += height) {
          run_tile_row(pair.plain, row + top, col, cols, pair.tiled + offset + top * padded_cols);
        }
      }
    }
  }

  [[nodiscard]] std::size_t tile_rows() const noexcept { return layout_ == Swizzle::tile_128x4 ? panel_rows : 32; }

  /// The kernel that takes the whole panel at (row, col) in place, or null.
  [[nodiscard]] SwizzleKernel byte_kernel(const RawMatrix& plain, std::size_t row, std::size_t col,
                                          std::size_t cols) const noexcept {
    if (byte_kernels_ == nullptr || row + panel_rows > plain.rows || col + cols > plain.cols) return nullptr;
    const bool is_cdna4 = layout_ == Swizzle::cdna4;
    if (plain.is_column_major()) return is_cdna4 ? byte_kernels_->columns_cdna4 : byte_kernels_->columns_128x4;
    return is_cdna4 && plain.is_row_contiguous() && cols == panel_cols ? byte_kernels_->rows_cdna4 : nullptr;
  }

  /// Does one row of tiles of a panel. Full, contiguous rows are used in place, and others are copied to a zero-padded
  /// buffer.
  void run_tile_row(const RawMatrix& plain, std::size_t row, std::size_t col, std::size_t cols,
                    std::uint8_t* tiles) const noexcept {
    const std::size_t height = tile_rows();
    const auto kernel = layout_ == Swizzle::tile_128x4 ? kernels_.tile_128x4 : kernels_.cdna4;
    const std::size_t rows = row < plain.rows ? smaller(height, plain.rows - row) : 0;
    const RawMatrix part = plain.part({rows == 0 ? 0 : row, col, rows, smaller(panel_cols, plain.cols - col)});
    if (part.rows == height && part.cols == panel_cols && part.is_row_contiguous()) {
      return kernel(part.data, part.row_stride, cols, tiles);
    }
    alignas(cache_line) std::uint8_t panel[panel_rows * panel_cols];
    const RawMatrix staged = detail::raw_matrix_of(panel, part.rows, part.cols, panel_cols);
    if constexpr (D == Direction::store) {
      if (part.rows * part.cols != sizeof(panel)) std::memset(panel, 0, height * panel_cols);
      kernels_.copy_bytes(part, staged);
    }
    kernel(panel, panel_cols, cols, tiles);
    if constexpr (D == Direction::load) kernels_.copy_bytes(staged, part);
  }

  Swizzle layout_;
  const SwizzleKernels& kernels_;
  const ByteSwizzleKernels* byte_kernels_;
};

template <Direction D>
void swizzle_one(const char* call, const RawMatrix& scales, const std::uint8_t* tiled, Swizzle layout,
                 const Context& context) {
  check_context(call, context);
  const auto pair_at = [&](std::size_t /*index*/) { return SwizzleOperands{scales, const_cast<std::uint8_t*>(tiled)}; };
  SwizzleOp<D>(layout, context.isa).run(1, pair_at, context);
}

/// Swizzles scales[i] into buffers[i], after checking all of them.
template <class Buffers>
void swizzle_list(std::span<const MatrixView<const std::uint8_t>> scales, const Buffers& buffers, Swizzle layout,
                  const Context& context) {
  const char* const call = "swizzle_many";
  check_context(call, context);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const std::span<std::uint8_t> buffer = buffers[i];
    const std::size_t size = mxq::swizzled_size(scales[i].rows(), scales[i].cols(), layout);
    require(buffer.size() == size, call, ": buffer ", i, " has size ", buffer.size(), ", expected ", size);
    detail::check_swizzle(call, scales[i], buffer, layout);
  }
  const auto pair_at = [&](std::size_t i) {
    return SwizzleOperands{detail::raw_matrix_of(scales[i]), buffers[i].data()};
  };
  SwizzleOp<Direction::store>(layout, context.isa).run(scales.size(), pair_at, context);
}

}  // namespace mxq::detail::inline MXQ_ABI
