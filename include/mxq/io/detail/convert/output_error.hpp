// What quantizing a matrix does to its layer's output, on the activations that calibration saw.
#pragma once

#include <cstddef>
#include <vector>

#include "statistics.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// A row w of weights gives outputs whose mean square is w^T H w, and so does a row of errors.
class OutputProbe {
 public:
  OutputProbe(const BandValues& values, Axis axis, const InputMoments& input, const Context& context)
      : input_(input), context_(context) {
    const BandValues floats = recast(values, DType::f32, axis != Axis::last, memory_);
    weights_ = mxq::view(reinterpret_cast<const float*>(floats.data), floats.rows, floats.cols);
    squares_ = mean_squares(weights_);
  }

  /// It counts rows.
  [[nodiscard]] ErrorStats errors(const ConstDynamicView& quantized) const {
    std::vector<float> memory(weights_.size());
    const MatrixView<float> errors = mxq::view(memory, weights_.rows(), weights_.cols());
    mxq::dequantize(quantized, errors, {}, context_);
    for (std::size_t i = 0; i < memory.size(); ++i) memory[i] -= weights_.data()[i];
    const std::vector<double> squared_errors = mean_squares(errors);
    ErrorStats stats{.count = weights_.rows()};
    for (std::size_t row = 0; row < weights_.rows(); ++row) {
      if (!mxq::detail::is_finite(static_cast<float>(squares_[row] + squared_errors[row]))) {
        ++stats.non_finite;
        continue;
      }
      stats.squares += squares_[row];
      stats.squared_error += squared_errors[row];
    }
    return stats;
  }

 private:
  [[nodiscard]] std::vector<double> mean_squares(MatrixView<const float> rows) const {
    std::vector<float> memory(rows.size());
    const MatrixView<float> product = mxq::view(memory, rows.rows(), rows.cols());
    if (input_.is_diagonal()) {
      const std::span<const float> diagonal = input_.tensor.values<float>();
      for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = rows.data()[i] * diagonal[i % rows.cols()];
    } else {
      mxq::detail::multiply_any(&mxq::detail::EntryPoints<>::gemm_nt, rows, input_.tensor.matrix<float>(), product, {},
                                context_);
    }
    std::vector<double> sums(rows.rows());
    for (std::size_t row = 0; row < rows.rows(); ++row) {
      for (std::size_t col = 0; col < rows.cols(); ++col) sums[row] += double{rows(row, col)} * product(row, col);
    }
    return sums;
  }

  const InputMoments& input_;
  const Context& context_;
  ScratchMemory memory_;
  MatrixView<const float> weights_;
  std::vector<double> squares_;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
