// The command line of the mxq program. Exit codes: 0, 1 for a failure, 2 for wrong usage.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <csignal>
#include <exception>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <mxq/mxq.hpp>
#include <mxq/threads.hpp>

#include "commands.hpp"
#include "help.hpp"
#include "selection.hpp"
#include "system.hpp"
#include "table.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

/// CLI11 wraps descriptions only from version 2.5 on.
class WrappingFormatter : public CLI::Formatter {
 public:
  WrappingFormatter() { column_width(indent); }

  std::string make_option_desc(const CLI::Option* option) const override {
    return wrapped(option->get_description(), 80 - indent);
  }

 private:
  static constexpr std::size_t indent = 28;
};

class CommandLine {
 public:
  CommandLine() {
    app_.footer(overview);
    app_.set_version_flag("--version", "mxq " + std::to_string(MXQ_VERSION_MAJOR) + "." +
                                           std::to_string(MXQ_VERSION_MINOR) + "." + std::to_string(MXQ_VERSION_PATCH));
    app_.require_subcommand(0, 1);
    app_.formatter(std::make_shared<WrappingFormatter>());

    add_json(add_command("inspect", "List a model's tensors, formats and sizes", inspect_help, run_inspect));

    CLI::App& report = add_command("report", "Measure each format's error, size and speed", report_help, run_report);
    add_selection(report, "; may repeat (default: all)");
    add_threads(report);
    add_json(report);
    add_all(report);

    CLI::App& compare =
        add_bare_command("compare", "Measure each tensor's error between two checkpoints", compare_help, run_compare);
    compare.add_option("A", arguments_.model, "The original checkpoint")->required()->type_name("");
    compare.add_option("B", arguments_.other_model, "The checkpoint to measure against A")->required()->type_name("");
    add_convention(compare, "--convention-a", arguments_.convention, "A");
    add_convention(compare, "--convention-b", arguments_.other_convention, "B");
    add_json(compare);
    add_all(compare);

    CLI::App& quantize = add_command("quantize", "Write a model with quantized weights", quantize_help, run_quantize);
    add_selection(quantize, "")->required();
    add_choice(quantize, "--layout", arguments_.layout,
               "How to store the weights (default: a layout of transformers and vLLM if it can store all the selected "
               "weights, else mxq)",
               Choices<io::Convention>{{"mxq", io::Convention::mxq},
                                       {"compressed-tensors", io::Convention::compressed_tensors},
                                       {"gpt-oss", io::Convention::gpt_oss}},
               "");
    add_choice(quantize, "--loader", arguments_.loader, "Write an output that only this loader needs to load correctly",
               Choices<std::string>{{"transformers", "transformers"}, {"vllm", "vllm"}}, "");
    quantize
        .add_option("--format-for", arguments_.formats_by_pattern,
                    "Use format F for tensors whose name contains a match; may repeat, and the first match counts")
        ->type_name("REGEX=F")
        ->allow_extra_args(false);
    add_choice(quantize, "--activations", arguments_.activations,
               "Whether the config of compressed-tensors tells loaders to quantize activations",
               Choices<io::Activations>{{"none", io::Activations::unquantized}, {"dynamic", io::Activations::dynamic}});
    quantize.add_flag("--fake", arguments_.fake, "Write the dequantized values, in the original type");
    add_dtype(quantize, "With --fake, the type of the values instead of the original type", "");
    quantize.add_flag("--requantize", arguments_.requantize, "Allow rounding already quantized weights a second time");
    add_output(quantize);

    CLI::App& dequantize =
        add_command("dequantize", "Write a quantized model as an ordinary one", dequantize_help, run_dequantize);
    add_dtype(dequantize, "The type of the dequantized weights", " (default)");
    add_output(dequantize);

    add_vectors();
  }

