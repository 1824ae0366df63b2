#include "selection.hpp"

#include <algorithm>
#include <stdexcept>

namespace mxq::program {
namespace {

std::vector<std::regex> compile(const std::vector<std::string>& patterns, const std::string& flag) {
  std::vector<std::regex> expressions;
  for (const std::string& pattern : patterns) {
    try {
      expressions.emplace_back(pattern);
    } catch (const std::regex_error& error) {
      throw UsageError(std::string(flag)
                           .append(": \"")
                           .append(pattern)
                           .append("\" is not a regular expression: ")
                           .append(error.what()));
    }
  }
  return expressions;
}

bool matches_any(const std::string& name, const std::vector<std::regex>& expressions) {
  constexpr std::size_t longest = 1024;  // std::regex recurses once per character.
  if (!expressions.empty() && name.size() > longest) {
    throw std::runtime_error("the tensor name \"" + name.substr(0, 200) + "...\" is above the limit of " +
                             std::to_string(longest) + " bytes for --include and --exclude");
  }
  return std::ranges::any_of(expressions, [&](const std::regex& one) { return std::regex_search(name, one); });
}

}  // namespace

Selection::Selection(const Arguments& arguments, io::Sensitive sensitive)
    : arguments_(arguments),
      include_(compile(arguments.include, "--include")),
      exclude_(compile(arguments.exclude, "--exclude")),
      sensitive_(include_.empty() ? sensitive : io::Sensitive::take) {}

io::Choice Selection::choose(const io::Weight& weight, const FormatInfo& format) const {
  if (matches_any(weight.name(), exclude_)) return {.reason = "matches --exclude"};
  if (!include_.empty() && !matches_any(weight.name(), include_)) return {.reason = "does not match --include"};
  if (const std::string reason = io::reason_to_leave(weight, sensitive_); !reason.empty()) return {.reason = reason};
  return {std::string(format.name), arguments_.axis,
          format.takes_scale_rule ? arguments_.scale_rule : ScaleRule::floor};
}

}  // namespace mxq::program
