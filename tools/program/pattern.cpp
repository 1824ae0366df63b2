#include "pattern.hpp"

#include <re2/re2.h>

#include <memory>
#include <regex>
#include <stdexcept>

#include "commands.hpp"

namespace mxq::program {
namespace {

/// For lookahead and back references, which cannot be matched in linear time.
std::function<bool(const std::string&)> backtracking_search(const std::string& text, const std::string& label) {
  return [expression = std::regex(text), label](const std::string& name) {
    constexpr std::size_t longest = 1024;  // std::regex recurses once per character.
    if (name.size() > longest) {
      throw std::runtime_error("the tensor name \"" + name.substr(0, 200) + "...\" is above the limit of " +
                               std::to_string(longest) + " bytes for " + label);
    }
    return std::regex_search(name, expression);
  };
}

}  // namespace

Pattern::Pattern(const std::string& text, const std::string& flag) : label_(flag + " \"" + text + '"') {
  const auto linear = std::make_shared<const RE2>(text, RE2::Quiet);
  if (linear->ok()) {
    search_ = [linear](const std::string& name) { return RE2::PartialMatch(name, *linear); };
    return;
  }
  try {
    search_ = backtracking_search(text, label_);
  } catch (const std::regex_error&) {
    const bool may_be_glob =
        linear->error_code() == RE2::ErrorRepeatArgument || linear->error_code() == RE2::ErrorRepeatOp;
    throw UsageError(label_ + " is not a regular expression: " + linear->error() +
                     (may_be_glob ? "; it is not a glob either, so write .* for any text and \\. for a dot" : ""));
  }
}

}  // namespace mxq::program
