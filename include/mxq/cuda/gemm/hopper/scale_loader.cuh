// Loading the scales of a warp's 16 weight rows.
//
// Rows of scales are too short and too irregularly aligned for TMA. So each warp loads them itself with cp.async,
// for four K tiles at a time, and one load ahead of their use. Two lanes share a row, and each copies the aligned words
// around the scales of two K tiles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../multipliers.cuh"
#include "config.cuh"
#include "instructions.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

inline constexpr int lane_k_tiles = 2;
inline constexpr unsigned k_tiles_per_load = 2 * lane_k_tiles;

/// The columns that one table entry covers. Longer blocks repeat their scale.
template <class F>
inline constexpr unsigned entry_cols = F::block_cols == 16 ? 16 : 32;

template <class F>
class ScaleLoader {
  static constexpr unsigned scale_cols = scales_whole_rows<F> ? entry_cols<F> : static_cast<unsigned>(F::block_cols);
  static constexpr int lane_bytes = lane_k_tiles * tile_k / scale_cols * sizeof(typename F::scale_type);
  static constexpr int lane_words = lane_bytes / 4;
  static constexpr int vector_words = smaller(lane_words, 4);

 public:
  /// The words that a lane copies per load. Byte scales take an extra word, since they may start within a word.
  static constexpr int words = lane_words + (has_float_scales<F> ? 0 : 1);
  static constexpr unsigned scratch_bytes = warpgroup_size * 4 * round_up(words, vector_words);

  /// The scales of a lane's K tiles.
  struct Scales {
    std::uint32_t raw[words];

    [[nodiscard]] __device__ __forceinline__ LoadedScale<F> at(int entry) const {
      if constexpr (has_float_scales<F>) {
        return __uint_as_float(raw[entry * entry_cols<F> / scale_cols]);
      } else {
        return raw[entry / 4] >> entry % 4 * 8 & 0xFF;
      }
    }
  };

  /// `is_ragged` says that the last row of scales may end within a word.
  __device__ __forceinline__ ScaleLoader(const DeviceQuantized& weights, bool is_ragged, std::uint32_t scratch)
      : weights_(weights), is_ragged_(is_ragged), scratch_(scratch) {}

  __device__ static unsigned thread() { return threadIdx.x % warpgroup_size; }

  /// The address of the warpgroup's scratch that the loader does not use.
  [[nodiscard]] __device__ std::uint32_t table() const { return scratch_ + scratch_bytes; }

  /// Moves to K tile `k_tile` of the warpgroup tile that starts at weight row `top`. Lane 16 r + 2 g + h of a warp
  /// takes half h of the entries of the warp's row 2 g + r. Rows past the end repeat the last row, and columns past the
  /// end are zeros.
  __device__ __forceinline__ void seek(const std::uint8_t* scales, unsigned top, unsigned k_tile) {
    const unsigned within = thread() / warp_size * 16 + thread() / 2 % 8 * 2 + thread() / 16 % 2;
    const unsigned row = min(top + within, static_cast<unsigned>(weights_.elements.rows) - 1);
    const unsigned col = (k_tile + thread() % 2 * lane_k_tiles) * tile_k / scale_cols;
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
    if (bytes_left_ >= lane_bytes && word_stride == 4 &&
        reinterpret_cast<std::uintptr_t>(next_) % (4 * vector_words) == 0) {
#pragma unroll
      for (int i = 0; i < lane_words; i += vector_words)
        hopper::cp_async_vector<4 * vector_words>(place(i), next_ + 4 * i);
    } else if (bytes_left_ >= 4 * words) {
#pragma unroll
      for (int i = 0; i < words; ++i) {
        if (i < lane_words || skew() != 0) cp_async_word(place(i), next_ - skew() + i * word_stride, 4);
      }
    } else if (!has_float_scales<F> && is_ragged_) {
      load_bytes();
    } else {
#pragma unroll
      for (int i = 0; i < words; ++i) {
        const int wanted = min(bytes_left_, lane_bytes) + skew() - 4 * i;
        cp_async_word(place(i), next_ - skew() + i * word_stride, bytes_left_ > 0 ? min(max(wanted, 0), 4) : 0);
      }
    }
    next_ += 2 * lane_words * word_stride;
    bytes_left_ -= 2 * lane_bytes;
  }

  /// Waits for load(), and returns its scales.
  [[nodiscard]] __device__ __forceinline__ Scales read() const {
    cp_async_wait_all();
    Scales scales;
#pragma unroll
    for (int first = 0; first < lane_words; first += vector_words) {
      const Words<vector_words> vector = load_shared<vector_words>(place(first));
#pragma unroll
      for (int i = 0; i < vector_words; ++i) scales.raw[first + i] = vector.at[i];
    }
    if constexpr (!has_float_scales<F>) {
      scales.raw[lane_words] = load_shared<1>(place(lane_words)).at[0];
#pragma unroll
      for (int i = 0; i < lane_words; ++i)
        scales.raw[i] = __funnelshift_r(scales.raw[i], scales.raw[i + 1], 8 * skew());
    }
    return scales;
  }

  /// The bytes from the first of those scales to the end of their row. It is 0 or less past the end.
  [[nodiscard]] __device__ int bytes_to_end() const { return bytes_left_ + 2 * lane_bytes; }

 private:
  /// The scratch holds the first vector of all lanes, then their second, and so on. The extra word counts as a vector.
  [[nodiscard]] __device__ std::uint32_t place(int word) const {
    const int within = word % vector_words;
    return scratch_ + 4 * ((word - within) * warpgroup_size + thread() * vector_words + within);
  }

  [[nodiscard]] __device__ int skew() const {
    return has_float_scales<F> ? 0 : static_cast<int>(reinterpret_cast<std::uintptr_t>(next_) % 4);
  }

  /// The end of a row, without cp.async. That would read only the valid bytes of the matrix's last word, but
  /// compute-sanitizer reports the others.
  __device__ __forceinline__ void load_bytes() const {
#pragma unroll 1
    for (int i = 0; i < words; ++i) {
      std::uint32_t word = 0;
#pragma unroll
      for (int byte = 0; byte < 4; ++byte) {
        const int index = 4 * i + byte - skew();
        if (index >= 0 && index < bytes_left_) word |= std::uint32_t{next_[index]} << 8 * byte;
      }
      store_shared<1>(place(i), {word});
    }
  }

  const DeviceQuantized& weights_;
  bool is_ragged_;
  std::uint32_t scratch_;
  const std::uint8_t* next_ = nullptr;
  int bytes_left_ = 0;
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
