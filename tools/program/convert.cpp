// mxq quantize and mxq dequantize.
#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <mxq/io/convert.hpp>

#include "calibration.hpp"
#include "model.hpp"
#include "selection.hpp"
#include "system.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

io::WriteOptions write_options(const Arguments& arguments) {
  io::WriteOptions options{.activations = arguments.activations};
  if (arguments.force) options.existing = io::Existing::replace;
  if (arguments.max_shard_bytes != 0) options.max_shard_bytes = arguments.max_shard_bytes;
  return options;
}

/// Runs `convert(progress)` under a progress bar.
template <class Convert>
io::Conversion run_conversion(const char* action, const Convert& convert) {
  defer_signals();
  return with_progress_bar(action, convert);
}

void print_files(const char* title, const std::vector<std::string>& names, std::size_t most) {
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i)
    std::cout << (i == 0 ? title : ", ") << io::printable(names[i]);
  if (!names.empty()) std::cout << (names.size() > most ? " and more\n" : "\n");
}

/// Prints the end of the output of both commands. The warnings come last, so that they do not scroll away.
void print_outcome(const io::Conversion& result, const Arguments& arguments, const std::string& loaders) {
  if (!result.dropped.empty()) {
    std::cout << "Dropped " << counted(result.dropped.size(), "tensor")
              << " that only served the old quantization, such as " << io::printable(result.dropped.front()) << ".\n";
  }
  print_files("Copied: ", result.files_copied, result.files_copied.size());
  print_files("Not copied: ", result.files_left, 12);
  std::cout << loaders << "Wrote " << io::printable(arguments.output) << std::endl;
  for (const std::string& name : result.non_finite)
    warn('"' + name + "\" holds NaN or infinite values, as it did in the input");
  for (const std::string& warning : result.warnings) warn(warning);
}

std::string who_loads(const Arguments& arguments, const io::ConventionChoice& layout, const io::Conversion& result) {
  if (arguments.fake) return "It loads wherever the unquantized model does.\n";
  if (layout.convention == io::Convention::mxq) {
    const std::string reason =
        layout.reason.empty() ? ""
                              : "No layout of transformers and vLLM is suitable: " + with_flags(layout.reason) + ".\n";
    return reason +
           "Only mxq can load this layout; for transformers, use mxq.transformers.from_pretrained.\n"
           "With --fake, the output loads anywhere, at its original size.\n";
  }
  return "The layout is " + std::string(io::convention_name(layout.convention)) + ", for " +
         (arguments.loader.empty() ? "vLLM and transformers" : arguments.loader + " only") +
         (result.warnings.empty() ? ".\n" : ", but see below.\n");
}

io::Loader loader_named(const std::string& name) {
  if (name.empty()) return io::Loader::any;
  return name == "vllm" ? io::Loader::vllm : io::Loader::transformers;
}

void check_layout(const Arguments& arguments) {
  // Without --layout, only these two flags rule out mxq's own layout, which can store everything.
  const bool is_for_loaders = arguments.activations == io::Activations::dynamic || !arguments.loader.empty();
  const io::Convention convention =
      arguments.layout.value_or(is_for_loaders ? io::Convention::compressed_tensors : io::Convention::mxq);
  const std::string layout(io::convention_name(convention));
  const std::vector<std::string> formats = formats_named_in(arguments);
  if (!arguments.loader.empty() && convention == io::Convention::mxq)
    throw UsageError("--loader does not go with --layout mxq, which only mxq loads");
  if (arguments.activations == io::Activations::dynamic) {
    if (arguments.fake || convention != io::Convention::compressed_tensors) {
      throw UsageError("--activations dynamic needs --layout compressed-tensors, without --fake");
    }
    if (std::ranges::count(formats, "nvfp4") == std::ssize(formats)) {
      throw UsageError(
          "--activations dynamic: those of nvfp4 need a calibrated global scale, so they cannot be dynamic");
    }
  }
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

/// Prints a line for each format among `names`, such as "Quantized 3 tensors to mxfp4.", from the three given pieces.
void print_counts(const std::vector<std::string>& names, const std::map<std::string, std::string>& format_of,
                  const char* before, const char* between, const char* after) {
  std::map<std::string, std::size_t> counts;
  for (const std::string& name : names) ++counts[format_of.at(name)];
  for (const auto& [format, count] : counts)
    std::cout << before << counted(count, "tensor") << between << format << after;
}

}  // namespace

void run_quantize(const Arguments& arguments) {
  check_layout(arguments);
  const Selection selection(arguments, io::Sensitive::leave);
  const FormatInfo& format = mxq::format_named(arguments.formats.front());
  const io::Checkpoint model = open_model(arguments);
  selection.warn_of_idle_patterns(model);
  std::map<std::string, std::string> format_of;
  const auto choose = [&](const io::Weight& weight) {
    io::Choice choice = selection.choose(weight, format);
    format_of[weight.name()] = choice.format.empty() ? weight.format() : choice.format;
    return choice;
  };
  io::QuantizeCheckpointOptions options{
      .write = write_options(arguments),
      .store = arguments.fake ? io::Store::fake : io::Store::quantized,
      .requantize = arguments.requantize ? io::Requantize::allow : io::Requantize::refuse,
      .dtype = arguments.dtype,
      .calibration = open_calibration(arguments),
      .loader = loader_named(arguments.loader)};
  const std::filesystem::path output = path_from(arguments.output);
  const io::ConventionChoice layout =
      arguments.layout ? io::ConventionChoice{*arguments.layout} : io::best_convention(model, output, choose, options);
  options.write.convention = layout.convention;
  const io::Conversion result = run_conversion("Quantizing", [&](const io::ProgressCallback& progress) {
    options.progress = progress;
    return io::quantize_checkpoint(model, output, choose, options, arguments.context);
  });

  print_omissions("Left as they are:", result.left);
  print_uncalibrated(result.uncalibrated);
  print_counts(result.converted, format_of, "Quantized ", " to ", arguments.fake ? " and back.\n" : ".\n");
  print_counts(result.repacked, format_of, arguments.fake ? "Dequantized " : "Repacked ", " already in ", ".\n");
  print_outcome(result, arguments, who_loads(arguments, layout, result));
}

void run_dequantize(const Arguments& arguments) {
  const io::Checkpoint model = open_model(arguments);
  const io::DType dtype = arguments.dtype.value_or(io::DType::f32);
  const io::Conversion result = run_conversion("Dequantizing", [&](const io::ProgressCallback& progress) {
    return io::dequantize_checkpoint(model, path_from(arguments.output), {write_options(arguments), dtype, progress},
                                     arguments.context);
  });
  const std::size_t count = result.converted.size();
  std::cout << "Dequantized " << counted(count, "tensor") << " to " << io::dtype_name(dtype) << " and copied "
            << model.weights().size() - count - result.dropped.size() << ".\n";
  print_outcome(result, arguments, "");
}

}  // namespace mxq::program
