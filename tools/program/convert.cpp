// What mxq quantize and mxq dequantize print.
#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "conversion.hpp"
#include "model.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

/// Writes under a progress bar.
Supervisor with_bar(const char* action) {
  return [action](const Writing& write) {
    defer_signals();
    return with_progress_bar(action, write);
  };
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
  if (layout.convention == io::Convention::gguf) return "The layout is GGUF, for llama.cpp.\n";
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
  const std::optional<QuantizedModel> quantized = quantize_model(arguments, with_bar("Quantizing"));
  if (!quantized) return;
  const auto& [result, layout] = *quantized;
  print_omissions("Left as they are:", result.left);
  print_omissions("In another format:", result.substituted);
  print_uncalibrated(result.uncalibrated);
  print_counts(result.converted, result.formats, "Quantized ", " to ", arguments.fake ? " and back.\n" : ".\n");
  print_counts(result.repacked, result.formats, arguments.fake ? "Dequantized " : "Repacked ", " already in ", ".\n");
  print_outcome(result, arguments, who_loads(arguments, layout, result));
}

void run_dequantize(const Arguments& arguments) {
  const io::Checkpoint model = open_model(arguments);
  const io::DType dtype = arguments.dtype.value_or(io::DType::f32);
  const io::Conversion result = dequantize_model(model, arguments, with_bar("Dequantizing"));
  const std::size_t count = result.converted.size();
  std::cout << "Dequantized " << counted(count, "tensor") << " to " << io::dtype_name(dtype) << " and copied "
            << model.weights().size() - count - result.dropped.size() << ".\n";
  print_outcome(result, arguments, "");
}

}  // namespace mxq::program
