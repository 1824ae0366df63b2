// Finds the range that decides the scale of a whole matrix, which fused layers share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "step.hpp"

namespace mxq::io::detail {

[[noreturn]] inline void refuse_non_finite(const Checkpoint& model, const Weight& weight) {
  fail(model.name(), {"weight ", quote(weight.name()), " holds a NaN or an infinity, which would make every ",
                      "value that shares its scale NaN; repair the weight, or leave it out in the chooser"});
}

class MatrixRanges {
 public:
  MatrixRanges(const Checkpoint& model, ConversionPlan& plan)
      : model_(model), steps_(plan.steps), known_(plan.ranges) {}

  /// Returns the range of one matrix that `step` quantizes. The first call reads all that share its scale.
  MatrixRange of(const ConversionStep& step, std::size_t matrix, const Context& context) {
    const bool shares = !step.shares_scale_with.empty();
    const ConversionStep& leader = shares ? steps_[step.shares_scale_with.front()] : step;
    if (shares) matrix = leader.from.first_matrix;
    const MatrixPlace place = place_of(leader, matrix);
    if (const auto found = known_.find(place); found != known_.end()) return found->second;
    std::uint32_t largest = shares ? 0 : amax_bits(step, matrix, context);
    for (const std::size_t index : step.shares_scale_with)
      largest = std::max(largest, amax_bits(steps_[index], steps_[index].from.first_matrix, context));
    WeightReader reader(*leader.weight, context);
    const float amax = mxq::detail::float_of(largest);
    return known_[place] = range_of(amax, *leader.format, leader.scale_method, reader, leader.from, matrix);
  }

 private:
  [[nodiscard]] std::uint32_t amax_bits(const ConversionStep& step, std::size_t matrix, const Context& context) const {
    const float amax = WeightReader(*step.weight, context).amax(step.from, matrix);
    if (!mxq::detail::is_finite(amax)) refuse_non_finite(model_, *step.weight);
    return mxq::detail::magnitude_bits(amax);
  }

  const Checkpoint& model_;
  const std::vector<ConversionStep>& steps_;
  std::map<MatrixPlace, MatrixRange>& known_;
};

}  // namespace mxq::io::detail
