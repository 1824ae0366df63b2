// mxq quantize and mxq dequantize.
#include <algorithm>
#include <iostream>
#include <string>

#include <mxq/io/convert.hpp>

#include "model.hpp"
#include "selection.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

io::WriteOptions write_options(const Arguments& arguments) {
  io::WriteOptions options{.convention = arguments.layout};
  if (arguments.force) options.existing = io::Existing::replace;
  if (arguments.max_shard_bytes != 0) options.max_shard_bytes = arguments.max_shard_bytes;
  return options;
}

/// Runs `convert(progress)` under a progress bar, and warns of what it found.
template <class Convert>
io::Conversion run_conversion(const char* verb, const Convert& convert) {
  defer_signals();
  io::Conversion result = with_progress_bar(verb, convert);
  for (const std::string& name : result.non_finite) {
    std::cerr << "mxq: warning: \"" << io::printable(name) << "\" was written with NaN or infinite values\n";
  }
  return result;
}

void check_layout(const Arguments& arguments) {
  if (arguments.layout == io::Convention::mxq) return;
  const io::WeightSpec example{"linear.weight", {128, 128}, arguments.formats.front(), arguments.axis};
  const std::string fault = io::why_not_stored(example, arguments.layout);
  if (!fault.empty()) throw UsageError(fault + "; --layout mxq stores everything");
  if (!arguments.fake && arguments.output.ends_with(".safetensors")) {
    throw UsageError("--layout compressed-tensors needs a config.json, so -o must be a folder");
  }
}

}  // namespace

void run_quantize(const Arguments& arguments) {
  check_layout(arguments);
  const Selection selection(arguments, io::Sensitive::leave);
  const FormatInfo& format = mxq::format_named(arguments.formats.front());
  const io::Checkpoint model = open_model(arguments);
  const io::Conversion result = run_conversion("Quantizing", [&](const io::ProgressCallback& progress) {
    const io::QuantizeCheckpointOptions options{
        write_options(arguments), arguments.fake ? io::Store::fake : io::Store::quantized,
        arguments.requantize ? io::Requantize::allow : io::Requantize::refuse, progress};
    const auto choose = [&](const io::Weight& weight) { return selection.choose(weight, format); };
    return io::quantize_checkpoint(model, arguments.output, choose, options, arguments.context);
  });

  print_omissions("Left as they are:", result.left);
  if (!result.converted.empty()) {
    std::cout << "Quantized " << counted(result.converted.size(), "tensor") << " to " << format.name
              << (arguments.fake ? " and back.\n" : ".\n");
  }
  if (!result.repacked.empty()) {
    std::cout << (arguments.fake ? "Dequantized " : "Repacked ") << counted(result.repacked.size(), "tensor")
              << " already in " << format.name << ".\n";
  }
  std::cout << "Wrote " << io::printable(arguments.output) << '\n';
}

void run_dequantize(const Arguments& arguments) {
  const io::Checkpoint model = open_model(arguments);
  const io::Conversion result = run_conversion("Dequantizing", [&](const io::ProgressCallback& progress) {
    return io::dequantize_checkpoint(model, arguments.output, {write_options(arguments), arguments.dtype, progress},
                                     arguments.context);
  });
  if (std::ranges::any_of(model.weights(),
                          [](const io::Weight& weight) { return weight.convention() == io::Convention::gpt_oss; })) {
    std::cout << "The experts are [experts, out, in]; transformers wants the last two axes swapped when unquantized.\n";
  }
  const std::size_t count = result.converted.size();
  std::cout << "Dequantized " << counted(count, "tensor") << " to " << io::dtype_name(arguments.dtype) << " and copied "
            << model.weights().size() - count << ".\nWrote " << io::printable(arguments.output) << '\n';
}

}  // namespace mxq::program
