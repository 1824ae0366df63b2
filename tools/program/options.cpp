#include "options.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "help.hpp"
#include "selection.hpp"

namespace mxq::program {
namespace {

/// The values of an option by name.
template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

std::size_t position_in(const std::vector<std::string>& names, const std::string& value) {
  const auto found = std::ranges::find(names, lower_case(value));
  if (found == names.end()) throw std::invalid_argument("is not one of " + listed(names));
  return static_cast<std::size_t>(found - names.begin());
}

template <class Enum>
Choices<Enum> choices_of() {
  Choices<Enum> choices;
  for (const auto& [value, name] : mxq::enumerators<Enum>) choices.emplace_back(name, value);
  return choices;
}

/// Builds the syntax of one command.
class CommandBuilder {
 public:
  CommandBuilder(Arguments& arguments, const char* name, const char* summary, const char* footer)
      : to(arguments), syntax{name, summary, footer} {}

  void positional(const char* name, std::string& target, const char* help) {
    syntax.positionals.push_back({name, "", help, [&target](const std::string& value) { target = value; }});
  }

  Option& option(const char* name, const char* value_name, const std::string& help,
                 const std::function<void(const std::string&)>& store) {
    return syntax.options.emplace_back(Option{name, value_name, help, store});
  }

  void flag(const char* name, bool& target, const char* help) {
    option(name, "", help, [&target](const std::string& /*value*/) { target = true; });
  }

  template <class Target>
  Option& text(const char* name, const char* value_name, Target& target, const char* help) {
    return option(name, value_name, help, [&target](const std::string& value) { target = value; });
  }

  void texts(const char* name, const char* value_name, std::vector<std::string>& target, const char* help) {
    const auto store = [&target](const std::string& value) { target.push_back(value); };
    option(name, value_name, help, store).occurs = Occurs::any_number;
  }

  template <class Count>
  void count(const char* name, Count& target, const std::string& help, std::uint64_t least, std::uint64_t most) {
    option(name, "N", help, [&target, least, most](const std::string& value) {
      target = static_cast<Count>(parse_count(value, least, most));
    });
  }

  void size(const char* name, std::uint64_t& target, const char* help) {
    option(name, "SIZE", help, [&target](const std::string& value) { target = parse_size(value); });
  }

  /// `first_note` follows the first choice in the help.
  template <class Target, class T>
  void choice(const char* name, Target& target, const std::string& help, const Choices<T>& choices,
              const char* first_note = " (default)") {
    std::vector<std::string> names;
    for (const auto& one : choices) names.push_back(one.first);
    std::vector<std::string> shown = names;
    shown[0] += first_note;
    option(name, "NAME", help + ": " + listed(shown),
           [&target, names, choices](const std::string& value) { target = choices[position_in(names, value)].second; });
  }

  void convention(const char* name, std::optional<io::Convention>& target, const std::string& model) {
    Choices<io::Convention> conventions;
    for (const io::Convention one : io::all_conventions) conventions.emplace_back(io::convention_name(one), one);
    choice(name, target, "How " + model + " stores quantized weights, if its files do not say", conventions,
           " (raw tensors)");
  }

  void model() {
    positional("MODEL", to.model, "A .safetensors or .gguf file, a shard index, a folder, or a name on the Hub");
    convention("--convention", to.convention, "MODEL");
  }

  void dtype(const char* help, const char* first_note) {
    choice("--dtype", to.dtype, help,
           Choices<io::DType>{{"f32", io::DType::f32}, {"bf16", io::DType::bf16}, {"f16", io::DType::f16}}, first_note);
  }

  void json() { flag("--json", to.json, "Print JSON"); }
  void all() { flag("--all", to.all, "Show every tensor, not only those with the largest errors"); }
  void threads() {
    count("--threads", to.threads, "The number of threads, from 1 to 1024 (default: all cores)", 1, 1024);
  }

