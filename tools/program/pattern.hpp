// A regular expression from the command line.
#pragma once

#include <string>

#include "host.hpp"

namespace mxq::program {

class Pattern {
 public:
  /// Throws UsageError, naming `flag`, if `text` is not a regular expression in RE2's syntax.
  Pattern(const std::string& text, const std::string& flag, Host& host);

  /// Whether `name` contains a match.
  [[nodiscard]] bool matches(const std::string& name) const { return matcher_(name); }
  /// Returns a text for messages, such as --include "mlp".
  [[nodiscard]] const std::string& label() const noexcept { return label_; }

 private:
  std::string label_;
  Host::Matcher matcher_;
};

}  // namespace mxq::program
