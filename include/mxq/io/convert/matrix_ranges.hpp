// Finds the range that decides the scale of a whole matrix, which fused layers share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

#include "step.hpp"

namespace mxq::io::detail {

[[noreturn]] inline void refuse_non_finite(const Checkpoint& model, const Weight& weight) {
  fail(model.name(), {"weight ", quote(weight.name()), " holds a NaN or an infinity, which would make every ",
                      "value that shares its scale NaN; repair the weight, or leave it out in the chooser"});
}

class MatrixRanges {
 public:
  MatrixRanges(const Checkpoint& model, const ConversionPlan& plan) : model_(model), plan_(plan) {}

  /// Returns the range of one matrix that `step` quantizes. This reads the matrix, and those that share its scale.
  MatrixRange of(const ConversionStep& step, std::size_t matrix, const Context& context) {
    if (step.shares_scale_with.empty()) return under(finite_amax(step, matrix, context), step, matrix, context);
    const std::size_t leader = step.shares_scale_with.front();
    if (!shared_.contains(leader)) {
      std::uint32_t largest = 0;
      for (const std::size_t index : step.shares_scale_with) {
        const ConversionStep& member = plan_.steps[index];
        largest =
            std::max(largest, mxq::detail::magnitude_bits(finite_amax(member, member.from.first_matrix, context)));
      }
      const ConversionStep& first = plan_.steps[leader];
      shared_[leader] = under(mxq::detail::float_of(largest), first, first.from.first_matrix, context);
    }
    return shared_[leader];
  }

 private:
  [[nodiscard]] float finite_amax(const ConversionStep& step, std::size_t matrix, const Context& context) const {
    const float amax = WeightReader(*step.weight, context).amax(step.from, matrix);
    if (!mxq::detail::is_finite(amax)) refuse_non_finite(model_, *step.weight);
    return amax;
  }

  static MatrixRange under(float amax, const ConversionStep& step, std::size_t matrix, const Context& context) {
    WeightReader reader(*step.weight, context);
    return range_of(amax, *step.format, step.scale_method, reader, step.from, matrix);
  }

  const Checkpoint& model_;
  const ConversionPlan& plan_;
  std::map<std::size_t, MatrixRange> shared_;  ///< By the index of the first step that shares the scale.
};

}  // namespace mxq::io::detail