  void format(Occurs occurs) {
    std::vector<std::string> names;
    for (const FormatInfo& format : mxq::named_formats()) names.emplace_back(format.name);
    const auto store = [&formats = to.formats, names](const std::string& value) {
      formats.push_back(names[position_in(names, value)]);
    };
    const char* const note = occurs == Occurs::any_number ? "; may repeat (default: all)" : "";
    option("--format", "F", listed(names) + note, store).occurs = occurs;
  }

  /// The options that report and quantize share.
  void selection(Occurs formats) {
    format(formats);
    choice("--scale-rule", to.scale_rule,
           "How an MX block's scale is rounded. By default mxfp4 uses even, nvfp4 the scale search, and the other "
           "formats floor. With floor, all formats follow their specification",
           choices_of<ScaleRule>(), "");
    flag("--scale-search", to.searches, "For MX and NVFP4 formats: try several scales for each block");
    text("--calibration", "FILE", to.calibration,
         "Calibrate with the statistics of `mxq calibrate`, or with an imatrix of llama.cpp");
    choice("--axis", to.axis, "The axis that blocks run along (default: the K axis, which the GEMM reduces over)",
           Choices<io::Axis>{{"-1", io::Axis::last}, {"-2", io::Axis::second_last}}, "");
    texts("--include", "REGEX", to.include, "Take only tensors whose name contains a match; may repeat");
    texts("--exclude", "REGEX", to.exclude, "Skip tensors whose name contains a match; may repeat");
  }

  void destination(const char* help) {
    Option& output = text("--output", "OUT", to.output, help);
    output.occurs = Occurs::once;
    output.letter = 'o';
    flag("--force", to.force, "Replace an earlier output");
  }

  void output() {
    destination("A folder, or one file if it ends in .safetensors or .gguf");
    size("--shard-size", to.max_shard_bytes, "The most data in one file of a folder (default: 5GB)");
    threads();
  }

