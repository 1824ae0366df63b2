// What the program needs of the operating system, besides files. All text in the program is UTF-8.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace mxq::program {

/// Prepares the console for UTF-8, and returns the arguments without the program's name.
std::vector<std::string> start_program(int argc, char** argv);

/// The path that an argument names.
std::filesystem::path path_from(const std::string& text);

/// In characters; nothing unless stdout is a terminal.
std::optional<std::size_t> terminal_width();

bool is_stderr_a_terminal();

}  // namespace mxq::program
