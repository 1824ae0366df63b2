// Prefetching at the pace of a kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../arguments/grid.hpp"
#include "../base/buffer.hpp"
#include "../base/config.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Memory that is needed next, fetched piecemeal while a kernel computes. One core reads several pages at once much
/// faster than one, so the memory is seen as runs of bytes, `stride` apart, of which four are fetched in turns.
struct alignas(pair_alignment) Lookahead {
  static constexpr std::size_t streams = 4;
  /// The bytes of one turn: a line of each stream.
  static constexpr std::size_t turn_bytes = streams * cache_line;

  std::uintptr_t run;
  std::size_t run_bytes;
  std::ptrdiff_t stride;
  std::size_t offset;
  std::ptrdiff_t values_per_turn;
  std::ptrdiff_t credit;  ///< The values that the kernel may still take before the next turn.
  Cache cache;

  /// Tells that the kernel takes `values` more values.
  MXQ_INLINE void fetch(std::size_t values) noexcept {
    for (credit -= as_signed(values); credit < 0; credit += values_per_turn) take_turn();
  }

 private:
  MXQ_INLINE void take_turn() noexcept {
    MXQ_UNROLL
    for (std::size_t i = 0; i != streams; ++i) prefetch(run + offset + i * static_cast<std::uintptr_t>(stride), cache);
    offset += cache_line;
    if (offset >= run_bytes) {
      offset = 0;
      run += streams * static_cast<std::uintptr_t>(stride);
    }
  }
};

/// Fetches nothing.
inline constexpr Lookahead no_lookahead{0, 0, 0, 0, 1, ~std::size_t{0} / 2, Cache::second};

/// Fetches `part` while a kernel takes `values` values.
MXQ_NOINLINE inline Lookahead lookahead_of(const Grid& part, std::size_t values, Cache cache) noexcept {
  const Grid runs = part.is_column_major() ? part.transposed() : part;
  if (runs.empty() || !runs.has_runs()) return no_lookahead;
  const auto first = reinterpret_cast<std::uintptr_t>(runs.data);
  std::size_t run_bytes = runs.cols * runs.item;
  std::size_t groups = 1;
  std::ptrdiff_t stride = runs.row_stride;
  if (runs.is_dense()) {
    run_bytes = round_up(first % cache_line + runs.rows * run_bytes, Lookahead::turn_bytes) / Lookahead::streams;
    stride = as_signed(run_bytes);
  } else {
    if ((first | absolute(stride)) % cache_line != 0) run_bytes += cache_line - 1;  // A run ends in one more line.
    groups = ceil_div(runs.rows, Lookahead::streams);
  }
  const std::size_t turns = groups * ceil_div(run_bytes, cache_line);
  return {first, run_bytes, stride, 0, as_signed(larger<std::size_t>(values / turns, 1)), 0, cache};
}

/// Fetches `part`, whose rows are runs, at once.
MXQ_NOINLINE inline void fetch_now(const Grid& part) noexcept {
  const std::size_t runs = part.is_dense() ? 1 : part.rows;
  const std::size_t size = (part.is_dense() ? part.rows : 1) * part.cols * part.item;
  for (std::size_t run = 0; run < runs; ++run) {
    const auto first = reinterpret_cast<std::uintptr_t>(part.at(run, 0));
    for (std::uintptr_t line = first - first % cache_line; line < first + size; line += cache_line) prefetch(line);
  }
}

/// The next tile in both of its forms.
struct NextTile {
  Lookahead values, codes;

  MXQ_INLINE void fetch(std::size_t count) noexcept {
    values.fetch(count);
    codes.fetch(count);
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
