// Reads the file of statistics that `mxq calibrate` writes. docs/gptq.md has its format.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../containers/json.hpp"
#include "../containers/model_files.hpp"
#include "../safetensors.hpp"
#include "calibration_file.hpp"
#include "digest.hpp"

namespace mxq::io::detail {

/// Call read() once.
class StatisticsReader {
 public:
  StatisticsReader(const fs::path& path, MakeGptqQuantizer make) : path_(path), name_(utf8(path)), file_{name_, make} {}

  CalibrationFile read() {
    if (has_ending(path_, ".dat") || has_ending(path_, ".imatrix")) refuse_old_imatrix();
    const SafetensorsFile file(path_);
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
    return std::move(file_);
  }

 private:
  static constexpr const char* key = "mxq.calibration";
  /// Version 2 adds groups of rows.
  static constexpr int version = 2;

  /// The JSON of safetensors starts at byte 8.
  void refuse_old_imatrix() const {
    const MappedFile file(path_);
    if (as_text(file.bytes()).find('{') == 8) return;
    fail(name_, {"may be an imatrix in llama.cpp's old format, which mxq does not read; convert it with ",
                 "`llama-imatrix -m MODEL --in-file OLD -o imatrix.gguf`"});
  }

  /// The statistics of release 1 have no fingerprints.
  [[nodiscard]] std::vector<std::uint64_t> read_fingerprints(const std::string& subject, const Json& given,
                                                             const StackShape& stack) const {
    if (given.is_null()) return {};
    constexpr std::size_t digits = 16;
    const std::string_view text = text_of(given);
    const auto refuse = [&] { fail(name_, {subject, " has malformed fingerprints"}); };
    if (text.size() != digits * stack.matrices * fingerprinted_rows(stack.rows).size()) refuse();
    std::vector<std::uint64_t> fingerprints(text.size() / digits);
    for (std::size_t index = 0; index < fingerprints.size(); ++index) {
      const char* const first = text.data() + index * digits;
      if (std::from_chars(first, first + digits, fingerprints[index], 16).ptr != first + digits) refuse();
    }
    return fingerprints;
  }

  /// The statistics of release 1 have no digests.
  void read_digests(const Json& digests) {
    if (digests.is_null()) return;
    if (!digests.is_object() || !std::ranges::all_of(digests, &Json::is_number_unsigned))
      fail(name_, {key, " needs a number for each weight in \"digests\""});
    file_.digests = digests.get<std::map<std::string, std::uint64_t>>();
  }

  void read_input(const Tensor& tensor, const Json& all_tokens) {
    const Shape& shape = tensor.shape();
    const std::string subject = "tensor " + quote(tensor.name());
    if (tensor.dtype() != DType::f32 || shape.empty() || shape.size() > 2 || shape.front() != shape.back()) {
      fail(name_, {subject, " is ", io::dtype_name(tensor.dtype()), " ", shape, ", expected F32 [K, K] or [K]"});
    }
    const Json& tokens = member(all_tokens, tensor.name().c_str());
    if (!tokens.is_number_unsigned() || tokens == 0) fail(name_, {subject, " needs a positive number of tokens"});
    file_.inputs->emplace(tensor.name(), InputHessian{tensor, tokens.get<std::size_t>()});
  }

  void read_weight(const std::string& name, const Json& described) {
    const std::string subject = "weight " + quote(name);
    const Json& axis = member(described, "axis");
    const Json& checksum = member(described, "checksum");
    const Json& inputs = member(described, "inputs");
    CalibratedWeight entry{{}, axis == -2 ? Axis::second_last : Axis::last};
    if (!read_sizes(member(described, "shape"), entry.shape) || entry.shape.size() < 2 ||
        !shape_fault(entry.shape).empty() || (axis != -1 && axis != -2) || !checksum.is_number_unsigned() ||
        !inputs.is_array() || inputs.size() != extent_product(entry.shape, 2)) {
      fail(name_, {subject, " needs a shape, an axis, a checksum and an input for each matrix"});
    }
    entry.checksum = checksum.get<std::uint32_t>();
    for (const Json& input : inputs)
      entry.groups.push_back(read_groups(subject, input, stack_of(entry.shape, entry.axis)));
    entry.fingerprints =
        read_fingerprints(subject, member(described, "fingerprints"), stack_of(entry.shape, entry.axis));
    file_.weights.emplace(name, std::move(entry));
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
    const auto found = name.is_string() ? file_.inputs->find(std::string(text_of(name))) : file_.inputs->end();
    if (found == file_.inputs->end()) fail(name_, {subject, " has no tensor for its input ", excerpt(name)});
    const Shape& shape = found->second.tensor.shape();
    if (shape[0] != cols) fail(name_, {subject, " sums over ", cols, " values, but its Hessian has shape ", shape});
    return &found->second;
  }

  const fs::path path_;
  const std::string name_;
  CalibrationFile file_;
};

}  // namespace mxq::io::detail
