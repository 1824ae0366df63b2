// Prepares a Hessian H for GPTQ: permutes, damps and factors it. row_tile_quantizer.hpp has the algorithm that uses it.
//
// With the Cholesky factorization H = R^T R, where R is upper triangular, the loss of a row with the errors e is
//
//     e^T H e = the sum over j of D[j] * (e[j] + the sum over i > j of U[j][i] * e[i])^2
//     where D[j] = R[j][j]^2 and U[j][i] = R[j][i] / R[j][j]
//
// Term j involves only the columns from j on. So the columns are rounded from the last to the first, each to the value
// that makes its own term smallest.
//
// The columns are permuted by rising H[j][j], which GPTQ calls act-order: the columns that matter most are rounded
// first, while most other columns can still compensate for them. A position is an index in that order. Positions that
// only pad a group or a block have no column, and neither give nor receive feedback.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "cholesky.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The entry of the permutation for a position that is padding.
inline constexpr std::size_t no_column = whole_axis;

/// The median of the non-zero entries of the diagonal. A few outlier channels can make the mean hundreds of times
/// larger.
inline double median_of_live_channels(std::vector<float> diagonal) {
  std::erase(diagonal, 0.0F);
  if (diagonal.empty()) return 1;
  const auto middle = diagonal.begin() + std::ssize(diagonal) / 2;
  std::nth_element(diagonal.begin(), middle, diagonal.end());
  // The lower bound keeps the ratio of every entry to the result within the range of float.
  return larger(double{*middle}, 1e-20 * *std::max_element(middle, diagonal.end()));
}

/// Returns the column at each position. Each run of `run` columns stays together, and is placed by its largest entry.
inline std::vector<std::size_t> act_order(const std::vector<float>& diagonal, std::size_t run) {
  const std::size_t runs = ceil_div(diagonal.size(), run);
  std::vector<std::size_t> falling(diagonal.size());
  std::iota(falling.begin(), falling.end(), std::size_t{0});
  std::ranges::sort(falling, {}, [&](std::size_t col) { return std::pair(-diagonal[col], col); });
  std::vector<std::size_t> permutation(round_up(runs * run, gptq_block_size), no_column);
  std::vector<std::size_t> ends(runs, no_column);  // Where the free positions of each run end.
  std::size_t unused = permutation.size();
  for (const std::size_t col : falling) {
    std::size_t& end = ends[col / run];
    if (end == no_column) end = std::exchange(unused, unused - run);
    permutation[--end] = col;
  }
  return permutation;
}

class HessianFactors {
 public:
  /// Throws std::invalid_argument for an invalid Hessian or damping, with a message that starts with `call`.
  HessianFactors(const char* call, Values hessian, const FormatInfo& format, float damping, const Context& context)
      : cols(hessian.raw.cols), keeps_groups(chooses_scales_while_rounding(format)) {
    check_context(call, context);
    require(hessian.raw.rows == cols, call, ": the Hessian has shape ", hessian.raw.shape(), ", expected a square");
    require_readable(call, {"the Hessian", hessian.raw});
    require(bits_of(damping) < infinity_bits, call, ": damping is ", damping,
            ", expected a finite value that is not negative");
    if (hessian.raw.is_column_major()) hessian.raw = hessian.raw.transposed();
    const ExactEnvironment environment;
    // 1. Permute the columns.
    const std::vector<float> diagonal = diagonal_of(call, hessian);
    permutation = act_order(diagonal, keeps_groups ? gptq_group_size : 1);

    // 2. Damp H, and normalize it to a unit diagonal, where float is precise enough to factor it.
    const double median = median_of_live_channels(diagonal);
    std::vector<float> norms(permutation.size(), 1.0F);  // sqrt(damped H[j][j] / median).
    for (std::size_t position = 0; position < permutation.size(); ++position) {
      if (permutation[position] == no_column) continue;
      norms[position] =
          static_cast<float>(std::sqrt(diagonal[permutation[position]] / median * (1.0 + damping) + dead_damping));
    }
    descent = BlockMatrix(permutation.size() / gptq_block_size, StoredBlocks::all);
    read_correlations(call, hessian, norms, std::sqrt(median));
    require_symmetry(call, context);
    // 3. Factor it.
    cholesky = BlockMatrix(descent.side_blocks(), StoredBlocks::upper);
    require(blocked_cholesky(descent, cholesky, context), call,
            ": the Hessian is not positive semidefinite, expected the mean of x x^T");

    // 4. Undo the normalization, and divide each row by its diagonal entry.
    loss_weights.resize(permutation.size());
    importance.resize(cols);
    energies.resize(permutation.size());
    for (std::size_t position = 0; position < permutation.size(); ++position) {
      const float pivot = cholesky(position, position) * norms[position];
      loss_weights[position] = pivot * pivot;
      if (permutation[position] != no_column) {
        importance[permutation[position]] = loss_weights[position];
        energies[position] = {diagonal[permutation[position]] / median, double{norms[position]} * norms[position]};
      }
      make_coefficients(cholesky, position, norms);
      make_coefficients(descent, position, norms);
    }
  }

