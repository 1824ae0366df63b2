// Converting the scales of a warp's 16 weight rows to the 16-bit multipliers that turn decoded codes into weights.
//
// Each lane converts the scales that it has loaded, and writes them to a table in shared memory. The four lanes that
// decode that row then read the table.
//
// If any scale of a load is NaN, or too large or too small for one multiplier, every multiplier is split into two
// factors, which take a second table.
#pragma once

#include <cstddef>
#include <cstdint>

#include "decode.cuh"
#include "scale_loader.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// How many multiplications turn a decoded pair into weights.
enum class ScaleMode {
  constant,  ///< One, by a constant. The epilogue applies the scales.
  once,
  twice,
};

template <class F, class T>
class ScaleTable {
  using E = typename F::element_type;
  static constexpr int row_words = tile_k / entry_cols<F> / 2;  ///< Of one K tile.
  static constexpr unsigned row_bytes = 4 * row_words;
  static constexpr unsigned table_bytes = k_tiles_per_load * warpgroup_tile_rows * row_bytes;
  using Scales = typename ScaleLoader<F>::Scales;

 public:
  static constexpr unsigned bytes = 2 * table_bytes;
  static constexpr unsigned k_tile_stride = warpgroup_tile_rows * row_bytes;

  /// Converts the loader's scales into its table. All warps of `warpgroup` return the same mode, since they must issue
  /// the same wgmma instructions.
  __device__ __forceinline__ static ScaleMode publish(const ScaleLoader<F>& loader, NamedBarrier warpgroup) {
    const Scales loaded = loader.read();
    const std::uint32_t place =
        loader.table() + loader.thread() % 2 * lane_k_tiles * k_tile_stride + loader.thread() / 2 * row_bytes;
    const auto store = [&](unsigned offset, auto word_at) {
#pragma unroll
      for (int k_tile = 0; k_tile < lane_k_tiles; ++k_tile) {
        Words<row_words> row;
#pragma unroll
        for (int i = 0; i < row_words; ++i) row.at[i] = word_at(k_tile * row_words + i);
        store_shared(place + offset + k_tile * k_tile_stride, row);
      }
    };
    std::uint32_t needs_two = 0;
    __syncwarp();
    store(0, [&](int index) { return convert(loaded, index, needs_two); });
    // The vote tells the compiler that this is warp-uniform.
    const bool needs_one = __all_sync(full_mask, warpgroup.all(needs_two == 0));
    if (!needs_one) {
      const auto split = [&](int entry) { return gpu::multipliers_for<F, T>(loaded.at(entry)); };
      store(0, [&](int index) { return join(split(2 * index).second, split(2 * index + 1).second); });
      store(table_bytes, [&](int index) { return join(split(2 * index).first, split(2 * index + 1).first); });
    }
    __syncwarp();
    return needs_one ? ScaleMode::once : ScaleMode::twice;
  }

  /// The address of the table entries of the first of a lane's two rows. A warp's part of the table has its even rows
  /// first, which avoids bank conflicts.
  __device__ static std::uint32_t entries(const ScaleLoader<F>& loader) {
    return loader.table() + (loader.thread() / warp_size * 16 + loader.thread() / 4 % 8) * row_bytes;
  }

  /// Four entries of each of a lane's two rows.
  template <ScaleMode Mode>
  class Entries {
   public:
    __device__ __forceinline__ void read(std::uint32_t address) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (Mode != ScaleMode::constant) last_[r] = load_shared<2>(address + 8 * r * row_bytes);
        if (Mode == ScaleMode::twice) first_[r] = load_shared<2>(address + 8 * r * row_bytes + table_bytes);
      }
    }

    /// Turns a decoded `pair` of row `r` into weights.
    [[nodiscard]] __device__ __forceinline__ std::uint32_t scale(std::uint32_t pair, int r, int entry) const {
      if constexpr (Mode == ScaleMode::constant) {
        return gpu::multiply_pairs<T>(pair, gpu::power_pair<T>(rebias<E, T>));
      } else {
        if (Mode == ScaleMode::twice) pair = gpu::multiply_by_half<T>(pair, first_[r].at[entry / 2], entry % 2);
        return gpu::multiply_by_half<T>(pair, last_[r].at[entry / 2], entry % 2);
      }
    }

   private:
    Words<2> first_[2], last_[2];
  };

 private:
  __device__ static std::uint32_t join(std::uint32_t low, std::uint32_t high) { return __byte_perm(low, high, 0x5410); }

  /// Returns the multipliers of entries 2 * index and 2 * index + 1. They are invalid if this sets any bit of
  /// `needs_two`.
  __device__ __forceinline__ static std::uint32_t convert(const Scales& loaded, int index, std::uint32_t& needs_two) {
    if constexpr (multiplier_headroom<F, T> != 0 || std::is_same_v<PolicyOf<F>, E8M0Scales>) {
      const std::uint32_t both = __byte_perm(loaded.raw[index / 2], 0, index % 2 == 0 ? 0x4140 : 0x4342);
      if constexpr (multiplier_headroom<F, T> != 0) {
        needs_two |= (both | (both + each_half)) & 0x80 * each_half;  // Negative or NaN.
        return gpu::e4m3_multipliers<F, T>(both);
      } else {
        constexpr int to_field = rebias<E, T> + T::bias - E8M0::bias;
        constexpr std::uint32_t lowest = larger(1 - to_field, 0);
        constexpr std::uint32_t highest = smaller(2 * T::bias - to_field, 254);
        needs_two |=
            (~(both + (0x100 - lowest) * each_half) | (both + (0xFF - highest) * each_half)) & 0x100 * each_half;
        return (both + static_cast<std::uint32_t>(to_field) * each_half) << T::mantissa_bits;
      }
    } else {
      const Multiplier even = gpu::multiplier_for<F, T>(loaded.at(2 * index));
      const Multiplier odd = gpu::multiplier_for<F, T>(loaded.at(2 * index + 1));
      needs_two |= even.exists && odd.exists ? 0 : 1;
      return join(even.pair, odd.pair);
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
