#include "command_line.hpp"

#include <algorithm>
#include <cctype>
#include <csignal>
#include <exception>
#include <iostream>
#include <thread>

#include <mxq/threads.hpp>

#include "help.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

std::string overall_help(const std::vector<Command>& commands) {
  std::string text =
      "Quantizes model weights to microscaling (MX) and FP8 formats, and back.\n"
      "Usage: mxq COMMAND [OPTIONS]\n\n";
  for (const Command& command : commands) text += help_entry(command.syntax.name, command.syntax.summary);
  return text + help_entry("--version", "Print the version") + overview + '\n';
}

const Command& command_named(const std::string& name, const std::vector<Command>& commands) {
  const auto found = std::ranges::find(commands, name, [](const Command& one) { return one.syntax.name; });
  if (found == commands.end()) throw UsageError('"' + name + "\" is not a command");
  return *found;
}

/// Returns false if the words ask for help.
bool parse_and_check(const Command& command, const std::vector<std::string>& words, const Arguments& arguments) {
  if (!parse(command.syntax, {words.begin() + 1, words.end()})) return false;
  check_arguments(command.syntax.name, arguments);
  return true;
}

void call_with_threads(const Command& command, Arguments& arguments, const std::function<void(const Arguments&)>& use) {
  const bool takes_threads = std::ranges::count(command.syntax.options, "--threads", &Option::name) != 0;
  const std::size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  ThreadPool pool(static_cast<int>(!takes_threads ? 1 : arguments.threads != 0 ? arguments.threads : cores));
  arguments.context = pool.context();
  use(arguments);
}

int run_command(const std::vector<std::string>& words, Host& host) {
  Arguments arguments{host};
  const std::vector<Command> commands = all_commands(arguments);
  if (words.empty()) {
    std::cerr << overall_help(commands);
    return 2;
  }
  if (words[0] == "--help" || words[0] == "-h") {
    std::cout << overall_help(commands);
  } else if (words[0] == "--version") {
    std::cout << "mxq " << MXQ_VERSION_MAJOR << '.' << MXQ_VERSION_MINOR << '.' << MXQ_VERSION_PATCH << '\n';
  } else if (const Command& command = command_named(words[0], commands); command.run == nullptr) {
    return host.hand_over(words).value_or(1);
  } else if (!parse_and_check(command, words, arguments)) {
    std::cout << help_text(command.syntax);
  } else if (const std::optional<int> code = arguments.data.file ? host.hand_over(words) : std::nullopt) {
    return *code;
  } else {
    call_with_threads(command, arguments, command.run);
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return 0;
}

void print_error(std::string_view message) {
  std::cerr << (message.starts_with("mxq: ") ? "" : "mxq: ") << with_flags(std::string(message)) << '\n';
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

void with_arguments(const std::vector<std::string>& words, Host& host,
                    const std::function<void(const Arguments&)>& use) {
  Arguments arguments{host};
  const std::vector<Command> commands = all_commands(arguments);
  const Command& command = command_named(words.at(0), commands);
  if (!parse_and_check(command, words, arguments)) throw UsageError("the option --help was not expected");
  call_with_threads(command, arguments, use);
}

int run_program(const std::vector<std::string>& words, Host& host) {
  try {
    return run_command(words, host);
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

}  // namespace mxq::program
