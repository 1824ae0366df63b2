// The epilogue of the kernels that give a warpgroup (four warps) a tile of 64 weight rows.
//
// Warp w has the 16 rows from 16 w on. Its lane 4 * g + t loads rows 2g and 2g+1 where the tensor cores expect rows g
// and g + 8. So each lane accumulates pairs of adjacent outputs, and stores them straight from its registers:
//
//                     token 8j+2t   token 8j+2t+1
//   weight row 2g       acc[4j]       acc[4j+1]
//   weight row 2g+1     acc[4j+2]     acc[4j+3]
#pragma once

#include <cstddef>
#include <cstdint>

#include "tiled_gemm.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline constexpr unsigned warpgroup_size = 4 * warp_size;
inline constexpr unsigned warpgroup_tile_rows = 64;

/// The first of a lane's two weight rows, within the warpgroup tile.
__device__ __forceinline__ unsigned lane_row() { return threadIdx.x % warpgroup_size / 4 * 2; }

/// Lane i has the `value` of token i. Calls `visit` with the two accumulators and the value of each of the calling
/// lane's tokens among those 32.
template <class T, class Visitor>
__device__ __forceinline__ void for_each_token(float* acc, T value, Visitor visit) {
#pragma unroll
  for (int i = 0; i < warp_size / 4; ++i) {
    float* const pair = acc + i / 2 * 4 + i % 2;
    visit(pair[0], pair[2], __shfl_sync(full_mask, value, threadIdx.x % 4 * 2 + i / 2 * 8 + i % 2));
  }
}

/// The epilogue stores its tokens in rounds of this many.
inline constexpr unsigned round_tokens = 16;

/// A lane's accumulators for one round.
using RoundAccumulators = Floats<round_tokens / 2>;

