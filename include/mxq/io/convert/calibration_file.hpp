// What a file of statistics or an imatrix says: a Hessian, or its diagonal, for each input of a layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../gguf.hpp"
#include "conversion.hpp"
#include "hessian.hpp"

namespace mxq::io::detail {

/// Rows of a matrix that are multiplied by the same input. Most matrices are one such group. A grouped projection, such
/// as DeepSeek-V4's wo_a, has several.
struct RowGroup {
  std::size_t first, count;
  const InputHessian* input;  ///< Null if there are no statistics.
};

/// Returns the parts of `groups` that lie in `chunk`, with rows counted from the chunk's first row. `groups` cover a
/// matrix in order.
inline std::vector<RowGroup> groups_in(const std::vector<RowGroup>& groups, const Chunk& chunk) {
  std::vector<RowGroup> parts;
  for (const RowGroup& group : groups) {
    const std::size_t first = std::max(group.first, chunk.first);
    const std::size_t end = std::min(group.first + group.count, chunk.first + chunk.count);
    if (first < end) parts.push_back({first - chunk.first, end - first, group.input});
  }
  return parts;
}

struct CalibratedWeight {
  Shape shape;
  Axis axis = Axis::last;
  std::vector<std::vector<RowGroup>> groups = {};  ///< By matrix.
  std::uint32_t checksum = 0;
  std::vector<std::uint64_t> fingerprints = {};  ///< Those of all matrices in turn, or none.
};

/// open_calibration returns what the file says. Only the result of calibration_for has a model's names for the weights.
struct CalibrationFile {
  std::string name;
  MakeGptqQuantizer make_gptq_quantizer = nullptr;
  /// Owns what the groups point to.
  std::shared_ptr<std::map<std::string, InputHessian>> inputs = std::make_shared<std::map<std::string, InputHessian>>();
  std::map<std::string, CalibratedWeight> weights = {};
  std::map<std::string, std::uint64_t> digests = {};
  /// An imatrix does not know the shapes of its weights, so it is interpreted only for a model.
  std::shared_ptr<const GgufFile> imatrix = {};

  /// Returns groups that cover the matrix. A group has no input if the calibration text did not reach it, or if `axis`
  /// is not the axis that its GEMM reduces over.
  [[nodiscard]] std::vector<RowGroup> groups_of(const Weight& weight, std::size_t matrix, Axis axis) const {
    const auto found = weights.find(weight.name());
    if (found != weights.end() && found->second.axis == axis) return found->second.groups[matrix];
    return {{0, stack_of(weight.shape(), axis).rows, nullptr}};
  }

  [[nodiscard]] GptqQuantizer gptq_quantizer(const InputHessian& input, const FormatInfo& format,
                                             const Context& context) const {
#if MXQ_EXCEPTIONS
    try {
      return make_gptq_quantizer(input, format, context);
    } catch (const std::invalid_argument& fault) {  // The Hessian comes from the file, so this is the file's fault.
      fail(name, {std::string_view(fault.what()).substr(std::strlen("mxq: "))});
    }
#else
    return make_gptq_quantizer(input, format, context);
#endif
  }
};

}  // namespace mxq::io::detail
