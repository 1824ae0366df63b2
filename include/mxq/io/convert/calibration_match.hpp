// Finds the Hessians of a model's weights in a calibration, and refuses the calibration of another model.
//
// The statistics of `mxq calibrate` have the names and shapes of a transformers checkpoint. llama.cpp's converter
// renames the weights, stacks, splits and joins them, and permutes their rows. But a row keeps its values and its
// input. So a matrix of a GGUF model gets the Hessian of the rows that it holds, which their fingerprints identify.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "calibration_file.hpp"
#include "digest.hpp"
#include "imatrix.hpp"

namespace mxq::io::detail {

/// The model may lack some of the calibrated weights, but those that it has must have the same shapes and values.
inline void require_same_weights(const Checkpoint& model, const CalibrationFile& file) {
  bool shares_weights = false;
  for (const auto& [name, entry] : file.weights) {
    const Weight* const weight = model.find(name);
    if (weight == nullptr) continue;
    shares_weights = true;
    if (weight->shape() != entry.shape)
      refuse_other_model(file, model, {"weight ", quote(name), " was ", entry.shape, ", and is ", weight->shape()});
    if (!quantize_fault(*weight).empty() || checksum_of(*weight) != entry.checksum)
      refuse_other_model(file, model, {"weight ", quote(name), " had other values"});
  }
  if (!shares_weights) refuse_other_model(file, model, {"they have no weight in common"});
  for (const auto& [name, digest] : file.digests) {
    const Weight* const weight = model.find(name);
    if (weight != nullptr && (!has_values(*weight) || digest_of(*weight) != digest))
      refuse_other_model(file, model, {"weight ", quote(name), " had other values"});
  }
}

/// Call match() once.
class ContentMatcher {
 public:
  ContentMatcher(const Checkpoint& model, const CalibrationFile& given) : model_(model), given_(given) {
    for (const auto& [name, entry] : given.weights) add_marks(entry);
  }

  CalibrationFile match() {
    std::map<const Weight*, std::vector<std::vector<const Mark*>>> hits;  // By weight, and then by matrix.
    for (const Weight& weight : model_.weights()) {
      if (weight.shape().size() >= 2 && is_readable(weight) && widths_.contains(weight.shape().back()))
        hits[&weight] = find_marks(weight);
    }
    CalibrationFile file{given_.name, given_.make_gptq_quantizer, given_.inputs};
    std::size_t matrices = 0;
    std::size_t matched = 0;
    for (const auto& [weight, by_matrix] : hits) {
      CalibratedWeight& entry = file.weights[weight->name()] = {weight->shape()};
      for (const std::vector<const Mark*>& marks : by_matrix) {
        entry.groups.push_back({{0, extent_from_end(weight->shape(), 2), input_of(marks)}});
        ++matrices;
        if (std::ranges::any_of(marks, [&](const Mark* mark) { return is_whole(*mark); })) ++matched;
      }
    }
    if (matched == 0 || 2 * matched < std::min(matrices, missing_.size())) {
      refuse_other_model(given_, model_,
                         {"only ", matched, " of its ", missing_.size(), " matrices have the same values there"});
    }
    return file;
  }

 private:
  /// A row with a fingerprint, or in the statistics of release 1, a matrix or a stack with a checksum.
  struct Mark {
    std::uint64_t value;
    std::size_t cols;
    const InputHessian* input;
    std::size_t matrix;  ///< An index into missing_.
    bool is_found = false;
    /// Whether a row with another input has the same values.
    bool is_ambiguous = false;
  };
  using Marks = std::unordered_multimap<std::uint64_t, Mark>;

