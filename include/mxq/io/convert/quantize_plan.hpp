// Decides what quantizing does with each weight of a checkpoint, before anything is written.
//
// The result is a list of ConversionSteps, which the Converter carries out. The planner itself knows no convention: it
// asks a Target, and each convention's Target is one file. select() gives every weight one of five outcomes:
//
//   The weight is          The chooser wants            Outcome
//   plain                  no format                    leave: copied, or decoded if it has codes
//   plain                  a format                     quantize; or leave, if the Target has a fault with it
//   quantized              no format                    keep_codes, and listed as left
//   quantized              its own format and axis      keep_codes, and listed as repacked
//   quantized              another format or axis       requantize, if the options allow it
//
// Codes that mxq can only decode, such as ggml's Q8_0, count as plain, but quantizing them needs Requantize::allow. A
// quantized weight that the Target's loaders would not take quantized is decoded. If only its format is what the Target
// cannot store, planning fails.
//
// finish() then applies the rules about the output as a whole. Store::fake is planned like the quantized output, and
// its steps are changed to write values only at the end, so that both outputs hold the same values.
//
// Example: a BF16 Qwen3-MoE layer with 2 experts goes to mxfp4 under compressed-tensors.
//
//   input_layernorm.weight    [64]          the chooser wants no format   1 step that copies it
//   self_attn.q_proj.weight   [64, 64]      quantize                      1 step
//   mlp.gate.weight           [2, 64]       layer_fault: a router         1 step that copies it
//   mlp.experts.gate_up_proj  [2, 256, 64]  quantize                      4 steps, which write the [128, 64] matrices
//                                                                         experts.{0,1}.{gate,up}_proj.weight
//
// With nvfp4, reconcile() would also make q_proj share its global scale with k_proj and v_proj, and each expert's
// gate_proj with its up_proj, and check_loaders() would refuse the output unless it is for vLLM alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "calibration_match.hpp"
#include "callbacks.hpp"
#include "dequantize_plan.hpp"
#include "gguf_plan.hpp"
#include "target.hpp"
#include "target_compressed_tensors.hpp"
#include "target_gpt_oss.hpp"

namespace mxq::io::detail {

/// Throws std::invalid_argument if mxq does not write the request's convention.
inline std::unique_ptr<const Target> make_target(const QuantizeRequest& request) {
  const Convention convention = request.options.write.convention;
  static_cast<void>(writing_rules(convention));
  if (convention == Convention::compressed_tensors) return std::make_unique<CompressedTensorsTarget>(request);
  if (convention == Convention::gpt_oss) return std::make_unique<GptOssTarget>(request);
  return std::make_unique<Target>(request);
}

/// Call select() and then finish(), once each.
class QuantizePlanner {
 public:
  QuantizePlanner(const Checkpoint& model, const fs::path& output, const QuantizeCheckpointOptions& options,
                  bool is_solved = false)
      : request_{model, output, options, is_solved}, target_(make_target(request_)) {}
  QuantizePlanner(const QuantizePlanner&) = delete;
  QuantizePlanner& operator=(const QuantizePlanner&) = delete;

  [[nodiscard]] const Target& target() const noexcept { return *target_; }

  /// Plans each weight on its own, and returns the plan so far.
  const ConversionPlan& select(const Chooser& choose) {
    check_options();
    check_convertible(request_.model);
    calibration_ = calibration_for(request_.model, request_.options.calibration);
    for (const Weight& weight : request_.model.weights()) {
      const Choice choice = ask_chooser(choose, weight, request_.is_calibrated());
      if (stored_of(weight).depends_on_settings) continue;  // keep_or_drop_activation_scales decides.
      if (const std::string fault = layer_fault(weight, choice); !fault.empty()) {
        leave(weight, fault);
      } else if (weight.is_quantized()) {
        plan_quantized(weight, choice);
      } else {
        plan_plain(weight, choice);
      }
      if (!choice.format.empty() && io::reason_to_leave(weight).empty()) wanted_.insert(weight.name());
    }
    return plan_;
  }

