// Estimates of how long the kernels would take, from which plan.hpp chooses between them.
//
// The small-M GEMM decodes the weights again for every pass of up to four activation rows. The packed GEMM decodes them
// once, but through memory, and pads the rows to a whole panel. So the first wins for few rows, the second for many,
// and in between it can pay to split the rows.
//
// Example: gemm_nt with M = 35 and large MXFP4 weights on AVX-512, where half a panel has 16 rows. The cost per weight,
// without the terms that do not grow with N * K, is:
//
//   all small-M             9 passes * 3.33 + 35 rows                   = 65
//   all packed              3 + 9 + 48 padded rows + 2                  = 62
//   32 packed, 3 small-M    (3 + 9 + 32 rows) + (3.33 + 3 rows)         = 50, which is chosen
//
// The unit of time is one multiply-add. All costs are integers, so the caller's rounding mode cannot change a choice.
#pragma once

#include <cstddef>

#include "method.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The costs that differ between gemm_nt and gemm_nn. These and the constants of CostModel are fitted to timings of
/// AVX-512 and AVX2 on Sapphire Rapids. The benchmarks `slowdowns/rows` check the fit.
struct LayoutCosts {
  std::size_t per_output;              ///< Initializing one accumulator, and writing it to the output.
  std::size_t small_m_per_weight_row;  ///< Paid in every pass.
  std::size_t packed_per_weight;       ///< Taking a decoded weight through memory, on top of decoding it.
  std::size_t packed_per_weight_row;
};

inline constexpr LayoutCosts nt_costs{
    .per_output = 50, .small_m_per_weight_row = 150, .packed_per_weight = 9, .packed_per_weight_row = 700};
inline constexpr LayoutCosts nn_costs{
    .per_output = 14, .small_m_per_weight_row = 0, .packed_per_weight = 14, .packed_per_weight_row = 0};

/// Splits the rows of one GEMM between the small-M GEMM and the packed GEMM.
class CostModel {
 public:
  CostModel(const GemmOperands& operands, const SmallMKernels& kernels) noexcept
      : kernels_(kernels),
        nt_(operands.layout == GemmLayout::nt),
        costs_(nt_ ? nt_costs : nn_costs),
        m_(operands.a.rows),
        n_(smaller(operands.output_cols(), max_block_extent)),
        k_(smaller(operands.k(), max_block_extent)),
        half_panel_(kernels.granularity.cols / 4) {}

  /// Returns how many of the last activation rows the small-M GEMM should take: all, none, or the remainder that does
  /// not fill a panel.
  [[nodiscard]] MXQ_NOINLINE std::size_t small_m_rows() const noexcept {
    std::size_t best_rows = m_;
    std::size_t best_time = small_m_time(m_);
    const std::size_t remainders[] = {0, m_ % packed_row_granule(), nt_ ? m_ % (2 * half_panel_) : 0};
    for (const std::size_t rows : remainders) {
      const std::size_t time = packed_time(m_ - rows) + small_m_time(rows);
      if (time >= best_time) continue;
      best_time = time;
      best_rows = rows;
    }
    return best_rows;
  }

 private:
  /// Reading and prescaling one activation.
  static constexpr std::size_t per_activation = 24;
  /// Beyond decoding, a pass of the small-M GEMM spends one unit of time on this many weights.
  static constexpr std::size_t small_m_weights_per_unit = 3;
  /// The packed GEMM's overhead for each index along K.
  static constexpr std::size_t packed_per_k = 200;
  /// The kernel for half a panel is less efficient than the full one, by the time of this many rows.
  static constexpr std::size_t half_panel_penalty_rows = 2;

  /// The packed GEMM pads M to a multiple of this.
  [[nodiscard]] std::size_t packed_row_granule() const noexcept { return nt_ ? half_panel_ : micro_panel_rows; }

  /// What one activation row costs in either GEMM.
  [[nodiscard]] std::size_t row_time(std::size_t n, std::size_t k) const noexcept {
    return n * k + costs_.per_output * n + per_activation * k;
  }

  [[nodiscard]] std::size_t small_m_time(std::size_t rows) const noexcept {
    const std::size_t n = nt_ ? n_ : round_up(n_, kernels_.granularity.cols);
    const std::size_t k = nt_ ? round_up(k_, kernels_.granularity.cols) : k_;
    const std::size_t pass =
        n * (kernels_.decode_cost * k + k / small_m_weights_per_unit + costs_.small_m_per_weight_row);
    return ceil_div(rows, kernels_.rows_per_pass) * pass + rows * row_time(n, k);
  }

  [[nodiscard]] std::size_t packed_time(std::size_t rows) const noexcept {
    const std::size_t n = round_up(n_, nt_ ? micro_panel_rows : 2 * half_panel_);
    const std::size_t decoding =
        n_ * ((kernels_.decode_cost + costs_.packed_per_weight) * k_ + costs_.packed_per_weight_row) +
        packed_per_k * k_;
    std::size_t padded = round_up(rows, packed_row_granule());
    if (nt_ && padded % (2 * half_panel_) != 0) padded += half_panel_penalty_rows;
    return decoding + padded * row_time(n, k_);
  }

  const SmallMKernels& kernels_;
  bool nt_;
  const LayoutCosts& costs_;
  std::size_t m_, n_, k_;
  std::size_t half_panel_;  ///< The number of floats in one vector.
};

/// Chooses the kernel of the int8 GEMM (kernels/int8_gemm.inl).
inline const Int8Kernels& cheaper_int8_kernels(const Int8KernelChoice& choice, const GemmOperands& operands) noexcept {
  const std::size_t m = operands.a.rows;
  const std::size_t k = operands.k();
  if (operands.b.stored.scales.is_interleaved) {
    // The kernel for few rows expands the weights again in every pass, on units that the dot products leave idle. AMD's
    // AVX-512 cores have the most such units. Both kernels give the same bits.
    const std::size_t most_rows = operands.isa == Isa::avx512 && !cpu_features().is_intel ? 64 : 16;
    const Int8Kernels& few = choice.for_few_rows_interleaved;
    return few.multiply != nullptr && m <= most_rows ? few : choice.for_many_rows;
  }
  // The unit of time is one column of one activation row. Preparing a weight costs as much as one such row in the
  // kernels for few rows, and otherwise as three, or as four if the weight fills a byte. But those kernels pad K, and
  // add the lanes of each output.
  constexpr std::size_t adding_lanes = 200;
  const Int8Kernels& few = m == 1 ? choice.for_one_row : choice.for_few_rows;
  if (few.multiply == nullptr || m > max_rows_per_pass) return choice.for_many_rows;
  const std::size_t transposing = operands.b.geometry().bits == 8 ? 4 : 3;
  return (round_up(k, few.group_cols) + adding_lanes) * (m + 1) <= k * (m + transposing) ? few : choice.for_many_rows;
}

}  // namespace mxq::detail::inline MXQ_ABI
