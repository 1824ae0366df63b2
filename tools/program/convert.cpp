// mxq quantize and mxq dequantize: decide what becomes of each weight, then stream it to a new checkpoint.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include <mxq/io/writer.hpp>

#include "model.hpp"
#include "selection.hpp"
#include "streaming.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

using io::detail::join;
using io::detail::quote;

/// A weight and what it is written as. It passes through `format`, if there is one.
struct Step {
  const io::Weight& weight;
  io::WeightSpec spec;
  const table::Entry* format = nullptr;
};

Step unchanged(const io::Weight& weight) {
  return {weight, {weight.name(), weight.shape(), std::string(weight.format()), weight.axis()}};
}

Step dequantized(const io::Weight& weight, io::DType dtype) {
  return {weight, {weight.name(), weight.shape(), std::string(io::dtype_name(dtype)), weight.axis()}};
}

class Converter {
 public:
  Converter(const io::Checkpoint& model, const std::vector<Step>& steps, const Arguments& arguments)
      : arguments_(arguments), writer_(arguments.output, specs_of(steps), options_of(model, arguments)) {}

  void run(const std::vector<Step>& steps, const char* verb) {
    std::size_t values = 0;
    for (const Step& step : steps) values += step.weight.size();
    Progress progress(verb, values);
    for (const Step& step : steps) {
      if (step.weight.is_plain() && step.format == nullptr) {
        copy(step.weight.tensor(), progress);
      } else {
        convert(step, progress);
      }
    }
    progress.advance(0);
    writer_.commit();
  }

  /// The weights that were written with NaN or infinite values.
  [[nodiscard]] const std::vector<std::string>& non_finite() const { return non_finite_; }

 private:
  static std::vector<io::WeightSpec> specs_of(const std::vector<Step>& steps) {
    std::vector<io::WeightSpec> specs;
    specs.reserve(steps.size());
    for (const Step& step : steps) specs.push_back(step.spec);
    return specs;
  }

  static io::WriteOptions options_of(const io::Checkpoint& model, const Arguments& arguments) {
    io::WriteOptions options{.convention = arguments.layout, .source = &model};
    if (arguments.force) options.existing = io::Existing::replace;
    if (arguments.max_shard_bytes != 0) options.max_shard_bytes = arguments.max_shard_bytes;
    return options;
  }

  void copy(const io::Tensor& tensor, Progress& progress) {
    constexpr std::size_t piece = std::size_t{6} << 20;  // Whole items of every type.
    for (std::size_t first = 0; first < tensor.bytes().size(); first += piece) {
      const auto bytes = tensor.bytes().subspan(first, std::min(piece, tensor.bytes().size() - first));
      writer_.write_bytes(tensor.name(), bytes, first);
      tensor.release(first, bytes.size());
      progress.advance(bytes.size() * 8 / io::dtype_bits(tensor.dtype()));
    }
  }

  void convert(const Step& step, Progress& progress) {
    const Context& context = arguments_.context;
    const io::Axis axis = step.spec.axis;
    const table::Entry& format = step.format != nullptr ? *step.format : table::find(step.weight.format());
    const std::optional<io::DType> dtype = io::detail::find_dtype(step.spec.format);
    WeightReader reader(step.weight, context);
    BandQuantizer quantizer(format, arguments_.scale_rule.value_or(ScaleRule::floor), scratch_, context);
    float amax = 0;
    bool is_finite = true;
    for_each_band(step.weight, axis, quantizer.tile_rows(), context, [&](const Band& band) {
      if (step.format != nullptr && band.first == 0 && quantizer.needs_amax()) amax = reader.amax(band.matrix);
      const QuantizedRows rows =
          step.format != nullptr ? quantizer.quantize(reader.values(band, axis), axis, amax) : reader.quantized(band);
      if (dtype) {
        const Block values = dequantize_rows(format, rows, axis, *dtype, decoded_, context);
        is_finite = is_finite && std::isfinite(amax_of(values, context));
        write_values(step.spec, band, values);
      } else {
        is_finite = is_finite && (step.format == nullptr || !quantizer.has_nan_block(rows));
        io::detail::Internals::write_rows(writer_, step.spec.name, format.name, rows, band.matrix, band.first);
      }
      progress.advance(rows.rows * rows.cols);
    });
    if (!is_finite) non_finite_.push_back(step.spec.name);
  }