  Arguments& to;
  Syntax syntax;
};

Command inspect_command(Arguments& to) {
  CommandBuilder add(to, "inspect", "List a model's tensors, formats and sizes", inspect_help);
  add.model();
  add.json();
  return {add.syntax, run_inspect};
}

Command report_command(Arguments& to) {
  CommandBuilder add(to, "report", "Measure each format's error, size and speed", report_help);
  add.model();
  add.selection(Occurs::any_number);
  add.threads();
  add.json();
  add.all();
  return {add.syntax, run_report};
}

Command compare_command(Arguments& to) {
  CommandBuilder add(to, "compare", "Measure each tensor's error between two checkpoints", compare_help);
  add.positional("A", to.model, "The original checkpoint");
  add.positional("B", to.other_model, "The checkpoint to measure against A");
  add.convention("--convention-a", to.convention, "A");
  add.convention("--convention-b", to.other_convention, "B");
  add.json();
  add.all();
  return {add.syntax, run_compare};
}

void add_data_options(CommandBuilder& add) {
  DataOptions& to = add.to.data;
  constexpr std::uint64_t most = 1'000'000'000;
  add.text("--data", "FILE", to.file, "Calibrate on a text, or on JSON Lines of texts or chats");
  add.count("--windows", to.windows, "How many samples to take (default: 96, or more for wide layers)", 1, most);
  add.count("--length", to.length, "The tokens in a sample (default: 512)", 1, most);
  add.flag("--chat", to.is_chat, "Make each sample of plain text a user's turn in the chat template");
  add.option("--bits", "B", "Give the most sensitive layers a wider format, up to B bits per quantized weight",
             [&to](const std::string& value) { to.bits = parse_positive(value); });
  add.text("--device", "D", to.device, "Where the model runs, such as cpu or cuda:1 (default: a GPU if there is one)");
  add.choice("--compute-dtype", to.dtype,
             "The type that the model runs in (default: bfloat16 for a 16-bit model, if the device is fast at that)",
             Choices<std::string>{{"float32", "float32"}, {"bfloat16", "bfloat16"}}, "");
  add.size("--memory", to.memory, "The most for the Hessians of one pass (default: 4GB, or a quarter of a GPU)");
  add.flag("--trust-remote-code", to.trusts_code, "Run the Python code that comes with the model");
  add.text("--original", "MODEL", to.original, "For a GGUF MODEL: the transformers model that it was converted from");
}

Command quantize_command(Arguments& to) {
  CommandBuilder add(to, "quantize", "Write a model with quantized weights", quantize_help);
  add.model();
  add.output();
  add.selection(Occurs::once);
  add.texts("--format-for", "REGEX=F", to.formats_by_pattern,
            "Use format F for tensors whose name contains a match; may repeat, and the first match counts");
  add_data_options(add);
  add.choice("--layout", to.layout,
             "How to store the weights (default: a layout of transformers and vLLM if it can store all the selected "
             "weights, else mxq)",
             Choices<io::Convention>{{"mxq", io::Convention::mxq},
                                     {"compressed-tensors", io::Convention::compressed_tensors},
                                     {"gpt-oss", io::Convention::gpt_oss}},
             "");
  add.choice("--loader", to.loader, "Write an output that only this loader needs to load correctly",
             Choices<std::string>{{"transformers", "transformers"}, {"vllm", "vllm"}}, "");
  add.choice("--activations", to.activations, "How loaders are to quantize activations; static needs --data",
             Choices<io::Activations>{{"none", io::Activations::unquantized},
                                      {"dynamic", io::Activations::dynamic},
                                      {"static", io::Activations::static_scales}});
  add.choice("--kv-cache", to.kv_cache, "How loaders are to quantize the KV cache; fp8 needs --data",
             Choices<io::KvCache>{{"none", io::KvCache::unquantized}, {"fp8", io::KvCache::fp8}});
  add.flag("--fake", to.fake, "Write the dequantized values, in the original type");
  add.dtype("With --fake, the type of the values instead of the original type", "");
  add.flag("--requantize", to.requantize, "Allow rounding already quantized weights a second time");
  return {add.syntax, run_quantize};
}

Command dequantize_command(Arguments& to) {
  CommandBuilder add(to, "dequantize", "Write a quantized model as an ordinary one", dequantize_help);
  add.model();
  add.output();
  add.dtype("The type of the dequantized weights", " (default)");
  return {add.syntax, run_dequantize};
}

Command vectors_command(Arguments& to) {
  CommandBuilder add(to, "vectors", "Write inputs with their expected scales and codes", vectors_help);
  add.destination("One file if it ends in .safetensors, else a folder of hex files");
  add.format(Occurs::once);
  add.choice("--scale-rule", to.scale_rule, "How an MX block's scale is rounded", choices_of<ScaleRule>());
  add.choice("--rounding", to.rounding, "How elements are rounded", choices_of<Rounding>());
  add.flag("--flush-subnormals", to.flushes, "Make subnormal elements zero");
  add.choice("--recipe", to.recipe, "How nvfp4 and nvfp4_row choose their scales", choices_of<Nvfp4Recipe>());
  add.count("--shared-rows", to.shared_rows, "How many rows share a scale (default: 1)", 1, 128);
  add.count("--blocks", to.random_blocks, "How many random blocks follow the fixed ones (default: 32)", 0, 100000);
  add.count("--seed", to.seed, "The seed of the inputs and of stochastic rounding (default: 0)", 0,
            std::uint64_t{1} << 53);
  return {add.syntax, run_vectors};
}

void check_scale_options(const Arguments& arguments) {
  const std::vector<std::string> formats = formats_named_in(arguments);
  const bool has_rule = arguments.scale_rule.value_or(ScaleRule::floor) != ScaleRule::floor;
  const auto is_mx = [](const std::string& name) { return mxq::format_named(name).takes_scale_rule; };
  if (has_rule && !formats.empty() && std::ranges::none_of(formats, is_mx))
    throw UsageError("--scale-rule applies only to MX formats, not to " + listed(formats));
  const auto can_search = [](const std::string& name) { return mxq::format_named(name).takes_scale_search(); };
  if (arguments.searches && !formats.empty() && std::ranges::none_of(formats, can_search))
    throw UsageError("--scale-search applies only to MX and NVFP4 formats, not to " + listed(formats));
  if (has_rule && (arguments.searches || arguments.is_calibrated()))
    throw UsageError("--scale-rule does not go with --scale-search, --data or --calibration, which choose the scales");
}

void check_data_options(const Arguments& arguments) {
  const DataOptions& data = arguments.data;
  if (data.file == "") throw UsageError("--data is empty");
  if (data.file && arguments.calibration) throw UsageError("--data does not go with --calibration; choose one");
  const std::pair<bool, const char*> dependents[] = {
      {data.windows != 0, "--windows"},
      {data.length != 0, "--length"},
      {data.is_chat, "--chat"},
      {data.bits != 0, "--bits"},
      {!data.device.empty(), "--device"},
      {!data.dtype.empty(), "--compute-dtype"},
      {data.memory != 0, "--memory"},
      {!data.original.empty(), "--original"},
      {arguments.activations == io::Activations::static_scales, "--activations static"},
      {arguments.kv_cache == io::KvCache::fp8, "--kv-cache fp8"}};
  for (const auto& [is_given, name] : dependents) {
    if (is_given && !data.file) throw UsageError(std::string(name) + " needs --data, a text to run the model on");
  }
}

void check_gguf_options(const std::string& command, const Arguments& arguments) {
  if (command == "vectors") throw UsageError("--output: test vectors are safetensors or hex files, not GGUF");
  const std::pair<bool, const char*> unfit[] = {
      {arguments.layout.has_value(), "--layout does not go with a GGUF output"},
      {!arguments.loader.empty(), "--loader does not go with a GGUF output, which is for llama.cpp"},
      {arguments.fake, "--fake does not go with a GGUF output; `mxq dequantize` converts one back"},
      {arguments.max_shard_bytes != 0, "--shard-size does not go with a GGUF output; llama-gguf-split splits one"},
      {arguments.axis == io::Axis::second_last, "--axis -2 does not go with a GGUF output"},
      {arguments.activations == io::Activations::static_scales, "--activations static does not go with a GGUF output"},
      {arguments.kv_cache == io::KvCache::fp8, "--kv-cache fp8 does not go with a GGUF output"}};
  for (const auto& [is_given, message] : unfit) {
    if (is_given) throw UsageError(message);
  }
  for (const std::string& format : formats_named_in(arguments)) {
    if (format != MXFP4::name && format != NVFP4::name && format != NVFP4_E4M3::name)
      throw UsageError("GGUF has no " + format + "; use mxfp4 or nvfp4, or q8_0 with --format-for");
  }
}

}  // namespace

std::vector<Command> all_commands(Arguments& arguments) {
  return {quantize_command(arguments),
          {{"evaluate", "Score quantized models against their original", ""}, nullptr},
          {{"calibrate", "Write reusable statistics for --calibration", ""}, nullptr},
          inspect_command(arguments),
          report_command(arguments),
          compare_command(arguments),
          dequantize_command(arguments),
          vectors_command(arguments)};
}

void check_arguments(const std::string& command, const Arguments& arguments) {
  if (command != "vectors" && arguments.model.empty()) throw UsageError("MODEL is empty");
  if (command == "compare" && arguments.other_model.empty()) throw UsageError("B is empty");
  if (arguments.calibration == "") throw UsageError("--calibration is empty");
  const bool writes = command == "quantize" || command == "dequantize" || command == "vectors";
  if (writes && arguments.output.empty()) throw UsageError("--output is empty");
  if (arguments.writes_gguf()) check_gguf_options(command, arguments);
  if (command == "quantize" && arguments.dtype && !arguments.fake)
    throw UsageError("--dtype applies only with --fake; the model runs in --compute-dtype");
  check_scale_options(arguments);
  check_data_options(arguments);
}

}  // namespace mxq::program