  /// Applies the rules about the output as a whole, and returns the plan.
  ConversionPlan finish() {
    if (plan_.result.converted.empty() && plan_.result.repacked.empty())
      fail_for_lack_of_weights(request_.model.name(), plan_.result.left);
    if (!target_->stores_only_experts()) require_most_stored();
    target_->reconcile(plan_);
    if (calibration_) attach_calibration(plan_, calibration_);
    if (request_.is_fake()) {
      write_values_instead_of_codes();
    } else {
      target_->check_loaders(plan_);
    }
    keep_or_drop_activation_scales();
    return std::move(plan_);
  }

 private:
  void check_options() const {
    const QuantizeCheckpointOptions& options = request_.options;
    if (options.dtype) check_value_type(*options.dtype);
    if (options.dtype && !request_.is_fake()) misuse({"dtype is set, expected Store::fake with it"});
    if (request_.is_fake() && !declarations_of(options.write).empty())
      misuse({"activations are to be quantized, but Store::fake writes no quantization settings"});
    const bool needs_ranges =
        options.write.activations == Activations::static_scales || options.write.kv_cache == KvCache::fp8;
    if (needs_ranges && !request_.is_solved)
      misuse({"static scales need the ranges of the activations; expected a QuantizePlan and its Solution"});
    target_->check_request();
    request_.check_calibration();
  }

  /// Why the weight is not to be stored in a quantized format at all, or "".
  [[nodiscard]] std::string layer_fault(const Weight& weight, const Choice& choice) const {
    if (!weight.is_quantized() && choice.format.empty()) return choice.reason;
    return target_->layer_fault(weight, choice);
  }

  void plan_plain(const Weight& weight, const Choice& choice) {
    const Axis axis = choice.axis.value_or(target_->default_axis(weight));
    const std::string fault = target_->format_fault(weight, choice.format, axis);
    if (!fault.empty()) return leave(weight, fault);
    if (!weight.is_plain()) require_requantize(weight, choice, weight.axis());
    quantize(weight, choice, axis);
  }

  void plan_quantized(const Weight& weight, const Choice& choice) {
    if (choice.format.empty()) return keep_codes(weight, plan_.result.left[choice.reason]);
    const bool has_format = weight.format() == choice.format;
    // Changing the axis rounds again, so the default axis is imposed only where that is allowed or unavoidable.
    const bool keeps_axis =
        has_format && target_->loads_any_axis() && request_.options.requantize == Requantize::refuse;
    const Axis axis = choice.axis.value_or(keeps_axis ? weight.axis() : target_->default_axis(weight));
    if (has_format && axis == weight.axis() && !target_->cuts_tiles(weight)) {
      plan_.result.formats[weight.name()] = choice.format;
      return keep_codes(weight, plan_.result.repacked);
    }
    requantize(weight, choice, axis);
  }

  /// Copies a weight, or decodes it to a type that holds its values exactly: BF16 for an FP8 cast, and otherwise F32.
  void leave(const Weight& weight, const std::string& reason) {
    plan_.result.left[reason].push_back(weight.name());
    const DType dtype = request_.options.dtype.value_or(weight.is_plain() ? DType::bf16 : DType::f32);
    plan_.steps.push_back(is_decodable(stored_of(weight)) ? dequantized(weight, dtype) : unchanged(weight));
  }

  void quantize(const Weight& weight, const Choice& choice, Axis axis) {
    plan_.result.converted.push_back(weight.name());
    plan_.result.formats[weight.name()] = choice.format;
    for (ConversionStep& step : target_->steps_for(weight, choice.format, axis)) {
      step.format = &mxq::format_named(choice.format);
      step.scale_method = {choice.scale_rule, choice.scale_search, request_.is_calibrated()};
      plan_.steps.push_back(std::move(step));
    }
  }

  void requantize(const Weight& weight, const Choice& choice, Axis axis) {
    require_requantize(weight, choice, axis);
    require_storable(weight, axis, target_->format_fault(weight, choice.format, axis));
    quantize(weight, choice, axis);
  }

  /// Writes a quantized weight with its codes and scales unchanged, and adds its name to `list`.
  void keep_codes(const Weight& weight, std::vector<std::string>& list) {
    const std::string fault = target_->cuts_tiles(weight)
                                  ? "its tiles span two layers"
                                  : target_->format_fault(weight, weight.format(), weight.axis());
    require_storable(weight, weight.axis(), fault);
    list.push_back(weight.name());
    if (!fault.empty()) return plan_.steps.push_back(unchanged(weight));
    std::ranges::move(target_->steps_for(weight, weight.format(), weight.axis()), std::back_inserter(plan_.steps));
  }

