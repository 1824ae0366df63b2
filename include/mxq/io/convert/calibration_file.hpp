// Reads the statistics file that `mxq calibrate` writes. It holds a Hessian for each input of a layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../checkpoint.hpp"
#include "../containers/json.hpp"
#include "../os/paths.hpp"
#include "../safetensors.hpp"
#include "conversion.hpp"
#include "digest.hpp"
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

class CalibrationFile {
 public:
  static constexpr const char* key = "mxq.calibration";
  /// Version 2 adds groups of rows.
  static constexpr int version = 2;

  CalibrationFile(const fs::path& path, MakeGptqQuantizer make)
      : name_(detail::utf8(path)), make_gptq_quantizer_(make) {
    const SafetensorsFile file(path);
    const auto entry = file.metadata().find(key);
    if (entry == file.metadata().end()) fail(name_, {"holds no statistics; `mxq calibrate` writes them"});
    const Json description = parse_object(entry->second, name_, key);
    if (member(description, "version") != 1 && member(description, "version") != version) {
      fail(name_, {"has statistics of version ", excerpt(member(description, "version")), ", and this mxq reads 1 and ",
                   version});
    }
    for (const Tensor& tensor : file.tensors()) read_input(tensor, member(description, "tokens"));
    const Json& weights = member(description, "weights");
    if (!weights.is_object()) fail(name_, {key, " needs an object \"weights\""});
    for (const auto& [name, weight] : weights.get_ref<const Json::object_t&>()) read_weight(name, weight);
    read_digests(member(description, "digests"));
  }
  CalibrationFile(const CalibrationFile&) = delete;
  CalibrationFile& operator=(const CalibrationFile&) = delete;

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// Fails unless the statistics belong to `model`. The model may lack some of the calibrated weights, but those that
  /// it has must have the same shapes and values.
  void require_of(const Checkpoint& model) const {
    const auto refuse = [&](const std::string& cause) {
      fail(name_, {"has the statistics of another model than ", model.name(), ": ", cause});
    };
    bool shares_weights = false;
    for (const auto& [name, entry] : weights_) {
      const Weight* const weight = model.find(name);
      if (weight == nullptr) continue;
      shares_weights = true;
      if (weight->shape() != entry.shape) {
        refuse(join({"weight ", quote(name), " was ", entry.shape, ", and is ", weight->shape()}));
      }
      if (!quantize_fault(*weight).empty() || checksum_of(*weight) != entry.checksum) {
        refuse(join({"weight ", quote(name), " had other values"}));
      }
    }
    if (!shares_weights) refuse("they have no weight in common");
    for (const auto& [name, digest] : digests_) {
      const Weight* const weight = model.find(name);
      if (weight != nullptr && (!has_values(*weight) || digest_of(*weight) != digest))
        refuse(join({"weight ", quote(name), " had other values"}));
    }
  }

  /// Returns groups that cover the matrix. A group has no input if the calibration text did not reach it, or if `axis`
  /// is not the axis that its GEMM reduces over.
  [[nodiscard]] std::vector<RowGroup> groups_of(const Weight& weight, std::size_t matrix, Axis axis) const {
    const auto found = weights_.find(weight.name());
    if (found != weights_.end() && found->second.axis == axis) return found->second.groups[matrix];
    return {{0, stack_of(weight.shape(), axis).rows, nullptr}};
  }

  [[nodiscard]] GptqQuantizer gptq_quantizer(const InputHessian& input, const FormatInfo& format,
                                             const Context& context) const {
#if MXQ_EXCEPTIONS
    try {
      return make_gptq_quantizer_(input, format, context);
    } catch (const std::invalid_argument& fault) {  // The Hessian comes from the file, so this is the file's fault.
      fail(name_, {std::string_view(fault.what()).substr(std::strlen("mxq: "))});
    }
#else
    return make_gptq_quantizer_(input, format, context);
#endif
  }

 private:
  struct WeightEntry {
    Shape shape;
    Axis axis;
    std::uint32_t checksum;
    std::vector<std::vector<RowGroup>> groups;  ///< By matrix.
  };