  /// A band is rows of the file's matrix, or else some columns of all its rows.
  void write_values(const io::WeightSpec& spec, const Band& band, const Block& values) {
    const io::detail::Stack stack = io::detail::stack_of(spec.shape, io::Axis::last);
    const std::size_t item = io::dtype_bits(values.dtype) / 8;
    const std::size_t first =
        band.matrix * stack.rows * stack.cols + band.first * (spec.axis == io::Axis::last ? stack.cols : 1);
    const std::size_t run = values.cols == stack.cols ? values.rows : 1;
    for (std::size_t row = 0; row < values.rows; row += run) {
      writer_.write_bytes(spec.name, {values.data + row * values.row_bytes(), run * values.row_bytes()},
                          (first + row * stack.cols) * item);
    }
  }

  const Arguments& arguments_;
  io::CheckpointWriter writer_;
  io::detail::RowScratch scratch_;
  mxq::detail::Buffer decoded_;
  std::vector<std::string> non_finite_;
};

void write_checkpoint(const io::Checkpoint& model, const std::vector<Step>& steps, const Arguments& arguments,
                      const char* verb) {
  for (const Step& step : steps) {
    if (step.weight.is_plain() || step.weight.is_quantized()) continue;
    io::detail::fail(arguments.model, {"weight ", quote(step.weight.name()), " is in ggml's format ",
                                       step.weight.format(), "; mxq decodes only its mxfp4 and nvfp4"});
  }
  if (arguments.convention == io::Convention::none &&
      (model.metadata().contains(io::detail::own_version_key) ||
       !io::detail::quantization_settings(io::detail::config_of(model)).is_null())) {
    io::detail::fail(arguments.model,
                     {"says that it is quantized, so its raw tensors would lose their meaning in a new checkpoint"});
  }
  defer_signals();
  Converter converter(model, steps, arguments);
  converter.run(steps, verb);
  for (const std::string& name : converter.non_finite()) {
    std::cerr << "mxq: warning: " << io::printable(quote(name)) << " was written with NaN or infinite values\n";
  }
}

/// Chooses what `mxq quantize` does with each weight.
class QuantizePlan {
 public:
  QuantizePlan(const io::Checkpoint& model, const Selection& selection, const Arguments& arguments)
      : arguments_(arguments), format_(table::find(arguments.formats.front())) {
    for (const io::Weight& weight : model.weights()) {
      const std::string reason = selection.reason_to_leave(weight);
      steps.push_back(weight.is_quantized() ? plan_quantized(weight, reason) : plan_plain(weight, reason));
    }
    if (quantized + repacked == 0) fail_for_lack_of_weights(arguments, omissions);
  }

  std::vector<Step> steps;
  Omissions omissions;
  std::size_t quantized = 0;
  std::size_t repacked = 0;

 private:
  [[nodiscard]] io::WeightSpec target(const io::Weight& weight) const {
    return {weight.name(), weight.shape(), std::string(format_.name), arguments_.axis};
  }

  Step quantize(const io::Weight& weight, io::DType original) {
    ++quantized;
    Step step{weight, target(weight), &format_};
    if (arguments_.fake) step.spec.format = io::dtype_name(original);
    return step;
  }

  Step plan_plain(const io::Weight& weight, std::string reason) {
    if (reason.empty()) reason = io::detail::storage_fault(arguments_.layout, target(weight));
    if (reason.empty() && arguments_.layout != io::Convention::mxq && is_embedding(weight.name())) {
      reason = "compressed-tensors stores only the matrices of Linear layers";
    }
    if (reason.empty()) return quantize(weight, weight.tensor().dtype());
    omissions[reason].push_back(weight.name());
    return unchanged(weight);
  }

