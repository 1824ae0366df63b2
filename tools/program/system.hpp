// What the program needs of the operating system, besides files. All text in the program is UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mxq::program {

/// Prepares the console for UTF-8, and returns the arguments without the program's name.
std::vector<std::string> start_program(int argc, char** argv);

/// Converts a UTF-8 argument to a path.
std::filesystem::path path_from(const std::string& text);

bool is_stderr_a_terminal();

/// Replaces this process by `command`, whose first word is searched in PATH. Returns if that is not possible.
void replace_process(std::vector<std::string> command);

}  // namespace mxq::program