  /// How a message about a quantized weight starts, if its blocks are to run along `axis`.
  static std::string already_quantized(const Weight& weight, Axis axis) {
    return join({"weight ", quote(weight.name()), " is already ", weight.format(),
                 axis != weight.axis() ? " along the other axis" : ""});
  }

  void require_requantize(const Weight& weight, const Choice& choice, Axis axis) const {
    request_.require_requantize({already_quantized(weight, axis),
                                 ", and unless you leave it out in the chooser, quantizing it again to ",
                                 choice.format});
  }

  /// Fails if there is a `fault`. Store::fake writes only values, so it can go on.
  void require_storable(const Weight& weight, Axis axis, const std::string& fault) const {
    if (fault.empty() || request_.is_fake()) return;
    fail(request_.model.name(), {already_quantized(weight, axis), ", but ", fault});
  }

  /// Fails if the convention would leave chosen weights unquantized that are half of the model, or two thirds of all
  /// that are chosen. The weights that mxq leaves by default, such as embeddings and encoders, do not count as chosen.
  void require_most_stored() const {
    std::size_t all = 0;
    for (const std::string& name : wanted_) all += request_.model.find(name)->size();
    std::size_t left = 0;
    std::string example;
    for (const auto& [reason, names] : plan_.result.left) {
      for (const std::string& name : names) {
        if (!wanted_.contains(name)) continue;
        const std::size_t size = request_.model.find(name)->size();
        if (reason == tower_kinds[0].name) {
          all -= size;
        } else {
          left += size;
          example = join({quote(name), ": ", reason});
        }
      }
    }
    std::size_t whole = 0;
    for (const Weight& weight : request_.model.weights()) whole += weight.size();
    if (left <= whole / 2 && left <= all - all / 3) return;
    const bool is_gpt_oss = request_.architecture.has(ModelTrait::gpt_oss);
    fail(request_.model.name(),
         {std::uint64_t{100} * left / all, "% of the chosen weights would stay unquantized, such as ", example,
          "; use ", is_gpt_oss ? "Convention::gpt_oss" : "Convention::mxq", ", or leave them out in the chooser"});
  }

  /// For Store::fake: each step that would write codes writes their values, to where they are in the original weight.
  void write_values_instead_of_codes() {
    for (ConversionStep& step : plan_.steps) {
      if (mxq::find_format(step.spec.format) == nullptr) continue;
      const Weight& weight = *step.weight;
      const DType own = is_decodable(stored_of(weight)) ? DType::f32 : weight.tensor().dtype();
      step.spec = written_as(weight, io::dtype_name(request_.options.dtype.value_or(own)), step.from.axis).spec;
      step.to_matrix = step.from.first_matrix;
      step.to_row = step.from.first_row;
    }
    arrange_plain_experts(plan_.steps, request_.architecture);
  }

  /// Scales of activations stay only if the source's quantization settings, which give them their meaning, stay too.
  void keep_or_drop_activation_scales() {
    const bool keeps = keeps_settings(request_.model, specs_of(plan_.steps), request_.options.write);
    for (const Weight& weight : request_.model.weights()) {
      if (!stored_of(weight).depends_on_settings) continue;
      (keeps ? plan_.result.left["scale of activations"] : plan_.result.dropped).push_back(weight.name());
      if (keeps) plan_.steps.push_back(unchanged(weight));
    }
  }

  const QuantizeRequest request_;
  const std::unique_ptr<const Target> target_;
  ConversionPlan plan_;
  Calibration calibration_;
  std::set<std::string> wanted_;  ///< The chosen weights, except those that mxq leaves by default.
};

inline ConversionPlan plan_quantizing(const Checkpoint& model, const fs::path& output, const Chooser& choose,
                                      const QuantizeCheckpointOptions& options) {
  if (is_gguf_output(output, options.write)) return GgufPlanner({model, output, options}).plan(choose);
  QuantizePlanner planner(model, output, options);
  planner.select(choose);
  return planner.finish();
}

}  // namespace mxq::io::detail
