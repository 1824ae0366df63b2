#include "parser.hpp"

#include <getopt.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <stdexcept>

#include "commands.hpp"
#include "table.hpp"

namespace mxq::program {
namespace {

/// getopt_long returns this plus the index for a long option.
constexpr int first_long_code = 256;

struct GetoptTables {
  std::string letters = "-:h";  // Positional arguments come in order, and errors are ours to report.
  std::vector<::option> names = {{"help", no_argument, nullptr, 'h'}};

  explicit GetoptTables(const std::vector<Option>& options) {
    int code = first_long_code;
    for (const Option& one : options) {
      names.push_back(
          {one.name.c_str() + 2, one.value_name.empty() ? no_argument : required_argument, nullptr, code++});
      if (one.letter != 0) letters.append(1, one.letter).append(one.value_name.empty() ? "" : ":");
    }
    names.push_back({});
  }
};

void store(const Option& option, const std::string& value) {
  try {
    option.store(value);
  } catch (const std::invalid_argument& fault) {
    throw UsageError(option.name + ": \"" + value + "\" " + fault.what());
  }
}

/// Returns the index of the option that getopt_long has found in `word`. An abbreviation is refused, because a new
/// option could change its meaning.
std::size_t index_of(const std::vector<Option>& options, int code, const std::string& word) {
  if (code == ':') throw UsageError(word + " needs a value");
  for (std::size_t index = 0; index < options.size(); ++index) {
    const bool is_long = code == first_long_code + static_cast<int>(index);
    if (is_long ? word.substr(0, word.find('=')) == options[index].name : code == options[index].letter) return index;
  }
  throw UsageError("the option " + word + " was not expected");
}

void store_positionals(const Syntax& syntax, const std::vector<std::string>& values) {
  const std::size_t count = syntax.positionals.size();
  if (values.size() > count) throw UsageError("the argument \"" + values[count] + "\" was not expected");
  if (values.size() < count) throw UsageError(syntax.positionals[values.size()].name + " is required");
  for (std::size_t index = 0; index < count; ++index) store(syntax.positionals[index], values[index]);
}

/// Parses the number that `text` starts with, and puts what follows into `rest`.
double leading_number(const std::string& text, std::string& rest) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  rest = end;
  return value;
}

}  // namespace

bool parse(const Syntax& syntax, std::vector<std::string> words) {
  static std::mutex getopt_state;
  const std::scoped_lock lock(getopt_state);
  const GetoptTables tables(syntax.options);
  words.insert(words.begin(), syntax.name);
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) argv[index] = words[index].data();

  std::vector<std::string> positionals;
  std::vector<bool> is_given(syntax.options.size());
  optind = 0;  // Starts a new scan.
  for (std::size_t next = 1;; next = static_cast<std::size_t>(optind)) {
    const int code = ::getopt_long(static_cast<int>(words.size()), argv.data(), tables.letters.c_str(),
                                   tables.names.data(), nullptr);
    if (code == -1) break;
    if (code == 'h') return false;
    if (code == 1) {
      positionals.emplace_back(optarg);
      continue;
    }
    const std::size_t index = index_of(syntax.options, code, words[next]);
    const Option& option = syntax.options[index];
    if (is_given[index] && option.occurs != Occurs::any_number && !option.value_name.empty())
      throw UsageError(option.name + " is given more than once");
    is_given[index] = true;
    store(option, optarg != nullptr ? optarg : "");
  }
  positionals.insert(positionals.end(), words.begin() + optind, words.end());  // What follows "--".
  store_positionals(syntax, positionals);
  for (std::size_t index = 0; index < is_given.size(); ++index) {
    if (syntax.options[index].occurs == Occurs::once && !is_given[index])
      throw UsageError(syntax.options[index].name + " is required");
  }
  return true;
}

std::string help_entry(const std::string& term, const std::string& description) {
  constexpr std::size_t indent = 26;
  const std::string margin = '\n' + std::string(indent, ' ');
  std::string text = "  " + term;
  text += text.size() < indent ? std::string(indent - text.size(), ' ') : margin;
  for (const char letter : wrapped(description, 80 - indent)) text += letter == '\n' ? margin : std::string(1, letter);
  return text + '\n';
}

std::string help_text(const Syntax& syntax) {
  std::string usage = "Usage: mxq " + syntax.name;
  std::string entries;
  for (const Option& one : syntax.positionals) {
    usage += ' ' + one.name;
    entries += help_entry(one.name, one.help);
  }
  for (const Option& one : syntax.options) {
    const std::string letter = {'-', one.letter};
    const std::string value = one.value_name.empty() ? "" : ' ' + one.value_name;
    if (one.occurs == Occurs::once) usage.append(" ").append(one.letter != 0 ? letter : one.name).append(value);
    entries += help_entry((one.letter != 0 ? letter + ", " : "").append(one.name).append(value), one.help);
  }
  return syntax.summary + '\n' + usage + " [OPTIONS]\n\n" + entries + help_entry("-h, --help", "Print this help") +
         syntax.footer + '\n';
}

std::uint64_t parse_count(const std::string& text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc() && end == text.data() + text.size() && count >= least && count <= most) return count;
  throw std::invalid_argument("is not a whole number from " + std::to_string(least) + " to " + std::to_string(most));
}

double parse_positive(const std::string& text) {
  std::string rest;
  const double value = leading_number(text, rest);
  if (rest.empty() && value > 0 && std::isfinite(value)) return value;
  throw std::invalid_argument("is not a positive number");
}

std::uint64_t parse_size(const std::string& text) {
  std::string unit;
  double size = leading_number(lower_case(text), unit);
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit[1] == 'i';
  const std::size_t power = unit.empty() ? 0 : std::string_view(" kmgtp").find(unit[0]);
  if (power != std::string_view::npos && (unit.size() <= 1 || is_binary)) {
    size *= std::pow(is_binary ? 1024.0 : 1000.0, static_cast<double>(power));
    if (size >= 1 && size < 0x1p63) return static_cast<std::uint64_t>(size);
  }
  throw std::invalid_argument("is not a size such as 500MB or 8GiB");
}

}  // namespace mxq::program
