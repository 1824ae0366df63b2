// GPTQ (Frantar et al., 2022) on a tile of up to 96 rows, followed by coordinate descent.
//
// W are the weights, Q their quantized values, E = W - Q the errors, and H the damped Hessian, with the columns
// permuted as hessian_factors.hpp describes. A row's errors e cost the loss e^T H e. The paper's Algorithm 1 is:
//
//     C = the upper Cholesky factor of inverse(H)
//     for each column j, first to last:
//       Q[:, j] = quant(W[:, j])
//       W[:, j:] -= (W[:, j] - Q[:, j]) / C[j][j] * C[j, j:]
//
// This file gets the same Q without inverting H or changing W. It goes from the last column to the first, and uses the
// factorization H = (I + U)^T D (I + U), where D is diagonal and U is strictly upper triangular:
//
//     for each column j, last to first:
//       feedback = the sum over i > j of U[j][i] * E[:, i]
//       Q[:, j] = quant(W[:, j] + feedback)
//       E[:, j] = W[:, j] - Q[:, j]
//
// Example: H = [1 0.8; 0.8 2], so U[0][1] = 0.8, and the row (0.4, 1.4) is rounded to integers. Column 1 becomes 1,
// with an error of 0.4. The target of column 0 is then 0.4 + 0.8 * 0.4 = 0.72, which becomes 1. The loss is 0.296.
// Rounding to nearest gives (0, 1), and a loss of 0.736.
//
// As in the paper's lazy batch updates, nearly all of the work is GEMMs. The feedback arrives in three steps:
//
//     1. from finished blocks of B = 96 columns, in one GEMM for each pair of blocks      sum_feedback
//     2. from finished groups of 16 columns in this block, in one GEMM for each group     round_block
//     3. from finished columns in this group, one by one                                  cpu/kernels/gptq.inl
//
// A refinement pass, which the paper does not have, rounds each column again to its best value given all other columns.
// It is the same loop with H[j][i] / H[j][j] in place of U[j][i], summed over all i except j.
//
// GPTQ is greedy, and works on the damped Hessian, so it can lose to rounding to nearest. Both losses are therefore
// computed with the undamped Hessian, and each row keeps the better result.
//
// Arrays are stored column by column, so that a vector holds one column of several rows. In this folder a block is B
// columns or B x B floats, and the values that share a scale are a scale block.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "gptq_output.hpp"
#include "hessian_factors.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Consecutive rows of the weights as floats. Quantizing replaces W by Q in place.
struct GptqRowTile {
  float* values;  ///< Column-major, with space for gptq_block_size rows in each column.
  std::size_t pitch;
  std::size_t first_row, rows;
};

/// Quantizes row tiles one after the other. It holds the scratch of one thread.
class RowTileQuantizer {
 public:
  /// The matrix must already hold scales. They are replaced if the format chooses_scales_while_rounding.
  RowTileQuantizer(const HessianFactors& hessian, const GptqOutput& output, Isa isa)
      : hessian_(hessian),
        format_(output.format),
        matrix_(output.matrix),
        nearest_(output.nearest),
        kernels_(isa),
        errors_(hessian.cholesky.side_blocks()),
        cached_feedback_(hessian.cholesky.side_blocks()),
        multipliers_(ceil_div(matrix_.scales.raw.cols, gptq_block_size)),
        factors_(ceil_div(matrix_.scales.raw.cols, gptq_block_size)) {
    for (std::size_t code = 0; hessian.keeps_groups && code < std::size(by_code_); ++code) {
      const auto scale = static_cast<std::uint8_t>(code);
      by_code_[code] = format_.factors(&scale, matrix_.global_scales.at(0));
    }
  }

