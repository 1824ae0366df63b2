// The command line of the mxq program.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "commands.hpp"

namespace mxq::program {

/// Runs the program on the words after its name, and returns the exit code: 0, 1 for a failure, or 2 for wrong usage.
int run_program(const std::vector<std::string>& words, Host& host);

/// Parses the words of one command, which start with its name, and calls `use` in place of the command. Throws
/// UsageError.
void with_arguments(const std::vector<std::string>& words, Host& host,
                    const std::function<void(const Arguments&)>& use);

}  // namespace mxq::program
