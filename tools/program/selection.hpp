// Which weights a command works on.
#pragma once

#include <regex>
#include <string>
#include <vector>

#include <mxq/io/weight.hpp>

#include "commands.hpp"
#include "terminal.hpp"

namespace mxq::program {

/// What becomes of embeddings, the output head and routers, which suffer most from quantization, unless --include
/// names them.
enum class Sensitive { take, leave };

class Selection {
 public:
  /// Throws UsageError if a pattern is no regular expression.
  Selection(const Arguments& arguments, Sensitive sensitive);

  /// Why `weight` is passed over, or "" if it is selected.
  [[nodiscard]] std::string reason_to_leave(const io::Weight& weight) const;

 private:
  std::vector<std::regex> include_;
  std::vector<std::regex> exclude_;
  Sensitive sensitive_;
};

/// Judged by the name alone.
bool is_embedding(const std::string& name);

/// Fails because nothing was selected, and says why.
[[noreturn]] void fail_for_lack_of_weights(const Arguments& arguments, const Omissions& omissions);

}  // namespace mxq::program
