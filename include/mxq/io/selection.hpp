// Which weights of a model are worth quantizing, and what a caller decides for each.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "../scale_kind.hpp"
#include "detail/models/knowledge.hpp"
#include "weight.hpp"

namespace mxq::io {

/// What is to become of a weight.
struct Choice {
  /// A named format, or "" to leave the weight as it is.
  std::string format = {};
  Axis axis = Axis::last;
  ScaleRule scale_rule = ScaleRule::floor;
  /// Why it is left, for the list of such weights.
  std::string reason = {};
};

/// Is asked once about every weight, in order, before any data is read.
using Chooser = std::function<Choice(const Weight&)>;

/// Is told how many of the `total` values are done. If it throws, the call ends and leaves nothing behind.
using ProgressCallback = std::function<void(std::size_t done, std::size_t total)>;

/// The names of weights, by the reason that they were left.
using Omissions = std::map<std::string, std::vector<std::string>>;

/// What becomes of embeddings, the output head, routers and convolution kernels, which suffer most from quantization.
enum class Sensitive { leave, take };

namespace detail::inline MXQ_ABI {

/// Why no format can take `weight`, or "".
inline std::string quantize_fault(const Weight& weight) {
  if (weight.shape().size() < 2) return "1-D or scalar";
  if (weight.size() == 0) return "empty";
  const bool has_values = weight.is_quantized() || (weight.is_plain() && io::is_value_type(weight.tensor().dtype()));
  return has_values ? "" : "not F16, BF16, F32 or F64";
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Why `mxq quantize` would leave `weight`, judging by its name and shape; "" if it would take it.
[[nodiscard]] inline std::string reason_to_leave(const Weight& weight, Sensitive sensitive = Sensitive::leave) {
  std::string fault = detail::quantize_fault(weight);
  if (!fault.empty() || weight.is_quantized()) return fault;
  const std::string_view kind = detail::kind_of(weight.name(), detail::no_matrix_kinds);
  if (!kind.empty() || sensitive == Sensitive::take) return std::string(kind);
  if (weight.shape().size() > 2 && weight.shape().back() <= detail::widest_convolution) return "convolution kernel";
  return std::string(detail::kind_of(weight.name(), detail::sensitive_kinds));
}

}  // namespace MXQ_ABI
}  // namespace mxq::io
