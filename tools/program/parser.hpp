// Describes a command's arguments, parses them with getopt_long, and formats their help.
//
// pip must be able to build the program with nothing but a compiler, so the parser is the C library's.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace mxq::program {

enum class Occurs { at_most_once, once, any_number };

struct Option {
  std::string name;        ///< Such as "--format", or "MODEL" for a positional argument.
  std::string value_name;  ///< Such as "F", or "" if the option takes no value.
  std::string help;
  /// Throws std::invalid_argument with the fault of a wrong value.
  std::function<void(const std::string& value)> store;
  Occurs occurs = Occurs::at_most_once;
  char letter = 0;  ///< The short form, if there is one.
};

struct Syntax {
  std::string name, summary, footer;
  std::vector<Option> positionals = {};  ///< All are required.
  std::vector<Option> options = {};
};

/// Stores the `words` that follow the command's name. Returns false if they ask for help. Throws UsageError.
bool parse(const Syntax& syntax, std::vector<std::string> words);

/// Returns the command's help, in lines of at most 80 columns.
std::string help_text(const Syntax& syntax);

/// Returns one entry of a help text: `term`, and beside it the wrapped `description`.
std::string help_entry(const std::string& term, const std::string& description);

// These throw std::invalid_argument unless the whole text is such a value.
std::uint64_t parse_count(const std::string& text, std::uint64_t least, std::uint64_t most);
double parse_positive(const std::string& text);
/// Takes a size such as 500MB or 8GiB.
std::uint64_t parse_size(const std::string& text);

}  // namespace mxq::program
