// The questions that the planner asks of the convention it writes, and the answers of mxq's own convention.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "../writing/gguf_model_writer.hpp"
#include "../writing/weight_writer.hpp"
#include "architecture.hpp"
#include "step.hpp"

namespace mxq::io::detail {

/// The arguments of one call of quantize_checkpoint, and what the model's config says.
struct QuantizeRequest {
  const Checkpoint& model;
  const fs::path& output;
  const QuantizeCheckpointOptions& options;
  /// Whether the caller solves the matrices, through a QuantizePlan.
  bool is_solved = false;
  Architecture architecture{model};

  [[nodiscard]] bool is_fake() const noexcept { return options.store == Store::fake; }

  [[nodiscard]] bool is_calibrated() const noexcept { return is_solved || options.calibration != nullptr; }

  void check_calibration() const {
    if (!options.calibration) return;
    if (is_solved) misuse({"calibration is set, but a QuantizePlan takes a Solution"});
    if (is_single_file(output, options.write) || is_gguf_output(output, options.write))
      refuse_input_as_output({from_utf8(options.calibration->name)}, output, true);
  }

  /// Fails unless the options allow rounding a quantized weight a second time. `cause` says why that is needed.
  void require_requantize(std::initializer_list<MessagePart> cause) const {
    if (options.requantize == Requantize::allow) return;
    fail(model.name(), {join(cause), " loses precision; use Requantize::allow to accept that"});
  }
};

/// The rules of the convention that a conversion writes. The defaults are those of mxq's own convention, which stores
/// any weight as it is. A convention that other projects load derives from LoaderTarget.
class Target {
 public:
  explicit Target(const QuantizeRequest& request) : request_(request) {}
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  /// Fails if the convention does not suit the options or the model at all.
  virtual void check_request() const {
    if (request_.is_fake() || request_.options.loader == Loader::any) return;
    misuse({"a loader is named, but only mxq loads the convention mxq"});
  }

  /// The axis that blocks run along if the chooser names none.
  [[nodiscard]] virtual Axis default_axis(const Weight& weight) const {
    return request_.architecture.reduction_axis(weight);
  }

  /// Whether a weight that is already quantized along the other axis is of use to the convention's loaders.
  [[nodiscard]] virtual bool loads_any_axis() const { return true; }

  /// Why the loaders would not take `weight` in any quantized format, or "".
  [[nodiscard]] virtual std::string layer_fault(const Weight& /*weight*/, const Choice& /*choice*/) const { return {}; }

  /// The steps that store `weight` in `format`, with blocks along `axis`, under the names and shapes that loaders want.
  [[nodiscard]] virtual std::vector<ConversionStep> steps_for(const Weight& weight, std::string_view format,
                                                              Axis axis) const {
    return {written_as(weight, format, axis)};
  }

  /// Why the convention cannot store those steps, or "".
  [[nodiscard]] virtual std::string format_fault(const Weight& weight, std::string_view format, Axis axis) const {
    return storage_fault(writing_rules(request_.options.write.convention), steps_for(weight, format, axis)[0].spec);
  }

  /// Whether steps_for would cut through the scale tiles of a quantized weight, so that its codes cannot be kept.
  [[nodiscard]] virtual bool cuts_tiles(const Weight& /*weight*/) const { return false; }

  /// Whether the user has chosen to leave most weights unquantized by choosing this convention.
  [[nodiscard]] virtual bool stores_only_experts() const { return false; }

  /// Whether the loaders need one format for the experts of all layers, and not only for those of each layer.
  [[nodiscard]] virtual bool needs_experts_alike() const { return false; }

  /// Applies the rules that span several weights.
  virtual void reconcile(ConversionPlan& /*plan*/) const {}

  /// Adds a warning where a loader would raise an error, and fails where it would silently load wrong values.
  virtual void check_loaders(ConversionPlan& /*plan*/) const {}

 protected:
  const QuantizeRequest& request_;
};

/// What the conventions of transformers and vLLM have in common.
class LoaderTarget : public Target {
 public:
  using Target::Target;

  void check_request() const override {
    const WriteOptions& options = request_.options.write;
    if (request_.is_fake() || !is_single_file(request_.output, options)) return;
    misuse({"the output is one file, but ", io::convention_name(options.convention),
            " needs a config.json; expected a folder"});
  }

  [[nodiscard]] bool loads_any_axis() const override { return false; }

  /// A server holds all experts of a module in one format, so one stack is stored only if the other stack can be too.
  [[nodiscard]] std::string format_fault(const Weight& weight, std::string_view format, Axis axis) const override {
    std::string fault = Target::format_fault(weight, format, axis);
    if (!fault.empty() || !is_named_stack(weight.name(), weight.shape())) return fault;
    const Weight* const other = request_.model.find(other_stack_name(weight.name()));
    if (other == nullptr || !is_named_stack(other->name(), other->shape())) return {};
    return Target::format_fault(*other, format, axis);
  }
};

}  // namespace mxq::io::detail