/// Finishes and stores a lane's two output columns, which may lie outside the matrix. All lanes of a warp must make the
/// same calls, since they exchange data.
class WarpgroupEpilogue {
 public:
  /// The warpgroup tile starts at weight row `top`.
  __device__ __forceinline__ WarpgroupEpilogue(const TiledGemm& gemm, const TokenTile& tile, unsigned top)
      : gemm_(gemm),
        lane_token_(gpu::keep_in_register(threadIdx.x % 4 * 2)),
        first_(tile.output_row),
        tokens_(tile.count) {
    const RawMatrix& output = gemm.output.raw;
    const unsigned first = top + lane_row();
    cols_ = min(static_cast<int>(output.cols) - static_cast<int>(first), 2);
    top_row_ = address(output, 0, first);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      columns_[r] = gemm.column(tile, min(first + r, static_cast<unsigned>(output.cols) - 1));
    }
  }

  /// Starts to fetch what the epilogue of a tile will read. It must come after pdl_wait().
  __device__ __forceinline__ static void prefetch(const TiledGemm& gemm, const TokenTile& tile, unsigned top) {
    const RawMatrix& output = gemm.output.raw;
    const auto last_col = static_cast<unsigned>(output.cols) - 1;
    gemm.prefetch_column(tile, min(top + lane_row(), last_col));
    if (gemm.mode == Output::overwrite) return;
      // Three addresses touch every cache line of a row of the tile.
#pragma unroll 1
    for (unsigned token = threadIdx.x % warpgroup_size; token < tile.count; token += warpgroup_size) {
      const unsigned row = gemm.output_row(tile, token).row;
#pragma unroll
      for (unsigned i = 0; i < 3; ++i)
        prefetch_l2(address(output, row, min(top + i * (warpgroup_tile_rows - 1) / 2, last_col)));
    }
  }

  [[nodiscard]] __device__ unsigned rounds() const { return (tokens_ + round_tokens - 1) / round_tokens; }

  /// Starts to fetch the old outputs of a round from the L2 cache, if they will be added.
  __device__ __forceinline__ void prefetch_round(unsigned round) const {
    const unsigned token = round * round_tokens + threadIdx.x % round_tokens;
    if (gemm_.mode == Output::accumulate && !gemm_.is_sorted() && token < tokens_ && cols_ > 0) {
      prefetch_l1(top_row_ + (first_.row + token) * gemm_.output.raw.row_stride);
    }
  }

  /// Stores every `step`th round from round `first` on. `sums(round)` returns its RoundAccumulators.
  template <class Sums>
  __device__ __forceinline__ void store_rounds(unsigned first, unsigned step, Sums sums) const {
    const auto loop = [&](auto store) {
#pragma unroll 1
      for (unsigned round = first; round < rounds(); round += step) {
        prefetch_round(round + step);
        store(round, sums(round), look_up(round / 2));
      }
    };
    if (is_simple() && gemm_.output.type != ValueType::float32) {
      return visit_type(gemm_.output.type, [&]<class T>(T /*tag*/) {
        if constexpr (sizeof(T) == 2) {
          loop([&](unsigned round, const RoundAccumulators& acc, OutputRow listed) {
            store_as<T, true>(round, acc.at, listed);
          });
        }
      });
    }
    loop([&](unsigned round, const RoundAccumulators& acc, OutputRow listed) {
      visit_type(gemm_.output.type, [&]<class T>(T /*tag*/) { store_as<T, false>(round, acc.at, listed); });
    });
  }

  template <int Count>
  __device__ __forceinline__ void store_all(const float (&acc)[Count]) const {
    constexpr int length = round_tokens / 2;
    if (is_simple()) {
      OutputRow listed[(Count / length + 1) / 2];
#pragma unroll
      for (unsigned i = 0; 2 * i < Count / length; ++i) listed[i] = look_up(i);
      return visit_type(gemm_.output.type, [&]<class T>(T /*tag*/) {
#pragma unroll
        for (unsigned round = 0; round < Count / length; ++round) {
          if (round < rounds()) store_as<T, true>(round, acc + round * length, listed[round / 2]);
        }
      });
    }
    store_any(acc);
  }

  /// The general store is long, so this loop is not unrolled. Registers cannot be indexed at run time, so each round
  /// selects its accumulators by comparisons.
  template <int Count>
  __device__ __forceinline__ void store_any(const float (&acc)[Count]) const {
    constexpr int length = round_tokens / 2;
#pragma unroll 1
    for (unsigned round = 0; round < rounds(); ++round) {
      const OutputRow listed = look_up(round / 2);
      float some[length];
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (i < length || i / length == round) some[i % length] = acc[i];
      }
      visit_type(gemm_.output.type, [&]<class T>(T /*tag*/) { store_as<T, false>(round, some, listed); });
    }
  }

  /// Turns the accumulators into the values that the output should get, or that should be added to it.
  template <int Count>
  __device__ __forceinline__ void finish_in_place(float (&acc)[Count]) const {
    if (!gemm_.has_plain_columns()) {
#pragma unroll
      for (int i = 0; i < Count; ++i) acc[i] = columns_[i / 2 % 2].finish(acc[i]);
    }
    if (gemm_.is_sorted()) {
#pragma unroll
      for (int batch = 0; batch < 2 * Count / warp_size; ++batch) {
        if (batch % 4 == 0 && batch * warp_size >= tokens_) break;
        gpu::for_each_token(acc + batch * warp_size / 2, look_up(batch).weight,
                            [](float& first, float& second, float weight) {
                              first = exact_multiply(first, weight);
                              second = exact_multiply(second, weight);
                            });
      }
    }
  }

 private:
  /// Whether the fast path applies: every lane of the warp has an aligned pair of outputs.
  [[nodiscard]] __device__ bool is_simple() const {
    return gemm_.output.access == Access::row_vectors && __all_sync(full_mask, cols_ == 2);
  }

  /// Each lane loads the output row of one sorted token. A batch of 32 serves two rounds.
  [[nodiscard]] __device__ __forceinline__ OutputRow look_up(unsigned batch) const {
    const unsigned token = batch * warp_size + threadIdx.x % warp_size;
    return gemm_.is_sorted() && token < tokens_ ? gemm_.list.output_rows[first_.row + token] : OutputRow{};
  }

  template <class T, bool IsSimple>
  __device__ __forceinline__ void store_as(unsigned round, const float* acc, OutputRow listed) const {
    constexpr int pairs = round_tokens / 4;
    constexpr ValueType type = gpu::value_type_of<T>();
    const RawMatrix& raw = gemm_.output.raw;
    const auto token = [&](int i) { return round * round_tokens + lane_token_ + i / 2 * 8 + i % 2; };
    OutputRow to[pairs];
#pragma unroll
    for (int i = 0; i < pairs; ++i) to[i] = {first_.row + token(i), first_.weight};
    if (gemm_.is_sorted()) {
#pragma unroll
      for (int i = 0; i < pairs; ++i) {
        to[i] = {__shfl_sync(full_mask, listed.row, token(i)), __shfl_sync(full_mask, listed.weight, token(i))};
      }
    }
    const auto place = [&](int i, int r) { return top_row_ + to[i].row * raw.row_stride + r * raw.col_stride; };

    float values[pairs][2];
#pragma unroll
    for (int i = 0; i < 2 * pairs; ++i) {
      const int pair = i / 4 * 2 + i % 2;
      const int r = i / 2 % 2;
      values[pair][r] = exact_multiply(columns_[r].finish(acc[i]), to[pair].weight);
      if (!IsSimple && gemm_.mode == Output::accumulate && token(pair) < tokens_ && r < cols_) {
        values[pair][r] += load_value(place(pair, r), type);
      }
    }
    if (IsSimple && gemm_.mode == Output::accumulate) {
#pragma unroll
      for (int i = 0; i < pairs; ++i) {
        using Bits = typename ValuePair<T>::Bits;
        const float2 old =
            ValuePair<T>::read(token(i) < tokens_ ? *reinterpret_cast<const Bits*>(place(i, 0)) : Bits{});
        values[i][0] += old.x;
        values[i][1] += old.y;
      }
    }
#pragma unroll
    for (int i = 0; i < pairs; ++i) {
      if constexpr (IsSimple) {
        const auto bits = ValuePair<T>::write(values[i][0], values[i][1]);
        if (token(i) < tokens_) *reinterpret_cast<typename ValuePair<T>::Bits*>(place(i, 0)) = bits;
      } else {
        if (token(i) < tokens_ && cols_ > 0) store_value(place(i, 0), type, values[i][0]);
        if (token(i) < tokens_ && cols_ > 1) store_value(place(i, 1), type, values[i][1]);
      }
    }
  }

  const TiledGemm& gemm_;
  unsigned lane_token_;
  OutputRow first_;
  unsigned tokens_;
  int cols_;               ///< How many of the lane's two columns exist; 0 or less if none does.
  std::uint8_t* top_row_;  ///< The address of the lane's first column in row 0 of the output.
  ColumnEpilogue columns_[2];
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
