// Software prefetching that is spread evenly over a kernel's work.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../base/buffer.hpp"
#include "../../base/config.hpp"
#include "../../base/cpu_features.hpp"
#include "../../core/raw_matrix.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Prefetches the memory that is needed next, `Streams` cache lines at a time, while a kernel computes. The memory is
/// treated as rows of bytes. A core reads several rows at once much faster than one after another, so each round takes
/// one line from each of `Streams` rows. On Intel, dense memory is split into that many rows too. AMD's cores read it
/// fastest in address order, so elsewhere a round then takes consecutive lines.
template <std::size_t Streams>
struct alignas(pair_alignment) BasicPrefetcher {
  std::uintptr_t line = 0, row_end = 0;  ///< The first address of the next round, and the end of its row.
  std::size_t row_bytes = 0;
  std::ptrdiff_t stride = 0;    ///< Between the lines of one round.
  std::size_t round_bytes = 0;  ///< From one round to the next.
  std::ptrdiff_t row_step = 0;  ///< From the row of `line` to the row after the current rounds.
  std::ptrdiff_t values_per_round = 1;
  std::ptrdiff_t credit = ~std::size_t{0} / 2;  ///< The values that the kernel may process before the next round.
  Cache cache = Cache::second;

  /// Plans to prefetch `part` while a kernel processes `values` values.
  MXQ_NOINLINE static BasicPrefetcher of(const RawMatrix& part, std::size_t values, Cache cache) noexcept {
    const RawMatrix matrix = part.is_column_major() ? part.transposed() : part;
    if (matrix.empty() || !matrix.is_row_contiguous()) return {};
    const auto first = reinterpret_cast<std::uintptr_t>(matrix.data);
    const bool is_dense = matrix.is_dense();
    const std::size_t rows = is_dense ? 1 : matrix.rows;
    // An unaligned row can touch one more line.
    const std::size_t excess =
        is_dense || absolute(matrix.row_stride) % cache_line == 0 ? first % cache_line : cache_line - 1;
    std::size_t size = (is_dense ? matrix.rows : 1) * matrix.cols * matrix.element_size + excess;
    if (is_dense && cache == Cache::first && !cpu_features().is_intel)
      return in_order(matrix.data, size, values, cache);
    if (is_dense) size = round_up(size, Streams * cache_line) / Streams;
    const std::ptrdiff_t apart = is_dense ? as_signed(size) : matrix.row_stride;
    const std::size_t rounds = ceil_div(rows, Streams) * ceil_div(size, cache_line);
    return {first,
            first + size,
            size,
            apart,
            cache_line,
            apart * as_signed(Streams),
            as_signed(larger<std::size_t>(values / rounds, 1)),
            0,
            cache};
  }

  /// Plans to prefetch `size` bytes in the order of their addresses, so that the kernel may follow close behind.
  static BasicPrefetcher in_order(const void* data, std::size_t size, std::size_t values,
                                  Cache cache = Cache::first) noexcept {
    constexpr std::size_t round_size = Streams * cache_line;
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    const std::size_t rounds = ceil_div(size, round_size);
    return {first,
            first + size,
            size,
            cache_line,
            round_size,
            as_signed(rounds * round_size),
            as_signed(larger<std::size_t>((values + rounds / 2) / rounds, 1)),
            0,
            cache};
  }

  /// The kernel calls this for every `values` values that it processes. It issues the prefetches that are due.
  MXQ_INLINE void fetch(std::size_t values) noexcept { fetch_to(cache, values); }

  /// As fetch, without the branch on the cache level, for kernels that always prefetch into L2.
  MXQ_INLINE void fetch_far(std::size_t values) noexcept { fetch_to(Cache::second, values); }

 private:
  MXQ_INLINE void fetch_to(Cache level, std::size_t values) noexcept {
    const auto step = static_cast<std::uintptr_t>(stride);
    for (credit -= as_signed(values); credit < 0; credit += values_per_round) {
      MXQ_UNROLL
      for (std::size_t i = 0; i != Streams; ++i) prefetch(line + i * step, level);
      line += round_bytes;
      if (line >= row_end) [[unlikely]] {
        row_end += static_cast<std::uintptr_t>(row_step);
        line = row_end - row_bytes;
      }
    }
  }
};

/// A tile of floats covers four pages, and a row tile of GEMM weights at least eight.
using Prefetcher = BasicPrefetcher<4>;
using WeightPrefetcher = BasicPrefetcher<8>;

inline constexpr Prefetcher no_prefetch{};

/// Prefetches the line `offset` bytes from `base` into the L1 cache. The address need not be valid.
MXQ_INLINE void prefetch_at(const std::uint8_t* base, std::ptrdiff_t offset) noexcept {
  prefetch(reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset), Cache::first);
}

/// Prefetches all of `part` immediately. Its rows must be contiguous.
MXQ_NOINLINE inline void prefetch_now(const RawMatrix& part) noexcept {
  const std::size_t segments = part.is_dense() ? 1 : part.rows;
  const std::size_t size = (part.is_dense() ? part.rows : 1) * part.cols * part.element_size;
  for (std::size_t segment = 0; segment < segments; ++segment) {
    const auto first = reinterpret_cast<std::uintptr_t>(part.at(segment, 0));
    for (std::uintptr_t line = first - first % cache_line; line < first + size; line += cache_line) prefetch(line);
  }
}

/// Prefetches both the values and the codes of the next tile.
struct TilePrefetcher {
  Prefetcher values, codes;

  MXQ_INLINE void fetch(std::size_t count) noexcept {
    values.fetch(count);
    codes.fetch(count);
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
