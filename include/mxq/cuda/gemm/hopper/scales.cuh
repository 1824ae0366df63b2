// Converting the scales of a warp's 16 weight rows to the 16-bit multipliers that turn decoded codes into weights.
//
// Rows of scales are too short and too irregularly aligned for TMA. So each warp loads them itself with cp.async,
// enough for 16 table entries per row at a time, and one load ahead of their use. Two lanes share a row. Each copies
// the aligned words around its eight scales, converts them, and writes them to a table in shared memory. The four lanes
// that decode that row then read the table.
//
// If any scale of a load is NaN, or too large or too small for one multiplier, every multiplier is split into two
// factors, which take a second table.
#pragma once

#include <cstddef>
#include <cstdint>

#include "decode.cuh"
#include "instructions.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// How many multiplications turn a decoded pair into weights.
enum class ScaleMode {
  constant,  ///< One, by a constant. The epilogue applies the scales.
  once,
  twice,
};

inline constexpr int lane_entries = 8;

/// The columns that one table entry covers. Longer blocks repeat their scale.
template <class F>
inline constexpr unsigned entry_cols = F::block_cols == 16 ? 16 : 32;

/// The words that a lane copies per load. Byte scales take an extra word, since they may start within a word.
template <class F>
inline constexpr unsigned scale_words = scales_whole_rows<F>  ? 0
                                        : has_float_scales<F> ? lane_entries* entry_cols<F> / F::block_cols
                                                              : lane_entries / 4 + 1;

template <class F, class T>
class ScaleTable {
  using E = typename F::element_type;
  static constexpr unsigned row_bytes = 2 * lane_entries * sizeof(T);
  static_assert(table_bytes == warpgroup_tile_rows * row_bytes);
  static constexpr unsigned words = larger(scale_words<F>, 1U);
  static constexpr unsigned scale_cols = scales_whole_rows<F> ? entry_cols<F> : static_cast<unsigned>(F::block_cols);
  static constexpr int lane_bytes = lane_entries * entry_cols<F> / scale_cols * sizeof(typename F::scale_type);

  /// NVFP4's scales reach 448, so their multipliers fit in T only if a factor of 2^headroom is applied to the
  /// accumulators instead.
  static constexpr int headroom = F::scale_kind == ScaleKind::e4m3 && E::bias == 1 && epilogue_gain<F> == 1 ? 7 : 0;

 public:
  static constexpr unsigned entries_per_k_tile = tile_k / entry_cols<F>;
  static constexpr unsigned k_tiles_per_load = 2 * lane_entries / entries_per_k_tile;
  static constexpr float accumulator_factor = 1 << headroom;

  __device__ __forceinline__ ScaleTable(const DeviceQuantized& weights, std::uint32_t scratch)
      : weights_(weights), scratch_(scratch) {}

  /// Moves to K tile `k_tile` of the warpgroup tile that starts at weight row `top`. Rows past the end repeat the last
  /// row, and columns past the end are zeros.
  __device__ __forceinline__ void seek(const std::uint8_t* scales, unsigned top, unsigned k_tile) {
    // A warp's part of the table has its even rows first, which avoids bank conflicts when the table is read.
    const unsigned within = thread() / warp_size * 16 + thread() / 2 % 8 * 2 + thread() / 16 % 2;
    const unsigned row = min(top + within, static_cast<unsigned>(weights_.elements.rows) - 1);
    const unsigned col = (k_tile * tile_k + thread() % 2 * lane_entries * entry_cols<F>) / scale_cols;
    next_ = scales + weights_.scales.offset(row / F::block_rows, col);
    bytes_left_ =
        (static_cast<int>(weights_.scales.raw.cols) - static_cast<int>(col)) * int{sizeof(typename F::scale_type)};
  }

  __device__ __forceinline__ void prefetch() const {
    if (bytes_left_ > 0) prefetch_l2(next_);
  }

  /// Starts to copy the scales of the next k_tiles_per_load K tiles.
  __device__ __forceinline__ void load() {
    const std::ptrdiff_t word_stride = weights_.scales.offset(0, has_float_scales<F> ? 1 : 4);
#pragma unroll
    for (int i = 0; i < words; ++i) {
      const int wanted = min(bytes_left_, lane_bytes) + skew() - 4 * i;
      cp_async_word(staging_address(i), next_ - skew() + i * word_stride, bytes_left_ > 0 ? min(max(wanted, 0), 4) : 0);
    }
    next_ += 2 * lane_bytes / 4 * word_stride;
    bytes_left_ -= 2 * lane_bytes;
  }

