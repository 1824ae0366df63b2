// The arguments of each command.
#pragma once

#include <vector>

#include "commands.hpp"
#include "parser.hpp"

namespace mxq::program {

struct Command {
  Syntax syntax;
  /// Null for a command that the Python package parses and runs.
  void (*run)(const Arguments& arguments);
};

/// Returns all commands. Parsing one stores into `arguments`.
std::vector<Command> all_commands(Arguments& arguments);

/// Throws UsageError if the parsed options of `command` do not go together.
void check_arguments(const std::string& command, const Arguments& arguments);

}  // namespace mxq::program
