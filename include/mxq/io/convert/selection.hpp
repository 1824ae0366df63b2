// Which weights of a model are worth quantizing, and what a caller decides for each.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../../format/scale_kind.hpp"
#include "../models/tensor_kinds.hpp"
#include "../weights/weight.hpp"

namespace mxq::io {

/// Whether to quantize the weights that suffer most from it: embeddings, the output head, routers and convolution
/// kernels. Under compressed-tensors it also covers a multimodal model's encoders, on which loaders often fail if they
/// are quantized.
enum class Sensitive { leave, take };

/// What a chooser wants done with one weight.
struct Choice {
  /// A named format, or "" to leave the weight as it is. For a GGUF output, it may also be "q8_0".
  std::string format = {};
  /// The axis that blocks run along. The default is the K axis if the model's config reveals it, and otherwise the
  /// last.
  std::optional<Axis> axis = {};
  ScaleRule scale_rule = ScaleRule::floor;
  /// Why the weight is left. Results list the weight under this reason.
  std::string reason = {};
  /// In safetensors, this affects only a multimodal model's encoders, and the chooser itself must leave the other
  /// sensitive weights. In GGUF, Sensitive::leave gives embeddings and the output head Q8_0, and leaves the others.
  Sensitive sensitive = Sensitive::leave;
  /// With a calibration, every format that has a scale search uses it, whatever this says.
  ScaleSearch scale_search = ScaleSearch::none;
};

/// A conversion calls its chooser once for every weight, in order, before any data is read.
using Chooser = std::function<Choice(const Weight&)>;

/// Receives how many of the `total` values are done. If it throws, the conversion ends and leaves nothing behind.
using ProgressCallback = std::function<void(std::size_t done, std::size_t total)>;

/// The names of weights, by the reason that they were left.
using Omissions = std::map<std::string, std::vector<std::string>>;

namespace detail {

/// Returns why `weight` cannot be quantized to any format, or "".
inline std::string quantize_fault(const Weight& weight) {
  if (weight.shape().size() < 2) return "1-D or scalar";
  if (weight.size() == 0) return "empty";
  const bool has_values = is_decodable(stored_of(weight)) || io::is_value_type(weight.tensors()[0].dtype());
  return has_values ? "" : "not F16, BF16, F32 or F64";
}

}  // namespace detail

/// Returns why `mxq quantize` would leave `weight`, judging by its name and shape, or "" if it would quantize it.
[[nodiscard]] inline std::string reason_to_leave(const Weight& weight, Sensitive sensitive = Sensitive::leave) {
  std::string fault = detail::quantize_fault(weight);
  if (!fault.empty() || weight.is_quantized()) return fault;
  const std::string_view kind = detail::kind_of(weight.name(), detail::no_matrix_kinds);
  if (!kind.empty() || sensitive == Sensitive::take) return std::string(kind);
  if (detail::is_convolution(weight.name(), weight.shape())) return detail::convolution_kind;
  return std::string(detail::kind_of(weight.name(), detail::sensitive_kinds));
}

}  // namespace mxq::io
