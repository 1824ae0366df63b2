// mxq quantize and mxq dequantize.
#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <mxq/io/convert.hpp>

#include "model.hpp"
#include "selection.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

io::WriteOptions write_options(const Arguments& arguments) {
  io::WriteOptions options{.convention = arguments.layout, .activations = arguments.activations};
  if (arguments.force) options.existing = io::Existing::replace;
  if (arguments.max_shard_bytes != 0) options.max_shard_bytes = arguments.max_shard_bytes;
  return options;
}

/// Runs `convert(progress)` under a progress bar.
template <class Convert>
io::Conversion run_conversion(const char* verb, const Convert& convert) {
  defer_signals();
  return with_progress_bar(verb, convert);
}

/// What both commands say last, so that warnings are not scrolled away.
void print_outcome(const io::Conversion& result, const Arguments& arguments, const std::string& loaders) {
  if (!result.dropped.empty()) {
    std::cout << "Dropped " << counted(result.dropped.size(), "tensor")
              << " that only served the old quantization, such as " << io::printable(result.dropped.front()) << ".\n";
  }
  constexpr std::size_t most_files = 12;
  for (std::size_t i = 0; i < std::min(result.files_left.size(), most_files); ++i) {
    std::cout << (i == 0 ? "Not copied: " : ", ") << io::printable(result.files_left[i]);
  }
  if (!result.files_left.empty()) std::cout << (result.files_left.size() > most_files ? " and more\n" : "\n");
  std::cout << loaders << "Wrote " << io::printable(arguments.output) << std::endl;
  for (const std::string& name : result.non_finite) warn('"' + name + "\" was written with NaN or infinite values");
  for (const std::string& warning : result.warnings) warn(warning);
}

std::string who_loads(const Arguments& arguments, const io::Conversion& result) {
  if (arguments.fake) return "It loads wherever the unquantized model does.\n";
  if (arguments.layout == io::Convention::mxq) {
    return "Only mxq can load this layout. For transformers or vLLM, use --layout compressed-tensors or --fake.\n";
  }
  return std::string("This layout is for vLLM and transformers") +
         (result.warnings.empty() ? ".\n" : ", but see below.\n");
}

void check_layout(const Arguments& arguments) {
  const std::string layout(io::convention_name(arguments.layout));
  const std::vector<std::string> formats = formats_named_in(arguments);
  if (arguments.activations == io::Activations::dynamic) {
    if (arguments.fake || arguments.layout != io::Convention::compressed_tensors) {
      throw UsageError("--activations dynamic needs --layout compressed-tensors, without --fake");
    }
    if (std::ranges::count(formats, "nvfp4") == std::ssize(formats)) {
      throw UsageError(
          "--activations dynamic: those of nvfp4 need a calibrated global scale, so they cannot be dynamic");
    }
  }
  if (arguments.layout == io::Convention::mxq) return;
  for (const std::string& format : formats) {
    const io::WeightSpec example =
        arguments.layout == io::Convention::gpt_oss
            ? io::WeightSpec{"experts.down_proj", {1, 128, 128}, format}
            : io::WeightSpec{"linear.weight", {128, 128}, format, arguments.axis.value_or(io::Axis::last)};
    const std::string fault = io::why_not_stored(example, arguments.layout);
    if (!fault.empty()) throw UsageError(fault + "; --layout mxq stores everything");
  }
  if (!arguments.fake && lower_case(arguments.output).ends_with(".safetensors")) {
    throw UsageError("--layout " + layout + " needs a config.json, so -o must be a folder");
  }
}

/// One line for each format that some of `names` have: BEFORE N tensors BETWEEN FORMAT AFTER.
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
  const io::Conversion result = run_conversion("Quantizing", [&](const io::ProgressCallback& progress) {
    const io::QuantizeCheckpointOptions options{write_options(arguments),
                                                arguments.fake ? io::Store::fake : io::Store::quantized,
                                                arguments.requantize ? io::Requantize::allow : io::Requantize::refuse,
                                                progress,
                                                arguments.dtype,
                                                open_calibration(arguments)};
    return io::quantize_checkpoint(model, arguments.output, choose, options, arguments.context);
  });

  print_omissions("Left as they are:", result.left);
  print_uncalibrated(result.uncalibrated);
  print_counts(result.converted, format_of, "Quantized ", " to ", arguments.fake ? " and back.\n" : ".\n");
  print_counts(result.repacked, format_of, arguments.fake ? "Dequantized " : "Repacked ", " already in ", ".\n");
  print_outcome(result, arguments, who_loads(arguments, result));
}

void run_dequantize(const Arguments& arguments) {
  const io::Checkpoint model = open_model(arguments);
  const io::DType dtype = arguments.dtype.value_or(io::DType::f32);
  const io::Conversion result = run_conversion("Dequantizing", [&](const io::ProgressCallback& progress) {
    return io::dequantize_checkpoint(model, arguments.output, {write_options(arguments), dtype, progress},
                                     arguments.context);
  });
  const std::size_t count = result.converted.size();
  std::cout << "Dequantized " << counted(count, "tensor") << " to " << io::dtype_name(dtype) << " and copied "
            << model.weights().size() - count - result.dropped.size() << ".\n";
  print_outcome(result, arguments, "");
}

}  // namespace mxq::program
