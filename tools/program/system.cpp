#include "system.hpp"

#ifdef _WIN32
#include <windows.h>
// shellapi.h must come after windows.h.
#include <shellapi.h>
#else
#include <unistd.h>
#endif

namespace mxq::program {

std::filesystem::path path_from(const std::string& text) { return std::u8string(text.begin(), text.end()); }

#ifdef _WIN32

/// argv is in the system's code page, which lacks most characters, so the wide command line is read instead.
std::vector<std::string> start_program(int /*argc*/, char** /*argv*/) {
  ::SetConsoleOutputCP(CP_UTF8);
  int count = 0;
  wchar_t** const wide = ::CommandLineToArgvW(::GetCommandLineW(), &count);
  std::vector<std::string> words;
  for (int index = 1; index < count; ++index) {
    const std::u8string word = std::filesystem::path(wide[index]).u8string();
    words.emplace_back(word.begin(), word.end());
  }
  ::LocalFree(wide);
  return words;
}

bool is_stderr_a_terminal() {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

void replace_process(std::vector<std::string> /*command*/) {}

#else

std::vector<std::string> start_program(int argc, char** argv) { return {argv + (argc > 0 ? 1 : 0), argv + argc}; }

bool is_stderr_a_terminal() { return ::isatty(STDERR_FILENO) != 0; }

void replace_process(std::vector<std::string> command) {
  std::vector<char*> argv(command.size() + 1);
  for (std::size_t index = 0; index < command.size(); ++index) argv[index] = command[index].data();
  ::execvp(argv[0], argv.data());
}

#endif

}  // namespace mxq::program