  /// Waits for load(), and converts its scales into the table. All warps of `warpgroup` return the same mode, since
  /// they must issue the same wgmma instructions.
  __device__ __forceinline__ ScaleMode publish(NamedBarrier warpgroup) {
    cp_async_wait_all();
    std::uint32_t raw[words];
#pragma unroll
    for (int i = 0; i < words; ++i) raw[i] = load_shared<1>(staging_address(i)).at[0];
    if constexpr (!has_float_scales<F>) {
#pragma unroll
      for (int i = 0; i + 1 < words; ++i) raw[i] = __funnelshift_r(raw[i], raw[i + 1], 8 * skew());
    }

    Words<lane_entries / 2> last;
    std::uint32_t needs_two = 0;
#pragma unroll
    for (int i = 0; i < lane_entries / 2; ++i) last.at[i] = convert(raw, i, needs_two);
    // The vote tells the compiler that this is warp-uniform.
    const bool needs_one = __all_sync(full_mask, warpgroup.all(needs_two == 0));
    const std::uint32_t place = scratch_ + thread() * sizeof(last);
    if (!needs_one) {
      Words<lane_entries / 2> first;
#pragma unroll
      for (int i = 0; i < lane_entries / 2; ++i) {
        const Multipliers even = gpu::multipliers_for<E, T>(factor(raw, 2 * i));
        const Multipliers odd = gpu::multipliers_for<E, T>(factor(raw, 2 * i + 1));
        first.at[i] = join(even.first, odd.first);
        last.at[i] = join(even.second, odd.second);
      }
      store_shared(place + table_bytes, first);
    }
    store_shared(place, last);
    __syncwarp();
    return needs_one ? ScaleMode::once : ScaleMode::twice;
  }

  /// The address of the table entries of the first of a lane's two rows.
  [[nodiscard]] __device__ std::uint32_t entries() const {
    return scratch_ + (thread() / warp_size * 16 + thread() / 4 % 8) * row_bytes;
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
        return gpu::multiply_pairs<T>(pair, power_pair(T::bias - E::bias));
      } else {
        if (Mode == ScaleMode::twice) pair = gpu::multiply_by_half<T>(pair, first_[r].at[entry / 2], entry % 2);
        return gpu::multiply_by_half<T>(pair, last_[r].at[entry / 2], entry % 2);
      }
    }

   private:
    Words<2> first_[2], last_[2];
  };

 private:
  __device__ static unsigned thread() { return threadIdx.x % warpgroup_size; }
  __device__ static std::uint32_t join(std::uint32_t low, std::uint32_t high) { return __byte_perm(low, high, 0x5410); }

  __device__ static constexpr std::uint32_t power_pair(int exponent) {
    return static_cast<std::uint32_t>((exponent + T::bias) << T::mantissa_bits) * each_half;
  }

  [[nodiscard]] __device__ std::uint32_t staging_address(int word) const {
    return scratch_ + 2 * table_bytes + 4 * (word * warpgroup_size + thread());
  }

  [[nodiscard]] __device__ int skew() const {
    return has_float_scales<F> ? 0 : static_cast<int>(reinterpret_cast<std::uintptr_t>(next_) % 4);
  }

  __device__ __forceinline__ static LoadedScale<F> scale_at(const std::uint32_t (&raw)[words], int entry) {
    if constexpr (has_float_scales<F>) {
      return __uint_as_float(raw[entry * entry_cols<F> / scale_cols]);
    } else {
      return raw[entry / 4] >> entry % 4 * 8 & 0xFF;
    }
  }

  __device__ __forceinline__ static float factor(const std::uint32_t (&raw)[words], int entry) {
    return exact_multiply(gpu::block_factor<F>(scale_at(raw, entry)), 1 / accumulator_factor);
  }

  /// Returns the multipliers of entries 2 * index and 2 * index + 1. They are invalid if this sets any bit of
  /// `needs_two`.
  __device__ __forceinline__ static std::uint32_t convert(const std::uint32_t (&raw)[words], int index,
                                                          std::uint32_t& needs_two) {
    constexpr int rebias = T::bias - E::bias;
    if constexpr (headroom != 0 || std::is_same_v<PolicyOf<F>, E8M0Scales>) {
      const std::uint32_t both = __byte_perm(raw[index / 2], 0, index % 2 == 0 ? 0x4140 : 0x4342);
      if constexpr (headroom != 0) {
        needs_two |= (both | (both + each_half)) & 0x80 * each_half;  // Negative or NaN.
        const std::uint32_t scales =
            gpu::multiply_pairs<T>(both << (T::mantissa_bits - E4M3::mantissa_bits), power_pair(T::bias - E4M3::bias));
        return gpu::multiply_pairs<T>(scales, power_pair(rebias - headroom));
      } else {
        constexpr int to_field = rebias + T::bias - E8M0::bias;
        constexpr std::uint32_t lowest = larger(1 - to_field, 0);
        constexpr std::uint32_t highest = smaller(2 * T::bias - to_field, 254);
        needs_two |=
            (~(both + (0x100 - lowest) * each_half) | (both + (0xFF - highest) * each_half)) & 0x100 * each_half;
        return (both + static_cast<std::uint32_t>(to_field) * each_half) << T::mantissa_bits;
      }
    } else {
      const Multiplier even = gpu::multiplier_for<F, T>(scale_at(raw, 2 * index));
      const Multiplier odd = gpu::multiplier_for<F, T>(scale_at(raw, 2 * index + 1));
      needs_two |= even.exists && odd.exists ? 0 : 1;
      return join(even.pair, odd.pair);
    }
  }

  const DeviceQuantized& weights_;
  std::uint32_t scratch_;
  const std::uint8_t* next_ = nullptr;
  int bytes_left_ = 0;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