  void quantize(const GptqRowTile& tile, std::size_t refinements) noexcept {
    tile_ = tile;
    for (std::size_t row = 0; row < tile.rows; ++row) units_[row] = 1 / global_scale(row);
    load_scales(nearest_);
    round_to_nearest();
    const RowLosses of_nearest = losses();

    errors_.clear();
    load_scales(matrix_.scales);
    gptq_pass();
    for (std::size_t pass = 0; pass < refinements; ++pass) refinement_pass(pass);
    const RowLosses of_gptq = losses();
    for (std::size_t row = 0; row < tile.rows; ++row) {
      if (of_nearest[row] < of_gptq[row]) fall_back_to_nearest(row);
    }
    // Q = W - E, in the original column order. A zero takes the sign of its weight.
    for (std::size_t position = 0; position < hessian_.permutation.size(); ++position) {
      if (hessian_.permutation[position] == no_column) continue;
      float* const values = column(hessian_.permutation[position]);
      for (std::size_t row = 0; row < tile.rows; ++row) {
        const float value = values[row] - errors_.row(position)[row];
        values[row] = magnitude_bits(value) == 0 ? float_of(bits_of(values[row]) & sign_bit) : value;
      }
    }
  }

 private:
  using RowLosses = std::array<double, gptq_block_size>;

  [[nodiscard]] float* column(std::size_t col) const noexcept { return tile_.values + col * tile_.pitch; }

  [[nodiscard]] std::size_t scale_row(std::size_t row) const noexcept {
    return (tile_.first_row + row) / matrix_.format.block_rows;
  }

  [[nodiscard]] std::uint8_t* scale_at(std::size_t row, std::size_t scale_block) const noexcept {
    return matrix_.scales.at(scale_row(row), scale_block);
  }

  [[nodiscard]] float global_scale(std::size_t row) const noexcept {
    return matrix_.global_scales.at(tile_.first_row + row);
  }

  [[nodiscard]] GptqFormat::Factors factors_of(std::size_t row, std::uint8_t scale) const noexcept {
    return matrix_.global_scales.is_uniform() ? by_code_[scale] : format_.factors(&scale, global_scale(row));
  }

  void set_factors(std::size_t row, std::size_t scale_block, GptqFormat::Factors factors) const noexcept {
    multipliers_.row(scale_block)[row] = factors.multiplier;
    factors_.row(scale_block)[row] = factors.factor;
  }

  /// Turns the tile's scales into factors. The weights of a scale block with a NaN scale, and of the rows that pad the
  /// tile, are set to zero so that they feed back no error.
  template <class Scales>
  void load_scales(const Scales& scales) const noexcept {
    const std::size_t length = smaller(matrix_.format.block_cols, matrix_.cols);
    for (std::size_t scale_block = 0; scale_block < matrix_.scales.raw.cols; ++scale_block) {
      for (std::size_t row = 0; row < kernels_.padded(tile_.rows); ++row) {
        const auto factors = row < tile_.rows
                                 ? format_.factors(scales.at(scale_row(row), scale_block), global_scale(row))
                                 : GptqFormat::Factors{};
        set_factors(row, scale_block, factors);
        if (bits_of(factors.multiplier) != 0) continue;
        for (std::size_t col = scale_block * length; col < smaller((scale_block + 1) * length, matrix_.cols); ++col) {
          column(col)[row] = 0;
        }
      }
    }
  }

  /// Sets the errors by rounding every group without feedback.
  void round_to_nearest() noexcept {
    errors_.clear();
    feedback_.clear();
    for (std::size_t position = 0; position < hessian_.permutation.size(); position += gptq_group_size) {
      GroupRounding group = group_at(position, hessian_.cholesky);
      group.coefficients = feedback_[0];  // Zeros.
      kernels_.round_group(group);
    }
  }

  /// Returns e^T H e for each row, without the damping. H is symmetric, so each pair of blocks is visited once.
  [[nodiscard]] RowLosses losses() const noexcept {
    RowLosses sums = {};
    const std::size_t side_blocks = hessian_.descent.side_blocks();
    for (std::size_t current = 0; current < side_blocks; ++current) {
      float* const feedback = feedback_[0];
      sum_feedback(hessian_.descent, current, current + 1, side_blocks, feedback);
      for (std::size_t i = 0; i < gptq_block_floats; ++i) feedback[i] *= 2;
      kernels_.add_gemm(hessian_.descent.block(current, current), errors_[current], feedback, {.cols = tile_.rows});
      for (std::size_t col = 0; col < gptq_block_size; ++col) {
        const auto [given, damped] = hessian_.energies[current * gptq_block_size + col];
        const float* const errors = errors_.row(current * gptq_block_size + col);
        for (std::size_t row = 0; row < tile_.rows; ++row)
          sums[row] += errors[row] * (given * errors[row] + damped * feedback[col * gptq_block_size + row]);
      }
    }
    return sums;
  }

