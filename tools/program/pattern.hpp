// A regular expression from the command line.
#pragma once

#include <functional>
#include <string>

namespace mxq::program {

class Pattern {
 public:
  /// Throws UsageError, naming `flag`, if `text` is no regular expression.
  Pattern(const std::string& text, const std::string& flag);

  /// Whether `name` contains a match.
  [[nodiscard]] bool matches(const std::string& name) const { return search_(name); }
  /// Such as --include "mlp".
  [[nodiscard]] const std::string& label() const noexcept { return label_; }

 private:
  std::string label_;
  std::function<bool(const std::string&)> search_;
};

}  // namespace mxq::program
