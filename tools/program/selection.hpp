// Which weights the command line selects.
#pragma once

#include <regex>
#include <string>
#include <vector>

#include <mxq/io/selection.hpp>

#include "commands.hpp"

namespace mxq::program {

class Selection {
 public:
  /// Sensitive weights are also taken where --include names them. Throws UsageError if a pattern is no regular
  /// expression.
  Selection(const Arguments& arguments, io::Sensitive sensitive);

  /// `format` with the axis and the scale rule of the command line, or why `weight` is passed over.
  [[nodiscard]] io::Choice choose(const io::Weight& weight, const FormatInfo& format) const;

 private:
  const Arguments& arguments_;
  std::vector<std::regex> include_;
  std::vector<std::regex> exclude_;
  io::Sensitive sensitive_;
};

}  // namespace mxq::program
