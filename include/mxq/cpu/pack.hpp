// Packing and unpacking on the CPU: converts codes from one width in memory to another, in cache-sized pieces.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/context.hpp"
#include "parallel.hpp"
#include "tiles/operands.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Rows of codes that take `bits` bits each in memory.
struct CodeMatrix {
  RawMatrix bytes;
  std::size_t bits;

  /// The bytes of up to `count` codes from (row, col) on.
  [[nodiscard]] RawMatrix bytes_at(std::size_t row, std::size_t col, std::size_t count) const noexcept {
    const std::size_t first = col / 8 * bits;
    return bytes.part({row, first, 1, smaller(count / 8 * bits, bytes.cols - first)});
  }

  [[nodiscard]] CodeMatrix as_one_row() const noexcept {
    const std::size_t size = bytes.rows * bytes.cols;
    return {detail::raw_matrix_of(bytes.data, 1, size, size), bits};
  }
};

struct RepackOp {
  CodeMatrix from, to;
  std::size_t cols;
  RepackKernel repack;
  ConvertKernel copy_bytes;

  static constexpr std::size_t piece_codes = 65536;

  void run_piece(std::size_t row, std::size_t first, std::size_t last, TilePrefetcher prefetcher) const noexcept {
    if (from.bytes.is_row_contiguous() && to.bytes.is_row_contiguous()) {
      const std::size_t whole = (last - first) / kernel_step * kernel_step;
      repack(from.bytes_at(row, first, whole).data, whole, to.bytes_at(row, first, whole).data, prefetcher);
      first += whole;
    }
    for (; first < last; first += kernel_step) {  // Row ends and strided bytes are copied through stack buffers.
      const RawMatrix source = from.bytes_at(row, first, kernel_step);
      const RawMatrix target = to.bytes_at(row, first, kernel_step);
      std::uint8_t in[kernel_step] = {};
      std::uint8_t out[kernel_step];
      copy_bytes(source, detail::raw_matrix_of(in, 1, source.cols, kernel_step));
      repack(in, kernel_step, out, prefetcher);
      copy_bytes(detail::raw_matrix_of(out, 1, target.cols, kernel_step), target);
    }
  }

  /// Rows of at most this many codes are repacked in batches, such as the 16 codes of FP6 that TMA pads to 16 bytes.
  static constexpr std::size_t max_short_cols = 256;
  static constexpr std::size_t batch_codes = 1024;

  /// Repacks the rows [first, last). Unless they are dense, each batch is copied to or from rows of whole bytes.
  void run_short_rows(std::size_t first, std::size_t last) const noexcept {
    const std::size_t pitch = round_up(cols, 8);
    const std::size_t height = batch_codes / pitch;
    const auto prefetcher_for = [&](const RawMatrix& bytes) {
      // Short rows that lie close together are prefetched as one range, along with the gaps between them.
      const std::size_t stride = absolute(bytes.row_stride);
      if (bytes.row_stride <= 0 || stride > max_short_cols) return no_prefetch;
      const std::size_t size = (last - first) * stride;
      Prefetcher ahead = Prefetcher::in_order(bytes.at(first, 0), size, (last - first) * pitch);
      ahead.fetch(4 * batch_codes);
      return ahead;
    };
    TilePrefetcher prefetcher{prefetcher_for(from.bytes), prefetcher_for(to.bytes)};
    alignas(cache_line) std::uint8_t in[batch_codes] = {};
    alignas(cache_line) std::uint8_t out[batch_codes];
    for (std::size_t row = first; row < last; row += height) {
      const std::size_t rows = smaller(height, last - row);
      const std::size_t count = round_up(rows * pitch, kernel_step);
      const RawMatrix source = from.bytes.part({row, 0, rows, from.bytes.cols});
      const RawMatrix target = to.bytes.part({row, 0, rows, to.bytes.cols});
      const bool reads_in_place = source.is_dense() && rows * cols == count;
      const bool writes_in_place = target.is_dense() && rows * cols == count;
      if (!reads_in_place) copy_bytes(source, detail::raw_matrix_of(in, rows, source.cols, pitch / 8 * from.bits));
      repack(reads_in_place ? source.data : in, count, writes_in_place ? target.data : out, prefetcher);
      if (!writes_in_place) copy_bytes(detail::raw_matrix_of(out, rows, target.cols, pitch / 8 * to.bits), target);
    }
  }

  void run(const Context& context) const {
    if (from.bytes.empty()) return;
    if (cols <= max_short_cols) {
      const std::size_t rows = from.bytes.rows;
      return parallel_ranges(context, task_count(context, rows, rows * cols / 4), rows,
                             [&](ThreadRange range) { run_short_rows(range.first, range.last); });
    }
    const std::size_t pieces_per_row = ceil_div(cols, piece_codes);
    const std::size_t pieces = from.bytes.rows * pieces_per_row;
    const auto prefetcher_for = [&](const CodeMatrix& raw, std::size_t piece) {
      if (piece == pieces) return no_prefetch;
      return Prefetcher::of(raw.bytes_at(piece / pieces_per_row, piece % pieces_per_row * piece_codes, piece_codes),
                            smaller(cols, piece_codes), Cache::first);
    };
    parallel_ranges(context, task_count(context, pieces, from.bytes.rows * cols / 4), pieces, [&](ThreadRange range) {
      for (std::size_t piece = range.first; piece < range.last; ++piece) {
        const std::size_t first = piece % pieces_per_row * piece_codes;
        run_piece(piece / pieces_per_row, first, smaller(first + piece_codes, cols),
                  {prefetcher_for(from, piece + 1), prefetcher_for(to, piece + 1)});
      }
    });
  }
};

/// Moves the `cols` codes of each row from one width in memory to another.
inline void run_repack(const CodeMatrix& from, const CodeMatrix& to, std::size_t cols, RepackKernel repack,
                       const Context& context) {
  RepackOp op{from, to, cols, repack, byte_copier(context.isa)};
  if (cols % 8 == 0 && from.bytes.is_dense() && to.bytes.is_dense()) {
    op = {op.from.as_one_row(), op.to.as_one_row(), from.bytes.rows * cols, repack, op.copy_bytes};
  }
  op.run(context);
}

}  // namespace mxq::detail::inline MXQ_ABI
