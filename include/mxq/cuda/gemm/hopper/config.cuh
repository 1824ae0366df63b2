// The tile shape of the wgmma kernel, and the layout of its shared memory.
//
// A CTA computes output tiles of `tile_m` tokens by `warpgroups` * 64 weight rows. It is warp-specialized: one producer
// thread copies K tiles of 128 columns by TMA into a circular buffer of `stages` stages, and each consumer warpgroup
// multiplies 64 weight rows. Shared memory holds:
//
//   | mbarriers | stage 0 | stage 1 | ... | scratch of warpgroup 0 | scratch of warpgroup 1 | ... |
//
//   stage:    | tokens, in one box (FP8) or two (16 bits) | codes of warpgroup 0 | codes of warpgroup 1 | ... |
//   scratch:  | the scales that are being loaded | a table of what the main loop needs from the scales |
//
// With `split_k` above 1, a cluster of that many CTAs computes one output tile, and each CTA takes a part of K.
#pragma once

#include <cstddef>

#include "../cost_model.hpp"
#include "../warpgroup_epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

inline constexpr unsigned tile_k = 128;
/// The width of a TMA box of tokens, which is the most that TMA can swizzle.
inline constexpr unsigned box_bytes = 128;
inline constexpr unsigned tile_m_choices[] = {16, 32, 64, 128, 192, 256};
inline constexpr unsigned min_wide_tile_m = 128;
inline constexpr unsigned max_tile_m = 256;
inline constexpr unsigned max_stages = 16;
inline constexpr unsigned max_split_k = 8;

/// TMA's swizzle depends on the address, so stages start at a multiple of its period. The mbarriers take the first
/// period.
inline constexpr unsigned stage_alignment = 1024;

/// The ids of the named barriers: one for each consumer warpgroup, and one for all consumers.
inline constexpr unsigned first_warpgroup_barrier = 2;
inline constexpr unsigned consumers_barrier = 15;

/// What a warp sends at a time in the split-K reduction.
inline constexpr unsigned reduction_unit_bytes = warp_size * sizeof(RoundAccumulators);

/// For wide tiles the producer is a whole warpgroup. It gives most of its registers to the consumers (setmaxnreg), and
/// its other three warps store the outputs.
MXQ_DEVICE constexpr bool is_wide(unsigned tile_m) { return tile_m >= min_wide_tile_m; }
inline constexpr unsigned store_warps = warpgroup_size / warp_size - 1;

/// Whether a kernel is compiled for this tile. Only FP8 gains enough from 192 tokens, and with wide tiles, promoting
/// after each block is slower than the 16-bit tensor cores.
constexpr bool has_tile_m(const OperandTraits& traits, unsigned tile_m) {
  if (traits.promotions > 1) return !is_wide(tile_m);
  return tile_m != 192 || traits.activation_size == 1;
}

/// How the 512 registers that an SM has for each thread of a warpgroup are shared.
struct RegisterBudget {
  unsigned warpgroups;          ///< The most consumer warpgroups of a CTA.
  unsigned producer, consumer;  ///< The registers of each thread, if the tile is wide.

  /// The kernel's launch bound. Its registers allow this many threads on an SM, whether in one CTA or in several.
  [[nodiscard]] MXQ_DEVICE constexpr unsigned threads() const { return (warpgroups + 1) * warpgroup_size; }
};

/// FP8 activations need a second set of accumulators.
MXQ_DEVICE constexpr RegisterBudget register_budget(unsigned tile_m, unsigned activation_size) {
  if (tile_m > 128) return activation_size == 1 ? RegisterBudget{2, 24, 240} : RegisterBudget{2, 40, 232};
  return tile_m >= 64 && activation_size == 1 ? RegisterBudget{3, 32, 160} : RegisterBudget{4, 32, 112};
}

/// The bytes per row of codes in a stage. TMA cannot swizzle FP6's 96 bytes, so it copies 16 more, which also avoids
/// bank conflicts.
MXQ_DEVICE constexpr unsigned code_pitch(unsigned code_bits) { return code_bits == 6 ? 112 : tile_k * code_bits / 8; }

/// The offset of the first 16 bytes of a row among the codes of a stage. Unless the codes are FP6, byte b of the row is
/// at that offset XOR b: TMA's swizzle XORs the index of each 16-byte vector with the index of its 128-byte line.
MXQ_DEVICE constexpr unsigned code_row_offset(unsigned code_bits, unsigned row) {
  const unsigned pitch = code_pitch(code_bits);
  return row * pitch + (code_bits != 6 ? row * pitch / 128 % (pitch / 16) * 16 : 0);
}

struct KernelConfig : OperandTraits {
  unsigned tile_m, warpgroups, split_k, stages;

  [[nodiscard]] MXQ_DEVICE constexpr unsigned tile_n() const { return warpgroups * warpgroup_tile_rows; }
  [[nodiscard]] MXQ_DEVICE constexpr unsigned k_tile_bytes() const { return tile_k * code_bits / 8; }
  [[nodiscard]] MXQ_DEVICE constexpr unsigned token_bytes() const { return tile_m * tile_k * activation_size; }
  [[nodiscard]] MXQ_DEVICE constexpr unsigned stage_bytes() const {
    return token_bytes() + tile_n() * code_pitch(code_bits);
  }
  /// For FP8, the even and the odd rows of codes are separate boxes. A warp reads one row of each of its pairs at a
  /// time, and those would otherwise share their banks.
  [[nodiscard]] MXQ_DEVICE constexpr unsigned code_boxes() const { return activation_size == 1 ? 2 : 1; }
  [[nodiscard]] constexpr RegisterBudget budget() const { return register_budget(tile_m, activation_size); }
  [[nodiscard]] constexpr unsigned threads() const {
    return warpgroups * warpgroup_size + (is_wide(tile_m) ? warpgroup_size : warp_size);
  }

  /// The split-K reduction reuses the pipeline's memory, so a CTA needs the larger of the two sizes.
  [[nodiscard]] constexpr std::size_t shared_bytes() const {
    const std::size_t pipeline = std::size_t{stages} * stage_bytes() + std::size_t{warpgroups} * scratch_bytes;
    const std::size_t units = warpgroups * warpgroup_size / warp_size * tile_m / round_tokens;
    const std::size_t acc = split_k > 1 ? round_up(units, split_k) * reduction_unit_bytes : 0;
    return stage_alignment + (pipeline > acc ? pipeline : acc);
  }
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