  /// With no errors the row keeps its weights, which encoding then rounds to nearest. Only a format with a scale search
  /// has changed its scales, and they take one byte each.
  void fall_back_to_nearest(std::size_t row) const noexcept {
    for (std::size_t position = 0; position < hessian_.permutation.size(); ++position) errors_.row(position)[row] = 0;
    for (std::size_t block = 0; matrix_.format.takes_scale_search() && block < matrix_.scales.raw.cols; ++block)
      *scale_at(row, block) = *nearest_.at(scale_row(row), block);
  }

  void gptq_pass() noexcept {
    const std::size_t side_blocks = hessian_.cholesky.side_blocks();
    for (std::size_t current = side_blocks; current-- != 0;) {
      sum_feedback(hessian_.cholesky, current, current + 1, side_blocks, feedback_[0]);
      round_block(hessian_.cholesky, current);
    }
  }

  /// Successive passes go through the blocks in opposite directions. The blocks ahead of the current block have then
  /// not changed since the previous pass had them behind it. Their feedback is cached, which saves half of the GEMMs.
  void refinement_pass(std::size_t pass) noexcept {
    const BlockMatrix& coefficients = hessian_.descent;
    const std::size_t side_blocks = coefficients.side_blocks();
    const bool descends = pass % 2 == 0;
    for (std::size_t step = 0; step < side_blocks; ++step) {
      const std::size_t current = descends ? side_blocks - 1 - step : step;
      float* const cached = cached_feedback_[current];
      if (pass == 0) sum_feedback(coefficients, current, 0, current, cached);
      sum_feedback(coefficients, current, current, current + 1, feedback_[0]);
      add_feedback(cached);
      sum_feedback(coefficients, current, descends ? current + 1 : 0, descends ? side_blocks : current, cached);
      add_feedback(cached);
      round_block(coefficients, current);
    }
  }

  /// Sets `sums` to the feedback from the errors in the blocks [first, last) to the columns of block `current`.
  void sum_feedback(const BlockMatrix& coefficients, std::size_t current, std::size_t first, std::size_t last,
                    float* sums) const noexcept {
    std::fill_n(sums, gptq_block_floats, 0.0F);
    for (std::size_t source = first; source < last; ++source) {
      const float* const block = coefficients.block(current, source);
      kernels_.add_gemm(block, errors_[source], sums, {.cols = tile_.rows}, block + gptq_block_floats);
    }
  }

  void add_feedback(const float* more) const noexcept {
    float* const feedback = feedback_[0];
    for (std::size_t i = 0; i < gptq_block_floats; ++i) feedback[i] += more[i];
  }

  /// Rounds the groups of a block, given its feedback_, and feeds the changed errors of each group to the groups before
  /// it.
  void round_block(const BlockMatrix& coefficients, std::size_t current) noexcept {
    const bool chooses_scales = hessian_.keeps_groups && &coefficients == &hessian_.cholesky;
    for (std::size_t end = gptq_block_size; end != 0; end -= gptq_group_size) {
      const std::size_t first = end - gptq_group_size;
      const std::size_t position = current * gptq_block_size + first;
      const std::size_t first_to_round = hessian_.permutation[position + gptq_group_size - 1];
      if (first_to_round == no_column) return;  // The rest of the block is padding.
      const GroupRounding group = group_at(position, coefficients);
      if (chooses_scales) choose_scales(group, first_to_round / gptq_group_size);
      kernels_.round_group(group);
      kernels_.add_gemm(coefficients.block(current, current) + first, changes_, feedback_[0],
                        {first, gptq_group_size, tile_.rows});
    }
  }

