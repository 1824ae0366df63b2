#include "pattern.hpp"

#include "commands.hpp"

namespace mxq::program {
namespace {

const char* advice_for(std::string_view error) {
  if (error.starts_with("no argument for repetition") || error.starts_with("bad repetition"))
    return "; it is not a glob either, so write .* for any text and \\. for a dot";
  return error.starts_with("invalid perl operator")
             ? "; RE2 has no lookahead, so combine --include and --exclude instead"
             : "";
}

}  // namespace

Pattern::Pattern(const std::string& text, const std::string& flag, Host& host) : label_(flag + " \"" + text + '"') {
  try {
    matcher_ = host.compile(text);
  } catch (const std::invalid_argument& error) {
    throw UsageError(label_ + " is not a regular expression: " + error.what() + advice_for(error.what()));
  }
}

}  // namespace mxq::program
