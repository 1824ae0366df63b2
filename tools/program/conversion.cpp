#include "conversion.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "calibration.hpp"
#include "model.hpp"
#include "selection.hpp"
#include "system.hpp"

namespace mxq::program {
namespace {

io::WriteOptions write_options(const Arguments& arguments) {
  io::WriteOptions options{.activations = arguments.activations, .kv_cache = arguments.kv_cache};
  if (arguments.force) options.existing = io::Existing::replace;
  if (arguments.max_shard_bytes != 0) options.max_shard_bytes = static_cast<std::size_t>(arguments.max_shard_bytes);
  return options;
}

io::Loader loader_named(const std::string& name) {
  if (name.empty()) return io::Loader::any;
  return name == "vllm" ? io::Loader::vllm : io::Loader::transformers;
}

/// Returns the flag that only the config of compressed-tensors can honour, or "".
std::string declaring_flag(const Arguments& arguments) {
  if (arguments.activations == io::Activations::dynamic) return "--activations dynamic";
  if (arguments.activations == io::Activations::static_scales) return "--activations static";
  return arguments.kv_cache == io::KvCache::fp8 ? "--kv-cache fp8" : "";
}

void check_activations(const Arguments& arguments, const std::vector<std::string>& formats) {
  const auto count = [&](const char* name) { return std::ranges::count(formats, name); };
  if (arguments.activations == io::Activations::dynamic && count("nvfp4") == std::ssize(formats)) {
    throw UsageError(
        "--activations dynamic: those of nvfp4 need a calibrated global scale, so they cannot be dynamic; use "
        "--activations static with --data");
  }
  if (arguments.activations == io::Activations::static_scales &&
      count("nvfp4") + count("fp8_row") + count("fp8_tensor") == 0) {
    throw UsageError("--activations static is for nvfp4, fp8_row and fp8_tensor; use --activations dynamic");
  }
}

void check_layout(const Arguments& arguments) {
  // Without --layout, only these flags rule out mxq's own layout, which can store everything.
  const std::string declaring = declaring_flag(arguments);
  const bool is_for_loaders = !declaring.empty() || !arguments.loader.empty();
  const io::Convention convention =
      arguments.layout.value_or(is_for_loaders ? io::Convention::compressed_tensors : io::Convention::mxq);
  const std::string layout(io::convention_name(convention));
  const std::vector<std::string> formats = formats_named_in(arguments);
  if (!arguments.loader.empty() && convention == io::Convention::mxq)
    throw UsageError("--loader does not go with --layout mxq, which only mxq loads");
  if (!declaring.empty() && (arguments.fake || convention != io::Convention::compressed_tensors))
    throw UsageError(declaring + " needs --layout compressed-tensors, without --fake");
  check_activations(arguments, formats);
  if (convention == io::Convention::mxq) return;
  for (const std::string& format : formats) {
    const io::WeightSpec example =
        convention == io::Convention::gpt_oss
            ? io::WeightSpec{"experts.down_proj", {1, 128, 128}, format}
            : io::WeightSpec{"linear.weight", {128, 128}, format, arguments.axis.value_or(io::Axis::last)};
    const std::string fault = io::why_not_stored(example, convention);
    if (!fault.empty()) throw UsageError(fault + "; --layout mxq stores everything");
  }
  if (!arguments.fake && lower_case(arguments.output).ends_with(".safetensors")) {
    throw UsageError("--layout " + layout + " needs a config.json, so -o must be a folder");
  }
}

class QuantizeJob {
 public:
  explicit QuantizeJob(const Arguments& arguments)
      : arguments_(arguments),
        selection_(arguments, io::Sensitive::leave),
        model_(open_model(arguments)),
        output_(path_from(arguments.output)),
        options_{.write = write_options(arguments),
                 .store = arguments.fake ? io::Store::fake : io::Store::quantized,
                 .requantize = arguments.requantize ? io::Requantize::allow : io::Requantize::refuse,
                 .progress = [this](std::size_t done, std::size_t total) { progress_(done, total); },
                 .dtype = arguments.dtype,
                 .calibration = open_calibration(arguments),
                 .loader = loader_named(arguments.loader)} {
    selection_.warn_of_idle_patterns(model_);
    layout_ = arguments.layout ? io::ConventionChoice{*arguments.layout}
                               : io::best_convention(model_, output_, choose_, options_);
    options_.write.convention = layout_.convention;
  }
  QuantizeJob(const QuantizeJob&) = delete;
  QuantizeJob& operator=(const QuantizeJob&) = delete;

  QuantizedModel run(const Supervisor& supervise) {
    return write(supervise,
                 [&] { return io::quantize_checkpoint(model_, output_, choose_, options_, arguments_.context); });
  }

  std::optional<QuantizedModel> run_on_data(const Supervisor& supervise) {
    std::optional<io::QuantizePlan> plan(std::in_place, model_, output_, choose_, options_);
    const std::unique_ptr<ModelRunner> runner = arguments_.host.runner(arguments_, model_);
    if (runner->writes()) plan->check_output();
    if (arguments_.data.bits != 0) {
      if (layout_.convention == io::Convention::gpt_oss)
        throw UsageError("--bits: the layout gpt-oss stores only mxfp4; use --layout mxq");
      wider_ = runner->widen(*plan);
      plan.emplace(model_, output_, choose_, options_);
    }
    const io::Solution solution = runner->solve(*plan);
    if (!runner->writes()) return std::nullopt;
    return write(supervise, [&] { return plan->write(solution, arguments_.context); });
  }

 private:
  [[nodiscard]] io::Choice choose(const io::Weight& weight) const {
    io::Choice choice = selection_.choose(weight, arguments_.formats.front());
    if (const auto found = wider_.find(weight.name()); found != wider_.end()) {
      choice.format = found->second;
      choice.scale_search = method_for(choice.format, arguments_).scale_search;
    }
    return choice;
  }

  QuantizedModel write(const Supervisor& supervise, const std::function<io::Conversion()>& convert) {
    io::Conversion result = supervise([&](const io::ProgressCallback& progress) {
      progress_ = progress;
      return convert();
    });
    return {std::move(result), layout_};
  }

  const Arguments& arguments_;
  const Selection selection_;
  const io::Checkpoint model_;
  const std::filesystem::path output_;
  io::QuantizeCheckpointOptions options_;
  const io::Chooser choose_ = [this](const io::Weight& weight) { return choose(weight); };
  io::ProgressCallback progress_;
  io::ConventionChoice layout_{io::Convention::mxq};
  std::map<std::string, std::string> wider_;  ///< The formats that --bits has chosen.
};

}  // namespace

std::optional<QuantizedModel> quantize_model(const Arguments& arguments, const Supervisor& supervise) {
  if (!arguments.writes_gguf()) check_layout(arguments);
  QuantizeJob job(arguments);
  if (arguments.data.file) return job.run_on_data(supervise);
  return job.run(supervise);
}

io::Conversion dequantize_model(const io::Checkpoint& model, const Arguments& arguments, const Supervisor& supervise) {
  return supervise([&](const io::ProgressCallback& progress) {
    return io::dequantize_checkpoint(model, path_from(arguments.output),
                                     {write_options(arguments), arguments.dtype.value_or(io::DType::f32), progress},
                                     arguments.context);
  });
}

}  // namespace mxq::program