  /// The statistics of release 1 have no digests.
  void read_digests(const Json& digests) {
    if (digests.is_null()) return;
    if (!digests.is_object() || !std::ranges::all_of(digests, &Json::is_number_unsigned))
      fail(name_, {key, " needs a number for each weight in \"digests\""});
    digests_ = digests.get<std::map<std::string, std::uint64_t>>();
  }

  void read_input(const Tensor& tensor, const Json& all_tokens) {
    const Shape& shape = tensor.shape();
    const std::string subject = "tensor " + quote(tensor.name());
    if (tensor.dtype() != DType::f32 || shape.empty() || shape.size() > 2 || shape.front() != shape.back()) {
      fail(name_, {subject, " is ", io::dtype_name(tensor.dtype()), " ", shape, ", expected F32 [K, K] or [K]"});
    }
    const Json& tokens = member(all_tokens, tensor.name().c_str());
    if (!tokens.is_number_unsigned() || tokens == 0) fail(name_, {subject, " needs a positive number of tokens"});
    inputs_.emplace(tensor.name(), InputHessian{tensor, tokens.get<std::size_t>()});
  }

  void read_weight(const std::string& name, const Json& described) {
    const std::string subject = "weight " + quote(name);
    const Json& axis = member(described, "axis");
    const Json& checksum = member(described, "checksum");
    const Json& inputs = member(described, "inputs");
    WeightEntry entry{{}, axis == -2 ? Axis::second_last : Axis::last, 0, {}};
    if (!read_sizes(member(described, "shape"), entry.shape) || entry.shape.size() < 2 ||
        !shape_fault(entry.shape).empty() || (axis != -1 && axis != -2) || !checksum.is_number_unsigned() ||
        !inputs.is_array() || inputs.size() != extent_product(entry.shape, 2)) {
      fail(name_, {subject, " needs a shape, an axis, a checksum and an input for each matrix"});
    }
    entry.checksum = checksum.get<std::uint32_t>();
    for (const Json& input : inputs)
      entry.groups.push_back(read_groups(subject, input, stack_of(entry.shape, entry.axis)));
    weights_.emplace(name, std::move(entry));
  }

  /// Parses the inputs of one matrix: either one name, or a list of [rows, name] for its groups.
  [[nodiscard]] std::vector<RowGroup> read_groups(const std::string& subject, const Json& inputs,
                                                  const StackShape& stack) const {
    if (!inputs.is_array()) return {{0, stack.rows, input_named(subject, inputs, stack.cols)}};
    std::vector<RowGroup> groups;
    std::size_t first = 0;
    for (const Json& group : inputs) {
      const bool is_pair = group.is_array() && group.size() == 2 && group[0].is_number_unsigned();
      if (!is_pair || group[0] == 0 || group[0].get<std::uint64_t>() > stack.rows - first) break;
      groups.push_back({first, group[0].get<std::size_t>(), input_named(subject, group[1], stack.cols)});
      first += groups.back().count;
    }
    if (first != stack.rows || groups.size() != inputs.size() || groups.empty())
      fail(name_, {subject, " needs pairs [rows, input] that cover its ", stack.rows, " rows, not ", excerpt(inputs)});
    return groups;
  }

  [[nodiscard]] const InputHessian* input_named(const std::string& subject, const Json& name, std::size_t cols) const {
    if (name.is_null()) return nullptr;
    const auto found = name.is_string() ? inputs_.find(std::string(text_of(name))) : inputs_.end();
    if (found == inputs_.end()) fail(name_, {subject, " has no tensor for its input ", excerpt(name)});
    const Shape& shape = found->second.tensor.shape();
    if (shape[0] != cols) fail(name_, {subject, " sums over ", cols, " values, but its Hessian has shape ", shape});
    return &found->second;
  }

  std::string name_;
  MakeGptqQuantizer make_gptq_quantizer_;
  std::map<std::string, InputHessian> inputs_;
  std::map<std::string, WeightEntry> weights_;
  std::map<std::string, std::uint64_t> digests_;
};

}  // namespace mxq::io::detail
