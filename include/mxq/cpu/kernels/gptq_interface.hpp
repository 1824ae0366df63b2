// The constants and plain structs that the GPTQ kernel shares with gptq/row_tile_quantizer.hpp, which defines the
// symbols.
#pragma once

#include <cstddef>

#include "../../format/scales/scale_search.hpp"
#include "gemm_interface.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The kernel rounds a group of this many columns in one call. A group is one scale block of NVFP4.
inline constexpr std::size_t gptq_group_size = 16;

/// GPTQ's block size B. All matrices are stored as dense B x B blocks, so no kernel meets an edge. It is the smallest
/// multiple of the group size and of both sides of the packed GEMM's micro-kernel.
inline constexpr std::size_t gptq_block_size = 96;
static_assert(gptq_block_size % gptq_group_size == 0 && gptq_block_size % micro_panel_rows == 0 &&
              gptq_block_size % max_panel_width == 0);

/// Whether each scale is chosen when GPTQ reaches its scale block, as for NVFP4. The columns of a scale block must then
/// stay together in the permutation. Power-of-two scales are too coarse to gain as much from that as they lose by the
/// restricted order.
constexpr bool chooses_scales_while_rounding(const FormatInfo& format) noexcept {
  return is_minifloat_kind(format.scale_kind) && format.block_rows == 1 && format.block_cols == gptq_group_size;
}

/// One column of a row tile. Each array has an entry for each row.
struct ScaledColumn {
  const float* weights;
  const float* multipliers;  ///< A value times its multiplier is rounded to an element.
  const float* factors;      ///< An element times its factor is the quantized value.
};

/// The arguments for rounding one group. `feedback`, `errors` and `changes` are [column of the group, row], and
/// `coefficients` is [column, column]. All four have a pitch of gptq_block_size floats.
struct GroupRounding {
  ScaledColumn columns[gptq_group_size];
  std::size_t rows;  ///< A multiple of the vector length.
  ElementSteps steps;
  const float* feedback;      ///< What the errors from before this call add to each weight's target.
  const float* coefficients;  ///< U[j][i]: the share of an error in column i that is fed back to column j.
  float* errors;              ///< E = W - Q, which the kernel updates.
  float* changes;             ///< Receives the new errors minus the old errors.
  /// If not null, the call is a trial that leaves `errors` unchanged. For each row, it adds to `losses` the sum over
  /// the columns j of loss_weights[j] * (units[row] * (target - Q))^2.
  float* losses;
  const float* loss_weights;
  const float* units;
};

}  // namespace mxq::detail::inline MXQ_ABI
