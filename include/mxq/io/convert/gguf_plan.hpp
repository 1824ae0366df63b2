// Decides what quantizing does with each tensor of a GGUF model whose output is GGUF too.
//
// No tensor changes its name or shape, so each weight is one step. The chosen format gives way where llama.cpp could
// not run it:
//
//   The weight                                                  Becomes
//   is no operand of a GEMM in llama.cpp, or is a router        what it was
//   is an embedding or the output head                          q8_0
//   has rows that are not whole blocks of the format            q8_0, or else what it was
//   is to be nvfp4, but llama.cpp would not apply its scale     nvfp4_e4m3, which has no global scale
//   is to be nvfp4_e4m3, but is outside the range of its scales mxfp4
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../models/llama_cpp.hpp"
#include "calibration_match.hpp"
#include "callbacks.hpp"
#include "target.hpp"

namespace mxq::io::detail {

/// Whether E4M3 block scales suit a weight without a global scale. Under the smallest scale, 2^-9, the elements are
/// 2^-10 apart. That loses more than MXFP4 does if the root mean square of the weights is below 2.5 such steps.
inline bool fits_e4m3_scales(const Weight& weight) {
  constexpr double least_rms = 2.5 * 0x1p-10;
  constexpr std::size_t sampled_rows = 64;
  const Context context;
  const StackShape stack = stack_of(weight.shape(), Axis::last);
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  float amax = 0;
  for (std::size_t matrix = 0; matrix < stack.matrices; ++matrix)
    amax = std::max(amax, reader.amax(whole_weight(weight, Axis::last), matrix));
  double squares = 0;
  for (std::uint64_t sample = 0; sample < sampled_rows; ++sample) {
    const auto row = static_cast<std::size_t>(sample * stack.matrices * stack.rows / sampled_rows);
    reader.values({row / stack.rows, row % stack.rows, 1}, Axis::last).along(Axis::last, [&](auto values) {
      for (std::size_t col = 0; col < stack.cols; ++col) {
        const double value = static_cast<float>(values(0, col));
        squares += value * value;
      }
    });
  }
  const double mean_square = squares / sampled_rows / static_cast<double>(stack.cols);
  return amax == 0 || (amax <= E4M3::max * E2M1::max && mean_square >= least_rms * least_rms);
}

/// Call plan() once.
class GgufPlanner {
 public:
  explicit GgufPlanner(const QuantizeRequest& request) : request_(request), model_(request.model) {
    check_options();
    const GgufFile first_part(model_.files().front());
    architecture_ = find_text(first_part.metadata(), "general.architecture");
    const auto count = [&](const char* key) {
      const auto* const value = find_value<std::uint64_t>(first_part.metadata(), architecture_ + key);
      return value == nullptr ? 0 : *value;
    };
    const std::uint64_t draft_blocks = count(".nextn_predict_layers");
    if (draft_blocks != 0) first_draft_block_ = count(".block_count") - draft_blocks;
  }

  ConversionPlan plan(const Chooser& choose) {
    require_chooser(choose);
    require_decodable();
    std::vector<Choice> choices;
    for (const Weight& weight : model_.weights()) choices.push_back(checked(choose(weight), weight));
    const Calibration calibration = calibration_for(model_, request_.options.calibration);
    for (std::size_t index = 0; index < choices.size(); ++index) plan_weight(model_.weights()[index], choices[index]);
    if (!has_chosen_format_) {
      plan_.result.left.merge(plan_.result.substituted);
      fail_for_lack_of_weights(model_.name(), plan_.result.left);
    }
    if (calibration) attach_calibration(plan_, calibration);
    plan_.is_gguf = true;
    return std::move(plan_);
  }

 private:
  /// A format, and why it is not the chosen one, if it is not. Without a format, the weight stays as it is.
  struct Outcome {
    std::string_view format;
    std::string reason = {};
  };

  void check_options() const {
    const QuantizeCheckpointOptions& options = request_.options;
    check_gguf_output(model_, options.write);
    if (request_.is_fake() || options.dtype)
      misuse({"Store::fake or a dtype is set, but the output is GGUF; dequantize the quantized file instead"});
    if (options.loader != Loader::any) misuse({"a loader is named, but a GGUF output is for llama.cpp"});
    request_.check_calibration();
  }

  /// A few tensors in K-quants are carried over, but a model that consists of them is the wrong input.
  void require_decodable() const {
    std::size_t all = 0;
    std::size_t unreadable = 0;
    std::string_view format;
    for (const Weight& weight : model_.weights()) {
      all += weight.size();
      if (weight.is_plain() || has_values(weight)) continue;
      unreadable += weight.size();
      format = weight.format();
    }
    if (unreadable <= all / 2) return;
    fail(model_.name(), {"is mostly in formats that mxq does not decode, such as ", format,
                         "; start from the model's GGUF in BF16, F16 or F32"});
  }

