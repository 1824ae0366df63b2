// Which weights the command line selects, and for which format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <mxq/io/checkpoint.hpp>
#include <mxq/io/convert.hpp>

#include "commands.hpp"
#include "pattern.hpp"

namespace mxq::program {

/// Returns the named formats of --format and of --format-for. Throws UsageError if a --format-for is malformed.
std::vector<std::string> formats_named_in(const Arguments& arguments);

/// Returns the format `name` with the axis and the scale options of the command line. Without such options, the 4-bit
/// formats get the method that gave the lowest KL divergence; see docs/calibration.md.
io::Choice method_for(std::string_view name, const Arguments& arguments);

class Selection {
 public:
  /// A sensitive weight is taken if `sensitive` says so, or if --include or --format-for matches it. Throws UsageError
  /// if a pattern is not a regular expression.
  Selection(const Arguments& arguments, io::Sensitive sensitive);

  /// Returns the choice for `weight`: method_for `format`, or for the format of a matching --format-for.
  /// If the weight is not selected, the choice holds the reason instead.
  [[nodiscard]] io::Choice choose(const io::Weight& weight, std::string_view format) const;

  /// Warns of each pattern that matches no weight, which is most likely a typing error.
  void warn_of_idle_patterns(const io::Checkpoint& model) const;

 private:
  const Arguments& arguments_;
  std::vector<Pattern> include_;
  std::vector<Pattern> exclude_;
  std::vector<Pattern> format_patterns_;
  std::vector<std::string> pattern_formats_;
  io::Sensitive sensitive_;
};

}  // namespace mxq::program
