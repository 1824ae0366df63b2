#include "selection.hpp"

#include <algorithm>

#include "terminal.hpp"

namespace mxq::program {
namespace {

std::vector<Pattern> compile(const std::vector<std::string>& texts, const std::string& flag, Host& host) {
  std::vector<Pattern> patterns;
  patterns.reserve(texts.size());
  for (const std::string& text : texts) patterns.emplace_back(text, flag, host);
  return patterns;
}

/// Returns the position of the first pattern that matches, or the number of patterns if none does.
std::size_t first_match(const std::string& name, const std::vector<Pattern>& patterns) {
  const auto found = std::ranges::find_if(patterns, [&](const Pattern& one) { return one.matches(name); });
  return static_cast<std::size_t>(found - patterns.begin());
}

/// The one format of GGUF that is none of mxq's.
constexpr std::string_view q8_0 = "q8_0";

/// Returns the format in a rule REGEX=FORMAT.
std::string format_of(const std::string& rule, const Arguments& arguments) {
  const std::size_t sign = rule.rfind('=');
  std::string format = lower_case(rule.substr(sign + 1));
  const bool is_known = mxq::find_format(format) != nullptr || (format == q8_0 && arguments.writes_gguf());
  if (sign != std::string::npos && is_known) return format;
  throw UsageError("--format-for: \"" + rule + "\" is not REGEX=F with one of the formats of --format");
}

}  // namespace

std::vector<std::string> formats_named_in(const Arguments& arguments) {
  std::vector<std::string> names = arguments.formats;
  for (const std::string& rule : arguments.formats_by_pattern) names.push_back(format_of(rule, arguments));
  std::erase(names, q8_0);
  return names;
}

io::Choice method_for(std::string_view name, const Arguments& arguments) {
  io::Choice choice{.format = std::string(name), .axis = arguments.axis};
  if (name == q8_0) return choice;
  const FormatInfo& format = mxq::format_named(name);
  if (arguments.searches || arguments.is_calibrated()) {
    if (format.takes_scale_search()) choice.scale_search = ScaleSearch::squared_error;
  } else if (format.takes_scale_rule) {
    choice.scale_rule = arguments.scale_rule.value_or(format.name == MXFP4::name ? ScaleRule::even : ScaleRule::floor);
  } else if ((name == NVFP4::name || name == NVFP4_E4M3::name) && arguments.scale_rule != ScaleRule::floor) {
    choice.scale_search = ScaleSearch::squared_error;
  }
  return choice;
}

Selection::Selection(const Arguments& arguments, io::Sensitive sensitive)
    : arguments_(arguments),
      include_(compile(arguments.include, "--include", arguments.host)),
      exclude_(compile(arguments.exclude, "--exclude", arguments.host)),
      sensitive_(include_.empty() ? sensitive : io::Sensitive::take) {
  for (const std::string& rule : arguments.formats_by_pattern) {
    pattern_formats_.push_back(format_of(rule, arguments));
    format_patterns_.emplace_back(rule.substr(0, rule.rfind('=')), "--format-for", arguments.host);
  }
}

io::Choice Selection::choose(const io::Weight& weight, std::string_view format) const {
  const std::string& name = weight.name();
  if (first_match(name, exclude_) < exclude_.size()) return {.reason = "matches --exclude"};
  const std::size_t rule = first_match(name, format_patterns_);
  const bool has_own_format = rule < format_patterns_.size();
  if (!has_own_format && !include_.empty() && first_match(name, include_) == include_.size()) {
    return {.reason = "does not match --include"};
  }
  const io::Sensitive sensitive = has_own_format ? io::Sensitive::take : sensitive_;
  // For GGUF, the library decides which sensitive weights get Q8_0.
  const std::string reason = io::reason_to_leave(weight, arguments_.writes_gguf() ? io::Sensitive::take : sensitive);
  if (!reason.empty()) return {.reason = reason};
  io::Choice choice = method_for(has_own_format ? pattern_formats_[rule] : format, arguments_);
  choice.sensitive = sensitive;
  return choice;
}

void Selection::warn_of_idle_patterns(const io::Checkpoint& model) const {
  for (const auto* const patterns : {&include_, &exclude_, &format_patterns_}) {
    for (const Pattern& pattern : *patterns) {
      const auto matches = [&](const io::Weight& weight) { return pattern.matches(weight.name()); };
      if (std::ranges::none_of(model.weights(), matches)) warn(pattern.label() + " matches no tensor");
    }
  }
}

}  // namespace mxq::program