  [[nodiscard]] GroupRounding group_at(std::size_t position, const BlockMatrix& coefficients) noexcept {
    static constexpr float zeros[gptq_block_size] = {};
    GroupRounding group{.columns = {},
                        .rows = kernels_.padded(tile_.rows),
                        .steps = format_.space.steps,
                        .feedback = feedback_.row(position % gptq_block_size),
                        .coefficients = &coefficients(position, position),
                        .errors = errors_.row(position),
                        .changes = changes_,
                        .losses = nullptr,
                        .loss_weights = &hessian_.loss_weights[position],
                        .units = units_};
    for (std::size_t i = 0; i < gptq_group_size; ++i) {
      const std::size_t col = hessian_.permutation[position + i];
      const std::size_t scale_block = col / matrix_.format.block_cols;
      group.columns[i] = col == no_column
                             ? ScaledColumn{zeros, zeros, zeros}
                             : ScaledColumn{column(col), multipliers_.row(scale_block), factors_.row(scale_block)};
    }
    return group;
  }

  /// Chooses each row's scale for a group that is one scale block. The candidates lie around the plain scale of the
  /// group's targets. The group is rounded on trial under each candidate, and the candidate with the least loss is
  /// stored.
  void choose_scales(GroupRounding trial, std::size_t scale_block) noexcept {
    std::uint32_t maxima[gptq_block_size] = {};
    for (std::size_t i = 0; i < gptq_group_size; ++i) {
      for (std::size_t row = 0; row < tile_.rows; ++row) {
        const float target = trial.columns[i].weights[row] + trial.feedback[i * gptq_block_size + row];
        maxima[row] = larger(maxima[row], magnitude_bits(target));
      }
    }
    std::uint8_t plain[gptq_block_size];
    float least_loss[gptq_block_size];
    for (std::size_t row = 0; row < tile_.rows; ++row) {
      const bool has_nan_scale = bits_of(multipliers_.row(scale_block)[row]) == 0;
      plain[row] = format_.plain_scale(float_of(maxima[row]), global_scale(row));
      least_loss[row] = has_nan_scale ? 0.0F : float_of(infinity_bits);
    }
    for (std::size_t index = 0; index < format_.space.count; ++index) {
      float losses[gptq_block_size] = {};
      trial.losses = losses;
      for (std::size_t row = 0; row < tile_.rows; ++row) {
        set_factors(row, scale_block, factors_of(row, format_.space.candidate(plain[row], index)));
      }
      kernels_.round_group(trial);
      for (std::size_t row = 0; row < tile_.rows; ++row) {
        if (plain[row] > format_.space.highest || bits_of(multipliers_.row(scale_block)[row]) == 0 ||
            !is_less_error(losses[row], least_loss[row]))
          continue;
        least_loss[row] = losses[row];
        *scale_at(row, scale_block) = format_.space.candidate(plain[row], index);
      }
    }
    for (std::size_t row = 0; row < tile_.rows; ++row)
      set_factors(row, scale_block, factors_of(row, *scale_at(row, scale_block)));
  }

  const HessianFactors& hessian_;
  const GptqFormat& format_;
  const RawQuantized& matrix_;
  const NearestScales& nearest_;
  BlockKernels kernels_;
  GptqRowTile tile_ = {};
  BlockArray errors_, cached_feedback_;  ///< One row for each permuted column.
  BlockArray multipliers_, factors_;     ///< One row for each scale block.
  BlockArray feedback_{1};               ///< For the columns of the current block.
  alignas(cache_line) float changes_[gptq_group_size * gptq_block_size] = {};
  alignas(
      cache_line) float units_[gptq_block_size] = {};  ///< For each row, what keeps its losses within float's range.
  GptqFormat::Factors by_code_[256] = {};  ///< The factors of every scale byte, if all rows have the same global scale.
};

}  // namespace mxq::detail::inline MXQ_ABI