  int run(const std::vector<std::string>& words) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));  // CLI11 wants the words in reverse order.
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0) throw UsageError(error.what());
      return app_.exit(error);
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return 2;
    }
    check_arguments();
    const CLI::App* const command = app_.get_subcommands().front();
    ThreadPool pool(command->get_option_no_throw("--threads") != nullptr ? threads_ : 1);
    arguments_.context = pool.context();
    commands_.at(command)(arguments_);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return 0;
  }

 private:
  using Command = void (*)(const Arguments&);
  /// The values of an option by name. The first is the default.
  template <class T>
  using Choices = std::vector<std::pair<std::string, T>>;

  static std::string listed(const std::vector<std::string>& names) {
    std::string text;
    for (const std::string& name : names) text.append(text.empty() ? "" : ", ").append(name);
    return text;
  }

  static CLI::Validator one_of(const std::vector<std::string>& names) {
    const auto check = [names](std::string& value) -> std::string {
      if (std::ranges::count(names, lower_case(value)) == 0) return '"' + value + "\" is not one of " + listed(names);
      value = lower_case(value);
      return {};
    };
    return {check, ""};
  }

  template <class Target, class T>
  static void add_choice(CLI::App& command, const char* flag, Target& target, const std::string& help,
                         const Choices<T>& choices, const char* default_note = " (default)") {
    std::vector<std::string> names;
    for (const auto& choice : choices) names.push_back(choice.first);
    const auto store = [&target, choices](const std::string& name) {
      target = std::ranges::find(choices, name, &Choices<T>::value_type::first)->second;
    };
    std::vector<std::string> shown = names;
    shown[0] += default_note;
    command.add_option_function<std::string>(flag, store, help + ": " + listed(shown))
        ->transform(one_of(names))
        ->type_name("NAME");
  }

  template <class Enum>
  static Choices<Enum> choices_of() {
    Choices<Enum> choices;
    for (const auto& [value, name] : mxq::enumerators<Enum>) choices.emplace_back(name, value);
    return choices;
  }

  CLI::App& add_bare_command(const char* name, const char* summary, const char* help, Command command) {
    CLI::App& app = *app_.add_subcommand(name, summary)->footer(help);
    commands_[&app] = command;
    return app;
  }

  void add_vectors() {
    CLI::App& command =
        add_bare_command("vectors", "Write inputs with their expected scales and codes", vectors_help, run_vectors);
    add_format(command, "")->required();
    add_choice(command, "--rounding", arguments_.rounding, "How elements are rounded", choices_of<Rounding>());
    command.add_flag("--flush-subnormals", arguments_.flushes, "Make subnormal elements zero");
    add_choice(command, "--recipe", arguments_.recipe, "How nvfp4 and nvfp4_row choose their scales",
               choices_of<Nvfp4Recipe>());
    add_count(command, "--shared-rows", arguments_.shared_rows, "How many rows share a scale", 1, 128);
    add_count(command, "--blocks", arguments_.random_blocks, "How many random blocks follow the fixed ones", 0, 100000);
    command.add_option("--seed", arguments_.seed, "The seed of the inputs and of stochastic rounding (default: 0)")
        ->check(CLI::Range(std::int64_t{0}, std::int64_t{1} << 53).description(""))
        ->type_name("N");
    add_destination(command, "One file if it ends in .safetensors, else a folder of hex files");
  }

  static void add_count(CLI::App& command, const char* flag, std::size_t& count, const std::string& help, int least,
                        int most) {
    command.add_option(flag, count, help + " (default: " + std::to_string(count) + ")")
        ->check(CLI::Range(least, most).description(""))
        ->type_name("N");
  }

  /// Adds a command that reads a MODEL.
  CLI::App& add_command(const char* name, const char* summary, const char* help, Command command) {
    CLI::App& app = add_bare_command(name, summary, help, command);
    app.add_option("MODEL", arguments_.model, "A .safetensors or .gguf file, a shard index or a folder")
        ->required()
        ->type_name("");
    add_convention(app, "--convention", arguments_.convention, "MODEL");
    return app;
  }

  static void add_convention(CLI::App& command, const char* flag, std::optional<io::Convention>& target,
                             const std::string& model) {
    Choices<io::Convention> conventions;
    for (const io::Convention one : io::all_conventions) conventions.emplace_back(io::convention_name(one), one);
    add_choice(command, flag, target, "How " + model + " stores quantized weights, if its files do not say",
               conventions, " (raw tensors)");
  }

  void add_dtype(CLI::App& command, const char* help, const char* default_note) {
    add_choice(command, "--dtype", arguments_.dtype, help,
               Choices<io::DType>{{"f32", io::DType::f32}, {"bf16", io::DType::bf16}, {"f16", io::DType::f16}},
               default_note);
  }

  void add_json(CLI::App& command) { command.add_flag("--json", arguments_.json, "Print JSON"); }

  void add_all(CLI::App& command) {
    command.add_flag("--all", arguments_.all, "Show every tensor, not only the worst");
  }

  void add_threads(CLI::App& command) {
    command.add_option("--threads", threads_, "The number of threads, from 1 to 1024 (default: all cores)")
        ->check(CLI::Range(1, 1024).description(""))
        ->type_name("N");
  }

  /// Adds --scale-rule too, and returns the option --format.
  CLI::Option* add_format(CLI::App& command, const char* format_note) {
    std::vector<std::string> names;
    for (const FormatInfo& format : mxq::named_formats()) names.emplace_back(format.name);
    CLI::Option* const format = command.add_option("--format", arguments_.formats, listed(names) + format_note);
    format->transform(one_of(names))->type_name("F")->allow_extra_args(false);

    add_choice(command, "--scale-rule", arguments_.scale_rule, "How an MX block's scale is rounded",
               choices_of<ScaleRule>());
    return format;
  }

  /// Adds the options that report and quantize share, and returns the option --format.
  CLI::Option* add_selection(CLI::App& command, const char* format_note) {
    CLI::Option* const format = add_format(command, format_note);
    command.add_flag("--scale-search", arguments_.searches,
                     "For MX and NVFP4 formats: try several scales for each block");
    command
        .add_option_function<std::string>(
            "--calibration", [this](const std::string& file) { arguments_.calibration = file; },
            "Quantize with GPTQ, using the statistics that `python -m mxq.calibrate` wrote")
        ->type_name("FILE");
    add_choice(command, "--axis", arguments_.axis,
               "The axis that blocks run along (default: the K axis, which the GEMM reduces over)",
               Choices<io::Axis>{{"-1", io::Axis::last}, {"-2", io::Axis::second_last}}, "");
    command.add_option("--include", arguments_.include, "Take only tensors whose name contains a match; may repeat")
        ->type_name("REGEX")
        ->allow_extra_args(false);
    command.add_option("--exclude", arguments_.exclude, "Skip tensors whose name contains a match; may repeat")
        ->type_name("REGEX")
        ->allow_extra_args(false);
    return format;
  }

  void add_destination(CLI::App& command, const char* help) {
    command.add_option("-o,--output", arguments_.output, help)->required()->type_name("OUT");
    command.add_flag("--force", arguments_.force, "Replace an earlier output");
  }

  void add_output(CLI::App& command) {
    add_destination(command, "A folder, or one file if it ends in .safetensors");
    command
        .add_option("--shard-size", arguments_.max_shard_bytes, "The most data in one file of a folder (default: 5GB)")
        ->transform(CLI::AsSizeValue(true).description(""))
        ->check(CLI::Range(std::size_t{1}, ~std::size_t{0}).description(""))
        ->type_name("SIZE");
    add_threads(command);
  }

  void check_arguments() const {
    const std::string command = app_.get_subcommands().front()->get_name();
    if ((command == "quantize" || command == "vectors") && arguments_.formats.size() != 1)
      throw UsageError(command + " takes one --format");
    if (command != "vectors" && arguments_.model.empty()) throw UsageError("MODEL is empty");
    if (command == "compare" && arguments_.other_model.empty()) throw UsageError("B is empty");
    if (arguments_.calibration == "") throw UsageError("--calibration is empty");
    const bool writes = command == "quantize" || command == "dequantize" || command == "vectors";
    if (writes && arguments_.output.empty()) throw UsageError("--output is empty");
    if (lower_case(arguments_.output).ends_with(".gguf"))
      throw UsageError("--output: mxq writes safetensors, not GGUF");
    if (app_.got_subcommand("quantize") && arguments_.dtype && !arguments_.fake)
      throw UsageError("--dtype applies only with --fake");
    const std::vector<std::string> formats = formats_named_in(arguments_);
    const auto is_mx = [](const std::string& name) { return mxq::format_named(name).takes_scale_rule; };
    if (arguments_.scale_rule != ScaleRule::floor && !formats.empty() && std::ranges::none_of(formats, is_mx)) {
      throw UsageError("--scale-rule applies only to MX formats, not to " + listed(formats));
    }
    const auto can_search = [](const std::string& name) { return mxq::format_named(name).takes_scale_search(); };
    if (arguments_.searches && !formats.empty() && std::ranges::none_of(formats, can_search)) {
      throw UsageError("--scale-search applies only to MX and NVFP4 formats, not to " + listed(formats));
    }
    if (arguments_.scale_rule != ScaleRule::floor && (arguments_.searches || arguments_.calibration)) {
      throw UsageError("--scale-rule does not go with --scale-search or --calibration, which choose the scales");
    }
  }

  CLI::App app_{"Quantizes model weights to microscaling (MX) and FP8 formats, and back.", "mxq"};
  std::map<const CLI::App*, Command> commands_;
  Arguments arguments_;
  int threads_ = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
};

void print_error(std::string_view message) {
  std::cerr << (message.starts_with("mxq: ") ? "" : "mxq: ") << with_flags(std::string(message)) << '\n';
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace mxq::program

int main(int argc, char** argv) {
  using namespace mxq::program;
  try {
    return CommandLine().run(start_program(argc, argv));
  } catch (const UsageError& error) {
    print_error(error.what());
    std::cerr << "Run with --help for more.\n";
    return 2;
  } catch (const std::exception& error) {
    print_error(error.what());
    return 1;
  } catch (const Interrupted& interrupted) {
    print_error("interrupted; nothing was written");
    std::signal(interrupted.signal, SIG_DFL);
    std::raise(interrupted.signal);
    return 1;
  }
}