  Step plan_quantized(const io::Weight& weight, const std::string& reason) {
    const bool agrees = weight.format() == format_.name && weight.axis() == arguments_.axis;
    const bool changes = reason.empty() && !agrees;
    const std::string subject = join({"weight ", quote(weight.name()), " is already ", weight.format(),
                                      weight.axis() == arguments_.axis ? "" : " along the other axis"});
    if (changes && !arguments_.requantize) {
      io::detail::fail(arguments_.model, {subject, ", and quantizing it again to ", format_.name,
                                          " loses precision; pass --requantize to allow it, or --exclude it"});
    }
    std::string fault = io::detail::storage_fault(arguments_.layout, changes ? target(weight) : unchanged(weight).spec);
    if (fault.empty() && !changes && !agrees && arguments_.layout != io::Convention::mxq) {
      fault = "this layout takes one format for the whole model";
    }
    if (!fault.empty() && !arguments_.fake) io::detail::fail(arguments_.model, {subject, ", but ", fault});

    if (changes) return quantize(weight, io::DType::f32);
    if (reason.empty()) {
      ++repacked;
    } else {
      omissions[reason].push_back(weight.name());
    }
    return arguments_.fake ? dequantized(weight, io::DType::f32) : unchanged(weight);
  }

  const Arguments& arguments_;
  const table::Entry& format_;
};

void check_layout(const Arguments& arguments) {
  if (arguments.layout == io::Convention::mxq) return;
  const io::WeightSpec example{"linear.weight", {128, 128}, arguments.formats.front(), arguments.axis};
  const std::string fault = io::detail::storage_fault(arguments.layout, example);
  if (!fault.empty()) throw UsageError(fault + "; --layout mxq stores everything");
  if (!arguments.fake && arguments.output.ends_with(io::detail::safetensors_ending)) {
    throw UsageError("--layout compressed-tensors needs a config.json, so -o must be a folder");
  }
}

/// These models keep their matrices in Conv1D layers, as [in, out].
void check_linear_layers(const io::Checkpoint& model, const Arguments& arguments) {
  const io::detail::Json config = io::detail::config_of(model);
  const std::string_view type = io::detail::text_of(io::detail::member(config, "model_type"));
  if (arguments.layout == io::Convention::mxq || (type != "gpt2" && type != "openai-gpt")) return;
  io::detail::fail(arguments.model,
                   {"a ", type, " model has no Linear layers for compressed-tensors to load; use --axis -2 ",
                    "with --layout mxq or --fake"});
}

}  // namespace

void run_quantize(const Arguments& arguments) {
  check_layout(arguments);
  const Selection selection(arguments, Sensitive::leave);
  const io::Checkpoint model = open_model(arguments);
  check_linear_layers(model, arguments);
  const QuantizePlan plan(model, selection, arguments);
  write_checkpoint(model, plan.steps, arguments, "Quantizing");

  print_omissions("Left as they are:", plan.omissions);
  const std::string& format = arguments.formats.front();
  if (plan.quantized != 0) {
    std::cout << "Quantized " << counted(plan.quantized, "tensor") << " to " << format
              << (arguments.fake ? " and back.\n" : ".\n");
  }
  if (plan.repacked != 0) {
    std::cout << (arguments.fake ? "Dequantized " : "Repacked ") << counted(plan.repacked, "tensor") << " already in "
              << format << ".\n";
  }
  std::cout << "Wrote " << io::printable(arguments.output) << '\n';
}

void run_dequantize(const Arguments& arguments) {
  const io::Checkpoint model = open_model(arguments);
  std::vector<Step> steps;
  for (const io::Weight& weight : model.weights()) {
    steps.push_back(weight.is_quantized() ? dequantized(weight, arguments.dtype) : unchanged(weight));
  }
  write_checkpoint(model, steps, arguments, "Dequantizing");
  if (std::ranges::any_of(model.weights(),
                          [](const io::Weight& weight) { return weight.convention() == io::Convention::gpt_oss; })) {
    std::cout << "The experts are [experts, out, in]; transformers wants the last two axes swapped when unquantized.\n";
  }
  const auto count = static_cast<std::size_t>(
      std::ranges::count_if(model.weights(), [](const io::Weight& weight) { return weight.is_quantized(); }));
  std::cout << "Dequantized " << counted(count, "tensor") << " to " << io::dtype_name(arguments.dtype) << " and copied "
            << steps.size() - count << ".\nWrote " << io::printable(arguments.output) << '\n';
}

}  // namespace mxq::program