  /// H[j][j] before and after damping, in units of the median.
  struct Energy {
    double given = 0, damped = 0;
  };

  std::size_t cols;
  bool keeps_groups;                     ///< Whether the permutation keeps each group together.
  std::vector<std::size_t> permutation;  ///< The column at each position.
  std::vector<float> loss_weights;       ///< D, by position.
  std::vector<float> importance;         ///< D, by original column, for the scale search.
  std::vector<Energy> energies;          ///< By position.
  BlockMatrix cholesky;                  ///< U, the feedback coefficients of the GPTQ pass.
  BlockMatrix descent;                   ///< H[j][i] / H[j][j] with a zero diagonal, for the refinement passes.

 private:
  /// This fraction of the median is added to the whole diagonal. Without it, the feedback into a channel that is nearly
  /// always zero would have no bound.
  static constexpr double dead_damping = 0.01;

  static std::vector<float> diagonal_of(const char* call, const Values& hessian) {
    std::vector<float> diagonal(hessian.raw.cols);
    RawMatrix line = hessian.raw;
    line.rows = 1;
    line.col_stride += line.row_stride;
    if (!diagonal.empty()) hessian.convert(line, detail::raw_matrix_of(diagonal.data(), 1, line.cols, line.cols));
    for (std::size_t col = 0; col < diagonal.size(); ++col) {
      require(bits_of(diagonal[col]) < infinity_bits || magnitude_bits(diagonal[col]) == 0, call, ": the Hessian has ",
              diagonal[col], " at ", Shape2D{col, col}, ", expected a finite value that is not negative");
    }
    return diagonal;
  }

  /// Fills `descent` with the permuted, damped and normalized Hessian.
  void read_correlations(const char* call, const Values& hessian, const std::vector<float>& norms, double unit) {
    std::vector<float> row(cols + 1);  // The extra zero is read for no_column.
    std::vector<double> inverse_norms(permutation.size());
    for (std::size_t position = 0; position < permutation.size(); ++position)
      inverse_norms[position] = 1 / (norms[position] * unit);
    for (std::size_t position = 0; position < permutation.size(); ++position) {
      if (permutation[position] != no_column) {
        hessian.convert(hessian.raw.part({permutation[position], 0, 1, cols}),
                        detail::raw_matrix_of(row.data(), 1, cols, cols));
        const auto non_finite = std::ranges::find_if_not(row, [](float entry) { return is_finite(entry); });
        if (non_finite != row.end()) {
          require(false, call, ": the Hessian has ", *non_finite, " at ",
                  Shape2D{permutation[position], static_cast<std::size_t>(non_finite - row.begin())},
                  ", expected finite values");
        }
        for (std::size_t left = 0; left < permutation.size(); left += gptq_block_size) {
          float* const run = &descent(position, left);
          for (std::size_t i = 0; i < gptq_block_size; ++i) {
            const double entry = row[smaller(permutation[left + i], cols)];
            run[i] = flush_negligible(static_cast<float>(entry * inverse_norms[position] * inverse_norms[left + i]));
          }
        }
      }
      descent(position, position) = 1;
    }
  }

  /// The tolerance accepts rounding errors, even those of 16-bit floats, but not a missing triangle.
  void require_symmetry(const char* call, const Context& context) const {
    constexpr float tolerance = 0.02F;
    const BlockArray transposed(1);
    for (std::size_t block_row = 0; block_row < descent.side_blocks(); ++block_row) {
      for (std::size_t block_col = block_row; block_col < descent.side_blocks(); ++block_col) {
        BlockKernels(context.isa).transpose(descent.block(block_col, block_row), transposed[0]);
        const float* const block = descent.block(block_row, block_col);
        for (std::size_t i = 0; i < gptq_block_floats; ++i) {
          if (std::abs(block[i] - transposed[0][i]) <= tolerance) continue;
          require(false, call, ": the Hessian is not symmetric at ",
                  Shape2D{permutation[block_row * gptq_block_size + i / gptq_block_size],
                          permutation[block_col * gptq_block_size + i % gptq_block_size]},
                  ", expected both triangles of the mean of x x^T");
        }
      }
    }
  }

  /// Undoes the normalization of one row, divides the row by its diagonal entry, and sets that entry to zero.
  static void make_coefficients(const BlockMatrix& matrix, std::size_t position,
                                const std::vector<float>& norms) noexcept {
    const float inverse_pivot = 1 / (matrix(position, position) * norms[position]);
    for (std::size_t left = matrix.first_stored(position / gptq_block_size) * gptq_block_size; left < norms.size();
         left += gptq_block_size) {
      float* const run = &matrix(position, left);
      for (std::size_t i = 0; i < gptq_block_size; ++i) run[i] *= norms[left + i] * inverse_pivot;
    }
    matrix(position, position) = 0;
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
