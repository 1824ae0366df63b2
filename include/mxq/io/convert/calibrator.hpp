// Caches what is derived from one Hessian at a time, so that layers with the same input share its factorization.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "../../cpu/kernels/gptq_interface.hpp"
#include "calibration_file.hpp"
#include "weight_reader.hpp"

namespace mxq::io::detail {

/// Returns a matrix's groups of rows, without the Hessians that `format` cannot use. A diagonal is of use only to a
/// scale search, and one tile cannot be quantized with two Hessians.
inline std::vector<RowGroup> usable_groups(const CalibrationFile& statistics, const Weight& weight, std::size_t matrix,
                                           Axis axis, const FormatInfo& format) {
  std::vector<RowGroup> groups = statistics.groups_of(weight, matrix, axis);
  const std::size_t rows = stack_of(weight.shape(), axis).rows;
  for (RowGroup& group : groups) {
    if (group.first % tile_rows(format, rows) != 0) return {{0, rows, nullptr}};
    if (group.input != nullptr && group.input->is_diagonal() && !format.takes_scale_search()) group.input = nullptr;
  }
  return groups;
}

inline bool has_input(const RowGroup& group) noexcept { return group.input != nullptr; }

/// Returns "NAME" for a matrix, and "NAME.INDEX" for one matrix of a stack.
inline std::string matrix_name(const Weight& weight, std::size_t matrix) {
  return weight.shape().size() == 2 ? weight.name() : join({weight.name(), ".", matrix});
}

class Calibrator {
 public:
  /// Each thread of the GPTQ solver works on this many rows at a time.
  static constexpr std::size_t chunk_rows = mxq::detail::gptq_block_size;

  Calibrator(const CalibrationFile& statistics, const Context& context) : statistics_(statistics), context_(context) {}

  [[nodiscard]] const CalibrationFile& statistics() const noexcept { return statistics_; }

  /// The result stays valid until a call with another input.
  const GptqQuantizer& gptq_quantizer(const InputHessian& input, const FormatInfo& format) {
    switch_to(input);
    GptqQuantizer& kept = gptq_quantizers_[mxq::detail::chooses_scales_while_rounding(format) ? 1 : 0];
    if (!kept) {
      kept = statistics_.gptq_quantizer(input, format, context_);
      input.tensor.release();
    }
    return kept;
  }

  /// Turns a diagonal Hessian into the weights of a scale search. A small fraction of the median is added, so that the
  /// columns of dead channels are not ignored altogether.
  std::span<const float> importance(const InputHessian& input) {
    switch_to(input);
    if (!importance_.empty()) return importance_;
    const std::span<const float> diagonal = input.tensor.values<float>();
    for (const float energy : diagonal) {
      if (mxq::detail::bits_of(energy) < mxq::detail::infinity_bits) continue;
      fail(statistics_.name, {"tensor ", quote(input.tensor.name()), " has a negative, infinite or NaN value"});
    }
    const mxq::detail::ExactEnvironment environment;
    std::vector<float> sorted(diagonal.begin(), diagonal.end());
    std::ranges::sort(sorted);
    const float largest = sorted.back() > 0 ? sorted.back() : 1;
    const float floor = std::max(1e-4F * (sorted[sorted.size() / 2] / largest), 1e-20F);
    for (const float energy : diagonal) importance_.push_back(energy / largest + floor);
    return importance_;
  }

 private:
  void switch_to(const InputHessian& input) {
    if (input_ == &input) return;
    if (input_ != nullptr) input_->tensor.release();
    input_ = &input;
    for (GptqQuantizer& kept : gptq_quantizers_) kept = nullptr;
    importance_.clear();
  }

  const CalibrationFile& statistics_;
  const Context& context_;
  const InputHessian* input_ = nullptr;
  GptqQuantizer gptq_quantizers_[2];  ///< Indexed by chooses_scales_while_rounding().
  std::vector<float> importance_;
};

}  // namespace mxq::io::detail