  void add_marks(const CalibratedWeight& entry) {
    const StackShape stack = stack_of(entry.shape, entry.axis);
    const std::vector<std::size_t> rows = fingerprinted_rows(stack.rows);
    widths_.insert(stack.cols);
    for (std::size_t matrix = 0; matrix < stack.matrices; ++matrix) {
      const std::vector<RowGroup>& groups = entry.groups[matrix];
      const std::size_t own = missing_.size();
      missing_.push_back(0);
      if (entry.fingerprints.empty() && entry.axis == Axis::last && groups.size() == 1) {
        const std::uint64_t place = entry.shape.size() == 2 ? 0 : matrix + 1;
        checksums_.emplace(place << 32 | entry.checksum, Mark{stack.rows, stack.cols, groups[0].input, own});
        missing_[own] = 1;
      }
      for (std::size_t index = 0; !entry.fingerprints.empty() && index < rows.size(); ++index) {
        const std::uint64_t fingerprint = entry.fingerprints[matrix * rows.size() + index];
        if (RowFingerprint::is_of_zeros(fingerprint)) continue;
        const InputHessian* const input = groups_in(groups, {matrix, rows[index], 1}).front().input;
        rows_.emplace(RowFingerprint::signs_in(fingerprint), Mark{fingerprint, stack.cols, input, own});
        ++missing_[own];
      }
    }
  }

  std::vector<std::vector<const Mark*>> find_marks(const Weight& weight) {
    const StackShape stack = stack_of(weight.shape(), Axis::last);
    std::vector<std::vector<const Mark*>> hits(stack.matrices);
    const auto look_up = [&](Marks& marks, std::uint64_t key, std::size_t matrix, const auto& is_alike) {
      std::vector<Mark*> found;
      for (auto [next, end] = marks.equal_range(key); next != end; ++next) {
        if (next->second.cols == stack.cols && is_alike(next->second.value)) found.push_back(&next->second);
      }
      for (Mark* const mark : found) {
        if (!std::exchange(mark->is_found, true)) --missing_[mark->matrix];
        mark->is_ambiguous = std::ranges::any_of(found, [&](const Mark* other) { return other->input != mark->input; });
        hits[matrix].push_back(mark);
      }
    };
    if (!rows_.empty()) {
      for_each_fingerprint(weight, [&](std::size_t matrix, std::uint64_t own) {
        look_up(rows_, RowFingerprint::signs_in(own), matrix,
                [own](std::uint64_t other) { return RowFingerprint::are_alike(own, other); });
      });
    }
    const std::uint32_t of_stack = checksums_.empty() ? 0 : checksum_of(weight);
    const auto has_height = [&](std::uint64_t rows) { return rows == stack.rows; };
    for (std::size_t matrix = 0; !checksums_.empty() && matrix < stack.matrices; ++matrix) {
      look_up(checksums_, checksum_of(weight, matrix, matrix), matrix, has_height);
      look_up(checksums_, std::uint64_t{matrix + 1} << 32 | of_stack, matrix, has_height);
    }
    return hits;
  }

  /// Whether the model has all marks of the mark's matrix. If it has only some, the matrix has been trained further.
  [[nodiscard]] bool is_whole(const Mark& mark) const { return missing_[mark.matrix] == 0; }

  /// Returns null unless the marks agree.
  [[nodiscard]] const InputHessian* input_of(const std::vector<const Mark*>& marks) const {
    std::set<const InputHessian*> inputs;
    for (const Mark* const mark : marks) {
      if (!mark->is_ambiguous) inputs.insert(is_whole(*mark) ? mark->input : nullptr);
    }
    return inputs.size() == 1 ? *inputs.begin() : nullptr;
  }

  const Checkpoint& model_;
  const CalibrationFile& given_;
  Marks rows_;       ///< By the signs in the fingerprint.
  Marks checksums_;  ///< By the checksum, with the matrix's number in a stack above it. The value is the height.
  std::set<std::size_t> widths_;
  std::vector<std::size_t> missing_;  ///< For each matrix of the statistics, how many of its marks are not yet found.
};

/// Returns the calibration under the names that `model` has, or null if none is given.
inline Calibration calibration_for(const Checkpoint& model, const Calibration& given) {
  if (!given) return nullptr;
  if (given->imatrix) return std::make_shared<const CalibrationFile>(imatrix_for(model, *given));
  if (model.is_gguf()) return std::make_shared<const CalibrationFile>(ContentMatcher(model, *given).match());
  require_same_weights(model, *given);
  return given;
}

}  // namespace mxq::io::detail
