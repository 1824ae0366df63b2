// Moves codes between slots of two widths, piece by piece.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../context.hpp"
#include "operands.hpp"
#include "parallel.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Rows of codes in slots of `bits`.
struct CodeGrid {
  Grid bytes;
  std::size_t bits;

  /// The bytes of up to kernel_step codes from (row, col) on.
  [[nodiscard]] Grid step_at(std::size_t row, std::size_t col) const noexcept {
    const std::size_t first = col / 8 * bits;
    return bytes.part({row, first, 1, smaller(kernel_step / 8 * bits, bytes.cols - first)});
  }
};

struct RepackJob {
  CodeGrid from, to;
  std::size_t cols;
  RepackKernel repack;
  ConvertKernel copy_bytes;

  static constexpr std::size_t piece_codes = 16384;

  void run_piece(std::size_t row, std::size_t first, std::size_t last) const noexcept {
    if (from.bytes.has_runs() && to.bytes.has_runs()) {
      const std::size_t whole = (last - first) / kernel_step * kernel_step;
      if (whole != 0) repack(from.step_at(row, first).data, whole, to.step_at(row, first).data);
      first += whole;
    }
    for (; first < last; first += kernel_step) {  // The end of a row, and strided bytes, go through the stack.
      const Grid source = from.step_at(row, first);
      const Grid target = to.step_at(row, first);
      std::uint8_t in[kernel_step] = {};
      std::uint8_t out[kernel_step];
      copy_bytes(source, detail::grid_of(in, 1, source.cols, kernel_step));
      repack(in, kernel_step, out);
      copy_bytes(detail::grid_of(out, 1, target.cols, kernel_step), target);
    }
  }

  void run(const Context& context) const {
    if (from.bytes.empty()) return;
    const std::size_t pieces_per_row = ceil_div(cols, piece_codes);
    const std::size_t pieces = from.bytes.rows * pieces_per_row;
    run_shares(context, task_count(context, pieces, from.bytes.rows * cols / 4), pieces, [&](Share share) {
      for (std::size_t piece = share.first; piece < share.last; ++piece) {
        const std::size_t first = piece % pieces_per_row * piece_codes;
        run_piece(piece / pieces_per_row, first, smaller(first + piece_codes, cols));
      }
    });
  }
};

/// Moves the `cols` codes of each row from slots of `FromBits` to slots of `ToBits`.
template <std::size_t FromBits, std::size_t ToBits>
void run_repack(const char* call, const Grid& from, const Grid& to, std::size_t cols, const Context& context) {
  check_context(call, context);
  const RepackKernel repack = kernels_for<Repacking<FromBits, ToBits>>(context.isa);
  RepackJob{{from, FromBits}, {to, ToBits}, cols, repack, byte_copier(context.isa)}.run(context);
}

}  // namespace mxq::detail::inline MXQ_ABI
