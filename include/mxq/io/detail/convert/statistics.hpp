// The file that `python -m mxq.calibrate` writes. docs/calibration.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../../checkpoint.hpp"
#include "../../conversion.hpp"
#include "bands.hpp"

namespace mxq::io::detail {

/// The mean of x x^T over the input of some matrices.
struct InputMoments {
  Tensor tensor;  ///< [K, K], or only the diagonal [K].
  std::size_t tokens;

  [[nodiscard]] bool is_diagonal() const noexcept { return tensor.shape().size() == 1; }
};

/// Quantizes a band whose rows run along `axis`, by a Hessian that has been factored. Of the options it takes the
/// supplied scales.
using Corrector = std::function<void(const BandValues& values, Axis axis, const DynamicView& rows,
                                     const QuantizeOptions& options, const Context& context)>;

/// Only <mxq/io/calibration.hpp> has one, so that converting without it needs no Eigen.
using MakeCorrector = Corrector (*)(const InputMoments& input, const FormatInfo& format, const Context& context);

class Statistics {
 public:
  static constexpr const char* key = "mxq.calibration";
  static constexpr int version = 1;

  Statistics(const fs::path& path, MakeCorrector make) : name_(path.string()), make_corrector_(make) {
    const SafetensorsFile file(path);
    const auto entry = file.metadata().find(key);
    if (entry == file.metadata().end()) fail(name_, {"holds no statistics; `python -m mxq.calibrate` writes them"});
    const Json description = parse_object(entry->second, name_, key);
    if (member(description, "version") != version) {
      fail(name_,
           {"has statistics of version ", excerpt(member(description, "version")), ", and this mxq reads ", version});
    }
    for (const Tensor& tensor : file.tensors()) read_input(tensor, member(description, "tokens"));
    const Json& weights = member(description, "weights");
    if (!weights.is_object()) fail(name_, {key, " needs an object \"weights\""});
    for (const auto& [name, weight] : weights.get_ref<const Json::object_t&>()) read_weight(name, weight);
  }
  Statistics(const Statistics&) = delete;
  Statistics& operator=(const Statistics&) = delete;

  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// `model` may be a part of the one that was run, but no weight may differ.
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
  }

  /// Null if the text did not reach that matrix, or if its products sum over the other axis.
  [[nodiscard]] const InputMoments* find(const Weight& weight, std::size_t matrix, Axis axis) const {
    const auto found = weights_.find(weight.name());
    return found == weights_.end() || found->second.axis != axis ? nullptr : found->second.inputs[matrix];
  }

  [[nodiscard]] Corrector corrector(const InputMoments& input, const FormatInfo& format, const Context& context) const {
#if MXQ_EXCEPTIONS
    try {
      return make_corrector_(input, format, context);
    } catch (const std::invalid_argument& fault) {  // It is the file's, not the caller's.
      fail(name_, {std::string_view(fault.what()).substr(std::strlen("mxq: "))});
    }
#else
    return make_corrector_(input, format, context);
#endif
  }

 private:
  struct Entry {
    Shape shape;
    Axis axis;
    std::uint32_t checksum;
    std::vector<const InputMoments*> inputs;  ///< By matrix.
  };

  static std::uint32_t checksum_of(const Weight& weight) {
    const Stack stack = stack_of(weight.shape(), Axis::last);
    const Context context;
    WeightReader reader(weight, context);
    const mxq::detail::ExactEnvironment environment;
    std::uint32_t sum = 0;
    std::uint32_t place = 0;
    for (const Band& row : {Band{0, 0, 1}, Band{stack.matrices - 1, stack.rows - 1, 1}}) {
      reader.values(row, Axis::last).along(Axis::last, [&](auto values) {
        for (std::size_t col = 0; col < stack.cols; ++col)
          sum += ++place * BFloat16(static_cast<float>(values(0, col))).bits;
      });
    }
    return sum;
  }

  void read_input(const Tensor& tensor, const Json& all_tokens) {
    const Shape& shape = tensor.shape();
    const std::string subject = "tensor " + quote(tensor.name());
    if (tensor.dtype() != DType::f32 || shape.empty() || shape.size() > 2 || shape.front() != shape.back()) {
      fail(name_, {subject, " is ", io::dtype_name(tensor.dtype()), " ", shape, ", expected F32 [K, K] or [K]"});
    }
    const Json& tokens = member(all_tokens, tensor.name().c_str());
    if (!tokens.is_number_unsigned() || tokens == 0) fail(name_, {subject, " needs a positive number of tokens"});
    inputs_.emplace(tensor.name(), InputMoments{tensor, tokens.get<std::size_t>()});
  }

  void read_weight(const std::string& name, const Json& described) {
    const std::string subject = "weight " + quote(name);
    const Json& axis = member(described, "axis");
    const Json& checksum = member(described, "checksum");
    const Json& inputs = member(described, "inputs");
    Entry entry{{}, axis == -2 ? Axis::second_last : Axis::last, 0, {}};
    if (!read_sizes(member(described, "shape"), entry.shape) || entry.shape.size() < 2 ||
        !shape_fault(entry.shape).empty() || (axis != -1 && axis != -2) || !checksum.is_number_unsigned() ||
        !inputs.is_array() || inputs.size() != product(entry.shape, 2)) {
      fail(name_, {subject, " needs a shape, an axis, a checksum and an input for each matrix"});
    }
    entry.checksum = checksum.get<std::uint32_t>();
    for (const Json& input : inputs) {
      const auto found = input.is_string() ? inputs_.find(std::string(text_of(input))) : inputs_.end();
      if (found == inputs_.end() && !input.is_null())
        fail(name_, {subject, " has no tensor for its input ", excerpt(input)});
      const InputMoments* const moments = entry.inputs.emplace_back(input.is_null() ? nullptr : &found->second);
      const std::size_t cols = stack_of(entry.shape, entry.axis).cols;
      if (moments != nullptr && moments->tensor.shape()[0] != cols) {
        fail(name_, {subject, " sums over ", cols, " values, but its Hessian has shape ", moments->tensor.shape()});
      }
    }
    weights_.emplace(name, std::move(entry));
  }

  std::string name_;
  MakeCorrector make_corrector_;
  std::map<std::string, InputMoments> inputs_;
  std::map<std::string, Entry> weights_;
};

}  // namespace mxq::io::detail
