// Recognizes layers that are NVFP4 values already, but under different global scales. Giving them one global scale
// would round them a second time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <vector>

#include "step.hpp"

namespace mxq::io::detail {

/// Returns the magnitudes of a few rows, which are padded or cut to grid_sample.cols.
inline std::vector<float> sample_magnitudes(const ConversionStep& step) {
  const Context context;
  WeightReader reader(*step.weight, context);
  return grid_sample_of(reader, step.from, step.from.first_matrix).along(step.from.axis, [](auto values) {
    constexpr std::size_t cols = mxq::detail::grid_sample.cols;
    std::vector<float> magnitudes(values.rows() * cols);
    for (std::size_t row = 0; row < values.rows(); ++row) {
      for (std::size_t col = 0; col < std::min(values.cols(), cols); ++col)
        magnitudes[row * cols + col] = std::abs(mxq::detail::to_float(values(row, col)));
    }
    return magnitudes;
  });
}

inline bool has_one_grid(const std::vector<float>& magnitudes) {
  constexpr std::size_t cols = mxq::detail::grid_sample.cols;
  const auto values = mxq::view(magnitudes, magnitudes.size() / cols, cols);
  return mxq::detail::find_grid(values, mxq::amax(values), ScaleSearch::none).has_value();
}

/// Whether each of the steps `members` reads NVFP4 values, and no global scale suits them all. A sample decides. One
/// with few distinct values, such as a constant, fits a grid by chance and does not count.
inline bool have_separate_grids(const std::vector<ConversionStep>& steps, const std::vector<std::size_t>& members) {
  constexpr std::size_t least_distinct = 16;
  std::vector<float> all;
  for (const std::size_t index : members) {
    const std::vector<float> own = sample_magnitudes(steps[index]);
    if (!has_one_grid(own) || std::set(own.begin(), own.end()).size() < least_distinct) return false;
    all.insert(all.end(), own.begin(), own.end());
  }
  return !has_one_grid(all);
}

}  // namespace mxq::io::detail