  [[nodiscard]] Choice checked(Choice choice, const Weight& weight) const {
    const std::string subject = "weight " + quote(weight.name());
    if (!choice.format.empty() && !is_any_of(choice.format, {MXFP4::name, NVFP4::name, NVFP4_E4M3::name, q8_0_name}))
      misuse({subject, ": the format is ", choice.format, ", but GGUF takes mxfp4, nvfp4, nvfp4_e4m3 or q8_0"});
    if (!choice.format.empty() && choice.axis.value_or(Axis::last) != Axis::last)
      misuse(
          {subject, ": the axis is ", static_cast<int>(*choice.axis), ", but blocks run along the last axis in GGUF"});
    if (choice.format != q8_0_name) return checked_choice(std::move(choice), weight, request_.is_calibrated());
    if (choice.scale_rule != ScaleRule::floor || choice.scale_search != ScaleSearch::none)
      misuse({subject, ": scale_rule or scale_search is set, but q8_0 cannot use it"});
    return choice;
  }

  void plan_weight(const Weight& weight, const Choice& choice) {
    const auto [format, reason] = outcome_for(weight, choice);
    Conversion& result = plan_.result;
    const bool is_kept = format.empty() || ggml_type_of(format) == weight.format();
    plan_.steps.push_back(is_kept ? unchanged(weight) : quantizing(weight, format, choice));
    if (format.empty()) return result.left[reason].push_back(weight.name());
    has_chosen_format_ = has_chosen_format_ || format != q8_0_name || choice.format == q8_0_name;
    (is_kept ? result.repacked : result.converted).push_back(weight.name());
    result.formats[weight.name()] = is_kept ? weight.format() : format;
    if (!is_kept && !reason.empty()) result.substituted[join({format, ": ", reason})].push_back(weight.name());
  }

  [[nodiscard]] ConversionStep quantizing(const Weight& weight, std::string_view format, const Choice& choice) const {
    if (!weight.is_plain()) {
      request_.require_requantize({"weight ", quote(weight.name()), " is already ", weight.format(),
                                   ", and unless you leave it out in the chooser, quantizing it again to ", format});
    }
    ConversionStep step = written_as(weight, format, Axis::last);
    step.format = mxq::find_format(format);
    step.scale_method = {choice.scale_rule, choice.scale_search, request_.is_calibrated()};
    return step;
  }

  [[nodiscard]] Outcome outcome_for(const Weight& weight, const Choice& choice) const {
    if (choice.format.empty()) return {"", choice.reason};
    if (!weight.fault().empty()) return {"", "mxq does not understand its layer"};
    const std::string reason = io::reason_to_leave(weight, choice.sensitive);
    const bool wants_precision = reason == embedding_kind || reason == head_kind;
    if (!reason.empty() && !wants_precision) return {"", reason};
    if (const std::string_view need = llama_cpp_float_reason(weight.name()); !need.empty() && weight.is_plain())
      return {"", std::string(need)};
    if (ggml_type_of(choice.format) == weight.format()) return {choice.format};
    if (weight.is_quantized() && choice.sensitive == Sensitive::leave &&
        !kind_of(weight.name(), sensitive_kinds).empty())
      return {"", "sensitive, and already quantized"};

    const std::size_t cols = weight.shape().back();
    if (cols % q8_0_length != 0) return {"", join({"the width is not a multiple of ", q8_0_length})};
    if (wants_precision) return {q8_0_name, choice.format == q8_0_name ? "" : reason};
    const std::size_t block = find_ggml_type(ggml_type_of(choice.format))->block_values;
    if (cols % block != 0) return {q8_0_name, join({"the width is not a multiple of ", block})};
    if (ggml_type_of(choice.format) != NVFP4::name) return {choice.format};
    if (choice.format == NVFP4::name && can_have_scale(weight)) return {NVFP4::name};
    if (!fits_e4m3_scales(weight)) return {MXFP4::name, "too small or too large for nvfp4 without a global scale"};
    return {NVFP4_E4M3::name, choice.format == NVFP4::name ? "llama.cpp might not apply a global scale" : ""};
  }

  [[nodiscard]] bool can_have_scale(const Weight& weight) const {
    const std::string& name = weight.name();
    const std::string_view number = leaf_of(parent_of(parent_of(name)));
    std::uint64_t block = 0;
    std::from_chars(number.data(), number.data() + number.size(), block);
    const bool has_bias = model_.find(join({path_of(name), "bias"})) != nullptr;
    return block < first_draft_block_ && model_.find(scale_name_of(name)) == nullptr &&
           weight.shape().size() == (contains_any(name, {"_exps."}) ? 3U : 2U) &&
           llama_cpp_applies_scale(architecture_, name, has_bias);
  }

  const QuantizeRequest request_;
  const Checkpoint& model_;
  std::string architecture_;
  /// llama.cpp may skip the last blocks, which only draft further tokens, and then fails on their scales.
  std::uint64_t first_draft_block_ = ~std::uint64_t{0};
  bool has_chosen_format_ = false;
  ConversionPlan plan_;
};

}  // namespace mxq::io::detail
